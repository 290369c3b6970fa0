"""Math functions in plain arithmetic, because LLVM would call the C library once a lane."""

from collections.abc import Callable, Sequence

from .. import ir
from ..ir import Value
from ..ir.values import node


def unless_rare(rare: Value, fast: Value, op: str, *args: Value) -> Value:
    """``fast``, but the C library's ``op(*args)`` in the lanes where ``rare`` holds."""
    return node("unless_rare", fast.type, (rare, fast, *args), op)


EXPANSIONS: dict[str, Callable[..., Value]] = {}


def expand(roots: Sequence[Value]) -> dict[Value, Value]:
    """Replace the math functions that have a vector version."""

    def rule(value: Value, args: list[Value]) -> Value | None:
        return EXPANSIONS[value.op](*args) if value.op in EXPANSIONS else None

    return ir.rewrite(roots, rule)
