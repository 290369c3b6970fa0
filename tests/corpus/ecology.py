"""Populations, communities and the resources they live on."""

import functools
import operator
from enum import Enum

import numpy as np
import scipy
from scipy.interpolate import interp1d

from .case import Case, set_attribute, set_cell, swept


def lotka_volterra(X, t=0, a=1.0, b=0.1, c=1.5, d=0.075):
    return np.array([a * X[0] - b * X[0] * X[1], -c * X[1] + d * X[0] * X[1]])


def competition(t, N, r, alpha):
    N[N < 0] = 0
    return r * N * (1 - alpha @ N)


class Response(Enum):
    LINEAR = 1
    SATURATING = 2
    SIGMOID = 3


def intake(prey, response, attack, handling):
    match response:
        case Response.LINEAR:
            return attack * prey
        case Response.SATURATING:
            return attack * prey / (1 + attack * handling * prey)
        case _:
            return attack * prey**2 / (1 + attack * handling * prey**2)


def rosenzweig_macarthur(t, y, K, *, response=Response.SATURATING, **foraging):
    """Where the carrying capacity is zero the habitat is lost, and the prey dwindle."""
    prey, predator = y
    eaten = intake(prey, response, **foraging) * predator
    growth = prey * (1 - prey / K) if K > 0 else -0.05 * prey
    return [growth - eaten, 0.5 * eaten - 0.25 * predator]


class Fishery:
    """A logistic stock, fished during an open season each year."""

    def __init__(self, **settings):
        self.__dict__.update(settings)

    def effort(self, t):
        time_of_year = t - np.floor(t)
        return np.where((time_of_year >= self.opens) & (time_of_year < self.closes), 2.0, 0.0)

    def __call__(self, t, y):
        stock, _landed = y
        self.catch = self.effort(t) * stock
        return [self.r * stock * (1 - stock / self.K) - self.catch, self.catch]


fishery = Fishery(r=0.9, K=1000.0, opens=0.4, closes=0.6)


def island_chain(dispersal):
    """Patches on a ring, each with an Allee threshold."""
    return lambda n, t: (
        n * (1 - n) * (n - 0.2) + dispersal * (np.roll(n, 1) + np.roll(n, -1) - 2 * n)
    )


islands = island_chain(0.05)


def forest_canopy(t, leaf, extinction):
    """Cohorts from tallest to shortest, each shaded by those above and dying back in the dark."""
    above = np.cumsum(leaf) - leaf
    light = np.exp(-extinction * (above + leaf / 2))
    balance = light - 0.25
    starving = balance < 0
    rate = 0.8 * balance
    rate[starving] *= 2.5
    return rate * leaf


months = np.linspace(0, 360, 13)
sea_temperature = interp1d(
    months, [7.0, 6.2, 6.8, 8.9, 11.7, 14.6, 16.8, 17.1, 15.4, 12.8, 10.1, 8.2, 7.0], kind="cubic"
)
mixed_layer = [80, 90, 70, 40, 25, 15, 12, 15, 25, 40, 60, 75, 80]


class Plankton:
    grazing = 0.4
    mortality = 0.05
    deep_nitrate = 6.0


def npz(t, y):
    N, P, Z = y
    depth = np.interp(t, months, mixed_layer, left=80, right=80)
    limitation = np.minimum(N / (0.5 + N), 20 / (20 + depth))
    growth = 0.3 * 1.066 ** sea_temperature(min(t, 360)) * limitation * P
    grazed = Plankton.grazing * Z * P**2 / (1 + P**2)
    return [
        -growth + 0.3 * grazed + 0.02 * (Plankton.deep_nitrate - N),
        growth - grazed - Plankton.mortality * P,
        0.5 * grazed - 0.12 * Z**2,
    ]


def per_capita(fitness):
    """Turn a function that gives fitnesses into replicator dynamics."""

    @functools.wraps(fitness)
    def dynamics(t, x, *args, **kwargs):
        f = fitness(t, x, *args, **kwargs)
        return x * (f - np.average(f, weights=x))

    return dynamics


@per_capita
def lizard_morphs(t, x, win=1.2):
    payoff = np.array([[0, -1, win], [win, 0, -1], [-1, win, 0]])
    return np.matmul(payoff, x)


