"""Operators, attributes and calls, on whatever a traced model holds."""

from __future__ import annotations

import functools
import itertools
import logging
import math
import operator
import random
import types
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import ModelError
from . import functions, lookups
from .arrays import Masked, dtype_of, each, has_symbols, matmul, plain
from .data import Tables
from .elementwise import scalar, simple
from .functions import REPLACEMENTS, apply, as_python, lifted, single, where
from .heap import Stream, objects
from .indexing import CONTAINERS, Indexing
from .linear import LINEAR, as_matrix
from .symbols import OPERATORS, Symbol, Symbolic, Untraceable, is_boolean, is_numpy

if TYPE_CHECKING:
    from .machine import Machine

_CHANGES = set(
    "append appendleft extend insert pop popleft popitem remove clear sort reverse rotate update "
    "setdefault add discard".split()
)
_WRITES_TO_FIRST = {np.fill_diagonal, np.copyto, np.put, np.put_along_axis}
_SIMPLE, _REALS = ("add", "sub", "mul"), {Symbol, float, int, np.float64}
_MATH_NAMES = {"pow": "power", "remainder": "nearest_remainder"}
_DIVISIONS = ("divide", "floor_divide", "remainder")
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class Library(Indexing):
    def __init__(self, machine: Machine, tables: Tables):
        super().__init__(machine.heap, tables)
        self.machine = machine

    # Operators

    def scalar(self, name: str, *args: Any) -> Any:
        if name in _DIVISIONS and not any(map(is_numpy, args)) and self.machine.is_guarded():
            if args[1] == 0:
                raise ZeroDivisionError("float division by zero")
        return scalar(name, *args)

    def operate(self, name: str, *args: Any, in_place: bool = False) -> Any:
        if name in _SIMPLE and Symbol in (kinds := {*map(type, args)}) and kinds <= _REALS:
            return simple(name, *args)  # most of a trace, and most of a small solve
        target, args = args[0], tuple(map(self.gather, args))
        if in_place and not isinstance(target, np.ndarray):
            if isinstance(target, CONTAINERS):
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

    # Attributes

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

    # Calls

    def call(self, function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        receiver, name = getattr(function, "__self__", None), getattr(function, "__name__", "")
        if function in (print, warnings.warn) or isinstance(receiver, logging.Logger):
            return None
        if isinstance(receiver, _GENERATORS) or name == "rvs":
            raise ModelError("the model draws random numbers, so it is not a function of t and y")
        if isinstance(receiver, CONTAINERS) and name in _CHANGES:
            self.heap.touch(receiver)
            return function(*(map(self.lift, args) if name == "extend" else args), **kwargs)
        if type(receiver) is dict and name == "get" and isinstance(args[0], Symbol):
            return next((x for key, x in receiver.items() if args[0] == key), [*args[1:], None][0])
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
        try:
            if owns_symbols or has_symbols(args) or has_symbols(kwargs):
                result = self._call_on_symbols(function, receiver, name, args, kwargs)
            elif isinstance(function, np.vectorize):
                result = plain(each(self.traced(function.pyfunc, **kwargs), *args))
            else:
                result = self._call_natively(function, args, kwargs)
        except Untraceable:
            if not self.machine.rough:
                raise
            result = functions.made_up(function, args, kwargs)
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
            if ufunc is np.divmod:
                return apply(np.floor_divide, *args), apply(np.remainder, *args)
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
            return each(lambda x: self.tables.axis(args[0]).count_before(x, side), args[1])
        if key == "numpy.digitize" and np.all(np.diff(plain(args[1])) >= 0):
            side = "left" if kwargs.get("right", args[2:] == [True]) else "right"
            return self.call(np.searchsorted, [args[1], args[0], side], {})
        if module.startswith("scipy.interpolate"):
            return lookups.interpolate(self.tables, function, args, kwargs)
        if name in ("pdf", "cdf", "sf") and module.startswith("scipy.stats"):
            kind = getattr(receiver, "dist", receiver).name
            args += getattr(receiver, "args", ())  # those of a frozen distribution
            return functions.distribution(
                kind, name, *args, **kwargs | getattr(receiver, "kwds", {})
            )
        return self._call_natively(function, args, kwargs)

    def _call_math(self, key: str, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if key in REPLACEMENTS:
            result = REPLACEMENTS[key](*args, **kwargs)
        else:
            args = [single(x) + 0j if key.startswith("cmath") else single(x) for x in args]
            result = as_python(scalar(_MATH_NAMES.get(name, name), *args))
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
            calls_back = any(map(callable, args))
            if hasattr(error, "location") or not (calls_back or has_symbols([args, kwargs])):
                raise
            numbers = plain(args), {key: plain(value) for key, value in kwargs.items()}
            if not calls_back and not has_symbols(numbers):
                return function(*numbers[0], **numbers[1])
            if isinstance(error, Untraceable) and getattr(function, "__module__", 0) == "builtins":
                raise
            name = getattr(function, "__name__", type(function).__name__)
            raise Untraceable(f"the function {name} has no equivalent in a kernel") from error
        except BaseException as fork:
            if before is not None and not isinstance(fork, Exception):
                self.heap.restore(before)
            raise
