"""Interpolation on a grid of any number of dimensions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir import F64, Texture
from ..ir.values import node
from .data import Axis, DataColumn, Tables
from .symbols import Symbol, choose, real


def _corners(values: DataColumn, index: Sequence[Any], sizes: Sequence[int]) -> np.ndarray:
    """The block of ``sizes`` that starts at ``index``, as an array of symbols."""
    shape = values.values.shape
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    start = sum(i * stride for i, stride in zip(index, strides, strict=True))
    steps = [int(np.dot(corner, strides)) for corner in itertools.product(*map(range, sizes))]
    block = np.empty(len(steps), object)
    block[:] = values.near(start, steps)
    return block.reshape(sizes)


def _places(axes: Sequence[Axis], point: Sequence[Any], exact: bool = False) -> list[Any]:
    pairs = zip(axes, point, strict=True)
    return [axis.locate(x, exact=exact) if len(axis) > 1 else (0, 0) for axis, x in pairs]


def _with_texture(value: Any, values: DataColumn, position: Sequence[Any]) -> Any:
    """``value``, for which a device with textures takes its own interpolation at ``position``."""
    texture = Texture(values.offsets[0], values.values.shape)
    values.tables.textures[texture] = None
    return Symbol(node("texture", F64, (real(value), *map(real, position)), texture))


def linear(
    axes: Sequence[Axis], values: DataColumn, point: Sequence[Any], texture: bool = False
) -> Any:
    """Beyond the ends of an axis, the line goes on. A gap spares the knots beside it."""
    places = _places(axes, point, exact=values.has_gaps)
    block = _corners(values, [cell for cell, _ in places], [min(len(axis), 2) for axis in axes])

    def blend(a: Any, b: Any, fraction: Any) -> Any:
        between = a + fraction * (b - a)
        if not values.has_gaps:
            return between
        return choose(fraction == 0, a, choose(fraction == 1, b, between))

    terms = list(block.flat)
    for (_, fraction), size in zip(places[::-1], block.shape[::-1], strict=True):
        if size == 2:
            terms = [blend(a, b, fraction) for a, b in zip(terms[::2], terms[1::2], strict=True)]
    values.tables.note_cells(terms[0], point, continuous=not any(axis.repeats for axis in axes))
    return _with_texture(terms[0], values, [*map(sum, places)]) if texture else terms[0]


def nearest(
    axes: Sequence[Axis], values: DataColumn, point: Sequence[Any], texture: bool = False
) -> Any:
    """Halfway between two knots, the lower one counts."""
    places = _places(axes, point)
    index = [choose(fraction <= 0.5, cell, cell + 1) for cell, fraction in places]
    value = _corners(values, index, [1] * len(axes)).item()
    values.tables.note_cells(value, point, continuous=False)
    return _with_texture(value, values, index) if texture else value


def spline(
    tables: Tables,
    knots: Sequence[np.ndarray],
    degrees: Sequence[int],
    coefficients: DataColumn,
    point: Sequence[Any],
) -> Any:
    """A tensor product of B-splines, in SciPy's representation."""
    bases = [_basis(tables, t, int(k), x) for t, k, x in zip(knots, degrees, point, strict=True)]
    terms = list(_corners(coefficients, [i for i, _ in bases], [k + 1 for k in degrees]).flat)
    for _, weights in reversed(bases):
        rows = [terms[i : i + len(weights)] for i in range(0, len(terms), len(weights))]
        terms = [sum(w * c for w, c in zip(weights, row, strict=True)) for row in rows]
    return tables.note_cells(terms[0], point, continuous=True)


def _basis(tables: Tables, knots: np.ndarray, degree: int, x: Any) -> tuple[Any, list[Any]]:
    """The number of the first B-spline that is not zero at ``x``, and the values of all such."""
    first = tables.axis(knots[degree : len(knots) - degree]).interval(x)
    t = tables.column(knots, source=False).near(first, range(2 * degree + 1))
    weights: list[Any] = [1.0]
    for order in range(1, degree + 1):  # the recursion of Cox and de Boor
        lower, weights = weights, [0.0] * (order + 1)
        for i, weight in enumerate(lower):
            left, right = t[degree + 1 + i - order], t[degree + 1 + i]
            share = weight / (right - left)
            weights[i] = weights[i] + (right - x) * share
            weights[i + 1] = (x - left) * share
    return first, weights
