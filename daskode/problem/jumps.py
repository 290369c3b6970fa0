"""Where a right side may jump, and how those times move with the inputs."""

from __future__ import annotations

import math
from collections.abc import Container, Sequence
from dataclasses import dataclass

from .. import ir
from ..ir import BOOL, F64, Function, Value
from ..ir.derivative import gradients, rounding
from ..ir.operations import ROUNDINGS
from ..trace.elementwise import mends_floor_division
from .model import STATE, TIME
from .switches import Finder

MAX_BRANCHES = 200
_T, _ZERO, _ONE = ir.param(TIME, 0), ir.const(0, F64), ir.const(1, F64)


def state_branches(values: Sequence[Value], smooth: Container[Value]) -> list[Value]:
    """Conditions that are zero wherever a branch on the state may make the values jump."""
    on_state, found = ir.dependents(ordered := ir.ordered(values), [STATE]), {}
    for value in ordered:
        if value in smooth or value not in on_state or not value.args:
            continue
        a, b = value.args[0], value.args[-1]
        if value.op in ("lt", "le") and a.type == F64 and not mends_floor_division(value):
            found[frozenset([a, b])] = a - b
        elif value.op in ROUNDINGS:
            found[frozenset([value])] = ir.apply(
                "cos" if value.op == "rint" else "sin", math.pi * a
            )
        elif value.op == "atan2":
            if a in on_state:
                found[frozenset([a, _ZERO])] = a
        elif (hidden := _hidden_sign(value)) is not None and hidden in on_state:
            found[frozenset([hidden, _ZERO])] = hidden
    return list(found.values())


def _hidden_sign(value: Value) -> Value | None:
    """The ``c`` of ``x / abs(c)``, ``x / sqrt(c * c)`` or ``atan(x / c)``, where it may jump."""
    if value.op == "atan" and value.args[0].op == "div":
        return value.args[0].args[1]
    if value.op != "div":
        return None
    divisor = value.args[1]
    if divisor.op == "sqrt" and (square := divisor.args[0]).op == "mul":
        return square.args[0] if square.args[0] is square.args[1] else None
    return divisor.args[0] if divisor.op == "abs" else None


def has_hidden_switch(values: Sequence[Value], wrt: Sequence[Value]) -> bool:
    """Whether such a quotient may jump at a time that moves with the inputs."""
    ordered = ir.ordered(values)
    on_time_alone = ir.dependents(ordered, [TIME]) - ir.dependents(ordered, [STATE])
    signs = on_time_alone.intersection(map(_hidden_sign, ordered))
    return not {*wrt}.isdisjoint(ir.ordered(signs))


def has_kinks(values: Sequence[Value]) -> bool:
    kinds = {"lt", "le", "min", "max", "abs", *ROUNDINGS}
    return any(value.op in kinds for value in ir.dependents(ir.ordered(values), [TIME, STATE]))


def probe(condition: Value, rates: Sequence[Value], base: int) -> list[Value]:
    """Its gradient by the base, and then its value, its rounding in units of epsilon, its
    derivative by time, and its ``rates``: its derivatives by the inputs at a fixed time.
    """
    variables = [*(ir.param(STATE, i) for i in range(base)), _T]
    (row,) = gradients([condition], {x: {i: _ONE} for i, x in enumerate(variables)})
    *normal, by_time = (row.get(i, _ZERO) for i in range(base + 1))
    return [*normal, condition, *rounding([condition], variables), by_time, *rates]


@dataclass(frozen=True)
class SwitchTiming:
    """The switches on time, each with its derivatives by the inputs and, last, by time."""

    switches: dict[tuple[str, Value], Value]
    slopes: list[dict[int, Value]]
    count: int

    @property
    def moves(self) -> bool:
        return any(self.count in row and len(row) > 1 for row in self.slopes)

    def adoption(self, sizes: Sequence[int], has_events: bool) -> Function | None:
        """``([t, epsilon], [], p, old modes, new modes)`` takes on the flips of one cause.

        It gives the modes, then the shift of that cause, then 1 if other flips remain. A mode that
        flips away from its own root is carried along by one before it, as ``t % 24 < 1`` is by
        the end of the day.
        """
        if not (self.moves or has_events):
            return None
        size, epsilon = len(self.switches) + 1, ir.param(TIME, 1)
        *_, old, new = ir.params(sizes := (2, 0, sizes[2], size, size))
        modes, shifts, causes = [], [_ZERO] * self.count, _ZERO
        for i, ((kind, operand), row) in enumerate(zip(self.switches, self.slopes, strict=True)):
            gap = operand - ir.maximum(old[i], new[i]) if kind == "floor" else operand
            is_cause = old[i].ne(new[i]) & (abs(gap) <= 64 * epsilon * rounding([gap], [_T])[0])
            is_cause &= ir.const(self.count in row, BOOL)
            causes = causes + is_cause.cast(F64)
            modes.append(ir.select(causes <= 1, new[i], old[i]))
            for j in row.keys() - {self.count} if self.count in row else ():
                shifts[j] = ir.select(is_cause & causes.eq(1), -row[j] / row[self.count], shifts[j])
        return Function.of(sizes, [*modes, new[-1], *shifts, (causes > 1).cast(F64)])


def switch_timing(values: Sequence[Value], wrt: Sequence[Value]) -> SwitchTiming:
    """The modes are numbered as ``hold_switches`` numbers those of the same values."""
    finder = Finder()
    ir.rewrite(values, finder.rule)
    seeds = {x: {i: _ONE} for i, x in enumerate([*wrt, _T])}
    return SwitchTiming(
        finder.switches, gradients([x for _, x in finder.switches], seeds), len(wrt)
    )
