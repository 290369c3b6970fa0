"""Polynomials on [0, 1], as lists of coefficients with the lowest power first."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .. import ir
from ..algebra import Algebra, Vector
from ..ir import Value
from . import rough


def horner(x: Value, coefficients: Sequence[Value]) -> Value:
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def lower_bound(coefficients: Sequence[Value]) -> Value:
    """Of a polynomial on [0, 1]. It is NaN if a coefficient is."""
    total = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = coefficient + ir.minimum(0, total)
    return total


def safe_hop(coefficients: Sequence[Value]) -> Value:
    """How far from 0 towards 1 a polynomial surely stays above zero, where it starts or rises to.

    This is the first zero of a parabola below it. Hop after hop thus closes in on its first root
    as fast as Newton's method, and never passes one.
    """
    c, b, *higher = coefficients
    a = lower_bound(higher) if higher else ir.const(0, c.type)
    clear = lower_bound([ir.maximum(0, c), b, a]) >= 0
    scale = rough.reciprocal(abs(a) + abs(b) + abs(c) + float(np.finfo(c.type).tiny))
    a, b, c = a * scale, b * scale, c * scale  # or their squares might overflow
    discriminant = b * b - 4 * a * c
    root = ir.apply("sqrt", ir.maximum(0, discriminant))
    zero = ir.select(b > 0, b + root, 2 * c) / ir.select(b > 0, -2 * a, root - b)
    return ir.select(clear | (discriminant < 0), 1, ir.minimum(ir.maximum(zero, 0), 1))


def slopes(coefficients: Sequence[Value]) -> list[Value]:
    return [m * coefficient for m, coefficient in enumerate(coefficients)][1:]


def average(coefficients: Sequence[Value], end: Value) -> Value:
    """Of a polynomial on [0, end]."""
    return horner(end, [c * (1 / (m + 1)) for m, c in enumerate(coefficients)])


class Piece(NamedTuple):
    """A polynomial in x, which runs from 0 to 1 across a window. It is exact at 0.

    ``error`` is about how far the curve strays from it. It is ``smooth`` unless that is so much
    that the samples may be those of a far faster oscillation.
    """

    terms: list[Value]
    error: Value
    smooth: Value

    @property
    def slack(self) -> Value:
        """A bound on the error of its slope, where the curve has no kink."""
        return 16 * self.error

    def shifted(self, scale: Value | float, offset: Value | float = 0) -> Piece:
        first, *rest = (scale * term for term in self.terms)
        return self._replace(terms=[first + offset, *rest])

    def hop(self, tolerance: Value | float = 0) -> Value:
        """How far the curve surely stays above zero, or within ``tolerance`` of that."""
        height, slope, *rest = self.terms
        if self.error.is_const(0):
            return safe_hop(self.terms)
        # The error is an estimate, and near x = 0 the slack leaves no room for a kink.
        margin = 8 * self.error
        start = ir.maximum(height - margin, ir.minimum(height, 0))
        hop = safe_hop([start, slope - self.slack, *rest])
        has_room = margin <= height + tolerance + 1e-3 * ir.maximum(slope, 0)
        return ir.select(has_room & (self.smooth | (hop >= 1)), hop, 0)


class Fit(NamedTuple):
    """The pieces of all rows, with vectors for their values."""

    rows: Algebra
    terms: list[Vector]
    error: Vector | None = None
    variation: Vector | None = None

    def piece(self, i: Value) -> Piece:
        terms = [self.rows.element(term, i) for term in self.terms]
        if self.error is None:
            return Piece(terms, ir.const(0, self.rows.real), ir.const(True, ir.BOOL))
        error = self.rows.element(self.error, i)
        return Piece(terms, error, error <= self.rows.element(self.variation, i))
