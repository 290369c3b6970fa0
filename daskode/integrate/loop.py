"""The solver loop.

A lane takes a member, and makes attempts until that member needs something else: a new stop, or
its results written. That rarer work is outside the loop of attempts, and a vector turns to it
only once its waiting lanes have lost about as much time as the work takes.
"""

from __future__ import annotations

from .. import ir, methods
from ..algebra import Looped, Unrolled
from ..ir import Kernel, Value
from ..problem.events import WHEN
from ..problem.model import Model
from ..status import Status
from .adjoint import Adjoint
from .bridge import Bridge
from .constraints import satisfy_constraints
from .control import Adaptive, Fixed
from .equations import Equations, Functions
from .events import Events
from .layout import Recipe
from .member import DONE, IDLE, NEW, RUNNING, STOPPED, Member
from .noise import Random
from .path import Path, Point
from .reductions import Reductions
from .saving import Saver
from .shifts import Shifts
from .stops import Stops

# Compile time grows with the code, and beyond this size unrolling gains nothing.
_UNROLLED_STATES, _UNROLLED_OTHERS = 12, 64
# About the instructions that it takes to finish members and start others, the model apart.
_SERVICE_COST = 300


def is_unrolled(model: Model) -> bool:
    others = model.n_inputs, model.outputs.n_results, model.noise.n_sources if model.noise else 0
    return model.n_states <= _UNROLLED_STATES and max(others) <= _UNROLLED_OTHERS


def build_kernel(
    recipe: Recipe, lanes: int, *, looped: bool = False, by_time: bool = False
) -> Kernel:
    """The kernel that solves members on vectors of ``lanes``, which is 1 for threads.

    With ``by_time``, its results are indexed by (output, time, member).
    """
    return _Loop(recipe, lanes, looped, by_time).build()


