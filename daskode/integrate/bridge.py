"""A stochastic path within one step: the chord, plus the step's first G times a Brownian bridge."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from functools import cached_property

from .. import ir
from ..algebra import Register, Vector
from ..ir import F64, Function, Value
from ..ir.derivative import gradients
from .curves import Curve
from .noise import LARGEST_EXPONENTIAL, Chances, Draws, pusher
from .path import Path, Point

_LEVELS = 10


class Bridge(Path):
    """``hit`` holds the state where the step is cut, and ``nudge`` what put that on the root.

    ``is_allowed`` tells the states that the path cannot have reached before an event.
    """

    hit: Register | None = None
    nudge: Register | None = None
    is_allowed: Callable[[Point], Value] | None = None

    @property
    def draws(self) -> Draws:
        assert self.equations.draws
        return self.equations.draws

    @cached_property
    def diffusion(self) -> Vector:
        """The first use builds it."""
        return self.equations.diffusion(self.start.t, self.y)

    def is_sound(self) -> Value:
        return ir.const(True, ir.BOOL)

    def tangent(self) -> Point:
        lapse = self.direction * self.step.size
        return Point(lapse, [self.trial.slope], lambda slope: slope * lapse)

    def reached(self) -> Point:
        if not self.hit:
            return self.end
        t, parts = self.direction * self.taken.end.high, [self.hit.get(), self.trial.y]
        return Point(t, parts, lambda hit, end: ir.select(self.is_cut, hit, end))

    def inner(self, point: Point) -> Point:
        """On this step's side of a branch on time that flips at one of its ends."""
        return point._replace(t=self.equations.within(point.t))

    def blur(self) -> Value:
        """A bridge moves by the root of a time, so it would magnify the rounding of the grid."""
        elapsed = self.member.elapsed(self.step.end)
        return super().blur() + 2 * self.equations.epsilon * elapsed + self.member.slack()

    def _wander(self, theta: Value) -> Vector:
        """The standard bridge of each source, by Lévy's construction.

        The step is halved again and again, so that what is drawn does not depend on what else is.
        """
        kernel, algebra, real = self.member.kernel, self.algebra, self.member.real
        assert self.member.model.noise
        size = self.member.model.noise.n_sources
        left, right = algebra.register(size), algebra.register(size)
        for i in algebra.indices(size):
            left.put(i, 0)
            right.put(i, 0)
        x, root = kernel.variable(ir.minimum(theta, 1)), kernel.variable(ir.const(1, real))
        node = kernel.variable(ir.const(1, ir.I64))
        with kernel.range(0, _LEVELS + 1) as level:
            # The last draw is at theta itself, and goes into both ends.
            last, normals = level.eq(_LEVELS), self.draws.bridge(node.get())
            split, later = ir.select(last, x.get(), 0.5), x.get() >= 0.5
            spread = root.get() * ir.apply("sqrt", split * (1 - split))
            for i in algebra.indices(size):
                a, b = left.at(i), right.at(i)
                middle = a + split * (b - a) + spread * algebra.element(normals, i)
                left.put(i, ir.select(later | last, middle, a))
                right.put(i, ir.select(later, b, middle))
            x.set(2 * x.get() - later.cast(real))
            root.set(root.get() * 0.5**0.5)
            node.set(node.get() + node.get() + later.cast(ir.I64))
        return left.get()

    def free_state(self, theta: Value, wander: Vector | None = None) -> Vector:
        """The state, as if no event had a say. ``wander`` stands in for the standard bridge."""
        algebra = self.algebra
        diffusion = self.equations.diffusion(self.start.t, self.y)
        noise = self.equations.push(diffusion, self._wander(theta) if wander is None else wander)
        root = ir.apply("sqrt", self.step.size)
        return algebra.map(
            lambda y0, y1, x: y0 + (theta * (y1 - y0) + root * x), self.y, self.trial.y, noise
        )

    def states(self) -> Callable[[Value], Vector]:
        return self._output

    def _output(self, theta: Value) -> Vector:
        algebra, kernel = self.algebra, self.member.kernel
        state = algebra.register(self.member.model.n_states)
        state.set(self.y)
        with kernel.when(theta * self.step.size > self.blur()):
            state.set(self.free_state(theta))
            if self.nudge and self.is_allowed:
                share = theta / self.reach
                with kernel.when(self.is_cut):
                    state.set(algebra.combine([1], [self.nudge.get()], share, base=state.get()))
                point = Point(self.direction * self.clock(theta).high, [state.get()])
                with kernel.when(~self.is_allowed(point)):
                    end = self.reached().state(algebra)
                    state.set(algebra.map(lambda y0, y1: y0 + share * (y1 - y0), self.y, end))
        return state.get()


