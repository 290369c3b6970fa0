"""Trace a problem's functions, and check the result against the functions themselves."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from .. import ir
from ..errors import ModelError
from ..ir import F64, Function, Value, interpreter
from ..trace.arrays import Masked, has_symbols
from ..trace.data import Data
from ..trace.functions import where
from ..trace.heap import Join, objects
from ..trace.machine import Machine, NoResult
from ..trace.snapshot import Snapshot
from ..trace.symbols import NUMBERS, Complex, Symbol, Untraceable, is_complex, real
from .binding import Binding
from .calls import Points, flat, on_members, real_rows
from .inputs import Inputs
from .model import Switches, Variable
from .ode import ODEProblem
from .probes import Probes, check_repeatable, describe_mismatch

_LONG_HISTORY = 10_000
MAX_STATES = 2000


def input_symbol(kind: str, first: Value, second: Value | None = None) -> Any:
    if second is not None:
        return Complex(Symbol(first, False), Symbol(second, False))
    return Symbol(first.cast(ir.BOOL if kind == "b" else F64), False)


class Tracer:
    """Gives each function's results as expressions in ``([t], y, p)``."""

    def __init__(self, problem: ODEProblem, snapshot: Snapshot, inputs: Inputs, machine: Machine):
        self.problem, self.machine = problem, machine
        self.binding = Binding(problem, snapshot.restore(machine.wrap), inputs)
        self.inputs, self.complex = inputs, problem.initial.dtype.kind == "c"
        self.sizes = 1, len(problem.initial) * (1 + self.complex), inputs.n_columns
        machine.lasting = machine.library.tables.lasting = self.binding.copy.objects

    def arguments(self, t: Value, y: Sequence[Value]) -> tuple[Any, Any]:
        state: list[Any] = [Symbol(value) for value in y]
        state = [*map(Complex, state[::2], state[1::2])] if self.complex else state
        return Symbol(t, numpy=self.problem.tfirst), objects(state)

    def array_arguments(self, t: Value, y: Sequence[Value]) -> tuple[Any, Any]:
        """For a model of whole arrays: one member, whose state is plain, so FFTs and such work."""
        y0 = self.problem.initial
        return objects([Symbol(t)]), y0[:, None] + 0.1 * np.abs(y0).max() + 1e-3

    def trace(self, which: int, array_form: bool = False) -> np.ndarray:
        """One function's result, as an array of numbers and symbols."""
        machine, heap = self.machine, self.machine.heap
        arguments = self.array_arguments if array_form else self.arguments
        (t,), y, p = ir.params(self.sizes)
        with machine.tracing():
            values = self.inputs.join(p, input_symbol)
            values = [objects([value]) for value in values] if array_form else values
            self.binding.set_inputs(values, machine.library.set_item)
            before = heap.save()
            result = self._call(which, *arguments(t, y))
            after_one = heap.save()
            if heap.outlives(heap.differences(before, after_one), machine.lasting):
                # Whatever a second call changes again is made unknown. The result must not care.
                (other_t, unknown), other_y = ir.params([*self.sizes, 2, len(y)])[3:]
                self._call(which, *arguments(other_t, other_y))
                join = Join(heap, Symbol(unknown > 0), (after_one, heap.save()))
                heap.restore(join.state(matters=lambda obj: False))
                for history in heap.growing(after_one, machine.lasting):
                    heap.touch(history)
                    history += history[-1:] * _LONG_HISTORY
                if flatten_any(self._call(which, *arguments(t, y))) != flatten_any(result):
                    raise ModelError(
                        "the model has hidden state: its result depends on what an earlier call "
                        "wrote to an object or a global. A solver calls it at trial points, in "
                        "no fixed order, so keep what it must remember in y"
                    )
        return result

    def _call(self, which: int, t: Any, y: Any) -> np.ndarray:
        args, kwargs = self.binding.call_arguments(which, t, y)
        result = self.machine.trace(self.binding.functions[which], args, kwargs, self._as_array)
        failed = Symbol(self.machine.failure)
        return result if failed.value.is_const(0) else objects(where(failed, math.nan, result))

    def _as_array(self, result: Any) -> Any:
        result = self.machine.library.gather(result)
        if result is None:
            raise NoResult("a branch of the function returns None")
        if isinstance(result, Masked):
            result.refuse()
        if isinstance(result, (list, tuple)) and len({np.shape(x) for x in result}) > 1:
            result = flat([objects(x) for x in result])
        array = objects(result).copy()
        for element in {type(x): x for x in array.flat}.values():
            if not isinstance(element, NUMBERS):
                float(element)  # raises, in Python's words, for what is no number
        return array


