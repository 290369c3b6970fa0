"""The cheaper formulas of a right side: how near they come, and where they must not be used."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import solve_ivp

import daskode as dk
from daskode import ir
from daskode.ir import Function, interpreter
from daskode.ir.shortcuts import quick_math, reciprocals

AWKWARD = np.arange(1, 200.0)  # for some, such as 49, x * (1 / x) is not 1


def evaluate(function, y, p=()):
    return np.array(interpreter.call(function, [[], y, p], {}))


def count(function, op):
    return sum(name == op for name, *_ in function.code)


def test_only_steady_divisors_become_factors():
    _, (x, y), (k,) = ir.params(sizes := (1, 2, 1))
    function = Function.of(sizes, [x / k + y / 3, x / y])
    _, rest = (short := reciprocals(function, of_inputs=True)).split(2)
    assert count(rest, "div") == 1
    points = np.random.default_rng(0).uniform(1, 2, (3, 100))
    assert_allclose(*(evaluate(f, points[:2], points[2:]) for f in (short, function)), rtol=5e-16)


@pytest.mark.parametrize(
    "model",
    [
        lambda t, y, k: y * (y / k - 1),
        lambda t, y, k: y * (-1 + y / k),
        lambda t, y, k: np.sqrt(1 - (y / k) ** 2),
        lambda t, y, k: np.sqrt(1 - 0 * y - y / k),
        lambda t, y, k: np.arccos(y / k),
        lambda t, y, k: y * np.log(y / k),
        lambda t, y, k: np.floor(y / k) - 1,
        lambda t, y, k: np.where(y / k < 1, 1.0, 0.0),
    ],
)
def test_an_exact_equilibrium_stays_one(model):
    problem = dk.ODEProblem(model, (0, 50), {"x": 1})
    found = dk.Solver(problem, ["k", "x_init"])(k=AWKWARD, x_init=AWKWARD)
    assert_array_equal(found["x"], AWKWARD)


def test_float32_divides_by_what_has_no_reciprocal():
    problem = dk.ODEProblem(lambda t, y, k: [-y[0], 1 / (1 + y[0] ** 4 / k**4)], (0, 1), [2e-10, 0])
    found = dk.solve(problem, dk.grid(k=[2e-10]), dtype="float32").y[0, 1]
    assert_allclose(found, np.log((np.e**4 + 1) / 2) / 4, rtol=1e-3)


@pytest.mark.parametrize("exponent", [None, 2.1, -0.3, 7.0, 6.0])
def test_powers_and_their_special_values(exponent):
    _, (x,), (y,) = ir.params(sizes := (1, 1, 1))
    function = Function.of(sizes, [ir.apply("pow", x, y if exponent is None else exponent)])
    assert count(short := quick_math(function, powers=True), "pow") == 0
    assert count(quick_math(function, powers=False), "pow") == 1
    rng = np.random.default_rng(0)
    bases = np.r_[rng.lognormal(0, 2, 50), -rng.lognormal(0, 2, 5), 0, 1, -1, np.inf, np.nan]
    exponents = np.r_[rng.uniform(-4, 4, 20), -3, -2, 0, 1, 2, 3, np.nan]
    bases, exponents = (grid.ravel() for grid in np.meshgrid(bases, exponents))
    assert_allclose(*(evaluate(f, [bases], [exponents]) for f in (short, function)), rtol=1e-14)


@pytest.mark.parametrize("lag", [0, 0.3])
def test_sines_of_differences_share_the_angles(lag):
    _, y, _ = ir.params(sizes := (1, 8, 0))
    rows = [ir.apply(op, a - b - lag) for op in ("sin", "cos") for a in y for b in y]
    function = Function.of(sizes, rows)
    assert count(short := quick_math(function, powers=False), "sin") == 8
    angles = np.random.default_rng(0).uniform(-7, 7, (8, 50))
    assert_allclose(evaluate(short, angles), evaluate(function, angles), atol=2e-15, rtol=0)


def test_a_sine_over_a_small_difference_keeps_its_digits():
    _, y, _ = ir.params(sizes := (1, 5, 0))
    rows = [ir.apply("sin", a - b) / (b - a) for a in y for b in y if a is not b]
    angles = 1 + 1e-13 * np.arange(5.0)[:, None]
    assert_array_equal(evaluate(quick_math(Function.of(sizes, rows), True), angles), -1)


def kuramoto(t, phase, coupling, spread):
    pull = np.sin(phase[None, :] - phase[:, None]).mean(axis=1)
    return 1 + spread * np.linspace(-1, 1, len(phase)) + coupling * pull


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_coupled_oscillators(dtype, device):
    start, options = np.arange(6.0) ** 2, {"dtype": dtype, "device": device}
    problem = dk.ODEProblem(kuramoto, (0, 5), start, {"coupling": 1.0, "spread": 0.5})
    rtol = 1e-10 if dtype == "float64" else 1e-6
    found = dk.solve(problem, rtol=rtol, **options).y
    expected = solve_ivp(kuramoto, (0, 5), start, args=(1, 0.5), rtol=1e-12, atol=1e-12).y[:, -1]
    assert_allclose(found, expected, rtol=50 * rtol)


def test_oscillators_in_step_stay_so_though_they_repel():
    problem = dk.ODEProblem(kuramoto, (0, 100), [0.7] * 6, {"coupling": -5.0, "spread": 0.0})
    assert_allclose(dk.solve(problem).y, 100.7, rtol=1e-14)


def test_a_hill_term_from_zero_with_a_stiff_method():
    def hill(t, y, n):
        return [1 - y[0], y[0] ** n / (0.3**n + y[0] ** n) - y[1]]

    problem, powers = dk.ODEProblem(hill, (0, 3), [0, 0]), [1, 2, 2.5]
    found = dk.solve(problem, dk.grid(n=powers), method="rodas5p", rtol=1e-9).y
    tight = {"rtol": 1e-12, "atol": 1e-14}
    expected = [solve_ivp(hill, (0, 3), [0, 0], args=(n,), **tight).y[:, -1] for n in powers]
    assert_allclose(found, expected, rtol=1e-8)
