"""Kernels: the program of one lane, with variables, branches and loops.

A device runs many lanes at once, as threads or as the elements of a vector. Only ``claim``,
``idle_lanes`` and shared variables let a lane notice the others.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .function import External, Function
from .pieces import PIECE_SIZE, Pieces, cut
from .products import separate
from .values import I32, I64, Operand, Value, as_value


class Texture(NamedTuple):
    """The array that starts at ``offset`` in the buffer ``tables``.

    The value ``texture(exact, *indices)`` is ``exact``, or else a device's own linear
    interpolation of this array at those indices.
    """

    offset: int
    shape: tuple[int, ...]


@dataclass(eq=False)
class Statement:
    """An effect, or a block of them. ``result`` is the value that it defines, if any."""

    op: str
    args: tuple[Value, ...] = ()
    target: Any = None
    result: Value | None = None
    body: list[Any] = field(default_factory=list)
    option: Any = None


@dataclass(eq=False)
class Local:
    """A lane's variable or, with a ``size``, its array.

    A ``kept`` one starts as zero and keeps its contents from one launch to the next. A ``shared``
    one is common to the lanes of a vector, and is set when any of them sets it. A ``resident``
    one is a kept array too large for a thread's own memory.
    """

    kernel: Kernel
    name: str
    type: str
    size: int | None
    kept: bool
    shared: bool
    depth: int
    resident: bool = False

    def get(self, index: Operand | None = None) -> Value:
        args = () if index is None else (as_value(index, I64),)
        return self.kernel.define("read", self.type, args, self, varying=not self.shared)

    def set(self, value: Operand, index: Operand | None = None) -> None:
        args = [as_value(value, self.type), *([] if index is None else [as_value(index, I64)])]
        if self.shared and args[0].varying:
            raise TypeError("a shared variable cannot take a value that differs between lanes")
        # Idle lanes need no protection from a write in the block that made the local.
        masked = self.kernel.depth > self.depth and not self.shared
        self.kernel.add(Statement("write", tuple(args), self, option=masked))

    def fold(self, op: str, value: Value) -> None:
        """Set the variable to ``op(itself, value)``: the way to reduce over ``Kernel.each``."""
        self.kernel.add(Statement("fold", (value,), self, option=op))


class Kernel:
    """A program under construction.

    Parameters
    ----------
    real
        The type of floats, for the functions that it calls.
    inputs, outputs
        The element type of each read-only and each writable buffer, by name.
    textures
        Those that its values may name.
    """

    def __init__(
        self,
        real: str,
        inputs: dict[str, str],
        outputs: dict[str, str],
        textures: Sequence[Texture] = (),
    ):
        self.real, self.inputs, self.outputs, self.textures = real, inputs, outputs, textures
        self.buffers = inputs | outputs
        self.locals: list[Local] = []
        self.functions: dict[str, Function] = {}
        self.body: list[Statement] = []
        self.depth = 0
        self._block = self.body
        self._pieces: dict[str, Pieces] = {}
        self._work: dict[str, Local] = {}
        self._separate = functools.cache(separate)

    def add(self, statement: Statement) -> None:
        self._block.append(statement)

    def define(
        self, op: str, type: str, args: tuple[Value, ...], target: Any, varying: bool
    ) -> Value:
        result = Value("result", type, (), None, varying)
        self.add(Statement(op, args, target, result))
        return result

    def local(
        self,
        type: str,
        size: int | None = None,
        *,
        kept: bool = False,
        shared: bool = False,
        resident: bool = False,
    ) -> Local:
        """A new variable or array. Unless ``kept``, it must be set before it is read."""
        depth = 0 if kept else self.depth
        self.locals.append(
            Local(self, f"x{len(self.locals)}", type, size, kept, shared, depth, resident)
        )
        return self.locals[-1]

    def variable(self, value: Value, *, shared: bool = False) -> Local:
        """A new variable that starts as ``value``."""
        variable = self.local(value.type, shared=shared)
        variable.set(value)
        return variable

    def store(self, buffer: str, index: Operand, value: Operand) -> None:
        args = (as_value(value, self.outputs[buffer]), as_value(index, I64))
        self.add(Statement("store", args, buffer))

    def claim(self, buffer: str) -> Value:
        """Add one to the first element of an int32 buffer, and give its value before that."""
        return self.define("claim", I32, (), buffer, varying=True)

    def idle_lanes(self) -> Value:
        """How many lanes of this lane's vector skip this statement."""
        return self.define("idle", I32, (), None, varying=False)

    def call(self, function: Function | External, args: Sequence[Local]) -> Local:
        """Call a function without inlining it. Its arguments and its result are arrays."""
        if isinstance(function, Function) and function.uses("dot"):
            return self._call_with_products(function, list(args))
        result = self.local(self.real, function.n_results)
        if isinstance(function, External) or len(function.code) <= 2 * PIECE_SIZE:
            self._call(function, args, result, 0)
            return result
        if function.digest not in self._pieces:
            pieces = self._pieces[function.digest] = cut(function)
            self._work[function.digest] = self.local(self.real, pieces.work_size)
        pieces, work = self._pieces[function.digest], self._work[function.digest]
        for target, parts in ((work, pieces.steps), (result, pieces.results)):
            for piece, offset in parts:
                self._call(piece, [*args, work], target, offset)
        return result

    def _call_with_products(self, function: Function, args: list[Local]) -> Local:
        rounds, rest = self._separate(function)
        for vectors, products in rounds:
            args += self.call(vectors, args), self.local(self.real, products[-1].end)
            for product in products:
                product.run(self, *args[-2:])
        return self.call(rest, args)

    def _call(
        self, function: Function | External, args: Sequence[Local], result: Local, offset: int
    ) -> None:
        if isinstance(function, Function):
            function = self.functions.setdefault(function.digest, function)
        self.add(Statement("call", (as_value(offset, I64),), function, option=(*args, result)))

    @contextmanager
    def _nested(self, statement: Statement, masks: bool) -> Iterator[None]:
        self.add(statement)
        outer, self._block = self._block, statement.body
        self.depth += masks
        yield
        self.depth -= masks
        self._block = outer

    @contextmanager
    def when(self, condition: Value, *, likely: bool = False) -> Iterator[None]:
        """Run a block if ``condition`` holds. A vector never jumps over a ``likely`` one."""
        with self._nested(Statement("when", (condition,), option=likely), masks=True):
            yield

    @contextmanager
    def when_any(self, condition: Value) -> Iterator[None]:
        """Run a block that changes nothing unless ``condition`` holds, so it needs no mask."""
        with self._nested(Statement("when_any", (condition,)), masks=False):
            yield

    @contextmanager
    def range(self, start: Operand, stop: Operand) -> Iterator[Value]:
        """Run a block for each index in turn. The bounds must be the same in all lanes."""
        index, bounds = (
            Value("result", I64, (), None, False),
            (as_value(start, I64), as_value(stop, I64)),
        )
        with self._nested(Statement("range", bounds, None, index), masks=False):
            yield index

    @contextmanager
    def loop(self) -> Iterator[None]:
        """Repeat a block until an ``exit_unless`` directly in it ends the loop."""
        with self._nested(Statement("loop"), masks=True):
            yield

    def exit_unless(self, condition: Value) -> None:
        self.add(Statement("exit_unless", (condition,)))

    @contextmanager
    def each(self, count: int) -> Iterator[Value]:
        """Run a block without branches for each index below ``count``, in any order."""
        index = Value("result", I64, (), None, False)
        bounds = as_value(0, I64), as_value(count, I64)
        with self._nested(Statement("each", bounds, None, index), masks=False):
            yield index
