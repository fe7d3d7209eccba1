"""A matrix inverse without LAPACK, whose rounding depends on how many threads BLAS has."""

import numpy as np

from kernreg.compute.jit import compiled


@compiled(fastmath=True)
def inverted(matrix: np.ndarray) -> np.ndarray:
    """By Gaussian elimination with partial pivoting, on the matrix and the identity together."""
    n = len(matrix)
    both = np.zeros((n, 2 * n))
    for i in range(n):
        for j in range(n):
            both[i, j] = matrix[i, j]
        both[i, n + i] = 1.0
    for k in range(n):
        pivot = k
        for i in range(k + 1, n):
            if abs(both[i, k]) > abs(both[pivot, k]):
                pivot = i
        for j in range(2 * n):
            both[k, j], both[pivot, j] = both[pivot, j], both[k, j]
        for i in range(k + 1, n):
            _subtract(both[i, k:], both[i, k] / both[k, k], both[k, k:])
    for k in range(n - 1, -1, -1):
        for i in range(k + 1, n):
            _subtract(both[k, n:], both[k, i], both[i, n:])
        for j in range(n, 2 * n):
            both[k, j] /= both[k, k]
    return both[:, n:]


@compiled(fastmath=True, inline=True)
def _subtract(row: np.ndarray, factor: float, other: np.ndarray) -> None:
    if factor != 0.0:
        for j in range(len(row)):
            row[j] -= factor * other[j]
