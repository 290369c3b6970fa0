"""Reductions across members: what they make of a result, and how their parts are merged.

A *tally* is a dict of arrays that sums up some members. Each has an axis for each dimension of the
sweep, of length 1 where that is reduced, and then the variable's own.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..problem.checks import suggestion
from ..problem.reductions import AcrossMembers, Histogram
from .labels import Field

Tally = dict[str, np.ndarray]
FAILURES = "n_failed"


class Request(NamedTuple):
    """A tally of a variable over some axes: its moments, or its histogram if there are edges.

    Its repr is part of a run's identity, so its name and its fields must stay as they are.
    """

    variable: str
    axes: tuple[int, ...]
    edges: tuple[float, ...] = ()


class Statistics:
    """The variables of a result that has reductions across members.

    Attributes
    ----------
    requests
        The tallies to take. The last one counts the failed members.
    outputs
        For each variable that comes from one, its number and what is taken from it.
    kept
        The variables of single members that are saved.
    fields, coords
        All variables of the result, and the coordinates of the histograms' bins.
    """

    def __init__(
        self,
        reductions: Sequence[AcrossMembers],
        members: Mapping[str, Field],
        dims: Sequence[Hashable],
        save: Sequence[str],
    ):
        self.members, self.dims = members, list(dims)
        self.kept = [name for name in members if name in save]
        for name in save:
            self._field(name, "save")
        self.fields = {name: members[name] for name in self.kept}
        self.requests: list[Request] = []
        self.outputs: dict[str, tuple[int, str]] = {}
        self.coords: dict[str, Any] = {}
        for reduction in reductions:
            self._add(reduction)
        axes = [set(request.axes) for request in self.requests]
        self.axes = tuple(sorted(set.union(*axes)))
        failures = Request("status", tuple(sorted(set.intersection(*axes))) or self.axes, (0,))
        self._output(FAILURES, failures, "count", Field((), (), np.dtype("int64")))

    def _field(self, name: str, option: str) -> Field:
        if name not in self.members:
            raise ValueError(
                f"{option} has {name!r}, which is no variable of a member. "
                + suggestion(name, self.members)
            )
        return self.members[name]

    def _add(self, reduction: AcrossMembers) -> None:
        name, how, option = reduction.name, reduction.how, f"reduce[{reduction.name!r}]"
        field = self._field(reduction.variable, option)
        if field.dtype.kind == "c" or reduction.variable == "status":
            raise TypeError(f"{option} has {reduction.variable!r}, which is no real quantity")
        request = Request(reduction.variable, self._axes(reduction, option))
        counts = Field(field.dims, field.shape, np.dtype("int64"))
        if isinstance(how, Histogram):
            request, dim, edges = (
                request._replace(edges=how.edges),
                f"{name}_bin",
                np.array(how.edges),
            )
            bins = Field((*field.dims, dim), (*field.shape, len(edges) - 1), counts.dtype)
            self._output(name, request, "bins", bins)
            with np.errstate(invalid="ignore"):
                self.coords[dim] = dim, edges[:-1] / 2 + edges[1:] / 2
            self.coords |= {f"{name}_left": (dim, edges[:-1]), f"{name}_right": (dim, edges[1:])}
        else:
            self._output(name, request, how, replace(counts, dtype=np.dtype(float)))
        self._output(f"{name}_count", request, "count", counts)

    def _axes(self, reduction: AcrossMembers, option: str) -> tuple[int, ...]:
        dims = self.dims if reduction.dims is None else reduction.dims
        for dim in dims:
            if dim not in self.dims:
                hint = suggestion(dim, map(str, self.dims)) if self.dims else "There are none."
                hint = "Pass paths= to make it one." if dim == "path" else hint
                hint = "To reduce over time, leave the dimensions out." if dim == "t" else hint
                raise ValueError(
                    f"{option} has {dim!r}, which is no dimension of the members. {hint}"
                )
        if not dims:
            raise ValueError(f"{option} has no dimension of the members to reduce across")
        return tuple(sorted({self.dims.index(dim) for dim in dims}))

    def _output(self, name: str, request: Request, how: str, field: Field) -> None:
        if name in self.members or name in self.outputs:
            raise ValueError(f"the name {name!r} is already taken in the result; use another")
        self.requests += [request] * (request not in self.requests)
        self.outputs[name] = self.requests.index(request), how
        self.fields[name] = replace(field, over=request.axes)

    def empty(self, number: int, shape: Sequence[int]) -> Tally:
        """The tally of no members, for a box of this shape."""
        variable, axes, edges = self.requests[number]
        shape = (
            *(1 if i in axes else n for i, n in enumerate(shape)),
            *self.members[variable].shape,
        )
        tally = {"count": np.zeros(shape, np.int64)}
        if len(edges) > 1:
            tally["bins"] = np.zeros((*shape, len(edges) - 1), np.int64)
        elif not edges:
            starts = {"mean": 0.0, "squares": 0.0, "min": math.inf, "max": -math.inf}
            tally |= {name: np.full(shape, start) for name, start in starts.items()}
        return tally

    def bytes_a_member(self, shape: Sequence[int], together: float) -> float:
        """Of the tallies, in boxes of ``together`` members of a sweep."""
        sizes = [
            sum(part.nbytes for part in self.empty(number, [1] * len(shape)).values())
            / max(min(together, math.prod(shape[axis] for axis in request.axes)), 1)
            for number, request in enumerate(self.requests)
        ]
        return sum(sizes)

    def variables(self, number: int, tally: Tally) -> dict[str, np.ndarray]:
        """Those that come from one request's tally of all members along its axes."""
        axes = self.requests[number].axes
        return {
            name: _final(how, tally).squeeze(axes)
            for name, (source, how) in self.outputs.items()
            if source == number
        }

    def all_variables(self, tallies: Sequence[Tally]) -> dict[str, np.ndarray]:
        return {k: x for pair in enumerate(tallies) for k, x in self.variables(*pair).items()}


def _final(how: str, tally: Tally) -> np.ndarray:
    if how in ("count", "bins"):
        return tally[how]
    with np.errstate(all="ignore"):
        values = tally[how] if how in tally else tally["squares"] / tally["count"]
        return np.where(tally["count"] > 0, np.sqrt(values) if how == "std" else values, np.nan)


def collapse(tally: Tally, axes: tuple[int, ...]) -> Tally:
    """Merge along some axes, which stay with length 1.

    ``squares`` are those of the distances from the mean, as in the formula of Chan, Golub and
    LeVeque (1979), so nothing cancels.
    """
    ufuncs = {"min": np.minimum, "max": np.maximum}
    with np.errstate(all="ignore"):
        merged = {
            name: ufuncs.get(name, np.add).reduce(part, axes, keepdims=True)
            for name, part in tally.items()
            if name != "mean"
        }
        if "mean" in tally:
            count, mean = tally["count"], tally["mean"]
            shares = count / np.maximum(merged["count"], 1)
            merged["mean"] = (shares * mean).sum(axes, keepdims=True)
            gaps = np.where(count > 0, mean - merged["mean"], 0)
            merged["squares"] += (count * gaps * gaps).sum(axes, keepdims=True)
    return merged


def merge(tallies: Sequence[Tally]) -> Tally:
    stacked = {name: np.stack([tally[name] for tally in tallies]) for name in tallies[0]}
    return {name: part[0] for name, part in collapse(stacked, (0,)).items()}
