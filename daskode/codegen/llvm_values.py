"""Pure values as LLVM instructions on vectors of lanes.

A varying boolean is an integer as wide as the kernel's floats, all ones or all zeros: without
AVX-512, LLVM would pack and unpack vectors of single bits at every use.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..ir import BOOL, F32, F64, I32, I64, Kernel, Value, const
from ..ir.operations import LIBRARY
from .vector_math import EXPANSIONS

ALIGNMENT = 64
TYPES = {BOOL: "i1", "int8": "i8", I32: "i32", I64: "i64", F32: "float", F64: "double"}
_FLOAT = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
_INTEGER = {"div": "udiv", "rem": "urem", "shr": "lshr"} | {
    op: op for op in ("add", "sub", "mul", "and", "or", "xor", "shl")
}
_FLOAT_TESTS = {"lt": "olt", "le": "ole", "eq": "oeq", "ne": "une", "min": "olt", "max": "ogt"}
_INTEGER_TESTS = {"lt": "slt", "le": "sle", "eq": "eq", "ne": "ne", "min": "slt", "max": "sgt"}


def _is_float(type: str) -> bool:
    return type in (F32, F64)


def size_of(type: str) -> int:
    return np.dtype(type).itemsize


class ValueWriter:
    """Writes the instructions of one LLVM function. An operand is a "type name" string."""

    def __init__(self, kernel: Kernel, lanes: int, declarations: set[str], shared_math: Any = None):
        self.shared_math = shared_math  # if a set, it collects math functions to call, not expand
        self.kernel, self.lanes, self.declarations = kernel, lanes, declarations
        self.mask_type = I32 if kernel.real == F32 else I64
        self.head: list[str] = []
        self.lines: list[str] = []
        self.names: dict[Value, str] = {}
        self.pairs: dict[tuple[str, Value, int], int] = {}
        self.count = 0
        self.mask: str | None = None  # None when all lanes are active
        self.all_lanes = self.operand(const(True, BOOL), True)

    # Text

    def type(self, type: str, varying: bool) -> str:
        if not varying:
            return TYPES[type]
        return self.vector(TYPES[self.mask_type if type == BOOL else type])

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
        return self.emit(type_of(a), f"{instruction} {a}, {name_of(b)}")

    def convert(self, instruction: str, a: str, type: str) -> str:
        return self.emit(type, f"{instruction} {a} to {type}")

    def choose(self, bits: str, a: str, b: str) -> str:
        return self.emit(type_of(a), f"select {bits}, {a}, {b}")

    def call(self, type: str, name: str, *args: str) -> str:
        self.declarations.add(f"declare {type} @{name}({', '.join(map(type_of, args))})")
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
        self.lines.append(f"store {value}, {pointer}, align {self.alignment(type_of(value))}")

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
        type = self.vector(type_of(scalar))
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

    def pair_loads(self, values: Sequence[Value]) -> None:
        """Note which elements of buffers are read beside the next, as an interpolation does."""
        places = {(v.attr, *_address(v)) for v in values if v.op == "load" and v.varying}
        for buffer, row, step in sorted(places, key=lambda place: place[2]):
            if (buffer, row, step + 1) in places and (buffer, row, step) not in self.pairs:
                self.pairs[buffer, row, step] = self.pairs[buffer, row, step + 1] = step

    def look_up(self, value: Value) -> str:
        """Each lane's element of a buffer. LLVM merges what repeats from one look-up to the next.

        Its own gathers would work out each address anew, and load neighbours one by one.
        """
        (row, step), element = _address(value), TYPES[value.type]
        first, width = self.pairs.get((value.attr, row, step), step), 1
        width += (value.attr, row, step) in self.pairs
        rows, parts = self.operand(row, True), []
        for lane in range(self.lanes):
            index = self.emit("i64", f"extractelement {rows}, i32 {lane}")
            pointer = self.offset(element, f"ptr %buffer.{value.attr}", index)
            pointer, type = self.offset(element, pointer, f"i64 {first}"), f"<{width} x {element}>"
            parts.append(self.emit(type, f"load {type}, {pointer}, align 1, !invariant.load !{{}}"))
        while len(parts) > 1:
            width *= 2
            pairs = zip(parts[::2], parts[1::2], strict=True)
            parts = [self.shuffle(a, b, range(width)) for a, b in pairs]
        return self.shuffle(parts[0], parts[0], range(step - first, width, width // self.lanes))

    def shuffle(self, a: str, b: str, order: Sequence[int]) -> str:
        type, picks = f"<{len(order)} x {type_of(a).split()[-1]}", [f"i32 {i}" for i in order]
        return self.emit(type, f"shufflevector {a}, {b}, <{len(order)} x i32> <{','.join(picks)}>")

    def scatter(self, value: str, pointers: str) -> None:
        # Idle lanes write to a spare slot, which is faster than a branch for each lane.
        if self.mask:
            pointers = self.choose(self.bits(self.mask), pointers, self.splat(self.slot("i64")))
        name = f"llvm.masked.scatter.{_suffix(type_of(value))}.v{self.lanes}p0"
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
        scalar = TYPES[self.mask_type if value.type == BOOL and varying else value.type]
        return f"{self.vector(scalar)} splat ({scalar} {text})" if varying else f"{scalar} {text}"

    def compute(self, value: Value) -> str:
        op, type = value.op, self.type(value.type, value.varying)
        if op == "param":
            group, index = value.attr
            return self.load(type, self.offset(type, f"ptr %arg{group}", f"i64 {index}"))
        if op == "select":
            condition = self.bits(self.operand(value.args[0], value.args[0].varying))
            return self.choose(condition, *[self.operand(x, value.varying) for x in value.args[1:]])
        if op == "load" and value.varying:
            return self.look_up(value)
        args = [self.operand(arg, value.varying) for arg in value.args]
        if op == "load":
            return self.load(type, self.offset(type, f"ptr %buffer.{value.attr}", args[0]))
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
        floats, op = _is_float(type), {"fmin": "min", "fmax": "max"}.get(op, op)
        if op in _FLOAT_TESTS:
            test = f"fcmp {_FLOAT_TESTS[op]}" if floats else f"icmp {_INTEGER_TESTS[op]}"
            bits = self.emit(
                self.vector("i1") if varying else "i1", f"{test} {args[0]}, {name_of(args[1])}"
            )
            return self.choose(bits, *args) if op in ("min", "max") else self.widen(bits)
        if op == "umul":
            low = self.operand(const(2**32 - 1, type), varying)
            return self.binary("mul", *[self.binary("and", arg, low) for arg in args])
        if op == "not":
            return self.binary("xor", args[0], self.operand(const(-1, type), varying))
        if op == "neg" and floats:
            return self.emit(type_of(args[0]), f"fneg {args[0]}")
        if op == "neg":
            return self.binary("sub", self.operand(const(0, type), varying), args[0])
        if not floats or op in _FLOAT:
            return self.binary((_FLOAT if floats else _INTEGER)[op], *args)
        intrinsic = f"llvm.{'fabs' if op == 'abs' else op}.{_suffix(type_of(args[0]))}"
        return self.call(type_of(args[0]), intrinsic, *args)

    def cast(self, operand: str, source: str, target: str, type: str) -> str:
        wider = size_of(target) > size_of(source)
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
        type = type_of(args[0])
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
        result, after = self.slot(type_of(fast)), self.fresh()
        self.save(fast, result)
        self.branch(self.call("i1", "llvm.expect.i1", self.any(rare), "i1 false"), after)
        self.save(self.choose(self.bits(rare), self.library(op, args), fast), result)
        self.jump(after)
        return self.load(type_of(fast), result)


def _address(load: Value) -> tuple[Value, int]:
    """A load's index, as a value plus a constant."""
    (index,) = load.args
    if index.op == "add" and index.args[1].op == "const":
        return index.args[0], index.args[1].attr
    return index, 0


def _split(operand: str) -> tuple[str, str]:
    end = operand.index(">") + 1 if operand.startswith("<") else operand.index(" ")
    return operand[:end], operand[end + 1 :]


def type_of(operand: str) -> str:
    return _split(operand)[0]


def name_of(operand: str) -> str:
    return _split(operand)[1]


def _suffix(type: str) -> str:
    """A type as the names of intrinsics spell it."""
    short = type.replace("double", "f64").replace("float", "f32")
    return short.replace("<", "v").replace(" x ", "").replace(">", "")
