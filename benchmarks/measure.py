"""Timing, and the search for a solver's fastest setting at a given error."""

import gc
import json
import math
import os
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

TOLERANCES = tuple(10 ** (-k / 4) for k in range(4, 59))


@dataclass(frozen=True)
class Case:
    """What every side is asked to solve, the tolerance apart."""

    model: object
    dtype: str = "float64"
    dt: float | None = None
    device: str = "cpu"

    @property
    def tolerances(self):
        return [t for t in TOLERANCES if t > np.finfo(self.dtype).eps]


@dataclass(frozen=True, eq=False)
class Ladder:
    """One method of one side, at any of its tolerances, loosest first.

    `bind(tolerance, values)` returns the call to time, which gives the last states, members first.
    """

    label: str
    bind: Callable
    batch: int = 1  # The number of members must be a multiple of this power of two.
    tolerances: Sequence[float] = TOLERANCES
    variable_order: bool = False  # Whether the tolerance sets the order.
    partial: bool = False  # Whether it also takes fewer members than one batch.
    bind_kernel: Callable | None = None
    members: int | None = None  # In a timed call. None is enough to hide the call's fixed cost.


@dataclass(frozen=True)
class Setting:
    ladder: Ladder
    tolerance: float | None

    def __str__(self):
        return self.ladder.label + (f", tol {self.tolerance:.1e}" if self.tolerance else "")


def clock(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def medians(calls, repeats):
    """The median seconds of each call in a mapping. They take turns, so that all see one load."""
    for call in calls.values():
        call()
    gc.collect()
    rounds = [[clock(call) for call in calls.values()] for _ in range(repeats)]
    return dict(zip(calls, map(statistics.median, zip(*rounds, strict=True)), strict=True))


def peak_bytes():
    """Of this process's memory. What `getrusage` gives may be its parent's."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024


def python(source, cache=None, cores=None):
    """The JSON that `source` prints last, in a fresh process: on `cores`, else on this one's."""
    if cores:
        source = f"import os; os.sched_setaffinity(0, {cores}); {source}"
    done = subprocess.run(
        [sys.executable, "-c", source],
        cwd=Path(__file__).parent.parent,
        env=os.environ | ({"DASKODE_CACHE_DIR": cache} if cache else {}),
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(done.stderr.strip().rpartition("\n")[2] or f"status {done.returncode}")
    return json.loads(done.stdout.splitlines()[-1])


def fresh(function, *arguments, cache=None, cores=None):
    source = f"import json; from {function.__module__} import {function.__name__} as f"
    return python(f"{source}; print(json.dumps(f(*{arguments})))", cache, cores)


class Bench:
    """Measures settings on one model, and remembers their errors."""

    def __init__(self, model, reference, seconds):
        self.model, self.reference = model, reference
        self.seconds = seconds  # The least that a timed call should last.
        self._errors, self._sizes = {}, {}

    def call(self, setting, members, kernel=False):
        bind = kernel and setting.ladder.bind_kernel or setting.ladder.bind
        return bind(setting.tolerance, self.model.values(members))

    def error(self, setting, members=None):
        """By default from as few members as hold the probes."""
        members = members or max(self.model.probes, setting.ladder.batch)
        if (setting, members) not in self._errors:
            states = self.call(setting, members)()
            states = states.cpu() if hasattr(states, "cpu") else states  # PyTorch's
            states = states.get() if hasattr(states, "get") else np.asarray(states)
            self._errors[setting, members] = self.model.error(states, self.reference)
        return self._errors[setting, members]

    def size(self, setting):
        if setting.ladder.members:
            return setting.ladder.members
        if setting not in self._sizes:
            self.error(setting)  # Compiles.
            members = max(self.model.probes, setting.ladder.batch)
            while (seconds := clock(self.call(setting, members))) < self.seconds:
                members *= 2 ** max(1, int(math.log2(self.seconds / seconds)))
            self._sizes[setting] = members
        return self._sizes[setting]

    def times(self, runs, repeats):
        """Median seconds a member, for each pair of a setting and whether to time its kernel."""
        calls = {(s, kernel): self.call(s, self.size(s), kernel) for s, kernel in runs}
        return {
            run: seconds / self.size(run[0]) for run, seconds in medians(calls, repeats).items()
        }

    def fastest(self, settings, kernel=False):
        if len(settings) < 2:
            return settings[0] if settings else None
        times = self.times([(setting, kernel) for setting in settings], 3)
        return min(times, key=times.get)[0]

    def reaching(self, ladder, error):
        """The loosest setting with at most this error, and any tighter that may be faster."""
        rungs = [Setting(ladder, tolerance) for tolerance in ladder.tolerances]

        def near(tolerance):
            return int(np.argmin(np.abs(np.log(np.divide(ladder.tolerances, tolerance)))))

        # Error is roughly proportional to tolerance: jump, then walk.
        index = near(error)
        if 0 < (found := self.error(rungs[index])) < math.inf:
            index = near(rungs[index].tolerance * error / found)
        while self.error(rungs[index]) > error:
            index += 1
            if index == len(rungs):
                return []
        # It is not monotonic, so look a decade past a miss.
        for looser in reversed(range(index)):
            if rungs[looser].tolerance > 10.1 * rungs[index].tolerance:
                break
            if self.error(rungs[looser]) <= error:
                index = looser
        found = rungs[index : index + (3 if ladder.variable_order else 1)]
        return [setting for setting in found if self.error(setting) <= error]
