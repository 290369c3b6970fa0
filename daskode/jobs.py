"""Turn checked options and a problem into a job."""

from __future__ import annotations

import math
import secrets
from collections.abc import Container, Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from . import methods
from .cluster.sizing import USUAL_STEPS
from .errors import ModelError
from .integrate import Recipe, Settings
from .integrate.control import MAX_FIXED_STEPS
from .integrate.layout import STIFF_METHOD
from .integrate.linear import MAX_DENSE_STATES
from .ir import Function
from .options import Options
from .problem.build import Builder
from .problem.checks import real_array, suggestion
from .problem.inputs import Inputs
from .problem.model import Model, Noise
from .problem.noise import check_followable
from .problem.ode import ODEProblem
from .results.labels import Field, member_fields
from .results.statistics import Statistics
from .runtime.batch import Job


def make_job(
    options: Options,
    problem: ODEProblem,
    builder: Builder,
    inputs: Inputs,
    members: np.ndarray | None = None,
    single: Container[int] = (),
) -> Job:
    """``members`` has the inputs of a few. ``single`` numbers those that came as float32."""
    outputs = options.outputs(problem)
    model = builder.build(
        inputs, members, options.form, outputs, options.over_time, options.request
    )
    coarse = any(i in single for i in builder.binding.span_inputs())
    coarse |= getattr(options.t_eval, "dtype", None) == np.float32
    slack = 4 * float(np.finfo(np.float32).eps) if coarse else 0.0
    swept_span = model.sweeps_span
    start, end = problem.t_span
    if options.dt and not swept_span and abs(end - start) >= options.dt * MAX_FIXED_STEPS:
        raise ValueError(f"dt = {options.dt:g} would take more than {MAX_FIXED_STEPS:,} steps")
    bounded = options.dt or len(problem.t_stops) or options.max_step is not None
    if model.unseen_switch is not None and not bounded:
        raise ModelError(
            "the model branches on time, or may, where the solver cannot follow it, so a step "
            f"could pass over a pulse.\n{model.unseen_switch}".rstrip()
            + "\nGive the times of its switches as t_stops, or a max_step shorter than its "
            "shortest pulse. If it has none, pass max_step=np.inf."
        )
    if options.dtype == "float32":
        _check_float32(problem, model, builder.probes.spans)
    method = _method_for(options, model)
    recipe = Recipe(
        model,
        method,
        options.dtype,
        adaptive=options.dt is None,
        dense=options.t_eval is not None,
        stops=len(problem.t_stops) > 0,
        compensated=options.dtype == "float32"
        and (swept_span or abs(end - start) > 2000 * (options.dt or 0)),
        forward=start <= end and not swept_span,
        hands_over=options.method == "auto" and options.dt is None and method != STIFF_METHOD,
    )
    if recipe.dense_size > MAX_DENSE_STATES:
        raise ValueError(
            f"{method} takes at most {MAX_DENSE_STATES} states, unless the model is traced, "
            "its Jacobian is sparse and any mass matrix is diagonal and regular. "
            + "Those of a DAE include its derivatives. "
            * bool(model.tangents and model.has_constraints)
            + "Use an explicit method such as tsit5" * (not model.has_constraints)
        )
    settings = Settings(
        problem.t_span,
        problem.initial.view(float),
        None if options.t_eval is None else _output_times(options.t_eval, problem, model),
        problem.t_stops,
        float(options.rtol),
        _tolerances(options.atol, problem),
        float(options.dt or 0),
        float(options.first_step or 0),
        float(options.max_step or math.inf),
        options.max_steps,
        slack,
        _schedule(problem),
        (secrets.randbits(31) if options.seed is None else options.seed) if model.noise else None,
    )
    return Job(recipe, settings)


def fields_of(job: Job) -> dict[str, Field]:
    n_times = None if job.settings.t_eval is None else job.settings.n_times
    return member_fields(job.recipe.model, n_times, job.recipe.real)


def statistics_of(options: Options, job: Job, dims: Sequence[Hashable]) -> Statistics | None:
    if not options.across:
        return None
    return Statistics(options.across, fields_of(job), dims, options.save_list)


def device_for(options: Options, job: Job, members: int) -> str:
    """Small work stays on the CPU, where it is done before a GPU's driver could start."""
    if options.device != "auto":
        return options.device
    if members < 1000:
        return "cpu"
    start, end = job.settings.t_span
    steps = abs(end - start) / options.dt if options.dt else USUAL_STEPS
    return "cpu" if members * steps * job.recipe.cost < 1e9 else "auto"


def _method_for(options: Options, model: Model) -> str:
    if model.noise:
        check_followable(model, model.noise)
        return _stochastic_method(options.method, model.noise)
    if options.method == "auto":
        if model.has_constraints:
            return STIFF_METHOD
        if options.dt or options.rtol >= 1e-7:
            return "tsit5"
        return "vern7" if options.rtol >= 1e-10 else "vern9"
    if model.has_constraints and not methods.load(options.method).takes_mass:
        raise ValueError(
            f"{options.method} cannot solve a problem whose mass matrix is singular. "
            "Use rodas5p, rodas4 or rosenbrock23"
        )
    return options.method


