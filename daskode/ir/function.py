"""Pure functions from groups of numbers to a list of numbers."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .operations import LIBRARY
from .values import F64, Value, const, dependents, intern, node, ordered, rewrite

_COMMUTATIVE = {"add", "mul", "and", "or", "eq", "ne"}


def param(group: int, index: int, type: str = F64) -> Value:
    """Element ``index`` of a function's argument number ``group``."""
    return intern("param", type, (), (group, index), True)


def params(sizes: Sequence[int], type: str = F64) -> list[list[Value]]:
    return [[param(group, i, type) for i in range(size)] for group, size in enumerate(sizes)]


@dataclass(frozen=True, eq=False)
class Function:
    """An expression graph as flat data: cheap to pickle, hash and replay.

    It is written in float64 and takes the precision of the kernel that uses it.

    Attributes
    ----------
    sizes
        The length of each argument.
    code
        One ``(operation, type, operand positions, attribute)`` a value.
    results
        The positions of the results in ``code``.
    """

    sizes: tuple[int, ...]
    code: tuple[tuple[str, str, tuple[int, ...], Any], ...]
    results: tuple[int, ...]

    @classmethod
    def of(cls, sizes: Sequence[int], results: Sequence[Value]) -> Function:
        """The function that computes ``results`` from ``params(sizes)``."""
        code: list[tuple[str, str, tuple[int, ...], Any]] = []
        position: dict[Value, int] = {}
        seen: dict[object, int] = {}
        for value in ordered(results):
            args = tuple([position[arg] for arg in value.args])
            # a*b and b*a become one value, so that their difference stays 0 when fused.
            key = (value.op, frozenset(args)) if value.op in _COMMUTATIVE else value
            position[value] = seen.setdefault(key, len(code))
            if position[value] == len(code):
                code.append((value.op, value.type, args, value.attr))
        return cls(tuple(sizes), tuple(code), tuple(position[value] for value in results))

    def inline(self, args: Sequence[Sequence[Value]], real: str = F64) -> list[Value]:
        """The results as expressions in ``args``, with floats of type ``real``."""
        values: list[Value] = []
        for op, type, operands, attr in self.code:
            type = real if type == F64 else type
            if op == "param":
                values.append(args[attr[0]][attr[1]])
            elif op == "const":
                values.append(const(attr, type))
            else:
                values.append(node(op, type, tuple([values[i] for i in operands]), attr))
        return [values[i] for i in self.results]

    def graph(self, real: str = F64) -> list[Value]:
        """The results as expressions in ``params(self.sizes)``."""
        return self.inline(params(self.sizes, real), real)

    @property
    def n_results(self) -> int:
        return len(self.results)

    @cached_property
    def _operations(self) -> set[str]:
        return {op for op, _, _, _ in self.code}

    def uses(self, *operations: str) -> bool:
        """Whether it has any of them."""
        return not self._operations.isdisjoint(operations)

    @cached_property
    def copied_argument(self) -> int | None:
        """The argument that the function merely returns, if there is one."""
        returned = [self.code[i][3] for i in self.results]
        for group, size in enumerate(self.sizes):
            if size and returned == [(group, i) for i in range(size)]:
                return group
        return None

    def split(self, n_changing: int) -> tuple[Function, Function]:
        """Take out the work that does not depend on the first ``n_changing`` arguments.

        Returns ``(prepare, rest)``, with ``self(*a, *b) == rest(*a, prepare(*b))``.
        """
        results = self.graph()
        changing = dependents(values := ordered(results), range(n_changing))
        needed = [arg for value in values if value in changing for arg in value.args]
        steady = [v for v in dict.fromkeys([*needed, *results]) if v.varying and v not in changing]
        slots = {v: param(n_changing, i).cast(v.type) for i, v in enumerate(steady)}
        new = rewrite(results, lambda value, _: slots.get(value))
        rest = Function.of((*self.sizes[:n_changing], len(steady)), [new[v] for v in results])
        whole = Function.of(self.sizes, [value.cast(F64) for value in steady])
        later = self.sizes[n_changing:]
        return Function.of(later, whole.inline([[]] * n_changing + params(later))), rest

    @cached_property
    def cost(self) -> int:
        """Roughly how many instructions one call takes."""
        return sum(
            25 if op in LIBRARY else len(args) if op == "dot" else bool(args)
            for op, _, args, _ in self.code
        )

    @cached_property
    def digest(self) -> str:
        return hashlib.sha256(repr((self.sizes, self.code, self.results)).encode()).hexdigest()


@dataclass(frozen=True)
class External:
    """A function whose code is not IR. The runtime supplies number ``slot`` at each launch."""

    sizes: tuple[int, ...]
    n_results: int
    slot: int
    cost = 1000

    @property
    def digest(self) -> str:
        return repr(self)
