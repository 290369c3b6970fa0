"""Real clusters on this machine: scaling, unlike workers, and very large ensembles."""

import contextlib
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from . import models, ours
from .measure import clock, fresh, medians, peak_bytes
from .report import number, table, verdict

FIXED = {"method": "tsit5", "dt": 0.001, "device": "cpu"}
SLOWER = 50


@contextlib.contextmanager
def _cluster(workers):
    from distributed import Client, LocalCluster

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with LocalCluster(n_workers=workers, **options) as cluster:
        with Client(cluster, set_as_default=False) as client:
            yield client


def _solve(members, folder=None, sweep=None, **options):
    """A call that solves a grid of Lorenz members, into a new store if there is a folder."""
    import daskode as dk

    side = round(members**0.5)
    if sweep is None:
        sweep = dk.grid(rho=np.linspace(0, 21, side), **{"y_init[0]": np.linspace(1, 2, side)})

    def call():
        store = {"store": tempfile.mkdtemp(dir=folder)} if folder else {}
        dk.solve(ours.problem_of(models.LORENZ), sweep, progress=False, **store, **options)

    return call


def _row(what, measured, target="", met=True):
    return {"What": what, "Measured": measured, "Target": target and verdict(target, met)}


def scaling(quick):
    members, dense = 2**20 if quick else 2**22, FIXED | {"t_eval": np.linspace(0, 1, 11)}
    repeats = 1 if quick else 3
    # One cluster at a time, as an idle one takes a few percent of a core.
    calls = {"memory": _solve(members, threads=2, **FIXED)}
    times = medians(calls | {"dense memory": _solve(members, threads=2, **dense)}, repeats)
    with _cluster(1) as client:
        times |= medians({"one": _solve(members, client=client, **FIXED)}, repeats)
    with _cluster(2) as client, tempfile.TemporaryDirectory() as folder:
        calls = {
            "two": _solve(members, client=client, **FIXED),
            "zarr": _solve(members, folder, client=client, **FIXED),
            "dense zarr": _solve(members, folder, client=client, **dense),
        }
        times |= medians(calls, repeats)
        tiny, began = _solve(4096, folder, client=client, chunks=2), time.process_time()
        tiny()
        cost = (time.process_time() - began) / 2048
    gain = times["one"] / times["two"]
    rows = [_row("Two workers against one", f"{number(gain)}×", "1.8×", gain >= 1.8)]
    for label, kind in ("last state", ""), ("11 output times", "dense "):
        share = times[f"{kind}memory"] / times[f"{kind}zarr"]
        measured = f"{share:.0%}, in {number(times[f'{kind}zarr'])} s"
        rows.append(_row(f"Into Zarr against in memory, {label}", measured, "85%", share >= 0.85))
    return [*rows, _row("CPU time of client and scheduler a chunk", f"{number(cost * 1e3)} ms")]


def _slow_down():
    """This worker sleeps after each chunk, so that the fast one has a core of its own."""
    from daskode.cluster.tasks import Task

    def solve_on(task, device, region, blocks, report, inner=Task.solve_on):
        began = time.perf_counter()
        solved = inner(task, device, region, blocks, report)
        end = began + SLOWER * (time.perf_counter() - began)
        while (left := end - time.perf_counter()) > 0:
            time.sleep(min(left, 0.1))  # as long as a launch takes
            report(0)
        return solved

    Task.solve_on = solve_on


def unlike(quick):
    rows = []
    with _cluster(1) as alone, _cluster(3) as mixed, tempfile.TemporaryDirectory() as folder:
        mixed.run(_slow_down, workers=sorted(mixed.nthreads())[1:])
        for members, stored in (2**20, False), (2**20, True), (2**18, False), (2**14, False):
            calls = {
                c: _solve(members, stored and folder, client=c, **FIXED) for c in (alone, mixed)
            }
            times = medians(calls, 1 if quick else 5)
            ratio = times[mixed] / (times[alone] / (1 + 2 / SLOWER))
            rows.append(
                {"Members": f"{members:,}, {'stored' if stored else 'in memory'}"}
                | {"Fast worker alone, s": number(times[alone]), "All, s": number(times[mixed])}
                | {"Against ideal": f"{number(ratio)}×", "Target": verdict("1.25×", ratio <= 1.25)}
            )
    return rows


def _note_start():
    from daskode.cluster.tasks import Task

    def solve_on(*args, inner=Task.solve_on):
        Task.began = getattr(Task, "began", time.time())
        return inner(*args)

    Task.solve_on = solve_on


def _start():
    from daskode.cluster.tasks import Task

    return getattr(Task, "began", np.inf)


def one_large(kind, members):
    import dask.array as da
    import xarray as xr

    options = {"device": "cpu"}
    if kind == "reductions":
        options["reduce"] = {
            how: ("y", how, ["rho", "y_init[0]"]) for how in ("mean", "std", "max")
        }
    if kind == "lazy sweep into Zarr":
        rho = da.random.default_rng(0).uniform(0, 21, members, chunks=10**6)
        options["sweep"] = xr.Dataset({"rho": ("member", rho)})
    with _cluster(2) as client, tempfile.TemporaryDirectory() as folder:
        client.run(_note_start)
        began = time.time()
        seconds = clock(_solve(members, kind != "reductions" and folder, client=client, **options))
        peaks, start = (
            [peak_bytes(), max(client.run(peak_bytes).values())],
            min(client.run(_start).values()),
        )
    return {
        "Job": f"{kind}, {members:,} members",
        "Seconds": number(seconds),
        "Client and scheduler, MB": number(peaks[0] / 1e6),
        "A worker, MB": number(peaks[1] / 1e6),
        "Work starts after; peak": f"{number(start - began)} s; {number(max(peaks) / 1e6)} MB",
        "Target": verdict("2 s; 1 GB", max(peaks) < 1e9 and start - began < 2),
    }


def large(quick):
    jobs = {"reductions": 2**30, "grid into Zarr": 10**8, "lazy sweep into Zarr": 10**8}
    shares = [64] if quick else [16, 1]
    return [fresh(one_large, kind, n // share) for kind, n in jobs.items() for share in shares]


@dataclass(frozen=True)
class OnCluster:
    title: str
    rows: Callable
    gpu, all_cores = False, True

    def run(self, name, config):
        if config.cores and len(config.cores) < 2 and not config.quick:
            raise RuntimeError("it needs two cores")
        return table(fresh(self.rows, config.quick, cores=config.cores))
