"""The job table: one row a job, fixed column names and units, null for whatever is unknown.

Text columns have pandas' ``str`` dtype, numbers are float64 (seconds, bytes, counts) and times
are ``datetime64[us]`` without a zone: UTC where the source says which zone it means.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from kernreg.common.errors import Count, InputError, Reasons, Row, Total, warn
from kernreg.common.optional import from_pandas, pd, text_dtype
from kernreg.common.text import column_key, well_formed
from kernreg.estimators.encoding import as_frame
from kernreg.jobs.arrays import numbers_of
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
from kernreg.jobs.streams import as_mapping, frames_of
from kernreg.jobs.values import (
    INPUTS,
    MAX_EPOCH_SECONDS,
    NO_SENSE,
    READERS,
    RESULTS,
    derived,
    is_known,
    is_senseless,
    read_amount,
    read_time,
)

_SPARSE_CELLS = 1_000_000
_TIME = "datetime64[us]"


def is_job_table(frame: pd.DataFrame) -> bool:
    """Whether the rows are job records, so that ids and outcomes are not features."""
    return bool(frame.attrs.get("job_table")) or names_jobs(frame.columns)


def has_values(jobs: pd.DataFrame, column: str) -> bool:
    """Whether the column is there and known for at least one job."""
    return column in jobs.columns and bool(jobs[column].notna().any())


def filled_columns(table: pd.DataFrame) -> list[str]:
    """The columns that are known for at least one row."""
    return [name for name in table.columns if has_values(table, name)]


def core_time(jobs: pd.DataFrame) -> pd.Series[float]:
    """The core-seconds that each job's last attempt held."""
    known = jobs.reindex(columns=["core_time", "runtime", "cpus"])
    return known["core_time"].fillna(known["runtime"] * known["cpus"])


def memory_is_virtual(jobs: pd.DataFrame) -> bool:
    """Whether any job's `memory` is address space rather than resident memory."""
    return "memory_is_virtual" in jobs.columns and bool(jobs["memory_is_virtual"].any())


