"""The shape and the structure of a stochastic problem's noise."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import ir
from ..errors import ModelError
from ..ir import External, Function, Value
from ..ir.derivative import gradients
from ..trace.arrays import has_symbols
from ..trace.symbols import MAX_OPERATIONS
from .events import CROSSING
from .model import STATE, Model, Noise, Variable
from .sde import SDEProblem
from .tracing import holds_complex

MAX_ENTRIES = 10**6
MAX_TERMS = MAX_OPERATIONS // 2  # each is a product and a sum in the kernel


def diffusion_variable(result: Any, slope: Variable) -> Variable:
    (n,), shape = slope.shape, np.shape(result)
    shape = (1,) if n == 1 and not shape else shape
    if len(shape) not in (1, 2) or shape[0] != n or 0 in shape:
        raise ValueError(
            f"diffusion returned the shape {shape}, but y0 has {n} states. Return {n} numbers for "
            f"independent noise on each, or a matrix of {n} rows with a column for each source"
        )
    if np.size(result) > MAX_ENTRIES:
        raise ValueError(f"diffusion may return at most {MAX_ENTRIES:,} numbers")
    if not has_symbols(array := np.asarray(result)):  # before the time for a trace is spent
        _check_terms(int(np.count_nonzero(array)))
    if not slope.complex and holds_complex(result):
        raise TypeError("diffusion returned complex numbers, so y0 must be complex too")
    return Variable("diffusion", shape, complex=slope.complex)


def _check_terms(count: int) -> None:
    if count > MAX_TERMS:
        raise ModelError(
            f"the diffusion has {count:,} entries to multiply, and at most {MAX_TERMS:,} are "
            "possible. Use fewer sources, or return a vector for independent noise on each state. "
            "Zeros are left out only with form='kernel'"
        )


def describe_noise(
    problem: SDEProblem,
    variable: Variable,
    function: Function | External,
    kept: Sequence[int],
    graph: list[Value] | None,
) -> Noise:
    """``function`` gives those of the diffusion's real numbers that are ``kept``.

    ``graph`` has all of them, if they could be traced.
    """
    _check_terms(len(kept))
    parts, n_sources = 1 + variable.complex, variable.shape[-1]

    def place(number: int) -> tuple[int, int]:
        element, part = divmod(number, parts)
        state, source = divmod(element, n_sources) if variable.shape[1:] else (element, element)
        return state * parts + part, source

    structure = "general", "the diffusion cannot be traced, so its structure is unknown"
    if graph is not None:
        live = {place(i): entry for i, entry in enumerate(graph) if not entry.is_const(0)}
        structure = _structure(problem, live)
    return Noise(function, tuple(map(place, kept)), n_sources, problem.calculus, *structure)


def check_followable(model: Model, noise: Noise) -> None:
    """Refuse a condition or an extreme of which the bridge cannot tell what it does in a step."""
    noisy = {ir.param(STATE, row) for row, _ in noise.entries}
    followed = [(f"the event {e.name!r}", e.condition) for e in model.events if e.kind == CROSSING]
    conditions = len(followed)
    extremes = [r for r in model.reductions if r.sign]
    followed += [(f"the extreme {r.variable.name!r}", r.function) for r in extremes]
    for number, (name, function) in enumerate(followed):
        if not isinstance(function, Function):
            raise ModelError(
                f"on a stochastic path, {name} must be traced, to tell what it does between "
                "steps, and it cannot be. Rewrite its function, or use Event.when"
            )
        graph, seeds = function.graph(), {y: {0: ir.const(1, ir.F64)} for y in noisy}
        if (
            number < conditions
            and noisy & {*ir.ordered(graph)}
            and not any(gradients(graph, seeds))
        ):
            raise ModelError(
                f"{name} only jumps with a noisy state, so a touch between steps would be missed. "
                "Return the distance from the threshold, such as y[0] - 1"
            )


def _structure(problem: SDEProblem, entries: dict[tuple[int, int], Value]) -> tuple[str, str]:
    """As in ``Noise``. A branch on a state counts as reading it."""
    reads: dict[Value, int] = {}  # a bit for each state
    for value in ir.ordered(entries.values()):
        reads[value] = 1 << value.attr[1] if value.op == "param" and value.attr[0] == STATE else 0
        for arg in value.args:
            reads[value] |= reads[arg]
    if not any(reads[entry] for entry in entries.values()):
        return "additive", ""

    def name(row: int) -> str:
        i = row // (1 + problem.states[0].complex)
        return repr(list(problem.y0)[i]) if isinstance(problem.y0, Mapping) else f"y[{i}]"

    driver: dict[int, int] = {}
    driven: dict[int, int] = {}  # by each source, a bit for each state
    for row, source in entries:
        if driver.setdefault(row, source) != source:
            return "general", f"several sources drive {name(row)}"
        driven[source] = driven.get(source, 0) | 1 << row
    mass, noisy = problem.mass, sum(driven.values())
    if mass is not None and len(driven) > 1 and np.any(mass != np.diag(np.diag(mass))):
        return "general", "the mass matrix spreads each source over several states"
    for (row, source), entry in entries.items():
        if foreign := reads[entry] & noisy & ~driven[source]:
            other = name(foreign.bit_length() - 1)
            return (
                "general",
                f"the noise on {name(row)} depends on {other}, which has another source",
            )
    return "diagonal", "the diffusion depends on the state"
