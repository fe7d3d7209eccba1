"""Running means and co-moments of the features and the target: stable and mergeable.

For q columns (the features, then the target) the state is one array of shape (4, q, q). Entry
[i, j] of each plane covers the rows in which columns i and j are both present:

    WEIGHT    the sum of the rows' weights
    MEAN      the mean of column i
    COMOMENT  sum of weight * (x_i - mean_i) * (x_j - mean_j)

Pairs are kept apart so that a missing value counts as its column's final mean, whatever the
batching. Row 0 of the ORIGIN plane holds each column's first value, which is subtracted from
all others: file sizes near 5e9 then keep their last digits. The updates are those of Welford
(one row) and of Chan, Golub and LeVeque (two sets of rows).
"""

import numpy as np

from kernreg.compute.jit import compiled, inlined, inner
from kernreg.compute.prefetch import prefetch

WEIGHT, MEAN, COMOMENT, ORIGIN = range(4)

# Rows summarised at a time. A shorter tile is padded, since loops of a fixed length unroll whole.
TILE = 128


def empty_moments(n_features: int) -> np.ndarray:
    """The state before any row."""
    moments = np.zeros((4, n_features + 1, n_features + 1))
    moments[ORIGIN, 0] = np.nan
    return moments


@inner
def fade(moments: np.ndarray, factor: float) -> None:
    """Multiply the weight of every row seen by `factor`."""
    q = moments.shape[1]
    for i in range(q):
        for j in range(q):
            moments[WEIGHT, i, j] *= factor
            moments[COMOMENT, i, j] *= factor


@inlined
def add_values(moments: np.ndarray, values: np.ndarray, work: np.ndarray) -> None:
    """Add one row of q values, in which NaN is missing. `work` holds q numbers; it may be them."""
    q = moments.shape[1]
    for i in range(q):
        if np.isnan(moments[ORIGIN, 0, i]):
            moments[ORIGIN, 0, i] = values[i]
        work[i] = values[i] - moments[ORIGIN, 0, i]
    for i in range(q):
        for j in range(0 if np.isnan(work[i]) else i + 1):
            if not np.isnan(work[j]):
                _join(moments, i, j, 1.0, work[i], work[j], 0.0)


@inlined
def _join(
    moments: np.ndarray,
    i: int,
    j: int,
    weight: float,
    mean_i: float,
    mean_j: float,
    comoment: float,
) -> None:
    """Add to the pair (i, j) a set of rows with this positive weight, means and co-moment."""
    before = moments[WEIGHT, i, j]
    total = before + weight
    share = weight / total
    old_i, old_j = moments[MEAN, i, j], moments[MEAN, j, i]
    step_i, step_j = mean_i - old_i, mean_j - old_j
    comoment += moments[COMOMENT, i, j] + step_i * step_j * (before * share)
    moments[WEIGHT, i, j] = moments[WEIGHT, j, i] = total
    moments[MEAN, i, j] = old_i + share * step_i
    moments[MEAN, j, i] = old_j + share * step_j
    moments[COMOMENT, i, j] = moments[COMOMENT, j, i] = comoment


@compiled
def merge(moments: np.ndarray, other: np.ndarray) -> None:
    """Add the rows that `other` summarises."""
    q = moments.shape[1]
    for i in range(q):
        if np.isnan(moments[ORIGIN, 0, i]):
            moments[ORIGIN, 0, i] = other[ORIGIN, 0, i]
    for i in range(q):
        for j in range(i + 1):
            if other[WEIGHT, i, j] > 0:
                mean_i = other[MEAN, i, j] + (other[ORIGIN, 0, i] - moments[ORIGIN, 0, i])
                mean_j = other[MEAN, j, i] + (other[ORIGIN, 0, j] - moments[ORIGIN, 0, j])
                _join(moments, i, j, other[WEIGHT, i, j], mean_i, mean_j, other[COMOMENT, i, j])


@inlined
def filled_comoment(moments: np.ndarray, i: int, j: int) -> float:
    """The co-moment of two columns when each missing value is its column's mean."""
    off_i = moments[MEAN, i, j] - moments[MEAN, i, i]
    off_j = moments[MEAN, j, i] - moments[MEAN, j, j]
    return moments[COMOMENT, i, j] + moments[WEIGHT, i, j] * off_i * off_j


