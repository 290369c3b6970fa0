"""A private copy of a problem's functions, in which the inputs of a sweep can be set."""

from __future__ import annotations

import ast
import copy
import functools
import inspect
import numbers
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from ..trace.frames import uses_local
from ..trace.snapshot import Copy, names_in, slots_of
from .checks import signature_of, suggestion
from .inputs import Column, Inputs
from .ode import ODEProblem

_Parameter = inspect.Parameter
_POSITIONAL = (_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)
MISSING = _Parameter.empty


@dataclass(frozen=True, eq=False)
class Root:
    """Where a name's value is kept: under a key of a dict, or in a closure's cell."""

    kind: str  # "argument", "global", "closure" or "bound"
    holder: Any
    key: str

    def get(self) -> Any:
        return self.holder.cell_contents if self.kind == "closure" else self.holder[self.key]

    def set(self, value: Any) -> None:
        if self.kind == "closure":
            self.holder.cell_contents = value
        else:
            self.holder[self.key] = value


@dataclass(frozen=True)
class Place:
    """What an input varies: something that the functions read, an initial value or a span's end."""

    root: Root | None = None
    path: tuple[Any, ...] = ()
    state: int | None = None
    span_end: int | None = None


class Binding:
    """Function 0 is the right side, and the observables follow."""

    def __init__(self, problem: ODEProblem, copied: Copy):
        self.problem, self.copy = problem, copied
        self.functions, params = copied.root
        self.arguments: dict[str, Any] = {}
        self.positional: list[str] = []  # the names of a tuple of parameters
        self.extras = [_extra_parameters(function) for function in self.functions]
        for extras in reversed(self.extras):
            self.arguments |= {p.name: p.default for p in extras if not _is_starred(p)}
        if isinstance(params, Mapping):
            self._take_keywords(params)
        else:
            self._take_tuple(params)
        self.layouts = [self._layout(extras) for extras in self.extras]
        self.places: list[Place] = []

    def _take_keywords(self, params: Mapping[str, Any]) -> None:
        open_ended = any(p.kind is _Parameter.VAR_KEYWORD for e in self.extras for p in e)
        for name in params:
            if name not in self.arguments and not open_ended:
                hint = suggestion(name, self.arguments) if self.arguments else ""
                if len(self.extras[0]) == 1:
                    only = self.extras[0][0].name
                    hint += f" To pass the whole mapping as {only!r}, write params=(mapping,)."
                raise ValueError(f"params has {name!r}, which no function takes. {hint}".strip())
        self.arguments |= params

    def _take_tuple(self, params: tuple[Any, ...]) -> None:
        names = [p.name for p in self.extras[0] if p.kind in _POSITIONAL]
        self.positional = names[: len(params)]
        self.arguments |= zip(names, params, strict=False)
        if len(params) > len(names):
            rest = [p.name for p in self.extras[0] if p.kind is _Parameter.VAR_POSITIONAL]
            if not rest:
                raise TypeError(
                    f"params has {len(params)} values, but fun takes {len(names)} after t and y"
                )
            self.positional.append("*" + rest[0])
            self.arguments[rest[0]] = params[len(names) :]

    def _layout(self, extras: list[_Parameter]) -> tuple[list[str], list[str], int | None]:
        """What a function gets by position and by keyword, and the most that fit by position."""
        slots = [p.name for p in extras if p.kind in _POSITIONAL]
        starred = any(p.kind is _Parameter.VAR_POSITIONAL for p in extras)
        spread = any(name[0] == "*" for name in self.positional)
        by_position = self.positional + ([] if spread else slots[len(self.positional) :])
        if extras is not self.extras[0]:  # its own names for these are not arguments
            for name in slots[: len(self.positional)]:
                if all(p.name != name for p in self.extras[0]):
                    self.arguments.pop(name, None)
        keywords = [p.name for p in extras if p.kind is _Parameter.KEYWORD_ONLY]
        if any(p.kind is _Parameter.VAR_KEYWORD for p in extras):
            given = self.problem.params if isinstance(self.problem.params, Mapping) else ()
            keywords += [name for name in given if name not in slots + keywords]
        return by_position, keywords, None if starred else len(slots)

    def call_arguments(self, which: int, t: Any, y: Any) -> tuple[list[Any], dict[str, Any]]:
        by_position, keywords, most = self.layouts[which]
        args: list[Any] = []
        for name in by_position:
            args += self.arguments[name[1:]] if name[0] == "*" else [self.arguments[name]]
        first = [t, y] if self.problem.tfirst else [y, t]
        return first + args[:most], {name: self.arguments[name] for name in keywords}

    def call(self, which: int, t: Any, y: Any) -> Any:
        args, kwargs = self.call_arguments(which, t, y)
        return self.functions[which](*args, **kwargs)

    # Names

    @functools.cached_property
    def roots(self) -> dict[str, list[Root]]:
        """The places, other than arguments, that each name could mean."""
        roots: dict[str, dict[int, Root]] = {}

        def add(kind: str, holder: Any, name: str, identity: Any = None) -> None:
            key = id(holder if identity is None else identity)
            roots.setdefault(name, {}).setdefault(key, Root(kind, holder, name))

        for function in self.copy.functions:
            code, globals = function.__code__, function.__globals__
            for name in names_in(code)[0] & globals.keys():
                add("global", globals, name)
            for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
                add("closure", cell, name)
        for function in self.functions:
            for name, value in _bound_arguments(function):
                add("bound", {name: value}, name, value)
        return {name: list(found.values()) for name, found in roots.items()}

    def _special(self, name: str, path: tuple[Any, ...]) -> Place | None:
        y0 = self.problem.y0
        if name in ("t_start", "t_end") and not path:
            return Place(span_end=int(name == "t_end"))
        if isinstance(y0, Mapping):
            found = not path and name.endswith("_init") and name[:-5] in y0
            return Place(state=list(y0).index(name[:-5])) if found else None
        if name != "y_init" or len(path) != 1 or not isinstance(path[0], int):
            return None
        if not -len(y0) <= path[0] < len(y0):
            raise ValueError(f"the sweep has y_init[{path[0]}], but there are {len(y0)} states")
        return Place(state=path[0] % len(y0))

    def find(self, text: Any) -> Place | None:
        """What a name in a sweep varies, or None if it matches nothing."""
        if not isinstance(text, str):
            return None
        name, path = _parse(text)
        roots = self.roots.get(name, [])
        if name in self.arguments:
            shadows = any(p.name == name for p in self.extras[0])
            roots = [Root("argument", self.arguments, name), *([] if shadows else roots)]
        places = [Place(root, path) for root in roots if _holds_number(root, path, text)]
        places += filter(None, [self._special(name, path) or self._special(text, ())])
        if len(places) > 1:
            kinds = [
                f"a {p.root.kind} variable" if p.root else "a setting of the problem"
                for p in places
            ]
            raise ValueError(
                f"the input {text!r} is ambiguous: it names {' and '.join(kinds)}. Rename one"
            )
        return places[0] if places else None

    def names(self) -> Iterator[str]:
        """Inputs that exist, to suggest."""
        roots = [Root("argument", self.arguments, name) for name in self.arguments]
        for root in roots + [root for found in self.roots.values() for root in found]:
            value = _peek(root)
            parts = value if isinstance(value, Mapping) else slots_of(value)
            parts = value._asdict() if hasattr(value, "_asdict") and not callable(value) else parts
            yield from [root.key] * _is_number(value)
            if not inspect.ismodule(value) or id(value) not in self.copy.shared:
                yield from (f"{root.key}.{key}" for key, x in parts.items() if _is_number(x))
            yield from [f"{root.key}[0]"] * isinstance(value, (list, tuple, np.ndarray))
        y0 = self.problem.y0
        yield from [f"{name}_init" for name in y0] if isinstance(y0, Mapping) else ["y_init[0]"]
        yield from ("t_start", "t_end")

    def refuse(self, name: Any) -> NoReturn:
        raise ValueError(
            f"{name!r} is not an input of this problem: no function takes or reads such a number. "
            + suggestion(name, self.names())
        )

    def reads_time(self) -> bool:
        """False if the right side plainly ignores its time."""
        function = self.functions[0]
        if not inspect.isfunction(function) or function.__code__.co_argcount < 2:
            return True
        return uses_local(function.__code__, int(not self.problem.tfirst))

    def usual_inputs(self) -> np.ndarray:
        """The problem's own value of each input, as one column."""

        def usual(place: Place) -> Any:
            if place.root:
                value = functools.reduce(_part, place.path, place.root.get())
                return 1.0 if value is MISSING or value is None else value
            if place.state is not None:
                return self.problem.initial[place.state]
            return self.problem.t_span[place.span_end or 0]

        columns = self.inputs.split([Column(np.array([usual(place)])) for place in self.places])
        return np.array([column.values.real for column in columns], float).reshape(-1, 1)

    def choose_inputs(self, inputs: Inputs) -> None:
        self.inputs, names = inputs, inputs.names
        seen: dict[Any, str] = {}
        for name in names:
            place = self.find(name) or self.refuse(name)
            root = place.root
            key = (id(root.holder), root.key, place.path) if root else place
            if seen.setdefault(key, name) != name or names.count(name) > 1:
                raise ValueError(f"the inputs {seen[key]!r} and {name!r} vary the same thing")
            self.places.append(place)
        swept = [p.root.key for p in self.places if p.root and p.root.kind == "argument"]
        for name, value in self.arguments.items():
            if value is MISSING and name not in swept:
                raise ValueError(
                    f"the argument {name!r} has no value. Give it in params, or sweep it"
                )

    def set_inputs(
        self, values: Sequence[Any], set_item: Callable[..., None] | None = None
    ) -> None:
        """``set_item(array, index, value)`` stores what an array of floats cannot hold."""
        for place, value in zip(self.places, values, strict=True):
            if place.root:
                root = place.root
                old = root.get()
                new = self._replaced(old, place.path, value, set_item)
                if root.kind == "bound" and new is not old:
                    raise ValueError(f"{root.key!r} cannot be changed, so it cannot be swept")
                root.set(new)

    def _replaced(self, obj: Any, path: tuple[Any, ...], value: Any, set_item: Any) -> Any:
        """``obj`` with a part set: in place where it can be, so that other references see it."""
        if not path:
            # An element of an array is a NumPy number, and so is its replacement.
            return (
                np.float64(value) if isinstance(obj, np.generic) and type(value) is float else value
            )
        key = path[0]
        if isinstance(obj, np.ndarray):
            index = tuple(i for part in path for i in (part if isinstance(part, tuple) else [part]))
            if set_item is None and np.ndim(value):  # the members lie along a new last axis
                core = obj if obj.ndim == len(index) else obj[..., 0]
                obj = np.repeat(core[..., None].astype(float), len(value), -1)
            elif obj.dtype.kind not in "fc" or not obj.flags.writeable:
                obj = obj.astype(np.result_type(obj, float))
            (set_item or operator.setitem)(obj, index, value)
            return obj
        new = self._replaced(_part(obj, key), path[1:], value, set_item)
        if isinstance(obj, tuple):
            items = list(obj)
            items[obj._fields.index(key) if isinstance(key, str) else key] = new  # type: ignore[attr-defined]
            return tuple.__new__(type(obj), items)
        if hasattr(obj, "iloc"):  # a pandas Series
            obj = obj.astype(object)
        elif id(obj) in self.copy.shared:
            obj = dict(obj) if isinstance(obj, Mapping) else copy.copy(obj)
        if _by_item(obj, key):
            obj[key] = new
        else:
            (type if isinstance(obj, type) else object).__setattr__(obj, key, new)  # type: ignore[attr-defined]
        return obj


