"""What a device is given to solve, and the arrays that it gives back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ..integrate import Recipe, Settings
from ..integrate.layout import Numbering, low_part
from ..integrate.linear import MAX_DENSE_STATES
from ..problem.inputs import Column
from ..problem.model import Variable

# The buffers that a kernel writes. Each has rows, along which the members lie.
Arrays = dict[str, Any]
PER_MEMBER = ("status", "t_final", "n_steps")
_IN_ORDER = Numbering()


class Place(NamedTuple):
    """A variable's rows in a buffer, and its shape along time."""

    buffer: str
    rows: slice
    variable: Variable
    times: tuple[int, ...]

    def view(self, buffer: Any, shape: tuple[int, ...]) -> Any:
        """For a box of members, which come first."""
        _, rows, variable, times = self
        if not (variable.shape or variable.complex):
            row = buffer[rows.start]
            return row.reshape(shape + times) if times or len(shape) != 1 else row
        values = buffer[rows]
        values = values[::2] + 1j * values[1::2] if variable.complex else values
        return values.T.reshape(shape + times + variable.shape)


@dataclass(frozen=True, eq=False)
class Job:
    """All that is the same for the members of one solve."""

    recipe: Recipe
    settings: Settings

    @cached_property
    def buffers(self) -> dict[str, np.ndarray]:
        return self.settings.buffers(self.recipe)

    @cached_property
    def widths(self) -> dict[str, tuple[int, int, str]]:
        """For each written buffer, its rows, its elements a member in each, and their type."""
        model, types = self.recipe.model, self.recipe.buffers()[1]
        shapes = {name: (1, 1) for name in PER_MEMBER} | {
            "results": (sum(variable.size for variable in model.variables), self.settings.n_times),
            "records": (sum(variable.size for variable in model.records), 1),
            "counts": (len(model.named_events), 1),
        }
        return {name: (a, b, types[name]) for name, (a, b) in shapes.items() if name in types}

    @cached_property
    def member_bytes(self) -> int:
        return sum(a * b * np.dtype(type).itemsize for a, b, type in self.widths.values())

    @cached_property
    def for_stiff_members(self) -> Job:
        """If their matrix is too large to factor, they go on with the explicit method after all."""
        plain, stiff = replace(self.recipe, hands_over=False), self.recipe.for_stiff_members
        too_large = stiff.dense_size > MAX_DENSE_STATES
        return Job(plain if too_large else stiff, self.settings)

    def allocate(self, count: int, xp: Any = np) -> Arrays:
        arrays = {name: xp.empty((a, count * b), t) for name, (a, b, t) in self.widths.items()}
        if "records" in arrays:
            arrays["records"].fill(np.nan)
        return arrays

    @cached_property
    def places(self) -> dict[str, Place]:
        """Where each variable of a member is."""
        model, n_times = self.recipe.model, self.settings.n_times
        groups = {
            "results": model.variables,
            "records": model.records,
            "counts": [Variable(f"{event.name}_count") for event in model.named_events],
            **{name: [Variable(name)] for name in PER_MEMBER},
        }
        places = {}
        for buffer, variables in groups.items():
            row, timed = 0, buffer == "results" and self.settings.t_eval is not None
            for variable in variables:
                rows = slice(row, row := row + variable.size)
                places[variable.name] = Place(buffer, rows, variable, (n_times,) * timed)
        return places

    def variables(self, arrays: Arrays, shape: tuple[int, ...]) -> dict[str, Any]:
        return {
            name: place.view(arrays[place.buffer], shape) for name, place in self.places.items()
        }


def _narrowed(values: np.ndarray) -> np.ndarray:
    try:
        with np.errstate(over="raise", under="raise"):
            return values.astype(np.float32, copy=False)
    except FloatingPointError:
        raise ValueError(
            "an input is beyond what float32 can hold. Use dtype='float64', or other units"
        ) from None


class Batch:
    """Some members of a job.

    Attributes
    ----------
    inputs, layout
        The ``inputs`` buffer, and where each column lies in it.
    threads
        The most CPU threads to use, or None for all that the process may.
    cores
        The most for all batches of the process together, if that is fewer than it may use.
    report
        Is told now and then how many more members have been started.
    numbering
        Their places in the whole ensemble, which decide their noise.
    """

    def __init__(
        self,
        job: Job,
        count: int,
        columns: Sequence[Column],
        threads: int | None = None,
        report: Callable[[int], None] = lambda count: None,
        xp: Any = np,
        numbering: Numbering | None = None,
        cores: int | None = None,
    ):
        self.numbering, self.cores = numbering or _IN_ORDER, cores
        self.job, self.count, self.threads, self.report, self.xp = job, count, threads, report, xp
        self.columns, real = columns, job.recipe.real
        if real == "float32" and xp is np:
            columns = [Column(_narrowed(values), repeat) for values, repeat in columns]
        for i in job.recipe.low_inputs:
            values, repeat = self.columns[i]
            columns = [*columns, Column(low_part(values, real), repeat)]
        self.layout: list[int] = []
        parts, offset = [], 0
        for values, repeat in columns:
            self.layout += offset, repeat, len(values)
            parts.append(values)
            offset += len(values)
        self.inputs = xp.concatenate(parts, dtype=real) if offset else xp.empty(1, real)

    def ints(self, origin: int = 0, count: int | None = None) -> np.ndarray:
        return self.job.settings.ints(count or self.count, origin, self.layout, self.numbering)
