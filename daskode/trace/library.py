"""Operators, indexing and calls, on whatever a traced model holds."""

from __future__ import annotations

import collections
import functools
import itertools
import logging
import math
import operator
import random
import types
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import ModelError
from . import functions, lookups
from .arrays import Masked, convert, dtype_of, each, has_symbols, matmul, plain, same_mask
from .elementwise import scalar, simple
from .functions import REPLACEMENTS, apply, lifted, python_number, single, where
from .heap import Stream, objects
from .linear import LINEAR, as_matrix
from .snapshot import owner
from .symbols import OPERATORS, Symbol, Symbolic, Untraceable, choose, is_boolean, is_numpy

if TYPE_CHECKING:
    from .machine import Machine

_CONTAINERS = (list, dict, set, collections.deque)
_CHANGES = set(
    "append appendleft extend insert pop popleft popitem remove clear sort reverse rotate update "
    "setdefault add discard".split()
)
_WRITES_TO_FIRST = {np.fill_diagonal, np.copyto, np.put, np.put_along_axis}
_SIMPLE, _REALS = ("add", "sub", "mul"), {Symbol, float, int, np.float64}
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class Library:
    def __init__(self, machine: Machine):
        self.machine, self.heap = machine, machine.heap
        self.tables = lookups.Tables()

    def lift(self, x: Any) -> Any:
        return self.heap.lift(x)

    def gather(self, x: Any) -> Any:
        """A value with the stand-ins of the arrays inside it."""
        if type(x) in (list, tuple) and self.heap.stand_ins:
            items = [self.gather(item) for item in x]
            return x if all(map(operator.is_, items, x)) else type(x)(items)
        return self.heap.lift(x)

    # Operators

    def scalar(self, name: str, *args: Any) -> Any:
        if name == "divide" and not any(map(is_numpy, args)) and self.machine.is_guarded():
            if args[1] == 0:
                raise ZeroDivisionError("float division by zero")
        return scalar(name, *args)

    def operate(self, name: str, *args: Any, in_place: bool = False) -> Any:
        if name in _SIMPLE and Symbol in (kinds := {*map(type, args)}) and kinds <= _REALS:
            return simple(name, *args)  # most of a trace, and most of a small solve
        target, args = args[0], tuple(map(self.gather, args))
        if in_place and not isinstance(target, np.ndarray):
            if isinstance(target, _CONTAINERS):
                self.heap.touch(target)
            if hasattr(target, f"__i{name}__"):
                return getattr(operator, f"__i{name}__")(target, args[1])
        arrays = [arg for arg in args if isinstance(arg, (np.ndarray, Masked))]
        sparse = any(hasattr(arg, "tocsr") for arg in args)
        if not (arrays or sparse) or not has_symbols(args) or np.matrix in map(type, args):
            result = getattr(operator, f"__{name}__")(*args)
        elif name == "matmul" or (
            name == "mul" and any(hasattr(a, "getH") for a in args) and arrays
        ):
            result = matmul(*args)
        else:
            args = tuple(arg.toarray() if hasattr(arg, "tocsr") else arg for arg in args)
            result = apply(getattr(np, OPERATORS[name]), *args)
        if in_place and isinstance(target, np.ndarray):
            self.set_item(target, ..., result)
            return target
        return result

    # Attributes and items

    def get_attribute(self, obj: Any, name: str) -> Any:
        array = self.lift(obj)
        if isinstance(array, np.ndarray) and array.dtype == object:
            if name == "dtype":
                return dtype_of(array) if array is obj else obj.dtype
            if name in ("real", "imag") and dtype_of(array).kind == "c":
                return REPLACEMENTS[f"numpy.{name}"](array)
            return getattr(obj if name not in ("flat", "imag") else array, name)
        if isinstance(obj, (Masked, Symbolic)) and not hasattr(obj, name):
            return functools.partial(getattr(np, name), obj)
        return getattr(obj, name)

    def set_attribute(self, obj: Any, name: str, value: Any) -> None:
        if isinstance(obj, np.ndarray):
            raise Untraceable(f"an array's {name} cannot be assigned to")
        self.heap.touch(vars(obj) if isinstance(obj, types.ModuleType) else obj)
        setattr(obj, name, value)

    def _index(self, array: Any, index: Any) -> tuple[Any, Any, str]:
        """Whether an index is "plain", "numbers" with symbols, or a "mask" of symbols.

        A mask comes with the view of the array whose first axes it selects from.
        """
        index = plain(self.gather(index))
        if not has_symbols(index):
            return array, index, "plain"
        parts = index if isinstance(index, tuple) else (index,)
        axis, *others = [axis for axis, part in enumerate(parts) if has_symbols(part)]
        if others or not all(map(is_boolean, objects(parts[axis]).flat)):
            return array, index, "numbers"
        if len(parts) > 1:
            if not all(isinstance(x, (int, slice)) for x in (*parts[:axis], *parts[axis + 1 :])):
                raise Untraceable("a mask can stand only beside whole numbers and slices")
            view = array[(*parts[:axis], slice(None), *parts[axis + 1 :])]
            array = np.moveaxis(view, sum(isinstance(x, slice) for x in parts[:axis]), 0)
        return array, objects(parts[axis]), "mask"

    def get_item(self, container: Any, index: Any) -> Any:
        if type(index) is int and type(container) in (list, tuple):
            return container[index]
        if not isinstance(container, (np.ndarray, list, tuple)):
            if type(container).__module__.startswith("numpy"):  # np.r_ and the like
                parts = self.gather(index) if isinstance(index, tuple) else (self.lift(index),)
                if has_symbols(parts):
                    return container[tuple(objects(x) if has_symbols(x) else x for x in parts)]
            if isinstance(container, Masked):
                len(container)
            if isinstance(index, Symbol) and type(container) is dict:
                return self._choose_item(container.items(), index)
            return container[index]
        container, index, kind = self._index(self.lift(container), index)
        if kind == "plain":
            return container[index]
        if kind == "mask" and isinstance(container, np.ndarray):
            mask = index.reshape(index.shape + (1,) * (container.ndim - index.ndim))
            return Masked(objects(container), np.broadcast_to(mask, container.shape))
        if not isinstance(container, np.ndarray):
            index = single(index)
            if not all(isinstance(item, (int, float, np.number, Symbolic)) for item in container):
                from_end = enumerate(container, -len(container))
                return self._choose_item([*enumerate(container), *from_end], index)
            container = np.array(container)
        return self._look_up(container, index if isinstance(index, tuple) else (index,))

    def _choose_item(self, items: Iterable[tuple[Any, Any]], index: Symbol) -> Any:
        """Follow one path for each item, since they need not be numbers."""
        for key, item in items:
            if index == key:
                return item
        raise IndexError("index out of range")

    def _look_up(self, array: np.ndarray, index: tuple[Any, ...]) -> Any:
        varying = [axis for axis, part in enumerate(index) if has_symbols(part)]
        if any(part is None or part is ... or isinstance(part, Masked) for part in index):
            raise Untraceable("an index that varies cannot stand beside None or ...")
        moved = np.moveaxis(array, varying, range(len(varying)))
        rest = [part for axis, part in enumerate(index) if axis not in varying]
        table = moved[(*[slice(None)] * len(varying), *rest)]
        points = np.broadcast(*[objects(index[axis]) for axis in varying])
        picked = [lookups.index(self.tables, table, point) for point in points]
        return objects(picked).reshape(points.shape + table.shape[len(varying) :])[()]

    def set_item(self, container: Any, index: Any, value: Any) -> None:
        if not isinstance(container, np.ndarray):
            if not isinstance(container, _CONTAINERS) and type(container).__module__.startswith(
                ("pandas", "scipy", "xarray")
            ):
                raise Untraceable(f"a {type(container).__name__} cannot be changed in a model")
            self.heap.touch(container)
            if isinstance(container, list) and isinstance(index, Symbol):
                size = len(container)
                hits = [(index == i) | (index == i - size) for i in range(size)]
                container[:] = map(choose, hits, [value] * size, container)
            else:
                container[index] = self.lift(value) if isinstance(index, slice) else value
            return
        array, value = self.heap.writable(container), self.gather(value)
        array, index, kind = self._index(array, index)
        if kind == "numbers":
            positions = np.arange(array.size, dtype=float).reshape(array.shape)
            hit = self._look_up(positions, index if isinstance(index, tuple) else (index,))
            if not isinstance(hit, Symbol):
                raise Untraceable("an index that varies can assign one element at a time")
            index, kind = apply(np.equal, positions, hit), "mask"
        if kind == "mask":
            mask = index.reshape(index.shape + (1,) * (array.ndim - index.ndim))
            if isinstance(value, Masked) and same_mask(
                value.mask, np.broadcast_to(mask, array.shape)
            ):
                value = value.data
            elif np.ndim(value) > array.ndim - index.ndim:
                raise Untraceable("an array is assigned to as many places as a mask selects")
            index, value = ..., where(mask, value, array)
        dtype = self.heap.dtypes.get(id(owner(array)))
        if dtype is None and array.size and not is_boolean(array.flat[0]):
            value = each(lambda x: convert(x, float) if is_boolean(x) else x, value)
        else:
            value = each(lambda x: convert(x, dtype or bool), value)
        scalar_place = not isinstance(array[index], np.ndarray)
        array[index] = single(value) if scalar_place else value

    # Calls

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        receiver, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
        if function in (print, warnings.warn) or isinstance(receiver, logging.Logger):
            return None
        if isinstance(receiver, _GENERATORS) or name == "rvs":
            raise ModelError("the model draws random numbers, so it is not a function of t and y")
        if isinstance(receiver, _CONTAINERS) and name in _CHANGES:
            self.heap.touch(receiver)
            return function(*(map(self.lift, args) if name == "extend" else args), **kwargs)
        if function is setattr:
            return self.set_attribute(*args)
        if isinstance(function, np.ufunc) and len(args) > function.nin:
            args, kwargs = args[:-1], kwargs | {"out": args[-1]}
        if kwargs.get("out") is not None:
            return self._call_into(function, args, dict(kwargs))
        if isinstance(receiver, np.ndarray) and name in ("fill", "sort"):
            value = args[0] if args else self.call(np.sort, [receiver], kwargs)
            return self.set_item(receiver, ..., value)
        if (isinstance(function, type(np.copyto)) and function in _WRITES_TO_FIRST) or (
            isinstance(receiver, np.ufunc) and name == "at"
        ):
            return function(
                self.heap.writable(args[0]), *plain(self.gather(list(args[1:]))), **kwargs
            )

        if function in (min, max, sum, any, all, math.fsum, math.prod, np.fromiter):
            args = [list(arg) if isinstance(arg, Stream) else arg for arg in args]
        args = [self.gather(arg) for arg in args]
        kwargs = {key: self.gather(value) for key, value in kwargs.items()}
        if isinstance(receiver, np.ndarray):
            function = getattr(receiver := self.lift(receiver), name)
        owns_symbols = isinstance(receiver, np.ndarray) and has_symbols(receiver)
        if owns_symbols or has_symbols(args) or has_symbols(kwargs):
            try:
                result = self._call_on_symbols(function, receiver, name, args, kwargs)
            except Untraceable:
                if not self.machine.rough:
                    raise
                result = functions.made_up(function, args, kwargs)
        elif isinstance(function, np.vectorize):
            result = plain(each(self.traced(function.pyfunc, **kwargs), *args))
        else:
            result = self._call_natively(function, args, kwargs)
        if isinstance(result, Iterator) and type(result).__module__ in ("builtins", "itertools"):
            return Stream(self.heap, result)
        return result

    def traced(self, function: Any, **kwargs: Any) -> Any:
        """A function for a library to call, which takes symbols even if it is ``math.exp``."""
        return lambda *args: self.call(function, args, kwargs)

    def _call_into(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        out, chosen = kwargs.pop("out"), kwargs.pop("where", True)
        result = self.call(function, args, kwargs)
        self.set_item(out, ..., where(self.lift(chosen), result, self.lift(out)))
        return out

    def _call_on_symbols(
        self, function: Any, receiver: Any, name: str, args: list[Any], kwargs: dict[str, Any]
    ) -> Any:
        module = getattr(function, "__module__", None) or type(function).__module__
        key = f"{module.partition('.')[0]}.{name}"
        if isinstance(receiver, np.ndarray) and f"numpy.{name}" in REPLACEMENTS:
            key, args = f"numpy.{name}", [receiver, *args]
        elif hasattr(receiver, "tocsr") and name == "dot":
            return matmul(receiver, *args)
        if isinstance(function, np.ufunc) or (
            isinstance(receiver, np.ufunc) and name == "__call__"
        ):
            ufunc = function if isinstance(function, np.ufunc) else receiver
            return matmul(*args) if ufunc is np.matmul else apply(ufunc, *args)
        if isinstance(receiver, np.ufunc):
            return getattr(lifted(receiver), name)(*map(objects, args[:2]), *args[2:], **kwargs)
        if isinstance(function, np.vectorize):
            return each(self.traced(function.pyfunc, **kwargs), *args)
        if module in ("math", "cmath") and name != "prod":
            return self._call_math(key, name, args, kwargs)
        if key in LINEAR and not has_symbols(
            [kwargs, args[: LINEAR[key]], args[LINEAR[key] + 1 :]]
        ):
            return as_matrix(function, LINEAR[key], args, kwargs)
        if key in REPLACEMENTS:
            return REPLACEMENTS[key](*args, **kwargs)
        if key == "numpy.interp":
            return lookups.interp(self.tables, *args, **kwargs)
        if key in ("numpy.searchsorted", "_bisect.bisect_left", "_bisect.bisect_right"):
            side = name.partition("_")[2] or kwargs.get("side", [*args[2:], "left"][0])
            return each(lambda x: self.tables.column(args[0]).count_before(x, side), args[1])
        if type(function).__module__.startswith("scipy.interpolate"):
            return lookups.interpolate(self.tables, function, args, kwargs)
        if name in ("pdf", "cdf", "sf") and "norm" == getattr(
            getattr(receiver, "dist", receiver), "name", None
        ):
            args += getattr(receiver, "args", ())  # those of a frozen distribution
            return functions.normal_distribution(
                name, *args, **kwargs | getattr(receiver, "kwds", {})
            )
        return self._call_natively(function, args, kwargs)

    def _call_math(self, key: str, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if key in REPLACEMENTS:
            result = REPLACEMENTS[key](*args, **kwargs)
        else:
            args = [single(x) + 0j if key.startswith("cmath") else single(x) for x in args]
            if name == "remainder":
                return python_number(args[0] - args[1] * np.rint(args[0] / args[1]))
            result = python_number(scalar("power" if name == "pow" else name, *args))
        if self.machine.is_guarded() and isinstance(result, Symbol) and not is_boolean(result):
            if np.isnan(result) | (np.isinf(result) & name.startswith("log")):
                raise ValueError("math domain error")
            if np.isinf(result):
                raise OverflowError("math range error")
        return result

    def _call_natively(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """Call a function as it is. If it forks it is called again, so undo what it did."""
        streams = any(isinstance(arg, Stream) or callable(arg) for arg in args)
        before = self.heap.save() if streams else None
        if function is map or function is functools.reduce or function is itertools.starmap:
            args = [self.traced(args[0]), *args[1:]]
        try:
            return function(*args, **kwargs)
        except (TypeError, ValueError, AttributeError, IndexError, Untraceable) as error:
            if hasattr(error, "location") or not (has_symbols(args) or has_symbols(kwargs)):
                raise
            numbers = plain(args), {key: plain(value) for key, value in kwargs.items()}
            if not has_symbols(numbers):
                return function(*numbers[0], **numbers[1])
            if isinstance(error, Untraceable) and getattr(function, "__module__", 0) == "builtins":
                raise
            name = getattr(function, "__name__", type(function).__name__)
            raise Untraceable(f"the function {name} has no equivalent in a kernel") from error
        except BaseException as fork:
            if before is not None and not isinstance(fork, Exception):
                self.heap.restore(before)
            raise
