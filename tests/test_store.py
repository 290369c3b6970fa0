"""The Zarr store: plain when finished, unmistakable when not, and resumable."""

import datetime
import json
import pickle
import shutil
import warnings
from pathlib import Path
from unittest import mock

import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr

import daskode as dk
from daskode.results.files import Folder
from daskode.results.store import Store

from .models import BLOW_UP, DECAY, LORENZ, decay

SWEEP = dk.grid(rho=np.linspace(0, 50, 40), sigma=[8, 10, 12])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.zarr"


@pytest.fixture
def writes(monkeypatch):
    """The numbers of the chunks written. Set ``limit`` to interrupt a run."""

    class Writes(list):
        limit = np.inf

    def write(self, number, *args):
        if len(writes) >= writes.limit:
            raise KeyboardInterrupt
        original(self, number, *args)
        writes.append(number)

    writes, original = Writes(), Store.write
    monkeypatch.setattr(Store, "write", write)
    return writes


def test_a_finished_store_is_plain_zarr(path):
    table = pd.DataFrame(
        {"k": [0.0, 2], "who": ["Zoë", "Al"], "when": pd.to_datetime(["2020-01-01", "2021-06-30"])}
    )
    problem = dk.ODEProblem(decay, (0, 1), [1j, 0])
    with warnings.catch_warnings(action="error"):
        ds = dk.solve(problem, table, t_eval=[0, 1], store=path)
        reopened = xr.open_zarr(path).compute()
    assert ds.y.chunks and ds.status.dtype == np.int8
    xr.testing.assert_equal(reopened, dk.solve(problem, table, t_eval=[0, 1]))
    xr.testing.assert_identical(reopened, ds.compute())
    assert {p.name for p in path.iterdir()} == {"zarr.json", "daskode_run", *reopened.variables}


def test_a_rerun_solves_only_what_is_missing(path, writes):
    writes.limit = 3
    with pytest.raises(KeyboardInterrupt):
        dk.solve(LORENZ, SWEEP, store=path, chunks=12)
    with pytest.raises(Exception, match="daskode_incomplete_resume_the_run"):
        xr.open_zarr(path)
    writes.limit = np.inf
    for _ in range(2):
        ds = dk.solve(LORENZ, SWEEP, store=path)
        assert sorted(writes) == list(range(10))
        xr.testing.assert_equal(ds.compute(), dk.solve(LORENZ, SWEEP))


@pytest.mark.parametrize(
    ("changes", "difference"),
    [
        ({"rtol": 1e-5}, "rtol"),
        ({"t_eval": [1]}, "t_eval"),
        ({"sweep": dk.grid(k=[1, 3])}, "the sweep"),
        ({"problem": dk.ODEProblem(lambda t, y, k: k * y, (0, 1), {"x": 1})}, "the model"),
        ({"problem": dk.ODEProblem(decay, (0, 1), {"x": 2})}, "y0"),
    ],
)
def test_another_run_is_refused_unless_overwriting(changes, difference, path):
    arguments = {"problem": DECAY, "sweep": dk.grid(k=[1, 2])}
    first = dk.solve(**arguments, store=path).compute()
    with pytest.raises(ValueError, match=f"differs in {difference}\\."):
        dk.solve(**arguments | changes, store=path)
    xr.testing.assert_identical(xr.open_zarr(path).compute(), first)
    second = dk.solve(**arguments | changes, store=path, overwrite=True)
    xr.testing.assert_equal(second.compute(), dk.solve(**arguments | changes))


def test_other_data_is_never_replaced(path, tmp_path):
    xr.Dataset({"precious": ("i", [1, 2])}).to_zarr(path, consolidated=False)
    (tmp_path / "notes.txt").write_text("mine")
    for target in (path, tmp_path, tmp_path / "notes.txt"):
        with pytest.raises(ValueError, match="not a daskode store|is a file"):
            dk.solve(DECAY, store=target, overwrite=True)
    assert xr.open_zarr(path, consolidated=False).precious.values.tolist() == [1, 2]
    assert (tmp_path / "notes.txt").read_text() == "mine"


def test_bad_input_leaves_a_store_alone(path):
    dk.solve(DECAY, store=path)
    with pytest.raises(ValueError, match="cannot be the name of an array"):
        dk.solve(dk.ODEProblem(decay, (0, 1), {"a/b": 1}), store=path, overwrite=True)
    assert xr.open_zarr(path).x.values == dk.solve(DECAY).x


