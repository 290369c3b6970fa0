"""torchdiffeq. It solves a batch as one large system, so its members share their steps."""

import torch
from torchdiffeq import odeint

from ..formulas import scalar_function
from ..measure import Ladder
from ._torch import bind_batches, compiled


def ladder(case, method, batch, fused=False):
    """`fused` compiles the model, which gains nothing on a CPU. The solver's loop cannot be."""
    model, slopes = case.model, scalar_function(case.model, torch)

    def fun(t, y, p):
        return torch.stack(slopes(t, p, *y))

    fun = compiled(fun) if fused else fun
    options = {"step_size": case.dt} if case.dt else {"dtype": getattr(torch, case.dtype)}

    def solve(y0, p, tolerance):
        y0, times = y0.T.contiguous(), p.new_tensor([0, model.t_end])
        steps = {} if case.dt else {"rtol": tolerance, "atol": tolerance * model.floor}
        found = odeint(
            lambda t, y: fun(t, y, p), y0, times, method=method, options=options, **steps
        )
        return found[-1].T

    label = f"{method}, batch {batch}" + (", compiled" if fused else "")
    return Ladder(label, bind_batches(case, batch, solve), batch, case.tolerances, partial=True)
