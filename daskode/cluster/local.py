"""Solve the chunks of a plan now, on the devices of this machine."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from ..problem.sweeps import Sweep
from ..runtime.device import Device
from .boxes import Region
from .tasks import Report, Stopped, Take, Task

if TYPE_CHECKING:
    from ..results.store import Store


@dataclass
class _Chunk:
    number: int
    region: Region
    started: dict[Device, int] = field(default_factory=dict)  # members, by each that solves it


def solve_here(
    task: Task,
    sweep: Sweep,
    store: Store | None,
    regions: Iterable[tuple[int, Region]],
    devices: Sequence[Device],
    take: Take,
    report: Report,
) -> None:
    """Each device has two threads, so that it solves one chunk while another is taken.

    One that finds no new chunk races another device for an unfinished one, so a slow device does
    not hold up the end.
    """
    fresh, stop, lock = iter(regions), threading.Event(), threading.Lock()
    unfinished: dict[int, _Chunk] = {}

    def next_chunk(device: Device) -> _Chunk | None:
        with lock:
            if new := next(fresh, None):
                unfinished[new[0]] = _Chunk(*new)
            chunk = next(
                (x for x in reversed(unfinished.values()) if device not in x.started), None
            )
            if chunk:
                chunk.started[device] = 0
            return chunk

    def solve(device: Device, chunk: _Chunk, turn: threading.Semaphore) -> None:
        def step(count: int) -> None:
            with lock:
                if stop.is_set() or chunk.number not in unfinished:
                    raise Stopped
                before = max(chunk.started.values())
                chunk.started[device] += count
                report(max(chunk.started.values()) - before)

        blocks = [np.asarray(block) for block in sweep.blocks(chunk.region)]
        with turn:
            step(0)
            solved = task.solve_on(device, chunk.region, blocks, step)
        if unfinished.pop(chunk.number, None):
            solved = solved.write(store, chunk.number, chunk.region, blocks) if store else solved
            take(chunk.number, chunk.region, solved)

    def serve(device: Device, turn: threading.Semaphore) -> None:
        while not stop.is_set() and (chunk := next_chunk(device)):
            with contextlib.suppress(Stopped):
                solve(device, chunk, turn)

    turns = [threading.Semaphore(1 + device.gpu) for device in devices]
    with ThreadPoolExecutor(2 * len(devices), "daskode") as pool:
        try:
            threads = [pool.submit(serve, *x) for x in [*zip(devices, turns, strict=True)] * 2]
            for thread in wait(threads, return_when=FIRST_EXCEPTION).done:
                thread.result()
        finally:
            stop.set()
