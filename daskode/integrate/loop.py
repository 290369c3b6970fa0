"""The solver loop.

A lane takes a member, and makes attempts until that member needs something else: a new stop, or
its results written. That rarer work is outside the loop of attempts, and a vector turns to it
only once its waiting lanes have lost about as much time as the work takes.
"""

from __future__ import annotations

from .. import ir, methods
from ..algebra import Looped, Unrolled
from ..ir import Kernel
from ..status import Status
from .constraints import satisfy_constraints
from .control import Adaptive, Fixed
from .equations import Equations, Functions
from .layout import Recipe
from .member import DONE, IDLE, NEW, RUNNING, STOPPED, Member
from .saving import Saver
from .stops import Stops

# Compile time grows with the code, and beyond this size unrolling gains nothing.
UNROLLED_STATES = 12
# About the instructions that it takes to finish members and start others, the model apart.
_SERVICE_COST = 300


def build_kernel(recipe: Recipe, lanes: int, *, looped: bool = False) -> Kernel:
    """The kernel that solves members on vectors of ``lanes``, which is 1 for threads."""
    return _Loop(recipe, lanes, looped).build()


class _Loop:
    def __init__(self, recipe: Recipe, lanes: int, looped: bool):
        self.recipe, self.model = recipe, recipe.model
        self.kernel = Kernel(recipe.real, *recipe.buffers())
        self.method = methods.load(recipe.method)
        looped = looped or self.model.n_states > UNROLLED_STATES
        self.algebra = (Looped if looped else Unrolled)(self.kernel)
        self.member = Member(recipe, self.algebra)
        self.functions = Functions(self.member, self.method.stages, self.method.takes_mass)
        self.control = (Adaptive if recipe.adaptive else Fixed)(self.member, self.method)
        self.stops, self.saver = Stops(self.member), Saver(self.member)
        self.patience = round(lanes * (0.4 + _SERVICE_COST / recipe.cost))
        self.fuel = self.kernel.variable(recipe.setting("attempts").cast(ir.I32), shared=True)

    def build(self) -> Kernel:
        kernel, member = self.kernel, self.member
        with kernel.loop():
            kernel.exit_unless(self.fuel.get() > 0)
            self.fuel.set(self.fuel.get() - 1)
            with kernel.when(member.is_in(IDLE)):
                self.take_member()
            kernel.exit_unless(~member.is_in(IDLE))

            with kernel.when(member.is_in(NEW) | member.is_in(STOPPED)):
                self.stops.choose_next()
            equations = Equations(
                member, self.functions, self.stops.modes.get(), self.stops.window()
            )
            with kernel.when(member.is_in(NEW) | member.is_in(STOPPED)):
                self.set_off(equations)
            with kernel.when(member.is_in(RUNNING)):
                self.make_attempts(equations)
                self.control.review(equations)
            with kernel.when(member.is_in(DONE)):
                self.saver.finish()
                member.phase.set(IDLE)
        with kernel.when(~member.is_in(IDLE)):
            kernel.store("counter", 1, 1)
        return kernel

    def take_member(self) -> None:
        kernel, setting = self.kernel, self.recipe.setting
        ticket = kernel.claim("counter").cast(ir.I64)
        with kernel.when(ticket < setting("count")):
            self.member.begin(setting("first") + ticket)
            self.stops.begin()
            self.saver.begin()
        with kernel.when((ticket >= setting("count")) & setting("drain").eq(0)):
            self.fuel.set(0)

    def set_off(self, equations: Equations) -> None:
        """Leave the start or a stop. The right side may have jumped, so take it anew."""
        kernel, member = self.kernel, self.member
        new, t = member.is_in(NEW), member.direction() * member.time.get().high
        member.slope.set(equations.slope(t, member.y.get()))
        member.phase.set(RUNNING)
        if member.has_tolerances:
            # A state that is all zero has no scale yet. It takes one from what first drives it.
            at_rest = self.algebra.fold("max", abs, member.y.get()).eq(0)
            with kernel.when(new | at_rest):
                member.choose_atol(self.speed(equations, at_rest))
        if self.model.has_constraints:
            satisfy_constraints(equations, t)
            member.slope.set(equations.slope(t, member.y.get()))
            start, end = member.span()
            member.finish(member.is_in(RUNNING) & end.since(start).eq(0), Status.SUCCESS)
        with kernel.when(new):
            self.control.begin(equations)
        member.finish(~self.algebra.all_finite(member.slope.get()), Status.NOT_FINITE)

    def speed(self, equations: Equations, at_rest: ir.Value) -> ir.Value:
        """The largest slope now or, if that is zero too, at a few times before the next stop."""
        kernel, member = self.kernel, self.member
        speed = kernel.variable(self.algebra.fold("max", abs, member.slope.get()))
        if self.model.reads_time:
            with kernel.when(at_rest & speed.get().eq(0)), kernel.range(1, 5) as i:
                now = member.time.get()
                t = now.high + member.stop.get().since(now) * (0.2137 * i.cast(member.real))
                slope = equations.slope(member.direction() * t, member.y.get())
                speed.set(ir.maximum(self.algebra.fold("max", abs, slope), speed.get()))
        return speed.get()

    def make_attempts(self, equations: Equations) -> None:
        kernel, member, control = self.kernel, self.member, self.control
        control.enter(equations)
        direction = member.direction()
        # Where nothing else needs the slope at a step's end, the next step takes it itself, and
        # the loop holds fewer registers.
        carried = self.recipe.adaptive or self.recipe.dense or self.method.stiff
        carried |= isinstance(self.algebra, Looped) or not self.functions.inline(self.model.rhs)
        lost = kernel.variable(ir.const(0, ir.I32), shared=True)
        with kernel.loop():
            step, y = control.propose(), member.y.get()
            t, h = direction * step.start.high, direction * step.size
            slope = member.slope.get() if carried else equations.slope(t, y)
            trial = self.method.step(equations, t, y, slope, h)
            accepted = self.saver.during(equations, step, y, trial, control.accepts(y, trial, step))
            with kernel.when(accepted, likely=True):
                if self.recipe.compensated and trial.increment is not None:
                    left = self.algebra.map(
                        lambda d, y0, y1: d - (y1 - y0), trial.increment, y, trial.y
                    )
                    member.carry.set(left)
                member.y.set(trial.y)
                if carried:
                    member.slope.set(trial.slope)
            self.fuel.set(fuel := self.fuel.get() - 1)
            kernel.exit_unless(control.update(step, accepted))
            lost.set(waste := lost.get() + kernel.idle_lanes())
            kernel.exit_unless((fuel > 0) & (waste <= self.patience))
