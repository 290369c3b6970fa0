"""Find where the conditions of events cross zero on a stochastic path.

Between the ends of a step a condition is taken for a Brownian bridge. Whether it touches zero, and
when it first does, are drawn from their exact laws. To look at the ends alone would make passage
times late by an amount of the order of the root of the step.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from .. import ir
from ..algebra import Vector
from ..ir import Value
from ..problem.events import CROSSING
from ..status import Status
from .bridge import Bridge, Exposure, is_out_of_reach
from .crossings import Fire, Watch
from .member import Member
from .noise import Chances
from .path import Point

_NEWTON_STEPS, _TRIES = 20, 30


def _soonness(start: Value, end: Value, variance: Value, chances: Chances) -> Value:
    """1 / theta at the first touch of a bridge that has one, from its distances at the ends.

    theta / (1 - theta) is inverse Gaussian, and is drawn as Michael, Schucany and Haas (1976) do.
    """
    q = variance * chances.normal * chances.normal / (2 * start)
    d = end + q + ir.apply("sqrt", q * (q + 2 * end))
    early = chances.uniform * (d + end) <= d
    return 1 + ir.select(early, d, end * (end / d)) / start


class PassageSearch:
    def __init__(self, member: Member):
        self.member, self.kernel, self.algebra = member, member.kernel, member.algebra
        numbers = [i for i, event in enumerate(member.model.events) if event.kind == CROSSING]
        self.watch = Watch(member, numbers)
        self.watches, self.curve, self.rows = [self.watch], self.watch.curve, self.watch.rows
        self.exposure, self.begin = Exposure(self.curve), self.watch.begin

    def run(self, path: Bridge, accepted: Value, fire: Fire) -> Value:
        """The theta at which the step must end, or infinity."""
        kernel, watch, rows, n = self.kernel, self.watch, self.rows, self.member.model.n_states
        path.hit, path.nudge = self.algebra.register(n), self.algebra.register(n)
        path.is_allowed = self._guard()
        cut = kernel.variable(ir.const(math.inf, rows.real))
        ends = [self.curve.values(path.inner(point)) for point in (path.start, path.end)]
        variances = self.exposure.variances(path)

        def doubt(side: Value, band: Value, g0: Value, g1: Value, variance: Value) -> Value:
            return (~is_out_of_reach(side * g0, side * g1, variance) | (band > 0)).cast(rows.real)

        near = rows.fold("max", doubt, watch.side.get(), watch.band.get(), *ends, variances) > 0
        with kernel.when(accepted & near):
            watch.enter_step(path, variances)
            pending = rows.register(watch.size)
            pending.set(self._touches(path, ends, variances))
            with kernel.loop():
                soonest = rows.largest(pending.get())
                kernel.exit_unless(soonest > 0)
                chosen = rows.map(lambda x: x.eq(soonest).cast(rows.real), pending.get())
                pending.set(rows.map(lambda x: ir.select(x.eq(soonest), 0, x), pending.get()))
                point = self._touch(path, 1 / soonest, chosen, ends, variances)
                cut.set(ir.select(fire(watch, chosen, point), 1 / soonest, math.inf))
                kernel.exit_unless(cut.get() > 1)
            with kernel.when(cut.get() > 1, likely=True):
                for i in rows.indices(watch.size):
                    g, band = rows.element(ends[1], i), watch.band.at(i)
                    clear = abs(g) > band
                    watch.side.put(
                        i, ir.select(clear, ir.apply("copysign", 1, g), watch.side.at(i))
                    )
                    watch.band.put(i, ir.select(clear, 0, band))
        return cut.get()

    def _touches(self, path: Bridge, ends: list[Vector], variances: Vector) -> Vector:
        """The soonness of each event that fires in the step, and else 0."""
        watch, rows = self.watch, self.rows
        chances = self.exposure.chances(path, rows.combine([-1], [watch.side.get()]))

        def touch(i: Value) -> Value:
            side, band, approach = watch.side.at(i), watch.band.at(i), watch.approach.at(i)
            start, end = (side * rows.element(x, i) for x in ends)
            variance, drawn = rows.element(variances, i), chances(i)
            watch.fail(end.ne(end), Status.NOT_FINITE)
            touches = (end <= 0) | (2 * start * end < variance * drawn.exponential)
            fires = touches & band.eq(0) & watch.is_wanted(i)
            soonness = _soonness(ir.maximum(start, watch.tiny), abs(end), variance, drawn)
            # From zero itself, noise crosses it at once. So an action that left the condition
            # there acts again if the step ends beyond, and can reflect the path. One without noise
            # of its own, such as a position, is held back at the start.
            sunk, quiet = (band > 0) & (end + band <= 0), variance.eq(0)
            again = sunk & (approach.ne(0) & ~quiet | watch.would_fire(i))
            held = ir.select(sunk & quiet & (approach < 0), 1 / watch.tiny, again.cast(rows.real))
            return ir.select(fires, ir.maximum(soonness, 1), held)

        return watch.each_row(touch)

    def _touch(
        self, path: Bridge, theta: Value, chosen: Vector, ends: list[Vector], variances: Vector
    ) -> Point:
        """Draw the state, given that the chosen conditions are zero, and note the crossing."""
        algebra, rows, watch, hit = self.algebra, self.rows, self.watch, path.hit
        assert hit and path.nudge

        def weight(x: Value, side: Value, band: Value, g0: Value) -> Value:
            """One that starts beyond zero has jumped there, and has no root to be put on."""
            return ir.select(band.eq(0) & (side * g0 > 0), x * side, 0)

        weights = rows.map(weight, chosen, watch.side.get(), watch.band.get(), ends[0])
        t, free = path.direction * path.clock(theta).high, path.free_state(theta)
        point = path.inner(Point(t, [free]))
        self._draw(path, theta, point, weights, (chosen, ends[0], variances))
        path.nudge.set(algebra.combine([-1], [free], base=hit.get()))
        point = Point(point.t, [hit.get()])
        values, noises = self.curve.values(point), self.curve.noise(point)
        rates = self._rates(path, point)
        for i in rows.indices(watch.size):
            g, noise, g0, g1, weighs, variance = (
                rows.element(x, i) for x in (values, noises, *ends, weights, variances)
            )
            on_root = weighs.ne(0) | variance.eq(0) & (watch.band.at(i) > 0)
            band = ir.select(on_root, 2 * abs(g) + 16 * self.curve.epsilon * abs(g1 - g0), 0)
            fires, speed = rows.element(chosen, i) > 0, abs(g1 - g0) / path.step.size
            if rates is not None:
                # Noise may have turned it already, and then a bounce would seem to let it pass.
                recedes = variance.eq(0) & (watch.side.at(i) * rows.element(rates, i) > 0)
                speed = ir.select(recedes, -1, speed)
            watch.cross(i, fires, fires, 4 * noise + band, speed)
        return Point(t, [hit.get()])

    def _rates(self, path: Bridge, point: Point) -> Vector | None:
        """How the drift moves the conditions, if an action guards one that has no noise."""
        pairs = zip(self.watch.events, self.exposure.loadings, strict=True)
        if not any(event.action and not loadings for event, loadings in pairs):
            return None
        slope, direction = path.equations.slope(point.t, point.parts[0]), path.direction
        return self.curve.change(point, Point(direction, [slope], lambda x: direction * x))

    def _draw(
        self, path: Bridge, theta: Value, free: Point, weights: Vector, others: tuple[Vector, ...]
    ) -> None:
        """Set the state of a hit. It is drawn again as often as another condition would have
        touched zero on the way there, which is known not to have happened.
        """
        kernel, algebra, rows = self.kernel, self.algebra, self.rows
        watch, hit = self.watch, path.hit
        assert hit

        def place() -> None:
            push = self._onto_root(path, Point(free.t, [hit.get()]), weights)
            hit.set(algebra.combine([1], [push], base=hit.get()))

        def risk(i: Value) -> Value:
            chosen, g0, variance, g = (rows.element(x, i) for x in (*others, values))
            armed = chosen.eq(0) & watch.band.at(i).eq(0) & watch.is_wanted(i) & (variance > 0)
            chance = ir.apply("exp", ir.minimum(-2 * g0 * g / (theta * variance), 0))
            return ir.select(armed, chance, 0)

        hit.set(free.parts[0])
        if watch.size == 1 or not any(event.interrupts for event in watch.events):
            return place()
        tries = kernel.variable(ir.const(0, ir.I64))
        with kernel.loop():
            place()
            values = self.curve.values(Point(free.t, [hit.get()]))
            normals, uniform = path.draws.retry(tries.get())
            likeliest = rows.largest(rows.generate(watch.size, risk))
            tries.set(tries.get() + 1)
            kernel.exit_unless((uniform <= likeliest) & (tries.get() < _TRIES))
            spread = ir.apply("sqrt", theta * (1 - theta))
            hit.set(path.free_state(theta, algebra.combine([1], [normals], spread)))

    def _onto_root(self, path: Bridge, point: Point, weights: Vector) -> Vector:
        """What brings a weighted sum of the conditions to zero, by Newton's method with damping.

        That is the likeliest push of the noise or, where that has no hold, a move along the chord.
        """
        kernel, algebra, real = self.kernel, self.algebra, self.rows.real
        push = self.exposure.steepest(path, weights)
        noisy = algebra.fold("max", abs, push) > 0
        way = algebra.map(
            lambda x, y0, y1: ir.select(noisy, x, y1 - y0), push, path.y, path.trial.y
        )

        def weighted(values: Vector) -> Value:
            return self.rows.fold("add", lambda w, x: ir.select(w.eq(0), 0, w * x), weights, values)

        distance, step, best, left = (
            kernel.variable(ir.const(x, real)) for x in (0, 0, math.inf, _NEWTON_STEPS)
        )
        with kernel.loop():
            tried = distance.get() + step.get()
            moved = Point(point.t, [*point.parts, way], lambda y, x: y + tried * x)
            height = weighted(self.curve.values(moved))
            newton = -height / weighted(self.curve.change(moved, Point(0 * point.t, [way])))
            better = abs(height) < best.get()
            distance.set(ir.select(better, tried, distance.get()))
            best.set(ir.select(better, abs(height), best.get()))
            step.set(
                size := ir.select(
                    better, ir.select(ir.is_finite(newton), newton, 0), step.get() / 2
                )
            )
            left.set(left.get() - 1)
            small = abs(size) <= 16 * self.curve.epsilon * abs(tried)
            kernel.exit_unless(~small & (left.get() > 0) & (not self.curve.linear))
        return algebra.combine([1], [way], distance.get() + step.get() * self.curve.linear)

    def _guard(self) -> Callable[[Point], Value]:
        """Tells whether a state is short of all roots that would end the step that begins."""
        watch, rows = self.watch, self.rows
        ends = rows.pack([ir.const(event.interrupts, rows.real) for event in watch.events])

        def barrier(i: Value) -> Value:
            holds = watch.is_wanted(i) & (watch.band.at(i).eq(0) | watch.approach.at(i).ne(0))
            return ir.select(holds, rows.element(ends, i) * watch.side.at(i), 0)

        sides = rows.generate(watch.size, barrier)

        def is_allowed(point: Point) -> Value:
            values = self.curve.values(point)
            return rows.fold("max", lambda side, g: (side * g < 0).cast(g.type), sides, values) <= 0

        return is_allowed
