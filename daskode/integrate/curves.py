"""Functions of the state along a step, as polynomials on windows of it.

A function that is linear in the time and the state is a polynomial on the whole step. Any other is
fitted to samples.
"""

from __future__ import annotations

import copy
from collections.abc import Callable
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial, chebyshev

from .. import ir
from ..algebra import Algebra, Looped, Unrolled, Vector
from ..ir import External, Function, Value
from ..ir.derivative import along, is_linear, rounding
from .branches import hold_branches
from .member import Member
from .path import Path, Point, is_small
from .polynomials import Fit

# The 7 points of Kronrod's extension of the 4-point Gauss-Lobatto rule, on [0, 1].
NODES = [0.5 + x / 2 for x in (-1, -((2 / 3) ** 0.5), -(0.2**0.5), 0, 0.2**0.5, (2 / 3) ** 0.5, 1)]
_DEGREE = 4  # of a fit. The two terms beyond it tell its error
_UNROLLED_ROWS = 6


def rows_for(kernel: ir.Kernel, count: int) -> Algebra:
    return (Unrolled if count <= _UNROLLED_ROWS else Looped)(kernel)


def are_linear(function: Function | External) -> bool:
    if isinstance(function, External):
        return False
    (t,), y, _ = ir.params(function.sizes)
    variables = {t, *y}
    return all(is_linear(result, variables) for result in function.graph())


class _Elements:
    """A sequence for ``Function.inline``, which computes the elements that it asks for."""

    def __init__(self, element: Callable[[int], Value]):
        self.element = element

    def __getitem__(self, index: int) -> Value:
        return self.element(index)


