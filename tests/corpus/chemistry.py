"""Reaction kinetics and reactors."""

import math as m

import numpy as np
import scipy.sparse as sp
import sympy
from numpy import exp
from scipy.constants import R as GAS_CONSTANT

from .case import Case, set_attribute, set_item, swept

k = [1.2, 0.4, 0.25]


def consecutive(C, t):
    """A <-> B -> C"""
    r1 = k[0] * C[0] - k[1] * C[1]
    r2 = k[2] * C[1]
    return [-r1, r1 - r2, r2]


def symbolic_brusselator():
    t, x, y, a, b = sympy.symbols("t x y a b")
    feed = a * (1 + sympy.sin(t / 2) / 10)
    rates = [feed + x**2 * y - (b + 1) * x, b * x - x**2 * y]
    return sympy.lambdify((t, (x, y), a, b), rates, modules="numpy", cse=True)


def symbolic_surface_rates():
    """Langmuir-Hinshelwood kinetics with a dissociating reactant, as a column vector."""
    A, B, kr = sympy.symbols("A B kr")
    rate = kr * A * sympy.sqrt(B) / (1 + 2 * A + sympy.sqrt(B)) ** 2
    return sympy.lambdify((A, B, kr), sympy.Matrix([-1, -sympy.Rational(1, 2), 1]) * rate)


surface_rates = symbolic_surface_rates()


def catalytic_oxidation(t, c, activity=3.0):
    return surface_rates(c[0], c[1], activity).ravel()


def compile_mechanism(species, reactions, constants):
    """Generate a mass-action right side from (reactants, products, constant's name) triples."""
    lines = ["def mechanism(t, y):", f"    {', '.join(species)} = y"]
    terms = dict.fromkeys(species, "0")
    for i, (reactants, products, constant) in enumerate(reactions):
        lines.append(f"    r{i} = {constant} * {' * '.join(reactants)}")
        for name in reactants:
            terms[name] += f" - r{i}"
        for name in products:
            terms[name] += f" + r{i}"
    lines.append(f"    return [{', '.join(terms.values())}]")
    namespace = dict(constants)
    exec("\n".join(lines), namespace)
    return namespace["mechanism"]


enzyme = compile_mechanism(
    ["E", "S", "ES", "P"],
    [(["E", "S"], ["ES"], "k_on"), (["ES"], ["E", "S"], "k_off"), (["ES"], ["E", "P"], "k_cat")],
    {"k_on": 2.0, "k_off": 0.5, "k_cat": 0.8},
)


class Reactor:
    """A cooled, stirred tank with one exothermic reaction; time in minutes."""

    def __init__(self, T_coolant):
        self.T_coolant = T_coolant
        self.residence = 1.0
        self.verbose = False
        self.history = []
        self._dydt = np.empty(2)

    def rate_constant(self, T):
        assert T > 0, "temperature must be in kelvin"
        return 7.2e10 * exp(-72750 / (GAS_CONSTANT * T))

    def balances(self, t, y):
        Ca, T = y
        self.rate = self.rate_constant(T) * Ca
        self.history.append((t, T))
        if self.verbose:
            print(f"t = {t:.2f} min, T = {T:.1f} K")
        out = self._dydt
        out[0] = (1.0 - Ca) / self.residence - self.rate
        out[1] = (350 - T) / self.residence + 209 * self.rate + 2.09 * (self.T_coolant - T)
        return out


reactor = Reactor(T_coolant=295.0)

# A + B -> C, C -> A + B, 2 C -> D, B + D -> E; one row a reaction.
orders = np.array([[1, 1, 0, 0, 0], [0, 0, 1, 0, 0], [0, 0, 2, 0, 0], [0, 1, 0, 1, 0]])
yields = np.array([[0, 0, 1, 0, 0], [1, 1, 0, 0, 0], [0, 0, 0, 1, 0], [0, 0, 0, 0, 1]])


def reaction_network(t, c, rate_constants):
    flux = rate_constants * np.prod(c**orders, axis=1)
    return (yields - orders).T @ flux


CELLS = 24
dz = 1 / CELLS
laplacian = sp.diags([1.0, -2.0, 1.0], [-1, 0, 1], shape=(CELLS, CELLS), format="lil")
laplacian[0, 0] = laplacian[-1, -1] = -1.0
laplacian = laplacian.tocsr() / dz**2
upwind = sp.csr_array(np.eye(CELLS) - np.eye(CELLS, k=-1)) / dz


