"""Render a kernel as LLVM IR in which each lane is an element of a vector.

The entry point is ``void kernel(ptr* buffers, ptr memory, ptr* externals)``. ``memory`` holds the
arrays and the kept variables. An external is ``void f(ptr* arrays, i64 active, i64 lanes, i64
itemsize)``, where ``active`` has a bit for each lane.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..ir import BOOL, I64, External, Kernel, Local, Statement, Value, const, ordered
from ..ir.schedule import Step, fuse, procedure, schedule, without_textures
from .llvm_values import ALIGNMENT, TYPES, ValueWriter, name_of, size_of, type_of
from .vector_math import EXPANSIONS, expand

_INLINED_CALLS = 200  # of math functions. More are calls to one copy of each, to compile in time
# Without the alignment, spilled vectors straddle cache lines.
_ATTRIBUTES = f'nounwind alignstack({ALIGNMENT}) "stackrealign" "min-legal-vector-width"="512"'


def render(kernel: Kernel, lanes: int) -> tuple[str, int]:
    """The text of the module, and the bytes of zeroed, aligned memory that it needs."""
    declarations: set[str] = set()
    entry = _Writer(kernel, lanes, declarations)
    texts = [entry.entry_point()]
    calls = sum(op in EXPANSIONS for f in kernel.functions.values() for op, *_ in f.code)
    called: set[tuple[str, int]] = set()
    for digest, function in kernel.functions.items():
        writer = _Writer(kernel, lanes, declarations, called if calls > _INLINED_CALLS else None)
        arrays = [*(f"%arg{i}" for i in range(len(function.sizes))), "%results"]
        signature = ", ".join(f"ptr noalias {array}" for array in arrays)
        head = f"internal void @f{digest}(ptr %buffers, {signature}) noinline"
        texts.append(writer.function(head, procedure(function, kernel.real)))
    texts += [_Writer(kernel, lanes, declarations).math_function(*x) for x in sorted(called)]
    return "\n".join([*texts, *sorted(declarations)]), entry.memory


class _Writer(ValueWriter):
    """Adds statements, which run under the mask of the active lanes."""

    def __init__(self, *args: Any):
        super().__init__(*args)
        self.exits: list[str] = []
        self.memory = 0

    def block(self, steps: Sequence[Step]) -> None:
        self.pair_loads([step for step in steps if isinstance(step, Value)])
        for step in steps:
            if isinstance(step, Statement):
                result = getattr(self, "_" + step.op)(step, *step.args)
                if result and step.result is not None:
                    self.names[step.result] = result
            elif step.op != "const":
                self.names[step] = self.compute(step)

    def address(self, local: Local, index: Sequence[Value]) -> str:
        pointer = f"ptr %{local.name}"
        if not index:
            return pointer
        row = self.operand(index[0], index[0].varying)
        if not index[0].varying:
            return self.offset(self.type(local.type, not local.shared), pointer, row)
        first = self.binary("mul", row, self.operand(const(self.lanes, I64), True))
        elements = self.binary("add", first, self.lane_numbers("i64"))
        return self.offset(TYPES[local.type], pointer, elements)

    def _read(self, statement: Statement, *index: Value) -> str:
        local = statement.target
        pointer = self.address(local, index)
        if pointer.startswith("<"):
            return self.gather(TYPES[local.type], pointer)
        return self.load(self.type(local.type, not local.shared), pointer)

    def _write(self, statement: Statement, value: Value, *index: Value) -> None:
        local = statement.target
        pointer, new = self.address(local, index), self.operand(value, not local.shared)
        if pointer.startswith("<"):
            return self.scatter(new, pointer)
        if statement.option and self.mask:
            new = self.choose(self.bits(self.mask), new, self.load(type_of(new), pointer))
        self.save(new, pointer)

    def _fold(self, statement: Statement, value: Value) -> None:
        args = [self._read(statement), self.operand(value, True)]
        total = self.arithmetic(statement.option, value.type, args, True)
        self.save(total, self.address(statement.target, ()))

    def _return(self, statement: Statement, value: Value) -> None:
        result = self.operand(value, True)
        self.save(result, self.offset(type_of(result), "ptr %results", f"i64 {statement.target}"))

    def _store(self, statement: Statement, value: Value, index: Value) -> None:
        buffer = f"ptr %buffer.{statement.target}"
        pointers = self.offset(TYPES[value.type], buffer, self.operand(index, True))
        self.scatter(self.operand(value, True), pointers)

    def count_bits(self, word: str) -> str:
        return self.convert("trunc", self.call("i64", "llvm.ctpop.i64", word), "i32")

    def _claim(self, statement: Statement) -> str:
        # No atomics: each thread has a counter of its own.
        counter, active = f"ptr %buffer.{statement.target}", self.packed(self.mask)
        first = self.load("i32", counter)
        self.save(self.binary("add", first, self.count_bits(active)), counter)
        tickets = self.splat(first)
        for i in range(1, self.lanes):
            before = self.count_bits(self.binary("and", active, f"i64 {2**i - 1}"))
            ticket = self.binary("add", first, before)
            tickets = self.emit(type_of(tickets), f"insertelement {tickets}, {ticket}, i32 {i}")
        return tickets

    def _idle(self, statement: Statement) -> str:
        return self.binary("sub", f"i32 {self.lanes}", self.count_bits(self.packed(self.mask)))

    def _call(self, statement: Statement, offset: Value) -> None:
        function = statement.target
        arrays = [f"ptr %{array.name}" for array in statement.option]
        arrays[-1] = self.address(statement.option[-1], [offset])
        if not isinstance(function, External):
            self.lines.append(f"call void @f{function.digest}(ptr %buffers, {', '.join(arrays)})")
            return
        table = self.slot(f"[{len(arrays)} x ptr]")
        for i, array in enumerate(arrays):
            self.save(array, self.offset("ptr", table, f"i64 {i}"))
        callee = self.load("ptr", self.offset("ptr", "ptr %externals", f"i64 {function.slot}"))
        layout = f"{self.packed(self.mask)}, i64 {self.lanes}, i64 {size_of(self.kernel.real)}"
        self.lines.append(f"call void {name_of(callee)}({table}, {layout})")

    def go_on_if(self, condition: Value, otherwise: str) -> None:
        self.mask = self.narrow(condition)
        test = self.mask if condition.varying and self.mask else self.operand(condition, False)
        self.branch(self.any(test), otherwise)

    def _when(self, statement: Statement, condition: Value) -> None:
        outer, after = self.mask, self.fresh()
        if statement.option and condition.varying:
            self.mask = self.narrow(condition)
            self.block(statement.body)
        else:
            self.go_on_if(condition, after)
            self.block(statement.body)
            self.jump(after)
        self.mask = outer

    def _when_any(self, statement: Statement, condition: Value) -> None:
        outer, after = self.mask, self.fresh()
        self.go_on_if(condition, after)
        self.mask = outer
        self.block(statement.body)
        self.jump(after)

    def _loop(self, statement: Statement) -> None:
        outer, start, after = self.mask, self.fresh(), self.fresh()
        active = self.slot(self.type(BOOL, True))
        self.save(outer or self.all_lanes, active)
        self.jump(start)
        self.mask = self.load(self.type(BOOL, True), active)
        self.exits.append(after)
        self.block(statement.body)
        self.save(self.mask, active)
        self.lines += [f"br label %{start}", f"{self.exits.pop()}:"]
        self.mask = outer

    def _exit_unless(self, statement: Statement, condition: Value) -> None:
        self.go_on_if(condition, self.exits[-1])

    def _range(self, statement: Statement, first: Value, stop: Value) -> None:
        assert statement.result is not None
        counter, start, after = self.slot("i64"), self.fresh(), self.fresh()
        self.save(self.operand(first, False), counter)
        self.jump(start)
        index = self.names[statement.result] = self.load("i64", counter)
        self.branch(self.arithmetic("lt", I64, [index, self.operand(stop, False)], False), after)
        self.block(statement.body)
        self.save(self.binary("add", index, "i64 1"), counter)
        self.lines += [f"br label %{start}", f"{after}:"]

    _each = _range

    # Functions

    def function(self, head: str, body: list[Statement], ending: Sequence[str] = ()) -> str:
        for i, buffer in enumerate(self.kernel.buffers):
            self.head.append(f"%at.{buffer} = getelementptr ptr, ptr %buffers, i64 {i}")
            self.head.append(f"%buffer.{buffer} = load ptr, ptr %at.{buffer}")
        passes = [without_textures] * bool(self.kernel.textures) + [fuse]
        self.block(schedule(body, [*passes, expand] if self.shared_math is None else passes))
        lines = [*self.head, *self.lines, *ending, "ret void"]
        return "\n".join([f"define {head} {_ATTRIBUTES} {{", *lines, "}"])

    def math_function(self, op: str, count: int) -> str:
        type = self.type(self.kernel.real, True)
        args = [Value("result", self.kernel.real, (), None, True) for _ in range(count)]
        self.names |= {arg: f"{type} %x{i}" for i, arg in enumerate(args)}
        result = EXPANSIONS[op](*args)
        self.block(ordered([result], set(args)))
        head = f"internal {type} @vector.{op}({', '.join(self.names[arg] for arg in args)})"
        lines = [*self.head, *self.lines, f"ret {self.names[result]}"]
        return "\n".join([f"define {head} noinline {_ATTRIBUTES} {{", *lines, "}"])

    def entry_point(self) -> str:
        homes = {}
        for local in self.kernel.locals:
            type = self.type(local.type, not local.shared)
            home = f"getelementptr i8, ptr %memory, i64 {self.memory}"
            if local.size is None:
                self.head.append(f"%{local.name} = alloca {type}")
                self.save(f"{type} zeroinitializer", f"ptr %{local.name}")
            else:
                self.head.append(f"%{local.name} = {home}")
            if local.size is None and local.kept:
                homes[local] = self.emit("ptr", home)
                self.save(self.load(type, homes[local]), f"ptr %{local.name}")
            if local.size is not None or local.kept:
                size = size_of(self.mask_type if local.type == BOOL else local.type)
                self.memory += -(-(local.size or 1) * self.lanes * size // ALIGNMENT) * ALIGNMENT
        start, self.lines = self.lines, []
        for local, home in homes.items():
            self.save(
                self.load(self.type(local.type, not local.shared), f"ptr %{local.name}"), home
            )
        ending, self.lines = self.lines, start
        head = "void @kernel(ptr %buffers, ptr noalias %memory, ptr %externals)"
        return self.function(head, self.kernel.body, ending)
