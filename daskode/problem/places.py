"""Where in a copy of a problem an input lives, and how to set it there."""

from __future__ import annotations

import ast
import copy
import functools
import gc
import numbers
import operator
import types
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..trace.snapshot import Copy, Shared, Uncached, names_in, owner, slots_of

MISSING = object()  # an argument with no value yet


@dataclass(frozen=True, eq=False)
class Root:
    """Where a name's value is kept: under a key of a dict, or in a closure's cell."""

    kind: str  # "argument", "global", "closure" or "bound"
    holder: Any
    key: str

    def get(self) -> Any:
        if self.kind != "closure":
            return self.holder[self.key]
        return next(iter(gc.get_referents(self.holder)), None)  # the cell may be empty

    def set(self, value: Any) -> None:
        if self.kind == "closure":
            self.holder.cell_contents = value
        else:
            self.holder[self.key] = value

    def __str__(self) -> str:
        if self.kind == "global":
            return f"a global of the module {self.holder['__name__']}"
        return "a variable of a closure" if self.kind == "closure" else "an argument"

    def holds_number(self, path: tuple[Any, ...], text: str) -> bool:
        value = self.get()
        try:
            for key in path:
                if isinstance(getattr(type(value), str(key), None), (property, Uncached)):
                    raise ValueError(f"{text!r} is a property. Sweep what it is computed from")
                value = part(value, key)
        except (AttributeError, LookupError, TypeError):
            return False
        if (
            self.kind == "argument"
            and isinstance(value, (list, tuple, np.ndarray))
            and np.ndim(value)
        ):
            raise ValueError(
                f"{text!r} holds several numbers. Sweep one at a time, as in '{text}[0]'"
            )
        return is_number(value) or (self.kind == "argument" and value is None)


@dataclass(frozen=True)
class Place:
    """What an input varies: something that the functions read, an initial value or a span's end."""

    root: Root | None = None
    path: tuple[Any, ...] = ()
    state: int | None = None
    span_end: int | None = None


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> tuple[str, tuple[Any, ...]]:
    """``"p.k[2]"`` as ``("p", ("k", 2))``. The text is parsed, never run."""
    path: list[Any] = []
    try:
        node = ast.parse(text, mode="eval").body
        while isinstance(node, (ast.Attribute, ast.Subscript)):
            path.append(
                node.attr if isinstance(node, ast.Attribute) else ast.literal_eval(node.slice)
            )
            node = node.value
        hash(tuple(path))
    except (SyntaxError, ValueError, TypeError, RecursionError):
        return text, ()
    return (node.id, tuple(reversed(path))) if isinstance(node, ast.Name) else (text, ())


def _by_item(obj: Any, key: Any) -> bool:
    return isinstance(obj, Mapping) or hasattr(type(obj), "iloc") or not isinstance(key, str)


def part(obj: Any, key: Any) -> Any:
    return obj[key] if _by_item(obj, key) else getattr(obj, key)


def is_number(value: Any) -> bool:
    scalar = isinstance(value, np.ndarray) and value.ndim == 0
    return value is MISSING or scalar or isinstance(value, (numbers.Number, np.bool_))


