"""Keeps each workload's result in docs/results/, and writes docs/benchmarks.md from them.

The page is hand-written but for its slots, each from `<!-- slot: NAMES -->` to `<!-- end -->`.
NAMES is `summary`, `setups`, some workloads, or `others` for those that no slot names.
"""

import json
import re
import shutil
from pathlib import Path

from . import OUT
from .report import MISSED, rows_of, table

DOCS = Path(__file__).resolve().parent.parent / "docs"
PAGE, RESULTS, FIGURES = DOCS / "benchmarks.md", DOCS / "results", "figures/benchmarks"
SLOT = re.compile(r"(<!-- slot: (.*?) -->\n).*?(<!-- end -->)", re.DOTALL)
IMAGE = re.compile(r"(!\[.*?\]\()(.*?)\)")
LINES = 8  # Of one workload in the summary. Past that, only its misses are listed.


def _load(path):
    return json.loads(path.read_text(encoding="utf-8"))


def keep(stem, record):
    """Saves the result, unless it lacks a side that the kept one has. Returns those sides."""
    path = RESULTS / f"{stem}.json"
    if path.exists() and (lost := set(record["gaps"]) - set(_load(path)["gaps"])):
        return sorted(lost)
    for folder in RESULTS, DOCS / FIGURES:
        folder.mkdir(parents=True, exist_ok=True)
    for _, image in IMAGE.findall("\n".join(record["text"])):
        shutil.copyfile(OUT / image, DOCS / FIGURES / image)
    path.write_text(json.dumps(record, indent=1, ensure_ascii=False) + "\n", encoding="utf-8")
    return []


def _ratios(text):
    """The summary's lines for one workload, and how many of its targets are met."""
    groups, verdicts = {}, []
    for row in rows_of(text):
        target, _, verdict = row.get("Target", "").rpartition(": ")
        if not (target or row.get("Ratio")):
            continue
        cells = list(row.values())
        figure = row.get("Ratio") or cells[list(row).index("Target") - 1] or "no result"
        peer = row.get("Peer", row.get("Side", "")).partition(":")[0]
        entry = f"{peer} {figure}".strip() + (f" ({target})" if target else "")
        if target:
            verdicts.append(MISSED not in verdict)
            entry = entry if verdicts[-1] else f"**{entry}**"
        label = "" if next(iter(row)) == "Side" else f"{cells[0]}: "
        groups.setdefault(label, []).append(entry)
    lines = [label + ", ".join(entries) for label, entries in groups.items()]
    if len(lines) > LINES:
        lines = [line for line in lines if "**" in line]
        lines = [*lines[:LINES], "more in its table"]
    met = f"{sum(verdicts)} of {len(verdicts)}" if verdicts else ""
    return "<br>".join(lines), met if all(verdicts) else f"**{met}**"


def _summary(records):
    rows = []
    for record in records:
        anchor = re.sub(r"[^\w\- ]", "", record["title"].lower()).replace(" ", "-")
        measured, met = _ratios("\n".join(record["text"]))
        if measured:
            link = f"[{record['title']}](#{anchor})"
            rows.append({"Workload": link, "Measured (target)": measured, "Met": met})
    return table(rows)


def _section(record, setups):
    text = IMAGE.sub(rf"\1{FIGURES}/\2)", "\n".join(record["text"]))
    text = re.sub(r"(?m)^#+ ", "#### ", text)
    setup = f"[setup {setups.index(record['setup']) + 1}](#hardware-and-versions)"
    footer = f"`{record['command']}` took {record['seconds']} s on {setup}, {record['where']}."
    return f"### {record['title']}\n\n{text}\n\n{footer} Load average: {record['load']}."


def write_page(workloads):
    page = PAGE.read_text(encoding="utf-8")
    # A result on another device than the CPU is NAME.DEVICE.json.
    records = {
        name: [_load(p) for p in sorted(RESULTS.glob("*.json")) if p.name.split(".")[0] == name]
        for name in workloads
    }
    every = [record for found in records.values() for record in found]
    setups = [json.loads(x) for x in dict.fromkeys(json.dumps(r["setup"]) for r in every)]
    placed = {name for _, names, _ in SLOT.findall(page) for name in names.split()}

    def content(slot):
        if slot == "summary":
            return _summary(every)
        if slot == "setups":
            return table([{"Setup": str(i)} | setup for i, setup in enumerate(setups, 1)])
        names = [n for n in workloads if n not in placed] if slot == "others" else slot.split()
        parts = [_section(record, setups) for name in names for record in records.get(name, [])]
        if waiting := [f"`{name}`" for name in names if records.get(name) == []]:
            parts.append(f"Not measured yet: {', '.join(waiting)}.")
        return "\n\n".join(parts)

    page = SLOT.sub(lambda slot: f"{slot[1]}\n{content(slot[2])}\n\n{slot[3]}", page)
    PAGE.write_text(page, encoding="utf-8")
