"""Make the algebraic part of a state satisfy its equations, at the start and after each stop."""

from __future__ import annotations

import math
from collections.abc import Callable

from .. import ir
from ..algebra import Vector
from ..algebra.dense_lu import DenseLU
from ..ir import Value
from ..status import Status
from .equations import Equations
from .linear import Jacobian
from .matrices import multiplier

_ITERATIONS = 1500  # an exponential such as a diode's loses one e-fold at each, of up to 709
_KICKS = 12


def constraint_columns(equations: Equations, jacobian: Jacobian) -> Callable[[Value], Vector]:
    """Of ``M - P J``, in balanced rows."""
    mass = equations.functions.mass
    assert mass is not None
    project, balanced = multiplier(mass.projector), multiplier(mass.balanced)

    def column(j: Value) -> Vector:
        parts = (
            equations.call(balanced, jacobian.unit(j)),
            equations.call(project, jacobian.column(j)),
        )
        return equations.algebra.combine([1, -1], parts)

    return column


def satisfy_constraints(equations: Equations, t: Value) -> None:
    """Newton's method with damping, which leaves ``M y`` as it is.

    With P the projector on the constraints, ``(M - P J) Δ = P f`` has one solution exactly when
    the index is 1, and that has ``M Δ = 0``. Where Newton's method is stuck, as at a guess of 0
    for ``z**3 = 1``, it starts again from the guess plus a kick that grows and alternates.
    """
    member, algebra, mass = equations.member, equations.algebra, equations.functions.mass
    assert mass is not None
    kernel, n = member.kernel, member.model.n_states
    project = multiplier(mass.projector)
    guess, origin, change = member.y.get(), algebra.register(n), algebra.register(n)
    origin.set(guess)
    change.set(algebra.full(n, 0))
    best, damping, size, left, kicks = (
        kernel.variable(ir.const(x, member.real)) for x in (math.inf, 1, 0, _ITERATIONS, 0)
    )
    largest = algebra.fold("max", abs, guess)
    kick = kernel.variable(1e-2 * ir.select(largest > 0, largest, 1))
    solved = kernel.variable(ir.const(False, ir.BOOL))
    with kernel.loop():
        y = algebra.combine([1], [change.get()], damping.get(), base=origin.get())
        slope = equations.slope(t, y)
        residual = equations.call(project, slope)
        defect = algebra.fold("add", abs, residual)
        # Within the tolerance of the root, rounding may keep the defect from falling.
        close = (size.get() <= 1) & ir.is_finite(defect)
        damping.set(damping.get() / 2)
        with kernel.when((defect < best.get()) | close):
            jacobian = Jacobian(equations, t, y, slope, ir.const(math.inf, member.real))
            change.set(DenseLU(algebra, n, constraint_columns(equations, jacobian)).solve(residual))
            origin.set(y)
            best.set(defect)
            damping.set(1)
            size.set(equations.size_of(change.get(), y))
            solved.set(size.get() <= ir.maximum(equations.newton_goal().noise, 1e-3))
        progress = size.get() * damping.get()
        with kernel.when(~solved.get() & ~(ir.is_finite(progress) & (progress > 1e-4))):
            ones = algebra.generate(n, lambda i: kick.get() * (1 + 0.1 * i.cast(member.real)))
            change.set(equations.call(multiplier(mass.free), ones))
            origin.set(guess)
            best.set(math.inf)
            damping.set(1)
            size.set(0)
            kick.set(-3 * kick.get())
            kicks.set(kicks.get() + 1)
        left.set(count := left.get() - 1)
        kernel.exit_unless(~solved.get() & (count > 0) & (kicks.get() <= _KICKS))
    with kernel.when(solved.get(), likely=True):
        member.y.set(algebra.combine([1], [change.get()], base=origin.get()))
    member.finish(~solved.get(), Status.INCONSISTENT)
