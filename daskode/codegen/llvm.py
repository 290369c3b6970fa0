"""Render a kernel as LLVM IR in which each lane is an element of a vector.

The entry point is ``void kernel(ptr* buffers, ptr memory, ptr* externals)``. ``memory`` holds the
arrays and the kept variables. An external is ``void f(ptr* arrays, i64 active, i64 lanes, i64
itemsize)``, where ``active`` has a bit for each lane.

A varying boolean is an integer as wide as the kernel's floats, all ones or all zeros: without
AVX-512, LLVM would pack and unpack vectors of single bits at every use.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir import BOOL, F32, F64, I32, I64, External, Kernel, Local, Statement, Value, const, ordered
from ..ir.operations import LIBRARY
from ..ir.schedule import Step, fuse, procedure, schedule
from .vector_math import EXPANSIONS, expand

ALIGNMENT = 64
_INLINED_CALLS = 200  # of math functions. More are calls to one copy of each, to compile in time
# Without the alignment, spilled vectors straddle cache lines.
_ATTRIBUTES = f'nounwind alignstack({ALIGNMENT}) "stackrealign" "min-legal-vector-width"="512"'
_TYPES = {BOOL: "i1", "int8": "i8", I32: "i32", I64: "i64", F32: "float", F64: "double"}
_FLOAT = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_INTEGER = {"div": "udiv", "rem": "urem", "shr": "lshr"} | {
    op: op for op in ("add", "sub", "mul", "and", "or", "xor", "shl")
}
_FLOAT_TESTS = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une", "min": "olt", "max": "ogt"}
_INTEGER_TESTS = {"lt": "slt", "le": "sle", "eq": "eq", "ne": "ne", "min": "slt", "max": "sgt"}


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


def _is_float(type: str) -> bool:
    return type in (F32, F64)


def _size(type: str) -> int:
    return np.dtype(type).itemsize


class _Writer:
    """Writes one LLVM function. Operands are passed around as "type name" strings."""

    def __init__(self, kernel: Kernel, lanes: int, declarations: set[str], shared_math: Any = None):
        self.shared_math = shared_math  # if a set, it collects math functions to call, not expand
        self.kernel, self.lanes, self.declarations = kernel, lanes, declarations
        self.mask_type = I32 if kernel.real == F32 else I64
        self.head: list[str] = []
        self.lines: list[str] = []
        self.names: dict[Value, str] = {}
        self.count = self.memory = 0
        self.mask: str | None = None  # None when all lanes are active
        self.exits: list[str] = []
        self.all_lanes = self.operand(const(True, BOOL), True)

    # Text

    def type(self, type: str, varying: bool) -> str:
        if not varying:
            return _TYPES[type]
        return self.vector(_TYPES[self.mask_type if type == BOOL else type])

    def vector(self, element: str) -> str:
        return f"<{self.lanes} x {element}>"

    def fresh(self) -> str:
        self.count += 1
        return f"v{self.count}"

    def emit(self, type: str, text: str) -> str:
        name = self.fresh()
        self.lines.append(f"%{name} = {text}")
        return f"{type} %{name}"

    def binary(self, instruction: str, a: str, b: str) -> str:
        return self.emit(_type(a), f"{instruction} {a}, {_name(b)}")

    def convert(self, instruction: str, a: str, type: str) -> str:
        return self.emit(type, f"{instruction} {a} to {type}")

    def choose(self, bits: str, a: str, b: str) -> str:
        return self.emit(_type(a), f"select {bits}, {a}, {b}")

    def call(self, type: str, name: str, *args: str) -> str:
        self.declarations.add(f"declare {type} @{name}({', '.join(map(_type, args))})")
        text = f"call {type} @{name}({', '.join(args)})"
        if type == "void":
            self.lines.append(text)
            return ""
        return self.emit(type, text)

    def slot(self, type: str) -> str:
        name = self.fresh()
        self.head.append(f"%{name} = alloca {type}")
        return f"ptr %{name}"

    def load(self, type: str, pointer: str) -> str:
        return self.emit(type, f"load {type}, {pointer}, align {self.alignment(type)}")

    def save(self, value: str, pointer: str) -> None:
        self.lines.append(f"store {value}, {pointer}, align {self.alignment(_type(value))}")

    def alignment(self, type: str) -> int:
        return min(ALIGNMENT, 4 * self.lanes) if type.startswith("<") else 1

    def offset(self, element: str, pointer: str, index: str) -> str:
        type = self.vector("ptr") if index.startswith("<") else "ptr"
        return self.emit(type, f"getelementptr {element}, {pointer}, {index}")

    def jump(self, label: str) -> None:
        """End the block by going on to a new one."""
        self.lines += [f"br label %{label}", f"{label}:"]

    def branch(self, bit: str, otherwise: str) -> None:
        label = self.fresh()
        self.lines += [f"br {bit}, label %{label}, label %{otherwise}", f"{label}:"]

    # Lanes

    def splat(self, scalar: str) -> str:
        type = self.vector(_type(scalar))
        first = self.emit(type, f"insertelement {type} poison, {scalar}, i32 0")
        zeros = f"{self.vector('i32')} zeroinitializer"
        return self.emit(type, f"shufflevector {first}, {type} poison, {zeros}")

    def lane_numbers(self, element: str) -> str:
        return f"{self.vector(element)} <{','.join(f'{element} {i}' for i in range(self.lanes))}>"

    def bits(self, mask: str) -> str:
        if not mask.startswith("<"):
            return mask
        return self.emit(self.vector("i1"), f"icmp slt {mask}, zeroinitializer")

    def widen(self, bits: str) -> str:
        return self.convert("sext", bits, self.type(BOOL, True)) if bits.startswith("<") else bits

    def packed(self, mask: str | None) -> str:
        """A mask as an i64, with one bit a lane."""
        word = self.convert("bitcast", self.bits(mask or self.all_lanes), f"i{self.lanes}")
        return word if self.lanes == 64 else self.convert("zext", word, "i64")

    def any(self, mask: str) -> str:
        return self.emit("i1", f"icmp ne {self.packed(mask)}, 0") if mask[0] == "<" else mask

    def narrow(self, condition: Value) -> str | None:
        """The active lanes in which a condition holds, after a jump has settled a uniform one."""
        if not condition.varying:
            return self.mask
        mask = self.operand(condition, True)
        return self.binary("and", self.mask, mask) if self.mask else mask

    def gather(self, element: str, pointers: str) -> str:
        type, every = self.vector(element), f"{self.vector('i1')} splat (i1 true)"
        name = f"llvm.masked.gather.{_suffix(type)}.v{self.lanes}p0"
        return self.call(type, name, pointers, "i32 1", every, f"{type} poison")

    def scatter(self, value: str, pointers: str) -> None:
        # Idle lanes write to a spare slot, which is faster than a branch for each lane.
        if self.mask:
            pointers = self.choose(self.bits(self.mask), pointers, self.splat(self.slot("i64")))
        name = f"llvm.masked.scatter.{_suffix(_type(value))}.v{self.lanes}p0"
        self.call("void", name, value, pointers, "i32 1", f"{self.vector('i1')} splat (i1 true)")

    # Values

    def operand(self, value: Value, varying: bool) -> str:
        if value.op != "const":
            name = self.names[value]
            if value.varying or not varying:
                return name
            return self.widen(self.splat(name)) if value.type == BOOL else self.splat(name)
        if _is_float(value.type):
            text = "0x" + struct.pack(">d", value.attr).hex().upper()
        else:
            text = str(-int(value.attr) if value.type == BOOL else value.attr)
        scalar = _TYPES[self.mask_type if value.type == BOOL and varying else value.type]
        return f"{self.vector(scalar)} splat ({scalar} {text})" if varying else f"{scalar} {text}"

    def compute(self, value: Value) -> str:
        op, type = value.op, self.type(value.type, value.varying)
        if op == "param":
            group, index = value.attr
            return self.load(type, self.offset(type, f"ptr %arg{group}", f"i64 {index}"))
        if op == "select":
            condition = self.bits(self.operand(value.args[0], value.args[0].varying))
            return self.choose(condition, *[self.operand(x, value.varying) for x in value.args[1:]])
        args = [self.operand(arg, value.varying) for arg in value.args]
        if op == "load":
            element = _TYPES[value.type]
            pointer = self.offset(element, f"ptr %buffer.{value.attr}", args[0])
            return self.gather(element, pointer) if value.varying else self.load(type, pointer)
        if op == "cast":
            return self.cast(args[0], value.args[0].type, value.type, type)
        if op == "bitcast":
            return self.convert("bitcast", args[0], type)
        if op == "unless_rare":
            return self.unless_rare(value.attr, *args)
        if op in EXPANSIONS and value.varying:
            self.shared_math.add((op, len(args)))
            return self.emit(type, f"call {type} @vector.{op}({', '.join(args)})")
        if op in LIBRARY:
            return self.library(op, args)
        return self.arithmetic(op, value.args[0].type, args, value.varying)

    def arithmetic(self, op: str, type: str, args: list[str], varying: bool) -> str:
        floats = _is_float(type)
        if op in _FLOAT_TESTS:
            test = f"fcmp {_FLOAT_TESTS[op]}" if floats else f"icmp {_INTEGER_TESTS[op]}"
            bits = self.emit(
                self.vector("i1") if varying else "i1", f"{test} {args[0]}, {_name(args[1])}"
            )
            return self.choose(bits, *args) if op in ("min", "max") else self.widen(bits)
        if op == "not":
            return self.binary("xor", args[0], self.operand(const(-1, type), varying))
        if op == "neg" and floats:
            return self.emit(_type(args[0]), f"fneg {args[0]}")
        if op == "neg":
            return self.binary("sub", self.operand(const(0, type), varying), args[0])
        if not floats or op in _FLOAT:
            return self.binary((_FLOAT if floats else _INTEGER)[op], *args)
        intrinsic = f"llvm.{'fabs' if op == 'abs' else op}.{_suffix(_type(args[0]))}"
        return self.call(_type(args[0]), intrinsic, *args)

    def cast(self, operand: str, source: str, target: str, type: str) -> str:
        wider = _size(target) > _size(source)
        if source == BOOL:
            varying = operand.startswith("<")
            one, zero = (self.operand(const(x, target), varying) for x in (1, 0))
            return self.choose(self.bits(operand), one, zero)
        if _is_float(source) and _is_float(target):
            return self.convert("fpext" if wider else "fptrunc", operand, type)
        if _is_float(source):  # idle lanes may hold anything, and must not become poison
            return self.emit(type, f"freeze {self.convert('fptosi', operand, type)}")
        resize = "sext" if wider else "trunc"
        return self.convert("sitofp" if _is_float(target) else resize, operand, type)

    def library(self, op: str, args: Sequence[str]) -> str:
        """Call the C library, once for each lane."""
        type = _type(args[0])
        element = "float" if "float" in type else "double"
        name = op + "f" * (element == "float")
        if type == element:
            return self.call(type, name, *args)
        result = f"{type} poison"
        for i in range(self.lanes):
            scalars = [self.emit(element, f"extractelement {arg}, i32 {i}") for arg in args]
            scalar = self.call(element, name, *scalars)
            result = self.emit(type, f"insertelement {result}, {scalar}, i32 {i}")
        return result

    def unless_rare(self, op: str, rare: str, fast: str, *args: str) -> str:
        result, after = self.slot(_type(fast)), self.fresh()
        self.save(fast, result)
        self.branch(self.call("i1", "llvm.expect.i1", self.any(rare), "i1 false"), after)
        self.save(self.choose(self.bits(rare), self.library(op, args), fast), result)
        self.jump(after)
        return self.load(_type(fast), result)

    # Statements

    def block(self, steps: Sequence[Step]) -> None:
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
            return self.offset(self.type(local.type, True), pointer, row)
        first = self.binary("mul", row, self.operand(const(self.lanes, I64), True))
        elements = self.binary("add", first, self.lane_numbers("i64"))
        return self.offset(_TYPES[local.type], pointer, elements)

    def _read(self, statement: Statement, *index: Value) -> str:
        local = statement.target
        pointer = self.address(local, index)
        if pointer.startswith("<"):
            return self.gather(_TYPES[local.type], pointer)
        return self.load(self.type(local.type, not local.shared), pointer)

    def _write(self, statement: Statement, value: Value, *index: Value) -> None:
        local = statement.target
        pointer, new = self.address(local, index), self.operand(value, not local.shared)
        if pointer.startswith("<"):
            return self.scatter(new, pointer)
        if statement.option and self.mask:
            new = self.choose(self.bits(self.mask), new, self.load(_type(new), pointer))
        self.save(new, pointer)

    def _fold(self, statement: Statement, value: Value) -> None:
        args = [self._read(statement), self.operand(value, True)]
        total = self.arithmetic(statement.option, value.type, args, True)
        self.save(total, self.address(statement.target, ()))

    def _return(self, statement: Statement, value: Value) -> None:
        result = self.operand(value, True)
        self.save(result, self.offset(_type(result), "ptr %results", f"i64 {statement.target}"))

    def _store(self, statement: Statement, value: Value, index: Value) -> None:
        buffer = f"ptr %buffer.{statement.target}"
        pointers = self.offset(_TYPES[value.type], buffer, self.operand(index, True))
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
            tickets = self.emit(_type(tickets), f"insertelement {tickets}, {ticket}, i32 {i}")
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
        layout = f"{self.packed(self.mask)}, i64 {self.lanes}, i64 {_size(self.kernel.real)}"
        self.lines.append(f"call void {_name(callee)}({table}, {layout})")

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
        self.block(schedule(body, [fuse, expand] if self.shared_math is None else [fuse]))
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
                size = _size(self.mask_type if local.type == BOOL else local.type)
                self.memory += -(-(local.size or 1) * self.lanes * size // ALIGNMENT) * ALIGNMENT
        start, self.lines = self.lines, []
        for local, home in homes.items():
            self.save(
                self.load(self.type(local.type, not local.shared), f"ptr %{local.name}"), home
            )
        ending, self.lines = self.lines, start
        head = "void @kernel(ptr %buffers, ptr noalias %memory, ptr %externals)"
        return self.function(head, self.kernel.body, ending)


def _split(operand: str) -> tuple[str, str]:
    end = operand.index(">") + 1 if operand.startswith("<") else operand.index(" ")
    return operand[:end], operand[end + 1 :]


def _type(operand: str) -> str:
    return _split(operand)[0]


def _name(operand: str) -> str:
    return _split(operand)[1]


def _suffix(type: str) -> str:
    """A type as the names of intrinsics spell it."""
    short = type.replace("double", "f64").replace("float", "f32")
    return short.replace("<", "v").replace(" x ", "").replace(">", "")
