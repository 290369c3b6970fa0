"""Sort the columns of a table into inputs and labels."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ..problem.checks import suggestion
from .names import Names
from .numerals import as_numbers, decimal_mark, is_number, is_quantity


class Cells(NamedTuple):
    """A column is a list of cells, or an array of numbers. ``rows`` count as in the file."""

    header: Sequence[Any]
    columns: Sequence[Any]
    rows: np.ndarray
    separator: str = ""


def is_empty(cell: Any) -> bool:
    return cell == "" if isinstance(cell, str) else pd.isna(cell) is True


def as_sweep(cells: Cells, names: Names, decimal: str | None) -> xr.Dataset:
    if not len(cells.rows):
        raise ValueError("it has no rows below its header")
    columns: list[tuple[str, Any]] = []
    inputs = []
    for position, (head, column) in enumerate(zip(cells.header, cells.columns, strict=True)):
        if name := names.input(head):
            inputs.append(name)
        elif not is_empty(head):
            # Zarr cannot mark a name with a space as a coordinate.
            name = "_".join(str(head).split())
        elif all(map(is_empty, column)):
            continue
        elif columns:
            raise ValueError(f"column {position + 1} has no name")
        columns.append((name or "member", column))  # pandas and R leave an index unnamed
    names.check([name for name, _ in columns])
    texts = (column for name, column in columns if name in inputs and isinstance(column, list))
    mark = decimal or decimal_mark(itertools.chain.from_iterable(texts), cells.separator)
    values = {
        name: _input(name, column, mark, cells.rows)
        if name in inputs
        else _label(name, column, names)
        for name, column in columns
    }
    values.setdefault("member", np.arange(len(cells.rows)))
    return xr.Dataset(coords={name: ("member", x) for name, x in values.items()})


def _input(name: str, column: Any, mark: str, rows: np.ndarray) -> np.ndarray:
    found = column if isinstance(column, np.ndarray) else as_numbers(column, mark)
    if not isinstance(found, int):
        return found
    cell, where = column[found], f"row {rows[found]}, column {name!r}"
    if is_empty(cell):
        raise ValueError(f"{where} is empty. Give it a number, or remove the row")
    if is_number(cell):
        raise ValueError(f"{where} has {cell!r}, but the table's decimal mark is {mark!r}")
    raise ValueError(f"{where} has {str(cell)!r:.60}, which is not a number")


def _label(name: str, column: Any, names: Names) -> np.ndarray:
    if name == "member" and not isinstance(found := as_numbers([*column], "."), int):
        return found
    # An input that is misspelt must not pass for a label because a few of its cells are bad.
    numbers, filled = sum(map(is_quantity, column)), sum(not is_empty(cell) for cell in column)
    if numbers and 2 * numbers >= filled and name != "member" and not names.is_label(name):
        raise ValueError(
            f"the column {name!r} has numbers, but is no input of the problem. "
            f"{suggestion(name, names.known)} To keep it as a label, name it in --label or labels="
        )
    return np.array(["" if is_empty(cell) else str(cell) for cell in column], object)
