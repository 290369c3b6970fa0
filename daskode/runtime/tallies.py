"""Solve a batch and reduce it across members, without its results leaving the device."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

import numpy as np

from ..integrate.stiffness import STIFF
from ..integrate.tally import MOMENTS, TallyRecipe
from . import passes, registry
from .batch import Arrays, Batch
from .device import Device, OutOfMemory

# The elements in a segment, which a float32 still sums to about 1e-6 of their spread.
SEGMENT = 512


class Held:
    """The results of a batch, which is a box of members of some shape."""

    def __init__(self, device: Device, batch: Batch, shape: tuple[int, ...]):
        self.device, self.batch, self.job, self.shape = device, batch, batch.job, shape
        try:
            self.buffers = device.hold(batch)
        except OutOfMemory:
            self._move_to_host(device.solve(batch))
        self.status = self._fetch("status")[0].reshape(shape)
        if self.job.recipe.hands_over and self.status.min() == STIFF:  # the host sorts those out
            arrays = {name: self._fetch(name) for name in self.buffers}
            self._move_to_host(passes.solve_stiff(device, batch, arrays))
            self.status = arrays["status"][0].reshape(shape)

    def _move_to_host(self, arrays: Arrays) -> None:
        self.buffers, self.device = arrays, registry.choose("cpu", self.job.recipe)

    def _fetch(self, name: str) -> np.ndarray:
        rows, width, type = self.job.widths[name]
        return self.device.fetch(self.buffers[name], (rows, self.batch.count * width), type)

    def variables(self, names: Iterable[str]) -> dict[str, np.ndarray]:
        places = {name: self.job.places[name] for name in names}
        arrays = {
            buffer: self._fetch(buffer) for buffer in {place.buffer for place in places.values()}
        }
        return {
            name: place.view(arrays[place.buffer], self.shape) for name, place in places.items()
        }

    def tally(
        self, name: str, axes: tuple[int, ...], edges: tuple[float, ...]
    ) -> dict[str, np.ndarray]:
        """Of one variable. Of the ``axes``, the longest run of neighbours is reduced to segments.

        Those are laid along the first of the run, and the caller reduces what is left.
        """
        job, shape, place, real = self.job, self.shape, self.job.places[name], self.job.recipe.real
        start, stop = _longest_run(shape, axes)
        outer, inner = math.prod(shape[:start]), math.prod(shape[stop:])
        length, rows, count = math.prod(shape[start:stop]), place.variable.size, self.batch.count
        _, width, type = job.widths[place.buffer]
        recipe = TallyRecipe(type, real, max(len(edges) - 1, 0), masked=place.buffer != "results")
        segments = -(-length // max(SEGMENT, 16 * recipe.bins))
        tasks = rows * outer * segments * inner * width
        sizes = [place.rows.start * count * width, length, inner * width, segments, count, tasks]
        inputs = {"values": self.buffers[place.buffer], "status": self.buffers["status"]}
        inputs |= {"edges": _as_compared(edges or (0,), real), "sizes": np.array(sizes, np.int64)}
        sums = np.empty((recipe.n_sums, tasks), real)
        if tasks:
            self.device.tally(recipe, inputs, sums)
        reduced = (*shape[:start], segments, *[1] * (stop - start - 1), *shape[stop:])
        own = place.times + place.variable.shape
        by_rows = np.moveaxis(sums.reshape(len(sums), rows, tasks // max(rows, 1)), 1, -1)
        return _as_tally(by_rows.reshape(len(sums), *reduced, *own), recipe)


def _longest_run(shape: tuple[int, ...], axes: tuple[int, ...]) -> tuple[int, int]:
    runs = [
        (start, stop + 1)
        for start in axes
        for stop in axes
        if start <= stop and all(i in axes or shape[i] == 1 for i in range(start, stop))
    ]
    return max(runs, key=lambda run: math.prod(shape[slice(*run)]))


def _as_compared(edges: Any, real: str) -> np.ndarray:
    """Edges that put each number of type ``real`` in the bin that the given ones do."""
    exact = np.r_[edges[:-1], np.nextafter(edges[-1], np.inf)]
    with np.errstate(over="ignore"):
        rounded = exact.astype(real)
    rounded = np.where(rounded < exact, np.nextafter(rounded, np.inf), rounded)
    rounded[-1] = np.nan if edges[-1] == np.inf else rounded[-1]  # which nothing reaches
    return rounded


def _as_tally(sums: np.ndarray, recipe: TallyRecipe) -> dict[str, np.ndarray]:
    if recipe.bins:
        counts = sums.astype(np.int64)
        return {"count": counts[0], "bins": np.moveaxis(counts[1:], 0, -1)}
    parts = dict(zip(MOMENTS, sums.astype(float, copy=False), strict=True))
    with np.errstate(all="ignore"):
        gap = parts["sum"] / np.maximum(parts["count"], 1)
        squares = np.maximum(parts["squares"] - gap * parts["sum"], 0)
    return {name: parts[name] for name in ("min", "max")} | {
        "count": parts["count"].astype(np.int64),
        "mean": parts["shift"] + gap,
        "squares": squares,
    }
