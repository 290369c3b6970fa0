"""Infinite, zero and missing parameters give Python's result or a failure, never another one."""

import dataclasses
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

import daskode as dk

INF, NAN = math.inf, math.nan


def area(u, params=None):
    return dk.ODEProblem(lambda t, y, c=1.0: [u(t, c)], (0, 1), {"x": 0}, params)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("start", [0, 0.5])
def test_an_infinite_period_doses_once(start, dtype):
    problem = area(lambda t, c: 1 if (t - start) % c < 0.25 else 0)
    found = dk.Solver(problem, ["c"], dtype=dtype)(c=[0.5, INF])
    assert_allclose(found["x"], [0.5, 0.25], rtol=1e-5)
    assert_allclose(dk.solve(problem, dk.grid(c=[INF]), form="kernel").x, 0.25)


def test_a_fixed_infinite_period_and_its_derivative():
    problem = area(lambda t, c: 1 if t % c < 0.25 else 0, {"c": INF})
    assert_allclose(dk.solve(problem, form="kernel").x, 0.25)
    ds = dk.solve(problem, dk.grid(c=[0.9, INF]), sensitivities=["c"])
    assert_allclose(ds.x_sens[:, 0], [-1, 0], atol=1e-9)


def test_divisions_by_infinity_are_pythons():
    def divisions(t, y, a, b):
        parts = [a // b, a % b, *divmod(a, b), *np.divmod(a, b), np.mod(a, b), np.fmod(a, b)]
        return np.clip([*parts, math.fmod(a, b), math.remainder(a, b)], -99, 99)

    problem = dk.ODEProblem(lambda t, y: -y, (0, 1), [1], observe={"z": divisions})
    a, b = [-2.5, 0.0, 2.5], [INF, -INF, 2.0, -0.1]
    found = dk.solve(problem, dk.grid(a=a, b=b), form="kernel").z
    assert_allclose(found, [[divisions(0, 0, x, y) for y in b] for x in a], atol=1e-12)


@pytest.mark.parametrize("u", [lambda t, c: t % c < 0.25, lambda t, c: min(1, t // c)])
def test_a_period_of_zero_fails_the_member(u):
    with pytest.warns(dk.SolveWarning):
        ds = dk.solve(area(u), dk.grid(c=[0, 0.5]), form="kernel")
    assert ds.status.values.tolist() == [dk.Status.NOT_FINITE, 0]
    assert_allclose(ds.x[1], 0.5)


@pytest.mark.parametrize(
    "u",
    [
        lambda t, c: 1 if c > 0 and t % c < 0.25 else 0,
        lambda t, c: np.where(c > 0, np.mod(t, c) < 0.25, 0),
        lambda t, c: (c > 0) & (np.mod(t, c) < 0.25),
        lambda t, c: np.nan_to_num(np.mod(t, c), nan=1) < 0.25,
    ],
)
def test_a_period_of_zero_may_be_guarded_against(u):
    assert_allclose(dk.solve(area(u), dk.grid(c=[0, 0.5]), form="kernel").x, [0, 0.5])


@dataclasses.dataclass
class Limits:
    end: float


@pytest.mark.parametrize(
    "u, c, name",
    [
        (lambda t, c: 1 if t < c else 0, NAN, "c"),
        (lambda t, c: 1 if c > 0 else 0, NAN, "c"),
        (lambda t, c: np.where(t - 2 * c > 0, 1, 0), NAN, "c"),
        (lambda t, c: min(t, c), NAN, "c"),
        (lambda t, c: t < c[1], np.array([NAN, NAN]), r"c\[1\]"),
        (lambda t, c: t < c["end"], {"end": NAN}, r"c\['end'\]"),
        (lambda t, c: t < c.end, Limits(NAN), "c.end"),
    ],
)
@pytest.mark.parametrize("form", ["auto", "python"])
def test_a_compared_nan_is_refused(u, c, name, form):
    with pytest.raises(ValueError, match=f"{name}. is NaN"):
        dk.solve(area(u, {"c": c}), form=form)


@pytest.mark.parametrize(
    "u",
    [
        lambda t, c: 1,
        lambda t, c: 1 if math.isnan(c) or t < c else 0,
        lambda t, c: 1 if c != c else t < c,
        lambda t, c: np.where(np.isfinite(c), t < c, 1),
        lambda t, c: t < np.nan_to_num(c, nan=2),
        lambda t, c: np.fmin(1, c),
        lambda t, c: np.fmin(c, 2 * t),
    ],
)
def test_a_nan_that_is_unused_or_tested_is_fine(u):
    assert_allclose(dk.solve(area(u, {"c": NAN}), form="kernel").x, 1)


def test_a_nan_that_is_swept_over_is_fine():
    problem = area(lambda t, c: t < c, {"c": NAN})
    assert_allclose(dk.solve(problem, dk.grid(c=[0.5])).x, 0.5)


def test_params_are_spelled_as_python_spells_arguments():
    problem = dk.ODEProblem(lambda t, y, μ: [μ], (0, 1), {"x": 0}, {"\N{MICRO SIGN}": 2})
    assert_allclose(dk.solve(problem).x, 2)


@pytest.mark.parametrize("fun", [lambda t, y, k=1: -y, lambda t, y, **k: -y])
@pytest.mark.parametrize("name", ["t", "y"])
def test_a_parameter_cannot_be_named_as_the_time_or_the_state(fun, name):
    with pytest.raises(ValueError, match="its time or its state"):
        dk.solve(dk.ODEProblem(fun, (0, 1), [1], {name: 2}))


def test_the_name_state_is_taken_only_where_it_is_a_dimension(tmp_path):
    problem = dk.ODEProblem(lambda t, y: [1], (0, 1), {"state": 0})
    assert_allclose(dk.solve(problem, store=tmp_path / "run.zarr")["state"], 1)
    with pytest.raises(ValueError, match="'state' is already taken"):
        dk.ODEProblem(lambda t, y: -y, (0, 1), [1], observe={"state": lambda t, y: y})