@pytest.mark.parametrize(
    ("state", "dim", "message"),
    [("x", 0, "0 cannot name a dimension"), ("é" * 128, "i", "too long for an array")],
    ids=["dimension", "long"],
)
def test_names_that_zarr_cannot_take_are_refused(state, dim, message, path):
    sweep = xr.Dataset({"k": ((dim,), [1.0, 2])})
    with pytest.raises(ValueError, match=message):
        dk.solve(dk.ODEProblem(decay, (0, 1), {state: 1}), sweep, store=path)
    assert not path.exists()


@pytest.mark.parametrize("where", ["folder", "url"])
def test_a_result_never_reads_a_later_run(where, path):
    store = path if where == "folder" else f"memory://{path}"
    first, status = dk.solve(DECAY, dk.grid(k=[1, 2]), store=store), dk.StoreStatus(store)
    results = [first, status.open(), pickle.loads(pickle.dumps(first))]  # as a worker has it
    assert all(ds.x.values[0] == pytest.approx(np.exp(-1)) for ds in results)
    dk.solve(DECAY, dk.grid(k=[5, 6]), store=store, overwrite=True)
    for read in [status.open, *(ds.x.compute for ds in results)]:
        with pytest.raises(dk.StoreError, match="no longer holds the run"):
            read()


def test_a_result_is_whole_or_refused_at_each_step_of_its_replacement(path, monkeypatch):
    first, outcomes = dk.solve(DECAY, dk.grid(k=[1, 2]), store=path), []
    expected = first.compute()

    def remove(files, *args, inner=Folder.remove):
        inner(files, *args)
        try:
            outcomes.append(first.compute().equals(expected))
        except dk.StoreError:
            outcomes.append("refused")

    monkeypatch.setattr(Folder, "remove", remove)
    dk.solve(DECAY, dk.grid(k=[5, 6]), store=path, overwrite=True)
    assert "refused" in outcomes and False not in outcomes


def test_an_unfinished_result_outlives_the_end_of_its_run_but_not_its_store(path, writes):
    writes.limit = 3
    with pytest.raises(KeyboardInterrupt):
        dk.solve(LORENZ, SWEEP, store=path, chunks=12)
    so_far = (status := dk.StoreStatus(path)).open()
    writes.limit, before = np.inf, so_far.compute()
    dk.solve(LORENZ, SWEEP, store=path)
    xr.testing.assert_equal(so_far.compute(), before)
    xr.testing.assert_equal(status.open().compute(), before)
    shutil.rmtree(path)
    with pytest.raises(dk.StoreError, match="no longer holds the run"):
        so_far.compute()


def test_the_consolidated_metadata_is_what_zarr_would_write(path):
    dk.solve(LORENZ, SWEEP, t_eval=[0, 1], store=path)
    ours = json.loads((path / "zarr.json").read_text())
    with warnings.catch_warnings(action="ignore"):
        zarr.consolidate_metadata(path)
    assert ours == json.loads((path / "zarr.json").read_text())


@pytest.mark.parametrize("states", [3, 7])
def test_a_vector_of_states_is_stored_in_order(states, path):
    problem = dk.ODEProblem(decay, (0, 1), np.arange(states))
    options = {"sweep": dk.grid(k=np.linspace(0, 1, 2001)), "t_eval": np.linspace(0, 1, 11)}
    stored = dk.solve(problem, store=path, chunks=1500, **options)
    xr.testing.assert_equal(stored.compute(), dk.solve(problem, **options))


def test_failures_are_reported_on_a_rerun_too(path):
    for _ in range(2):
        with pytest.warns(dk.SolveWarning, match="2 of 3 members failed.*a=1"):
            dk.solve(BLOW_UP, dk.grid(a=[0.25, 1, 2]), store=path, chunks=1)


def test_lazy_sweep_into_a_url():
    sweep = xr.Dataset({"k": ("i", np.linspace(0, 1, 50))}).chunk(i=7)
    ds = dk.solve(DECAY, sweep, store="memory://daskode-test.zarr", chunks=20)
    np.testing.assert_allclose(ds.x, np.exp(-ds.k), rtol=1e-6)


