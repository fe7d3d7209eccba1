"""Which features of a large table matter, alone or in pairs, judged from coarse cells.

Two features that matter only together offer a local search no slope, and a small sample may not
show them at all. Means over cells can afford far more rows.
"""

from itertools import combinations

import numpy as np

from kernreg.compute.kernel.blocks import Space
from kernreg.compute.kernel.rows import Rows

_BINS = 8
_CELL_UPDATES = 6e6  # rows × pairs of features


def explained_variance(rows: Rows, space: Space) -> np.ndarray:
    """For each packed feature, the most that its cells with another explain beyond chance."""
    pairs = list(combinations(range(len(space.order)), 2))
    step = max(1, round(len(rows.heads) * len(pairs) / _CELL_UPDATES))
    points, values = rows.points[rows.heads[::step]], rows.means[::step]
    values = (values - values.mean()) / (np.ptp(values) or 1.0)
    bins = [_bins(points[:, column], p < space.numeric) for p, column in enumerate(space.order)]
    explained, chance = np.zeros(len(bins)), values.var()
    for p, q in pairs:
        cells = bins[p] * (_BINS + 1) + bins[q]
        counts, sums = np.bincount(cells), np.bincount(cells, values)
        used = np.count_nonzero(counts)
        found = (sums**2 / np.maximum(counts, 1)).sum() - chance * (used + 4 * np.sqrt(2 * used))
        explained[[p, q]] = np.maximum(explained[[p, q]], found)
    return explained


def _bins(column: np.ndarray, numeric: bool) -> np.ndarray:
    """Quantile bins, or categories dealt into as many; missing values get one more."""
    missing = np.isnan(column)
    if numeric and not missing.all():
        edges = np.quantile(
            column[~missing][:: 1 + len(column) // 20_000], np.linspace(0, 1, _BINS + 1)[1:-1]
        )
        return np.where(missing, _BINS, np.searchsorted(edges, column))
    return np.where(missing, _BINS, column % _BINS).astype(np.int64)
