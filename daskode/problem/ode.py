"""The problem that users write down."""

from __future__ import annotations

import hashlib
import inspect
import pickle
import reprlib
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import numpy as np

from ..trace.snapshot import Snapshot
from .checks import real_array, repeated, signature_of, taken
from .events import Event, checked_events
from .mass import checked_mass
from .model import Variable

RESERVED = ("status", "t_final", "n_steps", "t")


class Role(NamedTuple):
    """What one of a problem's functions is for.

    ``kind`` is "fun", "diffusion", "observable", "condition" or "action". ``name`` is that of the
    observable or the event.
    """

    kind: str
    name: str = ""

    def __str__(self) -> str:
        if self.kind == "observable":
            return f"observe[{self.name!r}]"
        return f"the {self.kind} of the event {self.name!r}" if self.name else self.kind


@dataclass(frozen=True, init=False, eq=False, repr=False)
class ODEProblem:
    """An initial value problem ``dy/dt = fun(t, y, ...)``.

    A problem is immutable, but its functions are read anew at each solve, so a changed global
    takes effect. A pickled problem carries the values that they read at that moment.

    Parameters
    ----------
    fun : callable
        The right side, as written for ``scipy.integrate.solve_ivp``.
    t_span : (float, float)
        The start and the end. The span may run backward or be of zero length.
    y0 : mapping or sequence
        The initial state. A mapping gives the result one variable for each name, and a sequence
        gives it one variable ``y`` along a dimension ``state``. Values may be complex.
    params : mapping or tuple, optional
        Further arguments of the functions, by keyword or as SciPy's ``args``.
    tfirst : bool, optional
        False for ``fun(y, t, ...)``, as written for ``scipy.integrate.odeint``.
    mass : array_like, optional
        A constant matrix ``M`` in ``M dy/dt = fun(t, y, ...)``. A singular one makes a DAE, which
        must have index 1; its algebraic initial values are only a guess, and are solved for.
    events : sequence of Event or callable, optional
        A plain function is the condition of an event, with SciPy's attributes ``terminal`` and
        ``direction``.
    t_stops : sequence of float, optional
        Times that no step may cross. Branches on time in a traced model need none.
    observe : mapping of str to callable, optional
        Derived quantities ``g(t, y, ...)``, saved like states. Each receives the parameters
        that its signature names.

    Examples
    --------
    >>> def decay(t, y, k=0.5):
    ...     return [-k * y[0]]
    >>> problem = ODEProblem(decay, t_span=(0, 10), y0={"x": 1})
    """

    _EQUATIONS: ClassVar[tuple[str, ...]] = ("fun",)
    _SETTINGS: ClassVar[tuple[str, ...]] = ("t_span", "tfirst", "mass", "t_stops")

    fun: Callable[..., Any]
    t_span: tuple[float, float]
    y0: Mapping[str, complex] | np.ndarray
    params: Mapping[str, Any] | tuple[Any, ...]
    tfirst: bool
    mass: np.ndarray | None
    events: tuple[Event, ...]
    t_stops: np.ndarray
    observe: Mapping[str, Callable[..., Any]]

    def __init__(
        self,
        fun: Callable[..., Any],
        t_span: Any,
        y0: Any,
        params: Mapping[str, Any] | tuple[Any, ...] | None = None,
        *,
        tfirst: bool | None = None,
        mass: Any = None,
        events: Any = (),
        t_stops: Any = (),
        observe: Mapping[str, Callable[..., Any]] | None = None,
    ):
        span = real_array(t_span, "t_span")
        if span.shape != (2,):
            raise ValueError(f"t_span must be (start, end), but has shape {span.shape}")
        if not isinstance(observe or {}, Mapping):
            raise TypeError("observe must be a mapping from names to functions")
        fields = {
            "fun": fun,
            "t_span": tuple(span.tolist()),
            "y0": _checked_state(y0),
            "params": _checked_params(params),
            "tfirst": tfirst is None or bool(tfirst),
            "events": checked_events(events),
            "t_stops": np.unique(real_array(t_stops, "t_stops")),
            "observe": MappingProxyType(dict(observe or {})),
        }
        vars(self).update(fields)
        vars(self)["mass"] = None if mass is None else checked_mass(mass, self.initial)
        self.t_stops.flags.writeable = False
        for name in [*(variable.name for variable in self.states), *self.observe]:
            if not isinstance(name, str) or not name:
                raise TypeError(f"states and observables are named by strings, not by {name!r}")
        check_names(self.names)
        for role, function in self.functions.items():
            _check_function(str(role), function, tfirst)

    @cached_property
    def functions(self) -> dict[Role, Callable[..., Any]]:
        """All of them, the right side first."""
        functions = {Role(name): getattr(self, name) for name in self._EQUATIONS}
        functions |= {Role("observable", name): g for name, g in self.observe.items()}
        for event in self.events:
            parts = {"condition": event.condition, "action": event.action}
            functions |= {Role(kind, str(event.name)): f for kind, f in parts.items() if f}
        return functions

    @property
    def names(self) -> list[str]:
        """What its states, their dimension, observables and events are called in a result."""
        states = [variable.name for variable in self.states]
        events = [f"{e.name}_{x}" for e in self.events for x in ["count", "hit", "t", *states]]
        return [*states, *self.states[0].dims, *self.observe, *events]

    @property
    def initial(self) -> np.ndarray:
        """The initial state as an array."""
        return np.array(list(self.y0.values())) if isinstance(self.y0, Mapping) else self.y0

    @property
    def states(self) -> tuple[Variable, ...]:
        """The variables that the state becomes in a result."""
        complex = self.initial.dtype.kind == "c"
        if isinstance(self.y0, Mapping):
            return tuple(Variable(name, complex=complex) for name in self.y0)
        return (Variable("y", self.y0.shape, ("state",), complex),)

    def with_loss(self, loss: Callable[..., Any]) -> ODEProblem:
        """The same problem, with an observable ``loss``."""
        _check_function("loss", loss, self.tfirst)
        check_names([*self.names, "loss", "grad"])
        other = object.__new__(type(self))
        vars(other).update(vars(self), observe=MappingProxyType({**self.observe, "loss": loss}))
        vars(other).pop("functions")
        return other

    def snapshot(self) -> Snapshot:
        """The functions and the parameters, with all that they read, as they are now."""
        functions = list(self.functions.values())
        params = dict(self.params) if isinstance(self.params, Mapping) else self.params
        return Snapshot((functions, params), functions)

    def __reduce__(self) -> Any:
        """This serves ``copy.copy`` too, which thus freezes what the functions read."""
        y0 = dict(self.y0) if isinstance(self.y0, Mapping) else self.y0
        events = [event.replaced(condition=None, action=None) for event in self.events]
        options = {name: getattr(self, name) for name in self._SETTINGS}
        roles = list(self.functions)
        return _restore, (type(self), self.snapshot(), roles, events, options | {"y0": y0})

    def __dask_tokenize__(self) -> str:
        return hashlib.sha256(pickle.dumps(self)).hexdigest()

    def __repr__(self) -> str:
        name = getattr(self.fun, "__name__", type(self.fun).__name__)
        arguments = [*signature_of(self.fun).parameters.values()][2:]
        params = {p.name: p.default for p in arguments if p.default is not p.empty}
        given = self.params
        if not isinstance(given, Mapping):
            given = dict(zip([p.name for p in arguments], given, strict=False))
        parts = {
            "y0": _listed(self.y0 if isinstance(self.y0, Mapping) else self.y0.tolist()),
            "params": _listed(params | dict(given)),
            "mass": "" if self.mass is None else "{} by {}".format(*self.mass.shape),
            "events": ", ".join(str(event.name) for event in self.events),
            "observe": ", ".join(self.observe),
            "calculus": getattr(self, "calculus", ""),
        }
        n, (start, end) = len(self.initial), self.t_span
        title = (
            f"<{type(self).__name__} {name}: {n} state{'s' * (n > 1)}, t from {start:g} to {end:g}>"
        )
        lines = [f"  {key:9}{textwrap.shorten(text, 88)}" for key, text in parts.items() if text]
        return "\n".join([title, *lines])


