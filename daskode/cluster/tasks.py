"""The work on one chunk, wherever it runs."""

from __future__ import annotations

import hashlib
import math
import socket
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..errors import StoreError
from ..integrate.layout import Numbering
from ..problem.sweeps import Sweep, columns_of, parts_of
from ..results.labels import Summary
from ..results.statistics import Statistics, Tally, collapse
from ..runtime import passes
from ..runtime.batch import Batch, Job
from ..runtime.device import Device
from ..runtime.tallies import Held
from .boxes import Plan, Region, shape_of
from .merging import Collector
from .pool import current_worker, pool_of

if TYPE_CHECKING:
    from ..results.store import Store

Report = Callable[[int], None]


class Stopped(Exception):
    """A report raises this to end a solve that is no longer wanted."""


def allowed_threads(threads: int | None) -> int | None:
    """A task uses no more cores than its worker has threads."""
    worker = current_worker()
    return min(threads or sys.maxsize, worker.state.nthreads) if worker else threads


class Solved(NamedTuple):
    """A box of members: the variables that each has, how they fared, and their tallies."""

    arrays: dict[str, np.ndarray]
    summary: Summary
    tallies: Sequence[Tally] = ()

    def write(self, store: Store, number: int, region: Region, blocks: Sequence[Any]) -> Solved:
        """Gives what the client still needs."""
        try:
            store.write(number, region, blocks, *self)
        except StoreError as error:
            error.__context__ = None  # if that cannot be pickled, Dask sends a bare Exception
            raise
        return self._replace(arrays={})


Take = Callable[[int, Region, Solved], None]  # is given each chunk, with its number


@dataclass(frozen=True, eq=False)
class Task:
    """What every chunk of a solve shares. It holds IR, not the functions that were traced.

    ``strides`` are what a step along each axis adds to the number that decides a member's noise.
    """

    job: Job
    device: str
    threads: int | None
    strides: tuple[int, ...] = ()
    statistics: Statistics | None = None

    def solve(self, region: Region, *blocks: Any) -> Solved:
        """Solve a box of members, from its ``Sweep.blocks``, on a device of this worker."""
        with pool_of(current_worker()).lend(self.device, self.job.recipe) as device:
            return self.solve_on(device, region, blocks, lambda count: None)

    def solve_on(
        self, device: Device, region: Region, blocks: Sequence[Any], report: Report
    ) -> Solved:
        arrays = [*map(np.asarray, blocks)]
        if self.statistics:
            solved = self._reduce(self.statistics, device, region, arrays, report)
        else:
            buffers = passes.solve(device, self._batch(region, arrays, report))
            variables = self.job.variables(buffers, shape_of(region))
            solved = Solved(variables, Summary.of(variables["status"], device, region))
        solved.summary.solver = f"{device} on {socket.gethostname()} {device.card}".strip()
        return solved

    def _batch(self, region: Region, blocks: Sequence[np.ndarray], report: Report) -> Batch:
        shape, threads = shape_of(region), allowed_threads(self.threads)
        columns = self.job.recipe.model.inputs.split(columns_of(blocks, shape))
        numbering = Numbering.of(region, self.strides) if self.strides else None
        batch = Batch(self.job, math.prod(shape), columns, threads, report, numbering=numbering)
        batch.cores = allowed_threads(None)
        return batch

    def _reduce(
        self,
        statistics: Statistics,
        device: Device,
        region: Region,
        blocks: Sequence[np.ndarray],
        report: Report,
    ) -> Solved:
        """Piece by piece, so that memory does not grow with the box."""
        shape, summary = shape_of(region), Summary([str(device)])
        size = self.job.member_bytes + statistics.bytes_a_member(shape, 512)
        pieces = Plan.fitting(shape, int(device.held_bytes() / size), statistics.axes)
        kept = {name: statistics.fields[name] for name in statistics.kept}
        arrays = {name: np.empty(shape + field.shape, field.dtype) for name, field in kept.items()}
        collector = Collector(pieces, statistics)
        for piece in pieces:
            place = tuple(
                slice(outer.start + inner.start, outer.start + inner.stop)
                for outer, inner in zip(region, piece, strict=True)
            )
            held = Held(
                device, self._batch(place, parts_of(blocks, piece), report), shape_of(piece)
            )
            summary.add(Summary.of(held.status, device, place))
            for name, values in held.variables(kept).items():
                arrays[name][piece] = values
            *requests, failures = statistics.requests
            tallies = [collapse(held.tally(*request), request.axes) for request in requests]
            failed = np.count_nonzero(held.status < 0, failures.axes, keepdims=True)
            collector.collect(piece, [*tallies, {"count": failed}])
        return Solved(arrays, summary, collector.tallies)


def noise_strides(shape: Sequence[int], has_paths: bool, common: bool) -> tuple[int, ...]:
    """Members are numbered in C order or, for ``common`` noise, by their path alone."""
    if common:
        return tuple(int(has_paths and axis == len(shape) - 1) for axis in range(len(shape)))
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def identity(task: Task, sweep: Sweep) -> dict[str, str]:
    """All that decides a result, in parts that a message can name, but for lazy variables."""
    job, statistics = task.job, task.statistics
    recipe, model = job.recipe, job.recipe.model
    code = model.digest, model.externals and model.externals.digest
    parts = vars(job.settings) | {"method": recipe.method, "dtype": recipe.real}
    parts["method"] += " or stiff" * recipe.hands_over
    # A feature that is not used adds nothing, so that a store outlives the version that wrote it.
    seed, schedule, data = parts.pop("seed"), parts.pop("schedule"), model.tables
    parts["the model"] = [
        repr(code),
        np.empty(0) if np.array_equal(data.values, [0]) else data.digest,
    ]
    parts["the saved variables"] = repr(model.variables)
    if model.records:
        parts["the saved variables"] += repr(model.records)
    if model.events:
        parts["the events"] = [repr([event.name for event in model.events]), schedule]
    if model.noise:
        parts["seed"] = seed
        parts["paths or common_noise"] = repr((sweep.shape, task.strides))
    if model.tangents:
        parts["the derivatives"] = repr(model.tangents.names)
    if statistics:
        parts["reduce"] = repr((statistics.requests, statistics.outputs, statistics.kept))
    parts["the sweep"] = [repr(dict(sweep.dataset.sizes))] + [
        part
        for name, variable in sweep.dataset.variables.items()
        for part in (
            repr((name, variable.dims)),
            "lazy" if variable.chunks else variable.values,
        )
    ]
    return {
        name: _digest(part if isinstance(part, list) else [part]) for name, part in parts.items()
    }


def _digest(parts: Sequence[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype.kind in "biufc":
            digest.update(repr((part.dtype.name, part.shape)).encode())
            digest.update(np.ascontiguousarray(part).data)
        else:
            digest.update(repr(part.tolist() if isinstance(part, np.ndarray) else part).encode())
    return digest.hexdigest()[:32]
