"""Choose the shape of the chunks."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..problem.checks import suggestion, whole_number
from ..problem.inputs import Column
from ..problem.sweeps import Sweep
from ..runtime import passes, registry
from ..runtime.batch import Batch, Job
from .boxes import Plan
from .tasks import Task

# A task costs some milliseconds, and a graph of more than 10^4 takes long to start.
TASK_SECONDS, MIN_TASK_SECONDS, MAX_TASKS = 1.0, 0.05, 10_000
CHUNK_BYTES = 2**26
# Instructions a second, on all of one core's lanes and on a GPU. Only their scale matters.
_CPU_SPEED, _GPU_SPEED = 1.5e10, 5e12
_SLOWER = {"kernel": 1, "numba": 1, "array": 2, "python": 200}
USUAL_STEPS, _PILOT_MEMBERS, _PILOT_INSTRUCTIONS = 200, 16, 2e7


def check_chunks(chunks: Any, sweep: Sweep) -> Any:
    """``chunks`` as "auto", a count of members, or a size or "auto" for each dimension."""
    if chunks is None:
        return "auto"
    if isinstance(chunks, str) and chunks != "auto":
        raise ValueError(f"chunks must be 'auto', a count of members or a mapping, not {chunks!r}")
    if not isinstance(chunks, Mapping):
        return _checked_size(chunks, sweep.size)
    for dim in chunks.keys() - sweep.dims:
        hint = suggestion(dim, map(str, sweep.dims))
        raise ValueError(f"chunks has {dim!r}, which is not a dimension of the sweep. {hint}")
    sizes = zip(sweep.dims, sweep.shape, strict=True)
    return [_checked_size(chunks.get(dim), length) for dim, length in sizes]


def _checked_size(size: Any, length: int) -> Any:
    """As in Dask, -1 and None stand for the whole length."""
    if size in (-1, None):
        return max(length, 1)
    return size if size == "auto" else whole_number("chunks", size)


def make_plan(task: Task, sweep: Sweep, chunks: Any, workers: int, gpu: bool) -> Plan:
    """``chunks`` comes from ``check_chunks``, and ``workers`` counts the threads to keep busy."""
    sizes: list[Any] = chunks if isinstance(chunks, list) else ["auto"] * len(sweep.shape)
    members = chunks if isinstance(chunks, int) else 1
    if not isinstance(chunks, int) and "auto" in sizes:
        members = _members_a_task(task, sweep, workers, gpu)
    reduced = task.statistics.axes if task.statistics else ()
    return Plan.fitting(sweep.shape, members, reduced, sizes, even=not isinstance(chunks, int))


def _members_a_task(task: Task, sweep: Sweep, workers: int, gpu: bool) -> int:
    job, size = task.job, float(task.job.member_bytes)
    speed = _GPU_SPEED if gpu else _CPU_SPEED / _SLOWER[job.recipe.model.form]
    seconds = _expected_steps(job, sweep) * job.recipe.cost / speed
    shared = max(sweep.size / (4 * workers), MIN_TASK_SECONDS / seconds)
    members = max(min(TASK_SECONDS / seconds, shared), sweep.size / MAX_TASKS, 16)
    if statistics := task.statistics:
        size = sum(statistics.fields[name].nbytes for name in statistics.kept)
        size += statistics.bytes_a_member(sweep.shape, members) + 8 * len(sweep.arrays) * sweep.lazy
    return max(1, int(min(members, CHUNK_BYTES / size)))


def _expected_steps(job: Job, sweep: Sweep) -> float:
    """A member's steps, from a short trial of a few. Unlike a timing, this is the same each run."""
    settings, recipe = job.settings, job.recipe
    span = abs(settings.t_span[1] - settings.t_span[0])
    if settings.dt:
        return span / settings.dt + 1
    if sweep.lazy or sweep.size <= _PILOT_MEMBERS or recipe.model.form != "kernel":
        return USUAL_STEPS
    limit = min(settings.max_steps, int(_PILOT_INSTRUCTIONS / recipe.cost) + 10)
    no_outputs = np.empty(0) if recipe.dense else None
    trial = Job(recipe, replace(settings, max_steps=limit, t_eval=no_outputs))
    columns = [Column(values) for values in sweep.members(sweep.spread(_PILOT_MEMBERS))]
    batch = Batch(trial, _PILOT_MEMBERS, sweep.inputs.split(columns))
    arrays = passes.solve(registry.choose("cpu", recipe), batch)
    steps = arrays["n_steps"][0].astype(float)
    with np.errstate(all="ignore"):
        whole = steps * span / abs(arrays["t_final"][0] - settings.t_span[0])
    steps = np.where(steps > limit / 2, np.fmin(np.fmax(whole, steps), settings.max_steps), steps)
    return steps.mean() + settings.n_times / 4 + 3
