"""Tsit5 as one would write it by hand in Numba: `fastmath`, straight-line, no allocation."""

import importlib.util
import json
import math
import re
from pathlib import Path

import numba
import numpy as np

from ..formulas import TABLES, Formula, define, formulas, functions_of, in_place_function
from ..measure import Ladder

JIT = numba.njit(fastmath=True, error_model="numpy")
LANES = 64


@numba.njit(fastmath=True, inline="always")
def look_up(table, position):
    position = min(max(position, 0.0), len(table) - 1.0)
    i = np.uint64(min(position, len(table) - 1.5))
    return table[i] + (position - i) * (table[i + np.uint64(1)] - table[i])


@numba.njit(fastmath=True, error_model="numpy", inline="always")
def root(a, b, c, d, e):
    """Of a quartic that falls through zero before 1: Newton's method, kept in a bracket."""
    low, high, x = 0.0, 1.0, 1.0
    for _ in range(60):
        value = a + x * (b + x * (c + x * (d + x * e)))
        step = value / (b + x * (2 * c + x * (3 * d + x * 4 * e)))
        if abs(step) < 1e-9 * x:
            return x - step
        low, high = (x, high) if value > 0 else (low, x)
        x = x - step if low < x - step < high else (low + high) / 2
    return x


def ladder(case, layout="scalars"):
    """`layout` is "scalars" (states in registers), "arrays" (loops over the states, which LLVM
    vectorises) or, for fixed steps, "lanes" (the loop over members innermost, vectorised too).
    """
    model, real = case.model, np.dtype(case.dtype).type
    source = _typed("\n".join(_source(case, layout)))
    names = {"np": np, "real": real} | functions_of(math)
    names |= TABLES | {"look_up": look_up, "root": root}
    if layout == "arrays":
        names["f"] = JIT(in_place_function(model))
    solve = JIT(define([source], "solve", names))
    y0 = np.array(model.y0, real)

    def bind(tolerance, values):
        values, rtol = values.astype(real), real(tolerance or 0)
        return lambda: solve(values, y0, rtol, real(rtol * model.floor))

    return Ladder(f"Tsit5, {layout}", bind, batch=LANES if layout == "lanes" else 1)


def _tableau():
    package = Path(importlib.util.find_spec("daskode").origin).parent
    tableau = json.loads((package / "methods/tableaus/tsit5.json").read_text())
    parts = tableau["A"], tableau["c"], tableau["b_error"], np.transpose(tableau["dense"]["P"])
    return [np.array(part, float).tolist() for part in parts]


def _indent(lines):
    return ["    " + line for line in lines]


