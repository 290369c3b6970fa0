"""Indexing by a symbol, and the interpolators of NumPy and SciPy."""

from __future__ import annotations

import functools
import math
import operator
from typing import Any

import numpy as np

from . import grids
from .arrays import each, has_symbols
from .data import Axis, Tables
from .heap import objects
from .symbols import Untraceable, active, choose


def _raise_unless(valid: Any, error: Exception) -> None:
    """Inside a ``try`` the exception is needed. Elsewhere NaN stands for it."""
    if active.get().is_guarded() and not valid:
        active.get().throw(error)


def index(tables: Tables, array: np.ndarray, indices: tuple[Any, ...]) -> Any:
    """``array[indices]`` for whole numbers, some of them symbols. Out of range it is NaN."""
    flat: Any = 0
    valid: Any = True
    for i, length in zip(indices, array.shape, strict=False):
        valid = valid & (i >= -length) & (i < length)
        flat = flat * length + choose(i < 0, i + length, i)
    _raise_unless(valid, IndexError("index out of range"))
    rest = array.shape[len(indices) :]
    width, column = math.prod(rest), tables.column(array)
    picked = column.near(flat * width, range(width))
    picked = [x if array.dtype == bool else choose(valid, x, math.nan) for x in picked]
    return objects(picked).reshape(rest)[()]


def _unless_nan(x: Any, value: Any) -> Any:
    return choose(x == x, value, math.nan)


def interp(
    tables: Tables,
    x: Any,
    xp: Any,
    fp: Any,
    left: Any = None,
    right: Any = None,
    period: Any = None,
) -> Any:
    """``np.interp``."""
    if period is not None:
        order = np.argsort(np.asarray(xp) % period)
        xp, fp = (np.asarray(xp) % period)[order], np.asarray(fp)[order]
        xp, fp = np.r_[xp[-1] - period, xp, xp[0] + period], np.concatenate([fp[-1:], fp, fp[:1]])
    axis, values = tables.axis(xp), tables.column(fp)
    if values.values.shape != (len(axis),):
        raise ValueError("fp and xp are not of the same length")
    flat_ends = left is None and right is None
    plain_ends = flat_ends and axis.per_cell is not None and not values.has_gaps
    left = values[0] if left is None else left
    right = values[len(values) - 1] if right is None else right

    def one(x: Any) -> Any:
        x = x if period is None else x % period
        if plain_ends:
            cell, fraction = axis.locate(x, clamp=True)
            low, high = values.near(cell, [0, 1])
            return tables.note_cells(low + fraction * (high - low), [x], continuous=True)
        inside = grids.linear([axis], values, [x])
        value = choose(x < axis.first, left, choose(x > axis.last, right, inside))
        return tables.note_cells(value, [x], continuous=True) if flat_ends else value

    return each(one, x)


def _over_outputs(function: Any, x: Any, shape: tuple[int, ...]) -> Any:
    """``function(x, j)`` for each element of x, and each index j into ``shape``."""
    x = objects(x)
    values = [function(point, j) for point in x.flat for j in np.ndindex(shape)]
    return objects(values).reshape(x.shape + shape)[()]


def piecewise_polynomial(tables: Tables, poly: Any, x: Any, nu: int = 0, source: Any = None) -> Any:
    """A call of a ``PPoly``, such as a ``CubicSpline`` or a ``PchipInterpolator``."""
    from scipy.interpolate import CubicHermiteSpline

    source, continuous = source or poly, isinstance(poly, CubicHermiteSpline) and nu <= 1
    poly = tables.once(poly, nu, functools.partial(poly.derivative, nu)) if nu else poly
    if poly.x[0] > poly.x[-1] or (poly.axis and np.ndim(x)):
        raise Untraceable("a spline needs ascending knots, along its first axis")
    axis = tables.axis(poly.x)

    def one(x: Any, j: tuple[int, ...]) -> Any:
        if poly.extrapolate == "periodic":
            x = axis.first + (x - axis.first) % (axis.last - axis.first)
        if continuous and axis.per_cell is not None:
            cell, fraction = axis.locate(x)
            distance = fraction * (1 / axis.per_cell)
        else:
            cell = axis.interval(x)
            distance = x - axis.knots[cell]
        terms = [tables.column(row[(slice(None), *j)], source)[cell] for row in poly.c]
        value = functools.reduce(lambda total, term: total * distance + term, terms)
        tables.note_cells(value, [x], continuous)
        value = value if len(terms) > 1 else _unless_nan(x, value)
        return choose(poly.extrapolate or axis.holds(x), value, math.nan)

    return _over_outputs(one, x, poly.c.shape[2:])


def b_spline(tables: Tables, spline: Any, x: Any, nu: int = 0, source: Any = None) -> Any:
    """A call of a ``BSpline``, as the polynomial that it is between its knots."""
    from scipy.interpolate import PPoly

    def pieces() -> Any:
        knots = np.unique(spline.t[spline.k : len(spline.t) - spline.k])
        rows = [
            np.moveaxis(spline(knots[:-1], m), spline.axis, 0) / math.factorial(m)
            for m in reversed(range(spline.k + 1))
        ]
        return PPoly(np.array(rows), knots, spline.extrapolate)

    source = source or spline
    return piecewise_polynomial(tables, tables.once(source, "pieces", pieces), x, nu, source)


