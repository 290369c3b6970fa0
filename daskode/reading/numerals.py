"""The numbers in a table's cells, with either decimal mark."""

from __future__ import annotations

import numbers
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

_NUMBER = re.compile(r"[+\-−]?(([0-9]+[.,]?[0-9]*|[.,][0-9]+)(e[+\-−]?[0-9]+)?|inf(inity)?)", re.I)
_QUANTITY = re.compile(
    r"[<>~$€£+\-− ]*[0-9][0-9.,]*(e[+\-]?[0-9]+)? ?([^0-9:/\-][^0-9]{0,10}[0-9]?)?", re.I
)
_WHOLE = re.compile(r"[+-]?[0-9]{1,18}")
_THOUSANDS = re.compile(r"[+\-−]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_TRUTH = {"true": True, "false": False}


def is_number(cell: object) -> bool:
    if isinstance(cell, str):
        return bool(_NUMBER.fullmatch(cell))
    return isinstance(cell, numbers.Number) and not isinstance(cell, bool) and cell == cell


def is_quantity(cell: object) -> bool:
    """A number, with or without a unit."""
    return is_number(cell) or isinstance(cell, str) and bool(_QUANTITY.fullmatch(cell))


def decimal_mark(cells: Iterable[object], separator: str) -> str:
    """That of the first number which cannot be read in two ways."""
    doubtful = ""
    for cell in cells:
        if isinstance(cell, str) and ("," in cell or "." in cell) and is_number(cell):
            mark = "," if "," in cell else "."
            # Where commas are the decimal mark, tables are saved with semicolons.
            usual = {";": ",", ",": "."}.get(separator, "." if mark == "." else "")
            if mark == usual or not _THOUSANDS.fullmatch(cell):
                return mark
            doubtful = doubtful or cell
    if doubtful:
        raise ValueError(
            f"{doubtful!r} could have a decimal mark or a separator of thousands. If it is a "
            "decimal mark, give it as --decimal or decimal=. If not, save the numbers without it"
        )
    return "."


def as_numbers(cells: Sequence[Any], mark: str) -> np.ndarray | int:
    """A column's values, or else the position of the first cell that has none."""
    if all(isinstance(cell, bool) or str(cell).lower() in _TRUTH for cell in cells) and cells:
        return np.array([_TRUTH[str(cell).lower()] for cell in cells])
    values, other = [], "." if mark == "," else ","
    for position, cell in enumerate(cells):
        if not is_number(cell) or isinstance(cell, str) and other in cell:
            return position
        if isinstance(cell, str):
            whole = _WHOLE.fullmatch(cell)
            cell = int(cell) if whole else float(cell.replace(",", ".").replace("−", "-"))
        values.append(cell if isinstance(cell, numbers.Complex) else float(cell))  # or a Decimal
    return np.array(values)
