"""A private copy of a problem's functions, in which the inputs of a sweep can be set."""

from __future__ import annotations

import functools
import inspect
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from ..trace.frames import uses_local
from ..trace.snapshot import Copy, names_in, slots_of
from .checks import signature_of, suggestion
from .inputs import Column, Inputs
from .ode import ODEProblem
from .places import MISSING, Place, Root, Setter, hidden_reader, is_number, parse, part

_Parameter = inspect.Parameter
_POSITIONAL = (_Parameter.POSITIONAL_ONLY, _Parameter.POSITIONAL_OR_KEYWORD)


class Binding:
    """The functions are numbered as in ``problem.functions``. ``inputs`` may be chosen later."""

    def __init__(self, problem: ODEProblem, copied: Copy, inputs: Inputs | None = None):
        self.problem, self.copy = problem, copied
        self.functions, params = copied.root
        self.n_equations = sum(not role.name for role in problem.functions)
        self.arguments: dict[str, Any] = {}
        self.positional: list[str] = []  # the names of a tuple of parameters
        self.keywords: list[str] = []  # those of a mapping
        self.extras = [_extra_parameters(function) for function in self.functions]
        # A function keeps its own default, as in `lambda t, y, i=i: y[i]`, unless a value is given.
        self.defaults = [
            {p.name: p.default for p in extras if p.default is not p.empty}
            for extras in self.extras
        ]
        self.arguments |= {p.name: MISSING for e in self.extras for p in e if not _is_starred(p)}
        for defaults in reversed(self.defaults):
            self.arguments |= defaults
        self.given: set[str] = set()
        if isinstance(params, Mapping):
            self._take_keywords(params)
        else:
            self._take_tuple(params)
        self.layouts = [*map(self._layout, self.functions, self.extras)]
        self.places: list[Place] = []
        self.setter = Setter(copied, self.arguments)
        if inputs is not None:
            self.choose_inputs(inputs)

    def _take_keywords(self, params: Mapping[str, Any]) -> None:
        open_ended = any(p.kind is _Parameter.VAR_KEYWORD for e in self.extras for p in e)
        for key, value in params.items():
            # Python normalizes the names in its source, so that a micro sign becomes a Greek mu.
            normal = unicodedata.normalize("NFKC", key) if isinstance(key, str) else key
            name = normal if key not in self.arguments and normal in self.arguments else key
            if name in self.given:
                raise ValueError(f"params has {name!r} twice, in two spellings")
            if name not in self.arguments and name in _leading_names(self.functions[0]):
                raise ValueError(
                    f"params has {name!r}, which is what the model calls its time or its state. "
                    "The solver passes those, so rename the parameter or leave it out"
                )
            if name not in self.arguments and not open_ended:
                hint = suggestion(name, self.arguments) if self.arguments else ""
                if len(self.extras[0]) == 1:
                    only = self.extras[0][0].name
                    hint += f" To pass the whole mapping as {only!r}, write params=(mapping,)."
                raise ValueError(f"params has {name!r}, which no function takes. {hint}".strip())
            self.arguments[name] = value
            self.given.add(name)
            self.keywords.append(name)

    def _take_tuple(self, params: tuple[Any, ...]) -> None:
        names = [p.name for p in self.extras[0] if p.kind in _POSITIONAL]
        self.positional = names[: len(params)]
        self.arguments |= zip(names, params, strict=False)
        self.given.update(self.positional)
        if len(params) > len(names):
            rest = [p.name for p in self.extras[0] if p.kind is _Parameter.VAR_POSITIONAL]
            if not rest:
                raise TypeError(
                    f"params has {len(params)} values, but fun takes {len(names)} after t and y"
                )
            self.positional.append("*" + rest[0])
            self.arguments[rest[0]] = params[len(names) :]

    def _layout(
        self, function: Any, extras: list[_Parameter]
    ) -> tuple[list[str], list[str], int | None]:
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
            named = _leading_names(function) + slots + keywords
            keywords += [name for name in self.keywords if name not in named]
        return by_position, keywords, None if starred else len(slots)

    def call_arguments(self, which: int, t: Any, y: Any) -> tuple[list[Any], dict[str, Any]]:
        by_position, keywords, most = self.layouts[which]
        own = self.defaults[which]

        def value(name: str) -> Any:
            return own[name] if name in own and name not in self.given else self.arguments[name]

        args: list[Any] = []
        for name in by_position:
            args += self.arguments[name[1:]] if name[0] == "*" else [value(name)]
        first = [t, y] if self.problem.tfirst else [y, t]
        return first + args[:most], {name: value(name) for name in keywords}

    def call(self, which: int, t: Any, y: Any) -> Any:
        args, kwargs = self.call_arguments(which, t, y)
        return self.functions[which](*args, **kwargs)

    def at_own_times(self, which: int, points: Sequence[Any]) -> Sequence[Any]:
        """Points to try a function at. An action at set times may have no value at others."""
        role, (t, *rest) = list(self.problem.functions)[which], points
        for event in self.problem.events if role.kind == "action" else ():
            if event.name == role.name and len(event.times):
                return event.times[np.searchsorted(event.times[:-1], t)], *rest
        return points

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
        name, path = parse(text)
        roots = self.roots.get(name, [])
        if name in self.arguments:
            shadows = any(p.name == name for p in self.extras[0])
            roots = [Root("argument", self.arguments, name), *([] if shadows else roots)]
        places = [Place(root, path) for root in roots if root.holds_number(path, text)]
        places += filter(None, [self._special(name, path) or self._special(text, ())])
        if len(places) > 1:
            kinds = [str(place.root or "a setting of the problem") for place in places]
            raise ValueError(
                f"the input {text!r} is ambiguous: it names {' and '.join(kinds)}. Rename one"
            )
        return places[0] if places else None

    def names(self) -> Iterator[str]:
        """Inputs that exist, to suggest."""
        roots = [Root("argument", self.arguments, name) for name in self.arguments]
        for root in roots + [root for found in self.roots.values() for root in found]:
            value = root.get()
            parts = value if isinstance(value, Mapping) else slots_of(value)
            parts = value._asdict() if hasattr(type(value), "_asdict") else parts
            yield from [root.key] * is_number(value)
            if not inspect.ismodule(value) or id(value) not in self.copy.shared:
                yield from (f"{root.key}.{key}" for key, x in parts.items() if is_number(x))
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
        """False if the equations plainly ignore their time."""
        return any(
            not inspect.isfunction(function)
            or function.__code__.co_argcount < 2
            or uses_local(function.__code__, int(not self.problem.tfirst))
            for function in self.functions[: self.n_equations]
        )

    def columns_to_reach(self) -> dict[str, tuple[int, ...]]:
        """The columns of each input that the functions themselves should read."""
        columns = self.inputs.join(range(self.inputs.n_columns), lambda kind, *own: own)
        named = zip(self.inputs.names, columns, self.places, strict=True)
        return {name: own for name, own, place in named if place.root}

    def span_inputs(self) -> list[int]:
        return [i for i, place in enumerate(self.places) if place.span_end is not None]

    def _value(self, place: Place) -> Any:
        """The problem's own, or None."""
        if place.root:
            value = functools.reduce(part, place.path, place.root.get())
            return None if value is MISSING else value
        if place.state is not None:
            return self.problem.initial[place.state]
        return self.problem.t_span[place.span_end or 0]

    def fixed_inputs(self, wrt: Sequence[str], swept: Inputs) -> dict[str, float]:
        """The values of those inputs to differentiate by that are not swept."""
        fixed = {}
        for name in wrt:
            place = self.find(name) or self.refuse(name)
            value = self._value(place)
            if name in swept.names:
                kind = swept.kinds[swept.names.index(name)]
            elif value is None:
                raise ValueError(
                    f"the argument {name!r} has no value. Give it in params, or sweep it"
                )
            else:
                kind, fixed[name] = np.asarray(value).dtype.kind, float(np.real(value))
            if kind in "bc":
                raise TypeError(f"the input {name!r} must be a real number to differentiate by it")
        return fixed

    def usual_inputs(self) -> np.ndarray:
        """The problem's own value of each input, as one column."""
        values = [1.0 if (x := self._value(place)) is None else x for place in self.places]
        columns = self.inputs.split([Column(np.array([value])) for value in values])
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
            if root and root.kind == "global" and (reader := hidden_reader(self.copy, root)):
                raise ValueError(
                    f"the input {name!r} would not reach {reader}, which reads it from inside an "
                    "object of a library. Pass it to that function as an argument"
                )
            self.places.append(place)
        swept = [p.root.key for p in self.places if p.root and p.root.kind == "argument"]
        self.given.update(swept)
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
                self.setter.set(place, value, set_item)


def _extra_parameters(function: Any) -> list[_Parameter]:
    """The parameters after t and y."""
    parameters = list(signature_of(function).parameters.values())
    first = [p for p in parameters[:2] if p.kind in _POSITIONAL]
    return parameters[len(first) :]


def _leading_names(function: Any) -> list[str]:
    """What it calls t and y, unless a keyword of that name could not clash with them."""
    parameters = list(signature_of(function).parameters.values())[:2]
    return [p.name for p in parameters if p.kind is _Parameter.POSITIONAL_OR_KEYWORD]


def _is_starred(parameter: _Parameter) -> bool:
    return parameter.kind in (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD)


def _bound_arguments(function: Any) -> Iterator[tuple[str, Any]]:
    """The ``self`` of a method or a callable object, and what a partial passes first."""
    if isinstance(function, functools.partial):
        yield from _bound_arguments(function.func)
        yield from zip(signature_of(function.func).parameters, function.args, strict=False)
    elif inspect.ismethod(function):
        yield next(iter(signature_of(function.__func__).parameters), "self"), function.__self__
    elif hasattr(type(function).__call__, "__code__") and not hasattr(function, "__wrapped__"):
        yield from _bound_arguments(function.__call__)