def _as_data(tables: Tables, f: Any, name: Any, number: Any) -> Any:
    """A number of an interpolator's own, which then is no part of the code."""
    return tables.column(tables.once(f, name, lambda: np.array([number])), f)[0]


def interp1d(tables: Tables, f: Any, x: Any) -> Any:
    """A call of an ``interp1d``. Where it would raise, this gives NaN."""
    axis, data = tables.axis(f.x), np.moveaxis(f.y, f.axis, 0)
    if f.axis and np.ndim(x):
        raise Untraceable("an interp1d of several outputs can be called at one point at a time")
    extends = isinstance(f.fill_value, str)
    fills = f.fill_value if isinstance(f.fill_value, tuple) else (f.fill_value, f.fill_value)

    def one(x: Any, j: tuple[int, ...]) -> Any:
        values = tables.column(data[(slice(None), *j)], f)
        if f._kind == "linear":
            value = grids.linear([axis], values, [x])
        elif f._kind in ("nearest", "nearest-up"):
            value = values[tables.axis(f.x_bds).count_before(x, f._side)]
        elif f._kind == "previous":
            value = choose(x < axis.first, math.nan, values[axis.count_before(x) - 1])
        elif f._kind == "next":
            value = choose(x > axis.last, math.nan, values[axis.count_before(x, "left")])
        else:
            value = objects(b_spline(tables, f._spline, x, source=f)).reshape(data.shape[1:])[j]
        if f.bounds_error:
            _raise_unless(axis.holds(x), ValueError("outside the range"))
            return choose(axis.holds(x), value, math.nan)
        if not extends:
            below, above = (
                _as_data(tables, f, (side, j), np.broadcast_to(fill, data.shape[1:])[j])
                for side, fill in enumerate(fills)
            )
            value = choose(x < axis.first, below, choose(x > axis.last, above, value))
        return _unless_nan(x, value)

    return _over_outputs(one, x, data.shape[1:])


def regular_grid(tables: Tables, f: Any, xi: Any, method: str | None = None) -> Any:
    """A call of a ``RegularGridInterpolator``. Where it would raise, this gives NaN."""
    method, n = method or f.method, len(f.grid)
    if method not in ("linear", "nearest", "slinear", "cubic", "quintic"):
        raise Untraceable(f"the interpolation {method!r} has no equivalent in a kernel")
    axes, values = [tables.axis(knots) for knots in f.grid], f.values
    if isinstance(xi, tuple) and len(xi) > 1:
        points = np.stack(np.broadcast_arrays(*map(objects, xi)), -1)
    else:
        points = objects(xi[0] if isinstance(xi, tuple) else xi)
        points = points.reshape(-1, n) if points.ndim == 1 else points
    if points.shape[-1:] != (n,):
        raise ValueError(f"the points have shape {points.shape}, but the grid has {n} dimensions")

    def one(point: Any, j: tuple[int, ...]) -> Any:
        if method in ("cubic", "quintic"):
            own = method == f.method
            fit = f._spline if own else tables.once(f, method, lambda: f._construct_spline(method))
            value = grids.spline(tables, fit.t, fit.k, tables.column(fit.c[..., *j], f), point)
        else:
            look_up = grids.nearest if method == "nearest" else grids.linear
            value = look_up(axes, tables.column(values[..., *j], f), point)
        inside = functools.reduce(operator.and_, map(Axis.holds, axes, point))
        if f.bounds_error:
            _raise_unless(inside, ValueError("outside the range"))
            return choose(inside, value, math.nan)
        if f.fill_value is not None:
            fill = _as_data(tables, f, j, np.broadcast_to(f.fill_value, values.shape[n:])[j])
            value = choose(inside, value, fill)
        return functools.reduce(lambda value, x: _unless_nan(x, value), point, value)

    found = [one(point, j) for point in points.reshape(-1, n) for j in np.ndindex(values.shape[n:])]
    return objects(found).reshape(points.shape[:-1] + values.shape[n:])[()]


def interpolate(tables: Tables, f: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call one of SciPy's interpolators."""
    import scipy.interpolate as si

    if f is si.splev and len(args) == 2 and not kwargs:
        f, args = si.BSpline.construct_fast(*args[1]), args[:1]
    if f is si.interpn and len(args) == 3 and not has_symbols(args[:2]):
        f, args, kwargs = si.RegularGridInterpolator(*args[:2], **kwargs), args[2:], {}
    if isinstance(f, si.UnivariateSpline) and f.ext == 0:  # type: ignore[attr-defined]
        spline = si.BSpline.construct_fast(*f._eval_args)  # type: ignore[attr-defined]
        return b_spline(tables, spline, *args, **kwargs | {"source": f})
    kinds: dict[type, Any] = {si.interp1d: interp1d, si.PPoly: piecewise_polynomial}
    kinds |= {si.BSpline: b_spline, si.RegularGridInterpolator: regular_grid}
    for kind, call in kinds.items():
        if isinstance(f, kind):
            return call(tables, f, *args, **kwargs)
    raise Untraceable(f"SciPy's {type(f).__name__} has no equivalent in a kernel")
