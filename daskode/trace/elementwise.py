"""The ufuncs of NumPy and ``scipy.special`` on single symbols, by name."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from .. import ir
from ..ir import F64, Value
from ..ir.operations import LIBRARY
from ..ir.values import node
from . import special
from .symbols import (
    Complex,
    Symbol,
    Untraceable,
    active,
    is_boolean,
    is_complex,
    is_numpy,
    real,
    truth,
)

# Stands for an infinite divisor of `//`, as a / inf is 0 and would not show the sign of a.
_HUGE = 2.0**100


def _op(name: str) -> Callable[..., Value]:
    return partial(ir.apply, name)


_exp, _log, _log1p, _sqrt, _floor = map(_op, ["exp", "log", "log1p", "sqrt", "floor"])


def _whole_power(x: Any, n: int) -> Any:
    if n < 0:
        return 1 / _whole_power(x, -n)
    if n < 2:
        return x if n else 1.0
    half = _whole_power(x, n // 2)
    return half * half * x if n % 2 else half * half


def _power(x: Value, y: Value) -> Value:
    if y.op == "const" and abs(y.attr) <= 32 and (2 * y.attr).is_integer():
        whole, half = divmod(abs(y.attr), 1)
        result = _whole_power(x, int(whole)) * (_sqrt(x) if half else ir.const(1, F64))
        return 1 / result if y.attr < 0 else result
    return _exp(y) if x.is_const(math.e) else ir.apply("pow", x, y)


def _extreme(op: str, a: Value, b: Value, ignore_nan: bool = False) -> Value:
    """NumPy's maximum and minimum, which give NaN for either operand, or fmax and fmin."""
    if b.op == "const":
        a, b = b, a
    if ignore_nan:
        return ir.select(a.ne(a), b, ir.apply(op, b, a))
    return ir.select(a.ne(a), a, ir.apply(op, a, b))


def _sign(x: Value, at_zero: Value | float = 0.0, below: float = -1.0) -> Value:
    return ir.select(
        x > 0, 1, ir.select(x < 0, below, ir.select(x.eq(0), at_zero, math.nan, x.type))
    )


def _copysign(x: Value, y: Value) -> Value:
    return ir.select(y < 0, -abs(x), abs(x))


def _floor_divide(a: Value, b: Value) -> Value:
    """As in Python, ``1 // 0.1`` is 9, although ``1 / 0.1`` rounds up to 10."""
    b = ir.select(b.eq(math.inf), _HUGE, ir.select(b.eq(-math.inf), -_HUGE, b))
    quotient = _floor(a / b)
    excess = ir.fma(quotient, b, -a)
    return ir.select(ir.select(b > 0, excess > 0, excess < 0), quotient - 1, quotient)


def _multiple(b: Value, count: Value) -> Value:
    """``b * count``, where no times infinity is zero, as ``t % inf`` is ``t``."""
    finite = b.op == "const" and math.isfinite(b.attr)
    return (b if finite else ir.select(count.eq(0), 0, b)) * count


def mends_floor_division(value: Value) -> bool:
    """Whether it is a comparison that only mends the last bit of ``//``, and so is no branch.

    Nothing else in a trace has an ``fma``.
    """
    return value.op == "lt" and any(arg.op == "fma" for arg in value.args)


def _logaddexp(a: Value, b: Value) -> Value:
    gap = abs(a - b)  # both terms use it, so that their slopes fit at a tie
    larger = ir.select(gap.eq(0), (a + b + gap) / 2, ir.maximum(a, b))
    return larger + _log1p(_exp(-gap))


def _exprel(x: Value) -> Value:
    """By its series near zero, where the quotient's slope cancels."""
    series = 1 + x * (1 / 2 + x * (1 / 6 + x * (1 / 24 + x * (1 / 120 + x / 720))))
    near = ir.minimum(abs(x), 0.005).eq(abs(x))  # `<` would count as a branch that may jump
    return ir.select(near, series, ir.apply("expm1", x) / x)


def _times_log(x: Value, log: Value) -> Value:
    return ir.select(x.eq(0) & ~ir.is_finite(log), 0, x * log)


