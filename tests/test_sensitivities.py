"""Derivatives through the solver: against closed forms, Diffrax and differences of tight solves."""

import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special
from scipy.integrate import quad

import daskode as dk
from daskode import methods
from daskode.integrate import adjoint
from daskode.runtime import cache

from .models import BLOW_UP, LORENZ

DIFFRAX = json.loads(
    Path(__file__).with_name("data").joinpath("diffrax_derivatives.json").read_text()
)
ODE_METHODS = [name for name in methods.names() if not methods.load(name).stochastic]
DECAY = dk.ODEProblem(lambda t, y, k=0.5: -k * y, (0, 2), {"x": 3})


def first(t, y):
    return y[0]


def rober(t, y, k1=0.04, k2=3e7, k3=1e4):
    slow, fast, back = k1 * y[0], k2 * y[1] ** 2, k3 * y[1] * y[2]
    return [back - slow, slow - back - fast, fast]


def assert_matches_differences(problem, values, rtol=2e-5, step=1e-5, **options):
    """Every derivative in a result, against central differences."""
    ds = dk.solve(
        problem, dk.grid(**values), sensitivities=list(values), **{"rtol": 1e-9} | options
    )
    steps = step * np.maximum(np.abs(list(values.values())), 0.1)
    points = np.array(list(values.values())) + np.array([np.diag(steps), -np.diag(steps)])
    sweep = xr.Dataset({name: (("side", "wrt"), points[..., i]) for i, name in enumerate(values)})
    shared = {"common_noise": True} if "seed" in options else {"rtol": 1e-13, "atol": 1e-13}
    near = dk.solve(problem, sweep, **options | shared)
    names = [name for name in near if f"{name}_sens" in ds]
    for name in names:
        expected = (near[name][0] - near[name][1]) / (2 * xr.DataArray(steps, dims="wrt"))
        expected = expected.transpose(..., "wrt").values
        scale = max(np.abs(np.nan_to_num(expected)).max(), 1e-2)
        assert_allclose(ds[f"{name}_sens"], expected, rtol=0, atol=rtol * scale, err_msg=name)
    assert "t_final" in names
    return ds


def assert_modes_agree(problem, sweep, loss, wrt, mode="reverse", rtol=1e-6, **options):
    options = {"rtol": 1e-9} | options if "dt" not in options else options
    found = dk.gradient(problem, sweep, loss, wrt, **options)
    forward = dk.solve(problem.with_loss(loss), sweep, sensitivities=wrt, **options)
    forward = forward.sum("t") if "t" in forward.dims else forward
    assert found.attrs["mode"] == mode
    assert_allclose(found.loss, forward.loss, rtol=rtol)
    assert_allclose(
        found.grad, forward.loss_sens, rtol=rtol, atol=rtol * abs(found.grad).max().item()
    )


@pytest.mark.parametrize("method", ODE_METHODS)
def test_linear_decay_with_each_method(method):
    t, options = np.array([0, 0.7, 2]), {"dt": 0.01} if method == "rk4" else {"rtol": 1e-9}
    ds = dk.solve(DECAY, t_eval=t, sensitivities=["k", "x_init"], method=method, **options)
    expected = np.exp(-t / 2)[:, None] * np.c_[-3 * t, t**0]
    assert ds.x_sens.dims == ("t", "wrt") and list(ds.wrt) == ["k", "x_init"]
    assert_allclose(ds.x_sens, expected, rtol=1e-6)
    found = dk.gradient(DECAY, None, first, ["k", "x_init"], t_eval=t, method=method, **options)
    assert_allclose(found.grad, expected.sum(0), rtol=1e-6)
    assert found.attrs["mode"] == ("forward" if "kvaerno" in method else "reverse")


