"""Vectors of one member: lists of values for a small model, arrays for a large one."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

from .. import ir
from ..ir import External, Function, Kernel, Local, Operand, Value
from ..ir.values import as_value

# What a vector is depends on the algebra that made it; only that algebra looks inside.
Vector: TypeAlias = Any


class Register(ABC):
    """A vector that can be assigned."""

    @abstractmethod
    def get(self) -> Vector:
        """The contents, which are valid until the next ``set``."""

    @abstractmethod
    def set(self, vector: Vector) -> None: ...

    @abstractmethod
    def at(self, index: Value) -> Value: ...

    @abstractmethod
    def put(self, index: Value, value: Operand) -> None: ...


class Algebra(ABC):
    """Adds vector arithmetic to a kernel."""

    def __init__(self, kernel: Kernel):
        self.kernel, self.real = kernel, kernel.real

    @abstractmethod
    def size(self, vector: Vector) -> int: ...

    @abstractmethod
    def indices(self, size: int) -> Iterator[Value]:
        """Each index of a vector, for use in a ``for`` loop without branches."""

    @abstractmethod
    def repeats(self, count: int) -> Iterator[Value]:
        """Each number below ``count`` in turn, for a ``for`` loop that may hold anything."""

    @abstractmethod
    def element(self, vector: Vector, index: Value | int) -> Value: ...

    @abstractmethod
    def generate(self, size: int, element: Callable[[Value], Value]) -> Vector:
        """The vector of ``element(i)``."""

    @abstractmethod
    def pack(self, values: Sequence[Value]) -> Vector: ...

    @abstractmethod
    def fold(self, op: str, term: Callable[..., Value], *vectors: Vector) -> Value:
        """The "add" or, for terms that are not negative, the "max" of ``term(*elements)``."""

    @abstractmethod
    def accumulate(self, total: Local, op: str, value: Value) -> None:
        """Within a loop over ``indices``, "add" to a variable or raise it to the "max"."""

    @abstractmethod
    def register(self, size: int, *, kept: bool = False) -> Register: ...

    @abstractmethod
    def call(self, function: Function | External, *args: Vector, inline: bool = True) -> Vector:
        """Apply a function. ``inline=False`` keeps one copy of its code for all calls."""

    @abstractmethod
    def to_array(self, vector: Vector) -> Local: ...

    @abstractmethod
    def from_array(self, array: Local) -> Vector: ...

    @property
    def lazy(self) -> Algebra:
        """One whose vectors are formulas, so that an element costs nothing until it is read."""
        return self

    def computed(self, vector: Vector, elements: Collection[int] | None = None) -> Vector:
        """A vector of ``lazy``, worked out here: all of it, or some elements."""
        return vector

    def unpack(self, vector: Vector) -> list[Value]:
        return [self.element(vector, i) for i in range(self.size(vector))]

    def full(self, size: int, number: float) -> Vector:
        return self.generate(size, lambda i: ir.const(number, self.real))

    def adopt(self, vector: Vector, other: Algebra) -> Vector:
        """A vector of another algebra, as one of this."""
        return self.from_array(other.to_array(vector))

    def largest(self, vector: Vector) -> Value:
        """Of elements that are not negative."""
        return self.fold("max", lambda x: x, vector)

    def part(self, vector: Vector, first: Value | int, size: int) -> Vector:
        return self.generate(size, lambda i: self.element(vector, i + first))

    def map(self, operation: Callable[..., Value], *vectors: Vector) -> Vector:
        return self.generate(
            self.size(vectors[0]), lambda i: operation(*[self.element(v, i) for v in vectors])
        )

    def combine(
        self,
        weights: Sequence[Operand],
        vectors: Sequence[Vector],
        scale: Value | float = 1.0,
        finish: Callable[[Value, Value], Value] | None = None,
        base: Vector | None = None,
    ) -> Vector:
        """``base + Σ scale weights[j] vectors[j]``, or ``finish(base, Σ ...)``."""
        terms = [
            (scale * w, v)
            for w, v in zip(weights, vectors, strict=False)
            if isinstance(w, Value) or w
        ]

        def element(i: Value) -> Value:
            first = ir.const(0, self.real) if base is None else self.element(base, i)
            total = first if finish is None else ir.const(0, self.real)
            for weight, vector in terms:
                total = total + weight * self.element(vector, i)
            return total if finish is None else finish(first, total)

        return self.generate(self.size(vectors[0]), element)

    def all_finite(self, vector: Vector) -> Value:
        return ir.is_finite(self.fold("add", lambda x: x, vector))


class Unrolled(Algebra):
    """Every element is a value of its own, free to stay in a register."""

    def size(self, vector: Vector) -> int:
        return len(vector)

    def indices(self, size: int) -> Iterator[Value]:
        return (ir.const(i, ir.I64) for i in range(size))

    def repeats(self, count: int) -> Iterator[Value]:
        return self.indices(count)

    def element(self, vector: Vector, index: Value | int) -> Value:
        return vector[index.attr if isinstance(index, Value) else index]

    def generate(self, size: int, element: Callable[[Value], Value]) -> Vector:
        return [element(i) for i in self.indices(size)]

    def pack(self, values: Sequence[Value]) -> Vector:
        return list(values)

    def fold(self, op: str, term: Callable[..., Value], *vectors: Vector) -> Value:
        total, *rest = self.map(term, *vectors) or [ir.const(0, self.real)]
        for value in rest:
            total = ir.apply(op, total, value)
        return total

    def accumulate(self, total: Local, op: str, value: Value) -> None:
        total.set(ir.apply(op, total.get(), value))

    def register(self, size: int, *, kept: bool = False) -> Register:
        return _Variables([self.kernel.local(self.real, kept=kept) for _ in range(size)])

    def call(self, function: Function | External, *args: Vector, inline: bool = True) -> Vector:
        if inline and isinstance(function, Function) and not function.uses("dot"):
            return function.inline(args, self.real)
        return self.from_array(self.kernel.call(function, [*map(self.to_array, args)]))

    def to_array(self, vector: Vector) -> Local:
        return vector.array if isinstance(vector, _Read) else Looped(self.kernel).pack(vector)

    def from_array(self, array: Local) -> Vector:
        vector = _Read(Looped(self.kernel).unpack(array))
        vector.array = array
        return vector


class _Read(list[Value]):
    """Elements that were read from an array, which can be passed on without copying them back."""

    array: Local


class Looped(Algebra):
    """Vectors are arrays, so the code does not grow with the number of states."""

    def size(self, vector: Vector) -> int:
        return vector.size

    def indices(self, size: int) -> Iterator[Value]:
        if size:
            with self.kernel.each(size) as i:
                yield i

    def repeats(self, count: int) -> Iterator[Value]:
        with self.kernel.range(0, count) as i:
            yield i

    def element(self, vector: Vector, index: Value | int) -> Value:
        return vector.get(index)

    def generate(self, size: int, element: Callable[[Value], Value]) -> Vector:
        array = self.kernel.local(self.real, size)
        for i in self.indices(size):
            array.set(element(i), i)
        return array

    def pack(self, values: Sequence[Value]) -> Vector:
        array = self.kernel.local(self.real, len(values))
        for i, value in enumerate(values):
            array.set(value, i)
        return array

    def fold(self, op: str, term: Callable[..., Value], *vectors: Vector) -> Value:
        total = self.kernel.variable(ir.const(0, self.real))
        for i in self.indices(vectors[0].size):
            total.fold(op, term(*[vector.get(i) for vector in vectors]))
        return total.get()

    def accumulate(self, total: Local, op: str, value: Value) -> None:
        total.fold(op, value)

    def register(self, size: int, *, kept: bool = False) -> Register:
        return _Array(self, self.kernel.local(self.real, size, kept=kept))

    def call(self, function: Function | External, *args: Vector, inline: bool = True) -> Vector:
        if isinstance(function, Function) and (group := function.copied_argument) is not None:
            return args[group]
        return self.kernel.call(function, [*map(self.to_array, args)])

    @property
    def lazy(self) -> Algebra:
        return _Lazy(self.kernel)

    def computed(self, vector: Vector, elements: Collection[int] | None = None) -> Vector:
        if elements is None:
            return self.to_array(vector)
        known = {i: vector.get(i) for i in elements}
        return _Formula(vector.size, lambda i: known[i.attr] if i.attr in known else vector.get(i))

    def to_array(self, vector: Vector) -> Local:
        return self.generate(vector.size, vector.get) if isinstance(vector, _Formula) else vector

    def from_array(self, array: Local) -> Vector:
        return array


class _Formula(NamedTuple):
    size: int
    element: Callable[[Value], Value]

    def get(self, index: Value | int) -> Value:
        return self.element(as_value(index, ir.I64))


class _Lazy(Looped):
    def generate(self, size: int, element: Callable[[Value], Value]) -> Vector:
        return _Formula(size, element)


class _Variables(Register):
    def __init__(self, variables: list[Local]):
        self.variables = variables

    def get(self) -> Vector:
        return [variable.get() for variable in self.variables]

    def set(self, vector: Vector) -> None:
        for variable, value in zip(self.variables, vector, strict=True):
            variable.set(value)

    def at(self, index: Value) -> Value:
        return self.variables[index.attr].get()

    def put(self, index: Value, value: Operand) -> None:
        self.variables[index.attr].set(value)


class _Array(Register):
    def __init__(self, algebra: Looped, array: Local):
        self.algebra, self.array = algebra, array

    def get(self) -> Vector:
        return self.array

    def set(self, vector: Vector) -> None:
        for i in self.algebra.indices(vector.size):
            self.array.set(vector.get(i), i)

    def at(self, index: Value) -> Value:
        return self.array.get(index)

    def put(self, index: Value, value: Operand) -> None:
        self.array.set(value, index)
