"""More events than are written out one by one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import daskode as dk


def decay(t, y, k=1.0):
    return -k * y


def level(height, **traits):
    return dk.Event(lambda t, y: y[0] - height, **traits)


def test_a_hundred_levels(device):
    heights = np.linspace(0.9, 0.2, 100)
    events = [level(x, keep=i % 3, terminal=i == 90) for i, x in enumerate(heights)]
    ds = dk.solve(dk.ODEProblem(decay, (0, 5), [1], events=events), rtol=1e-10, device=device)
    assert_array_equal([ds[f"event{i}_count"] for i in range(100)], np.arange(100) <= 90)
    kept = [i for i in range(91) if i % 3]
    assert_allclose([ds[f"event{i}_t"][0] for i in kept], -np.log(heights[kept]), rtol=1e-8)
    assert_allclose([ds[f"event{i}_y"][0, 0] for i in kept], heights[kept], rtol=1e-12)
    assert ds.status == dk.Status.EVENT and ds.event2_t[1].isnull()


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_neurons_that_each_reset_their_own_state(dtype, device):
    drive = np.linspace(1.5, 3, 15)

    def spike(i):
        def reset(t, y):
            return np.where(np.arange(15) == i, 0, y)

        return dk.Event(lambda t, y: y[i] - 1, reset, direction=1, keep=0)

    problem = dk.ODEProblem(
        lambda t, y: drive - y, (0, 4), 0 * drive, events=[*map(spike, range(15))]
    )
    ds = dk.solve(problem, dtype=dtype, device=device)
    counts, since = np.divmod(4, np.log(drive / (drive - 1)))
    assert_array_equal([ds[f"event{i}_count"] for i in range(15)], counts)
    assert_allclose(ds.y, drive * -np.expm1(-since), atol=1e-4)


@pytest.mark.parametrize("form", ["kernel", "array", "python"])
def test_doses_at_one_time_go_in_the_order_of_their_list(form):
    actions = [lambda t, y: y + 1, lambda t, y: 2 * y] * 5
    events = [dk.Event.at([0.5], action) for action in actions] + [level(10, keep=2)]
    ds = dk.solve(dk.ODEProblem(lambda t, y: 0 * y, (0, 1), [0], events=events), form=form)
    assert ds.y == 62 and ds.event10_count == 1
    assert_array_equal([ds[f"event{i}_y"][0, 0] for i in range(4)], [0, 1, 2, 3])


def test_the_derivatives_of_their_times():
    heights = np.linspace(0.9, 0.5, 8)
    problem = dk.ODEProblem(decay, (0, 1), [1], events=[*map(level, heights)])
    ds = dk.solve(problem, sensitivities=["k"], rtol=1e-10)
    assert_allclose([ds[f"event{i}_t_sens"][0, 0] for i in range(8)], np.log(heights), rtol=1e-7)