@pytest.mark.parametrize("t_span", [(0, 2), (3, 1), (1, 1)])
def test_by_the_ends_of_the_span(t_span):
    problem = dk.ODEProblem(
        lambda t, y: -t * y, t_span, {"x": 1}, observe={"g": lambda t, y: t * y[0]}
    )
    (a, b), wrt = t_span, ["t_start", "t_end"]
    x = np.exp((a * a - b * b) / 2)
    ds = dk.solve(problem, sensitivities=wrt, rtol=1e-9)
    expected = [[a * x, -b * x], [a * b * x, x - b * b * x], [0, 1]]
    assert_allclose([ds.x_sens, ds.g_sens, ds.t_final_sens], expected, rtol=1e-7, atol=1e-9)
    at_a_time = dk.solve(problem, sensitivities=wrt, t_eval=[b], rtol=1e-9)
    assert_allclose(at_a_time.x_sens[0], [a * x, 0], rtol=1e-7)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_lorenz_against_diffrax(dtype, device):
    problem = dk.ODEProblem(LORENZ.fun, (0, 2), [1, 0, 0])
    wrt, expected = ["sigma", "rho", "beta", "y_init[0]"], np.array(DIFFRAX["lorenz"])
    options = {"dtype": dtype, "device": device, "method": "tsit5"}
    options["rtol"], bound = (1e-10, 1e-7) if dtype == "float64" else (1e-6, 1e-3)
    assert_allclose(dk.solve(problem, sensitivities=wrt, **options).y_sens, expected, atol=bound)
    assert_allclose(dk.gradient(problem, None, first, wrt, **options).grad, expected[0], atol=bound)


@pytest.mark.parametrize("method", ["auto", "rodas4", "kvaerno5"])
def test_rober_against_diffrax(method):
    problem, wrt = dk.ODEProblem(rober, (0, 1e3), [1, 0, 0]), ["k1", "k2", "k3", "y_init[0]"]
    ds = dk.solve(problem, sensitivities=wrt, method=method, rtol=1e-9)
    assert_allclose(ds.y_sens, DIFFRAX["rober"], rtol=1e-6)
    found = dk.gradient(problem, None, lambda t, y: y[1], wrt, method=method, rtol=1e-9)
    assert_allclose(found.grad, DIFFRAX["rober"][1], rtol=1e-6)


def test_rober_as_a_dae_and_in_reverse_on_each_device(device):
    wrt, options = ["k1", "k2", "k3"], {"rtol": 1e-8, "method": "rodas4", "device": device}
    problem = dk.ODEProblem(
        lambda t, y, k1=0.04, k2=3e7, k3=1e4: [*rober(t, y, k1, k2, k3)[:2], y.sum() - 1],
        (0, 1e3),
        [1, 0, 0.3],
        mass=np.diag([1, 1, 0]),
    )
    expected = np.array(DIFFRAX["rober"])[:, :3]
    assert_allclose(dk.solve(problem, sensitivities=wrt, **options).y_sens, expected, rtol=1e-5)
    found = dk.gradient(dk.ODEProblem(rober, (0, 1e3), [1, 0, 0]), None, first, wrt, **options)
    assert_allclose(found.grad, expected[0], rtol=1e-5)


@pytest.mark.parametrize("method", ["tsit5", "rodas4"])
def test_a_branch_that_is_not_taken_adds_nothing(method):
    def guarded(t, y, k=2):
        return -k * np.sqrt(y[0]) if y[0] > 0 else 0

    def clipped(t, y, k=2):
        return -k * np.sqrt(max(y[0], 0))

    sweep = dk.grid(x_init=[1, 0])
    for fun in guarded, clipped:
        problem = dk.ODEProblem(fun, (0, 0.5), {"x": 1})
        ds = dk.solve(problem, sweep, sensitivities=["k"], method=method)
        found = dk.gradient(problem, sweep, first, ["k"], method=method)
        expected = [[0.25, 0], [-0.25, 0], [-0.25, 0]]
        assert_allclose([ds.x, ds.x_sens[:, 0], found.grad[:, 0]], expected, rtol=1e-5)


def test_a_branch_on_an_input_in_reverse():
    problem = dk.ODEProblem(
        lambda t, y, a: np.where(a > 0, np.log(a) * y, 1 / (1 + np.exp(-a * y))), (0, 1), [1]
    )
    assert_modes_agree(problem, dk.grid(a=[2, -1, -1000]), first, ["a", "y_init[0]"])


@pytest.mark.parametrize("method", ["auto", "vern9", "rodas5p"])
@pytest.mark.parametrize("level", [0, 1])
def test_from_an_equilibrium(level, method):
    problem = dk.ODEProblem(lambda t, y, a=level: [y[1], 9 * (a - y[0])], (0, 20), [level, 0])
    wrt, expected = ["a", "y_init[1]"], [1 - np.cos(60), np.sin(60) / 3]
    assert_allclose(
        dk.solve(problem, sensitivities=wrt, method=method).y_sens[0], expected, atol=1e-4
    )
    assert_allclose(dk.gradient(problem, None, first, wrt, method=method).grad, expected, atol=1e-4)


