"""Solve into a store the chunks that it lacks."""

from __future__ import annotations

from collections.abc import Sequence

import dask
import numpy as np
import xarray as xr

from .cluster.boxes import Plan, Region
from .cluster.identity import identity
from .cluster.merging import Collector, Merger
from .problem.sweeps import Sweep
from .results.encoding import in_chunks, storable_coords
from .results.labels import Summary
from .results.statistics import Tally
from .results.store import Store
from .run import Run


def into_store(run: Run, store: Store, overwrite: bool) -> xr.Dataset:
    parts = identity(run.task, run.sweep)
    if store.holds(parts, overwrite) and store.is_tidy:  # which needs no right to write
        _compare_lazy(run.sweep, store)
    else:
        coords = storable_coords(run.labels)
        with store.claimed():
            if store.holds(parts, overwrite):
                _compare_lazy(run.sweep, store)
            else:
                _create(run, store, parts, coords)
            if not store.finished:
                _fill(run, store)
            store.finish(run.summary, run.labels.solved_by(store.record["chunk"], run.solvers))
    run.summary, dataset = Summary(**store.record["summary"]), store.open()
    run.labels.sweep = run.sweep.with_data(dataset)  # for the inputs of a member that failed
    return dataset


def _compare_lazy(sweep: Sweep, store: Store) -> None:
    """Only values tell a lazy sweep, since a Dask name does not follow what is read from disk."""
    if not sweep.lazy:
        return
    checks: list[object] = []
    theirs = sweep.with_data(store.open()).arrays
    for name, a, b in zip(sweep.inputs.names, sweep.arrays, theirs, strict=True):
        same = (a == b) | ((a != a) & (b != b))
        if name in store.late_inputs:
            blocks = same.rechunk(tuple(store.record["chunk"])).to_delayed().ravel()
            checks += map(dask.delayed(np.all), blocks[store.written()])
        else:
            checks.append(same.all())
    if not all(dask.compute(*checks)):
        raise store.refusal(["the sweep"])


def _create(run: Run, store: Store, parts: dict[str, str], coords: xr.Dataset) -> None:
    chunk = run.plan(len(run.devices)).chunk
    if store.record and run.sweep.lazy:  # it may be read from what is about to be replaced
        lazy = {name: x for name, x in coords.variables.items() if x.chunks}
        copy = store.set_aside(in_chunks(xr.Dataset(lazy), run.sweep, chunk))
        coords = coords.assign_coords({name: copy.variables[name] for name in lazy})
        run.sweep = run.sweep.with_data(copy)
    store.create(parts, chunk, run.labels, coords)


def _intact(run: Run, store: Store, plan: Plan, numbers: list[int]) -> list[int]:
    """Of some chunks, those that have lost no file, as they may to the purge of a scratch disk."""
    every = range(len(plan.shape))
    arrays = {name: every for name, f in run.labels.fields.items() if f.nbytes and not f.over}
    arrays |= {name: axes for name, (_, axes) in store.late_inputs.items()}
    indices = {number: plan.index(number) for number in numbers}
    for name, axes in arrays.items() if numbers else ():
        present = store.chunks_of(name, len(axes))
        indices = {n: x for n, x in indices.items() if tuple(x[axis] for axis in axes) in present}
    return [*indices]


def _fill(run: Run, store: Store) -> None:
    """The tasks write their chunks. Reductions across those are written here."""
    if run.sweep.lazy:  # so that the results belong to the very inputs stored beside them
        run.sweep = run.sweep.with_data(store.open().drop_vars(store.late_inputs))
    plan, written = Plan(run.sweep.shape, tuple(store.record["chunk"])), store.written()
    merger = run.task.statistics and Merger(plan, run.task.statistics)

    def write(place: Region, variables: dict[str, np.ndarray]) -> None:
        fields = run.labels.fields
        store.write_arrays({k: (place and fields[k].along(place), x) for k, x in variables.items()})

    def merge(region: Region, tallies: Sequence[Tally]) -> None:
        if merger:
            for number, place, tally in merger.add(region, tallies):
                write(place, merger.statistics.variables(number, tally))

    def solve_all_but(skipped: Sequence[int]) -> None:
        run.solve_chunks(plan, lambda region, solved: merge(region, solved.tallies), store, skipped)

    solve_all_but(written)
    # What was there before takes a while to go through, and so comes after the work.
    if len(intact := _intact(run, store, plan, written)) < len(written):
        solve_all_but([*run.solvers, *(written := intact)])
    for number, summary in zip(written, store.summaries(written), strict=True):
        run.note(number, summary)
    if merger:
        for number, tallies in zip(written, store.tallies(written), strict=True):
            merge(plan.region(number), tallies)
        if not len(plan):
            write((), merger.statistics.all_variables(Collector(plan, merger.statistics).tallies))
