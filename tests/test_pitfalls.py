"""Small problems that break solvers. The answers are closed forms."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import daskode as dk

from .models import BLOW_UP, decay


def decaying(t_span, y0=1.0):
    return dk.ODEProblem(decay, t_span, {"x": y0})


@pytest.mark.parametrize("dt", [0.01, None])
def test_float32_clock_far_from_zero(dt, device):
    times = 2**20 + np.array([0.25, 0.3, 1])
    ds = dk.solve(decaying((2**20, 2**20 + 1)), dt=dt, t_eval=times, dtype="float32", device=device)
    assert ds.x.dtype == np.float32
    assert_allclose(ds.x, np.exp(2**20 - times), rtol=2e-6)


def test_float32_clock_over_a_million_steps(device):
    problem = dk.ODEProblem(lambda t, y: np.cos(t) - y, (0, 1000), {"x": 0.5})
    ds = dk.solve(problem, dt=0.001, method="rk4", dtype="float32", device=device)
    assert (ds.n_steps, ds.t_final) == (10**6, 1000)
    assert_allclose(ds.x, (np.cos(1000) + np.sin(1000)) / 2, atol=1e-4)


@pytest.mark.parametrize(
    "options", [{"dt": 0.01}, {"max_step": 0.01}, {"max_step": 0.01, "method": "rodas4"}]
)
def test_float32_keeps_increments_below_its_resolution(options, device):
    problem = dk.ODEProblem(lambda t, y: 1e-5, (0, 1000), {"x": 100})
    assert_allclose(
        dk.solve(problem, dtype="float32", device=device, **options).x, 100.01, rtol=2e-7
    )


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    ("end", "options", "steps"),
    [
        (0.3, {"dt": 0.1}, 3),
        (1, {"dt": 0.3}, 4),
        (0.3, {"dt": 0.1, "t_eval": 0.1 * np.arange(4)}, 3),
        (0.3, {"t_eval": 0.1 * np.arange(4)}, None),
        (1, {"first_step": 5}, None),
        (0.3, {"dt": 7}, 1),
    ],
)
def test_end_points(end, options, steps, dtype, device):
    ds = dk.solve(decaying((0, end)), dtype=dtype, device=device, **options)
    times = options.get("t_eval", end)
    assert_allclose(ds.x, np.exp(-times), rtol=2e-6)
    assert ds.t_final == np.dtype(dtype).type(end)
    assert ds.n_steps == (steps or ds.n_steps)
    if "t_eval" in options:
        assert (ds.t == times).all()


@pytest.mark.parametrize("sqrt", [np.sqrt, math.sqrt])
@pytest.mark.parametrize("method", ["auto", "vern9"])
def test_nan_in_a_trial_step(sqrt, method, device):
    problem = dk.ODEProblem(lambda t, y: -sqrt(y[0]), (0, 1.9), {"x": 1})
    ds = dk.solve(problem, first_step=1.9, method=method, device=device)
    assert_allclose(ds.x, 0.0025, rtol=1e-4)


def test_zero_over_zero_at_the_first_call(device):
    problem = dk.ODEProblem(lambda t, y: y / (1 - np.exp(-y)), (0, 1), {"x": 1})
    with pytest.warns(dk.SolveWarning, match=r"1 of 2 members failed \(1 not_finite\).*x_init=0"):
        ds = dk.solve(problem, dk.grid(x_init=[0, 1]), t_eval=[0, 1], device=device)
    assert ds.status.values.tolist() == [dk.Status.NOT_FINITE, 0]
    assert (ds.n_steps[0], ds.t_final[0], ds.x[0, 0]) == (0, 0, 0)
    assert np.isnan(ds.x[0, 1])
    assert (
        ds.x[1, 1] == dk.solve(problem, dk.grid(x_init=[1]), t_eval=[0, 1], device=device).x[0, 1]
    )


@pytest.mark.parametrize("dt", [None, 0.1])
def test_empty_span(dt, device):
    ds = dk.solve(decaying((2, 2), 3), t_eval=[2], dt=dt, device=device)
    assert (ds.x.item(), ds.status, ds.n_steps, ds.t_final) == (3, 0, 0, 2)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_blow_up_in_a_batch(dtype, device):
    with pytest.warns(dk.SolveWarning, match="1 of 4"):
        ds = dk.solve(BLOW_UP, dk.grid(a=[-1, 0.25, 0.4, 1]), dtype=dtype, device=device)
    assert_allclose(ds.x, [1 / 3, 2, 5, np.nan], rtol=1e-5)
    assert (ds.status < 0).values.tolist() == [False, False, False, True]
    assert_allclose(ds.t_final, [2, 2, 2, 1], rtol=1e-5)


def test_a_fixed_step_that_fails_ends_the_member(device):
    with pytest.warns(dk.SolveWarning, match="1 not_finite"):
        ds = dk.solve(BLOW_UP, dk.grid(a=[0.25, 1]), dt=0.01, t_eval=[0.5, 2], device=device)
    assert_allclose(ds.x, [[8 / 7, 2], [2, np.nan]], rtol=1e-7)
    assert 0.95 < ds.t_final[1] < 1.1


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_wall_of_nan_fails_quickly(dtype, device):
    problem = dk.ODEProblem(lambda t, y: [1, np.sqrt(1001 - y[0])], (0, 2), [1000, 0])
    with pytest.warns(dk.SolveWarning):
        ds = dk.solve(problem, dtype=dtype, device=device)
    assert ds.status == dk.Status.NOT_FINITE
    assert ds.n_steps < 1000
    assert_allclose(ds.t_final, 1, rtol=2e-3)


@pytest.mark.parametrize(
    ("fun", "y0", "expected"),
    [
        (decay, [1e-12], 6.737947e-15),
        (lambda t, y: [-y[0], 0], [1e-12, -65], 6.737947e-15),
        (lambda t, y: 1e-12 - y, [0], 9.932621e-13),
        (lambda t, y: 1e-12 * np.sin(t) - y, [0], 5e-13 * (np.sin(5) - np.cos(5) + np.exp(-5))),
        (lambda t, y: 1e-12 * (t > 1) - y, [0], 1e-12 * (1 - np.exp(-4))),
        (lambda t, y: [-y[0], 0], [1e-12j, -65], 6.737947e-15j),
    ],
)
def test_small_units(fun, y0, expected, device):
    ds = dk.solve(dk.ODEProblem(fun, (0, 5), y0), device=device)
    assert_allclose(ds.y[0], expected, rtol=1e-5)


def pulse(t, y):
    u = 100 if 50 <= t < 50.01 else 0
    return -0.1 * y + u


def test_short_pulse(device):
    ds = dk.solve(dk.ODEProblem(pulse, (0, 60), {"x": 0}), device=device)
    assert_allclose(ds.x, 0.3680634422206, rtol=1e-6)


RATE = 1.0


def reads_a_global(t, y):
    return -RATE * y


def test_stale_constant(device, monkeypatch):
    problem = dk.ODEProblem(reads_a_global, (0, 1), {"x": 1})
    lazy = dk.solve(problem, device=device, chunks="auto")
    monkeypatch.setitem(globals(), "RATE", 2.0)
    assert_allclose(dk.solve(problem, device=device).x, np.exp(-2), rtol=1e-6)
    assert_allclose(lazy.x, np.exp(-1), rtol=1e-6)
