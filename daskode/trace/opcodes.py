"""CPython's instructions, for each version from 3.11 on.

Each handler takes the machine, the frame and the instruction. One that meets an undecided symbol
is run again on both paths, so it changes nothing but the stack before it may do so.
"""

from __future__ import annotations

import builtins
import dis
import operator
import sys
import types
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .arrays import has_symbols
from .frames import Frame, Instruction
from .heap import UNBOUND, Stream
from .symbols import Symbol, Untraceable, is_boolean, truth

if TYPE_CHECKING:
    from .machine import Machine

Handler = Callable[["Machine", Frame, Instruction], None]
HANDLERS: dict[str, Handler] = {}
NULL = object()

_BINARY = {
    "+": "add", "-": "sub", "*": "mul", "/": "truediv", "//": "floordiv", "%": "mod", "**": "pow",
    "@": "matmul", "&": "and", "|": "or", "^": "xor", "<<": "lshift", ">>": "rshift",
}  # fmt: skip
_COMPARISONS = {"<": "lt", "<=": "le", "==": "eq", "!=": "ne", ">": "gt", ">=": "ge"}
_FUNCTION_PARTS = {1: "__defaults__", 2: "__kwdefaults__", 4: None, 8: "__closure__", 16: None}


def on(names: str) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS.update(dict.fromkeys(names.split(), handler))
        return handler

    return register


def gives(names: str, count: int | None, result: Callable[..., Any]) -> None:
    """Register instructions that replace ``count`` values, or ``arg`` of them, with one."""

    @on(names)
    def handler(m: Machine, f: Frame, i: Instruction) -> None:
        f.stack.append(result(m, i, *f.pop(i.arg if count is None else count)))


def _not(value: Any) -> Any:
    return Symbol(~truth(value), numpy=False) if isinstance(value, Symbol) else not value


def _is(a: Any, b: Any) -> bool:
    both = is_boolean(a) and is_boolean(b)
    return bool(a) is bool(b) if both and Symbol in (type(a), type(b)) else a is b


def _common_constant(i: Instruction) -> Any:
    return dis._common_constants[i.arg]  # type: ignore[attr-defined]


def _intrinsic(i: Instruction, value: Any) -> Any:
    return tuple(value) if i.text == "INTRINSIC_LIST_TO_TUPLE" else +value


def _compare(m: Machine, i: Instruction, a: Any, b: Any) -> Any:
    return m.library.operate(_COMPARISONS[i.value], a, b)


def _binary(m: Machine, i: Instruction, a: Any, b: Any) -> Any:
    if i.text == "[]":
        return m.library.get_item(a, b)
    if i.text == "%" and isinstance(a, str):  # only a message can come of this
        return a if has_symbols(b) else a % b
    return m.library.operate(_BINARY[i.text.rstrip("=")], a, b, in_place=i.text.endswith("="))


gives("LOAD_CONST LOAD_SMALL_INT", 0, lambda m, i: i.value)
gives("PUSH_NULL", 0, lambda m, i: NULL)
gives("LOAD_ASSERTION_ERROR", 0, lambda m, i: AssertionError)
gives("LOAD_COMMON_CONSTANT", 0, lambda m, i: _common_constant(i))
gives("UNARY_NEGATIVE", 1, lambda m, i, x: m.library.operate("neg", x))
gives("UNARY_INVERT", 1, lambda m, i, x: m.library.operate("invert", x))
gives("UNARY_POSITIVE", 1, lambda m, i, x: +x)
gives("UNARY_NOT", 1, lambda m, i, x: _not(m.library.lift(x)))
gives("TO_BOOL", 1, lambda m, i, x: _not(_not(m.library.lift(x))))
gives("BINARY_OP", 2, _binary)
gives("COMPARE_OP", 2, _compare)
gives("IS_OP", 2, lambda m, i, a, b: _is(a, b) != bool(i.arg))
gives("CONTAINS_OP", 2, lambda m, i, a, b: (a in m.library.lift(b)) != bool(i.arg))
gives("BINARY_SUBSCR", 2, lambda m, i, a, b: m.library.get_item(a, b))
gives("BINARY_SLICE", 3, lambda m, i, a, *ends: m.library.get_item(a, slice(*ends)))
gives("BUILD_TUPLE", None, lambda m, i, *items: items)
gives("BUILD_LIST", None, lambda m, i, *items: list(items))
gives("BUILD_SET", None, lambda m, i, *items: set(items))
gives("BUILD_SLICE", None, lambda m, i, *parts: slice(*parts))
gives("BUILD_STRING", None, lambda m, i, *parts: "".join(parts))
gives("LIST_TO_TUPLE", 1, lambda m, i, items: tuple(items))
gives("CALL_INTRINSIC_1", 1, lambda m, i, x: _intrinsic(i, x))
gives("FORMAT_SIMPLE", 1, lambda m, i, x: format(x))
gives("FORMAT_WITH_SPEC", 2, lambda m, i, x, spec: format(x, spec))
gives("CONVERT_VALUE", 1, lambda m, i, x: i.value(x))
gives("IMPORT_NAME", 2, lambda m, i, level, names: m.import_module(i.value, names, level))


