"""SDEs by Euler–Maruyama beside the peers, and statistics of more paths than memory holds."""

import importlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from . import ours
from .harness import noting
from .measure import clock, fresh, medians, peak_bytes
from .report import bullets, number, paragraphs, table, verdict


@dataclass(frozen=True)
class Equation:
    """Its functions take `(t, y, *inputs)`. All states begin at the input `start`, if named."""

    drift: Callable
    diffusion: Callable
    y0: Sequence[float]
    t_end: float
    dt: float
    axes: dict[str, np.ndarray]
    start: str | None = None

    def points(self):
        """A row of inputs for each point of the grid."""
        return np.array(list(itertools.product(*self.axes.values())))


def growth(t, y):
    return [1.5 * y[0], 1.5 * y[1], 1.5 * y[2]]


def growth_noise(t, y):
    return [0.01 * y[0], 0.01 * y[1], 0.01 * y[2]]


def _rates(y, S, D, tau, v0, n):
    """What makes and what removes each species. Noise can take one below zero, hence the abs."""
    sigma, a1, a2, a3 = y
    active = np.abs(S * sigma) ** n
    made = v0 + active / (active + np.abs(D * a3) ** n + 1)
    return [made, sigma / tau, a1 / tau, a2 / tau], [sigma, a1 / tau, a2 / tau, a3 / tau]


def network(t, y, S, D, tau, v0, n, eta):
    made, lost = _rates(y, S, D, tau, v0, n)
    return [a - b for a, b in zip(made, lost, strict=True)]


def network_noise(t, y, S, D, tau, v0, n, eta):
    made, lost = (
        [eta * np.sqrt(np.abs(x)) for x in rates] for rates in _rates(y, S, D, tau, v0, n)
    )
    return [[0] * 2 * i + [made[i], -lost[i]] + [0] * 2 * (3 - i) for i in range(4)]


LINEAR = Equation(growth, growth_noise, [0.1] * 3, 1.0, 2**-8, {})
NETWORK = Equation(
    network,
    network_noise,
    [0.0] * 4,
    1000.0,
    0.1,
    {
        "S": np.geomspace(0.1, 100, 4),
        "D": np.geomspace(0.1, 100, 4),
        "tau": np.geomspace(0.1, 100, 4),
        "v0": np.linspace(0.01, 0.2, 2),
        "n": np.array([2.0, 3, 4]),
        "eta": np.geomspace(0.001, 0.1, 2),
    },
    start="v0",
)


def problem_and_sweep(equation):
    import daskode as dk

    problem = dk.SDEProblem(equation.drift, equation.diffusion, (0, equation.t_end), equation.y0)
    sweep = dk.grid(**equation.axes)
    for i in range(len(equation.y0)) if equation.start else ():
        sweep[f"y_init[{i}]"] = sweep[equation.start]
    return problem, sweep


@dataclass(frozen=True)
class Paths:
    """All sides take the same steps, each with its own noise, so their means are compared."""

    title: str
    equation: Equation
    paths: int  # For each point of the grid. The peers take fewer.
    peers: dict[str, tuple[float, int, dict]]  # The speed-up wanted, the paths, and the tuning.
    gpu = False

    def run(self, name, config):
        import daskode as dk

        equation, notes, rows = self.equation, [], []
        problem, sweep = problem_and_sweep(equation)
        points = len(equation.points())
        options = {
            "method": "em",
            "dt": equation.dt,
            "seed": 1,
            "threads": 1,
            "device": config.device,
        }

        def solve(dtype):
            result = dk.solve(problem, sweep, paths=self.paths, dtype=dtype, **options)
            ours.devices.add(result.attrs["devices"])
            return result.y.values.reshape(-1, len(equation.y0))

        for dtype in ("float64", "float32"):
            calls = {"daskode": lambda dtype=dtype: solve(dtype)}
            first, sizes = clock(calls["daskode"]), {"daskode": self.paths}
            for peer, (_, paths, tuning) in self.peers.items():
                if config.wants(peer):
                    with noting(notes, peer):
                        module = importlib.import_module(f".peers.{peer}", __package__)
                        calls[peer] = module.euler_maruyama(equation, paths, dtype, **tuning)
                        sizes[peer] = paths
            times = medians(calls, config.repeats)
            for side, call in calls.items():
                each = times[side] / (sizes[side] * points)
                row = {"Type": dtype, "Side": side, "µs": number(each * 1e6)}
                row["First call s"] = number(first) if side == "daskode" else ""
                row["Mean of the first state"] = (
                    f"{np.mean(np.asarray(call())[:, 0], dtype=float):.5f}"
                )
                if side == "daskode":
                    mine = each
                else:
                    target = self.peers[side][0]
                    row["Ratio"] = f"{number(each / mine)}×"
                    row["Target"] = verdict(f"{target}×", each / mine >= target)
                rows.append(row)
        head = f"{self.paths * points:,} members. Times are for a member, through `dk.solve`."
        return paragraphs(head, table(rows), bullets(notes))


def _moments_here(paths):
    import daskode as dk

    problem, _ = problem_and_sweep(LINEAR)
    reduce = {how: ("y", how, "path") for how in ("mean", "var")}
    results = []
    options = {"method": "em", "dt": LINEAR.dt, "seed": 1, "paths": paths, "reduce": reduce}
    seconds = clock(lambda: results.append(dk.solve(problem, device="cpu", **options)))
    return [seconds, peak_bytes(), *(results[0][how].values[0] for how in reduce)]


@dataclass(frozen=True)
class Moments:
    title: str
    gpu = False

    def run(self, name, config):
        dt, steps, rows = LINEAR.dt, round(1 / LINEAR.dt), []
        mean = 0.1 * (1 + 1.5 * dt) ** steps  # those of the steps themselves, not of the SDE
        variance = 0.01 * ((1 + 1.5 * dt) ** 2 + 1e-4 * dt) ** steps - mean**2
        for paths in (10**6, 10**7 if config.quick else 10**8):
            seconds, peak, *found = fresh(_moments_here, paths)
            errors = (found[0] - mean) / np.sqrt(variance), (found[1] / variance - 1) / np.sqrt(2)
            rows.append(
                {"Paths": f"{paths:,}", "Seconds": number(seconds)}
                | {
                    "Errors of mean and variance, in σ": ", ".join(
                        f"{x * paths**0.5:.1f}" for x in errors
                    )
                }
                | {"Peak": f"{number(peak / 1e6)} MB", "Target": verdict("under 1 GB", peak < 1e9)}
            )
        return f"The linear SDE, in a new process.\n\n{table(rows)}"
