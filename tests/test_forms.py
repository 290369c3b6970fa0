"""Models that are called, not traced, go through the same loop."""

import math

import numpy as np
import pytest
import scipy.interpolate
import scipy.optimize
import scipy.special
import xarray as xr
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import daskode as dk

from .models import BLOW_UP, lorenz, lorenz96
from .test_pitfalls import pulse

FORMS = ["numba", "array", "python"]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("options", [{}, {"dt": 0.03, "method": "vern7"}, {"dtype": "float32"}])
def test_same_results_as_the_kernel(form, options):
    observe = {"height": lambda t, y, rho: y[2] - rho}
    problem = dk.ODEProblem(lorenz, (0, 1), {"x": 1, "y": 0, "z": 0}, observe=observe)
    sweep = dk.grid(rho=np.linspace(1, 21, 9), t_end=[0.6, 1], x_init=[2])
    options = options | {"t_eval": np.linspace(0, 1, 7)}
    ds, kernel = (dk.solve(problem, sweep, form=name, **options) for name in (form, "kernel"))
    assert ds.attrs["form"] == form
    if "dtype" in options:
        ds, kernel = ds.drop_vars("n_steps"), kernel.drop_vars("n_steps")
    xr.testing.assert_allclose(ds, kernel, rtol=0, atol=2e-4 if "dtype" in options else 1e-9)


@pytest.mark.parametrize("form", FORMS)
def test_failures_and_complex_states(form):
    with pytest.warns(dk.SolveWarning, match="1 of 3"):
        ds = dk.solve(BLOW_UP, dk.grid(a=[-1, 1, 0.25]), form=form)
    assert_allclose(ds.x, [1 / 3, np.nan, 2], rtol=1e-5)
    ds = dk.solve(dk.ODEProblem(lambda t, y: 1j * y, (0, 1), [1j, 2]), form=form)
    assert_allclose(ds.y, np.exp(1j) * np.array([1j, 2]), rtol=1e-6)


@pytest.mark.parametrize("form", ["numba", "python"])
def test_domain_errors_act_as_nan(form):
    problem = dk.ODEProblem(lambda t, y: -math.sqrt(y[0]), (0, 1.9), {"x": 1})
    assert_allclose(dk.solve(problem, first_step=1.9, form=form).x, 0.0025, rtol=1e-4)


def eccentric_anomaly(mean, e):
    anomaly = mean
    while abs(anomaly - e * math.sin(anomaly) - mean) > 1e-13:
        anomaly -= (anomaly - e * math.sin(anomaly) - mean) / (1 - e * math.cos(anomaly))
    return anomaly


def orbit_radius(t, y, e):
    return [1 - e * math.cos(eccentric_anomaly(t % (2 * math.pi), e))]


def test_auto_falls_back_to_numba_and_names_the_line():
    problem = dk.ODEProblem(orbit_radius, (0, 2 * math.pi), {"x": 0})
    with pytest.warns(dk.SolveWarning, match=r"(?s)test_forms.py.*while abs.*Numba") as caught:
        ds = dk.solve(problem, dk.grid(e=[0.1, 0.5]))
    assert len(caught) == 1 and caught[0].filename == __file__
    assert_allclose(ds.x, 2 * math.pi * (1 + ds.e**2 / 2), rtol=1e-6)
    with pytest.raises(dk.ModelError, match="how often this loop repeats"):
        dk.solve(problem, dk.grid(e=[0.1]), form="kernel")


def pulse_after_a_loop(t, y):
    scale = eccentric_anomaly(t, 0.0 * y[0] + 0.3) * 0 + 1
    return pulse(t, y) * scale


@pytest.mark.filterwarnings("ignore:the model cannot become a kernel")
def test_the_fallback_skips_no_pulse():
    with pytest.raises(dk.ModelError, match=r"(?s)branches on time.*50 <= t.*t_stops.*max_step"):
        dk.solve(dk.ODEProblem(pulse_after_a_loop, (0, 60), {"x": 0}))
    ds = dk.solve(dk.ODEProblem(pulse_after_a_loop, (0, 60), {"x": 0}, t_stops=[50, 50.01]))
    assert_allclose(ds.x, 0.3680634422206, rtol=1e-6)
    assert ds.n_steps < 30


@pytest.mark.parametrize("form", FORMS)
def test_a_form_that_was_chosen_skips_no_pulse(form):
    def fun(t, y):
        return -0.1 * y + 100 * ((50 <= t) & (t < 50.01))

    ds = dk.solve(dk.ODEProblem(fun, (0, 60), {"x": 0}), form=form)
    assert_allclose(ds.x, 0.3680634422206, rtol=1e-6)


def test_python_form_calls_anything():
    def fun(t, y, k):
        return [-scipy.optimize.brentq(lambda x: x**3 - (k * y[0]) ** 3, -9, 9, xtol=1e-14)]

    ds = dk.solve(dk.ODEProblem(fun, (0, 1), {"x": 1}), dk.grid(k=[1, 2]), form="python")
    assert_allclose(ds.x, np.exp(-ds.k), rtol=1e-5)


