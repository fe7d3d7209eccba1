"""Which features matter, alone or in pairs, judged from means over coarse cells.

The trend's cost grows with the square of the features, and every useless one adds noise to it and
to the search. Two features that matter only together offer a gradient no slope at all.
"""

import math

import numpy as np

from kernreg.common.units import ceil_div
from kernreg.compute.jit import read_only
from kernreg.compute.kernel.cells import BINS, MAX_ROWS, assign_bins, explain_pairs, sum_bins
from kernreg.compute.kernel.rows import Rows
from kernreg.compute.threads import run_chunks, spans

_MAX_CELLS = 6e6  # rows × features
_MAX_PAIR_CELLS = 3e8  # rows × pairs of features
_MIN_ROWS, _EDGE_ROWS = 2000, 1024
_SORTED_ROWS = 1 << 15
_ROUNDS = 8
_CELLS_PER_CHUNK = 1 << 16


def neighbours_resemble(rows: Rows, columns: np.ndarray, n_jobs: int | None) -> list[bool]:
    """For each of `columns`: whether rows that are next to each other in it have like targets."""
    step = ceil_div(len(rows.heads), _SORTED_ROWS)
    signs = np.sign(rows.means[::step] - np.median(rows.means[::step]))

    def resemble(column: int) -> bool:
        values = rows.points[rows.heads[::step], column]
        order = np.argsort(values)
        products = (signs[order[1:]] * signs[order[:-1]])[np.diff(values[order]) > 0]
        return bool(products.sum() > 4 * math.sqrt(len(products)))

    return run_chunks(resemble, columns, n_jobs)


def screened_rows(n_features: int) -> int:
    """The most rows that a Screen looks at."""
    return int(np.clip(_MAX_CELLS / n_features, _MIN_ROWS, MAX_ROWS))


def influential_columns(
    points: np.ndarray, nominal: np.ndarray, scales: list[np.ndarray], n_jobs: int | None
) -> np.ndarray:
    """The columns with a main effect on any of these versions of a target, each (n_rows,)."""
    screen = Screen(points, np.arange(len(points)), nominal, n_jobs)
    kept = np.sum([screen.main_effects(screen.sample(values))[0] for values in scales], axis=0) > 0
    kept[nominal] |= np.fmax.reduce(points[:, nominal], axis=0) >= BINS  # too many for the bins
    return np.flatnonzero(kept)


