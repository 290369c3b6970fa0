"""Cheaper formulas for a right side, each off by about what rounding its operands would do.

None is used where a last bit can decide something: in a test or a rounding, at the edge of a
domain, or in a difference such as ``1 - y / K``, which must be zero at ``y = K``.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from .function import Function
from .operations import COMPARISONS, LIBRARY, ROUNDINGS
from .values import F64, Value, apply, const, dependents, fma, ordered, rewrite, select

# What must stay as it is: nothing, the digits of a small value, its sign and zeros, or every bit.
_FREE, _DIGITS, _SIGN, _EXACT = range(4)
_ALGEBRAIC = {"pow", "cbrt", "hypot"}
_EDGE_AT_ONE = {"asin", "acos", "acosh", "atanh", "log", "log1p"}


def _needs(results: Sequence[Value], moving: set[Value]) -> dict[Value, int]:
    needs = dict.fromkeys(values := ordered(results), _FREE)
    for value in reversed(values):
        op, args, need = value.op, value.args, needs[value]
        if op in COMPARISONS:
            plain = [x.attr for x in args if x.op == "const" and x.attr in (0, math.inf)]
            need = _EXACT if not plain else _FREE if plain[0] else _SIGN
        elif op in ROUNDINGS or op in _EDGE_AT_ONE or value.type != F64:
            need = _EXACT
        elif op in ("add", "sub", "fma", "dot"):
            steady = [x for x in args if x not in moving]
            cancels = steady and op == "sub" or any(x.op == "const" and x.attr < 0 for x in steady)
            need = _EXACT if need >= _SIGN or cancels else need
        elif op in ("sqrt", "pow", "copysign"):
            need = max(need, _DIGITS if args[0].op in ("abs", "max") else _SIGN)
        elif op == "atan2" or op == "div" and args[1] in moving:  # as in sin(d) / d
            need = max(need, _DIGITS)
        elif op in LIBRARY - _ALGEBRAIC:  # which is not exact anyway
            need = min(need, _DIGITS)
        for arg in args:
            needs[arg] = max(needs[arg], need)
    return needs


def reciprocals(function: Function, of_inputs: bool) -> Function:
    """Multiply in place of dividing by constants, in a function of ``([t], y, ...)``.

    Those ``of_inputs`` are safe in float64 only. In float32 one such as ``1 / K**4`` may overflow.
    """
    if not function.uses("div"):
        return function
    results = function.graph()
    moving = dependents(ordered(results), range(2))
    needs = _needs(results, moving)

    def rule(value: Value, args: list[Value]) -> Value | None:
        if value.op != "div" or value not in moving or needs[value] == _EXACT:
            return None
        divisor = value.args[1]
        safe = 1e-30 < abs(divisor.attr) < 1e30 if divisor.op == "const" else of_inputs
        return args[0] * (1 / args[1]) if safe and divisor not in moving else None

    new = rewrite(results, rule)
    return Function.of(function.sizes, [new[value] for value in results])


def quick_math(function: Function, powers: bool) -> Function:
    """Shorten the sines of differences and, where their few ulps can be spared, the ``powers``.

    It takes ``([t], y, ...)``. The result is for calling: its derivatives may be wrong at zero.
    """
    if not function.uses("sin", "cos", *["pow"] * powers):
        return function
    values = ordered(results := function.graph())
    needs = _needs(results, moving := dependents(values, range(2)))
    pairs = {
        value: pair
        for value in values
        if value.op in ("sin", "cos") and needs[value] == _FREE
        if (pair := _difference(value.args[0], moving))
    }
    # An angle's sine and cosine cost as much as one of a difference, which then costs little.
    angles = Counter(angle for pair in dict.fromkeys(pairs.values()) for angle in pair[:2])
    pairs = {value: p for value, p in pairs.items() if min(angles[p[0]], angles[p[1]]) >= 3}
    order = {angle: i for i, angle in enumerate(angles)}
    new: dict[Value, Value] = {}

    def rule(value: Value, args: list[Value]) -> Value | None:
        if value in pairs:
            a, b, lag = pairs[value]
            flipped = order[a] > order[b]  # so that b - a shares the work of a - b
            sine, cosine = _turned(*(new[x] for x in ((b, a) if flipped else (a, b))))
            sine = -sine if flipped else sine
            if lag is not None:
                s, c = apply("sin", lag), apply("cos", lag)
                sine, cosine = sine * c + cosine * s, cosine * c - sine * s
            return sine if value.op == "sin" else cosine
        if value.op == "pow" and powers and needs[value] != _EXACT and value.args[0] in moving:
            return _power(*args)
        return None

    rewrite(results, rule, new)
    return Function.of(function.sizes, [new[value] for value in results])


def _difference(x: Value, moving: set[Value]) -> tuple[Value, Value, Value | None] | None:
    """``(a, b, lag)`` with ``x = a - b + lag``, of which only the lag is steady."""
    lag = None
    if x.op in ("add", "sub") and x.args[1] not in moving:
        x, lag = x.args[0], x.args[1] if x.op == "add" else -x.args[1]
    both = x.op == "sub" and moving.issuperset(x.args)
    return (x.args[0], x.args[1], lag) if both else None


def _turned(a: Value, b: Value) -> tuple[Value, Value]:
    """The sine and cosine of ``a - b``. Kahan's determinant keeps the sine of equal angles zero."""
    sin_a, cos_a, sin_b, cos_b = (apply(op, x) for x in (a, b) for op in ("sin", "cos"))
    product = cos_a * sin_b
    sine = fma(sin_a, cos_b, -product) - fma(cos_a, sin_b, -product)
    return sine, fma(cos_a, cos_b, sin_a * sin_b)


def _power(x: Value, y: Value) -> Value | None:
    if y.op == "const":  # small whole numbers and halves have better formulas
        simple = not math.isfinite(y.attr) or (2 * y.attr).is_integer() and abs(y.attr) <= 4
        if simple:
            return None
    whole, even = (apply("rint", v).eq(v) for v in (y, 0.5 * y))
    if whole.is_const(False):
        return apply("exp", y * apply("log", x))
    sign = select(even, 1, select(whole, -1, const(math.nan, F64)))
    size = apply("exp", y * apply("log", abs(x)))
    return select(y.eq(0) | x.eq(1), 1, size * select(x < 0, sign, 1))
