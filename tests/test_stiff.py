"""Stiff methods, mass matrices, and the method that chooses by itself."""

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import xarray as xr
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import daskode as dk
from daskode.integrate.matrices import divider
from daskode.problem.mass import Mass

from .models import BLOW_UP, LORENZ, manufactured, manufactured_solution
from .test_cache import builds  # noqa: F401
from .test_pitfalls import pulse
from .testset import ENTRIES, published

ROSENBROCK = ["rosenbrock23", "rodas4", "rodas5p"]
STIFF = [*ROSENBROCK, "kvaerno3", "kvaerno5"]
PAIRS = [
    (name, method)
    for name in ENTRIES
    for method in ["auto", *(ROSENBROCK if name == "chemakzo" else STIFF)]
]


def assert_converges_to_published(name, method, **options):
    problem, end = published(name)
    errors = []
    for rtol in (1e-4, 1e-6, 1e-8):
        atol = rtol * 1e-14 if name == "rober" else None  # its second state ends near 1e-13
        ds = dk.solve(problem, method=method, rtol=rtol, atol=atol, **options)
        errors.append(np.abs(ds.y.values / end - 1).max())
    assert errors[0] > errors[1] > errors[2]
    # Pleiades magnifies errors a hundredfold, and rosenbrock23 gains only 2/3 of each digit.
    assert errors[2] < 1e-7 * (100 if name == "plei" else 1) * (
        100 if method == "rosenbrock23" else 1
    )


@pytest.mark.parametrize(("name", "method"), PAIRS)
def test_published_values(name, method):
    assert_converges_to_published(name, method)


@pytest.mark.parametrize(
    ("name", "method"), [("pollu", "auto"), ("chemakzo", "auto"), ("hires", "kvaerno5")]
)
def test_published_values_on_each_device(name, method, device):
    assert_converges_to_published(name, method, device=device)


@pytest.mark.parametrize("form", ["numba", "array", "python"])
@pytest.mark.parametrize(("name", "method"), [("hires", "auto"), ("orego", "kvaerno5")])
def test_forms_that_use_differences(name, method, form):
    problem, end = published(name)
    assert_allclose(dk.solve(problem, method=method, form=form).y, end, rtol=1e-5)


MIXING = np.array([[1.0, 2, 0], [0, 1, 1], [1, 3, 2]])
MASS = MIXING @ np.diag([1.0, 1, 0]) @ np.linalg.inv(MIXING.T)


def dae_solution(t):
    u, v = manufactured_solution(t)
    return MIXING.T @ np.array([u, v, u * v + np.sin(t)])


def dae(t, y):
    """Index 1, with the differential and the algebraic parts mixed in both rows and columns."""
    u, v, w = np.linalg.inv(MIXING.T) @ y
    du, dv = manufactured(t, [u, v])
    gap = u * v + np.sin(t) - w
    exact_u, exact_v = manufactured_solution(t)
    return MIXING @ np.array([du + w - exact_u * exact_v - np.sin(t), dv, gap + gap**3])


@pytest.mark.parametrize(("method", "order"), [("rosenbrock23", 2), ("rodas4", 4), ("rodas5p", 5)])
def test_order_on_a_dae(method, order, device):
    problem = dk.ODEProblem(dae, (0, 1), dae_solution(0), mass=MASS)
    errors = [
        np.abs(dk.solve(problem, method=method, dt=dt, device=device).y - dae_solution(1)).max()
        for dt in (1 / 16, 1 / 256)  # far apart, as two terms of the error cancel near 1 / 64
    ]
    found = float(np.log2(errors[0] / errors[1])) / 4
    print(f"{method}: order {found:.2f} on a DAE")
    assert abs(found - order) < 0.3


@pytest.mark.parametrize("form", ["kernel", "python"])
def test_algebraic_initial_values_are_solved_for(form):
    y0 = dae_solution(0) + 3 * scipy.linalg.null_space(MASS)[:, 0]
    t = np.linspace(0, 1, 9)
    ds = dk.solve(dk.ODEProblem(dae, (0, 1), y0, mass=MASS), t_eval=t, form=form)
    assert_allclose(ds.y, dae_solution(t).T, rtol=1e-5)


def test_a_constraint_without_a_solution_fails_its_member(device):
    problem = dk.ODEProblem(
        lambda t, y: [-y[0], y[1] ** 2 - y[0]], (0, 1), {"x": 1, "root": 5}, mass=np.diag([1, 0])
    )
    sweep = dk.grid(x_init=[4, -1], t_end=[0, 1])
    with pytest.warns(dk.SolveWarning, match="2 inconsistent"):
        ds = dk.solve(problem, sweep, device=device)
    assert_allclose(ds.root, [[2, 2 * np.exp(-0.5)], [np.nan, np.nan]], rtol=1e-6)


