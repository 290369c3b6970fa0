"""Markdown tables and work-precision plots."""

import math
import platform
import re
from pathlib import Path


def number(value):
    """Three significant digits, with no exponent."""
    if not value or not math.isfinite(value):
        return str(value)
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def verdict(target, met):
    return f"{target}: {'met' if met else '**missed**'}"


def table(rows):
    """From dicts of column to text. A row may lack columns."""
    columns = list(max(rows, key=len))
    lines = [columns, ["---"] * len(columns), *([row.get(c, "") for c in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def processor():
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    name = re.search(r"model name\s*: (.*)", text)
    vectors = [flag for flag in ("avx512f", "avx2", "asimd") if flag in text]
    return ", ".join([name[1] if name else platform.machine(), *vectors[:1]])


def plot(path, title, curves):
    """`curves` maps a label to `(error, seconds a member)` points."""
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    axes = figure.subplots()
    for label, points in curves.items():
        errors, micros = [e for e, _ in points], [s * 1e6 for _, s in points]
        axes.loglog(errors, micros, "o-" if label.startswith("daskode") else "s--", label=label)
    axes.set(title=title, xlabel="error", ylabel="µs a member")
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    figure.savefig(path, dpi=130)
