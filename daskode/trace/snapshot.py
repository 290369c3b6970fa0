"""Copy the user's functions, together with everything that they read.

Tracing and sweeping change only such a copy, never the user's own modules and objects. The copy
is made by a pickler, so it can also carry today's values to another process. What belongs to a
library is shared instead of copied.
"""

from __future__ import annotations

import abc
import argparse
import builtins
import collections
import dis
import enum
import functools
import gc
import io
import pickle
import random
import sys
import sysconfig
import types
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

_LARGE_ARRAY = 2**24  # larger ones are shared, read-only
_PLAIN = {type(None), bool, int, float, complex, str, bytes, tuple, list, dict, set, frozenset}
_CONTAINERS = {
    collections.OrderedDict, collections.defaultdict, collections.deque, functools.partial,
    types.MethodType, types.CellType, staticmethod, classmethod, property,
    functools.cached_property, np.ndarray, random.Random, collections.Counter, collections.ChainMap,
    types.MappingProxyType,
}  # fmt: skip
_RECORDS = (types.SimpleNamespace, argparse.Namespace, np.vectorize)
_ALWAYS_LIBRARIES = {"numpy", "scipy", "numba", "pandas", "xarray", "daskode"}
_STDLIB = sysconfig.get_path("stdlib")


@functools.lru_cache(maxsize=1024)
def names_in(code: types.CodeType) -> tuple[frozenset[str], frozenset[str]]:
    """The globals, and all names of any kind, that a code object and those inside it use."""
    read = {
        i.argval for i in dis.get_instructions(code) if i.opname in ("LOAD_GLOBAL", "LOAD_NAME")
    }
    used = {*code.co_names, *(c for c in code.co_consts if isinstance(c, str))}
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):
            read |= names_in(inner)[0]
            used |= names_in(inner)[1]
    return frozenset(read), frozenset(used)


def slots_of(obj: Any) -> dict[str, Any]:
    """An instance's attributes, whether in its dict or in slots."""
    state = dict(getattr(obj, "__dict__", {}))
    for cls in type(obj).__mro__:
        if "__slots__" in vars(cls):
            names = [n for n, v in vars(cls).items() if isinstance(v, types.MemberDescriptorType)]
            state |= {name: getattr(obj, name) for name in names if hasattr(obj, name)}
    return state


def owner(array: Any) -> np.ndarray:
    """The array that holds a view's memory."""
    base = array.base
    while base is not None:
        array = base if isinstance(base, np.ndarray) else array
        base = getattr(base, "base", None)
    return array


def offset_in(view: np.ndarray, base: np.ndarray) -> int:
    return view.__array_interface__["data"][0] - base.__array_interface__["data"][0]


@dataclass
class Copy:
    """One copy of a snapshot.

    ``functions`` are the user's. ``objects`` has all that is in the copy by id, and ``shared``
    the ids of those that are not its own.
    """

    root: Any = None
    functions: list[types.FunctionType] = field(default_factory=list)
    objects: dict[int, Any] = field(default_factory=dict)
    shared: set[int] = field(default_factory=set)


class Snapshot:
    """``root`` as it is now. The packages that define ``own`` count as the user's code."""

    def __init__(self, root: Any, own: Iterable[Callable[..., Any]]):
        packages = {_package(_module_of(function)) for function in own} - _ALWAYS_LIBRARIES
        names: set[str] = set()
        while True:
            file = io.BytesIO()
            pickler = _Pickler(file, packages, names)
            pickler.dump(root)
            # A module brings the attributes that some function names, so one seen early may
            # lack what a later function needs.
            if pickler.names_at_first_module in (None, len(names)):
                break
        self.data, self.shared = file.getvalue(), pickler.shared

    def __getstate__(self) -> tuple[bytes, bytes]:
        import cloudpickle

        return self.data, cloudpickle.dumps(self.shared)

    def __setstate__(self, state: tuple[bytes, bytes]) -> None:
        self.data, self.shared = state[0], pickle.loads(state[1])

    def restore(self, wrap: Callable[[Any], Any] | None = None, compiled: bool = False) -> Copy:
        """Make a copy, in which each of the user's functions ``f`` is ``wrap(f)``.

        A function that Numba compiles is replaced by its Python source, unless ``compiled``.
        """
        unpickler = _Unpickler(self, wrap, compiled)
        copy = unpickler.copy
        copy.root = unpickler.load()
        made = [*unpickler.memo.copy().values(), *unpickler.private.values(), *self.shared]
        made += [
            vars(obj) for obj in unpickler.memo.copy().values() if type(obj) is types.ModuleType
        ]
        copy.objects = {id(obj): obj for obj in made}
        copy.shared = set(map(id, self.shared))
        return copy


def _package(module: Any) -> str:
    return str(module).partition(".")[0]


def _module_of(function: Any) -> Any:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__module__", None)


def _is_installed(name: Any) -> bool:
    """Whether a module came with Python or from a package manager."""
    module = sys.modules.get(name)
    if module is None or name in ("__main__", "__mp_main__"):
        return False
    path = getattr(module, "__file__", None)
    if path is None or not path.endswith((".py", ".pyc")):
        return path is not None or _package(name) in sys.stdlib_module_names
    return path.startswith(_STDLIB) or "-packages" in path or _package(name) in _ALWAYS_LIBRARIES