def _source(case, layout):
    """In the templates, `v#` stands for one component of the vector `v`."""
    model, n = case.model, len(case.model.y0)
    a, c, b_error, dense = _tableau()

    def each(template):
        if layout == "arrays":
            return [
                f"for i in range({n}):",
                "    " + template.replace("#", "[i]").replace("@", "i"),
            ]
        return [template.replace("#", f"_{i}").replace("@", str(i)) for i in range(n)]

    def slope(k, t):
        if layout == "arrays":
            return [f"f({t}, z, k{k}, (p,))"]
        slopes = (re.sub(r"\by(\d+)", r"z_\1", formula) for formula in formulas(model))
        return [f"k{k}_{i} = " + re.sub(r"\bt\b", f"({t})", s) for i, s in enumerate(slopes)]

    def weighted(weights, scale=1.0):
        return " + ".join(f"{w * scale!r} * k{j}#" for j, w in enumerate(weights) if w)

    stages = []
    for s in range(1, 7):
        if case.dt:
            stages += each(f"z# = y# + {weighted(a[s], case.dt)}")
        else:  # The newest slope comes last, to keep the chain of dependent operations short.
            older = f"h * ({weighted(a[s][: s - 1])})" if s > 1 else "0.0"
            stages += each(f"z# = (y# + {older}) + (h * {a[s][s - 1]!r}) * k{s - 1}#")
        stages += slope(s, f"t + {c[s]!r} * h")
    start = ["p = values[m]", "t = 0.0", *each("y# = z# = start[@]"), *slope(0, "t")]
    accept = ["t += h", *each("y# = z#"), *each("k0# = k6#")]
    if (i := model.falling) is not None:  # It looks at the ends of steps only.
        event = [
            line for m, row in enumerate(dense) for line in each(f"d{m}# = h * ({weighted(row)})")
        ]
        event += [f"x = root(y_{i}, d0_{i}, d1_{i}, d2_{i}, d3_{i})", "t += x * h"]
        event += each("y# += x * (d0# + x * (d1# + x * (d2# + x * d3#)))")
        if model.action:
            new = [re.sub(r"\by(\d+)", r"y_\1", x) for x in formulas(model, model.action)]
            event += [f"z_{j} = {formula}" for j, formula in enumerate(new)]
            event += [*each("y# = z#"), *slope(0, "t"), "h *= 1.1 * x"]
        accept = [
            f"if z_{i} < 0.0:",
            *_indent([*event, "continue" if model.action else "break"]),
            *accept,
        ]
    setup = [f"out = np.empty((len(values), {n}), real)"]
    if layout == "arrays":
        setup += [f"{v} = np.empty({n}, real)" for v in ["y", "z", *(f"k{s}" for s in range(7))]]

    if layout == "lanes":
        setup += [f"lane_{i} = np.empty({LANES}, real)" for i in range(n)]
        step = ["p = ps[j]", *each("y# = z# = lane#[j]"), *slope(0, "t"), *stages]
        step += each("lane#[j] = z#")
        loop = f"for m in range(0, len(values), {LANES}):"
        body = [
            f"ps, t, h = values[m : m + {LANES}], 0.0, {case.dt!r}",
            *each("lane#[:] = start[@]"),
            f"for _ in range({round(model.t_end / case.dt)}):",
            *_indent(["for j in range(len(ps)):", *_indent(step), "t += h"]),
            *each(f"out[m : m + {LANES}, @] = lane#"),
        ]
    else:
        if case.dt:
            steps = [f"h = {case.dt!r}", f"for _ in range({round(model.t_end / case.dt)}):"]
            steps += _indent(stages + accept)
        else:
            scale = "(atol + rtol * max(abs(y#), abs(z#)))"
            attempt = [
                f"h = min(h, {model.t_end!r} - t)",
                *stages,
                "norm = 0.0",
                *each(f"norm += (({weighted(b_error)}) / {scale}) ** 2"),
                f"norm *= h * h * {1 / n!r}",
                "if norm <= 1.0:",
                *_indent(accept),
                "h *= min(10.0, max(0.2, 0.9 * np.float32(norm) ** np.float32(-0.1)))",
            ]
            steps = [f"h = {model.t_end / 100!r} * rtol ** 0.2 * 10.0", "for _ in range(10**6):"]
            steps += _indent([*attempt, f"if t >= {model.t_end!r}:", "    break"])
        loop = "for m in range(len(values)):"
        body = [*start, *steps, *each("out[m, @] = y#")]
    lines = [*setup, loop, *_indent(body), "return out"]
    return ["def solve(values, start, rtol, atol):", *_indent(lines)]


def euler_maruyama(equation, paths, dtype):
    """Straight-line steps, with normal numbers from a `Generator`."""
    real, n, inputs = np.dtype(dtype).type, len(equation.y0), list(equation.axes)
    args = Formula("t"), [Formula(f"y{i}") for i in range(n)], *map(Formula, inputs)
    noise = equation.diffusion(*args)
    noise = noise if isinstance(noise[0], list) else np.diag(noise)
    step = [f"w{k} = root * rng.standard_normal(None, real)" for k in range(len(noise[0]))]
    for i, (slope, row) in enumerate(zip(equation.drift(*args), noise, strict=True)):
        kicks = "".join(f" + {g} * w{k}" for k, g in enumerate(row) if isinstance(g, Formula))
        step.append(f"z{i} = y{i} + {equation.dt!r} * {slope}{kicks}")
    step += [f"y{i} = z{i}" for i in range(n)]
    member = [f"{name} = points[m // paths, {i}]" for i, name in enumerate(inputs)]
    member += [f"y{i} = {equation.start or repr(y)}" for i, y in enumerate(equation.y0)]
    member += [f"for _ in range({round(equation.t_end / equation.dt)}):", *_indent(step)]
    member += [f"out[m, {i}] = y{i}" for i in range(n)]
    body = [f"out, root = np.empty((len(points) * paths, {n}), real), {equation.dt**0.5!r}"]
    body += ["for m in range(len(out)):", *_indent(member), "return out"]
    source = _typed("\n".join(["def solve(points, paths, rng):", *_indent(body)]))
    solve = JIT(define([source], "solve", {"np": np, "real": real, "sqrt": math.sqrt}))
    points, rng = equation.points().astype(real), np.random.Generator(np.random.SFC64(1))
    return lambda: solve(points, paths, rng)


def _typed(source):
    """A bare literal would promote float32 arithmetic to float64."""
    return re.sub(r"(?<![\w.])(\d+\.\d+(e[-+]?\d+)?|\d+e[-+]?\d+)", r"real(\1)", source)
