"""Put a model together from a problem's functions, in whichever form they are run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .. import ir
from ..ir import F64, External, Function
from .binding import Binding
from .calls import flat
from .checks import suggestion
from .events import CROSSING
from .mass import Mass
from .model import Model, Reduction, Source, Trigger, Variable
from .noise import diffusion_variable
from .ode import Role, check_names
from .reductions import OverTime
from .tracing import holds_complex

# Gives the function of ([t], y, p) that returns some variables.
Composer = Callable[[Sequence[Source]], Function | External]


class Assembly:
    """What is asked of a problem: the variables to save, and those to reduce over time."""

    def __init__(self, binding: Binding, save: Any, reductions: Sequence[OverTime]):
        self.binding, self.problem, self.reductions = binding, binding.problem, reductions
        problem = self.problem
        self.roles = list(problem.functions)
        self.slope = Variable("slope", problem.initial.shape, complex=problem.states[0].complex)
        names = [*(variable.name for variable in problem.states), *problem.observe]
        self.save = names if save is None else save
        wanted = [("save", name) for name in self.save]
        for option, name in wanted + [(f"reduce[{r.name!r}]", r.variable) for r in reductions]:
            if name not in names:
                raise ValueError(
                    f"{option} has {name!r}, which is no state or observable. "
                    + suggestion(name, names)
                )
        check_names([*problem.names, *(reduction.name for reduction in reductions)])

    @property
    def followed(self) -> list[int]:
        """The numbers of the functions that are followed all along each step."""
        roles = [Role("condition", str(e.name)) for e in self.problem.events if e.kind == CROSSING]
        roles += [Role("observable", reduction.variable) for reduction in self.reductions]
        return [i for i, role in enumerate(self.roles) if role in roles]

    def variables(self, results: Sequence[Any]) -> list[Variable]:
        """The layout of each function's result."""
        return [self._variable(*pair) for pair in zip(self.roles, results, strict=True)]

    def _variable(self, role: Role, result: Any) -> Variable:
        if result is None or isinstance(result, (str, dict)):
            what = "the new state" if role.kind == "action" else "numbers"
            raise TypeError(f"{role} must return {what}, but returned {result!r:.60}")
        if role.kind == "observable":
            dims = tuple(f"{role.name}_dim_{axis}" for axis in range(np.ndim(result)))
            return Variable(role.name, np.shape(result), dims, holds_complex(result))
        count, n = flat(result).size, len(self.problem.initial)
        if role.kind == "condition":
            if count != 1 or holds_complex(result):
                raise TypeError(f"{role} must return one real number, but returned {result!r:.60}")
            return Variable(role.kind)
        if role.kind == "diffusion":
            return diffusion_variable(result, self.slope)
        what = "derivatives" if role.kind == "fun" else "numbers"
        if count != n:
            raise ValueError(f"{role} returned {count} {what}, but y0 has {n} states")
        if not self.slope.complex and holds_complex(result):
            raise TypeError(f"{role} returned complex {what}, so y0 must be complex too")
        return self.slope

    def refuse_truth_values(self, results: Sequence[Any]) -> None:
        """A condition that is False is zero, and would silently never cross it."""
        for event in self.problem.events:
            role = Role("condition", str(event.name))
            first = flat(results[self.roles.index(role)]) if event.kind == CROSSING else None
            if first is not None and first.dtype == bool and not first.any():
                raise TypeError(
                    f"{role} returns a truth value, which cannot cross zero. Write `x - limit` "
                    "for `x > limit`, or use Event.when"
                )

    def model(self, variables: list[Variable], compose: Composer, **parts: Any) -> Model:
        problem, size = self.problem, self.problem.states[0].size
        named: dict[str, Source] = {
            state.name: (state, slice(i * size, (i + 1) * size))
            for i, state in enumerate(problem.states)
        }
        sources = {role: (variables[i], i) for i, role in enumerate(self.roles)}
        named |= {role.name: x for role, x in sources.items() if role.kind == "observable"}
        saved = [source for name, source in named.items() if name in self.save]

        def part(kind: str, name: str) -> Function | External | None:
            return compose([sources[Role(kind, name)]]) if Role(kind, name) in sources else None

        events = []
        for e in problem.events:
            condition, action = part("condition", name := str(e.name)), part("action", name)
            events.append(Trigger(name, e.kind, condition, action, e.terminal, e.direction, e.keep))
        reduced = dict.fromkeys(r.variable for r in self.reductions)
        functions = {name: compose([named[name]]) for name in reduced}
        reductions = [
            Reduction(_reduced(r, named[r.variable][0]), r.how, functions[r.variable])
            for r in self.reductions
        ]
        initial, span_inputs = self._start()
        return Model(
            inputs=self.binding.inputs,
            initial=initial,
            outputs=compose(saved),
            variables=tuple(variable for variable, _ in saved),
            states=problem.states,
            events=tuple(events),
            reductions=tuple(reductions),
            span_inputs=span_inputs,
            complex=self.slope.complex,
            reads_time=self.binding.reads_time(),
            mass=None if problem.mass is None else Mass(problem.mass, self.slope.complex),
            **parts,
        )

    def _start(self) -> tuple[Function, tuple[int | None, int | None]]:
        """The initial state, and the inputs that are the ends of the span."""
        inputs = self.binding.inputs
        y0, p = ir.params(sizes := (self.slope.size, inputs.n_columns))
        ends: list[int | None] = [None, None]
        for place, kind, start in zip(
            self.binding.places, inputs.kinds, inputs.starts, strict=False
        ):
            if place.span_end is not None:
                ends[place.span_end] = start
            elif place.state is not None and self.slope.complex:
                imaginary = p[start + 1] if kind == "c" else ir.const(0, F64)
                y0[2 * place.state : 2 * place.state + 2] = p[start], imaginary
            elif place.state is not None:
                y0[place.state] = p[start]
        return Function.of(sizes, y0), (ends[0], ends[1])


def _reduced(reduction: OverTime, variable: Variable) -> Variable:
    if variable.complex:
        raise TypeError(
            f"reduce[{reduction.name!r}] has the complex {variable.name!r}. "
            "Reduce a real observable of it, such as its modulus"
        )
    return Variable(reduction.name, variable.shape, variable.dims)
