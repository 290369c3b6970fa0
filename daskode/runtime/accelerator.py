"""Devices with memory of their own, on which each lane is a thread. A plugin subclasses this."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np

from ..codegen import c
from ..errors import DeviceError
from ..integrate import Recipe, build_kernel
from ..integrate.reorder import ReorderRecipe
from ..integrate.tally import TallyRecipe
from ..ir import Kernel
from . import cache
from .batch import Arrays, Batch
from .device import Device, OutOfMemory
from .launches import Launcher


class Accelerator(Device):
    """Its buffers are whatever ``upload`` and ``allocate`` return. Several threads use it at once.

    Attributes
    ----------
    dialect
        The C that it compiles.
    errors
        What its driver raises.
    """

    dialect: c.Dialect
    errors: tuple[type[Exception], ...] = ()

    @abstractmethod
    def compile(self, source: str) -> bytes: ...

    @abstractmethod
    def load(self, binary: bytes) -> Any: ...

    @abstractmethod
    def geometry(self, code: Any) -> tuple[int, int]:
        """The lanes of a group that suit a kernel's registers, and those that fill the device."""

    @abstractmethod
    def largest_buffer(self) -> int:
        """The most bytes to put in one buffer."""

    @abstractmethod
    def allocate(self, size: int, fill: int | None = None) -> Any:
        """``size`` bytes, each set to ``fill`` if that is given."""

    @abstractmethod
    def upload(self, array: Any) -> Any: ...

    def upload_texture(self, array: np.ndarray) -> Any:
        """A float32 texture that is blended linearly, and clamped at its edges.

        Only a device that has ``largest_textures`` is asked for one.
        """
        raise DeviceError(f"{self} has no textures")

    @abstractmethod
    def download(self, buffer: Any, offset: int, into: Any) -> None:
        """Fill a contiguous array from ``offset`` bytes on, once the launches so far have ended."""

    def copy_out(self, buffer: Any, offset: int, into: np.ndarray) -> None:
        """The same for up to ``SLICE_BYTES`` of a finished buffer, while other launches run."""
        self.download(buffer, offset, into)

    @abstractmethod
    def launch(self, code: Any, buffers: list[Any], lanes: int, group: int) -> None:
        """Start ``lanes`` threads, with the buffers and then ``lanes``, an int64, as arguments."""

    def is_out_of_memory(self, error: Exception) -> bool:
        """Of one of its ``errors``."""
        return False

    def current(self) -> AbstractContextManager[Any]:
        """What a thread must enter to use the device. It may enter it again."""
        return nullcontext()

    @contextmanager
    def working(self) -> Iterator[None]:
        """Enters ``current``, and turns the driver's errors into ours."""
        try:
            with self.current():
                yield
        except self.errors as error:
            kind = OutOfMemory if self.is_out_of_memory(error) else DeviceError
            raise kind(f"{self} failed: {error}") from error

    def _compiled(self, key: str, kernel: Callable[[], Kernel]) -> tuple[Any, int]:
        """The loaded code, and the bytes of memory that each lane needs."""

        def build() -> tuple[bytes, int]:
            dialect = self.dialect if self.largest_textures else replace(self.dialect, textures=())
            source, memory = c.render(kernel(), dialect)
            return self.compile(source), memory

        def load() -> tuple[Any, int]:
            binary, memory = cache.on_disk(f"{self.identity} {self.dialect} {key}", build)
            return self.load(binary), memory

        with self.working():
            return cache.in_memory.get((self, key), load)

    def prepare(self, recipe: Recipe) -> Any:
        return self._compiled(recipe.digest, lambda: build_kernel(recipe, 1, by_time=True))

    def solve(self, batch: Batch) -> Arrays:
        with self.working():
            return Launcher(self, batch).solve()

    def held_bytes(self) -> int:
        return min(self.largest_buffer(), 2**28 if self.gpu else super().held_bytes())

    def hold(self, batch: Batch) -> Arrays:
        with self.working():
            return Launcher(self, batch).piece(0, batch.count)

    def fetch(self, buffer: Any, shape: tuple[int, int], type: str) -> np.ndarray:
        if (array := np.empty(shape, type)).size:
            with self.working():
                self.download(buffer, 0, array.reshape(-1))
        return array

    def tally(self, recipe: TallyRecipe, inputs: dict[str, Any], sums: np.ndarray) -> None:
        with self.working():
            buffers = {
                k: self.upload(x) if isinstance(x, np.ndarray) else x for k, x in inputs.items()
            }
            output = self.allocate(sums.nbytes)
            self.run_tasks(recipe, buffers | {"sums": output}, sums.shape[1])
            self.download(output, 0, sums.reshape(-1))

    def run_tasks(self, recipe: TallyRecipe | ReorderRecipe, buffers: Arrays, tasks: int) -> None:
        """Run a kernel that keeps nothing between launches, and wait for it."""
        code, _ = self._compiled(repr(recipe), recipe.build)
        group, resident = self.geometry(code)
        buffers, lanes = buffers | {"counter": self.allocate(4, fill=0)}, min(tasks, resident)
        args = [buffers[name] for names in recipe.buffers() for name in names]
        self.launch(code, [*args, self.allocate(8)], lanes + -lanes % group, group)
        self.download(buffers["counter"], 0, np.empty(1, np.int32))
