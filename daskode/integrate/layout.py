"""What is fixed when a kernel is built, and how the rest reaches it at run time.

Buffers that the kernel reads:

- ``reals``: the fields of ``REALS``, then each state's ``atol``, then each state's ``y0``.
- ``ints``: the fields of ``INTS``, then ``(offset, repeat, length)`` for each input, then
  ``(stride, repeat, length)`` for each axis along which the members' numbers rise.
- ``launch``: the fields of ``LAUNCH``.
- ``inputs``: member ``m`` finds an input at ``offset + m // repeat % length``.
- ``times``, ``stops``: ascending times between -inf and inf, each as two floats.
- ``schedule``: the same for the set times of events, each followed by its event's number.
- ``tables``: the model's data.

It writes ``results``, indexed by (output, member, time), and ``status``, ``t_final`` and
``n_steps``. ``counts`` is indexed by (event, member), and ``records``, which must start as NaN, by
(row, member). It draws members from ``counter[0]``, and sets ``counter[1]`` if it returns while
some are under way.
"""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from .. import ir, methods
from ..algebra.band_lu import Band
from ..problem.events import AT
from ..problem.model import Model
from .linear import base_of, plan_factors

REALS = ("rtol", "dt", "first_step", "max_step", "slack", "start", "start_low", "end", "end_low")
# `members` results are written, the first of them for member number `origin` of the inputs.
INTS: tuple[str, ...] = (
    "members",
    "origin",
    "max_steps",
    "n_times",
    "times_descend",
    "n_stops",
    "n_scheduled",
)
# The key of the noise, the number in the whole ensemble of input member 0, and the count of axes.
INTS += ("seed", "corner", "n_axes")
# Solve `count` members from `first` on, for at most `attempts` steps. Unless `drain` is set,
# return as soon as they are all under way, so that the lanes can be given more.
LAUNCH = ("first", "count", "attempts", "drain")
STIFF_METHOD = "rodas5p"


