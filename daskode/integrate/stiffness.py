"""Notice that a member on an explicit method would be better off on a stiff one."""

from __future__ import annotations

from .. import ir
from ..algebra import Vector
from ..ir import Value
from . import rough
from .equations import Equations

# The status of such a member. The runtime solves it again, so no result shows this.
STIFF = -128
_WORTHWHILE_STEPS, _DOUBTFUL_STEPS = 300, 10_000
_POWER_ITERATIONS = 6


def hand_over_if_stiff(equations: Equations, size: Value, attempts_left: Value) -> None:
    """``size`` is the step that the explicit method takes."""
    member, algebra, rtol = equations.member, equations.algebra, equations.rtol
    now, y, slope = member.time.get(), member.y.get(), member.slope.get()
    span_left = member.span()[1].since(now)
    weights = algebra.map(lambda y, atol: 1 / (abs(y) + atol / rtol), y, member.atol.get())
    speed = algebra.fold("max", lambda f, w: abs(f) * w, slope, weights)
    # What accuracy alone would allow a method of order 5, and how much more a stiff step costs.
    smooth_step = ir.minimum(rough.exp2(0.2 * rough.log2(rtol)) / speed, span_left)
    price = member.recipe.for_stiff_members.cost / member.recipe.cost
    # The slope may only be resting. The fewer steps are at stake, the more it must promise.
    margin = ir.maximum(_DOUBTFUL_STEPS * size / span_left, 1)
    faster = (smooth_step > margin * price * size) & (span_left > _WORTHWHILE_STEPS * size)
    runs_out = span_left > 0.5 * attempts_left * size
    with member.kernel.when(faster | runs_out):
        # Size times rate is near 3 where stability limits the step, and else far less.
        limited = size * _fastest_rate(equations, weights) > ir.select(
            faster, 0.3, 1.5, member.real
        )
        member.finish(limited, STIFF)


def _fastest_rate(equations: Equations, weights: Vector) -> Value:
    """The Jacobian's spectral radius, by the power method on differences."""
    member, algebra = equations.member, equations.algebra
    t, y, slope = member.now(), member.y.get(), member.slope.get()
    nudge = equations.epsilon**0.5
    direction = algebra.register(member.model.n_states)
    direction.set(slope)
    last, before = (member.kernel.variable(ir.const(0, member.real)) for _ in range(2))
    with member.kernel.range(0, _POWER_ITERATIONS + 1):
        length = algebra.fold("add", lambda v, w: abs(v) * w, direction.get(), weights)
        before.set(last.get())
        last.set(length / nudge)
        moved = algebra.combine([1], [direction.get()], nudge / length, base=y)
        direction.set(algebra.combine([1, -1], [equations.slope(t, moved), slope]))
    # Two iterations make one turn of a pair of complex eigenvalues.
    return ir.apply("sqrt", last.get()) * ir.apply("sqrt", before.get())
