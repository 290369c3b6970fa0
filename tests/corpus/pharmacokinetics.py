"""Drug absorption, distribution and effect. Time is in hours and amounts are in mg."""

import math
from collections import namedtuple
from functools import partial
from types import SimpleNamespace

import numpy as np
import scipy.special as sc
from scipy.interpolate import interp1d

from .case import Case, set_attribute, set_cell, set_item, swept


def oral_dose(y, t, theta):
    ka, CL, V = (float(p) for p in theta)
    gut, central = np.asarray(y, dtype=float)
    return [-ka * gut, ka * gut - CL / V * central]


def rapid_injection(t, y, t_dose=50.0):
    """One mg given over 36 seconds, long after the start."""
    if t_dose <= t < t_dose + 0.01:
        rate = 100.0
    else:
        rate = 0.0
    return [rate - 0.1 * y[0]]


PK = namedtuple("PK", "CL V1 Q V2 dose")


def daily_infusion(t, A, pk):
    rate = pk.dose if t % 24 < 1 else 0.0
    C1, C2 = A[0] / pk.V1, A[1] / pk.V2
    dA = np.zeros(2)
    dA[0] = rate - pk.CL * C1 - pk.Q * (C1 - C2)
    dA[1] = pk.Q * (C1 - C2)
    return dA


def nicotine_patch(y, t, hours_worn, release=0.9):
    skin, plasma = y
    on = math.fmod(t, 24) < hours_worn
    return (release * on - 0.4 * skin, 0.4 * skin - 0.35 * plasma)


def transit_chain(n, mtt, ke):
    def rhs(t, a):
        ktr = (n + 1) / mtt
        da = [-ktr * a[0]]
        for i in range(1, n + 1):
            da.append(ktr * (a[i - 1] - a[i]))
        da.append(ktr * a[n] - ke * a[-1])
        return da

    return rhs


five_transits = transit_chain(5, mtt=2.0, ke=0.15)


def gamma_absorption(t, y, n, mtt, dose):
    """A transit chain of non-integer length, whose outflow is a gamma density."""
    ktr = (n + 1) / mtt
    x = ktr * (t + 1e-3)
    inflow = dose * ktr * np.exp(sc.xlogy(n, x) - x - sc.gammaln(n + 1))
    absorbed = sc.gammainc(n + 1, x)
    return [inflow - 1.2 * y[0], 1.2 * y[0] - 0.2 * (1 + 0.5 * absorbed) * y[1]]


def elimination(C, kind, Vmax, Km):
    if kind == "linear":
        return Vmax / Km * C
    if kind == "saturable":
        return Vmax * C / (Km + C)
    raise ValueError(f"unknown elimination {kind!r}")


def ethanol(t, y, Vmax, Km, kind="linear", lag=None):
    stomach, blood = y
    if lag is not None and t < lag:
        return [0, -elimination(blood, kind, Vmax, Km)]
    return [-2.0 * stomach, 2.0 * stomach - elimination(blood, kind, Vmax, Km)]


sample_times = [0, 0.5, 1, 2, 4, 8, 12, 24, 48]
measured = [0, 4.1, 7.9, 9.6, 8.2, 5.5, 3.6, 1.1, 0.1]
concentration = interp1d(sample_times, measured, bounds_error=False, fill_value=0.0)
drug = SimpleNamespace(kin=10.0, kout=0.1, Imax=0.9, IC50=2.0, hill=1.5)


def indirect_response(R, t):
    C = float(concentration(t))
    inhibition = drug.Imax * C**drug.hill / (drug.IC50**drug.hill + C**drug.hill)
    return drug.kin * (1 - inhibition) - drug.kout * R


ORGANS = {
    "liver": {"Q": 90.0, "V": 1.8, "Kp": 12.0},
    "kidney": {"Q": 70.0, "V": 0.3, "Kp": 25.0},
    "muscle": {"Q": 45.0, "V": 30.0, "Kp": 2.0},
    "fat": {"Q": 15.0, "V": 14.0, "Kp": 8.0},
}
body = {"V_blood": 5.2, "CL_hepatic": 25.0}