def _extra_parameters(function: Any) -> list[_Parameter]:
    """The parameters after t and y."""
    parameters = list(signature_of(function).parameters.values())
    first = [p for p in parameters[:2] if p.kind in _POSITIONAL]
    return parameters[len(first) :]


def _is_starred(parameter: _Parameter) -> bool:
    return parameter.kind in (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD)


def _bound_arguments(function: Any) -> Iterator[tuple[str, Any]]:
    """The ``self`` of a method or a callable object, and what a partial passes first."""
    if isinstance(function, functools.partial):
        yield from _bound_arguments(function.func)
        yield from zip(signature_of(function.func).parameters, function.args, strict=False)
    elif inspect.ismethod(function):
        yield next(iter(signature_of(function.__func__).parameters), "self"), function.__self__
    elif hasattr(type(function).__call__, "__code__"):
        yield from _bound_arguments(function.__call__)


@functools.lru_cache(maxsize=1024)
def _parse(text: str) -> tuple[str, tuple[Any, ...]]:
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
    return isinstance(obj, Mapping) or hasattr(obj, "iloc") or not isinstance(key, str)


def _part(obj: Any, key: Any) -> Any:
    return obj[key] if _by_item(obj, key) else getattr(obj, key)


def _peek(root: Root) -> Any:
    try:
        return root.get()
    except ValueError:  # an empty cell
        return None


def _is_number(value: Any) -> bool:
    scalar = isinstance(value, np.ndarray) and value.ndim == 0
    return value is MISSING or scalar or isinstance(value, (numbers.Number, np.bool_))


def _holds_number(root: Root, path: tuple[Any, ...], text: str) -> bool:
    value = _peek(root)
    try:
        for key in path:
            if isinstance(getattr(type(value), str(key), None), property):
                raise ValueError(f"{text!r} is a property. Sweep what it is computed from")
            value = _part(value, key)
    except (AttributeError, LookupError, TypeError):
        return False
    if root.kind == "argument" and isinstance(value, (list, tuple, np.ndarray)) and np.ndim(value):
        raise ValueError(f"{text!r} holds several numbers. Sweep one at a time, as in '{text}[0]'")
    return _is_number(value) or (root.kind == "argument" and value is None)