@on("NOP RESUME CACHE EXTENDED_ARG PRECALL NOT_TAKEN COPY_FREE_VARS")
def _nothing(m: Machine, f: Frame, i: Instruction) -> None:
    pass


@on("POP_TOP END_FOR POP_ITER POP_EXCEPT")
def _pop(m: Machine, f: Frame, i: Instruction) -> None:
    f.pop(-i.effect)


@on("COPY")
def _copy(m: Machine, f: Frame, i: Instruction) -> None:
    f.stack.append(f.stack[-i.arg])


@on("SWAP")
def _swap(m: Machine, f: Frame, i: Instruction) -> None:
    f.stack[-1], f.stack[-i.arg] = f.stack[-i.arg], f.stack[-1]


# Variables


def _bound(value: Any, i: Instruction) -> Any:
    if value is UNBOUND:
        raise UnboundLocalError(f"cannot access local variable {i.value!r} before it has a value")
    return value


@on("LOAD_FAST LOAD_FAST_CHECK LOAD_FAST_BORROW LOAD_CLOSURE")
def _load_fast(m: Machine, f: Frame, i: Instruction) -> None:
    f.stack.append(_bound(f.locals[i.arg], i))


@on("STORE_FAST")
def _store_fast(m: Machine, f: Frame, i: Instruction) -> None:
    f.locals[i.arg] = f.stack.pop()


@on("LOAD_FAST_AND_CLEAR DELETE_FAST")
def _clear_fast(m: Machine, f: Frame, i: Instruction) -> None:
    f.stack += [f.locals[i.arg]] * i.effect
    f.locals[i.arg] = UNBOUND


@on("LOAD_FAST_LOAD_FAST LOAD_FAST_BORROW_LOAD_FAST_BORROW")
@on("STORE_FAST_LOAD_FAST STORE_FAST_STORE_FAST")
def _two_fast(m: Machine, f: Frame, i: Instruction) -> None:
    verbs = [word for word in i.name.split("_") if word in ("LOAD", "STORE")]
    for verb, slot, name in zip(verbs, divmod(i.arg, 16), i.value, strict=True):
        HANDLERS[f"{verb}_FAST"](m, f, i._replace(arg=slot, value=name))


@on("MAKE_CELL")
def _make_cell(m: Machine, f: Frame, i: Instruction) -> None:
    f.locals[i.arg] = types.CellType(f.locals[i.arg])


@on("LOAD_DEREF")
def _load_deref(m: Machine, f: Frame, i: Instruction) -> None:
    f.stack.append(_bound(f.locals[i.arg].cell_contents, i))


@on("STORE_DEREF")
def _store_deref(m: Machine, f: Frame, i: Instruction) -> None:
    m.heap.touch(f.locals[i.arg])
    f.locals[i.arg].cell_contents = f.stack.pop()


@on("LOAD_GLOBAL")
def _load_global(m: Machine, f: Frame, i: Instruction) -> None:
    value = f.function.__globals__.get(i.value, getattr(builtins, i.value, UNBOUND))
    if value is UNBOUND:
        raise NameError(f"name {i.value!r} is not defined")
    # A call drops the NULL on whichever side of the function it is.
    f.stack += [NULL] * (i.effect - 1) + [value]


@on("STORE_GLOBAL")
def _store_global(m: Machine, f: Frame, i: Instruction) -> None:
    m.heap.touch(f.function.__globals__)
    f.function.__globals__[i.value] = f.stack.pop()


@on("LOAD_ATTR LOAD_METHOD")
def _load_attr(m: Machine, f: Frame, i: Instruction) -> None:
    f.stack += [NULL] * i.effect + [m.library.get_attribute(f.stack.pop(), i.value)]