def _betaln(a: Value, b: Value) -> Value:
    return ir.apply("lgamma", a) + ir.apply("lgamma", b) - ir.apply("lgamma", a + b)


_REAL: dict[str, Callable[..., Value]] = {
    **{name: _op(name) for name in LIBRARY | {"sqrt", "floor", "ceil", "trunc", "rint"}},
    **{f"arc{name[1:]}": _op(name) for name in LIBRARY if name.startswith("a")},
    "add": _op("add"),
    "subtract": _op("sub"),
    "multiply": _op("mul"),
    "divide": _op("div"),
    "negative": _op("neg"),
    "absolute": abs,
    "fabs": abs,
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "square": lambda x: x * x,
    "reciprocal": lambda x: 1 / x,
    "power": _power,
    "float_power": _power,
    "floor_divide": _floor_divide,
    "remainder": lambda a, b: a - _multiple(b, _floor_divide(a, b)),
    "fmod": lambda a, b: a - _copysign(_multiple(abs(b), _floor_divide(abs(a), abs(b))), a),
    "nearest_remainder": lambda a, b: a - _multiple(b, ir.apply("rint", a / b)),
    "less": lambda a, b: a < b,
    "less_equal": lambda a, b: a <= b,
    "greater": lambda a, b: a > b,
    "greater_equal": lambda a, b: a >= b,
    "equal": Value.eq,
    "not_equal": Value.ne,
    "isnan": lambda x: x.ne(x),
    "isinf": lambda x: abs(x).eq(math.inf),
    "isfinite": ir.is_finite,
    "signbit": lambda x: x < 0,
    "maximum": partial(_extreme, "max"),
    "minimum": partial(_extreme, "min"),
    "fmax": partial(_extreme, "max", ignore_nan=True),
    "fmin": partial(_extreme, "min", ignore_nan=True),
    # Python's max(a, b) keeps a unless b is larger.
    "builtin_max": lambda a, b: ir.maximum(b, a),
    "builtin_min": lambda a, b: ir.minimum(b, a),
    "sign": _sign,
    "heaviside": lambda x, at_zero: _sign(x, at_zero, below=0),
    "copysign": _copysign,
    "deg2rad": lambda x: x * (math.pi / 180),
    "radians": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "degrees": lambda x: x * (180 / math.pi),
    "exp2": lambda x: ir.apply("pow", 2, x),
    "exp10": lambda x: ir.apply("pow", 10, x),
    "log2": lambda x: _log(x) / math.log(2),
    "log10": lambda x: _log(x) / math.log(10),
    "logaddexp": _logaddexp,
    "gamma": _op("tgamma"),
    "rgamma": lambda x: 1 / ir.apply("tgamma", x),
    "gammaln": _op("lgamma"),
    "loggamma": _op("lgamma"),
    "betaln": _betaln,
    "beta": lambda a, b: _exp(_betaln(a, b)),
    "expit": lambda x: 1 / (1 + _exp(-x)),
    "logit": lambda x: _log(x / (1 - x)),
    "log_expit": lambda x: -_logaddexp(ir.const(0, F64), -x),
    "exprel": _exprel,
    "xlogy": lambda x, y: _times_log(x, _log(y)),
    "xlog1py": lambda x, y: _times_log(x, _log1p(y)),
    "entr": lambda x: ir.select(x.eq(0), 0, -x * _log(x)),
    "ndtr": lambda x: 0.5 * ir.apply("erfc", x * -math.sqrt(0.5)),
    "j0": partial(special.bessel, 0),
    "j1": partial(special.bessel, 1),
    "gammainc": lambda a, x: special.incomplete_gamma(a, x)[0],
    "gammaincc": lambda a, x: special.incomplete_gamma(a, x)[1],
    "sindg": lambda x: ir.apply("sin", x * (math.pi / 180)),
    "cosdg": lambda x: ir.apply("cos", x * (math.pi / 180)),
}

_LOGICAL = {"logical_and": "and", "logical_or": "or", "logical_xor": "xor", "logical_not": "not"}
_BITWISE = {"bitwise_and": "and", "bitwise_or": "or", "bitwise_xor": "xor", "invert": "not"}
_BITWISE |= {"multiply": "and"}


