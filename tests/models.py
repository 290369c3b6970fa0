"""Small models that several tests use."""

import numpy as np

import daskode as dk


def lorenz(t, state, sigma=10.0, rho=28.0, beta=8 / 3):
    x, y, z = state
    return [sigma * (y - x), x * (rho - z) - y, x * y - beta * z]


def decay(t, y, k=1.0):
    return -k * y


def blow_up(t, y, a=1.0):
    return a * y**2


def lorenz96(t, x, forcing=8.0):
    return (np.roll(x, -1, 0) - np.roll(x, 2, 0)) * np.roll(x, 1, 0) - x + forcing


def manufactured(t, y):
    """Nonlinear and not autonomous, with the solution below."""
    u, v = manufactured_solution(t)
    return [
        np.cos(t) + y[0] * y[1] - u * v + np.sin(y[1]) - np.sin(v),
        -0.5 * v - t * (y[0] ** 2 - u**2) - (y[1] - v),
    ]


def manufactured_solution(t):
    return np.array([1 + np.sin(t), np.exp(-t / 2)])


LORENZ = dk.ODEProblem(lorenz, (0, 1), {"x": 1, "y": 0, "z": 0})
DECAY = dk.ODEProblem(decay, (0, 1), {"x": 1})
BLOW_UP = dk.ODEProblem(blow_up, (0, 2), {"x": 1})
