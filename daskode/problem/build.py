"""Turn a problem and the names of its inputs into a model, in the form asked for."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import ir
from ..errors import ModelError, warn
from ..ir import External, Function, Value
from ..trace.data import Tables
from ..trace.machine import Machine
from ..trace.symbols import Untraceable, check_count
from . import tracing
from .assembly import Assembly
from .binding import Binding
from .calls import call_arrays, call_member
from .inputs import Inputs
from .model import Model, Source, Variable
from .noise import describe_noise
from .ode import ODEProblem
from .outline import outline
from .probes import Probes
from .reductions import OverTime
from .sde import SDEProblem
from .switches import hold_switches, inputs_reached
from .tangents import Request, differentiate
from .tracing import Tracer, flatten
from .undefined import nan_at_zero_divisors, refuse_compared_nan
from .untraced import Untraced

FORMS = ("auto", "kernel", "numba", "array", "python")
_NO_TRACE = "derivatives are taken from the trace of a model"
_WAY_OUT = (
    "Rewrite that part, or choose another form: form='numba' compiles loops and much of NumPy, "
    "form='array' calls the model on many members at once, and form='python' runs anything."
)


class Builder:
    """Holds the problem's functions as they are when it is made."""

    def __init__(self, problem: ODEProblem, loss: Any = None):
        if not isinstance(problem, ODEProblem):
            raise TypeError(
                f"problem must be a dk.ODEProblem or dk.SDEProblem, not {type(problem).__name__}"
            )
        problem = problem if loss is None else problem.with_loss(loss)
        self.problem, self.snapshot = problem, problem.snapshot()
        self.binding = Binding(problem, self.snapshot.restore())

    def build(
        self,
        inputs: Inputs,
        members: np.ndarray | None,
        form: str,
        save: Any,
        reductions: Sequence[OverTime],
        request: Request,
    ) -> Model:
        """``members`` has the input columns of a few members, to try the model on."""
        self.inputs, self.assembly = inputs, Assembly(self.binding, save, reductions)
        self.request = request
        if request.names and form not in ("auto", "kernel"):
            raise ModelError(f"{_NO_TRACE}, and the form {form!r} has none. Use form='kernel'")
        self.sizes = 1, self.assembly.slope.size, inputs.n_columns
        self.binding.choose_inputs(inputs)
        if members is None or not members.shape[1]:
            members = self.binding.usual_inputs()
        self.probes = Probes(self.binding, members)
        with np.errstate(all="ignore"):
            if results := self._first_results(form):
                self.assembly.variables(results)
                self.assembly.refuse_truth_values(results)
            refuse_compared_nan(self.binding, self.snapshot)
            if form in ("array", "numba", "python"):
                try:
                    return self._untraced(form, results)
                except Untraceable as error:
                    raise ModelError(f"{error}\nform='python' runs any model.") from error.__cause__
            try:
                return self._traced(results)
            except Untraceable as error:
                return self._fall_back(form, error, results)

    def _first_results(self, form: str) -> list[Any] | None:
        if form != "array":
            return self.probes.first_results()
        return [self._first_of_array(which) for which in range(len(self.binding.functions))]

    def _first_of_array(self, which: int) -> np.ndarray:
        """A result whose shape ignores the count of members is a constant, and has no such axis."""
        points = self.binding.at_own_times(which, self.probes.at_start())
        once, twice = (
            call_arrays(self.binding, which, [np.tile(x, copies) for x in points])
            for copies in (1, 2)
        )
        return once if once.shape == twice.shape else once[..., 0]

    def _joined(self, sources: Sequence[Source], graphs: Mapping[int, list[Value]]) -> Function:
        y = ir.params(self.sizes)[1]
        rows = [x for _, s in sources for x in (y[s] if isinstance(s, slice) else graphs[s])]
        return Function.of(self.sizes, rows)

    # The kernel form

    def _traced(self, results: Sequence[Any] | None) -> Model:
        if self.assembly.slope.size > tracing.MAX_STATES:
            raise ModelError(
                f"a kernel takes at most {tracing.MAX_STATES:,} states. For more, use form='array'"
            )
        tracer = Tracer(self.problem, self.snapshot, self.inputs, machine := Machine(limited=True))
        try:
            arrays = [tracer.trace(i) for i in range(len(self.binding.functions))]
        except ModelError:
            raise
        except Exception as error:
            raise self._bug_or_limit(error) from error
        variables = self.assembly.variables(arrays)
        graphs = [
            flatten(array, variable) for array, variable in zip(arrays, variables, strict=True)
        ]
        functions = [Function.of(tracer.sizes, graph) for graph in graphs]
        check_count(sum(len(function.code) for function in functions))
        tables = machine.library.tables.data()
        tracing.raise_bugs(tracer, self.probes, tables)
        reached = inputs_reached([value for graph in graphs for value in graph])
        graphs = [
            nan_at_zero_divisors(graph) if function.uses("fma") else graph
            for graph, function in zip(graphs, functions, strict=True)
        ]
        followed = [value for which in self.assembly.followed for value in graphs[which]]
        equations = [value for graph in graphs[: self.binding.n_equations] for value in graph]
        held, switches, unseen = hold_switches(equations, self.inputs.n_columns, followed)
        sizes, n = (*self.sizes, switches.settle.n_results if switches else 0), self.sizes[1]
        noise = None
        if isinstance(self.problem, SDEProblem):
            kept = [i for i, entry in enumerate(graphs[1]) if not entry.is_const(0)]
            function = Function.of(sizes, [held[n + i] for i in kept])
            noise = describe_noise(self.problem, variables[1], function, kept, graphs[1])
        pulses = tracing.between_switches(self.probes, switches, tables) if switches else None
        for which, (variable, function) in enumerate(zip(variables, functions, strict=True)):
            tracing.check(self.probes, which, variable, function, tables, pulses)
        for name, columns in self.binding.columns_to_reach().items():
            if reached.isdisjoint(columns):
                raise ValueError(
                    f"the input {name!r} never reaches the model's result, so it would change "
                    "nothing. If a value is computed from it beforehand, sweep that value or "
                    "compute it inside the model"
                )
        model = self.assembly.model(
            variables,
            lambda sources: self._joined(sources, dict(enumerate(graphs))),
            rhs=Function.of(sizes, held[:n]),
            noise=noise,
            switches=switches,
            tables=tables,
            unseen_switch=unseen,
        )
        if not self.request.names:
            return model
        if unseen:
            raise ModelError(f"the model cannot be differentiated at its switch\n{unseen}")
        if self.request.summed and model.variables != (Variable("loss"),):
            raise TypeError("loss must return one real number")
        equations = graphs[0] + [x for x in equations[n:] if not x.is_const(0)]
        smooth = machine.library.tables.smooth - machine.library.tables.rough
        return differentiate(model, equations, self.request, smooth, self.problem.t_span[0])

    def _bug_or_limit(self, error: Exception) -> Exception:
        """What to raise for an exception from a branch that the first real call did not take."""
        location = getattr(error, "location", "")
        if isinstance(error, (NameError, KeyError, AttributeError)) and "Symbol" not in str(error):
            error.add_note(f"in a branch of the model:\n{location}")
            raise error
        for which in range(len(self.binding.functions)):
            points = self.binding.at_own_times(which, self.probes.scattered(24, wild=True))
            for t, y, p in zip(points[0], points[1].T, points[2].T, strict=True):
                try:
                    call_member(self.binding, which, t, y, p)
                except Exception as real_error:
                    if type(real_error) is type(error):
                        raise real_error from None
        limit = Untraceable(f"this is not supported ({type(error).__name__}: {error})")
        vars(limit)["location"] = location
        return limit

    # The other forms

    def _fall_back(self, form: str, error: Untraceable, results: Sequence[Any] | None) -> Model:
        reason = (
            f"the model cannot become a kernel: {error}\n{getattr(error, 'location', '')}".strip()
        )
        if self.request.names:
            raise ModelError(f"{reason}\n{_NO_TRACE.capitalize()}.") from error.__cause__
        if form == "kernel":
            raise ModelError(f"{reason}\n{_WAY_OUT}") from error.__cause__
        try:
            model = self._untraced("numba", results, fallback=True)
        except Untraceable as second:
            raise ModelError(
                f"{reason}\nNor can Numba compile it. Rewrite that part, or pass form='python' to "
                "call the model as it is, or form='array' if it can take many members at once."
            ) from second
        warn(
            f"{reason}\nNumba compiles it instead, which is slower and runs on the CPU only. "
            "Pass form='numba' to say that you expect this."
        )
        return model

    def _untraced(self, form: str, results: Sequence[Any] | None, fallback: bool = False) -> Model:
        assembly, slope = self.assembly, self.assembly.slope
        if results is None:  # no member has a value at its start
            whole = [role.kind in ("fun", "diffusion", "action") for role in assembly.roles]
            results = [self.problem.initial if is_whole else math.nan for is_whole in whole]
        variables, tables = assembly.variables(results), Tables()
        # These are needed many times a step, and only a trace shows that one is linear.
        graphs = self._trace_some(assembly.followed, variables, tables)
        followed = [value for graph in graphs.values() for value in graph]
        seen = outline(self.binding, self.snapshot, form, not fallback, tables, followed)
        slots: list[tuple[Source, ...]] = []

        def compose(sources: Sequence[Source]) -> Function | External:
            if all(isinstance(origin, slice) or origin in graphs for _, origin in sources):
                return self._joined(sources, graphs)
            slots.append(tuple(sources))
            return External(self.sizes, sum(v.size for v, _ in sources), slot=len(slots) - 1)

        rhs, noise = compose([(slope, 0)]), None
        if isinstance(self.problem, SDEProblem):  # a trace of it serves only to show its structure
            graph = self._trace_some([1], variables, Tables()).get(1)
            function, every = compose([(variables[1], 1)]), range(variables[1].size)
            noise = describe_noise(self.problem, variables[1], function, every, graph)
        model = assembly.model(
            variables,
            compose,
            rhs=rhs,
            noise=noise,
            switches=seen.switches,
            tables=tables.data(),
            form=form,
            unseen_switch=seen.unseen_switch,
        )
        source = Untraced(copy.copy(self.problem), self.inputs, form, slope, tuple(slots))
        source.check(self.probes, variables, seen.reached | inputs_reached(followed))
        return replace(model, externals=source)

    def _trace_some(
        self, numbers: Sequence[int], variables: list[Variable], tables: Tables
    ) -> dict[int, list[Value]]:
        """Those of some functions that can be traced after all."""
        graphs = {}
        for which in numbers:
            binding = Binding(self.problem, self.snapshot.restore(), self.inputs)
            tracer = Tracer(self.problem, self.snapshot, self.inputs, Machine(tables=tables))
            try:
                graph = flatten(tracer.trace(which), variables[which])
                function = Function.of(self.sizes, graph)
                probes = Probes(binding, self.probes.members)
                tracing.check(probes, which, variables[which], function, tables.data(), None)
            except Exception:  # then it is called like the rest, which shows any bug of its own
                continue
            if len(graph) == variables[which].size:
                graphs[which] = graph
        return graphs
