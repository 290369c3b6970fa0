"""Solve the chunks of a plan now, through a Dask client.

Chunks are plain tasks, so a faster worker takes more of them. Once all are handed out, an idle
worker races a much slower one for what that still holds, and the loser stops.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextlib
import itertools
import math
import queue
import time
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import ignoring
from ..problem.sweeps import Sweep, parts_of
from .boxes import Region, size_of
from .pool import current_worker, pool_of
from .tasks import Report, Solved, Stopped, Take, Task

if TYPE_CHECKING:
    from ..results.store import Store

_POLL_SECONDS = 0.02, 0.5  # the least and the most
_SHARED_BYTES = 2**23
_MOST_COPIES = 4  # of a chunk, which may just be a hard one
_MOST_RETRIES = 8  # of a chunk that Dask has given up, after the loss of a few workers each time


@dataclass
class _Job:
    """``shared`` has the sweep's small inputs, and None for those that come with each chunk."""

    task: Task
    store: Store | None
    shared: list[np.ndarray | None]


def _solve(job: _Job, number: int, region: Region, *own: Any) -> tuple[Solved, str, float] | None:
    """Gives the worker and its seconds too, or nothing if the chunk is no longer this task's."""
    from distributed.utils import sync

    task, store, worker = job.task, job.store, current_worker()
    key, others = worker.get_current_task(), iter(own)
    blocks = [next(others) if x is None else parts_of([x], region)[0] for x in job.shared]

    def stop_if_cancelled(count: int) -> None:
        if getattr(worker.state.tasks.get(key), "state", "cancelled") == "cancelled":
            raise Stopped

    with contextlib.suppress(Stopped):
        with pool_of(worker).lend(task.device, task.job.recipe) as device:
            stop_if_cancelled(0)
            device.prepare(task.job.recipe)
            began = time.perf_counter()
            solved = task.solve_on(device, region, blocks, stop_if_cancelled)
        if store:
            chunk = key.rpartition("_")[0]
            if not sync(worker.loop, worker.scheduler.daskode_permit, key=key, chunk=chunk):
                return None
            solved = solved.write(store, number, region, blocks)
        return solved, worker.address, time.perf_counter() - began
    return None


@dataclass(eq=False)
class _Chunk:
    number: int
    region: Region
    blocks: list[Any]
    copies: dict[str, Any] = field(default_factory=dict)  # its futures, by key
    racers: set[str] = field(default_factory=set)  # the workers that were asked to race for it
    retries: int = 0


