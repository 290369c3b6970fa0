"""The matrix ``shift M - J`` of a stiff method: how it is formed, factored and solved with.

A traced model with a sparse Jacobian gets straight-line code for its own pattern, or loops over a
band if it is large. Any other matrix is filled column by column and factored in loops with
pivoting. So is that of a problem whose mass matrix is not diagonal and regular, because its
diagonal may be zero however short the step.
"""

from __future__ import annotations

import functools
import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from .. import ir
from ..algebra import Vector
from ..algebra.band_lu import Band, BandLU
from ..algebra.dense_lu import DenseLU
from ..algebra.sparse_lu import SparseLU
from ..ir import F64, External, Function, Value
from ..ir.derivative import Gradient, along, dependence, gradients
from ..problem.mass import Mass

if TYPE_CHECKING:
    from .equations import Equations

MAX_DENSE_STATES = 500
# Multiplications in a generated factorisation. Loops run a dense one about as fast per operation,
# and compile at once.
_ALWAYS_SPARSE, _MOST_SPARSE = 1000, 25_000
# Loops over a band take up to twice as long, so they stand in only where compiling would be slow.
_BESIDE_BAND, _WIDEST_BAND = 7000, 500


def base_of(rhs: Function | External, size: int) -> Function | External:
    """The right side of the first states, which the others do not act on."""
    if isinstance(rhs, External) or size == rhs.n_results:
        return rhs
    return Function.of((1, size, *rhs.sizes[2:]), rhs.graph()[:size])


def plan_factors(rhs: Function | External, mass: Mass | None) -> SparseLU | Band | None:
    """How to factor the matrix. None is as a dense one."""
    if isinstance(rhs, External) or not (mass is None or mass.is_regular_diagonal):
        return None
    n = rhs.n_results
    pattern = dependence(rhs.graph(), ir.params(rhs.sizes)[1])
    entries = sum(map(len, pattern))
    most = min(max(n**3 / 9, _ALWAYS_SPARSE), _MOST_SPARSE)
    if sparse := SparseLU.plan(pattern, min(most, _BESIDE_BAND - entries)):
        return sparse
    if entries <= n * (widest := min(n / 2, _WIDEST_BAND)):
        if (band := Band.plan(pattern)).width <= widest:
            return band
    return SparseLU.plan(pattern, most) if entries <= _MOST_SPARSE else None


class Derivatives:
    """The functions that make a matrix. Each takes the arguments of the right side first."""

    def __init__(self, rhs: Function | External, mass: Mass | None):
        self.rhs, self.mass = rhs, mass

    @cached_property
    def plan(self) -> SparseLU | Band | None:
        return plan_factors(self.rhs, self.mass)

    @property
    def _graph(self) -> list[Value]:
        assert isinstance(self.rhs, Function)
        return self.rhs.graph()

    def _matrix(self, shift: Value) -> tuple[list[Value], list[Gradient]]:
        """The diagonal of ``shift M``, and the rows of J."""
        y = ir.params(self.rhs.sizes)[1]
        masses = np.ones(len(y)) if self.mass is None else self.mass.matrix.diagonal()
        seeds = {state: {i: ir.const(1, F64)} for i, state in enumerate(y)}
        return [shift * float(x) for x in masses], gradients(self._graph, seeds)

    @cached_property
    def by_time(self) -> Function | None:
        """∂f/∂t, unless that is zero."""
        slopes = along(self._graph, [(ir.param(0, 0), ir.const(1, F64))])
        return None if all(x.is_const(0) for x in slopes) else Function.of(self.rhs.sizes, slopes)

    @cached_property
    def along(self) -> Function:
        """``(..., v)`` gives ``J v``."""
        _, y, _, v = ir.params(sizes := (*self.rhs.sizes, self.rhs.n_results))
        return Function.of(sizes, along(self._graph, zip(y, v, strict=True)))

    @cached_property
    def factors(self) -> Function:
        """``(..., [shift])`` gives the sparse factors, and then their growth."""
        assert isinstance(self.plan, SparseLU)
        *_, (shift,) = ir.params(sizes := (*self.rhs.sizes, 1))
        (own, rows), scales = self._matrix(shift), []
        matrix = {(i, j): -x for i, row in enumerate(rows) for j, x in row.items()}
        for i, row in enumerate(rows):
            slope = row.get(i, ir.const(0, F64))
            matrix[i, i] = own[i] - slope
            scales.append(abs(own[i]) + abs(slope))
        factors, growth = self.plan.factor(matrix, scales)
        return Function.of(sizes, [*factors, growth])

    @cached_property
    def softening(self) -> Function:
        """``(..., [t1, shift], y1)`` gives the most that a diagonal entry shrinks over a step."""
        sizes = *self.rhs.sizes, 2, self.rhs.n_results
        *_, constants, (t1, shift), y1 = ir.params(sizes)
        own, rows = self._matrix(shift)
        entries = [abs(own[i]) + abs(row[i]) for i, row in enumerate(rows) if i in row]
        later = Function.of(sizes, entries).inline([[t1], y1, constants, [t1, shift], y1])
        ratios = [a / b for a, b in zip(entries, later, strict=True) if a is not b]
        return Function.of(sizes, [functools.reduce(ir.maximum, ratios, ir.const(1, F64))])

    @cached_property
    def solver(self) -> Function:
        assert isinstance(self.plan, SparseLU)
        return self.plan.solver(self.factors.n_results)