def bouncing(t_end, **traits):
    bounce = dk.Event(first, lambda t, y, e=0.8: [y[0], -e * y[1]], name="bounce", **traits)
    return dk.ODEProblem(lambda t, y, g=10: [y[1], -g], (0, t_end), {"h": 5, "v": 0}, events=bounce)


@pytest.mark.parametrize("options", [{}, {"method": "rodas4"}, {"dt": 0.3}, {"dtype": "float32"}])
def test_a_bouncing_ball(options, device):
    if options and device != "cpu:0":
        options = {"dtype": "float32"}
    wrt, bound = ["h_init", "g", "e"], 1e-4 if "dtype" in options else 1e-9
    ds = dk.solve(bouncing(2), sensitivities=wrt, device=device, **options)
    # It lands at T = sqrt(2 h / g), and later is at e g T (t - T) - g (t - T)² / 2.
    assert_allclose(ds.bounce_t_sens[0], [0.1, -0.05, 0], atol=bound)
    assert_allclose(ds.bounce_v_sens[0], [-1, -0.5, 0], atol=bound)
    assert_allclose(ds.h_sens, [1, -0.2, 10], atol=bound)
    assert ds.bounce_t_sens[1:].isnull().all()


def test_many_bounces_a_terminal_one_and_a_gradient_through_them():
    reduce = {how: ("h", how) for how in ("mean", "std", "integral")} | {"top": ("v", "max")}
    reduce["when"] = "v", "argmax"
    values = {"h_init": 5, "g": 9, "e": 0.7}
    assert_matches_differences(bouncing(9, terminal=4), values, reduce=reduce)
    assert_modes_agree(bouncing(4), None, first, list(values), "forward", t_eval=[1.5, 4])


def test_doses_pulses_and_the_reductions_of_them():
    def body(t, y, ka, ke, start, length, period):
        infusing = t > start and (t - start) % period < length
        return [-ka * y[0], ka * y[0] - ke * y[1] + 30 * infusing + 5 * (t > 2)]

    dose = dk.Event.at([0, 7], lambda t, y, size: [y[0] + size, y[1]], name="dose")
    observe = {"effect": lambda t, y, ke: y[1] / (50 * ke + y[1]), "high": lambda t, y: y[1] > 40}
    problem = dk.ODEProblem(body, (0, 12), {"gut": 0, "blood": 0}, events=dose, observe=observe)
    reduce = {how: ("effect", how) for how in ("max", "argmax", "mean", "std")}
    reduce |= {"above": ("high", "integral"), "least": ("gut", "min")}
    values = {"ka": 1.3, "ke": 0.3, "start": 2.5, "length": 0.7, "period": 3.1}
    for size in 0.5, 200:  # the peak is at the end of an infusion, and then between two
        assert_matches_differences(
            problem, values | {"size": size}, step=3e-4, reduce=reduce, t_eval=[3, 8, 12]
        )


def test_switches_that_coincide():
    def steps(t, y, a, b):
        return 2 * (t > a) + 3 * (t > b) + 5 * (t > 1) + 7 * (np.sin(t) > np.sin(a))

    problem = dk.ODEProblem(steps, (0, 1.5), {"x": 0})
    assert_allclose(dk.solve(problem, dk.grid(a=1, b=1), sensitivities=["a", "b"]).x_sens, [-9, -3])


@pytest.mark.parametrize(
    "fun",
    [
        lambda t, y, a, c: a if y[0] < c else 1 - y[0] / 2,
        lambda t, y, a, c: a + np.sign(c - y[0]) / 2 + 0.2 * (2 * y[0] >= 2 * c),
        lambda t, y, a, c: [1, a, 0.5, 2, 1, 1][int(y[0] / c)],
        lambda t, y, a, c: a + 0.3 * (y[0] > c and t > 1.7) - abs(y[0] - c) / 4,
        lambda t, y, a, c: a * np.interp(y[0] - c, [0, 0.3, 1], [1, 2, 0.5], right=0.1),
    ],
    ids=["if", "sign", "index", "both", "table"],
)
def test_a_right_side_that_jumps_with_the_state(fun):
    problem = dk.ODEProblem(fun, (0, 2.5), {"x": 0.1})
    assert_matches_differences(problem, {"a": 1.2, "c": 0.9, "x_init": 0.1}, 1e-4)