def _listed(values: Any) -> str:
    def short(x: Any) -> str:
        return f"{x:g}" if isinstance(x, (float, complex)) else reprlib.repr(x)

    named = isinstance(values, Mapping)
    return ", ".join(
        [f"{k}={short(x)}" for k, x in values.items()] if named else map(short, values)
    )


def _restore(
    cls: Any, snapshot: Snapshot, roles: list[Role], events: list[Event], options: dict[str, Any]
) -> ODEProblem:
    copies, params = snapshot.restore(compiled=True).root
    functions = dict(zip(roles, copies, strict=True))
    observe = {role.name: f for role, f in functions.items() if role.kind == "observable"}
    events = [
        event.replaced(**{r.kind: f for r, f in functions.items() if _is_part(r, event)})
        for event in events
    ]
    equations = [f for role, f in functions.items() if not role.name]
    return cls(*equations, params=params, observe=observe, events=events, **options)


def _is_part(role: Role, event: Event) -> bool:
    return role.name == event.name and role.kind != "observable"


def check_names(names: list[str]) -> None:
    if twice := repeated([*names, *RESERVED]):
        raise taken(twice[0])


def _checked_state(y0: Any) -> Mapping[str, complex] | np.ndarray:
    if hasattr(y0, "to_dict") and all(isinstance(name, str) for name in getattr(y0, "index", [0])):
        y0 = y0.to_dict()
    named = isinstance(y0, Mapping)
    if named and (arrays := [name for name, value in y0.items() if np.ndim(value)]):
        raise ValueError(
            f"y0[{arrays[0]!r}] must be one number. To vary it, sweep '{arrays[0]}_init'"
        )
    values = np.atleast_1d(real_array(list(y0.values()) if named else y0, "y0", allow_complex=True))
    if values.ndim != 1 or not values.size:
        raise ValueError(f"y0 must be 1-dimensional and not empty, but has shape {values.shape}")
    values.flags.writeable = False
    return MappingProxyType(dict(zip(y0, values.tolist(), strict=True))) if named else values


def _checked_params(params: Any) -> Mapping[str, Any] | tuple[Any, ...]:
    if params is None or isinstance(params, Mapping):
        return MappingProxyType(dict(params or {}))
    if not isinstance(params, (tuple, list)):
        raise TypeError(
            f"params must be a mapping or a tuple, not {type(params).__name__}. "
            "For one argument, write params=(value,)"
        )
    return tuple(params)


def _check_function(role: str, function: Any, tfirst: bool | None) -> None:
    if not callable(function):
        raise TypeError(f"{role} must be a function, not {type(function).__name__}")
    parameters = list(signature_of(function).parameters.values())
    if len(parameters) < 2 and all(
        p.kind is not inspect.Parameter.VAR_POSITIONAL for p in parameters
    ):
        raise TypeError(f"{role} must take the time and the state as its first two arguments")
    if tfirst is None and len(parameters) > 1 and parameters[1].name in ("t", "time"):
        raise ValueError(
            f"the second argument of {role} is named {parameters[1].name!r}, so it seems written "
            "for odeint. Pass tfirst=False, or tfirst=True if the time does come first"
        )
