"""Data that a model indexes or interpolates. It goes into a buffer, not into the code."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Container, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .. import ir
from ..ir import F64, Texture, Value
from .arrays import has_symbols, plain
from .heap import objects
from .snapshot import owner
from .symbols import Complex, Symbol, Untraceable, choose, real

MAX_TABLE = 2**24  # a float32 still holds each index exactly


@dataclass(frozen=True, eq=False)
class Data:
    """The buffer ``tables`` of a model, and the parts of it that are textures too.

    ``far_axis`` has the ends of an axis so far from zero that float32 blurs its cells, if any is.
    """

    values: np.ndarray
    textures: tuple[Texture, ...] = ()
    far_axis: tuple[float, float] | None = None

    def buffer(self, real: str = F64) -> np.ndarray:
        return self.values if real == F64 else self._narrowed

    @cached_property
    def _narrowed(self) -> np.ndarray:
        return self.values.astype(np.float32)

    @cached_property
    def digest(self) -> str:
        return _digest(self.values)

    def __reduce__(self) -> Any:
        return Data, (self.values, self.textures, self.far_axis)


def _digest(array: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).data).hexdigest()


class Tables:
    """Collects the data of a trace. ``lasting`` has the ids of the objects that outlive a call.

    Of the comparisons and roundings that choose a cell, ``smooth`` has those of look-ups that are
    continuous, and ``rough`` those of the others.
    """

    def __init__(self) -> None:
        self.lasting: Container[int] = ()
        self.parts: dict[Hashable, tuple[int, np.ndarray]] = {}
        self.textures: dict[Texture, None] = {}
        self.far_axis: tuple[float, float] | None = None
        self.smooth: set[Value] = set()
        self.rough: set[Value] = set()
        self.size = 0
        self._made: dict[Hashable, Any] = {}

    def data(self) -> Data:
        parts = [part.reshape(-1) for _, part in self.parts.values()]
        return Data(
            np.concatenate([*parts, [0.0]], dtype=float), tuple(self.textures), self.far_axis
        )

    def once(self, source: Any, purpose: Hashable, make: Callable[[], Any]) -> Any:
        """``make()``, which is slow, for an object or for the memory that an array shows."""
        key = purpose, _place(source) if isinstance(source, np.ndarray) else id(source)
        if key not in self._made:
            self._made[key] = make(), source  # held, so that no other object takes its place
        return self._made[key][0]

    def add(self, values: np.ndarray, source: Any) -> int:
        """Where some numbers lie in the buffer.

        Those of a lasting ``source`` get a place of their own even if others equal them, or else
        the code would depend on their values.
        """
        if values.size > MAX_TABLE:
            raise Untraceable(f"a table may have at most {MAX_TABLE:,} entries")
        key: Hashable = _place(values)
        if id(source) not in self.lasting or isinstance(source, (list, tuple)):
            own = id(source) in self.lasting and id(source)
            key = own, values.dtype, self.once(values, "digest", lambda: _digest(values))
        if key not in self.parts:
            self.parts[key] = self.size, values
            self.size += values.size
        return self.parts[key][0]

    def note_cells(self, value: Any, point: Sequence[Any], continuous: bool) -> Any:
        """Note the branches between a point and the value looked up there, and give that value."""
        parts = [x.value for x in (value.real, value.imag) if isinstance(x, Symbol)]
        given = set(ir.ordered([real(x) for x in point]))
        (self.smooth if continuous else self.rough).update(ir.ordered(parts, given))
        return value

    def column(self, values: Any, source: Any = None) -> DataColumn:
        """``source`` is what the values belong to, if not to themselves."""
        if source is None:
            source = owner(values) if isinstance(values, np.ndarray) else values
        array = plain(objects(values)) if has_symbols(values) else np.asarray(values)
        return DataColumn(self, array, source)

    def axis(self, knots: Any) -> Axis:
        """Equal axes share their place, so that look-ups along them share their search."""
        column = self.column(knots, source=False)
        return self.once(column.values, "axis", lambda: Axis(column))


def _place(array: np.ndarray) -> Hashable:
    return array.__array_interface__["data"][0], array.shape, array.strides, array.dtype


class DataColumn:
    """Numbers, in C order, to be indexed by a symbol. An index beyond either end reads that end."""

    def __init__(self, tables: Tables, values: np.ndarray, source: Any):
        if not values.ndim or not values.size or values.dtype.kind not in "biufcO":
            raise Untraceable("an index that varies can only choose among numbers")
        self.tables, self.values, self.source = tables, values, source

    @cached_property
    def offsets(self) -> list[int]:
        values, kind = self.values, self.values.dtype.kind
        parts = [] if kind == "O" else [values.real, values.imag] if kind == "c" else [values]
        return [self.tables.add(part, self.source) for part in parts]

    def __len__(self) -> int:
        return self.values.size

    @property
    def has_gaps(self) -> bool:
        values = self.values
        kind = values.dtype.kind
        return kind in "fc" and self.tables.once(
            values, "gaps", lambda: not np.isfinite(values).all()
        )

    def __getitem__(self, index: Any) -> Any:
        return self.near(index, [0])[0]

    def near(self, index: Any, steps: Sequence[int]) -> list[Any]:
        """The numbers at ``index`` plus each of some steps, which are not negative."""
        # A fixed index reads the buffer too, so that new contents change no code.
        index = Symbol(real(index))
        if not self.offsets:
            return [self._choose(index + step, 0, len(self)) for step in steps]
        inside = ir.minimum(ir.maximum(real(index), 0), len(self) - 1 - max(steps))  # NaN becomes 0
        row = inside.cast(ir.I32).cast(ir.I64)

        def load(step: int) -> Any:
            parts = [Symbol(ir.load("tables", F64, row + (x + step))) for x in self.offsets]
            if len(parts) == 2:
                return Complex(*parts)
            return parts[0] != 0 if self.values.dtype == bool else parts[0]

        return [load(step) for step in steps]

    def _choose(self, index: Any, start: int, end: int) -> Any:
        middle = (start + end) // 2
        if middle == start:
            return self.values.flat[start]
        if index.value.op == "const":
            return self.values.flat[min(max(int(index.value.attr), 0), len(self) - 1)]
        lower, upper = self._choose(index, start, middle), self._choose(index, middle, end)
        return choose(index < middle, lower, upper)


class Axis:
    """Ascending knots. ``per_cell`` is the inverse of their spacing, if that is even."""

    def __init__(self, knots: DataColumn):
        if knots.values.ndim != 1:
            raise ValueError("the knots of an interpolation must be 1-dimensional")
        self.knots, self.per_cell, values = knots, None, knots.values
        if values.dtype.kind in "iuf" and _is_even(values):
            first, last = float(values[0]), float(values[-1])
            ends = knots.tables.column([first, last, (len(values) - 1) / (last - first)], False)
            self.first, self.last, self.per_cell = ends.near(0, [0, 1, 2])
        else:
            self.first, self.last = knots[0], knots[len(knots) - 1]
        if values.dtype.kind in "iuf" and 0 < (span := float(values[-1]) - float(values[0])):
            if abs(float(values[0])) > max(4 * span, 1e5 * span / len(values)):
                knots.tables.far_axis = float(values[0]), float(values[-1])

    def __len__(self) -> int:
        return len(self.knots)

    @cached_property
    def repeats(self) -> bool:
        """Whether a knot may be given twice, to make a jump."""
        knots = self.knots.values
        return self.per_cell is None and (
            knots.dtype == object or bool((knots[1:] == knots[:-1]).any())
        )

    def _last_before(self, x: Any, count: int, side: str) -> Any:
        """Among the first ``count`` knots, or else 0: a binary search, without branches."""
        found: Any = 0
        while half := count // 2:
            (knot,) = self.knots.near(found, [half])
            found = choose(knot <= x if side == "right" else knot < x, found + half, found)
            count -= half
        return found

    def count_before(self, x: Any, side: str = "right") -> Any:
        """As ``np.searchsorted``."""
        found = self._last_before(x, len(self), side)
        knot = self.knots[found]
        count = choose(knot <= x if side == "right" else knot < x, found + 1, found)
        return self.knots.tables.note_cells(count, [x], continuous=False)

    def interval(self, x: Any) -> Any:
        """The index of the cell that holds ``x``, or of the cell at the nearer end."""
        return self._last_before(x, len(self) - 1, "right")

    def locate(self, x: Any, clamp: bool = False, exact: bool = False) -> tuple[Any, Any]:
        """A cell, and how far through it ``x`` is.

        An even axis can ``clamp`` that to its ends. Unless ``exact``, it may be off by rounding.
        """
        if self.per_cell is None or exact:
            left, right = self.knots.near(cell := self.interval(x), [0, 1])
            return cell, choose(right > left, (x - left) / (right - left), 0.0 * x)
        position = (x - self.first) * self.per_cell
        # Limited first, or a table of time would stop the solver at knots beyond its ends.
        inside = ir.minimum(ir.maximum(real(position), 0), len(self) - 1.5)
        cell = Symbol(ir.apply("floor", inside))
        if clamp:  # in this order, NaN stays NaN
            position = Symbol(ir.maximum(0, ir.minimum(len(self) - 1, real(position))))
        return cell, position - cell

    def holds(self, x: Any) -> Any:
        return (x >= self.first) & (x <= self.last)


def _is_even(knots: np.ndarray) -> bool:
    first, last = float(knots[0]), float(knots[-1])
    if len(knots) < 2 or not 1e-25 < last - first < 1e25:
        return False
    # Knots that rounding has moved by a noticeable part of a cell are taken as they are.
    slack = min(8e-16 * max(abs(first), abs(last)), 1e-8 * (last - first) / len(knots))
    errors = np.linspace(first, last, len(knots))
    errors -= knots
    return bool(max(errors.max(), -errors.min()) <= slack)
