"""Stochastic Runge-Kutta methods, for dy = f dt + G dW.

With independent dW, dZ ~ N(0, h) for each source, and G times a vector over the sources:

I1 = dW    I11 = (dW² - h) / 2    I10 = h (dW + dZ / √3) / 2    I111 = (dW³ - 3 h dW) / 6
F[i] = f(t + c0[i] h, y0 + Σ A0[i][j] h F[j] + G[j] (B0_I1[i][j] I1 + B0_I10[i][j] I10 / h))
G[i] = G(t + c1[i] h, y0 + Σ A1[i][j] h F[j] + G[j] (B1[i][j] √h + B1_I1[i][j] I1))
y1   = y0 + Σ alpha[i] h F[i]
          + G[i] (beta_I1[i] I1 + beta_I11[i] I11 / √h + (beta_I10[i] I10 + beta_I111[i] I111) / h)

A tableau leaves out the coefficients that are all zero.
"""

import functools
import operator
from collections.abc import Callable
from typing import Any

from .. import ir
from ..algebra import Vector
from ..ir import Value
from .base import Method, System, Trial, advance, numbers

# Each factor of G over √h, from the standard normal numbers behind dW and dZ.
_FACTORS: dict[str, Callable[..., Value]] = {
    "": lambda w, *z: ir.const(1, w.type),
    "_I1": lambda w, *z: w,
    "_I11": lambda w, *z: (w * w - 1) * 0.5,
    "_I10": lambda w, *z: (w + z[0] * 3**-0.5) * 0.5,
    "_I111": lambda w, *z: w * (w * w - 3) * (1 / 6),
}
_STRUCTURES = ["additive", "diagonal", "general"]


class StochasticRungeKutta(Method):
    stochastic = True

    def __init__(self, tableau: dict[str, Any]):
        super().__init__(tableau)
        self.calculus, self.noise = tableau["calculus"], tableau["noise"]
        self.tables = {key: numbers(x) for key, x in tableau.items() if isinstance(x, list)}
        self.n_normals = 1 + any(key.endswith("_I10") for key in self.tables)

    def keeps_order(self, structure: str) -> bool:
        return _STRUCTURES.index(structure) <= _STRUCTURES.index(self.noise)

    def step(self, system: System, t: Value, y: Vector, slope: Vector, h: Value) -> Trial:
        algebra, tables, root = system.algebra, self.tables, ir.apply("sqrt", abs(h))
        normals = system.normals()

        def row(key: str, stage: int | None) -> list[float]:
            table = tables.get(key)
            return [0] * self.stages if table is None else table if stage is None else table[stage]

        def gains(drift: str, noise: str, stage: int | None) -> tuple[list[Any], list[Vector]]:
            """The terms that a row of the tableau adds to the state, with their weights."""
            terms: list[Any] = [(a * h, f(j)) for j, a in enumerate(row(drift, stage)) if a]
            for j in range(self.stages):
                parts = [(b, x) for key, x in _FACTORS.items() if (b := row(noise + key, stage)[j])]
                if parts:
                    mix = algebra.map(functools.partial(_mixed, parts, root), *normals)
                    terms.append((1, system.push(g(j), mix)))
            return [weight for weight, _ in terms], [vector for _, vector in terms]

        def state(drift: str, noise: str, stage: int) -> Vector:
            weights, vectors = gains(drift, noise, stage)
            return algebra.combine(weights, vectors, base=y) if vectors else y

        @functools.cache
        def f(i: int) -> Vector:
            return system.slope(t + tables["c0"][i] * h, state("A0", "B0", i)) if i else slope

        @functools.cache
        def g(i: int) -> Vector:
            c = tables["c1"][i]
            return system.diffusion(t + c * h if c else t, state("A1", "B1", i))

        y1, increment = advance(system, y, *gains("alpha", "beta", None))
        chord = functools.cache(lambda: [algebra.map(operator.sub, y1, y)])
        return Trial(y1, slope, lambda: None, chord, increment)


def _mixed(parts: list[tuple[float, Callable[..., Value]]], root: Value, *normals: Value) -> Value:
    first, *rest = ((weight * root) * factor(*normals) for weight, factor in parts)
    return sum(rest, first)
