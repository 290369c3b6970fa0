"""A solve as Dask arrays."""

from __future__ import annotations

from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize

from ..results.labels import Labels
from .plan import Plan
from .tasks import Task, identity


def _solve_block(task: Task, template: np.ndarray, *blocks: np.ndarray) -> dict[str, np.ndarray]:
    return task.solve(tuple(slice(0, n) for n in template.shape), *blocks)[0]


def _pick(variables: dict[str, np.ndarray], position: int) -> np.ndarray:
    # By position, because Dask would take a name that equals one of its keys for that key.
    return list(variables.values())[position]


def lazy_arrays(task: Task, plan: Plan, labels: Labels) -> dict[str, Any]:
    """One task solves each chunk, and one more a variable picks from its result."""
    sweep = labels.sweep
    lazy = [array.name for array in sweep.arrays if not isinstance(array, np.ndarray)]
    token = tokenize(identity(task.job, sweep), lazy, plan.chunk, task.device, task.threads)
    template = da.zeros(plan.shape, dtype=bool, chunks=plan.chunk)
    inputs = []
    for i, array in enumerate(sweep.arrays):
        chunks = tuple(
            c if n != 1 else (1,) for c, n in zip(template.chunks, array.shape, strict=True)
        )
        if isinstance(array, np.ndarray):
            inputs.append(da.from_array(array, chunks, name=f"input-{i}-{token}"))
        else:
            inputs.append(array.rechunk(chunks))
    shared = dask.delayed(task, name=f"job-{token}", traverse=False)
    axes = tuple(range(template.ndim))
    indexed = [x for array in (template, *inputs) for x in (array, axes)]
    meta = np.empty((0,) * template.ndim, object)
    solved = da.blockwise(
        _solve_block, axes, shared, None, *indexed, name=f"solve-{token}", meta=meta
    )
    arrays = {}
    for position, (name, field) in enumerate(labels.fields.items()):
        own = dict(enumerate(field.shape, template.ndim))
        arrays[name] = da.blockwise(
            _pick,
            (*axes, *own),
            solved,
            axes,
            position,
            None,
            new_axes=own,
            name=f"result-{position}-{token}",
            meta=np.empty((0,) * (len(axes) + len(own)), field.dtype),
        )
    return arrays
