"""Arrays of symbols. They are plain NumPy arrays of objects, so reshaping them is NumPy's job."""

from __future__ import annotations

import functools
import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from .. import ir
from ..ir import Value
from ..ir.products import Row, dot
from .elementwise import scalar, simple
from .heap import objects
from .symbols import (
    MAX_OPERATIONS,
    Complex,
    Symbol,
    Symbolic,
    TooLarge,
    Untraceable,
    active,
    check_count,
    choose,
    is_boolean,
    is_complex,
    real,
    truth,
)

MAX_DENSE_ENTRIES = 1_000_000
_LOOPED_ENTRIES = 500


@dataclass
class Masked:
    """``data[mask]`` for a mask of symbols. Its length is unknown, so it keeps every element."""

    data: np.ndarray
    mask: np.ndarray

    def refuse(self) -> NoReturn:
        raise Untraceable("the length of an array depends on the time, state or inputs")

    __iter__ = __array__ = __len__ = refuse

    def end(self, index: Any) -> Any:
        """The first or the last element, which is NaN if there is none."""
        if type(index) is not int or index not in (0, -1) or self.data.ndim != 1:
            self.refuse()
        found: Any = math.nan
        for chosen, value in list(zip(self.mask, self.data, strict=True))[:: 1 if index else -1]:
            found = choose(chosen, value, found)
        return found

    @property
    def is_positions(self) -> bool:
        """Whether it is ``np.flatnonzero(mask)``, and so selects what the mask does."""
        return not has_symbols(plain(self.data)) and np.array_equal(
            self.data, range(len(self.data))
        )


def has_symbols(x: Any) -> bool:
    """Whether a value holds symbols, or is an array that could."""
    if isinstance(x, np.ndarray):
        return x.dtype == object
    if isinstance(x, (list, tuple)):
        return any(map(has_symbols, x))
    return any(map(has_symbols, x.values())) if isinstance(x, dict) else isinstance(x, _SYMBOLS)


_SYMBOLS = (Symbolic, Masked)


def dtype_of(array: np.ndarray) -> np.dtype[Any]:
    """The type that an array of objects stands for."""
    if any(map(is_complex, array.flat)):
        return np.dtype(complex)
    if array.size and all(map(is_boolean, array.flat)):
        return np.dtype(bool)
    whole = array.size and all(isinstance(x, numbers.Integral) for x in array.flat)
    return np.dtype(int if whole else float)


def plain(x: Any) -> Any:
    """The same value with ordinary arrays, where they hold no symbols after all."""
    if type(x) in (list, tuple):
        return type(x)(map(plain, x))
    if isinstance(x, np.ndarray) and x.dtype == object:
        if all(isinstance(element, (numbers.Number, np.bool_)) for element in x.flat):
            return x.astype(dtype_of(x))
    return x


def each(function: Callable[..., Any], *args: Any) -> Any:
    """Apply a function of single numbers, with broadcasting."""
    masks = [arg.mask for arg in args if isinstance(arg, Masked)]
    if not masks:
        arrays = [*map(objects, args)]
        if math.prod(array.size for array in arrays) > MAX_OPERATIONS and has_symbols(args):
            check_count(np.broadcast(*arrays).size)
        return np.frompyfunc(function, len(args), 1)(*arrays)
    if not all(same_mask(mask, masks[0]) for mask in masks) or any(
        not isinstance(arg, Masked) and np.ndim(arg) for arg in args
    ):
        raise Untraceable("an array that a mask selected is combined with one of another length")
    return Masked(each(function, *[a.data if isinstance(a, Masked) else a for a in args]), masks[0])


def same_mask(a: np.ndarray, b: np.ndarray) -> bool:
    return [truth(x) for x in a.flat] == [truth(x) for x in b.flat]


def on_numbers(ufunc: np.ufunc) -> Callable[..., Any]:
    """A ufunc for single numbers, symbolic or not."""

    def function(*args: Any) -> Any:
        if not any(isinstance(arg, Symbolic) for arg in args):
            return ufunc(*args)
        return scalar(ufunc.__name__, *[Symbol(x.value) if type(x) is Symbol else x for x in args])

    return function


def convert(x: Any, dtype: Any) -> Any:
    """One number as an element of an array of ``dtype``."""
    dtype = np.dtype(dtype)
    if not isinstance(x, Symbolic):
        return x if dtype.kind == "O" else dtype.type(x)
    if dtype.kind == "c":
        return Complex(x.real, x.imag)  # type: ignore[attr-defined]
    if dtype.kind in "iu":
        return scalar("trunc", Symbol(real(x)))
    return x if dtype.kind == "O" else Symbol(truth(x) if dtype.kind == "b" else real(x))


def as_type(values: Any, dtype: Any = None) -> np.ndarray:
    array = objects(values)
    dtype = dtype_of(array) if dtype is None else dtype
    return objects(each(lambda x: convert(x, dtype), array))


