"""The LHCb paper's linear model from running moments: normalise, fit, drop small θ, refit.

A model is an array of shape (3, p): slopes in the features' own units, and θ before and after
dropping. θ is scaled by the root of each feature's co-moment rather than by its standard
deviation; the two differ by one factor, the root of the total weight.
"""

import numpy as np

from kernreg.compute.jit import compiled
from kernreg.compute.moments import COMOMENT, MEAN, ORIGIN, filled_comoment

SLOPE, FULL_THETA, THETA = range(3)

# A feature is collinear when the others leave less than this share of its variance unexplained.
COLLINEAR = 1e-11
# Forgetting can shrink a co-moment until its reciprocal overflows; the column is then constant.
_NO_SPREAD = 1e-280

_CORRELATION, _FACTOR, _GRAM, _VECTORS = range(4)
_SCALE, _LEFT, _PIVOT, _OPEN = range(4)


@compiled(fastmath=False)
def workspace(p: int) -> np.ndarray:
    """Room for `fit_model` with p features."""
    return np.zeros((4, max(p + 1, 4), p + 1))


@compiled(fastmath=False)
def fit_model(moments: np.ndarray, threshold: float, model: np.ndarray, work: np.ndarray) -> None:
    """Fit all features, drop those with |θ| < threshold * the largest, and fit the rest."""
    p = model.shape[1]
    for i in range(p):
        spread = moments[COMOMENT, i, i]
        work[_VECTORS, _SCALE, i] = 1.0 / np.sqrt(spread) if spread > _NO_SPREAD else 0.0
        work[_VECTORS, _LEFT, i] = 1.0 if spread > _NO_SPREAD else 0.0
    work[_VECTORS, _SCALE, p] = 1.0
    for i in range(p + 1):
        for j in range(i):
            scale = work[_VECTORS, _SCALE, i] * work[_VECTORS, _SCALE, j]
            value = filled_comoment(moments, i, j) * scale
            work[_CORRELATION, i, j] = work[_CORRELATION, j, i] = value
    _solve(work, model, FULL_THETA)

    largest = 0.0
    for i in range(p):
        largest = max(largest, abs(model[FULL_THETA, i]))
    dropped = False
    for i in range(p):
        varies = work[_VECTORS, _SCALE, i] > 0
        small = abs(model[FULL_THETA, i]) < threshold * largest
        dropped |= varies and small
        work[_VECTORS, _LEFT, i] = 1.0 if varies and not small else 0.0
        model[THETA, i] = model[FULL_THETA, i]
    if dropped:
        _solve(work, model, THETA)
    for i in range(p):
        model[SLOPE, i] = model[THETA, i] * work[_VECTORS, _SCALE, i]


@compiled(fastmath=False)
def _solve(work: np.ndarray, model: np.ndarray, line: int) -> None:
    """Least squares on the features marked 1 in _LEFT, by Cholesky with pivoting.

    _LEFT is then each feature's variance that the pivots so far leave unexplained. The target
    rides along as the last column of the factor, which does the forward substitution.
    """
    p = model.shape[1]
    wanted = 0
    for i in range(p):
        wanted += work[_VECTORS, _LEFT, i] > 0
        model[line, i] = 0.0
    for i in range(p):
        work[_VECTORS, _OPEN, i] = work[_VECTORS, _LEFT, i]
    work[_VECTORS, _OPEN, p] = 1.0

    rank = 0
    while rank < wanted:
        pivot, most = 0, 0.0
        for i in range(p):
            if work[_VECTORS, _LEFT, i] > most:
                pivot, most = i, work[_VECTORS, _LEFT, i]
        if most < COLLINEAR:
            break
        inverse = 1.0 / np.sqrt(most)
        work[_VECTORS, _OPEN, pivot] = 0.0
        for i in range(p + 1):
            value = 0.0
            if work[_VECTORS, _OPEN, i] > 0:
                value = work[_CORRELATION, pivot, i]
                for r in range(rank):
                    value -= work[_FACTOR, r, i] * work[_FACTOR, r, pivot]
                value *= inverse
                work[_VECTORS, _LEFT, i] -= value * value
            work[_FACTOR, rank, i] = value
        work[_FACTOR, rank, pivot] = most * inverse
        work[_VECTORS, _LEFT, pivot] = 0.0
        work[_VECTORS, _PIVOT, rank] = pivot
        rank += 1

    if rank < wanted:
        _shortest_solution(work, rank, model, line)
        return
    for r in range(rank - 1, -1, -1):
        value = work[_FACTOR, r, p]
        for i in range(p):
            value -= work[_FACTOR, r, i] * model[line, i]
        pivot = int(work[_VECTORS, _PIVOT, r])
        model[line, pivot] = value / work[_FACTOR, r, pivot]


@compiled(fastmath=False)
def _shortest_solution(work: np.ndarray, rank: int, model: np.ndarray, line: int) -> None:
    """Of all θ with Fθ = c, the shortest: θ = F'(FF')⁻¹c. Collinear features share their slope."""
    p = model.shape[1]
    for r in range(rank):
        for s in range(rank):
            work[_GRAM, r, s] = 0.0
            for i in range(p):
                work[_GRAM, r, s] += work[_FACTOR, r, i] * work[_FACTOR, s, i]
        work[_GRAM, r, rank] = work[_FACTOR, r, p]
    for r in range(rank):
        for s in range(rank):
            if s != r:
                ratio = work[_GRAM, s, r] / work[_GRAM, r, r]
                for t in range(r, rank + 1):
                    work[_GRAM, s, t] -= ratio * work[_GRAM, r, t]
    for r in range(rank):
        for i in range(p):
            model[line, i] += work[_FACTOR, r, i] * work[_GRAM, r, rank] / work[_GRAM, r, r]


@compiled(inline=True, fastmath=False)
def predict_row(moments: np.ndarray, model: np.ndarray, X: np.ndarray, row: int) -> float:
    """mean(y) + sum of slope * (x - mean(x)); a missing feature counts as its mean."""
    p = model.shape[1]
    total = moments[MEAN, p, p]
    for j in range(p):
        centred = (X[row, j] - moments[ORIGIN, 0, j]) - moments[MEAN, j, j]
        if not np.isnan(centred):
            total += model[SLOPE, j] * centred
    return moments[ORIGIN, 0, p] + total


@compiled(fastmath=False)
def predict_rows(moments: np.ndarray, model: np.ndarray, X: np.ndarray) -> np.ndarray:
    """`predict_row` for every row."""
    out = np.empty(len(X))
    for row in range(len(X)):
        out[row] = predict_row(moments, model, X, row)
    return out
