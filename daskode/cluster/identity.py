"""A run's identity, by which a store tells whether it holds that run.

It hashes the model's IR and some reprs. To change either, even the name of a class or of a field
in a repr, makes every existing store refuse its run. See ``tests/stores``.
"""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..problem.sweeps import Sweep
from .tasks import Task


def identity(task: Task, sweep: Sweep) -> dict[str, str]:
    """All that decides a result, in parts that a message can name, but for lazy variables."""
    job, statistics = task.job, task.statistics
    recipe, model = job.recipe, job.recipe.model
    code = model.digest, model.externals and model.externals.digest
    parts = vars(job.settings) | {"method": recipe.method, "dtype": recipe.real}
    parts["method"] += " or stiff" * recipe.hands_over
    # A feature that is not used adds nothing, so that a store outlives the version that wrote it.
    seed, schedule, data = parts.pop("seed"), parts.pop("schedule"), model.tables
    parts["the model"] = [
        repr(code),
        np.empty(0) if np.array_equal(data.values, [0]) else data.digest,
    ]
    parts["the saved variables"] = repr(model.variables)
    if model.records:
        parts["the saved variables"] += repr(model.records)
    if model.events:
        parts["the events"] = [repr([event.name for event in model.events]), schedule]
    if model.noise:
        parts["seed"] = seed
        parts["paths or common_noise"] = repr((sweep.shape, task.strides))
    if model.tangents:
        parts["the derivatives"] = repr(model.tangents.names)
    if statistics:
        parts["reduce"] = repr((statistics.requests, statistics.outputs, statistics.kept))
    parts["the sweep"] = [repr(dict(sweep.dataset.sizes))] + [
        part
        for name, variable in sweep.dataset.variables.items()
        for part in (
            repr((name, variable.dims)),
            "lazy" if variable.chunks else variable.values,
        )
    ]
    return {
        name: _digest(part if isinstance(part, list) else [part]) for name, part in parts.items()
    }


def _digest(parts: Sequence[Any]) -> str:
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype.kind in "biufc":
            digest.update(repr((part.dtype.name, part.shape)).encode())
            digest.update(np.ascontiguousarray(part).data)
        else:
            digest.update(repr(part.tolist() if isinstance(part, np.ndarray) else part).encode())
    return digest.hexdigest()[:32]
