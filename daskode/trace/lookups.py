"""Data that a model indexes or interpolates. It goes into a buffer, not into the code."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .. import ir
from ..ir import F64
from .arrays import each, has_symbols, plain
from .heap import objects
from .symbols import Complex, Symbol, Untraceable, active, choose, real

MAX_TABLE = 2**24  # a float32 still holds each index exactly


class Tables:
    def __init__(self) -> None:
        self.offsets: dict[bytes, int] = {}
        self.size = 0

    def data(self) -> np.ndarray:
        return np.frombuffer(b"".join(self.offsets), float)

    def column(self, values: Any) -> Column:
        return Column(self, plain(objects(values)) if has_symbols(values) else np.asarray(values))

    def add(self, values: np.ndarray) -> int:
        if values.size > MAX_TABLE:
            raise Untraceable(f"a table may have at most {MAX_TABLE:,} entries")
        offset = self.offsets.setdefault(values.astype(float).tobytes(), self.size)
        self.size = max(self.size, offset + values.size)
        return offset


class Column:
    """Numbers to be indexed by a symbol. An index beyond either end reads that end."""

    def __init__(self, tables: Tables, values: np.ndarray):
        if values.ndim != 1 or not values.size or values.dtype.kind not in "biufcO":
            raise Untraceable("an index that varies can only choose among numbers")
        self.values = values
        parts = {"O": [], "c": [values.real, values.imag]}.get(values.dtype.kind, [values])
        self.offsets = [tables.add(part) for part in parts]

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> Any:
        # A fixed index reads the buffer too, so that new contents change no code.
        index = Symbol(real(index))
        if not self.offsets:
            return self._choose(index, 0, len(self))
        inside = ir.minimum(ir.maximum(real(index), 0), len(self) - 1)  # NaN becomes 0
        row = inside.cast(ir.I32).cast(ir.I64)
        parts = [Symbol(ir.load("tables", F64, row + offset)) for offset in self.offsets]
        if len(parts) == 2:
            return Complex(*parts)
        return parts[0] != 0 if self.values.dtype == bool else parts[0]

    def _choose(self, index: Any, start: int, end: int) -> Any:
        middle = (start + end) // 2
        if middle == start:
            return self.values[start]
        if index.value.op == "const":
            return self.values[min(max(int(index.value.attr), 0), len(self) - 1)]
        lower, upper = self._choose(index, start, middle), self._choose(index, middle, end)
        return choose(index < middle, lower, upper)

    def count_before(self, x: Any, side: str = "right") -> Any:
        """As ``np.searchsorted``: a binary search, without branches."""
        count: Any = 0
        for power in reversed(range(len(self).bit_length())):
            more = np.minimum(count + 2**power, len(self))
            knot = self[more - 1]
            count = choose(knot <= x if side == "right" else knot < x, more, count)
        return count

    def interval(self, x: Any) -> Any:
        """The index of the piece that holds ``x``, or of the piece at the nearer end."""
        return np.minimum(np.maximum(self.count_before(x) - 1, 0), len(self) - 2)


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
    width, column = math.prod(rest), tables.column(array.ravel())
    picked = [column[flat * width + j] for j in range(width)]
    picked = [x if array.dtype == bool else choose(valid, x, math.nan) for x in picked]
    return objects(picked).reshape(rest)[()]


def _unless_nan(x: Any, value: Any) -> Any:
    return choose(x == x, value, math.nan)


def _line(knots: Column, values: Column, x: Any) -> Any:
    if len(knots) == 1:
        return values[0]
    i = knots.interval(x)
    width = knots[i + 1] - knots[i]
    slope = choose(width > 0, (values[i + 1] - values[i]) / width, 0.0)
    return slope * (x - knots[i]) + values[i]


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
    knots, values = tables.column(xp), tables.column(fp)
    if len(knots) != len(values):
        raise ValueError("fp and xp are not of the same length")
    last = len(knots) - 1
    left, right = values[0] if left is None else left, values[last] if right is None else right

    def one(x: Any) -> Any:
        x = x if period is None else x % period
        return choose(x < knots[0], left, choose(x > knots[last], right, _line(knots, values, x)))

    return each(one, x)


def _over_outputs(function: Any, x: Any, shape: tuple[int, ...]) -> Any:
    """``function(x, j)`` for each element of x, and each index j into ``shape``."""
    x = objects(x)
    values = [function(point, j) for point in x.flat for j in np.ndindex(shape)]
    return objects(values).reshape(x.shape + shape)[()]


def piecewise_polynomial(tables: Tables, poly: Any, x: Any, nu: int = 0) -> Any:
    """A call of a ``PPoly``, such as a ``CubicSpline`` or a ``PchipInterpolator``."""
    poly = poly.derivative(nu) if nu else poly
    if poly.x[0] > poly.x[-1] or (poly.axis and np.ndim(x)):
        raise Untraceable("a spline needs ascending knots, along its first axis")
    knots, first, last = tables.column(poly.x), poly.x[0], poly.x[-1]

    def one(x: Any, j: tuple[int, ...]) -> Any:
        if poly.extrapolate == "periodic":
            x = first + (x - first) % (last - first)
        i, value = knots.interval(x), None
        for row in poly.c:
            coefficient = tables.column(row[(slice(None), *j)])[i]
            value = coefficient if value is None else value * (x - knots[i]) + coefficient
        return choose(poly.extrapolate or (x >= first) & (x <= last), value, math.nan)

    return _over_outputs(one, x, poly.c.shape[2:])


def b_spline(tables: Tables, spline: Any, x: Any, nu: int = 0) -> Any:
    """A call of a ``BSpline``, as the polynomial that it is between its knots."""
    from scipy.interpolate import PPoly

    knots = np.unique(spline.t[spline.k : len(spline.t) - spline.k])
    powers = reversed(range(spline.k + 1))
    rows = [np.moveaxis(spline(knots[:-1], m), spline.axis, 0) / math.factorial(m) for m in powers]
    return piecewise_polynomial(tables, PPoly(np.array(rows), knots, spline.extrapolate), x, nu)


def interp1d(tables: Tables, f: Any, x: Any) -> Any:
    """A call of an ``interp1d``. Where it would raise, this gives NaN."""
    knots, data = tables.column(f.x), np.moveaxis(f.y, f.axis, 0)
    if f.axis and np.ndim(x):
        raise Untraceable("an interp1d of several outputs can be called at one point at a time")
    extends = isinstance(f.fill_value, str)
    fills = f.fill_value if isinstance(f.fill_value, tuple) else (f.fill_value, f.fill_value)

    def one(x: Any, j: tuple[int, ...]) -> Any:
        values = tables.column(data[(slice(None), *j)])
        if f._kind == "linear":
            value = _line(knots, values, x)
        elif f._kind in ("nearest", "nearest-up"):
            value = values[tables.column(f.x_bds).count_before(x, f._side)]
        elif f._kind == "previous":
            value = choose(x < f.x[0], math.nan, values[knots.count_before(x) - 1])
        elif f._kind == "next":
            value = choose(x > f.x[-1], math.nan, values[knots.count_before(x, "left")])
        else:
            value = objects(b_spline(tables, f._spline, x)).reshape(data.shape[1:])[j]
        if f.bounds_error:
            _raise_unless((x >= f.x[0]) & (x <= f.x[-1]), ValueError("outside the range"))
        if not extends:
            below, above = (
                math.nan if f.bounds_error else np.broadcast_to(fill, data.shape[1:])[j]
                for fill in fills
            )
            value = choose(x < f.x[0], below, choose(x > f.x[-1], above, value))
        return _unless_nan(x, value)

    return _over_outputs(one, x, data.shape[1:])


def interpolate(tables: Tables, f: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Call one of SciPy's interpolators."""
    import scipy.interpolate as si

    if f is si.splev and len(args) == 2 and not kwargs:
        f, args = si.BSpline.construct_fast(*args[1]), args[:1]
    if isinstance(f, si.UnivariateSpline) and f.ext == 0:  # type: ignore[attr-defined]
        f = si.BSpline.construct_fast(*f._eval_args)  # type: ignore[attr-defined]
    kinds = {si.interp1d: interp1d, si.PPoly: piecewise_polynomial, si.BSpline: b_spline}
    for kind, call in kinds.items():
        if isinstance(f, kind):
            return call(tables, f, *args, **kwargs)  # type: ignore[operator]
    raise Untraceable(f"SciPy's {type(f).__name__} has no equivalent in a kernel")
