"""Large models become loops or are refused early, and the Numba form wastes no memory."""

import numpy as np
import pytest
import scipy.interpolate
import scipy.linalg
import xarray as xr
from numpy.testing import assert_allclose

import daskode as dk
from daskode.problem import build, table
from daskode.problem.inputs import Inputs
from daskode.problem.tangents import Request
from daskode.trace import symbols

MATRIX = np.random.default_rng(0).normal(size=(30, 30)) / 10
MATRIX[0, :3] = 0, 1, -1


def model_of(problem, form="kernel"):
    return build.Builder(problem).build(Inputs(("g",), "f"), None, form, None, (), Request())


def test_a_trace_stops_at_the_budget(monkeypatch):
    def long(t, y, g=1.0):
        x = y[0]
        for _ in range(1000):
            x = x * g + 0.001
        return [x]

    monkeypatch.setattr(symbols, "MAX_OPERATIONS", 100)
    with pytest.raises(dk.ModelError, match="at most 100 operations") as caught:
        model_of(dk.ODEProblem(long, (0, 1), [1]))
    assert "x * g" in caught.value.location


def test_the_budget_binds_kernels_only():
    def wide(t, y, g=1.0):
        return g * np.sin(y[:, None] - y + t).mean(axis=1)

    assert model_of(dk.ODEProblem(wide, (0, 1), np.arange(500)), "python").form == "python"


@pytest.mark.parametrize(
    "fun",
    [
        lambda t, y, g=1.0: (g * MATRIX) @ y,
        lambda t, y, g=1.0: g * np.sum(MATRIX * y, axis=1),
        lambda t, y, g=1.0: (y[:, None] * MATRIX.T).sum(0) * g,
    ],
)
def test_scaled_dense_products_are_loops(fun):
    problem = dk.ODEProblem(fun, (0, 1), np.ones(30))
    assert len(model_of(problem).rhs.code) < 200
    found = dk.solve(problem, dk.grid(g=[0.5]), rtol=1e-9, atol=1e-9).y[0]
    assert_allclose(found, scipy.linalg.expm(0.5 * MATRIX).sum(1), rtol=1e-6)


@pytest.mark.parametrize("form", ["auto", "array"])
def test_too_much_noise_is_refused_before_a_trace(form, monkeypatch):
    monkeypatch.setattr(build, "Tracer", None)
    matrix = np.ones((400, 400))
    problem = dk.SDEProblem(lambda t, y: -y, lambda t, y: matrix, (0, 1), np.ones(400))
    with pytest.raises(dk.ModelError, match="160,000 entries"):
        dk.solve(problem, dt=0.1, form=form)


@pytest.mark.parametrize("outside, ends", [("nan", "not-a-knot"), ("wrap", "periodic")])
@pytest.mark.parametrize("count", [601, 602, 1000])
def test_a_spline_fitted_in_blocks_is_the_whole_one(outside, ends, count, monkeypatch):
    monkeypatch.setattr(table, "_BLOCK", 200)
    random = np.random.default_rng(0)
    knots, values = np.cumsum(0.01 + random.random(count)), random.random(count)
    values[-1] = values[0]
    look_up = dk.Table(xr.DataArray(values, {"x": knots}), "cubic", outside=outside)
    x = np.linspace(knots[0], knots[-1], 20_000)[:-1]
    expected = scipy.interpolate.CubicSpline(knots, values, bc_type=ends)(x)
    assert_allclose(look_up(x), expected, atol=1e-9)


def early_return(t, y, g=1.0):
    if y[0] < 0:
        return (0, 0)
    return np.array([g, 2])


def built_up(t, y, g=1.0):
    if y[0] < 0:
        return [0.0, 0.0]
    slopes = [g]
    slopes.append(2.0)
    return slopes


def overwrites(t, y, g=1.0):
    y[0], y[1] = g, 2
    return y


@pytest.mark.parametrize("fun", [early_return, built_up, overwrites])
def test_numba_takes_results_of_any_kind(fun):
    ds = dk.solve(dk.ODEProblem(fun, (0, 1), [0, 0]), dk.grid(g=[1.0, 3]), form="numba")
    assert_allclose(ds.y, [[1, 2], [3, 2]])


@pytest.mark.parametrize("kind", [list, np.array])
def test_numba_fails_a_member_whose_result_is_short(kind):
    def short(t, y):
        return kind([1.0, 1.0]) if y[0] < 5 else kind([1.0])

    with pytest.warns(dk.SolveWarning):
        assert dk.solve(dk.ODEProblem(short, (0, 9), [0, 0]), form="numba").status < 0


def test_numba_takes_a_nested_list():
    problem = dk.SDEProblem(
        lambda t, y: [-y[0], 0], lambda t, y: [[0.1, 0.2], [0.0, y[0]]], (0, 1), [1, 1]
    )
    found, expected = (dk.solve(problem, dt=0.1, seed=1, form=x).y for x in ("numba", "kernel"))
    assert_allclose(found, expected)


def test_numba_allocates_nothing_for_a_returned_list():
    problem = dk.ODEProblem(lambda t, y, g=1.0: [g * y[1], 1], (0, 1), [0, 0])
    entry = model_of(problem, "numba").externals.jitted().entries[0]
    assert "NRT_MemInfo_new_varsize" not in entry.inspect_llvm()
