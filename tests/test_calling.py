"""What surrounds a call: its threads, its warnings, and inputs with gaps."""

import subprocess
import sys
import types
import warnings

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_array_equal

import daskode as dk
from daskode.cluster.pool import current_worker
from daskode.errors import ignoring

from .models import DECAY, decay

MASKED = np.ma.array([1, 2, 3], mask=[0, 1, 0])


@pytest.mark.filterwarnings("ignore:.*members failed")
@pytest.mark.parametrize(
    "solve",
    [
        lambda k: dk.Solver(DECAY, ["k"])(k=k),
        lambda k: dk.Solver(DECAY, ["k"], reduce={"m": ("x", "mean", "member")}, save="x")(k=k),
        lambda k: dk.solve(DECAY, dk.grid(k=k)),
        lambda k: dk.solve(DECAY, pd.DataFrame({"k": k})),
        lambda k: dk.solve(DECAY, xr.Dataset({"k": ("i", k)})),
    ],
)
def test_a_masked_input_counts_as_nan(solve):
    found, expected = solve(MASKED), solve(np.array([1, np.nan, 3]))
    assert np.isnan(found["x"][1])
    for name in expected:
        assert_array_equal(found[name], expected[name])


def test_a_masked_number_and_masked_initial_values():
    assert dk.Solver(DECAY, ["k"])(k=np.ma.masked)["status"] == dk.Status.BAD_INPUT
    with pytest.raises(ValueError, match="masked"):
        dk.ODEProblem(decay, (0, 1), MASKED)


def _unreached(t, y, k):
    return -y


@pytest.mark.parametrize(
    "call",
    [
        lambda: dk.solve(DECAY, rtol=1e-20),
        lambda: dk.Solver(DECAY, rtol=1e-20),
        lambda: dk.gradient(DECAY, None, lambda t, y: y[0], ["x_init"], rtol=1e-20, max_steps=1),
        lambda: dk.solve(DECAY, dk.grid(k=[np.nan])),
        lambda: dk.solve(dk.ODEProblem(_unreached, (0, 1), [1]), dk.grid(k=[1, 2]), form="python"),
    ],
)
def test_a_warning_points_at_the_users_line(call):
    with pytest.warns(dk.SolveWarning) as caught:
        call()
    assert {(x.filename, x.lineno) for x in caught} == {(__file__, call.__code__.co_firstlineno)}


def test_filters_may_end_in_any_order():
    """As those of two threads do."""
    with warnings.catch_warnings(action="error"):
        before, first, second = list(warnings.filters), ignoring("noise"), ignoring("noise")
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None)
        warnings.warn("noise", stacklevel=1)
        second.__exit__(None, None, None)
        assert warnings.filters == before


def test_a_half_imported_distributed_is_left_alone(monkeypatch):
    for name in ("distributed", "distributed.worker"):
        monkeypatch.setitem(sys.modules, name, types.ModuleType(name))
    assert current_worker() is None


THREADS = """
import sys
from concurrent.futures import ThreadPoolExecutor
import daskode as dk

problem = dk.ODEProblem(lambda t, y: -y, (0, 1), {"x": 1})
with ThreadPoolExecutor(8) as pool:
    list(pool.map(lambda i: dk.solve(problem, store=f"{sys.argv[1]}/{i}").load(), range(8)))
"""


def test_the_first_stored_solves_of_a_process_may_come_from_threads(tmp_path):
    done = subprocess.run([sys.executable, "-c", THREADS, tmp_path], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


def test_a_lazy_sweep_too_large_to_load_is_not_called_the_result():
    sweep = xr.Dataset({"k": ("i", da.ones(10**13, chunks=10**11))})
    with pytest.raises(ValueError, match="the lazy sweep would take") as caught:
        dk.solve(DECAY, sweep)
    assert "t_eval" not in str(caught.value)