def tubular_reactor(t, c, Pe, Da):
    dcdt = laplacian @ c / Pe - upwind @ c - Da * c**2
    dcdt[0] += 1.0 / dz
    return dcdt


def calcination(T, x, heating_rate):
    """Conversion against temperature: two overlapping steps of a thermogravimetric run."""
    steps = [(3e6, 9.0e4, 2), (8e6, 1.15e5, 3)]
    return [
        A / heating_rate * m.exp(-E / (GAS_CONSTANT * T)) * m.pow(1 - x[i], n)
        for i, (A, E, n) in enumerate(steps)
    ]


feed_start = 6.0


def feed_rate(t):
    return np.piecewise(
        float(t),
        [t < feed_start, (t >= feed_start) & (t < 16)],
        [0.0, lambda s: 0.02 * exp(0.1 * (s - feed_start)), 0.01],
    )


def fed_batch(y, t):
    X, S, V = y
    S = np.clip(S, 0, None)
    mu = 0.35 * S / (1.5 + S + S**2 / 60)
    D = feed_rate(t) / V
    return np.array([(mu - D) * X, D * (100 - S) - mu * X / 0.5, D * V])


def aggregation(t, n, kernel):
    """Smoluchowski coagulation, truncated at the largest cluster size."""
    size = len(n)
    dn = np.zeros_like(n)
    for i in range(size):
        for j in range(size - i - 1):
            rate = 0.5 * kernel * np.cbrt((i + 1) * (j + 1)) * n[i] * n[j]
            dn[i] -= rate
            dn[j] -= rate
            dn[i + j + 1] += rate
    return dn


CASES = [
    Case(
        "consecutive",
        consecutive,
        (0, 15),
        [1, 0, 0],
        tfirst=False,
        input="k[2]",
        values=(0.05, 0.6, 2.0),
        apply=set_item(k, 2),
    ),
    Case(
        "brusselator",
        symbolic_brusselator(),
        (0, 15),
        {"x": 1.0, "y": 1.0},
        (1.0, 2.5),
        input="b",
        values=(1.2, 2.0, 3.0),
    ),
    Case(
        "catalytic_oxidation",
        catalytic_oxidation,
        (0, 10),
        [1.0, 0.8, 0.0],
        input="activity",
        values=(0.5, 2.0, 6.0),
    ),
    Case(
        "enzyme",
        enzyme,
        (0, 20),
        {"E": 0.3, "S": 2.0, "ES": 0.0, "P": 0.0},
        input="k_cat",
        values=(0.2, 0.5, 1.6),
        apply=set_item(enzyme.__globals__, "k_cat"),
    ),
    Case(
        "stirred_tank",
        reactor.balances,
        (0, 6),
        {"Ca": 0.8, "T": 320.0},
        input="self.T_coolant",
        values=(280.0, 290.0, 299.0),
        apply=set_attribute(reactor, "T_coolant"),
    ),
    Case(
        "reaction_network",
        reaction_network,
        (0, 12),
        [1.0, 1.5, 0, 0, 0],
        {"rate_constants": np.array([1.0, 0.2, 0.6, 0.3])},
        input="y_init[1]",
        values=(0.4, 1.0, 3.0),
    ),
    Case(
        "tubular_reactor",
        tubular_reactor,
        (0, 2),
        np.zeros(CELLS),
        (50.0, 1.5),
        input="Da",
        values=(0.3, 2.5, 6.0),
    ),
    Case(
        "calcination",
        calcination,
        (450, 750),
        [0.0, 0.0],
        (10.0,),
        input="heating_rate",
        values=(5.0, 20.0, 40.0),
    ),
    Case(
        "fed_batch",
        fed_batch,
        (0, 20),
        {"X": 0.3, "S": 12.0, "V": 1.0},
        tfirst=False,
        input="feed_start",
        values=(2.0, 8.5, 11.0),
        apply=set_item(globals(), "feed_start"),
        breaks=swept(feed_start, lambda start: (start, 16)),
    ),
    Case(
        "aggregation",
        aggregation,
        (0, 5),
        [1.0] + [0.0] * 7,
        {"kernel": 1.0},
        input="kernel",
        values=(0.3, 1.5, 3.0),
    ),
]
