"""What a predictor may know of jobs at their submission, from a table or from one mapping."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kernreg.jobs.records import known_codes
from kernreg.jobs.store import JobStore
from kernreg.jobs.timeline import numbers, seconds
from kernreg.jobs.values import read_job

_LABELS = ("user", "group", "name", "queue", "job_type", "production")
_SIZES = ("requested_time", "requested_memory", "cpus")


class NewJobs(NamedTuple):
    """Each field is an array for a table, and a number for one job."""

    source: pd.DataFrame | Mapping[str, Any]
    fields: dict[str, Any]  # label codes, sizes, and the submit time (NaN if it is not given)
    now: float  # running jobs are taken to have run until this time


def from_table(jobs: pd.DataFrame, store: JobStore, now: float) -> NewJobs:
    """`now` is in seconds, or NaN."""
    fields = {name: known_codes(jobs, name, store.records.vocabulary) for name in _LABELS}
    fields |= {name: numbers(jobs, name) for name in _SIZES}
    clock = _clock(store, now)
    submit = seconds(jobs, "submit") if math.isnan(now) else np.full(len(jobs), now)
    fields["submit"] = np.where(store.timed, np.maximum(submit, clock), np.nan)
    return NewJobs(jobs, fields, clock)


def from_mapping(given: Mapping[str, Any], store: JobStore, now: float) -> NewJobs:
    """The same as `from_table`, without the cost of a frame."""
    job, vocabulary = read_job(given, outcomes=False), store.records.vocabulary
    fields: dict[str, Any] = {n: vocabulary.get(job.get(n), len(vocabulary)) for n in _LABELS}
    for name in _SIZES:
        fields[name] = job.get(name, math.nan)
    clock = _clock(store, now)
    submit = job.get("submit", now) if math.isnan(now) else now
    fields["submit"] = max(submit, clock) if store.timed else math.nan
    return NewJobs(job, fields, clock)


def _clock(store: JobStore, now: float) -> float:
    """The clock is never wound back, and a store without times has no use for `now`."""
    return now if now > store.clock and store.timed else store.clock
