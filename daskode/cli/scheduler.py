"""The flag that names a Dask cluster, and the client for it."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator
from typing import Any

import click

from .reporting import BROKEN, fail

scheduler_option = click.option(
    "--scheduler", metavar="ADDRESS", help="That of a Dask cluster, or its .json scheduler file."
)


@contextlib.contextmanager
def connect(scheduler: str | None) -> Iterator[Any]:
    """A client for an address or a scheduler file, or else False."""
    if scheduler is None:
        yield False
        return
    from distributed import Client

    logging.getLogger("distributed.client").setLevel(logging.CRITICAL)  # it logs tracebacks
    where = {"address": scheduler}
    if scheduler.endswith(".json"):
        open(scheduler).close()  # Dask would wait for a missing one for ever
        where = {"scheduler_file": scheduler}
    try:
        client = Client(**where, timeout=10)
    except OSError:
        fail(f"no Dask scheduler answers at {scheduler}", BROKEN)
    with client:
        yield client
