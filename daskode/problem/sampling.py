"""Sweeps that are drawn at random."""

from __future__ import annotations

import functools
import operator
import secrets
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import ignoring
from .checks import real_array, suggestion

if TYPE_CHECKING:
    import xarray as xr


class _DrawnSeed(int):
    """One that the user did not choose. It can draw its sample again, from any seed."""

    draw: Callable[[int], xr.Dataset]


def sample(
    n: int, distributions: Mapping[str, Any], method: str = "sobol", seed: int | None = None
) -> xr.Dataset:
    """Sweep points drawn from independent distributions.

    Parameters
    ----------
    n : int
        The number of members. Sobol points are most even for a power of two.
    distributions : mapping
        For each input, a ``scipy.stats`` distribution, or ``(low, high)`` for a uniform one.
    method : {"sobol", "lhs", "random"}
        A scrambled Sobol sequence, a Latin hypercube, or independent draws.
    seed : int, optional
        Drawn if not given, and recorded in ``attrs["sweep_seed"]``. A solve that resumes a store
        replaces a drawn one by the store's.

    Returns
    -------
    xarray.Dataset
        One variable an input, along the dimension ``member``.

    Examples
    --------
    >>> from scipy import stats
    >>> sweep = sample(1024, {"rho": (20, 30), "sigma": stats.norm(10, 1)}, seed=1)
    """
    import xarray as xr
    from scipy.stats import qmc

    engines: dict[str, Callable[[int, Any], Any]] = {
        "sobol": lambda d, rng: qmc.Sobol(d, bits=52, rng=rng).random(n),
        "lhs": lambda d, rng: qmc.LatinHypercube(d, rng=rng).random(n),
        "random": lambda d, rng: rng.random((n, d)),
    }
    if str(method).lower() not in engines:
        raise ValueError(f"unknown sampling method {method!r}. {suggestion(method, engines)}")
    if operator.index(n) < 0:
        raise ValueError(f"n must not be negative, but is {n}")
    if not isinstance(distributions, Mapping) or not distributions:
        raise TypeError("distributions must map at least one input name to a distribution")
    quantiles = {name: _quantile(name, value) for name, value in distributions.items()}
    if seed is None:
        seed = _DrawnSeed(secrets.randbits(31))
        seed.draw = functools.partial(sample, n, dict(distributions), method)
    with ignoring("The balance properties"):
        points = engines[method.lower()](
            len(quantiles), np.random.default_rng(operator.index(seed))
        )
    points = np.clip(points, 2.0**-53, None)  # the quantile of 0 may be infinite
    columns = {name: f(points[:, i]) for i, (name, f) in enumerate(quantiles.items())}
    for name, values in columns.items():
        if np.isnan(values).any():
            raise ValueError(f"the distribution of {name!r} gives NaN; check its parameters")
    return xr.Dataset({k: ("member", v) for k, v in columns.items()}, attrs={"sweep_seed": seed})


def _quantile(name: str, distribution: Any) -> Callable[[np.ndarray], np.ndarray]:
    if function := getattr(distribution, "ppf", None) or getattr(distribution, "icdf", None):
        return function
    ends = real_array(distribution, f"the range of {name!r}")
    if ends.shape != (2,) or ends[0] > ends[1]:
        raise ValueError(f"{name!r} needs a distribution or (low, high), not {distribution!r}")
    return lambda u: ends[0] + (ends[1] - ends[0]) * u


def redrawn(sweep: Any, seed: int | None) -> Any:
    """If a sweep has a sample with a drawn seed, the same sweep with that sample from ``seed``."""
    drawn = getattr(sweep, "attrs", {}).get("sweep_seed")
    if seed is None or not isinstance(drawn, _DrawnSeed) or not hasattr(sweep, "data_vars"):
        return sweep
    sweep, first, second = sweep.copy(), drawn.draw(int(drawn)), drawn.draw(seed)
    for name, variable in sweep.variables.items():
        # One that the user has changed stays, and so the store refuses the sweep.
        if name in first and name not in sweep.xindexes and np.array_equal(variable, first[name]):
            new = variable.copy(data=second[name].values)
            variable.data = (new.chunk(variable.chunksizes) if variable.chunks else new).data
    return sweep.assign_attrs(sweep_seed=seed)
