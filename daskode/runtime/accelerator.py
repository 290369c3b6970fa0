"""Devices with memory of their own, on which each lane is a thread. A plugin subclasses this."""

from __future__ import annotations

import time
from abc import abstractmethod
from typing import Any

import numpy as np

from ..codegen import c
from ..integrate import Recipe, build_kernel
from . import cache
from .batch import Arrays, Batch
from .device import Device

# Launches are kept this short, for Ctrl-C and for the watchdog of a display.
_LAUNCH_SECONDS = 0.1
_FIRST_INSTRUCTIONS = 1_000_000


class Accelerator(Device):
    """Its buffers are whatever ``upload`` and ``allocate`` return.

    Attributes
    ----------
    dialect
        The C that it compiles.
    identity
        All that decides which binary a source becomes.
    group
        Lanes are launched in multiples of this.
    xp
        Its array library, if it has one, whose arrays serve as buffers.
    """

    dialect: c.Dialect
    identity: str
    group: int
    xp: Any = None

    @abstractmethod
    def compile(self, source: str) -> bytes: ...

    @abstractmethod
    def load(self, binary: bytes) -> Any: ...

    @abstractmethod
    def resident_lanes(self, code: Any) -> int:
        """How many lanes it takes to fill the device."""

    @abstractmethod
    def largest_buffer(self) -> int:
        """The most bytes to put in one buffer."""

    @abstractmethod
    def allocate(self, size: int, *, zeroed: bool = False) -> Any: ...

    @abstractmethod
    def upload(self, array: Any) -> Any: ...

    @abstractmethod
    def download(self, buffer: Any, offset: int, into: Any) -> None:
        """Fill a contiguous array from ``offset`` bytes on, once the launches so far have ended."""

    @abstractmethod
    def launch(self, code: Any, buffers: list[Any], lanes: int) -> None:
        """Start ``lanes`` threads, with the buffers and then ``lanes``, an int64, as arguments."""

    def prepare(self, recipe: Recipe) -> tuple[Any, int]:
        def build() -> tuple[bytes, int]:
            source, memory = c.render(build_kernel(recipe, lanes=1), self.dialect)
            return self.compile(source), memory

        def load() -> tuple[Any, int]:
            binary, memory = cache.on_disk(f"{self.identity} {self.dialect} {recipe.digest}", build)
            return self.load(binary), memory

        return cache.in_memory.get((self, recipe.digest), load)

    def solve(self, batch: Batch) -> Arrays:
        job = batch.job
        code, lane_bytes = self.prepare(job.recipe)
        arrays = job.allocate(batch.count, batch.xp)
        buffers = {name: self.upload(buffer) for name, buffer in job.buffers.items()}
        buffers["inputs"] = self.upload(batch.inputs)
        most = max(1, min(batch.count, 2**30, self.largest_buffer() // job.member_bytes))
        lanes = min(most, self.resident_lanes(code), self.largest_buffer() // lane_bytes)
        lanes += -lanes % self.group
        buffers["memory"] = self.allocate(lanes * lane_bytes, zeroed=True)
        in_place = batch.xp is self.xp and most == batch.count
        for name, (rows, width, type) in job.widths.items():
            size = max(1, rows * width * most) * np.dtype(type).itemsize
            buffers[name] = arrays[name] if in_place else self.allocate(size)
        for origin in range(0, batch.count, most):
            count = min(most, batch.count - origin)
            buffers["ints"] = self.upload(batch.ints(origin, count))
            self._launch_until_done(batch, code, buffers, count, lanes)
            for name, (_, width, _) in {}.items() if in_place else job.widths.items():
                for i, row in enumerate(arrays[name][:, origin * width : (origin + count) * width]):
                    if row.size:
                        self.download(buffers[name], i * row.nbytes, row)
        return arrays

    def _launch_until_done(
        self, batch: Batch, code: Any, buffers: dict[str, Any], count: int, lanes: int
    ) -> None:
        recipe = batch.job.recipe
        names = [name for group in recipe.buffers() for name in group] + ["memory"]
        attempts = max(2, _FIRST_INSTRUCTIONS // recipe.cost)
        first, counter = 0, np.zeros(2, np.int32)
        while first < count or counter[1]:
            began = time.perf_counter()
            buffers["launch"] = self.upload(np.array([first, count - first, attempts, 1], np.int64))
            buffers["counter"] = self.allocate(counter.nbytes, zeroed=True)
            self.launch(code, [buffers[name] for name in names], lanes)
            self.download(buffers["counter"], 0, counter)
            taken = min(int(counter[0]), count - first)
            first += taken
            batch.report(taken)
            scale = min(_LAUNCH_SECONDS / (time.perf_counter() - began), 10)
            attempts = min(max(2, round(attempts * scale)), 2**30)
