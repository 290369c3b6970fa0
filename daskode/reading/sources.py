"""Each format's file as a table of cells, or as a Dataset."""

from __future__ import annotations

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import charset_normalizer
import numpy as np
import openpyxl
import pandas as pd
import xarray as xr

from ..errors import ignoring
from .names import Names
from .numerals import is_number
from .table import Cells, is_empty

_SEPARATORS = ";,\t| "  # in this order, a lone column may have decimal commas
_MOST_TITLE_ROWS = 1000


@contextlib.contextmanager
def _reading(format: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # each library has errors of its own
        raise ValueError(f"it cannot be read as {format} ({error})") from None


def _stripped(row: Iterable[Any]) -> list[Any]:
    cells = [cell.strip() if isinstance(cell, str) else cell for cell in row]
    while cells and is_empty(cells[-1]):
        cells.pop()
    return cells


def _header(rows: Iterable[Sequence[Any]], names: Names) -> tuple[int, int, bool]:
    """How many inputs the header names, its position, and whether the row below fits it.

    It is the last row above the numbers that names the most inputs. Those above it are titles.
    """
    count = position = width = 0
    for number, row in enumerate(map(_stripped, itertools.islice(rows, _MOST_TITLE_ROWS))):
        if any(map(is_number, row)):
            if count:
                return count, position, len(row) <= width
        elif (found := names.count(row)) >= max(count, 1):
            count, position, width = found, number, len(row)
    return count, position, False


def _cells(rows: Iterable[Sequence[Any]], names: Names, separator: str = "") -> Cells:
    table = [*map(_stripped, rows)]
    count, position, _ = _header(table, names)
    if not count:
        if not (first := next((row for row in table if row), None)):
            raise ValueError("it is empty")
        raise ValueError(
            f"no row is a header that names an input; the first is {first!r:.200}. The problem's "
            f"inputs are {', '.join(names.known[:20])}. Name them in one row, without units"
        )
    for number, row in enumerate(table[:position], 1):
        if len(row) > 1 and names.input(row[0]) and is_number(row[1]):
            raise ValueError(f"row {number} sets {row[0]!r} above the header. Make that a column")
    header = table[position]
    body = {number: row for number, row in enumerate(table[position + 1 :], position + 2) if row}
    for number, row in body.items():
        if len(row) > len(header):
            hint = ". With decimal commas, separate the columns by semicolons" * (separator == ",")
            raise ValueError(f"row {number} has more cells than the header{hint}")
        row += [""] * (len(header) - len(row))
    columns = [[row[i] for row in body.values()] for i in range(len(header))]
    return Cells(header, columns, np.array([*body]), separator)


def from_text(file: Path, names: Names) -> Cells:
    encodings = ["utf_8", "utf_16", "cp1252"]  # what spreadsheets save
    found = charset_normalizer.from_path(file, cp_isolation=encodings, threshold=1).best()
    if found is None:
        raise ValueError("it is not text in UTF-8, UTF-16 or Windows-1252")
    # NumPy saves a header as a comment. An empty last row shows that no quotation is left open.
    text = re.sub(r"\A(?:#+ .*\n)+", lambda x: re.sub(r"(?m)^#+ ", "", x[0]), str(found)) + "\n\n"

    def rows(separator: str) -> Any:
        lines = io.StringIO(text, newline="")
        return csv.reader(lines, delimiter=separator, skipinitialspace=True)

    def fit(separator: str) -> tuple[int, ...]:
        count, _, fits = _header(rows(separator), names)
        # Spaces also split a title into words, so they serve only where nothing else does.
        return fits, count > 0, separator != " ", count

    with contextlib.suppress(csv.Error):
        table = [*rows(separator := max(_SEPARATORS, key=fit))]
        if not table[-1]:
            cells = _cells(table, names, separator)
            return cells if len(cells.header) > 1 else cells._replace(separator="")
    raise ValueError("a quotation mark is not closed")


def _sheets(file: Path) -> dict[str, list[list[Any]]]:
    """A cell with an error, or a formula that was never computed, must not pass for empty."""
    if file.suffix.lower() == ".xls":
        frames = pd.read_excel(file, None, header=None, dtype=object, keep_default_na=False)
        return {name: x.where(x.notna(), "#ERROR").values.tolist() for name, x in frames.items()}
    values, formulas = (openpyxl.load_workbook(file, data_only=x) for x in (True, False))

    def content(cell: Any, written: Any) -> Any:
        return written.value if cell.value is None and cell.data_type == "n" else cell.value

    return {
        sheet.title: [[*map(content, a, b)] for a, b in zip(sheet.rows, other.rows, strict=True)]
        for sheet, other in zip(values.worksheets, formulas.worksheets, strict=True)
    }


def from_workbook(file: Path, names: Names, sheet: str | None) -> Cells:
    with _reading("a workbook"), ignoring():
        sheets = _sheets(file)
    if sheet is None:
        sheet, *others = [x for x in sheets if _header(sheets[x], names)[0]] or [*sheets][:1]
        if others:
            raise ValueError(
                f"the sheets {sheet!r} and {others[0]!r} both name inputs. Choose one, with "
                "--sheet or sheet="
            )
    if sheet not in sheets:
        raise ValueError(f"there is no sheet {sheet!r}, only {', '.join(map(repr, sheets))}")
    return _cells(sheets[sheet], names)


def from_parquet(file: Path, names: Names) -> Cells:
    with _reading("Parquet"):
        frame = pd.read_parquet(file)
        index = [name for name in frame.index.names if name]
        frame = frame.reset_index(drop=not index)
    names.add_labels([str(name) for name in index if not names.input(name)])
    columns = [
        column.to_numpy() if column.dtype.kind in "biuf" and not column.hasnans else [*column]
        for _, column in frame.items()
    ]
    return Cells([*map(str, frame.columns)], columns, np.arange(len(frame)) + 1)


def from_arrays(file: Path, names: Names) -> xr.Dataset:
    format, engine = ("Zarr", "zarr") if file.is_dir() else ("NetCDF", "netcdf4")
    with _reading(format), ignoring():
        dataset = xr.open_dataset(file, engine=engine, chunks="auto", decode_timedelta=False)
    new = {name: names.input(name) or str(name) for name in dataset.variables}
    names.check([*new.values()])
    text = {name: dataset[name].astype(str) for name in new if names.is_label(str(name))}
    return dataset.assign(text).rename({old: name for old, name in new.items() if old != name})