@dataclass(frozen=True)
class Recipe:
    """The choices that are compiled into a kernel.

    A ``compensated`` one carries what rounding takes from each step's increment on to the next.
    One that ``hands_over`` ends its stiff members early, for another method to solve.
    """

    model: Model
    method: str
    real: str
    adaptive: bool
    dense: bool
    stops: bool
    compensated: bool
    forward: bool
    hands_over: bool = False

    @cached_property
    def digest(self) -> str:
        choices = [getattr(self, field.name) for field in fields(self)[1:]]
        return hashlib.sha256(repr([self.model.digest, *choices]).encode()).hexdigest()

    @cached_property
    def cost(self) -> int:
        """Roughly how many instructions one attempt at a step takes."""
        method, n = methods.load(self.method), self.model.n_states
        explicit = method.stages * (self.model.rhs.cost + n * (method.stages + 1) // 2) + 40
        explicit += sum(60 + 4 * function.cost for function in self.model.followers)
        if noise := self.model.noise:
            explicit += method.stages * noise.function.cost + 300 * -(-noise.n_sources // 4)
        if not method.stiff:
            return explicit
        base = self.model.n_base
        base, columns = self.model.n_base, self.factored_width
        return 3 * explicit + columns * self.model.rhs.cost + base * columns**2 // 3

    @cached_property
    def for_stiff_members(self) -> Recipe:
        return replace(self, method=STIFF_METHOD, hands_over=False)

    @property
    def interpolates(self) -> bool:
        return self.dense or bool(self.model.followers)

    @cached_property
    def factored_width(self) -> int:
        """The entries in a row of a stiff method's matrix, if that is factored in loops."""
        model = self.model
        if not methods.load(self.method).stiff:
            return 0
        plan = plan_factors(base_of(model.rhs, model.n_base), model.base_mass)
        return plan.width if isinstance(plan, Band) else 0 if plan else model.n_base

    @property
    def dense_matrix(self) -> bool:
        return self.factored_width == self.model.n_base

    @property
    def dense_size(self) -> int:
        """The rows of the largest matrix that is factored in loops."""
        return (
            self.model.n_states
            if self.model.has_constraints
            else self.model.n_base * self.dense_matrix
        )

    @cached_property
    def lane_bytes(self) -> int:
        """Roughly how much memory a lane works in."""
        n, stages = self.model.n_states, methods.load(self.method).stages
        matrix = max(self.dense_size**2, self.model.n_base * self.factored_width)
        return (n * (4 * stages + 10) + matrix) * np.dtype(self.real).itemsize

    @cached_property
    def low_inputs(self) -> list[int]:
        """The inputs that are times, and so need a second float after the last input."""
        swept = [i for i in self.model.span_inputs if i is not None]
        return swept if self.real == ir.F32 else []

    def buffers(self) -> tuple[dict[str, str], dict[str, str]]:
        """The element types of the buffers that the kernel reads, and of those that it writes."""
        reads = dict.fromkeys(["reals", "inputs", "times", "stops", "tables"], self.real)
        writes = {"results": self.real, "status": ir.I8, "t_final": self.real, "n_steps": ir.I32}
        if any(event.kind == AT for event in self.model.events):
            reads["schedule"] = self.real
        writes |= {"counts": ir.I32} if self.model.events else {}
        writes |= {"records": self.real} if self.model.records else {}
        return reads | {"ints": ir.I64, "launch": ir.I64}, writes | {"counter": ir.I32}

    def setting(self, name: str) -> ir.Value:
        """A run-time field, as the kernel reads it."""
        if name in REALS:
            return ir.load("reals", self.real, REALS.index(name))
        buffer, names = ("ints", INTS) if name in INTS else ("launch", LAUNCH)
        return ir.load(buffer, ir.I64, names.index(name))

    def given_atol(self, state: ir.Value) -> ir.Value:
        """Negative where the default applies."""
        return ir.load("reals", self.real, state + len(REALS))

    def given_y0(self, state: ir.Value) -> ir.Value:
        return ir.load("reals", self.real, state + (len(REALS) + self.model.n_states))

    def input(self, column: ir.Value | int, member: ir.Value) -> ir.Value:
        offset, position = self._position(column, member)
        return ir.load("inputs", self.real, offset + position)

    def number_along(self, axis: ir.Value, member: ir.Value) -> ir.Value:
        """What a member's place along an axis adds to its number in the whole ensemble."""
        columns = self.model.inputs.n_columns + len(self.low_inputs)
        stride, position = self._position(axis + columns, member)
        return stride * position

    def _position(self, triple: ir.Value | int, member: ir.Value) -> tuple[ir.Value, ir.Value]:
        first, repeat, length = (
            ir.load("ints", ir.I64, triple * 3 + (len(INTS) + i)) for i in range(3)
        )
        return first, (member + self.setting("origin")) / repeat % length


class Numbering(NamedTuple):
    """The noise of member ``m`` is that of number ``corner + Σ stride (m // repeat % length)``."""

    corner: int = 0
    axes: tuple[tuple[int, int, int], ...] = ((1, 1, 2**62),)

    @classmethod
    def of(cls, region: Sequence[slice], strides: Sequence[int]) -> Numbering:
        """For a box of members, in C order."""
        corner, repeat, axes = 0, 1, []
        for axis, stride in zip(region[::-1], strides[::-1], strict=True):
            corner, length = corner + axis.start * stride, axis.stop - axis.start
            axes += [(stride, repeat, length)] * (stride and length > 1)
            repeat *= length
        return cls(corner, tuple(axes))


@dataclass(frozen=True, eq=False)
class Settings:
    """The choices that a kernel takes at run time. A step size of 0 is one not given.

    ``slack`` is the relative rounding of times that were given more coarsely than the clock runs.
    ``schedule`` has a row ``(time, number of the event)`` for each set time, in ascending order.
    """

    t_span: tuple[float, float]
    y0: np.ndarray
    t_eval: np.ndarray | None
    t_stops: np.ndarray
    rtol: float
    atol: np.ndarray | None
    dt: float
    first_step: float
    max_step: float
    max_steps: int
    slack: float
    schedule: np.ndarray
    seed: int | None

    @property
    def n_times(self) -> int:
        return 1 if self.t_eval is None else len(self.t_eval)

    def buffers(self, recipe: Recipe) -> dict[str, np.ndarray]:
        """The buffers that are the same for all members."""
        real = recipe.real
        atol = np.full(len(self.y0), -1.0) if self.atol is None else self.atol
        unset = np.zeros(recipe.model.n_states - len(self.y0))  # the states of derivatives
        span = _pairs(np.array(self.t_span), real)
        scalars = [self.rtol, self.dt, self.first_step, self.max_step, self.slack]
        times = np.empty(0) if self.t_eval is None else np.sort(self.t_eval)
        schedule = np.concatenate([[[-np.inf, -1]], self.schedule, [[np.inf, -1]]])
        tagged = _pairs(schedule[:, 0], real).reshape(-1, 2), schedule[:, 1:]
        return {
            "reals": np.concatenate([scalars, span, atol, unset - 1, self.y0, unset]).astype(real),
            "times": _pairs(np.concatenate([[-np.inf], times, [np.inf]]), real),
            "stops": _pairs(np.concatenate([[-np.inf], self.t_stops, [np.inf]]), real),
            "schedule": np.hstack(tagged, dtype=real).ravel(),
            "tables": recipe.model.tables.buffer(real),
        }

    def ints(self, members: int, origin: int, columns: list[int], numbers: Numbering) -> np.ndarray:
        descend = self.t_eval is not None and self.n_times > 1 and self.t_eval[0] > self.t_eval[1]
        scalars = [members, origin, self.max_steps, self.n_times, descend, len(self.t_stops)]
        seed = ((self.seed or 0) + 2**63) % 2**64 - 2**63  # the same bits, as an int64
        scalars += len(self.schedule), seed, numbers.corner, len(numbers.axes)
        return np.array([*scalars, *columns, *itertools.chain(*numbers.axes)], np.int64)


def low_part(times: Any, real: str) -> Any:
    """What is left of float64 times after rounding them to ``real``."""
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(times - times.astype(real))


def _pairs(times: np.ndarray, real: str) -> np.ndarray:
    pairs = np.zeros((len(times), 2), real)
    pairs[:, 0] = times
    if real == ir.F32:
        pairs[:, 1] = low_part(times, real)
    return pairs.ravel()
