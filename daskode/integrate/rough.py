"""Logarithms, powers and reciprocals to a few percent, read off a float's bits.

Step control needs no better, and lies on the critical path of every attempt.
"""

from .. import ir
from ..ir import Value

# The matching integer, and the bits of the fraction and of the exponent.
_FORMATS = {ir.F32: (ir.I32, 23, 8), ir.F64: (ir.I64, 52, 11)}


def _scale(real: str) -> tuple[float, float]:
    """``(a, b)`` such that the float ``a log2(x) + b`` ends in the leading bits of ``x``."""
    _, fraction, exponent = _FORMATS[real]
    octave = 2.0 ** (fraction - exponent - 1)
    return octave, 2.0**fraction + (2 ** (exponent - 1) - 1) * octave


def log2(x: Value) -> Value:
    """For ``x >= 0``. Exact at powers of two and linear between them; finite even at 0."""
    integer, fraction, exponent = _FORMATS[x.type]
    octave, one = _scale(x.type)
    leading = x.bitcast(integer) >> exponent + 1
    packed = (leading | ir.const(2.0**fraction, x.type).bitcast(integer)).bitcast(x.type)
    return ir.fma(packed, 1 / octave, -one / octave)


def exp2(x: Value) -> Value:
    """The inverse of ``log2``, where the result is a normal number."""
    integer, _, exponent = _FORMATS[x.type]
    return (ir.fma(x, *_scale(x.type)).bitcast(integer) << exponent + 1).bitcast(x.type)


def reciprocal(x: Value) -> Value:
    """From 1 to 1.125 times ``1 / x``, for a positive normal number."""
    integer = _FORMATS[x.type][0]
    one = ir.const(1, x.type).bitcast(integer)
    return (one + one - x.bitcast(integer)).bitcast(x.type)
