"""Projectiles, rockets and falling bodies, in SI units."""

import math
from abc import ABC, abstractmethod
from math import *  # noqa: F403

import numpy as np
from scipy.interpolate import CubicSpline

from .case import Case, set_attribute, set_cell, set_item, swept

g = 9.81
rho0 = 1.225


def cannonball(t, u, k, wind):
    x, y, vx, vy = u
    speed = sqrt((vx - wind) ** 2 + vy**2)  # noqa: F405
    thinning = e ** (-y / 8500)  # noqa: F405
    return vx, vy, -k * thinning * speed * (vx - wind), -g - k * thinning * speed * vy


headwind = -4.0
cannonball_in_wind = lambda t, u: cannonball(t, u, 4e-4, headwind)  # noqa: E731

MACH = np.array([0.0, 0.7, 0.9, 1.0, 1.2, 1.6, 2.2, 3.0])
CD = np.array([0.12, 0.12, 0.15, 0.38, 0.39, 0.34, 0.28, 0.24])


def rifle_bullet(s, t, mass, calibre):
    v = s[2:]
    speed = np.sqrt(np.sum(np.square(v)))
    cd = np.interp(speed / 340.3, MACH, CD)
    drag = 0.5 * rho0 * cd * np.pi * (calibre / 2) ** 2 * speed / mass
    return [*v, *(-drag * v + [0, -g])]


class Ball(ABC):
    __slots__ = ("mass", "radius")

    def __init__(self, mass, radius):
        self.mass = mass
        self.radius = radius

    @property
    def area(self):
        return math.pi * self.radius**2

    @abstractmethod
    def air_force(self, v): ...

    def flight(self, t, state):
        position, velocity = np.reshape(state, (2, 3))
        acceleration = self.air_force(velocity) / self.mass
        acceleration[-1] -= g
        return list(velocity) + acceleration.tolist()


class SmoothBall(Ball):
    def air_force(self, v):
        return -0.5 * rho0 * 0.3 * self.area * np.linalg.norm(v) * v


class SpinningBall(SmoothBall):
    def __init__(self, mass, radius, spin):
        SmoothBall.__init__(self, mass, radius)
        self.spin = spin

    def air_force(self, v):
        omega = self.spin * np.array([0.0, -0.6, 0.8])
        return super().air_force(v) + 0.5 * rho0 * self.area * self.radius * np.cross(omega, v)


football = SpinningBall(0.43, 0.11, spin=40.0)


def skydiver(y, t, h_open=900.0):
    """The canopy fills over 150 m of descent."""
    h, v = y
    if h > h_open:
        CdA = 0.45
    elif h > h_open - 150 and v < 0:
        CdA = 0.45 + 24.55 * (h_open - h) / 150
    else:
        CdA = 25.0
    return [v, -g - math.copysign(0.5 * rho0 * CdA * v * v / 85, v)]


def air_density(h):
    """The standard atmosphere's two lowest layers."""
    if h < 11000:
        return rho0 * (1 - 0.0065 * h / 288.15) ** 4.2559
    return rho0 * (1 - 0.0065 * 11000 / 288.15) ** 4.2559 * math.exp(-(h - 11000) / 6341.6)


def make_rocket(thrust, burn_time, isp):
    def rocket(t, y):
        h, v, m = y
        if m <= 0:
            raise ValueError("the rocket has burnt more than its own mass")
        drag = 0.5 * air_density(h) * 0.02 * v * abs(v)
        if t > burn_time:
            return [v, -g - drag / m, 0]
        return [v, (thrust - drag) / m - g, -thrust / (isp * g)]

    return rocket


sounding_rocket = make_rocket(thrust=9000.0, burn_time=18.0, isp=220.0)

motor_times = [0.0, 0.1, 0.25, 0.5, 1.0, 1.5, 1.8]
motor_curve = CubicSpline(motor_times, [6.0, 13.0, 11.0, 7.0, 6.0, 5.0, 0.0])


def model_rocket(t, y, mass):
    thrust = motor_curve(t) if t <= motor_times[-1] else 0.0
    return np.array([y[1], (thrust - 4e-4 * np.sign(y[1]) * y[1] ** 2) / mass - g])


def reentry(t, x, vehicle):
    beta, lift_to_drag, bank_deg = vehicle
    v, gamma, h, downrange = x
    r = 6.371e6 + h
    gravity = g * (6.371e6 / r) ** 2
    D = rho0 * np.exp(-h / 7200) * v**2 / (2 * beta)
    L = lift_to_drag * D * np.cos(np.radians(bank_deg))
    xdot = [0.0] * 4
    xdot[0] = -D - gravity * np.sin(gamma)
    xdot[1] = L / v + (v / r - gravity / v) * np.cos(gamma)
    xdot[2] = v * np.sin(gamma)
    xdot[3] = v * np.cos(gamma) * 6.371e6 / r
    return xdot


def settling_droplet(t, y, diameter):
    """Drag by flow regime; the drop starts at rest, where the Reynolds number is zero."""
    v = y[1]
    Re = rho0 * np.abs(v) * diameter / 1.8e-5
    with np.errstate(divide="ignore", invalid="ignore"):
        cd = np.select(
            [Re == 0, Re < 1000],
            [0.0, 24 / Re * (1 + 0.15 * np.power(Re, 0.687))],
            default=0.024 * (1 + 0.15 * 1000**0.687),
        )
    return [v, g - 0.75 * cd * rho0 / 1000 * v * np.abs(v) / diameter]


CASES = [
    Case(
        "cannonball",
        cannonball_in_wind,
        (0, 20),
        {"x": 0, "y": 0, "vx": 180, "vy": 140},
        input="headwind",
        values=(-20.0, 0.0, 12.0),
        apply=set_item(globals(), "headwind"),
    ),
    Case(
        "rifle_bullet",
        rifle_bullet,
        (0, 2.5),
        [0, 1.5, 820, 14],
        (0.0113, 0.00782),
        tfirst=False,
        input="y_init[2]",
        values=(400.0, 650.0, 950.0),
    ),
    Case(
        "free_kick",
        football.flight,
        (0, 1.5),
        [0, 0, 0.11, 26, -2, 6],
        input="self.spin",
        values=(-30.0, 0.0, 60.0),
        apply=set_attribute(football, "spin"),
    ),
    Case(
        "skydiver",
        skydiver,
        (0, 50),
        {"h": 2000.0, "v": 0.0},
        tfirst=False,
        input="h_open",
        values=(600.0, 1100.0, 1500.0),
    ),
    Case(
        "sounding_rocket",
        sounding_rocket,
        (0, 70),
        {"h": 0.0, "v": 0.0, "m": 160.0},
        input="burn_time",
        values=(12.0, 16.5, 22.0),
        apply=set_cell(sounding_rocket, "burn_time"),
        breaks=swept(18.0, lambda t: (t,)),
    ),
    Case(
        "model_rocket",
        model_rocket,
        (0, 8),
        [0.0, 0.0],
        {"mass": 0.12},
        input="mass",
        values=(0.08, 0.15, 0.25),
        breaks=tuple(motor_times),
    ),
    Case(
        "reentry",
        reentry,
        (0, 300),
        [7600.0, -0.04, 1.2e5, 0.0],
        ([350.0, 0.3, 30.0],),
        input="vehicle[2]",
        values=(0.0, 55.0, 85.0),
    ),
    Case(
        "settling_droplet",
        settling_droplet,
        (0, 3),
        {"z": 0.0, "v": 0.0},
        (1e-3,),
        input="diameter",
        values=(4e-4, 2e-3, 4e-3),
    ),
]
