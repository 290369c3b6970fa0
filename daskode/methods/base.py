"""What a method is given, and what it gives back."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from typing import Any, NamedTuple, Protocol

from ..algebra import Algebra, Vector
from ..ir import BOOL, Value, const


class NewtonGoal(NamedTuple):
    """In units of the tolerance: the error to aim for, and the size of a change that is noise."""

    error: float
    noise: Value
    iterations: int


class Linearization(Protocol):
    """The matrix ``shift M - J``, factored. ``sound`` says that its pivots can be trusted."""

    sound: Value

    def solve(self, b: Vector) -> Vector: ...

    def holds_until(self, t: Value, y: Vector) -> Value | None:
        """Whether the matrix at a later point is not far smaller, or None if that is not known."""

    def time_derivative(self) -> Vector | None:
        """∂f/∂t, or None if that is zero."""


class System(Protocol):
    """The equations ``M y' = f(t, y)`` of one member."""

    @property
    def algebra(self) -> Algebra: ...

    @property
    def adaptive(self) -> bool: ...

    def slope(self, t: Value, y: Vector) -> Vector: ...

    def diffusion(self, t: Value, y: Vector) -> Vector:
        """The entries of the matrix G in ``dy = f dt + G dW``."""

    def push(self, diffusion: Vector, sources: Vector) -> Vector:
        """G times a vector with an element for each source of noise."""

    def normals(self) -> list[Vector]:
        """This step's ``n_normals`` vectors of standard normal numbers, one for each source."""

    def carry(self) -> Vector | None:
        """What earlier steps should have added to the state, but for rounding."""

    def plus_mass_times(self, base: Vector, scale: Value, vector: Vector) -> Vector:
        """``base + scale M vector``."""

    def linearize(
        self, t: Value, y: Vector, slope: Vector, h: Value, shift: Value
    ) -> Linearization: ...

    def size_of(self, change: Vector, y: Vector) -> Value:
        """A change to ``y``, in units of the tolerance."""

    def newton_goal(self) -> NewtonGoal: ...


@dataclass(frozen=True)
class Trial:
    """An attempted step from ``(t, y0)`` to ``t + h``.

    Attributes
    ----------
    y, slope
        The state at the end, and the right side there.
    error
        Builds an estimate of the local error.
    dense
        Builds lazy vectors ``d`` with ``y(t + θh) = y0 + Σ d[m] θ^(m+1)``.
    increment
        What was added to the state, the carry included, if the method works that way.
    sound
        Whether the equations of its stages were solved.
    dense_error
        Builds an estimate of the interpolant's error, if ``error`` does not bound that.
    doubtful
        Whether ``error`` may be far too small, so that ``dense_error`` is needed without outputs.
    dense_gap
        Builds the distance from the interpolant to a cruder one, if it has stages of its own.
    """

    y: Vector
    slope: Vector
    error: Callable[[], Vector]
    dense: Callable[[], list[Vector]]
    increment: Vector | None = None
    sound: Value = const(True, BOOL)
    dense_error: Callable[[], Vector] | None = None
    doubtful: bool = False
    dense_gap: Callable[[], Vector] | None = None


def plus_sum(
    system: System,
    base: Vector,
    weights: list[float],
    stages: list[Vector],
    scale: Value | float,
    finish: Callable[[Value, Value], Value] | None = None,
) -> Vector:
    """``base + scale Σ weights stages``. A new scale multiplies the sums if those are fewer."""
    algebra = system.algebra
    if system.adaptive and sum(map(bool, weights)) > algebra.size(base):
        return algebra.combine(weights, stages, base=base, finish=lambda x, y: x + scale * y)
    return algebra.combine(weights, stages, scale, finish, base)


def advance(
    system: System,
    y: Vector,
    weights: list[float],
    stages: list[Vector],
    scale: Value | float = 1.0,
) -> tuple[Vector, Vector | None]:
    """The state after a step. Its increment is summed first, so that only one sum rounds at y."""
    algebra, carry = system.algebra, system.carry()
    if carry is None:
        return plus_sum(system, y, weights, stages, scale, operator.add), None
    increment = plus_sum(system, carry, weights, stages, scale)
    return algebra.map(operator.add, y, increment), increment


def stiff_trial(
    system: System, matrix: Linearization, t: Value, y: Vector, h: Value, trial: Trial
) -> Trial:
    """Add the error of the interpolant.

    A stiff method puts a fast or algebraic state right at the end of a step of any length, so its
    own estimate says nothing of the way there. How far the interpolant misses the equations does.
    """
    algebra, theta = system.algebra, 0.35  # off centre, where a symmetric error is not zero

    def dense_error() -> Vector:
        dense = [*map(algebra.computed, trial.dense())]
        state = algebra.combine([theta ** (m + 1) for m in range(len(dense))], dense, base=y)
        rate = algebra.combine([(m + 1) * theta**m for m in range(len(dense))], dense)
        return matrix.solve(
            system.plus_mass_times(system.slope(t + theta * h, state), -1 / h, rate)
        )

    return replace(trial, dense_error=dense_error)


class Method(ABC):
    stiff = stochastic = False
    n_normals = 0
    reversible = False  # whether its step can be run backwards, which Newton's loop cannot
    takes_mass = False  # else it is given y' = M⁻¹ f

    def __init__(self, tableau: dict[str, Any]):
        order = tableau["order"]["weak"] if self.stochastic else tableau["order"]
        self.stages: int = tableau["stages"]
        self.adaptive = tableau["embedded_order"] is not None
        # The error estimate shrinks as h to this power.
        self.error_order: int = min(order, tableau["embedded_order"] or order) + 1

    @abstractmethod
    def step(self, system: System, t: Value, y: Vector, slope: Vector, h: Value) -> Trial: ...


def numbers(texts: Any) -> Any:
    """Nested lists of decimals or fractions, as floats."""
    return [numbers(text) for text in texts] if isinstance(texts, list) else float(Fraction(texts))
