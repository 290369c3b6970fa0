"""``daskode run``."""

from __future__ import annotations

import sys
import time
from typing import Any

import click

from ..inspection import StoreStatus
from ..problem.build import Builder
from ..problem.ode import ODEProblem
from ..problem.sweeps import grid as make_grid
from ..reading import read_sweep
from ..solving import solve
from . import flags
from .flags import mapping, names, number, once, option
from .model_file import blaming, load, locate
from .reporting import MEMBERS_FAILED, explained
from .scheduler import connect, scheduler_option


def _as_read(sweep: Any, problem: ODEProblem) -> str:
    is_input = Builder(problem).binding.find
    inputs = [name for name in sweep.variables if is_input(name)]
    labels = [name for name in sweep.variables if name not in (*inputs, "member")]
    return f"Inputs read: {inputs}. Labels: {labels or 'none'}"


@click.command()
@click.argument("model")
@click.option("--store", required=True, help="The Zarr store to write: a path or a URL.")
@option(
    "--sweep",
    read=once(str),
    multiple=True,
    metavar="FILE",
    help="Inputs in CSV, TSV, Excel, Parquet, NetCDF or Zarr.",
)
@option("--grid", read=mapping(flags.values), multiple=True, metavar="NAME=VALUES", help="An axis.")
@option("--label", read=names, multiple=True, help="A column of --sweep that is no input.")
@click.option("--sheet", help="The sheet of a workbook to read.")
@click.option("--decimal", type=click.Choice([".", ","]), help="Where --sweep leaves it in doubt.")
@option(
    "--t-eval",
    read=once(flags.values),
    multiple=True,
    metavar="VALUES",
    help="Output times. Default: the end.",
)
@click.option("--method", help="Such as tsit5, vern9 or rodas5p. Default: auto.")
@click.option("--rtol", type=float, help="The relative tolerance. Default: 1e-6.")
@option("--atol", read=flags.one_or_each, multiple=True, help="A number, or STATE=NUMBER.")
@click.option("--dt", type=float, help="A fixed step, which an SDE needs.")
@click.option("--first-step", type=float, help="The size of the first attempt.")
@click.option("--max-step", type=float, help="A bound on the size of a step.")
@option("--max-steps", read=number, metavar="COUNT", help="For each member. Default: 1e6.")
@click.option("--dtype", type=click.Choice(["float64", "float32"]), help="Default: float64.")
@click.option("--device", help="cpu, cuda, hip, metal or opencl, with any :INDEX. Default: auto.")
@click.option("--form", help="kernel, numba, array or python. Default: auto.")
@option("--save", read=names, multiple=True, help="The variables to keep; '' for none.")
@option(
    "--reduce",
    read=mapping(flags.reduction),
    multiple=True,
    metavar="NAME=VARIABLE,HOW[,DIMS]",
    help="Over time, or across the members along DIMS. For a histogram, HOW is START:STOP:EDGES.",
)
@option("--sensitivities", read=names, multiple=True, help="Inputs to differentiate by.")
@option("--paths", read=number, metavar="COUNT", help="Replicates of an SDE.")
@click.option("--seed", type=int, help="Of an SDE's noise.")
@click.option("--common-noise", is_flag=True, help="Give all points of the sweep the same noise.")
@click.option("--threads", type=int, help="The most CPU threads. Default: all.")
@option("--chunks", read=flags.one_or_each, multiple=True, help="Members a chunk, or DIM=COUNT.")
@scheduler_option
@flags.storage_options
@click.option("--overwrite", is_flag=True, help="Replace a daskode store that is there.")
@click.option("--progress/--no-progress", default=True, help="A bar, or plain lines in a log.")
@explained()
def run(model: str, sweep: str | None, scheduler: str | None, **options: Any) -> None:
    """Solve the problem in MODEL for a sweep, into a store. A rerun resumes.

    MODEL is a Python file that defines `problem`, or else FILE.py:NAME. VALUES are
    START:STOP:COUNT, START:STOP:COUNT:log, or a list such as 1,2,5. Give --grid once for each axis.

    \b
      daskode run model.py --grid rho=0:50:1000 --t-eval 0:10:101 --store out.zarr
      daskode run model.py --sweep patients.csv --reduce peak=blood,max --store out.zarr

    \b
    Exit codes:
      0    all members were solved
      1    the store or the cluster failed; run it again
      2    a mistake in the command, the model or the sweep
      3    finished, but some members failed
      130  interrupted
    """
    began = time.monotonic()
    file, name = locate(model)
    axes, labels = options.pop("grid") or {}, options.pop("label") or ()
    reading = {"labels": labels, "sheet": options.pop("sheet"), "decimal": options.pop("decimal")}
    if not sweep and any(reading.values()):
        raise ValueError("--label, --sheet and --decimal need --sweep")
    options = {key: value for key, value in options.items() if value is not None}
    with blaming(str(file)):
        problem = load(file, name)
        members = read_sweep(sweep, problem, **reading) if sweep else make_grid()
        for twice in axes.keys() & {*members.variables, *members.dims}:
            raise ValueError(f"{twice!r} is in both --grid and --sweep")
        if sweep:
            click.echo(_as_read(members, problem), err=True)
        with connect(scheduler) as client:
            if client and not client.nthreads():
                click.echo("Waiting for a worker", err=True)
                client.wait_for_workers(1)
            solve(problem, members.assign_coords(axes), client=client, **options)
    status = StoreStatus(options["store"], options.get("storage_options"))
    click.echo(f"{status!r}\nTook {time.monotonic() - began:,.1f} s")
    sys.exit(MEMBERS_FAILED if status.failures else 0)
