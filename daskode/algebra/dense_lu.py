"""LU with partial pivoting, in loops. Each lane chooses its own pivots."""

from __future__ import annotations

from collections.abc import Callable

from .. import ir
from ..ir import Value
from .vectors import Algebra, Vector


class DenseLU:
    """The factors of the matrix whose column j is ``column(j)``. A singular one gives NaN."""

    def __init__(self, algebra: Algebra, n: int, column: Callable[[Value], Vector]):
        self.algebra, self.kernel, self.n = algebra, algebra.kernel, n
        self.a = self.kernel.local(algebra.real, n * n)  # column by column
        self.order = self.kernel.local(ir.I64, n)
        with self.kernel.range(0, n) as j:
            values = column(j)
            for i in algebra.indices(n):
                self.a.set(algebra.element(values, i), j * n + i)
            self.order.set(j, j)
        with self.kernel.range(0, n) as k:
            self._pivot(k)
            self._eliminate(k)

    def _pivot(self, k: Value) -> None:
        kernel, a, n = self.kernel, self.a, self.n
        best, largest = kernel.variable(k), kernel.variable(abs(a.get(k * n + k)))
        with kernel.range(k + 1, n) as i:
            size = abs(a.get(k * n + i))
            # A row that is only a little larger is not worth the exchange.
            better = size > 4 * largest.get()
            best.set(ir.select(better, i, best.get()))
            largest.set(ir.select(better, size, largest.get()))
        row = best.get()
        with kernel.when(row.ne(k)):
            _exchange(self.order, k, row)
            with kernel.range(0, n) as j:
                _exchange(a, j * n + k, j * n + row)

    def _eliminate(self, k: Value) -> None:
        kernel, a, n = self.kernel, self.a, self.n
        a.set(inverse := 1 / a.get(k * n + k), k * n + k)
        with kernel.range(k + 1, n) as i:
            a.set(a.get(k * n + i) * inverse, k * n + i)
        with kernel.range(k + 1, n) as j:
            top = a.get(j * n + k)
            # A lane whose entry is 0 changes nothing, so all may follow those that need the work.
            with kernel.when_any(top.ne(0)), kernel.range(k + 1, n) as i:
                a.set(a.get(j * n + i) - a.get(k * n + i) * top, j * n + i)

    def solve(self, b: Vector) -> Vector:
        kernel, a, n = self.kernel, self.a, self.n
        given, x = self.algebra.to_array(b), kernel.local(self.algebra.real, n)
        with kernel.range(0, n) as i:
            x.set(given.get(self.order.get(i)), i)
        with kernel.range(0, n) as k:
            known = x.get(k)
            with kernel.range(k + 1, n) as i:
                x.set(x.get(i) - a.get(k * n + i) * known, i)
        with kernel.range(0, n) as from_end:
            k = n - 1 - from_end
            x.set(known := x.get(k) * a.get(k * n + k), k)
            with kernel.range(0, k) as i:
                x.set(x.get(i) - a.get(k * n + i) * known, i)
        return self.algebra.from_array(x)


def _exchange(array: ir.Local, first: Value, second: Value) -> None:
    a, b = array.get(first), array.get(second)
    array.set(b, first)
    array.set(a, second)
