"""Decoded code objects, and the frames that run them."""

from __future__ import annotations

import dis
import functools
import inspect
import types
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .heap import UNBOUND

_JUMPS = set(dis.hasjrel)


class Instruction(NamedTuple):
    name: str
    arg: int
    value: Any  # for a jump, the position of its target
    text: str
    effect: int  # on the depth of the stack
    line: int
    handler: tuple[int, int, bool] | None  # position, stack depth, and whether it takes an offset


@dataclass(frozen=True, eq=False)
class Code:
    instructions: list[Instruction]
    loop_ends: dict[int, int]  # for each target of a backward jump, the last such jump
    n_locals: int


@functools.lru_cache(maxsize=1024)
def decode(code: types.CodeType, filename: str) -> Code:
    """``filename`` only keeps equal code objects from different files apart."""
    bytecode = dis.Bytecode(code)
    listing = list(dis.get_instructions(code))
    position = {instruction.offset: i for i, instruction in enumerate(listing)}
    handlers = {
        offset: (position[entry.target], entry.depth, entry.lasti)
        for entry in bytecode.exception_entries  # type: ignore[attr-defined]
        for offset in range(entry.start, entry.end, 2)
    }
    instructions, loop_ends, line = [], {}, code.co_firstlineno
    for i, item in enumerate(listing):
        value = position[item.argval] if item.opcode in _JUMPS else item.argval
        if item.opcode in _JUMPS and value <= i:
            loop_ends[value] = i
        line = (item.positions and item.positions.lineno) or line
        effect = dis.stack_effect(item.opcode, item.arg)
        handler = handlers.get(item.offset)
        instructions.append(
            Instruction(item.opname, item.arg or 0, value, item.argrepr, effect, line, handler)
        )
    n_locals = len({*code.co_varnames, *code.co_cellvars}) + len(code.co_freevars)
    return Code(instructions, loop_ends, n_locals)


def uses_local(code: types.CodeType, slot: int) -> bool:
    name = code.co_varnames[slot]
    values = [i.value for i in decode(code, code.co_filename).instructions if "FAST" in i.name]
    return name in code.co_cellvars or any(
        name in ([v] if isinstance(v, str) else v) for v in values
    )


@dataclass(eq=False)
class Frame:
    """A call under way.

    Attributes
    ----------
    position
        The next instruction.
    rank
        How far the frame has come. After a jump back it is the end of the loop, so that the path
        waits there for the others in the same iteration.
    yielded
        What a generator, which runs to its end at once, has yielded so far.
    spins
        How many turns of ``while`` loops depended on symbols, and the decisions at the last.
    """

    function: Any
    code: Code
    locals: list[Any]
    stack: list[Any]
    position: int = 0
    rank: float = 0
    yielded: tuple[Any, ...] | None = None
    keywords: tuple[str, ...] = ()
    spins: tuple[int, int] = (0, 0)

    @classmethod
    def enter(cls, function: Any, args: Any, kwargs: dict[str, Any]) -> Frame:
        source = function.__code__
        code = decode(source, source.co_filename)
        values = list(args)
        starred = source.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS)
        if kwargs or starred or source.co_kwonlyargcount or len(args) != source.co_argcount:
            bound = inspect.signature(function, follow_wrapped=False).bind(*args, **kwargs)
            bound.apply_defaults()
            values = [bound.arguments[name] for name in source.co_varnames[: len(bound.arguments)]]
        free = list(function.__closure__ or ())
        unbound = [UNBOUND] * (code.n_locals - len(values) - len(free))
        return cls(function, code, values + unbound + free, [])

    def copy(self) -> Frame:
        return replace(self, locals=self.locals.copy(), stack=self.stack.copy())

    def pop(self, count: int) -> list[Any]:
        start = len(self.stack) - count
        values, self.stack[start:] = self.stack[start:], []
        return values

    @property
    def current(self) -> Instruction:
        return self.code.instructions[max(self.position - 1, 0)]
