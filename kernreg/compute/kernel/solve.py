"""Small dense problems, solved without LAPACK, whose rounding depends on BLAS's threads."""

import numpy as np

from kernreg.compute.jit import compiled


@compiled(fastmath=True)
def eliminate(matrix: np.ndarray, pivots: np.ndarray, line: np.ndarray) -> None:
    """Turn a positive definite A = L D Lᵀ into W = L⁻¹, in place: A⁻¹ = Wᵀ D⁻¹ W.

    `pivots` becomes D's diagonal, and `line` is scratch. Zeros cost nothing, so sparse rows
    should come first.
    """
    n = len(matrix)
    for k in range(n):
        pivots[k], matrix[k, k] = matrix[k, k], 1.0
        for j in range(n):
            line[j] = matrix[k, j] if j <= k else matrix[j, k]
        for i in range(k + 1, n):
            factor = line[i] / pivots[k]
            matrix[i, k] = matrix[k, i] = 0.0
            if factor != 0.0:
                for j in range(i + 1):
                    matrix[i, j] -= factor * line[j]


@compiled
def box_minimum(
    slope: np.ndarray, curvature: np.ndarray, low: np.ndarray, high: np.ndarray, x: np.ndarray
) -> None:
    """Move `x` from 0 to the least slope·x + x·curvature·x / 2 within bounds, a gene at a time."""
    for _ in range(200):
        for p in range(len(x)):
            rise = slope[p]
            for q in range(len(x)):
                rise += curvature[p, q] * x[q]
            moved = x[p] - rise / (curvature[p, p] + 1e-300)
            x[p] = low[p] if moved < low[p] else high[p] if moved > high[p] else moved
