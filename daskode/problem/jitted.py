"""Compile a model with Numba, for the CPU kernel to call."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import inspect
import itertools
import numbers
import threading
from collections.abc import Mapping
from typing import Any

import numba
import numpy as np
from numba.core import ir as numba_ir
from numba.core import rewrites, types
from numba.extending import intrinsic

from ..errors import ignoring
from ..ir import External
from ..trace.snapshot import slots_of
from ..trace.symbols import Untraceable
from .binding import Root
from .inputs import python_number
from .jitted_data import is_look_up, jitted_look_up
from .jitted_results import returning_tuples, store
from .model import Source
from .untraced import Untraced

_numba: Any = numba  # its type hints lack the options below
_jit_helper = _numba.njit(error_model="numpy", boundscheck=True, no_cfunc_wrapper=True)
# Numba never frees code, and the wrappers for calls from Python are much of it. Python must never
# call a function that lacks them.
_INNER = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "forceinline": True}
_njit = _numba.njit(error_model="numpy", boundscheck=True, **_INNER)
_unchecked = _numba.njit(boundscheck=False, **_INNER)
_CONVERSIONS = {"b": "{} != 0", "i": "int({})", "u": "int({})", "f": "{}", "c": "complex({}, {})"}


def _jit_unless_special(function: Any) -> Any:
    special = function.__name__.startswith("__") and function.__name__ != "__call__"
    return function if special else _jit_helper(function)


@intrinsic
def _pointer(context: Any, address: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(types.voidptr))

    return types.voidptr(types.intp), generate


class _Live:
    """Stands for a value that holds a swept input, since Numba would make a constant of it."""

    def __init__(self, value: Any):
        self.value, self.array = value, np.array([_for_numba(value)])
        address, shape, dtype = self.array.ctypes.data, self.array.shape, self.array.dtype
        pointer: Any = _pointer
        self.view = _njit(lambda: numba.carray(pointer(address), shape, dtype))
        view = self.view
        self.read = _njit(lambda: view()[0])

    def __bool__(self) -> bool:
        raise TypeError("not a constant")  # keeps Numba from pruning a branch on it


@rewrites.register_rewrite("before-inference")
class _ReadLive(rewrites.Rewrite):
    """Turns each use of a ``_Live`` global or closure variable into a call that reads it."""

    def match(self, function: Any, block: Any, typemap: Any, calltypes: Any) -> bool:
        self.block = block
        self.uses = [
            statement
            for statement in block.find_insts(numba_ir.Assign)
            if isinstance(statement.value, (numba_ir.Global, numba_ir.FreeVar))
            and isinstance(statement.value.value, _Live)
        ]
        return bool(self.uses)

    def apply(self) -> Any:
        for use in self.uses:
            reader = self.block.scope.make_temp(use.loc)
            load = numba_ir.Assign(
                numba_ir.Global("read", use.value.value.read, use.loc), reader, use.loc
            )
            self.block.body.insert(next(i for i, s in enumerate(self.block.body) if s is use), load)
            use.value = numba_ir.Expr.call(reader, (), (), use.loc)
        return self.block


def _for_numba(value: Any) -> Any:
    """Lists of numbers become arrays. Dicts and objects become records, which serve as either."""
    if is_look_up(value):
        return jitted_look_up(value)
    if isinstance(value, list) and value and np.asarray(value).dtype.kind in "biufc":
        return np.array(value)
    if isinstance(value, (list, tuple)) and not hasattr(value, "_fields"):
        return tuple(map(_for_numba, value))
    native = np.ndarray, np.generic, np.ufunc, type, type(np), _Live
    if isinstance(value, native) or inspect.isroutine(value) or hasattr(value, "__wrapped__"):
        return value
    parts = value
    if not isinstance(value, Mapping):
        parts = value._asdict() if hasattr(value, "_asdict") else slots_of(value)
    fields = {
        name: np.asarray(part)
        for name, part in parts.items()
        if isinstance(name, str) and isinstance(part, (numbers.Number, np.ndarray))
    }
    if not fields:
        return value
    dtype = np.dtype([(name, part.dtype, part.shape) for name, part in fields.items()], align=True)
    return np.array([tuple(fields.values())], dtype)[0]


class _Text(str):
    """An expression in the generated code."""


@functools.lru_cache(maxsize=16)
def compile_model(source: Untraced) -> Jitted:
    try:
        with ignoring(category=numba.NumbaWarning):
            return Jitted(source)
    except Exception as error:  # Numba's own errors have no common base
        raise Untraceable(
            f"Numba cannot compile the model:\n{str(error) or repr(error)}"
        ) from error


class Jitted:
    """The addresses of a model's externals.

    If ``lock`` is set, swept values pass through memory that one thread at a time may use.
    """

    def __init__(self, source: Untraced):
        self.source, self.binding = source, source.bind(_jit_unless_special)
        self.lock: Any = None
        # The generated text holds only numbers and names of our own. All else is in here.
        self.names: dict[str, Any] = {"np": np, "store": store}
        self.setup: list[str] = []
        self.lives: dict[int, _Live] = {}  # by the id of the value that each stands for
        inputs = source.inputs
        # This gives each swept value the type of its input.
        self.binding.set_inputs(inputs.join([1] * inputs.n_columns, python_number))
        columns = [f"p[{i}]" for i in range(inputs.n_columns)]
        texts = inputs.join(columns, lambda kind, *parts: _CONVERSIONS[kind].format(*parts))
        for place, text in zip(self.binding.places, texts, strict=True):
            if place.root:
                self._route(place.root, place.path, text)
        for root in itertools.chain(*self.binding.roots.values()):
            if root.kind != "bound":
                root.set(_for_numba(root.get()))
        self.entries = [
            _entry(self._member(sources), external)
            for sources, external in zip(source.slots, source.externals, strict=True)
        ]
        self.addresses = [entry.address for entry in self.entries]

    def evaluate(self, external: External, t: Any, y: Any, p: Any) -> np.ndarray:
        found = np.full((len(t), external.n_results), np.nan)
        with self.lock or contextlib.nullcontext():
            for j, out in enumerate(found):
                arrays = [np.array(x[..., j], float) for x in (t, y, p)] + [out]
                table = (ctypes.c_void_p * 4)(*[array.ctypes.data for array in arrays])
                self.entries[external.slot].ctypes(table, 1, 1, 8)
        return found.T

    def _name(self, value: Any) -> str:
        if isinstance(value, _Text):
            return value
        if type(value) is tuple:
            return f"({''.join(f'{self._name(item)}, ' for item in value)})"
        self.names[name := f"value{len(self.names)}"] = value
        return name

    def _route(self, root: Root, path: tuple[Any, ...], text: str) -> None:
        """Arrange for a member's input to reach the place that it varies."""
        if root.kind == "argument" and not path:
            return root.set(_Text(text))
        if root.kind == "argument" and type(root.get()) is tuple and len(path) == 1:
            items = list(root.get())
            items[path[0]] = _Text(text)
            return root.set(tuple(items))
        self.lock = self.lock or threading.Lock()
        if not isinstance(live := root.get(), _Live):
            live = _Live(root.get())
            live = self.lives.setdefault(id(root.get()), live) if path else live
            root.set(live)
        # A record's field must be named by a literal, and repr keeps any text from being code.
        steps = "".join(f"[{part!r}]" for part in path)
        self.setup.append(f"{self._name(live.view)}()[0]{steps} = {text}")

    def _call(self, which: int, state: str, is_real: bool) -> str:
        args, kwargs = self.binding.call_arguments(which, _Text("t"), _Text(state))
        function = self.binding.functions[which]
        while not hasattr(function, "py_func"):
            if isinstance(function, functools.partial):
                args, kwargs = [*function.args, *args], function.keywords | kwargs
                function = function.func
            else:
                method = function if inspect.ismethod(function) else function.__call__
                args, function = [method.__self__, *args], method.__func__
        bound = inspect.signature(function.py_func).bind(*args, **kwargs)
        bound.apply_defaults()
        values = [*bound.args, *bound.kwargs.values()]
        names = [self._name(self.lives.get(id(x), _for_numba(x))) for x in values]
        function = _njit(returning_tuples(function.py_func) if is_real else function.py_func)
        return f"{self._name(function)}({', '.join(names)})"

    def _member(self, sources: tuple[Source, ...]) -> Any:
        state = "y.view(np.complex128)" if self.source.slope.complex else "y"
        lines, row = [*self.setup], 0
        state += ".copy()" * (len(sources) > 1)  # a function may change it
        for variable, source in sources:
            if isinstance(source, slice):
                values = f"y[{source.start}:{source.stop}]"
            else:
                values = self._call(source, state, not variable.complex)
            if variable.complex and not isinstance(source, slice):
                values = f"np.asarray({values}).ravel().astype(np.complex128).view(np.float64)"
            lines.append(f"store({values}, out, {row}, {variable.size})")
            row += variable.size
        namespace = dict(self.names)
        exec("\n    ".join(["def member(t, y, p, out):", *lines]), namespace)
        return _njit(namespace["member"])


