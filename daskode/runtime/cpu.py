"""The CPU: one member a vector lane, one vector a thread."""

from __future__ import annotations

import ctypes
import functools
import operator
import os
import struct
import threading
import weakref
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from ..codegen import llvm
from ..integrate import Recipe, build_kernel
from ..integrate.layout import LAUNCH
from ..integrate.loop import is_unrolled
from ..integrate.tally import TallyRecipe
from ..ir import Kernel
from . import cache, externals, jit, stepwise
from .batch import Arrays, Batch, Job
from .device import Device

# Instructions in a launch. The first is short, and alone, as most of it would pass before another
# thread could start. The others end often enough for Ctrl-C.
_FIRST_LAUNCH, _LAUNCH = 200_000, 30_000_000
# The buffers "counter" and "launch", side by side, so that one call sets both.
_COUNTER, _CONTROLS = struct.Struct("2i"), struct.Struct(f"2i{len(LAUNCH)}q")
_ControlMemory = ctypes.c_int64 * (1 + len(LAUNCH))
_addressof, _view = ctypes.addressof, ctypes.c_char.from_buffer
_LARGEST_PIECE = 2**16
# With this many states, a few lanes give a model of whole arrays enough to do at each call.
_MANY_STATES = 256

_job_addresses: weakref.WeakKeyDictionary[Job, dict[str, int]] = weakref.WeakKeyDictionary()


def cores() -> int:
    """How many cores this process may use."""
    from dask.system import CPU_COUNT  # knows of container limits

    affinity = getattr(os, "sched_getaffinity", None)
    return min(CPU_COUNT, len(affinity(0))) if affinity else CPU_COUNT


def lanes_for(recipe: Recipe) -> int:
    if recipe.model.form == "array":
        return 32
    # A small model's step is one long chain, in which a single register would wait on itself.
    registers = 2 if is_unrolled(recipe.model) else 1
    return registers * jit.vector_bytes() // np.dtype(recipe.real).itemsize


class CPU(Device):
    kind = "cpu"

    @functools.cached_property
    def name(self) -> str:  # type: ignore[override]
        return f"{jit.host()[1]}, {8 * jit.vector_bytes()}-bit vectors"

    @functools.cached_property
    def identity(self) -> str:  # type: ignore[override]
        return jit.identity()

    def prepare(self, recipe: Recipe) -> _Code | None:
        model = recipe.model
        if model.form == "array" and model.n_states < _MANY_STATES and not recipe.dense_matrix:
            return None

        def load() -> _Code:
            lanes = lanes_for(recipe)
            return _Code(
                recipe.digest, lanes, lambda: build_kernel(recipe, lanes), recipe.buffers()
            )

        return cache.in_memory.get(("cpu", recipe.digest), load)

    def solve(self, batch: Batch) -> Arrays:
        code = self.prepare(batch.job.recipe)
        return _Run(batch, code).all() if code else stepwise.solve(batch, np, elements=2**16)

    def tally(self, recipe: TallyRecipe, inputs: dict[str, Any], sums: np.ndarray) -> None:
        # Two registers take in a whole line of the cache at each step.
        lanes = 2 * jit.vector_bytes() // np.dtype(recipe.real).itemsize
        load = functools.partial(_Code, repr(recipe), lanes, recipe.build, recipe.buffers())
        code = cache.in_memory.get(("cpu", recipe), load)
        buffers = inputs | {"sums": sums, "counter": np.zeros(1, np.int32)}
        memory, start = code.scratch()
        code.code.call(code.pointers(_addresses(buffers)), start, None)


class _Code:
    def __init__(self, key: str, lanes: int, kernel: Callable[[], Kernel], buffers: Any):
        def build() -> tuple[bytes, int]:
            text, memory = llvm.render(kernel(), lanes)
            return jit.compile_text(text), memory

        binary, self.memory = cache.on_disk(f"{jit.identity()} {lanes} {key}", build)
        self.code, self.lanes = jit.Code(binary), lanes
        names = [name for group in buffers for name in group]
        self._in_order, self._pack = (
            operator.itemgetter(*names),
            struct.Struct(f"{len(names)}P").pack,
        )

    def pointers(self, addresses: dict[str, int]) -> bytes:
        """The kernel's first argument, from the address of each buffer."""
        return self._pack(*self._in_order(addresses))

    def scratch(self) -> tuple[np.ndarray, int]:
        """A thread's memory, which the caller must keep, and an aligned address in it."""
        memory = np.zeros(self.memory + llvm.ALIGNMENT, np.uint8)
        start = _addressof(_view(memory.data))
        return memory, start + -start % llvm.ALIGNMENT


