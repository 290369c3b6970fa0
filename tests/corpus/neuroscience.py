"""Neurons, synapses and populations. Time is in ms and voltage in mV where there are units."""

from math import cosh, exp, tanh

import numpy
import numpy as np
from numba import njit
from scipy.special import erf, exprel

from .case import Case, set_attribute, set_cell, set_item, swept


class HodgkinHuxley:
    C_m = 1.0
    g_K, g_L = 36.0, 0.3
    E_Na, E_K, E_L = 50.0, -77.0, -54.387

    def __init__(self, g_Na=120.0):
        self.g_Na = g_Na

    @staticmethod
    def rates(V):
        return {
            "m": (1 / exprel(-(V + 40) / 10), 4 * np.exp(-(V + 65) / 18)),
            "h": (0.07 * np.exp(-(V + 65) / 20), 1 / (1 + np.exp(-(V + 35) / 10))),
            "n": (0.1 / exprel(-(V + 55) / 10), 0.125 * np.exp(-(V + 65) / 80)),
        }

    def I_ion(self, V, m, h, n):
        I_Na = self.g_Na * m**3 * h * (V - self.E_Na)
        I_K = self.g_K * n**4 * (V - self.E_K)
        return I_Na + I_K + self.g_L * (V - self.E_L)

    def I_inj(self, t):
        return 10 * (t > 5) - 10 * (t > 15)

    def dALLdt(self, X, t):
        V, *gates = X
        dV = (self.I_inj(t) - self.I_ion(V, *gates)) / self.C_m
        rates = self.rates(V).values()
        return [dV] + [a * (1 - x) - b * x for x, (a, b) in zip(gates, rates, strict=True)]


axon = HodgkinHuxley()

STIMULI = [(5.0, 6.0, 1.0), (40.0, 40.2, 6.0), (70.0, 85.0, 0.4)]


def stimulus(t):
    for start, stop, amplitude in STIMULI:
        if start <= t < stop:
            return amplitude
    return 0.0


def fitzhugh_nagumo(t, z, a, b, tau, current):
    v, w = z
    return [v - v**3 / 3 - w + current(t), (v + a - b * w) / tau]


def morris_lecar(y, t, p):
    V, w = y
    m_inf = lambda v: 0.5 * (1 + tanh((v - p["V1"]) / p["V2"]))  # noqa: E731
    w_inf = lambda v: 0.5 * (1 + tanh((v - p["V3"]) / p["V4"]))  # noqa: E731
    tau_w = 1 / cosh((V - p["V3"]) / (2 * p["V4"]))
    currents = (4.4 * m_inf(V) * (V - 120), 8 * w * (V + 84), 2 * (V + 60))
    return [(p["I"] - sum(currents)) / 20, p["phi"] * (w_inf(V) - w) / tau_w]


@njit
def sigmoid(x, gain, threshold):
    return 1.0 / (1.0 + np.exp(-gain * (x - threshold))) - 1.0 / (1.0 + np.exp(gain * threshold))


def wilson_cowan(t, r, drive=1.25):
    rE, rI = r
    dE = -rE + (1 - rE) * sigmoid(16 * rE - 12 * rI + drive, 1.3, 4.0)
    dI = -rI + (1 - rI) * sigmoid(15 * rE - 3 * rI, 2.0, 3.7)
    return numpy.array([dE, dI]) / 8.0


def ring_network(n, contrast):
    """Orientation tuning in a ring of threshold-linear units."""
    theta = np.linspace(-np.pi / 2, np.pi / 2, n, endpoint=False)
    W = (-1.0 + 2.5 * np.cos(2 * (theta[:, np.newaxis] - theta))) / n

    def external():
        return contrast * (0.8 + 0.2 * np.cos(2 * (theta - 0.3)))

    def rhs(t, r):
        return (-r + np.maximum(W.dot(r) + external() - 1.0, 0)) / 10.0

    return rhs, external


ring, ring_input = ring_network(12, contrast=2.0)

natural_frequency = np.linspace(0.6, 1.4, 8)
K = 0.9


def kuramoto(t, phase):
    order = np.mean(np.exp(1j * phase))
    return natural_frequency + K * np.abs(order) * np.sin(np.angle(order) - phase)


