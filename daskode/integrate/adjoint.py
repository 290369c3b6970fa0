"""Reverse mode: note each step on a tape, and then undo the steps from the last to the first.

The tape is a stack of bounded size. A run forward may fill half of what is free. It then drops
all but one in 32 entries, and notes as few from there on. Coming back to an entry that is more than
a step from the next, the member runs forward again from there, into the space above it.
"""

from __future__ import annotations

from typing import Any

from .. import ir
from ..algebra import Vector
from ..ir import F64, I64, Function, Value
from ..ir.derivative import adjoints
from ..methods import Method
from .clock import Interval, Time, Timeline, TimeVariable
from .equations import Equations
from .member import DONE, NEW, REVERSING, RUNNING, STOPPED, Member
from .polynomials import horner
from .stops import Stops
from .transpose import Recorder

ENTRIES = 2048  # with which runs can nest deeply enough for any count of steps
_ROOMY_TAPE = 2**19  # numbers, where the lanes are few, and a page costs nothing until it is used
_THINNING = 32  # a run costs a few steps more than it covers, so short ones would be dear


class Tape:
    """An entry is the size of its step, or 0 if more steps follow it, its time, and its state."""

    def __init__(self, member: Member, n: int, lanes: int):
        self.member, self.kernel, self.algebra, self.n = member, member.kernel, member.algebra, n
        self.head = 3 if member.real == ir.F32 else 2
        self.width = self.head + n
        self.entries = max(ENTRIES, _ROOMY_TAPE // self.width * (lanes > 1))
        size = self.entries * self.width
        self.array = self.kernel.local(member.real, size, kept=True, resident=True)
        self.top, self.floor, self.limit, self.stride, self.wait = (
            self.kernel.local(I64, kept=True) for _ in range(5)
        )

    def begin_run(self, floor: Value) -> None:
        self.top.set(floor)
        self.floor.set(floor)
        self.stride.set(1)
        self.wait.set(0)
        self.limit.set(floor + (self.entries - floor) / (2 * _THINNING) * _THINNING)

    def push(self, step: Interval, y: Vector) -> None:
        top, stride, wait = self.top.get(), self.stride.get(), self.wait.get()
        head = ir.select(stride.eq(1), step.size, 0), step.start.high, step.start.low
        first = top * self.width
        for place, value in enumerate(head[: self.head]):
            self.array.set(value, first + place)
        for i in self.algebra.indices(self.n):
            self.array.set(self.algebra.element(y, i), first + (i + self.head))
        self.top.set(top := top + wait.eq(0).cast(I64))
        self.wait.set(ir.select(wait.eq(0), stride, wait) - 1)
        with self.kernel.when(top >= self.limit.get()):
            self._thin()

    def _thin(self) -> None:
        kernel, floor, end = self.kernel, self.floor.get(), self.top.get()
        self.top.set(floor)
        with kernel.loop():
            top = self.top.get()
            source = ir.minimum((top - floor) * _THINNING + floor, self.entries - 1)
            with kernel.range(0, self.width) as i:
                value = self.array.get(source * self.width + i)
                self.array.set(ir.select(i.eq(0), 0, value), top * self.width + i)
            self.top.set(top + 1)
            kernel.exit_unless(source + _THINNING < end)
        self.stride.set(self.stride.get() * _THINNING)

    def last(self) -> tuple[Value, Time, Vector]:
        first = ir.maximum(self.top.get() - 1, 0) * self.width
        size, *time = (self.array.get(first + i) for i in range(self.head))
        y = self.algebra.generate(self.n, lambda i: self.array.get(first + (i + self.head)))
        return size, Time.of(*time), y


class Adjoint:
    """``sums`` has the adjoint of the state, then the gradient, then the loss."""

    def __init__(self, member: Member, method: Method, stops: Stops, lanes: int):
        assert member.model.tangents and member.model.tangents.reverse and member.goal
        self.member, self.kernel, self.algebra = member, member.kernel, member.algebra
        self.reverse, self.goal = member.model.tangents.reverse, member.goal
        self.method, self.stops = method, stops
        self.n, self.count = self.reverse.rhs.n_results, len(self.reverse.columns)
        self.tape, self.end = Tape(member, self.n, lanes), TimeVariable(self.kernel)
        self.sums = self.algebra.register(self.n + self.count + 1, kept=True)
        self.n_steps = self.kernel.local(member.integer, kept=True)  # negative on the first run
        self.restarted = self.kernel.local(ir.BOOL, kept=True)
        self.times = None
        if member.recipe.dense:
            self.times = Timeline(self.kernel, "times", member.recipe.setting("n_times"))
        _, y, p = ir.params(sizes := (loss := self.reverse.loss).sizes)
        wrt, graph = [p[i] for i in self.reverse.columns], loss.graph()
        self.loss = Function.of(sizes, adjoints(graph, [ir.const(1, F64)], [*y, *wrt]) + graph)

    def begin(self) -> None:
        self.tape.begin_run(ir.const(0, I64))
        self.goal.set(self.member.span()[1])
        self.n_steps.set(-1)
        self.restarted.set(False)

    def _add(self, terms: Vector, first: int, count: int) -> None:
        for i in self.algebra.indices(count):
            row = i + first
            self.sums.put(row, self.sums.at(row) + self.algebra.element(terms, row))

    def _output_time(self) -> Time:
        """On the clock. The timeline runs against it."""
        assert self.times
        return self.times.upcoming.get().scaled(ir.const(-1, self.member.real))

    def _turn(self) -> None:
        """At the end of the first run."""
        member, kernel, size = self.member, self.kernel, self.n + self.count + 1
        self.n_steps.set(member.n_steps.get())
        self.end.set(now := member.time.get())
        at_end = member.call(self.loss, member.now(), member.base(member.y.get()))
        if not self.times:
            return self.sums.set(at_end)
        self.sums.set(self.algebra.full(size, 0))
        self.times.rewind(-member.direction())
        with kernel.loop():
            kernel.exit_unless((beyond := self._output_time().since(now)) >= -member.slack())
            with kernel.when(beyond <= member.slack(), likely=True):
                self._add(at_end, 0, size)
            self.times.advance(-member.direction())

    def run(self, equations: Equations, fuel: ir.Local) -> None:
        """Go back with the members that have reached their goal."""
        kernel, member, tape = self.kernel, self.member, self.tape
        with kernel.when(member.is_in(DONE) & member.status.get().eq(0)):
            with kernel.when(self.n_steps.get() < 0):
                self._turn()
            member.phase.set(REVERSING)
        # A vector goes one way at a time, or each of its two loops would be half idle.
        ready = kernel.variable(ir.const(1, ir.I32), shared=True)
        with kernel.when(member.is_in(NEW) | member.is_in(STOPPED) | member.is_in(RUNNING)):
            ready.set(0)
        with kernel.when(member.is_in(REVERSING) & (ready.get() > 0)):
            inputs = member.inputs.get()
            with kernel.loop():
                size, start, y = tape.last()
                kernel.exit_unless((size > 0) & (tape.top.get() > 0) & (fuel.get() > 0))
                self._undo(equations, inputs, start, size, y)
                tape.top.set(tape.top.get() - 1)
                self.goal.set(start)
                fuel.set(fuel.get() - 2)
            size, start, y = tape.last()
            with kernel.when((tape.top.get() > 0) & size.eq(0)):
                self._run_again(start, y)
            with kernel.when(member.is_in(REVERSING) & tape.top.get().eq(0)):
                self._finish()

    def _undo(
        self, equations: Equations, inputs: Vector, start: Time, size: Value, y: Vector
    ) -> None:
        algebra, direction = self.algebra, self.member.direction()
        t, h, modes, window = direction * start.high, direction * size, algebra.pack([]), None
        if self.member.model.switches:
            modes, window = (
                self.stops.settled(t + h / 2),
                self.stops.inside(start.high, start.high + size),
            )
        equations = equations.with_rhs(self.reverse.rhs, inputs, modes, window)
        system: Any = Recorder(equations, self.reverse.columns)
        first = system.node(lambda: y)
        trial = self.method.step(system, t, first, system.slope(t, first), h)
        trial.y.terms.append((1.0, algebra.part(self.sums.get(), 0, self.n)))
        if self.times:
            nodes = [first, *trial.dense()]
            for node, seed in zip(
                nodes, self._outputs(start, size, [x.value for x in nodes]), strict=True
            ):
                node.terms.append((1.0, seed))
        system.run_backwards(self.sums.get())
        adjoint = system.adjoint(first)
        for i in algebra.indices(self.n):
            self.sums.put(i, algebra.element(adjoint, i))
        for i in algebra.indices(self.count):
            self.sums.put(i + self.n, algebra.element(system.totals, i + self.n))

    def _outputs(self, start: Time, size: Value, terms: list[Vector]) -> list[Vector]:
        """Take in the loss at the output times of a step. Gives the adjoints of its polynomial."""
        assert self.times
        algebra, kernel, member = self.algebra, self.kernel, self.member
        seeds = [algebra.register(self.n) for _ in terms]
        for i in algebra.indices(self.n):
            for seed in seeds:
                seed.put(i, 0)
        early = ir.select(self.tape.top.get().eq(1), member.slack(), 0)
        with kernel.loop():
            kernel.exit_unless((time := self._output_time()).since(start) >= -early)
            theta = ir.maximum(time.since(start) / size, 0)
            state = algebra.map(lambda *parts: horner(theta, parts), *terms)
            found = member.call(self.loss, member.direction() * time.high, state)
            self._add(found, self.n, self.count + 1)
            for i in algebra.indices(self.n):
                term = algebra.element(found, i)
                for seed in seeds:
                    seed.put(i, seed.at(i) + term)
                    term = term * theta
            self.times.advance(-member.direction())
        return [seed.get() for seed in seeds]

    def _run_again(self, start: Time, y: Vector) -> None:
        algebra, member = self.algebra, self.member
        member.jump(algebra.call(member.model.initial, member.y.get(), member.inputs.get()))
        for i in algebra.indices(self.n):
            member.y.put(i, algebra.element(y, i))
        member.time.set(start)
        member.n_steps.set(0)
        self.stops.begin()
        self.tape.begin_run(self.tape.top.get() - 1)
        self.restarted.set(True)
        member.phase.set(STOPPED)

    def _finish(self) -> None:
        algebra, member, initial = self.algebra, self.member, self.reverse.initial
        y0, p, weights = ir.params(sizes := (*initial.sizes, self.n))
        by_start = adjoints(initial.graph(), weights, [p[i] for i in self.reverse.columns])
        sums = self.sums.get()
        terms = algebra.call(Function.of(sizes, by_start), sums, member.inputs.get(), sums)
        member.record_all(
            "grad", algebra.combine([1], [terms], base=algebra.part(sums, self.n, self.count))
        )
        member.record_all("loss", algebra.part(sums, self.n + self.count, 1))
        member.time.set(self.end.get())
        member.n_steps.set(self.n_steps.get())
        member.phase.set(DONE)
