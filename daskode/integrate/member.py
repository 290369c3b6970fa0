"""The record of the member that a lane is solving."""

from __future__ import annotations

import numpy as np

from .. import ir, methods
from ..algebra import Algebra, Vector
from ..ir import External, Function, Value
from ..status import Status
from .clock import Time, TimeVariable, choose
from .layout import Recipe

# A lane's phases. It is NEW at the start of a span and STOPPED at each later stop.
IDLE, NEW, STOPPED, RUNNING, DONE, REVERSING = range(6)


class Member:
    """What a lane keeps from one attempt, and from one launch, to the next.

    A ``status`` that is set while the member is under way ends it at its next stop.
    """

    def __init__(self, recipe: Recipe, algebra: Algebra):
        self.recipe, self.algebra = recipe, algebra
        self.kernel = kernel = algebra.kernel
        self.model, self.real = recipe.model, recipe.real
        self.epsilon, self.tiny = float(np.finfo(self.real).eps), float(np.finfo(self.real).tiny)
        # Integers as wide as the floats share their masks in a vector.
        self.integer = ir.I32 if self.real == ir.F32 else ir.I64
        self.index = kernel.local(ir.I64, kept=True)
        self.phase, self.status, self.n_steps = (
            kernel.local(self.integer, kept=True) for _ in range(3)
        )
        self.time, self.stop = TimeVariable(kernel), TimeVariable(kernel)
        self.swept_ends = [
            None if i is None else TimeVariable(kernel) for i in self.model.span_inputs
        ]
        self.inputs = algebra.register(self.model.n_inputs, kept=True)
        tangents = self.model.tangents
        self.goal = TimeVariable(kernel) if tangents and tangents.reverse else None
        self.y = algebra.register(self.model.n_states, kept=True)
        self.slope = algebra.register(self.model.n_states, kept=True)
        self.carry = algebra.register(self.model.n_states * recipe.compensated, kept=True)
        self.has_tolerances = recipe.adaptive or methods.load(recipe.method).stiff
        self.atol = algebra.register(self.model.n_states * self.has_tolerances, kept=True)

    def is_in(self, phase: int) -> Value:
        return self.phase.get().eq(phase)

    def finish(self, condition: Value, status: int | Value) -> None:
        with self.kernel.when(condition, likely=True):
            self.status.set(status)
            self.phase.set(DONE)

    def end_with(self, condition: Value, status: int | Value) -> None:
        """At its next stop."""
        self.status.set(ir.select(condition, status, self.status.get()))

    def call(self, function: Function | External, t: Value, y: Vector) -> Vector:
        """One of the model's functions of ``([t], y, p)``."""
        return self.algebra.call(function, self.algebra.pack([t]), y, self.inputs.get())

    def _ends(self) -> list[Time]:
        setting = self.recipe.setting
        return [
            swept.get() if swept else Time.of(setting(name), setting(name + "_low"))
            for name, swept in zip(("start", "end"), self.swept_ends, strict=True)
        ]

    def direction(self) -> Value:
        if self.recipe.forward:
            return ir.const(1, self.real)
        start, end = self._ends()
        return ir.select(end.since(start) < 0, -1, 1, self.real)

    def span(self) -> tuple[Time, Time]:
        """The ends of the span, on the clock."""
        (start, end), direction = self._ends(), self.direction()
        return start.scaled(direction), end.scaled(direction)

    def end(self) -> Time:
        """Where it is heading: the end of its span, but for reverse mode's further runs."""
        return self.goal.get() if self.goal else self.span()[1]

    def now(self) -> Value:
        """The time, as the model sees it."""
        return self.direction() * self.time.get().high

    def elapsed(self, time: Time | None = None) -> Value:
        """From the start until a time, by default the present one."""
        return (time or self.time.get()).since(self.span()[0])

    def base(self, vector: Vector) -> Vector:
        """Without the tangents."""
        return self.algebra.part(vector, 0, self.model.n_base) if self.model.tangents else vector

    def slack(self) -> Value:
        """How far outside the span a time may lie, and still count as its end."""
        start, end = self._ends()
        given = self.recipe.setting("slack") * ir.maximum(abs(start.high), abs(end.high))
        return ir.maximum(start.resolution, end.resolution) + given

    def begin(self, index: Value) -> None:
        """Take up member number ``index``."""
        algebra, recipe, n_inputs = self.algebra, self.recipe, self.model.inputs.n_columns
        self.index.set(index)
        inputs = algebra.generate(n_inputs, lambda column: recipe.input(column, index))
        for i in algebra.indices(n_inputs):
            self.inputs.put(i, algebra.element(inputs, i))
        for i in algebra.indices(self.model.n_inputs - n_inputs):
            self.inputs.put(i + n_inputs, 0)
        for column, variable in zip(self.model.span_inputs, self.swept_ends, strict=True):
            if column is not None and variable is not None:
                low = None
                if column in recipe.low_inputs:
                    low = recipe.input(n_inputs + recipe.low_inputs.index(column), index)
                variable.set(Time.of(algebra.element(inputs, column), low))
        y0 = algebra.generate(self.model.n_states, recipe.given_y0)
        y0 = algebra.call(self.model.initial, y0, inputs)
        self.jump(y0)
        self.n_steps.set(0)
        self.status.set(Status.SUCCESS)
        self.phase.set(NEW)

        start, end = self.span()
        has_span = ir.is_finite(end.since(start))
        self.time.set(choose(has_span, start, Time.of(ir.const(float("nan"), self.real))))
        magnitude = algebra.fold("add", abs, inputs)
        # These apply even to a span of no length.
        if not (self.model.has_constraints or self.model.events or self.model.tangents):
            self.finish(end.since(start).eq(0), Status.SUCCESS)
        self.finish(
            ~(has_span & algebra.all_finite(y0) & magnitude.eq(magnitude)), Status.BAD_INPUT
        )

    def jump(self, y: Vector) -> None:
        """Set the state, other than by a whole step."""
        self.y.set(y)
        for i in self.algebra.indices(self.model.n_states * self.recipe.compensated):
            self.carry.put(i, 0)

    def change(self, action: Function | External, t: Value) -> None:
        """Jump by an action, of which the states that it leaves alone cost no code."""
        results = action.graph() if isinstance(action, Function) else []
        moved = {i: x for i, x in enumerate(results) if x is not ir.param(1, i)}
        if not 0 < 2 * len(moved) < len(results):
            return self.jump(self.call(action, t, self.y.get()))
        new = self.call(Function.of(action.sizes, [*moved.values()]), t, self.y.get())
        for i, value in zip(moved, self.algebra.unpack(new), strict=True):
            self.y.put(row := ir.const(i, ir.I64), value)
            if self.recipe.compensated:
                self.carry.put(row, 0)

    def record(self, row: Value, value: Value) -> None:
        self.kernel.store("records", row * self.recipe.setting("members") + self.index.get(), value)

    def record_all(self, name: str, vector: Vector) -> None:
        """From the first row of a variable on."""
        for i in self.algebra.indices(self.algebra.size(vector)):
            self.record(i + self.model.first_rows[name], self.algebra.element(vector, i))

    def choose_atol(self, speed: Value) -> None:
        """Each state's atol: as given, or ``1e-3 rtol min(1, s)`` for its own scale ``s``.

        ``speed`` is how fast a state that is all zero begins to move.
        """
        algebra, (start, end) = self.algebra, self.span()
        y, n = self.base(self.y.get()), self.model.n_base
        if self.model.complex:
            y = algebra.call(_moduli(n), y)
        largest = algebra.fold("max", abs, y)
        drift = speed * end.since(start)
        common = ir.select(largest > 0, largest, ir.select(drift > 0, drift, 1))

        def tolerance(i: Value) -> Value:
            own, given = abs(algebra.element(y, i)), self.recipe.given_atol(i)
            scale = ir.minimum(ir.select(own > 0, own, common), 1)
            atol = ir.select(given < 0, 1e-3 * self.recipe.setting("rtol") * scale, given)
            return ir.maximum(atol, self.tiny)

        atol = algebra.generate(n, tolerance)
        if tangents := self.model.tangents:
            scales = self.call(tangents.scales, self.now(), y)
            own = atol
            atol = algebra.generate(
                self.model.n_states,
                lambda i: ir.maximum(
                    algebra.element(own, i % n) * algebra.element(scales, i / n), self.tiny
                ),
            )
        self.atol.set(atol)


def _moduli(n: int) -> ir.Function:
    """Gives both parts of each complex number its modulus."""
    (y,) = ir.params([n])
    return ir.Function.of(
        [n], [ir.apply("hypot", y[i & ~1], y[min(i | 1, n - 1)]) for i in range(n)]
    )
