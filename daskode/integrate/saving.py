"""Write a member's results: at the output times, or at its end."""

from __future__ import annotations

import math

from .. import ir
from ..algebra import Vector
from ..ir import Value
from ..status import Status
from .clock import Timeline
from .member import Member
from .path import Path


class Saver:
    def __init__(self, member: Member, by_time: bool):
        self.by_time = by_time
        self.member, self.kernel, self.algebra = member, member.kernel, member.algebra
        self.setting = member.recipe.setting
        self.n_outputs = member.model.outputs.n_results
        self.times = self.sums = None
        if member.model.tangents and member.model.tangents.summed and self.n_outputs:
            self.sums = self.algebra.register(self.n_outputs, kept=True)
        if member.recipe.dense and self.n_outputs:
            self.times = Timeline(self.kernel, "times", self.setting("n_times"))
            self.origin = self.kernel.local(ir.I64, kept=True)  # the row of position 0

    def begin(self) -> None:
        member, times = self.member, self.times
        if self.sums:
            self.sums.set(self.algebra.full(self.n_outputs, 0))
        if not times:
            return
        first = ir.const(0, ir.I64) if self.by_time else member.index.get() * times.length
        self.origin.set(ir.select(self._descending(), first + times.length, first - 1))
        times.rewind(member.direction())
        if member.model.sweeps_span:
            with self.kernel.loop():
                early = member.elapsed(times.upcoming.get()) < -member.slack()
                self.kernel.exit_unless(early & self._any_left(times))
                self._write(None, ir.const(False, ir.BOOL))
                times.advance(member.direction())

    def during(self, path: Path, accepted: Value, checked: bool) -> Value:
        """Write the outputs from a step's start until just before its end.

        Returns ``accepted``, less the steps whose interpolant is needed but is unsound, unless
        that has been ``checked``.
        """
        times, kernel = self.times, self.kernel
        if not times:
            return accepted
        end, margin = path.taken.end, -path.blur()  # such an output shows what comes after
        verdict = kernel.variable(accepted)
        with kernel.when(accepted & (times.upcoming.get().since(end) < margin)):
            sound = ir.const(True, ir.BOOL) if checked else path.is_sound()
            verdict.set(sound)
            state = path.states()
            with kernel.when(sound, likely=True), kernel.loop():
                time = times.upcoming.get()
                theta = ir.maximum(time.since(path.step.start) * (1 / path.step.size), 0)
                self._write(self._outputs(path.direction * time.high, state(theta)))
                times.advance(path.direction)
                kernel.exit_unless(times.upcoming.get().since(end) < margin)
        return verdict.get()

    def finish(self) -> None:
        """Write what is left to write of a member that has ended."""
        member, times, kernel = self.member, self.times, self.kernel
        now, y, index = member.time.get(), member.y.get(), member.index.get()
        t, status = member.direction() * now.high, member.status.get()
        status = ir.select((status < 0) | self.algebra.all_finite(y), status, Status.NOT_FINITE)
        member.status.set(status)
        kernel.store("status", index, status.cast(ir.I8))
        kernel.store("t_final", index, t)
        kernel.store("n_steps", index, member.n_steps.get().cast(ir.I32))
        if times:
            outputs = self._outputs(t, y)
            reach = ir.select(status < 0, 0, member.slack())
            with kernel.loop():
                kernel.exit_unless(self._any_left(times))
                reached = times.upcoming.get().since(now) <= reach
                self._write(outputs, reached & status.ne(Status.BAD_INPUT))
                times.advance(member.direction())
        elif self.n_outputs:
            self._write(self._outputs(t, y), status >= 0)
        if self.sums:
            with kernel.when(status >= 0, likely=True):
                member.record_all("loss", self.sums.get())

    def _descending(self) -> Value:
        return self.setting("times_descend").ne(0)

    def _any_left(self, times: Timeline) -> Value:
        position = times.position.get()
        return (position > 0) & (position <= times.length)

    def _outputs(self, t: Value, y: Vector) -> Vector:
        return self.member.call(self.member.model.outputs, t, y)

    def _write(self, outputs: Vector | None, valid: Value | None = None) -> None:
        if self.sums:
            for i in self.algebra.indices(self.n_outputs * (outputs is not None)):
                term = self.algebra.element(outputs, i)
                term = term if valid is None else ir.select(valid, term, 0)
                self.sums.put(i, self.sums.at(i) + term)
            return
        row = self.member.index.get()
        if self.times:
            origin, position = self.origin.get(), self.times.position.get()
            row = ir.select(self._descending(), origin - position, origin + position)
            if self.by_time:
                row = row * self.setting("members") + self.member.index.get()
        plane = self.setting("members") * self.setting("n_times")
        for i in self.algebra.indices(self.n_outputs):
            value = math.nan if outputs is None else self.algebra.element(outputs, i)
            if valid is not None:
                value = ir.select(valid, value, math.nan, self.member.real)
            self.kernel.store("results", row + i * plane, value)
