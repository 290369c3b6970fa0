"""Non-stiff ODE models written as scientists write them for SciPy, and their reference solutions.

Each module holds one field. The models keep their habits (globals, buffers, needless copies,
branches on time) on purpose: tidying one removes the style that it stands for.
"""

from . import (
    ballistics,
    chemistry,
    ecology,
    epidemiology,
    neuroscience,
    orbits,
    pharmacokinetics,
    physics,
)
from .case import Case
from .solution import reference

CASES = [
    *epidemiology.CASES,
    *pharmacokinetics.CASES,
    *neuroscience.CASES,
    *chemistry.CASES,
    *orbits.CASES,
    *ballistics.CASES,
    *ecology.CASES,
    *physics.CASES,
]

__all__ = ["CASES", "Case", "reference"]
