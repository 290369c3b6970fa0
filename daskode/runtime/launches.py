"""One batch's run on an accelerator: in pieces that fit, each copied out during the next."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np

from ..integrate.reorder import ReorderRecipe
from ..ir import F32
from . import cache
from .batch import Arrays, Batch
from .cpu import cores
from .device import OutOfMemory

if TYPE_CHECKING:
    from .accelerator import Accelerator

SLICE_BYTES = 2**24  # of one copy, and so of a pinned buffer
# Launches are kept this short, for Ctrl-C and for the watchdog of a display.
_LAUNCH_SECONDS, _FIRST_INSTRUCTIONS = 0.1, 1_000_000
# The copy of the last piece is not hidden, and lanes idle at the end of each.
_PIECES, _MEMBERS_A_LANE = 8, 8
_COPIERS = 8  # one thread cannot take in new pages as fast as the bus brings them
_uploads = cache.Recent(16)


class Launcher:
    def __init__(self, device: Accelerator, batch: Batch):
        self.device, self.batch, self.job, recipe = device, batch, batch.job, batch.job.recipe
        self.code, self.lane_bytes = device.prepare(recipe)
        self.group, resident = device.geometry(self.code)
        self.lanes = max(1, min(resident, device.largest_buffer() // self.lane_bytes))
        self.attempts = max(2, _FIRST_INSTRUCTIONS // recipe.cost)
        arrays = self.job.buffers | {"inputs": batch.inputs}
        self.inputs = {name: device.upload(x) for name, x in arrays.items() if name != "tables"}
        data = recipe.model.tables  # which stays on the device for later chunks and solves
        self.inputs |= _uploads.get((device, data.digest, data.textures, recipe.real), self._data)

    def _data(self) -> dict[str, Any]:
        device, recipe, data = self.device, self.job.recipe, self.job.recipe.model.tables
        textures = [
            device.upload_texture(data.buffer(F32)[start:][: math.prod(shape)].reshape(shape))
            for start, shape in (data.textures if device.largest_textures else ())
        ]
        return {"tables": device.upload(data.buffer(recipe.real)), "textures": textures}

    def solve(self) -> Arrays:
        device, batch, job = self.device, self.batch, self.job
        on_host = batch.xp is np
        size = max(-(-batch.count // _PIECES), _MEMBERS_A_LANE * self.lanes) if on_host else 2**30
        size = max(1, min(size, 2**30, device.largest_buffer() // job.member_bytes))
        origin, arrays = 0, job.allocate(batch.count, batch.xp)
        copies: list[Future[None]] = []
        copiers = min(batch.threads or cores(), batch.cores or cores(), _COPIERS)
        with ThreadPoolExecutor(copiers, "daskode") as pool:
            while origin < batch.count:
                count = min(size, batch.count - origin)
                in_place = not on_host and count == batch.count
                try:
                    with device.working():
                        outputs = self.piece(origin, count, arrays if in_place else None)
                except OutOfMemory:
                    if count == 1:
                        raise
                    size, count, outputs = count // 2, 0, {}
                _wait(copies)
                for part in () if in_place else self._slices(outputs, arrays, origin, count):
                    if on_host and count * job.member_bytes > SLICE_BYTES // 16:
                        copies.append(pool.submit(self._copy_out, *part))
                    else:
                        device.download(*part)
                origin += count
            _wait(copies)
        return arrays

    def _slices(
        self, outputs: Arrays, arrays: Arrays, origin: int, count: int
    ) -> Iterator[tuple[Any, int, Any]]:
        """The parts of a piece that are contiguous in the result, with their buffer and offset."""
        for name, buffer in outputs.items():
            array, width, offset = arrays[name], self.job.widths[name][1], 0
            rows = array[:, origin * width : (origin + count) * width]
            for row in [array.reshape(-1)] if count == self.batch.count else rows:
                for start in range(0, len(row), step := SLICE_BYTES // row.itemsize):
                    yield buffer, offset, (part := row[start : start + step])
                    offset += part.nbytes

    def _copy_out(self, buffer: Any, offset: int, into: np.ndarray) -> None:
        with self.device.working():
            self.device.copy_out(buffer, offset, into)

    def _allocate(self, name: str, count: int) -> Any:
        rows, width, type = self.job.widths[name]
        size = max(1, rows * width * count) * np.dtype(type).itemsize
        return self.device.allocate(size, 0xFF if name == "records" else None)  # all ones is NaN

    def piece(self, origin: int, count: int, outputs: Arrays | None = None) -> Arrays:
        """Solve ``count`` members from ``origin`` on, into buffers of the device."""
        outputs = outputs or {name: self._allocate(name, count) for name in self.job.widths}
        rows, times, real = self.job.widths["results"]
        if not rows or min(count, times) <= 1:
            self._launch(outputs, origin, count)
            return outputs
        by_time = self._allocate("results", count)
        self._launch(outputs | {"results": by_time}, origin, count)
        sizes = self.device.upload(np.array([count, times, rows * count], np.int64))
        buffers = outputs | {"source": by_time, "sizes": sizes}
        self.device.run_tasks(ReorderRecipe(real), buffers, rows * count)
        return outputs

    def _launch(self, outputs: Arrays, origin: int, count: int) -> None:
        device, lanes = self.device, min(count, self.lanes)
        lanes += -lanes % self.group
        memory = device.allocate(lanes * self.lane_bytes, fill=0)
        buffers = self.inputs | outputs | {"ints": device.upload(self.batch.ints(origin, count))}
        names = [name for group in self.job.recipe.buffers() for name in group]
        first, counter, attempts = 0, np.zeros(2, np.int32), self.attempts
        while first < count or counter[1]:
            began = time.perf_counter()
            buffers["launch"] = device.upload(
                np.array([first, count - first, attempts, 1], np.int64)
            )
            buffers["counter"] = device.allocate(counter.nbytes, fill=0)
            args = [*(buffers[name] for name in names), *buffers["textures"], memory]
            device.launch(self.code, args, lanes, self.group)
            device.download(buffers["counter"], 0, counter)
            scale = min(_LAUNCH_SECONDS / (time.perf_counter() - began), 10)
            taken = min(int(counter[0]), count - first)
            first += taken
            self.batch.report(taken)
            attempts = min(max(2, round(attempts * scale)), 2**30)
            if first < count:  # all lanes were busy, as they will be at the next piece's start
                self.attempts = attempts


def _wait(copies: list[Future[None]]) -> None:
    while copies:
        copies.pop().result()
