"""Sweeps, and the names by which they reach a model's constants."""

import dataclasses
import functools
import pickle
import sys
import types
from collections import namedtuple

import dask.array as da
import numba
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import stats

import daskode as dk

from .models import DECAY, decay


def assert_decayed(ds):
    expected = ds.get("x_init", 1) * np.exp(-ds.k * ds.get("t_end", 1))
    xr.testing.assert_allclose(*xr.broadcast(ds.x, expected), rtol=1e-5)


@pytest.mark.parametrize("chunks", [None, 5, {"b": 2}, {"a": 1, "c": "auto"}, -1])
def test_variables_broadcast_by_name(chunks):
    rng = np.random.default_rng(0)
    variables = {
        "t_end": ("a", [1, 2]),
        "x_init": (("b", "a"), rng.random((3, 2))),
        "k": (("c", "a"), rng.random((4, 2))),
    }
    sweep = xr.Dataset(variables, {"b": [10, 20, 30], "site": ("c", list("wxyz"))})
    ds = dk.solve(DECAY, sweep, chunks=chunks)
    assert ds.x.dims == ("a", "b", "c") and set(ds.coords) == {*variables, "b", "site"}
    assert_decayed(ds.compute())


@pytest.mark.parametrize("chunks", [None, 30])
def test_lazy_sweep(chunks):
    ds = dk.solve(DECAY, xr.Dataset({"k": ("i", da.linspace(0, 2, 100, chunks=7))}), chunks=chunks)
    assert (ds.x.chunks is None) == (chunks is None)
    assert_decayed(ds.compute())


def test_tables():
    table = pd.DataFrame({"k": pd.array([1, 2, 3], "Int64"), "who": list("abc")}, index=[7, 8, 9])
    ds = dk.solve(DECAY, table)
    assert ds.x.dims == ("member",) and ds.sel(member=8).who == "b"
    assert_decayed(ds)
    assert_decayed(by_input := dk.solve(DECAY, table.set_index("k")))
    assert by_input.x.dims == ("k",)
    assert_decayed(dk.solve(DECAY, table.set_index(["who", "k"])))


def test_a_huge_grid_is_never_expanded():
    sweep = dk.grid(k=np.linspace(0, 1, 10**5), x_init=np.arange(10**5))
    with pytest.raises(ValueError, match="GB of memory.*store="):
        dk.solve(DECAY, sweep)
    assert_decayed(dk.solve(DECAY, sweep, chunks={"k": 10}).isel(k=-1).compute())


