"""Math functions in plain arithmetic, because LLVM would call the C library once a lane.

Kernels mostly wait on latency, so polynomials are summed as trees, and special cases are settled
beside the longest chain of operations where they can be. Nothing needs a table, a 64-bit product
or a cast between floats and integers, which AVX2 lacks. Special values are those of C99.
"""

import math
from collections.abc import Callable, Sequence
from decimal import Context, Decimal
from fractions import Fraction

import numpy as np

from .. import ir
from ..ir import F32, F64, I32, I64, Operand, Value, fma, maximum, minimum, select
from ..ir.values import node

_INTEGER = {F32: I32, F64: I64}
_FRACTION_BITS = {F32: 23, F64: 52}
_BIAS = {F32: 127, F64: 1023}
_TRIG_LIMIT = {F32: 2.0**18, F64: 2.0**40}  # up to here, three floats hold enough of pi
_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472296")
_LN2 = Fraction(Context(prec=50).ln(2))

# Minimax fits of P, lowest power first, for the relative error of the left side. Each coefficient
# was rounded in turn, and the later ones fitted again.
# fmt: off
_EXP = {  # expm1(r) = r + r^2 P(r) for |r| <= 0.347
    F32: [0.49999997, 0.16666546, 0.041667435, 0.008366277, 0.0013870724],
    F64: [0.5000000000000006, 0.16666666666666638, 0.04166666666657553, 0.008333333333366007,
          0.0013888888931708982, 0.00019841269759689062, 2.480150518475016e-05,
          2.755737737304411e-06, 2.7626067599123594e-07, 2.506195158274449e-08],
}
_LOG = {  # 2 atanh(s / 2) = s + s^3 P(s^2) for |s| <= 0.3435
    F32: [0.08333347, 0.012492985, 0.0023337607],
    F64: [0.08333333333333419, 0.012499999999815199, 0.0022321428706214472, 0.0004340273123593836,
          8.878698540631801e-05, 1.8693562075527583e-05, 4.5162950208383276e-06],
}
_LONG_LOG = {  # 2 atanh(s / 2) = s + s^3 / 12 + s^5 P(s^2) for |s| <= 0.3435
    F32: [0.012500048, 0.0022302405, 0.00045742476],
    F64: [0.012500000000000715, 0.0022321428570377167, 0.0004340277836535892, 8.877824258254008e-05,
          1.8782679442760616e-05, 4.045559397879489e-06, 1.0070396216818392e-06],
}
_SIN = {  # sin(r) = r + r^3 P(r^2) for |r| <= 0.8
    F32: [-0.16666654, 0.008332098, -0.00019506023],
    F64: [-0.16666666666666624, 0.008333333333320323, -0.0001984126982806383,
          2.7557313067975743e-06, -2.505065803995097e-08, 1.589088175862804e-10],
}
_COS = {  # cos(r) = 1 + r^2 P(r^2) for |r| <= 0.8
    F32: [-0.5, 0.04166664, -0.001388713, 2.441208e-05],
    F64: [-0.5, 0.041666666666666574, -0.0013888888888869775, 2.480158728678669e-05,
          -2.7557313579031855e-07, 2.087561884617477e-09, -1.1354274933375094e-11],
}
_ATAN = {  # atan(t) = t + t^3 P(t^2) for |t| <= 1
    F32: [-0.33333153, 0.19993769, -0.14211024, 0.10665893, -0.075519934, 0.043209426, -0.01636652,
          0.0029203598],
    F64: [-0.3333333333333307, 0.1999999999995175, -0.14285714282588163, 0.11111111007343712,
          -0.09090907007817937, 0.07692279889021804, -0.06666404423443903, 0.058805298054218746,
          -0.05253526760926161, 0.04722348284125779, -0.042192433902319526, 0.03664315709763013,
          -0.029905744816499064, 0.02198707693203926, -0.013902578131428188, 0.007197885027432867,
          -0.0028856085518815023, 0.0008315589268617034, -0.00015221093690707808,
          1.3229974962866682e-05],
}
# fmt: on


def unless_rare(rare: Value, fast: Value, op: str, *args: Value) -> Value:
    """``fast``, but the C library's ``op(*args)`` in the lanes where ``rare`` holds."""
    if rare.is_const(False):
        return fast
    return node("unless_rare", fast.type, (rare, fast, *args), op)


