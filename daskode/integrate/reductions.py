"""Reduce states and observables over time, on the interpolant of each step."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

from .. import ir
from ..algebra import Register, Vector
from ..ir import External, Function, Value
from .bridge import Bridge, Exposure, is_out_of_reach
from .curves import Curve
from .march import March
from .member import Member
from .path import Path, Point
from .polynomials import average, lower_bound, safe_hop, slopes

# Weights at the curves' NODES: of the rule of degree 9, and of the one of degree 5 within it.
_KRONROD = [x / 2940 for x in (77, 432, 625, 672, 625, 432, 77)]
_LOBATTO = [x / 12 for x in (1, 0, 5, 0, 5, 0, 1)]


class Reducer(ABC):
    """Serves some reductions of one function."""

    march: March

    def __init__(self, member: Member, function: Function | External):
        self.member, self.kernel, self.real = member, member.kernel, member.real
        self.curve = Curve(member, function)
        self.rows, self.size = self.curve.rows, self.curve.size
        self.rtol = member.recipe.setting("rtol")
        self.starts: list[tuple[Register, float]] = []

    def register(self, start: float) -> Register:
        self.starts.append((self.rows.register(self.size, kept=True), start))
        return self.starts[-1][0]

    def begin(self) -> None:
        self.march.begin()
        for i in self.rows.indices(self.size):
            for register, start in self.starts:
                register.put(i, start)

    @abstractmethod
    def during(self, path: Path) -> None:
        """Take in a step."""

    @abstractmethod
    def at_stop(self, point: Point) -> None:
        """Take in the state before an action, and the last one."""

    @abstractmethod
    def result(self, how: str, i: Value) -> Value: ...


class Extreme(Reducer):
    """The largest value times ``sign``, and the first time at which it is taken."""

    def __init__(self, member: Member, function: Function | External, sign: int):
        super().__init__(member, function)
        self.sign, self.march = sign, March(member, [self.curve])
        self.best, self.time = self.register(-math.inf), self.register(math.nan)
        self.taken: Register | None = None

    def offer(self, i: Value, value: Value, t: Value, counts: Value | bool = True) -> None:
        best = self.best.at(i)
        better = ~(value <= best) & best.eq(best) & counts  # NaN takes the place, and keeps it
        self.best.put(i, ir.select(better, value, best))
        self.time.put(i, ir.select(better, t, self.time.at(i)))
        if self.taken:
            self.taken.put(i, better.cast(self.real))

    def differentiate(self, tangent: Function) -> None:
        """Keep the derivatives of the best value and of its time."""
        self.tangent, self.taken = Curve(self.member, tangent), self.register(0)
        self.count = self.tangent.size // self.size  # of derivatives, for each row
        self.derivatives = [
            self.tangent.rows.register(self.tangent.size, kept=True) for _ in range(2)
        ]

    def _keep_derivatives(self, point: Point, of_time: Callable[[], Vector]) -> None:
        if not self.taken:
            return
        rows, count = self.tangent.rows, self.count
        with self.kernel.when(self.rows.largest(self.taken.get()) > 0):
            taken = rows.adopt(self.taken.get(), self.rows)
            for register, new in zip(
                self.derivatives, (self.tangent.values(point, False), of_time()), strict=True
            ):
                for i in rows.indices(self.tangent.size):
                    is_new = rows.element(taken, i / count) > 0
                    register.put(i, ir.select(is_new, rows.element(new, i), register.at(i)))

    def _shifts(self) -> Vector:
        """The derivatives of the time of a stop."""
        member, rows, count = self.member, self.tangent.rows, self.count
        inputs = rows.adopt(member.inputs.get(), member.algebra)
        first = member.model.inputs.n_columns
        return rows.generate(self.tangent.size, lambda i: rows.element(inputs, i % count + first))

    def _drifts(self, path: Path, theta: Value) -> Vector:
        """The derivatives of the time of a peak, at which the slope stays zero."""
        rows, count, step = self.tangent.rows, self.count, self.curve.epsilon**0.25
        near = [
            self.curve.change(path.point(theta + x), path.pace(theta + x)) for x in (step, -step)
        ]
        bends = rows.adopt(self.rows.combine([1, -1], near), self.rows)
        rates = self.tangent.change(path.point(theta), path.pace(theta))
        scale = -2 * step * path.direction * path.step.size
        return rows.generate(
            self.tangent.size,
            lambda i: scale * rows.element(rates, i) / rows.element(bends, i / count),
        )

    def at_stop(self, point: Point) -> None:
        values = self.curve.values(point)
        for i in self.rows.indices(self.size):
            value = self.sign * self.rows.element(values, i)
            self.offer(i, value, point.t, value.eq(value))
        self._keep_derivatives(point, self._shifts)

    def _may_peak(self, path: Path) -> Value:
        def doubt(best: Value, *terms: Value) -> Value:
            first, *rest = (self.sign * term for term in terms)
            below = lower_bound([best - first, *(-term for term in rest)]) >= 0
            return (~(below | (lower_bound(slopes([first, *rest])) > 0))).cast(self.real)

        if not self.curve.linear:
            return ir.const(True, ir.BOOL)
        return self.rows.fold("max", doubt, self.best.get(), *self.curve.polynomial(path)) > 0

    def during(self, path: Path) -> None:
        """Hop while the curve stays below the best, or rises, and offer where it stops rising.

        Values near a peak differ by less than rounding, so only the slope can tell its time.
        """
        rows = self.rows
        if isinstance(path, Bridge):
            return self._over_bridge(path)
        with self.kernel.when(self._may_peak(path)):
            with self.march.through(path) as window:
                fit = window.curves[0].fit(path, window.start, window.size)
                t, t_end = (path.point(window.start + x * window.size).t for x in (0, 1))
                for i in rows.indices(self.size):
                    piece = fit.piece(i).shifted(self.sign)
                    value, (slope, *rest) = piece.terms[0], slopes(piece.terms)
                    # A kink shows in the error by about as much as a hop past it would miss.
                    tolerance = self.rtol * (abs(value) + abs(slope))
                    rises = (slope > 0) & (piece.error <= tolerance)
                    self.offer(i, value, t, ~rises | window.is_least)
                    best = self.best.at(i)
                    below = ir.select(value <= best, piece.shifted(-1, best).hop(tolerance), 0)
                    rising = safe_hop([slope - piece.slack, *rest])
                    hop = ir.maximum(below, ir.select(rises & (slope > piece.slack), rising, 0))
                    window.limit(rows, ir.select(best.eq(best), hop, 1))
                    # It may jump down where the window ends.
                    if self.curve.parts and not self.taken:
                        last = sum(piece.terms[1:], value)
                        self.offer(i, last, t_end, rises & (hop >= 1) & last.eq(last))
                self._keep_derivatives(
                    path.point(window.start), lambda: self._drifts(path, window.start)
                )

    def _over_bridge(self, path: Bridge) -> None:
        """Draw the peak of a Brownian bridge between the values at the step's ends."""
        rows, exposure = self.rows, Exposure(self.curve)
        points = [path.inner(point) for point in (path.start, path.reached())]
        ends = [rows.combine([self.sign], [self.curve.values(point)]) for point in points]
        # A step that an event ends is known to stop short of what the event guards.
        variances = rows.combine([1], [exposure.variances(path)], (~path.is_cut).cast(self.real))

        def doubt(best: Value, x0: Value, x1: Value, variance: Value) -> Value:
            return (~is_out_of_reach(best - x0, best - x1, variance)).cast(self.real)

        with self.kernel.when(rows.fold("max", doubt, self.best.get(), *ends, variances) > 0):
            chances = exposure.chances(path, rows.full(self.size, self.sign))
            for i in rows.indices(self.size):
                x0, x1, variance = (rows.element(x, i) for x in (*ends, variances))
                reach = ir.apply(
                    "sqrt", (x1 - x0) * (x1 - x0) + 2 * variance * chances(i).exponential
                )
                peak = ir.select(
                    variance > 0, (x0 + x1 + reach) / 2, ir.maximum(x0 + 0 * x1, x1 + 0 * x0)
                )
                share = ir.select(variance > 0, (peak - x0) / reach, (x1 > x0).cast(self.real))
                if not self.curve.linear:
                    peak = self._attained(path, exposure, i, points, (x0, x1, peak, variance))
                self.offer(i, peak, path.direction * path.clock(share * path.reach).high)

    def _attained(
        self,
        path: Bridge,
        exposure: Exposure,
        i: Value,
        ends: list[Point],
        drawn: tuple[Value, ...],
    ) -> Value:
        """A row at the state that a drawn peak stands for, as that may be beyond its range."""
        algebra, rows, (x0, x1, peak, variance) = path.algebra, self.rows, drawn
        value = self.kernel.variable(peak)
        with self.kernel.when((variance > 0) & (peak > self.best.at(i))):
            push = exposure.steepest(
                path, rows.generate(self.size, lambda j: j.eq(i).cast(self.real))
            )
            top = ir.maximum(x0, x1)
            distance = self.sign * (peak - top) * path.step.size / variance
            parts = [*(end.state(algebra) for end in ends), push]
            t = ir.select(x1 > x0, ends[1].t, ends[0].t)
            moved = Point(t, parts, lambda y0, y1, x: ir.select(x1 > x0, y1, y0) + distance * x)
            value.set(ir.maximum(self.sign * rows.element(self.curve.values(moved), i), top))
        return value.get()

    def result(self, how: str, i: Value) -> Value:
        best = ir.select(self.best.at(i) > -math.inf, self.best.at(i), math.nan)
        if how.startswith("arg"):
            return ir.select(best.eq(best), self.time.at(i), math.nan)
        return self.sign * ir.select(abs(best) >= self.curve.huge, best * math.inf, best)


