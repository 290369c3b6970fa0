"""``Solver``: compile once, and call many times with little overhead."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from .cluster.boxes import whole
from .cluster.pool import current_worker, pool_of
from .cluster.tasks import Task, allowed_cores, noise_strides
from .codegen import c
from .integrate import build_kernel
from .integrate.layout import Numbering
from .jobs import device_for, make_job, statistics_of
from .options import Options, checked_seed
from .problem.build import Builder
from .problem.inputs import Column, Inputs
from .problem.ode import ODEProblem
from .runtime import passes, registry
from .runtime.batch import Batch
from .runtime.device import Device


class Solver:
    """A problem compiled for some inputs, for use in a loop such as an optimiser's.

    The problem's functions are read once, here. Calls involve neither Dask nor xarray, and do not
    warn of failed members: look at ``status``.

    Parameters
    ----------
    problem : ODEProblem or SDEProblem
    inputs : sequence of str
        The names of the real numbers to vary, as in a sweep.
    **options
        Those of `solve`, from ``method`` to ``threads``. For a reduction across members, their
        dimensions are "member" and "path". With ``loss`` and ``wrt`` it gives what `gradient` does.

    Examples
    --------
    >>> import daskode as dk
    >>> solver = dk.Solver(dk.ODEProblem(lambda t, y, k: -k * y, (0, 1), {"x": 1}), ["k"])
    >>> solver(k=[1, 2])["x"].round(5)
    array([0.36788, 0.13534])
    """

    def __init__(self, problem: ODEProblem, inputs: Sequence[str] = (), **options: Any):
        self._options = checked = Options.given("Solver", options)
        self.inputs = (inputs,) if isinstance(inputs, str) else tuple(inputs)
        builder = Builder(problem, checked.loss)
        fixed = builder.binding.fixed_inputs(
            checked.wrt, Inputs(self.inputs, "f" * len(self.inputs))
        )
        self._fixed = list(fixed.values())
        columns = Inputs((*self.inputs, *fixed), "f" * (len(self.inputs) + len(fixed)))
        checked.check_fits(problem)
        self._job = job = make_job(checked, problem, builder, columns)
        self._paths = (checked.paths,) if checked.paths else ()
        self._statistics = statistics_of(checked, job, ["member", "path"][: 1 + len(self._paths)])
        self._device(device_for(checked, job, 1)).prepare(job.recipe)

    def _device(self, name: str) -> Device:
        if name == "cpu":  # the quick way, for small calls
            return registry.choose(name, self._job.recipe)
        with pool_of(current_worker()).lend(name, self._job.recipe, wait=False) as device:
            registry.report(registry.faults())
            return device

    @property
    def seed(self) -> int | None:
        """Of an SDE's noise, which is the same at each call until this is set."""
        return self._job.settings.seed

    @seed.setter
    def seed(self, seed: int) -> None:
        if self.seed is None:
            raise ValueError("a seed is for an SDEProblem")
        settings = dataclasses.replace(self._job.settings, seed=checked_seed(seed))
        self._job = dataclasses.replace(self._job, settings=settings)

    def source(self) -> str:
        """The kernel, with the model and the method in it, as OpenCL C.

        Every device gets this same program in its own language. Under ``method="auto"`` it is
        that of the explicit method.
        """
        if (form := self._job.recipe.model.form) != "kernel":
            raise ValueError(f"a model in the form {form!r} is not part of the kernel")
        return c.render(build_kernel(self._job.recipe, 1, by_time=True), c.OPENCL)[0]

    def __repr__(self) -> str:
        recipe, inputs = self._job.recipe, ", ".join(self.inputs) or "no inputs"
        return f"<Solver of {inputs}: {recipe.method} in {recipe.real}, form {recipe.model.form}>"

    def __call__(self, /, **inputs: Any) -> dict[str, Any]:
        """Solve one member for each element of the inputs.

        Parameters
        ----------
        **inputs : array_like
            A 1-D array for each input, all of one length. A single number serves all members.
            What is masked counts as NaN.

        Returns
        -------
        dict of arrays
            The variables that `solve` gives, with the members along the first axis and any paths
            along the second. They are CuPy arrays if an input is.
        """
        if inputs.keys() != set(self.inputs):
            raise TypeError(f"this solver takes the inputs {list(self.inputs)}, not {list(inputs)}")
        job, options, cupy = self._job, self._options, sys.modules.get("cupy")
        on_gpu = [x for x in inputs.values() if isinstance(x, cupy.ndarray)] if cupy else []
        xp: Any = cupy if on_gpu else np
        columns, count = self._columns(inputs, xp)
        name = device_for(options, job, size := count * (options.paths or 1))
        if on_gpu and options.device in ("auto", "cuda", "hip"):
            name = f"{'hip' if xp.cuda.runtime.is_hip else 'cuda'}:{on_gpu[0].device.id}"
        device = self._device(name)
        if on_gpu and device.xp is not xp:
            raise TypeError(f"CuPy arrays need a CUDA or HIP device, but this solver uses {device}")
        shape, numbering = (count, *self._paths), None
        strides: tuple[int, ...] = ()
        if job.recipe.model.noise:
            strides = noise_strides(shape, bool(self._paths), options.common_noise)
            numbering = Numbering.of(whole(shape), strides)
        if statistics := self._statistics:
            blocks = [x.get() if on_gpu else x for x, _ in columns]
            blocks = [x.reshape(-1, *[1] * len(self._paths)) for x in blocks]
            solved = Task(job, name, options.threads, strides, statistics).solve_on(
                device, whole(shape), blocks, lambda count: None
            )
            variables = solved.arrays | statistics.all_variables(solved.tallies)
            return {name: xp.asarray(values) for name, values in variables.items()}
        batch = Batch(
            job, size, columns, options.threads, xp=xp, numbering=numbering, cores=allowed_cores()
        )
        return job.variables(passes.solve(device, batch), shape)

    def _columns(self, inputs: dict[str, Any], xp: Any) -> tuple[list[Column], int]:
        """Those of all inputs, and the count of members that they make, paths apart."""
        columns, count = [], None
        for name in self.inputs:
            values = xp.asarray(given := inputs[name])
            if values.ndim > 1 or values.dtype.kind not in "biuf":
                raise TypeError(
                    f"the input {name!r} must be a 1-D array of real numbers, but has shape "
                    f"{values.shape} and type {values.dtype}"
                )
            if isinstance(given, np.ma.MaskedArray):
                values = xp.where(xp.asarray(np.ma.getmaskarray(given)), np.nan, values)
            if not values.ndim:
                values = values[None]
            elif count is None:
                count = len(values)
            elif count != len(values):
                lengths = {key: len(x) for key, x in inputs.items() if np.ndim(x)}
                raise ValueError(f"the inputs must be of one length, but have {lengths}")
            columns.append(Column(values, *self._paths))
        for value in self._fixed:
            columns.append(Column(xp.full(1, value)))
        return columns, 1 if count is None else count
