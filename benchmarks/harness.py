"""One comparison: daskode and its peers on one ensemble, at equal or smaller error."""

import contextlib
import importlib
import math
import traceback
from dataclasses import dataclass, replace

from . import OUT, ours
from .measure import Bench, Case, Setting
from .models import Model
from .reference import reference
from .report import bullets, number, paragraphs, plot, table, verdict

ROUNDING = 5  # How far the order of a sum moves the error of 1,000 fixed steps in float32.

gaps = set()  # The sides that this workload lacks, so that it does not replace a fuller result.


@dataclass(frozen=True)
class Config:
    device: str
    quick: bool
    peers: list[str] | None  # None is all of them.
    cores: list[int] | None  # All that the process had before it was pinned.

    @property
    def repeats(self):
        return 3 if self.quick else 7

    @property
    def seconds(self):
        return 0.01 if self.quick else 0.03

    def wants(self, peer):
        return self.peers is None or peer in self.peers


@contextlib.contextmanager
def noting(notes, side):
    """Turns one side's failure into a note, so that the others go on."""
    try:
        yield
    except Exception as error:
        missing = isinstance(error, ImportError) and side != "daskode"
        if not missing:
            traceback.print_exc(limit=-4)
        message = str(error).partition("\n")[0]
        outcome = "skipped" if missing else f"failed with {type(error).__name__}"
        notes.append(f"{side} {outcome}: {message}")
        gaps.add(side)


@dataclass(frozen=True)
class Row:
    """A point of comparison, and the speed-up wanted over each peer there (None: no target).

    With `error`, every side runs its fastest setting that reaches it. With `tolerance`, each peer
    runs at that, and daskode at its fastest setting with no larger error. With neither, all take
    the same fixed steps, so that their errors differ by rounding only.
    """

    targets: dict[str, float | None]
    error: float | None = None
    tolerance: float | None = None
    methods: tuple[str, ...] | None = None  # In place of the comparison's.
    milliseconds: float | None = None  # A bound on kernel time for the whole ensemble.

    def __str__(self):
        point = f"tol {self.tolerance:.0e}" if self.tolerance else "fixed step"
        point = f"error {self.error:.0e}" if self.error else point
        return ", ".join([point, *(self.methods or ())])


@dataclass(frozen=True)
class Comparison:
    title: str
    model: Model
    members: int  # In each of daskode's calls. Peers take as many as hide a call's fixed cost.
    methods: tuple[str, ...]
    peers: dict[str, list[dict]]  # The tunings to choose from. "numba lanes" is module `numba`.
    rows: list[Row]
    dtype: str = "float64"
    dt: float | None = None
    form: str = "auto"
    curve: tuple[float, ...] = ()  # Tolerances for a work-precision plot.
    unplotted: tuple[str, ...] = ()  # Peers too slow to run at each of them.
    gpu: bool = False  # All sides take all members, and the ratio is of kernel times.

    def run(self, name, config):
        return Run(self, config).report(name)


