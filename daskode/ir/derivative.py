"""Derivatives of expression graphs.

A branch that is not taken adds nothing, and a slope that is infinite at zero, such as that of
``sqrt``, counts as zero there: one such NaN would spoil every sum that it enters.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Container, Iterable, Sequence
from functools import reduce

from .operations import ROUNDINGS
from .products import Row, by_product, dot, evenly_spaced
from .values import F32, F64, Operand, Value, apply, const, is_finite, ordered, select


def _over(top: Operand, bottom: Value) -> Value:
    return select(bottom.eq(0), 0, top / bottom)


def _sign(x: Value) -> Value:
    return select(x < 0, -1, 1, x.type)


def _is_smooth(value: Value) -> bool:
    return value.type in (F32, F64) and value.op not in ROUNDINGS


def _power(r: Value, x: Value, y: Value) -> tuple[Value, Value]:
    at_zero = y.eq(1).cast(r.type)
    return select(x.eq(0), at_zero, y * r / x), select(r.eq(0), 0, r * apply("log", x))


def _digamma(x: Value) -> Value:
    """The asymptotic series, after shifting the argument up by 10, with reflection."""
    z = select(x < 0.5, 1 - x, x)
    shift = sum(1 / (z + i) for i in range(10))
    w = 1 / (z + 10)
    series = const(0, x.type)
    for coefficient in (1 / 12, -691 / 32760, 1 / 132, -1 / 240, 1 / 252, -1 / 120, 1 / 12):
        series = (series + coefficient) * (w * w)
    value = -apply("log", w) - 0.5 * w - series - shift
    return select(x < 0.5, value - math.pi / apply("tan", math.pi * x), value)


# The partial derivatives of each operation, given its result and its operands.
_PARTIALS: dict[str, Callable[..., tuple[Operand, ...]]] = {
    "add": lambda r, a, b: (1, 1),
    "sub": lambda r, a, b: (1, -1),
    "mul": lambda r, a, b: (b, a),
    "div": lambda r, a, b: (1 / b, -r * (1 / b)),
    "fma": lambda r, a, b, c: (b, a, 1),
    "neg": lambda r, x: (-1,),
    "texture": lambda r, exact, *indices: (1, *[0] * len(indices)),
    "abs": lambda r, x: (-_sign(-x) if _falls(x) else _sign(x),),
    "copysign": lambda r, a, b: (_sign(a) * _sign(r), 0),
    "sqrt": lambda r, x: (_over(0.5, r),),
    "cbrt": lambda r, x: (_over(1 / 3, r * r),),
    "hypot": lambda r, a, b: (_over(a, r), _over(b, r)),
    "pow": _power,
    "exp": lambda r, x: (r,),
    "expm1": lambda r, x: (r + 1,),
    "log": lambda r, x: (_over(1, x),),
    "log1p": lambda r, x: (1 / (1 + x),),
    "sin": lambda r, x: (apply("cos", x),),
    "cos": lambda r, x: (-apply("sin", x),),
    "tan": lambda r, x: (1 + r * r,),
    "asin": lambda r, x: (_over(1, apply("sqrt", 1 - x * x)),),
    "acos": lambda r, x: (_over(-1, apply("sqrt", 1 - x * x)),),
    "atan": lambda r, x: (1 / (1 + x * x),),
    "atan2": lambda r, y, x: (_over(x, x * x + y * y), _over(-y, x * x + y * y)),
    "sinh": lambda r, x: (apply("cosh", x),),
    "cosh": lambda r, x: (apply("sinh", x),),
    "tanh": lambda r, x: (1 - r * r,),
    "asinh": lambda r, x: (1 / apply("sqrt", x * x + 1),),
    "acosh": lambda r, x: (_over(1, apply("sqrt", x * x - 1)),),
    "atanh": lambda r, x: (1 / (1 - x * x),),
    "erf": lambda r, x: (2 / math.sqrt(math.pi) * apply("exp", -x * x),),
    "erfc": lambda r, x: (-2 / math.sqrt(math.pi) * apply("exp", -x * x),),
    "lgamma": lambda r, x: (_digamma(x),),
    "tgamma": lambda r, x: (r * _digamma(x),),
}

_STEEP = {"exp", "expm1", "cosh", "sinh", "pow"}

Gradient = dict[int, Value]


def dependence(results: Sequence[Value], variables: Sequence[Value]) -> list[set[int]]:
    """For each result, the positions of the variables by which its derivative may not be zero."""
    bits = {variable: 1 << i for i, variable in enumerate(variables)}
    for value in ordered(results, set(bits)):
        bits[value] = reduce(operator.or_, [bits[arg] for arg in value.args] * _is_smooth(value), 0)
    digits = [reversed(f"{bits[result]:b}") for result in results]
    return [{i for i, digit in enumerate(row) if digit == "1"} for row in digits]


def is_linear(result: Value, variables: Container[Value]) -> bool:
    """Whether a result is a constant plus constant multiples of some variables."""
    moving: set[Value] = set()
    for value in ordered([result]):
        moves = [arg in moving for arg in value.args]
        if value in variables or any(moves):
            moving.add(value)
        bends = {"mul": all(moves), "div": moves[-1:] == [True], "select": moves[:1] == [True]}
        if any(moves) and bends.get(value.op, value.op not in ("add", "sub", "neg", "dot")):
            return False
    return True


def rounding(results: Sequence[Value], variables: Sequence[Value]) -> list[Value]:
    """How far the rounding of some variables, and of all that follows, can move each result.

    This is a bound to first order, in units of the machine epsilon.
    """
    errors = {variable: abs(variable) for variable in variables}
    for value in ordered(results, errors.copy()):
        if value.op == "dot":
            terms = [(j, errors[x]) for j, x in enumerate(value.args) if x in errors]
            errors[value] = sum((abs(dot(value.attr, {j: x})) for j, x in terms), abs(value))
        elif _is_smooth(value) and any(arg in errors for arg in value.args):
            inner = [{i: errors[arg]} if arg in errors else {} for i, arg in enumerate(value.args)]
            errors[value] = sum(map(abs, _chain(value, inner).values()), abs(value))
    return [errors.get(result, const(0, result.type)) for result in results]


def gradients(results: Sequence[Value], seeds: dict[Value, Gradient]) -> list[Gradient]:
    """Each result's derivatives, without the known zeros, given those of some variables."""
    known = dict(seeds)

    @functools.cache
    def columns(vector: tuple[Value, ...]) -> dict[int, dict[int, Value]]:
        """For each variable, a vector's derivatives by it. All rows of a product share them."""
        found: dict[int, dict[int, Value]] = {}
        for j, x in enumerate(vector):
            for i, derivative in known.get(x, {}).items():
                found.setdefault(i, {})[j] = derivative
        return found

    for value in ordered(results):
        if value.op == "dot":
            if by_variable := columns(value.args):
                known[value] = {i: dot(value.attr, terms) for i, terms in by_variable.items()}
        elif value.type in (F32, F64) and any(arg in known for arg in value.args):
            if gradient := _chain(value, [known.get(arg, {}) for arg in value.args]):
                known[value] = gradient
    return [known.get(result, {}) for result in results]