def pbpk(t, y):
    """Flow-limited organs around one pool of blood."""
    names = ["blood", *ORGANS]
    C = dict(zip(names, y))  # noqa: B905
    uptake = {name: o["Q"] * (C["blood"] - C[name] / o["Kp"]) for name, o in ORGANS.items()}
    dC = {name: flux / ORGANS[name]["V"] for name, flux in uptake.items()}
    dC["blood"] = -sum(uptake.values()) / body["V_blood"]
    liver = ORGANS["liver"]
    dC["liver"] -= body.get("CL_hepatic", 0.0) * C["liver"] / liver["Kp"] / liver["V"]
    return [dC[name] for name in names]


def chemotherapy(t, y, cycles, potency):
    """Gompertz growth of a tumour under two-hour infusions; time in days."""
    C, volume = y[0], y[1]
    infusing = any(start <= t <= start + 1 / 12 for start in cycles)
    dC = 60 * infusing - 0.8 * C
    return np.append(dC, 0.03 * volume * np.log(500 / volume) - potency * C * volume)


CASES = [
    Case(
        "oral_dose",
        oral_dose,
        (0, 24),
        [100, 0],
        ((1.1, 4.0, 32.0),),
        tfirst=False,
        input="theta[1]",
        values=(2.0, 6.0, 11.0),
    ),
    Case(
        "rapid_injection",
        rapid_injection,
        (0, 60),
        {"amount": 0.0},
        input="t_dose",
        values=(7.3, 31.0, 55.5),
        breaks=swept(50.0, lambda t: (t, t + 0.01)),
    ),
    Case(
        "daily_infusion",
        daily_infusion,
        (0, 120),
        {"central": 0, "peripheral": 0},
        {"pk": PK(CL=3.5, V1=18.0, Q=5.0, V2=40.0, dose=500.0)},
        input="pk.CL",
        values=(1.5, 4.5, 8.0),
        breaks=tuple(24 * day + h for day in range(5) for h in (0, 1)),
    ),
    Case(
        "nicotine_patch",
        nicotine_patch,
        (0, 72),
        [0.0, 0.0],
        (16.0,),
        tfirst=False,
        input="hours_worn",
        values=(0.5, 9.7, 20.0),
        breaks=swept(16.0, lambda worn: (24 * day + h for day in range(3) for h in (0, worn))),
    ),
    Case(
        "transit_chain",
        five_transits,
        (0, 12),
        [100.0] + [0.0] * 6,
        input="mtt",
        values=(1.0, 3.0, 5.0),
        apply=set_cell(five_transits, "mtt"),
    ),
    Case(
        "gamma_absorption",
        gamma_absorption,
        (0, 16),
        [0, 0],
        {"n": 3.4, "mtt": 2.5, "dose": 200},
        input="n",
        values=(1.5, 5.2, 9.0),
    ),
    Case(
        "ethanol",
        partial(ethanol, Vmax=0.2, Km=0.1, kind="saturable", lag=0.25),
        (0, 6),
        {"stomach": 0.8, "blood": 0.1},
        input="Vmax",
        values=(0.1, 0.15, 0.3),
        breaks=(0.25,),
    ),
    Case(
        "indirect_response",
        indirect_response,
        (0, 72),
        [100.0],
        tfirst=False,
        input="drug.IC50",
        values=(0.5, 4.0, 12.0),
        apply=set_attribute(drug, "IC50"),
        breaks=tuple(sample_times),
    ),
    Case(
        "pbpk",
        pbpk,
        (0, 4),
        {"blood": 20.0, "liver": 0, "kidney": 0, "muscle": 0, "fat": 0},
        input="body.CL_hepatic",
        values=(5.0, 40.0, 120.0),
        apply=set_item(body, "CL_hepatic"),
    ),
    Case(
        "chemotherapy",
        chemotherapy,
        (0, 70),
        {"C": 0.0, "volume": 40.0},
        ([7, 28, 49], 0.12),
        input="volume_init",
        values=(5.0, 80.0, 300.0),
        breaks=tuple(start + d for start in (7, 28, 49) for d in (0, 1 / 12)),
    ),
]