class Sum:
    """Sums that carry on what rounding takes from each term."""

    def __init__(self, reducer: Reducer):
        self.total, self.carry = reducer.register(0), reducer.register(0)

    def add(self, i: Value, term: Value) -> None:
        before, term = self.total.at(i), term + self.carry.at(i)
        self.total.put(i, after := before + term)
        self.carry.put(i, ir.select(ir.is_finite(after), term - (after - before), 0))


class Integral(Reducer):
    """The integral and, if it is ``spread``, that of the squared distance from the mean."""

    def __init__(self, member: Member, function: Function | External, spread: bool):
        super().__init__(member, function)
        self.march = March(member, [self.curve], overlap=False)
        self.sum, self.squares = Sum(self), Sum(self) if spread else None
        self.instant = self.register(0)

    def at_stop(self, point: Point) -> None:
        """A span of no length has the mean of its one instant."""
        with self.kernel.when(self.member.elapsed().eq(0)):
            values = self.curve.values(point, finite=False)
            for i in self.rows.indices(self.size):
                self.instant.put(i, self.rows.element(values, i))

    def add(self, i: Value, before: Value, length: Value, mean: Value, variance: Value) -> None:
        """Take in a stretch of time, after ``before`` has passed: the update of Chan et al."""
        if self.squares:
            shift = ir.select(before > 0, mean - self.sum.total.at(i) / before, 0)
            between = shift * shift * ir.select(before > 0, before / (before + length), 0)
            self.squares.add(i, length * (variance + between))
        self.sum.add(i, length * mean)

    def during(self, path: Path) -> None:
        rows, size, end = self.rows, path.step.size, path.reach
        elapsed = self.member.elapsed(path.step.start)
        if isinstance(path, Bridge):
            # The trapezoid rule, which has the mean and the variance of a bridge on average.
            ends = [self.curve.values(path.inner(x), False) for x in (path.start, path.reached())]
            for i in rows.indices(self.size):
                values = [rows.element(x, i) for x in ends]
                self.add(i, elapsed, end * size, *moments([0.5, 0.5], values))
            return
        if self.curve.linear and not self.squares:
            terms = self.curve.polynomial(path)
            for i in rows.indices(self.size):
                self.sum.add(i, end * size * average([rows.element(x, i) for x in terms], end))
            return
        with self.march.through(path) as window:
            curve = window.curves[0]
            noises = curve.noise(path.point(window.start + window.size / 2))
            before, length = elapsed + window.start * size, window.size * size
            samples = curve.samples(path, window.start, window.size, finite=False)
            for i in rows.indices(self.size):
                values = [rows.element(sample, i) for sample in samples]
                missed = self._is_missed(i, values, rows.element(noises, i), before, length)
                window.limit(rows, (~missed).cast(self.real))
            with self.kernel.when((window.passed() > 0) | window.is_least, likely=True):
                for i in rows.indices(self.size):
                    values = [rows.element(sample, i) for sample in samples]
                    values = [ir.select(x.eq(x), x, values[0]) for x in values]
                    self.add(i, before, length, *moments(_KRONROD, values))

    def _is_missed(
        self, i: Value, values: list[Value], noise: Value, before: Value, length: Value
    ) -> Value:
        """Whether the two rules disagree, for the window's size and for the sums so far."""
        mean, variance = moments(_KRONROD, values)
        crude_mean, crude_variance = moments(_LOBATTO, values)
        # A window may take its share of the sum's tolerance and, as at a jump, a hundredth more.
        share = ir.select(before > 0, 1 / before, 0) + 0.01 / length
        size = sum(map(abs, values[1:]), abs(values[0])) / len(values)
        noise = 2 * (noise + self.curve.epsilon * size)
        allowed = self.rtol * (size + abs(self.sum.total.at(i)) * share) + noise
        missed = abs(mean - crude_mean) > allowed
        # NaN counts only once a window starts in it, and so not at a single instant.
        missed |= values[0].eq(values[0]) & size.ne(size)
        if self.squares:
            allowed = self.rtol * (variance + self.squares.total.at(i) * share)
            allowed += noise * (noise + 2 * ir.apply("sqrt", variance))
            missed |= abs(variance - crude_variance) > allowed
        return missed

    def result(self, how: str, i: Value) -> Value:
        total, elapsed = self.sum.total.at(i), self.member.elapsed()
        if how == "integral":
            return self.member.direction() * total
        if how == "mean":
            return ir.select(elapsed > 0, total / elapsed, self.instant.at(i))
        assert self.squares
        return ir.select(elapsed > 0, ir.apply("sqrt", self.squares.total.at(i) / elapsed), 0)