def _addresses(arrays: Arrays) -> dict[str, int]:
    # Several times faster than NumPy's own ways, which would be a third of a small call.
    return {name: _addressof(_view(x)) if x.size else 0 for name, x in arrays.items()}


class _Run:
    """Hands out pieces of a batch to threads, which write straight into the result."""

    busy: set[object] = set()  # a token for each thread of the process that is solving

    def __init__(self, batch: Batch, code: _Code):
        self.batch, self.code, self.job = batch, code, batch.job
        self.arrays = batch.job.allocate(batch.count)
        self.own = {"inputs": batch.inputs, "ints": batch.ints(), **self.arrays}
        if (shared := _job_addresses.get(self.job)) is None:
            shared = _job_addresses[self.job] = _addresses(self.job.buffers)
        self.addresses = shared | _addresses(self.own)
        self.lock = threading.Lock()
        self.next, self.threads, self.cancelled = 0, 1, False

    def all(self) -> Arrays:
        most_threads, supply, lock = externals.of(self.job.recipe.model)
        with lock:
            vector = _Vector(self, supply())
            self.next = vector.launch(0, min(self.batch.count, 2**30), _FIRST_LAUNCH)
            if self.next == self.batch.count and not vector.unfinished:
                return self.arrays
            wanted = -(-(self.batch.count - self.next) // self.code.lanes) + 1
            self.cores = min(self.batch.cores or cores(), cores())
            allowed = min(self.batch.threads or cores(), self.cores - len(self.busy), most_threads)
            self.threads = max(1, min(wanted, allowed))
            with ThreadPoolExecutor(self.threads, "daskode") as pool:
                try:
                    others = [_Vector(self, supply()) for _ in range(self.threads - 1)]
                    helpers = [pool.submit(self.work, other, True) for other in others]
                    self.work(vector)
                    for helper in helpers:
                        helper.result()
                finally:
                    self.cancelled = True
        return self.arrays

    def take_piece(self) -> tuple[int, int]:
        """Pieces shrink towards the end, so that the threads finish together."""
        with self.lock:
            first, left = self.next, self.batch.count - self.next
            size = min(left, _LARGEST_PIECE, max(self.code.lanes, left // (4 * self.threads)))
            self.next += size
            return first, first + size

    def work(self, vector: _Vector, helps: bool = False) -> None:
        """A thread that only ``helps`` gives its core up to a batch that has begun since."""
        self.busy.add(vector)
        try:
            first = end = 0
            while not self.cancelled:
                if first == end and helps and len(self.busy) > self.cores:
                    self.busy.discard(vector)
                if first == end and vector in self.busy:
                    first, end = self.take_piece()
                if first == end and not vector.unfinished:
                    return
                first += vector.launch(first, end - first, _LAUNCH, drain=first == end)
        except BaseException:
            self.cancelled = True
            raise
        finally:
            self.busy.discard(vector)


class _Vector:
    """The lanes of one thread. The members in them stay from one launch to the next."""

    def __init__(self, run: _Run, callbacks: Sequence[externals.Callback]):
        self.run, self.callbacks, self.unfinished = run, callbacks, False
        self.memory, start = run.code.scratch()
        self.controls = _ControlMemory()
        counter = _addressof(self.controls)
        own = {"counter": counter, "launch": counter + _COUNTER.size}
        called = None
        if callbacks:
            called = struct.pack(f"{len(callbacks)}P", *[x.address for x in callbacks])
        self.args: tuple[Any, ...] = run.code.pointers(run.addresses | own), start, called

    def launch(self, first: int, count: int, instructions: int, drain: bool = True) -> int:
        """Work for a while on the members under way and on new ones. Gives how many it took."""
        attempts = max(2, instructions // self.run.job.recipe.cost)
        _CONTROLS.pack_into(self.controls, 0, 0, 0, first, count, attempts, drain)
        self.run.code.code.call(*self.args)
        for callback in self.callbacks:
            callback.reraise()
        claimed, self.unfinished = _COUNTER.unpack_from(self.controls)
        taken = min(claimed, count)
        self.run.batch.report(taken)
        return taken
