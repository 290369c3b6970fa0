"""Find where the conditions of events cross zero.

Each condition is on a ``side`` of zero. Just after a root, rounding could put it on either, so it
then has a ``band``: until it has left that, nothing within it is a crossing.

An action that leaves its condition in the band may have turned it back, as a bounce does, or not.
``approach`` is the speed at which it arrived until the next step's slope decides that, and -1 once
it has turned back. If it then sinks through the band without having left it, the events have
accumulated beyond what the numbers can resolve.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from .. import ir
from ..algebra import Vector
from ..ir import Function, Value
from ..problem.events import CROSSING
from ..status import Status
from .curves import Curve, are_linear
from .march import March, Window
from .member import Member
from .path import Path, Point
from .polynomials import Fit, Piece, horner, lower_bound

# A reset to within this many bands of the root, from which the condition heads straight back, is
# taken for the end of an accumulation.
_NEAR = {ir.F32: 4, ir.F64: 1e4}


# Deals with the events that have fired at a point, and says whether one of them ends the step.
Fire = Callable[["Watch", Vector, Point], Value]


class Watch:
    """Conditions that are evaluated together. ``numbers`` are those of their events."""

    def __init__(self, member: Member, numbers: Sequence[int]):
        self.member, self.numbers = member, numbers
        self.events = [member.model.events[number] for number in numbers]
        function = self.events[0].condition
        assert function is not None
        if len(numbers) > 1:
            graphs = [event.condition.graph() for event in self.events]  # type: ignore[union-attr]
            function = Function.of(function.sizes, [value for (value,) in graphs])
        self.curve = Curve(member, function)
        self.rows, self.size, self.real = self.curve.rows, len(numbers), member.real
        # `fresh` is 1 from a firing until the state after its action has been looked at.
        self.side, self.band, self.approach, self.fresh = (
            self.rows.register(self.size, kept=True) for _ in range(4)
        )
        self.directions = self._constants([event.direction for event in self.events])
        self.acts = self._constants([event.action is not None for event in self.events])
        self.has_actions = any(event.action for event in self.events)
        self.tiny = 1e3 * member.tiny

    def _constants(self, numbers: Sequence[float]) -> Vector:
        values = [ir.const(number, self.real) for number in numbers]
        if len({*values}) == 1:
            return self.rows.generate(self.size, lambda i: values[0])
        return self.rows.pack(values)

    def begin(self) -> None:
        for i in self.rows.indices(self.size):
            self.side.put(i, ir.select(self.rows.element(self.directions, i) > 0, -1, 1, self.real))
            for register, x in (self.band, 0), (self.approach, 0), (self.fresh, 1):
                register.put(i, x)

    def is_wanted(self, i: Value) -> Value:
        """Whether a crossing from the present side is in the event's direction."""
        direction = self.rows.element(self.directions, i)
        return direction.eq(0) if direction.is_const(0) else direction * self.side.at(i) <= 0

    def would_fire(self, i: Value) -> Value:
        """Whether a crossing now fires the event.

        An action with a direction guards a side, so it fires on leaving zero that way too.
        """
        guards = self.rows.element(self.acts, i) * self.rows.element(self.directions, i)
        poised = guards.ne(0) & self.approach.at(i).eq(0)
        return self.is_wanted(i) & (self.band.at(i).eq(0) | poised)

    def cross(self, i: Value, crossed: Value, fires: Value, band: Value, speed: Value) -> None:
        """Change sides, unless that is for an action to decide."""
        waits = fires & (self.rows.element(self.acts, i) > 0)
        side, approach = self.side.at(i), ir.select(waits, speed + self.tiny, 0)
        self.side.put(i, ir.select(crossed & ~waits, -side, side))
        self.band.put(i, ir.select(crossed, band + self.tiny, self.band.at(i)))
        self.approach.put(i, ir.select(crossed, approach, self.approach.at(i)))
        self.fresh.put(i, ir.select(waits, 1, self.fresh.at(i)))

    def fail(self, condition: Value, status: Status) -> None:
        """For the rows in a loop over them. The member ends at its next stop."""
        self.rows.accumulate(self.failure, "max", ir.select(condition, -status, 0, self.real))

    def each_row(self, body: Callable[[Value], Value]) -> Vector:
        """The vector of ``body(i)``, which may call ``fail``."""
        self.failure = self.member.kernel.variable(ir.const(0, self.real))
        result = self.rows.generate(self.size, lambda i: body(i).cast(self.real))
        failure = self.failure.get()
        code = -failure.cast(ir.I32).cast(self.member.integer)
        self.member.end_with(failure > 0, code)
        return result

    def at_stop(self, point: Point) -> Vector:
        """Take the sides after the start or an action. Gives 1 for the events that a jump fires."""
        values, noises = self.curve.values(point), self.curve.noise(point)
        goes_on = self.member.time.get().since(self.member.span()[1]) < 0

        def settle(i: Value) -> Value:
            g, noise = self.rows.element(values, i), self.rows.element(noises, i)
            side, band, approach = self.side.at(i), self.band.at(i), self.approach.at(i)
            fresh, height = self.fresh.at(i) > 0, side * g
            self.fail(g.ne(g) & goes_on, Status.NOT_FINITE)
            on = abs(g) <= ir.maximum(band, noise)
            near = (height > 0) & (height <= _NEAR[self.real] * band)
            wider = ir.select(on | near, 2 * ir.maximum(abs(g), band) + noise + self.tiny, 0)
            self.side.put(i, ir.select(fresh & ~on, ir.apply("copysign", 1, g), side))
            self.band.put(i, ir.select(fresh, wider, band))
            turned = ir.select(on, approach, ir.select(near, -1, 0, self.real))
            self.approach.put(i, ir.select(fresh, turned, approach))
            self.fresh.put(i, 0)

            crossed = ~fresh & (height + band <= 0)
            fires = crossed & (self.would_fire(i) | approach.ne(0) & self.is_wanted(i))
            self.cross(i, crossed, fires, 4 * noise, ir.const(0, self.real))
            return fires

        return self.each_row(settle)

    def at_wall(self, point: Point, ahead: Point, lapse: Value, way: ir.Local) -> Vector:
        """Gives 1 for the events with a root before ``ahead``, and raises ``way`` to how far."""
        values, noises = self.curve.values(point), self.curve.noise(point)
        later = self.curve.values(ahead)
        ends = self._constants([event.interrupts for event in self.events])

        moves = self.member.status.get().eq(Status.STEP_TOO_SMALL)
        left = ir.select(moves, 16 * self.curve.epsilon, 2, self.real)  # of the way, and a margin

        def reach(i: Value) -> Value:
            g, noise, g1, end = (self.rows.element(x, i) for x in (values, noises, later, ends))
            fires = (self.side.at(i) * g1 <= 4 * noise) & self.band.at(i).eq(0) & (end > 0)
            fires &= self.is_wanted(i)
            self.cross(i, fires, fires, 4 * noise + left * abs(g), abs(g1 - g) / lapse)
            self.rows.accumulate(way, "max", ir.select(fires, ir.minimum(g / (g - g1), 1), 0))
            return fires

        return self.each_row(reach)

    def may_cross(self, path: Path) -> Value:
        if not self.curve.linear:
            return ir.const(True, ir.BOOL)

        def doubt(side: Value, band: Value, *terms: Value) -> Value:
            return (~(lower_bound([side * x for x in terms]) > 0) | (band > 0)).cast(self.real)

        terms = self.curve.polynomial(path)
        return self.rows.fold("max", doubt, self.side.get(), self.band.get(), *terms) > 0

    def _piece(self, fit: Fit, i: Value) -> Piece:
        """Turned so that its side is up."""
        return fit.piece(i).shifted(self.side.at(i))

    def enter_step(self, path: Path, variances: Vector | None = None) -> None:
        """Decide whether an action that left its condition in the band has turned it back.

        A condition with a variance has no slope to tell that by.
        """
        if not self.has_actions:
            return
        rows = self.rows
        undecided = rows.fold("max", lambda x: ir.maximum(x, 0), self.approach.get()) > 0
        with self.member.kernel.when(undecided):
            slopes, gains = (
                self.curve.change(path.start, x) for x in (path.tangent(), path.chord())
            )
            for i in rows.indices(self.size):
                side, approach = self.side.at(i), self.approach.at(i)
                slope, gain = side * rows.element(slopes, i), side * rows.element(gains, i)
                least = math.sqrt(self.curve.epsilon) * approach * path.step.size
                decides = approach > 0
                decides &= variances is None or rows.element(variances, i).eq(0)
                passes = decides & (slope < -least)
                # One that is held at zero for a step may later leave it either way.
                turned = ir.select(~passes & ((slope > least) | (gain < 0)), -1, 0, self.real)
                self.side.put(i, ir.select(passes, -side, side))
                self.approach.put(i, ir.select(decides, turned, approach))

    def arrive(self, fit: Fit) -> Vector:
        """Take in the values at a window's start. Gives 1 for the conditions that have crossed."""

        def look(i: Value) -> Value:
            height, band = self._piece(fit, i).terms[0], self.band.at(i)
            self.band.put(i, ir.select(height > band, 0, band))
            return (~(height + band > 0)).cast(self.real)

        return self.rows.generate(self.size, look)

    def pass_roots(self, path: Path, window: Window, fit: Fit, crossed: Vector) -> Vector:
        """Gives 1 for the events that fire at a window's start."""
        noises = self.curve.noise(path.point(window.start))
        whole = self.curve.polynomial(path)[1:] if self.curve.linear else fit.terms[1:]

        def settle(i: Value) -> Value:
            height, slope, *_ = self._piece(fit, i).terms
            has_crossed, armed = self.rows.element(crossed, i) > 0, self.band.at(i).eq(0)
            self.fail(has_crossed & ~armed & self.approach.at(i).ne(0), Status.ZENO)
            self.fail(height.ne(height), Status.NOT_FINITE)
            fires = has_crossed & self.would_fire(i) & height.eq(height)
            rate = ir.maximum(abs(slope) / window.size, 0)
            scale = sum(abs(self.rows.element(term, i)) for term in whole)
            band = 16 * (window.resolution * rate + self.curve.epsilon * ir.maximum(scale, 0))
            # How far it has overshot counts too, unless that was by a jump.
            noise = self.rows.element(noises, i)
            overshoot = 64 * (noise + ir.select(window.may_have_jumped, 0, abs(slope)))
            band += 4 * noise + ir.minimum(overshoot, 2 * abs(height))
            self.cross(i, has_crossed, fires, band, rate / path.step.size)
            return fires

        return self.each_row(settle)

    def limit(self, window: Window, fit: Fit) -> Vector:
        """Keep the next window from starting beyond a root. Gives each row's own hop."""

        def hop(i: Value) -> Value:
            piece, band = self._piece(fit, i), self.band.at(i)
            slope, bend = piece.terms[1] - piece.slack, sum(map(abs, piece.terms[2:]))
            # One that is sure to leave its band has its next root at zero, not below the band.
            leaves = (slope > 8 * band) & (slope * slope > 16 * band * bend)
            own = piece.shifted(1, ir.select(leaves, 0, band)).hop(ir.select(leaves, 2 * band, 0))
            window.limit(self.rows, own)
            return own

        return self.rows.generate(self.size, hop)

    def leave(self, window: Window, fit: Fit, hops: Vector) -> None:
        """Notice the conditions that leave their band on the way to the next window."""
        for i in self.rows.indices(self.size):
            x, band = ir.minimum(self.rows.element(hops, i) / 2, window.passed()), self.band.at(i)
            self.band.put(i, ir.select(horner(x, self._piece(fit, i).terms) > band, 0, band))


