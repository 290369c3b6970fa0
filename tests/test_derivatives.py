"""Derivatives of the IR, against differences and at the points where they could be NaN."""

import numpy as np
import pytest

from daskode import ir
from daskode.ir import interpreter
from daskode.ir.derivative import dependence, gradients
from daskode.ir.operations import LIBRARY

from .test_random_programs import POINTS, program
from .test_tracing import define, trace


def jacobian(function, tables, points):
    y = ir.params(function.sizes)[1]
    rows = gradients(function.graph(), {x: {i: ir.const(1, ir.F64)} for i, x in enumerate(y)})
    assert [set(row) for row in rows] == dependence(function.graph(), y)
    entries = [row.get(j, ir.const(0, ir.F64)) for row in rows for j in range(len(y))]
    return values(ir.Function.of(function.sizes, entries), tables, points)


def values(function, tables, points):
    found = interpreter.call(function, [points[:1], points[1:], []], {"tables": tables})
    return np.array(np.broadcast_arrays(*found, points[0])[:-1])


def assert_matches_differences(function, tables, points):
    steps = 1e-6 * np.eye(4)[1:, :, None]
    slopes = [
        values(function, tables, points + s) - values(function, tables, points - s) for s in steps
    ]
    expected = np.stack(slopes, 1).reshape(-1, points.shape[1]) / 2e-6
    np.testing.assert_allclose(jacobian(function, tables, points), expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("op", sorted(LIBRARY | {"sqrt"}))
def test_each_function(op):
    _, (a, b, _), _ = ir.params([1, 3, 0])
    args = (a, b) if op in ("pow", "atan2", "hypot") else (a + 1 if op == "acosh" else a,)
    points = np.random.default_rng(0).uniform(0.05, 0.95, (4, 50))
    assert_matches_differences(ir.Function.of([1, 3, 0], [ir.apply(op, *args)]), [], points)


@pytest.mark.parametrize("seed", range(20))
def test_random_programs(seed):
    assert_matches_differences(*trace(program(seed)), POINTS)


@pytest.mark.parametrize(
    ("expression", "a", "slope"),
    [
        ("np.sqrt(a) + 3 * a", 0, 3),
        ("(np.sqrt(a) if a > 0 else 0) + 3 * a", -1, 3),
        ("np.where(a > 0, np.log(a), 2 * a)", 0, 2),
        ("np.hypot(a, a) + a**0.3 + a**b", 0, 1),
        ("np.linalg.norm([a, a]) * a + a", 0, 1),
        ("1 / (1 + np.exp(1000 * a)) + a", 1, 1),
        ("1 / (1 + np.exp(1000 * a)) + a", 0.708, 1),
    ],
)
def test_no_nan_from_a_branch_not_taken_or_an_infinite_slope(expression, a, slope):
    found = jacobian(*trace(define(expression)), np.array([[0.0], [a], [1], [1]]))
    assert found[0] == slope and np.isfinite(found).all()