def is_synthetic(jobs: pd.DataFrame) -> bool:
    """Whether any row comes from `synthetic_jobs`."""
    return any(
        column in jobs and bool(jobs[column].astype(text_dtype()).str.startswith(label).any())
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


def as_job_table(jobs: Any, *, new: bool = False) -> pd.DataFrame:
    """A frame, an Arrow stream, a cursor, one mapping or a list of them, as a job table.

    Names, dtypes and states are normalised, and `runtime`, `state` and `time_per_event` are
    derived where they follow from other columns. The input is not changed, rows keep their
    order, and other columns are kept as they are. A `new` job whose input makes no sense is
    marked by NO_SENSE.
    """
    frame = _as_pandas(jobs)
    names = our_names(tuple(frame.columns), tuple(frame.attrs.get("unlisted", ())))
    frame = frame.set_axis(list(names), axis="columns")
    senseless = _take_out_senseless(frame) if new else False
    for name in names:
        if name in SCHEMA:
            frame[name] = _CONVERTERS[SCHEMA[name].kind](frame[name], name)
    _derive(frame)
    if np.any(senseless):
        frame["events"] = np.where(senseless, NO_SENSE, frame.get("events", np.nan))
    frame.attrs["job_table"] = True
    return frame


def _take_out_senseless(jobs: pd.DataFrame) -> Any:
    """Gives a mask of those jobs, none of which may stop the others."""

    def read(name: str, value: Any) -> float:
        with suppress(InputError):
            return read_amount(name, value)
        return NO_SENSE if name == "events" else read_amount(name, value)

    found: Any = False
    for name in filter(jobs.__contains__, INPUTS):
        column = jobs[name]
        column = column if column.dtype.kind in "iuf" else _by_value(column, name, read, float)
        if (rows := is_senseless(column.to_numpy(float, na_value=np.nan))).any():
            problem = Count(rows.sum(), "job"), f" whose {name} cannot be (the first is in "
            warn(*problem, Row(rows.argmax() + 1), ")", kind="senseless_jobs", place=name)
            jobs[name], found = column.mask(rows), found | rows
    return found


def with_columns(jobs: pd.DataFrame, needed: Collection[str]) -> pd.DataFrame:
    """The job table with our columns first, and null ones for the `needed` that it lacks."""
    # The absent columns share memory where pandas copies on writing; elsewhere `rename` copies.
    null = cache(lambda dtype: pd.Series(index=jobs.index, dtype=dtype))
    dtypes = dict.fromkeys(TEXT_COLUMNS, text_dtype()) | dict.fromkeys(TIME_COLUMNS, _TIME)
    names = [name for name in (*SCHEMA, *jobs.columns) if name in jobs or name in needed]
    columns = {n: jobs[n] if n in jobs else null(dtypes.get(n, float)).rename(n) for n in names}
    complete = pd.DataFrame(columns, copy=False)
    complete.attrs = jobs.attrs
    return complete


def from_seconds(seconds: np.ndarray) -> np.ndarray:
    """Seconds since 1970 as times; NaT for NaN and for what is outside the calendar."""
    known = (seconds > -3e9) & (seconds < MAX_EPOCH_SECONDS)
    result = np.round(np.where(known, seconds, 0) * 1e6).astype(np.int64).view(_TIME)
    result[~known] = np.datetime64("NaT", "us")
    return result


def report_time_per_event(jobs: pd.DataFrame, path: str) -> None:
    """Warn of the jobs for which it could not be derived."""
    if not (has_values(jobs, "cpu_time") and ("events" in jobs or "hs06" in jobs)):
        return
    unknown = pd.Series(np.nan, index=jobs.index)
    lost = jobs["cpu_time"].notna() & jobs.get("time_per_event", unknown).isna()
    reasons = {"no events": "events", "unknown hs06": "hs06", "no CPU time": "cpu_time"}
    counts = {why: (lost & ~(jobs.get(name, unknown) > 0)).sum() for why, name in reasons.items()}
    if lost.any():
        warn(
            *(f"{path}: time_per_event is unknown for ", Count(lost.sum(), "job")),
            *(" of ", Total(len(jobs)), " (", Reasons(counts), ")"),
            kind="unknown_values",
            place="time_per_event",
        )


def is_one_job(jobs: Any) -> bool:
    """Whether this is a row or a mapping, and not one with a sequence for each column."""
    if isinstance(jobs, dict | Mapping):
        for value in jobs.values():
            if type(value) in (str, float, int) or not _is_column(value):
                return True
        return not jobs
    return from_pandas(jobs, "Series")


def _is_column(value: Any) -> bool:
    return isinstance(value, list | tuple | range) or getattr(value, "ndim", 0) > 0


def _as_pandas(jobs: Any) -> pd.DataFrame:
    if is_one_job(jobs):
        jobs = [dict(jobs)]
    elif isinstance(jobs, Mapping):
        return _frame_of(dict(jobs)).reset_index(drop=True)
    if isinstance(jobs, Sequence) and not isinstance(jobs, str | bytes):
        return _from_rows([jobs] if as_mapping(jobs) else jobs)
    if (frames := frames_of(jobs)) is not None:
        return pd.concat(frames, ignore_index=True)
    if (frame := as_frame(jobs)) is not None:
        return frame.reset_index(drop=True)
    raise InputError(
        "jobs must be a data frame, an Arrow stream, a cursor, a mapping or a list of mappings, "
        f"not {type(jobs).__name__}; kernreg.read_jobs reads a file"
    )


def _from_rows(rows: Sequence[Any]) -> pd.DataFrame:
    jobs = [job for job in map(as_mapping, rows) if job is not None]
    if len(jobs) < len(rows):
        raise InputError(
            "the jobs of a list must be mappings, or rows that know their columns; "
            "pass a cursor itself, and not its tuples"
        )
    if len(jobs) * len(set().union(*jobs)) > max(_SPARSE_CELLS, 50 * sum(map(len, jobs))):
        raise InputError("the jobs share too few keys to form a table; keep only the shared ones")
    # Each may spell its names in its own way.
    return _frame_of([dict(zip(our_names(tuple(j)), j.values(), strict=True)) for j in jobs])


def _frame_of(values: Any) -> pd.DataFrame:
    try:
        return pd.DataFrame(values)
    except UnicodeEncodeError:
        return pd.DataFrame(_well_formed(values))


def _well_formed(value: Any) -> Any:
    if isinstance(value, dict):
        return dict(map(_well_formed, value.items()))
    if isinstance(value, list | tuple):
        return [*map(_well_formed, value)]
    return well_formed(value) if isinstance(value, str) else value


def _by_value(column: pd.Series[Any], name: str, read: Any, dtype: Any) -> pd.Series[Any]:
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
    converted = pd.array(values, dtype=dtype)
    if column.dtype == dtype and converted.equals(distinct.array):
        return column
    return pd.Series(converted.take(codes), dtype=dtype)


def _text(column: pd.Series[Any], name: str) -> pd.Series[Any]:
    typed = isinstance(column.dtype, pd.StringDtype) or column.dtype.kind in "iu"
    if name in ("state", "production") or not typed:
        return _by_value(column, name, READERS[SCHEMA[name].kind], text_dtype())
    text = column.astype(text_dtype())
    blank = text == ""
    return text.mask(blank) if blank.any() else text


def _flags(column: pd.Series[Any], name: str) -> pd.Series[Any]:
    return column if column.dtype == bool else _by_value(column, name, READERS["flag"], bool)


def _times(column: pd.Series[Any], name: str) -> pd.Series[Any]:
    if isinstance(column.dtype, pd.StringDtype):
        with suppress(ValueError):
            column = pd.to_datetime(column, format="ISO8601", utc=True)
    if column.dtype.kind != "M":
        if column.dtype.kind not in "iuf" or (column.abs() >= MAX_EPOCH_SECONDS).any():
            column = _by_value(column, name, read_time, float)
        column = pd.Series(from_seconds(column.astype(float).to_numpy()), column.index)
    return (column.dt.tz_convert(None) if column.dt.tz else column).astype(_TIME)


def _numbers(column: pd.Series[Any], name: str) -> pd.Series[Any]:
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
    inputs = ["runtime", "hs06", "cpu_time", "events", "time_per_event"]
    inputs += [] if "runtime" in jobs else ["start", "end"]
    for name, values in derived({n: numbers_of(jobs[n]) for n in inputs if n in jobs}).items():
        jobs[name] = values
    results = [name for name in RESULTS if name in jobs]
    if results:
        state = (
            jobs["state"] if "state" in jobs else pd.Series(index=jobs.index, dtype=text_dtype())
        )
        if state.hasnans:
            if state.isna().all():
                jobs.attrs["states_are_assumed"] = True
            state = state.mask(state.isna() & jobs[results].notna().any(axis=1), "completed")
        jobs["state"] = state