def find_jumps(
    points: np.ndarray, errors: np.ndarray, columns: np.ndarray, n_jobs: int
) -> dict[int, tuple[float, float]]:
    """By column, the neighbouring values between which `errors` (n_rows,) clearly jump.

    Windows on either side differ at a steep slope too, but only at a jump do short ones as much.
    """

    def find(p: int) -> tuple[float, float] | None:
        order = np.argsort(points[:, p])[: np.count_nonzero(~np.isnan(points[:, p]))]
        values, sums = points[order, p], np.append(0, np.cumsum(errors[order]))
        if (wide := len(order) // 64) < 8:
            return None
        cuts = wide + np.flatnonzero(np.diff(values[wide - 1 : -wide]) > 0)
        if len(cuts) < len(order) / 4:  # few values have knots of their own
            return None
        rises = sums[cuts + wide] - 2 * sums[cuts] + sums[cuts - wide]
        cut, rise = cuts[np.abs(rises).argmax()], rises[np.abs(rises).argmax()]
        near = sums[cut + wide // 4] - 2 * sums[cut] + sums[cut - wide // 4]
        clear = abs(rise) > 6 * errors.std() * math.sqrt(2 * wide) and near / rise > 0.7 / 4
        return (float(values[cut - 1]), float(values[cut])) if clear else None

    found = run_chunks(find, columns.tolist(), n_jobs if len(points) > _EDGE_ROWS * 8 else 1)
    return {p: jump for p, jump in zip(columns.tolist(), found, strict=True) if jump}


class Screen:
    """Quantile bins of a sample of the rows. Gains are sums of squares beyond chance, over σ²."""

    def __init__(
        self, points: np.ndarray, rows: np.ndarray, nominal: np.ndarray, n_jobs: int | None
    ) -> None:
        """`rows` are the positions in `points` (n_rows, n_features) to sample from."""
        m = points.shape[1]
        self._step = ceil_div(len(rows), screened_rows(m))
        rows, self._n_jobs = rows[:: self._step].copy(), n_jobs
        ordered = np.sort(points[rows[:: ceil_div(len(rows), _EDGE_ROWS)]].T.copy())
        ranks = np.outer(np.arange(1, BINS), (ordered == ordered).sum(axis=1) - 1) // BINS
        edges = ordered[np.arange(m), ranks]
        # A value that fills the upper bins, as in a flag that is mostly set, is parted from below.
        top = np.fmax.reduce(ordered, axis=1)
        edges = np.ascontiguousarray(np.where(edges == top, np.nextafter(top, -np.inf), edges))
        self._bins = np.empty((len(rows), m), np.uint8)
        points, nominal = read_only(points), read_only(nominal, np.bool_)

        def assign(span: tuple[int, int]) -> None:
            assign_bins(points, rows[slice(*span)], edges, nominal, self._bins[slice(*span)])

        run_chunks(assign, spans(len(rows), ceil_div(_CELLS_PER_CHUNK, m)), n_jobs)
        self._columns = np.ascontiguousarray(self._bins.T)
        self._counts = self._sums(np.ones(len(rows)))

    def sample(self, values: np.ndarray) -> np.ndarray:
        """The sampled rows' values, centred, within [-1, 1], and with outliers cut down."""
        values = values[:: self._step] - np.median(values[:: self._step][:_EDGE_ROWS])
        limit = 4 * np.quantile(np.abs(values), 0.95) or np.abs(values).max() or 1.0
        values = np.clip(values / limit, -1, 1)
        return np.asarray((values - values.mean()) / 2)

    def main_effects(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each feature's gain by forward selection (0 if it has none), and the residuals.

        The more features have been selected, the less evidence the next one needs, as in the
        control of false discoveries.
        """
        m, residuals = len(self._counts), values.copy()
        gains = np.zeros(m)
        for _ in range(_ROUNDS):
            taken = np.count_nonzero(gains)
            found = self._gains(self._sums(residuals), self._counts, residuals, m / (taken + 1))
            for p in np.argsort(-found, kind="stable"):
                if found[p] <= 0 and not gains[p]:
                    continue
                counts = self._counts[p]
                sums = np.bincount(self._columns[p], residuals, BINS + 1)
                if not gains[p]:  # a feature selected just now may have explained the same
                    odds = m / (np.count_nonzero(gains) + 1)
                    gains[p] = max(self._gains(sums[None], counts[None], residuals, odds)[0], 0)
                if gains[p]:
                    residuals -= (sums / np.maximum(counts, 1))[self._columns[p]]
            if np.count_nonzero(gains) == taken:
                break
        return gains, residuals

    def pair_effects(self, residuals: np.ndarray) -> np.ndarray:
        """Each feature's greatest gain together with one other, beyond their main effects."""
        m, n = self._columns.shape
        pairs = max(m * (m - 1) // 2, 1)
        step = ceil_div(n, int(max(_MAX_PAIR_CELLS / pairs, _MIN_ROWS)))
        columns, values = np.ascontiguousarray(self._columns[:, ::step]), residuals[::step]
        values = (values - values.mean()) / (np.ptp(values) or 1.0)

        def explain(span: tuple[int, int]) -> np.ndarray:
            best, cells = np.zeros(m), np.empty((2, (BINS + 1) ** 2))
            for p in range(*span):
                found = np.zeros(m)
                explain_pairs(columns, values, p, math.log(pairs), cells, found)
                found[p] = found.max()
                np.maximum(best, found, out=best)
            return best

        chunks = spans(m - 1, ceil_div(8 * _CELLS_PER_CHUNK, m * len(values)))
        return np.asarray(np.max([np.zeros(m), *run_chunks(explain, chunks, self._n_jobs)], axis=0))

    def _sums(self, values: np.ndarray) -> np.ndarray:
        sums = np.zeros((len(self._columns), BINS + 1))
        sum_bins(self._bins, values, sums)
        return sums

    @staticmethod
    def _gains(sums: np.ndarray, counts: np.ndarray, values: np.ndarray, odds: float) -> np.ndarray:
        """By the bins' means or by a line through them, whichever lies further beyond chance."""
        surprise, variance = max(math.log(odds), 0.0), values.var() + 1e-300
        freedom = np.count_nonzero(counts, axis=1) - 1
        means = (sums**2 / np.maximum(counts, 1)).sum(axis=1) / variance
        means -= freedom + 2 * np.sqrt(freedom * surprise) + 2 * surprise
        places = np.arange(BINS + 1) - (counts * np.arange(BINS + 1)).sum(1)[:, None] / len(values)
        line = (sums * places).sum(1) ** 2 / ((counts * places**2).sum(1) + 1e-9) / variance
        return np.where(freedom > 0, np.maximum(means, line - 2 * surprise - 3), 0.0)
