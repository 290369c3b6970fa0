"""Compartment models of infection. Time is in days unless stated."""

import math
from dataclasses import dataclass

import numpy as np
from scipy import stats
from scipy.special import expit

from .case import Case, set_attribute, set_item, swept


def sir(y, t, N, beta, gamma):
    S, I, R = y  # noqa: E741
    dSdt = -beta * S * I / N
    dIdt = beta * S * I / N - gamma * I
    dRdt = gamma * I
    return dSdt, dIdt, dRdt


R0 = 2.8
INCUBATION = 5.2
INFECTIOUS = 6.0
LOCKDOWN_DAY = 35.0
REOPENING_DAY = 80.0


def reproduction_number(t):
    if t < LOCKDOWN_DAY:
        return R0
    elif t < REOPENING_DAY:
        return 0.3 * R0
    else:
        return 0.65 * R0


def seir_lockdown(t, y):
    new_cases = reproduction_number(t) / INFECTIOUS * y[0] * y[2]
    return [
        -new_cases,
        new_cases - y[1] / INCUBATION,
        y[1] / INCUBATION - y[2] / INFECTIOUS,
        y[2] / INFECTIOUS,
    ]


# One fitted transmission rate a day, with less contact at weekends.
beta_daily = np.array([0.5 - 0.008 * day - 0.12 * (day % 7 >= 5) for day in range(31)])


def sir_daily(y, t, beta, gamma):
    s, i, r = y
    b = beta[int(t)]
    return [-b * s * i, b * s * i - gamma * i, gamma * i]


N_AGES = 30
ages = 3.0 * np.arange(N_AGES) + 1.5
age_share = np.exp(-ages / 70) / np.exp(-ages / 70).sum()
contacts = 6.0 + 30.0 * np.exp(-np.abs(ages[:, None] - ages[None, :]) / 8)
shielding_prevalence = np.linspace(0.25, 0.02, N_AGES)


def age_structured(t, y, q, gamma=0.2):
    """Each age group cuts its contacts once its own prevalence passes a threshold."""
    S = y[:N_AGES]
    I = y[N_AGES:]  # noqa: E741
    force = q * contacts @ (age_share * I)
    dS = np.zeros(N_AGES)
    for a in range(N_AGES):
        caution = 1.0
        if I[a] > shielding_prevalence[a]:
            caution = 1 / (1 + 100 * (I[a] - shielding_prevalence[a]) ** 2)
        dS[a] = -caution * force[a] * S[a]
    return np.concatenate([dS, -dS - gamma * I])


class SIRS:
    def __init__(self, beta, gamma, waning):
        self.beta = beta
        self.gamma = gamma
        self.waning = waning

    def transmission(self, t):
        return self.beta

    def derivatives(self, t, state):
        s, i, r = state
        infection = self.transmission(t) * s * i
        return np.array(
            [
                self.waning * r - infection,
                infection - self.gamma * i,
                self.gamma * i - self.waning * r,
            ]
        )


class SeasonalSIRS(SIRS):
    PERIOD = 365.0

    def __init__(self, *args, amplitude):
        super().__init__(*args)
        self.amplitude = amplitude

    @property
    def omega(self):
        return 2 * math.pi / self.PERIOD

    def transmission(self, t):
        return super().transmission(t) * (1 + self.amplitude * math.cos(self.omega * t))


influenza = SeasonalSIRS(0.3, 0.15, 1 / 120, amplitude=0.2)


@dataclass(frozen=True)
class Campaign:
    beta: float = 0.32
    gamma: float = 0.14
    start: float = 20.0
    duration: float = 14.0
    rate: float = 0.03


def vaccination(t, y, p):
    S, I, R, V = y  # noqa: E741
    N = sum(y)
    nu = p.rate if t >= p.start and t < p.start + p.duration else 0
    return [-p.beta * S * I / N - nu * S, p.beta * S * I / N - p.gamma * I, p.gamma * I, nu * S]