def _stochastic_method(name: str, noise: Noise) -> str:
    """One that solves this equation, and keeps its order."""

    def objection(name: str) -> str | None:
        method: Any = methods.load(name)
        if method.calculus != noise.calculus and noise.structure != "additive":
            return f"it solves equations with calculus={method.calculus!r}, not {noise.calculus!r}"
        if not method.keeps_order(noise.structure):
            return f"it would lose its order, as it needs {method.noise} noise, and {noise.reason}"
        return None

    valid = [method for method in ("sra1", "siea", "sriw1", "em", "heun") if not objection(method)]
    if name != "auto" and (reason := objection(name)):
        raise ValueError(f"{name} cannot be used: {reason}. Use {' or '.join(valid)}")
    return valid[0] if name == "auto" else name


def _schedule(problem: ODEProblem) -> np.ndarray:
    rows = [
        np.c_[event.times, np.full_like(event.times, i)] for i, event in enumerate(problem.events)
    ]
    schedule = np.concatenate([np.empty((0, 2)), *rows])
    return schedule[np.argsort(schedule[:, 0], kind="stable")]


def _check_float32(problem: ODEProblem, model: Model, spans: np.ndarray) -> None:
    """Refuse numbers that float32 would silently turn into 0 or infinity, or blur."""
    traced = [function for function in model.functions if isinstance(function, Function)]
    timed = any(op == "param" and attr[0] == 0 for f in traced for op, *_, attr in f.code)
    for start, end in spans.T if model.reads_time or timed else ():
        if 0 < 1000 * abs(end - start) < abs(start):
            raise ValueError(
                f"the model reads t, which float32 cannot resolve from {start:.12g} to {end:.12g}. "
                "Use dtype='float64', or count time from the start of the span"
            )
    if ends := model.tables.far_axis:
        raise ValueError(
            f"a table has coordinates from {ends[0]:.12g} to {ends[1]:.12g}, which float32 cannot "
            "resolve. Use dtype='float64', or count them from the first"
        )
    factors = [*problem.initial.view(float), *problem.t_span]
    data = model.tables.values
    factors.append(np.abs(data).max(initial=0, where=np.isfinite(data)))
    for code in (function.code for function in traced):
        used = [code[i] for op, _, args, _ in code if op in ("mul", "div") for i in args]
        factors += [attr for op, _, _, attr in used if op == "const"]
    limits = np.finfo(np.float32)
    for number in factors:
        if number and math.isfinite(number) and not limits.tiny <= abs(number) <= limits.max:
            raise ValueError(
                f"the problem has the number {number:g}, which float32 cannot hold. "
                "Use dtype='float64', or other units"
            )


def _tolerances(atol: Any, problem: ODEProblem) -> np.ndarray | None:
    """One for each real number of the state, negative where the default applies."""
    n = len(problem.initial)
    if atol is None:
        return None
    given = real_array(list(atol.values()) if isinstance(atol, Mapping) else atol, "atol")
    if (given < 0).any():
        raise ValueError(f"atol must not be negative, but holds {given.min()}")
    if isinstance(atol, Mapping):
        names = list(problem.y0) if isinstance(problem.y0, Mapping) else []
        for name in atol.keys() - names:
            hint = suggestion(name, names) if names else "y0 does not name its states."
            raise ValueError(f"atol has {name!r}, which is not a state. {hint}")
        given = np.array([atol.get(name, -1) for name in names] or -1, float)
    if given.shape not in ((), (n,)):
        raise ValueError(f"atol must be one number, or one for each of the {n} states")
    return np.broadcast_to(given, n).repeat(1 + problem.states[0].complex)


def _output_times(t_eval: Any, problem: ODEProblem, model: Model) -> np.ndarray:
    times = np.atleast_1d(real_array(t_eval, "t_eval"))
    if times.ndim != 1:
        raise ValueError(f"t_eval must be 1-dimensional, but has shape {times.shape}")
    gaps, (start, end) = np.diff(times), problem.t_span
    if not ((gaps > 0).all() or (gaps < 0).all()):
        raise ValueError("t_eval must be sorted, with no time repeated")
    if model.sweeps_span:
        return times
    if (gaps * (end - start) < 0).any():
        raise ValueError(
            f"t_eval must be sorted in the direction of t_span, from {start:g} to {end:g}"
        )
    single = getattr(t_eval, "dtype", None) == np.float32
    slack = 4 * np.finfo(np.float32 if single else float).eps * max(abs(start), abs(end))
    inside = times.clip(min(start, end), max(start, end))
    if (outside := times[abs(times - inside) > slack]).size:
        raise ValueError(
            f"t_eval has {float(outside[0])!r}, which is outside t_span {problem.t_span}"
        )
    return inside