def flatten_any(array: np.ndarray) -> list[Value]:
    return [real(part) for x in array.flat for part in (x.real, x.imag)]


def flatten(array: np.ndarray, variable: Variable) -> list[Value]:
    if variable.complex:
        return flatten_any(array)
    # Most of a large diffusion is zeros, and need not be converted one by one.
    converted = functools.cache(lambda number, sign: real(number))
    return [
        converted(x, math.copysign(1, x)) if isinstance(x, (int, float)) else real(x)
        for x in array.flat
    ]


def holds_complex(result: Any) -> bool:
    array = flat(result)
    return any(map(is_complex, array.flat)) if has_symbols(array) else array.dtype.kind == "c"


def evaluate(function: Function, points: Points, tables: Data) -> np.ndarray:
    t, y, p = points
    rows = interpreter.call(
        function, [[t], real_rows(y, y.dtype.kind == "c"), p], {"tables": tables.values}
    )
    found = np.empty((len(rows), len(t)))
    for i, row in enumerate(rows):
        found[i] = row
    return found


def between_switches(probes: Probes, switches: Switches, tables: Data) -> Points:
    """Points inside the pulses, which points at random times would miss."""
    t, y, p = probes.scattered(8)
    start, end = probes.spans[:, np.arange(len(t)) % probes.spans.shape[1]]
    direction, flips = np.where(end < start, -1.0, 1.0), [np.r_[start[:1], t[1:]]]
    for _ in range(4):
        *_, flip = interpreter.call(
            switches.settle, [[flips[-1], direction], p], {"tables": tables.values}
        )
        flips.append(direction * np.minimum(flip, direction * end))
    left, right = np.concatenate(flips[:-1]), np.concatenate(flips[1:])
    wide = np.abs(right - left) > 1e-12 * np.abs(right)
    return (0.6 * left + 0.4 * right)[wide], np.tile(y, 4)[:, wide], np.tile(p, 4)[:, wide]


def check(
    probes: Probes,
    which: int,
    variable: Variable,
    function: Function,
    tables: Data,
    extra: Points | None,
) -> None:
    """Compare a trace with its function on real numbers, at ``extra`` points too."""
    branches = any(op in ("select", "min", "max") for op, *_ in function.code)
    points = probes.scattered(24 if branches else 4, wild=True)
    if extra:
        points = [np.concatenate(pair, -1) for pair in zip(points, extra, strict=True)]
    points = probes.binding.at_own_times(which, points)
    expected = on_members(probes.binding, which, variable, points)
    if mismatch := describe_mismatch(points, expected, evaluate(function, points, tables)):
        check_repeatable(expected, on_members(probes.binding, which, variable, points))
        raise Untraceable(f"its translation is wrong: {mismatch}")


def raise_bugs(tracer: Tracer, probes: Probes, tables: Data) -> None:
    """A bad index or a missing return would act as NaN. On a branch in ordinary use it is a bug."""
    for condition, error in tracer.machine.accidents:
        if evaluate(
            Function.of(tracer.sizes, [condition.cast(F64)]), probes.scattered(24), tables
        ).any():
            error.add_note(f"in a branch of the model:\n{getattr(error, 'location', '')}".strip())
            raise TypeError(*error.args) if isinstance(error, NoResult) else error
