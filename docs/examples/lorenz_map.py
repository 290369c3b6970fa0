"""Map where the Lorenz system settles: 160,000 solves into Zarr, and a picture of the result."""

import sys

import matplotlib.pyplot as plt
import numpy as np

import daskode as dk


def lorenz(t, state, sigma=10.0, rho=28.0, beta=8 / 3):
    x, y, z = state
    return [sigma * (y - x), x * (rho - z) - y, x * y - beta * z]


side = int(sys.argv[1]) if len(sys.argv) > 1 else 400
problem = dk.ODEProblem(lorenz, t_span=(0, 20), y0={"x": 1, "y": 0, "z": 0})
sweep = dk.grid(sigma=np.linspace(1, 30, side), rho=np.linspace(1, 80, side))
ds = dk.solve(problem, sweep, store="demo.zarr", overwrite=True, progress=True)
print(ds)

ds.x.plot(figsize=(7, 4.5), robust=True, cbar_kwargs={"label": "x at t = 20"})
plt.title("Lorenz: which wing a member ends on")
plt.savefig("demo.png", dpi=110, bbox_inches="tight")
print("Wrote demo.zarr and demo.png")
