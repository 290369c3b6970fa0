"""Random programs give the same numbers in Python, in the interpreter and through each renderer."""

import random

import numpy as np
import pytest

import daskode as dk

from . import cuda_on_host, kernels
from .test_tracing import define, in_python, trace

NUMBERS = ["a", "b", "c", "t", "u", "v", "w[0]", "w[1]", "z[1]", "0.5", "-2", "3"]
TARGETS = ["u", "v", "w[0]", "w[1]", "z[1]", "w[:]"]
# Bounded and smooth enough that rounding neither grows nor flips a branch.
OPERATIONS = [
    "({} + {})", "({} - {})", "np.tanh({} * {})", "({} / (2 + np.cos({})))", "max({}, {})",
    "np.minimum({}, {})", "abs({} - {})", "math.sin({} + {})", "np.exp(-abs({}) - abs({}))",
    "np.log(1 + {}**2 + abs({}))", "(1 + abs({})) ** np.sin({})", "math.atan2({}, 1 + abs({}))",
    "math.floor(0.37 + {} + {})", "math.erf({} * {})", "DATA[int(2.9 * np.sin({} + {}))]",
    "np.sqrt(1 + {}**2 + abs({}))",
]  # fmt: skip


def expression(rng, depth):
    if depth == 0:
        return f"({rng.choice(NUMBERS)})"
    parts = expression(rng, depth - 1), expression(rng, rng.randrange(depth))
    if rng.random() < 0.15:
        return f"({parts[0]} if {condition(rng)} else {parts[1]})"
    return rng.choice(OPERATIONS).format(*parts)


def condition(rng):
    left, comparison = expression(rng, rng.randrange(2)), rng.choice(["<", "<=", ">", ">="])
    test = f"{left} {comparison} {rng.uniform(-1, 1)}"
    return rng.choice([test, test, f"not {test}", f"({test} and a > b)", f"(c < t or {test})"])


def block(rng, depth, in_loop=False):
    lines = []
    for _ in range(rng.randint(1, 3)):
        kind = rng.random() if depth else 1
        if kind < 0.4:
            heads = [f"if {condition(rng)}:", f"elif {condition(rng)}:", "else:"]
            for head in heads[:1] + rng.choice([[], heads[1:], heads[2:]]):
                lines += [head, *(f"    {line}" for line in block(rng, depth - 1, in_loop))]
        elif kind < 0.55:
            lines += [
                "for _ in range(2):",
                *(f"    {line}" for line in block(rng, depth - 1, True)),
            ]
        elif kind < 0.7:
            exits = ["return v, u, w[0], z[1]", *["break", "continue"] * in_loop]
            lines += [f"if {condition(rng)}:", f"    {rng.choice(exits)}"]
        else:
            lines.append(f"{rng.choice(TARGETS)} {rng.choice(['=', '+='])} {expression(rng, 2)}")
    return lines


def program(seed):
    rng = random.Random(seed)
    lines = ["u, v, w, z = a, 1, np.zeros(2), [0, b]", *block(rng, 3), *block(rng, 2)]
    return define("\n".join([*lines, "return u, v, w[0] + w[1], z[1]"]))


POINTS = np.random.default_rng(0).uniform(-2, 2, (4, 101))
RUNNERS = {"interpreter": lambda: kernels.run_interpreted, "cpu": lambda: kernels.run_on_cpu}
for found in dk.devices()[1:]:
    RUNNERS[f"{found.kind}:{found.index}"] = lambda found=found: kernels.runner_for(found)
if cuda_on_host.AVAILABLE:
    RUNNERS["cuda on the host"] = lambda: kernels.runner_for(cuda_on_host.CUDAOnHost())


@pytest.mark.conformance
@pytest.mark.parametrize("runner", RUNNERS)
@pytest.mark.parametrize("first_seed", range(0, 60, 10))
def test_random_programs(first_seed, runner):
    programs = [program(seed) for seed in range(first_seed, first_seed + 10)]
    traces = [trace(fun) for fun in programs]

    def build(t, *y):
        return [x for function, _ in traces for x in function.inline([[t], y, []])]

    tables = max((tables for _, tables in traces), key=len)
    found = kernels.evaluate(build, POINTS, "float64", RUNNERS[runner](), [*tables, 0])
    expected = np.concatenate([in_python(fun, POINTS) for fun in programs])
    np.testing.assert_allclose(found, expected, rtol=1e-10, atol=1e-12)
