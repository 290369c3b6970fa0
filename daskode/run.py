"""One solve, from its checked arguments to a Dataset in memory or a lazy one."""

from __future__ import annotations

import dataclasses
import math
import sys
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .cluster.boxes import Plan, Region, whole
from .cluster.local import solve_here
from .cluster.merging import Collector
from .cluster.pool import current_worker, pool_of
from .cluster.remote import Dispatcher
from .cluster.sizing import check_chunks, make_plan
from .cluster.tasks import Solved, Task, allowed_cores, noise_strides
from .integrate.layout import STIFF_METHOD
from .jobs import device_for, fields_of, make_job, statistics_of
from .options import Options
from .problem.build import Builder
from .problem.inputs import Column
from .problem.sweeps import Sweep
from .progress import Progress
from .results.labels import Labels, Summary
from .results.statistics import Tally
from .runtime import cpu
from .runtime.batch import Job
from .runtime.device import Device
from .version import __version__

if TYPE_CHECKING:
    import xarray as xr

    from .results.store import Store


_FOR_A_RESULT = (
    "Pass store='result.zarr' to write it to disk, chunks='auto' to compute it lazily, "
    "or keep less with save= and t_eval="
)
_FOR_A_SWEEP = (
    "With store= or chunks= it is read chunk by chunk, unless solve is called within a Dask task"
)


class Run:
    """A solve whose arguments have been checked."""

    def __init__(
        self,
        problem: Any,
        sweep: Any,
        options: Options,
        chunks: Any,
        client: Any,
        progress: Any,
        eager: bool,
    ):
        builder = Builder(problem, options.loss)
        options.check_fits(problem)
        sweep = Sweep.read(sweep, builder.binding.find, builder.binding.refuse)
        sweep = sweep.with_fixed(builder.binding.fixed_inputs(options.wrt, sweep.inputs))
        sweep = sweep.with_paths(options.paths) if options.paths else sweep
        worker = current_worker()
        self.sweep = sweep = _loaded(sweep) if sweep.lazy and (eager or worker) else sweep
        self.chunks = check_chunks(chunks, sweep)
        examples = sweep.inputs.split([*map(Column, sweep.members(sweep.spread(8)))])
        members = np.array([column.values for column in examples], float) if examples else None
        single = [i for i, array in enumerate(sweep.arrays) if array.dtype == np.float32]
        job = make_job(options, problem, builder, sweep.inputs, members, single)
        fields, statistics = fields_of(job), statistics_of(options, job, sweep.dims)
        coords: dict[str, Any] = {}
        if options.t_eval is not None and not options.loss:
            coords["t"] = np.array(options.t_eval, float, ndmin=1)
        if options.wrt:
            coords["wrt"] = list(options.wrt)
        if statistics:
            fields, coords = statistics.fields, coords | statistics.coords
        self.labels = Labels(sweep, fields, coords, _attrs(job, options))
        strides = noise_strides(sweep.shape, bool(options.paths), options.common_noise)
        device = device_for(options, job, sweep.size)
        strides = strides if job.recipe.model.noise else ()
        self.task = Task(job, device, options.threads, strides, statistics, allowed_cores())
        self.client, self.progress, self.summary = client, progress, Summary()
        self.devices: list[Device] = []
        self.solvers: dict[int, str] = {}  # what solved each chunk
        if client:
            from .cluster.plugin import survey

            self.gpu = survey(client, device, job.recipe)
        else:
            self.devices = pool_of(worker).for_one_solve(device, job.recipe)
            self.gpu = self.devices[0].gpu

    def plan(self, workers: int) -> Plan:
        workers = sum(self.client.nthreads().values()) if self.client else workers
        return make_plan(self.task, self.sweep, self.chunks, max(workers, 1), self.gpu)

    def lazily(self) -> xr.Dataset:
        from .cluster.lazy import lazy_arrays

        plan = self.plan(cpu.cores())
        arrays = lazy_arrays(self._task_for(plan, cpu.cores()), plan, self.labels)
        return self.labels.dataset(arrays, {"devices": self.task.device})

    def _task_for(self, plan: Plan, workers: int) -> Task:
        """Where Dask runs the chunks side by side, each keeps to one thread."""
        return dataclasses.replace(self.task, threads=1) if len(plan) >= workers else self.task

    def into_memory(self) -> xr.Dataset:
        sweep, labels, statistics = self.sweep, self.labels, self.task.statistics
        size = sum(math.prod(f.along(sweep.shape)) * f.nbytes for f in labels.fields.values())
        if statistics:
            size += int(statistics.bytes_a_member(sweep.shape, math.inf) * sweep.size)
        _check_memory("the result", size, _FOR_A_RESULT)
        attrs: dict[str, str] = {}
        if self.client or len(self.devices) > 1:
            own = {name: f for name, f in labels.fields.items() if not f.over}
            arrays = {name: np.empty(labels.shape(name), f.dtype) for name, f in own.items()}
            plan = self.plan(len(self.devices))
            collector = Collector(plan, statistics) if statistics else None

            def keep(region: Region, solved: Solved) -> None:
                for name, values in solved.arrays.items():
                    arrays[name][region] = values
                if collector:
                    collector.collect(region, solved.tallies)

            self.solve_chunks(plan, keep)
            tallies: Sequence[Tally] = collector.tallies if collector else ()
            attrs = labels.solved_by(plan.chunk, self.solvers)
        else:
            with Progress(sweep.size, self.progress) as report:
                solved = self.task.solve_on(
                    self.devices[0], whole(sweep.shape), sweep.arrays, report
                )
            arrays, self.summary, tallies = solved
        arrays |= statistics.all_variables(tallies) if statistics else {}
        return labels.dataset(arrays, attrs | {"devices": ", ".join(self.summary.devices)})

    def note(self, number: int, summary: Summary) -> None:
        self.summary.add(summary)
        self.solvers[number] = sys.intern(summary.solver or summary.devices[0])

    def solve_chunks(
        self,
        plan: Plan,
        keep: Callable[[Region, Solved], None],
        store: Store | None = None,
        skipped: Sequence[int] = (),
    ) -> None:
        """``keep`` gets one chunk at a time, without the arrays that went to the ``store``."""
        done, lock = set(skipped), threading.Lock()
        regions = ((i, plan.region(i)) for i in range(len(plan)) if i not in done)

        def take(number: int, region: Region, solved: Solved) -> None:
            with lock:
                self.note(number, solved.summary)
                keep(region, solved)

        with Progress(self.sweep.size, self.progress, plan.members(skipped)) as report:
            if self.client:
                task = self._task_for(plan, sum(self.client.nthreads().values()))
                Dispatcher(self.client, task, self.sweep, store).solve(regions, take, report)
            else:
                solve_here(self.task, self.sweep, store, regions, self.devices, take, report)