class Jacobian:
    """The derivatives of the right side at a point: exact if it is traced, else by differences."""

    def __init__(self, equations: Equations, t: Value, y: Vector, slope: Vector, h: Value):
        self.equations, self.algebra = equations, equations.algebra
        self.derivatives = equations.functions.derivatives
        self.t, self.y, self.slope, self.h = t, y, slope, h
        self.traced = isinstance(self.derivatives.rhs, Function)
        self.n, self.root_epsilon = self.algebra.size(y), math.sqrt(equations.epsilon)

    def _difference(self, t: Value, y: Vector, step: Value) -> Vector:
        moved, per_step = self.equations.slope(t, y), 1 / step
        return self.algebra.map(lambda a, b: (a - b) * per_step, moved, self.slope)

    def time_derivative(self) -> Vector | None:
        equations, t, h = self.equations, self.t, abs(self.h)
        if self.traced:
            by_time = self.derivatives.by_time
            return by_time and equations.evaluate(by_time, *equations.arguments(t, self.y), uses=1)
        step = ir.minimum(self.root_epsilon * ir.maximum(abs(t), h), 1e-2 * h)
        later = t + ir.apply("copysign", ir.maximum(step, 8 * equations.epsilon * abs(t)), self.h)
        return self._difference(later, self.y, later - t)

    def unit(self, j: Value) -> Vector:
        return self.algebra.generate(self.n, lambda i: i.eq(j).cast(self.algebra.real))

    def times(self, vector: Vector) -> Vector:
        """Of a model that is traced."""
        args = self.equations.arguments(self.t, self.y)
        return self.equations.evaluate(self.derivatives.along, *args, vector, uses=1)

    def column(self, j: Value) -> Vector:
        algebra, equations, unit = self.algebra, self.equations, self.unit(j)
        if self.traced:
            return self.times(unit)

        def step_for(chosen: Value, y: Value, slope: Value, atol: Value) -> Value:
            # A state near zero is nudged by what it is about to become, or by what cannot matter.
            size = ir.maximum(ir.minimum(abs(self.h * slope), atol / equations.rtol), abs(y))
            return chosen * ((y + ir.maximum(self.root_epsilon * size, atol)) - y)

        step = algebra.fold("add", step_for, unit, self.y, self.slope, equations.member.atol.get())
        return self._difference(self.t, algebra.combine([1], [unit], step, base=self.y), step)


class _Unpivoted(Jacobian):
    def __init__(
        self, equations: Equations, t: Value, y: Vector, slope: Vector, h: Value, shift: Value
    ):
        super().__init__(equations, t, y, slope, h)
        self.shift = shift
        # A shorter step strengthens the diagonal, so rejecting this one cures a bad pivot.
        self.sound = self.factor() < equations.epsilon ** (-2 / 3)

    def factor(self) -> Value:
        """Gives the growth of the diagonal."""
        raise NotImplementedError

    def holds_until(self, t: Value, y: Vector) -> Value | None:
        algebra, equations = self.algebra, self.equations
        end = algebra.pack([algebra.element(equations.arguments(t, y)[0], 0), self.shift])
        args = *equations.arguments(self.t, self.y), end, y
        softening = equations.evaluate(self.derivatives.softening, *args, uses=1)
        return ~(algebra.element(softening, 0) > 30)


class SparseMatrix(_Unpivoted):
    def factor(self) -> Value:
        args = *self.equations.arguments(self.t, self.y), self.algebra.pack([self.shift])
        self.factors = self.equations.evaluate(self.derivatives.factors, *args, uses=1)
        return self.algebra.element(self.factors, self.derivatives.factors.n_results - 1)

    def solve(self, b: Vector) -> Vector:
        return self.equations.call(self.derivatives.solver, self.factors, b)


class BandMatrix(_Unpivoted):
    def factor(self) -> Value:
        algebra, band = self.algebra, self.derivatives.plan
        assert isinstance(band, Band)
        own = self.equations.times_mass(algebra.generate(self.n, lambda i: self.shift))

        def times(v: Vector) -> Vector:
            return algebra.map(lambda m, x, slope: m * x - slope, own, v, self.times(v))

        factors = BandLU(algebra, band, times, own)
        self.solve = factors.solve
        return factors.growth


class DenseMatrix(Jacobian):
    def __init__(
        self, equations: Equations, t: Value, y: Vector, slope: Vector, h: Value, shift: Value
    ):
        super().__init__(equations, t, y, slope, h)

        def column(j: Value) -> Vector:
            mass = equations.times_mass(self.unit(j))
            return self.algebra.map(lambda m, slope: shift * m - slope, mass, self.column(j))

        self.solve = DenseLU(self.algebra, self.n, column).solve
        self.sound = ir.const(True, ir.BOOL)

    def holds_until(self, t: Value, y: Vector) -> Value | None:
        return None
