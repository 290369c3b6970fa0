"""The CPU device computes in vectors, on each kind of processor."""

import re
import subprocess
import sys

import llvmlite.binding
import numpy as np
import pytest

import daskode as dk
from daskode.codegen import llvm
from daskode.integrate import build_kernel
from daskode.runtime import cache, cpu, jit

from .models import LORENZ


def transcendental(t, y, k):
    return [
        np.exp(-y[0]) + np.log(1 + y[1] ** 2) - np.tanh(y[0]),
        np.sin(k * t) * np.cos(y[0]) - abs(y[1]) ** k,
    ]


PROBLEM = dk.ODEProblem(transcendental, (0, 3), [0.5, 0.5])


@pytest.mark.parametrize(
    ("target", "lanes", "instruction"),
    [
        (("x86_64-unknown-linux-gnu", "haswell", ""), 8, r"vfmadd231pd\s.*%ymm"),
        (("x86_64-unknown-linux-gnu", "skylake-avx512", ""), 16, r"vfmadd231pd\s.*%zmm"),
        (("aarch64-unknown-linux-gnu", "neoverse-n1", ""), 4, r"fmla\s+v\d+\.2d"),
    ],
)
def test_kernels_are_vector_code(target, lanes, instruction):
    llvmlite.binding.initialize_all_targets()
    llvmlite.binding.initialize_all_asmprinters()
    recipe = dk.Solver(PROBLEM, ["k"], t_eval=[1])._job.recipe
    text, _ = llvm.render(build_kernel(recipe, lanes), lanes)
    try:
        assembly = jit.compile_text(text, target, assembly=True).decode()
    except RuntimeError as error:
        pytest.skip(f"this build of LLVM cannot: {error}")
    assert len(re.findall(instruction, assembly)) > 50
    assert not re.search(r"\b(exp|tanh)\b", assembly)


@pytest.mark.parametrize("lanes", [2, 32])
def test_the_width_of_the_vectors_changes_no_bit(lanes, monkeypatch):
    sweep = dk.grid(k=np.linspace(1, 3, 99))
    usual = dk.solve(PROBLEM, sweep, t_eval=[1, 3])
    monkeypatch.setattr(cache, "in_memory", cache.Recent(8))
    monkeypatch.setattr(cpu, "lanes_for", lambda recipe: lanes)
    assert dk.solve(PROBLEM, sweep, t_eval=[1, 3]).equals(usual)


def test_every_core_takes_part(monkeypatch):
    threads, launch = set(), cpu._Vector.launch
    monkeypatch.setattr(cpu, "cores", lambda: 3)
    monkeypatch.setattr(
        cpu._Vector, "launch", lambda self, *a, **k: threads.add(self) or launch(self, *a, **k)
    )
    dk.solve(LORENZ, dk.grid(rho=np.linspace(0, 21, 10**5)), dt=0.001, device="cpu")
    assert len(threads) == 3


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_ctrl_c_ends_a_solve_that_would_take_days():
    script = """
import signal, daskode as dk
solver = dk.Solver(dk.ODEProblem(lambda t, y, k: -k * y, (0, 1), [1]), ["k"], dt=1e-9, device="cpu")
signal.signal(signal.SIGALRM, signal.default_int_handler)
signal.alarm(1)
solver(k=[1.0] * 10**5)
"""
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=100)
    assert run.stderr.strip().endswith(b"KeyboardInterrupt")


@pytest.mark.skipif(sys.platform != "linux", reason="reserves address space")
def test_code_and_its_constants_are_loaded_side_by_side():
    # The holes that fit a page of constants lie gigabytes from any that is large enough for code.
    script = """
import math, mmap, daskode as dk
from daskode.runtime import jit

def load(binary, load=jit.Code):
    sizes = [4096] * 30000 + [2**33] + [4096] * 1000
    spaces = [mmap.mmap(-1, size, mmap.MAP_PRIVATE, 0) for size in sizes]
    for hole in spaces[29900:30000:2]:
        hole.close()
    return load(binary)

jit.Code = load
problem = dk.ODEProblem(lambda t, y: -1.5 * y + 0 * math.erf(y[0]), (0, 1), [1])
assert abs(dk.Solver(problem, device="cpu")()["y"] - 0.22313016) < 1e-6
"""
    subprocess.run([sys.executable, "-c", script], check=True)