def flicker_response(t, y, w=0.25):
    """A depressing synapse driven by a brief flash at each crest of a sine wave."""
    resources, g = y
    release = 0.0
    if np.sin(w * t) > 0.99:
        release = 0.6 * resources
    return [(1 - resources) / 80 - release, release - g / 6]


def flashes(w):
    rise = np.arcsin(0.99)
    return [(2 * np.pi * k + phase) / w for k in range(10) for phase in (rise, np.pi - rise)]


def dendrite(t, V, t_on, coupling=0.8):
    """A passive cable with sealed ends and a two-ms current step into its first compartment."""
    dV = -(V + 65.0) / 15.0
    axial = coupling * np.diff(V)
    dV[:-1] += axial
    dV[1:] -= axial
    dV[0] += 12.0 * (np.heaviside(t - t_on, 1.0) - np.heaviside(t - t_on - 2.0, 1.0))
    return dV


class Decision:
    """Two pools that excite themselves and inhibit each other; time in seconds."""

    def __init__(self, coherence):
        self.coherence = coherence
        self.calls = 0
        self.last_rates = None

    def f_I(self, current):
        x = 270 * current - 108
        try:
            return x / (1 - exp(-0.154 * x))
        except (ZeroDivisionError, OverflowError):
            return 1 / 0.154

    def __call__(self, t, s):
        self.calls += 1
        rates = []
        for i, sign in enumerate((1, -1)):
            evidence = 0.0156 * (1 + sign * erf(self.coherence))
            if t < 0.2 or t > 1.2:
                evidence = 0
            rates.append(self.f_I(0.2609 * s[i] - 0.0497 * s[1 - i] + 0.3255 + evidence))
        self.last_rates = rates
        return -s / 0.1 + 0.641 * (1 - s) * np.array(rates)


decision = Decision(coherence=0.2)

CASES = [
    Case(
        "hodgkin_huxley",
        axon.dALLdt,
        (0, 20),
        {"V": -65, "m": 0.05, "h": 0.6, "n": 0.32},
        tfirst=False,
        input="self.g_Na",
        values=(90.0, 110.0, 140.0),
        apply=set_attribute(axon, "g_Na"),
        breaks=(5, 15),
    ),
    Case(
        "fitzhugh_nagumo",
        fitzhugh_nagumo,
        (0, 100),
        {"v": -1.2, "w": -0.62},
        (0.7, 0.8, 12.5, stimulus),
        input="tau",
        values=(9.0, 11.0, 16.0),
        breaks=tuple(edge for start, stop, _ in STIMULI for edge in (start, stop)),
    ),
    Case(
        "morris_lecar",
        morris_lecar,
        (0, 200),
        [-40.0, 0.05],
        ({"V1": -1.2, "V2": 18, "V3": 2, "V4": 30, "phi": 0.04, "I": 100},),
        tfirst=False,
        input="p.I",
        values=(60.0, 120.0, 160.0),
    ),
    Case(
        "wilson_cowan",
        wilson_cowan,
        (0, 100),
        {"E": 0.2, "I": 0.1},
        input="drive",
        values=(0.5, 1.5, 2.0),
    ),
    Case(
        "ring_network",
        ring,
        (0, 80),
        np.full(12, 0.1),
        input="contrast",
        values=(1.5, 3.0, 5.0),
        apply=set_cell(ring_input, "contrast"),
    ),
    Case(
        "kuramoto",
        kuramoto,
        (0, 20),
        [0.1, 1.9, 0.7, 2.8, -1.0, 0.4, 1.3, -0.5],
        input="K",
        values=(0.2, 0.6, 1.5),
        apply=set_item(globals(), "K"),
    ),
    Case(
        "flicker_response",
        flicker_response,
        (0, 100),
        {"resources": 1.0, "g": 0.0},
        input="w",
        values=(0.15, 0.3, 0.45),
        breaks=swept(0.25, flashes),
    ),
    Case(
        "dendrite",
        dendrite,
        (0, 40),
        np.full(10, -65.0),
        {"t_on": 10.0},
        input="t_on",
        values=(0.0, 13.7, 29.0),
        breaks=swept(10.0, lambda t: (t, t + 2)),
    ),
    Case(
        "decision",
        decision,
        (0, 1.6),
        [0.1, 0.1],
        input="self.coherence",
        values=(-0.4, 0.1, 0.6),
        apply=set_attribute(decision, "coherence"),
        breaks=(0.2, 1.2),
    ),
]
