"""The numbers that a model computes with while it is traced."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from .. import ir
from ..errors import ModelError
from ..ir import BOOL, F64, Value

# The machine that is tracing in this thread.
active: ContextVar[Any] = ContextVar("machine")


class Untraceable(ModelError):
    """The model is sound, but does something that has no equivalent in a kernel."""


class TooLarge(ModelError):
    """The model is past a limit of kernels. No other form is tried for it unasked."""


MAX_OPERATIONS = 200_000


def check_count(operations: int) -> None:
    if operations > MAX_OPERATIONS:
        raise TooLarge(
            f"a kernel takes a model of at most {MAX_OPERATIONS:,} operations. "
            "For a larger one, use form='array'"
        )


class Symbolic:
    """A number that is not known until a member is solved.

    Its operators are NumPy's ufuncs, which ``elementwise`` defines.
    """

    __slots__ = ()
    shape, ndim, size = (), 0, 1

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        return active.get().library.call(getattr(ufunc, method), args, kwargs)

    def __format__(self, spec: str) -> str:
        return "?"

    def __float__(self) -> float:
        raise Untraceable("it needs a plain number, but is given one that varies")

    def __pos__(self) -> Symbolic:
        return self

    def item(self) -> Symbolic:
        return self

    copy = item

    def astype(self, dtype: Any) -> Any:
        return active.get().library.call(np.array, [self, dtype], {})[()]


def _method(name: str, reflected: bool = False) -> Callable[..., Any]:
    def method(*args: Any) -> Any:
        if not all(isinstance(arg, NUMBERS) for arg in args):
            return NotImplemented
        return active.get().library.scalar(name, *(args[::-1] if reflected else args))

    return method


ARITHMETIC = {
    "add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power",
    "floordiv": "floor_divide", "mod": "remainder", "and": "bitwise_and", "or": "bitwise_or",
    "xor": "bitwise_xor",
}  # fmt: skip
OPERATORS = ARITHMETIC | {
    "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "eq": "equal",
    "ne": "not_equal", "neg": "negative", "abs": "absolute", "invert": "invert",
}  # fmt: skip
for _operator, _ufunc in OPERATORS.items():
    setattr(Symbolic, f"__{_operator}__", _method(_ufunc))
for _operator, _ufunc in ARITHMETIC.items():
    setattr(Symbolic, f"__r{_operator}__", _method(_ufunc, reflected=True))
# NumPy looks for these on the elements of an object array.
for _ufunc in "conjugate sqrt exp log sin cos tanh".split():
    setattr(Symbolic, _ufunc, _method(_ufunc))
Symbolic.conj = _method("conjugate")  # type: ignore[attr-defined]

NUMBERS = (Symbolic, numbers.Number, np.bool_)


class Symbol(Symbolic):
    """A real number or a truth value.

    ``numpy`` says that it stands for a NumPy scalar rather than a Python one. Those differ in the
    sum of two truth values, and in whether dividing by zero raises.
    """

    __slots__ = ("value", "numpy")
    imag = 0.0

    def __init__(self, value: Value, numpy: bool = True):
        self.value, self.numpy = value, numpy

    @property
    def real(self) -> Symbol:
        return self

    def __bool__(self) -> bool:
        return active.get().decide(truth(self))

    def __index__(self) -> int:
        """A whole number that only branches make uncertain is settled by taking each of them."""

        def settle(value: Value, args: list[Value]) -> Value | None:
            if value.op == "select" and all(arg.op == "const" for arg in args[1:]):
                return args[1] if Symbol(value.args[0]) else args[2]
            return None

        value = self.value
        if value.type == BOOL:
            return int(bool(self))
        value = ir.rewrite([value], settle)[value]
        if value.op != "const" or not value.attr.is_integer():
            raise Untraceable("a count, a size or a key depends on the time, state or inputs")
        return int(value.attr)

    def __hash__(self) -> int:
        return hash(self.__index__())


class Complex(Symbolic):
    """A complex number, of which at least one part is a Symbol."""

    __slots__ = ("real", "imag")

    def __init__(self, real: Any, imag: Any):
        self.real, self.imag = real, imag


class Spoiled:
    """Fills an array or a list whose contents the tracer can no longer vouch for."""

    def _fail(self, *args: Any) -> Any:
        raise Untraceable("an array that a branch chose is changed in place, and then read")

    __float__ = __bool__ = __neg__ = __add__ = __radd__ = __sub__ = __rsub__ = _fail
    __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __pow__ = _fail


def is_complex(x: Any) -> bool:
    return isinstance(x, (Complex, complex, np.complexfloating))


def is_boolean(x: Any) -> bool:
    return x.value.type == BOOL if type(x) is Symbol else isinstance(x, (bool, np.bool_))


def is_numpy(x: Any) -> bool:
    return x.numpy if isinstance(x, Symbol) else isinstance(x, np.generic)


def real(x: Any) -> Value:
    """A real number as an IR value."""
    if isinstance(x, Symbol):
        return x.value.cast(F64)
    if is_complex(x):
        raise Untraceable("this function of a complex number is not supported")
    return ir.const(float(x), F64)


def truth(x: Any) -> Value:
    return x.value.cast(BOOL) if isinstance(x, Symbol) else ir.const(bool(x), BOOL)


def choose(condition: Any, a: Any, b: Any) -> Any:
    """The number ``a if condition else b``."""
    if not isinstance(condition, Symbol):
        return a if condition else b
    if a is b:
        return a
    if is_complex(a) or is_complex(b):
        return Complex(choose(condition, a.real, b.real), choose(condition, a.imag, b.imag))
    convert = truth if is_boolean(a) and is_boolean(b) else real
    value = ir.select(truth(condition), convert(a), convert(b))
    if value.op == "const" and not isinstance(a, Symbol):
        return a
    return Symbol(value, is_numpy(a) or is_numpy(b))