def test_index_two_fails():
    problem = dk.ODEProblem(lambda t, y: [y[1], y[0] - t], (0, 1), [0, 1], mass=np.diag([1, 0]))
    with pytest.warns(dk.SolveWarning, match="1 inconsistent"):
        dk.solve(problem)


def test_a_diode_circuit_in_si_units_with_a_switched_source():
    def circuit(t, y):
        capacitor, diode = y
        current = ((5 if t % 2e-6 < 1e-6 else 0) - capacitor - diode) / 1e3
        return [current - capacitor / 1e4, current - 1e-14 * np.expm1(diode / 0.025)]

    def reduced(t, y):
        diode = scipy.optimize.brentq(lambda v: circuit(t, [y[0], v])[1], -9, 2, xtol=1e-14)
        return circuit(t, [y[0], diode])[0] / 1e-9

    problem = dk.ODEProblem(circuit, (0, 5.5e-6), [0, 0], mass=np.diag([1e-9, 0]))
    truth = solve_ivp(reduced, (0, 5.5e-6), [0], max_step=1e-7, rtol=1e-10, atol=1e-12).y[0, -1]
    assert_allclose(dk.solve(problem).y[0], truth, rtol=1e-5)


@pytest.mark.parametrize("method", ["auto", "tsit5", "rodas5p", "kvaerno5"])
@pytest.mark.parametrize("form", ["kernel", "python"])
@pytest.mark.parametrize("mass", [[[2, 0], [0, 1e-2]], [[0, 1], [-2, 3]], [[1j, 1], [0, 2]]])
def test_regular_mass_matrices(mass, form, method):
    stiffness, y0 = np.array([[-1.0, 2], [-3, -1]]), np.array([1, 2], np.result_type(*mass[0], 1.0))
    problem = dk.ODEProblem(lambda t, y: stiffness @ y, (0, 1), y0, mass=mass)
    truth = scipy.linalg.expm(np.linalg.solve(mass, stiffness)) @ y0
    assert_allclose(dk.solve(problem, method=method, form=form).y, truth, rtol=2e-5)


@pytest.mark.parametrize("method", ["tsit5", "kvaerno3"])
def test_a_singular_mass_matrix_is_refused_by_methods_that_cannot_take_it(method):
    with pytest.raises(ValueError, match="singular.*rodas5p"):
        dk.solve(published("chemakzo")[0], method=method)


def test_limits_and_bad_mass_matrices():
    with pytest.raises(ValueError, match=r"shape \(2, 2\).*np.diag"):
        dk.ODEProblem(lambda t, y: y, (0, 1), [1, 2], mass=[1, 0])
    large = dk.ODEProblem(lambda t, y: -1e4 * y, (0, 1), np.ones(501))
    with pytest.raises(ValueError, match="at most 500 states"):
        dk.solve(large, method="rodas5p", form="array")
    assert abs(dk.solve(large, form="array").y).max() < 1e-8


@pytest.mark.parametrize("method", ["auto", *STIFF])
def test_outputs_between_long_stiff_steps_are_right(method, device):
    problem = dk.ODEProblem(lambda t, y: -1e8 * (y - np.sin(t)) + np.cos(t), (0, 20), {"x": 0})
    ds = dk.solve(problem, t_eval=np.linspace(0, 20, 333), method=method, device=device)
    assert_allclose(ds.x, np.sin(ds.t), atol=1e-5)


@pytest.mark.parametrize("method", STIFF)
def test_pitfalls_with_stiff_methods(method):
    def guarded(t, y):
        return -2 * np.sqrt(y) if y[0] > 0 else [0]

    ds = dk.solve(dk.ODEProblem(guarded, (0, 0.5), {"x": 1}), dk.grid(x_init=[1, 0]), method=method)
    assert_allclose(ds.x, [0.25, 0], rtol=1e-4)
    ds = dk.solve(dk.ODEProblem(pulse, (0, 60), {"x": 0}), method=method)
    assert_allclose(ds.x, 0.3680634422206, rtol=1e-4)
    with pytest.warns(dk.SolveWarning, match="1 of 4"):
        ds = dk.solve(BLOW_UP, dk.grid(a=[-1, 0.25, 0.4, 1]), method=method)
    assert_allclose(ds.x, [1 / 3, 2, 5, np.nan], rtol=1e-3)
    backward = dk.solve(
        dk.ODEProblem(lambda t, y: t * y, (1, -2), [1]), method=method, dtype="float32"
    )
    assert_allclose(backward.y, np.exp(1.5), rtol=2e-4)


