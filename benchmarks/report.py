"""Markdown tables, plots, and the machine that they come from."""

import contextlib
import importlib.metadata
import math
import platform
import re
from pathlib import Path

MISSED = "**missed**"
LIBRARIES = (
    "daskode llvmlite numpy scipy dask zarr numba heyoka diffrax jax numbalsoda pydiffsol torch "
    "torchdiffeq torchode cubie"
).split()


def number(value):
    """Three significant digits, with no exponent."""
    if not value or not math.isfinite(value):
        return str(value)
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def verdict(target, met):
    return f"{target}: {'met' if met else MISSED}"


def paragraphs(*parts):
    return "\n\n".join(filter(None, parts))


def bullets(notes):
    return "\n".join(f"- {note}" for note in dict.fromkeys(notes))


def table(rows):
    """From dicts of column to text. A row may lack columns."""
    columns = list(dict.fromkeys(c for row in sorted(rows, key=len, reverse=True) for c in row))
    lines = [columns, ["---"] * len(columns), *([row.get(c, "") for c in columns] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""


def rows_of(text):
    """The inverse of `table`, for all the tables in some Markdown."""
    for block in re.findall(r"(?m)(?:^\|.*\n?){3,}", text):
        lines = [re.split(r"(?<!\\)\|", line.strip())[1:-1] for line in block.splitlines()]
        columns, _, *rows = ([cell.strip() for cell in line] for line in lines)
        yield from (dict(zip(columns, row, strict=False)) for row in rows)


def processor():
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    name = re.search(r"model name\s*: (.*)", text)
    vectors = [flag for flag in ("avx512f", "avx2", "asimd") if flag in text]
    return ", ".join([name[1] if name else platform.machine(), *vectors[:1]])


def setup():
    versions = [f"Python {platform.python_version()}"]
    for library in LIBRARIES:
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            versions.append(f"{library} {importlib.metadata.version(library)}")
    return {"Machine": f"{processor()}, {platform.system()}", "Installed": ", ".join(versions)}


def plot(path, title, curves, xlabel="error", ylabel="µs a member"):
    """`curves` maps a label to its points."""
    from matplotlib.figure import Figure

    figure = Figure(layout="constrained")
    axes = figure.subplots()
    for label, points in curves.items():
        style = "o-" if label.startswith("daskode") else "s--"
        axes.loglog([x for x, _ in points], [y for _, y in points], style, label=label)
    axes.set(title=title.replace("`", ""), xlabel=xlabel, ylabel=ylabel)
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")
    figure.savefig(path, dpi=100)