def hospital_capacity(y, t, par):
    """Patients who find no bed die faster, and contact falls as the wards fill."""
    S, I, H, D = y  # noqa: E741
    treated = min(H, par["beds"])
    untreated = max(0, H - par["beds"])
    beta = par["beta"] * (1 - 0.4 * expit((H - par["beds"]) / 50))
    deaths = par["mu"]["treated"] * treated + par["mu"]["untreated"] * untreated
    incidence = beta * S * I / par["N"]
    return [
        -incidence,
        incidence - par["gamma"] * I,
        0.04 * par["gamma"] * I - 0.1 * treated - deaths,
        deaths,
    ]


travel = np.array([[0, 0.02, 0.005], [0.01, 0, 0.01], [0.002, 0.03, 0]])
city_beta = np.array([0.45, 0.3, 0.35])


def three_cities(t, y):
    X = y.reshape(3, 3)  # compartment, city
    S, I, R = X  # noqa: E741
    N = X.sum(axis=0)
    infection = city_beta * S * I / N
    dX = np.vstack([-infection, infection - I / 7, I / 7])
    dX += np.dot(X, travel) - X * travel.sum(axis=1)
    return dX.flatten()


def gradual_distancing(t, y, midpoint=25.0, spread=6.0):
    """People take up distancing at normally distributed times."""
    s, i = y
    beta = 0.4 - 0.28 * stats.norm.cdf(t, loc=midpoint, scale=spread)
    return [-beta * s * i, (beta * s - 0.15) * i]


CASES = [
    Case(
        "sir",
        sir,
        (0, 160),
        {"S": 999, "I": 1, "R": 0},
        (1000, 0.3, 0.1),
        tfirst=False,
        input="beta",
        values=(0.2, 0.35, 0.5),
    ),
    Case(
        "seir_lockdown",
        seir_lockdown,
        (0, 150),
        [0.999, 0.001, 0, 0],
        input="LOCKDOWN_DAY",
        values=(20.0, 31.5, 48.0),
        apply=set_item(globals(), "LOCKDOWN_DAY"),
        breaks=swept(LOCKDOWN_DAY, lambda day: (day, REOPENING_DAY)),
    ),
    Case(
        "sir_daily",
        sir_daily,
        (0, 30),
        [0.99, 0.01, 0.0],
        (beta_daily, 0.15),
        tfirst=False,
        input="beta[2]",
        values=(0.1, 0.7, 1.2),
        breaks=tuple(range(1, 30)),
    ),
    Case(
        "age_structured",
        age_structured,
        (0, 25),
        [0.99] * N_AGES + [0.01] * N_AGES,
        {"q": 0.035},
        input="q",
        values=(0.025, 0.03, 0.04),
    ),
    Case(
        "seasonal_sirs",
        influenza.derivatives,
        (0, 730),
        {"s": 0.6, "i": 0.02, "r": 0.38},
        input="self.amplitude",
        values=(0.0, 0.1, 0.3),
        apply=set_attribute(influenza, "amplitude"),
    ),
    Case(
        "vaccination",
        vaccination,
        (0, 120),
        {"S": 99_950, "I": 50, "R": 0, "V": 0},
        (Campaign(),),
        input="p.start",
        values=(5.0, 17.25, 40.0),
        breaks=swept(Campaign.start, lambda start: (start, start + Campaign.duration)),
    ),
    Case(
        "hospital_capacity",
        hospital_capacity,
        (0, 140),
        [99_900, 100, 0, 0],
        (
            {
                "N": 1e5,
                "beta": 0.35,
                "gamma": 0.14,
                "beds": 300,
                "mu": {"treated": 0.01, "untreated": 0.08},
            },
        ),
        tfirst=False,
        input="par.beds",
        values=(150.0, 400.0, 900.0),
    ),
    Case(
        "three_cities",
        three_cities,
        (0, 100),
        [5000, 2000, 800, 10, 0, 0, 0, 0, 0],
        input="city_beta[1]",
        values=(0.15, 0.4, 0.6),
        apply=set_item(city_beta, 1),
    ),
    Case(
        "gradual_distancing",
        gradual_distancing,
        (0, 90),
        {"s": 0.999, "i": 0.001},
        input="midpoint",
        values=(12.0, 20.0, 32.0),
    ),
]
