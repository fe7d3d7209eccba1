"""The job table: one row a job, fixed column names and units, null for whatever is unknown.

Text columns have pandas' ``str`` dtype, numbers are float64 (seconds, bytes, counts) and times
are ``datetime64[us]`` without a zone: UTC where the source says which zone it means.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kernreg.common.errors import Count, InputError, Row, warn
from kernreg.common.text import column_key
from kernreg.estimators.encoding import as_frame
from kernreg.jobs.schema import (
    ID_COLUMNS,
    NODE_COLUMNS,
    OUTCOME_COLUMNS,
    SCHEMA,
    TEXT_COLUMNS,
    TIME_COLUMNS,
    names_jobs,
    our_names,
)
from kernreg.jobs.values import (
    MAX_EPOCH_SECONDS,
    READERS,
    is_known,
    read_amount,
    read_time,
)

_TEXT = pd.StringDtype("pyarrow", na_value=np.nan)
_TIME = "datetime64[us]"
_SEQUENCES = (list, tuple, range, np.ndarray, pd.Series, pd.Index, pd.api.extensions.ExtensionArray)
# What stands for a job without an id. Saved models hold hashes of these, so they never change.
_WHOLE_RECORD = (
    *("job_id", "user", "group", "name", "queue", "state", "submit", "start", "end", "runtime"),
    *("cpu_time", "requested_time", "memory", "requested_memory", "cpus", "nodes", "tasks"),
    *("job_type", "production", "version", "run", "trigger", "hs06", "events", "file_size"),
    *("event_size", "luminosity", "multiplicity", "time_per_event", "cluster"),
)


def is_job_table(frame: pd.DataFrame) -> bool:
    """Whether the rows are job records, so that ids and outcomes are not features."""
    return bool(frame.attrs.get("job_table")) or names_jobs(frame.columns)


def has_values(jobs: pd.DataFrame, column: str) -> bool:
    """Whether the column is there and known for at least one job."""
    return column in jobs.columns and bool(jobs[column].notna().any())


def memory_is_virtual(jobs: pd.DataFrame) -> bool:
    """Whether any job's `memory` is address space rather than resident memory."""
    return "memory_is_virtual" in jobs.columns and bool(jobs["memory_is_virtual"].any())


def is_synthetic(jobs: pd.DataFrame) -> bool:
    """Whether any row comes from `synthetic_jobs`."""
    return any(
        column in jobs and bool(jobs[column].astype("str").str.startswith(label).any())
        for column, label in (("origin", "synthetic"), ("job_id", "synthetic-"))
    )


def default_features(jobs: pd.DataFrame, *, node: bool = True) -> list[str]:
    """The columns that describe a job before it runs; `node=False` hides the machine's too."""
    hidden = [
        *ID_COLUMNS,
        *OUTCOME_COLUMNS,
        *TIME_COLUMNS,
        *jobs.attrs.get("unlisted", ()),
    ]
    keys = {column_key(name) for name in (hidden if node else [*hidden, *NODE_COLUMNS])}
    return [
        name
        for name in jobs.columns
        if column_key(name) not in keys and jobs[name].dtype.kind != "M" and has_values(jobs, name)
    ]


def as_job_table(jobs: Any) -> pd.DataFrame:
    """A pandas or polars frame, one mapping or a list of mappings, as a job table.

    Names, dtypes and states are normalised, and `runtime`, `state` and `time_per_event` are
    derived where they follow from other columns. The input is not changed, rows keep their
    order, and other columns are kept as they are.
    """
    frame = _as_pandas(jobs)
    names = our_names(tuple(frame.columns), tuple(frame.attrs.get("unlisted", ())))
    frame = frame.set_axis(list(names), axis="columns")
    for name in names:
        if name in SCHEMA:
            frame[name] = _CONVERTERS[SCHEMA[name].kind](frame[name], name)
    _derive(frame)
    frame.attrs["job_table"] = True
    return frame


def job_keys(jobs: pd.DataFrame) -> NDArray[np.uint64]:
    """A hash for each row that is equal for records of one job in different exports.

    A job is its cluster, id, submit time and array index or step. Without an id, the whole
    record stands for it. Rows of this table that nothing tells apart get distinct keys.
    """
    ids = jobs["job_id"] if "job_id" in jobs else pd.Series(index=jobs.index, dtype=_TEXT)
    if "record_id" in jobs:
        ids = jobs["record_id"].fillna(ids)
    keys = _hash(jobs.assign(job_id=ids), ("cluster", "job_id", "submit", "array_index", "step"))
    anonymous = ids.isna().to_numpy()
    if anonymous.any():
        keys[anonymous] = _hash(jobs[anonymous], _WHOLE_RECORD)
    repeat = pd.Series(keys).groupby(keys, sort=False).cumcount().to_numpy(np.uint64)
    return np.asarray(pd.util.hash_array(keys + repeat), dtype=np.uint64)


def _hash(jobs: pd.DataFrame, columns: Iterable[str]) -> NDArray[np.uint64]:
    """A sum over the known values, so that an absent column and a null one hash alike."""
    total = np.zeros(len(jobs), np.uint64)
    for name in columns:
        if has_values(jobs, name):
            codes, values = pd.factorize(jobs[name])
            salt = pd.util.hash_array(np.array([name], dtype=object))
            plain = values.to_numpy(object) if name in TEXT_COLUMNS else values.to_numpy()
            hashes = pd.util.hash_array(pd.util.hash_array(plain, categorize=False) ^ salt)
            total += np.append(hashes, np.uint64(0))[codes]
    return total


