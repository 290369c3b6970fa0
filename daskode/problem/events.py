"""Things that happen to a member on its way: thresholds, doses and checks after a step."""

from __future__ import annotations

import copy
import numbers
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from .checks import real_array

CROSSING, AT, WHEN = "crossing", "at", "when"
MAX_EVENTS, MAX_KEEP = 1000, 10**6


@dataclass(frozen=True, init=False, eq=False, repr=False)
class Event:
    """An event that fires where ``condition(t, y, ...)`` crosses or reaches zero.

    It does not fire on leaving zero, as from the start. See also `Event.at` and `Event.when`.

    Parameters
    ----------
    condition : callable
        Returns one number. It receives the parameters that its signature names.
    action : callable, optional
        ``action(t, y, ...)`` returns the new state.
    terminal : bool or int
        Whether the event ends the member or, as in SciPy, at which firing it does.
    direction : float
        Positive to fire only as the condition rises, and negative only as it falls, in the order
        in which the solver meets its values.
    keep : int
        How many firings have their time and state recorded. All are counted.
    name : str, optional
        Starts the names of its variables in the result. By default it is the function's.

    Examples
    --------
    >>> import daskode as dk
    >>> bounce = dk.Event(lambda t, y: y[0], lambda t, y: [0, -y[1] / 2], name="bounce")
    >>> ball = dk.ODEProblem(lambda t, y: [y[1], -10], (0, 2.6), {"h": 5, "v": 0}, events=bounce)
    >>> dk.solve(ball).bounce_t.values[:4].round(9)
    array([1. , 2. , 2.5, nan])
    """

    kind: str
    condition: Callable[..., Any] | None
    action: Callable[..., Any] | None
    times: np.ndarray
    terminal: int
    direction: int
    keep: int
    name: str | None

    def __init__(
        self,
        condition: Callable[..., Any],
        action: Callable[..., Any] | None = None,
        *,
        terminal: bool | int = False,
        direction: float = 0,
        keep: int = 8,
        name: str | None = None,
    ):
        if not callable(condition):
            raise TypeError(
                f"an event's condition must be a function, not {condition!r:.60}. "
                "For set times, use Event.at"
            )
        if not (action is None or callable(action)):
            raise TypeError(f"an event's action must be a function, not {action!r:.60}")
        if not isinstance(direction, numbers.Real) or direction != direction:
            raise TypeError(f"direction must be a number such as 1 or -1, not {direction!r:.60}")
        if not (name is None or isinstance(name, str) and name):
            raise TypeError(f"an event is named by a string, not by {name!r:.60}")
        vars(self).update(
            kind=CROSSING,
            condition=condition,
            action=action,
            times=np.empty(0),
            terminal=_count("terminal", terminal or 0, 2**31 - 1),
            direction=int(np.sign(float(direction))),
            keep=_count("keep", keep, MAX_KEEP),
            name=name,
        )

    @classmethod
    def at(
        cls,
        times: Any,
        action: Callable[..., Any] | None = None,
        *,
        terminal: bool | int = False,
        keep: int = 8,
        name: str | None = None,
    ) -> Event:
        """An event that fires at set times, such as doses.

        Both ends of the span are included, and times outside it are ignored. A time that is given
        twice fires twice. The other parameters are those of `Event`, and the default name is the
        action's.
        """
        # Any function passes for the condition, which is dropped below.
        event = cls(print, action, terminal=terminal, keep=keep, name=name)
        times = np.sort(real_array(times, "the times of an event"), axis=None)
        times.flags.writeable = False
        return event.replaced(kind=AT, condition=None, times=times)

    @classmethod
    def when(
        cls,
        predicate: Callable[..., Any],
        action: Callable[..., Any] | None = None,
        *,
        terminal: bool | int = False,
        keep: int = 8,
        name: str | None = None,
    ) -> Event:
        """An event that fires after each step at whose end ``predicate(t, y, ...)`` holds.

        Its times depend on the solver's steps. The other parameters are those of `Event`.
        """
        return cls(predicate, action, terminal=terminal, keep=keep, name=name).replaced(kind=WHEN)

    def replaced(self, **changes: Any) -> Event:
        event = copy.copy(self)
        vars(event).update(changes)
        return event

    def __repr__(self) -> str:
        kind = "" if self.kind == CROSSING else f".{self.kind}"
        traits = ", with an action" * bool(self.action) + ", terminal" * bool(self.terminal)
        return f"<Event{kind} {self.name or _own_name(self) or '(unnamed)'}{traits}>"


def _count(name: str, value: Any, most: int) -> int:
    if not isinstance(value, (numbers.Real, np.bool_)) or not float(value).is_integer():
        raise TypeError(f"{name} must be a whole number, not {value!r:.60}")
    if not 0 <= (count := int(float(value))) <= most:
        raise ValueError(f"{name} must be from 0 to {most:,}, not {value}")
    return count


def _own_name(event: Event) -> str | None:
    function = event.condition or event.action
    name = getattr(getattr(function, "func", function), "__name__", "")
    return name if name.isidentifier() else None


def checked_events(events: Any) -> tuple[Event, ...]:
    """Events with names of their own, from what ``solve_ivp`` or a problem is given."""
    if isinstance(events, Event) or callable(events):
        events = [events]
    if not isinstance(events, Iterable | None):
        raise TypeError(f"events must be a list of events or functions, not {events!r:.60}")
    events = [_as_event(event) for event in (() if events is None else events)]
    if len(events) > MAX_EVENTS:
        raise ValueError(f"a problem may have at most {MAX_EVENTS:,} events")
    names = [event.name or _own_name(event) for event in events]
    return tuple(
        event.replaced(
            name=event.name
            or (name if name and names.count(name) == 1 else f"{name or 'event'}{i}")
        )
        for i, (event, name) in enumerate(zip(events, names, strict=True))
    )


def _as_event(event: Any) -> Event:
    if isinstance(event, Event):
        return event
    traits = {key: getattr(event, key) for key in ("terminal", "direction") if hasattr(event, key)}
    return Event(event, **traits)
