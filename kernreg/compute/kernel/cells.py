"""Sums of a value over the bins of single features, and over the cells of pairs of them."""

import math

import numpy as np

from kernreg.compute.jit import compiled, inner

BINS = 8  # and one more for missing values
_SIDE = BINS + 1
MAX_ROWS = 1 << 17
_ONE_ROW = 4.0 * MAX_ROWS  # added to each value within [-1, 1], so that a sum holds its count too


@compiled
def assign_bins(
    points: np.ndarray, rows: np.ndarray, edges: np.ndarray, nominal: np.ndarray, bins: np.ndarray
) -> None:
    """Fill `bins` (n_rows, n_features) from `edges` (BINS − 1, n_features), or deal categories."""
    for i in range(len(rows)):
        row, out = points[rows[i]], bins[i]
        for p in range(len(row)):
            x, below = row[p], 0
            for edge in range(BINS - 1):
                below += edges[edge, p] < x
            out[p] = BINS if x != x else int(x) % BINS if nominal[p] else below


@compiled
def sum_bins(bins: np.ndarray, values: np.ndarray, sums: np.ndarray) -> None:
    """Add `values` (n_rows,) to `sums` (n_features, BINS + 1), by `bins` (n_rows, n_features)."""
    for i in range(len(values)):
        for p in range(len(sums)):
            sums[p, bins[i, p]] += values[i]


@compiled
def explain_pairs(
    bins: np.ndarray,
    values: np.ndarray,
    p: int,
    surprise: float,
    cells: np.ndarray,
    out: np.ndarray,
) -> None:
    """The sum of squares that the cells of feature `p` with each later one explain beyond chance.

    Args:
        bins: Shape (n_features, n_rows), for up to MAX_ROWS rows.
        values: Shape (n_rows,), within [-1, 1] and of mean 0.
        p: The feature.
        surprise: Chance is what noise exceeds with a probability of about exp(−surprise).
        cells: Scratch, of shape (2, (BINS + 1)²).
        out: Shape (n_features,), in units of the values' variance.
    """
    variance = 1e-300
    for value in values:
        variance += value * value / len(values)
    ours, fine, coarse = bins[p], cells[0], cells[1]
    for q in range(p + 1, len(bins)):
        theirs = bins[q]
        for cell in range(_SIDE * _SIDE):
            fine[cell] = coarse[cell] = 0.0
        for i in range(len(values)):
            fine[np.uint64(ours[i] * _SIDE + theirs[i])] += values[i] + _ONE_ROW
        for a in range(_SIDE):  # cells twice as wide show a gentle effect sooner
            for b in range(_SIDE):
                coarse[a // 2 * _SIDE + b // 2] += fine[a * _SIDE + b]
        found = _beyond_chance(fine, variance, surprise), _beyond_chance(coarse, variance, surprise)
        out[q] = found[0] if found[0] > found[1] else found[1]


@inner
def _beyond_chance(cells: np.ndarray, variance: float, surprise: float) -> float:
    """The χ² of the cells' means, less Laurent and Massart's bound on its tail."""
    squares = used = 0.0
    for cell in cells:
        count = math.floor(cell / _ONE_ROW + 0.5)
        if count:
            squares += (cell - count * _ONE_ROW) ** 2 / count
            used += 1
    return squares / variance - used - 2 * math.sqrt(used * surprise) - 2 * surprise
