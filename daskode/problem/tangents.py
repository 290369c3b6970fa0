"""Differentiate a model: its state gains a *tangent* for each input, which is solved for with it.

The new state is a *base* of ``N`` numbers, and then ``N`` more for each tangent. The base is the
problem's state, and then the integrals that reductions over time need. The inputs gain a *shift*
for each tangent: the derivative of the present time. That is zero within a step. At a stop whose
time moves, the tangents include the move, and so every function gives its total derivative.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import dataclass, replace

import numpy as np

from .. import ir
from ..errors import ModelError
from ..ir import F64, External, Function, Value
from ..ir.derivative import Gradient, gradients
from . import jumps
from .events import CROSSING, WHEN
from .mass import Mass
from .model import INPUTS, STATE, TIME, Model, Reduction, Reverse, Tangents, Trigger, Variable
from .switches import hold_switches, substitute

MAX_STATES, MAX_OPERATIONS = 20_000, 500_000
_ZERO, _ONE = ir.const(0, F64), ir.const(1, F64)


@dataclass(frozen=True)
class Request:
    """Derivatives by the inputs ``names``: of all results or, if ``summed``, of the one output.

    ``reversible`` says that the method has an adjoint.
    """

    names: tuple[str, ...] = ()
    summed: bool = False
    reversible: bool = False


def differentiate(
    model: Model, equations: list[Value], request: Request, smooth: Container[Value], t0: float
) -> Model:
    """``equations`` are the right side and the entries of any noise, with their branches on time.

    The branches in ``smooth`` are known to make no jump.
    """
    return _Differentiator(model, equations, request, smooth, t0).model()


def _traced(function: Function | External | None) -> list[Value]:
    assert isinstance(function, Function)
    return function.graph()


class _Differentiator:
    def __init__(
        self,
        model: Model,
        equations: list[Value],
        request: Request,
        smooth: Container[Value],
        t0: float,
    ):
        self.plain, self.request, self.n, inputs = model, request, model.n_states, model.inputs
        self.columns = [inputs.starts[inputs.names.index(name)] for name in request.names]
        self.wrt = [ir.param(INPUTS, column) for column in self.columns]
        self.ends = [
            self.columns.index(i) if i in self.columns else None for i in model.span_inputs
        ]
        self.rhs, self.noise = equations[: self.n], equations[self.n :]
        self.initial = self._in_rhs_terms(model.initial)
        self.start = (
            ir.const(t0, F64) if (i := model.span_inputs[0]) is None else ir.param(INPUTS, i)
        )
        self.integrals = [self._integrate(reduction) for reduction in model.reductions]
        self.base = len(self.rhs)
        self.branches = jumps.state_branches([*self.rhs, *self.noise], smooth)
        followed = [value for function in model.followers for value in _traced(function)]
        self.held, self.switches, _ = hold_switches(
            [*self.rhs, *self.noise], inputs.n_columns, followed
        )
        self.timing = jumps.switch_timing([*self.rhs, *self.noise, *followed], self.wrt)
        self._refuse_what_has_no_derivative()
        moves = self.branches or self.timing.moves or self.ends != [None, None]
        self.reverse = request.reversible and not (
            moves or model.events or model.mass or model.noise
        )
        self.count = 1 if self.reverse else len(self.wrt)
        self.sizes = 1, self.base * (1 + self.count), inputs.n_columns + self.count
        if self.sizes[1] > MAX_STATES or self.count * model.rhs.cost > MAX_OPERATIONS:
            raise ValueError(
                f"{self.count} derivatives of {self.base} states are too many for forward mode, "
                f"which takes {MAX_STATES:,} numbers and {MAX_OPERATIONS:,} operations. "
                "Ask for fewer at a time"
            )

    @staticmethod
    def _in_rhs_terms(initial: Function) -> list[Value]:
        _, y, p = ir.params([1, *initial.sizes])
        return initial.inline([y, p])

    def _add_state(self, rate: Value, start: Value = _ZERO) -> Value:
        self.rhs, self.initial = [*self.rhs, rate], [*self.initial, start]
        return ir.param(STATE, len(self.rhs) - 1)

    def _integrate(self, reduction: Reduction) -> list[Value]:
        """Its rows, from new states, the time, and the time elapsed since the start."""
        rows, elapsed = [], ir.param(TIME, 1)
        for x in (
            _traced(reduction.function) if reduction.how in ("integral", "mean", "std") else ()
        ):
            if reduction.how == "std":  # about the first value, or the squares would cancel
                at_start = dict(zip(ir.params([1, self.n])[1], self.initial, strict=False))
                (first,) = substitute([x], at_start | {ir.param(TIME, 0): self.start})
                x = x - self._add_state(_ZERO, ir.select(ir.is_finite(first), first, 0))
                mean, square = (self._add_state(rate) / elapsed for rate in (x, x * x))
                spread = ir.apply("sqrt", ir.maximum(square - mean * mean, 0))
                rows.append(ir.select(elapsed.eq(0), 0, spread))
            elif reduction.how == "mean":
                rows.append(ir.select(elapsed.eq(0), x, self._add_state(x) / elapsed))
            else:
                rows.append(self._add_state(x))
        return rows

    def _refuse_what_has_no_derivative(self) -> None:
        model, reason = self.plain, None
        extremes = [r for r in model.reductions if r.sign]
        crossings = [event for event in model.events if event.kind == CROSSING]
        if named := [e.name for e in model.events if e.kind == WHEN and e.interrupts]:
            reason = (
                f"the event {named[0]!r} fires after steps, so its time has no derivative. "
                "Give it a condition that crosses zero"
            )
        elif named := [r.variable.name for r in extremes if jumps.has_kinks(_traced(r.function))]:
            reason = (
                f"the extreme {named[0]!r} is of an observable with a branch, and may lie on that. "
                "Take it of a smooth one"
            )
        elif model.noise and (self.branches or extremes or crossings):
            reason = (
                "on a stochastic path, a crossing, an extreme and a branch on the state have no "
                "derivative along the path. A branch that makes no jump can be written with min, "
                "max or abs"
            )
        elif model.noise and (self.timing.moves or self.ends != [None, None]):
            reason = "a stochastic path has no derivative by a time, such as an end or a switch"
        elif jumps.has_hidden_switch(self.rhs, self.wrt):
            reason = (
                "a quotient such as (t - a) / abs(t - a) may jump at a time that moves. Write it "
                "with np.sign or np.arctan2"
            )
        elif len(self.branches) > jumps.MAX_BRANCHES:
            reason = f"it has more than {jumps.MAX_BRANCHES} branches on the state, which may jump"
        if reason:
            raise ModelError(f"the model cannot be differentiated: {reason}")

    # Derivatives

    def _seeds(self, shifted: bool) -> dict[Value, Gradient]:
        (t,), y, p = ir.params(self.sizes)
        blocks = range(self.count)
        seeds = {y[i]: {j: y[(1 + j) * self.base + i] for j in blocks} for i in range(self.base)}
        seeds |= {q: {j: _ONE} for j, q in enumerate(self.wrt)}
        if self.reverse:  # one tangent in no special direction, only to bound the steps
            sizes = [
                ir.select(q.eq(0), 1, abs(q)) * (1 + 0.618 * j % 1) for j, q in enumerate(self.wrt)
            ]
            seeds |= {q: {0: size} for q, size in zip(self.wrt, sizes, strict=True)}
        return seeds | ({t: dict(enumerate(p[-self.count :]))} if shifted else {})

    def _rows(self, values: Sequence[Value], seeds: dict[Value, Gradient]) -> list[list[Value]]:
        return [[row.get(j, _ZERO) for j in range(self.count)] for row in gradients(values, seeds)]

    def _by_value(self, values: Sequence[Value]) -> list[Value]:
        """The derivatives of the first value, then those of the next."""
        return [x for row in self._rows(values, self._seeds(True)) for x in row]

    def _extended(self, values: Sequence[Value], seeds: dict[Value, Gradient]) -> list[Value]:
        """The values, and then all their derivatives by each input in turn."""
        return [
            *values,
            *(x for block in zip(*self._rows(values, seeds), strict=True) for x in block),
        ]

    def _function(self, values: Sequence[Value]) -> Function:
        return Function.of(self.sizes, values)

    def _tangent_of(self, variable: Variable) -> Variable:
        shape, dims = (*variable.shape, len(self.wrt)), (*variable.dims, "wrt")
        return Variable("grad" if self.request.summed else f"{variable.name}_sens", shape, dims)

    # The parts of the model

    def model(self) -> Model:
        plain, base, blocks = self.plain, self.base, 1 + self.count
        sizes = (*self.sizes, self.switches.settle.n_results if self.switches else 0)
        # Constraints hold at the shifted time too.
        rhs = self._extended(self.held[:base], self._seeds(plain.has_constraints))
        noise, mass = plain.noise, plain.mass
        if noise:
            entries = tuple((j * base + i, k) for j in range(blocks) for i, k in noise.entries)
            function = Function.of(sizes, self._extended(self.held[base:], self._seeds(False)))
            noise = replace(noise, function=function, entries=entries)
        base_mass = mass and Mass(_padded(mass.matrix, base), False)
        events = [*map(self._event, plain.events), *map(self._hidden_event, self.branches)]
        outputs, variables = self._outputs()
        return replace(
            plain,
            initial=self._initial(),
            rhs=Function.of(sizes, rhs),
            outputs=outputs,
            variables=() if self.request.summed else variables,
            events=tuple(events),
            reductions=tuple(map(self._reduction, plain.reductions)),
            switches=self.switches,
            noise=noise,
            mass=base_mass and Mass(np.kron(np.eye(blocks), base_mass.matrix), False),
            tangents=self._tangents(events, variables, base_mass, sizes),
        )

    def _initial(self) -> Function:
        y, p = ir.params(self.sizes[1:])
        seeds = {x: row for x, row in self._seeds(False).items() if x.attr[0] == INPUTS}
        start = self._function(self._extended(self.initial, seeds))
        return Function.of(self.sizes[1:], start.inline([[], y, p]))

    def _outputs(self) -> tuple[Function, tuple[Variable, ...]]:
        values, variables = _traced(self.plain.outputs), list(self.plain.variables)
        rows, extra = iter(values), []
        for variable in self.plain.variables:
            own = [next(rows) for _ in range(variable.size)]
            if not variable.complex:
                extra += [] if self.reverse else self._by_value(own)
                variables.append(self._tangent_of(variable))
        return self._function([] if self.reverse else values + extra), tuple(variables)

    def _event(self, event: Trigger) -> Trigger:
        action = None
        if event.action:
            integrals = ir.params(self.sizes)[1][self.n : self.base]
            action = self._function(
                self._extended(_traced(event.action) + integrals, self._seeds(True))
            )
        condition = event.condition and self._function(_traced(event.condition))
        return replace(event, condition=condition, action=action, moves=event.kind == CROSSING)

    def _hidden_event(self, condition: Value) -> Trigger:
        return Trigger("", CROSSING, self._function([condition]), None, 0, 0, 0, moves=True)

    def _reduction(self, reduction: Reduction) -> Reduction:
        values = _traced(reduction.function)
        tangent = self._function(self._by_value(values)) if reduction.sign else None
        return replace(reduction, function=self._function(values), tangent=tangent)

    def _tangents(
        self,
        events: Sequence[Trigger],
        variables: tuple[Variable, ...],
        base_mass: Mass | None,
        sizes: tuple[int, ...],
    ) -> Tangents:
        plain, ((t,), y, p), summed = self.plain, ir.params(self.sizes), self.request.summed
        seeds, shifts = self._seeds(True), p[-self.count :]
        seeds[ir.param(TIME, 1)] = {j: x - float(j == self.ends[0]) for j, x in enumerate(shifts)}
        summary = [t, *(x for rows in self.integrals for x in rows)]
        summarised = [
            r.variable for r, x in zip(plain.reductions, self.integrals, strict=True) if x
        ]
        extremes = [r.variable for r in plain.reductions if r.variable not in summarised]
        records = [*map(self._tangent_of, [Variable("t_final"), *summarised, *extremes])]
        summary = [] if summed else [x for row in self._rows(summary, seeds) for x in row]
        crossings = [_traced(e.condition)[0] if e.moves else None for e in events]
        reverse = None
        if self.reverse:
            rhs = Function.of((1, self.n, *sizes[2:]), self.held)
            reverse = Reverse(tuple(self.columns), rhs, plain.outputs, plain.initial)
        return Tangents(
            names=self.request.names,
            count=self.count,
            base=self.base,
            base_mass=base_mass,
            ends=(self.ends[0], self.ends[1]),
            summed=summed,
            records=variables if summed else tuple(records),
            scales=self._function([_ONE, *self._scales()]),
            summary=Function.of((2, *self.sizes[1:]), summary),
            hit=self._function(self._by_value([t, *y[: self.n * (not plain.complex)]])),
            probes=tuple(None if g is None else self._probe(g) for g in crossings),
            adopt=self.timing.adoption(self.sizes, bool(events))
            if self.switches and not self.reverse
            else None,
            reverse=reverse,
        )

    def _scales(self) -> list[Value]:
        """Of each tangent's atol, against the state's."""
        if not self.reverse:
            return [1 / ir.maximum(abs(q), 1) for q in self.wrt]
        sizes = [ir.select(q.eq(0), 1, abs(q)) for q in self.wrt]
        return [ir.minimum(sum(sizes[1:], sizes[0]), 1)]

    def _probe(self, condition: Value) -> Function:
        (rates,) = self._rows([condition], self._seeds(False))
        return self._function(jumps.probe(condition, rates, self.base))


def _padded(mass: np.ndarray, size: int) -> np.ndarray:
    padded = np.eye(size)
    padded[: len(mass), : len(mass)] = mass
    return padded
