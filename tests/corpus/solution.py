"""Reference solutions from SciPy, integrated piece by piece between a model's jumps."""

import copy
import dataclasses
import inspect
import re
from collections.abc import Mapping
from contextlib import nullcontext
from itertools import pairwise

import numpy as np
from scipy.integrate import solve_ivp

_INPUT = re.compile(r"(\w+)(?:\.(\w+)|\[(\d+)\])?")


def reference(case, t_eval, value=None, *, method="DOP853", rtol=1e-11):
    """The states at `t_eval`, of shape (times, states), with `case.input` set to `value`.

    Cases with an `apply` change shared objects while this runs, so it is not safe in threads.
    """
    y, args, kwargs = _inputs(case, value)
    t_eval = np.asarray(t_eval, dtype=float)
    first, last = sorted(case.t_span)
    if np.any((t_eval < first) | (t_eval > last)):
        raise ValueError(f"t_eval leaves the span {case.t_span} of {case.name}")

    breaks = case.breaks(value) if callable(case.breaks) else case.breaks
    edges = sorted({first, last, *(float(b) for b in breaks if first < b < last)})
    if case.t_span[0] > case.t_span[1]:
        edges.reverse()

    def rhs(t, state, low, high):
        # A piece must see only its own side of a jump, even at its ends.
        margin = 1e-14 * max(abs(low), abs(high), high - low)
        t = min(max(t, low + margin), high - margin)
        # Some models write to their argument, and some return the same buffer every time.
        state = state.copy()
        leading = (state, t) if case.tfirst is False else (t, state)
        return np.array(case.fun(*leading, *args, **kwargs), dtype=state.dtype)

    size = np.abs(y)
    atol = 1e-3 * rtol * np.minimum(1.0, np.where(size > 0, size, size.max() or 1.0))
    # The interpolant loses digits over steps as long as stability allows.
    options = {"rtol": rtol, "atol": atol, "max_step": (last - first) / 40}
    out = np.empty((len(t_eval), len(y)), dtype=y.dtype)
    with case.apply(value) if case.apply and value is not None else nullcontext():
        for piece in pairwise(edges):
            low, high = sorted(piece)
            inside = (t_eval >= low) & (t_eval <= high)
            sol = solve_ivp(rhs, piece, y, method, dense_output=True, args=(low, high), **options)
            if not sol.success:
                raise RuntimeError(f"{case.name}: {sol.message}")
            if inside.any():
                out[inside] = sol.sol(t_eval[inside]).T
            y = sol.y[:, -1]
    return out


def _inputs(case, value):
    """The initial state, positional arguments and keywords, with `value` put where it belongs."""
    named = isinstance(case.y0, Mapping)
    y0 = list(case.y0.values() if named else case.y0)
    args = list(case.params) if isinstance(case.params, tuple) else []
    kwargs = dict(case.params) if isinstance(case.params, Mapping) else {}

    if value is not None and case.apply is None:
        root, field, index = _INPUT.fullmatch(case.input).groups()
        if root.endswith("_init"):
            y0[list(case.y0).index(root.removesuffix("_init")) if named else int(index)] = value
        else:
            parameters = inspect.signature(case.fun).parameters
            position = list(parameters).index(root) - 2
            if position < len(args):
                args[position] = _replaced(args[position], field, index, value)
            else:
                old = kwargs.get(root, parameters[root].default)
                kwargs[root] = _replaced(old, field, index, value)

    y0 = np.array(y0)
    return y0.astype(np.result_type(y0, float)), args, kwargs


def _replaced(old, field, index, value):
    """A copy of `old` with one field or element changed; with neither given, `value` itself."""
    if index is not None:
        items = list(old)
        items[int(index)] = value
        return np.array(items) if isinstance(old, np.ndarray) else type(old)(items)
    if field is None:
        return value
    if isinstance(old, Mapping):
        return {**old, field: value}
    if isinstance(old, tuple):
        return old._replace(**{field: value})
    if dataclasses.is_dataclass(old):
        return dataclasses.replace(old, **{field: value})
    new = copy.copy(old)
    setattr(new, field, value)
    return new