def test_a_tank_that_runs_dry_and_a_state_that_slides():
    problem = dk.ODEProblem(lambda t, y, k=1: -k if y[0] > 0 else 0, (0, 2), {"x": 1})
    assert_allclose(dk.solve(problem, sensitivities=["k", "x_init"]).x_sens, 0, atol=1e-12)
    problem = dk.ODEProblem(lambda t, y, k=1: -k * np.sign(y), (0, 2), {"x": 1})
    with pytest.warns(dk.SolveWarning):
        assert dk.solve(problem, sensitivities=["k"], rtol=1e-2, atol=1e-2).x_sens.isnull()


def test_events_that_set_each_other_off_or_coincide():
    spike = dk.Event(lambda t, y, top: y[0] - top, lambda t, y: [0, y[1] + t], name="spike")
    kick = dk.Event(lambda t, y, at: t - at, lambda t, y: [y[0] + 5, y[1]], name="kick")
    problem = dk.ODEProblem(lambda t, y, a: [a - y[0], -y[1]], (0, 3), [0, 0], events=[spike, kick])
    assert_matches_differences(problem, {"a": 2, "top": 1, "at": 1.1})

    resets = [
        dk.Event(lambda t, y, i=i: y[i] - 1, lambda t, y, i=i: y * (np.arange(2) != i), keep=0)
        for i in (0, 1)
    ]
    twins = dk.ODEProblem(lambda t, y, a, b: np.array([a, b]) - y, (0, 2), [0, 0], events=resets)
    assert_matches_differences(twins, {"a": 2, "b": 2})


def test_a_dae_with_an_event_and_a_switch():
    def circuit(t, y, a, on):
        return [a * (t > on) - y[1], y[1] ** 3 + y[1] - y[0] - np.sin(t)]

    reset = dk.Event(lambda t, y: y[1] - 0.9, lambda t, y: [y[0] / 4, y[1]], direction=1)
    problem = dk.ODEProblem(circuit, (0, 3), [0.1, 0], mass=np.diag([2, 0]), events=reset)
    values = {"a": 4, "on": 0.4, "t_start": 0.1, "t_end": 3}
    assert assert_matches_differences(problem, values, 1e-4).event0_count > 1


@pytest.mark.parametrize("method", ["tsit5", "rodas4"])
def test_with_a_mass_matrix_and_complex_states(method):
    problem = dk.ODEProblem(
        lambda t, y, w: 1j * w * y[::-1] - y * abs(y),
        (0, 1),
        [1 + 0j, 2j],
        mass=[[2, 1], [0, 1]],
        observe={"power": lambda t, y: abs(y[0]) ** 2},
    )
    ds = assert_matches_differences(problem, {"w": 2, "t_end": 1}, method=method)
    assert "power_sens" in ds and "y_sens" not in ds


def test_through_tables():
    x = np.linspace(-3, 3, 25)
    field = dk.Table(xr.DataArray(np.outer(np.sin(x), np.cos(x)), {"x": x, "t": x}), "cubic")

    def fun(t, y, a, lag):
        return field(y[0], t) + a * np.interp(y[0], x, x**2) + np.interp(t - lag, x, np.cos(x))

    problem = dk.ODEProblem(fun, (0, 2), [0.1])
    assert_matches_differences(problem, {"a": -0.5, "lag": 0.31})
    assert_modes_agree(problem, dk.grid(a=-0.5, lag=0.31), first, ["a", "y_init[0]"], rtol=1e-5)


@pytest.mark.parametrize("method", ["em", "sriw1"])
def test_along_a_stochastic_path(method):
    dose = dk.Event.at([0.5], lambda t, y, s: y * (1 + s))
    problem = dk.SDEProblem(
        lambda t, y, k: k * (1 - y),
        lambda t, y, s: s * np.sqrt(abs(y)),
        (0, 1),
        [1, 2],
        events=dose,
    )
    options = {"method": method, "dt": 0.01, "seed": 1, "paths": 5}
    values = {"k": 1, "s": 0.3, "y_init[0]": 1}
    assert_matches_differences(problem, values, 1e-7, t_eval=[0.333, 1], **options)
    options |= {"paths": 20_000, "reduce": {"g": ("grad", "mean", "path")}}
    found = dk.gradient(problem, dk.grid(k=1, s=0.3), first, ["s"], **options)
    assert_allclose(found.g, np.exp(-0.5), atol=0.02)


