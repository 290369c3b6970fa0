"""Pure, typed values. Equal expressions are one object, so ``is`` compares them."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Container, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .operations import COMPARISONS, evaluate

BOOL, I8, I32, I64, F32, F64 = "bool", "int8", "int32", "int64", "float32", "float64"

Operand: TypeAlias = "Value | float"


class Value:
    """A node of an expression graph.

    ``varying`` says that the value may differ between the lanes of a vector. Python numbers in
    an expression take the type of the values beside them.
    """

    __slots__ = ("op", "type", "args", "attr", "varying", "__weakref__")

    def __init__(self, op: str, type: str, args: tuple[Value, ...], attr: Any, varying: bool):
        self.op, self.type, self.args, self.attr, self.varying = op, type, args, attr, varying

    def __repr__(self) -> str:
        return f"<{self.op} {self.type}{'' if self.attr is None else f' {self.attr}'}>"

    def __bool__(self) -> bool:
        raise TypeError("an IR value has no truth value; use select or Kernel.when")

    def __add__(self, other: Operand) -> Value:
        return apply("add", self, other)

    def __radd__(self, other: float) -> Value:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return apply("sub", self, other)

    def __rsub__(self, other: float) -> Value:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return apply("mul", self, other)

    def __rmul__(self, other: float) -> Value:
        return apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Value:
        return apply("div", self, other)

    def __rtruediv__(self, other: float) -> Value:
        return apply("div", other, self)

    def __mod__(self, other: Operand) -> Value:
        return apply("rem", self, other)

    def __neg__(self) -> Value:
        return apply("neg", self)

    def __abs__(self) -> Value:
        return apply("abs", self)

    def __lt__(self, other: Operand) -> Value:
        return apply("lt", self, other)

    def __le__(self, other: Operand) -> Value:
        return apply("le", self, other)

    def __gt__(self, other: Operand) -> Value:
        return apply("lt", other, self)

    def __ge__(self, other: Operand) -> Value:
        return apply("le", other, self)

    def __and__(self, other: Operand) -> Value:
        return apply("and", self, other)

    def __or__(self, other: Operand) -> Value:
        return apply("or", self, other)

    def __xor__(self, other: Operand) -> Value:
        return apply("xor", self, other)

    def __invert__(self) -> Value:
        return apply("not", self)

    def __lshift__(self, other: Operand) -> Value:
        return apply("shl", self, other)

    def __rshift__(self, other: Operand) -> Value:
        return apply("shr", self, other)

    def eq(self, other: Operand) -> Value:
        return apply("eq", self, other)

    def ne(self, other: Operand) -> Value:
        return apply("ne", self, other)

    def cast(self, type: str) -> Value:
        """Convert. A float must lie in the range of an integer type that it is cast to."""
        if type == self.type:
            return self
        return self.ne(0) if type == BOOL else node("cast", type, (self,))

    def bitcast(self, type: str) -> Value:
        """Read the same bits as another type of the same width."""
        return node("bitcast", type, (self,))

    def is_const(self, number: float) -> bool:
        return self.op == "const" and self.attr == number


_interned: weakref.WeakValueDictionary[tuple[Any, ...], Value] = weakref.WeakValueDictionary()


def intern(op: str, type: str, args: tuple[Value, ...], attr: Any, varying: bool) -> Value:
    # repr tells -0.0 from 0.0, and makes NaN equal to itself.
    key = (op, type, args, repr(attr) if op == "const" and (not attr or attr != attr) else attr)
    return _interned.setdefault(key, Value(op, type, args, attr, varying))


def const(number: Any, type: str) -> Value:
    """A literal, rounded to ``type``."""
    if type == F64:
        return intern("const", type, (), float(number), False)
    with np.errstate(over="ignore"):
        return intern("const", type, (), np.dtype(type).type(number).item(), False)


def as_value(operand: Operand, type: str) -> Value:
    if not isinstance(operand, Value):
        return const(operand, type)
    if operand.type != type:
        raise TypeError(f"expected a value of type {type}, not {operand.type}")
    return operand


def node(op: str, type: str, args: tuple[Value, ...], attr: Any = None) -> Value:
    """Make a value, folding constants and identities."""
    varying, constants = False, 0
    for arg in args:
        varying |= arg.varying
        constants += arg.op == "const"
    if constants == len(args) and attr is None:
        with np.errstate(all="ignore"):
            numbers = [np.dtype(arg.type).type(arg.attr) for arg in args]
            return const(evaluate(op, type, numbers), type)
    if constants or op in ("select", "neg", "not"):
        if (simpler := _simplify(op, type, args)) is not None:
            return simpler
    return intern(op, type, args, attr, varying)


def _simplify(op: str, type: str, args: tuple[Value, ...]) -> Value | None:
    """Identities that hold for NaN and infinity too; at most the sign of a zero changes."""
    a, b = args[0], args[-1]
    if op == "select":
        if a.op == "const":
            return args[1] if a.attr else b
        if args[1] is b:
            return b
        if a.op == "not":
            return node(op, type, (a.args[0], b, args[1]))
    elif op in ("neg", "not"):
        return a.args[0] if a.op == op else None
    elif op in ("add", "mul", "and", "or"):
        for x, y in ((a, b), (b, a)):
            if op in ("add", "or") and x.is_const(0) or op == "mul" and x.is_const(1):
                return y
            if op == "mul" and x.is_const(-1):
                return -y
            if type == BOOL and x.op == "const":
                return y if x.attr == (op == "and") else x
    elif op == "sub" and b.is_const(0):
        return a
    elif op == "div" and b.op == "const":
        if b.attr == 1:
            return a
        if type in (F32, F64) and math.frexp(b.attr)[0] == 0.5 and 1e-30 < b.attr < 1e30:
            return a * (1 / b.attr)  # exact for a power of two
    return None


def apply(op: str, *operands: Operand) -> Value:
    """Apply an operation whose operands all have one type."""
    type = next(x.type for x in operands if isinstance(x, Value))
    args = tuple([as_value(x, type) for x in operands])
    return node(op, BOOL if op in COMPARISONS else type, args)


def select(condition: Value, if_true: Operand, if_false: Operand, type: str | None = None) -> Value:
    """Choose between two values. ``type`` is needed when both are Python numbers."""
    type = type or next(x.type for x in (if_true, if_false) if isinstance(x, Value))
    args = (as_value(condition, BOOL), as_value(if_true, type), as_value(if_false, type))
    return node("select", type, args)


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """``a * b + c`` with one rounding."""
    return apply("fma", a, b, c)


def minimum(a: Operand, b: Operand) -> Value:
    """The smaller operand, or ``b`` if either is NaN."""
    return apply("min", a, b)


def at_most(a: Value, b: Value) -> Value:
    """``minimum`` for floats, where a NaN in ``b`` may be lost. It is half the work for a GPU."""
    return apply("fmin", a, b)


def at_least(a: Value, b: Value) -> Value:
    """The same for ``maximum``."""
    return apply("fmax", a, b)


def maximum(a: Operand, b: Operand) -> Value:
    """The larger operand, or ``b`` if either is NaN."""
    return apply("max", a, b)


def is_finite(x: Value) -> Value:
    return abs(x) < math.inf


def load(buffer: str, type: str, index: Operand) -> Value:
    """An element of a read-only buffer.

    Like any pure value it may be computed early and for idle lanes, so the index must always be
    in bounds.
    """
    return node("load", type, (as_value(index, I64),), buffer)


def ordered(roots: Iterable[Value], known: Container[Value] = ()) -> list[Value]:
    """The values that ``roots`` need, each after its operands, without those in ``known``."""
    done: dict[Value, None] = {}
    for root in roots:
        stack = [root]
        while stack:
            value = stack[-1]
            if value in done or value in known:
                stack.pop()
            elif missing := [a for a in value.args if a not in done and a not in known]:
                stack.extend(reversed(missing))
            else:
                done[stack.pop()] = None
    return list(done)


def dependents(values: Iterable[Value], groups: Container[int]) -> set[Value]:
    """Those of some ordered values that depend on some of a function's arguments."""
    found: set[Value] = set()
    for value in values:
        if value.op == "param" and value.attr[0] in groups or not found.isdisjoint(value.args):
            found.add(value)
    return found


def rebuild(value: Value, args: Sequence[Value]) -> Value:
    """The same operation on other operands."""
    if all(new is old for new, old in zip(args, value.args, strict=True)):
        return value
    return node(value.op, value.type, tuple(args), value.attr)


def rewrite(
    roots: Iterable[Value],
    rule: Callable[[Value, list[Value]], Value | None],
    new: dict[Value, Value] | None = None,
) -> dict[Value, Value]:
    """Map each value to ``rule(value, rewritten operands)``; ``None`` keeps its operation.

    A rule that needs more than the operands can be given the map, as ``new``, to look into.
    """
    new = {} if new is None else new
    for value in ordered(roots):
        args = [new[arg] for arg in value.args]
        result = rule(value, args)
        new[value] = rebuild(value, args) if result is None else result
    return new