class _Loop:
    def __init__(self, recipe: Recipe, lanes: int, looped: bool, by_time: bool):
        self.recipe, self.model = recipe, recipe.model
        self.kernel = Kernel(recipe.real, *recipe.buffers(), self.model.tables.textures)
        self.method = methods.load(recipe.method)
        looped = looped or not is_unrolled(self.model)
        self.algebra = (Looped if looped else Unrolled)(self.kernel)
        self.member = Member(recipe, self.algebra)
        self.functions = Functions(self.member, self.method.stages, self.method.takes_mass, lanes)
        self.control = (Adaptive if recipe.adaptive else Fixed)(self.member, self.method)
        self.events = Events(self.member) if self.model.events else None
        self.reductions = Reductions(self.member) if self.model.reductions else None
        self.stops = Stops(self.member, self.events.schedule if self.events else None)
        self.saver = Saver(self.member, by_time)
        self.random = Random(self.member, self.method.n_normals) if self.model.noise else None
        self.shifts = self.adjoint = None
        if self.model.tangents and self.model.tangents.reverse:
            self.adjoint = Adjoint(self.member, self.method, self.stops, lanes)
        elif self.model.tangents:
            self.shifts = Shifts(self.member, self.stops, self.events)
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

            rested, lingers = (kernel.variable(ir.const(False, ir.BOOL)) for _ in range(2))
            adopts = bool(self.shifts and self.shifts.tangents.adopt)
            if self.events or self.reductions or adopts:
                with kernel.when(member.is_in(STOPPED)):
                    rested.set(self.is_at_rest())
                    lingers.set(self.halt())
            with kernel.when(member.is_in(NEW) | member.is_in(STOPPED)):
                self.stops.choose_next(member.is_in(NEW) | (not adopts))
            equations = self.equations()
            with kernel.when(member.is_in(NEW) | member.is_in(STOPPED)):
                self.set_off(equations, rested.get(), lingers.get())
            equations = self.unshifted(equations)
            with kernel.when(member.is_in(RUNNING) & self.is_served()):
                self.make_attempts(equations)
                self.review(equations)
            if self.adjoint:
                self.adjoint.run(equations, self.fuel)
            with kernel.when(member.is_in(DONE)):
                self.finish(equations)
        with kernel.when(~member.is_in(IDLE)):
            kernel.store("counter", 1, 1)
        return kernel

    def take_member(self) -> None:
        kernel, setting = self.kernel, self.recipe.setting
        ticket = kernel.claim("counter").cast(ir.I64)
        with kernel.when(ticket < setting("count")):
            self.member.begin(setting("first") + ticket)
            parts = self.stops, self.saver, self.events, self.reductions, self.random
            for part in (*parts, self.shifts, self.adjoint):
                if part:
                    part.begin()
        with kernel.when((ticket >= setting("count")) & setting("drain").eq(0)):
            self.fuel.set(0)

    def equations(self) -> Equations:
        return Equations(self.member, self.functions, self.stops.modes.get(), self.stops.window())

    def unshifted(self, equations: Equations) -> Equations:
        """The tangents' constraints read the shifts, which are zero once a stop is left."""
        return self.equations() if self.shifts and self.model.has_constraints else equations

    def is_at_rest(self) -> Value:
        return self.algebra.fold("max", abs, self.member.base(self.member.y.get())).eq(0)

    def halt(self) -> Value:
        """Do what happens at a stop. Gives whether more remains to, apart from events."""
        member, kernel, events = self.member, self.kernel, self.events
        may_fire, more = None, ir.const(False, ir.BOOL)
        if events:
            events.read_schedule()
        if self.shifts:
            may_fire, more = self.shifts.arrive(self.equations())
        if self.reductions:
            # The last state is left for `finish`, which knows how the end moves.
            acts = events.is_due() if events else False
            with kernel.when((member.time.get().since(member.end()) < 0) | acts, likely=True):
                self.reductions.at_stop(Point.of(member))
        if events:
            events.fire(may_fire)
        status = member.status.get()
        # After a terminal event's action, the constraints have yet to be satisfied.
        member.finish(status < 0 if self.model.has_constraints else status.ne(0), status)
        return more

    def set_off(self, equations: Equations, rested: Value, lingers: Value) -> None:
        """Leave the start or a stop. The right side may have jumped, so take it anew.

        ``rested`` says that the state was all zero before an action, and ``lingers`` that the
        member must pass this stop once more.
        """
        kernel, member, model = self.kernel, self.member, self.model
        new, t = member.is_in(NEW), member.now()
        member.slope.set(equations.slope(t, member.y.get()))
        member.phase.set(RUNNING)
        if member.has_tolerances:
            # A state that is all zero has no scale yet. It takes one from what first drives it.
            at_rest = self.is_at_rest()
            with kernel.when(new | at_rest | rested):
                member.choose_atol(self.speed(equations, at_rest))
        if model.has_constraints:
            satisfy_constraints(equations, t)
        if self.shifts:
            with kernel.when(member.is_in(RUNNING) & member.status.get().eq(0), likely=True):
                if self.reductions:
                    with kernel.when(
                        new | (member.time.get().since(member.end()) < 0), likely=True
                    ):
                        self.reductions.at_stop(Point.of(member))
                self.shifts.leave(equations)
            equations = self.unshifted(equations)
        if model.has_constraints or self.shifts:
            member.slope.set(equations.slope(t, member.y.get()))
        if self.adjoint:
            new |= self.adjoint.restarted.get()
            self.adjoint.restarted.set(False)
        with kernel.when(new & member.is_in(RUNNING)):
            self.control.begin(equations)
        with kernel.when(member.is_in(RUNNING) & member.status.get().eq(0), likely=True):
            if self.events:
                self.events.look_around()
            member.phase.set(ir.select(lingers, STOPPED, member.phase.get()))
        if self.events or model.has_constraints or model.tangents:
            over = (member.time.get().since(member.end()) >= 0) | member.status.get().ne(0)
            member.finish(member.is_in(RUNNING) & over, member.status.get())
        stuck = member.is_in(RUNNING) & ~self.algebra.all_finite(member.slope.get())
        member.finish(stuck, Status.NOT_FINITE)
        if self.shifts:
            with kernel.when(member.is_in(RUNNING), likely=True):
                self.shifts.forget()

    def is_served(self) -> Value:
        """False if a lane has just met an event, and needs more service before it can run."""
        kernel, member = self.kernel, self.member
        if not self.events:
            return ir.const(True, ir.BOOL)
        served = kernel.variable(ir.const(1, ir.I32), shared=True)
        with kernel.when(member.is_in(DONE) | member.is_in(STOPPED)):
            served.set(0)
        return served.get() > 0

    def review(self, equations: Equations) -> None:
        self.control.review(equations)
        events, control = self.events, self.control
        if events and events.search and not self.functions.mass and isinstance(control, Adaptive):
            with self.kernel.when(events.rescue()):
                control.start_again()

    def finish(self, equations: Equations) -> None:
        # Outputs at given times do not move with the end of the span, and the last state does.
        if self.shifts and not self.recipe.dense:
            self.shifts.reach_end(equations)
        self.saver.finish()
        if self.shifts:
            if self.recipe.dense:
                self.shifts.reach_end(equations)
            self.shifts.summarise()
        if self.events:
            self.events.finish()
        if self.reductions:
            self.reductions.finish(Point.of(self.member))
        self.member.phase.set(IDLE)

    def speed(self, equations: Equations, at_rest: Value) -> Value:
        """The largest slope now or, if that is zero too, at a few times before the next stop."""
        kernel, member = self.kernel, self.member
        speed = kernel.variable(self.algebra.fold("max", abs, member.base(member.slope.get())))
        if self.model.reads_time:
            with kernel.when(at_rest & speed.get().eq(0)), kernel.range(1, 5) as i:
                now = member.time.get()
                t = now.high + member.stop.get().since(now) * (0.2137 * i.cast(member.real))
                slope = equations.slope(member.direction() * t, member.y.get())
                speed.set(
                    ir.maximum(self.algebra.fold("max", abs, member.base(slope)), speed.get())
                )
        return speed.get()

    def make_attempts(self, equations: Equations) -> None:
        kernel, member, control = self.kernel, self.member, self.control
        control.enter(equations)
        if self.random:
            self.random.enter()
        direction = member.direction()
        # Where nothing else needs the slope at a step's end, the next step takes it itself, and
        # the loop holds fewer registers.
        carried = self.recipe.adaptive or self.recipe.interpolates or self.method.stiff
        carried |= isinstance(self.algebra, Looped) or not self.functions.inline(self.model.rhs)
        carried &= not self.random
        when_events = any(event.kind == WHEN for event in self.model.events)
        lost = kernel.variable(ir.const(0, ir.I32), shared=True)
        with kernel.loop():
            step, y = control.propose(), member.y.get()
            t, h = direction * step.start.high, direction * step.size
            slope = member.slope.get() if carried else equations.slope(t, y)
            if self.random and isinstance(control, Fixed):
                equations.draws = self.random.at_step(control.number())
            trial = self.method.step(equations, t, y, slope, h)
            path = (Bridge if self.random else Path)(equations, step, y, trial)
            accepted = control.accepts(y, trial, step)
            # An event must not be recorded for a step that an output then turns down.
            if checked := bool(self.model.followers or when_events and self.recipe.dense):
                accepted &= path.is_sound()
            if self.model.followers and not self.random:
                _ = path.dense  # built here, outside the branches that use it
            due = self.events.during(path, accepted) if self.events else ir.const(False, ir.BOOL)
            if self.reductions:
                with kernel.when(accepted, likely=True):
                    self.reductions.during(path)
            accepted = self.saver.during(path, accepted, checked)
            if self.adjoint:
                with kernel.when(accepted, likely=True):
                    self.adjoint.tape.push(step, y)
            self.move(path, accepted, carried)
            self.fuel.set(fuel := self.fuel.get() - 1)
            goes_on = control.update(path.taken, accepted)
            if self.events or self.reductions:
                due = accepted & (due | member.status.get().ne(0))
                with kernel.when(due):
                    control.interrupt(path.taken, path.reach)
            kernel.exit_unless(goes_on & ~due)
            lost.set(waste := lost.get() + kernel.idle_lanes())
            busy = ~self.random.is_between_groups() if self.random else False
            patient = bool(self.adjoint) or waste <= self.patience
            kernel.exit_unless((fuel > 0) & patient | busy)

    def move(self, path: Path, accepted: Value, with_slope: bool) -> None:
        """Take the state to the end of a step."""
        kernel, member, trial = self.kernel, self.member, path.trial
        if not path.is_cut.is_const(False):
            with kernel.when(path.is_cut):
                member.jump(path.reached().state(self.algebra))
        with kernel.when(accepted & ~path.is_cut, likely=True):
            if self.recipe.compensated and trial.increment is not None:
                left = self.algebra.map(
                    lambda d, y0, y1: d - (y1 - y0), trial.increment, path.y, trial.y
                )
                member.carry.set(left)
            member.y.set(trial.y)
            if with_slope:
                member.slope.set(trial.slope)
