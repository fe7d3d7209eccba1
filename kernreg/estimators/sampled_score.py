"""Leave-one-out for large tables: some thousand left-out rows, each against all the others."""

import numpy as np

from kernreg.compute.blocks import Space
from kernreg.compute.criteria import FREEDOM, PRESS_STAR, Task, criterion_value
from kernreg.compute.index import Index
from kernreg.compute.kernels import GAUSSIAN, UNIFORM
from kernreg.compute.leave_one_out import AllPairs
from kernreg.compute.rows import Rows
from kernreg.compute.threads import run_chunks, spans

# How much wider a kernel has about as much weight as this one has rows that cannot be skipped.
_REACH = {GAUSSIAN: 3.0, UNIFORM: 1.5}
# The share of the score that one more row in reach must win, and where that price levels off.
_ROW_PRICE, _PRICE_BEND = 3e-6, 0.03


class SampledScore:
    def __init__(
        self, rows: Rows, index: Index, task: Task, chosen: np.ndarray, n_jobs: int | None
    ) -> None:
        """`chosen` are the distinct rows to leave out; `index` holds all of `rows`."""
        self.index, self._task, self._n_jobs = index, task, n_jobs
        wanted = np.zeros(len(rows.points) + 1, bool)  # the last is for padding, -1
        wanted[rows.heads[chosen]] = True
        heads = index.heads.values.ravel()
        self._slots = np.flatnonzero(wanted[heads])  # in the index's order, which suits the cache
        self.chosen = np.searchsorted(rows.heads, heads[self._slots])
        self.rows = rows.subset(self.chosen)
        self._everyone = float(rows.counts.sum())

    def outcomes(self, weights: np.ndarray, bandwidths: np.ndarray) -> np.ndarray:
        def estimate(span: tuple[int, int]) -> np.ndarray:
            points, slots = self.rows.points[slice(*span)], self._slots[slice(*span)]
            return self.index.outcomes(points, slots, weights, bandwidths, self._task)[0]

        size = min(max(int(4e8 / self._everyone / len(bandwidths)), 1), 128)
        return np.hstack(run_chunks(estimate, spans(len(self._slots), size), self._n_jobs))

    def scores(self, weights: np.ndarray, bandwidths: np.ndarray) -> np.ndarray:
        targets = self.rows.counts, self.rows.means, self.rows.scatter
        return np.array(
            [
                criterion_value(outcomes, *targets, self._everyone, self._task)
                for outcomes in self.outcomes(weights, bandwidths)
            ]
        )


class Reach:
    """The share of all rows that a query must visit, judged from the pairs of a sample.

    Beyond some hundred neighbours a wider kernel hardly lowers the error but makes every estimate
    dearer, so the search for a large table pays a small price for each row in reach.
    """

    def __init__(self, sample: Rows, space: Space, kernel: int) -> None:
        self._widening = _REACH.get(kernel, 0.0)
        self.can_prune = kernel in _REACH
        self._size = len(sample.heads)
        single = sample._replace(counts=np.ones(self._size))
        self._pairs = AllPairs(single, space, Task(kernel, PRESS_STAR, True, 0.1), 1)

    def share(self, weights: np.ndarray, bandwidth: float) -> float:
        if not self.can_prune:
            return 1.0
        freedom = self._pairs.outcomes(weights, self._widening * bandwidth)[:, FREEDOM]
        return float((freedom / (1 - freedom)).mean() / self._size)

    def surcharge(self, weights: np.ndarray, bandwidth: float, rows: int) -> float:
        """The factor on the score."""
        if not self.can_prune:
            return 1.0
        price = _ROW_PRICE * rows * self.share(weights, bandwidth)
        return 1 + _PRICE_BEND * float(np.log1p(price / _PRICE_BEND))