def test_a_zero_pivot_never_gives_a_wrong_answer(device):
    # At this step the first diagonal entry of I / (h gamma) - J vanishes, but J itself is stable.
    matrix = np.array([[4.0, -30], [30, -9]])
    problem = dk.ODEProblem(lambda t, y, a: (matrix + [[a, 0], [0, 0]]) @ y, (0, 1), [1, 1])
    sweep, options = dk.grid(a=[0, 1e-12]), {"method": "rodas4", "device": device}
    ds = dk.solve(problem, sweep, first_step=1, **options)
    assert_allclose(ds.y, [scipy.linalg.expm(matrix) @ [1, 1]] * 2, rtol=1e-4)
    with pytest.warns(dk.SolveWarning, match="2 not_converged"):
        dk.solve(problem, sweep, dt=1, **options)


def test_a_fixed_step_on_which_newton_fails_ends_the_member():
    with pytest.warns(dk.SolveWarning, match="1 not_converged"):
        dk.solve(BLOW_UP, dt=0.9, method="kvaerno3")


@pytest.mark.parametrize(("n", "dense"), [(40, True), (300, False)])
def test_large_systems(n, dense, device):
    rng = np.random.default_rng(0)
    matrix = 1e4 * (np.eye(n, k=1) + np.eye(n, k=-1) - 2 * np.eye(n))
    matrix += dense * 3e3 * (noise := rng.normal(size=(n, n))) - dense * 3e3 * noise.T
    problem = dk.ODEProblem(lambda t, y: matrix @ y + 1, (0, 1), np.zeros(n))
    solver = dk.Solver(problem, method="rodas5p", device=device)
    assert solver._job.recipe.dense_matrix == dense
    truth = np.linalg.solve(matrix, (scipy.linalg.expm(matrix) - np.eye(n)).sum(1))
    assert_allclose(solver()["y"][0], truth, atol=1e-6 * abs(truth).max())


def van_der_pol(t, y, mu):
    return [y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]]


def test_van_der_pol_from_mild_to_very_stiff_with_default_options(device):
    mu = np.logspace(-1, 6, 15)
    sweep = xr.Dataset({"mu": ("member", mu), "t_end": ("member", 10 + 1.2 * mu)})
    ds = dk.solve(dk.ODEProblem(van_der_pol, (0, 1), {"x": 2, "v": 0}), sweep, device=device)
    assert ds.attrs["stiff_method"] == "rodas5p" and ds.n_steps.max() < 3000
    for member, m in enumerate(mu):
        truth = solve_ivp(
            van_der_pol, (0, 10 + 1.2 * m), [2, 0], "LSODA", args=(m,), rtol=1e-11, atol=1e-14
        )
        assert truth.success
        assert_allclose([ds.x[member], ds.v[member]], truth.y[:, -1], rtol=1e-4)


def turning_stiff(t, y, when):
    rate = 1e7 / (1 + np.exp(10 * (when - t)))
    return [y[1], -y[0], -rate * (y[2] - y[0]) + y[1]]


def test_members_are_handed_over_whenever_they_turn_stiff(device):
    problem, t = dk.ODEProblem(turning_stiff, (0, 100), [0, 1, 0]), np.linspace(0, 100, 11)
    sweep, options = dk.grid(when=[0, 200, 50, 90, 300]), {"t_eval": t, "device": device}
    ds = dk.solve(problem, sweep, **options)
    assert_allclose(ds.y[..., 2], [np.sin(t)] * 5, atol=3e-5)
    explicit = dk.solve(problem, sweep.sel(when=[200, 300]), method="tsit5", **options)
    xr.testing.assert_allclose(ds.sel(when=[200, 300]), explicit, atol=1e-12)
    assert ds.n_steps.max() < 5000
    xr.testing.assert_equal(dk.solve(problem, sweep, chunks=2, **options).compute(), ds)


def test_no_stiff_kernel_is_compiled_without_a_stiff_member(builds):  # noqa: F811
    problem = dk.ODEProblem(LORENZ.fun, (0, 100), LORENZ.y0)
    dk.solve(problem, dk.grid(rho=np.linspace(25, 50, 99)))
    assert len(builds) == 1