@on("IMPORT_FROM")
def _import_from(m: Machine, f: Frame, i: Instruction) -> None:
    f.stack.append(getattr(f.stack[-1], i.value))


@on("LOAD_SUPER_ATTR")
def _load_super_attr(m: Machine, f: Frame, i: Instruction) -> None:
    _, cls, instance = f.pop(3)
    f.stack += [NULL] * (i.arg & 1) + [getattr(super(cls, instance), i.value)]


@on("STORE_ATTR")
def _store_attr(m: Machine, f: Frame, i: Instruction) -> None:
    value, obj = f.pop(2)
    m.library.set_attribute(obj, i.value, value)


@on("STORE_SUBSCR STORE_SLICE")
def _store_item(m: Machine, f: Frame, i: Instruction) -> None:
    value, container, *index = f.pop(-i.effect)
    m.library.set_item(container, slice(*index) if len(index) == 2 else index[0], value)


# Containers


@on("BUILD_MAP")
def _build_map(m: Machine, f: Frame, i: Instruction) -> None:
    items = f.pop(2 * i.arg)
    f.stack.append(dict(zip(items[::2], items[1::2], strict=True)))


@on("BUILD_CONST_KEY_MAP")
def _build_const_key_map(m: Machine, f: Frame, i: Instruction) -> None:
    *values, keys = f.pop(i.arg + 1)
    f.stack.append(dict(zip(keys, values, strict=True)))


@on("LIST_APPEND LIST_EXTEND SET_ADD SET_UPDATE MAP_ADD DICT_UPDATE DICT_MERGE")
def _grow(m: Machine, f: Frame, i: Instruction) -> None:
    args = f.pop(-i.effect)
    verb = i.name.partition("_")[2].lower()
    method = "__setitem__" if i.name == "MAP_ADD" else "update" if verb == "merge" else verb
    m.heap.touch(f.stack[-i.arg])
    getattr(f.stack[-i.arg], method)(*map(m.library.lift, args))


@on("UNPACK_SEQUENCE UNPACK_EX")
def _unpack(m: Machine, f: Frame, i: Instruction) -> None:
    items = list(m.library.lift(f.stack.pop()))
    if i.name == "UNPACK_EX":
        after, before = divmod(i.arg, 256)
        if len(items) >= before + after:
            items[before : len(items) - after] = [items[before : len(items) - after]]
        else:
            items = []
    if len(items) != i.effect + 1:
        raise ValueError(f"expected {i.effect + 1} values to unpack, not {len(items)}")
    f.stack += reversed(items)


@on("FORMAT_VALUE")
def _format_value(m: Machine, f: Frame, i: Instruction) -> None:
    value, *spec = f.pop(1 - i.effect)
    f.stack.append(format(i.value[0](value) if i.value[0] else value, *spec))


# Jumps and loops


@on("JUMP_FORWARD JUMP_BACKWARD JUMP_BACKWARD_NO_INTERRUPT")
def _jump(m: Machine, f: Frame, i: Instruction) -> None:
    m.jump(f, i.value)


_TESTS: dict[str, Callable[[Any], bool]] = {
    "TRUE": bool,
    "FALSE": operator.not_,
    "NONE": lambda value: value is None,
    "NOT_NONE": lambda value: value is not None,
}


@on(" ".join(f"POP_JUMP{way}_IF_{t}" for way in ("", "_FORWARD", "_BACKWARD") for t in _TESTS))
def _pop_jump(m: Machine, f: Frame, i: Instruction) -> None:
    if _TESTS[i.name.partition("_IF_")[2]](m.library.lift(f.stack.pop())):
        m.jump(f, i.value)


@on("JUMP_IF_TRUE_OR_POP JUMP_IF_FALSE_OR_POP")
def _jump_or_pop(m: Machine, f: Frame, i: Instruction) -> None:
    if bool(m.library.lift(f.stack[-1])) == ("TRUE" in i.name):
        m.jump(f, i.value)
    else:
        f.stack.pop()


@on("GET_ITER")
def _get_iter(m: Machine, f: Frame, i: Instruction) -> None:
    iterator = iter(m.library.lift(f.stack.pop()))
    stream = iterator if isinstance(iterator, Stream) else Stream(m.heap, iterator)
    f.stack += [stream] + [NULL] * i.effect


