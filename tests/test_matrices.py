"""Dense products and banded Jacobians, which run as loops."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.linalg import expm
from scipy.optimize import brentq

import daskode as dk
from daskode.algebra.band_lu import Band
from daskode.integrate import linear
from daskode.runtime import cache

from .test_sensitivities import assert_modes_agree

RNG = np.random.default_rng(0)
N = 31  # no multiple of the rows that are summed at once
A, START = RNG.normal(size=(N, N)) / 6, RNG.normal(size=N)
LINEAR = dk.ODEProblem(lambda t, y, k=1.0: k * (A @ y), (0, 1), START)


def recipe_of(problem, **options):
    return dk.Solver(problem, **options)._job.recipe


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_dense_product(dtype, device):
    rtol, k = 1e-10 if dtype == "float64" else 1e-6, np.linspace(0.5, 2, 11)
    found = dk.solve(LINEAR, dk.grid(k=k), rtol=rtol, dtype=dtype, device=device).y
    assert_allclose(found, [expm(x * A) @ START for x in k], atol=30 * rtol, rtol=0)


def test_its_code_is_short_and_ignores_the_weights():
    other = dk.ODEProblem(lambda t, y, k=1.0: k * (A.T @ y), (0, 1), START)
    first, second = (recipe_of(problem).model for problem in (LINEAR, other))
    assert len(first.rhs.code) < 4 * N and first.digest == second.digest
    assert_allclose(dk.solve(other, rtol=1e-10).y, expm(A.T) @ START, atol=1e-8)


@pytest.mark.parametrize("method", ["tsit5", "rodas5p", "kvaerno5"])
def test_its_derivatives(method):
    found = dk.solve(LINEAR, method=method, rtol=1e-9, sensitivities=["k", "y_init[3]"]).y_sens
    assert_allclose(found, np.c_[A @ expm(A) @ START, expm(A)[:, 3]], atol=1e-6)


@pytest.mark.parametrize("method", ["tsit5", "rodas4"])
def test_layers_of_other_shapes_with_rows_left_out(method):
    rng = np.random.default_rng(1)
    inner, outer = rng.normal(size=(40, 20)) / 4, rng.normal(size=(50, 40)) / 6

    def network(t, y, gain=1.0):
        hidden = np.tanh(inner @ np.r_[y, np.sin(gain * y[0] + np.arange(17)), t])
        return (outer @ hidden)[[3, 30]] + (hidden @ outer.T)[[49, 0]] - y

    problem = dk.ODEProblem(network, (0, 2), [1.0, -1.0])
    expected = solve_ivp(network, (0, 2), [1, -1], "DOP853", rtol=1e-12, atol=1e-12).y[:, -1]
    assert_allclose(dk.solve(problem, method=method, rtol=1e-10).y, expected, atol=1e-8)
    wrt = ["gain", "y_init[1]"]
    assert_modes_agree(problem, None, lambda t, y: y[0] * y[1], wrt, method=method)


@pytest.mark.parametrize("form", ["kernel", "array", "python"])
def test_one_row_as_a_condition_and_all_as_an_observable(form):
    def row(t):
        return (A @ expm(t * A) @ START)[2]

    level = (row(0) + row(1)) / 2
    problem = dk.ODEProblem(
        lambda t, y: A @ y,
        (0, 1),
        START,
        events=[dk.Event(lambda t, y: (A @ y)[2] - level, name="hit")],
        observe={"slope": lambda t, y: A @ y},
    )
    ds = dk.solve(problem, rtol=1e-10, form=form, reduce={"gain": ("slope", "integral")})
    assert_allclose(ds.hit_t[0], brentq(lambda t: row(t) - level, 0, 1), rtol=1e-7)
    assert_allclose(ds.gain, ds.y.values - START, atol=1e-8)


def test_a_gradient_reads_no_other_numbers():
    gaps, spoiled = np.array([1, 2, 3, np.nan] * 20), np.r_[A[:5], [A[5] * np.nan], A[6:]]

    def model(t, y, k=1.0):
        first, factor, unused = A @ y, gaps[int(t)], spoiled @ y
        unused[5] = 0
        return 0.1 * k * first * factor + np.tanh(A.T @ y) + 0.1 * unused - y

    problem = dk.ODEProblem(model, (0, 2), START)
    assert np.isfinite(dk.gradient(problem, None, lambda t, y: y[0], ["k"]).grad).all()
    assert_modes_agree(problem, None, lambda t, y: y[0], ["k"])


def test_too_large_a_matrix_is_refused():
    big = np.ones((1001, 1001))
    with pytest.raises(dk.ModelError, match="at most 1,000,000 entries"):
        dk.solve(dk.ODEProblem(lambda t, y: big @ y, (0, 1), big[0]))


def test_a_band_finds_a_narrow_order():
    order = np.random.default_rng(2).permutation(50)
    pattern = [set() for _ in order]
    for a, b in zip(order, order[1:], strict=False):
        pattern[a] |= {a, b}
    assert Band.plan(pattern).reach == 1


@pytest.fixture
def always_banded(monkeypatch, tmp_path):
    monkeypatch.setattr(linear, "_BESIDE_BAND", 0)
    monkeypatch.setattr(cache, "in_memory", cache.Recent(4))
    monkeypatch.setenv("DASKODE_CACHE_DIR", str(tmp_path))


def scrambled_band(reach, n=30):
    """A stable matrix that is not symmetric, with its states in no order."""
    rng, offsets = np.random.default_rng(reach), np.subtract.outer(np.arange(n), np.arange(n))
    matrix = rng.uniform(0, 100, (n, n)) * ((offsets <= reach) & (offsets >= -1))
    matrix -= np.diag(matrix.sum(0) + 1)
    order = rng.permutation(n)
    matrix = matrix[order][:, order]
    rows = [np.flatnonzero(row) for row in matrix]
    return matrix, lambda y: np.array([matrix[i, j] @ y[j] for i, j in enumerate(rows)])


@pytest.mark.parametrize("reach, method", [(1, "rodas5p"), (5, "rodas4"), (2, "kvaerno5")])
def test_a_banded_jacobian(reach, method, always_banded, device):
    (matrix, times), start, mass = (
        scrambled_band(reach),
        1 + np.abs(START[1:]),
        np.linspace(1, 2, 30),
    )
    problem = dk.ODEProblem(lambda t, y: times(y), (0, 2), start, mass=np.diag(mass))
    assert 2 * reach < recipe_of(problem, method=method).factored_width < 30
    ds = dk.solve(problem, method=method, rtol=1e-8, device=device)
    assert_allclose(ds.y, expm(2 * matrix / mass[:, None]) @ start, rtol=1e-6, atol=1e-9)
    # A wrong matrix might only cost steps. This one is found by differences, and is dense.
    assert ds.n_steps < 1.2 * dk.solve(problem, method=method, rtol=1e-8, form="python").n_steps


def test_derivatives_through_a_band(always_banded):
    _, times = scrambled_band(2)
    problem = dk.ODEProblem(lambda t, y, k=1.0: times(y) - k * y**2, (0, 1), np.ones(30))
    assert_modes_agree(problem, None, lambda t, y: y[0], ["k", "y_init[4]"], method="rodas5p")


def test_heat_on_a_plate_is_found_stiff():
    n = 18
    wave = np.sin(np.pi * np.arange(1, n + 1) / (n + 1))

    def heat(t, y):
        u = np.pad(y.reshape(n, n), 1)
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        return (1e3 * (around - 4 * u[1:-1, 1:-1]) + np.outer(wave, wave)).ravel()

    ds = dk.solve(dk.ODEProblem(heat, (0, 100), np.zeros(n * n)))
    rate = 4e3 * (1 - np.cos(np.pi / (n + 1)))
    assert_allclose(ds.y, np.outer(wave, wave).ravel() / rate, rtol=1e-6)
    assert ds.n_steps < 200
