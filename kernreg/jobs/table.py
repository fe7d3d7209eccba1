"""The job table: one row a job, fixed column names and units, null for whatever is unknown.

Text columns have pandas' ``str`` dtype, numbers are float64 (seconds, bytes, counts) and times
are ``datetime64[us]`` without a zone: UTC where the source says which zone it means.
"""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from kernreg.common.errors import Count, InputError, Row, warn
from kernreg.estimators.encoding import category_text
from kernreg.jobs.states import FINAL_STATES, STATES, UNFINISHED_STATES, state_name

__all__ = [
    "COLUMNS",
    "CORE_COLUMNS",
    "FINAL_STATES",
    "ID_COLUMNS",
    "LHCB_COLUMNS",
    "NODE_COLUMNS",
    "NUMBER_COLUMNS",
    "OUTCOME_COLUMNS",
    "STATES",
    "TEXT_COLUMNS",
    "TIME_COLUMNS",
    "UNFINISHED_STATES",
    "as_job_table",
    "column_key",
    "default_features",
    "has_values",
    "is_job_table",
    "is_synthetic",
    "job_keys",
    "memory_is_virtual",
    "names_jobs",
    "production_name",
    "state_name",
]

CORE_COLUMNS = (
    *("job_id", "user", "group", "name", "queue", "state", "submit", "start", "end"),
    *("runtime", "cpu_time", "requested_time", "memory", "requested_memory"),
    *("cpus", "nodes", "tasks"),
)
LHCB_COLUMNS = (
    *("job_type", "production", "version", "run", "trigger", "hs06", "events"),
    *("file_size", "event_size", "luminosity", "multiplicity", "time_per_event"),
)
# `record_id` stands in for a `job_id` that the source does not keep stable between exports.
ID_COLUMNS = ("job_id", "record_id", "array_index", "step", "run")
COLUMNS = (
    *CORE_COLUMNS,
    *LHCB_COLUMNS,
    *("cluster", "record_id", "array_index", "step", "memory_is_virtual"),
)
TEXT_COLUMNS = (
    *("job_id", "user", "group", "name", "queue", "state"),
    *("job_type", "production", "version", "trigger"),
    *("cluster", "record_id", "array_index", "step"),
)
TIME_COLUMNS = ("submit", "start", "end")
NUMBER_COLUMNS = tuple(
    name for name in COLUMNS if name not in (*TEXT_COLUMNS, *TIME_COLUMNS, "memory_is_virtual")
)
# Known only once the job has run.
OUTCOME_COLUMNS = (
    *("start", "end", "state", "runtime", "cpu_time", "memory", "time_per_event"),
    "memory_is_virtual",
)
# Known only once a node has been chosen.
NODE_COLUMNS = (
    *("hs06", "cpu_type", "cpu_frequency", "cores", "cache_size", "memory_size", "free_memory"),
    *("load", "cpu_model", "host", "site"),
    *("WNMODEL", "WNCPUPOWER", "WNCACHE", "WNMJFHS06", "WorkerNode", "Location"),
)

# Sources write 0 for "not measured" or "not asked for" in these.
_ZERO_IS_UNKNOWN = {
    *("memory", "requested_memory", "requested_time", "cpus", "nodes", "tasks"),
    *("hs06", "time_per_event"),
}
_TEXT = pd.StringDtype("pyarrow", na_value=np.nan)
_TIME = "datetime64[us]"