def _watches(member: Member) -> list[Watch]:
    """One for the linear conditions, one for the other traced ones, and one for each other."""
    groups: dict[object, list[int]] = {}
    for number, event in enumerate(member.model.events):
        if event.kind == CROSSING and (condition := event.condition):
            key = are_linear(condition) if isinstance(condition, Function) else condition
            groups.setdefault(key, []).append(number)
    return [Watch(member, numbers) for numbers in groups.values()]


class Search:
    """Looks for crossings on the interpolant, in the order of their times."""

    def __init__(self, member: Member):
        self.member, self.kernel, self.watches = member, member.kernel, _watches(member)
        self.march = March(member, [watch.curve for watch in self.watches])

    def begin(self) -> None:
        self.march.begin()
        for watch in self.watches:
            watch.begin()

    def run(self, path: Path, accepted: Value, fire: Fire) -> Value:
        """The theta at which the step must end, or infinity."""
        kernel, member = self.kernel, self.member
        cut = kernel.variable(ir.const(math.inf, member.real))
        doubt = ir.const(False, ir.BOOL)
        for watch in self.watches:
            doubt |= watch.may_cross(path)
        with kernel.when(accepted & doubt):
            for watch in self.watches:
                watch.enter_step(path)
            with self.march.through(path) as window:
                fits = [curve.fit(path, window.start, window.size) for curve in window.curves]
                for watch, fit in zip(self.watches, fits, strict=True):
                    crossed = watch.arrive(fit)
                    with kernel.when(watch.rows.largest(crossed) > 0):
                        fired = watch.pass_roots(path, window, fit, crossed)
                        ends = fire(watch, fired, path.point(window.start))
                        ends |= member.status.get().ne(0)
                        cut.set(ir.select(ends, window.start, cut.get()))
                        window.widen.set(True)
                kernel.exit_unless(cut.get() > 1)
                hops = [w.limit(window, fit) for w, fit in zip(self.watches, fits, strict=True)]
                for watch, fit, own in zip(self.watches, fits, hops, strict=True):
                    watch.leave(window, fit, own)
        return cut.get()
