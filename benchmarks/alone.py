"""daskode against itself: the order of members, and the costs around the kernel."""

import functools
import os
import re
import statistics
import subprocess
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from . import models, ours
from .harness import gaps, noting
from .measure import Case, clock, fresh, medians, python
from .report import bullets, number, paragraphs, table, verdict


@dataclass(frozen=True)
class Shuffle:
    title: str
    model: models.Model
    members: int
    target: float
    gpu = False

    def run(self, name, config):
        case = Case(self.model, device=config.device)
        ladder = ours.ladder(case, "tsit5")
        values = self.model.values(self.members // (8 if config.quick else 1))
        orders = {"sorted": values, "shuffled": np.random.default_rng(0).permutation(values)}
        binds = {"`dk.solve`": ladder.bind, "Kernel": ladder.bind_kernel}
        calls = {(b, o): binds[b](1e-6, orders[o]) for b in binds for o in orders}
        times = medians(calls, config.repeats)
        rows = []
        for bind in binds:
            ratio = times[bind, "shuffled"] / times[bind, "sorted"]
            rows.append(
                {"Call": bind}
                | {f"{o.title()} µs": number(times[bind, o] / len(values) * 1e6) for o in orders}
                | {"Ratio": f"{number(ratio)}×"}
                | {"Target": verdict(f"within {self.target}×", ratio <= self.target)}
            )
        first = number(ours.first_call(case, "tsit5"))
        return f"{len(values):,} members, tsit5, tol 1e-6. First call {first} s.\n\n{table(rows)}"


@dataclass(frozen=True)
class Watch:
    """What `method="auto"` costs where no member is stiff."""

    title: str
    members: dict[models.Model, int]
    target: float
    gpu = False

    def run(self, name, config):
        rows = []
        for model, members in self.members.items():
            case, values = Case(model, device=config.device), model.values(members)
            calls = {m: ours.ladder(case, m).bind(1e-6, values) for m in ("auto", "tsit5")}
            times = medians(calls, 3 * config.repeats)
            ratio = times["auto"] / times["tsit5"]
            rows.append(
                {"Model": model.name}
                | {f"{method} µs": number(t / members * 1e6) for method, t in times.items()}
                | {"Ratio": f"{number(ratio)}×"}
                | {"Target": verdict(f"within {self.target}×", ratio <= self.target)}
            )
        return f"Through `dk.solve`, at tol 1e-6.\n\n{table(rows)}"


@dataclass(frozen=True)
class CompilerReport:
    """What NVRTC makes of the paper's Lorenz kernels. This needs no GPU."""

    title: str
    gpu = False

    def run(self, name, config):
        import daskode_cuda
        import nvidia

        import daskode as dk
        from daskode.codegen import c
        from daskode.integrate import build_kernel

        def tool(name, flag, path):
            found = [x for root in nvidia.__path__ for x in Path(root).glob(f"*/bin/{name}")]
            return subprocess.check_output([found[0] if found else name, flag, path], text=True)

        rows = []
        for label, options in {"fixed": {"dt": 0.001}, "adaptive": {}}.items():
            problem = ours.problem_of(models.LORENZ)
            solver = dk.Solver(problem, ["rho"], method="tsit5", dtype="float32", **options)
            source, _ = c.render(build_kernel(solver._job.recipe, 1), daskode_cuda.DIALECT)
            with tempfile.NamedTemporaryFile() as file:
                Path(file.name).write_bytes(daskode_cuda.compile_source(source, 90))
                usage = tool("cuobjdump", "--dump-resource-usage", file.name)
                listing = tool("nvdisasm", "--print-code", file.name)
            loop, stack = _step_loop(listing), int(re.search(r"STACK:(\d+)", usage)[1])
            local, doubles = len(_LOCAL.findall(listing)), len(_DOUBLE.findall(listing))
            rows.append(
                {
                    "Steps": label,
                    "Registers": re.search(r"REG:(\d+)", usage)[1],
                    "Stack bytes": str(stack),
                    "Instructions a step": str(len(loop)),
                    "Of them FFMA, FMUL, FADD": str(sum(bool(_FLOAT.search(x)) for x in loop)),
                    "Instructions anywhere": f"{local} on local memory, {doubles} in float64",
                    "Target": verdict("none", not (stack or local or doubles)),
                }
            )
        return f"Tsit5 in float32, compiled for sm_90.\n\n{table(rows)}"


_FLOAT = re.compile(r"\b(FFMA|FMUL|FADD)\b")
_LOCAL = re.compile(r"\b(LDL|STL)\b")
_DOUBLE = re.compile(r"\b(DFMA|DMUL|DADD|DSETP|F64)\b")


def _step_loop(listing):
    """The instructions of the shortest loop that has a step's worth of arithmetic."""
    code, labels, loops = [], {}, []
    for line in listing.splitlines():
        if label := re.match(r"(\.L_\w+):", line):
            labels[label[1]] = len(code)
        elif re.match(r"\s*/\*[0-9a-f]{4}\*/", line):
            code.append(line)
            if (target := re.search(r"BRA.*\((\.L_\w+)\)", line)) and target[1] in labels:
                loops.append(code[labels[target[1]] :])
    return min((x for x in loops if sum("FFMA" in line for line in x) > 60), key=len)


# Label: model, method, and the seconds allowed to compile and to load from the disk cache.
FIRST_SOLVES = {
    "Lorenz": (models.LORENZ, "auto", 0.5, 0.1),
    "POLLU, rodas5p": (models.POLLU, "rodas5p", 2, None),
    "Lorenz-96, 100 states": (models.lorenz96_model(100), "auto", 5, None),
    "Lorenz-96, 200 states": (models.lorenz96_model(200), "auto", None, None),
}


def _solve(model, members, **options):
    import daskode as dk

    values = model.values(members)
    return lambda: dk.solve(ours.problem_of(model), dk.grid(**{model.swept: values}), **options)


def first_solve(device, label):
    # What a first solve would import is kept apart, also where daskode defers it.
    import llvmlite.binding  # noqa: F401
    import xarray

    xarray.Dataset({"y": ("x", [0.0])}, {"x": [0.0]})
    model, method, *_ = FIRST_SOLVES[label]
    return clock(_solve(model, 100, method=method, device=device))


def warm_calls(device):
    import daskode as dk

    # A span of no length takes no step, so it leaves the overhead alone.
    problems = [ours.problem_of(replace(models.LORENZ, t_end=end)) for end in (1, 0)]
    solvers = [dk.Solver(problem, ["rho"], device=device) for problem in problems]
    calls = {solver: functools.partial(solver, rho=np.array([21.0])) for solver in solvers}
    solve = medians({"solve": _solve(models.LORENZ, 100, device=device)}, 101)["solve"]
    return solve, *medians(calls, 1001).values()


def many_models(count):
    """The MB in use after a tenth of that many different models, and after all."""
    import psutil

    import daskode as dk

    used = []
    for i in range(1, count + 1):
        dk.solve(dk.ODEProblem(lambda t, y, i=i: -y * (1 + i / count), (0, 1), [1]), dt=0.5)
        used.append(psutil.Process().memory_info().rss / 1e6)
    return used[count // 10], used[-1]


def two_threads(repeats):
    options = {"method": "tsit5", "dt": 0.001, "device": "cpu"}
    times = medians(
        {n: _solve(models.LORENZ, 2**16, threads=n, **options) for n in (1, 2)}, repeats
    )
    return times[1] / times[2]


@dataclass(frozen=True)
class Overheads:
    title: str
    gpu = False

    def run(self, name, config):
        rows, notes = [], []

        def add(label, value, unit, bound):
            target = verdict(f"{bound} {unit}", value <= bound) if bound else ""
            rows.append({"Cost": label, "Measured": f"{number(value)} {unit}", "Target": target})

        with tempfile.TemporaryDirectory() as cache:
            with noting(notes, "daskode"):
                source = (
                    "from time import perf_counter as t; s = t(); import daskode; print(t() - s)"
                )
                seconds = statistics.median(python(source, cache) for _ in range(3))
                add("`import daskode`", seconds, "s", 0.5)
            for label, (*_, cold, cached) in FIRST_SOLVES.items():
                with noting(notes, "daskode"):
                    for kind, bound in ("First solve", cold), ("From the disk cache", cached):
                        seconds = fresh(first_solve, config.device, label, cache=cache)
                        add(f"{kind}: {label}", seconds, "s", bound)
            with noting(notes, "daskode"):
                solve, solver, overhead = fresh(warm_calls, config.device, cache=cache)
                add("Warm `dk.solve`, 100 Lorenz members", solve * 1e3, "ms", 5)
                add("Warm `dk.Solver` call, one Lorenz member", solver * 1e6, "µs", None)
                add("Its overhead: the same with no step", overhead * 1e6, "µs", 50)
            with noting(notes, "daskode"):
                count = 100 if config.quick else 1000
                early, late = fresh(many_models, count, cache=cache)
                add(f"Memory after {count // 10} different models", early, "MB", None)
                add(f"Memory after {count:,}", late, "MB", None)
            if len(config.cores or range(os.cpu_count())) < 2:
                notes.append("Two threads skipped: there is one core")
                gaps.add("two threads")
            else:
                with noting(notes, "daskode"):
                    gain = fresh(two_threads, config.repeats, cache=cache, cores=config.cores)
                    row = {"Cost": "Two CPU threads against one", "Measured": f"{number(gain)}×"}
                    rows.append(row | {"Target": verdict("1.8×", gain >= 1.8)})
        return paragraphs(table(rows), bullets(notes))
