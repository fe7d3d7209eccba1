"""Runs the all-pairs pass on threads, in pieces that depend on the data alone."""

import numpy as np

from kernreg.common.units import ceil_div
from kernreg.compute.kernel.all_pairs import TILE, finish, prepare, score_each, sweep
from kernreg.compute.kernel.blocks import Scale, Space, aligned, pack_in_order
from kernreg.compute.kernel.criteria import Task, criterion_value
from kernreg.compute.kernel.rows import Rows
from kernreg.compute.simd import LANES
from kernreg.compute.threads import run_chunks, spans, usable_cores

_MIN_PAIRS = 3_000_000  # a piece must outlast the start of a thread
_MAX_PAIRS = 200_000_000  # and end soon after Ctrl-C
_PIECES = 32


class AllPairs:
    """Leave-one-out scores of fixed rows, for any packed weights and bandwidth."""

    def __init__(self, rows: Rows, space: Space, task: Task, n_jobs: int | None) -> None:
        self.rows, self.space, self.task, self.n_jobs = rows, space, task, n_jobs
        self.scale = Scale.of(rows.means)
        self._exact = pack_in_order(rows, space, self.scale)
        self._n_rows = float(rows.counts.sum())
        self._targets = (
            rows.counts,
            (rows.means - self.scale.origin) / self.scale.unit,
            rows.scatter / self.scale.unit / self.scale.unit,
        )

    def score(self, weights: np.ndarray, bandwidth: float) -> float:
        """The criterion for one metric; threads share out the rows."""
        if len(self.rows.heads) ** 2 <= 2 * _MIN_PAIRS:  # one piece, so one call will do
            return float(self.scores(weights[None], np.array([bandwidth]))[0])
        outcomes = self.outcomes(weights, bandwidth)
        value = criterion_value(outcomes, *self._targets, self._n_rows, self.task)
        return value * self.scale.unit * self.scale.unit

    def scores(self, weights: np.ndarray, bandwidths: np.ndarray) -> np.ndarray:
        """One score for each row of `weights`; threads share out the metrics, not the rows."""

        def score_some(span: tuple[int, int]) -> np.ndarray:
            return score_each(
                self._exact,
                aligned(self._exact.shape, np.float32),
                self.space,
                weights[slice(*span)],
                bandwidths[slice(*span)],
                self.task,
                *self._targets,
                aligned((3, TILE), np.float32),
                aligned((3, TILE), np.float64),
            )

        size = ceil_div(5 * _MIN_PAIRS, len(self.rows.heads) ** 2)
        parts = run_chunks(score_some, spans(len(bandwidths), size), self.n_jobs)
        with np.errstate(over="ignore"):
            return np.concatenate(parts) * self.scale.unit * self.scale.unit

    def outcomes(self, weights: np.ndarray, bandwidth: float) -> np.ndarray:
        """For each distinct row, the figures of `criteria`, with the estimate in `scale`."""
        n = len(self.rows.heads)
        setting = (self.space, weights, bandwidth, self.task)
        fast = aligned(self._exact.shape, np.float32)
        single, margin, floor = prepare(self._exact, *setting, fast)
        blocks = fast if single else self._exact

        strips = _strips(n)
        sums = np.zeros((3, n))
        # A few strips at a time bound the memory; they are added in order whatever the threads.
        batch_size = _PIECES if n < 100_000 else 4 * usable_cores(self.n_jobs)
        for start, stop in spans(len(strips), batch_size):
            # Allocated here: a thread that needs the GIL soon puts the others to sleep.
            columns = aligned((stop - start, 3, TILE), blocks.dtype)
            calls = [
                (blocks, *setting, margin, first, last, scratch, np.zeros((3, n - first)))
                for (first, last), scratch in zip(strips[start:stop], columns, strict=True)
            ]
            run_chunks(lambda arguments: sweep(*arguments), calls, self.n_jobs)
            for *_, part in calls:
                sums[:, n - part.shape[1] :] += part

        outcomes = np.empty((n, 4))
        run_chunks(
            lambda span: finish(
                self._exact, *setting, single, floor, self._n_rows, sums, *span, outcomes
            ),
            spans(n, max(1, _MAX_PAIRS // 10 // n)),
            self.n_jobs,
        )
        return outcomes


def _strips(n: int) -> list[tuple[int, int]]:
    """Ranges of rows that have about equally many pairs with later rows."""
    pairs = min(max(n * n // (2 * _PIECES), _MIN_PAIRS), _MAX_PAIRS)
    strips, first = [], 0
    while first < n:
        left = (n - first) ** 2 - 2 * pairs
        height = n - first - int(left**0.5) if left > pairs else n
        last = min(n, first + ceil_div(max(height, 512), LANES) * LANES)
        strips.append((first, last))
        first = last
    return strips
