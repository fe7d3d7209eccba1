"""What a predictor may know of jobs at their submission, from a table or from one mapping."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kernreg.common.errors import InputError
from kernreg.estimators.encoding import category_text
from kernreg.jobs.records import known_codes, numbers, seconds
from kernreg.jobs.store import History
from kernreg.jobs.table import COLUMNS, column_key, production_name

_LABELS = ("user", "group", "name", "queue", "job_type", "production")
_SIZES = ("requested_time", "requested_memory", "cpus")
_OUR_NAMES = {column_key(name): name for name in COLUMNS}
_COLUMNS = frozenset(COLUMNS)
_EPOCH = datetime(1970, 1, 1)


class NewJobs(NamedTuple):
    """Each field is an array for a table, and a number for one job."""

    source: pd.DataFrame | Mapping[str, Any]
    fields: dict[str, Any]  # label codes, sizes, and the submit time (NaN if it is not given)
    now: float  # running jobs are taken to have run until this time


def from_table(jobs: pd.DataFrame, history: History, now: float | None) -> NewJobs:
    fields = {name: known_codes(jobs, name, history.records.vocabulary) for name in _LABELS}
    fields |= {name: numbers(jobs, name) for name in _SIZES}
    clock = _clock(history, now)
    submit = seconds(jobs, "submit") if now is None else np.full(len(jobs), now)
    fields["submit"] = np.where(history.timed, np.maximum(submit, clock), np.nan)
    return NewJobs(jobs, fields, clock)


def from_mapping(job: Mapping[str, Any], history: History, now: float | None) -> NewJobs:
    """The same as `from_table`, without the cost of a frame."""
    if not _COLUMNS.issuperset(job):
        ours = {name: value for name, value in job.items() if name in _COLUMNS}
        job = {_our_name(name): value for name, value in job.items()} | ours
    vocabulary = history.records.vocabulary
    fields: dict[str, Any] = {}
    for name in _LABELS:
        text = job.get(name)
        if text is not None and (type(text) is not str or not text or name == "production"):
            text = _label(name, text)
        fields[name] = vocabulary.get(text, len(vocabulary))
    for name in _SIZES:
        size = job.get(name)
        fields[name] = math.nan if size is None else _size(name, size)
    clock = _clock(history, now)
    submit = moment(job.get("submit"), "submit") if now is None else now
    fields["submit"] = max(submit, clock) if submit is not None and history.timed else math.nan
    return NewJobs(job, fields, clock)


def moment(value: Any, name: str) -> float | None:
    """Seconds since 1970. A time without a zone is read as in a job table."""
    if value is None:
        return None
    try:
        time = datetime.fromisoformat(value) if isinstance(value, str) and value else value
        if isinstance(time, np.datetime64):
            time = pd.Timestamp(time)
        if _is_missing(time):
            return None
        if isinstance(time, datetime):
            naive = time if time.tzinfo is None else time.astimezone(UTC).replace(tzinfo=None)
            return (naive - _EPOCH).total_seconds()
        if abs(float(time)) < 2.5e11:
            return float(time)
    except (TypeError, ValueError):
        pass
    raise InputError(
        f"{name} must be a datetime, ISO 8601 text or seconds since 1970, not {value!r}"
    )


def _clock(history: History, now: float | None) -> float:
    """The history is never wound back, and one without times has no use for `now`."""
    return max(history.clock, now) if now is not None and history.timed else history.clock


@lru_cache(maxsize=256)
def _our_name(name: Any) -> Any:
    return _OUR_NAMES.get(column_key(name), name)


def _is_missing(value: Any) -> bool:
    return value is pd.NA or bool(value != value) or (isinstance(value, str) and not value)


def _label(name: str, value: Any) -> str | None:
    if _is_missing(value):
        return None
    text = category_text(value)
    return production_name(text) if name == "production" else text


def _size(name: str, value: Any) -> float:
    try:
        size = float(value.total_seconds() if hasattr(value, "total_seconds") else value)
    except (TypeError, ValueError):
        if np.ndim(value) == 0 and _is_missing(value):
            return math.nan
        raise InputError(
            f"{name} must be a number (times are in seconds, sizes in bytes), not {value!r}"
        ) from None
    return size if 0 < size < math.inf else math.nan
