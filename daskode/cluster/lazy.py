"""A solve as Dask arrays."""

from __future__ import annotations

from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.core import flatten

from ..results.labels import Labels
from ..results.statistics import Statistics, Tally, merge
from .boxes import Plan
from .identity import identity
from .tasks import Solved, Task


def _solve_block(
    chunk: tuple[int, ...], task: Task, template: np.ndarray, *blocks: Any, block_id: Any = ()
) -> Solved:
    sizes = zip(block_id, chunk, template.shape, strict=True)
    return task.solve(tuple(slice(i * size, i * size + n) for i, size, n in sizes), *blocks)


def _pick(solved: Solved, position: int) -> np.ndarray:
    # By position, because Dask would take a name that equals one of its keys for that key.
    return list(solved.arrays.values())[position]


def _pick_tally(number: int, solved: Solved, **axes: Any) -> Tally:
    return solved.tallies[number]


def _merge(tallies: Any, **axes: Any) -> Tally:
    return merge(list(flatten(tallies))) if isinstance(tallies, list) else tallies


def _finish(statistics: Statistics, name: str, tally: Tally) -> np.ndarray:
    return statistics.variables(statistics.outputs[name][0], tally)[name]


def lazy_arrays(task: Task, plan: Plan, labels: Labels) -> dict[str, Any]:
    """One task solves each chunk, and one more a variable picks from it, or from a merge."""
    sweep = labels.sweep
    lazy = [array.name for array in sweep.arrays if not isinstance(array, np.ndarray)]
    token = tokenize(identity(task, sweep), lazy, plan.chunk, task.device, task.threads)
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
    meta = np.empty((0,) * template.ndim, object)
    solve = partial(_solve_block, plan.chunk)
    solved = da.map_blocks(
        solve, shared, template, *inputs, name=f"solve-{token}", meta=meta, chunks=template.chunks
    )
    statistics, arrays = task.statistics, {}
    trees = [
        da.reduction(
            solved,
            partial(_pick_tally, number),
            _merge,
            request.axes,
            keepdims=True,
            dtype=object,
            name="tally",
            concatenate=False,
            meta=meta,
        )
        for number, request in enumerate(statistics.requests if statistics else ())
    ]
    for position, (name, field) in enumerate(labels.fields.items()):
        source, take = solved, partial(_pick, position=position)
        if statistics and field.over:
            source, take = trees[statistics.outputs[name][0]], partial(_finish, statistics, name)
        own = dict(enumerate(field.shape, template.ndim))
        result = (*field.along(axes), *own)
        arrays[name] = da.blockwise(
            partial(_only, take),
            result,
            source,
            axes,
            new_axes=own,
            name=f"result-{position}-{token}",
            meta=np.empty((0,) * len(result), field.dtype),
        )
    return arrays


def _only(take: Any, block: Any) -> np.ndarray:
    """Dask wraps a block in a list for each axis that its result does not have."""
    while isinstance(block, list):
        (block,) = block
    return take(block)
