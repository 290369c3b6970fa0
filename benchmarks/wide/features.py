"""Each feature, as something that can be added to any model."""

import functools
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Call:
    """A problem, and the options of `dk.solve`, or with a `loss` those of `dk.gradient`."""

    problem: object
    options: dict = field(default_factory=dict)

    def solve(self, model, members, **more):
        import daskode as dk

        function = dk.gradient if "loss" in self.options else dk.solve
        return function(
            self.problem, dk.grid(**{model.swept: model.values(members)}), **self.options, **more
        )


@functools.cache
def _survey(model):
    """The range of the first state."""
    import daskode as dk

    reduce = {"low": ("first", "min"), "high": ("first", "max")}
    problem = _ode(model, observe={"first": lambda t, y: y[0]})
    found = dk.solve(problem, dk.grid(**{model.swept: model.values(4)}), reduce=reduce)
    return float(found.low.min()), float(found.high.max())


def _ode(model, fun=None, **extras):
    import daskode as dk

    params = {model.swept: float(np.mean(model.bounds))}
    return dk.ODEProblem(fun or model.fun, (0, model.t_end), list(model.y0), params, **extras)


def _times(model, count):
    return np.linspace(0, model.t_end, count)


def _level(model):
    return float(np.mean(_survey(model)))


def _event(model, condition):
    import daskode as dk

    return Call(_ode(model, events=[dk.Event(condition)]))


def _linear_event(model):
    level = _level(model)
    return _event(model, lambda t, y: y[0] - level)


def _curved_event(model):
    level = _level(model)
    return _event(model, lambda t, y: y[0] ** 2 + 0.01 * y[-1] ** 2 - level**2)


def _doses(model):
    import daskode as dk

    event = dk.Event.at(_times(model, 12)[1:-1], lambda t, y: y * 1.01, keep=0)
    return Call(_ode(model, events=[event]))


def _table(model, on_time):
    """The swept parameter varies by 1% along a smooth curve of 50 knots."""
    import xarray as xr

    import daskode as dk

    knots = _times(model, 50) if on_time else np.linspace(*_survey(model), 50)
    data = xr.DataArray(1 + 0.01 * np.sin(np.linspace(0, 3, 50)), {"x": knots})
    table, fun, swept = dk.Table(data, outside="clamp"), model.fun, model.swept

    def varied(t, y, **params):
        return fun(t, y, params[swept] * table(t if on_time else y[0]))

    return Call(_ode(model, varied))


def _sde(model, **options):
    import daskode as dk

    if model.stiff:  # Euler and Maruyama's steps would not be stable.
        return None
    params = {model.swept: float(np.mean(model.bounds))}
    problem = dk.SDEProblem(
        model.fun, lambda t, y, **params: 1e-3 * y, (0, model.t_end), list(model.y0), params
    )
    return Call(
        problem,
        {
            "method": "em",
            "dt": model.t_end / (400 if len(model.y0) == 1 else 4000),
            "seed": 1,
            **options,
        },
    )


def _over_time(model, *hows):
    problem = _ode(model, observe={"first": lambda t, y: y[0]})
    return Call(problem, {"reduce": {how: ("first", how) for how in hows}, "save": []})


def _plain(**options):
    return lambda model: Call(_ode(model), options)


def _mean_across(model):
    reduce = {"across": ("y", "mean", [model.swept])}
    return Call(_ode(model), {"t_eval": _times(model, 101), "reduce": reduce})


def _gradient(model):
    return Call(_ode(model), {"loss": lambda t, y: y[0] ** 2, "wrt": [model.swept]})


def _own_method(model):
    return Call(_ode(model), {"method": "rodas5p" if model.stiff else "tsit5"})


# The first is the yardstick. All others leave the method at "auto", unless they are about it.
FEATURES = {
    "named method": _own_method,
    "`auto`": _plain(),
    "float32": _plain(dtype="float32", rtol=1e-5),
    "rodas5p": _plain(method="rodas5p"),
    "101 outputs": lambda model: Call(_ode(model), {"t_eval": _times(model, 101)}),
    "linear event": _linear_event,
    "curved event": _curved_event,
    "10 doses": _doses,
    "table of time": functools.partial(_table, on_time=True),
    "table of state": functools.partial(_table, on_time=False),
    "SDE": _sde,
    "SDE, 78 outputs": lambda model: _sde(model, t_eval=_times(model, 78)),
    "max": lambda model: _over_time(model, "max"),
    "mean and std": lambda model: _over_time(model, "mean", "std"),
    "mean across": _mean_across,
    "sensitivity": lambda model: Call(_ode(model), {"sensitivities": [model.swept]}),
    "gradient": _gradient,
    "Numba form": _plain(form="numba", max_step=np.inf),
    "array form": _plain(form="array", max_step=np.inf),
    "Python form": _plain(form="python", max_step=np.inf),
}
