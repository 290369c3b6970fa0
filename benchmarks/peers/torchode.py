"""torchode, with a step size for each member."""

import torch
import torchode

from ..formulas import scalar_function
from ..measure import Ladder
from ._torch import bind_batches, compiled


def ladder(case, batch):
    """Adaptive only. The step and its control are compiled, which doubles the speed."""
    model, slopes = case.model, scalar_function(case.model, torch)
    term = torchode.ODETerm(
        lambda t, y, p: torch.stack(slopes(t, p, *y.T), 1), with_stats=False, with_args=True
    )
    method = torchode.Tsit5(term)
    control = torchode.IntegralController(1.0, 1.0, term=term).to(getattr(torch, case.dtype))
    method.step, control.adapt_step_size = map(compiled, (method.step, control.adapt_step_size))
    solver = torchode.AutoDiffAdjoint(method, control, max_steps=10**4)

    def solve(y0, p, tolerance):
        control.rtol.fill_(tolerance)
        control.atol.fill_(tolerance * model.floor)
        start, end = torch.zeros_like(p), torch.full_like(p, model.t_end)
        return solver.solve(torchode.InitialValueProblem(y0, start, end), args=p).ys[:, 0]

    label = f"Tsit5, batch {batch}"
    return Ladder(label, bind_batches(case, batch, solve), batch, case.tolerances)
