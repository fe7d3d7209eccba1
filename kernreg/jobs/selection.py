"""Picking jobs from a table: by period, by the value of a column, or by id."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta
from pathlib import PurePath
from typing import Any

from kernreg.common.errors import InputError, warn
from kernreg.common.optional import pd, text_dtype
from kernreg.common.text import category_text, column_key, listed
from kernreg.common.units import parse_duration
from kernreg.jobs.arrays import JobArrays
from kernreg.jobs.column_names import find_column
from kernreg.jobs.schema import TIME_COLUMNS
from kernreg.jobs.states import STATES, UNFINISHED_STATES, state_name
from kernreg.jobs.store.timeline import end_times
from kernreg.jobs.table import filled_columns, from_seconds, has_values
from kernreg.jobs.values import read_time

# What Slurm calls two of our columns.
SYNONYMS = {"account": "group", "partition": "queue"}
_CALENDAR = {"year": "Y", "month": "M", "day": "D"}
# In the name of an output file, such as slurm-123_4.out.
_ID_IN_NAME = re.compile(r"(?:(\d+)_)?(\d+)\D*$")


def key_column(jobs: pd.DataFrame, name: str, purpose: str) -> pd.Series[Any]:
    """A column in any spelling, or the year, month or day on which each job ended."""
    key = column_key(name)
    if (column := find_column(name, jobs.columns)) and has_values(jobs, column):
        return jobs[column]
    if has_values(jobs, SYNONYMS.get(key, "")):
        return jobs[SYNONYMS[key]].rename(key)
    if key in _CALENDAR and (ended := end_dates(jobs)).notna().any():
        return (
            ended.dt.to_period(_CALENDAR[key]).astype(text_dtype()).where(ended.notna()).rename(key)
        )
    raise InputError(f"cannot {purpose} {name!r}; these jobs have {listed(filled_columns(jobs))}")


def as_labels(column: pd.Series[Any]) -> pd.Series[Any]:
    """Any column as text; what is unknown stays so."""
    return (
        column
        if column.dtype == text_dtype()
        else column.map(category_text, "ignore").astype(text_dtype())
    )


def end_dates(jobs: pd.DataFrame) -> pd.Series[Any]:
    """When each job ended, by the rule that the models use; NaT for one without any time."""
    times = JobArrays.of_table(jobs.filter([*TIME_COLUMNS, "runtime", "cpu_time", "cpus"]))
    return pd.Series(from_seconds(end_times(times, times.number("submit"))), jobs.index)


def moment(value: Any, name: str) -> pd.Timestamp | None:
    """A date or time, or a duration such as `7d`, which counts back from the local time now."""
    if value is None:
        return None
    if isinstance(value, str) and re.fullmatch(r"(\s*[\d.]+\s*[a-zA-Z]+)+\s*", value):
        with suppress(InputError, OverflowError):
            value = timedelta(seconds=parse_duration(value))
    if isinstance(value, timedelta):
        return pd.Timestamp(datetime.now() - value).floor("s")
    try:
        dated = isinstance(value, date) or (
            isinstance(value, str) and value.isdigit() and len(value) < 9
        )
        return pd.Timestamp(read_time(name, pd.Timestamp(value) if dated else value), unit="s")
    except ValueError:
        raise InputError(
            f"{name} must be a date such as 2024-03-01, a time such as 2024-03-01T12:00, or a "
            f"duration before now such as 7d, not {value!r}"
        ) from None


def in_period(
    jobs: pd.DataFrame, since: pd.Timestamp | None, until: pd.Timestamp | None
) -> pd.DataFrame:
    """The jobs that ended from `since` to just before `until`, and those that have yet to end."""
    if since is None and until is None:
        return jobs
    if since is not None and until is not None and since >= until:
        raise InputError(f"the period is empty: since is {since}, and until is {until}")
    ended = end_dates(jobs)
    if ended.isna().all():
        raise InputError("these jobs have no submit, start or end time, so they have no period")
    if untimed := int(ended.isna().sum()):
        warn(f"jobs with no submit, start or end time are left out of the period: {untimed:,}")
    keep = ended.notna()
    if since is not None:
        keep &= (ended >= since) | jobs["state"].isin(UNFINISHED_STATES)
    if until is not None:
        keep &= ended < until
    if not keep.any():
        raise InputError(
            f"no job ended in this period; they ended from {ended.min():%Y-%m-%d %H:%M} to "
            f"{ended.max():%Y-%m-%d %H:%M}"
        )
    return jobs[keep]


def matching(jobs: pd.DataFrame, where: Mapping[str, Any]) -> pd.DataFrame:
    """The jobs that have, in each of these columns, the value or one of the values given."""
    keep = pd.Series(True, jobs.index)
    for name, wanted in where.items():
        column = as_labels(key_column(jobs, name, "select by"))
        several = isinstance(wanted, Iterable) and not isinstance(wanted, str)
        values = [category_text(value) for value in (wanted if several else [wanted])]
        if column.name == "job_id":
            keep &= _with_ids(jobs, column, values)
        else:
            keep &= column.isin(
                list(map(known_state, values)) if column.name == "state" else values
            )
        if not keep.any():  # the values that exist are not listed: they may be other users' names
            raise InputError(f"no job is left with {name} {listed(values)}")
    return jobs[keep]


def known_state(word: str) -> str:
    """Our name for a state, also from Slurm's code for it."""
    if (state := state_name(word)) is None:
        raise InputError(f"a state is one of {', '.join(STATES)}, not {word!r}")
    return state


def id_candidates(text: str) -> list[str]:
    """The ids that an id or the name of an output file may mean, the likeliest first."""
    found = _ID_IN_NAME.search(PurePath(text).name)
    if found is None:
        return [text]
    return list(dict.fromkeys([text, "_".join(filter(None, found.groups())), found[2]]))


def _with_ids(jobs: pd.DataFrame, ids: pd.Series[Any], wanted: list[str]) -> pd.Series[Any]:
    """An array's id stands for all of its tasks, and a task also goes by its raw id."""
    names = [ids, ids.str.replace(r"(?:[_+\[].*|\.\D.*)$", "", regex=True)]
    names += [as_labels(jobs[c]) for c in jobs.columns if column_key(c) == "jobidraw"]
    candidates = {text: id_candidates(text) for text in wanted}
    every = [each for some in candidates.values() for each in some]
    present = set().union(*(column[column.isin(every)] for column in names))
    chosen = {
        text: next(filter(present.__contains__, some), None) for text, some in candidates.items()
    }
    if present and (missing := [text for text, found in chosen.items() if found is None]):
        warn(f"no job has the id {listed(missing)}")
    found = list(filter(None, chosen.values()))
    return pd.concat([column.isin(found) for column in names], axis=1).any(axis=1)