@on("FOR_ITER")
def _for_iter(m: Machine, f: Frame, i: Instruction) -> None:
    item = next(f.stack[-2] if f.stack[-1] is NULL else f.stack[-1], UNBOUND)
    f.stack.append(item)
    if item is UNBOUND:
        f.pop(2 if sys.version_info < (3, 12) else 0)  # later, END_FOR does this
        m.jump(f, i.value)


# Functions


@on("KW_NAMES")
def _kw_names(m: Machine, f: Frame, i: Instruction) -> None:
    f.keywords = f.function.__code__.co_consts[i.arg]


@on("CALL CALL_KW")
def _call(m: Machine, f: Frame, i: Instruction) -> None:
    names = f.stack.pop() if i.name == "CALL_KW" else f.keywords
    function, *args = [value for value in f.pop(i.arg + 2) if value is not NULL]
    split = len(args) - len(names)
    m.call(function, args[:split], dict(zip(names, args[split:], strict=True)))
    f.keywords = ()


@on("CALL_FUNCTION_EX")
def _call_ex(m: Machine, f: Frame, i: Instruction) -> None:
    function, args, *kwargs = [value for value in f.pop(1 - i.effect) if value is not NULL]
    m.call(function, list(m.library.lift(args)), dict(*kwargs))


def _rebuilt(function: Any, name: str | None, value: Any) -> Any:
    if name == "__closure__":
        return types.FunctionType(function.__code__, function.__globals__, closure=value)
    if name:
        setattr(function, name, value)
    return function


@on("MAKE_FUNCTION")
def _make_function(m: Machine, f: Frame, i: Instruction) -> None:
    code = f.stack.pop()
    cells = tuple(types.CellType() for _ in code.co_freevars)
    function = types.FunctionType(code, f.function.__globals__, closure=cells)
    for flag in (8, 4, 2, 1):
        if i.arg & flag:
            function = _rebuilt(function, _FUNCTION_PARTS[flag], f.stack.pop())
    f.stack.append(m.wrap(function))


@on("SET_FUNCTION_ATTRIBUTE")
def _set_function_attribute(m: Machine, f: Frame, i: Instruction) -> None:
    value, wrapper = f.pop(2)
    f.stack.append(m.wrap(_rebuilt(wrapper.bytecode, _FUNCTION_PARTS[i.arg], value)))


@on("RETURN_VALUE RETURN_CONST")
def _return(m: Machine, f: Frame, i: Instruction) -> None:
    value = i.value if i.name == "RETURN_CONST" else f.stack.pop()
    m.leave(value if f.yielded is None else Stream(m.heap, iter(f.yielded)))


@on("RETURN_GENERATOR")
def _return_generator(m: Machine, f: Frame, i: Instruction) -> None:
    f.yielded = ()
    f.stack.append(None)


@on("YIELD_VALUE")
def _yield(m: Machine, f: Frame, i: Instruction) -> None:
    f.yielded, f.stack[-1] = (*(f.yielded or ()), f.stack[-1]), None


# Exceptions


@on("RAISE_VARARGS RERAISE")
def _raise(m: Machine, f: Frame, i: Instruction) -> None:
    if i.name == "RAISE_VARARGS" and i.arg:
        error = f.pop(i.arg)[0]
        m.throw(error() if isinstance(error, type) else error)
    if i.name == "RERAISE":
        raise f.stack.pop()
    raise m.caught


@on("PUSH_EXC_INFO")
def _push_exc_info(m: Machine, f: Frame, i: Instruction) -> None:
    f.stack.insert(-1, None)


@on("CHECK_EXC_MATCH")
def _check_exc_match(m: Machine, f: Frame, i: Instruction) -> None:
    f.stack[-1] = isinstance(f.stack[-2], f.stack[-1])


def _no_effect(*args: Any) -> None:
    return None


def _enter(manager: Any) -> Callable[..., None]:
    """Managers that only silence warnings change no result, so they are left out."""
    if type(manager).__name__ not in ("errstate", "catch_warnings"):
        raise Untraceable("`with` is supported only for np.errstate and warnings.catch_warnings")
    return _no_effect


@on("BEFORE_WITH LOAD_SPECIAL")
def _before_with(m: Machine, f: Frame, i: Instruction) -> None:
    f.stack += [_enter(f.stack.pop()), None if i.name == "BEFORE_WITH" else NULL]


gives("WITH_EXCEPT_START", 0, lambda m, i: False)
