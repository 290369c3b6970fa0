"""Cut a long function into short ones, as compilers take more than linear time over a block."""

from __future__ import annotations

from dataclasses import dataclass

from .function import Function, param
from .values import F64, Value, ordered, rebuild

PIECE_SIZE = 600


@dataclass(frozen=True)
class Pieces:
    """Functions that take a work array last, each with the offset at which to put its results.

    ``steps`` fill the work array in turn, and ``results`` then fill the result.
    """

    steps: list[tuple[Function, int]]
    results: list[tuple[Function, int]]
    work_size: int


def cut(function: Function) -> Pieces:
    results = function.graph()
    values = [value for value in ordered(results) if value.args]
    piece = {value: i // PIECE_SIZE for i, value in enumerate(values)}
    # Only floats pass through the array. The few other values are computed where they are used.
    needed_until = dict.fromkeys(results, len(values))
    for value in reversed(values):
        last = piece[value] if value.type == F64 else max(piece[value], needed_until[value])
        for arg in value.args:
            needed_until[arg] = max(needed_until.get(arg, 0), last)
    passed = [v for v in values if v.type == F64 and needed_until[v] > piece[v]]
    sizes = (*function.sizes, len(passed))
    stored: dict[Value, Value] = {}

    def part(outputs: list[Value]) -> Function:
        new: dict[Value, Value] = {}
        for value in ordered(outputs, stored):
            new[value] = rebuild(value, [(new if a in new else stored)[a] for a in value.args])
        return Function.of(sizes, [(new if v in new else stored)[v] for v in outputs])

    groups: dict[int, list[Value]] = {}
    for value in passed:
        groups.setdefault(piece[value], []).append(value)
    steps = []
    for outputs in groups.values():
        steps.append((part(outputs), offset := len(stored)))
        stored |= {v: param(len(function.sizes), i) for i, v in enumerate(outputs, offset)}
    starts = range(0, len(results), PIECE_SIZE)
    return Pieces(steps, [(part(results[i : i + PIECE_SIZE]), i) for i in starts], len(passed))