def ring(n):
    def fun(t, y, k):
        return k * (np.roll(y, 1) - y) - y**3 + np.cos(t) * (t < 1.5)

    return dk.ODEProblem(
        fun, (0, 2), np.linspace(0, 1, n), {"k": np.linspace(1, 2, n)}, t_stops=[0.3]
    )


def misfit(t, y, k):
    return k[0] * (y[1] - np.interp(t, [0, 1, 2], [0, 0.5, 0.2])) ** 2


@pytest.mark.parametrize("n", [3, 30])
@pytest.mark.parametrize("options", [{"method": "vern7"}, {"method": "rodas5p"}, {"dt": 0.03}])
def test_forward_and_reverse_agree(options, n):
    wrt, sweep = [f"k[{i}]" for i in range(n)], dk.grid(**{"y_init[0]": [0, 1, 2]})
    rtol = 1e-12 if "dt" in options else 1e-6  # with the same steps, they differ by rounding
    t_eval = np.linspace(0, 2, 9)
    assert_modes_agree(
        ring(n), sweep, misfit, [*wrt, "y_init[0]"], rtol=rtol, t_eval=t_eval, **options
    )


def test_reverse_with_a_dense_jacobian_backward_in_time():
    a = np.random.default_rng(0).normal(size=(25, 25)) / 5
    problem = dk.ODEProblem(lambda t, y, k=1: k * np.tanh(a @ y) + t, (1, 0), np.ones(25))
    assert_modes_agree(
        problem, None, first, ["k"], rtol=1e-10, method="rodas4", dt=0.1, t_eval=[0.35, 0]
    )


@pytest.mark.parametrize("options", [{"dt": 2e-4}, {"max_step": 0.002, "method": "rodas4"}])
def test_more_steps_than_the_tape_holds(options, device, monkeypatch, tmp_path):
    for name, size in {"ENTRIES": 200, "_ROOMY_TAPE": 0, "_THINNING": 4}.items():
        monkeypatch.setattr(adjoint, name, size)
    monkeypatch.setattr(cache, "in_memory", cache.Recent(4))
    monkeypatch.setenv("DASKODE_CACHE_DIR", str(tmp_path))
    sweep, wrt = dk.grid(t_end=np.linspace(0.01, 2, 11)), ["k[0]", "y_init[1]"]
    options |= {"t_eval": np.linspace(0, 2, 41), "device": "cpu" if "method" in options else device}
    assert_modes_agree(ring(3), sweep, misfit, wrt, **options)


def test_a_million_steps_in_reverse():
    found = dk.gradient(DECAY, None, first, ["k"], dt=2e-6)
    assert (found.n_steps, found.t_final) == (10**6, 2)
    assert_allclose(found.grad, -6 / np.e, rtol=1e-9)


def test_a_failed_member_has_nan_derivatives():
    sweep = dk.grid(a=[0.25, 1, np.nan])
    with pytest.warns(dk.SolveWarning):
        ds = dk.solve(BLOW_UP, sweep, sensitivities="a", reduce={"m": ("x", "max")})
        found = dk.gradient(BLOW_UP, sweep, first, "a")
    for values in ds.x_sens, ds.m_sens, found.grad:
        assert_allclose(values[:, 0], [8, np.nan, np.nan], rtol=1e-5)
    assert_array_equal(found.loss.isnull(), [0, 1, 1])


def test_solvers_chunks_and_stores(tmp_path):
    k, wrt = np.linspace(0, 2, 30), ["x_init", "k"]
    ds, found = (
        dk.solve(DECAY, dk.grid(k=k), sensitivities=wrt),
        dk.gradient(DECAY, dk.grid(k=k), first, wrt),
    )
    assert_array_equal(dk.Solver(DECAY, ["k"], sensitivities=wrt)(k=k)["x_sens"], ds.x_sens)
    assert_array_equal(dk.Solver(DECAY, ["k"], loss=first, wrt=wrt)(k=k)["grad"], found.grad)
    stored = dk.gradient(DECAY, dk.grid(k=k), first, wrt, chunks=7, store=tmp_path / "s")
    assert_array_equal(stored.grad.sel(wrt="k"), found.grad.sel(wrt="k"))
    assert_array_equal(dk.solve(DECAY, dk.grid(k=k), sensitivities=wrt, chunks=4).x_sens, ds.x_sens)


