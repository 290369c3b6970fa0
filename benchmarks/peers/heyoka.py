"""heyoka's Taylor method in batch mode: one integrator, refilled for each batch."""

import functools
import math

import heyoka as hy
import numpy as np

from .. import OUT
from ..formulas import scalar_function
from ..measure import Ladder

hy.llvm_state.set_diskcache_path(OUT / "cache" / "heyoka")


def _order(tolerance):
    """The tolerance acts only through the order."""
    return max(2, math.ceil(1 - math.log(tolerance) / 2))


def _tolerance(order):
    return math.exp(3 - 2 * order)


def ladder(case, batch, compact=False):
    model = case.model
    y = [hy.expression(f"y{i}") for i in range(len(model.y0))]
    system = list(zip(y, scalar_function(model, hy)(hy.time, hy.par[0], *y), strict=True))
    start = np.repeat(np.array(model.y0, float)[:, None], batch, axis=1)

    @functools.cache
    def integrator(order):
        return hy.taylor_adaptive_batch(
            system, start, tol=_tolerance(order), fast_math=True, compact_mode=compact
        )

    def bind(tolerance, values):
        taylor = integrator(_order(tolerance))
        state, parameter = taylor.state, taylor.pars[0]
        set_time, propagate, t_end = taylor.set_time, taylor.propagate_until, model.t_end

        def call():
            out = np.empty((len(values) // batch, *start.shape))
            for block, result in zip(values.reshape(-1, batch), out, strict=True):
                set_time(0.0)
                state[...] = start
                parameter[...] = block
                propagate(t_end)
                result[...] = state
            return out.transpose(0, 2, 1).reshape(len(values), -1)

        return call

    label = f"batch {batch}" + (", compact" if compact else "")
    return Ladder(label, bind, batch, tuple(map(_tolerance, range(4, 21))), variable_order=True)
