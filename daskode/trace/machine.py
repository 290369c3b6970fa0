"""Run Python bytecode on symbols.

When the truth of a symbol is needed, the path forks. The path that has come least far always runs
next, so paths meet again where their branches do, and are joined there with selects. A loop of
``if`` statements thus costs no more than its length. Bytecode needs no source text, and shows
each call, so ``math.exp`` is recognised under any name.
"""

from __future__ import annotations

import functools
import linecache
import types
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from .. import ir
from ..errors import ModelError
from ..ir import Value
from .data import Tables
from .frames import Frame
from .heap import Conflict, Heap, Join, State, reachable
from .library import Library
from .opcodes import HANDLERS
from .symbols import Symbol, Untraceable, active, check_count

MAX_INSTRUCTIONS = 3_000_000
MAX_PATHS = 1000
MAX_SPINS = 64
_NOT_FROM_SYMBOLS = (KeyError, NameError, ImportError, AttributeError, StopIteration)


class Fork(BaseException):
    """A condition is undecided. Not an Exception, so that library code does not catch it."""

    def __init__(self, condition: Value):
        self.condition = condition


class NoResult(TypeError):
    """A branch of a model ends without returning anything."""


class _Cut(BaseException):
    """A rough machine drops this path."""


@dataclass(eq=False)
class Path:
    """One way through the code. ``decisions`` are the conditions that hold on it."""

    frames: list[Frame]
    decisions: tuple[Value, ...]
    state: State
    result: Any = None
    forked: bool = False  # then it has yet to repeat the instruction that forked it

    @property
    def rank(self) -> tuple[float, ...]:
        return tuple([frame.rank for frame in self.frames]) or (float("inf"),)


def all_of(conditions: Sequence[Value]) -> Value:
    return functools.reduce(Value.__and__, conditions, ir.const(True, ir.BOOL))


