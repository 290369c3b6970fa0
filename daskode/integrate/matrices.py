"""Constant matrices, such as a mass matrix, as functions of a vector."""

import numpy as np

from .. import ir
from ..ir import F64, Function
from ..problem.mass import Mass


def multiplier(matrix: np.ndarray) -> Function:
    """The product of a constant matrix and a vector."""
    (x,) = ir.params([matrix.shape[1]])
    rows = [[float(row[j]) * x[j] for j in np.flatnonzero(row)] for row in matrix]
    return Function.of([len(x)], [sum(terms, ir.const(0, F64)) for terms in rows])


def divider(mass: Mass) -> Function:
    """The solution of ``M x = b``, through factors, which are banded if M is."""
    from scipy.linalg import lu

    order, lower, upper = lu(mass.balanced, p_indices=True)
    (b,), n = ir.params([len(order)]), len(order)
    x = [b[i] * float(mass.row_scales[i]) for i in np.argsort(order)]
    for i, j in zip(*np.nonzero(np.tril(lower, -1)), strict=True):
        x[i] = x[i] - float(lower[i, j]) * x[j]
    for i in reversed(range(n)):
        for j in np.flatnonzero(upper[i])[1:]:
            x[i] = x[i] - float(upper[i, j]) * x[j]
        x[i] = x[i] * float(1 / upper[i, i])
    return Function.of([n], x)
