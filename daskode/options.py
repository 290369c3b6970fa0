"""Check the options of a solve."""

from __future__ import annotations

import numbers
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from . import methods
from .errors import warn
from .integrate.control import MAX_FIXED_STEPS
from .problem.build import FORMS
from .problem.checks import check_positive, suggestion, whole_number
from .problem.ode import RESERVED, ODEProblem
from .problem.reductions import read_reductions
from .problem.sde import SDEProblem
from .problem.tangents import Request
from .runtime import registry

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
            warn(f"{self.dtype} cannot meet rtol = {self.rtol:g}, so it is raised to {least:.2g}")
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


def checked_seed(seed: Any) -> int:
    if not isinstance(seed, numbers.Integral) or isinstance(seed, bool):
        raise TypeError(f"seed must be a whole number, not {seed!r:.60}")
    if not 0 <= int(seed) < 2**64:
        raise ValueError(f"seed must be from 0 to 2**64 - 1, not {seed}")
    return int(seed)


def _dtype(dtype: Any) -> str:
    try:
        if (name := np.dtype(dtype).name) in ("float32", "float64"):
            return name
    except TypeError:
        pass
    raise ValueError(f"dtype must be 'float64' or 'float32', not {dtype!r}")
