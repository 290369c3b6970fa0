"""Each method against mathematics and published values."""

import numpy as np
import pytest
import xarray as xr
from scipy.integrate import solve_ivp

import daskode as dk

from .models import LORENZ, lorenz, manufactured, manufactured_solution
from .testset import published

# The order, that of the interpolant, and a step at which the error is asymptotic but not yet
# rounding.
ORDERS = {
    "bs3": (3, 3, 1 / 32),
    "rk4": (4, 3, 1 / 32),
    "dopri5": (5, 4, 1 / 32),
    "tsit5": (5, 4, 1 / 32),
    "vern7": (7, 6, 1 / 8),
    "vern9": (9, 9, 1 / 4),
    "rosenbrock23": (2, 2, 1 / 64),
    "rodas4": (4, 3, 1 / 32),
    "rodas5p": (5, 4, 1 / 32),
    "kvaerno3": (3, 3, 1 / 64),
    "kvaerno5": (5, 3, 1 / 32),
}
ADAPTIVE = [name for name in ORDERS if name != "rk4"]


def measured_order(error, step):
    return np.log2(error(step) / error(step / 2))


@pytest.mark.parametrize("method", ORDERS)
def test_order(method, device):
    order, dense_order, step = ORDERS[method]

    def error(span, times, dt):
        problem = dk.ODEProblem(manufactured, span, manufactured_solution(span[0]))
        ds = dk.solve(problem, method=method, dt=dt, t_eval=times, device=device)
        return np.abs(ds.y.values - manufactured_solution(times).T).max()

    def at_steps(dt):
        return error((0, 2), np.array([0.5, 1, 1.5, 2]), dt)

    def within_one_step(dt):
        return error((1, 1 + dt), 1 + dt * np.linspace(0.1, 0.9, 5), dt)

    found = measured_order(at_steps, step), measured_order(within_one_step, step) - 1
    print(f"{method}: order {found[0]:.2f}, interpolant {found[1]:.2f}")
    # Methods with a small leading error term exceed their order until rounding takes over.
    assert found[0] > order - 0.3 and found[1] > dense_order - 0.3


@pytest.mark.parametrize("method", ADAPTIVE)
def test_error_follows_the_tolerance(method, device):
    times = np.linspace(0, 2, 41)
    problem = dk.ODEProblem(manufactured, (0, 2), manufactured_solution(0))
    for rtol in (1e-4, 1e-7, 1e-10):
        ds = dk.solve(problem, method=method, rtol=rtol, t_eval=times, device=device)
        truth, bound = manufactured_solution(times), 10 * rtol
        if method == "rosenbrock23":  # it keeps the result whose error it estimates
            bound = rtol ** (2 / 3)
        if method == "bs3":  # this pair underestimates its error, in SciPy's hands too
            peer = solve_ivp(manufactured, (0, 2), truth[:, 0], "RK23", times, rtol=rtol, atol=0)
            bound = np.abs(peer.y - truth).max()
        assert np.abs(ds.y.values - truth.T).max() < bound


@pytest.mark.parametrize("method", ["tsit5", "vern9"])
def test_pleiades_matches_its_published_value(method, device):
    problem, end = published("plei")
    ds = dk.solve(problem, method=method, rtol=1e-13, atol=1e-13, device=device)
    np.testing.assert_allclose(ds.y, end, rtol=2e-9)


@pytest.mark.parametrize("unit", [1e-15, 1e12])
def test_no_unit_of_time_is_built_in(unit):
    def scaled(t, y):
        return np.array(lorenz(t, y)) / unit

    plain = dk.solve(LORENZ, method="tsit5")
    ds = dk.solve(dk.ODEProblem(scaled, (0, unit), LORENZ.y0), method="tsit5")
    assert abs(ds.n_steps - plain.n_steps) <= 1
    xr.testing.assert_allclose(ds.x, plain.x, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "method"),
    [
        ("RK45", "dopri5"),
        ("RK23", "bs3"),
        ("DOP853", "vern9"),
        ("Tsit5", "tsit5"),
        ("Radau", "rodas5p"),
    ],
)
def test_names_of_methods(name, method):
    assert dk.solve(LORENZ, method=name).attrs["method"] == method