def is_out_of_reach(gap0: Value, gap1: Value, variance: Value) -> Value:
    """Whether no draw can take a bridge to a level, from these distances at its ends.

    It gets there if ``2 gap0 gap1 / variance`` is below an exponential random number.
    """
    return (gap0 > 0) & (gap1 > 0) & (2 * gap0 * gap1 >= LARGEST_EXPONENTIAL * variance)


class Exposure:
    """How the noise moves the rows of a curve: by its gradient times G, for each source."""

    def __init__(self, curve: Curve):
        model, self.curve = curve.member.model, curve
        assert model.noise and isinstance(curve.function, Function)
        self.n_sources = model.noise.n_sources
        self.sizes = (*curve.function.sizes, 1, len(model.noise.entries))
        _, y, _, _, entries = ir.params(self.sizes)
        push = pusher(model.noise, model.mass, model.n_states)
        sources = ir.params([*self.sizes, self.n_sources])[-1]
        ones = {source: {k: ir.const(1, F64)} for k, source in enumerate(sources)}
        columns = gradients(push.inline([entries, sources]), ones)
        seeds = {state: column for state, column in zip(y, columns, strict=True) if column}
        self.loadings = gradients(curve.function.graph(), seeds)

    def _each_row(self, path: Bridge, values: list[Value]) -> Vector:
        noise = Point(path.step.size, [path.diffusion])
        return self.curve.call(Function.of(self.sizes, values), path.inner(path.start), noise)

    def variances(self, path: Bridge) -> Vector:
        """Of each row's increment over the step."""
        size, zero = ir.param(3, 0), ir.const(0, F64)
        squares = [size * sum((x * x for x in row.values()), zero) for row in self.loadings]
        return self._each_row(path, squares)

    def chances(self, path: Bridge, directions: Vector) -> Callable[[Value], Chances]:
        """For how far each row strays upwards, or downwards where its direction is negative.

        Rows that the same sources push the same way share them, so that a path's maximum agrees
        with the levels that it has crossed.
        """
        rows, zero = self.curve.rows, ir.const(0, F64)
        leads = self._each_row(path, [row[min(row)] if row else zero for row in self.loadings])
        names = [zlib.crc32(repr(sorted(row)).encode()) % 2**23 for row in self.loadings]
        topics = rows.pack([ir.const(2 * name, rows.real) for name in names])

        def draw(i: Value) -> Chances:
            upwards = rows.element(leads, i) * rows.element(directions, i) > 0
            topic = rows.element(topics, i) + upwards.cast(rows.real)
            return path.draws.chances(topic.cast(ir.I32).cast(ir.I64))

        return draw

    def steepest(self, path: Bridge, weights: Vector) -> Vector:
        """The change of the state by which the noise most likely moves a weighted sum of rows."""
        member, algebra = path.member, path.algebra
        chosen = ir.params(sizes := (*self.sizes, self.curve.size))[-1]
        sources = [ir.const(0, F64)] * self.n_sources
        for weight, row in zip(chosen, self.loadings, strict=True):
            for k, loading in row.items():
                sources[k] = sources[k] + weight * loading
        args = (
            algebra.pack([path.inner(path.start).t]),
            path.y,
            member.inputs.get(),
            algebra.pack([path.step.size]),
        )
        weights = algebra.adopt(weights, self.curve.rows)
        mix = algebra.call(Function.of(sizes, sources), *args, path.diffusion, weights)
        return path.equations.push(path.diffusion, mix)
