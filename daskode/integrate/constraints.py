"""Make the algebraic part of a state satisfy its equations, at the start and after each stop."""

from __future__ import annotations

import math

from .. import ir
from ..algebra import Vector
from ..algebra.dense_lu import DenseLU
from ..ir import Value
from ..status import Status
from .equations import Equations
from .linear import Jacobian, multiplier

_ITERATIONS = 200  # an exponential such as a diode's loses only one e-fold at each


def satisfy_constraints(equations: Equations, t: Value) -> None:
    """Newton's method with damping, which leaves ``M y`` as it is.

    With P the projector on the constraints, ``(M - P J) Δ = P f`` has one solution exactly when
    the index is 1, and that has ``M Δ = 0``.
    """
    member, algebra, mass = equations.member, equations.algebra, equations.functions.mass
    assert mass is not None
    kernel, n = member.kernel, member.model.n_states
    project, balanced = multiplier(mass.projector), multiplier(mass.balanced)
    origin, change = algebra.register(n), algebra.register(n)
    origin.set(member.y.get())
    change.set(algebra.generate(n, lambda i: ir.const(0, member.real)))
    best, damping, left = (
        kernel.variable(ir.const(x, member.real)) for x in (math.inf, 1, _ITERATIONS)
    )
    solved = kernel.variable(ir.const(False, ir.BOOL))
    with kernel.loop():
        y = algebra.combine([1], [change.get()], damping.get(), base=origin.get())
        slope = equations.slope(t, y)
        residual = equations.call(project, slope)
        defect = algebra.fold("add", abs, residual)
        damping.set(shorter := damping.get() / 2)
        # Near the root, rounding may keep the defect from falling.
        with kernel.when((defect < best.get()) | ((shorter < 1e-3) & ir.is_finite(defect))):
            jacobian = Jacobian(equations, t, y, slope, ir.const(math.inf, member.real))

            def column(j: Value) -> Vector:
                parts = (
                    equations.call(balanced, jacobian.unit(j)),
                    equations.call(project, jacobian.column(j)),
                )
                return algebra.combine([1, -1], parts)

            change.set(DenseLU(algebra, n, column).solve(residual))
            origin.set(y)
            best.set(defect)
            damping.set(1)
            size = equations.size_of(change.get(), y)
            solved.set(size <= ir.maximum(equations.newton_goal().noise, 1e-3))
        left.set(count := left.get() - 1)
        kernel.exit_unless(~solved.get() & (count > 0))
    with kernel.when(solved.get(), likely=True):
        member.y.set(algebra.combine([1], [change.get()], base=origin.get()))
    member.finish(~solved.get(), Status.INCONSISTENT)
