"""The gradient of a least-squares loss, beside Diffrax and beside a plain solve."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from . import ours
from .harness import noting
from .measure import Bench, Ladder, clock
from .report import bullets, number, paragraphs, table, verdict

ERROR = 1e-6


@dataclass(frozen=True, eq=False)
class Fit:
    """`fun(t, y, p)`, for members whose first parameter is within a fifth of that in `p`.

    The loss is `(y[0] - 1)²` summed over 10 times. Its gradient is by all of `p`.
    """

    fun: Callable
    y0: np.ndarray
    t_end: float
    p: np.ndarray
    probes = 16

    @property
    def times(self):
        return np.linspace(0, self.t_end, 11)[1:]

    def values(self, members):
        return self.p[0] * (0.8 + 0.4 * np.arange(1, members + 1) / members)

    def error(self, gradients, reference):
        stride = len(gradients) // self.probes
        gaps = np.abs(gradients[stride - 1 :: stride] - reference).max(1)
        return float(np.nan_to_num(np.max(gaps / np.abs(reference).max(1)), nan=np.inf))


def lorenz(t, y, p):
    return [p[1] * (y[1] - y[0]), y[0] * (p[0] - y[2]) - y[1], y[0] * y[1] - p[2] * y[2]]


def competition(t, y, p):
    """Seven species of Lotka and Volterra: one growth rate, and 49 strengths of competition."""
    return [y[i] * (p[0] - sum(p[1 + 7 * i + j] * y[j] for j in range(7))) for i in range(7)]


LORENZ = Fit(lorenz, np.array([1.0, 0, 0]), 1.0, np.array([21, 10, 8 / 3]))
_STRENGTHS = np.eye(7) + np.random.default_rng(0).uniform(0, 1.5, (7, 7))
COMPETITION = Fit(competition, np.linspace(0.1, 0.7, 7), 20.0, np.r_[2, _STRENGTHS.ravel()])


def _our_ladder(fit, method, mode, members, device):
    import daskode as dk

    def loss(t, y):
        return (y[0] - 1) ** 2

    problem = dk.ODEProblem(fit.fun, (0, fit.t_end), fit.y0, {"p": fit.p}, observe={"loss": loss})
    bare = dk.ODEProblem(fit.fun, (0, fit.t_end), fit.y0, {"p": fit.p})
    wrt = [f"p[{i}]" for i in range(len(fit.p))]

    def bind(tolerance, values):
        options = {"method": method, "rtol": tolerance, "atol": tolerance, "t_eval": fit.times}
        options |= {"threads": 1, "device": device}

        def call():
            sweep = dk.grid(**{"p[0]": values})
            if mode == "reverse":
                result = dk.gradient(bare, sweep, loss, wrt, **options)
                ours.devices.add(result.attrs["devices"])
                return result.grad.values
            names = wrt if mode == "forward" else None
            result = dk.solve(problem, sweep, save="loss", sensitivities=names, **options)
            return result["loss_sens" if names else "loss"].values.sum(1)

        return call

    return Ladder(f"{method}, {mode}", bind, members=members)


@dataclass(frozen=True)
class Gradients:
    title: str
    fit: Fit
    members: int
    tunings: list[tuple]  # Diffrax's: method, mode, layout and batch.
    gpu = False

    def run(self, name, config):
        fit, notes, methods = self.fit, [], ("tsit5", "vern7")

        def ladder(method, mode):
            return _our_ladder(fit, method, mode, self.members, config.device)

        # Diffrax's errors against this reference show that it is right.
        reference = ladder("vern9", "forward").bind(1e-13, fit.values(fit.probes))()
        bench = Bench(fit, reference, config.seconds)
        first = clock(ladder("vern7", "reverse").bind(ERROR, fit.values(fit.probes)))
        sides = {mode: [ladder(m, mode) for m in methods] for mode in ("reverse", "forward")}
        if config.wants("diffrax"):
            with noting(notes, "diffrax"):
                peer = importlib.import_module(".peers.diffrax", __package__)
                sides["diffrax"] = peer.gradient_ladders(fit, self.tunings)
        best = {
            side: bench.fastest([s for each in ladders for s in bench.reaching(each, ERROR)])
            for side, ladders in sides.items()
        }
        method = best["reverse"].ladder.label.split(",")[0]
        best["plain"] = replace(best["reverse"], ladder=ladder(method, "plain solve"))
        times = bench.times([(setting, False) for setting in best.values()], config.repeats)
        rows, reverse = [], times[best["reverse"], False]
        for side, setting in best.items():
            ratio = times[setting, False] / reverse
            row = {"Side": f"{side}: {setting}", "µs": number(times[setting, False] * 1e6)}
            row["Error"] = "" if side == "plain" else f"{bench.error(setting):.1e}"
            if side == "diffrax":
                row |= {"Ratio": f"{number(ratio)}×", "Target": verdict("10×", ratio >= 10)}
            if side == "plain":
                row["Ratio"] = f"{number(1 / ratio)} solves"
                row["Target"] = verdict("at most 6", ratio >= 1 / 6)
            rows.append(row)
        head = f"{self.members:,} members. Times are for a member. First call: {number(first)} s."
        return paragraphs(head, table(rows), bullets(notes))
