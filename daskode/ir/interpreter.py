"""Run IR on NumPy or CuPy arrays, one element a lane.

This defines what the IR means, checks traces, and drives models that take whole arrays.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from .function import External, Function
from .kernel import Kernel, Local, Statement
from .operations import evaluate
from .schedule import Step, schedule
from .values import F64, Value

# Takes the arguments, each (size, lanes), the active lanes, and the array to fill with results.
Callback = Callable[[Sequence[Any], Any, Any], None]


def call(
    function: Function, args: Sequence[Any], buffers: Mapping[str, Any], real: str = F64
) -> list[Any]:
    """Evaluate a function. ``args[group][index]`` is a NumPy scalar or an array of lanes."""
    values: list[Any] = []

    @functools.lru_cache(1)  # for the rows of one matrix
    def stacked(operands: tuple[int, ...]) -> Any:
        return _stacked([values[i] for i in operands])

    with np.errstate(all="ignore"):
        for op, type, operands, attr in function.code:
            type = real if type == F64 else type
            if op == "param":
                values.append(args[attr[0]][attr[1]])
            elif op == "dot":
                values.append(_compute(op, type, stacked(operands), attr, buffers))
            else:
                values.append(_compute(op, type, [values[i] for i in operands], attr, buffers))
    return [values[i] for i in function.results]


def _stacked(elements: list[Any]) -> Any:
    return np.stack(np.broadcast_arrays(*elements))


def _compute(op: str, type: str, args: Any, attr: Any, buffers: Mapping[str, Any]) -> Any:
    if op == "const":
        return np.dtype(type).type(attr)
    if op == "load":
        return buffers[attr][args[0]]
    if op == "dot":
        vector = _stacked(args) if isinstance(args, list) else args
        return buffers["tables"][attr.first :: attr.stride][: len(args)] @ vector
    return evaluate(op, type, args)


class Interpreter:
    """The lanes of one kernel. Call it to launch them; kept locals last between launches."""

    def __init__(self, kernel: Kernel, lanes: int, xp: Any = np):
        self.kernel, self.xp = kernel, xp
        self.steps = schedule(kernel.body)
        self.lane = xp.arange(lanes)
        self.contents = {local: self._zeros(local) for local in kernel.locals}
        self.values: dict[Value, Any] = {}
        self.index: Value | None = None  # of the `each` that is running, for all indices at once

    def _zeros(self, local: Local) -> Any:
        if local.shared:
            return np.zeros(local.size or (), local.type)[()]
        rows = () if local.size is None else (local.size,)
        return self.xp.zeros((*rows, len(self.lane)), local.type)

    def __call__(self, buffers: Mapping[str, Any], externals: Sequence[Callback] = ()) -> None:
        self.buffers, self.externals = buffers, externals
        with np.errstate(all="ignore"):
            self._run(self.steps, self.xp.ones(len(self.lane), bool))

    def _run(self, steps: Sequence[Step], mask: Any) -> Any:
        """Run a block on the lanes in ``mask``. Gives those that reach its end, or None."""
        values = self.values
        for step in steps:
            args = [values[arg] for arg in step.args]
            if isinstance(step, Value):
                values[step] = _compute(step.op, step.type, args, step.attr, self.buffers)
            elif step.op == "exit_unless":
                mask = mask & args[0]
                if not mask.any():
                    return None
            else:
                result = getattr(self, "_" + step.op)(step, mask, *args)
                if result is not None and step.result is not None:
                    values[step.result] = result
        return mask

    def _when(self, statement: Statement, mask: Any, condition: Any) -> None:
        if (mask := mask & condition).any():
            self._run(statement.body, mask)

    def _loop(self, statement: Statement, mask: Any) -> None:
        while mask is not None:
            mask = self._run(statement.body, mask)

    def _when_any(self, statement: Statement, mask: Any, condition: Any) -> None:
        if (mask & condition).any():
            self._run(statement.body, mask)

    def _range(self, statement: Statement, mask: Any, start: Any, stop: Any) -> None:
        assert statement.result is not None
        for self.values[statement.result] in np.arange(start, stop):
            self._run(statement.body, mask)

    def _each(self, statement: Statement, mask: Any, start: Any, stop: Any) -> None:
        assert statement.result is not None
        self.index, self.count = statement.result, int(stop)
        self.values[statement.result] = self.xp.arange(self.count)[:, None]
        self._run(statement.body, mask)
        for step in statement.body:  # each is as large as the state, so free it now
            if isinstance(step, Value) and step.args:
                del self.values[step]

    def _element(self, index: Value) -> Any:
        """The NumPy index that selects an array's element in every lane."""
        if index is self.index:
            return slice(self.count)
        rows = self.values[index]
        return (rows, self.lane) if index.varying else rows[:, 0] if np.ndim(rows) else rows

    def _read(self, statement: Statement, mask: Any, *index: Any) -> Any:
        contents = self.contents[statement.target]
        if not index:
            return contents
        element = contents[self._element(statement.args[0])]
        return element if statement.args[0] is self.index else element.copy()

    def _write(self, statement: Statement, mask: Any, value: Any, *index: Any) -> None:
        local = statement.target
        old = self.contents[local]
        whole = not index or (statement.args[1] is self.index and self.count == local.size)
        where = ... if whole else self._element(statement.args[1])
        if statement.option and not mask.all():
            value = self.xp.where(mask, value, old[where])
        # Whole arrays are replaced, never changed, as earlier reads may still refer to them.
        if not whole:
            self.contents[local] = old = old if old.base is None else old.copy()
            old[where] = value
        elif local.shared:
            self.contents[local] = value
        else:
            self.contents[local] = self.xp.broadcast_to(self.xp.asarray(value), old.shape)

    def _fold(self, statement: Statement, mask: Any, value: Any) -> None:
        local = statement.target
        rows = self.xp.broadcast_to(self.xp.asarray(value), (self.count, len(self.lane)))
        total = rows.sum(0) if statement.option == "add" else rows.max(0)
        self.contents[local] = evaluate(statement.option, local.type, [self.contents[local], total])

    def _store(self, statement: Statement, mask: Any, value: Any, index: Any) -> None:
        arrays = [self.xp.asarray(x) for x in (value, index, mask)]
        value, index, mask = self.xp.broadcast_arrays(*arrays)
        self.buffers[statement.target][index[mask]] = value[mask]

    def _claim(self, statement: Statement, mask: Any) -> Any:
        counter = self.buffers[statement.target]
        tickets = (counter[0] + mask.cumsum() - 1).astype(counter.dtype)
        counter[0] += int(mask.sum())
        return tickets

    def _idle(self, statement: Statement, mask: Any) -> Any:
        return np.int32(len(mask) - int(mask.sum()))

    def _call(self, statement: Statement, mask: Any, offset: Any) -> None:
        function, (*arrays, result) = statement.target, statement.option
        args = [self.contents[array] for array in arrays]
        if not offset:  # else it is the same array, being filled piece by piece
            self.contents[result] = self._zeros(result)
        if isinstance(function, External):
            self.externals[function.slot](args, mask, self.contents[result])
        else:
            for i, row in enumerate(call(function, args, self.buffers, self.kernel.real), offset):
                self.contents[result][i] = row
