"""Run the kernel in the interpreter, so that a model of whole arrays sees many members at once."""

from __future__ import annotations

from typing import Any

from ..integrate import build_kernel
from ..ir.interpreter import Interpreter
from .batch import Arrays, Batch

_ATTEMPTS = 50  # between reports of progress


def solve(batch: Batch, xp: Any, elements: int) -> Arrays:
    """Solve on NumPy or CuPy arrays, with about ``elements`` numbers in each."""
    job, model = batch.job, batch.job.recipe.model
    # NumPy would add up a single column in another order.
    lanes = max(2, min(batch.count, elements // model.n_states))
    interpreter = Interpreter(build_kernel(job.recipe, lanes, looped=True), lanes, xp)
    arrays = job.allocate(batch.count, xp)
    buffers = job.buffers | {"inputs": batch.inputs, "ints": batch.ints()}
    buffers = {name: xp.asarray(buffer) for name, buffer in buffers.items()}
    buffers |= {name: array.reshape(-1) for name, array in arrays.items()}
    callbacks = model.externals.callbacks(xp) if model.externals else ()
    first, unfinished = 0, False
    while first < batch.count or unfinished:
        count, counter = min(batch.count - first, 2**30), xp.zeros(2, "int32")
        launch = xp.asarray([first, count, _ATTEMPTS, 1], "int64")
        interpreter(buffers | {"launch": launch, "counter": counter}, callbacks)
        taken, unfinished = min(int(counter[0]), count), bool(counter[1])
        first += taken
        batch.report(taken)
    return arrays
