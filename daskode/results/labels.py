"""Give the arrays of a solve their dimensions, coordinates and attributes."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from ..errors import warn
from ..problem.model import Model
from ..problem.sweeps import Sweep
from ..status import Status

if TYPE_CHECKING:
    import xarray as xr


T = TypeVar("T")
_ADVICE = {
    "max_steps": "raise max_steps. If the problem is stiff, name a stiff method such as rodas5p.",
    "step_too_small": "the solution may blow up at t_final, rtol may be too tight, "
    "or a state that matters may be smaller than atol.",
    "not_finite": "the model has no finite value near t_final, or it raises an error there. "
    "With dt, the step may be too long, or the problem stiff, which method='auto' notices only "
    "without dt. Noise can carry a "
    "state out of a root's domain: write sqrt(max(y, 0)).",
    "bad_input": "an input is NaN, or an initial value or the span is not finite.",
    "inconsistent": "the constraints have no root near y0, or the DAE's index is above 1.",
    "not_converged": "take a smaller dt, or leave it out.",
    "zeno": "its events pile up at t_final, as a ball's bounces do. End it with a terminal event, "
    "or let the action bring it to rest.",
}


@dataclass(frozen=True)
class Field:
    """A variable of the result. ``dims`` and ``shape`` are what follows those of the sweep.

    ``over`` has the axes of the sweep that it is reduced across.
    """

    dims: tuple[str, ...]
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    attrs: dict[str, Any] = field(default_factory=dict)
    over: tuple[int, ...] = ()

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def along(self, items: Sequence[T]) -> tuple[T, ...]:
        """Of one item for each axis of the sweep, those of the axes that it has."""
        return tuple(item for axis, item in enumerate(items) if axis not in self.over)


def missing_value(dtype: np.dtype[Any]) -> Any:
    """What stands for a value that has not been computed."""
    return np.nan if dtype.kind in "fc" else Status.NOT_COMPUTED.value if dtype.kind == "i" else 0


def member_fields(model: Model, n_times: int | None, real: str) -> dict[str, Field]:
    """The variables that each member has."""
    dims, shape = ((), ()) if n_times is None else (("t",), (n_times,))
    names = Counter([*(v.name for v in (*model.variables, *model.records)), "wrt"])
    if twice := [name for name, count in names.items() if count > 1 and model.tangents]:
        raise ValueError(f"the name {twice[0]!r} is already taken in the result; use another")
    fields = {
        v.name: Field(d + v.dims, s + v.shape, np.result_type(real, 1j if v.complex else 1.0))
        for variables, d, s in [(model.variables, dims, shape), (model.records, (), ())]
        for v in variables
    }
    fields |= {
        f"{event.name}_count": Field((), (), np.dtype("int32")) for event in model.named_events
    }
    flags = {
        "flag_values": [status.value for status in Status],
        "flag_meanings": " ".join(status.name.lower() for status in Status),
    }
    fields["status"] = Field((), (), np.dtype("int8"), flags)
    return fields | {
        "t_final": Field((), (), np.dtype(real)),
        "n_steps": Field((), (), np.dtype("int32")),
    }


class Labels:
    """The shape of a result. ``coords`` are its own, beside those of the sweep."""

    def __init__(
        self, sweep: Sweep, fields: dict[str, Field], coords: dict[str, Any], attrs: dict[str, Any]
    ):
        self.sweep, self.fields, self.coords, self.attrs = sweep, fields, coords, attrs
        own = {*fields, *coords, *(dim for f in fields.values() for dim in f.dims)}
        if clashes := [name for name in (*sweep.dataset.variables, *sweep.dims) if name in own]:
            raise ValueError(
                f"{clashes[0]!r} names a dimension or a variable of the sweep, and one of the "
                "result's own. Rename one of them"
            )
        if clashes := [name for name in fields if name in coords]:
            raise ValueError(f"the name {clashes[0]!r} is already taken in the result; use another")
        left = {dim for f in fields.values() for dim in f.along(sweep.dims)}
        self.dropped = {*sweep.dims} - left

    def shape(self, name: str) -> tuple[int, ...]:
        return self.fields[name].along(self.sweep.shape) + self.fields[name].shape

    def dims(self, name: str) -> tuple[Hashable, ...]:
        return self.fields[name].along(self.sweep.dims) + self.fields[name].dims

    def solved_by(self, chunk: Sequence[int], solvers: Mapping[int, str]) -> dict[str, str]:
        """The attribute that tells which device solved each chunk, if there were several."""
        chunks: dict[str, list[int]] = {}
        for number, solver in sorted(solvers.items()):
            chunks.setdefault(solver, []).append(number)
        record = {
            "chunk": dict(zip(map(str, self.sweep.dims), chunk, strict=True)),
            "devices": chunks,
        }
        return {"solved_by": json.dumps(record)} if len(chunks) > 1 else {}

    def dataset(self, arrays: Mapping[str, Any], attrs: dict[str, str]) -> xr.Dataset:
        import xarray as xr

        source = self.sweep.dataset
        variables = {
            name: xr.Variable(self.dims(name), arrays[name], f.attrs, fastpath=True)
            for name, f in self.fields.items()
            if name in arrays
        }
        seed = {key: int(value) for key, value in source.attrs.items() if key == "sweep_seed"}
        source = source.drop_dims(self.dropped, errors="ignore") if self.dropped else source
        dataset = xr.Dataset(variables, source.coords, self.attrs | attrs | seed)
        return dataset.assign_coords(self.coords) if self.coords else dataset


@dataclass
class Summary:
    """How some members fared: counts by cause of failure, and the index of one that failed.

    That of one chunk has a ``solver``: its device, with the host and the card.
    """

    devices: list[str] = field(default_factory=list)
    failures: dict[str, int] = field(default_factory=dict)
    example: list[int] | None = None
    solver: str = ""

    @classmethod
    def of(cls, status: np.ndarray, device: object, region: Sequence[slice]) -> Summary:
        """``region`` is where these members lie in the sweep."""
        if not status.size or status.min() >= 0:
            return cls([str(device)])
        codes, counts = np.unique(status[status < 0], return_counts=True)
        failures = {Status(c).name.lower(): int(n) for c, n in zip(codes, counts, strict=True)}
        index = np.unravel_index(np.argmax(status < 0), status.shape)
        return cls(
            [str(device)], failures, [int(i + x.start) for i, x in zip(index, region, strict=True)]
        )

    def add(self, other: Summary) -> None:
        self.devices = sorted({*self.devices, *other.devices})
        self.failures = dict(Counter(self.failures) + Counter(other.failures))
        examples = [x for x in (self.example, other.example) if x is not None]
        self.example = min(examples, default=None)

    def warn(self, labels: Labels) -> None:
        if self.example is None:
            return
        sweep, variable = labels.sweep, "status" if "status" in labels.fields else "n_failed"
        number = int(np.ravel_multi_index(self.example, sweep.shape)) if sweep.shape else 0
        values: dict[Hashable, Any] = dict(
            zip(sweep.inputs.names, sweep.members([number]), strict=True)
        )
        inputs = ", ".join(f"{name}={value.item():.10g}" for name, value in values.items())
        inputs += (
            f"{', ' * bool(inputs)}path={self.example[-1]}" if sweep.dims[-1:] == ("path",) else ""
        )
        causes = ", ".join(f"{count:,} {cause}" for cause, count in sorted(self.failures.items()))
        warn(
            f"{sum(self.failures.values()):,} of {sweep.size:,} members failed ({causes})"
            f"{', such as the one with ' if inputs else ''}{inputs}. See the variable {variable!r}."
            + "".join(f"\n{cause}: {_ADVICE[cause]}" for cause in sorted(self.failures))
        )
