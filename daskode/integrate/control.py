"""Step sizes: chosen by error control, or fixed.

``propose``, ``accepts`` and ``update`` run at every attempt. A lane leaves that loop when anything
else needs doing, and ``review`` then finds out what.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod

from .. import ir
from ..algebra import Vector
from ..ir import Value
from ..methods import Method, Trial
from ..status import Status
from . import rough
from .clock import Interval, TimeVariable, choose
from .equations import Equations
from .member import RUNNING, STOPPED, Member
from .stiffness import hand_over_if_stiff

MAX_FIXED_STEPS = 2**31 - 1  # what n_steps can count
MAX_FREE_STOPS = 10**8  # beyond this many steps, stops count towards max_steps too


class Control(ABC):
    def __init__(self, member: Member, method: Method):
        self.member, self.method = member, method
        self.kernel, self.algebra, self.real = member.kernel, member.algebra, member.real
        self.setting = member.recipe.setting
        self.epsilon = member.epsilon

    @abstractmethod
    def begin(self, equations: Equations) -> None:
        """Prepare for a new member, whose slope is known."""

    @abstractmethod
    def enter(self, equations: Equations) -> None:
        """Read what the attempts do not change, so that work on it stays out of their loop."""

    @abstractmethod
    def propose(self) -> Interval: ...

    @abstractmethod
    def accepts(self, y: Vector, trial: Trial, step: Interval) -> Value: ...

    @abstractmethod
    def update(self, step: Interval, accepted: Value) -> Value:
        """Record an attempt's outcome, and say whether the lane can go straight on."""

    @abstractmethod
    def review(self, equations: Equations) -> None:
        """Move the member to another phase if it needs one. Calling this early is harmless."""

    @abstractmethod
    def interrupt(self, step: Interval, theta: Value) -> None:
        """After ``update``, make a stop of the end of a step that was cut short at ``theta``."""

    def arrive(self, condition: Value) -> None:
        member = self.member
        member.phase.set(ir.select(condition, STOPPED, member.phase.get()))
        if not member.model.events:  # which may fire at the end too
            at_end = member.time.get().since(member.end()) >= 0
            member.finish(condition & at_end, member.status.get())


