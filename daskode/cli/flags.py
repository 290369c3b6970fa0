"""Turn the text of flags into the arguments of ``solve``."""

from __future__ import annotations

import contextlib
import json
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import click
import numpy as np

from ..problem.reductions import Histogram

MOST_VALUES = 10**9  # of one range, which is held in memory


def option(*names: str, read: Callable[[Any], Any], **settings: Any) -> Any:
    """A flag whose text, if it is given, goes through ``read``."""

    def callback(context: click.Context, parameter: click.Parameter, text: Any) -> Any:
        try:
            return None if text in (None, ()) else read(text)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return click.option(*names, callback=callback, **settings)


def once(read: Callable[[str], Any]) -> Callable[[Sequence[str]], Any]:
    """For a flag that one might expect to add up when it is repeated."""

    def read_one(texts: Sequence[str]) -> Any:
        if len(texts) > 1:
            raise ValueError("it may be given only once")
        return read(texts[0])

    return read_one


def number(text: str) -> int | float:
    for kind in (int, float):
        with contextlib.suppress(ValueError):
            return kind(text)
    raise ValueError(f"{text!r} is not a number")


def values(text: str) -> np.ndarray:
    if re.search(r",0[0-9]", text):
        raise ValueError(f"{text!r} seems to have a decimal comma. Write a point")
    if ":" not in text:
        return np.array([*map(number, text.split(","))])
    parts = text.removesuffix(":log").split(":")
    if len(parts) != 3:
        raise ValueError(f"{text!r} is neither START:STOP:COUNT nor a list such as 1,2,5")
    start, stop, count = map(number, parts)
    if not math.isfinite(float(parts[1]) - float(parts[0])):
        raise ValueError(f"the ends of {text!r} must be finite, and so must their distance")
    if not 1 <= count <= MOST_VALUES or count != int(count):
        raise ValueError(
            f"{text!r} must end in a count of values, from 1 to {MOST_VALUES:,}, and not in a step"
        )
    if text.endswith(":log") and not start * stop > 0:
        raise ValueError(f"the ends of {text!r} must not be zero, or differ in sign")
    return (np.geomspace if text.endswith(":log") else np.linspace)(start, stop, int(count))


def names(texts: Sequence[str]) -> list[str]:
    """Split at commas, but not within a name such as m[0, 1]."""
    parts = [part.strip() for text in texts for part in re.split(r",(?![^\[]*\])", text)]
    return [part for part in parts if part]


def mapping(read: Callable[[str], Any]) -> Callable[[Sequence[str]], dict[str, Any]]:
    def read_all(texts: Sequence[str]) -> dict[str, Any]:
        found = {}
        for text in texts:
            name, equals, value = (part.strip() for part in text.partition("="))
            if not equals or not name:
                raise ValueError(f"{text!r} must have the form NAME=VALUE")
            if name in found:
                raise ValueError(f"{name!r} is given twice")
            found[name] = read(value)
        return found

    return read_all


def one_or_each(texts: Sequence[str]) -> Any:
    """One value for all, or several of the form NAME=VALUE."""

    def read(text: str) -> Any:
        return text if text == "auto" else number(text)

    parts = names(texts)
    if any("=" in part for part in parts):
        return mapping(read)(parts)
    return read(parts[0]) if len(parts) == 1 else [*map(read, parts)]


def reduction(text: str) -> tuple[Any, ...]:
    if len(parts := names([text])) < 2:
        raise ValueError(f"{text!r} must have the form VARIABLE,HOW or VARIABLE,HOW,DIMENSIONS")
    variable, how, *dims = parts
    return variable, Histogram(values(how)) if ":" in how else how, *[dims] * bool(dims)


def _setting(text: str) -> Any:
    return json.loads(text) if text in ("true", "false") or text.startswith("{") else text


storage_options = option(
    "--storage-options",
    read=mapping(_setting),
    multiple=True,
    metavar="NAME=VALUE",
    help="For fsspec, with a URL. Other users can see a command, so keep keys in the environment.",
)
