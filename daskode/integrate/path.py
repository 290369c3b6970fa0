"""The solution within one step. ``theta`` runs from 0 at its start to 1 at its end."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from .. import ir
from ..algebra import Algebra, Vector
from ..ir import External, Function, Value
from ..methods import Trial
from .clock import Interval, Time, choose
from .equations import Equations
from .member import Member
from .polynomials import horner, slopes

_ROOT_ERROR = {ir.F32: 2e-6, ir.F64: 1e-12}  # in steps
_INLINED_STATES, _INLINED_COST = 12, 200


class Point(NamedTuple):
    """A time, and the state ``combine(*parts)``, of which a user computes only what it needs."""

    t: Value
    parts: Sequence[Vector]
    combine: Callable[..., Value] | None = None

    @classmethod
    def of(cls, member: Member) -> Point:
        """Where a member is, outside the loop of attempts."""
        return cls(member.now(), [member.y.get()])

    def reader(self, algebra: Algebra) -> Callable[[Any], Value]:
        """Gives an element of the state."""
        combine = self.combine or (lambda y: y)
        return lambda i: combine(*[algebra.element(part, i) for part in self.parts])

    def state(self, algebra: Algebra) -> Vector:
        return algebra.map(self.combine, *self.parts) if self.combine else self.parts[0]


def is_small(function: Function) -> bool:
    """Whether a function of states is cheap enough to be copied to each point where it is read."""
    states = sum(op == "param" and attr[0] in (1, 4) for op, _, _, attr in function.code)
    return max(states, function.n_results) <= _INLINED_STATES and function.cost <= _INLINED_COST


def _few_states(functions: Sequence[Function | External]) -> set[int] | None:
    """The states that some functions read, if there are such and the states are few."""
    small = [f for f in functions if isinstance(f, Function) and is_small(f)]
    read = {attr[1] for f in small for op, _, _, attr in f.code if op == "param" and attr[0] == 1}
    few = max(len(read), len(small)) <= _INLINED_STATES
    return read if few and 0 < len(small) == len(functions) else None


class Path:
    """``taken`` is the part of ``step`` that counts, which ends at ``reach``."""

    def __init__(self, equations: Equations, step: Interval, y: Vector, trial: Trial):
        self.equations, self.member, self.algebra = equations, equations.member, equations.algebra
        self.step, self.y, self.trial = step, y, trial
        self.direction = self.member.direction()
        self.start = Point(self.direction * step.start.high, [y])
        self.end = Point(self.direction * step.end.high, [trial.y])
        self.taken, self.reach = step, ir.const(1, self.member.real)
        self.is_cut = ir.const(False, ir.BOOL)
        self.watched = _few_states(self.member.model.followers)

    def cut(self, theta: Value) -> None:
        """End the step early, where ``theta`` is not above 1."""
        step, self.is_cut, self.reach = self.step, theta <= 1, ir.minimum(theta, 1)
        end = choose(self.is_cut, self.clock(self.reach), step.end)
        self.taken = Interval(step.start, step.size, end, step.last & ~self.is_cut)

    @cached_property
    def dense(self) -> list[Vector]:
        """The coefficients of theta and of its higher powers. The first use builds them."""
        return [self.algebra.computed(d, self.watched) for d in self.trial.dense()]

    def reached(self) -> Point:
        """Where a step that was cut ends."""
        return self.point(self.reach)

    def tangent(self) -> Point:
        """What the time and the state would gain in the step at their first rates."""
        return Point(self.direction * self.step.size, self.dense[:1])

    def pace(self, theta: Value) -> Point:
        """The derivatives of the time and the state by theta."""
        lapse = self.direction * self.step.size
        return Point(lapse, self.dense, lambda *terms: horner(theta, slopes([theta, *terms])))

    def chord(self) -> Point:
        """What they do gain, without the rounding of the state."""
        return Point(self.direction * self.step.size, self.dense, lambda *d: sum(d[1:], d[0]))

    def blur(self) -> Value:
        """How far rounding may have put an output before the end of the step that it is at."""
        end = self.taken.end
        if not self.member.model.events:
            return ir.const(0, self.member.real)
        at_root = 4 * end.resolution + _ROOT_ERROR[self.member.real] * self.step.size
        return ir.select(self.is_cut, at_root, end.resolution)

    def is_sound(self) -> Value:
        equations = self.equations
        if equations.adaptive and not self.trial.dense_gap:  # the error has all of its stages
            return ir.const(True, ir.BOOL)
        sound = self.algebra.all_finite(self.trial.dense()[-1])
        if self.trial.dense_gap and equations.adaptive:
            # Its own stages can meet something, such as a spike, that the step passed over.
            gap = equations.size_of(self.trial.dense_gap(), self.y)
            sound &= gap < 100 * self.member.model.n_states
        return sound

    def clock(self, theta: Value) -> Time:
        return self.step.start.plus(theta * self.step.size)

    def point(self, theta: Value) -> Point:
        t = self.direction * self.clock(theta).high
        return Point(t, [self.y, *self.dense], lambda *terms: horner(theta, terms))

    def states(self) -> Callable[[Value], Vector]:
        """Gives the state at a theta, for outputs. What those share is worked out here."""
        dense = self.dense if self.member.model.followers else self.trial.dense()
        parts = [self.y, *map(self.algebra.computed, dense)]
        return lambda theta: self.algebra.map(lambda *terms: horner(theta, terms), *parts)

    def resolution(self, theta: Value) -> Value:
        """The least change of theta that both it and the clock can show."""
        epsilon = self.equations.epsilon
        floor = self.step.start.resolution / (4 * self.step.size) + epsilon**2
        return ir.fma(theta, 2 * epsilon, floor)
