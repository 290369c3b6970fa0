"""Times that no step may cross: the end, given times, and where a branch on time flips."""

from __future__ import annotations

from .. import ir
from ..algebra import Vector
from ..ir import Function, Value
from .clock import Time, Timeline, TimeVariable, choose, earlier
from .member import Member

# A search that has not ended by then stops where it is, and goes on after a step to there.
_SEARCH_LIMIT = 1000


class Stops:
    """``schedule`` has the set times of events, if there are any."""

    def __init__(self, member: Member, schedule: Timeline | None):
        self.schedule = schedule
        self.member, self.kernel, self.algebra = member, member.kernel, member.algebra
        recipe = member.recipe
        self.epsilon = member.epsilon
        self.switches = member.model.switches
        self.modes = self.algebra.register(
            self.switches.settle.n_results if self.switches else 0, kept=True
        )
        self.given = self.previous = None
        if recipe.stops:
            self.given = Timeline(self.kernel, "stops", recipe.setting("n_stops"))
        if (
            self.switches
            or (recipe.stops or schedule)
            and isinstance(member.model.rhs, ir.External)
        ):
            self.previous = TimeVariable(self.kernel)

    def begin(self) -> None:
        if self.given:
            self.given.rewind(self.member.direction())

    def settled(self, t: Value | None = None) -> Vector:
        """The modes just after a time, by default the present one."""
        assert self.switches
        when = self.algebra.pack([self.member.now() if t is None else t, self.member.direction()])
        return self.algebra.call(self.switches.settle, when, self.member.inputs.get())

    def choose_next(self, sets_modes: Value) -> None:
        """Set the member's next stop and, where ``sets_modes``, the modes that hold until then."""
        member = self.member
        now, direction, stop = member.time.get(), member.direction(), member.end()
        if self.previous:
            self.previous.set(now)
        if self.given:
            with self.kernel.loop():
                self.kernel.exit_unless(self.given.upcoming.get().since(now) <= 0)
                self.given.advance(direction)
            stop = earlier(self.given.upcoming.get(), stop)
        if self.schedule:
            stop = earlier(self.schedule.upcoming.get(), stop)
        if self.switches:
            modes = self.settled()
            with self.kernel.when(sets_modes, likely=True):
                self.modes.set(modes)
            flip = self.algebra.element(modes, self.algebra.size(modes) - 1)
            flip = ir.minimum(ir.maximum(flip, now.high + self._ulp(now.high)), stop.high)
            if self.switches.steady:
                flip = self._search(self.switches.steady, now.high, flip)
            # A flip that rounding alone puts before another stop happens at that stop.
            apart = stop.high - flip > 2 * self._ulp(flip)
            stop = choose(apart, Time.of(flip), stop)
        member.stop.set(stop)

    def window(self) -> tuple[Value, Value] | None:
        """The times just inside the stops on either side, if the model may jump at them.

        At the stop itself a traced branch may divide 0 by 0, and an untraced one may take the
        other side.
        """
        if not self.previous:
            return None
        return self.inside(self.previous.get().high, self.member.stop.get().high)

    def inside(self, first: Value, last: Value) -> tuple[Value, Value]:
        """The times just within two readings of the clock."""
        direction = self.member.direction()
        a = direction * (first + self._ulp(first))
        b = direction * (last - self._ulp(last))
        return ir.minimum(a, b), ir.maximum(a, b)

    def _ulp(self, time: Value) -> Value:
        """The spacing of floats at a time. Near zero, the span sets a floor."""
        start, end = self.member.span()
        return self.epsilon * ir.maximum(abs(time), self.epsilon * end.since(start))

    def _search(self, steady: Function, now: Value, horizon: Value) -> Value:
        """The first time before ``horizon`` at which a mode may change.

        Interval arithmetic proves each window free of flips, so no pulse is too short to find.
        """
        kernel, direction = self.kernel, self.member.direction()
        reached, width = kernel.variable(now), kernel.variable(horizon - now)
        growth = kernel.variable(ir.const(1, now.type))
        tries = kernel.variable(ir.const(0, self.member.integer))
        with kernel.loop():
            a, size = reached.get(), width.get()
            resolution = self._ulp(a)
            b = ir.minimum(a + ir.maximum(size, resolution), horizon)
            ends = direction * a, direction * b
            window = self.algebra.pack([ir.minimum(*ends), ir.maximum(*ends)])
            answer = self.algebra.call(steady, window, self.member.inputs.get(), self.modes.get())
            clear = self.algebra.element(answer, 0) > 0
            found = ~clear & (size <= resolution)
            reached.set(ir.select(clear | found, b, a))
            width.set(size * ir.select(clear, growth.get(), 0.5))
            growth.set(ir.select(clear, 2, 1, now.type))
            tries.set(tries.get() + 1)
            kernel.exit_unless(~found & (reached.get() < horizon) & (tries.get() < _SEARCH_LIMIT))
        return reached.get()
