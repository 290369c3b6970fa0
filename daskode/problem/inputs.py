"""The inputs of a sweep, as the columns of real numbers that a kernel reads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

PYTHON_TYPES: dict[str, Any] = {"b": bool, "i": int, "u": int, "f": float, "c": complex}


class Column(NamedTuple):
    """Member ``m`` has ``values[m // repeat % len(values)]``, so a grid is never expanded."""

    values: Any
    repeat: int = 1


@dataclass(frozen=True)
class Inputs:
    """``kinds`` has NumPy's letter for each input's type. A complex one takes two columns."""

    names: tuple[str, ...]
    kinds: str

    @cached_property
    def starts(self) -> list[int]:
        """The first column of each input, and then the number of columns."""
        return [i + self.kinds[:i].count("c") for i in range(len(self.kinds) + 1)]

    @property
    def n_columns(self) -> int:
        return self.starts[-1]

    def split(self, columns: Sequence[Column]) -> list[Column]:
        """One column an input becomes columns of real numbers."""
        return [
            Column(part, repeat)
            for (values, repeat), kind in zip(columns, self.kinds, strict=True)
            for part in ([values.real, values.imag] if kind == "c" else [values])
        ]

    def join(self, columns: Sequence[Any], convert: Callable[..., Any]) -> list[Any]:
        """Each input's value, as ``convert(kind, *its columns)``."""
        ends = zip(self.kinds, self.starts, self.starts[1:], strict=False)
        return [convert(kind, *columns[start:end]) for kind, start, end in ends]


def python_number(kind: str, *parts: Any) -> Any:
    return PYTHON_TYPES[kind](*parts)
