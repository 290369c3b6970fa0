"""The ``daskode`` command."""

from __future__ import annotations

import json
import sys
from typing import Any

import click

from ..inspection import StoreStatus
from ..runtime import registry
from ..version import __version__
from . import demo, flags, run
from .reporting import UNFINISHED, explained
from .scheduler import connect, scheduler_option


@click.group(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(__version__, prog_name="daskode")
def main() -> None:
    """Solve huge ensembles of differential equations. To see it work, try `daskode demo`."""


main.add_command(demo.demo)
main.add_command(run.run)


@main.command()
@click.argument("store")
@flags.storage_options
@click.option("--json", "as_json", is_flag=True, help="Print it as JSON.")
@explained()
def status(store: str, storage_options: dict[str, Any], as_json: bool) -> None:
    """Tell how far the run in STORE has got.

    The exit code is 0 if it is finished, and 4 if not.
    """
    found = StoreStatus(store, storage_options)
    public = {name: x for name, x in vars(found).items() if not name.startswith("_")}
    click.echo(json.dumps(public) if as_json else repr(found))
    sys.exit(0 if found.finished else UNFINISHED)


@main.command()
@click.option("--check", is_flag=True, help="Have each solve a problem with known answers.")
@scheduler_option
@explained()
def devices(check: bool, scheduler: str | None) -> None:
    """List the devices that can solve, and what to install for others.

    The exit code is 1 if a device of this machine fails its check, or its driver is broken.
    """
    with connect(scheduler) as client:
        if client:
            for worker, found in registry.devices(client, check=check).items():
                click.echo(f"{worker}: {', '.join(found)}")
            return
    click.echo(repr(registry.devices(check=check)))
    if check and not registry.faults():
        click.echo("All have passed their check.")
    sys.exit(1 if registry.faults() else 0)