class Machine:
    """Traces the functions of one snapshot, which must be restored with ``wrap``.

    ``failure`` is the condition under which a traced call has raised. A ``rough`` machine cuts
    loops short and makes up the results of unknown functions. Its trace is of no use but to see
    what the model branches on. A ``limited`` one stops at a call that is too large for a kernel.
    """

    def __init__(self, rough: bool = False, tables: Tables | None = None, limited: bool = False):
        self.rough, self.limited = rough, limited
        self.operations: set[Value] = set()  # of the present call, if limited
        self.cut_loops: set[tuple[str, int]] = set()  # the file and the number of each line
        self.heap = Heap()
        self.library = Library(self, tables or Tables())
        self.path = Path([], (), {})
        self.failure = ir.const(False, ir.BOOL)
        self.lasting: dict[int, Any] = {}  # the objects that outlive a call
        self.deliberate: list[BaseException] = []
        self.caught: BaseException = RuntimeError("no exception to raise again")
        # For each condition, where it was first branched on, and the lines of the calls to there.
        self.origins: dict[Value, tuple[str, set[tuple[str, int]]]] = {}
        # Errors that look like bugs, each with the condition under which it is met.
        self.accidents: list[tuple[Value, Exception]] = []
        self.computed: list[Value] | None = None  # if a list, it collects what functions give
        self.python_extremes: set[Value] = set()  # from `min` and `max`, which merely compare
        self.steps = 0
        self.finish: Callable[[Any], Any] = lambda result: result

    @contextmanager
    def tracing(self) -> Iterator[None]:
        token = active.set(self)
        try:
            with np.errstate(all="ignore"):
                yield
        finally:
            active.reset(token)
            self.heap.restore({})

    def wrap(self, function: Any) -> Any:
        """A function that runs on this machine, whoever calls it."""

        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return self.run(Frame.enter(function, args, kwargs))

        wrapper.__name__ = function.__name__
        vars(wrapper).update(bytecode=function, __wrapped__=function)  # the latter for signatures
        return wrapper

    def trace(self, function: Any, args: Any, kwargs: Any, finish: Callable[[Any], Any]) -> Any:
        """``finish(function(...))``, with ``finish`` applied before the paths are joined."""
        self.failure, self.finish = ir.const(False, ir.BOOL), finish
        self.operations.clear()
        return self.run(Frame.enter(_start, (function, args, kwargs), {}), outermost=True)

    # What instructions ask of the machine

    def count(self, value: Value) -> None:
        if self.limited:
            self.operations.add(value)
            check_count(len(self.operations))

    def decide(self, condition: Value) -> bool:
        if condition.op == "const" or condition in self.path.decisions:
            return condition.op != "const" or condition.attr
        if ~condition in self.path.decisions:
            return False
        raise Fork(condition)

    def jump(self, frame: Frame, target: int) -> None:
        if target < frame.position and frame.code.instructions[target].name != "FOR_ITER":
            spins, decisions = frame.spins
            frame.spins = spins + (len(self.path.decisions) > decisions), len(self.path.decisions)
            body = frame.code.instructions[target : frame.code.loop_ends[target] + 1]
            if self.rough and spins > 1:
                file = frame.function.__code__.co_filename
                self.cut_loops |= {(file, instruction.line) for instruction in body}
                raise _Cut
            if spins > MAX_SPINS:
                # The message should show the line with `while`.
                frame.position = target + 1 + min(range(len(body)), key=lambda i: body[i].line)
                raise Untraceable(
                    "how often this loop repeats depends on the time, state or inputs"
                )
        back = target < frame.position
        frame.position, frame.rank = target, frame.code.loop_ends[target] + 0.5 if back else target

    def call(self, function: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
        while isinstance(function, (types.MethodType, functools.partial)):
            if isinstance(function, functools.partial):
                args, kwargs = [*function.args, *args], function.keywords | kwargs
                function = function.func
            elif hasattr(function.__func__, "bytecode"):
                function, args = function.__func__, [function.__self__, *args]
            else:
                break
        frame = self.path.frames[-1]
        if isinstance(function, types.FunctionType) and hasattr(function, "bytecode"):
            self.path.frames.append(Frame.enter(function.bytecode, args, kwargs))
            frame.rank = frame.position - 1
            return
        if function is super and not args:
            code = frame.function.__code__
            cls = frame.function.__closure__[code.co_freevars.index("__class__")].cell_contents
            args = [cls, getattr(frame.locals[0], "cell_contents", frame.locals[0])]
        if function is globals:
            frame.stack.append(frame.function.__globals__)
        else:
            frame.stack.append(self.library.call(function, args, kwargs))

    def leave(self, value: Any) -> None:
        frames = self.path.frames
        if len(frames) == 1:
            value = self.finish(value) if frames[0].function is _start else value
            self.path.result = value
        else:
            frames[-2].stack.append(value)
            frames[-2].rank = frames[-2].position
        frames.pop()

    def import_module(self, name: str, names: Any, level: int) -> Any:
        function = self.path.frames[-1].function
        return function.__builtins__["__import__"](name, function.__globals__, None, names, level)

    def throw(self, error: Exception) -> NoReturn:
        """Raise what the model itself, or a function that it calls, would."""
        self.deliberate.append(error)
        raise error

    def is_guarded(self) -> bool:
        """Whether an exception raised now might be caught."""
        return any(frame.current.handler for frame in self.path.frames)

    # Paths

    def run(self, frame: Frame, outermost: bool = False) -> Any:
        """Run a call along all its paths, and give their joined result."""
        caller = self.path
        waiting = [Path([frame], caller.decisions, self.heap.save())]
        error: BaseException | None = None
        try:
            while waiting:
                self.path = path = self.next_path(waiting, outermost)
                self.heap.restore(path.state)
                if not waiting and not path.forked:
                    path.decisions = caller.decisions  # the others have all raised
                if not path.frames and waiting:
                    raise Untraceable("the branches of a function return different kinds of value")
                if not path.frames:
                    return path.result
                error = self.advance(path, waiting) or error
        finally:
            self.path = caller
        assert error is not None
        raise error

    def next_path(self, waiting: list[Path], outermost: bool) -> Path:
        for i in reversed(range(len(waiting))):
            if waiting[i].forked:
                return waiting.pop(i)
        rank = min(path.rank for path in waiting)
        joined: list[Path] = []
        # Paths that parted last are joined first, which keeps the conditions short.
        for path in sorted((p for p in waiting if p.rank == rank), key=lambda p: -len(p.decisions)):
            waiting.remove(path)
            for i, other in enumerate(joined):
                if both := self.join(path, other, outermost):
                    joined[i] = both
                    break
            else:
                joined.append(path)
        waiting += joined[1:]
        return joined[0]

    def advance(self, path: Path, waiting: list[Path]) -> BaseException | None:
        """Run a path until it forks, raises, or is no longer the one furthest behind."""
        limit = min((other.rank for other in waiting), default=None)
        path.forked = False
        while path.frames:
            frame = path.frames[-1]
            position, stack = frame.position, frame.stack.copy()
            instruction = frame.code.instructions[position]
            frame.rank = frame.position = position + 1
            self.steps += 1
            try:
                if self.steps > MAX_INSTRUCTIONS or len(waiting) > MAX_PATHS:
                    raise Untraceable("the model is too long, or branches too much, to trace")
                if instruction.name not in HANDLERS:
                    raise Untraceable(
                        f"this kind of statement ({instruction.name}) is not supported"
                    )
                HANDLERS[instruction.name](self, frame, instruction)
            except Fork as fork:
                self.steps += 100  # a fork takes about that much longer
                lines = {(f.function.__code__.co_filename, f.current.line) for f in path.frames}
                self.origins.setdefault(fork.condition, (self.location(), lines))
                frame.rank, frame.position, frame.stack = position, position, stack
                for condition in (~fork.condition, fork.condition):
                    frames = [f.copy() for f in path.frames]
                    decisions = *path.decisions, condition
                    waiting.append(Path(frames, decisions, self.heap.save(), forked=True))
                return None
            except _Cut:
                return Untraceable("a loop does not end")
            except ModelError as error:
                raise self.located(error) from None
            except Exception as error:
                if not self.unwind(path, error):
                    return error
            if limit is not None and path.rank >= limit:
                break
        path.state = self.heap.save()
        waiting.append(path)
        return None

    def unwind(self, path: Path, error: Exception) -> bool:
        """Go to the handler of an exception. Without one, the path ends."""
        self.located(error)
        self.caught = error
        expected = isinstance(error, (ArithmeticError, IndexError, NoResult))
        expected = expected or is_domain_error(error)
        genuine = expected or error in self.deliberate or isinstance(error, _NOT_FROM_SYMBOLS)
        while path.frames:
            frame = path.frames[-1]
            if frame.current.handler and frame.code.instructions[frame.current.handler[0]].name != (
                "CALL_INTRINSIC_1"  # every generator has this one, for StopIteration
            ):
                if not genuine or "Symbol" in str(error):  # the handler would hide a limit of ours
                    raise self.located(Untraceable(f"this is not supported ({error})")) from error
                target, depth, takes_offset = frame.current.handler
                frame.stack[depth:] = [0] * takes_offset + [error]
                frame.position = frame.rank = target
                frame.keywords = ()
                return True
            path.frames.pop()
        # On a path that only some members take, a guard or an error of arithmetic acts as NaN.
        if not expected and error not in self.deliberate:
            raise error
        self.failure |= all_of(path.decisions)
        if isinstance(error, (IndexError, NoResult)) and error not in self.deliberate:
            self.accidents.append((all_of(path.decisions), error))
        return False

    def join(self, a: Path, b: Path, outermost: bool) -> Path | None:
        pairs = list(zip(a.frames, b.frames, strict=True))
        if any(x.code is not y.code or x.position != y.position for x, y in pairs):
            return None
        common = 0
        while a.decisions[common] is b.decisions[common]:
            common += 1
        first, second = all_of(a.decisions[common:]), all_of(b.decisions[common:])
        join = Join(self.heap, Symbol(first), (a.state, b.state))

        @functools.cache
        def in_use() -> set[int]:
            roots: list[Any] = [a.result, b.result]
            for path in (a, b):
                roots += [x for frame in path.frames for x in (*frame.locals, *frame.stack)]
            return reachable(roots)

        def matters(obj: Any) -> bool:
            if outermost and not pairs:
                return False
            return not outermost or id(obj) in self.lasting or id(obj) in in_use()

        try:
            frames = [x.copy() for x, _ in pairs]
            for frame, (x, y) in zip(frames, pairs, strict=True):
                frame.yielded = join.value(x.yielded, y.yielded)
                frame.stack = join.sequence(x.stack, y.stack)
                frame.locals = join.sequence(x.locals, y.locals)
            result, state = join.value(a.result, b.result), join.state(matters)
        except Conflict:
            return None
        join.commit()
        either = () if first is ~second else (first | second,)
        return Path(frames, a.decisions[:common] + either, state, result)

    # Messages

    def location(self) -> str:
        frames = [frame for frame in self.path.frames if frame.function is not _start]
        if not frames:
            return ""
        code, line = frames[-1].function.__code__, frames[-1].current.line
        source = linecache.getline(code.co_filename, line).strip()
        return f'  File "{code.co_filename}", line {line}, in {code.co_name}\n    {source}'.rstrip()

    def located(self, error: Exception) -> Exception:
        """Note where an error arose, unless an inner call has done so."""
        if not getattr(error, "location", ""):
            vars(error)["location"] = self.location()
        return error


def is_domain_error(error: Exception) -> bool:
    """Whether ``math`` or a linear solve refused a number, in any Python version's words."""
    phrases = "math domain error", "expected a ", "cannot convert float"
    return isinstance(error, np.linalg.LinAlgError) or (
        isinstance(error, ValueError) and str(error).startswith(phrases)
    )


def _start(function: Any, args: Any, kwargs: Any) -> Any:
    return function(*args, **kwargs)
