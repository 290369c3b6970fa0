"""LSODA, called from a compiled loop, on a compiled model."""

import numba
import numpy as np
from numbalsoda import lsoda, lsoda_sig

from ..formulas import in_place_function
from ..measure import Ladder


@numba.njit
def _solve(address, values, y0, times, rtol, atol):
    out = np.empty((len(values), len(y0)))
    for m in range(len(values)):
        states, success = lsoda(address, y0, times, values[m : m + 1], rtol, atol, 10**5)
        out[m] = states[-1] if success else np.full(len(y0), np.nan)
    return out


def ladder(case):
    model = case.model
    fun = numba.cfunc(lsoda_sig, fastmath=True, error_model="numpy")(in_place_function(model))
    y0, times = np.array(model.y0, float), np.array([0, model.t_end], float)

    def bind(tolerance, values):
        return lambda: _solve(fun.address, values, y0, times, tolerance, tolerance * model.floor)

    return Ladder("LSODA", bind)
