"""A comparison with NaN is false, so it would turn a value that is missing into a result."""

from __future__ import annotations

import functools
import math
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from .. import ir
from ..ir import BOOL, F64, Value
from ..trace.machine import Machine
from ..trace.snapshot import Snapshot, slots_of
from .binding import Binding
from .inputs import Inputs
from .model import INPUTS
from .switches import inputs_reached
from .tracing import Tracer, flatten_any

_FALSE = ir.const(False, BOOL)
_MOST_PARTS = 100  # a larger array or mapping is data, in which NaN marks a gap


def _tests_for_nan(value: Value) -> bool:
    """Whether it is the comparison in ``isnan``, ``isinf`` or ``isfinite``."""
    if value.op not in ("lt", "eq", "ne"):
        return False
    a, b = value.args
    return a is b or b.is_const(math.inf)


def nan_at_zero_divisors(results: Sequence[Value]) -> list[Value]:
    """The results, which are NaN where they use a ``%`` or ``//`` by zero, if only to branch on."""
    lost: dict[Value, Value] = {}  # the condition under which each has no value
    for value in ir.ordered(results):
        args = value.args
        if value.op == "fma":  # as in mends_floor_division
            lost[value] = args[1].eq(0)
        elif not any(arg in lost for arg in args) or _tests_for_nan(value):
            continue
        else:
            parts = [lost.get(arg, _FALSE) for arg in args]
            if value.op == "select":
                parts = [parts[0], ir.select(args[0], parts[1], parts[2])]
            elif value.op in ("and", "or"):  # the other operand may settle it alone
                a, b = args if value.op == "and" else [~arg for arg in args]
                parts = [parts[0] & b, parts[1] & a, parts[0] & parts[1]]
            lost[value] = functools.reduce(Value.__or__, dict.fromkeys(parts))
        if lost[value] is _FALSE:
            del lost[value]
    return [ir.select(lost[x], math.nan, x) if x in lost else x for x in results]


def refuse_compared_nan(binding: Binding, snapshot: Snapshot) -> None:
    """Refuse a parameter that is NaN, if a result may depend on a comparison with it."""
    found = [text for name, x in binding.arguments.items() for text in _nan_parts(name, x)]
    if not found:
        return
    swept = binding.inputs
    try:
        taken = [(p.root.key, p.path) for p in binding.places if p.root]
        places = {text: binding.find(text) for text in found}
        names = [x for x, p in places.items() if p and p.root and (p.root.key, p.path) not in taken]
        # As inputs they stay visible in the trace, where constants would be folded away.
        inputs = Inputs((*swept.names, *names), swept.kinds + "f" * len(names))
        tracer = Tracer(binding.problem, snapshot, inputs, Machine(limited=True))
        functions = range(len(binding.functions)) if names else ()
        results = [value for i in functions for value in flatten_any(tracer.trace(i))]
    except Exception:  # what cannot be traced is taken as it is
        return
    missing = dict(zip(ir.params(tracer.sizes)[INPUTS][swept.n_columns :], names, strict=True))
    extremes = tracer.machine.python_extremes
    for comparison in _comparisons_with_nan(results, missing, extremes, inputs.n_columns):
        name = next((missing[x] for x in ir.ordered([comparison]) if x in missing), None)
        if name is not None:
            raise ValueError(
                f"the parameter {name!r} is NaN, and the model compares it. Give it a number, "
                "such as np.inf for a limit that is never reached, or test it with np.isnan first"
            )


def _nan_parts(text: str, value: Any, depth: int = 3) -> Iterator[str]:
    """The names, as a sweep would have them, of the numbers in a value that are NaN."""
    if isinstance(value, (float, np.floating)):
        yield from [text] * math.isnan(value)
    elif depth and not isinstance(value, (int, str)):
        parts: Any = None
        if isinstance(value, (list, tuple)) or isinstance(value, np.ndarray) and value.ndim:
            parts = enumerate(value) if len(value) <= _MOST_PARTS else ()
        elif (
            isinstance(value, Mapping) or getattr(value, "ndim", 0) == 1 and hasattr(value, "iloc")
        ):
            parts = value.items() if len(value) <= _MOST_PARTS else ()
        if parts is None:
            named = [(f"{text}.{key}", x) for key, x in slots_of(value).items()]
        else:
            named = [(f"{text}[{key!r}]", x) for key, x in parts]
        for name, part in named:
            yield from _nan_parts(name, part, depth - 1)


def _comparisons_with_nan(
    results: Sequence[Value], missing: Container[Value], extremes: Container[Value], n_inputs: int
) -> list[Value]:
    """Those that the results still depend on, once the tests for NaN are settled."""
    nan, comparisons = ir.const(math.nan, F64), []

    def rule(value: Value, args: list[Value]) -> Value | None:
        if value in missing:
            return nan
        if nan not in args or value.op == "select":
            return None
        if _tests_for_nan(value):
            return ir.const(value.op == "ne", BOOL)
        if value.type == BOOL or value in extremes:
            comparisons.append(value)  # a further input stands for its outcome
            return ir.param(INPUTS, n_inputs + len(comparisons) - 1).cast(value.type)
        if value.op in ("min", "max"):  # NumPy's, which test for NaN themselves
            return args[1]
        return nan if value.type == F64 else None

    settled = ir.rewrite(results, rule)
    reached = inputs_reached([settled[value] for value in results])
    return [value for i, value in enumerate(comparisons, n_inputs) if i in reached]
