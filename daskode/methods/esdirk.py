"""Diagonally implicit Runge-Kutta methods whose first stage is explicit and whose last is y1.

k[i] = f(t + c[i] h, y0 + h Σ A[i][j] k[j]), with A[i][i] = gamma

Newton's method solves each stage, all with the matrix I / (gamma h) - J from the start of the step.
"""

import functools
import math
from typing import Any

from .. import ir
from ..algebra import Vector
from ..ir import Value
from .base import Linearization, Method, System, Trial, numbers, stiff_trial
from .explicit import interpolant


class ESDIRK(Method):
    stiff = True

    def __init__(self, tableau: dict[str, Any]):
        super().__init__(tableau)
        self.gamma, self.c, self.A, self.b_error, self.predictor = (
            numbers(tableau[key]) for key in ("gamma", "c", "A", "b_error", "predictor")
        )
        self.P = numbers(tableau["dense"]["P"])

    def step(self, system: System, t: Value, y: Vector, slope: Vector, h: Value) -> Trial:
        algebra, shift = system.algebra, 1 / (self.gamma * h)
        matrix = system.linearize(t, y, slope, h, shift)
        sound = algebra.kernel.variable(matrix.sound)
        k, stage = [slope], y
        for i in range(1, self.stages):
            known = algebra.combine(self.A[i], k, h, base=y)
            # Of two stages at one time, the first is the best guess for the second.
            if self.c[i] != self.c[i - 1]:
                stage = algebra.combine(self.predictor[i], k, self.gamma * h, base=known)
            stage = _newton(system, matrix, t + self.c[i] * h, known, stage, shift, sound)
            # Taken from the equation: f itself would magnify the error that is left.
            k.append(algebra.map(lambda a, b: (a - b) * shift, stage, known))
        error = functools.partial(algebra.combine, self.b_error, k, h)
        dense = functools.cache(lambda: interpolant(algebra, self.P, k, h))
        return stiff_trial(
            system, matrix, t, y, h, Trial(stage, k[-1], error, dense, sound=sound.get())
        )


def _newton(
    system: System,
    matrix: Linearization,
    t: Value,
    known: Vector,
    guess: Vector,
    shift: Value,
    sound: ir.Local,
) -> Vector:
    """Solve ``shift (y - known) = f(t, y)``, and clear ``sound`` if that fails."""
    algebra, kernel, goal = system.algebra, system.algebra.kernel, system.newton_goal()
    y = algebra.register(algebra.size(guess))
    y.set(guess)
    previous = kernel.variable(ir.const(math.inf, algebra.real))
    left = kernel.variable(ir.const(goal.iterations, algebra.real))
    with kernel.when(sound.get()), kernel.loop():
        now = y.get()
        residual = algebra.map(
            lambda f, a, b: f - (a - b) * shift, system.slope(t, now), now, known
        )
        change = matrix.solve(residual)
        size, before = system.size_of(change, now), previous.get()
        y.set(algebra.combine([1], [change], base=now))
        # The changes shrink as a geometric series. Its first term alone tells nothing of its sum.
        remaining = ir.select(before < math.inf, size * size / (before - size), math.inf)
        converged = (size <= goal.noise) | ((size < before) & (remaining <= goal.error))
        sound.set(converged)
        previous.set(size)
        left.set(count := left.get() - 1)
        kernel.exit_unless(~converged & (size < before) & (count > 0))
    return y.get()
