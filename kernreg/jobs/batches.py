"""The tables of one call to `observe`, which must come in the order of time."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from kernreg.common.errors import InputError
from kernreg.jobs.arrays import JobArrays
from kernreg.jobs.states import UNFINISHED_STATES
from kernreg.jobs.store.timeline import end_times, submit_times
from kernreg.jobs.streams import frames_of

_LATE_SHARE = 0.05  # some records always arrive late
_FEW = 20  # jobs, which tell neither how far time has come nor that it has gone back


def batches_of(jobs: Any) -> Iterable[Any]:
    """Those of a stream or an iterator; anything else is one batch."""
    if type(jobs) is dict:
        return [jobs]
    return frames_of(jobs) or (jobs if isinstance(jobs, Iterator) else [jobs])


class TimeOrder:
    """Refuses batches whose new jobs had ended before those of earlier batches were submitted.

    So they may be sorted by submission, start or end, and may overlap. In any other order, a
    method would take old jobs for the latest news.
    """

    def __init__(self) -> None:
        self._earlier: list[JobArrays] = []
        self._reached = -np.inf
        self._n_jobs = self._n_late = 0

    def check(self, jobs: JobArrays, n_new: int) -> None:
        """Take in the next batch, of which so many jobs were not known."""
        if sum(map(len, self._earlier)) >= _FEW:
            submitted = np.concatenate([_finished(batch)[0] for batch in self._earlier])
            if len(submitted):
                self._reached = max(self._reached, float(np.quantile(submitted, 0.9)))
            self._earlier.clear()
        self._earlier.append(jobs)
        self._n_jobs += len(jobs)
        if self._reached > -np.inf:
            n_in_time = len(jobs) - int((_finished(jobs)[1] < self._reached).sum())
            self._n_late += max(n_new - n_in_time, 0)
        if self._n_late >= max(_FEW, _LATE_SHARE * self._n_jobs):
            raise InputError(
                f"the batches are not in time order: {self._n_late:,} jobs ended before those of "
                "an earlier batch were submitted, so nothing was learnt. Order them by their "
                "submit time (ORDER BY in SQL), or pass them as one table"
            )


def _finished(jobs: JobArrays) -> tuple[np.ndarray, np.ndarray]:
    """When the finished jobs were submitted and when they ended; none if they have no times."""
    if (submitted := submit_times(jobs)) is None:
        return np.empty(0), np.empty(0)
    codes, states = jobs.label("state")
    finished = np.array([*(state not in UNFINISHED_STATES for state in states), True])[codes]
    return submitted[finished], end_times(jobs, submitted)[finished]
