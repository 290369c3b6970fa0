"""Special functions that C lacks, in a fixed number of operations."""

import math

from .. import ir
from ..ir import F64, Value


def bessel(order: int, x: Value) -> Value:
    """J0 or J1: the midpoint rule on Bessel's integral, and beyond 20 Hankel's expansion."""
    sines = [math.sin((i + 0.5) * math.pi / 28) for i in range(14)]
    terms = [s * ir.apply("sin", x * s) if order else ir.apply("cos", x * s) for s in sines]
    size, term = abs(x), ir.const(1, F64)
    series = [term, ir.const(0, F64)]
    for k in range(1, 20):
        term = term * ((4 * order**2 - (2 * k - 1) ** 2) / (8 * k)) * (1 / size)
        series[k % 2] += term * (-1) ** (k // 2)
    phase = size - (order / 2 + 0.25) * math.pi
    wave = series[0] * ir.apply("cos", phase) - series[1] * ir.apply("sin", phase)
    far = ir.apply("sqrt", 2 / math.pi / size) * ir.select((x < 0) & bool(order), -wave, wave)
    return ir.select(size < 20, sum(terms[1:], terms[0]) / len(terms), far)


def incomplete_gamma(a: Value, x: Value) -> tuple[Value, Value]:
    """The regularised P(a, x) and Q(a, x). They are NaN for a > 100, which needs more terms."""
    factor = ir.apply("exp", a * ir.apply("log", x) - x - ir.apply("lgamma", a))
    series, fraction = ir.const(1, F64), ir.const(0, F64)
    for k in range(100, 0, -1):
        series = 1 + series * x * (1 / (a + k))
    for k in range(50, 0, -1):  # Legendre's continued fraction, from its tail
        fraction = k * (k - a) / (x + (2 * k + 1 - a) - fraction)
    lower, upper = factor * series / a, factor / (x + (1 - a) - fraction)
    near, valid = x < a + 3, (a > 0) & (a <= 100)
    pair = ir.select(near, lower, 1 - upper), ir.select(near, 1 - lower, upper)
    return ir.select(valid, pair[0], math.nan), ir.select(valid, pair[1], math.nan)