def column_key(name: object) -> str:
    """A column name without its letter case, spaces, hyphens and underscores."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFKC", str(name))).casefold()


_OUR_NAMES = {column_key(name): name for name in COLUMNS}


def names_jobs(header: Iterable[object]) -> bool:
    """Whether these column names are a job table's. A `runtime` or `memory` alone is not enough."""
    names = {_OUR_NAMES.get(column_key(name)) for name in header}
    return (
        ("job_id" in names and len(names & set(COLUMNS)) > 1)
        or {"start", "end", "state"} <= names
        or {"user", "submit"} <= names
        or {"submit", "state"} <= names
        or {"cpu_time", "hs06", "events"} <= names
        or ("time_per_event" in names and bool(names & {"job_type", "production", "run"}))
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


def production_name(text: str) -> str:
    """Reports pad a production's number with zeros and database exports do not."""
    return re.sub(r"^0+(?=[0-9]+$)", "", text)


def as_job_table(jobs: Any) -> pd.DataFrame:
    """A pandas or polars frame, one mapping or a list of mappings, as a job table.

    Names, dtypes and states are normalised, and `runtime`, `state` and `time_per_event` are
    derived where they follow from other columns. The input is not changed, rows keep their
    order, and other columns are kept as they are.
    """
    frame = _with_our_names(_as_pandas(jobs))
    for name in frame.columns:
        if name in TEXT_COLUMNS:
            frame[name] = _text(frame[name])
        elif name in TIME_COLUMNS:
            frame[name] = _times(frame[name])
        elif name in NUMBER_COLUMNS:
            frame[name] = _numbers(frame[name])
        elif name == "memory_is_virtual" and frame[name].dtype != bool:
            frame[name] = _text(frame[name]).str.lower().isin(["true", "1"])
    if "production" in frame:
        frame["production"] = _relabel(frame["production"], production_name)
    if "state" in frame and not set(frame["state"].unique().dropna()) <= set(STATES):
        frame["state"] = _relabel(frame["state"], _known_state)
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
        keys[anonymous] = _hash(jobs[anonymous], (*CORE_COLUMNS, *LHCB_COLUMNS, "cluster"))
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


def _as_pandas(jobs: Any) -> pd.DataFrame:
    if isinstance(jobs, pd.DataFrame):
        return jobs.reset_index(drop=True)
    if isinstance(jobs, Mapping):
        columnar = jobs and all(np.ndim(value) == 1 for value in jobs.values())
        return pd.DataFrame(dict(jobs) if columnar else [dict(jobs)])
    if isinstance(jobs, pd.Series):
        return pd.DataFrame([jobs.to_dict()])
    if isinstance(jobs, list | tuple) and all(isinstance(job, Mapping) for job in jobs):
        return pd.DataFrame([dict(job) for job in jobs])
    if hasattr(jobs, "to_pandas"):
        return pd.DataFrame(jobs.to_pandas())
    raise InputError(
        f"jobs must be a data frame, a mapping or a list of mappings, not {type(jobs).__name__}; "
        "kernreg.read_jobs reads a file"
    )


def _with_our_names(frame: pd.DataFrame) -> pd.DataFrame:
    kept = {*frame.columns} & {*COLUMNS}
    names = []
    for name in frame.columns:
        ours = _OUR_NAMES.get(column_key(name), name)
        names.append(name if ours in kept or name in frame.attrs.get("unlisted", ()) else ours)
    if len(set(names)) < len(names):
        twice = next(name for name in names if names.count(name) > 1)
        raise InputError(f"the job table has two columns for {twice!r}; drop or rename one")
    return frame.set_axis(names, axis="columns")


def _relabel(column: "pd.Series[Any]", label: Any) -> "pd.Series[Any]":
    codes, values = pd.factorize(column)
    labels = pd.array([label(value) for value in values], dtype=_TEXT)
    return pd.Series(labels.take(codes, allow_fill=True), name=column.name)


def _text(column: "pd.Series[Any]") -> "pd.Series[Any]":
    if isinstance(column.dtype, pd.StringDtype) or column.dtype.kind in "iu":
        text = column.astype(_TEXT)
    else:
        text = _relabel(column, category_text)
    blank = text == ""
    return text.mask(blank) if blank.any() else text


def _known_state(word: str) -> str | None:
    state = state_name(word)
    if state is None and word.strip():
        raise InputError(f"column 'state' holds {word!r}; use one of {', '.join(STATES)}")
    return state


def _refuse(column: "pd.Series[Any]", parsed: "pd.Series[Any]", expected: str) -> None:
    bad = parsed.isna() & column.notna() & (column != "")
    if bad.any():
        row = int(bad.to_numpy().argmax())
        raise InputError(
            f"column {column.name!r}, row {row + 1}: {column.iloc[row]!r} is not {expected}"
        )


def _times(column: "pd.Series[Any]") -> "pd.Series[Any]":
    if column.dtype == _TIME:
        return column
    if column.dtype.kind in "iuf":
        # Beyond the year 9999 a number is not in seconds.
        seconds = column.astype("float64").where(column.abs() < 2.5e11)
        times = pd.to_datetime((seconds * 1e6).round(), unit="us", utc=True)
    else:
        times = pd.to_datetime(column, format="ISO8601", utc=True, errors="coerce")
    if column.dtype.kind != "M":
        _refuse(column, times, "a time (a datetime, ISO 8601 text or seconds since 1970)")
    return times.dt.tz_localize(None).astype(_TIME)


def _numbers(column: "pd.Series[Any]") -> "pd.Series[Any]":
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    elif column.dtype.kind not in "iuf":
        parsed = pd.to_numeric(column.astype(object), errors="coerce")
        _refuse(column, parsed, "a number (times are in seconds, sizes in bytes)")
        column = parsed
    values = column.astype("float64").to_numpy()
    unknown = (values <= 0 if column.name in _ZERO_IS_UNKNOWN else values < 0) | (values == np.inf)
    if not unknown.any():
        return column.astype("float64")
    # -1 is the usual mark for "missing", -2 is Bookkeeping's for "mixed", and no limit is no news.
    odd = unknown & ~np.isin(values, (0, -1, -2))
    if odd.any() and column.name != "requested_time":
        warn(
            *(f"column {column.name!r}: ", Count(odd.sum()), " negative or infinite values are "),
            *(
                f"taken as unknown (the first is {values[odd][0]:g}, in ",
                Row(odd.argmax() + 1),
                ")",
            ),
            kind="impossible_values",
            place=str(column.name),
        )
    return pd.Series(np.where(unknown, np.nan, values), name=column.name)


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
