"""Twelve models, from 1 to 200 states, written as their users would write them for SciPy."""

import numpy as np

from ..models import Model

_random = np.random.default_rng(11)


def budworm(t, y, growth=0.5):
    """D. Ludwig, D. D. Jones and C. S. Holling (1978), with a seasonal capacity."""
    capacity = 10 + 3 * np.sin(0.5 * t)
    return [growth * y[0] * (1 - y[0] / capacity) - y[0] ** 2 / (1 + y[0] ** 2)]


def pendulum(t, state, drive=0.9):
    angle, speed = state
    return [speed, drive * np.cos(2 / 3 * t) - 0.5 * speed - np.sin(angle)]


def hindmarsh_rose(t, state, current=2.0):
    """J. L. Hindmarsh and R. M. Rose (1984)."""
    x, y, z = state
    return [y - x**3 + 3 * x**2 - z + current, 1 - 5 * x**2 - y, 0.006 * (4 * (x + 1.6) - z)]


def oregonator(t, y, s=77.27):
    """R. J. Field and R. M. Noyes (1974)."""
    return [
        s * (y[1] + y[0] * (1 - 8.375e-6 * y[0] - y[1])),
        (y[2] - (1 + y[0]) * y[1]) / s,
        0.161 * (y[0] - y[2]),
    ]


def seir(t, state, contact=0.4):
    s, e, i, r = state
    infected = contact * (1 + 0.2 * np.cos(2 * np.pi * t / 365)) * s * i / (s + e + i + r)
    return [r / 300 - infected, infected - e / 5, e / 5 - i / 7, i / 7 - r / 300]


def double_pendulum(t, state, g=9.81):
    a, b, u, v = state
    gap, inertia = a - b, 2 - np.cos(a - b) ** 2
    first = -(v**2) * np.sin(gap) - 2 * g * np.sin(a)
    second = u**2 * np.sin(gap) - g * np.sin(b)
    return [
        u,
        v,
        (first - second * np.cos(gap)) / inertia,
        (2 * second - first * np.cos(gap)) / inertia,
    ]


def repressilator(t, y, alpha=200.0):
    """M. B. Elowitz and S. Leibler (2000)."""
    messengers = [0.2 + alpha / (1 + y[3 + (i + 2) % 3] ** 2.1) - y[i] for i in range(3)]
    return messengers + [5 * (y[i] - y[3 + i]) for i in range(3)]


def glycolysis(t, s, influx=2.5):
    """P. Ruoff, M. K. Christensen, J. Wolf and R. Heinrich (2003)."""
    v1 = 100 * s[0] * s[5] / (1 + (s[5] / 0.52) ** 4)
    v2, v3 = 6 * s[1] * (1 - s[4]), 16 * s[2] * (4 - s[5])
    v4, v6, leak = 100 * s[3] * s[4], 12 * s[1] * s[4], 13 * (s[3] - s[6])
    return [
        influx - v1,
        2 * v1 - v2 - v6,
        v2 - v3,
        v3 - v4 - leak,
        v2 - v4 - v6,
        2 * v3 - 2 * v1 - 1.28 * s[5],
        0.1 * leak - 1.8 * s[6],
    ]


_FREQUENCIES = _random.normal(1, 0.5, 20)


def kuramoto(t, phase, coupling=1.0):
    """Y. Kuramoto (1975): each oscillator pulls on all others."""
    pull = np.sin(phase[None, :] - phase[:, None]).sum(axis=1)
    return (_FREQUENCIES + (pull * coupling / len(phase)).T).T


def fput(t, state, beta=0.7):
    """E. Fermi, J. Pasta, S. Ulam and M. Tsingou (1955), with fixed ends."""
    x, v = state[:32], state[32:]
    stretch = np.concatenate([x[:1], x[1:] - x[:-1], -x[-1:]])
    force = stretch + stretch * stretch * stretch * beta
    return np.concatenate([v, force[1:] - force[:-1]])


_WEIGHTS = _random.normal(0, 0.1, (100, 100))


def rate_network(t, x, gain=1.2):
    """H. Sompolinsky, A. Crisanti and H. J. Sommers (1988)."""
    return _WEIGHTS @ np.tanh(x) * gain - x


def brusselator(t, state, b=3.0):
    """With diffusion on 100 cells, as in E. Hairer and G. Wanner (1996)."""
    u, v = state[:100], state[100:]

    def spread(x, edge):
        padded = np.concatenate([np.full_like(x[:1], edge), x, np.full_like(x[:1], edge)])
        return 204.02 * (padded[:-2] - 2 * x + padded[2:])

    made = u**2 * v
    return np.concatenate([1 + made - u * b - u + spread(u, 1), u * b - made + spread(v, 3)])


_CELLS = np.arange(1, 101) / 101
_MODE = np.sin(np.pi * np.arange(1, 33) / 33)
_SUGARS = [1.19, 0.19, 0.05, 0.12, 0.08, 2.5, 0.08]

MODELS = [
    Model("budworm", budworm, [1.0], 60, (0.3, 0.7)),
    Model("pendulum", pendulum, [0.2, 0.0], 30, (0.5, 1.0)),
    Model("hindmarsh-rose", hindmarsh_rose, [-1.0, -4.0, 1.5], 100, (1.5, 2.5)),
    Model("oregonator", oregonator, [1.0, 2.0, 3.0], 360, (60, 90), probes=16, stiff=True),
    Model("seir", seir, [0.999, 0.0, 0.001, 0.0], 730, (0.2, 0.6), floor=1e-3),
    Model("double-pendulum", double_pendulum, [1.0, 0.5, 0.0, 0.0], 5, (9, 11)),
    Model("repressilator", repressilator, [1.0, 2, 3, 2, 1, 3], 40, (100, 300)),
    Model("glycolysis", glycolysis, _SUGARS, 5, (2.2, 2.8), floor=0.1),
    Model("kuramoto", kuramoto, _random.uniform(0, 6, 20).tolist(), 20, (0.2, 2), probes=16),
    Model("fput", fput, [*(3 * _MODE).tolist(), *[0.0] * 32], 50, (0.3, 1), probes=16),
    Model("rate-network", rate_network, _random.normal(size=100).tolist(), 20, (0.8, 1.4), 1, 8),
    Model(
        "brusselator",
        brusselator,
        [*(1 + np.sin(2 * np.pi * _CELLS)).tolist(), *[3.0] * 100],
        10,
        (2.5, 3.5),
        probes=8,
        stiff=True,
    ),
]
