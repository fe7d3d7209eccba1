"""A lasting shift in what jobs need, and the job at which it began."""

from dataclasses import astuple, dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from kernreg.common.model_file import State
from kernreg.jobs.methods.productions.hierarchy import Key

# The keys in a model file, in the order of the fields of `Drift`.
_STORED_KEYS = (
    *("group", "job_id", "run", "trigger", "noticed_job_id", "delay", "before", "after"),
    *("position", "noticed_position"),
)


class JobLabel(NamedTuple):
    """What tells a person which job is meant."""

    job_id: str | None
    run: int | None
    trigger: str | None


@dataclass(frozen=True)
class Drift:
    """The target of `group` moved from `before` to `after`, from `job_id` on.

    It was noticed at `noticed_job_id`, when `delay` of the group's jobs since had ended. The
    positions are those of the two jobs in the order of prediction.
    """

    group: str
    job_id: str | None
    run: int | None
    trigger: str | None
    noticed_job_id: str | None
    delay: int
    before: float
    after: float
    position: int
    noticed_position: int

    def __str__(self) -> str:
        job = f"number {self.position + 1:,}" if self.job_id is None else self.job_id
        where = ", ".join(
            f"{name} {value}"
            for name, value in (("run", self.run), ("trigger", self.trigger))
            if value is not None
        )
        return (
            f"{self.group}: {self.after / self.before - 1:+.0%} from job {job} on"
            f"{f' ({where})' if where else ''}, noticed after {self.delay:,} results"
        )

    def to_state(self) -> State:
        return dict(zip(_STORED_KEYS, astuple(self), strict=True))

    @classmethod
    def from_state(cls, state: State) -> Self:
        return cls(*(state[key] for key in _STORED_KEYS))


class Alarm(NamedTuple):
    """A shift as the learner sees it. Positions count the results learnt before."""

    key: Key
    began: int
    noticed: int
    jobs: int  # of the group, from `began` to `noticed`
    before: float
    after: float

    def as_drift(self, group: str, first: JobLabel, last: JobLabel) -> Drift:
        """The shift with its group described, and its first and last jobs named."""
        _, began, noticed, jobs, before, after = self
        return Drift(group, *first, last.job_id, jobs, before, after, began, noticed)


def job_labels(jobs: pd.DataFrame, rows: Any) -> list[JobLabel]:
    """The labels of these rows of a job table."""
    columns = [
        jobs[name].iloc[rows].tolist() if name in jobs else [None] * len(rows)
        for name in JobLabel._fields
    ]
    known = [[None if pd.isna(value) else value for value in column] for column in columns]
    return [
        JobLabel(job_id, None if run is None else int(run), trigger)
        for job_id, run, trigger in zip(*known, strict=True)
    ]


def best_split(errors: np.ndarray, rising: bool) -> int:
    """Where a series steps up (or down): the first index of the later part, by least squares."""
    n = len(errors)
    steady = np.clip(errors, *np.quantile(errors, (0.02, 0.98)))
    sums = np.cumsum(steady - steady.mean())[:-1]
    before = np.arange(1, n)
    return int(np.argmax((-sums if rising else sums) / np.sqrt(before * (n - before)))) + 1