def along(results: Sequence[Value], changes: Iterable[tuple[Value, Value]]) -> list[Value]:
    """To first order, what each result gains when each of some variables gains its change."""
    rows = gradients(results, {variable: {0: change} for variable, change in changes})
    return [row.get(0, const(0, x.type)) for row, x in zip(rows, results, strict=True)]


def _chain(value: Value, inner: list[Gradient]) -> Gradient:
    if value.op in ROUNDINGS:
        return {}
    if value.op in ("select", "min", "max"):
        first, (left, right) = _takes_first(value), inner[-2:]
        return {i: select(first, left.get(i, 0), right.get(i, 0)) for i in left | right}
    total: Gradient = {}
    overflows = _may_overflow(value)
    for partial, gradient in zip(_PARTIALS[value.op](value, *value.args), inner, strict=True):
        if isinstance(partial, Value) or partial:
            for i, derivative in gradient.items():
                term = partial * derivative
                if overflows and gradient is inner[1]:
                    term = select(is_finite(term), term, 0)
                total[i] = total[i] + term if i in total else term
    return total


def adjoints(
    results: Sequence[Value], weights: Sequence[Value], variables: Sequence[Value]
) -> list[Value]:
    """The derivatives of ``Σ weight * result`` by some variables, in reverse mode."""
    values, moving = ordered(results), set(variables)
    for value in values:
        if _is_smooth(value) and not moving.isdisjoint(value.args):
            moving.add(value)
    products = {rows[0]: rows for rows in by_product(values)}
    totals: dict[Value, Value] = {}
    optional: set[Value] = set()  # those that may be NaN or infinite where their total is zero

    def add(value: Value, term: Value) -> None:
        if value in moving:
            totals[value] = totals[value] + term if value in totals else term

    for result, weight in zip(results, weights, strict=True):
        add(result, weight)
    for value in reversed(values):
        if value.op == "dot":
            # The first row in order is the last to be reached, and then all have their totals.
            rows, (matrix, _, stride) = products.get(value, []), value.attr
            if used := {x.attr.first: totals[x] for x in rows if x in totals}:
                starts = evenly_spaced([*used])
                terms = {starts.index(start): total for start, total in used.items()}
                for j, arg in enumerate(value.args):
                    add(arg, dot(Row(matrix, starts.start + j * stride, starts.step), terms))
                optional.update(value.args * (not optional.isdisjoint(rows)))
            continue
        if value not in totals or not value.args:
            continue
        total = totals[value]
        if value.op in ("select", "min", "max"):
            a, b = value.args[-2:]
            add(a, select(_takes_first(value), total, 0))
            add(b, select(_takes_first(value), 0, total))
            optional |= {a, b}
            continue
        if value in optional:
            optional.update(value.args)
        if _may_overflow(value):
            optional.add(value.args[1])
        for partial, arg in zip(_PARTIALS[value.op](value, *value.args), value.args, strict=True):
            if isinstance(partial, Value) and value in optional and partial.op != "const":
                add(arg, select(total.eq(0), 0, partial * total))
            elif isinstance(partial, Value) or partial:
                add(arg, partial * total)
    return [totals.get(variable, const(0, variable.type)) for variable in variables]


def _takes_first(value: Value) -> Value:
    """Whether a choice gives the first of its last two operands.

    At a tie it takes the side that a slightly larger variable would, as ``abs`` does at zero. So a
    smooth function that is written with several of those has its true slope there.
    """
    if value.op == "select":
        return value.args[0]
    a, b = value.args
    first_rises = _falls(b) if a.op == "const" else not _falls(a)
    if value.op == "max":
        return a >= b if first_rises else a > b
    return a < b if first_rises else a <= b


def _falls(x: Value) -> bool:
    """Whether it is written with a minus, as ``-y``, ``-k * y`` and ``1 - y`` are."""
    if x.op == "const":
        return x.attr < 0
    if x.op in ("mul", "div") and not any(arg.op in ("mul", "div") for arg in x.args):
        return _falls(x.args[0]) != _falls(x.args[1])
    return x.op == "neg" or x.op == "sub" and x.args[0].op == "const"


def _may_overflow(value: Value) -> bool:
    """In 1 / (1 + exp(x)) the divisor's slope may overflow while the quotient is flat."""
    return value.op == "div" and any(v.op in _STEEP for v in ordered(value.args[1:]))
