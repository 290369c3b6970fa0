"""Problems with published solutions, from the Test Set for Initial Value Problem Solvers.

Each entry of the data file credits its authors. Expressions are Python in t and y1 to yn.
"""

import json
import math
from pathlib import Path

import numpy as np

import daskode as dk

ENTRIES = json.loads((Path(__file__).parent / "data" / "ivp_testset.json").read_text())


def published(name):
    """A problem, and its state at the end."""
    entry = ENTRIES[name]
    lines = [f"{', '.join(f'y{i + 1}' for i in range(entry['n']))} = y"]
    lines += [f"{left} = {right}" for left, right in entry["intermediates"]]
    lines += [f"return [{', '.join(entry['rhs'])}]"]
    namespace = vars(math) | {key: float(x) for key, x in entry["constants"].items()}
    del namespace["__name__"]
    exec("\n    ".join(["def fun(t, y):", *lines]), namespace)
    span, y0, end = (np.array(entry[key], float) for key in ("t_span", "y0", "reference"))
    mass = entry["mass_diagonal"] and np.diag(np.array(entry["mass_diagonal"], float))
    return dk.ODEProblem(namespace["fun"], span, y0, mass=mass), end
