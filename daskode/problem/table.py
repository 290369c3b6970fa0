"""A labelled data set that a model calls."""

from __future__ import annotations

import functools
import math
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from .. import ir
from ..ir import Function, interpreter
from ..trace import grids, lookups
from ..trace.arrays import each, has_symbols
from ..trace.data import MAX_TABLE, Axis, Data, Tables
from ..trace.machine import Machine
from ..trace.symbols import Symbol, active, choose, real
from .checks import suggestion

_CHOICES = {"method": ("linear", "nearest", "cubic"), "outside": ("nan", "clamp", "wrap")}
# An error at the end of a block at least halves from knot to knot, so none outlasts the overlap.
_BLOCK, _OVERLAP = 2**18, 128


class Table:
    """Data on a grid of one to three dimensions, called with one coordinate for each.

    It works inside a model in every form, and outside one on numbers and arrays.

    Parameters
    ----------
    dataarray : xarray.DataArray
        Real numbers, with a numeric coordinate for each dimension, evenly spaced or not. The table
        keeps a copy.
    method : {"linear", "nearest", "cubic"}
        "cubic" is the not-a-knot spline along each dimension, or the periodic one where the table
        wraps and its two ends agree.
    texture : bool
        Whether a GPU or an OpenCL device interpolates in its texture units, which hold float32 and
        may resolve only 1/256 of a cell. Not for "cubic".
    outside : {"nan", "clamp", "wrap"}
        What lies beyond the range. "wrap" has the period from the first coordinate to the last.

    Attributes
    ----------
    dims : tuple of str
        The order of its arguments, which may also be given by these names.

    Examples
    --------
    >>> import xarray as xr
    >>> wind = Table(xr.DataArray([0.0, 4.0, 10.0], coords={"height": [0, 100, 1000]}))
    >>> wind([50, 550, 2000])
    array([ 2.,  7., nan])
    """

    def __init__(
        self, dataarray: Any, method: str = "linear", texture: bool = False, outside: str = "nan"
    ):
        self.method, self.texture, self.outside = method, bool(texture), outside
        for name, choices in _CHOICES.items():
            if (choice := getattr(self, name)) not in choices:
                raise ValueError(f"unknown {name} {choice!r}. {suggestion(choice, choices)}")
        if texture and method == "cubic":
            raise ValueError("texture units do not interpolate cubically; use method='linear'")
        self._knots, self._values = _read(dataarray, least=4 if method == "cubic" else 2)
        self.dims = tuple(map(str, dataarray.dims))
        if method == "cubic":
            self._fit_spline()

    def _fit_spline(self) -> None:
        from scipy.interpolate import make_interp_spline

        if not np.isfinite(values := self._values).all():
            raise ValueError("a cubic table must hold no NaN or infinity, which would spread")
        self._spline_knots = []
        for axis, knots in enumerate(self._knots):
            values = np.moveaxis(values, axis, 0)
            gap = np.abs(values[0] - values[-1]).max()
            periodic = self.outside == "wrap" and gap <= 1e-12 * np.abs(values).max()
            values = np.concatenate([values[:-1], values[:1]]) if periodic else values
            ends: Any = "periodic" if periodic else "not-a-knot"
            if values.ndim == 1:  # its polynomials take fewer look-ups than B-splines
                self._polynomials = _fit_polynomials(knots, values, ends)
                self._values = np.empty(0)  # each solve copies what a table holds
                return
            spline = make_interp_spline(knots, values, bc_type=ends)
            self._spline_knots.append(spline.t)
            values = np.moveaxis(spline.c, 0, axis)
        self._values = np.ascontiguousarray(values)

    def __call__(self, /, *coordinates: Any, **named: Any) -> Any:
        """The value at a point, or the values at arrays of coordinates, which broadcast."""
        if len(coordinates) > len(self.dims) or named.keys() != set(self.dims[len(coordinates) :]):
            raise TypeError(f"this table takes one coordinate for each of {self.dims}")
        point = [*coordinates, *(named[dim] for dim in self.dims[len(coordinates) :])]
        if has_symbols(point):
            return each(functools.partial(self._look_up, active.get().library.tables), *point)
        function, data = self.compiled
        cupy = sys.modules.get("cupy")
        xp: Any = cupy if cupy and cupy.get_array_module(*point) is cupy else np
        buffer = data.values if xp is np else self._on_gpu(xp)
        point = xp.broadcast_arrays(*[xp.asarray(x, float) for x in point])
        (values,) = interpreter.call(function, [point], {"tables": buffer})
        return values[()]

    def _look_up(self, tables: Tables, *point: Any) -> Any:
        axes = [tables.axis(knots) for knots in self._knots]
        point = tuple(self._brought_inside(axis, x) for axis, x in zip(axes, point, strict=True))
        if self.method != "cubic":
            look_up = grids.linear if self.method == "linear" else grids.nearest
            value = look_up(axes, tables.column(self._values, self), point, self.texture)
        elif len(axes) == 1:
            value = lookups.piecewise_polynomial(tables, self._polynomials, point[0], source=self)
        else:
            values = tables.column(self._values, self)
            value = grids.spline(tables, self._spline_knots, [3] * len(axes), values, point)
        valid = map(Axis.holds, axes, point) if self.outside == "nan" else [x == x for x in point]
        value = choose(functools.reduce(operator.and_, valid), value, math.nan)
        return tables.note_cells(value, point, continuous=self.method != "nearest")

    def _brought_inside(self, axis: Axis, x: Any) -> Any:
        if self.outside == "clamp":  # in this order, NaN stays NaN
            return Symbol(ir.maximum(real(axis.first), ir.minimum(real(axis.last), real(x))))
        if self.outside == "wrap":
            period = axis.last - axis.first
            return x - period * np.floor((x - axis.first) / period)
        return Symbol(real(x))

    @functools.cached_property
    def compiled(self) -> tuple[Function, Data]:
        return trace_look_up(self._look_up, len(self.dims))

    def _on_gpu(self, cupy: Any) -> Any:
        copies, number = vars(self).setdefault("_copies", {}), cupy.cuda.Device().id
        if number not in copies:
            copies[number] = cupy.asarray(self.compiled[1].values)
        return copies[number]

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name not in ("compiled", "_copies")}

    def __repr__(self) -> str:
        axes = ", ".join(
            f"{dim}: {len(x):,} from {x[0]:g} to {x[-1]:g}"
            for dim, x in zip(self.dims, self._knots, strict=True)
        )
        return f"<Table {self.method} ({axes})>"