@pytest.mark.parametrize("options", [{}, {"chunks": "auto"}, {"store": "empty.zarr"}])
def test_empty_sweep(options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ds = dk.solve(DECAY, dk.grid(k=[], x_init=[1, 2]), t_eval=[0, 1], **options)
    assert ds.compute().x.shape == (0, 2, 2)


@pytest.mark.parametrize("method", ["sobol", "lhs", "random"])
def test_sample(method):
    distributions = {"k": (1, 3), "x_init": stats.norm(5, 2)}
    sweep = dk.sample(1000, distributions, method, seed=3)
    assert stats.kstest(sweep.k, stats.uniform(1, 2).cdf).pvalue > 0.01
    assert stats.kstest(sweep.x_init, distributions["x_init"].cdf).pvalue > 0.01
    assert abs(np.corrcoef(sweep.k, sweep.x_init)[0, 1]) < 0.1
    drawn = dk.solve(DECAY, dk.sample(10, distributions, method))
    assert_decayed(drawn)
    assert (dk.sample(10, distributions, method, drawn.attrs["sweep_seed"]).k == drawn.k).all()


RATE, RATES = 0.5, np.array([9, 1])
Pair = namedtuple("Pair", "j k")
settings = types.ModuleType("settings")
exec("RATE = 0.5\ndef loss(y):\n    return RATE * y", vars(settings))


def helper(y):
    return RATE * y


def closing_over(rate):
    return lambda t, y: -rate * y


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    k: float = 0.5

    def __call__(self, t, y):
        return -self.k * y


class Base:
    def rate(self):
        return self.inner["k"][0]


class Derived(Base):
    def __init__(self):
        self.inner = {"k": [0.5]}

    def rhs(self, t, y):
        return -super().rate() * y


PLACES = {
    "k": (decay, None),
    "RATE": (lambda t, y: -helper(y), None),
    "RATES[1]": (lambda t, y: -RATES[1] * y, None),
    "rate": (closing_over(0.5), None),
    "settings.RATE": (lambda t, y: -settings.loss(y), None),
    "self.k": (Frozen(), None),
    "self.inner.k[0]": (Derived().rhs, None),
    "p.k": (lambda t, y, p: -p.k * y, (Pair(1, 2),)),
    "p['k']": (lambda t, y, p: -p["k"] * y, {"p": {"k": 1}}),
    "q.k": (lambda t, y, q: -q.k * y, (pd.Series({"k": 1.0}),)),
    "args[1]": (lambda t, y, *args: -args[1] * y, (3, 4)),
    "m[0, 1]": (lambda t, y, m: -m[0, 1] * y, (np.eye(2),)),
    "θ": (functools.partial(lambda t, y, *, θ: -θ * y, θ=1), None),
}
NUMBA_CANNOT = {"settings.RATE", "self.inner.k[0]", "q.k"}


@pytest.mark.parametrize("form", ["kernel", "python", "array", "numba"])
@pytest.mark.parametrize("name", PLACES)
def test_inputs_reach_constants_where_people_keep_them(name, form):
    fun, params = PLACES[name]
    problem, k = dk.ODEProblem(fun, (0, 1), {"x": 1}, params), np.array([0.25, 1.5, 2])
    if form == "numba" and name in NUMBA_CANNOT:
        with pytest.raises(dk.ModelError, match="form='python'"):
            dk.solve(problem, dk.grid(**{name: k}), form=form)
        return
    before = dk.solve(problem).x
    assert_allclose(dk.solve(problem, dk.grid(**{name: k}), form=form).x, np.exp(-k), rtol=1e-5)
    assert dk.solve(problem).x == before


def test_two_globals_of_one_name_are_ambiguous():
    problem = dk.ODEProblem(lambda t, y: -helper(y) - settings.loss(y), (0, 1), [1])
    with pytest.raises(ValueError, match="'RATE' is ambiguous"):
        dk.solve(problem, dk.grid(RATE=[1]))
    with pytest.raises(ValueError, match="'t_end' is ambiguous"):
        dk.solve(dk.ODEProblem(lambda t, y, t_end=1: y * t_end, (0, 1), [1]), dk.grid(t_end=[1]))


def test_an_input_that_changes_nothing_is_reported():
    problem = dk.ODEProblem(lambda t, y, used=1, unused=2: -used * y, (0, 1), [1])
    with pytest.raises(ValueError, match="'unused' never reaches"):
        dk.solve(problem, dk.grid(unused=[1, 2]))
    with pytest.warns(dk.SolveWarning, match="'unused' changed nothing"):
        dk.solve(problem, dk.grid(unused=[1, 2]), form="python")


def test_names_stay_text():
    with pytest.raises(ValueError, match="not an input"):
        dk.solve(DECAY, dk.grid(**{"k[__import__('this')]": [1]}))
    assert "this" not in sys.modules
    names = ["double", "a/b", "θ", "x; }"]
    ds = dk.solve(dk.ODEProblem(decay, (0, 1), dict.fromkeys(names, 1)), dk.grid(**{"a/b_init": 2}))
    assert_allclose(ds[names].to_array(), np.exp(-1) * np.array([1, 2, 1, 1]), rtol=1e-6)


WHOLE, NAMED, SERIES, PLAIN = np.array([1, 2]), Pair(1, 1), pd.Series({"k": 1.0}), (1.0, 7.25)


class Attributes(dict):
    def __init__(self, **values):
        self.__dict__ = self
        self.update(values)


class Cached:
    k = 1.0

    @functools.cached_property
    def same(self):
        return self.k


def imports_inside(t, y, p):
    import settings_module

    return -(p.RATE + settings_module.RATE) * y


ALIASES = {
    "p[0]": (lambda t, y, p: -(p[0] + WHOLE[0]) * y, WHOLE),
    "p.j": (lambda t, y, p: -(p.j + NAMED.j) * y, NAMED),
    "p['k']": (lambda t, y, p: -(p["k"] + SERIES["k"]) * y, SERIES),
    "p.a": (lambda t, y, p: -(p.a + p["a"]) * y, Attributes(a=1)),
    "p.k": (lambda t, y, p: -(p.k + p.same) * y, Cached()),
    "p.RATE": (imports_inside, settings),
}


@pytest.mark.parametrize("form", ["kernel", "python", "array"])
@pytest.mark.parametrize("name", ALIASES)
def test_an_input_reaches_every_name_of_its_object(name, form, monkeypatch):
    monkeypatch.setitem(sys.modules, "settings_module", settings)
    fun, p = ALIASES[name]
    fun(0, 1, p)  # as an earlier run with SciPy would
    ds = dk.solve(
        dk.ODEProblem(fun, (0, 1), {"x": 1}, (p,)), dk.grid(**{name: [0.5, 1.5]}), form=form
    )
    assert_allclose(ds.x, np.exp([-1, -3]), rtol=1e-5)


@numba.njit
def compiled_helper(y):
    return RATE * y


@pytest.mark.parametrize("form", ["kernel", "python", "array", "numba"])
def test_a_global_that_a_compiled_helper_reads_too(form):
    problem = dk.ODEProblem(lambda t, y: -RATE * y - compiled_helper(y), (0, 1), {"x": 1})
    for version in (problem, pickle.loads(pickle.dumps(problem))):
        assert_allclose(dk.solve(version, dk.grid(RATE=[1.5]), form=form).x, np.exp(-3), rtol=1e-5)


def test_an_input_that_would_reach_only_some_of_its_readers_is_refused():
    hidden = functools.singledispatch(helper)
    with pytest.raises(ValueError, match="would not reach helper"):
        dk.solve(dk.ODEProblem(lambda t, y: -RATE * y - hidden(y), (0, 1), [1]), dk.grid(RATE=[1]))
    problem = dk.ODEProblem(lambda t, y, p: -(p[0] + PLAIN[0]) * y, (0, 1), [1], (PLAIN,))
    with pytest.raises(ValueError, match="several names"):
        dk.solve(problem, dk.grid(**{"p[0]": [1]}))
    with pytest.raises(ValueError, match="'k' never reaches"):
        dk.solve(dk.ODEProblem(lambda t, y, k, on=0: y + on * k, (0, 1), [1]), dk.grid(k=[1, 2]))


def test_a_result_keeps_its_inputs_when_the_sweep_changes():
    table, dataset = pd.DataFrame({"k": [1.0]}), xr.Dataset({"k": ("i", [1.0])})
    results = [dk.solve(DECAY, sweep) for sweep in (table, dataset)]
    table.loc[0, "k"] = dataset.k[0] = 7
    assert [ds.k.item() for ds in results] == [1, 1]
