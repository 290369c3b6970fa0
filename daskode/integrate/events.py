"""Fire a member's events, and keep their record.

An event that changes nothing is recorded where it is found. Any other ends the step and becomes
*due*. It fires at the stop that follows, where events go in the order of their list.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import ir
from ..algebra import Algebra, Looped, Unrolled, Vector
from ..ir import Value
from ..problem.events import AT, CROSSING, WHEN
from ..status import Status
from .clock import Timeline, TimeVariable
from .crossings import Search, Watch
from .curves import Curve, rows_for
from .member import DONE, STOPPED, Member
from .passages import PassageSearch
from .path import Path, Point

_REPEATS = 100  # rounds of firings at one instant, beyond one for each event


class _Column:
    """An integer for each event. Those of few events are variables, and those of many an array."""

    def __init__(self, rows: Algebra, type: str, size: int):
        kernel = rows.kernel
        self.array = kernel.local(type, size, kept=True) if isinstance(rows, Looped) else None
        self.variables = [] if self.array else [kernel.local(type, kept=True) for _ in range(size)]

    def get(self, number: Value) -> Value:
        return self.array.get(number) if self.array else self.variables[number.attr].get()

    def set(self, number: Value, value: Value | int) -> None:
        if self.array:
            return self.array.set(value, number)
        self.variables[number.attr].set(value)


class Events:
    """Its work on many events is in loops over them, so that it compiles quickly."""

    def __init__(self, member: Member):
        self.member, self.kernel, self.algebra = member, member.kernel, member.algebra
        self.events, self.setting = member.model.events, member.recipe.setting
        kernel, kinds, self.size = self.kernel, {e.kind for e in self.events}, len(self.events)
        self.rows = rows_for(kernel, self.size)
        self.counts, self.due = (_Column(self.rows, member.integer, self.size) for _ in range(2))
        first_rows = member.model.first_rows
        self.traits = {
            name: self._constants([int(trait(event)) for event in self.events])
            for name, trait in {
                "keep": lambda event: event.keep,
                "terminal": lambda event: event.terminal,
                "interrupts": lambda event: event.interrupts,
                "crosses": lambda event: event.kind == CROSSING,
                "t": lambda event: first_rows.get(f"{event.name}_t", 0),
                "t_sens": lambda event: first_rows.get(f"{event.name}_t_sens", 0),
            }.items()
        }
        keys = [event.action and event.action.digest for event in self.events]
        self.first_alike = [*map(keys.index, keys)]  # equal actions share their code
        self.traits["action"] = self._constants(self.first_alike)
        self.search: Any = None
        self.schedule = None
        if CROSSING in kinds:
            self.search = PassageSearch(member) if member.model.noise else Search(member)
            self.numbers = {watch: self._constants(watch.numbers) for watch in self.search.watches}
            self.last, self.repeats = TimeVariable(kernel), kernel.local(member.integer, kept=True)
        if AT in kinds:
            self.schedule = Timeline(kernel, "schedule", self.setting("n_scheduled"), width=3)

    def _constants(self, numbers: Sequence[int]) -> Callable[[Value], Value]:
        """Gives one of them by its position, which is known now unless the events are many."""
        if len({*numbers}) == 1 or isinstance(self.rows, Unrolled):
            return lambda i: ir.const(numbers[i.attr or 0], ir.I64)
        array = self.kernel.local(ir.I64, len(numbers), shared=True)
        for i, number in enumerate(numbers):
            array.set(number, i)
        return array.get

    def begin(self) -> None:
        member = self.member
        for number in self.rows.repeats(self.size):
            self.counts.set(number, 0)
            self.due.set(number, 0)
        if self.search:
            self.search.begin()
            self.last.set(member.time.get())
            self.repeats.set(0)
        if self.schedule:
            self.schedule.rewind(member.direction())
            with self.kernel.loop():
                early = self.schedule.upcoming.get().since(member.time.get()) < -member.slack()
                self.kernel.exit_unless(early)
                self.schedule.advance(member.direction())

    def _record(self, number: Value, t: Value, y: Vector) -> None:
        member, model, algebra = self.member, self.member.model, self.algebra
        count, keep = self.counts.get(number), self.traits["keep"](number)
        if not keep.is_const(0):
            with self.kernel.when((hit := count.cast(ir.I64)) < keep):
                self._write(self.traits["t"](number), keep, hit, 1, algebra.pack([t]), y)
                if model.tangents and not model.tangents.summed:
                    width, rows = model.tangents.count, member.call(model.tangents.hit, t, y)
                    states = algebra.part(rows, width, algebra.size(rows) - width)
                    self._write(self.traits["t_sens"](number), keep, hit, width, rows, states)
        self.counts.set(number, count + 1)

    def _write(
        self, first: Value, keep: Value, hit: Value, width: int, t: Vector, y: Vector
    ) -> None:
        """With ``width`` numbers for the time and each state. A variable's hits lie together."""
        member, algebra, states = self.member, self.algebra, self.member.model.states
        size = states[0].size * width
        for i in algebra.indices(width):
            member.record(hit * width + (i + first), algebra.element(t, i))
        for i in algebra.indices(min(size * len(states), algebra.size(y))):
            row = first + keep * width + i / size * (keep * size) + i % size
            member.record(hit * size + row, algebra.element(y, i))

    def _make_due(self, watch: Watch, fired: Vector, within: Point | None = None) -> Value:
        """``within`` is where they fired, if that is in a step. Gives whether any is now due."""
        kernel = self.kernel
        some = kernel.variable(ir.const(False, ir.BOOL))
        for row in watch.rows.repeats(watch.size):
            number, fires = self.numbers[watch](row), watch.rows.element(fired, row) > 0
            waits = self.traits["interrupts"](number).ne(0) | (within is None)
            if not waits.is_const(False):
                self.due.set(number, ir.select(fires & waits, 1, self.due.get(number)))
                some.set(some.get() | fires & waits)
            if within and not waits.is_const(True):
                with kernel.when(fires & ~waits):
                    self._record(number, within.t, within.state(self.algebra))
        return some.get()

    def during(self, path: Path, accepted: Value) -> Value:
        """Cut a step at the first root that interrupts it. Gives whether an event is due."""
        if self.search:
            path.cut(self.search.run(path, accepted, self._make_due))
        due = path.is_cut
        whole = accepted & ~due
        for number, event in zip(
            Unrolled(self.kernel).repeats(self.size), self.events, strict=True
        ):
            if event.kind == WHEN and event.condition:
                curve = Curve(self.member, event.condition)
                value = curve.rows.element(curve.values(path.end, finite=False), 0)
                with self.kernel.when(whole & value.ne(value)):
                    self.member.status.set(Status.NOT_FINITE)
                holds = whole & (abs(value) > 0)
                with self.kernel.when(holds):
                    if event.interrupts:
                        self.due.set(number, 1)
                    else:
                        self._record(number, path.end.t, path.trial.y)
                due |= holds & event.interrupts
        return due

    def _is_scheduled(self) -> Value:
        """Whether the next of the set times has come. The ends of the span have some slack."""
        assert self.schedule
        member = self.member
        now, (start, end) = member.time.get(), member.span()
        at_an_end = (now.since(start) <= 0) | (now.since(end) >= 0)
        reach = ir.select(at_an_end, member.slack(), now.resolution)
        return self.schedule.upcoming.get().since(now) <= reach

    def read_schedule(self) -> None:
        """At a stop, make the events due whose set times have come."""
        member, kernel = self.member, self.kernel
        if self.schedule:
            with kernel.loop():
                kernel.exit_unless(self._is_scheduled())
                tag = self.schedule.tag()
                for number in self.rows.repeats(self.size):
                    comes = tag.eq(number.cast(member.real)).cast(member.integer)
                    self.due.set(number, self.due.get(number) + comes)
                self.schedule.advance(member.direction())

    def fire(self, may_fire: Callable[[int], Value] | None) -> None:
        """At a stop, fire each event that is due and ``may_fire``, once."""
        member, kernel = self.member, self.kernel
        now = member.time.get()
        if self.search:
            with kernel.when(self.is_due(crossing=True), likely=True):
                same = now.since(self.last.get()) <= 16 * now.resolution
                self.repeats.set(repeats := ir.select(same, self.repeats.get() + 1, 0))
                self.last.set(now)
                endless = repeats > _REPEATS + len(self.events)
                member.end_with(endless, Status.ZENO)
        t = member.direction() * now.high
        allowed = may_fire and self.rows.pack(
            [may_fire(i).cast(member.real) for i in range(self.size)]
        )
        for number in self.rows.repeats(self.size):
            fires = (self.due.get(number) > 0) & (member.status.get() >= 0)
            with kernel.when(fires & (self.rows.element(allowed, number) > 0 if allowed else True)):
                self.due.set(number, self.due.get(number) - 1)
                self._record(number, t, member.y.get())
                self._act(number, t)
                if not (terminal := self.traits["terminal"](number)).is_const(0):
                    last = (terminal > 0) & (self.counts.get(number).cast(ir.I64) >= terminal)
                    member.end_with(last, Status.EVENT)

    def _act(self, number: Value, t: Value) -> None:
        member = self.member
        if number.op == "const":
            if action := self.events[number.attr].action:
                member.change(action, t)
            return
        for i, event in enumerate(self.events):
            if event.action and self.first_alike[i] == i:
                with self.kernel.when(self.traits["action"](number).eq(i)):
                    member.change(event.action, t)

    def is_due(self, crossing: bool = False) -> Value:
        """Any event, or any ``crossing``."""
        total = self.kernel.variable(ir.const(0, self.member.integer))
        for number in self.rows.repeats(self.size):
            counts = self.traits["crosses"](number).ne(0) | (not crossing)
            total.set(total.get() + ir.select(counts, self.due.get(number), 0))
        return total.get() > 0

    def look_around(self) -> None:
        """With the state that leaves a stop. The member stays there while any event is due."""
        member = self.member
        for watch in self.search.watches if self.search else ():
            self._make_due(watch, watch.at_stop(Point.of(member)))
        due = self.is_due()
        due |= self._is_scheduled() if self.schedule else False
        member.phase.set(ir.select(due, STOPPED, member.phase.get()))

    def rescue(self) -> Value:
        """Fire an event in place of a failure, where no step can end past its root.

        The model may have no value there. Or the state may race there faster than the clock can
        follow, and is then moved along its slope. Gives whether an event has fired.
        """
        member, kernel, status = self.member, self.kernel, self.member.status.get()
        rescued = kernel.variable(ir.const(False, ir.BOOL))
        stuck = status.eq(Status.NOT_FINITE) | status.eq(Status.STEP_TOO_SMALL)
        with kernel.when(member.is_in(DONE) & stuck):
            now, point = member.time.get(), Point.of(member)
            watches = self.search.watches
            share = max(64 * member.epsilon, 1e-11)
            lapse = share * member.elapsed(now) + 16 * now.resolution
            step = member.direction() * lapse
            parts = [member.y.get(), member.slope.get()]
            ahead = Point(point.t + step, parts, lambda y, slope: y + step * slope)
            way = kernel.variable(ir.const(0, member.real))
            for watch in watches:
                fired = watch.at_wall(point, ahead, lapse, way)
                rescued.set(rescued.get() | self._make_due(watch, fired))
            with kernel.when(rescued.get() & status.eq(Status.STEP_TOO_SMALL)):
                member.jump(self.algebra.combine([1], parts[1:], step * way.get(), base=parts[0]))
            with kernel.when(rescued.get()):
                member.status.set(Status.SUCCESS)
                member.phase.set(STOPPED)
        return rescued.get()

    def finish(self) -> None:
        first = self.member.index.get()
        for number in self.rows.repeats(len(self.member.model.named_events)):
            row = first + number * self.setting("members")
            self.kernel.store("counts", row, self.counts.get(number).cast(ir.I32))
