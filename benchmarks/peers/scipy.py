"""A Python loop over `solve_ivp`, for scale."""

import numpy as np
from scipy.integrate import solve_ivp

from ..measure import TOLERANCES, Ladder


def ladder(case, method):
    model = case.model

    def bind(tolerance, values):
        options = {"method": method, "rtol": tolerance, "atol": tolerance * model.floor}

        def member(p):
            return solve_ivp(model.fun, (0, model.t_end), model.y0, args=(p,), **options).y[:, -1]

        return lambda: np.array([member(p) for p in values.tolist()])

    return Ladder(method, bind, tolerances=[t for t in TOLERANCES if t > 3e-14])
