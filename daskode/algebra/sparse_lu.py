"""Straight-line LU for one sparsity pattern, with pivots on the diagonal."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from .. import ir
from ..ir import Function, Value

Entry = tuple[int, int]


@dataclass(frozen=True)
class SparseLU:
    """For each pivot in turn: its index, the rows that it updates, and the columns."""

    steps: tuple[tuple[int, tuple[int, ...], tuple[int, ...]], ...]

    @classmethod
    def plan(cls, pattern: Sequence[set[int]], most_updates: float) -> SparseLU | None:
        """Order the pivots by Markowitz's rule. ``pattern`` has the columns used in each row."""
        rows = {i: columns - {i} for i, columns in enumerate(pattern)}
        columns: dict[int, set[int]] = {j: set() for j in rows}
        for i, used in rows.items():
            for j in used:
                columns[j].add(i)
        steps, prices = [], np.array([len(rows[k]) * len(columns[k]) for k in rows], float)
        while rows:
            k = int(prices.argmin())
            right, below = rows.pop(k), columns.pop(k)
            most_updates -= len(right) * len(below)
            if most_updates < 0:
                return None
            for i in below:
                rows[i] = (rows[i] | right) - {i, k}
            for j in right:
                columns[j] = (columns[j] | below) - {j, k}
            for i in below | right:
                prices[i] = len(rows[i]) * len(columns[i])
            prices[k] = np.inf
            steps.append((k, tuple(sorted(below)), tuple(sorted(right))))
        return cls(tuple(steps))

    @property
    def entries(self) -> list[Entry]:
        """Where the factors are not zero, in the order in which they are stored."""
        return [
            entry
            for k, below, right in self.steps
            for entry in [(k, k), *((i, k) for i in below), *((k, j) for j in right)]
        ]

    def factor(
        self, matrix: dict[Entry, Value], sizes: Sequence[Value]
    ) -> tuple[list[Value], Value]:
        """The factors, with each pivot inverted, and how far a diagonal entry outgrew its ``size``.

        A pivot that is too small shows as such growth further on, whatever the states' units.
        """
        zero = ir.const(0, ir.F64)
        a = {entry: matrix.get(entry, zero) for entry in self.entries}
        added, growth = [zero] * len(sizes), zero
        for k, below, right in self.steps:
            a[k, k] = 1 / a[k, k]
            if added[k] is not zero:
                growth = ir.maximum(added[k] / sizes[k], growth)
            for i in below:
                a[i, k] = a[i, k] * a[k, k]
                for j in right:
                    a[i, j] = a[i, j] - a[i, k] * a[k, j]
                if i in right:
                    added[i] = ir.fma(abs(a[i, k]), abs(a[k, i]), added[i])
        return list(a.values()), growth

    def solver(self, stored: int) -> Function:
        """``(factors, b)`` gives the solution. Other numbers may follow the factors."""
        factors, x = ir.params(sizes := (stored, len(self.steps)))
        a = dict(zip(self.entries, factors, strict=False))
        for k, below, _ in self.steps:
            for i in below:
                x[i] = x[i] - a[i, k] * x[k]
        order = {k: position for position, (k, _, _) in enumerate(self.steps)}
        for k, _, right in reversed(self.steps):
            for j in sorted(right, key=order.__getitem__, reverse=True):  # as they become known
                x[k] = x[k] - a[k, j] * x[j]
            x[k] = x[k] * a[k, k]
        return Function.of(sizes, x)
