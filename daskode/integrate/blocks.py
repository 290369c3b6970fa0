"""The matrix of a stiff method for a state with tangents.

It is block triangular, with the base's own matrix in each block of the diagonal. So one
factorisation serves all tangents, and the result is the derivative of the base's step.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..algebra import Vector
from ..ir import Value
from .linear import Jacobian

if TYPE_CHECKING:
    from .equations import Equations


class TangentMatrix(Jacobian):
    def __init__(
        self, equations: Equations, t: Value, y: Vector, slope: Vector, h: Value, shift: Value
    ):
        super().__init__(equations, t, y, slope, h)
        self.base = equations.member.base
        self.block = equations.of_base().linearize(t, self.base(y), self.base(slope), h, shift)
        self.sound = self.block.sound

    def holds_until(self, t: Value, y: Vector) -> Value | None:
        return self.block.holds_until(t, self.base(y))

    def solve(self, b: Vector) -> Vector:
        algebra, equations = self.algebra, self.equations
        first = self.block.solve(self.base(b))
        size, args = algebra.size(first), equations.arguments(self.t, self.y)
        coupling = equations.evaluate(equations.functions.coupling, *args, first)
        x = algebra.register(self.n)
        for i in algebra.indices(size):
            x.put(i, algebra.element(first, i))
        for block in algebra.repeats(self.n // size - 1):
            start = block * size
            side = algebra.combine(
                [1], [algebra.part(coupling, start, size)], base=algebra.part(b, start + size, size)
            )
            solved = self.block.solve(side)
            for i in algebra.indices(size):
                x.put(start + size + i, algebra.element(solved, i))
        return x.get()
