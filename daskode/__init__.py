"""Solve huge ensembles of differential equations, from models written for SciPy."""

from .errors import DeviceError, ModelError, SolveWarning
from .problem.ode import ODEProblem
from .problem.sweeps import grid, sample
from .runtime.registry import devices
from .solver import Solver
from .solving import solve
from .status import Status
from .version import __version__

__all__ = [
    "DeviceError",
    "ModelError",
    "ODEProblem",
    "SolveWarning",
    "Solver",
    "Status",
    "__version__",
    "devices",
    "grid",
    "sample",
    "solve",
]