def _fit_polynomials(knots: np.ndarray, values: np.ndarray, ends: Any) -> Any:
    """A cubic spline. A long one is fitted in blocks, as SciPy needs 20 copies of the data."""
    from scipy.interpolate import CubicSpline

    cells = len(knots) - 1
    if cells <= _BLOCK:
        return CubicSpline(knots, values, bc_type=ends, extrapolate=True)
    coefficients, periodic = np.empty((4, cells)), ends == "periodic"
    for start in range(0, cells, _BLOCK):
        end = min(start + _BLOCK, cells)
        index = np.arange(start - _OVERLAP, end + _OVERLAP + 1)
        index = index if periodic else index[(index >= 0) & (index <= cells)]
        turns = np.where(index > cells, 1, np.where(index < 0, -1, 0))
        inside = index - turns * cells
        block = CubicSpline(knots[inside] + turns * (knots[-1] - knots[0]), values[inside])
        coefficients[:, start:end] = block.c[:, start - index[0] : end - index[0]]
    return CubicSpline.construct_fast(coefficients, knots, extrapolate=True)


def trace_look_up(look_up: Callable[..., Any], n_coordinates: int) -> tuple[Function, Data]:
    """``look_up(tables, *point)`` as a function of the point, and the data that it reads."""
    machine = Machine(tables=(tables := Tables()))
    with machine.tracing():
        value = look_up(tables, *map(Symbol, ir.params([n_coordinates])[0]))
    return Function.of([n_coordinates], [real(value)]), tables.data()


def _read(dataarray: Any, least: int) -> tuple[list[np.ndarray], np.ndarray]:
    """The ascending knots of each dimension, and the values in their order."""
    import xarray as xr

    if not isinstance(dataarray, xr.DataArray):
        raise TypeError(
            f"a Table is made from an xarray.DataArray, not from {type(dataarray).__name__}. "
            "Write xr.DataArray(values, coords={'name': coordinates})"
        )
    if not 1 <= dataarray.ndim <= 3:
        raise ValueError(f"a Table has 1 to 3 dimensions, but the data has {dataarray.dims}")
    if dataarray.size > MAX_TABLE:
        raise ValueError(f"a Table may have at most {MAX_TABLE:,} entries, not {dataarray.size:,}")
    if dataarray.dtype.kind not in "biuf":
        raise TypeError(f"a Table holds real numbers, not {dataarray.dtype}")
    knots, values = [], dataarray.to_numpy()
    for axis, dim in enumerate(dataarray.dims):
        if dim not in dataarray.coords:
            raise ValueError(f"the dimension {dim!r} has no coordinate. Use assign_coords")
        if (x := dataarray[dim].to_numpy()).dtype.kind not in "iuf":
            raise TypeError(
                f"the coordinate {dim!r} must hold numbers in the model's units, not {x.dtype}"
            )
        if len(x := x.astype(float)) < least:
            raise ValueError(f"the dimension {dim!r} needs at least {least} points, not {len(x)}")
        if not (x[1:] > x[:-1]).all():
            order = np.argsort(x)
            x, values = x[order], values.take(order, axis)
        if not (np.isfinite(x).all() and (x[1:] > x[:-1]).all()):
            raise ValueError(f"the coordinate {dim!r} must be finite, with no value repeated")
        knots.append(x)
    return knots, np.array(values, float, order="C")
