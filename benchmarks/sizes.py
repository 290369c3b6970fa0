"""Time against the size of the ensemble, and what surrounds the kernel of a very large one."""

from dataclasses import dataclass

import numpy as np

from . import OUT, models, ours
from .harness import Comparison, Run, noting
from .measure import Case, medians
from .report import bullets, number, paragraphs, plot, table, verdict

LIMIT = 1.5  # A peer stops at the size that would take it longer, in seconds a call.


@dataclass(frozen=True)
class Sizes:
    """As in arXiv 2304.06835. Each side keeps the setting that wins its comparison's one row."""

    title: str
    comparisons: dict[str, Comparison]
    exponents: tuple[int, ...]
    gpu: bool = False

    def run(self, name, config):
        sizes = [2**k for k in self.exponents[: 4 if config.quick else None]]
        parts = []
        for kind, work in self.comparisons.items():
            run = Run(work, config)
            curves = _curves(run, sizes, config.repeats)
            rows = [
                {"Members": f"{size:,}"}
                | {side: number(ms[size]) if size in ms else "" for side, ms in curves.items()}
                for size in sizes
            ]
            parts += [f"{work.title}. Times are in ms, for the ensemble.", table(rows)]
            if not config.quick:
                with noting(run.notes, "The plot"):
                    points = {side: list(ms.items()) for side, ms in curves.items()}
                    plot(OUT / f"{name}-{kind}.png", work.title, points, "members", "ms")
                    parts.append(f"![Time against ensemble size]({name}-{kind}.png)")
            parts.append(bullets(run.notes))
        return paragraphs(*parts)


def _curves(run, sizes, repeats):
    """Milliseconds by side and size."""
    pairs = run.pairs(*run.work.rows)
    sides = {"daskode": (pairs[0][2], False), "daskode, kernel": (pairs[0][2], True)}
    sides |= {peer: (setting, False) for peer, setting, _ in pairs if peer}
    for side, (setting, kernel) in sides.items():
        if not kernel:
            run.notes.append(f"{side}: {setting}; error {run.bench.error(setting):.1e}")
    seconds = {side: {} for side in sides}
    for size in sizes:
        calls, longest = {}, 0
        for side, (setting, kernel) in sides.items():
            expected = _extrapolated(seconds[side], size)
            fits = setting.ladder.partial or size >= setting.ladder.batch
            if fits and (side == "daskode" or expected < LIMIT):
                with noting(run.notes, side):
                    calls[side] = run.bench.call(setting, size, kernel)
                    longest = max(longest, expected)
        # A long call averages out its own noise.
        for side, time in medians(calls, repeats if longest < 0.1 else 3).items():
            seconds[side][size] = time
    return {side: {n: 1e3 * t for n, t in found.items()} for side, found in seconds.items()}


def _extrapolated(seconds, size):
    if len(seconds) < 2:
        return max(seconds.values(), default=0)
    (a, first), (b, last) = list(seconds.items())[-2:]
    return last + max(0, last - first) * (size - b) / (b - a)


@dataclass(frozen=True)
class Delivery:
    """`dk.solve` on a GPU, against the least that it could take."""

    title: str
    members: int
    target: float
    gpu = True

    def run(self, name, config):
        import cupy
        import cupyx

        import daskode as dk

        model, rows = models.LORENZ, []
        values = model.values(self.members // (64 if config.quick else 1))
        one = dk.solve(ours.problem_of(model), dk.grid(rho=[21.0]), dtype="float32", device="cpu")
        size = len(values) * sum(variable.nbytes for variable in one.data_vars.values())
        result, pinned = cupy.zeros(size, np.uint8), cupyx.empty_pinned(size, np.uint8)
        for label, dt, tolerance in ("`dt=0.001`", 0.001, None), ("tol 1e-6", None, 1e-6):
            ladder = ours.ladder(Case(model, "float32", dt, config.device), "tsit5")
            calls = {
                "`dk.solve`": ladder.bind(tolerance, values),
                "Kernel": ladder.bind_kernel(tolerance, values),
                "Pinned copy": lambda: result.get(out=pinned),
            }
            times = medians(calls, config.repeats)
            ratio = times["`dk.solve`"] / (times["Kernel"] + times["Pinned copy"])
            rows.append(
                {"Steps": label}
                | {f"{call} ms": number(time * 1e3) for call, time in times.items()}
                | {"Ratio": f"{number(ratio)}×"}
                | {"Target": verdict(f"within {self.target}×", ratio <= self.target)}
            )
        head = f"{len(values):,} Lorenz members in float32, with a result of {size / 1e6:,.0f} MB."
        return paragraphs(head, table(rows))