@_unchecked
def _read_lane(address: Any, lane: Any, lanes: Any, itemsize: Any, into: Any) -> None:
    narrow = numba.carray(address, len(into) * lanes, np.float32)
    wide = numba.carray(address, len(into) * lanes, np.float64)
    for i in range(len(into)):
        into[i] = narrow[i * lanes + lane] if itemsize == 4 else wide[i * lanes + lane]


@_unchecked
def _write_lane(address: Any, lane: Any, lanes: Any, itemsize: Any, values: Any) -> None:
    narrow = numba.carray(address, len(values) * lanes, np.float32)
    wide = numba.carray(address, len(values) * lanes, np.float64)
    for i in range(len(values)):
        if itemsize == 4:
            narrow[i * lanes + lane] = values[i]
        else:
            wide[i * lanes + lane] = values[i]


def _entry(member: Any, external: External) -> Any:
    """The external that calls ``member`` for each active lane."""
    (_, n_y, n_p), n_out = external.sizes, external.n_results
    pointer: Any = _pointer

    @numba.cfunc(types.void(types.CPointer(types.voidptr), *[types.int64] * 3))
    def entry(table: Any, active: Any, lanes: Any, itemsize: Any) -> None:
        memory = np.empty(1 + n_y + n_p + n_out)
        # These do not own their memory, so passing them on counts no references.
        start = np.intp(memory.ctypes.data)
        y = numba.carray(pointer(start + 8), n_y, np.float64)
        p = numba.carray(pointer(start + 8 * (1 + n_y)), n_p, np.float64)
        out = numba.carray(pointer(start + 8 * (1 + n_y + n_p)), n_out, np.float64)
        t = numba.carray(pointer(start), 1, np.float64)
        for lane in range(lanes):
            if active >> lane & 1:
                _read_lane(table[0], lane, lanes, itemsize, t)
                _read_lane(table[1], lane, lanes, itemsize, y)
                _read_lane(table[2], lane, lanes, itemsize, p)
                try:
                    member(t[0], y, p, out)
                except Exception:
                    for i in range(n_out):
                        out[i] = np.nan
                _write_lane(table[3], lane, lanes, itemsize, out)
        memory[0] = 0  # keeps it until here

    return entry