def test_a_lazy_sweep_is_known_by_its_values(path, tmp_path):
    def sweep_from(k):
        xr.Dataset({"k": ("i", k)}).to_zarr(tmp_path / "sweep", mode="w", consolidated=False)
        return xr.open_zarr(tmp_path / "sweep", consolidated=False)

    first = dk.solve(DECAY, sweep_from([1.0, 2]), store=path).persist()
    dk.solve(DECAY, sweep_from([1.0, 2]), store=path)
    with pytest.raises(ValueError, match="differs in the sweep"):
        dk.solve(DECAY, sweep_from([1.0, 3]), store=path)
    second = dk.solve(DECAY, sweep_from([1.0, 3]), store=path, overwrite=True)
    np.testing.assert_allclose(second.x / first.x, [1, np.exp(-1)], rtol=1e-5)


def test_a_run_can_continue_from_the_store_that_it_replaces(path):
    first = dk.solve(DECAY, dk.grid(k=[1, 2]), store=path)
    second = dk.solve(DECAY, first[["x"]].rename(x="x_init"), store=path, overwrite=True)
    np.testing.assert_allclose(second.x, np.exp([-2, -4]), rtol=1e-5)


def test_stored_inputs_are_the_ones_that_were_solved(path):
    sweep = xr.Dataset({"k": ("i", np.zeros(9))}).chunk(i=4)
    sweep["k"] = "i", sweep.k.data.map_blocks(lambda block: np.random.rand(len(block)))
    ds = dk.solve(DECAY, sweep, store=f"file://{path}", chunks=2)
    np.testing.assert_allclose(ds.x, np.exp(-ds.k), rtol=1e-6)


def test_labels_of_any_kind_are_stored(path):
    table = pd.DataFrame({"k": [1.0, 2], "day": [datetime.date(2020, 1, d) for d in (1, 2)]})
    table["zoned"] = pd.date_range("2020", periods=2, tz="UTC")
    table["bin"] = pd.cut(table.k, 2)
    assert dk.solve(DECAY, table, store=path).day.values.tolist() == ["2020-01-01", "2020-01-02"]
    stacked = dk.grid(k=[1, 2], x_init=[3, 4]).stack(m=["k", "x_init"])
    stacked.k.attrs = {"units": "days since then", "scale_factor": 5}
    ds = dk.solve(DECAY, stacked, store=path, overwrite=True)
    np.testing.assert_allclose(ds.x, ds.x_init * np.exp(-ds.k), rtol=1e-5)


def test_an_edited_copy_is_not_the_run_but_an_extended_store_is(path, tmp_path):
    sweep = dk.sample(4, {"k": (0, 1)})
    ds = dk.solve(DECAY, sweep, store=path)
    ds.isel(member=[0]).drop_encoding().to_zarr(tmp_path / "copy", consolidated=False)
    with pytest.raises(ValueError, match="not a daskode store"):
        dk.solve(DECAY, sweep, store=tmp_path / "copy")
    with warnings.catch_warnings(action="ignore"):
        xr.Dataset({"twice": 2 * ds.x.variable}).to_zarr(path, mode="a")
    assert "twice" in dk.solve(DECAY, sweep, store=path)


def test_a_drawn_sample_is_drawn_again_from_the_stored_seed(path, writes):
    def solve(high=1, factor=1, seed=None):
        sweep = dk.sample(8, {"k": (0, high), "x_init": (1, 2)}, seed=seed)
        sweep = pickle.loads(pickle.dumps(sweep.assign(k=factor * sweep.k))).chunk(member=3)
        return dk.solve(DECAY, sweep.assign_coords(t_end=[1, 2]), store=path, chunks=4)

    writes.limit = 1
    with pytest.raises(KeyboardInterrupt):
        solve()
    writes.limit, seed = np.inf, dk.StoreStatus(path).open().attrs["sweep_seed"]
    for other in [{"high": 2}, {"factor": 2}, {"seed": seed + 1}]:
        with pytest.raises(ValueError, match=f"differs in the sweep.*seed={seed}"):
            solve(**other)
    ds = solve()
    assert sorted(writes) == [0, 1, 2, 3]
    np.testing.assert_array_equal(ds.k, dk.sample(8, {"k": (0, 1), "x_init": (1, 2)}, seed=seed).k)
    np.testing.assert_allclose(ds.x, ds.x_init * np.exp(-ds.k * ds.t_end), rtol=1e-5)