def moments(weights: list[float], values: list[Value]) -> tuple[Value, Value]:
    """The weighted mean and variance. Those of equal values are exact."""
    base = ir.select(ir.is_finite(values[0]), values[0], 0)
    pairs = [(weight, value) for weight, value in zip(weights, values, strict=True) if weight]
    mean = base + sum(weight * (value - base) for weight, value in pairs)
    zero = ir.const(0, mean.type)
    return mean, sum((weight * (value - mean) * (value - mean) for weight, value in pairs), zero)


class Reductions:
    def __init__(self, member: Member):
        self.member, self.reductions = member, member.model.reductions
        spread = {r.function for r in self.reductions if r.how == "std"}
        made: dict[object, Reducer] = {}
        self.reducer_of = []
        for reduction in self.reductions:
            function, sign = reduction.function, reduction.sign
            if (function, sign) not in made:
                made[function, sign] = (
                    Extreme(member, function, sign)
                    if sign
                    else Integral(member, function, function in spread)
                )
                if isinstance(extreme := made[function, sign], Extreme) and reduction.tangent:
                    extreme.differentiate(reduction.tangent)
            self.reducer_of.append(made[function, sign])
        self.reducers = list(made.values())

    def begin(self) -> None:
        for reducer in self.reducers:
            reducer.begin()

    def during(self, path: Path) -> None:
        for reducer in self.reducers:
            reducer.during(path)

    def at_stop(self, point: Point) -> None:
        for reducer in self.reducers:
            reducer.at_stop(point)

    def finish(self, point: Point) -> None:
        member = self.member
        with member.kernel.when(member.status.get() >= 0, likely=True):
            self.at_stop(point)
            for reduction, reducer in zip(self.reductions, self.reducer_of, strict=True):
                first = member.model.first_rows[reduction.variable.name]
                for i in reducer.rows.indices(reducer.size):
                    member.record(i + first, reducer.result(reduction.how, i))
                if isinstance(reducer, Extreme) and reducer.taken:
                    first = member.model.first_rows[f"{reduction.variable.name}_sens"]
                    derivatives = reducer.derivatives[reduction.how.startswith("arg")]
                    for i in reducer.tangent.rows.indices(reducer.tangent.size):
                        member.record(i + first, derivatives.at(i))
