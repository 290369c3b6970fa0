"""Each model beside its best peer, and with each feature."""

import math
from dataclasses import dataclass

from ..harness import Run
from ..measure import clock, medians
from ..report import bullets, number, paragraphs, table
from .features import FEATURES
from .models import MODELS


@dataclass(frozen=True)
class BestPeers:
    """Of each comparison, the line of the peer that comes closest."""

    title: str
    comparisons: list
    gpu = False

    def run(self, name, config):
        rows, notes = [], []
        for work in self.comparisons:
            run = Run(work, config)
            line = min(run.lines(work.rows[0]), key=_ratio)
            line.pop("First call s", None)  # The features' table has it, and shares the kernels.
            rows.append({"Model": work.title, "States": str(len(work.model.y0))} | line)
            notes += [f"{work.title}: {note}" for note in run.notes]
        return paragraphs("Times are for a member.", table(rows), bullets(notes))


def _ratio(line):
    text = line.get("Ratio", "")
    return float(text[:-1].replace(",", "")) if text.endswith("×") else math.inf


def _seconds_a_member(call, model, config):
    """Without the fixed cost of a call, which is given too, and then that of the first call."""

    def solve(members):
        return lambda: call.solve(model, members, threads=1, device=config.device)

    def again(members):
        """At any size, a member that is the first to be stiff may compile a second kernel."""
        seconds = clock(solve(members))
        return seconds if seconds < least else min(seconds, clock(solve(members)))

    first, members = clock(solve(1)), 8
    fixed = medians({1: solve(1)}, 3 if first < 0.3 else 1)[1]
    least = 2 * (config.seconds + fixed)
    while (seconds := again(members)) < least:
        members *= 2 ** max(1, min(4, int(math.log2(1.5 * least / seconds))))
    return (seconds - fixed) / (members - 1), fixed, first


@dataclass(frozen=True)
class Features:
    title: str
    gpu = False

    def run(self, name, config):
        import daskode as dk

        rows = {
            x: {"Feature": x} for x in ["µs a member", "One member, ms", "Longest first call, s"]
        }
        notes = []
        for model in MODELS:
            found = {}
            for feature, make in FEATURES.items():
                try:
                    if call := make(model):
                        found[feature] = _seconds_a_member(call, model, config)
                except dk.ModelError as error:
                    notes.append(f"{model.name}, {feature}: {str(error).partition(':')[0]}.")
            (plain, fixed, _), *_ = found.values()
            figures = [plain * 1e6, fixed * 1e3, max(first for *_, first in found.values())]
            for row, figure in zip(rows.values(), figures, strict=False):
                row[model.name] = number(figure)
            for feature in list(FEATURES)[1:]:
                cell = f"{number(found[feature][0] / plain)}×" if feature in found else ""
                rows.setdefault(feature, {"Feature": feature})[model.name] = cell
        head = (
            "The first two rows are for the last state with tsit5, or for a stiff model rodas5p. "
            "A feature's figure is its time for one more member, over that of the first row."
        )
        return paragraphs(head, table(list(rows.values())), bullets(notes))
