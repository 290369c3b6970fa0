"""What the model's own formulas say that a step must not do, though its error looks small."""

from __future__ import annotations

import math

from .. import ir
from ..ir import BOOL, F64, Function, Value
from ..ir.derivative import gradients
from ..problem.model import STATE, TIME
from ..problem.switches import substitute

_RATIONAL = {"param", "const", "add", "sub", "mul", "div", "neg"}
_MOST_HAZARDS = 200
_SIGMOID_WIDTHS = 8  # within which a step's stages feel the slope


def shortest_period(rhs: Function) -> Function | None:
    """``(constants)`` gives that of the sines and cosines of time that drive the model.

    A step across a whole period could miss its effect, as on a rectifier that conducts at peaks.
    """
    if not rhs.uses("sin", "cos"):
        return None
    values = ir.ordered(results := rhs.graph())
    changing = ir.dependents(values, [TIME, STATE])
    # When each value matters: not on a branch that is off, nor times an amplitude of zero.
    active = dict.fromkeys(results, ir.const(True, BOOL))
    for value in reversed(values):
        gates = [ir.const(True, BOOL)] * len(value.args)
        if value.op == "select" and value.args[0] not in changing:
            gates[1:] = value.args[0], ~value.args[0]
        elif value.op == "mul":
            gates = [gates[0] if x in changing else x.ne(0) for x in reversed(value.args)]
        for arg, gate in zip(value.args, gates, strict=True):
            active[arg] = active.get(arg, ir.const(False, BOOL)) | active[value] & gate
    on_state, fastest = ir.dependents(values, [STATE]), ir.const(0, F64)
    waves = [v for v in values if v.op in ("sin", "cos") and v in changing and v not in on_state]
    rates = gradients([v.args[0] for v in waves], {ir.param(TIME, 0): {0: ir.const(1, F64)}})
    for wave, rate in zip(waves, rates, strict=True):
        if rate and not ir.dependents(ir.ordered([rate[0]]), [TIME]):
            fastest = ir.maximum(ir.select(active[wave], abs(rate[0]), 0), fastest)
    if fastest.is_const(0):
        return None
    period = Function.of(rhs.sizes, [math.tau / fastest])
    return Function.of(rhs.sizes[2:], period.inline([[], [], *ir.params(rhs.sizes[2:])]))


def pole_crossing(rhs: Function) -> Function | None:
    """``(y0, y1, atol, constants)`` gives 1 if a linear divisor changes sign from beyond its noise.

    Far from its pole a term such as ``y / (K + y)`` looks the same on both sides, so no stage of a
    long step need notice. A divisor that really does change sign is only approached first.
    """
    if not rhs.uses("div"):
        return None
    values = ir.ordered(rhs.graph())
    on_state, on_time = ir.dependents(values, [STATE]), ir.dependents(values, [TIME])
    rational: set[Value] = set()
    linear: set[Value] = set()
    for value in values:
        moving = [arg for arg in value.args if arg in on_state]
        if value.op in _RATIONAL and rational.issuperset(moving):
            rational.add(value)
            product = value.op == "mul" and len(moving) == 2
            if linear.issuperset(moving) and not product and not _divides_by(value, on_state):
                linear.add(value)
    # Other numerators, as in sin(x) / x, usually vanish with the divisor.
    quotients = [v for v in values if _divides_by(v, on_state) and v in rational]
    divisors = [
        d for d in dict.fromkeys(v.args[1] for v in quotients) if d in linear and d not in on_time
    ]
    if not 0 < len(divisors) <= _MOST_HAZARDS:
        return None
    n = rhs.n_results
    y0, y1, atol, constants = ir.params(sizes := (n, n, n, rhs.sizes[2]))
    at, zero = Function.of(rhs.sizes, divisors), ir.const(0, F64)
    before, after = (at.inline([[], y, constants]) for y in (y0, y1))
    slopes = gradients(before, {y: {i: ir.const(1, F64)} for i, y in enumerate(y0)})
    crossed = ir.const(False, BOOL)
    for start, end, slope in zip(before, after, slopes, strict=True):
        noise = sum((abs(weight) * atol[i] for i, weight in slope.items()), zero)
        crossed |= ((start < 0) ^ (end < 0)) & (abs(start) > noise)
    return Function.of(sizes, [crossed.cast(F64)])


def sigmoid_leap(rhs: Function, n: int) -> Function | None:
    """``([t0], y0, [t1], y1, constants)`` gives 1 if a steep sigmoid in the first ``n`` rows passes
    from one side to the other.

    The state may be right after such a step, but a tangent gains all its change in the middle.
    """
    values = ir.ordered(rhs.graph()[:n])
    changing = ir.dependents(values, [TIME, STATE])
    widths = [
        v.args[0] for v in values if v.op in ("tanh", "erf", "erfc", "atan") and v in changing
    ]
    for divisor in dict.fromkeys(v.args[1] for v in values if _divides_by(v, changing)):
        parts = [v for v in ir.ordered([divisor]) if v in changing]
        widths += [v.args[0] for v in parts if v.op == "exp"]
        # As in x / (|x| + e) and x / sqrt(x * x + e).
        sizes = [v for v in parts if v.op == "abs" or v.op == "mul" and v.args[0] is v.args[1]]
        for size in sizes[-1:]:
            (least,) = substitute([divisor], {size: ir.const(0, F64)})
            if not ir.dependents(ir.ordered([least]), [TIME, STATE]) and not least.is_const(0):
                widths.append(ir.apply("copysign", divisor / least, size.args[0]))
    if not 0 < len(widths := [*dict.fromkeys(widths)]) <= _MOST_HAZARDS:
        return None
    t0, y0, t1, y1, constants = ir.params(arguments := (*rhs.sizes[:2], *rhs.sizes))
    at, leaps = Function.of(rhs.sizes, widths), ir.const(False, BOOL)
    for start, end in zip(
        at.inline([t0, y0, constants]), at.inline([t1, y1, constants]), strict=True
    ):
        leaps |= ((start < 0) ^ (end < 0)) & (abs(end - start) > _SIGMOID_WIDTHS)
    return Function.of(arguments, [leaps.cast(F64)])


def _divides_by(value: Value, divisors: set[Value]) -> bool:
    return value.op == "div" and value.args[1] in divisors
