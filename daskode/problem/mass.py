"""Constant mass matrices."""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np

from .checks import real_array


def checked_mass(mass: Any, initial: np.ndarray) -> np.ndarray:
    n, is_complex = len(initial), initial.dtype.kind == "c"
    if callable(mass):
        raise TypeError("mass must be a constant matrix, not a function")
    matrix = real_array(
        mass.toarray() if hasattr(mass, "toarray") else mass, "mass", allow_complex=is_complex
    )
    if matrix.shape != (n, n):
        hint = " For a diagonal one, pass np.diag(values)." * (matrix.ndim == 1)
        raise ValueError(f"mass must have shape {(n, n)}, not {matrix.shape}.{hint}")
    matrix.flags.writeable = False
    return matrix


class Mass:
    """``M`` in ``M y' = f``, acting on the real numbers of the state."""

    def __init__(self, matrix: np.ndarray, is_complex: bool):
        if is_complex:
            matrix = np.kron(matrix.real, np.eye(2)) + np.kron(matrix.imag, [[0, -1], [1, 0]])
        self.matrix = matrix
        # Rows and columns are scaled first, so that picofarads beside henries are not taken for 0.
        self.row_scales = _scales(matrix, 1)
        self.balanced = matrix * self.row_scales[:, None]
        diagonal = np.diagonal(matrix)
        self.is_regular_diagonal = (
            np.count_nonzero(matrix) == np.count_nonzero(diagonal) == len(matrix)
        )

    @cached_property
    def _null_spaces(self) -> tuple[np.ndarray, np.ndarray]:
        """Projectors on the left and the right null space of the balanced matrix."""
        if self.is_regular_diagonal:
            return np.zeros_like(self.matrix), np.zeros_like(self.matrix)
        columns = _scales(self.balanced, 0)
        left, values, right = np.linalg.svd(self.balanced * columns)
        null = values <= 1e-14 * len(values)
        bases = left[:, null], np.linalg.qr(columns[:, None] * right[null].T)[0]
        first, second = (np.where(np.abs(x @ x.T) < 1e-14, 0, x @ x.T) for x in bases)
        return first, second

    @property
    def projector(self) -> np.ndarray:
        """Takes ``f`` to the part of it that the constraints set to zero, in balanced rows."""
        return self._null_spaces[0] * self.row_scales

    @property
    def free(self) -> np.ndarray:
        """Takes a change of the state to the part of it that leaves ``M y`` as it is."""
        return self._null_spaces[1]

    @cached_property
    def singular(self) -> bool:
        return bool(self.projector.any())


def _scales(matrix: np.ndarray, axis: int) -> np.ndarray:
    largest = np.abs(matrix).max(axis)
    return 1 / np.where(largest > 0, largest, 1)
