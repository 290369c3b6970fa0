"""Time in a kernel.

The clock counts ``direction * t``, so it always goes up. In float32 it is the sum of two floats,
because one alone cannot add a small step to a large time.
"""

from __future__ import annotations

from dataclasses import dataclass

from .. import ir
from ..ir import Kernel, Value

# The clock's relative precision.
EPSILON = {ir.F32: 2.0**-46, ir.F64: 2.0**-52}


@dataclass(frozen=True)
class Time:
    high: Value
    low: Value

    @classmethod
    def of(cls, high: Value, low: Value | None = None) -> Time:
        return cls(high, ir.const(0, high.type) if low is None or high.type == ir.F64 else low)

    @property
    def resolution(self) -> Value:
        """The distance below which another time cannot be told from this one."""
        return 4 * EPSILON[self.high.type] * abs(self.high)

    def scaled(self, direction: Value) -> Time:
        return Time.of(direction * self.high, direction * self.low)

    def since(self, earlier: Time) -> Value:
        return (self.high - earlier.high) + (self.low - earlier.low)

    def plus(self, step: Value) -> Time:
        if step.type == ir.F64:
            return Time.of(self.high + step)
        step = step + self.low
        high = self.high + step
        return Time(high, step - (high - self.high))

    def plus_steps(self, count: Value, step: Value) -> Time:
        product = count * step
        if step.type == ir.F64:
            return self.plus(product)
        # Knuth's two-sum, as either term may be the larger.
        high = self.high + product
        part = high - self.high
        lost = (self.high - (high - part)) + (product - part)
        return Time(high, lost + (self.low + ir.fma(count, step, -product)))

    def toward(self, stop: Time, step: Value) -> Interval:
        """A step from here that goes no further than ``stop``."""
        if step.type == ir.F64:
            end = ir.at_most(self.high + step, stop.high)
            # Taking the size from the rounded end keeps the state in step with the clock.
            return Interval(self, end - self.high, Time.of(end), end >= stop.high)
        left = stop.since(self)
        last = step >= left
        return Interval(self, ir.at_most(step, left), choose(last, stop, self.plus(step)), last)


@dataclass(frozen=True)
class Interval:
    """One step. ``last`` says that it ends at a stop."""

    start: Time
    size: Value
    end: Time
    last: Value


def choose(condition: Value, a: Time, b: Time) -> Time:
    return Time(ir.select(condition, a.high, b.high), ir.select(condition, a.low, b.low))


def earlier(a: Time, b: Time) -> Time:
    return choose(a.since(b) < 0, a, b)


class TimeVariable:
    def __init__(self, kernel: Kernel):
        count = 2 if kernel.real == ir.F32 else 1
        self.parts = [kernel.local(kernel.real, kept=True) for _ in range(count)]

    def get(self) -> Time:
        return Time.of(*[part.get() for part in self.parts])

    def set(self, time: Time) -> None:
        for part, value in zip(self.parts, (time.high, time.low), strict=False):
            part.set(value)


class Timeline:
    """A member's place in a buffer of ascending times, which it walks in its own direction.

    Each time takes two floats or, at a ``width`` of 3, also a tag.
    """

    def __init__(self, kernel: Kernel, buffer: str, length: Value, width: int = 2):
        self.buffer, self.length, self.width, self.real = buffer, length, width, kernel.real
        self.position = kernel.local(ir.I64, kept=True)  # from 1 to length, or on a sentinel
        self.upcoming = TimeVariable(kernel)

    def rewind(self, direction: Value) -> None:
        self._go_to(ir.select(direction > 0, 1, self.length), direction)

    def advance(self, direction: Value) -> None:
        self._go_to(self.position.get() + ir.select(direction > 0, 1, -1, ir.I64), direction)

    def _go_to(self, position: Value, direction: Value) -> None:
        self.position.set(position)
        self.upcoming.set(
            Time.of(self._load(position, 0), self._load(position, 1)).scaled(direction)
        )

    def tag(self) -> Value:
        return self._load(self.position.get(), 2)

    def _load(self, position: Value, part: int) -> Value:
        safe = ir.minimum(ir.maximum(position, 0), self.length + 1)  # for the sake of idle lanes
        return ir.load(self.buffer, self.real, safe * self.width + part)
