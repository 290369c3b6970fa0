"""A progress bar that costs nothing until the work turns out to be long."""

from __future__ import annotations

import sys
import threading
import time
from typing import Any

from .errors import ignoring

_DELAY, _LOG_SECONDS = 1.0, 10.0


def _units(total: int) -> Any:
    return {"unit": " members", "unit_scale": total >= 1000}


class _Log:
    """Plain lines, which come less often as the work goes on."""

    def __init__(self, total: int, done: int):
        self.total, self.initial, self.done = total, done, done
        self.began = self.last = time.monotonic()

    def update(self, count: int) -> None:
        self.done += count
        if (now := time.monotonic()) - self.last > max(_LOG_SECONDS, (now - self.began) / 20):
            self.close()

    def close(self) -> None:
        from tqdm import tqdm

        self.last = time.monotonic()
        layout = "{percentage:.0f}%, {n_fmt} of {total_fmt}, {rate_noinv_fmt}, {remaining} left"
        numbers = self.done, self.total, self.last - self.began
        line = tqdm.format_meter(
            *numbers, initial=self.initial, bar_format=layout, **_units(self.total)
        )
        print(line, file=sys.stderr, flush=True)


class Progress:
    """Call it with each count of members. ``show=None`` means: in a terminal or a notebook."""

    def __init__(self, total: int, show: bool | None, done: int = 0):
        self.total, self.done, self.lock = total, done, threading.Lock()
        watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self.bar: Any = _Log(total, done) if show and not watched and done < total else None
        wanted = watched and (show or show is None)
        self.due = time.monotonic() + _DELAY * (not show) if wanted else float("inf")

    def __call__(self, count: int) -> None:
        with self.lock:
            if self.bar is None and time.monotonic() >= self.due:
                with ignoring("IProgress not found"):  # of a notebook without widgets
                    from tqdm.auto import tqdm

                self.bar = tqdm(total=self.total, initial=self.done, **_units(self.total))
            self.done += count
            if self.bar is not None:
                self.bar.update(count)

    def __enter__(self) -> Progress:
        self(0)
        return self

    def __exit__(self, *error: object) -> None:
        if self.bar is not None:
            self.bar.close()
