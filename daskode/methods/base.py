"""What a method is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, Protocol

from ..algebra import Algebra, Vector
from ..ir import Value


class System(Protocol):
    """The equations of one member."""

    @property
    def algebra(self) -> Algebra: ...

    def slope(self, t: Value, y: Vector) -> Vector: ...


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
        Builds vectors ``d`` with ``y(t + θh) = y0 + Σ d[m] θ^(m+1)``.
    """

    y: Vector
    slope: Vector
    error: Callable[[], Vector]
    dense: Callable[[], list[Vector]]


class Method(ABC):
    def __init__(self, tableau: dict[str, Any]):
        self.name: str = tableau["name"]
        self.order: int = tableau["order"]
        self.stages: int = tableau["stages"]
        self.adaptive = tableau["embedded_order"] is not None
        # The error estimate shrinks as h to this power.
        self.error_order: int = min(self.order, tableau["embedded_order"] or self.order) + 1

    @abstractmethod
    def step(self, system: System, t: Value, y: Vector, slope: Vector, h: Value) -> Trial: ...


def numbers(texts: Any) -> Any:
    """Nested lists of decimals or fractions, as floats."""
    return [numbers(text) for text in texts] if isinstance(texts, list) else float(Fraction(texts))
