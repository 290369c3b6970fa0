"""Checks of arguments that several parts of the interface share."""

from __future__ import annotations

import difflib
import inspect
import math
import numbers
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np


def real_array(values: Any, name: str, *, allow_complex: bool = False) -> np.ndarray:
    """A new array of finite float64, or complex128 where allowed."""
    try:
        array = np.array(values)
        if array.dtype.kind not in "biufO" + "c" * allow_complex:
            raise TypeError
        array = array.astype(complex if array.dtype.kind == "c" else float)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must hold real numbers, not {values!r:.80}") from None
    if np.ma.is_masked(values):
        raise ValueError(f"{name} must be finite, but has masked values")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, but holds {array[~np.isfinite(array)].flat[0]}")
    return array


def whole_number(name: str, value: Any) -> int:
    check_positive(name, value)
    if value != int(value):
        raise ValueError(f"{name} must be a whole number, not {value}")
    return int(value)


def check_positive(name: str, value: Any, infinite: bool = False) -> None:
    if not isinstance(value, numbers.Real) or isinstance(value, bool):
        raise TypeError(f"{name} must be one number, not {value!r:.60}")
    if not 0 < value or (value == math.inf and not infinite):  # type: ignore[operator]
        raise ValueError(f"{name} must be positive{'' if infinite else ' and finite'}, not {value}")


def suggestion(name: object, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of the known names, or else lists them."""
    known = list(dict.fromkeys(known))
    text = str(name).strip().lower()
    # A name may be right but for its letter case, or lack the object that holds it.
    near = [k for k in known if text in (k.lower(), k.lower().rpartition(".")[2])]
    near += [k for k in known if k.lower() == f"{text}_init"]
    near += difflib.get_close_matches(str(name), known, n=1)
    if near:
        return f"Did you mean {near[0]!r}?"
    return f"The choices are {', '.join(known[:20])}{', ...' * (len(known) > 20)}."


def repeated(names: Iterable[Any]) -> list[Any]:
    """The names that occur more than once."""
    return [name for name, count in Counter(names).items() if count > 1]


def taken(name: object) -> ValueError:
    return ValueError(f"the name {name!r} is already taken in the result; use another")


def signature_of(function: Any) -> inspect.Signature:
    try:
        return inspect.signature(function)
    except ValueError:  # compiled code may have none
        return inspect.signature(lambda *args: None)
