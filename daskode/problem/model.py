"""A problem as the solver sees it: functions of flat vectors of real numbers."""

from __future__ import annotations

import hashlib
import itertools
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from ..ir import External, Function
from ..trace.data import Data
from .events import CROSSING
from .inputs import Inputs
from .mass import Mass

TIME, STATE, INPUTS, MODES = range(4)  # the arguments of a right side


@dataclass(frozen=True)
class Variable:
    """A state or an observable in the result."""

    name: str
    shape: tuple[int, ...] = ()
    dims: tuple[str, ...] = ()
    complex: bool = False

    @property
    def size(self) -> int:
        """How many real numbers it takes. A real part is followed by its imaginary part."""
        return math.prod(self.shape) * (1 + self.complex)


# A variable, with the number of the function that gives it or else with its rows of the state.
Source = tuple[Variable, int | slice]


@dataclass(frozen=True)
class Switches:
    """Where a model's branches on time flip. ``p`` is a member's inputs.

    Between two flips each such branch has a fixed outcome, its *mode*.

    Attributes
    ----------
    settle
        ``([t, direction], p)`` gives ``modes``: those just after ``t``, and last the next flip
        that has a closed form, times ``direction``.
    steady
        ``([low, high], p, modes)`` gives 1 if no other flip can lie between two times. None if
        there are no others.
    """

    settle: Function
    steady: Function | None


@dataclass(frozen=True)
class Trigger:
    """An ``Event``, whose functions take ``([t], y, p)``.

    One without a name marks a branch of the right side. ``moves`` says that the derivative of its
    time is needed.
    """

    name: str
    kind: str
    condition: Function | External | None
    action: Function | External | None
    terminal: int
    direction: int
    keep: int
    moves: bool = False

    @property
    def interrupts(self) -> bool:
        """Whether a step must end where it fires."""
        return bool(self.action or self.terminal or self.moves)


@dataclass(frozen=True)
class Noise:
    """The matrix G in ``dy = f dt + G dW``.

    Attributes
    ----------
    function
        Takes the arguments of the right side, and gives the entries of G that may not be zero.
    entries
        The row and the source of each.
    structure
        "additive" if G ignores the state. "diagonal" if each source has states of its own to
        drive, and ignores those of the others. Else "general".
    reason
        What keeps it from being of the structure before.
    """

    function: Function | External
    entries: tuple[tuple[int, int], ...]
    n_sources: int
    calculus: str
    structure: str
    reason: str


@dataclass(frozen=True)
class Reduction:
    """``variable`` is the ``how`` over time of ``function([t], y, p)``."""

    variable: Variable
    how: str
    function: Function | External
    tangent: Function | None = None  # its derivatives, row by row, if it is an extreme

    @property
    def sign(self) -> int:
        """1 for a maximum or its time, -1 for a minimum or its time, and else 0."""
        return {"min": -1, "max": 1}.get(self.how[-3:], 0)


class Reverse(NamedTuple):
    """The functions of the problem's own state, and the inputs to differentiate them by."""

    columns: tuple[int, ...]
    rhs: Function
    loss: Any
    initial: Function


@dataclass(frozen=True, eq=False)
class Tangents:
    """What a model that ``problem.tangents`` has differentiated has besides.

    Attributes
    ----------
    names, count
        The inputs, and the number of tangents, which is one in reverse mode.
    base, base_mass
        The size of the state without them, and its mass matrix.
    ends
        Which tangents are those of the span's start and end, if any.
    summed
        Whether the outputs are summed over their times, into the ``records``.
    scales
        ``([t], y, p)`` gives the factor of atol for the base and for each tangent.
    summary
        ``([t, elapsed], y, p)`` gives the first records: all but those of extremes.
    hit
        ``([t], y, p)`` gives the derivatives of an event's record.
    probes, adopt
        As ``jumps.probe`` for each event that moves, and as ``SwitchTiming.adoption``.
    """

    names: tuple[str, ...]
    count: int
    base: int
    base_mass: Mass | None
    ends: tuple[int | None, int | None]
    summed: bool
    records: tuple[Variable, ...]
    scales: Function
    summary: Function
    hit: Function
    probes: tuple[Function | None, ...]
    adopt: Function | None
    reverse: Reverse | None

    @property
    def parts(self) -> list[Any]:
        """What decides a kernel, beyond the model's other functions."""
        loss = self.reverse and (self.reverse.columns, self.reverse.loss.digest)
        functions = [self.scales, self.summary, self.adopt, *self.probes]
        return [self.base, self.ends, self.summed, loss, *(f and f.digest for f in functions)]


