"""Tight solutions for a model's probes, kept on disk."""

import hashlib
import importlib.util

import numpy as np

from . import OUT
from .formulas import formulas, in_place_function, scalar_function


def reference(model):
    extended = not model.stiff and len(model.y0) <= 50 and importlib.util.find_spec("heyoka")
    solve = _taylor if extended else _lsoda if model.stiff else _dop853
    solve = solve if model.falling is None else _with_events
    values = model.values(model.probes)
    key = repr((solve.__name__, formulas(model), list(model.y0), model.t_end, list(values)))
    path = OUT / "cache" / f"{model.name}-{hashlib.sha256(key.encode()).hexdigest()[:12]}.npy"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        np.save(path, np.array(list(solve(model, values)), dtype=float))
    return np.load(path)


def _taylor(model, values):
    """In extended precision, so that errors near 1e-13 can be told apart."""
    import heyoka as hy

    real = np.longdouble
    y = [hy.expression(f"y{i}") for i in range(len(model.y0))]
    system = list(zip(y, scalar_function(model, hy)(hy.time, hy.par[0], *y), strict=True))
    taylor = hy.taylor_adaptive(system, np.array(model.y0, real), fp_type=real, compact_mode=True)
    for value in values:
        taylor.time, taylor.state[:], taylor.pars[0] = real(0), model.y0, value
        if taylor.propagate_until(real(model.t_end))[0] != hy.taylor_outcome.time_limit:
            raise RuntimeError(f"no reference for {model.name} at {value}")
        yield taylor.state.copy()


def _dop853(model, values):
    from scipy.integrate import solve_ivp

    tight = {"rtol": 3e-14, "atol": 3e-14 * model.floor}
    for value in values:
        result = solve_ivp(model.fun, (0, model.t_end), model.y0, "DOP853", args=(value,), **tight)
        if not result.success:
            raise RuntimeError(f"no reference for {model.name} at {value}: {result.message}")
        yield result.y[:, -1]


def _with_events(model, values):
    from scipy.integrate import solve_ivp

    def event(t, y, p):
        return y[model.falling]

    event.terminal, event.direction = True, -1
    options = {"rtol": 1e-13, "atol": 1e-13, "events": event, "max_step": model.t_end / 200}
    for value in values:
        t, y = 0, model.y0
        while t < model.t_end:
            result = solve_ivp(model.fun, (t, model.t_end), y, "DOP853", args=(value,), **options)
            t, y = result.t[-1], result.y[:, -1]
            if not model.action:
                break
            y = model.action(t, y, value) if result.status else y
        yield y


def _lsoda(model, values):
    import numba
    from scipy.integrate import odeint

    fill = numba.njit(in_place_function(model))

    def fun(y, t, p):
        dy = np.empty_like(y)
        fill(t, y, dy, (p,))
        return dy

    def jacobian(y, t, p):
        """By complex steps, which are exact to rounding."""
        return np.array([fun(z, t, p).imag * 1e100 for z in y + 1e-100j * np.eye(len(y))]).T

    options = {"rtol": 1e-13, "atol": 1e-13 * model.floor, "mxstep": 10**5, "full_output": True}
    for value in values:
        states, info = odeint(fun, model.y0, [0, model.t_end], (value,), jacobian, **options)
        if info["tcur"][-1] < model.t_end:
            raise RuntimeError(f"no reference for {model.name} at {value}: {info['message']}")
        yield states[-1]
