"""A lasting shift in what jobs need, and the job at which it began."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from kernreg.common.optional import pd


class JobLabel(NamedTuple):
    """What tells a person which job is meant."""

    job_id: str | None
    run: int | None
    trigger: str | None


class Shift(NamedTuple):
    """As a model remembers it: jobs with these `labels` have needed `change` more (0.35 is 35%).

    It `began` with those submitted at about that time. Times are seconds since 1970.
    """

    labels: dict[str, str]
    began: float
    noticed: float
    change: float

    @property
    def group(self) -> str:
        return in_words(self.labels)


def in_words(labels: dict[str, str]) -> str:
    return ", ".join(f"{name}={value}" for name, value in labels.items()) or "all jobs"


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
