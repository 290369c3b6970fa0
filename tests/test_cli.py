"""The daskode command."""

import inspect
import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from click.testing import CliRunner
from distributed import LocalCluster

import daskode as dk
from daskode import cli

from .test_durability import done
from .test_unlike_workers import LOCAL, wait_until

MODEL = """
import daskode as dk
from rates_of_the_model import SCALE

def growth(t, y, a=-1.0):
    return [SCALE * a * y[0] ** 2]

def typo(t, y):
    return [-kk * y[0]]

problem = dk.ODEProblem(growth, (0, 1), {"x": 1})
noisy = dk.SDEProblem(growth, lambda t, y: 0.1, (0, 1), {"x": 1})
broken = dk.ODEProblem(typo, (0, 1), [1])

if __name__ == "__main__":
    raise SystemExit("not to be run")
"""


@pytest.fixture(autouse=True)
def daskode(tmp_path, monkeypatch, recwarn):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("model.py").write_text(MODEL)
    Path("rates_of_the_model.py").write_text("SCALE = 1")

    def call(line, code=0):
        result = CliRunner().invoke(cli.main, shlex.split(line), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.output

    yield call
    for name in ("model", "daskode_model", "rates_of_the_model"):
        sys.modules.pop(name, None)


def test_demo(daskode):
    assert "Solving 400 Lorenz" in daskode("demo --side 20")
    assert Path("daskode-demo.png").read_bytes().startswith(b"\x89PNG")


def test_a_table_and_a_grid_with_members_that_fail(daskode):
    Path("in.csv").write_text("My sweep\n\nID; A \n1;-0,5\n2;5\n")
    line = "run model.py --sweep in.csv --label id --grid x_init=1:4:3:log --t-eval 0:1:5 --store s"
    for _ in range(2):
        printed = daskode(line, 3)
        assert "6 of 6 members" in printed and "3 failed\n  3 step_too_small" in printed
        assert "Warning: 3 of 6 members failed" in printed and "\r" not in printed
    x = xr.open_zarr("s").x.isel(member=0)
    assert x.x_init.values.tolist() == pytest.approx([1, 2, 4])
    np.testing.assert_allclose(x, 1 / (1 / x.x_init + 0.5 * x.t), rtol=1e-5)
    assert "finished" in daskode("status s")
    assert json.loads(daskode("status s --json"))["failures"] == {"step_too_small": 3}
    assert "differs in rtol" in daskode(f"{line} --rtol 1e-8", 2)
    daskode(f"{line} --rtol 1e-8 --atol x=1e-9 --overwrite", 3)


def test_numbers_and_dates_that_are_labels_are_not_reported_as_inputs(daskode):
    days = np.array(["2020-01-01", "2020-01-02"], "datetime64[ns]")
    sweep = xr.Dataset({"a": ("site", [-1, -2]), "day": ("site", days)}, {"site": [7, 9]})
    sweep.to_netcdf("in.nc")
    printed = daskode("run model.py --sweep in.nc --store s")
    assert "Inputs read: ['a']. Labels: ['day', 'site']" in printed


def test_flags_give_what_options_give(daskode):
    options = {*inspect.signature(dk.solve).parameters} - {"problem", "client"}
    assert options <= {parameter.name for parameter in cli.run.run.params}
    daskode(
        "run model.py:noisy --store s --grid a=-1,-2 --dt 0.01 --paths 1e2 --seed 3 --common-noise "
        "--method EM --dtype float32 --save x,top --chunks a=1,path=50 --sensitivities a "
        "--reduce top=x,mean --reduce bins=x,0:1:5,a,path --no-progress"
    )
    reduce = {
        "top": ("x", "mean"),
        "bins": ("x", dk.Histogram(np.linspace(0, 1, 5)), ["a", "path"]),
    }
    options = {"dt": 0.01, "paths": 100, "seed": 3, "common_noise": True, "method": "em"}
    options |= {"dtype": "float32", "save": ["x", "top"], "reduce": reduce, "sensitivities": ["a"]}
    expected = dk.solve(sys.modules["model"].noisy, dk.grid(a=[-1, -2]), **options)
    xr.testing.assert_equal(xr.open_zarr("s"), expected)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run missing.py", "there is no file missing.py"),
        ("run model.py:other", "Did you mean model.py:problem"),
        ("run rates_of_the_model.py", "Add a line such as"),
        ("run syntax.py", "line 1"),
        ("run imports.py", "line 1: import no_such_module\nModuleNotFoundError"),
        ("run model.py:broken", "line 9: return [-kk * y[0]]\nNameError"),
        ("run branch.py", "NameError"),
        ("run exits.py", "exits.py exits"),
        ("run model.py --grid a=0,05", "decimal comma"),
        ("run model.py --t-eval 0 --t-eval 1", "only once"),
        ("run model.py --grid aa=1,2", "Did you mean 'a'"),
        ("run model.py --grid a=0:inf:3", "must be finite"),
        ("run model.py --grid a=nan:1:3", "must be finite"),
        ("run model.py --grid a=0:1:0.1", "must end in a count of values"),
        ("run model.py --grid a=0:1:3:log", "must not be zero"),
        ("run model.py --grid a=1 --grid a=2", "given twice"),
        ("run model.py --grid 1,2", "NAME=VALUE"),
        ("run model.py --t-eval 0:2:3", "t_eval"),
        ("run model.py --sweep missing.csv", "there is no file missing.csv"),
        ("run model.py --reduce top=x", "VARIABLE,HOW"),
        ("run model.py --method tsit", "Did you mean 'tsit5'"),
        ("run model.py --device cpu:7", "there is no device"),
        ("run model.py:noisy", "dt"),
        ("run model.py --scheduler missing.json", "missing.json"),
    ],
)
def test_a_mistake_gets_a_message_and_makes_no_store(line, message, daskode):
    Path("syntax.py").write_text("def f(:")
    Path("imports.py").write_text("import no_such_module")
    Path("exits.py").write_text("raise SystemExit")
    Path("branch.py").write_text(
        MODEL.replace("return [SCALE", "return oops if t > 0.999 else [SCALE")
    )
    assert message in daskode(f"{line} --store s", 2)
    assert not os.path.exists("s")


def test_devices_and_a_cluster(daskode):
    assert "cpu:0" in daskode("devices") and "no daskode store" in daskode("status nowhere", 2)
    with LocalCluster(n_workers=1, **LOCAL) as cluster:
        flag = f"--scheduler {cluster.scheduler_address}"
        assert "cpu:0" in daskode(f"devices {flag}")
        daskode(f"run model.py --grid a=0,-1 --store s {flag}")
    np.testing.assert_allclose(xr.open_zarr("s").x, [1, 0.5], rtol=1e-5)


def test_a_time_limit_leaves_a_store_that_resumes(daskode):
    line = "run model.py --grid a=-1:0:1600 --dt 1e-5 --chunks 32 --device cpu --store s"
    command = [sys.executable, "-m", "daskode", *line.split()]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        wait_until(lambda: done("s"))
        process.send_signal(signal.SIGTERM)
        printed = process.communicate()[1]
    assert process.returncode == 130 and "Interrupted" in printed and "Traceback" not in printed
    assert "unfinished" in daskode("status s", 4)
    assert "1,600 of 1,600 members" in daskode(line)
