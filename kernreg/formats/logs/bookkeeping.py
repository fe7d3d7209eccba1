"""What LHCb's Bookkeeping means by its fields, in XML reports and in exported tables alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from kernreg.common.errors import Count, warn
from kernreg.common.optional import text_dtype
from kernreg.common.text import column_key
from kernreg.formats.cells.arrays import blanked, matches
from kernreg.formats.cells.numbers import numbers
from kernreg.formats.cells.sheet import Column
from kernreg.formats.logs.job_columns import virtual_where
from kernreg.jobs.column_names import find_column
from kernreg.jobs.schema import TEXT_COLUMNS, our_name
from kernreg.jobs.table import as_job_table

# No other table would have one of these.
_TELLING = {
    *("wncpuhs06", "wnmemory", "diracjobid", "eventinputstat", "statisticsrequested"),
    *("tck", "numberofevents"),
}
# These stand in for our columns, and stay in the table under their own names too.
_STAND_INS = {
    "job_type": ("ProgramName", "ApplicationName"),
    "version": ("ApplicationVersion",),
    "site": ("Location",),
    "cpus": ("NumberOfProcessors",),
    "job_id": ("source_job_id", "source_name"),
}
_EXPECTED_EVENTS = ("EventInputStat", "StatisticsRequested")
FALLBACKS = (*_EXPECTED_EVENTS, *(name for names in _STAND_INS.values() for name in names))
_STEP = ("source_name", "StepID")
_NOT_FEATURES = (
    *_STEP,
    *("source_job_id", "FirstEventNumber", "EventInputStat", "StatisticsRequested"),
    *("ApplicationName", "ApplicationVersion", "Location", "NumberOfProcessors"),
    *("ConfigurationId", "WorkerNode", "WNCPUPOWER", "WNCACHE", "InputFiles", "OutputFiles"),
)
_OVER_STEPS = {
    "cpu_time": "sum",
    "runtime": "sum",
    "memory": "max",
    "cpus": "max",
    "start": "min",
    "end": "max",
}


def is_export(header: Sequence[str]) -> bool:
    """Whether a table has Bookkeeping's column names."""
    keys = set(map(column_key, header))
    return bool(keys & _TELLING) and sum(key in _TELLING or bool(our_name(key)) for key in keys) > 1


def has_steps(header: Sequence[str]) -> bool:
    """Whether several rows of a table may be one job."""
    return bool({"name", "stepid"} & set(map(column_key, header)))


def memory(column: Column) -> dict[str, Any]:
    """WNMEMORY is the application's peak virtual KB, unless it is the node's own memory.

    The node's is written `8195868kB` or, later, as a bare integer; the application's ends in
    `.0`. A database drops that ending, so in a table without any, all numbers are accepted.
    """
    if column.is_text:
        of_node = matches(column.values, r"(?i)kb\s*$")
        from_reports = column.sheet.row_labels is not None
        if from_reports or matches(column.values, r"\.0\s*$").any():
            of_node |= matches(column.values, r"^\s*[1-9]\d*\s*$")
        if of_node.any():
            warn(
                f"{column.at(int(of_node.argmax()))} describes the node, not the job; the memory ",
                *("of ", Count(int(of_node.sum()), "such row"), " is unknown"),
                kind="node_memory",
                place=column.name,
            )
        column = column.holding(blanked(column.values, of_node))
    return virtual_where(numbers(column) * 1024)


def without_defaults(table: pd.DataFrame) -> pd.DataFrame:
    """Bookkeeping writes 0 for an unknown luminosity, and -2 for the trigger of mixed inputs."""
    if "luminosity" in table:
        table["luminosity"] = table["luminosity"].where(table["luminosity"] > 0)
    if "trigger" in table:
        table["trigger"] = table["trigger"].mask(table["trigger"].isin(["-1", "-2"]))
    return table


def finish(steps: pd.DataFrame) -> pd.DataFrame:
    """Apply Bookkeeping's fallbacks, and fold the steps of each job into one row."""
    _expected_events(steps)
    for ours, others in _STAND_INS.items():
        _fall_back(steps, ours, *others)
    jobs = _folded(as_job_table(steps))
    _fall_back(jobs, "submit", "start")
    hidden = set(map(column_key, _NOT_FEATURES))
    jobs.attrs["unlisted"] = tuple(name for name in jobs.columns if column_key(name) in hidden)
    return jobs


def _fall_back(jobs: pd.DataFrame, ours: str, *others: str) -> None:
    for other in others:
        if (name := find_column(other, jobs.columns)) not in (None, ours):
            values = jobs[name].astype(text_dtype()) if ours in TEXT_COLUMNS else jobs[name]
            jobs[ours] = jobs[ours].fillna(values) if ours in jobs else values


def _expected_events(jobs: pd.DataFrame) -> None:
    """NumberOfEvents is known only afterwards; a new job has its input's events or a wish."""
    counted_afterwards = "events" in jobs
    new = pd.Series(True, index=jobs.index)
    for result in ("cpu_time", "runtime"):
        if counted_afterwards and result in jobs:
            new &= jobs[result].isna()
    for other in _EXPECTED_EVENTS:
        if name := find_column(other, jobs.columns):
            expected = pd.to_numeric(jobs[name], errors="coerce").astype("float64")
            events = jobs.get("events", pd.Series(np.nan, index=jobs.index))
            jobs["events"] = events.mask(new & ~(events > 0) & (expected > 0), expected)


def _folded(steps: pd.DataFrame) -> pd.DataFrame:
    """A job's steps add their times and share their peak; the first step gives the rest."""
    step = [name for other in _STEP if (name := find_column(other, steps.columns))]
    if not step or "job_id" not in steps or steps["job_id"].dropna().is_unique:
        return steps
    # A step that comes twice belongs to a second attempt.
    attempt = steps.groupby(["job_id", *step], dropna=False, sort=False).cumcount()
    job = steps.groupby([steps["job_id"], attempt], dropna=False, sort=False).ngroup()
    job = job.where(steps["job_id"].notna(), len(steps) + steps.index.to_series())
    in_order = steps.sort_values(
        [name for name in ("start", *step) if name in steps], kind="stable"
    )
    grouped = in_order.groupby(job[in_order.index])
    jobs = grouped.first()
    for name, rule in _OVER_STEPS.items():
        if name in steps:
            whole = (grouped[name].count() == grouped.size()) | (rule != "sum")
            jobs[name] = grouped[name].agg(rule).where(whole)
    if "memory_is_virtual" in steps:
        jobs["memory_is_virtual"] = grouped["memory_is_virtual"].any()
    if {"time_per_event", "cpu_time", "hs06", "events"} <= set(steps.columns):
        jobs["time_per_event"] = jobs["time_per_event"].where(grouped.size() == 1)
    return jobs.reset_index(drop=True)
