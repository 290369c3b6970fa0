"""LU of a banded matrix, in loops, with pivots on the diagonal."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from .. import ir
from ..ir import Function, Value
from .vectors import Algebra, Looped, Unrolled, Vector

_UNROLLED_REACH = 4


@dataclass(frozen=True)
class Band:
    """An ``order`` of the states in which no entry lies beyond ``reach`` from the diagonal."""

    order: tuple[int, ...]
    reach: int

    @classmethod
    def plan(cls, pattern: Sequence[set[int]]) -> Band:
        """The given order, or that of Cuthill and McKee if it is narrower."""
        from scipy.sparse import csgraph, csr_array

        rows = np.repeat(np.arange(n := len(pattern)), [*map(len, pattern)])
        columns = np.array([j for used in pattern for j in used], int)
        links = csr_array((np.ones(len(rows)), (rows, columns)), (n, n))
        bands = []
        for order in np.arange(n), csgraph.reverse_cuthill_mckee(links):
            place = np.argsort(order)
            reach = np.abs(place[rows] - place[columns]).max(initial=0)
            bands.append(cls(tuple(order.tolist()), int(reach)))
        return min(bands, key=lambda band: band.reach)

    @property
    def width(self) -> int:
        return 2 * self.reach + 1

    def sorter(self) -> Function:
        """Puts a vector in this order, between ``reach`` zeros on each side."""
        (x,), zeros = ir.params([len(self.order)]), [ir.const(0, ir.F64)] * self.reach
        return Function.of([len(x)], [*zeros, *(x[i] for i in self.order), *zeros])

    def unsorter(self) -> Function:
        (x,) = ir.params([len(self.order) + 2 * self.reach])
        return Function.of([len(x)], [x[i + self.reach] for i in np.argsort(self.order)])


class BandLU:
    """The factors of the matrix that gives ``times(v)`` for a vector ``v``.

    ``growth`` is how far a diagonal entry outgrew itself and its ``floor``, as for ``SparseLU``.
    """

    def __init__(self, algebra: Algebra, band: Band, times: Callable[..., Vector], floor: Vector):
        self.algebra, self.kernel, self.band = algebra, algebra.kernel, band
        self.n, self.reach, width = len(band.order), band.reach, band.width
        # A margin, like the rows of zeros around the matrix, spares the loops their bounds.
        self.sort, self.unsort = band.sorter(), band.unsorter()
        self.a = algebra.full((self.n + 2 * self.reach) * width, 0)
        with self.kernel.range(0, width) as offset:  # columns a width apart share no row
            comb = algebra.generate(
                self.n + 2 * self.reach,
                lambda j: ((j + self.reach + 1) % width).eq(offset).cast(algebra.real),
            )
            values = algebra.call(self.sort, times(algebra.call(self.unsort, comb)))
            for i in algebra.indices(self.n):
                step = (offset + self.reach + i * (width - 1)) % width - self.reach
                self.a.set(algebra.element(values, i + self.reach), self._at(i, i + step))
        self.growth = self._factor(algebra.call(self.sort, floor))

    def _at(self, i: Value, j: Value) -> Value:
        return i * (2 * self.reach) + self.reach * (self.band.width + 1) + j

    def _beyond(self, k: Value, sign: int = 1) -> Iterator[Value]:
        """The indices within reach on one side of ``k``."""
        loops = (Unrolled if self.reach <= _UNROLLED_REACH else Looped)(self.kernel)
        return (k + sign + step * sign for step in loops.repeats(self.reach))

    def _factor(self, floor: Vector) -> Value:
        algebra, kernel, a, at = self.algebra, self.kernel, self.a, self._at
        sizes = algebra.generate(
            self.n, lambda i: abs(a.get(at(i, i))) + abs(algebra.element(floor, i + self.reach))
        )
        added = algebra.full(self.n + self.reach, 0)
        with kernel.range(0, self.n) as k:
            a.set(inverse := 1 / a.get(at(k, k)), at(k, k))
            for i in self._beyond(k):
                a.set(factor := a.get(at(i, k)) * inverse, at(i, k))
                added.set(added.get(i) + abs(factor) * abs(a.get(at(k, i))), i)
                for j in self._beyond(k):
                    a.set(a.get(at(i, j)) - factor * a.get(at(k, j)), at(i, j))
        return algebra.fold("max", lambda size, gain: gain / size, sizes, added)

    def solve(self, b: Vector, transposed: bool = False) -> Vector:
        algebra, kernel, reach = self.algebra, self.kernel, self.reach
        x = kernel.call(self.sort, [algebra.to_array(b)])
        for sign in 1, -1:
            with kernel.range(0, self.n) as turn:
                k = turn if sign > 0 else self.n - 1 - turn
                known = x.get(k + reach)
                if (sign > 0) == transposed:  # the sweep through U, which has the pivots
                    x.set(known := known * self.a.get(self._at(k, k)), k + reach)
                for i in self._beyond(k, sign):
                    entry = self.a.get(self._at(k, i) if transposed else self._at(i, k))
                    x.set(x.get(i + reach) - entry * known, i + reach)
        return algebra.call(self.unsort, x)
