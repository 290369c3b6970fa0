"""No pulse is skipped. Each model is y' = u(t), so its result is the area under u."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import daskode as dk

TABLE = np.zeros(100)
TABLE[63] = 7
DOSES = np.arange(0.5, 99, 1.5)


def dosing(t):
    for dose in DOSES:
        if dose <= t < dose + 0.001:
            return 1000.0
    return 0.0


def sine_area(level, width):
    """How long sin(w t) exceeds a level in each period, times w."""
    return width * (math.pi - 2 * math.asin(level))


PULSES = {
    "chained": (lambda t: 50 <= t < 50.01, 0.01),
    "periodic": (lambda t: t % 24 < 0.01, 0.05),
    "fmod": (lambda t: math.fmod(t + 1, 24) > 23.99, 0.04),
    "sawtooth": (lambda t: t % 0.1, 5),
    "heaviside": (lambda t: np.heaviside(t - 70, 1) - np.heaviside(t - 70.001, 1), 0.001),
    "table": (lambda t: TABLE[int(t)], 7),
    "rounded": (lambda t: round(t * 10) == 777, 0.1),
    "triangle": (lambda t: max(0, 1 - abs(t - 33) / 0.01), 0.01),
    "interpolated": (lambda t: np.interp(t, [0, 40, 40.01, 40.02, 100], [0, 0, 1, 0, 0]), 0.01),
    "loop": (dosing, len(DOSES)),
    "sine": (lambda t: np.sin(0.2 * math.pi * t) > 0.99999, sine_area(0.99999, 50 / math.pi)),
    "parabola": (lambda t: (t - 81) ** 2 < 1e-6, 0.002),
    "gaussian": (lambda t: np.exp(-((t - 12) ** 2) / 1e-4) > 0.5, 0.02 * math.log(2) ** 0.5),
    "nested": (lambda t: t > 60 and np.sqrt(t - 60) % 3 > 2.999, 18e-3 - 2e-6),
    "stairs": (lambda t: math.floor(t**2 / 2500), 300 - 50 * (1 + 2**0.5 + 3**0.5)),
}


@pytest.mark.parametrize("name", PULSES)
def test_pulses(name, device):
    u, area = PULSES[name]
    problem = dk.ODEProblem(lambda t, y: 1.0 * u(t), (0, 100), {"x": 0})
    ds = dk.solve(problem, dk.grid(t_start=[0, 100], t_end=[0, 100]), device=device)
    assert_allclose(ds.x, [[0, area], [-area, 0]], rtol=1e-7)
    assert ds.n_steps.max() < 1100


@pytest.mark.parametrize("options", [{}, {"dt": 7}, {"dtype": "float32"}])
def test_swept_switch_times(options, device):
    def fun(t, y, on, w):
        return [on <= t < on + 0.125, math.cos(w * t) < -0.5]

    ds = dk.solve(
        dk.ODEProblem(fun, (0, 60), [0, 0]),
        dk.grid(on=[-5, -0.0625, 0, 31.25, 59.9375, np.inf], w=[0, math.pi, -math.pi / 3]),
        device=device,
        **options,
    )
    assert_allclose(ds.y[:, 0, 0], [0, 0.0625, 0.125, 0.125, 0.0625, 0], rtol=1e-6)
    assert_allclose(ds.y[0, :, 1], [0, 20, 20], rtol=1e-5)


def test_a_guard_on_time_still_guards():
    def lane_emden(t, y):
        return [y[1], -y[0] - 2 / t * y[1] if t > 0 else -1 / 3]

    ds = dk.solve(dk.ODEProblem(lane_emden, (0, 2), [1, 0]))
    assert_allclose(ds.y[0], np.sin(2) / 2, rtol=1e-5)


def test_a_condition_without_bounds_asks_for_max_step():
    problem = dk.ODEProblem(lambda t, y: 1.0 * (math.gamma(t) < 1), (0.5, 3), {"x": 0})
    with pytest.raises(dk.ModelError, match="max_step"):
        dk.solve(problem)
    assert_allclose(dk.solve(problem, max_step=0.1, rtol=1e-9).x, 1, rtol=1e-6)
