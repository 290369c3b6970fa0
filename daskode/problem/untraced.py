"""Models that are called, not traced: on whole arrays, or on one member at a time."""

from __future__ import annotations

import hashlib
import pickle
import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from ..errors import ModelError, warn
from ..ir import External
from ..trace.symbols import Untraceable
from .binding import Binding
from .calls import Points, on_arrays, on_members, real_rows
from .inputs import Inputs
from .model import Source, Variable
from .ode import ODEProblem
from .probes import Probes, check_repeatable, describe_mismatch


@dataclass(frozen=True, eq=False)
class Untraced:
    """A problem that no one else holds, so that its functions stay as they were.

    ``slope`` is the layout of the right side's result, and ``slots`` has what each of the model's
    externals gives.
    """

    problem: ODEProblem
    inputs: Inputs
    form: str
    slope: Variable
    slots: tuple[tuple[Source, ...], ...]

    @cached_property
    def digest(self) -> str:
        content = self.problem.snapshot(), self.problem.tfirst, self.inputs.names, self.inputs.kinds
        try:
            return hashlib.sha256(pickle.dumps(content) + repr(self.slots).encode()).hexdigest()
        except (pickle.PicklingError, TypeError):  # then it is like no other
            return uuid.uuid4().hex

    def __hash__(self) -> int:
        return hash(self.digest)

    def __eq__(self, other: Any) -> bool:
        return (self.digest, self.slope) == (other.digest, other.slope)

    @property
    def externals(self) -> list[External]:
        sizes = 1, self.slope.size, self.inputs.n_columns
        counts = [sum(variable.size for variable, _ in sources) for sources in self.slots]
        return [External(sizes, count, slot) for slot, count in enumerate(counts)]

    def bind(self, wrap: Any = None, compiled: bool = False) -> Binding:
        return Binding(self.problem, self.problem.snapshot().restore(wrap, compiled), self.inputs)

    def jitted(self) -> Any:
        from .jitted import compile_model

        return compile_model(self)

    def callbacks(self, xp: Any) -> list[Callable[..., None]]:
        """The externals for one thread, as the interpreter calls them."""
        binding = self.bind()
        if all(place.root is None or place.root.kind == "argument" for place in binding.places):
            # Helpers that Numba compiled have their globals built in, so none may be swept.
            binding = self.bind(compiled=True)
        return [partial(self._fill, binding, sources, xp) for sources in self.slots]

    def _evaluate(
        self,
        binding: Binding,
        which: int,
        variable: Variable,
        points: Points,
        xp: Any = np,
        reused: bool = True,
    ) -> Any:
        if self.form == "array":
            points = [x.copy() for x in points] if reused else points  # the model may change them
            return on_arrays(binding, which, variable, points, xp)
        return on_members(binding, which, variable, points)

    def _fill(
        self, binding: Binding, sources: Any, xp: Any, args: Sequence[Any], active: Any, out: Any
    ) -> None:
        # The model gets copies, and never sees what an idle lane holds.
        lanes = xp.flatnonzero(active)
        if self.form == "array" and 2 * len(lanes) > len(active):
            (t,), y, p = arrays = [array.copy() for array in args]
            idle = xp.flatnonzero(~active)
            for array in arrays * bool(len(idle)):  # faster than to pick the active lanes out
                array[:, idle] = array[:, lanes[:1]]
            lanes = slice(None)
        else:
            (t,), y, p = (array.take(lanes, 1) for array in args)
        points = t, y[::2] + 1j * y[1::2] if self.slope.complex else y, p
        row = 0
        with np.errstate(all="ignore"):
            for variable, source in sources:
                out[row : row + variable.size, lanes] = (
                    y[source]
                    if isinstance(source, slice)
                    else self._evaluate(binding, source, variable, points, xp, len(sources) > 1)
                )
                row += variable.size

    def check(self, probes: Probes, variables: Sequence[Variable], reached: frozenset[int]) -> None:
        """Refuse a model that is no function of each member alone, or that Numba changes."""
        points = probes.scattered(7 + (self.slope.shape == (7,)))  # never square

        def evaluate(points: Points) -> np.ndarray:
            parts = [
                self._evaluate(probes.binding, i, variable, probes.binding.at_own_times(i, points))
                for i, variable in enumerate(variables)
            ]
            return np.concatenate(parts)

        expected = evaluate(points)
        check_repeatable(expected, evaluate(points))
        if self.form == "python":  # what one member leaves behind must not reach another
            last = [x[..., -1:] for x in points]
            check_repeatable(
                expected[: self.slope.size, -1:], on_members(self.bind(), 0, self.slope, last)
            )
        if self.form == "array":
            alone = np.hstack(
                [evaluate([x[..., [j]] for x in points]) for j in range(len(points[0]))]
            )
            if mismatch := describe_mismatch(points, alone, expected):
                raise ModelError(
                    f"with form='array' the model mixes its members: {mismatch}. They lie along "
                    "the last axis, so give axis=0 to functions such as sum, roll, norm and fft"
                )
        if self.form == "numba":
            self._check_jitted(probes.binding, points)
        for name, (column, *_) in probes.binding.columns_to_reach().items():
            if column not in reached and not self._matters(column, points, expected, evaluate):
                warn(
                    f"the input {name!r} changed nothing at the points where the model was tried. "
                    "Check that it reaches the model's result"
                )

    def _check_jitted(self, binding: Binding, points: Points) -> None:
        y, p = real_rows(points[1], self.slope.complex), points[2]
        for external, sources in zip(self.externals, self.slots, strict=True):
            which = sources[0][1]
            t = (points if isinstance(which, slice) else binding.at_own_times(which, points))[0]
            expected = np.empty((external.n_results, len(t)))
            self._fill(binding, sources, np, [t[None], y, p], np.ones(len(t), bool), expected)
            found = self.jitted().evaluate(external, t, y, p)
            if mismatch := describe_mismatch(points, expected, found):
                raise Untraceable(f"Numba changes the model: {mismatch}")

    @staticmethod
    def _matters(column: int, points: Points, expected: np.ndarray, evaluate: Any) -> bool:
        t, y, p = points
        for values in (np.roll(p[column], 1), 0 * p[column], 2 * p[column] + 1):
            changed = p.copy()
            changed[column] = values
            if not np.array_equal(evaluate((t, y, changed)), expected, equal_nan=True):
                return True
        return False
