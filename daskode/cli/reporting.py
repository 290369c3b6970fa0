"""What the commands print, and the codes that they exit with."""

from __future__ import annotations

import contextlib
import signal
import sys
import warnings
from collections.abc import Iterator
from typing import NoReturn

import click

from ..errors import DeviceError, ModelError

BROKEN, BAD_INPUT, MEMBERS_FAILED, UNFINISHED, INTERRUPTED = 1, 2, 3, 4, 130


def fail(message: object, code: int) -> NoReturn:
    click.echo(f"Error: {message}", err=True)
    sys.exit(code)


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Turns warnings, and errors that are no fault of daskode's, into plain messages."""
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)  # as at a time limit
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_: click.echo(f"Warning: {text}", err=True)
            yield
    except KeyboardInterrupt:
        click.echo("Interrupted. To resume a run, give the same command again.", err=True)
        sys.exit(INTERRUPTED)
    except (ValueError, TypeError, ModelError, DeviceError, FileNotFoundError) as error:
        fail(str(error).replace("overwrite=True", "--overwrite"), BAD_INPUT)
    except (OSError, RuntimeError, ImportError, MemoryError) as error:
        fail(error, BROKEN)
    finally:
        signal.signal(signal.SIGTERM, earlier)