@dataclass(frozen=True, eq=False)
class Model:
    """All that a kernel and its results need to know of a problem. ``p`` is a member's inputs.

    Attributes
    ----------
    inputs
        What the elements of ``p`` are.
    initial
        ``(y0, p)`` gives the initial state, where ``y0`` is the problem's own.
    rhs
        ``([t], y, p, modes)`` gives the derivative. One that is not traced takes no modes.
    outputs
        ``([t], y, p)`` gives the elements of ``variables``.
    states
        The variables that the state becomes, whether they are saved or not.
    span_inputs
        Where in ``p`` the start and the end of the span are, if they are swept.
    complex
        Whether the state holds pairs of real and imaginary parts.
    tables
        The data that the functions look up.
    externals
        The code behind the functions that are not traced.
    unseen_switch
        Where the model branches on time in a way that the solver cannot locate, or where it
        could not be followed any further. Empty if there is no line to show.
    """

    inputs: Inputs
    initial: Function
    rhs: Function | External
    outputs: Function | External
    variables: tuple[Variable, ...]
    states: tuple[Variable, ...]
    events: tuple[Trigger, ...]
    reductions: tuple[Reduction, ...]
    span_inputs: tuple[int | None, int | None]
    complex: bool
    switches: Switches | None
    tables: Data
    mass: Mass | None
    reads_time: bool
    noise: Noise | None = None
    tangents: Tangents | None = None
    form: str = "kernel"
    externals: Any = None
    unseen_switch: str | None = None

    @property
    def n_states(self) -> int:
        return self.rhs.n_results

    @property
    def n_base(self) -> int:
        return self.tangents.base if self.tangents else self.n_states

    @property
    def base_mass(self) -> Mass | None:
        return self.tangents.base_mass if self.tangents else self.mass

    @property
    def n_inputs(self) -> int:
        return self.inputs.n_columns + (self.tangents.count if self.tangents else 0)

    @property
    def named_events(self) -> tuple[Trigger, ...]:
        """Those of the problem, which come first."""
        return tuple(event for event in self.events if event.name)

    @property
    def sweeps_span(self) -> bool:
        return self.span_inputs != (None, None)

    @property
    def has_constraints(self) -> bool:
        return self.mass is not None and self.mass.singular

    @cached_property
    def records(self) -> tuple[Variable, ...]:
        """The real variables without a dimension of time: the reductions, then each event's."""
        records, tangents = [reduction.variable for reduction in self.reductions], self.tangents
        records += tangents.records if tangents else ()
        for event in (event for event in self.events if event.keep):
            name, keep = event.name, event.keep
            hits = [
                Variable(f"{name}_{v.name}", (keep, *v.shape), (f"{name}_hit", *v.dims), v.complex)
                for v in (Variable("t"), *self.states)
            ]
            records += hits
            if tangents and not tangents.summed:
                records += [
                    Variable(f"{v.name}_sens", (*v.shape, tangents.count), (*v.dims, "wrt"))
                    for v in hits
                    if not v.complex
                ]
        return tuple(records)

    @cached_property
    def first_rows(self) -> dict[str, int]:
        """Where each record starts among the real numbers of all."""
        starts = itertools.accumulate([variable.size for variable in self.records], initial=0)
        return dict(zip([variable.name for variable in self.records], starts, strict=False))

    @property
    def followers(self) -> list[Function | External]:
        """The functions that are followed all along each step."""
        conditions = [e.condition for e in self.events if e.condition and e.kind == CROSSING]
        return [*conditions, *dict.fromkeys(r.function for r in self.reductions)]

    @property
    def functions(self) -> list[Function | External]:
        """Those of ``([t], y, p, ...)``."""
        parts = [f for event in self.events for f in (event.condition, event.action) if f]
        parts += [self.noise.function] if self.noise else []
        return [self.rhs, self.outputs, *parts, *(r.function for r in self.reductions)]

    @cached_property
    def digest(self) -> str:
        """Equal for two models that can share a kernel."""
        switches = vars(self.switches).values() if self.switches else ()
        functions = [self.initial, *self.functions, *switches]
        parts: list[Any] = [function and function.digest for function in functions]
        parts.append(self.mass and hashlib.sha256(self.mass.matrix.tobytes()).hexdigest())
        size = self.states[0].size
        parts += [
            (e.kind, not e.action, e.terminal, e.direction, e.keep, size) for e in self.events
        ]
        parts += [(self.noise.entries, self.noise.n_sources)] if self.noise else []
        parts += self.tangents.parts if self.tangents else []
        parts += [r.tangent.digest for r in self.reductions if r.tangent]
        parts += [reduction.how for reduction in self.reductions]
        return hashlib.sha256(
            repr((parts, self.span_inputs, self.complex, self.form, self.reads_time)).encode()
        ).hexdigest()