@compiled
def tile_buffers(q: int, decay: float) -> tuple[np.ndarray, np.ndarray]:
    """Room for one tile, and the weights of its rows, which rise to 1 and then are 0.

    The tile has a line for each column, one for a weighted copy and one for the means.
    """
    weights = np.zeros(2 * TILE)
    for i in range(TILE):
        weights[i] = decay ** float(TILE - 1 - i)
    lines, length = q + 2, max(TILE, q)
    room = np.zeros(lines * length + 8)
    skip = -(np.int64(room.ctypes.data) // 8) % 8  # vectors must not straddle cache lines
    return room[skip : skip + lines * length].reshape((lines, length)), weights


@inner
def load_tile(
    tile: np.ndarray, moments: np.ndarray, X: np.ndarray, y: np.ndarray, start: int, rows: int
) -> None:
    """Copy rows into the tile, column by column, less the origin."""
    p = X.shape[1]
    first = np.uint64(start)  # unsigned indices need no check for wrapping around
    for j in range(p):
        origin = moments[ORIGIN, 0, j]
        for i in range(np.uint64(rows)):
            tile[j, i] = X[first + i, j] - origin
        for i in range(0, rows, 8):  # a share of the next tile with each column
            prefetch(X, (start + rows) * p + j * rows + i)
    for i in range(0, rows, 8):
        prefetch(y, start + rows + i)
    origin = moments[ORIGIN, 0, p]
    for i in range(np.uint64(rows)):
        tile[p, i] = y[first + i] - origin
    for j in range(p + 1):
        for i in range(np.uint64(rows), np.uint64(TILE)):
            tile[j, i] = 0.0


@compiled(fastmath=True)
def add_tile(
    moments: np.ndarray, tile: np.ndarray, rows: int, weights: np.ndarray, decay: float
) -> bool:
    """Add a loaded tile. False, with nothing added, if a value in it is missing or infinite."""
    q = moments.shape[1]
    weighted, means = q, q + 1
    count, skipped = np.uint64(TILE), np.uint64(TILE - rows)
    weight = 0.0
    for i in range(count):
        weight += weights[skipped + i]
    for a in range(q):
        # Summing about the first value keeps the spread of a constant column at exactly 0.
        first, total = tile[a, 0], 0.0
        for i in range(count):
            total += weights[skipped + i] * (tile[a, i] - first)
        if not abs(total) < np.inf:  # np.isfinite is x - x, which fast-math folds to 0
            return False
        tile[means, a] = first + total / weight
    if decay < 1:
        fade(moments, weights[skipped] * decay)
    for a in range(q):
        mean = tile[means, a]
        for i in range(count):
            tile[a, i] -= mean
            tile[weighted, i] = tile[a, i] * weights[skipped + i]
        for b in range(a + 1):
            total = 0.0
            for i in range(count):
                total += tile[weighted, i] * tile[b, i]
            _join(moments, a, b, weight, mean, tile[means, b], total)
    return True


@compiled
def add_rows_singly(
    moments: np.ndarray, X: np.ndarray, y: np.ndarray, start: int, rows: int, decay: float
) -> None:
    """Add the rows that `add_tile` turned down."""
    work = np.empty(moments.shape[1])
    for row in range(start, start + rows):
        if decay < 1:
            fade(moments, decay)
        for j in range(X.shape[1]):
            work[j] = X[row, j]
        work[-1] = y[row]
        add_values(moments, work, work)


@compiled
def add_rows(moments: np.ndarray, X: np.ndarray, y: np.ndarray, decay: float) -> None:
    """Add every row; each multiplies the weight of all before it by `decay`."""
    tile, weights = tile_buffers(moments.shape[1], decay)
    for start in range(0, len(y), TILE):
        rows = min(TILE, len(y) - start)
        load_tile(tile, moments, X, y, start, rows)
        if not add_tile(moments, tile, rows, weights, decay):
            add_rows_singly(moments, X, y, start, rows, decay)


@inner
def keep_slopes(moments: np.ndarray, factor: float) -> None:
    """Forget the level, and keep how the columns vary together, at `factor` times its weight.

    The means stay until the next row replaces them, so predictions go on meanwhile.
    """
    q = moments.shape[1]
    for i in range(q):
        for j in range(q):
            moments[COMOMENT, i, j] = factor * filled_comoment(moments, i, j)
            moments[WEIGHT, i, j] = 0.0
