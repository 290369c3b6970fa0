"""Check the options of a solve, and turn them and a model into a job."""

from __future__ import annotations

import math
import numbers
import secrets
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from . import methods
from .errors import ModelError, SolveWarning
from .integrate import Recipe, Settings
from .integrate.control import MAX_FIXED_STEPS
from .integrate.layout import STIFF_METHOD
from .integrate.linear import MAX_DENSE_STATES
from .ir import Function
from .problem.build import FORMS
from .problem.checks import check_positive, real_array, suggestion, whole_number
from .problem.model import Model, Noise
from .problem.ode import RESERVED, ODEProblem
from .problem.reductions import read_reductions
from .problem.sde import SDEProblem, check_followable
from .problem.tangents import Request
from .runtime import registry
from .runtime.batch import Job

_SCIPY_NAMES = {"rk23": "bs3", "rk45": "dopri5", "dop853": "vern9"}
_SCIPY_NAMES |= {"radau": "rodas5p", "bdf": "rodas5p", "lsoda": "auto"}


@dataclass
class Options:
    """The options that ``solve`` and ``Solver`` share. ``solve`` documents them."""

    method: str = "auto"
    t_eval: Any = None
    rtol: float = 1e-6
    atol: Any = None
    dt: float | None = None
    first_step: float | None = None
    max_step: float | None = None
    max_steps: int = 10**6
    dtype: Any = "float64"
    device: str = "auto"
    form: str = "auto"
    save: Any = None
    reduce: Any = None
    sensitivities: Any = None
    paths: int | None = None
    seed: int | None = None
    common_noise: bool = False
    threads: int | None = None
    loss: Any = None  # with it, `sensitivities` are what `gradient` calls `wrt`

    @classmethod
    def given(cls, caller: str, options: dict[str, Any]) -> Options:
        """From keywords, among which ``wrt`` goes with ``loss``."""
        known = [*(field.name for field in fields(cls)), "wrt"]
        for name in options.keys() - known:
            raise TypeError(f"{caller} has no option {name!r}. {suggestion(name, known)}")
        if "loss" in options or "wrt" in options:
            if options.get("loss") is None or "sensitivities" in options:
                raise TypeError(
                    "a gradient takes a function as loss and inputs as wrt, not sensitivities"
                )
            options = options | {"sensitivities": options.get("wrt")}
        return cls(**{name: value for name, value in options.items() if name != "wrt"})

    def __post_init__(self) -> None:
        self.dtype = _dtype(self.dtype)
        self.method = self._method()
        self.over_time, self.across = read_reductions(self.reduce)
        names = self.sensitivities
        self.wrt = () if names is None else (names,) if isinstance(names, str) else tuple(names)
        if twice := [name for name in self.wrt if self.wrt.count(name) > 1]:
            raise ValueError(f"the input {twice[0]!r} is named twice to differentiate by")
        if self.loss is not None and not self.wrt:
            raise ValueError("wrt must name at least one input")
        if self.loss is not None and (self.over_time or self.save is not None and not self.across):
            raise ValueError("a gradient has no states to save or to reduce over time")
        self.paths = None if self.paths is None else whole_number("paths", self.paths)
        self.seed = None if self.seed is None else checked_seed(self.seed)
        self.device = str(self.device).lower()
        registry.parse(self.device)
        if self.form not in FORMS:
            raise ValueError(f"unknown form {self.form!r}. {suggestion(self.form, FORMS)}")
        for name in ("dt", "first_step", "max_step"):
            if (step := getattr(self, name)) is not None:
                check_positive(name, step, infinite=name == "max_step")
        if self.dt is not None and self.max_step is not None and self.dt > self.max_step:
            raise ValueError(f"dt = {self.dt:g} is larger than max_step = {self.max_step:g}")
        self.max_steps = min(whole_number("max_steps", self.max_steps), MAX_FIXED_STEPS - 10**8)
        self.threads = None if self.threads is None else whole_number("threads", self.threads)
        if self.rtol != 0:
            check_positive("rtol", self.rtol)
        least = 4 * float(np.finfo(self.dtype).eps)
        if self.rtol < least and self.dt is not None:  # then it only scales a stiff method's norms
            self.rtol = least
        if self.rtol < least:
            message = (
                f"{self.dtype} cannot meet rtol = {self.rtol:g}, so it is raised to {least:.2g}"
            )
            warnings.warn(message, SolveWarning, stacklevel=4)
            self.rtol = least

    def _method(self) -> str:
        if isinstance(self.method, type):  # one of SciPy's solver classes
            self.method = self.method.__name__
        name = str(self.method).lower()
        name, known = _SCIPY_NAMES.get(name, name), ["auto", *methods.names()]
        if name not in known:
            hint = "Did you mean 'em'?" if "euler" in name else suggestion(name, known)
            raise ValueError(f"unknown method {self.method!r}. {hint}")
        return name

    @property
    def request(self) -> Request:
        summed = self.loss is not None
        return Request(
            self.wrt,
            summed,
            summed and (self.method == "auto" or methods.load(self.method).reversible),
        )

    def check_fits(self, problem: ODEProblem) -> None:
        """Refuse what is meant for the other kind of problem."""
        noisy, method = isinstance(problem, SDEProblem), self.method
        if method != "auto" and methods.load(method).stochastic != noisy:
            others = [name for name in methods.names() if methods.load(name).stochastic == noisy]
            raise ValueError(
                f"{method} is no method for an {type(problem).__name__}. Use {', '.join(others)}"
            )
        if noisy and self.dt is None:
            raise ValueError("an SDEProblem is solved in fixed steps, so it needs dt")
        if method != "auto" and self.dt is None and not methods.load(method).adaptive:
            raise ValueError(f"the method {method} has no error estimate, so it needs dt")
        if not noisy and (self.paths or self.seed is not None or self.common_noise):
            raise ValueError("paths, seed and common_noise are for an SDEProblem")

    @property
    def save_list(self) -> list[str]:
        return (
            [] if self.save is None else [self.save] if isinstance(self.save, str) else [*self.save]
        )

    def outputs(self, problem: ODEProblem) -> list[str] | None:
        """The states and observables for the kernel to write, or None for all."""
        if self.loss is not None:
            return ["loss"]
        if not self.across:
            return None if self.save is None else self.save_list
        own = [*(state.name for state in problem.states), *problem.observe]
        wanted = self.save_list + [reduction.variable for reduction in self.across]
        wanted += [name.removesuffix("_sens") for name in wanted if self.wrt]
        others = {*problem.names, *RESERVED, *(reduction.name for reduction in self.over_time)}
        # With a name that is unknown, all are kept, so that the message can suggest any.
        others |= {f"{name}_sens" for name in others if self.wrt}
        return [name for name in own if name in wanted] if others.issuperset(wanted) else None

    def _method_for(self, model: Model) -> str:
        if model.noise:
            check_followable(model, model.noise)
            return _stochastic_method(self.method, model.noise)
        if self.method == "auto":
            if model.has_constraints:
                return STIFF_METHOD
            if self.dt or self.rtol >= 1e-7:
                return "tsit5"
            return "vern7" if self.rtol >= 1e-10 else "vern9"
        if model.has_constraints and not methods.load(self.method).takes_mass:
            raise ValueError(
                f"{self.method} cannot solve a problem whose mass matrix is singular. "
                "Use rodas5p, rodas4 or rosenbrock23"
            )
        return self.method

    def device_for(self, job: Job, members: int) -> str:
        """Small work stays on the CPU, where it is done before a GPU's driver could start."""
        start, end = job.settings.t_span
        steps = abs(end - start) / self.dt if self.dt else 200
        small = members < 1000 or members * steps * job.recipe.cost < 1e9
        return "cpu" if small and self.device == "auto" else self.device

    def job(
        self, problem: ODEProblem, model: Model, spans: np.ndarray, coarse: bool = False
    ) -> Job:
        """``spans`` are those of a few members. ``coarse`` says that they were given as float32."""
        coarse |= getattr(self.t_eval, "dtype", None) == np.float32
        slack = 4 * float(np.finfo(np.float32).eps) if coarse else 0.0
        swept_span = model.span_inputs != (None, None)
        start, end = problem.t_span
        if self.dt and not swept_span and abs(end - start) >= self.dt * MAX_FIXED_STEPS:
            raise ValueError(f"dt = {self.dt:g} would take more than {MAX_FIXED_STEPS:,} steps")
        bounded = self.dt or len(problem.t_stops) or self.max_step is not None
        if model.unseen_switch is not None and not bounded:
            raise ModelError(
                "the model branches on time, or may, where the solver cannot follow it, so a step "
                f"could pass over a pulse.\n{model.unseen_switch}".rstrip()
                + "\nGive the times of its switches as t_stops, or a max_step shorter than its "
                "shortest pulse. If it has none, pass max_step=np.inf."
            )
        if self.dtype == "float32":
            _check_float32(problem, model, spans)
        method = self._method_for(model)
        recipe = Recipe(
            model,
            method,
            self.dtype,
            adaptive=self.dt is None,
            dense=self.t_eval is not None,
            stops=len(problem.t_stops) > 0,
            compensated=self.dtype == "float32"
            and (swept_span or abs(end - start) > 2000 * (self.dt or 0)),
            forward=start <= end and not swept_span,
            hands_over=self.method == "auto" and self.dt is None and method != STIFF_METHOD,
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
            None if self.t_eval is None else _output_times(self.t_eval, problem, model),
            problem.t_stops,
            float(self.rtol),
            _tolerances(self.atol, problem),
            float(self.dt or 0),
            float(self.first_step or 0),
            float(self.max_step or math.inf),
            self.max_steps,
            slack,
            _schedule(problem),
            (secrets.randbits(31) if self.seed is None else self.seed) if model.noise else None,
        )
        return Job(recipe, settings)


def checked_seed(seed: Any) -> int:
    if not isinstance(seed, numbers.Integral) or isinstance(seed, bool):
        raise TypeError(f"seed must be a whole number, not {seed!r:.60}")
    if not 0 <= int(seed) < 2**64:
        raise ValueError(f"seed must be from 0 to 2**64 - 1, not {seed}")
    return int(seed)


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


def _dtype(dtype: Any) -> str:
    try:
        if (name := np.dtype(dtype).name) in ("float32", "float64"):
            return name
    except TypeError:
        pass
    raise ValueError(f"dtype must be 'float64' or 'float32', not {dtype!r}")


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
    if model.span_inputs != (None, None):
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
