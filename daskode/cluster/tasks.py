"""The work on one chunk, wherever it runs."""

from __future__ import annotations

import math
import socket
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..errors import StoreError
from ..integrate.layout import Numbering
from ..problem.sweeps import columns_of, parts_of
from ..results.labels import Summary
from ..results.statistics import Statistics, Tally, collapse
from ..runtime import passes
from ..runtime.batch import Batch, Job
from ..runtime.device import Device
from ..runtime.tallies import SEGMENT, Held
from .boxes import Plan, Region, shape_of
from .merging import Collector
from .pool import current_worker, pool_of

if TYPE_CHECKING:
    from ..results.store import Store

Report = Callable[[int], None]


class Stopped(Exception):
    """A report raises this to end a solve that is no longer wanted."""


def allowed_cores(most: int | None = None) -> int | None:
    """The tasks of a worker together use no more cores than it has threads."""
    worker = current_worker()
    return min(most or sys.maxsize, worker.state.nthreads) if worker else most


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
    ``cores`` are those of the worker that made the task, for threads that cannot see that worker.
    """

    job: Job
    device: str
    threads: int | None
    strides: tuple[int, ...] = ()
    statistics: Statistics | None = None
    cores: int | None = None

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
        shape = shape_of(region)
        columns = self.job.recipe.model.inputs.split(columns_of(blocks, shape))
        numbering = Numbering.of(region, self.strides) if self.strides else None
        count, cores = math.prod(shape), allowed_cores(self.cores)
        return Batch(self.job, count, columns, self.threads, report, np, numbering, cores)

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
        size = self.job.member_bytes + statistics.bytes_a_member(shape, SEGMENT)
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
