"""Each feature through each interface, for one member, a thousand and a million."""

import itertools
import pickle
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..measure import clock
from ..report import number, paragraphs, table
from .features import FEATURES
from .models import MODELS

LONGEST = 25  # Seconds of one call. A row that would take longer is left out.


def _flags(options):
    for name, value in options.items():
        flag = "--" + name.replace("_", "-")
        if name == "reduce":
            for key, (variable, how, *dims) in value.items():
                yield from (flag, f"{key}={','.join([variable, how, *itertools.chain(*dims)])}")
        elif name == "t_eval":
            yield from (flag, f"{value[0]}:{value[-1]}:{len(value)}")
        else:
            yield from (flag, ",".join(value) if isinstance(value, list) else str(value))


def _calls(call, model, members, client, folder):
    import daskode as dk

    options, values = call.options, model.values(members)
    # A solver's members lie along a dimension of another name.
    across = {"reduce": {"across": ("y", "mean", ["member"])}}
    across = across if "across" in options.get("reduce", ()) else {}
    solver = dk.Solver(call.problem, [model.swept], **options | across)
    stores = (f"{folder}/{i}.zarr" for i in itertools.count())
    calls = {
        "`Solver`": lambda: solver(**{model.swept: values}),
        "Eager": lambda: call.solve(model, members),
        "Lazy": lambda: call.solve(model, members, chunks="auto").compute(),
        "Stored": lambda: call.solve(model, members, store=next(stores)),
        "`submit`": lambda: client.submit(call.solve, model, members, pure=False).result(),
    }
    if "loss" not in options:  # The command has no gradients.
        Path(folder, "model.py.pickle").write_bytes(pickle.dumps(call.problem))
        (script := Path(folder, "model.py")).write_text(
            "import pickle\nproblem = pickle.load(open(__file__ + '.pickle', 'rb'))"
        )
        grid = f"{model.swept}={values[0]}:{values[-1]}:{members}"
        command = [sys.executable, "-m", "daskode", "run", script, "--grid", grid, *_flags(options)]
        calls["Command"] = lambda: subprocess.run(
            [*command, "--store", next(stores)], check=True, capture_output=True
        )
    return calls


def _row(call, model, members, client):
    """Milliseconds of each interface, with its kernels compiled."""
    with tempfile.TemporaryDirectory() as folder:
        few = _calls(call, model, min(members, 64), client, folder)
        for name in few.keys() - {"Command"}:
            few[name]()
        more = _calls(call, model, min(members, 2000), client, folder)["`Solver`"]
        if members > 2000 and clock(more) * members / 2000 > LONGEST:
            return {}
    with tempfile.TemporaryDirectory() as folder:
        times = {}
        for name, run in _calls(call, model, members, client, folder).items():
            seconds = clock(run)
            times[name] = np.median([seconds, clock(run), clock(run)]) if seconds < 0.1 else seconds
        return {name: number(seconds * 1e3) for name, seconds in times.items()}


@dataclass(frozen=True)
class Interfaces:
    """The features take turns among the models, but a million members are of the cheapest."""

    title: str
    gpu = False

    def run(self, name, config):
        from distributed import Client

        parts = ["Times are in ms, for the ensemble. The command's include starting Python."]
        settings = {"n_workers": 1, "threads_per_worker": 1, "dashboard_address": None}
        with Client(set_as_default=False, memory_limit=None, **settings) as client:
            for members in (1, 1000, 10**6)[: 3 - config.quick]:
                models = itertools.cycle(MODELS[:1] if members > 1000 else MODELS[::-1])
                rows = []
                for feature, make in FEATURES.items():
                    # The forms that are not traced are for small ensembles of cheap models.
                    choices = MODELS if "form" in feature else models
                    model, call = next((x, call) for x in choices if (call := make(x)))
                    if times := _row(call, model, members, client):
                        rows.append({"Feature": feature, "Model": model.name} | times)
                parts += [f"#### {members:,} member{'s' * (members > 1)}", table(rows)]
        return paragraphs(*parts)