class Curve:
    """A function of ``([t], y, p)``. Its results are vectors of the algebra ``rows``."""

    def __init__(self, member: Member, function: Function | External):
        self.member, self.function, self.size = member, function, function.n_results
        self.rows = rows_for(member.kernel, self.size)
        self.linear = are_linear(function)
        self.inputs: Vector | None = None  # in place of the member's
        self.epsilon, self.huge = member.epsilon, float(np.finfo(member.real).max) / 1e6

    def call(self, function: Any, point: Point, *others: Point) -> Vector:
        """Call with ``([t], y, p)``, and then with the ``[t], y`` of any other points."""
        algebra = self.member.algebra
        inputs = self.member.inputs.get() if self.inputs is None else self.inputs
        if isinstance(function, Function) and is_small(function):
            args: Any = [x for p in (point, *others) for x in ([p.t], _Elements(p.reader(algebra)))]
            args.insert(2, _Elements(partial(algebra.element, inputs)))
            return self.rows.pack(function.inline(args, algebra.real))
        args = [x for p in (point, *others) for x in (algebra.pack([p.t]), p.state(algebra))]
        results = algebra.call(function, *args[:2], inputs, *args[2:], inline=False)
        return self.rows.adopt(results, algebra)

    def values(self, point: Point, finite: bool = True) -> Vector:
        """If ``finite``, an infinity becomes ``huge``, so that differences have a meaning."""
        values = self.call(self.function, point)
        if not finite:
            return values
        return self.rows.map(lambda x: ir.maximum(-self.huge, ir.minimum(self.huge, x)), values)

    def change(self, point: Point, shift: Point) -> Vector:
        """To first order, what the values gain when the time and the state gain ``shift``."""
        if isinstance(self.function, Function):
            return self.call(self._derivative, point, shift)
        algebra, step = self.member.algebra, 2.0**-7
        y, dy = point.state(algebra), shift.state(algebra)
        after, before = (
            self.values(Point(point.t + k * shift.t, [algebra.combine([k], [dy], base=y)]))
            for k in (step, -step)
        )
        return self.rows.map(lambda a, b: (a - b) * (0.5 / step), after, before)

    @cached_property
    def _derivative(self) -> Function:
        assert isinstance(self.function, Function)
        t, y, _, dt, dy = ir.params(sizes := (*self.function.sizes, *self.function.sizes[:2]))
        changes = zip([*t, *y], [*dt, *dy], strict=True)
        return Function.of(sizes, along(self.function.graph(), changes))

    @cached_property
    def _rounding(self) -> Function:
        assert isinstance(self.function, Function)
        t, y, _ = ir.params(sizes := self.function.sizes)
        return Function.of(sizes, rounding(self.function.graph(), [*t, *y]))

    def noise(self, point: Point) -> Vector:
        """About how far rounding can move the values."""
        if isinstance(self.function, Function):
            errors = self.call(self._rounding, point)
        else:
            # Nudged both ways, because one side may hold a jump.
            errors = self.rows.map(
                lambda x, *near: (
                    ir.minimum(*[abs(z - x) for z in near]) / (8 * self.epsilon) + abs(x)
                ),
                *[self.values(self._nudged(point, k * self.epsilon)) for k in (0, 8, -8)],
            )
        return self.rows.map(lambda x: ir.select(x < self.huge, 2 * self.epsilon * x, 0), errors)

    def _nudged(self, point: Point, size: float) -> Point:
        """By other fractions for each state, so that the nudges do not cancel."""
        algebra, read = self.member.algebra, point.reader(self.member.algebra)

        def element(i: Value) -> Value:
            y, turn = read(i), 0.618 * (i.cast(algebra.real) + 1)
            return ir.fma(y, size * (1 + turn - ir.apply("floor", turn)), y)

        return Point(point.t * (1 + size), [algebra.generate(self.member.model.n_states, element)])

    def polynomial(self, path: Path) -> list[Vector]:
        """The coefficients of a linear function, in theta."""
        times = [path.direction * path.step.size, ir.const(0, path.step.size.type)]
        terms = [
            self.change(path.start, Point(times[m > 0], [d])) for m, d in enumerate(path.dense)
        ]
        return [self.values(path.start), *terms]

    @cached_property
    def parts(self) -> tuple[Curve, Curve, Curve] | None:
        """The curves of its ``Branches``, if it has any."""
        branches = None if self.linear else hold_branches(self.function)
        if not branches:
            return None
        modes, smooth, tests = (Curve(self.member, function) for function in branches)
        return modes, smooth, tests

    def held(self, point: Point) -> tuple[Curve, Curve]:
        """The curve on the branches that it takes at a point, and the tests of those."""
        assert self.parts
        algebra, (modes, smooth, tests) = self.member.algebra, map(copy.copy, self.parts)
        values = modes.rows.unpack(modes.values(point, finite=False))
        inputs = algebra.unpack(self.member.inputs.get())
        smooth.inputs = tests.inputs = algebra.pack([*inputs, *values])
        return smooth, tests

    def samples(self, path: Path, start: Value, size: Value, finite: bool = True) -> list[Vector]:
        return [self.values(path.point(start + x * size), finite) for x in NODES]

    def fit(self, path: Path, start: Value, size: Value) -> Fit:
        """On a window of theta."""
        if self.linear:
            return self._shifted(self.polynomial(path), start, size)
        return self._fitted(path, start, size)

    def _shifted(self, whole: list[Vector], start: Value, size: Value) -> Fit:
        terms, degree = list(whole), len(whole) - 1
        for first in range(degree):  # synthetic division, again and again
            for m in reversed(range(first, degree)):
                terms[m] = self.rows.combine([1], [terms[m + 1]], start, base=terms[m])
        scale = size
        for m in range(1, degree + 1):
            terms[m], scale = self.rows.combine([1], [terms[m]], scale), scale * size
        return Fit(self.rows, terms)

    def _fitted(self, path: Path, start: Value, size: Value) -> Fit:
        rows, (first, *others) = self.rows, self.samples(path, start, size)
        gains = [rows.map(lambda x, x0: x - x0, sample, first) for sample in others]
        noise = self.noise(path.point(start + size / 2))
        (slope, *to_chebyshev), to_powers = _transforms()

        def beyond(noise: Value, term: Value) -> Value:
            """Terms that rounding could have made are dropped, or windows would shrink for ever."""
            return ir.select(abs(term) <= noise / 2, 0, term)

        terms = [rows.combine(row, gains, base=noise, finish=beyond) for row in to_chebyshev]
        terms.insert(0, rows.combine(slope, gains))
        error = rows.map(lambda a, b: 4 * (abs(a) + abs(b)), *terms[_DEGREE:])
        variation = rows.map(lambda a, b: abs(a) + abs(b), *terms[:2])
        powers = [rows.combine(row, terms[:_DEGREE]) for row in to_powers]
        return Fit(rows, [first, *powers], error, variation)


@cache
def _transforms() -> tuple[list[list[float]], list[list[float]]]:
    """From samples to Chebyshev terms, and from those to powers, all without the constant one."""
    to_chebyshev = np.linalg.inv(chebyshev.chebvander(2 * np.array(NODES) - 1, len(NODES) - 1))
    to_powers = np.zeros((_DEGREE + 1, _DEGREE + 1))
    for k in range(_DEGREE + 1):
        to_powers[: k + 1, k] = Chebyshev.basis(k, domain=[0, 1]).convert(kind=Polynomial).coef
    return to_chebyshev[1:, 1:].round(15).tolist(), to_powers[1:, 1:].tolist()
