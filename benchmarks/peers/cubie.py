"""CuBIE, from device memory to device memory. Its fast-math flags are on by default."""

import cubie
import numpy as np

from .. import OUT
from ..formulas import formulas
from ..measure import Ladder


def ladder(case, method):
    model, real = case.model, np.dtype(case.dtype).type
    cubie.cache_root.set_cache_root(OUT / "cache" / "cubie")
    system = cubie.create_ODE_system(
        [f"dy{i} = {slope}" for i, slope in enumerate(formulas(model))],
        real,
        states={f"y{i}": float(y) for i, y in enumerate(model.y0)},
        parameters={"p": model.bounds[1]},
    )
    order = [f"y{i}" for i in range(len(model.y0))]

    solvers = {}  # The tolerance is compiled in, and a solver holds one ensemble's buffers.

    def prepare(tolerance, values):
        steps = {"step_controller": "fixed", "dt": case.dt}
        steps = steps if case.dt else {"rtol": tolerance, "atol": tolerance * model.floor}
        # With no `save_every`, it saves the last state only.
        solver = cubie.Solver(system, method, output_types=["state"], save_variables=order, **steps)
        if len(values) >= 2**20:  # Its own search over block sizes and unrolling.
            solver.optimize(parameters={"p": values}, duration=model.t_end, verbose=False)
        solver.solve(parameters={"p": values}, duration=model.t_end)  # Uploads the inputs.
        return solver

    def bind(tolerance, values):
        if (key := (tolerance, len(values))) not in solvers:
            solvers[key] = prepare(tolerance, values)
        solver = solvers[key]
        inputs = solver.device_initial_values, solver.device_parameters

        def call():
            result = solver.solve(*inputs, duration=model.t_end, on_device=True)
            result.stream.synchronize()
            return _Last(result.state)

        return call

    return Ladder(method, bind, tolerances=case.tolerances)


class _Last:
    """The last states. They are copied out only when their error is measured."""

    def __init__(self, states):
        self.states = states

    def get(self):
        return self.states.copy_to_host()[-1].T