class _Namespace:
    """Stands for a dict of globals, which becomes the dict of a new module."""

    def __init__(self, globals: dict[str, Any]):
        self.name = str(globals.get("__name__"))


class _Pickler(pickle.Pickler):
    def __init__(self, file: io.BytesIO, packages: set[str], names: set[str]):
        super().__init__(file, protocol=4)
        self.packages, self.names = packages - sys.stdlib_module_names, names
        self.shared: list[Any] = []
        self.numbers: dict[int, int] = {}
        self.namespaces: dict[int, _Namespace] = {}
        self.names_at_first_module: int | None = None

    def is_users(self, module: Any) -> bool:
        return _package(module) in self.packages or not _is_installed(module)

    def is_copied(self, obj: Any) -> bool:
        kind = type(obj)
        if kind is np.ndarray:
            return obj.size <= _LARGE_ARRAY and obj.base is not None and owner(obj) is not obj
        if kind in _CONTAINERS or kind is _Namespace or isinstance(obj, _RECORDS):
            return True
        if kind is types.FunctionType:
            return self.is_users(obj.__globals__.get("__name__"))
        if kind is types.ModuleType:
            return self.is_users(obj.__name__)
        if isinstance(obj, type):
            return kind in (type, abc.ABCMeta) and self.is_users(obj.__module__)
        if kind is functools._lru_cache_wrapper or hasattr(kind, "enable_caching"):
            return self.is_copied(obj.__wrapped__)
        return self.is_users(kind.__module__) and not isinstance(obj, enum.Enum)

    def persistent_id(self, obj: Any) -> int | None:
        if type(obj) in _PLAIN or self.is_copied(obj):
            return None
        if id(obj) not in self.numbers:
            self.numbers[id(obj)] = len(self.shared)
            self.shared.append(obj)
        return self.numbers[id(obj)]

    def namespace(self, globals: dict[str, Any]) -> _Namespace:
        return self.namespaces.setdefault(id(globals), _Namespace(globals))

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is _Namespace:
            return _module, (obj.name,)
        if kind is types.MappingProxyType:
            return kind, tuple(gc.get_referents(obj))
        if kind is types.FunctionType:
            return self.reduce_function(obj)
        if kind is types.ModuleType:
            self.names_at_first_module = self.names_at_first_module or len(self.names)
            state = {k: v for k, v in vars(obj).items() if k in self.names and k[:2] != "__"}
            return _same, (self.namespace(vars(obj)),), state, None, None, _set_attributes
        if kind is types.CellType:
            return kind, (), cell_state(obj), None, None, _set_attributes
        if kind is types.MethodType:
            return kind, (obj.__func__, obj.__self__)
        if kind in (staticmethod, classmethod):
            return kind, (obj.__func__,)
        if kind is property:
            return kind, (obj.fget, obj.fset)
        if kind is functools.cached_property:  # a value cached earlier is in the instance's dict
            return Uncached, (obj.func,)
        if kind is functools._lru_cache_wrapper:
            return _same, (obj.__wrapped__,)
        if hasattr(kind, "enable_caching"):  # a function that Numba compiles
            return _Jitted, (obj.__wrapped__, Shared(obj.compiled if kind is _Jitted else obj))
        if kind is np.ndarray:
            base = owner(obj)
            if base.dtype.hasobject or not base.flags.forc or base.size > _LARGE_ARRAY:
                return np.array, (Shared(obj),)
            return np.ndarray, (obj.shape, obj.dtype, base, offset_in(obj, base), obj.strides)
        if isinstance(obj, type):
            return _reduce_class(obj)
        if isinstance(obj, dict) and id(getattr(obj, "__dict__", None)) == id(obj):
            return _blank, (kind, None), dict(obj), None, None, _fill_attribute_dict
        if kind in _CONTAINERS or isinstance(obj, (list, dict, set, int, float, str, np.ndarray)):
            return NotImplemented
        items = tuple(obj) if isinstance(obj, tuple) else None
        return _blank, (kind, items), slots_of(obj), None, None, _set_attributes

    def imported(self, function: types.FunctionType, name: str) -> Any:
        """The user's module that an ``import`` inside a function would give, if there is one."""
        module = function.__globals__.get("__imports__", {}).get(name) or sys.modules.get(name)
        return module if "." not in name and module and self.is_copied(module) else None

    def reduce_function(self, function: types.FunctionType) -> Any:
        read, used = names_in(function.__code__)
        self.names |= used
        if read & {"globals", "eval"}:
            read |= {name for name in function.__globals__ if name[:2] != "__"}
        globals = {k: function.__globals__[k] for k in sorted(read) if k in function.__globals__}
        namespace = self.namespace(function.__globals__)
        args = function.__code__, namespace, function.__defaults__, function.__kwdefaults__
        imports = (
            {name: self.imported(function, name) for name in sorted(used)}
            if _imports(function.__code__)
            else {}
        )
        imports = {name: module for name, module in imports.items() if module}
        state = namespace, globals, vars(function), imports
        return _function, (*args, function.__closure__), state, None, None, _fill_function


