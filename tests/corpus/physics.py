"""Oscillators, circuits, quantum systems and fluids."""

import cmath
import math
from typing import NamedTuple

import numpy as np
import scipy.linalg
from numpy import cos as c
from numpy import sin as s
from scipy import special
from scipy.special import j1 as bessel_j1

from .case import Case, set_item, swept


def lorenz(t, state, sigma=10.0, rho=28.0, beta=8 / 3):
    x, y, z = state
    return [sigma * (y - x), x * (rho - z) - y, x * y - beta * z]


F = 8.0


def lorenz96(x, t):
    N = x.shape[0]
    d = np.zeros(N)
    for i in range(N):
        d[i] = (x[(i + 1) % N] - x[i - 2]) * x[i - 1] - x[i] + F
    return d


class Arms(NamedTuple):
    m1: float = 1.0
    m2: float = 0.6
    l1: float = 1.0
    l2: float = 0.8


def double_pendulum(t, y, arms):
    m1, m2, l1, l2 = arms
    (a, b), (da, db) = y[::2], y[1::2]
    M = [[(m1 + m2) * l1, m2 * l2 * c(a - b)], [l1 * c(a - b), l2]]
    f = [-m2 * l2 * db**2 * s(a - b) - (m1 + m2) * 9.81 * s(a), l1 * da**2 * s(a - b) - 9.81 * s(b)]
    dy = np.empty_like(y)
    dy[::2] = da, db
    dy[1::2] = scipy.linalg.solve(M, f)
    return dy


# Typed into an interactive prompt, so there is no source to look up.
prompt = {}
exec(
    """
import math as M
from numpy import array

delta, omega = 0.3, 1.2

def spring(x):
    if abs(x) > 1.0:  # an end stop
        return x + x**3 + 5 * (x - M.copysign(1.0, x))
    return x + x**3

def duffing(t, u, gamma):
    return array([u[1], gamma * M.cos(omega * t) - delta * u[1] - spring(u[0])])
""",
    prompt,
)

sigma_x = np.array([[0, 1], [1, 0]], dtype=complex)
sigma_z = np.diag([1.0, -1.0])
lowering = np.array([[0, 0], [1, 0]], dtype=complex)


def ramsey(t, psi, detuning):
    """Two quarter-turn pulses with free precession between them."""
    H = 0.5 * detuning * sigma_z
    if 1 <= t < 1.1 or 6 <= t < 6.1:
        H = H + 0.5 * (np.pi / 2 / 0.1) * sigma_x
    return -1j * H @ psi


def lindblad(t, rho_flat, rabi, decay):
    rho = rho_flat.reshape(2, 2)
    H = rabi / 2 * sigma_x + 0.2 * sigma_z
    L, Ld = lowering, lowering.conj().T
    drho = -1j * (H @ rho - rho @ H)
    drho += decay * (L @ rho @ Ld - 0.5 * (Ld @ L @ rho + rho @ Ld @ L))
    return drho.ravel()


def injected_laser(t, y, injection=0.15):
    field, carriers = y[0], y[1].real
    intensity = (field * field.conjugate()).real
    return [
        0.5 * (1 + 2j) * carriers * field + injection * cmath.exp(0.3j * t),
        (0.5 - carriers - (1 + 2 * carriers) * intensity) / 5,
    ]


def cyclotron(t, y, B0):
    """A charge in a magnetic mirror."""
    r, v = y[:3], y[3:]
    B = B0 * np.array([-r[0] * r[2] / 25, -r[1] * r[2] / 25, 1 + r[2] ** 2 / 25])
    return np.concatenate([v, np.cross(v, B)])


def dressed_junction(t, y, drive, bias=0.3):
    """A Josephson junction whose critical current is dressed by a slowly swelling microwave."""
    phi, voltage = y
    amplitude = drive * (1 + 0.5 * math.tanh((t - 10) / 4))
    supercurrent = special.j0(amplitude) * math.sin(phi) + 0.2 * bessel_j1(amplitude) * math.cos(
        phi
    )
    return voltage, bias - 0.5 * voltage - supercurrent


