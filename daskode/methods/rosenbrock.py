"""Rosenbrock methods, for M y' = f(t, y) with J = ∂f/∂y and T = ∂f/∂t at the start of the step.

(M / (gamma h) - J) u[i] = f(t + c[i] h, y0 + Σ A[i][j] u[j]) + M Σ C[i][j] u[j] / h + d[i] h T
y1  = y0 + Σ b[i] u[i]
err =      Σ b_error[i] u[i]
y(t + θh) = (1 - θ) y0 + θ y1 + θ (1 - θ) Σ θ^m Σ H[m][i] u[i]
"""

import functools
import operator
from typing import Any

import numpy as np

from .. import ir
from ..algebra import Vector
from ..ir import Value
from .base import Method, System, Trial, advance, numbers, stiff_trial


class Rosenbrock(Method):
    stiff = takes_mass = reversible = True

    def __init__(self, tableau: dict[str, Any]):
        super().__init__(tableau)
        self.gamma, self.c, self.d, self.A, self.C, self.b, self.b_error = (
            numbers(tableau[key]) for key in ("gamma", "c", "d", "A", "C", "b", "b_error")
        )
        # The weights of the stages in each power of θ.
        zeros = np.zeros(self.stages)
        self.P = np.diff(
            [-np.array(self.b), *numbers(tableau["dense"]["H"]), zeros], axis=0
        ).tolist()

    def step(self, system: System, t: Value, y: Vector, slope: Vector, h: Value) -> Trial:
        algebra, per_h = system.algebra, 1 / h
        matrix = system.linearize(t, y, slope, h, per_h * (1 / self.gamma))
        u: list[Vector] = []
        f, drift = slope, matrix.time_derivative()
        for i, (c, d, a, coupling) in enumerate(zip(self.c, self.d, self.A, self.C, strict=True)):
            side = f
            if i:
                f = system.slope(t + c * h, algebra.combine(a, u, base=y, finish=operator.add))
                side = system.plus_mass_times(f, per_h, algebra.combine(coupling, u))
            if drift is not None and d:
                side = algebra.combine([d], [drift], h, base=side)
            u.append(matrix.solve(side))
        y1, increment = advance(system, y, self.b, u)
        slope1 = f if (self.c[-1], self.A[-1]) == (1, self.b) else system.slope(t + h, y1)

        def error() -> Vector:
            # A step to where f is not finite must fail, though f there has no weight.
            return algebra.combine(self.b_error, u, base=slope1, finish=lambda f, e: e + 0 * f)

        dense = functools.cache(lambda: [algebra.lazy.combine(weights, u) for weights in self.P])
        # A matrix from where the problem was far stiffer damps the step and its error alike.
        holds = matrix.holds_until(t + h, y1) if system.adaptive else ir.const(True, ir.BOOL)
        sound = matrix.sound if holds is None else matrix.sound & holds
        trial = Trial(y1, slope1, error, dense, increment, sound, doubtful=holds is None)
        return stiff_trial(system, matrix, t, y, h, trial)
