"""The same function object goes to SciPy and to daskode."""

import functools

import numpy as np
import pytest

import daskode as dk

from .corpus import CASES, reference


@functools.cache
def expected(name):
    case = next(case for case in CASES if case.name == name)
    times = np.linspace(*case.t_span, 7)
    return times, np.array([reference(case, times, value) for value in case.values])


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_agrees_with_scipy(case, device):
    times, truth = expected(case.name)
    problem = dk.ODEProblem(case.fun, case.t_span, case.y0, case.params, tfirst=case.tfirst)
    sweep = dk.grid(**{case.input: case.values})
    ds = dk.solve(
        problem, sweep, t_eval=times, rtol=1e-10, method="tsit5", form="kernel", device=device
    )
    found = np.stack([ds[name] for name in case.y0], -1) if isinstance(case.y0, dict) else ds.y
    scale = np.abs(truth).max(axis=(0, 1))
    np.testing.assert_array_less(np.abs(found - truth) / np.where(scale > 0, scale, 1), 2e-6)
