"""diffsol, on a model compiled from DiffSL by LLVM."""

import re

import numpy as np
import pydiffsol as ds

from ..formulas import formulas
from ..measure import Ladder


def ladder(case, method="bdf", matrix="nalgebra_dense"):
    """Sparse matrices use faer's LU: KLU crashes the process in pydiffsol 0.6.2."""
    model = case.model
    states = ", ".join(f"y{i} = {float(y)}" for i, y in enumerate(model.y0))
    slopes = re.sub(r"(y\d+) \*\* 2", r"\1 * \1", ", ".join(formulas(model)))
    ode = ds.Ode(
        f"in_i {{ p = 1 }} u_i {{ {states} }} F_i {{ {slopes} }}",
        ode_solver=getattr(ds, method),
        matrix_type=getattr(ds, matrix),
    )
    times = np.array([model.t_end], float)

    def bind(tolerance, values):
        def call():
            ode.rtol, ode.atol = tolerance, tolerance * model.floor
            try:
                return np.array([ode.solve_dense(p, times).ys[:, 0] for p in values[:, None]])
            except RuntimeError:  # It gave up at this tolerance.
                return np.full((len(values), len(model.y0)), np.nan)

        return call

    return Ladder(f"{method}, {matrix}", bind)
