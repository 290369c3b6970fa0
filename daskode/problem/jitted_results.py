"""Take a result from a model that Numba compiles, without allocating for it."""

from __future__ import annotations

import types as python_types
from typing import Any

import numpy as np
from numba.core import ir, ir_utils, rewrites, types
from numba.extending import overload

_LONGEST_TUPLE = 100


def store(values: Any, out: Any, row: int, size: int) -> None:
    """Put the first ``size`` numbers of a result into ``out``, from ``row`` on."""
    raise NotImplementedError("only for Numba")


@overload(store, inline="always")
def _store(values, out, row, size):  # type: ignore[no-untyped-def]
    def directly(values, out, row, size):  # type: ignore[no-untyped-def]
        for i in range(size):
            out[row + i] = values[i]

    def flattened(values, out, row, size):  # type: ignore[no-untyped-def]
        flat = np.asarray(values).ravel()
        for i in range(size):
            out[row + i] = flat[i]

    is_row = isinstance(values, (types.List, types.UniTuple)) or getattr(values, "ndim", 0) == 1
    return directly if is_row and isinstance(values.dtype, types.Number) else flattened


def returning_tuples(function: Any) -> Any:
    """A copy of a function, which Numba compiles to return ``(a, b)`` for ``[a, b]``.

    A list takes two allocations, which cost ten times as much as a small model's arithmetic.
    """
    parts = function.__code__, function.__globals__, None, function.__defaults__
    copy = python_types.FunctionType(*parts, function.__closure__)
    copy.__kwdefaults__ = function.__kwdefaults__
    vars(copy)["returns_tuples"] = True
    return copy


def _float(x: Any) -> Any:
    """The elements of a tuple must be of one type, and ``0`` is not of that of ``y[0]``."""
    raise NotImplementedError("only for Numba")


@overload(_float, inline="always")
def _compiled_float(x):  # type: ignore[no-untyped-def]
    return (lambda x: x * 1.0) if isinstance(x, (types.Number, types.Boolean)) else lambda x: x


class _Converted(ir.Expr):
    """Marks a tuple that the rewrite has made."""


@rewrites.register_rewrite("before-inference")
class _ReturnTuples(rewrites.Rewrite):
    """Acts only if every return is of a literal of one length, or else their types would differ."""

    def match(self, function: Any, block: Any, typemap: Any, calltypes: Any) -> bool:
        if not getattr(function.func_id.func, "returns_tuples", False):
            return False
        ends = [b for b in function.blocks.values() if isinstance(b.terminator, ir.Return)]
        found = {end: _returned_literals(function, end) for end in ends}
        lengths = {len(literal[-1].value.items) if literal else 0 for literal in found.values()}
        if len(lengths) != 1 or not 0 < lengths.pop() <= _LONGEST_TUPLE:
            return False
        self.block, self.found = block, found.get(block, [])
        return bool(self.found) and not isinstance(self.found[0].value, _Converted)

    def apply(self) -> Any:
        block, assignment, literal = self.block, self.found[0], self.found[-1].value
        added: list[Any] = []

        def assigned(value: Any) -> Any:
            added.append(ir.Assign(value, block.scope.make_temp(literal.loc), literal.loc))
            return added[-1].target

        convert = assigned(ir.Global("float", _float, literal.loc))
        items = [assigned(ir.Expr.call(convert, [x], (), literal.loc)) for x in literal.items]
        assignment.value = _Converted.build_tuple(items, literal.loc)
        at = next(i for i, statement in enumerate(block.body) if statement is assignment)
        block.body[at:at] = added
        block.body = [s for s in block.body if all(s is not unused for unused in self.found[1:])]
        return block


def _returned_literals(function: Any, block: Any) -> list[Any]:
    """The assignments that make a block's ``return [...]``, ``(...)`` or ``np.array([...])``.

    The outermost comes first. Any other block has none.
    """
    made = {statement.target.name: statement for statement in block.find_insts(ir.Assign)}

    def source(variable: Any) -> Any:
        """Of a temporary, which has no other use."""
        return made.get(variable.name) if variable.is_temp else None

    def op(assignment: Any) -> str | None:
        return getattr(assignment and assignment.value, "op", None)

    cast = source(block.terminator.value)
    found: list[Any] = [source(cast.value.value) if op(cast) == "cast" else None]
    if op(found[0]) == "call":
        call = found[0].value
        name = ir_utils.guard(ir_utils.find_callname, function, call)
        if name == ("array", "numpy") and len(call.args) == 1 and not (call.kws or call.vararg):
            found.append(source(call.args[0]))
    return found if op(found[-1]) in ("build_list", "build_tuple") else []