class Shared:
    """Passes an object by reference that would otherwise be copied."""

    def __init__(self, obj: Any):
        self.obj = obj


class _Unpickler(pickle.Unpickler):
    def __init__(self, snapshot: Snapshot, wrap: Callable[[Any], Any] | None, compiled: bool):
        super().__init__(io.BytesIO(snapshot.data))
        self.shared, self.wrap, self.compiled = snapshot.shared, wrap, compiled
        self.copy, self.private = Copy(), dict[int, Any]()

    def persistent_load(self, number: int) -> Any:
        obj = self.shared[number]
        if obj is _function:
            return self.function
        if obj is _Jitted and not self.compiled:
            return lambda source, compiled: source
        if isinstance(obj, Shared):
            return obj.obj
        if type(obj) is not np.ndarray and not _is_data(obj):
            return obj
        if number not in self.private:
            if _is_data(obj):
                self.private[number] = obj.copy()
            else:
                large = obj.size > _LARGE_ARRAY
                self.private[number] = np.broadcast_to(obj, obj.shape) if large else obj.copy("K")
        return self.private[number]

    def function(self, *args: Any) -> Any:
        self.copy.functions.append(function := _function(*args))
        return self.wrap(function) if self.wrap else function


def _is_data(obj: Any) -> bool:
    """A table of pandas or a sparse matrix, which a model may write to."""
    return hasattr(type(obj), "iloc") or hasattr(type(obj), "tocsr")


@functools.lru_cache(maxsize=1024)
def _imports(code: types.CodeType) -> bool:
    inner = [c for c in code.co_consts if isinstance(c, types.CodeType)]
    return dis.opmap["IMPORT_NAME"] in code.co_code[::2] or any(map(_imports, inner))


def _module(name: str) -> types.ModuleType:
    """An empty module, in which ``import`` gives the copies of the user's modules."""
    module, copies = types.ModuleType(name), dict[str, Any]()

    def load(name: str, *args: Any, **kwargs: Any) -> Any:
        return copies.get(name) or __import__(name, *args, **kwargs)

    vars(module).update(__imports__=copies, __builtins__=vars(builtins) | {"__import__": load})
    return module


def _fill_attribute_dict(obj: Any, items: dict[Any, Any]) -> None:
    dict.update(obj, items)
    obj.__dict__ = obj


def _function(code: Any, module: Any, defaults: Any, kwdefaults: Any, closure: Any) -> Any:
    function = types.FunctionType(code, vars(module), None, defaults, closure)
    function.__kwdefaults__ = kwdefaults
    return function


def _fill_function(function: Any, state: tuple[Any, ...]) -> None:
    module, globals, attributes, imports = state
    module.__imports__.update(imports)
    vars(module).update(globals)
    vars(function).update(attributes)


class _Jitted:
    """Calls what Numba compiled, and keeps the copy of its source for a later snapshot."""

    enable_caching = None  # as on Numba's own

    def __init__(self, source: Any, compiled: Any):
        self.__wrapped__, self.compiled = source, compiled

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.compiled(*args, **kwargs)


def _same(obj: Any) -> Any:
    return obj


def cell_state(cell: types.CellType) -> dict[str, Any]:
    try:
        return {"cell_contents": cell.cell_contents}
    except ValueError:
        return {}


def _set_attributes(obj: Any, state: dict[str, Any]) -> None:
    store: Any = type.__setattr__ if isinstance(obj, type) else object.__setattr__
    for name, value in state.items():
        if isinstance(getattr(type(obj), name, None), property):
            vars(obj)[name] = value
        else:
            store(obj, name, value)


def _blank(cls: Any, items: tuple[Any, ...] | None) -> Any:
    if items is not None:
        return tuple.__new__(cls, items)
    builtin = next(
        base for base in cls.__mro__ if isinstance(base.__new__, types.BuiltinFunctionType)
    )
    return builtin.__new__(cls)


def _reduce_class(cls: type) -> Any:
    early = ("__module__", "__slots__", "__orig_bases__")
    slots = (types.MemberDescriptorType, types.GetSetDescriptorType)
    skipped: tuple[str, ...] = (
        *early,
        "_abc_impl",
        "__annotations__",
        "__annotate_func__",
        "__annotations_cache__",
    )
    skipped += ("__del__", "__init_subclass__")  # a copy must not close the original's files
    skeleton = {name: value for name, value in vars(cls).items() if name in early}
    state = {k: v for k, v in vars(cls).items() if k not in skipped and not isinstance(v, slots)}
    return type(cls), (cls.__name__, cls.__bases__, skeleton), state, None, None, _set_attributes


class Uncached:
    """A cached property that does not cache, so that it follows a swept attribute."""

    def __init__(self, getter: Callable[[Any], Any]):
        self.getter = getter

    def __get__(self, instance: Any, cls: Any = None) -> Any:
        return self if instance is None else self.getter(instance)
