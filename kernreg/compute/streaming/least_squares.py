"""The LHCb paper's linear model from running moments: normalise, fit, drop small θ, refit.

A model is an array of shape (3, p): slopes in the features' own units, and θ before and after
dropping. θ is scaled by the root of each feature's co-moment rather than by its standard
deviation; the two differ by one factor, the root of the total weight.
"""

import numpy as np

from kernreg.compute.jit import compiled, inlined, inner
from kernreg.compute.streaming.moments import COMOMENT, MEAN, ORIGIN, filled_comoment

SLOPE, FULL_THETA, THETA = range(3)

# A feature is collinear when the others leave less than this share of its variance unexplained.
COLLINEAR = 1e-11
# Above this share, elimination needs no pivoting to be accurate.
_DISTINCT = 1e-4
# Forgetting can shrink a co-moment until its reciprocal overflows; the column is then constant.
_NO_SPREAD = 1e-280

# The workspace has two copies of the normal equations, with the target as the last column, and
# lines for each feature's scale and role.
_EQUATIONS, _REDUCED, _VECTORS = range(3)
_SCALE, _ROLE = range(2)
_LEFT_OUT, _WAITING, _SOLVED = 0.0, 1.0, 2.0


@compiled
def workspace(p: int) -> np.ndarray:
    """Room for `fit_model` with p features."""
    return np.zeros((3, p + 2, p + 1))


@compiled
def fit_model(moments: np.ndarray, threshold: float, model: np.ndarray, work: np.ndarray) -> None:
    """Fit all features, drop those with |θ| < threshold * the largest, and fit the rest."""
    p = model.shape[1]
    for i in range(p):
        spread = moments[COMOMENT, i, i]
        scale = work[_VECTORS, _SCALE, i] = 1.0 / np.sqrt(spread) if spread > _NO_SPREAD else 0.0
        work[_VECTORS, _ROLE, i] = _WAITING if scale > 0 else _LEFT_OUT
        for j in range(i):
            correlation = filled_comoment(moments, i, j) * scale * work[_VECTORS, _SCALE, j]
            work[_EQUATIONS, i, j] = work[_EQUATIONS, j, i] = correlation
        work[_EQUATIONS, i, i] = 1.0
        work[_EQUATIONS, i, p] = filled_comoment(moments, i, p) * scale
    _solve(work, p)

    largest = 0.0
    for i in range(p):
        model[FULL_THETA, i] = work[_REDUCED, i, p] + 0.0  # never -0.0
        largest = max(largest, abs(model[FULL_THETA, i]))
    dropped = False
    for i in range(p):
        if work[_VECTORS, _ROLE, i] != _LEFT_OUT:
            small = abs(model[FULL_THETA, i]) < threshold * largest
            work[_VECTORS, _ROLE, i] = _LEFT_OUT if small else _WAITING
            dropped |= small
    if dropped:
        _solve(work, p)
    for i in range(p):
        model[THETA, i] = work[_REDUCED, i, p] + 0.0
        model[SLOPE, i] = model[THETA, i] * work[_VECTORS, _SCALE, i]


@inner
def _solve_distinct(work: np.ndarray, p: int) -> bool:
    """LDL', which is four times as fast as `_eliminate`. False if features nearly coincide."""
    for i in range(p):
        for j in range(p + 1):
            work[_REDUCED, i, j] = work[_EQUATIONS, i, j]
    for k in range(p):
        if work[_VECTORS, _ROLE, k] == _LEFT_OUT:
            work[_REDUCED, k, k] = 0.0
            continue
        if work[_REDUCED, k, k] < _DISTINCT:
            return False
        inverse = work[_REDUCED, k, k] = 1.0 / work[_REDUCED, k, k]
        for i in range(np.uint64(k + 1), np.uint64(p)):
            factor = work[_REDUCED, k, i] * inverse
            for j in range(i, np.uint64(p + 1)):
                work[_REDUCED, i, j] -= factor * work[_REDUCED, k, j]
    for step in range(p):
        last = np.uint64(p - 1 - step)
        theta = work[_REDUCED, last, p] = work[_REDUCED, last, p] * work[_REDUCED, last, last]
        for i in range(last):
            work[_REDUCED, i, p] -= theta * work[_REDUCED, i, last]
    return True


@compiled(inline=True)
def _solve(work: np.ndarray, p: int) -> None:
    """Leave θ of the waiting features, and 0 for the others, in the last reduced column."""
    if _solve_distinct(work, p):
        return
    for i in range(p):
        left_out = work[_VECTORS, _ROLE, i] == _LEFT_OUT
        for j in range(p + 1):
            work[_REDUCED, i, j] = 0.0 if left_out else work[_EQUATIONS, i, j]
    if not _eliminate(work, p):
        _shorten(work, p)


@inner
def _eliminate(work: np.ndarray, p: int) -> bool:
    """Gauss-Jordan with diagonal pivoting. False if collinear features are left waiting.

    A waiting feature's diagonal entry is the share of its variance that the solved ones leave.
    """
    while True:
        pivot, most = 0, -np.inf
        for i in range(p):
            if work[_VECTORS, _ROLE, i] == _WAITING and work[_REDUCED, i, i] > most:
                pivot, most = i, work[_REDUCED, i, i]
        if most < COLLINEAR:
            return most == -np.inf
        work[_VECTORS, _ROLE, pivot] = _SOLVED
        for j in range(p + 1):
            work[_REDUCED, pivot, j] /= most
        for i in range(p):
            factor = work[_REDUCED, i, pivot]
            if i != pivot:
                for j in range(p + 1):
                    work[_REDUCED, i, j] -= factor * work[_REDUCED, pivot, j]


@compiled
def _shorten(work: np.ndarray, p: int) -> None:
    """Of all solutions take the shortest, so that collinear features share their slope.

    With B the waiting features in terms of the solved ones and β the solution without them,
    the waiting get t = (I + B'B)⁻¹B'β, and the solved β - Bt.
    """
    shares = np.zeros(work.shape)
    for a in range(p):
        if work[_VECTORS, _ROLE, a] == _WAITING:
            shares[_VECTORS, _ROLE, a] = _WAITING
            shares[_REDUCED, a, a] = 1.0
            for i in range(p):
                if work[_VECTORS, _ROLE, i] == _SOLVED:
                    for b in range(p + 1):
                        shares[_REDUCED, a, b] += work[_REDUCED, i, a] * work[_REDUCED, i, b]
    _eliminate(shares, p)
    for a in range(p):
        if work[_VECTORS, _ROLE, a] == _WAITING:
            share = work[_REDUCED, a, p] = shares[_REDUCED, a, p]
            for i in range(p):
                if work[_VECTORS, _ROLE, i] == _SOLVED:
                    work[_REDUCED, i, p] -= work[_REDUCED, i, a] * share


@inlined
def predict_row(moments: np.ndarray, model: np.ndarray, X: np.ndarray, row: int) -> float:
    """mean(y) + sum of slope * (x - mean(x)); a missing feature counts as its mean."""
    p = model.shape[1]
    total = moments[MEAN, p, p]
    for j in range(p):
        centred = (X[row, j] - moments[ORIGIN, 0, j]) - moments[MEAN, j, j]
        if not np.isnan(centred):
            total += model[SLOPE, j] * centred
    return moments[ORIGIN, 0, p] + total


@compiled
def predict_rows(moments: np.ndarray, model: np.ndarray, X: np.ndarray) -> np.ndarray:
    """`predict_row` for every row."""
    out = np.empty(len(X))
    for row in range(len(X)):
        out[row] = predict_row(moments, model, X, row)
    return out