@pytest.mark.parametrize("n", [16, 2000])
def test_array_form_with_ffts(n):
    x, waves = np.arange(n) * 2 * np.pi / n, np.minimum(np.fft.rfftfreq(n, 1 / n), 4)[:, None]

    def heat(t, u, nu):
        assert t.shape == nu.shape == u.shape[1:] and len(u) == n
        return np.fft.irfft(-nu * waves**2 * np.fft.rfft(u, axis=0), axis=0)

    problem = dk.ODEProblem(heat, (0, 1), np.sin(x) + np.cos(3 * x))
    ds = dk.solve(problem, dk.grid(nu=np.linspace(0.01, 1, 40)), form="array", atol=1e-9)
    nu = ds.nu.values[:, None]
    assert_allclose(ds.y, np.exp(-nu) * np.sin(x) + np.exp(-9 * nu) * np.cos(3 * x), atol=1e-6)
    assert ds.n_steps[0] < ds.n_steps[-1] / 2


@pytest.mark.parametrize("n", [20, 300])
def test_array_form_does_not_depend_on_chunks(n):
    problem = dk.ODEProblem(lorenz96, (0, 0.3), y0 := 4 + np.sin(np.arange(n)))
    sweep = dk.grid(forcing=np.linspace(0, 8, 41))
    ds = dk.solve(problem, sweep, form="array")
    xr.testing.assert_equal(dk.solve(problem, sweep, form="array", chunks=20).compute(), ds)
    truth = solve_ivp(lorenz96, (0, 0.3), y0, "DOP853", rtol=1e-11).y[:, -1]
    assert_allclose(ds.y[-1], truth, atol=1e-4)


def test_array_form_refuses_a_model_that_mixes_members():
    with pytest.raises(dk.ModelError, match="mixes its members.*axis=0"):
        dk.solve(dk.ODEProblem(lambda t, y: -y / y.sum(), (0, 1), [1, 2]), form="array")


@pytest.mark.parametrize("form", FORMS)
def test_random_draws_are_refused(form):
    problem = dk.ODEProblem(lambda t, y: y * np.random.rand(), (0, 1), [1])
    with pytest.raises(dk.ModelError, match="random"):
        dk.solve(problem, form=form)


def test_an_exception_in_the_middle_of_a_solve_surfaces():
    def fun(t, y):
        return {}["key"] if y[0] > 2 else y

    with pytest.raises(KeyError):
        dk.solve(dk.ODEProblem(fun, (0, 1), [1]), form="python")


def with_a_root_search(t, y):
    return [100.0 if 50 <= t < 50.01 else 0, 0 * scipy.optimize.brentq(lambda x: x - y[1], -9, 9)]


def by_counting(t, y):
    n = 0
    while n * 0.01 + 0.01 <= t:
        n += 1
    return [100.0 if n == 5000 else 0, 0]


def by_lookup(t, y):
    return [scipy.interpolate.PPoly([[0, 100, 0]], [61, 50.01, 50, -1])(t), 0]


@pytest.mark.parametrize("fun", [with_a_root_search, by_counting, by_lookup])
def test_a_pulse_that_cannot_be_located_is_asked_for(fun):
    with pytest.raises(dk.ModelError, match="t_stops"):
        dk.solve(dk.ODEProblem(fun, (0, 60), [0, 0]), form="python")
    ds = dk.solve(dk.ODEProblem(fun, (0, 60), [0, 0], t_stops=[50, 50.01]), form="python")
    assert_allclose(ds.y[0], 1, rtol=1e-5)


def test_smooth_functions_of_time_need_no_stops():
    problem = dk.ODEProblem(lambda t, y: -scipy.special.airy(t)[1], (0, 2), {"x": 0})
    ai = scipy.special.airy([0, 2])[0]
    assert_allclose(dk.solve(problem, form="python").x, ai[0] - ai[1], rtol=1e-6)


def test_array_form_finds_a_pulse_that_the_initial_state_hides():
    def fun(t, y, on):
        return [np.where((t >= on) & (t < on + 0.01) & (y[1] > 9), 100 * y[1], 0), 1]

    ds = dk.solve(dk.ODEProblem(fun, (0, 60), [0, 0]), dk.grid(on=[20, 50]), form="array")
    assert_allclose(ds.y[:, 0], [20.005, 50.005], rtol=1e-6)


def test_array_form_keeps_a_model_from_changing_its_inputs():
    def fun(t, y, celsius):
        kelvin = celsius
        kelvin += 273.15
        return -y * celsius / kelvin

    with pytest.raises(ValueError, match="read-only"):
        dk.solve(dk.ODEProblem(fun, (0, 1), [1]), dk.grid(celsius=[20.0, 30]), form="array")
