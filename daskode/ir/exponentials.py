"""Compute related exponentials from one.

Gating variables and Arrhenius rates are full of terms such as ``exp(-(v + 40) / 10)`` and
``exp(-(v + 65) / 20)``. The first is a constant times the square of the second, which costs two
instructions where a call costs 25. It adds a few ulps, about what rounding the argument does.
"""

from __future__ import annotations

import math

from .function import Function
from .values import Value, ordered, rebuild

_MOST_SQUARINGS = 3
# A larger constant factor could make the product overflow well before the original does.
_LARGEST_SHIFT = 10.0


def _linear(x: Value) -> tuple[Value, float, float]:
    """``(base, a, b)`` with ``x = a * base + b``."""
    a, b = 1.0, 0.0
    while x.op in ("neg", "add", "sub", "mul", "div"):
        left, right = x.args[0], x.args[-1]
        if x.op == "neg":
            x, a = left, -a
        elif right.op == "const" and right.attr:
            scale = {"mul": right.attr, "div": 1 / right.attr}.get(x.op, 1)
            x, a, b = left, a * scale, b + a * {"add": right.attr, "sub": -right.attr}.get(x.op, 0)
        elif left.op == "const" and x.op != "div":
            scale = {"mul": left.attr, "sub": -1}.get(x.op, 1)
            x, a, b = right, a * scale, b + (0 if x.op == "mul" else a * left.attr)
        else:
            break
    return x, a, b


def share_exponentials(function: Function) -> Function:
    if sum(op == "exp" for op, *_ in function.code) < 2:
        return function
    results = function.graph()
    forms = {v: _linear(v.args[0]) for v in ordered(results) if v.op == "exp"}
    kept: dict[Value, list[Value]] = {}
    derived: dict[Value, tuple[Value, int, float]] = {}
    for value in sorted(forms, key=lambda value: abs(forms[value][1])):
        base, a, b = forms[value]
        for source in kept.setdefault(base, []):
            _, slope, offset = forms[source]
            fits = [k for k in range(_MOST_SQUARINGS + 1) if abs(a - slope * 2**k) < 3e-16 * abs(a)]
            if fits and abs(shift := b - offset * 2 ** fits[0]) <= _LARGEST_SHIFT:
                derived[value] = source, fits[0], math.exp(shift)
                break
        else:
            kept[base].append(value)
    if not derived:
        return function

    new: dict[Value, Value] = {}

    def rewritten(root: Value) -> Value:
        for value in ordered([root], new):
            if value in derived:
                source, squarings, factor = derived[value]
                power = rewritten(source)
                for _ in range(squarings):
                    power = power * power
                new[value] = power * factor
            else:
                new[value] = rebuild(value, [new[arg] for arg in value.args])
        return new[root]

    return Function.of(function.sizes, [rewritten(value) for value in results])
