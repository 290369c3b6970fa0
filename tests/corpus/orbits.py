"""Celestial mechanics and spacecraft attitude."""

import itertools
from dataclasses import dataclass, field
from functools import partial
from math import cos, hypot, sin, sqrt

import numba
import numpy as np
from numpy import linalg as LA
from numpy.linalg import norm

from .case import Case, set_attribute, set_item, swept

MU_EARTH = 398600.4418  # km^3 / s^2
R_EARTH = 6378.137
J2 = 1.08263e-3


def two_body(t, state, mu):
    r, v = state[:3], state[3:]
    return np.concatenate((v, -mu * r / np.linalg.norm(r) ** 3))


def oblateness(r):
    x, y, z = r
    d = norm(r)
    factor = 1.5 * J2 * MU_EARTH * R_EARTH**2 / d**5
    s = 5 * (z / d) ** 2
    return factor * np.array([x * (s - 1), y * (s - 1), z * (s - 3)])


def point_mass(r):
    return -MU_EARTH * r / r.dot(r) ** 1.5


def cowell(forces, t, u):
    return np.hstack([u[3:], sum(force(u[:3]) for force in forces)])


def restricted_three_body(s, t, mu=0.01215):
    x, y, vx, vy = s
    r1 = hypot(x + mu, y)
    r2 = sqrt((x - 1 + mu) ** 2 + y**2)
    ax = 2 * vy + x - (1 - mu) * (x + mu) / r1**3 - mu * (x - 1 + mu) / r2**3
    ay = -2 * vx + y - (1 - mu) * y / r1**3 - mu * y / r2**3
    return vx, vy, ax, ay


masses = np.array([1.0, 1e-3, 3e-4])


def planets(t, w):
    n = len(masses)
    pos = w[: 2 * n].reshape((n, 2))
    acc = np.zeros((n, 2))
    for i, j in itertools.combinations(range(n), 2):
        d = pos[j] - pos[i]
        pull = d / LA.norm(d) ** 3
        acc[i] += masses[j] * pull
        acc[j, :] -= masses[i] * pull
    return np.append(w[2 * n :], acc)


def star_cluster(t, w, mass, softening):
    pos, vel = (half.reshape(-1, 3) for half in np.split(w, 2))
    separation = pos[None, :, :] - pos[:, None, :]
    r2 = np.sum(separation**2, axis=-1) + softening**2
    weight = mass / r2**1.5
    np.fill_diagonal(weight, 0.0)
    return np.r_[vel.ravel(), np.einsum("ij,ijk->ik", weight, separation).ravel()]


@dataclass
class Spacecraft:
    """A rigid body whose rates are damped by saturating wheels."""

    gain: float
    max_torque: float = 0.15
    inertia: np.ndarray = field(
        default_factory=lambda: np.array([[4.0, 0.2, 0.0], [0.2, 6.0, -0.3], [0.0, -0.3, 7.5]])
    )

    def attitude(self, t, x):
        q, omega = x[0:4], x[4:7]
        q = q / norm(q)
        torque = (-self.gain * omega).clip(-self.max_torque, self.max_torque)
        xdot = np.empty(7)
        xdot[0] = -0.5 * np.dot(q[1:], omega)
        xdot[1:4] = 0.5 * (q[0] * omega + np.cross(q[1:], omega))
        xdot[4:] = np.linalg.solve(self.inertia, torque - np.cross(omega, self.inertia @ omega))
        return xdot


spacecraft = Spacecraft(gain=0.6)


def orbit_raising(t, y, burn):
    """A finite tangential burn, in polar coordinates and canonical units."""
    r, theta, vr, vt, mass = y
    coasting = not (burn["start"] < t < burn["start"] + burn["length"])
    thrust = 0.0 if coasting else burn["thrust"]
    heading = np.arctan2(vr, vt)
    return [
        vr,
        vt / r,
        vt**2 / r - 1 / r**2 + thrust / mass * sin(heading),
        -vr * vt / r + thrust / mass * cos(heading),
        -thrust / 0.4,
    ]


@numba.njit
def halo_gradient(R, z, flattening):
    denominator = 0.04 + R * R + (z / flattening) ** 2
    return R / denominator, z / flattening**2 / denominator


@numba.njit
def galactic_orbit(t, w, Lz, flattening):
    """A star in the meridional plane of a logarithmic potential."""
    gR, gz = halo_gradient(w[0], w[1], flattening)
    return w[2], w[3], Lz**2 / w[0] ** 3 - gR, -gz


def planar_kepler(t, u):
    """Position and velocity as points of the complex plane."""
    z, v = u
    return [v, -z / abs(z) ** 3]


CASES = [
    Case(
        "two_body",
        two_body,
        (0, 9000),
        [7000.0, 0, 300.0, 0, 7.2, 2.5],
        (MU_EARTH,),
        input="y_init[4]",
        values=(7.0, 7.8, 8.4),
    ),
    Case(
        "oblate_earth",
        partial(cowell, [point_mass, oblateness]),
        (0, 12000),
        [6900.0, 0, 0, 0, 4.8, 5.9],
        input="J2",
        values=(0.0, 5e-3, 2e-2),
        apply=set_item(globals(), "J2"),
    ),
    Case(
        "restricted_three_body",
        restricted_three_body,
        (0, 12),
        {"x": 0.49, "y": 0.87, "vx": 0.0, "vy": 0.0},
        tfirst=False,
        input="mu",
        values=(0.005, 0.02, 0.03),
    ),
    Case(
        "planets",
        planets,
        (0, 12),
        [0, 0, 1, 0, 0, -1.9, 0, -0.001, 0, 1, 0.72, 0],
        input="masses[1]",
        values=(1e-4, 1e-2, 4e-2),
        apply=set_item(masses, 1),
    ),
    Case(
        "star_cluster",
        star_cluster,
        (0, 4),
        [1, 0, 0.1, -1, 0.2, 0, 0, 1.2, -0.3, 0.1, -0.9, 0.4]
        + [0, 0.5, 0.1, 0.1, -0.4, 0, -0.5, 0, 0.1, 0.4, 0.1, -0.2],
        {"mass": np.array([0.4, 0.3, 0.2, 0.1]), "softening": 0.3},
        input="softening",
        values=(0.2, 0.5, 0.9),
    ),
    Case(
        "detumbling",
        spacecraft.attitude,
        (0, 30),
        [1, 0, 0, 0, 0.5, -0.3, 0.4],
        input="self.gain",
        values=(0.1, 0.4, 1.5),
        apply=set_attribute(spacecraft, "gain"),
    ),
    Case(
        "orbit_raising",
        orbit_raising,
        (0, 14),
        {"r": 1, "theta": 0, "vr": 0, "vt": 1, "mass": 1},
        {"burn": {"start": 3.0, "length": 0.2, "thrust": 0.4}},
        input="burn.start",
        values=(0.7, 5.1, 9.0),
        breaks=swept(3.0, lambda start: (start, start + 0.2)),
    ),
    Case(
        "galactic_orbit",
        galactic_orbit,
        (0, 12),
        [1.0, 0.1, 0.1, 0.25],
        (0.8, 0.9),
        input="flattening",
        values=(0.7, 0.8, 1.0),
    ),
    Case(
        "kepler_backward",
        planar_kepler,
        (10, 0),
        {"z": 1 + 0j, "v": 0.1 + 1.1j},
        input="z_init",
        values=(0.8, 0.95, 1.2),
    ),
]
