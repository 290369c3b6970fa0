"""What each operation means, in NumPy. Constant folding and the interpreter share this."""

from collections.abc import Callable
from typing import Any

import numpy as np

# Functions of the C math library, by their C names.
LIBRARY = frozenset(
    "exp expm1 log log1p pow sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh "
    "cbrt hypot erf erfc lgamma tgamma".split()
)
COMPARISONS = frozenset({"lt", "le", "eq", "ne"})
ROUNDINGS = frozenset({"floor", "ceil", "trunc", "rint"})


def _special(name: str) -> Callable[..., Any]:
    def call(x: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(x)

    return call


def _divide(a: Any, b: Any) -> Any:
    return a / b if a.dtype.kind == "f" else a // b


def _fma(a: Any, b: Any, c: Any) -> Any:
    """Exact where the sum cancels, which is where its users rely on it."""
    if a.dtype == np.float32:
        return (a.astype(np.float64) * b + c).astype(a.dtype)
    # Dekker's product: halves of 26 bits multiply without rounding.
    a_high, b_high = (x * (2**27 + 1) - (x * (2**27 + 1) - x) for x in (a, b))
    a_low, b_low = a - a_high, b - b_high
    lost = a_high * b_high - a * b + a_high * b_low + a_low * b_high + a_low * b_low
    return a * b + c + np.where(np.isfinite(lost), lost, 0)


def _shift_right(a: Any, b: Any) -> Any:
    unsigned = f"u{a.dtype.name}"
    return (a.astype(unsigned) >> b.astype(unsigned)).astype(a.dtype)


# Integer "div" and "rem" take no negative operands. "min" and "max" give their second operand
# when either is NaN, as x86 does in one instruction. "shr" shifts zeros in. "umul" is the
# 64-bit product of the low 32 bits of its operands.
MEANINGS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,
    "rem": np.remainder,
    "neg": np.negative,
    "fma": _fma,
    "abs": np.abs,
    "min": lambda a, b: np.where(a < b, a, b),
    "max": lambda a, b: np.where(a > b, a, b),
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "umul": lambda a, b: (
        (a & 0xFFFFFFFF).astype("uint64") * (b & 0xFFFFFFFF).astype("uint64")
    ).view("int64"),
    "shl": np.left_shift,
    "shr": _shift_right,
    "select": np.where,
    "texture": lambda exact, *indices: exact,
    "erf": _special("erf"),
    "erfc": _special("erfc"),
    "lgamma": _special("gammaln"),
    "tgamma": _special("gamma"),
}
for _name in (LIBRARY | ROUNDINGS | {"sqrt", "copysign", "fmin", "fmax"}) - set(MEANINGS):
    MEANINGS[_name] = getattr(np, _name)


def evaluate(op: str, type: str, args: list[Any]) -> Any:
    """Apply an operation to NumPy scalars or arrays, giving a result of ``type``."""
    if op == "cast":
        return args[0].astype(type)
    if op == "bitcast":
        return args[0].view(type)
    result = MEANINGS[op](*args)
    # CuPy takes NumPy's scalars, but not its arrays of no dimensions.
    return result[()] if isinstance(result, np.ndarray) else result
