"""Linear solves, and library functions that are linear in one argument."""

from __future__ import annotations

from typing import Any

import numpy as np

from .arrays import as_type, dtype_of, matmul
from .functions import REPLACEMENTS, replaces, where
from .heap import objects
from .symbols import Untraceable, choose

MAX_MATRIX = 250_000  # entries
# For each function, the position of the argument that it is linear in.
LINEAR = {
    f"{package}.{name}": 0
    for package in ("numpy", "scipy")
    for name in ("fft", "ifft", "rfft", "irfft")
}
LINEAR |= dict.fromkeys(
    ["numpy.gradient", "scipy.laplace", "scipy.convolve1d", "scipy.convolve2d", "scipy.convolve"], 0
)
LINEAR |= dict.fromkeys(
    ["numpy.solve", "scipy.solve", "scipy.lu_solve", "scipy.cho_solve", "scipy.spsolve"], 1
)


def as_matrix(function: Any, position: int, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """Apply a function through the matrix that its results on unit vectors make up.

    What it gives for zeros is added, as a boundary value may make that differ from zero.
    """
    x = objects(args[position])
    if x.size**2 > MAX_MATRIX:
        raise Untraceable(f"{function.__name__} of {x.size} numbers is too large for a kernel")
    units, parts = np.eye(x.size), x.ravel()
    if dtype_of(x).kind == "c":
        units = np.concatenate([units, 1j * units])
        parts = objects([z.real for z in parts] + [z.imag for z in parts])

    def at(unit: np.ndarray) -> np.ndarray:
        return np.asarray(
            function(*args[:position], unit.reshape(x.shape), *args[position + 1 :], **kwargs)
        )

    offset = at(0 * units[0])
    matrix = np.stack([(at(unit) - offset).ravel() for unit in units], 1)
    return matmul(matrix, parts).reshape(offset.shape) + offset


MAX_LINEAR_SYSTEM = 20


def _eliminate(a: Any, b: Any) -> tuple[np.ndarray, Any]:
    """The solution of ``a x = b`` and the determinant, by elimination with partial pivoting."""
    a, b = as_type(a), as_type(b)
    n = len(a)
    if a.shape != (n, n) or len(b) != n or n > MAX_LINEAR_SYSTEM:
        raise Untraceable(
            f"a linear solve takes one square matrix of at most {MAX_LINEAR_SYSTEM} rows"
        )
    rows, determinant = list(np.column_stack([a, b])), 1.0
    for k in range(n):
        for i in range(k + 1, n):
            swap = abs(rows[i][k]) > abs(rows[k][k])
            rows[k], rows[i] = where(swap, rows[i], rows[k]), where(swap, rows[k], rows[i])
            determinant = determinant * choose(swap, -1.0, 1.0)
        determinant = determinant * rows[k][k]
        for i in range(k + 1, n):
            rows[i] = rows[i] - rows[k] * (rows[i][k] / rows[k][k])
    for k in reversed(range(n)):
        for j in range(k + 1, n):
            rows[k][n:] = rows[k][n:] - rows[j][n:] * rows[k][j]
        rows[k][n:] = rows[k][n:] / rows[k][k]
    return np.array(rows)[:, n:].reshape(b.shape), determinant


@replaces("numpy.solve", "scipy.solve")
def _solve(a: Any, b: Any, *, assume_a: Any = None, check_finite: bool = True) -> np.ndarray:
    return _eliminate(a, b)[0]


for _package in ("numpy", "scipy"):
    REPLACEMENTS[f"{_package}.inv"] = lambda a: _eliminate(a, np.eye(len(a)))[0]
    REPLACEMENTS[f"{_package}.det"] = lambda a: _eliminate(a, np.zeros(len(a)))[1]
