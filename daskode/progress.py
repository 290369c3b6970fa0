"""A progress bar that costs nothing until the work turns out to be long."""

from __future__ import annotations

import sys
import threading
import time
from typing import Any

_DELAY = 1.0  # seconds


class Progress:
    """Call it with each count of members. ``show=None`` means: in a terminal or a notebook."""

    def __init__(self, total: int, show: bool | None, done: int = 0):
        self.total, self.done, self.bar = total, done, None
        if show is None:
            watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
            self.due = time.monotonic() + _DELAY if watched else float("inf")
        else:
            self.due = 0 if show else float("inf")
        self.lock = threading.Lock()

    def __call__(self, count: int) -> None:
        with self.lock:
            if self.bar is None and time.monotonic() > self.due:
                from tqdm.auto import tqdm

                options: Any = {"unit": " members", "unit_scale": True}
                self.bar = tqdm(total=self.total, initial=self.done, **options)
            self.done += count
            if self.bar is not None:
                self.bar.update(count)

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *error: object) -> None:
        if self.bar is not None:
            self.bar.close()
