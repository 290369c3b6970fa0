"""Solve a batch, and then solve its stiff members again with a method that suits them."""

from __future__ import annotations

import numpy as np

from ..errors import DeviceError
from ..integrate.stiffness import STIFF
from ..problem.inputs import Column
from . import registry
from .batch import Arrays, Batch
from .device import Device

_GROUP_BYTES = 2**26


def solve(device: Device, batch: Batch) -> Arrays:
    if not batch.count:
        return batch.job.allocate(0, batch.xp)
    return solve_stiff(device, batch, device.solve(batch))


def solve_stiff(device: Device, batch: Batch, arrays: Arrays) -> Arrays:
    """Replace the results of the members that turned out to be stiff."""
    job, xp, status = batch.job, batch.xp, arrays["status"][0]
    if not job.recipe.hands_over or int(status[status.argmin()]) != STIFF:
        return arrays
    stiff, second = xp.flatnonzero(status == STIFF), job.for_stiff_members
    batch.report(-len(stiff))
    if objection := registry.objection(device, second.recipe):
        if xp is not np:
            raise DeviceError(f"{device} cannot solve the stiff members: {objection}")
        device = registry.choose("cpu", second.recipe)
    size = max(1, _GROUP_BYTES // job.member_bytes)
    for members in (stiff[start : start + size] for start in range(0, len(stiff), size)):
        columns = [
            Column(values[members // repeat % len(values)]) for values, repeat in batch.columns
        ]
        again = Batch(
            second, len(members), columns, batch.threads, batch.report, xp, cores=batch.cores
        )
        solved = device.solve(again)
        for name, (rows, width, _) in job.widths.items():
            whole = arrays[name].reshape(rows, batch.count, width)
            whole[:, members] = solved[name].reshape(rows, len(members), width)
    return arrays
