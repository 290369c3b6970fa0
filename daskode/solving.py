"""``solve`` and ``gradient``: from a problem and a sweep to a Dataset."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .cluster.pool import find_client
from .options import Options
from .problem.ode import ODEProblem
from .problem.sampling import redrawn
from .problem.sde import SDEProblem
from .run import Run

if TYPE_CHECKING:
    import xarray as xr


def solve(
    problem: ODEProblem,
    sweep: Any = None,
    *,
    method: str = "auto",
    t_eval: Any = None,
    rtol: float = 1e-6,
    atol: Any = None,
    dt: float | None = None,
    first_step: float | None = None,
    max_step: float | None = None,
    max_steps: int = 10**6,
    dtype: Any = "float64",
    device: str = "auto",
    form: str = "auto",
    save: Any = None,
    reduce: Mapping[str, Any] | None = None,
    sensitivities: Sequence[str] | None = None,
    paths: int | None = None,
    seed: int | None = None,
    common_noise: bool = False,
    threads: int | None = None,
    chunks: Any = None,
    store: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    client: Any = None,
    progress: bool | None = None,
) -> xr.Dataset:
    """Solve a problem for each member of a sweep.

    Parameters
    ----------
    problem : ODEProblem or SDEProblem
    sweep : xarray.Dataset or pandas.DataFrame, optional
        The inputs, which broadcast by dimension name. See `grid` and `sample`. Without a sweep,
        one member is solved.
    method : str
        "auto" takes an explicit method that suits `rtol`, and a stiff one for the members that
        need it. Explicit: bs3, dopri5, tsit5, vern7, vern9 and rk4, which needs `dt`. Stiff:
        rosenbrock23, rodas4, rodas5p, kvaerno3, kvaerno5. SciPy's names select the nearest.
        For an SDE, which needs `dt`: em, heun, siea, sriw1, sra1, or "auto" for one that suits
        its noise.
    t_eval : array_like, optional
        Output times, in the direction of the span. By default only the last state is kept.
    rtol : float
        The relative tolerance of each step.
    atol : float, sequence or mapping, optional
        The absolute tolerance, for all states or for each. The default is
        ``1e-3 * rtol * min(1, s)``, where ``s`` is the state's initial magnitude.
    dt : float, optional
        A fixed step, in place of error control.
    first_step, max_step : float, optional
        The size of the first attempt, and a bound on all.
    max_steps : int
        A bound on each member's adaptive attempts, forced stops apart.
    dtype : {"float64", "float32"}
    device : str
        "auto", "cpu", "cuda", "hip", "metal" or "opencl", with an optional ":index".
    form : {"auto", "kernel", "numba", "array", "python"}
        How the model is run. "auto" traces it into the kernel, and failing that uses Numba.
    save : list of str, optional
        The states and observables to keep; by default all. With a reduction across members, the
        variables of any kind to keep for each member; by default none.
    reduce : mapping, optional
        ``{name: (variable, how)}`` reduces a state or an observable over time, on the continuous
        solution. ``how`` is "min", "max", "argmin", "argmax", "mean", "std" or "integral".
        ``{name: (variable, how, dims)}`` reduces any variable across the members along some
        dimensions, by "mean", "var", "std", "min", "max" or a `Histogram`.
    sensitivities : list of str, optional
        Inputs to differentiate by, whether swept or not. Each real variable gets a companion
        ``<name>_sens`` along a last dimension ``wrt``. See also `gradient`.
    paths : int, optional
        For an SDE, the replicates of each point of the sweep, along a dimension ``path``.
    seed : int, optional
        Of an SDE's noise. One that is drawn is recorded in ``attrs``.
    common_noise : bool
        Whether all points of the sweep have the same noise, path by path.
    threads : int, optional
        The most CPU threads for a chunk; by default all that the process may use.
    chunks : "auto", int or mapping, optional
        The members in a chunk, in all or by dimension. Without `store`, makes the result lazy.
    store : path or URL, optional
        A Zarr store for the workers to write. The same call again finishes an interrupted run.
        See also `StoreStatus`.
    storage_options : mapping, optional
        Passed to fsspec, for a URL.
    overwrite : bool
        Whether to replace a daskode store that is there.
    client : distributed.Client or False, optional
        By default the active client. Without one, or with False, this machine does the work.
    progress : bool, optional
        Whether to show a bar; by default, for long work in a terminal or a notebook.

    Returns
    -------
    xarray.Dataset
        The saved variables, the reductions, the record of each event, and each member's
        ``status``, ``t_final`` and ``n_steps``.

    Raises
    ------
    ValueError, TypeError, ModelError, DeviceError
        All before any work starts. A member that fails never raises; see `Status`.
    StoreError, ConnectionError
        If the store cannot be written, or the cluster's scheduler is lost.

    Examples
    --------
    >>> import daskode as dk
    >>> problem = dk.ODEProblem(lambda t, y, k: -k * y, (0, 1), {"x": 1})
    >>> dk.solve(problem, dk.grid(k=[1, 2])).x.values.round(5)
    array([0.36788, 0.13534])
    """
    options = Options(
        method, t_eval, rtol, atol, dt, first_step, max_step, max_steps, dtype, device, form, save,
        reduce, sensitivities, paths, seed, common_noise, threads,
    )  # fmt: skip
    return _deliver(
        problem, sweep, options, chunks, store, storage_options, overwrite, client, progress
    )


def gradient(
    problem: ODEProblem,
    sweep: Any,
    loss: Callable[..., Any],
    wrt: Sequence[str],
    *,
    chunks: Any = None,
    store: Any = None,
    storage_options: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    client: Any = None,
    progress: bool | None = None,
    **options: Any,
) -> xr.Dataset:
    """A loss and its gradient for each member, at a cost that does not grow with the inputs.

    This is reverse mode. A problem that that does not cover is differentiated in forward mode, and
    ``attrs["mode"]`` says which it was.

    Parameters
    ----------
    problem : ODEProblem or SDEProblem
    sweep : xarray.Dataset or pandas.DataFrame or None
    loss : callable
        ``loss(t, y, ...)`` returns one real number, and receives the parameters that its signature
        names. It is summed over the times of ``t_eval`` that a member reaches, or else taken at
        the end. It can read observations through ``np.interp`` or a `Table`.
    wrt : list of str
        The inputs to differentiate by, whether swept or not.
    chunks, store, storage_options, overwrite, client, progress, **options
        As for `solve`.

    Returns
    -------
    xarray.Dataset
        ``loss``, and ``grad`` along a last dimension ``wrt``, with each member's ``status``.

    Examples
    --------
    >>> problem = ODEProblem(lambda t, y, k: -k * y, (0, 1), {"x": 1})
    >>> gradient(problem, grid(k=[1]), lambda t, y: y[0], ["k", "x_init"]).grad.values.round(5)
    array([[-0.36788,  0.36788]])
    """
    checked = Options.given("gradient", options | {"loss": loss, "wrt": wrt})
    return _deliver(
        problem, sweep, checked, chunks, store, storage_options, overwrite, client, progress
    )


def _deliver(
    problem: ODEProblem,
    sweep: Any,
    options: Options,
    chunks: Any,
    store: Any,
    storage_options: Any,
    overwrite: bool,
    client: Any,
    progress: bool | None,
) -> xr.Dataset:
    if store is None and (overwrite or storage_options):
        raise ValueError("overwrite and storage_options need a store")
    if store is not None:
        from .results.store import Store

        store = Store(store, storage_options)
        if not overwrite:  # the seeds that were drawn are part of the run
            sweep = redrawn(sweep, store.record.get("sweep_seed"))
            if isinstance(problem, SDEProblem) and options.seed is None:
                options.seed = store.record.get("seed")
    eager = store is None and chunks is None
    run = Run(problem, sweep, options, chunks, find_client(client), progress, eager)
    if store is not None:
        from .storing import into_store

        dataset = into_store(run, store, overwrite)
    elif chunks is not None:
        return run.lazily()
    else:
        dataset = run.into_memory()
    run.summary.warn(run.labels)
    return dataset