class Run:
    def __init__(self, work, config):
        self.work, self.config, self.notes = work, config, []
        self.case = Case(work.model, work.dtype, work.dt, config.device)
        self.members = max(work.model.probes, work.members // (8 if config.quick else 1))
        self.bench = Bench(work.model, reference(work.model), config.seconds)
        self.peers, self.ours = {}, {}
        for peer, tunings in work.peers.items():
            module = peer.split()[0]
            if config.wants(module):
                with noting(self.notes, peer):
                    make = importlib.import_module(f".peers.{module}", __package__).ladder
                    ladders = [make(self.case, **tuning) for tuning in tunings]
                    if work.gpu:
                        ladders = [replace(x, members=max(self.members, x.batch)) for x in ladders]
                    self.peers[peer] = ladders
        for method in dict.fromkeys(m for row in work.rows for m in row.methods or work.methods):
            with noting(self.notes, "daskode"):
                ladder = replace(ours.ladder(self.case, method, work.form), members=self.members)
                self.bench.error(Setting(ladder, None if work.dt else 1e-6))
                self.ours[method] = ladder

    def choose(self, side, ladders, error, tolerance=None):
        """The fastest setting that reaches `error` if given, else the fastest at `tolerance`."""
        with noting(self.notes, side):
            if error:
                settings = [s for ladder in ladders for s in self.bench.reaching(ladder, error)]
            else:
                settings = [Setting(ladder, tolerance) for ladder in ladders]
                settings = [s for s in settings if math.isfinite(self.bench.error(s))]
            if ladders and not settings:
                goal = f"an error of {error:.1e}" if error else "a finite result"
                self.notes.append(f"{side} does not reach {goal}")
            return self.bench.fastest(settings, self.work.gpu)

    def pairs(self, row):
        """`(peer, its setting, ours)`. With no peer at hand, daskode runs alone."""
        ladders = [self.ours[m] for m in row.methods or self.work.methods if m in self.ours]
        peers = {
            p: self.choose(p, self.peers.get(p, []), row.error, row.tolerance) for p in row.targets
        }
        peers = {peer: setting for peer, setting in peers.items() if setting}
        if row.tolerance and peers:
            return [
                (p, s, self.choose("daskode", ladders, self.bench.error(s)))
                for p, s in peers.items()
            ]
        mine = self.choose("daskode", ladders, row.error, row.tolerance)
        return [(p, s, mine) for p, s in peers.items()] or [(None, None, mine)]

    def lines(self, row):
        bench, pairs = self.bench, self.pairs(row)
        runs = [(s, False) for _, *settings in pairs for s in settings if s]
        for *_, mine in pairs:
            if mine:
                with noting(self.notes, "daskode"):
                    bench.call(mine, bench.model.probes, kernel=True)()
                    runs.append((mine, True))
        times = bench.times(runs, self.config.repeats)
        # What is reported is the error of the very calls that were timed.
        errors = {s: bench.error(s, bench.size(s)) for s, _ in times}
        unit, scale = ("ms", self.members * 1e3) if self.work.gpu else ("µs", 1e6)
        for peer, theirs, mine in pairs:
            line = {"Row": str(row)}
            kernel = times.get((mine, True), math.nan)
            if mine:
                line |= {
                    "daskode": str(mine),
                    f"`dk.solve` {unit}": number(times[mine, False] * scale),
                    f"Kernel {unit}": number(kernel * scale),
                    "First call s": number(ours.first_call(self.case, mine.ladder.label)),
                    "Error": f"{errors[mine]:.1e}",
                }
            if theirs:
                line |= {
                    "Peer": f"{peer}: {theirs}",
                    f"Peer {unit}": number(times[theirs, False] * scale),
                    "Peer error": f"{errors[theirs]:.1e}",
                }
            if mine and theirs:
                ratio = times[theirs, False] / (kernel if self.work.gpu else times[mine, False])
                target = row.targets[peer]
                line["Ratio"] = f"{number(ratio)}×"
                allowed = row.error or errors[theirs] * (ROUNDING if self.work.dt else 1)
                met = errors[mine] <= allowed and ratio >= (target or 0)
                line["Target"] = verdict(f"{target}×", met) if target else ""
                if errors[mine] > (row.error or errors[theirs]) * 1.01:
                    line["Target"] += " (at a **larger error**)"
            elif theirs and row.targets[peer]:
                line |= {"Ratio": "no result", "Target": verdict(f"{row.targets[peer]}×", False)}
            yield line
        if row.milliseconds and mine:
            taken = kernel * self.work.members * 1e3
            yield {
                "Row": "kernel time",
                "Ratio": f"{number(taken)} ms",
                "Target": verdict(f"{row.milliseconds} ms on an H100", taken <= row.milliseconds),
            }

    def plot(self, name):
        sides = {"daskode": self.ours.values(), **self.peers}
        sides = {side: x for side, x in sides.items() if side not in self.work.unplotted}
        settings = {}
        for side, ladders in sides.items():
            for ladder in ladders:
                with noting(self.notes, side):
                    # A curve has many points, so daskode too takes only enough members.
                    rungs = [Setting(replace(ladder, members=None), t) for t in self.work.curve]
                    finite = [s for s in rungs if math.isfinite(self.bench.error(s))]
                    settings[f"{side}: {ladder.label}"] = finite
        times = self.bench.times([(s, False) for line in settings.values() for s in line], 3)
        curves = {
            label: [(self.bench.error(s), times[s, False] * 1e6) for s in line]
            for label, line in settings.items()
        }
        with noting(self.notes, "The plot"):
            plot(OUT / f"{name}.png", self.work.title, curves)
            return f"![Work against precision]({name}.png)"

    def report(self, name):
        lines = [line for row in self.work.rows for line in self.lines(row)]
        picture = self.plot(name) if self.work.curve and not self.config.quick else None
        each = "the ensemble" if self.work.gpu else "a member"
        head = f"{self.members:,} members in {self.work.dtype}. Times are for {each}."
        return paragraphs(head, table(lines), bullets(self.notes), picture)
