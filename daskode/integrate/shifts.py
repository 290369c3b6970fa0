"""Carry tangents through the stops whose times move with the inputs.

With ``τ'`` the derivative of a stop's time and ``v`` the velocity, a tangent gains ``v τ'`` on
arriving, passes through any action, and loses the new ``v τ'`` on leaving. A stop with several
causes is passed once for each, as each has its own ``τ'``.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from .. import ir
from ..algebra import Register, Vector
from ..algebra.dense_lu import DenseLU
from ..ir import Value
from .constraints import constraint_columns
from .equations import Equations
from .events import Events
from .linear import Jacobian
from .matrices import divider, multiplier
from .member import Member
from .stops import Stops


def velocity(equations: Equations, t: Value, y: Vector) -> Vector:
    """``y'`` of the base, also where a mass matrix keeps that from being the right side."""
    base, algebra = equations.of_base(), equations.algebra
    slope, mass = base.slope(t, y), base.functions.mass
    if mass is None or not mass.singular:
        return slope if mass is None else base.call(divider(mass), slope)
    # The constraints hold at all times, so their derivative is zero.
    jacobian = Jacobian(base, t, y, slope, ir.const(math.inf, algebra.real))
    side = base.call(multiplier(np.diag(mass.row_scales)), slope)
    if (drift := jacobian.time_derivative()) is not None:
        side = algebra.combine([1], [base.call(multiplier(mass.projector), drift)], base=side)
    return DenseLU(algebra, algebra.size(y), constraint_columns(base, jacobian)).solve(side)


