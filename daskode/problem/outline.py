"""Trace as far as can be a model that is called instead, to learn where it branches on time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from .. import ir
from ..errors import ModelError
from ..ir import Value
from ..trace.data import Tables
from ..trace.machine import Machine
from ..trace.snapshot import Snapshot
from ..trace.symbols import TooLarge, Untraceable
from .binding import Binding
from .model import Switches
from .switches import branches_on_time, hold_switches, inputs_reached
from .tracing import Tracer, flatten_any

# A larger model is traced only if it reads the time.
_ALWAYS_TRACED = 100


@dataclass(frozen=True)
class Outline:
    """``unseen_switch`` is as in ``Model``, and ``reached`` has the inputs seen to be used."""

    switches: Switches | None = None
    unseen_switch: str | None = None
    reached: frozenset[int] = frozenset()


def outline(
    binding: Binding,
    snapshot: Snapshot,
    form: str,
    may_trace: bool,
    tables: Tables,
    followed: Sequence[Value],
) -> Outline:
    """If ``may_trace``, a whole trace is tried first: it gives the switches themselves.

    Those of the ``followed`` values, which read ``tables``, are added.
    """
    values, seen = _trace(binding, snapshot, form, may_trace, tables)
    _, switches, unseen = hold_switches(values, binding.inputs.n_columns, followed)
    return replace(seen, switches=switches, unseen_switch=unseen or seen.unseen_switch)


def _trace(
    binding: Binding, snapshot: Snapshot, form: str, may_trace: bool, tables: Tables
) -> tuple[list[Value], Outline]:
    """The right side if the trace is whole, and else what a rough one shows."""
    problem, timed = binding.problem, binding.reads_time()
    if not timed and (form == "array" or len(problem.initial) > _ALWAYS_TRACED):
        return [], Outline()
    for rough in (False, True) if may_trace else (True,):
        machine = Machine(rough, None if rough else tables)
        tracer = Tracer(problem, snapshot, binding.inputs, machine)
        # With a plain state, or an unfinished trace, the result does not hold all that happened.
        machine.computed = [] if rough or form == "array" else None
        failure = None
        try:
            arrays = [tracer.trace(i, form == "array") for i in range(binding.n_equations)]
            values = [value for array in arrays for value in flatten_any(array)]
        except Exception as error:
            if isinstance(error, ModelError) and not isinstance(error, (Untraceable, TooLarge)):
                raise
            values, failure = [], getattr(error, "location", "")
        values += machine.computed or []
        reached = inputs_reached(values)
        if not rough and failure is None:
            return values, Outline(reached=reached)
    if not timed:
        return [], Outline(reached=reached)
    in_loops = [c for c, (_, lines) in machine.origins.items() if lines & machine.cut_loops]
    switch = branches_on_time(values, in_loops)
    if switch is None:
        return [], Outline(unseen_switch=failure, reached=reached)
    places = [place for c, (place, _) in machine.origins.items() if switch in ir.ordered([c])]
    return [], Outline(unseen_switch="".join(places[:1]), reached=reached)