class Dispatcher:
    """Keeps a few chunks a thread submitted, and lets go of each as it ends."""

    def __init__(self, client: Any, task: Task, sweep: Sweep, store: Store | None):
        from .plugin import Permits

        self.client, self.sweep, self.run = client, sweep, uuid.uuid4().hex
        if store:
            client.register_plugin(Permits())
        # Dask keeps its last thousand messages, so the axes of a grid must not be in each.
        small = [isinstance(x, np.ndarray) and x.nbytes <= _SHARED_BYTES for x in sweep.arrays]
        shared = [x if is_small else None for x, is_small in zip(sweep.arrays, small, strict=True)]
        self.job, self.serial = _Job(task, store, shared), itertools.count()
        self.sent = self._send_job()
        self.chunks: dict[str, _Chunk] = {}  # the unfinished ones, by the key of each copy
        self.done: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.began = time.monotonic()
        # Of each worker: its seconds a member, and when it last finished a chunk.
        self.pace: dict[str, float] = {}
        self.heard: dict[str, float] = {}

    def solve(self, regions: Iterable[tuple[int, Region]], take: Take, report: Report) -> None:
        from distributed.comm import CommClosedError

        fresh = iter(regions)
        try:
            while True:
                threads = self.client.nthreads()
                # Some more than the threads can take, which tells an adaptive cluster to grow.
                wanted = 4 * sum(threads.values()) + 32
                for number, region in itertools.islice(fresh, max(wanted - len(self.chunks), 0)):
                    self._submit(_Chunk(number, region, self._blocks(region)))
                if not self.chunks:
                    return
                if len(self.chunks) < wanted and len(threads) > 1:
                    self._race(threads)
                for future in self._finished():
                    chunk = self.chunks.get(future.key)
                    if chunk and (solved := self._end(future, chunk)):
                        take(chunk.number, chunk.region, solved)
                        report(size_of(chunk.region))
        except (Exception, asyncio.CancelledError) as error:
            broken = CommClosedError, asyncio.CancelledError, concurrent.futures.CancelledError
            if self.client.status == "running" and not isinstance(error, broken):
                raise
            self.chunks.clear()
            raise ConnectionError(
                "the scheduler was lost or restarted, or the client was closed. With a store, the "
                "same call again solves what it lacks"
            ) from error
        finally:
            if self.chunks and self.client.status == "running":
                self.client.cancel([chunk.copies[key] for key, chunk in self.chunks.items()])

    def _send_job(self) -> Any:
        """As a task of its own, it reaches each worker once and survives the loss of any."""
        import dask

        job = dask.delayed(self.job, name=f"job-{self.run}-{next(self.serial)}", traverse=False)
        with ignoring("Sending large graph"):  # a model's tables
            return self.client.compute(job)

    def _blocks(self, region: Region) -> list[Any]:
        pairs = zip(self.sweep.arrays, self.job.shared, strict=True)
        blocks = parts_of([array for array, shared in pairs if shared is None], region)
        return [x if isinstance(x, np.ndarray) else self.client.compute(x) for x in blocks]

    def _submit(self, chunk: _Chunk, racer: str | None = None) -> None:
        key = f"solve-{self.run}-{chunk.number}_{next(self.serial)}"
        place = {"workers": [racer], "allow_other_workers": True} if racer else {}
        args = self.sent, chunk.number, chunk.region, *chunk.blocks
        chunk.copies[key] = self.client.submit(_solve, *args, key=key, **place)
        chunk.copies[key].add_done_callback(self.done.put)
        if racer:
            chunk.racers.add(racer)
        self.chunks[key] = chunk

    def _finished(self) -> list[Any]:
        least, most = _POLL_SECONDS  # a short solve loses most by a late race
        try:
            first = self.done.get(timeout=min(least + (time.monotonic() - self.began) / 100, most))
        except queue.Empty:
            return []
        return [first, *(self.done.get() for _ in range(self.done.qsize()))]

    def _end(self, future: Any, chunk: _Chunk) -> Solved | None:
        outcome = self._outcome(future, chunk)
        # The winner goes last, as its permit to write goes with it.
        for key in [*(chunk.copies.keys() - {future.key} if outcome else ()), future.key]:
            del self.chunks[key]
            chunk.copies.pop(key).release()
        if not outcome:
            if not chunk.copies:
                self._submit(chunk)
            return None
        solved, worker, seconds = outcome
        pace = seconds / size_of(chunk.region)
        self.pace[worker] = (pace + self.pace.get(worker, pace)) / 2
        self.heard[worker] = time.monotonic()
        return solved

    def _outcome(self, future: Any, chunk: _Chunk) -> Any:
        """What ``_solve`` gave, or None if Dask has given the task up.

        It does so once the task has lost a few workers, even if those were just pre-empted.
        """
        from distributed import KilledWorker

        try:
            return future.result()
        except KilledWorker as error:
            chunk.retries += 1
            if chunk.retries > _MOST_RETRIES:
                raise RuntimeError(
                    f"the workers keep dying on chunk {chunk.number}. See their logs. If they run "
                    "out of memory or time, give them more, or pass smaller chunks"
                ) from error
            self.sent = self._send_job() if self.sent.status == "error" else self.sent
            chunk.blocks = self._blocks(chunk.region)
            return None

    def _race(self, threads: dict[str, int]) -> None:
        """Give idle workers copies of the chunks that they should finish in half the time."""
        now, held = time.monotonic(), self.client.processing()
        holders = {chunk: set(chunk.racers) for chunk in self.chunks.values()}
        load = {worker: len(held.get(worker, ())) for worker in threads}
        for worker, keys in held.items():
            for key in self.chunks.keys() & keys:
                holders[self.chunks[key]].add(worker)

        def seconds(worker: str, chunk: _Chunk) -> float:
            return self.pace.get(worker, 0) * size_of(chunk.region)

        def wait_for(chunk: _Chunk) -> float:
            """A worker that has been silent for long is at least that slow."""
            waits = [
                max(seconds(x, chunk), now - self.heard.get(x, self.began)) for x in holders[chunk]
            ]
            return min(waits, default=0)

        waits = {chunk: wait_for(chunk) for chunk in reversed(holders)}
        slowest = sorted(waits, key=waits.__getitem__, reverse=True)
        for worker in sorted(threads, key=lambda worker: self.pace.get(worker, math.inf)):
            # One that has shown its pace gets a chunk ahead, and may have the last copy.
            known = worker in self.pace
            beatable = (
                chunk
                for chunk in slowest
                if waits[chunk] > max(2 * seconds(worker, chunk), _POLL_SECONDS[0])
                and worker not in holders[chunk]
                and len(chunk.copies) < _MOST_COPIES - 1 + known
            )
            for chunk in itertools.islice(beatable, max(threads[worker] + known - load[worker], 0)):
                self._submit(chunk, worker)
                waits[chunk] = 0
