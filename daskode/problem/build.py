"""Turn a problem and the names of its inputs into a model, in the form asked for."""

from __future__ import annotations

import copy
import math
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import ir
from ..errors import ModelError, SolveWarning
from ..ir import F64, External, Function
from ..trace.machine import Machine
from ..trace.symbols import Untraceable
from . import tracing
from .binding import Binding
from .calls import call_arrays, call_member, flat
from .checks import suggestion
from .inputs import Inputs
from .mass import Mass
from .model import Model, Variable
from .ode import ODEProblem
from .outline import outline
from .probes import Probes
from .switches import hold_switches, inputs_reached
from .tracing import Tracer, flatten, holds_complex
from .untraced import Source, Untraced

FORMS = ("auto", "kernel", "numba", "array", "python")
_WAY_OUT = (
    "Rewrite that part, or choose another form: form='numba' compiles loops and much of NumPy, "
    "form='array' calls the model on many members at once, and form='python' runs anything."
)


class Builder:
    """Holds the problem's functions as they are when it is made."""

    def __init__(self, problem: ODEProblem):
        if not isinstance(problem, ODEProblem):
            raise TypeError(f"problem must be a dk.ODEProblem, not {type(problem).__name__}")
        self.problem, self.snapshot = problem, problem.snapshot()
        self.binding = Binding(problem, self.snapshot.restore())
        self.slope = Variable("slope", problem.initial.shape, complex=problem.states[0].complex)

    def build(self, inputs: Inputs, members: np.ndarray | None, form: str, save: Any) -> Model:
        """``members`` has the input columns of a few members, to try the model on."""
        self.inputs, self.save = inputs, self._checked_save(save)
        self.binding.choose_inputs(inputs)
        if members is None or not members.shape[1]:
            members = self.binding.usual_inputs()
        self.probes = Probes(self.binding, members)
        with np.errstate(all="ignore"):
            if form == "array":
                count = len(self.binding.functions)
                calls = (call_arrays(self.binding, i, self.probes.at_start()) for i in range(count))
                return self._untraced(form, [result[..., 0] for result in calls])
            results = self.probes.first_results()
            if results:
                self._variables(results)
            if form in ("numba", "python"):
                try:
                    return self._untraced(form, results)
                except Untraceable as error:
                    raise ModelError(f"{error}\nform='python' runs any model.") from error.__cause__
            try:
                return self._traced(results)
            except Untraceable as error:
                return self._fall_back(form, error, results)

    def _checked_save(self, save: Any) -> list[str]:
        names = [*(variable.name for variable in self.problem.states), *self.problem.observe]
        chosen = names if save is None else [save] if isinstance(save, str) else list(save)
        for name in chosen:
            if name not in names:
                raise ValueError(
                    f"save has {name!r}, which is no state or observable. {suggestion(name, names)}"
                )
        return chosen

    def _variables(self, results: Sequence[Any]) -> list[Variable]:
        """The layout of each function's result."""
        for role, result in zip(["fun", *self.problem.observe], results, strict=True):
            if result is None or isinstance(result, (str, dict)):
                raise TypeError(f"{role} must return numbers, but returned {result!r:.60}")
        slope, n = results[0], len(self.problem.initial)
        if (count := flat(slope).size) != n:
            raise ValueError(f"fun returned {count} derivatives, but y0 has {n} states")
        if not self.slope.complex and holds_complex(slope):
            raise TypeError("fun returned complex derivatives, so y0 must be complex too")
        variables = [self.slope]
        for name, result in zip(self.problem.observe, results[1:], strict=True):
            dims = tuple(f"{name}_dim_{axis}" for axis in range(np.ndim(result)))
            variables.append(Variable(name, np.shape(result), dims, holds_complex(result)))
        return variables

    def _saved(self, variables: list[Variable]) -> list[Source]:
        """Each saved variable, with its rows of the state or the number of its function."""
        size = self.problem.states[0].size
        sources: list[Source] = [
            (state, slice(i * size, (i + 1) * size)) for i, state in enumerate(self.problem.states)
        ]
        sources += [(variable, i) for i, variable in enumerate(variables) if i]
        return [(variable, source) for variable, source in sources if variable.name in self.save]

    def _model(self, saved: Sequence[Source], **parts: Any) -> Model:
        sizes = self.slope.size, self.inputs.n_columns
        (y0, p), mass = ir.params(sizes), self.problem.mass
        ends: list[int | None] = [None, None]
        for place, kind, start in zip(
            self.binding.places, self.inputs.kinds, self.inputs.starts, strict=False
        ):
            if place.span_end is not None:
                ends[place.span_end] = start
            elif place.state is not None and self.slope.complex:
                imaginary = p[start + 1] if kind == "c" else ir.const(0, F64)
                y0[2 * place.state : 2 * place.state + 2] = p[start], imaginary
            elif place.state is not None:
                y0[place.state] = p[start]
        return Model(
            inputs=self.inputs,
            initial=Function.of(sizes, y0),
            variables=tuple(variable for variable, _ in saved),
            span_inputs=(ends[0], ends[1]),
            complex=self.slope.complex,
            reads_time=self.binding.reads_time(),
            mass=None if mass is None else Mass(mass, self.slope.complex),
            **parts,
        )

    # The kernel form

    def _traced(self, results: Sequence[Any] | None) -> Model:
        if self.slope.size > tracing.MAX_STATES:
            raise ModelError(
                f"a kernel takes at most {tracing.MAX_STATES:,} states. For more, use form='array'"
            )
        tracer = Tracer(self.problem, self.snapshot, self.inputs, machine := Machine())
        try:
            arrays = [tracer.trace(i) for i in range(len(self.binding.functions))]
        except ModelError:
            raise
        except Exception as error:
            raise self._bug_or_limit(error) from error
        variables = self._variables(arrays)
        graphs = [
            flatten(array, variable) for array, variable in zip(arrays, variables, strict=True)
        ]
        functions = [Function.of(tracer.sizes, graph) for graph in graphs]
        if sum(len(function.code) for function in functions) > tracing.MAX_OPERATIONS:
            raise ModelError(
                f"a kernel takes a model of at most {tracing.MAX_OPERATIONS:,} operations. "
                "For a larger one, use form='array'"
            )
        tables = machine.library.tables.data()
        tracing.raise_bugs(tracer, self.probes, tables)
        rhs, switches, unseen = hold_switches(graphs[0], self.inputs.n_columns)
        pulses = tracing.between_switches(self.probes, switches, tables) if switches else None
        for which, (variable, function) in enumerate(zip(variables, functions, strict=True)):
            tracing.check(self.probes, which, variable, function, tables, pulses)
        reached = inputs_reached([value for graph in graphs for value in graph])
        for name, columns in self.binding.columns_to_reach().items():
            if reached.isdisjoint(columns):
                raise ValueError(
                    f"the input {name!r} never reaches the model's result, so it would change "
                    "nothing. If a value is computed from it beforehand, sweep that value or "
                    "compute it inside the model"
                )
        y, saved = ir.params(tracer.sizes)[1], self._saved(variables)
        outputs = [x for _, s in saved for x in (y[s] if isinstance(s, slice) else graphs[s])]
        return self._model(
            saved,
            rhs=Function.of((*tracer.sizes, switches.settle.n_results if switches else 0), rhs),
            outputs=Function.of(tracer.sizes, outputs),
            switches=switches,
            tables=tables,
            unseen_switch=unseen,
        )

    def _bug_or_limit(self, error: Exception) -> Exception:
        """What to raise for an exception from a branch that the first real call did not take."""
        location = getattr(error, "location", "")
        if isinstance(error, (NameError, KeyError, AttributeError)) and "Symbol" not in str(error):
            error.add_note(f"in a branch of the model:\n{location}")
            raise error
        points = self.probes.scattered(24, wild=True)
        for which in range(len(self.binding.functions)):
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
        if form == "kernel":
            raise ModelError(f"{reason}\n{_WAY_OUT}") from error.__cause__
        try:
            model = self._untraced("numba", results, fallback=True)
        except Untraceable as second:
            raise ModelError(
                f"{reason}\nNor can Numba compile it. Rewrite that part, or pass form='python' to "
                "call the model as it is, or form='array' if it can take many members at once."
            ) from second
        warnings.warn(
            f"{reason}\nNumba compiles it instead, which is slower and runs on the CPU only. "
            "Pass form='numba' to say that you expect this.",
            SolveWarning,
            stacklevel=5,
        )
        return model

    def _untraced(self, form: str, results: Sequence[Any] | None, fallback: bool = False) -> Model:
        if results is None:  # no member has a value at its start
            results = [self.problem.initial, *[math.nan] * len(self.problem.observe)]
        variables = self._variables(results)
        saved = self._saved(variables)
        source = Untraced(copy.copy(self.problem), self.inputs, form, self.slope, tuple(saved))
        seen = outline(self.binding, self.snapshot, form, may_trace=not fallback)
        source.check(self.probes, variables, seen.reached)
        sizes = 1, self.slope.size, self.inputs.n_columns
        outputs: Function | External = External(sizes, sum(v.size for v, _ in saved), slot=1)
        if all(isinstance(rows, slice) for _, rows in saved):
            y = ir.params(sizes)[1]
            outputs = Function.of(sizes, [x for _, rows in saved for x in y[rows]])  # type: ignore[union-attr]
        return self._model(
            saved,
            rhs=External((*sizes, 0), self.slope.size, slot=0),
            outputs=outputs,
            switches=seen.switches,
            tables=seen.tables,
            form=form,
            externals=source,
            unseen_switch=seen.unseen_switch,
        )