def counted(values: Any) -> np.ndarray:
    """An array in which truth values are 0 and 1, to be summed."""
    array = objects(values)
    return as_type(array, float) if any(map(is_boolean, array.flat)) else array


def _weighted_sum(weights: np.ndarray, terms: np.ndarray) -> Any:
    if weights.dtype.kind == "c" or any(type(term) is not Symbol for term in terms):
        return np.dot(objects(weights), terms)
    # The same, without the dispatch that would take most of the time for a large matrix.
    products = (simple("mul", w, term) for w, term in zip(weights, terms, strict=True))
    return functools.reduce(functools.partial(simple, "add"), products)


def _is_dense_product(a: np.ndarray, b: np.ndarray) -> bool:
    """Whether a matrix is better read by a loop than written into the code, and meets the state."""
    if a.dtype.kind == "c" or a.shape[1] != len(b) or not b.size or any(map(is_complex, b.flat)):
        return False
    if np.count_nonzero(a) < max(_LOOPED_ENTRIES, a.size // 8) or not np.isfinite(a).all():
        return False
    return bool(ir.dependents(ir.ordered(map(real, b.flat)), [1]))


def _dense_product(a: np.ndarray, vector: np.ndarray) -> np.ndarray:
    if a.size > MAX_DENSE_ENTRIES:
        raise TooLarge(
            f"a kernel takes a dense matrix of at most {MAX_DENSE_ENTRIES:,} entries. "
            "For a larger one, use form='array'"
        )
    first = active.get().library.tables.add(np.array(a, float, order="C"), source=False)
    terms = dict(enumerate(map(real, vector)))
    rows = [Row(first, first + i * len(terms), 1) for i in range(len(a))]
    return objects([Symbol(dot(row, terms)) for row in rows])


def _weight_and_factor(value: Value) -> tuple[float, Value]:
    if value.op == "mul":
        for weight, factor in (value.args, value.args[::-1]):
            if weight.op == "const":
                return weight.attr, factor
    return (-1.0, value.args[0]) if value.op == "neg" else (1.0, value)


def scaled_product(a: np.ndarray, b: np.ndarray) -> np.ndarray | None:
    """``a @ b`` as a loop, if ``a`` is a dense constant matrix with a factor on each column.

    That is what ``g * A`` and ``A * y`` are.
    """
    if a.ndim != 2 or b.shape != a.shape[1:] or a.size < _LOOPED_ENTRIES:
        return None
    weights = np.empty(a.shape)
    factors: dict[int, Value] = {}
    for (i, j), x in np.ndenumerate(a):
        if type(x) is not Symbol:
            return None
        weights[i, j], factor = _weight_and_factor(real(x))
        if factors.setdefault(j, factor) is not factor:
            return None
    vector = objects([Symbol(factor) for factor in factors.values()]) * b
    return _dense_product(weights, vector) if _is_dense_product(weights, vector) else None


def matmul(a: Any, b: Any) -> Any:
    """``a @ b``, without the products by constant zeros. Either may be a SciPy sparse matrix."""
    if all(isinstance(x, np.ndarray) and dtype_of(objects(x.flat[:1])).kind == "b" for x in (a, b)):
        raise Untraceable("the product of two arrays of truth values is not supported")
    if hasattr(b, "tocsr") or (not has_symbols(b) and not hasattr(a, "tocsr")):
        if np.ndim(a) <= 2 and np.ndim(b) <= 2:
            flipped = matmul(b.T if hasattr(b, "T") else np.transpose(b), objects(a).T)
            return flipped.T if isinstance(flipped, np.ndarray) else flipped
    b = counted(b)
    if hasattr(a, "tocsr"):
        a = a.tocsr()
        ends = zip(a.indptr[:-1], a.indptr[1:], strict=True)
        rows = [(a.indices[start:end], a.data[start:end]) for start, end in ends]
    elif has_symbols(a) or np.ndim(a) != 2 or b.ndim > 2:
        if (product := scaled_product(objects(a), b)) is not None:
            return product
        check_count(np.size(a) * b.size // max(np.shape(a)[-1], 1))
        return np.matmul(counted(a), b)
    else:
        a = np.asarray(a)
        if _is_dense_product(a, b):
            return np.apply_along_axis(functools.partial(_dense_product, a), 0, b)
        rows = [(np.flatnonzero(row), row[row != 0]) for row in a]
    if a.shape[1] != len(b):
        raise ValueError(f"cannot multiply a matrix of shape {a.shape} by one of shape {b.shape}")
    check_count(sum(len(columns) for columns, _ in rows) * math.prod(b.shape[1:]))
    result = np.full((len(rows), *b.shape[1:]), np.float64(0), object)
    for i, (columns, weights) in enumerate(rows):
        if len(columns):
            result[i] = _weighted_sum(weights, b[columns])
    return result