class Setter:
    """Sets places in a copy, so that every reference to the object that holds one sees it."""

    def __init__(self, copied: Copy, arguments: dict[str, Any]):
        self.copy, self.arguments = copied, arguments
        # By the id of a replacement: itself, and what sets each reference to it.
        self.references: dict[int, tuple[Any, list[Callable[[Any], None]]]] = {}

    def set(self, place: Place, value: Any, set_item: Callable[..., None] | None) -> None:
        assert place.root
        old = place.root.get()
        new = self._replaced(old, place.path, value, set_item)
        if place.root.kind == "bound" and new is not old:
            raise ValueError(f"{place.root.key!r} cannot be changed, so it cannot be swept")
        place.root.set(new)

    def _replaced(self, obj: Any, path: tuple[Any, ...], value: Any, set_item: Any) -> Any:
        """``obj`` with a part set: in place where it can be."""
        if not path:
            # An element of an array is a NumPy number, and so is its replacement.
            return (
                np.float64(value) if isinstance(obj, np.generic) and type(value) is float else value
            )
        new, key = obj, path[0]
        if isinstance(obj, np.ndarray):
            index = tuple(i for step in path for i in (step if isinstance(step, tuple) else [step]))
            if set_item is None and np.ndim(value):  # the members lie along a new last axis
                core = obj if obj.ndim == len(index) else obj[..., 0]
                if obj.shape != (*core.shape, len(value)):
                    new = np.repeat(
                        core[..., None].astype(np.result_type(core, value, 1.0)), len(value), -1
                    )
            elif obj.dtype.kind not in "fcO" or not obj.flags.writeable:
                new = obj.astype(np.result_type(obj, float))
            (set_item or operator.setitem)(new, index, value)
        elif isinstance(obj, tuple):
            items = list(obj)
            position = getattr(obj, "_fields", ()).index(key) if isinstance(key, str) else key
            items[position] = self._replaced(items[position], path[1:], value, set_item)
            new = tuple.__new__(type(obj), items)
        else:
            if hasattr(type(obj), "iloc") and id(obj) not in self.references:  # pandas
                new = obj.astype(object)
            elif id(obj) in self.copy.shared:
                new = dict(obj) if isinstance(obj, Mapping) else copy.deepcopy(obj)
            _set_part(new, key, self._replaced(part(new, key), path[1:], value, set_item))
        if new is not obj:
            known = id(obj) in self.references
            setters = self.references.pop(id(obj))[1] if known else self._references_to(obj)
            self.references[id(new)] = new, setters
            for setter in setters:
                setter(new)
        return new

    def _own_objects(self) -> list[Any]:
        own = [obj for key, obj in self.copy.objects.items() if key not in self.copy.shared]
        return [*own, self.arguments]

    def _references_to(self, target: Any) -> list[Callable[[Any], None]]:
        setters: list[Callable[[Any], None]] = []
        for obj in self._own_objects():
            if isinstance(obj, np.ndarray) and isinstance(target, np.ndarray):
                if obj is not target and owner(obj) is owner(target) and target.base is None:
                    raise ValueError(
                        "a swept array is also read through a view, which would not follow it. "
                        "Index the array itself"
                    )
            elif isinstance(obj, (dict, list, types.CellType)) or hasattr(obj, "__dict__"):
                parts = _parts(obj)
                setters += [functools.partial(_set_part, obj, k) for k, x in parts if x is target]
        readers = [s for s in setters if self._is_global(s)]
        if type(target) is tuple and len(readers) > 1 - any(
            x is target for x in self.arguments.values()
        ):
            # Python makes one object of equal tuples, so these may or may not be meant as one.
            raise ValueError(
                f"the swept tuple {target!r:.60} has several names. Make it a list or an array"
            )
        return [] if type(target) is tuple else setters

    @staticmethod
    def _is_global(setter: Any) -> bool:
        return isinstance(setter.args[0], dict) and "__builtins__" in setter.args[0]


def _parts(obj: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(obj, types.CellType):
        return (("cell_contents", x) for x in gc.get_referents(obj))
    if isinstance(obj, (dict, list)):
        return iter(obj.items()) if isinstance(obj, dict) else enumerate(obj)
    return iter(() if isinstance(obj, types.ModuleType) else slots_of(obj).items())


def _set_part(obj: Any, key: Any, value: Any) -> None:
    if _by_item(obj, key):
        obj[key] = value
    elif isinstance(obj, type):
        setattr(obj, key, value)
    else:
        object.__setattr__(obj, key, value)
        for name in list(getattr(obj, "__dict__", ())):
            if isinstance(getattr(type(obj), name, None), Uncached):  # it may follow from this one
                del vars(obj)[name]


def hidden_reader(copied: Copy, root: Root) -> str | None:
    """A function that reads a global, but lies inside a library's object and so was not copied."""
    opaque = (types.ModuleType, types.CodeType, np.ndarray, Shared)
    found = [obj for key, obj in copied.objects.items() if key in copied.shared]
    seen: set[int] = set()
    for _ in range(8):
        inner: list[Any] = []
        for obj in found[:2000]:
            if id(obj) in seen or isinstance(obj, opaque) or type(obj) is type:
                continue
            seen.add(id(obj))
            if not isinstance(obj, types.FunctionType):
                inner += gc.get_referents(obj)
            elif obj.__globals__.get("__name__") != root.holder["__name__"]:
                inner += [*(obj.__closure__ or ()), vars(obj)]
            elif root.key in (read := names_in(obj.__code__)[0]):
                return obj.__qualname__
            else:
                inner += [obj.__globals__.get(name) for name in read]
        found = [obj for obj in inner if gc.is_tracked(obj) or isinstance(obj, np.ufunc)]
    return None
