"""Take windows through a step, each as wide as the curves in it allow."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from .. import ir
from ..algebra import Algebra
from ..ir import Value
from ..status import Status
from .curves import Curve
from .member import Member
from .path import Path

_FREE_WINDOWS = 300  # in a step. Further ones count towards max_steps


@dataclass
class Window:
    """A range of theta. Its user limits how much of it is passed before the next begins.

    The ``curves`` are held on the branches that they take in it.
    """

    start: Value
    size: Value
    resolution: Value
    shortfall: ir.Local  # minus the fraction to pass
    widen: ir.Local  # whether what made the windows narrow has been dealt with
    curves: Sequence[Curve] = ()
    may_have_jumped: Value = ir.const(False, ir.BOOL)

    def limit(self, rows: Algebra, fraction: Value) -> None:
        rows.accumulate(self.shortfall, "max", -fraction)

    def passed(self) -> Value:
        return -self.shortfall.get()

    @property
    def is_least(self) -> Value:
        return self.size <= 2 * self.resolution


class _Stride:
    """The width of the windows.

    If they are ``sampled``, the first of a step is as wide as the last of the step before. So they
    grow gradually, and their samples do not fall into step with an oscillation.
    """

    def __init__(self, member: Member, sampled: bool):
        self.kernel, self.real = member.kernel, member.real
        self.reach = self.kernel.local(member.real, kept=True) if sampled else None

    def enter(self, path: Path) -> None:
        first = ir.const(1, self.real)
        if self.reach:
            first = ir.select(self.reach.get() > 0, self.reach.get() / path.step.size, 1 / 16)
        self.width, self.widest, self.growth = (
            self.kernel.variable(x) for x in (first, first, ir.const(4, self.real))
        )

    def size(self, resolution: Value, most: Value) -> Value:
        return ir.minimum(ir.maximum(self.width.get(), resolution), most)

    def window(self, start: Value, size: Value, resolution: Value) -> Window:
        variables = ir.const(-1, self.real), ir.const(False, ir.BOOL)
        shortfall, widen = map(self.kernel.variable, variables)
        return Window(start, size, resolution, shortfall, widen)

    def adapt(self, window: Window, hop: Value) -> None:
        whole, widen = hop >= 1, window.widen.get()
        wider = ir.maximum(self.width.get(), self.growth.get() * window.size)
        share = ir.select(hop > 0, ir.minimum(ir.maximum(4 * hop, 1 / 16), 1), 1 / 4)
        if self.reach:
            self.widest.set(ir.select(whole & ~widen, wider, self.widest.get()))
        width = ir.select(whole, wider, share * window.size)
        self.width.set(ir.select(widen, self.widest.get(), width))
        self.growth.set(ir.select(whole, 4, 1, self.real))

    def leave(self, path: Path) -> None:
        if self.reach:
            self.reach.set(self.widest.get() * path.step.size)


class March:
    """Windows that ``overlap`` begin just past where the one before was limited, and so end up
    beyond a root. No window goes further than just past where a branch of a curve flips.
    """

    def __init__(self, member: Member, curves: Sequence[Curve], overlap: bool = True):
        self.member, self.kernel, self.curves, self.overlap = member, member.kernel, curves, overlap
        smooth = [curve.parts[1] if curve.parts else curve for curve in curves]
        tests = [curve.parts[2] for curve in curves if curve.parts]
        # The first is for the curves, and a second for the tests of their branches.
        self.strides = [
            _Stride(member, not all(curve.linear for curve in group))
            for group in (smooth, tests)
            if group
        ]
        self.budget = self.kernel.local(member.integer, kept=True)

    def begin(self) -> None:
        self.budget.set(self.member.recipe.setting("max_steps").cast(self.member.integer))
        for stride in self.strides:
            if stride.reach:
                stride.reach.set(0)

    @contextmanager
    def through(self, path: Path) -> Iterator[Window]:
        kernel, member, end, stride = self.kernel, self.member, path.reach, self.strides[0]
        at, count = (kernel.variable(ir.const(0, x)) for x in (member.real, member.integer))
        flipped = kernel.variable(ir.const(True, ir.BOOL))
        for each in self.strides:
            each.enter(path)
        with kernel.loop():
            start, resolution = at.get(), path.resolution(at.get())
            wanted = stride.size(resolution, end - start)
            curves, size = self._hold(path, start, wanted, resolution)
            window = stride.window(start, size, resolution)
            window.curves, window.may_have_jumped = curves, flipped.get()
            yield window

            hop = ir.select(window.is_least, 1, window.passed())
            past = ir.fma(hop, size, resolution * self.overlap)
            at.set(ahead := start + ir.select(hop >= 1, size, past))
            flipped.set(size < wanted if self.strides[1:] else False)
            stride.adapt(window, hop)
            count.set(count.get() + 1)
            with kernel.when(count.get() > _FREE_WINDOWS):
                self.budget.set(left := self.budget.get() - 1)
                member.end_with(left < 0, Status.MAX_STEPS)
                at.set(ir.select(left < 0, math.inf, ahead))
            kernel.exit_unless((at.get() < end) & ~((hop >= 1) & (size >= end - start)))
        for each in self.strides:
            each.leave(path)

    def _hold(
        self, path: Path, start: Value, most: Value, resolution: Value
    ) -> tuple[Sequence[Curve], Value]:
        """The curves on their branches at ``start``, and how far those hold."""
        if not self.strides[1:]:
            return self.curves, most
        stride, point, curves = self.strides[1], path.point(start), []
        probe = stride.window(start, stride.size(resolution, most), resolution)
        for curve in self.curves:
            smooth, tests = curve.held(point) if curve.parts else (curve, None)
            curves.append(smooth)
            if tests:
                fit, noises = tests.fit(path, start, probe.size), tests.noise(point)
                for i in tests.rows.indices(tests.size):
                    # A mode flips only once its test has fallen by more than rounding.
                    piece, noise = fit.piece(i), tests.rows.element(noises, i)
                    height = piece.terms[0]
                    hop = piece.shifted(1, noise - ir.minimum(height, 0)).hop()
                    probe.limit(tests.rows, ir.select(abs(height) < tests.huge, hop, 1))
        hop = ir.select(probe.is_least, 1, probe.passed())
        if stride.reach:
            stride.adapt(probe, hop)
        return curves, ir.minimum(ir.fma(hop, probe.size, resolution), most)