def holds_columns(jobs: Mapping[Any, Any]) -> bool:
    """Whether a mapping is a table, with a sequence for each column, rather than one job."""
    return bool(jobs) and all(isinstance(value, _SEQUENCES) for value in jobs.values())


def _as_pandas(jobs: Any) -> pd.DataFrame:
    if isinstance(jobs, Mapping) and holds_columns(jobs):
        return pd.DataFrame(dict(jobs)).reset_index(drop=True)
    if isinstance(jobs, Mapping | pd.Series):
        jobs = [dict(jobs)]
    if isinstance(jobs, list | tuple) and all(isinstance(job, Mapping) for job in jobs):
        # Each may spell its names in its own way.
        rows = [dict(zip(our_names(tuple(job)), job.values(), strict=True)) for job in jobs]
        return pd.DataFrame(rows)
    if (frame := as_frame(jobs)) is not None:
        return frame.reset_index(drop=True)
    raise InputError(
        f"jobs must be a data frame, a mapping or a list of mappings, not {type(jobs).__name__}; "
        "kernreg.read_jobs reads a file"
    )


def _by_value(column: "pd.Series[Any]", name: str, read: Any, dtype: Any) -> "pd.Series[Any]":
    """The column by the rule for one value, which is applied once to each distinct one."""
    try:
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
    except TypeError:  # such as lists
        codes, distinct = np.arange(len(column)), column
    values = []
    for code, value in enumerate(distinct):
        try:
            values.append(read(name, value))
        except InputError as error:
            raise InputError(Row((codes == code).argmax() + 1), f": {error}") from None
    return pd.Series(pd.array(values, dtype=dtype).take(codes), dtype=dtype)


def _text(column: "pd.Series[Any]", name: str) -> "pd.Series[Any]":
    typed = isinstance(column.dtype, pd.StringDtype) or column.dtype.kind in "iu"
    if name in ("state", "production") or not typed:
        return _by_value(column, name, READERS[SCHEMA[name].kind], _TEXT)
    text = column.astype(_TEXT)
    blank = text == ""
    return text.mask(blank) if blank.any() else text


def _flags(column: "pd.Series[Any]", name: str) -> "pd.Series[Any]":
    return column if column.dtype == bool else _by_value(column, name, READERS["flag"], bool)


def _times(column: "pd.Series[Any]", name: str) -> "pd.Series[Any]":
    if isinstance(column.dtype, pd.StringDtype):
        with suppress(ValueError):
            column = pd.to_datetime(column, format="ISO8601", utc=True)
    if column.dtype.kind != "M":
        if column.dtype.kind not in "iuf" or (column.abs() >= MAX_EPOCH_SECONDS).any():
            column = _by_value(column, name, read_time, float)
        column = pd.to_datetime((column.astype(float) * 1e6).round(), unit="us")
    return (column.dt.tz_convert(None) if column.dt.tz else column).astype(_TIME)


def _numbers(column: "pd.Series[Any]", name: str) -> "pd.Series[Any]":
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    elif column.dtype.kind not in "iuf":
        column = _by_value(column, name, read_amount, float)
    values = column.astype(float).to_numpy()
    unknown = ~(is_known(name, values) | np.isnan(values))
    if not unknown.any():
        return column.astype(float)
    # -1 is the usual mark for "missing", -2 is Bookkeeping's for "mixed", and no limit is no news.
    odd = unknown & ~np.isin(values, (0, -1, -2))
    if odd.any() and name != "requested_time":
        warn(
            *(f"column {name!r}: ", Count(odd.sum()), " negative or infinite values are taken as "),
            *(f"unknown (the first is {values[odd][0]:g}, in ", Row(odd.argmax() + 1), ")"),
            kind="impossible_values",
            place=name,
        )
    return pd.Series(np.where(unknown, np.nan, values))


_CONVERTERS = {
    **dict.fromkeys(("id", "label", "state"), _text),
    "flag": _flags,
    "time": _times,
    "number": _numbers,
}


def _derive(jobs: pd.DataFrame) -> None:
    if "runtime" not in jobs and "start" in jobs and "end" in jobs:
        # Local times can run backwards when the clocks change.
        elapsed = (jobs["end"] - jobs["start"]).dt.total_seconds()
        jobs["runtime"] = elapsed.where(elapsed >= 0)
    if {"hs06", "cpu_time", "events"} <= set(jobs.columns):
        derived = jobs["hs06"] * jobs["cpu_time"] / jobs["events"]
        derived = derived.where(np.isfinite(derived) & (derived > 0))
        given = jobs.get("time_per_event")
        jobs["time_per_event"] = derived if given is None else given.fillna(derived)
    results = [name for name in ("runtime", "cpu_time", "memory", "time_per_event") if name in jobs]
    if results:
        state = jobs["state"] if "state" in jobs else pd.Series(index=jobs.index, dtype=_TEXT)
        if state.hasnans:
            state = state.mask(state.isna() & jobs[results].notna().any(axis=1), "completed")
        jobs["state"] = state