def buck_converter(t, y, duty, period=1e-4):
    """An ideal synchronous switch feeding an LC filter and a load."""
    current, voltage = y
    cycle, phase = divmod(t, period)
    supply = 12.0 if phase < duty * period else 0.0
    load = 4.0 if cycle < 6 else 2.0
    return [(supply - voltage) / 3e-4, (current - voltage / load) / 4e-5]


def draining_tanks(h, t, valves):
    """Three tanks in cascade under Torricelli's law, the first fed by a pump that trips."""
    outflow = valves * np.sqrt(np.where(h > 0, h, 0.0))
    pump = 0.4 * (1 - 0.7 * int(t >= 12))
    return np.insert(outflow[:-1], 0, pump) - outflow


def fermi_pasta_ulam(t, y, alpha):
    q, p = np.array_split(y, 2)
    stretch = np.diff(np.pad(q, 1))
    tension = np.polyval([alpha, 1, 0], stretch)
    return np.concatenate((p, tension[1:] - tension[:-1]))


CASES = [
    Case(
        "lorenz", lorenz, (0, 3), {"x": 1, "y": 0, "z": 0}, input="rho", values=(10.0, 21.0, 35.0)
    ),
    Case(
        "lorenz96",
        lorenz96,
        (0, 1.5),
        2 + np.sin(np.arange(20.0)),
        tfirst=False,
        input="F",
        values=(2.0, 5.0, 9.0),
        apply=set_item(globals(), "F"),
    ),
    Case(
        "double_pendulum",
        double_pendulum,
        (0, 3),
        [0.6, 0, -0.3, 0],
        (Arms(),),
        input="arms.m2",
        values=(0.2, 0.9, 1.4),
    ),
    Case(
        "duffing",
        prompt["duffing"],
        (0, 20),
        {"x": 0.5, "v": 0.0},
        {"gamma": 0.9},
        input="omega",
        values=(0.7, 1.4, 2.1),
        apply=set_item(prompt, "omega"),
    ),
    Case(
        "ramsey",
        ramsey,
        (0, 8),
        [1 + 0j, 0j],
        (0.8,),
        input="detuning",
        values=(0.0, 0.5, 1.7),
        breaks=(1, 1.1, 6, 6.1),
    ),
    Case(
        "lindblad",
        lindblad,
        (0, 12),
        np.array([0, 0, 0, 1], dtype=complex),
        {"rabi": 2.0, "decay": 0.3},
        input="decay",
        values=(0.05, 0.6, 1.5),
    ),
    Case(
        "injected_laser",
        injected_laser,
        (0, 30),
        [0.6 + 0.1j, 0j],
        input="injection",
        values=(0.02, 0.08, 0.3),
    ),
    Case(
        "magnetic_mirror",
        cyclotron,
        (0, 20),
        [1, 0, 0, 0, -1, 0.6],
        (1.0,),
        input="y_init[5]",
        values=(0.2, 0.4, 0.9),
    ),
    Case(
        "dressed_junction",
        dressed_junction,
        (0, 30),
        {"phi": 0.0, "voltage": 0.0},
        {"drive": 1.0},
        input="drive",
        values=(0.4, 1.5, 2.4),
    ),
    Case(
        "buck_converter",
        buck_converter,
        (0, 1.05e-3),
        {"current": 0.0, "voltage": 0.0},
        {"duty": 0.4},
        input="duty",
        values=(0.05, 0.55, 0.9),
        breaks=swept(0.4, lambda duty: (1e-4 * (n + d) for n in range(11) for d in (0, duty))),
    ),
    Case(
        "draining_tanks",
        draining_tanks,
        (0, 30),
        [1.0, 0.5, 0.2],
        (np.array([0.3, 0.35, 0.4]),),
        tfirst=False,
        input="valves[0]",
        values=(0.15, 0.25, 0.5),
        breaks=(12,),
    ),
    Case(
        "fermi_pasta_ulam",
        fermi_pasta_ulam,
        (0, 30),
        np.r_[np.sin(np.pi * np.arange(1, 9) / 9), np.zeros(8)],
        (0.25,),
        input="alpha",
        values=(0.0, 0.15, 0.5),
    ),
]
