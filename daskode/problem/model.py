"""A problem as the solver sees it: functions of flat vectors of real numbers."""

from __future__ import annotations

import hashlib
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from ..ir import External, Function
from .inputs import Inputs
from .mass import Mass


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
        ``([t], y, p, modes)`` gives the derivative.
    outputs
        ``([t], y, p)`` gives the elements of ``variables``.
    span_inputs
        Where in ``p`` the start and the end of the span are, if they are swept.
    complex
        Whether the state holds pairs of real and imaginary parts.
    tables
        The data that the functions look up.
    externals
        The code behind ``rhs`` and ``outputs`` where they are not traced.
    unseen_switch
        Where the model branches on time in a way that the solver cannot locate, or where it
        could not be followed any further. Empty if there is no line to show.
    """

    inputs: Inputs
    initial: Function
    rhs: Function | External
    outputs: Function | External
    variables: tuple[Variable, ...]
    span_inputs: tuple[int | None, int | None]
    complex: bool
    switches: Switches | None
    tables: np.ndarray
    mass: Mass | None
    reads_time: bool
    form: str = "kernel"
    externals: Any = None
    unseen_switch: str | None = None

    @property
    def n_states(self) -> int:
        return self.rhs.n_results

    @property
    def has_constraints(self) -> bool:
        return self.mass is not None and self.mass.singular

    @cached_property
    def digest(self) -> str:
        """Equal for two models that can share a kernel."""
        switches = vars(self.switches).values() if self.switches else ()
        functions = [self.initial, self.rhs, self.outputs, *switches]
        parts: list[Any] = [function and function.digest for function in functions]
        parts.append(self.mass and hashlib.sha256(self.mass.matrix.tobytes()).hexdigest())
        return hashlib.sha256(
            repr((parts, self.span_inputs, self.complex, self.form, self.reads_time)).encode()
        ).hexdigest()
