"""Explicit Runge-Kutta methods.

k[i] = f(t + c[i] h, y0 + h Σ A[i][j] k[j])
y1   = y0 + h Σ b[i] k[i]
err  =      h Σ b_error[i] k[i]
y(t + θh) = y0 + h Σ k[i] Σ P[i][m] θ^(m+1)
"""

import functools
import operator
from typing import Any

from ..algebra import Algebra, Vector
from ..ir import Value
from .base import Method, System, Trial, advance, numbers, plus_sum


class ExplicitRungeKutta(Method):
    reversible = True

    def __init__(self, tableau: dict[str, Any]):
        super().__init__(tableau)
        dense = tableau["dense"]
        self.c = numbers(tableau["c"] + dense["c_extra"])
        self.A = numbers(tableau["A"] + dense["A_extra"])
        self.b, self.b_error = numbers(tableau["b"]), numbers(tableau["b_error"])
        self.P = numbers(dense["P"])
        # The stage that is f(t + h, y1): the last one, or else the interpolant's first.
        self.end_stage = self.stages - tableau["fsal"]

    def step(self, system: System, t: Value, y: Vector, slope: Vector, h: Value) -> Trial:
        algebra = system.algebra
        k = [slope]

        def add_stages(count: int) -> None:
            for c, row in zip(self.c[len(k) : count], self.A[len(k) : count], strict=True):
                k.append(system.slope(t + c * h, plus_sum(system, y, row, k, h)))

        add_stages(self.end_stage)
        y1, increment = advance(system, y, self.b, k, h)
        k.append(system.slope(t + h, y1))
        slope1 = k[-1]

        def error() -> Vector:
            if self.end_stage < self.stages:
                return algebra.combine(self.b_error, k, finish=lambda _, total: h * total)
            # A step to where f is not finite must fail, though f there has no weight.
            return algebra.combine(self.b_error, k, base=slope1, finish=lambda f, e: h * e + 0 * f)

        @functools.cache
        def dense() -> list[Vector]:
            add_stages(len(self.c))
            return interpolant(algebra, self.P, k, h)

        def gap() -> Vector:
            powers = [-(self.c[-1] ** (m + 1)) for m in range(len(self.P[0]))]
            return algebra.combine(powers, dense(), base=algebra.combine(self.A[-1], k, h))

        own_stages = len(self.c) > self.end_stage + 1
        return Trial(y1, slope1, error, dense, increment, dense_gap=gap if own_stages else None)


def interpolant(algebra: Algebra, P: list[list[float]], k: list[Vector], h: Value) -> list[Vector]:
    """The coefficients ``h Σ P[i][m] k[i]`` of each power of θ."""
    # The columns of P sum to 1, 0, 0, ..., so k[0] can be taken out of each stage first. That
    # spares the large entries of P from cancelling.
    algebra, used = algebra.lazy, [i for i in range(1, len(k)) if any(P[i])]
    terms = [k[0], *(algebra.map(operator.sub, k[i], k[0]) for i in used)]
    return [
        algebra.combine([m == 0, *(P[i][m] for i in used)], terms, finish=lambda _, x: h * x)
        for m in range(len(P[0]))
    ]