def chemostat(y, t, dilution):
    """Two algae, each limited by the product of its responses to two nutrients."""
    assert len(y) == 4 and dilution >= 0
    nutrients, algae = y[:2], y[-2:]
    half_saturation = [(0.3, 1.0), (0.9, 0.25)]
    quota = [(0.4, 0.9), (0.8, 0.3)]
    mu = [
        functools.reduce(operator.mul, map(lambda s, k: s / (s + k), nutrients, ks))
        for ks in half_saturation
    ]
    supply = [
        dilution * (3.0 - nutrients[j]) - sum(quota[i][j] * mu[i] * algae[i] for i in range(2))
        for j in range(2)
    ]
    return tuple(supply) + tuple((mu - dilution * np.ones(2)) * algae)


def dryland(t, y, rain):
    """Water and plants on a periodic 4 x 4 grid, with a dry spell about the fourth year."""
    water, plants = y.reshape(2, 4, 4)

    def spread(u):
        return sum(np.roll(u, shift, axis=axis) for shift in (-1, 1) for axis in (0, 1)) - 4 * u

    drought = 0.25 * scipy.special.erfc(t - 5) * scipy.special.erfc(3 - t)
    uptake = water * plants**2
    dw = rain * (1 - 0.6 * drought) - water - uptake + 0.5 * spread(water)
    dp = uptake - 0.45 * plants + 0.02 * spread(plants)
    return np.stack((dw, dp)).reshape(-1)


CASES = [
    Case(
        "lotka_volterra",
        lotka_volterra,
        (0, 15),
        {"rabbits": 10, "foxes": 5},
        tfirst=False,
        input="foxes_init",
        values=(2.0, 8.0, 16.0),
    ),
    Case(
        "competition",
        competition,
        (0, 40),
        [0.2, 0.3, 0.1, 0.25],
        (
            np.array([1.0, 0.7, 1.4, 1.1]),
            np.array(
                [[1, 0.6, 0.4, 0.2], [0.3, 1, 0.5, 0.7], [0.8, 0.2, 1, 0.4], [0.9, 0.6, 0.5, 1]]
            ),
        ),
        input="r[2]",
        values=(0.2, 0.8, 2.5),
    ),
    Case(
        "rosenzweig_macarthur",
        rosenzweig_macarthur,
        (0, 60),
        {"prey": 1.0, "predator": 0.5},
        {"K": 2.5, "attack": 1.0, "handling": 0.8},
        input="K",
        values=(0.0, 1.5, 3.5),
    ),
    Case(
        "fishery",
        fishery,
        (0, 6),
        {"stock": 800.0, "landed": 0.0},
        input="self.closes",
        values=(0.42, 0.55, 0.85),
        apply=set_attribute(fishery, "closes"),
        breaks=swept(0.6, lambda closes: (year + s for year in range(6) for s in (0.4, closes))),
    ),
    Case(
        "island_chain",
        islands,
        (0, 30),
        [0.9, 0.8, 0.6, 0.1, 0, 0, 0, 0, 0.05, 0.3],
        tfirst=False,
        input="dispersal",
        values=(0.01, 0.1, 0.4),
        apply=set_cell(islands, "dispersal"),
    ),
    Case(
        "forest_canopy",
        forest_canopy,
        (0, 20),
        [0.05, 0.1, 0.2, 0.4, 0.5],
        (0.5,),
        input="extinction",
        values=(0.3, 0.7, 0.9),
    ),
    Case(
        "npz",
        npz,
        (0, 200),
        {"N": 5.0, "P": 0.2, "Z": 0.1},
        input="N_init",
        values=(1.0, 3.0, 8.0),
        breaks=tuple(months),
    ),
    Case(
        "lizard_morphs",
        lizard_morphs,
        (0, 30),
        [0.6, 0.3, 0.1],
        input="win",
        values=(0.9, 1.5, 2.0),
    ),
    Case(
        "chemostat",
        chemostat,
        (0, 50),
        [3.0, 3.0, 0.1, 0.2],
        (0.25,),
        tfirst=False,
        input="dilution",
        values=(0.1, 0.35, 0.5),
    ),
    Case(
        "dryland",
        dryland,
        (0, 8),
        np.concatenate([np.ones(16), 1 + 0.5 * np.sin(np.arange(16.0))]),
        {"rain": 1.3},
        input="rain",
        values=(1.1, 1.6, 2.0),
    ),
]
