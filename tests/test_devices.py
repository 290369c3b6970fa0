"""Finding, checking and sharing devices, and what a GPU's launches must survive."""

import json
import time
import warnings

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import daskode as dk
from daskode.cluster import sizing
from daskode.cluster.pool import Pool
from daskode.runtime import cache, launches, registry
from daskode.runtime.accelerator import Accelerator
from daskode.runtime.cpu import CPU

from .models import DECAY

SWEEP = dk.grid(k=np.linspace(0, 2, 2000))
LARGE = {"dt": 1e-4}  # enough work for "auto" to look for a GPU


class GPU(CPU):
    """The CPU under another name. It can be slow or wrong, and counts its members."""

    gpu = True

    def __init__(self, kind="cuda", index=0, error=0, delay=0, **traits):
        vars(self).update(kind=kind, index=index, error=error, delay=delay, members=[], **traits)
        self.name = f"test {kind} {index}"

    def solve(self, batch):
        self.members.append(batch.count)
        for _ in range(self.delay * (batch.count != 72)):  # the check is not held up
            time.sleep(0.01)
            batch.report(0)
        arrays = super().solve(batch)
        arrays["results"] += self.error
        return arrays


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Call it with the devices that a new process is to find."""
    monkeypatch.setenv("DASKODE_CACHE_DIR", str(tmp_path))

    def start(*devices):
        found = {kind: ([d for d in devices if d.kind == kind], "none") for kind in registry.KINDS}
        monkeypatch.setattr(registry, "_found", found | {"cpu": ([registry.cpu], "")})
        for name, empty in ("_checked", {}), ("_broken", {}), ("_reported", set()):
            monkeypatch.setattr(registry, name, empty)
        return devices

    return start


def used(**options):
    ds = dk.solve(DECAY, SWEEP, **LARGE | options)
    assert_allclose(ds.x, np.exp(-ds.k), rtol=1e-5)
    return ds.attrs["devices"]


def test_a_wrong_device_is_reported_once_and_the_next_takes_over(machine):
    wrong, _ = machine(GPU(error=1e-3), GPU("opencl"))
    with pytest.warns(dk.SolveWarning, match="cuda:0.*is not used.*off by 0.001") as caught:
        assert used() == used() == "opencl:0 (test opencl 0)"
    assert len(caught) == len(wrong.members) == 1
    assert "failed its check" in dk.devices().left_out[str(wrong)]
    with pytest.raises(dk.DeviceError, match="failed its check"):
        used(device="cuda")


def test_a_pass_is_remembered_until_the_driver_changes(machine):
    for driver, checks in ("1", 1), ("1", 0), ("2", 1):
        (gpu,) = machine(GPU(driver=driver))
        used()
        assert len(gpu.members) == checks + 1


def test_a_broken_driver_is_reported_and_a_missing_one_is_not(machine, monkeypatch):
    class Plugin:
        def __init__(self, name):
            self.name = name

        def load(self):
            raise OSError("bad ioctl") if self.name == "cuda" else ModuleNotFoundError(name="objc")

    machine()
    monkeypatch.setattr("importlib.metadata.entry_points", lambda group, name: [Plugin(name)])
    del registry._found["cuda"], registry._found["metal"]
    with pytest.warns(dk.SolveWarning, match="cuda is not used.*bad ioctl") as caught:
        assert used().startswith("cpu") and used().startswith("cpu")
    assert len(caught) == 1
    assert "metal: objc is not installed. On a Mac, install daskode[metal]" in repr(dk.devices())


def test_a_device_without_float64(machine):
    machine(GPU("metal", float64=False))
    assert used().startswith("cpu") and used(dtype="float32").startswith("metal")
    with pytest.raises(dk.DeviceError, match="no float64. Pass dtype='float32'"):
        used(device="metal")


def test_no_card_is_listed_twice(machine, monkeypatch):
    monkeypatch.setenv("HIP_VISIBLE_DEVICES", "")
    cards = [("nvidia", "n"), ("amd", "a"), ("intel", "i"), ("intel", "i")]
    machine(GPU(), *[GPU("opencl", i, vendor=v, card=card) for i, (v, card) in enumerate(cards)])
    assert [f"{d.kind}:{d.index}" for d in dk.devices()] == ["cpu:0", "cuda:0", "opencl:2"]
    assert used(device="opencl:0").startswith("opencl:0")


def test_small_work_stays_on_the_cpu(machine):
    (gpu,) = machine(GPU())
    assert used(dt=0.1).startswith("cpu") and not gpu.members


@pytest.mark.parametrize("stored", [False, True])
def test_one_solve_uses_all_gpus_and_records_them(stored, machine, tmp_path, monkeypatch):
    monkeypatch.setattr(sizing, "_GPU_SPEED", 1e9)
    # Their errors are too small for the check, and show which one solved a member.
    gpus = machine(GPU(index=0, delay=3), GPU(index=1, delay=3, error=1e-8))
    ds = dk.solve(
        DECAY, SWEEP, **LARGE, **{"store": tmp_path / "s", "chunks": 100} if stored else {}
    )
    record = json.loads(ds.attrs["solved_by"])
    (second,) = (x for name, x in record["devices"].items() if name.startswith("cuda:1"))
    shifted = ds.x.values - np.exp(-ds.k.values) > 5e-9
    assert (shifted == np.isin(np.arange(2000) // record["chunk"]["k"], second)).all()
    assert all(len(gpu.members) > 1 for gpu in gpus)
    assert_allclose(ds.x, np.exp(-ds.k), atol=2e-8)


def test_a_slow_gpu_does_not_hold_up_the_end(machine, tmp_path):
    _, slow = machine(GPU(delay=2), GPU("opencl", delay=10**6))
    assert (
        used(store=tmp_path / "s", chunks=200) == "cuda:0 (test cuda 0)" and len(slow.members) > 1
    )


def test_each_gpu_goes_to_one_worker_and_is_free_again_after_it(machine, tmp_path):
    gpus = machine(GPU(index=0), GPU(index=1))
    recipe, workers = dk.Solver(DECAY)._job.recipe, [Pool(str(tmp_path)) for _ in range(3)]

    def device_of(pool, name="auto"):
        with pool.lend(name, recipe) as device:
            return device

    assert [device_of(pool) for pool in workers * 2] == [*gpus, registry.cpu] * 2
    assert device_of(workers[2], "cuda") in gpus
    assert device_of(Pool("another cluster")) is gpus[0]
    workers[1].release()
    with workers[0].lend("auto", recipe) as busy:
        assert (busy, device_of(workers[0])) == gpus


def accelerator(name):
    (found,) = registry.named(name)
    if not isinstance(found, Accelerator):
        pytest.skip("it has no memory of its own")
    dk.devices(check=True)
    return found


@pytest.mark.parametrize("dtype", ["float32"])
def test_pieces_are_copied_out_in_slices(dtype, device, monkeypatch):
    found, copies = accelerator(device), []
    monkeypatch.setattr(launches, "SLICE_BYTES", 1000)
    monkeypatch.setattr(found, "largest_buffer", lambda: 40_000)
    monkeypatch.setattr(found, "copy_out", lambda *x, f=found.copy_out: copies.append(f(*x)))
    ds = dk.solve(DECAY, SWEEP, t_eval=np.linspace(0, 1, 7), dtype=dtype, device=device)
    assert_allclose(ds.x, np.exp(-ds.k * ds.t), rtol=1e-5)
    assert len(copies) > 56


@pytest.mark.parametrize("dtype", ["float32"])
def test_less_is_launched_after_memory_runs_out(dtype, device, monkeypatch):
    found, room = accelerator(device), 10**5
    options = {"t_eval": np.linspace(0, 1, 700), "dtype": dtype, "device": device}
    options |= {"save": "x", "reduce": {"top": ("x", "max", "k")}}
    expected = dk.solve(DECAY, SWEEP[{"k": slice(200)}], **options)

    def allocate(size, fill=None, allocate=found.allocate):
        if size > room:
            raise MemoryError("no room")
        return allocate(size, fill)

    monkeypatch.setattr(found, "allocate", allocate)
    monkeypatch.setattr(found, "errors", (MemoryError,))
    monkeypatch.setattr(found, "is_out_of_memory", lambda error: True)
    xr.testing.assert_equal(dk.solve(DECAY, SWEEP[{"k": slice(200)}], **options), expected)
    room = 100
    with pytest.raises(dk.DeviceError, match="failed: no room"):
        dk.solve(DECAY, SWEEP, **options)


def test_the_check_finds_a_compiler_that_reorders_arithmetic(machine, monkeypatch):
    opencl = pytest.importorskip("daskode_opencl")
    found = opencl.find_devices()[:1] or pytest.skip("needs an OpenCL runtime")
    found[0].options = ["-cl-fast-relaxed-math"]
    found[0].identity += "fast"
    machine(*found)
    monkeypatch.setattr(cache, "in_memory", cache.Recent(8))
    with warnings.catch_warnings(action="ignore"):
        assert "failed its check" in dk.devices(check=True).left_out[str(found[0])]