class Adaptive(Control):
    """The PI controller of Gustafsson (1991), on the root mean square of the scaled error."""

    # The customary safety of 0.9 is rejected so often that it takes 10% more work for one error.
    SAFETY, SHRINK, GROW = 0.65, 0.2, 10.0
    GAINS = 0.8, 0.3  # integral and proportional, times the order of the error
    # This many non-finite attempts with next to no progress mean a wall, not a step too long.
    STRIKES = 64

    def __init__(self, member: Member, method: Method):
        super().__init__(member, method)
        # Tangents that are still small must not dilute the error of the others by much.
        self.allowed = math.sqrt(member.model.n_states * member.model.n_base)
        # `size` is negative after an attempt that was not finite.
        self.size, self.memory, self.ceiling, self.struck_at = (
            self.kernel.local(self.real, kept=True) for _ in range(4)
        )
        self.attempts_left, self.reserve, self.strikes = (
            self.kernel.local(member.integer, kept=True) for _ in range(3)
        )

    def begin(self, equations: Equations) -> None:
        start, end = self.member.span()
        atol, given = self.member.atol.get(), self.setting("first_step")
        size = ir.select(given > 0, given, self._first_step(equations, atol, end.since(start)))
        self.size.set(ir.maximum(size, 16 * start.resolution))
        self.memory.set(0)
        self.ceiling.set(math.log2(self.GROW))
        self.attempts_left.set(self.setting("max_steps").cast(self.member.integer))
        if self.member.recipe.hands_over:
            self.reserve.set(self.attempts_left.get())
            self.attempts_left.set(0)
            self._next_installment()
        self.strikes.set(0)
        self.struck_at.set(0)

    def _next_installment(self) -> None:
        """Attempts come in growing installments, with a test for stiffness after each."""
        reserve = self.reserve.get()
        least = min(max(30_000 // self.member.recipe.cost, 24), 64)  # so that tests cost little
        installment = ir.minimum(ir.maximum(self.member.n_steps.get() >> 1, least), reserve)
        self.attempts_left.set(self.attempts_left.get() + installment)
        self.reserve.set(reserve - installment)

    def _first_step(self, equations: Equations, atol: Vector, span: Value) -> Value:
        """A guess from the slope and its rate of change, with no unit of time built in."""
        algebra, member, rtol = self.algebra, self.member, self.setting("rtol")
        y, slope, direction = member.y.get(), member.slope.get(), member.direction()
        # With these weights the state is at most 1 in size. One that starts at zero will not
        # stay there, so it is not held to its atol.
        weights = algebra.map(lambda y, atol: rough.reciprocal(abs(y) + 1e2 * atol / rtol), y, atol)
        speed = algebra.fold("max", lambda f, w: abs(f) * w, slope, weights)
        probe = 1e-2 / ir.maximum(speed, 1 / member.stop.get().since(member.time.get()))
        ahead = equations.slope(
            direction * (member.time.get().high + probe),
            algebra.combine([1], [slope], direction * probe, base=y),
        )
        change = algebra.fold("max", lambda f, g, w: abs(g - f) * w, slope, ahead, weights) / probe
        rate = ir.maximum(ir.apply("sqrt", change), speed)
        size = rough.exp2(rough.log2(rtol) * (1 / self.method.error_order)) * 2 / rate
        return ir.select((rate > 0) & (size > 0), ir.minimum(size, 0.1 * span), 1e-4 * span)

    def enter(self, equations: Equations) -> None:
        self.stop, self.tolerances = self.member.stop.get(), self.member.atol.get()
        self.equations, self.longest = equations, equations.longest_step()
        self.size.set(ir.minimum(self.size.get(), self.longest))

    def propose(self) -> Interval:
        return self.member.time.get().toward(self.stop, self.size.get())

    def accepts(self, y: Vector, trial: Trial, step: Interval) -> Value:
        def square(error: Value, y0: Value, y1: Value, atol: Value) -> Value:
            scale = atol + self.setting("rtol") * ir.at_least(abs(y1), abs(y0))
            ratio = error * rough.reciprocal(scale)
            return ratio * ratio

        def total(error: Vector) -> Value:
            return self.algebra.fold("add", square, error, y, trial.y, self.tolerances)

        squares = total(trial.error())
        if trial.dense_error and (self.member.recipe.interpolates or trial.doubtful):
            # This estimate magnifies rounding, which no shorter step cures.
            matters = step.size > 1e-4 * self.member.elapsed(step.start)
            squares = squares + ir.select(matters, total(trial.dense_error()), 0)
        can_approach = step.size > 1e3 * step.start.resolution
        hasty = self.equations.crosses_pole(y, trial.y) | self.equations.leaps(
            y, trial.y, step.size
        )
        sound = trial.sound & ~(hasty & can_approach)
        self.squares = ir.select(sound, squares, 0 * squares + 1e6)  # NaN stays NaN
        return self.squares <= self.allowed

    def update(self, step: Interval, accepted: Value) -> Value:
        member, n = self.member, self.allowed
        # In logarithms: factor = SAFETY * error ** -integral * (previous / error) ** proportional
        integral, proportional = (x / 2 / self.method.error_order for x in self.GAINS)
        level, target = rough.log2(self.squares), math.log2(n)
        constant = math.log2(self.SAFETY) + (integral + proportional) * target
        offset = ir.fma(self.memory.get(), proportional, constant)
        change = ir.fma(level, -(integral + proportional), offset)
        change = ir.at_most(ir.maximum(change, math.log2(self.SHRINK)), self.ceiling.get())
        # A step with a small error is turned down only when its interpolant is unsound.
        finite = accepted | ((self.squares > n) & (self.squares < math.inf))
        size = step.size * ir.select(finite, rough.exp2(change), -self.SHRINK)
        arrived = accepted & step.last
        # A step cut short by a stop says little about the next one.
        size = ir.select(arrived, self.size.get(), ir.at_most(size, self.longest))
        self.size.set(size)
        self.ceiling.set(ir.select(accepted, math.log2(self.GROW), 0, self.real))
        self.attempts_left.set(left := self.attempts_left.get() - 1)
        with self.kernel.when(accepted, likely=True):
            self.memory.set(ir.maximum(level - target, -26))
            member.time.set(step.end)
            member.n_steps.set(member.n_steps.get() + 1)
        return ~arrived & (size > step.start.resolution) & (left > 0)

    def interrupt(self, step: Interval, theta: Value) -> None:
        self.member.stop.set(step.end)
        # Steps far longer than the time between events would blur those by their rounding.
        size = ir.minimum(self.size.get(), step.size * ir.maximum(4 * theta, 0.25))
        self.size.set(ir.maximum(size, 16 * step.end.resolution))
        self.attempts_left.set(self.attempts_left.get() - (~step.last).cast(self.member.integer))

    def start_again(self) -> None:
        """After failing, for a member that an event has rescued."""
        now = self.member.time.get()
        self.size.set(1e-4 * self.member.elapsed(now) + 16 * now.resolution)
        self.strikes.set(0)

    def review(self, equations: Equations) -> None:
        member = self.member
        now, size = member.time.get(), self.size.get()

        def unmoved(y: Value, slope: Value) -> Value:
            return (slope.ne(0) & (abs(size * slope) <= 2 * self.epsilon * abs(y))).cast(self.real)

        with self.kernel.when(size < 0):
            elapsed = member.elapsed(now)
            # Steps too short to change a state would let the clock creep on along the wall.
            frozen = self.algebra.fold("max", unmoved, member.y.get(), member.slope.get()) > 0
            window = ir.select(frozen, 0.1, math.sqrt(self.epsilon), self.real) * elapsed
            stuck = elapsed - self.struck_at.get() <= window
            self.strikes.set(strikes := ir.select(stuck, self.strikes.get(), 0) + 1)
            self.struck_at.set(ir.select(stuck, self.struck_at.get(), elapsed))
            self.size.set(-size)
            member.finish((strikes > self.STRIKES) | (-size <= now.resolution), Status.NOT_FINITE)
        arrived = now.since(member.stop.get()) >= 0
        free = arrived & (member.n_steps.get() < MAX_FREE_STOPS)
        self.attempts_left.set(left := self.attempts_left.get() + free.cast(member.integer))
        too_small = ~arrived & ~(self.size.get() > now.resolution / 2)
        if member.recipe.hands_over:
            with self.kernel.when(member.is_in(RUNNING) & ((left <= 0) | too_small)):
                hand_over_if_stiff(equations, self.size.get(), self.reserve.get().cast(self.real))
                self._next_installment()
        member.finish(member.is_in(RUNNING) & (self.attempts_left.get() <= 0), Status.MAX_STEPS)
        member.finish(member.is_in(RUNNING) & too_small, Status.STEP_TOO_SMALL)
        self.arrive(arrived & member.is_in(RUNNING))


class Fixed(Control):
    """Steps of ``dt`` from each stop, in legs of equal steps so that little changes in a leg.

    During a leg the member's clock shows the time at which the leg began.
    """

    LONGEST_LEG = 2**22  # a float32 still counts these exactly

    def __init__(self, member: Member, method: Method):
        super().__init__(member, method)
        self.size, self.count, self.taken = (
            self.kernel.local(self.real, kept=True) for _ in range(3)
        )
        self.sound, self.solved = (self.kernel.local(ir.BOOL, kept=True) for _ in range(2))
        self.goal = TimeVariable(self.kernel)

    def begin(self, equations: Equations) -> None:
        start, end = self.member.span()
        self.count.set(0)
        too_many = end.since(start) >= MAX_FIXED_STEPS * self.setting("dt")
        self.member.finish(too_many, Status.MAX_STEPS)

    def _plan_leg(self) -> None:
        member, dt = self.member, self.setting("dt")
        now, stop = member.time.get(), member.stop.get()
        left = stop.since(now)
        # Where rounding alone keeps whole steps from ending at the stop, they stretch to it.
        slack = 2 * self.epsilon * member.elapsed(stop) + member.slack()
        nearest = ir.maximum(ir.apply("rint", left / dt), 1)
        fits = (abs(left - nearest * dt) <= slack) & (nearest <= self.LONGEST_LEG) | (left <= dt)
        count = ir.minimum(ir.apply("floor", left / dt), self.LONGEST_LEG)
        self.count.set(ir.select(fits, nearest, count))
        self.size.set(ir.select(fits, left / nearest, dt))
        self.goal.set(choose(fits, stop, now.plus_steps(count, dt)))
        self.taken.set(0)

    def enter(self, equations: Equations) -> None:
        with self.kernel.when(self.count.get().eq(0)):
            self._plan_leg()
        self.leg = self.member.time.get(), self.size.get(), self.count.get()

    def propose(self) -> Interval:
        (start, size, count), taken = self.leg, self.taken.get()
        self.next = taken + 1
        last = self.next >= count
        end = choose(last, self.goal.get(), start.plus_steps(self.next, size))
        return Interval(start.plus_steps(taken, size), size, end, last)

    def number(self) -> Value:
        """How many steps the member took before the proposed one."""
        return self.member.n_steps.get().cast(ir.I64) + self.taken.get().cast(ir.I32).cast(ir.I64)

    def accepts(self, y: Vector, trial: Trial, step: Interval) -> Value:
        if self.method.stiff:
            self.solved.set(trial.sound)
        return self.algebra.all_finite(trial.y) & trial.sound

    def update(self, step: Interval, accepted: Value) -> Value:
        self.sound.set(accepted)
        self.taken.set(self.next)
        return accepted & ~step.last

    def interrupt(self, step: Interval, theta: Value) -> None:
        self.member.stop.set(step.end)
        self.goal.set(step.end)
        self.count.set(self.taken.get())

    def review(self, equations: Equations) -> None:
        member, sound = self.member, self.sound.get()
        taken = self.taken.get() - (~sound).cast(self.real)
        with self.kernel.when(~sound | (taken >= self.count.get())):
            reached = member.time.get().plus_steps(taken, self.size.get())
            member.time.set(now := choose(sound, self.goal.get(), reached))
            steps = taken.cast(ir.I32).cast(member.integer)
            member.n_steps.set(total := member.n_steps.get() + steps)
            self.count.set(0)
            self.arrive(now.since(member.stop.get()) >= 0)
            too_many = member.is_in(STOPPED) & (total > MAX_FIXED_STEPS - self.LONGEST_LEG)
            member.finish(too_many, Status.MAX_STEPS)
            member.finish(~sound, Status.NOT_FINITE)
            if self.method.stiff:
                member.finish(~self.solved.get(), Status.NOT_CONVERGED)
