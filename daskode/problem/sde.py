"""Stochastic problems."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from .checks import suggestion
from .mass import Mass
from .ode import ODEProblem

_CALCULI = ("ito", "stratonovich")


class SDEProblem(ODEProblem):
    """A stochastic initial value problem ``dy = drift(t, y, ...) dt + diffusion(t, y, ...) dW``.

    Parameters
    ----------
    drift : callable
        As ``fun`` of an `ODEProblem`.
    diffusion : callable
        Returns a vector, for an independent Wiener process on each state, or a matrix with a row
        for each state and a column for each process. One column gives all states the same noise.
    t_span, y0, params
        As for an `ODEProblem`.
    calculus : {"ito", "stratonovich"}
        How the equation is to be read.
    **options
        ``tfirst``, ``mass``, ``events``, ``t_stops`` and ``observe``, as for an `ODEProblem`. A
        mass matrix must be regular.

    Examples
    --------
    >>> problem = SDEProblem(lambda t, y: -y, lambda t, y: 0.5, t_span=(0, 1), y0={"x": 1})
    >>> solve(problem, dt=0.01, paths=1000, seed=1).x.dims
    ('path',)
    """

    _EQUATIONS = ("fun", "diffusion")
    _SETTINGS = (*ODEProblem._SETTINGS, "calculus")

    diffusion: Callable[..., Any]
    calculus: str

    def __init__(
        self,
        drift: Callable[..., Any],
        diffusion: Callable[..., Any],
        t_span: Any,
        y0: Any,
        params: Mapping[str, Any] | tuple[Any, ...] | None = None,
        *,
        calculus: str = "ito",
        **options: Any,
    ):
        if (name := str(calculus).lower().replace("ô", "o")) not in _CALCULI:
            raise ValueError(f"unknown calculus {calculus!r}. {suggestion(calculus, _CALCULI)}")
        vars(self).update(diffusion=diffusion, calculus=name)
        super().__init__(drift, t_span, y0, params, **options)
        if self.mass is not None and Mass(self.mass, self.states[0].complex).singular:
            raise ValueError("the mass matrix of an SDE must not be singular")

    @property
    def drift(self) -> Callable[..., Any]:
        return self.fun

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("a problem is immutable")
