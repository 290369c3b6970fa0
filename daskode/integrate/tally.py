"""The kernel that reduces a batch's results across members, on the device that holds them.

It sees one variable as an array ``(outer, length, inner)`` that starts at ``first`` in the buffer
``values``, and reduces the middle axis to ``segments``. Segment ``s`` takes the elements ``s``,
``s + segments`` and so on, so that neighbouring lanes read neighbouring numbers. Each lane claims
the sums of one segment at a time, and writes them to ``sums``, indexed by (kind, outer, segment,
inner).
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from .. import ir
from ..ir import I64, Kernel, Value

# `members` is their number in the batch, and `tasks` is outer * segments * inner.
SIZES = ("first", "length", "inner", "segments", "members", "tasks")
MOMENTS = ("count", "shift", "sum", "squares", "min", "max")


@dataclass(frozen=True)
class TallyRecipe:
    """With ``bins``, the sums are the count and then a histogram, and else the ``MOMENTS``.

    Those are of the distance from the first value, so that a large mean costs no digits. NaN is
    left out, and so are failed members if the variable is ``masked``.
    """

    type: str
    real: str
    bins: int
    masked: bool

    @property
    def n_sums(self) -> int:
        return 1 + self.bins if self.bins else len(MOMENTS)

    def buffers(self) -> tuple[dict[str, str], dict[str, str]]:
        reads = {"values": self.type, "status": ir.I8, "edges": self.real, "sizes": I64}
        return reads, {"sums": self.real, "counter": ir.I32}

    def build(self) -> Kernel:
        kernel = Kernel(self.real, *self.buffers())
        first, length, inner, segments, members, tasks = (
            ir.load("sizes", I64, i) for i in range(len(SIZES))
        )
        with kernel.loop():
            task = kernel.claim("counter").cast(I64)
            kernel.exit_unless(task < tasks)
            task = ir.minimum(task, tasks - 1)  # for the sake of idle lanes
            stride, block = segments * inner, length * inner
            corner, place = task / stride * block, task % stride
            sums = _Histogram(kernel, self.bins) if self.bins else _Moments(kernel)
            member = corner % members
            with kernel.range(0, (length + segments - 1) / segments) as i:
                offset = place + i * stride
                inside = ir.minimum(offset, block - 1)
                x = ir.load("values", self.type, first + corner + inside).cast(self.real)
                valid = (offset < block) & x.eq(x)
                if self.masked:
                    valid &= ir.load("status", ir.I8, member + inside).cast(I64) >= 0
                sums.add(x, valid)
            sums.write(task, tasks)
        return kernel


class _Moments:
    def __init__(self, kernel: Kernel):
        self.kernel = kernel
        starts = dict.fromkeys(MOMENTS, 0.0) | {"min": math.inf, "max": -math.inf}
        self.sums = [kernel.variable(ir.const(x, kernel.real)) for x in starts.values()]

    def add(self, x: Value, valid: Value) -> None:
        count, shift, total, squares, low, high = (local.get() for local in self.sums)
        shift = ir.select(count.eq(0) & valid & ir.is_finite(x), x, shift)
        gap, x = ir.select(valid, x - shift, 0), ir.select(valid, x, math.nan)
        new = count + valid.cast(x.type), shift, total + gap, squares + gap * gap
        for local, value in zip(
            self.sums, (*new, ir.minimum(x, low), ir.maximum(x, high)), strict=True
        ):
            local.set(value)

    def write(self, task: Value, tasks: Value) -> None:
        for kind, local in enumerate(self.sums):
            self.kernel.store("sums", task + kind * tasks, local.get())


class _Histogram:
    """Its slots are for values below the edges, in each bin, above the edges, and not valid."""

    def __init__(self, kernel: Kernel, bins: int):
        self.kernel, self.bins, self.slots = kernel, bins, kernel.local(kernel.real, bins + 3)
        self.count = kernel.variable(ir.const(0, kernel.real))
        with kernel.range(0, bins + 3) as i:
            self.slots.set(0, i)

    def add(self, x: Value, valid: Value) -> None:
        slot, left = ir.const(0, I64), self.bins + 2
        while half := left // 2:  # a binary search for the number of edges up to x
            edge = ir.load("edges", x.type, slot + (half - 1))
            slot, left = ir.select(edge <= x, slot + half, slot), left - half
        slot = ir.select(valid, slot, self.bins + 2)
        self.slots.set(self.slots.get(slot) + 1, slot)
        self.count.set(self.count.get() + valid.cast(x.type))

    def write(self, task: Value, tasks: Value) -> None:
        self.kernel.store("sums", task, self.count.get())
        with self.kernel.range(1, self.bins + 1) as i:
            self.kernel.store("sums", task + i * tasks, self.slots.get(i))
