"""Real clusters whose workers have different devices and speeds."""

import json
import os
import subprocess
import sys
import time
from collections import Counter

import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster, Worker

import daskode as dk
from daskode.cluster.pool import current_worker
from daskode.cluster.tasks import Task
from daskode.results.store import Store
from daskode.runtime import cpu

from .models import DECAY

LOCAL = {
    "host": "127.0.0.1",
    "protocol": "tcp",
    "dashboard_address": "127.0.0.1:0",
    "threads_per_worker": 1,
}
SWEEP = dk.grid(k=np.linspace(0, 2, 2400))
LARGE = {"dt": 1e-4}  # enough work for "auto" to look beyond the CPU

# Notes each kernel that a process compiles, in a file that all share.
COUNT_BUILDS = """
from daskode.runtime import cache

def on_disk(key, build, inner=cache.on_disk):
    def noted():
        with open({path!r}, "a") as file:
            print(hash_of(key), file=file)
        return build()
    return inner(key, noted)

from dask.base import tokenize as hash_of
if cache.on_disk.__module__ == cache.__name__:  # a preload may be run twice
    cache.on_disk = on_disk
"""


def owned(dask_worker):
    from daskode.cluster.pool import pool_of

    return sorted(device.index for device in pool_of(dask_worker).owned)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.skipif(not any("pthread" in d.name for d in dk.devices()), reason="needs PoCL")
def test_a_cpu_worker_and_two_opencl_workers(tmp_path):
    env = {"POCL_DEVICES": "pthread pthread", "DASKODE_CACHE_DIR": str(tmp_path / "cache")}
    preload = [COUNT_BUILDS.format(path=str(tmp_path / "builds"))]
    options = LARGE | {"t_eval": [0.5, 1]}
    expected = dk.solve(DECAY, SWEEP, **options)
    with (
        LocalCluster(n_workers=2, env=env, preload=preload, **LOCAL) as cluster,
        Client(cluster) as client,
    ):
        client.register_plugin(dk.DevicePlugin("opencl"))
        wait_until(lambda: sorted(client.run(owned).values()) == [[0], [1]])
        cluster.scale(3)
        client.wait_for_workers(3)
        solvers = set()
        for attempt in range(20):  # one that is still compiling can be raced for all of its chunks
            ds = dk.solve(DECAY, SWEEP, store=tmp_path / f"{attempt}", chunks=100, **options)
            xr.testing.assert_allclose(ds, expected, rtol=1e-12)
            solvers |= {*json.loads(ds.attrs.get("solved_by", '{"devices": []}'))["devices"]}
            if len(solvers) == 3:
                break
        assert sorted(name.split()[0] for name in solvers) == ["cpu:0", "opencl:0", "opencl:1"]
        xr.testing.assert_allclose(
            dk.solve(DECAY, SWEEP, chunks=600, **options).compute(), expected
        )
        assert set(Counter((tmp_path / "builds").read_text().split()).values()) == {1}

        owners = [address for address, indices in client.run(owned).items() if indices]
        client.restart_workers(owners[:1])
        wait_until(lambda: sorted(client.run(owned).values()) == [[], [0], [1]])


@pytest.mark.skipif(not any(d.kind == "opencl" for d in dk.devices()), reason="needs OpenCL")
def test_the_plugin_as_a_preload_outlasts_the_one_that_solve_registers():
    with LocalCluster(n_workers=0, **LOCAL) as cluster, Client(cluster) as client:
        command = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address, "--no-nanny"]
        command += "--host 127.0.0.1 --dashboard-address 127.0.0.1:0 --no-dashboard".split()
        worker = subprocess.Popen([*command, *"--preload daskode.preload --device opencl".split()])
        try:
            client.wait_for_workers(1, timeout=60)
            assert dk.solve(DECAY, SWEEP, **LARGE).attrs["devices"].startswith("opencl")
            assert (
                dk.DevicePlugin.name
                in client.run(lambda dask_worker: [*dask_worker.plugins]).popitem()[1]
            )
        finally:
            worker.kill()
            worker.wait()