def _loaded(sweep: Sweep) -> Sweep:
    """Compute a lazy sweep, once. A task does so itself, since it must not wait on its cluster."""
    _check_memory("the lazy sweep", sweep.dataset.nbytes, _FOR_A_SWEEP)
    scheduler = {"scheduler": "synchronous"} if current_worker() else {}
    return sweep.with_data(sweep.dataset.compute(**scheduler))


def _attrs(job: Job, options: Options) -> dict[str, Any]:
    settings = job.settings
    attrs: dict[str, Any] = {"method": job.recipe.method, "form": job.recipe.model.form}
    if tangents := job.recipe.model.tangents:
        attrs["mode"] = "reverse" if tangents.reverse else "forward"
    if job.recipe.hands_over:
        attrs["stiff_method"] = STIFF_METHOD
    if settings.seed is not None:
        attrs["seed"] = settings.seed
    if settings.dt:
        return attrs | {"dt": settings.dt, "version": __version__}
    atol: Any = "auto" if settings.atol is None else settings.atol.tolist()
    if settings.atol is not None and len(set(atol)) == 1:
        atol = atol[0]
    return attrs | {"rtol": settings.rtol, "atol": atol, "version": __version__}


def _check_memory(what: str, size: int, advice: str) -> None:
    if size > 2**28:
        import distributed  # as a whole, since another thread may be importing it too
        import psutil

        # Dask knows of container limits.
        free = min(psutil.virtual_memory().available, distributed.system.MEMORY_LIMIT)
        if size > 0.9 * free:
            raise ValueError(
                f"{what} would take {size / 1e9:,.1f} GB of memory, and {free / 1e9:,.1f} GB "
                f"are free. {advice}"
            )
