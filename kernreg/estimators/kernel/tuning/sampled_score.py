"""Leave-one-out for large tables: some thousand left-out rows, each against all the others."""

import numpy as np

from kernreg.compute.kernel.criteria import Task, criterion_value
from kernreg.compute.kernel.index.tiles import Index
from kernreg.compute.kernel.rows import Rows
from kernreg.compute.threads import run_chunks, spans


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
        self._n_rows = float(rows.counts.sum())

    def outcomes(self, weights: np.ndarray, bandwidths: np.ndarray) -> np.ndarray:
        def estimate(span: tuple[int, int]) -> np.ndarray:
            points, slots = self.rows.points[slice(*span)], self._slots[slice(*span)]
            return self.index.outcomes(points, slots, weights, bandwidths, self._task)

        size = min(max(int(4e8 / self._n_rows / len(bandwidths)), 1), 128)
        return np.hstack(run_chunks(estimate, spans(len(self._slots), size), self._n_jobs))

    def scores(self, weights: np.ndarray, bandwidths: np.ndarray) -> np.ndarray:
        targets = self.rows.counts, self.rows.means, self.rows.scatter
        return np.array(
            [
                criterion_value(outcomes, *targets, self._n_rows, self._task)
                for outcomes in self.outcomes(weights, bandwidths)
            ]
        )