@pytest.fixture
def client():
    """Its workers are threads, so that a test can change what they run."""
    with LocalCluster(n_workers=3, processes=False, **LOCAL) as cluster, Client(cluster) as client:
        yield client


@pytest.mark.parametrize("chunks", [100, 2400])
def test_stuck_workers_are_raced_and_then_stop(chunks, client, tmp_path, monkeypatch):
    stuck, fast = set(), None

    def solve_on(task, device, region, blocks, report, inner=Task.solve_on):
        nonlocal fast
        worker = current_worker()
        if len(stuck) == 2 and worker not in stuck or worker is fast:
            fast = worker
            return inner(task, device, region, blocks, report)
        stuck.add(worker)
        while True:
            time.sleep(0.01)
            report(0)

    monkeypatch.setattr(Task, "solve_on", solve_on)
    ds = dk.solve(DECAY, SWEEP, store=tmp_path / "s", chunks=chunks)
    np.testing.assert_allclose(ds.x, np.exp(-ds.k), rtol=1e-5)
    wait_until(lambda: not any(worker.active_threads for worker in stuck))
    assert len(stuck) == 2 and not client.cluster.scheduler.total_occupancy


def test_of_those_that_solve_a_chunk_one_writes_it(client, tmp_path, monkeypatch):
    writes, solves = [], []

    def write(store, number, *args, inner=Store.write):
        writes.append(number)
        time.sleep(1)  # long enough to be raced
        inner(store, number, *args)

    monkeypatch.setattr(Store, "write", write)
    monkeypatch.setattr(Task, "solve_on", lambda *x, f=Task.solve_on: solves.append(1) or f(*x))
    dk.solve(DECAY, SWEEP, store=tmp_path / "s", chunks=1200)
    assert sorted(writes) == [0, 1] and len(solves) > 2
    assert "_daskode" not in os.listdir(tmp_path / "s")


def _stiff(t, y, k):
    return -k * (y - np.cos(t))


@pytest.mark.parametrize("way", ["solve", "store", "Solver"])
def test_each_pass_in_a_task_keeps_to_its_workers_cores(way, tmp_path, monkeypatch):
    problem, k, seen = dk.ODEProblem(_stiff, (0, 10), [0]), [1, 1e7], set()

    def solve(device, batch, inner=cpu.CPU.solve):
        if batch.count <= len(k):  # which the device's own check is not
            seen.add((batch.job.recipe.method, batch.cores))
        return inner(device, batch)

    def task():
        if way == "Solver":
            dk.Solver(problem, ["k"])(k=k)
        else:
            dk.solve(problem, dk.grid(k=k), store=tmp_path / "s" if way == "store" else None)

    monkeypatch.setattr(cpu.CPU, "solve", solve)
    options = LOCAL | {"threads_per_worker": 2, "worker_class": Worker}
    with (
        LocalCluster(n_workers=1, processes=False, **options) as cluster,
        Client(cluster) as client,
    ):
        client.submit(task).result()
    assert seen == {("tsit5", 2), ("rodas5p", 2)}


def test_a_workers_tasks_share_its_cores(monkeypatch):
    """The first task takes both. It must give one up when the second comes."""
    counts = []

    def launch(vector, *args, inner=cpu._Vector.launch, **options):
        counts.append(len(cpu._Run.busy))
        return inner(vector, *args, **options)

    monkeypatch.setattr(cpu, "cores", lambda: 16)
    monkeypatch.setattr(cpu._Vector, "launch", launch)
    options = LOCAL | {"threads_per_worker": 2, "worker_class": Worker}
    with (
        LocalCluster(n_workers=1, processes=False, **options) as cluster,
        Client(cluster) as client,
    ):
        sweep = dk.grid(k=np.linspace(0, 1, 40_000))
        futures = [client.submit(dk.solve, DECAY, sweep, dt=1e-4, pure=False) for _ in range(2)]
        client.gather(futures)
    assert np.median(counts) == 2 and max(counts) <= 3