def test_a_lazy_sweep_is_read_chunk_by_chunk(path, writes):
    read = []

    def block(block_id=None):
        read.append(block_id[1])
        return np.array([[0.1], [0.2]]) * np.arange(5 * block_id[1], 5 * block_id[1] + 5)

    k = da.map_blocks(block, chunks=((2,), (5,) * 20), meta=np.empty((0, 0)))
    sweep = xr.Dataset({"x_init": ("i", np.arange(100)), "k": (("j", "i"), k, {"units": "1/s"})})
    writes.limit = 2
    with pytest.raises(KeyboardInterrupt):
        dk.solve(DECAY, sweep, store=path, chunks=10)
    assert max(read) < 6
    with pytest.raises(ValueError, match="differs in the sweep"):
        dk.solve(DECAY, sweep.assign(k=sweep.k.where(sweep.x_init != 7, 0)), store=path)
    writes.limit = np.inf
    xr.testing.assert_equal(dk.solve(DECAY, sweep, store=path), dk.solve(DECAY, sweep))
    assert xr.open_zarr(path).k.units == "1/s"


def test_a_chunk_that_has_lost_a_file_is_solved_again(path, writes):
    options = {"t_eval": [0.5, 1], "reduce": {"top": ("x", "max", "rho")}, "save": ["x", "y"]}
    writes.limit = 6
    with pytest.raises(KeyboardInterrupt):
        dk.solve(LORENZ, SWEEP, store=path, chunks=10, **options)
    (path / "y/c/0/1/0").unlink()
    writes.limit = np.inf
    ds = dk.solve(LORENZ, SWEEP, store=path, **options)
    xr.testing.assert_equal(ds, dk.solve(LORENZ, SWEEP, **options))
    assert sorted(writes) == [0, 1, *range(1, 12)]


def test_an_empty_lazy_sweep(path):
    sweep = xr.Dataset({"k": ("i", np.zeros(0))}).chunk()
    for _ in range(2):
        assert dk.solve(DECAY, sweep, store=path).x.shape == (0,)


def test_the_status_and_the_finished_part_of_an_unfinished_store(path, writes):
    options = {"reduce": {"mean": ("x", "mean", "a")}, "save": ["x", "status"], "chunks": 2}
    problem, sweep = BLOW_UP, dk.grid(t_end=[2, 3], a=[0.25, 1, 0, 0])
    with pytest.raises(ValueError, match="no daskode store"):
        dk.StoreStatus(path)
    with pytest.warns(dk.SolveWarning):
        whole = dk.solve(problem, sweep, store=path.with_name("whole"), **options)
    with pytest.raises(KeyboardInterrupt), pytest.MonkeyPatch.context() as patch:
        patch.setattr(Store, "finish", mock.Mock(side_effect=KeyboardInterrupt))
        dk.solve(problem, sweep, store=path, **options)
    next(path.glob("_daskode/*/2")).unlink()  # as if its task had died between data and marker
    status = dk.StoreStatus(path)
    assert "unfinished\n6 of 8 members, in 3 of 4 chunks" in repr(status)
    assert repr(status).endswith("1 failed\n  1 step_too_small")
    assert status.provenance["daskode"] == dk.__version__ and status.devices[0].startswith("cpu")
    part = status.open()
    assert part.status.values.tolist() == [[0, -3, 0, 0], [-1, -1, 0, 0]]
    xr.testing.assert_equal(part.x, whole.x.where(part.status != -1))
    status = dk.StoreStatus(path.with_name("whole"))
    assert status.finished and status.failures == {"step_too_small": 2}
    xr.testing.assert_identical(status.open(), whole)


@pytest.mark.parametrize("name", ["finished", "unfinished"])
def test_a_store_of_the_first_release_opens_and_resumes(name, tmp_path, writes):
    shutil.unpack_archive(Path(__file__).parent / "stores/format-1.tar.gz", tmp_path, filter="data")
    status = dk.StoreStatus(tmp_path / name)
    assert status.members_done == (4 if name == "finished" else 2)
    np.testing.assert_allclose(status.open().x[1], np.exp([-0.5, -1]), rtol=1e-6)
    ds = dk.solve(DECAY, dk.grid(k=[0.0, 1, 2, 3]), t_eval=[0.5, 1], store=tmp_path / name)
    np.testing.assert_allclose(ds.x, np.exp(-ds.k * ds.t), rtol=1e-5)
    assert writes == [1] * (name == "unfinished")