def polynomial(coefficients: dict[str, list[float]], x: Value) -> Value:
    """Estrin's scheme: join neighbours with x, then with x^2, x^4 and so on."""
    terms = [ir.const(c, x.type) for c in coefficients[x.type]]
    while len(terms) > 1:
        pairs = [fma(terms[i + 1], x, terms[i]) for i in range(0, len(terms) - 1, 2)]
        terms, x = pairs + terms[2 * len(pairs) :], x * x
    return terms[0]


def _parts(number: Fraction, type: str, count: int = 2) -> list[Value]:
    """Constants, each the rounding error of those before, whose sum is ``number``."""
    first = ir.const(float(number), type)
    return [first, *_parts(number - Fraction(first.attr), type, count - 1)] if count else []


def _bits(x: Value) -> Value:
    return x.bitcast(_INTEGER[x.type])


def copysign(size: Operand, sign: Value) -> Value:
    return ir.apply("copysign", size, sign)


def _clamp(x: Value, low: float, high: float) -> Value:
    return maximum(low, minimum(high, x))  # in this order, NaN stays NaN


def _round(x: Value, factor: float, offset: int = 0) -> tuple[Value, Value]:
    """``k = rint(x * factor)``, and an integer whose low bits are ``k + offset``."""
    magic = 1.5 * 2.0 ** _FRACTION_BITS[x.type] + offset  # floats of this size are one apart
    shifted = fma(x, factor, magic)
    return shifted - magic, _bits(shifted)


def _power_of_two(exponent: Value, type: str) -> Value:
    """The float whose biased exponent is in the low bits of an integer."""
    return (exponent << _FRACTION_BITS[type]).bitcast(type)


def _reduce_exp(x: Value, offset: int) -> tuple[Value, Value]:
    """``q`` and the bits of ``k + offset``, where ``exp(x) = 2^k (1 + q)``."""
    k, exponent = _round(x, float(1 / _LN2), offset)
    high, low = _parts(-_LN2, x.type)
    return _small_expm1(fma(k, low, fma(k, high, x))), exponent


def _small_expm1(r: Value) -> Value:
    return fma(r * r, polynomial(_EXP, r), r)


def _exp_limit(type: str) -> float:
    """Beyond this size of argument, exp is zero or infinite."""
    return (_BIAS[type] + _FRACTION_BITS[type] + 2) * math.log(2)


def _scale(q: Value, exponent: Value, factor: Operand = 1) -> Value:
    """``factor 2^k (1 + q)`` from ``k + 2 bias``. Two halves of k reach zero and infinity."""
    half = exponent >> 1
    first, second = _power_of_two(half, q.type), _power_of_two(exponent - half, q.type)
    return fma(q, first, first) * (second * factor)


def exp(x: Value) -> Value:
    limit = _exp_limit(x.type)
    return _scale(*_reduce_exp(_clamp(x, -limit, limit), 2 * _BIAS[x.type]))


def _quarter_exp(x: Value, plus: float) -> Value:
    """``(exp(x) + plus) / 4``, for x above -50. It stays finite, but twice it can overflow."""
    bias = _BIAS[x.type]
    q, exponent = _reduce_exp(minimum((bias + 2.25) * math.log(2), x), bias - 2)
    scale = _power_of_two(exponent, x.type)
    return fma(q, scale, scale + plus / 4)


def _unless_tiny(x: Value, result: Value) -> Value:
    """``x`` itself near zero, where a quarter of it may lose bits, or its sign."""
    return select(abs(x) < 2.0**-60, x, result)


def expm1(x: Value) -> Value:
    return _unless_tiny(x, 4 * _quarter_exp(maximum(-50, x), -1))


def sinh(x: Value) -> Value:
    u = _quarter_exp(abs(x), -1)
    return _unless_tiny(x, copysign(fma(u, 2, u / fma(u, 2, 0.5)), x))


def cosh(x: Value) -> Value:
    u = _quarter_exp(abs(x), 0)
    return fma(u, 2, 0.125 / u)


def tanh(x: Value) -> Value:
    q, exponent = _reduce_exp(2 * minimum(20, abs(x)), _BIAS[x.type])
    scale = _power_of_two(exponent, x.type)
    return copysign(fma(q, scale, scale - 1) / fma(q, scale, scale + 1), x)


