"""daskode against itself: the order of members, and the costs around the kernel."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from . import models, ours
from .harness import noting
from .measure import Case, clock, medians
from .report import number, table, verdict


@dataclass(frozen=True)
class Shuffle:
    title: str
    model: models.Model
    members: int
    target: float
    gpu = False

    def run(self, name, config):
        case = Case(self.model, device=config.device)
        ladder = ours.ladder(case, "tsit5")
        values = self.model.values(self.members // (8 if config.quick else 1))
        orders = {"sorted": values, "shuffled": np.random.default_rng(0).permutation(values)}
        binds = {"`dk.solve`": ladder.bind, "Kernel": ladder.bind_kernel}
        calls = {(b, o): binds[b](1e-6, orders[o]) for b in binds for o in orders}
        times = medians(calls, config.repeats)
        rows = []
        for bind in binds:
            ratio = times[bind, "shuffled"] / times[bind, "sorted"]
            rows.append(
                {"Call": bind}
                | {f"{o.title()} µs": number(times[bind, o] / len(values) * 1e6) for o in orders}
                | {"Ratio": f"{number(ratio)}×"}
                | {"Target": verdict(f"within {self.target}×", ratio <= self.target)}
            )
        first = number(ours.first_call(case, "tsit5"))
        return f"{len(values):,} members, tsit5, tol 1e-6. First call {first} s.\n\n{table(rows)}"


# Label: model, method, and the seconds allowed to compile and to load from the disk cache.
FIRST_SOLVES = {
    "Lorenz": (models.LORENZ, "auto", 0.5, 0.1),
    "POLLU, rodas5p": (models.POLLU, "rodas5p", 2, None),
    "Lorenz-96, 100 states": (models.lorenz96_model(100), "auto", 5, None),
    "Lorenz-96, 200 states": (models.lorenz96_model(200), "auto", None, None),
}


def _solve(model, members, **options):
    import daskode as dk

    values = model.values(members)
    return lambda: dk.solve(ours.problem_of(model), dk.grid(**{model.swept: values}), **options)


def first_solve(device, label):
    # What a first solve would import is kept apart, also where daskode defers it.
    import llvmlite.binding  # noqa: F401
    import xarray

    xarray.Dataset({"y": ("x", [0.0])}, {"x": [0.0]})
    model, method, *_ = FIRST_SOLVES[label]
    return clock(_solve(model, 100, method=method, device=device))


def warm_calls(device):
    import daskode as dk

    solver = dk.Solver(ours.problem_of(models.LORENZ), ["rho"], device=device)
    rho = np.array([21.0])
    solve = medians({"solve": _solve(models.LORENZ, 100, device=device)}, 101)["solve"]
    return solve, medians({"solver": lambda: solver(rho=rho)}, 1001)["solver"]


def two_threads(repeats):
    options = {"method": "tsit5", "dt": 0.001, "device": "cpu"}
    times = medians(
        {n: _solve(models.LORENZ, 2**16, threads=n, **options) for n in (1, 2)}, repeats
    )
    return times[1] / times[2]


def _python(source, cache, cores=None):
    """The JSON that `source` prints last, in a fresh process: on `cores`, else on this one's."""
    if cores:
        source = f"import os; os.sched_setaffinity(0, {cores}); {source}"
    done = subprocess.run(
        [sys.executable, "-c", source],
        cwd=Path(__file__).parent.parent,
        env=os.environ | {"DASKODE_CACHE_DIR": cache},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}")
    return json.loads(done.stdout.splitlines()[-1])


def _fresh(function, *arguments, cache, cores=None):
    name = function.__name__
    source = f"import json; from {__name__} import {name}; print(json.dumps({name}(*{arguments})))"
    return _python(source, cache, cores)


@dataclass(frozen=True)
class Overheads:
    title: str
    gpu = False

    def run(self, name, config):
        rows, notes = [], []

        def add(label, value, unit, bound):
            target = verdict(f"{bound} {unit}", value <= bound) if bound else ""
            rows.append({"Cost": label, "Measured": f"{number(value)} {unit}", "Target": target})

        with tempfile.TemporaryDirectory() as cache:
            with noting(notes, "daskode"):
                source = (
                    "from time import perf_counter as t; s = t(); import daskode; print(t() - s)"
                )
                seconds = statistics.median(_python(source, cache) for _ in range(3))
                add("`import daskode`", seconds, "s", 0.5)
            for label, (*_, cold, cached) in FIRST_SOLVES.items():
                with noting(notes, "daskode"):
                    for kind, bound in ("First solve", cold), ("From the disk cache", cached):
                        seconds = _fresh(first_solve, config.device, label, cache=cache)
                        add(f"{kind}: {label}", seconds, "s", bound)
            with noting(notes, "daskode"):
                solve, solver = _fresh(warm_calls, config.device, cache=cache)
                add("Warm `dk.solve`, 100 Lorenz members", solve * 1e3, "ms", 5)
                add("Warm `dk.Solver` call, one Lorenz member", solver * 1e6, "µs", 50)
            if len(config.cores or range(os.cpu_count())) < 2:
                notes.append("Two threads skipped: there is one core")
            else:
                with noting(notes, "daskode"):
                    gain = _fresh(two_threads, config.repeats, cache=cache, cores=config.cores)
                    row = {"Cost": "Two CPU threads against one", "Measured": f"{number(gain)}×"}
                    rows.append(row | {"Target": verdict("1.8×", gain >= 1.8)})
        parts = [rows and table(rows), "\n".join(f"- {note}" for note in dict.fromkeys(notes))]
        return "\n\n".join(filter(None, parts))