@pytest.mark.parametrize("method", ["auto", "tsit5", "vern9", "rodas5p"])
def test_depletion_does_not_run_through_its_pole(method, device):
    problem = dk.ODEProblem(lambda t, y, k: -y / (k + y), (0, 1.05), {"x": 1})
    k = np.logspace(-8 if method in ("auto", "rodas5p") else -6, -3, 12)
    assert abs(dk.solve(problem, dk.grid(k=k), method=method, device=device).x).max() < 1e-8


def test_a_divisor_may_still_change_sign():
    problem = dk.ODEProblem(lambda t, y, k: -y / (k + y), (0, 3), {"x": 1})
    assert_allclose(dk.solve(problem, dk.grid(k=[0])).x, -2, rtol=1e-6)


def test_titration_keeps_to_its_root():
    def titration(t, y):
        return [-0.02, y[1] - 1e-14 / y[1] - y[0]]

    problem = dk.ODEProblem(titration, (0, 1), [0.01, 0.01], mass=np.diag([1, 0]))
    assert_allclose(dk.solve(problem, atol=[1e-12, 1e-20]).y[1], 1e-12, rtol=1e-4)
    with pytest.warns(dk.SolveWarning, match="atol"):  # the root lies below the default
        assert dk.solve(problem).t_final > 0.5


@pytest.mark.parametrize("form", ["kernel", "python"])
@pytest.mark.parametrize("method", ["auto", "rodas4"])
def test_stiffness_that_switches_off(method, form):
    def fun(t, y):
        return [-(1 + 1e8 / (1 + y[1] ** 50)) * (y[0] - np.cos(t)), 1]

    truth = solve_ivp(fun, (0, 5), [1, 0], "LSODA", rtol=1e-11, atol=1e-12).y[:, -1]
    assert_allclose(
        dk.solve(dk.ODEProblem(fun, (0, 5), [1, 0]), method=method, form=form).y, truth, rtol=1e-4
    )


@pytest.mark.parametrize("rtol", [1e-6, 1e-8, 1e-11])
def test_a_rectifier_conducts_at_every_peak(rtol):
    def rectifier(t, y, load):
        return (1e-14 * np.expm1((10 * np.sin(314 * t) - y) / 0.026) - y / load) / 1e-4

    t, loads = np.linspace(0, 0.1, 41), np.geomspace(500, 1e4, 40)
    ds = dk.solve(
        dk.ODEProblem(rectifier, (0, 0.1), {"v": 0}), dk.grid(load=loads), t_eval=t, rtol=rtol
    )
    options = {"args": (loads,), "max_step": 1e-4, "rtol": 1e-10, "atol": 1e-10}
    truth = solve_ivp(rectifier, (0, 0.1), 0 * loads, "LSODA", t, **options).y
    assert_allclose(ds.v, truth, atol=max(200 * rtol, 1e-7))


def test_forcing_that_is_off_does_not_bound_the_step():
    def fun(t, y, a):
        return a * np.sin(1e6 * t) + (np.cos(1e6 * t) if t < 1e-4 else 0) - y

    assert dk.solve(dk.ODEProblem(fun, (0, 1), [1]), dk.grid(a=[0])).n_steps < 1000


@pytest.mark.parametrize(
    ("constraint", "x"),
    [
        (lambda x, z: 1e-14 * np.expm1((x - z) / 0.026) - z / 1e3, 12),
        (lambda x, z: 1e-14 * np.expm1((x - z) / 0.026) - z / 1e3, 230),
        (lambda x, z: 1e-3 * x - 1e-14 * np.expm1(z / 0.026), 1),
        (lambda x, z: z * abs(z) - x, -1),
        (lambda x, z: z**3 - x, 1),
    ],
)
def test_an_algebraic_guess_of_zero(constraint, x):
    problem = dk.ODEProblem(
        lambda t, y: [-y[0], constraint(*y)], (0, 1), [x, 0], mass=np.diag([1, 0])
    )
    ds = dk.solve(problem, t_eval=[0, 1])
    for found, level in zip(ds.y[:, 1], [x, x / np.e], strict=True):
        ends = (level - 2, level) if level > 2 else (-2, 2)
        assert_allclose(
            found, scipy.optimize.brentq(lambda z, x=level: constraint(x, z), *ends), rtol=1e-5
        )


def test_a_banded_mass_matrix_stays_banded():
    n = 300
    mass = (4 * np.eye(n) + np.eye(n, k=1) + np.eye(n, k=-1)) / 6
    ds = dk.solve(dk.ODEProblem(lambda t, y: -y, (0, 1), np.ones(n), mass=mass))
    assert_allclose(ds.y, scipy.linalg.expm(-np.linalg.inv(mass)).sum(1), rtol=1e-5)
    assert divider(Mass(mass, False)).cost < 10 * n