def _reduce_log(x: Value) -> tuple[Value, Value]:
    """``k`` and ``m`` in [sqrt(1/2), sqrt(2)), where ``x = 2^k m``.

    Where log(x) is not finite, k is log(x) and m any number in its range.
    """
    type, width = x.type, _FRACTION_BITS[x.type]
    one, root, magic = (_bits(ir.const(c, type)) for c in (1, math.sqrt(0.5), 2.0**width))
    bits = _bits(x) + (one - root)  # carries into the exponent from sqrt(2) on
    m = ((bits & (2**width - 1)) + root).bitcast(type)
    k = ((bits >> width) | magic).bitcast(type) - (2.0**width + _BIAS[type])
    special = select(x.eq(0), -math.inf, select(x < 0, math.nan, x))
    return select((x > 0) & (x < math.inf), k, special), m


def _reduce_any_log(x: Value) -> tuple[Value, Value]:
    """The same for subnormal numbers too. A branch for them would cost more than this."""
    small, shift = x < float(np.finfo(x.type).tiny), _FRACTION_BITS[x.type]
    k, m = _reduce_log(select(small, x * 2.0**shift, x))
    return k - select(small, shift, 0, x.type), m


def _log_tail(f: Value, plus: Operand) -> Value:
    """``log1p(f) - f + plus``. With s = f / (1 + f / 2), log1p(f) is 2 atanh(s / 2)."""
    s = f / fma(f, 0.5, 1)
    return fma(s, fma(s * s, polynomial(_LOG, s * s), -0.5 * f), plus)  # s = f - s f / 2


def _join_log(k: Value, f: Value) -> Value:
    """``log(2^k (1 + f))``."""
    return _log_tail(f, fma(k, math.log(2), f))


def log(x: Value) -> Value:
    k, m = _reduce_any_log(x)
    return _join_log(k, m - 1)


def log1p(x: Value) -> Value:
    k, m = _reduce_log(x + 1)
    # m - 1 again, without the rounding of x + 1. For a huge x, 2^-k would be subnormal.
    scale = (_bits(m) - _bits(x + 1) + _bits(ir.const(1, x.type))).bitcast(x.type)
    f = select((x > -1) & (x < 2.0**60), fma(x, scale, scale - 1), m - 1)
    return copysign(_join_log(k, f), x)


def _long_log(x: Value, y: Value) -> tuple[Value, Value, Value]:
    """``log(x)``, exact enough for ``exp(y log(x))``, as a sum of three falling terms."""
    if x.op == "const" and 0 < x.attr < math.inf:  # folding would round each fma twice
        high, low = _parts(Fraction(Context(prec=50).ln(Decimal(x.attr))), x.type)
        return high, ir.const(0, x.type), low
    k, m = _reduce_any_log(x)
    f = m - 1
    if y.op == "const" and abs(y.attr) <= 4:  # a small y does not magnify the errors
        head, tail, error = f, _log_tail(f, 0), ir.const(0, x.type)
    else:
        # log(m) = 2 atanh(s / 2) = s + s^3 / 12 + tail, keeping the errors of the first two terms.
        inverse = 1 / fma(m, 0.5, 0.5)
        s = f * inverse
        z = s * s
        cube = s * z
        twelfth, twelfth_error = _parts(Fraction(1, 12), x.type)
        head = fma(cube, twelfth, s)
        tail = cube * fma(z, polynomial(_LONG_LOG, z), twelfth_error)
        s_error = fma(s, -0.5 * f, f - s) * inverse
        cube_error = fma(s, fma(s, s, -z), fma(s, z, -cube))
        error = fma(cube_error, twelfth, fma(cube, twelfth, s - head))
        error = fma(s_error, fma(z, fma(z, 1 / 16, 1 / 4), 1), error)
    ln2, ln2_error = _parts(_LN2, x.type)
    high = fma(k, ln2, head)
    return high, tail, fma(k, ln2, -high) + head + fma(k, ln2_error, error)


def _simple_power(x: Value, y: float) -> Value | None:
    """A power in a few products and a root, if none of them overflows before the result does."""
    base = select(x.eq(0) | x.eq(-math.inf), abs(x), x)
    root, square = ir.apply("sqrt", base), x * x
    halves = {-1.5: 1 / root / base, -0.5: 1 / root, 0.5: root, 1.5: base * root}
    return (halves | {-1: 1 / x, 1: x, 2: square, 3: square * x, 4: square * square}).get(y)


