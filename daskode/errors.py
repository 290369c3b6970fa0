"""The exceptions and the warning that daskode raises."""

import contextlib
import re
import sys
import warnings
from collections.abc import Iterator
from typing import Any

_NOT_THE_USER = ("daskode", "contextlib", "functools")


class ModelError(Exception):
    """A model cannot be run in the form asked for."""


class DeviceError(Exception):
    """A device is missing, or unfit for the solve."""


class SolveWarning(UserWarning):
    """Members failed, or a solve could not be done quite as asked."""


class StoreError(OSError):
    """A store cannot be read or written. Once that is put right, the same call resumes."""


def warn(message: str) -> None:
    """A `SolveWarning` at the user's line, as Python shows a text only once for each line."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _NOT_THE_USER:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, SolveWarning, stacklevel=level)


@contextlib.contextmanager
def ignoring(message: str = "", category: type[Warning] = Warning) -> Iterator[None]:
    """Hide a library's warnings that begin with ``message``.

    ``catch_warnings`` puts back the filters that it found, which may have been another thread's.
    This takes out only its own.
    """
    own = ("ignore", re.compile(message), category, None, 0)
    found: Any = warnings.filters
    found.insert(0, own)
    try:
        yield
    finally:
        now: Any = warnings.filters  # a library may have made a copy meanwhile
        for filters in [found] if now is found else [found, now]:
            with contextlib.suppress(ValueError):
                filters.remove(own)