class Shifts:
    def __init__(self, member: Member, stops: Stops, events: Events | None):
        assert member.model.tangents
        self.member, self.kernel, self.algebra = member, member.kernel, member.algebra
        self.tangents, self.stops, self.events = member.model.tangents, stops, events
        self.count, self.base = self.tangents.count, self.tangents.base
        self.first = member.model.inputs.n_columns  # of the shifts among the inputs
        # The shift of the last cause at this stop, which an event that it sets off shares.
        self.last = self.algebra.register(self.count, kept=True)
        self.epsilon, self.tiny = member.epsilon, member.tiny

    def _unit(self, chosen: int | None) -> Vector:
        return self.algebra.generate(
            self.count, lambda j: j.eq(-1 if chosen is None else chosen).cast(self.member.real)
        )

    def _set(self, shifts: Vector) -> None:
        for j in self.algebra.indices(self.count):
            self.member.inputs.put(j + self.first, self.algebra.element(shifts, j))

    def _get(self) -> Vector:
        return self.algebra.generate(self.count, lambda j: self.member.inputs.at(j + self.first))

    def _move(self, sign: int, speed: Callable[[], Vector]) -> None:
        """Add ``sign v τ'`` to the tangents. Where ``τ'`` is zero, ``v`` may be anything."""
        algebra, y, shifts = self.algebra, self.member.y, self._get()
        with self.kernel.when(algebra.fold("add", abs, shifts).ne(0)):
            v = speed()
            for i in algebra.indices(self.base * self.count):
                shift = algebra.element(shifts, i / self.base)
                gain = ir.select(shift.eq(0), 0, sign * shift * algebra.element(v, i % self.base))
                y.put(i + self.base, y.at(i + self.base) + gain)

    def _here(self, equations: Equations) -> Vector:
        return velocity(equations, self.member.now(), self.member.base(self.member.y.get()))

    def begin(self) -> None:
        self._set(shifts := self._unit(self.tangents.ends[0]))
        self.last.set(shifts)

    def arrive(self, equations: Equations) -> tuple[Callable[[int], Value], Value]:
        """Shift for the next cause of a stop.

        Gives whether an event may fire for it, by its number, and whether switches remain to flip.
        """
        kernel, real = self.kernel, self.member.real
        speed = self.algebra.register(self.base)
        speed.set(self._here(equations))
        by_event = more = ir.const(False, ir.BOOL)
        joins: dict[int, Value] = {}
        if self.events:
            by_event, by_crossing = self.events.is_due(), self.events.is_due(crossing=True)
            if self.events.search:
                joins = self._at_crossing(equations, speed, by_crossing)
        if adopt := self.tangents.adopt:
            remains = kernel.variable(ir.const(True, ir.BOOL))
            with kernel.when(~by_event):
                algebra, size = self.algebra, adopt.sizes[-1]
                when = algebra.pack([self.member.now(), ir.const(self.epsilon, real)])
                args = when, algebra.pack([]), self.member.inputs.get(), self.stops.modes.get()
                found = algebra.call(adopt, *args, self.stops.settled())
                self.stops.modes.set(algebra.part(found, 0, size))
                self._set(algebra.part(found, size, self.count))
                remains.set(algebra.element(found, size + self.count) > 0)
            more = remains.get()
        self._move(1, speed.get)
        self.last.set(self._get())
        return (lambda number: joins[number] if number in joins else ~by_crossing), more

    def _at_crossing(self, equations: Equations, speed: Register, due: Value) -> dict[int, Value]:
        """Shift to the root of the first event that is due. Gives which events share its time."""
        assert self.events
        kernel, algebra, member, events = self.kernel, self.algebra, self.member, self.events
        probes = {number: probe for number, probe in enumerate(self.tangents.probes) if probe}
        joins = {number: kernel.variable(ir.const(False, ir.BOOL)) for number in probes}
        with kernel.when(due):
            lead = algebra.register(self.base + 3 + self.count)
            led, seen, hidden = (kernel.variable(ir.const(False, ir.BOOL)) for _ in range(3))
            readings = {}
            for number, probe in probes.items():
                readings[number] = algebra.register(probe.n_results)
                with kernel.when(events.due.get(ir.const(number, ir.I64)) > 0):
                    reading = member.call(probe, member.now(), member.y.get())
                    readings[number].set(reading)
                    with kernel.when(~led.get() & self._is_on_root(reading, speed.get())):
                        lead.set(reading)
                        led.set(True)
                    (seen if events.events[number].name else hidden).set(True)
            # One that a jump has set off has the time of that. Without any, its time is unknown.
            self._set(algebra.map(lambda x: ir.select(seen.get(), x, 0), self.last.get()))
            with kernel.when(led.get()):
                self._cross(equations, lead.get(), speed, hidden.get())
            for number, reading in readings.items():
                with kernel.when(events.due.get(ir.const(number, ir.I64)) > 0):
                    own, shifts = self._timing(reading.get(), speed.get()), self._get()
                    gap = algebra.fold("add", lambda a, b: abs(a - b), own, shifts)
                    apart = gap > math.sqrt(self.epsilon) * algebra.fold("add", abs, shifts)
                    joins[number].set(
                        ~(apart & led.get() & self._is_on_root(reading.get(), speed.get()))
                    )
        return {number: variable.get() for number, variable in joins.items()}

    def _rate(self, reading: Vector, speed: Vector) -> Value:
        normal = self.algebra.part(reading, 0, self.base)
        by_time = self.algebra.element(reading, self.base + 2)
        return (
            self.algebra.fold("add", lambda n, v: ir.select(n.eq(0), 0, n * v), normal, speed)
            + by_time
        )

    def _is_on_root(self, reading: Vector, speed: Vector) -> Value:
        g, rounding = (self.algebra.element(reading, self.base + i) for i in (0, 1))
        start, end = self.member.span()
        lapse = ir.maximum(end.since(start), abs(self.member.now()))
        # Beyond the root the state may be at rest. The slope is still that of the step before.
        before = self.member.base(self.member.slope.get())
        rate = ir.maximum(*(abs(self._rate(reading, v)) for v in (speed, before)))
        rate = ir.maximum(rate, 0)
        return abs(g) <= self.epsilon**0.7 * (rounding + rate * lapse) + math.sqrt(self.tiny)

    def _timing(self, reading: Vector, speed: Vector) -> Vector:
        rate, changes = (
            self._rate(reading, speed),
            self.algebra.part(reading, self.base + 3, self.count),
        )
        return self.algebra.map(lambda x: ir.select(x.eq(0), 0, -x / rate), changes)

    def _cross(self, equations: Equations, reading: Vector, speed: Register, hidden: Value) -> None:
        """Take the velocity from just before a root, as the right side may jump there.

        If it can, the state is then put just beyond the root.
        """
        algebra, member = self.algebra, self.member
        y, normal = member.base(member.y.get()), algebra.part(reading, 0, self.base)
        g, rounding = (algebra.element(reading, self.base + i) for i in (0, 1))
        margin = abs(g) + 4 * self.epsilon * rounding + 1e3 * self.tiny
        square = algebra.fold("add", lambda x: x * x, normal)
        per_square = ir.select(square > 0, 1 / square, 0)
        sides = [
            algebra.combine([1], [normal], (k * margin - g) * per_square, base=y) for k in (-1, 1)
        ]
        speeds = [velocity(equations, member.now(), side) for side in sides]
        below, above = (member.direction() * self._rate(reading, v) for v in speeds)
        rises = (below > 0) | ~(above < 0) & below.eq(below)
        speed.set(algebra.map(lambda a, b: ir.select(rises, a, b), *speeds))
        # Where both sides lead into the root, the state slides along it, which is not followed.
        slides = (below > 0) & (above < 0)
        self._set(
            algebra.map(
                lambda x: ir.select(slides, math.nan, x), self._timing(reading, speed.get())
            )
        )
        with self.kernel.when(hidden):
            for i in algebra.indices(self.base):
                low, high = (algebra.element(side, i) for side in sides)
                member.y.put(i, ir.select(rises, high, low))

    def leave(self, equations: Equations) -> None:
        self._move(-1, lambda: self._here(equations))
        self._set(self._unit(None))

    def forget(self) -> None:
        """For a member that has left its stop."""
        self.last.set(self.algebra.full(self.count, math.nan))

    def reach_end(self, equations: Equations) -> None:
        if self.tangents.ends[1] is not None:
            with self.kernel.when(self.member.status.get().eq(0)):
                self._set(self._unit(self.tangents.ends[1]))
                self._move(1, lambda: self._here(equations))

    def summarise(self) -> None:
        """Record the derivatives of the last time, and of the integrals over time."""
        algebra, member, summary = self.algebra, self.member, self.tangents.summary
        if summary.n_results:
            with self.kernel.when(member.status.get() >= 0, likely=True):
                elapsed = member.direction() * member.elapsed()
                times = algebra.pack([member.now(), elapsed])
                rows = algebra.call(summary, times, member.y.get(), member.inputs.get())
                member.record_all("t_final_sens", rows)