def power(x: Value, y: Value) -> Value:
    if y.op == "const" and (simple := _simple_power(x, y.attr)) is not None:
        return simple
    high, tail, error = _long_log(abs(x), y)
    finite_y = _clamp(y, -(2.0**70), 2.0**70)  # as good as infinite, but (-1)^y is 1
    rough, limit = finite_y * (high + tail), _exp_limit(x.type)
    k, exponent = _round(_clamp(rough, -limit, limit), float(1 / _LN2), 2 * _BIAS[x.type])
    scale = 2 ** (_FRACTION_BITS[x.type] - 11)
    short_ln2 = Fraction(round(_LN2 * scale), scale)  # its product with k is exact
    low = fma(k, float(short_ln2 - _LN2), finite_y * (tail + error))
    r = select(abs(rough) > limit, 0, fma(finite_y, high, k * -float(short_ln2)) + low)

    whole, even = (ir.apply("rint", v).eq(v) for v in (y, 0.5 * y))
    sign = select(whole & ~even, copysign(1, x), 1)
    sign = select(~whole & (x < 0) & (x > -math.inf), math.nan, sign)
    return select(y.eq(0) | x.eq(1), 1, _scale(_small_expm1(r), exponent, sign))


def _reduce_trig(x: Value) -> tuple[Value, Value, Value]:
    """The bits of ``k``, and the sine and cosine of ``|x| - k pi / 2`` swapped if k is odd."""
    r = abs(x)
    k, quadrant = _round(r, 2 / math.pi)
    for part in _parts(-_HALF_PI, x.type, 3):
        r = fma(k, part, r)
    z, even = r * r, (quadrant & 1).eq(0)
    sine, cosine = fma(r * z, polynomial(_SIN, z), r), fma(z, polynomial(_COS, z), 1)
    return quadrant, select(even, sine, cosine), select(even, cosine, sine)


def _finish_trig(op: str, x: Value, result: Value, flips: Value, bit: int) -> Value:
    """Negate ``result`` where a bit of ``flips`` is set, and for a negative x unless op is even."""
    sign = flips << (8 * np.dtype(x.type).itemsize - 1 - bit)
    sign = (sign if op == "cos" else sign ^ _bits(x)) & _bits(ir.const(-0.0, x.type))
    return unless_rare(abs(x) > _TRIG_LIMIT[x.type], (_bits(result) ^ sign).bitcast(x.type), op, x)


def sin(x: Value) -> Value:
    quadrant, sine, _ = _reduce_trig(x)
    return _finish_trig("sin", x, sine, quadrant, 1)


def cos(x: Value) -> Value:
    quadrant, _, cosine = _reduce_trig(x)
    return _finish_trig("cos", x, cosine, quadrant + 1, 1)


def tan(x: Value) -> Value:
    quadrant, sine, cosine = _reduce_trig(x)
    return _finish_trig("tan", x, sine / cosine, quadrant, 0)


def atan2(y: Value, x: Value) -> Value:
    steep, left = abs(y) > abs(x), _bits(x) < 0
    t = select(steep, abs(x), abs(y)) / select(steep, abs(y), abs(x))
    if not x.is_const(1):
        t = select(abs(y).eq(abs(x)), y.ne(0).cast(y.type), t)  # for 0 / 0 and inf / inf
    z = t * t
    angle = fma(t * z, polynomial(_ATAN, z), t)  # from the nearest axis
    axis = select(steep, math.pi / 2, select(left, math.pi, 0, y.type))
    return copysign(fma(select(steep ^ left, -1, 1, y.type), angle, axis), y)


def atan(x: Value) -> Value:
    return atan2(x, ir.const(1, x.type))


EXPANSIONS: dict[str, Callable[..., Value]] = {"pow": power} | {
    f.__name__: f for f in (exp, expm1, log, log1p, sin, cos, tan, sinh, cosh, tanh, atan, atan2)
}


def expand(roots: Sequence[Value]) -> dict[Value, Value]:
    """Replace the math functions that have a vector version."""

    def rule(value: Value, args: list[Value]) -> Value | None:
        return EXPANSIONS[value.op](*args) if value.op in EXPANSIONS else None

    return ir.rewrite(roots, rule)