def noisy(**options):
    return dk.SDEProblem(lambda t, y, k=1: -k * y, lambda t, y: 1, (0, 1), {"x": 1}, **options)


def with_event(event):
    return dk.ODEProblem(
        DECAY.fun, (0, 1), {"x": 1}, events=event, observe={"a": lambda t, y: abs(y)}
    )


@pytest.mark.parametrize(
    ("problem", "options", "error", "message"),
    [
        (DECAY, {"form": "numba"}, dk.ModelError, "taken from the trace"),
        (DECAY, {"sensitivities": ["K"]}, ValueError, "Did you mean 'k'"),
        (DECAY, {"sensitivities": ["k", "k"]}, ValueError, "twice"),
        (with_event(dk.Event.when(first, terminal=True)), {}, dk.ModelError, "after steps"),
        (with_event([]), {"reduce": {"m": ("a", "min")}}, dk.ModelError, "with a branch"),
        (noisy(events=first), {"dt": 0.1}, dk.ModelError, "along the path"),
        (noisy(), {"dt": 0.1, "sensitivities": ["t_end"]}, dk.ModelError, "by a time"),
        (DECAY, {"reduce": {"x_sens": ("x", "max")}}, ValueError, "'x_sens' is already taken"),
    ],
)
def test_refusals(problem, options, error, message):
    with pytest.raises(error, match=message):
        dk.solve(problem, **{"sensitivities": ["k"]} | options)


def test_a_loss_must_be_one_number():
    with pytest.raises(TypeError, match="one real number"):
        dk.gradient(dk.ODEProblem(DECAY.fun, (0, 1), [1, 2]), None, lambda t, y: y, ["k"])


@pytest.mark.parametrize(
    "sign",
    [
        lambda c: c / abs(c),
        lambda c: c / np.sqrt(c**2),
        lambda c: np.arctan(1 / c),
        lambda c: np.tanh(1e7 * c),
        lambda c: 2 * special.expit(1e7 * c) - 1,
        lambda c: c / (abs(c) + 1e-8),
        lambda c: c / np.sqrt(c**2 + 1e-14),
    ],
)
def test_a_jump_in_disguise(sign):
    """The result is the integral of ``sign`` from ``1 - 4 k`` to 1, over ``k``. Those are odd."""
    exact = 4 * sign(-3.4) / 1.1 - quad(sign, -3.4, -1)[0] / 1.1**2
    problem = dk.ODEProblem(lambda t, y, k=1.1: [sign(y[1]), -k], (0, 4), [0, 1])
    assert_allclose(dk.gradient(problem, None, first, ["k"]).grad, [exact], rtol=1e-4)


def test_a_steep_or_disguised_switch_on_time():
    problem = dk.ODEProblem(lambda t, y, a=1.1: np.tanh(1e7 * (t - a)), (0, 4), {"x": 0})
    assert_allclose(dk.solve(problem, sensitivities="a").x_sens, [-2], rtol=1e-4)
    problem = dk.ODEProblem(lambda t, y, a=1.1: (t - a) / abs(t - a), (0, 4), {"x": 0})
    with pytest.raises(dk.ModelError, match="np.sign"):
        dk.solve(problem, sensitivities="a")


def test_smooth_functions_that_are_made_of_pieces_have_their_slope_at_the_seam():
    def fun(t, y, a):
        softplus = [x + np.log1p(np.exp(-abs(a))) for x in (max(a, 0), np.maximum(0, a))]
        both = np.logaddexp(a, 0), np.logaddexp(0, a), np.logaddexp(2 * a, -a)
        upwind = (np.maximum(a, 0) - np.maximum(-a, 0)) / 2
        return [*softplus, *both, upwind, special.exprel(a), special.xlogy(a, np.exp(0.5))]

    problem = dk.ODEProblem(fun, (0, 1), np.zeros(8))
    assert_allclose(dk.solve(problem, dk.grid(a=[0, 1e-15]), sensitivities="a").y_sens, 0.5)
