"""Find a model's branches on time, so that no step crosses one.

Each comparison or rounding that depends on time but not on the state is replaced by a *mode*,
which is settled at each stop. With the modes inside it held, its operand is smooth in time. If that
is linear the flip has a closed form, and if not it is searched for.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from .. import ir
from ..ir import F64, Function, Value
from ..ir.derivative import gradients
from ..ir.intervals import bounds
from ..ir.operations import ROUNDINGS
from ..trace.elementwise import mends_floor_division
from .model import INPUTS, MODES, STATE, TIME, Switches

_T = ir.param(TIME, 0)


def hold_switches(
    rhs: Sequence[Value], n_inputs: int, followed: Sequence[Value] = ()
) -> tuple[list[Value], Switches | None, str | None]:
    """The right side in terms of modes, and how to settle those, or else what prevents that.

    Steps stop at the switches of ``followed`` values too, so that their pulses are seen.
    """
    if _T not in ir.ordered([*rhs, *followed]):
        return list(rhs), None, None
    finder = Finder()
    held = ir.rewrite([*rhs, *followed], finder.rule)
    try:
        switches = _locate(list(finder.switches), n_inputs) if finder.switches else None
    except NotImplementedError as error:  # there are no bounds for this function
        return list(rhs), None, f"  in a condition on {error}(t)"
    return [held[value] for value in rhs], switches, None


def inputs_reached(results: Sequence[Value]) -> frozenset[int]:
    """The input columns that some results depend on, other than through a factor of zero."""
    live = set(results)
    for value in reversed(values := ir.ordered(results)):
        if value in live and not (value.op == "mul" and any(a.is_const(0) for a in value.args)):
            live.update(value.args)
    params = [value.attr for value in values if value.op == "param" and value in live]
    return frozenset(index for group, index in params if group == INPUTS)


def branches_on_time(rhs: Sequence[Value], ignored: Sequence[Value]) -> Value | None:
    """A comparison or a look-up that depends on time but not on the state, if there is one.

    ``ignored`` are the conditions of loops. Unless linear in time they test for convergence, and
    count no more than the roundings and kinks inside them.
    """
    finder, conditions, inside = Finder(), set(ignored), set(ir.ordered(ignored))
    for value in ir.ordered(rhs):
        groups = finder.reads(value)
        if TIME in groups and STATE not in groups:
            if value in conditions and (
                value.op not in ("lt", "le") or not finder.is_linear(value)
            ):
                continue
            kink = value.op in ROUNDINGS | {"abs", "min", "max"} and value not in inside
            if kink or (value.op in ("lt", "le", "load") and not mends_floor_division(value)):
                return value
    return None


class Finder:
    """Replaces the branches on time by modes."""

    def __init__(self) -> None:
        # A switch is ("lt", g) or ("le", g) for g below zero, or ("floor", g).
        self.switches: dict[tuple[str, Value], Value] = {}
        self.groups: dict[Value, frozenset[int]] = {}

    def reads(self, value: Value) -> frozenset[int]:
        for v in ir.ordered([value], self.groups):
            own = frozenset([v.attr[0]] if v.op == "param" else [])
            self.groups[v] = own.union(*[self.groups[arg] for arg in v.args])
        return self.groups[value]

    def is_linear(self, comparison: Value) -> bool:
        return TIME not in self.reads(_slope(comparison.args[0] - comparison.args[1]))

    def mode(self, kind: str, operand: Value) -> Value:
        mode = self.switches.setdefault((kind, operand), ir.param(MODES, len(self.switches)))
        return mode.cast(ir.BOOL) if kind in ("lt", "le") else mode

    def is_held(self, groups: frozenset[int]) -> bool:
        """Whether a branch on these arguments gets a mode."""
        return TIME in groups and STATE not in groups

    def rule(self, value: Value, args: list[Value]) -> Value | None:
        if not self.is_held(frozenset().union(*map(self.reads, args))) or args[-1].type != F64:
            return None
        a, b = args[0], args[-1]
        match value.op:
            case "lt" if mends_floor_division(value):
                return ir.const(False, ir.BOOL)
            case "lt" | "le":
                return self.mode(value.op, a - b)
            case "min":
                return ir.select(self.mode("lt", a - b), a, b)
            case "max":
                return ir.select(self.mode("lt", b - a), a, b)
            case "abs":
                return ir.select(self.mode("lt", a), -a, a)
            case "floor":
                return self.mode("floor", a)
            case "ceil":
                return -self.mode("floor", -a)
            case "rint":
                return self.mode("floor", a + 0.5)
            case "trunc":
                whole = self.mode("floor", a)
                return ir.select(whole < 0, whole + 1, whole)
        return None

    def generic(self, value: Value) -> Value:
        """The value apart from the single instants at which an equality on time holds."""

        def rule(old: Value, args: list[Value]) -> Value | None:
            if old.op in ("eq", "ne") and TIME in self.reads(args[0]) | self.reads(args[1]):
                return ir.const((args[0] is args[1]) == (old.op == "eq"), ir.BOOL)
            return None

        return ir.rewrite([value], rule)[value]


def _slope(value: Value) -> Value:
    return gradients([value], {_T: {0: ir.const(1, F64)}})[0].get(0, ir.const(0, F64))


def substitute(values: Sequence[Value], changes: dict[Value, Value]) -> list[Value]:
    new = ir.rewrite(values, lambda value, _: changes.get(value))
    return [new[value] for value in values]


def at_once(kind: str, operand: Value) -> Value:
    """A mode at the time itself."""
    return ir.apply(kind, operand) if kind == "floor" else ir.apply(kind, operand, 0).cast(F64)


def _linear(kind: str, g: Value, slope: Value, direction: Value) -> tuple[Value, Value]:
    """A mode just after ``t`` and its next flip, for an operand that is linear in time.

    The mode comes from comparing the clock with the very roots that it stops at. The operand's
    own sign could round either way there.
    """
    (offset,) = substitute([g], {_T: ir.const(0, F64)})
    now, rising = direction * _T, direction * slope > 0

    def root(level: Value | float) -> Value:
        return direction * ((level - offset) / slope)

    if kind == "floor":
        k = at_once(kind, g)
        up = ir.select(rising, root(k + 1) <= now, root(k + 1) > now)
        down = ir.select(rising, root(k) > now, root(k) <= now)
        mode = k + up.cast(F64) - down.cast(F64)
        flip = root(ir.select(rising, mode + 1, mode))
    else:
        mode = (rising ^ (root(0) <= now)).cast(F64)
        flip = ir.select(root(0) > now, root(0), math.inf)
    moves = ir.is_finite(root(0)) & ir.is_finite(slope)
    return ir.select(moves, mode, at_once(kind, g)), ir.select(moves, flip, math.inf)


def _locate(switches: list[tuple[str, Value]], n_inputs: int) -> Switches:
    direction = ir.param(TIME, 1)
    finder = Finder()
    settled: dict[Value, Value] = {}
    upcoming = ir.const(math.inf, F64)
    searched: list[tuple[str, Value, Value]] = []
    for i, (kind, operand) in enumerate(switches):
        g = finder.generic(operand)
        slope = _slope(g)
        if TIME in finder.reads(slope):
            searched.append((kind, g, ir.param(MODES, i)))
            mode, flip = at_once(kind, g), ir.const(math.inf, F64)
        else:
            mode, flip = _linear(kind, g, slope, direction)
        settled[ir.param(MODES, i)], flip = substitute([mode, flip], settled)
        upcoming = ir.minimum(flip, upcoming)

    def function(results: list[Value], *sizes: int) -> Function:
        """With the state left out of the arguments."""
        times, *rest = ir.params([2, *sizes])
        full = Function.of([2, 0, *sizes], results)
        return Function.of([2, *sizes], full.inline([times, [], *rest]))

    settle = function([*settled.values(), upcoming], n_inputs)
    if not searched:
        return Switches(settle, None)
    may_flip = ir.const(False, ir.BOOL)
    ranges = bounds([g for _, g, _ in searched], _T, (_T, ir.param(TIME, 1)))
    for (kind, _, mode), (low, high) in zip(searched, ranges, strict=True):
        if kind == "floor":
            may_flip |= (low < mode) | (high >= mode + 1)
        else:
            above = high >= 0 if kind == "lt" else high > 0
            may_flip |= ir.select(mode > 0, above, ir.apply(kind, low, 0))
    return Switches(settle, function([(~may_flip).cast(F64)], n_inputs, len(switches) + 1))
