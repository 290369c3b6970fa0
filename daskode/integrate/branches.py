"""Split a function of the state into a smooth one and the tests of its branches.

This does for a step what ``problem.switches`` does for a span. The outcome of each comparison and
rounding, and so each cell of a table, is a *mode* that holds until a test of it falls below zero.
"""

from __future__ import annotations

from typing import NamedTuple

from .. import ir
from ..ir import External, Function, Value
from ..problem.model import INPUTS, STATE, TIME
from ..problem.switches import Finder, at_once, substitute

# Radians. The samples of a window that held whole periods could miss them all.
_LARGEST_TURN = 3.0


class Branches(NamedTuple):
    """``modes`` takes ``([t], y, p)``, and the others take the modes at the end of ``p``."""

    modes: Function
    smooth: Function
    tests: Function


class _StateFinder(Finder):
    def is_held(self, groups: frozenset[int]) -> bool:
        return TIME in groups or STATE in groups

    def rule(self, value: Value, args: list[Value]) -> Value | None:
        if value.op in ("sin", "cos") and self.is_held(self.reads(args[0])):
            self.mode("phase", args[0])
        return super().rule(value, args)


def hold_branches(function: Function | External) -> Branches | None:
    if isinstance(function, External):
        return None
    finder, graph = _StateFinder(), function.graph()
    held = ir.rewrite(graph, finder.rule)
    if not finder.switches:
        return None
    modes: dict[Value, Value] = {}
    tests: list[Value] = []
    for (kind, operand), mode in finder.switches.items():
        (modes[mode],) = substitute([operand if kind == "phase" else at_once(kind, operand)], modes)
        if kind == "phase":
            tests += _LARGEST_TURN + (operand - mode), _LARGEST_TURN - (operand - mode)
        elif kind == "floor":
            tests += operand - mode, (mode + 1) - operand
        else:
            tests.append(ir.select(mode > 0, -operand, operand))
    *arguments, n_inputs = function.sizes
    places = {mode: ir.param(INPUTS, n_inputs + i) for i, mode in enumerate(modes)}
    smooth, checks = (
        Function.of((*arguments, n_inputs + len(modes)), substitute(values, places))
        for values in ([held[value] for value in graph], tests)
    )
    return Branches(Function.of(function.sizes, list(modes.values())), smooth, checks)
