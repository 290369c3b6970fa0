"""Put the pure values of a program in order among its statements."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from .function import Function
from .kernel import Statement
from .products import written_out
from .values import F32, F64, Value, fma, ordered, rewrite

Step = Value | Statement
Pass = Callable[[Sequence[Value]], dict[Value, Value]]


def fuse(roots: Sequence[Value]) -> dict[Value, Value]:
    """Fuse each product that only one sum uses into that sum.

    A compiler could choose differently for each copy of the code; done here, every lane and every
    vector width rounds alike.
    """
    uses = Counter([*roots, *(arg for value in ordered(roots) for arg in value.args)])

    def rule(value: Value, args: list[Value]) -> Value | None:
        if value.op == "dot":  # a lone row, as in the condition of an event
            row = written_out(value.attr, enumerate(args), value.type)
            return fuse([row])[row]
        if value.op not in ("add", "sub") or value.type not in (F32, F64):
            return None
        for side in (1, 0):
            product, other = args[side], args[1 - side]
            if product.op == "mul" and uses[value.args[side]] == 1:
                a, b = product.args
                if value.op == "add":
                    return fma(a, b, other)
                return fma(-a, b, other) if side else fma(a, b, -other)
        return None

    return rewrite(roots, rule)


def without_textures(roots: Sequence[Value]) -> dict[Value, Value]:
    return rewrite(roots, lambda value, args: args[0] if value.op == "texture" else None)


def procedure(function: Function, real: str) -> list[Statement]:
    """The body of a function that is called: one "return" statement for each result."""
    return [Statement("return", (value,), i) for i, value in enumerate(function.graph(real))]


def schedule(body: list[Statement], passes: Sequence[Pass] = ()) -> list[Step]:
    """Rewrite the values of a program, and give it with each value computed before its uses.

    A value goes in the innermost block that holds all its uses, so rare work stays in rare
    branches, and then out of the loops that do not change it. Unused values and reads vanish.
    """
    for transform in passes:
        body = _substitute(body, transform([arg for s in _walk(body) for arg in s.args]))
    top = _Block(None, False)
    homes: dict[Statement, _Block] = {}
    inner: dict[Statement, _Block] = {}
    _make_blocks(body, top, homes, inner)
    place = _place(homes, inner, top)
    done: set[Value] = set()

    def emit(statements: list[Statement], block: _Block) -> list[Step]:
        for statement in statements:
            if statement.op in ("read", "idle") and statement.result not in place:
                continue
            for value in ordered(statement.args, done):
                done.add(value)
                if value.op != "result":
                    place[value].steps.append(value)
            steps = emit(statement.body, inner[statement]) if statement.body else []
            block.steps.append(replace(statement, body=steps))
        return block.steps

    return emit(body, top)


@dataclass(eq=False)
class _Block:
    parent: _Block | None
    repeats: bool
    depth: int = 0
    steps: list[Step] = field(default_factory=list)


def _walk(body: list[Statement]) -> Iterator[Statement]:
    for statement in body:
        yield statement
        yield from _walk(statement.body)


def _substitute(body: list[Statement], new: dict[Value, Value]) -> list[Statement]:
    return [
        replace(s, args=tuple(new[arg] for arg in s.args), body=_substitute(s.body, new))
        for s in body
    ]


def _make_blocks(
    body: list[Statement],
    block: _Block,
    homes: dict[Statement, _Block],
    inner: dict[Statement, _Block],
) -> None:
    for statement in body:
        homes[statement] = block
        if statement.body:
            inner[statement] = _Block(
                block, statement.op in ("loop", "each", "range"), block.depth + 1
            )
            _make_blocks(statement.body, inner[statement], homes, inner)


def _common(a: _Block, b: _Block) -> _Block:
    while a is not b:
        if a.depth < b.depth:
            a, b = b, a
        assert a.parent is not None
        a = a.parent
    return a


def _place(
    homes: dict[Statement, _Block], inner: dict[Statement, _Block], top: _Block
) -> dict[Value, _Block]:
    """The block in which to compute each value that is used."""
    values = ordered(arg for statement in homes for arg in statement.args)
    # The depth of the outermost block in which a value's operands all exist.
    earliest = {
        s.result: inner.get(s, home).depth for s, home in homes.items() if s.result is not None
    }
    for value in values:
        if value.op != "result":
            earliest[value] = max([earliest[arg] for arg in value.args], default=top.depth)

    place: dict[Value, _Block] = {}

    def use(args: Sequence[Value], block: _Block) -> None:
        for arg in args:
            place[arg] = _common(place.get(arg, block), block)

    for statement, home in homes.items():
        use(statement.args, home)
    for value in reversed(values):
        block = place[value]
        while block.parent and block.repeats and block.depth > earliest[value]:
            block = block.parent
        place[value] = block
        use(value.args, block)
    return place