def _multiply(a: Any, b: Any) -> Complex:
    # Leaving out the zero parts spares a real or an imaginary factor half the work.
    def product(x: Any, y: Any) -> Any:
        return 0.0 if any(not isinstance(z, Symbol) and z == 0 for z in (x, y)) else x * y

    return Complex(
        product(a.real, b.real) - product(a.imag, b.imag),
        product(a.real, b.imag) + product(a.imag, b.real),
    )


def _divide(a: Any, b: Any) -> Complex:
    if is_complex(b):
        a, b = a * b.conjugate(), b.real * b.real + b.imag * b.imag
    return Complex(a.real / b, a.imag / b)


def _polar(radius: Any, angle: Any) -> Complex:
    return Complex(radius * np.cos(angle), radius * np.sin(angle))


def _complex_power(a: Any, b: Any) -> Any:
    if not isinstance(b, (Symbol, Complex)) and b.imag == 0 and float(b.real).is_integer():
        return _whole_power(a, int(b.real))
    return np.exp(b * np.log(a + 0j))


_COMPLEX: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: Complex(a.real + b.real, a.imag + b.imag),
    "subtract": lambda a, b: Complex(a.real - b.real, a.imag - b.imag),
    "multiply": _multiply,
    "divide": _divide,
    "power": _complex_power,
    "negative": lambda z: Complex(-z.real, -z.imag),
    "positive": lambda z: z,
    "square": lambda z: z * z,
    "conjugate": lambda z: Complex(z.real, -z.imag),
    "absolute": lambda z: np.sqrt(z.real * z.real + z.imag * z.imag),
    "equal": lambda a, b: (a.real == b.real) & (a.imag == b.imag),
    "not_equal": lambda a, b: (a.real != b.real) | (a.imag != b.imag),
    "exp": lambda z: _polar(np.exp(z.real), z.imag),
    "log": lambda z: Complex(np.log(abs(z)), np.arctan2(z.imag, z.real)),
    "sqrt": lambda z: _polar(np.sqrt(abs(z)), np.arctan2(z.imag, z.real) / 2),
    "sinh": lambda z: (np.exp(z) - np.exp(-z)) / 2,
    "cosh": lambda z: (np.exp(z) + np.exp(-z)) / 2,
    "tanh": lambda z: np.sinh(z) / np.cosh(z),
    "sin": lambda z: -1j * np.sinh(1j * z),
    "cos": lambda z: np.cosh(1j * z),
}


def simple(op: str, a: Any, b: Any) -> Symbol:
    """The IR's "add", "sub" or "mul" of two real numbers."""
    if is_boolean(a) and is_boolean(b):
        return getattr(a, f"__{op}__")(b)
    active.get().count(value := node(op, F64, (real(a), real(b))))
    return Symbol(value, is_numpy(a) or is_numpy(b))


def scalar(name: str, *args: Any) -> Any:
    """Apply a ufunc to numbers of which at least one is symbolic."""
    numpy = any(map(is_numpy, args))
    if any(map(is_complex, args)):
        if name not in _COMPLEX:
            raise Untraceable(f"{name} of a complex number is not supported")
        return _COMPLEX[name](*args)
    logic = _LOGICAL.get(name)
    if all(map(is_boolean, args)):
        logic = "or" if name == "add" and numpy else logic or _BITWISE.get(name)
    if logic:
        return Symbol(ir.apply(logic, *map(truth, args)), numpy)
    if name == "bitwise_and" and type(args[1]) is int and args[1] & (args[1] + 1) == 0:
        return args[0] % (args[1] + 1)  # as in `int(t) & 1`
    if name not in _REAL:
        raise Untraceable(f"the function {name} has no equivalent in a kernel")
    value = _REAL[name](*map(real, args))
    (machine := active.get()).count(value)
    if name.startswith("builtin_"):
        machine.python_extremes.add(value)
    if machine.computed is not None:
        machine.computed.append(value)
    return Symbol(value, numpy)
