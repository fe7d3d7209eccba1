"""Which of sacct's records are one job: repeats, attempts and the parts of a resized job."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from kernreg.common.errors import Count, warn
from kernreg.common.units import DAY
from kernreg.formats.cells.arrays import TEXT, matches
from kernreg.formats.cells.sheet import Column
from kernreg.formats.cells.shortcuts import first_bytes, last_bytes, may_repeat
from kernreg.formats.cells.text import as_text
from kernreg.jobs.states import FINAL_STATES
from kernreg.jobs.store.overlap import one_row_a_job
from kernreg.jobs.table import as_job_table, core_time

ENDING = "how the record ended"  # a column that the records have until they are whole jobs
_RESIZED, _MAY_RETURN = 1, 2
_WORDS = r"(?i)^\s*(RESIZ|RS\b)", r"(?i)^\s*(REQUEUE|PREEMPT|NODE_FAIL|BOOT_FAIL|(RQ|PR|NF|BF)\b)"
_MAY_BEGIN = np.isin(np.arange(256), list(b" RPNBrpnb"))
# Slurm sets Submit anew as it requeues a job, so an id that returns much later has been reused.
_MAX_PAUSE = pd.Timedelta(days=1)
_MAX_WAIT = pd.Timedelta(days=30)  # where the export does not tell when the attempt began
_PEAKS = ("memory", "fullest_node_memory", "memory_is_bound", "tasks")
_AT_SUBMISSION = ("start", "cpus", "nodes", "gpus", "requested_memory", "asked_memory")


def endings(states: Column) -> np.ndarray:
    """Which records another of the same job may follow, and why; else 0."""
    written = as_text(states.values)
    found = np.zeros(len(written), np.int8)
    if (rows := _MAY_BEGIN[first_bytes(written)]).any():
        some = written.filter(rows)
        found[rows] = np.select([matches(some, word) for word in _WORDS], [_RESIZED, _MAY_RETURN])
    return found


def whole_jobs(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The tables as one. A job's attempts and parts are joined, whichever exports hold them."""
    _restore_starts(tables)
    if len(tables) == 1:
        return _folded(tables[0]) if ENDING in tables[0] else tables[0]
    jobs = one_row_a_job([_folded(t[t[ENDING] == 0]) if ENDING in t else t for t in tables])
    if not (apart := [t[t[ENDING] > 0] for t in tables if ENDING in t and t[ENDING].any()]):
        return jobs
    both = as_job_table(pd.concat([*apart, jobs.assign(**{ENDING: 0})], ignore_index=True))
    both.attrs = jobs.attrs
    return _folded(both, both["job_id"].isin(pd.concat(apart)["job_id"]).to_numpy())


def _restore_starts(tables: Sequence[pd.DataFrame]) -> None:
    """`sacct --truncate` starts a job at the export's first midnight, if it was running by then."""
    keys = ["job_id", "submit"]
    timed = [table for table in tables if {ENDING, *keys, "start"} <= set(table)]
    firsts = [table["start"].min() for table in timed]
    for jobs in timed:
        start = jobs["start"]
        late = jobs.iloc[np.flatnonzero(start.to_numpy().view(np.int64) % (DAY * 10**6) == 0)]
        rows = late.index[(late["submit"] < late["start"]) & (late["state"] != "running")]
        if rows.empty:
            continue
        running = pd.concat(t.loc[t["state"] == "running", [*keys, "start"]] for t in timed)
        true = jobs.loc[rows, keys].join(running.groupby(keys)["start"].min(), on=keys)["start"]
        true = true.where(true < start[rows], start[rows])
        # The earlier record was cut too, if it begins with its export and with a month.
        cut = (true == start[rows]) | (true == true.dt.to_period("M").dt.start_time)
        true = true.mask(cut := cut & true.isin(firsts))
        if (true == start[rows]).all():
            continue
        jobs.loc[rows, "runtime"] += (start[rows] - true).dt.total_seconds()
        jobs.loc[rows, "start"] = true
        if cut.any():
            warn(
                *(Count(int(cut.sum()), "job"), " began with the export, at midnight, as under "),
                "sacct's -T, so the run time is unknown; export without -T, or add the prior file",
                kind="truncated_runs",
            )


def _folded(jobs: pd.DataFrame, among: Any = True) -> pd.DataFrame:
    """One row for each job: its last attempt, under the last submit time, which identifies it."""
    ids = pa.table({"": jobs["job_id"]})[0].cast(TEXT)
    repeated = among & may_repeat(ids) & (end := last_bytes(ids)).astype(bool) & (end != ord("+"))
    if not repeated.any():
        return jobs.drop(columns=ENDING)
    rows = _in_order(jobs, repeated)
    following = rows.groupby("id").shift(-1)
    replaced = _is_replaced(rows, following)
    rows["job"] = (~replaced).shift(fill_value=True).cumsum()
    if (goes_on := rows["resized"] & replaced).any():
        _join_parts(jobs, rows, goes_on, following)
    interrupted = rows["may_return"] & replaced & (rows["start"] != following["start"])
    last = rows.index[~replaced]
    if interrupted.any():
        attempt = jobs.get("attempt", pd.Series(1.0, jobs.index)).copy()
        found = interrupted.groupby(rows["job"]).transform("sum")[last] + 1.0
        attempt[last] = np.fmax(attempt[last], found)
        jobs["attempt"] = attempt
        held = core_time(jobs.loc[rows.index]).where(interrupted).groupby(rows["job"])
        jobs["earlier_core_time"] = held.transform("sum", min_count=1)[last]
    keep = ~repeated | jobs.index.isin(last)
    return jobs[keep].drop(columns=ENDING).reset_index(drop=True)


def _in_order(jobs: pd.DataFrame, repeated: Any) -> pd.DataFrame:
    """The repeated rows without exact copies, by id and then as they happened."""
    names = ("cluster", "job_id", "user", "name", "state", "submit", "start", "end", "runtime")
    rows = jobs.loc[repeated, [name for name in names if name in jobs]]
    rows = rows.assign(**{name: pd.NaT for name in names if name not in jobs})
    if rows["cluster"].nunique() < 2:  # some exports may not name it
        rows["cluster"] = ""
    rows["id"] = rows.groupby(["cluster", "job_id", "user"], dropna=False, sort=False).ngroup()
    rows["resized"], rows["may_return"] = (jobs[ENDING] == n for n in (_RESIZED, _MAY_RETURN))
    # A record is open while its job may still add to it.
    rows["closed"] = rows["state"].isin(FINAL_STATES) | rows["resized"] | rows["may_return"]
    rows = rows.drop_duplicates(keep="last")
    # Exports can come in any order, but only an export's own order tells that of untimed rows.
    order = [name for name in ("submit", "start") if rows[name].notna().all()]
    return rows.sort_values(["id", *order, *(["closed"] if order else [])], kind="stable")


def _is_replaced(rows: pd.DataFrame, following: pd.DataFrame) -> "pd.Series[bool]":
    """Whether the next record with the same id is of the same job."""
    ended = rows["end"].fillna(rows["start"] + pd.to_timedelta(rows["runtime"].clip(0, 1e9), "s"))
    too_late = (following["submit"] - ended > _MAX_PAUSE) | (
        ended.isna() & (following["submit"] - rows["submit"] > _MAX_WAIT)
    )
    renamed = (rows["name"] != following["name"]) & rows["name"].notna() & following["name"].notna()
    goes_on = (rows["resized"] | rows["may_return"] | ~rows["closed"]) & ~too_late & ~renamed
    same_run = (rows["start"] == following["start"]) & rows["submit"].isna()
    is_last = following["closed"].isna()
    return ~is_last & (goes_on | same_run | (rows["submit"] == following["submit"]))


def _join_parts(
    jobs: pd.DataFrame, rows: pd.DataFrame, goes_on: "pd.Series[bool]", following: pd.DataFrame
) -> None:
    """Give the last record of each resized run the usage of all, and the size of the first."""
    # The parts before a record are those since the last one that was closed in another way.
    run = (~goes_on & (rows["closed"] | following["closed"].isna())).shift(fill_value=True).cumsum()
    run = run + rows["job"]
    counts = rows["closed"] | (run != run.shift(-1))
    run = run[counts & goes_on.groupby(run).transform("any")]
    parts = jobs.loc[run.index].assign(start=rows["start"])
    # Some versions keep the first Start in every record, whose Elapsed then covers all so far.
    restated = parts["start"].groupby(run).shift(-1) <= parts["start"]
    last = run.drop_duplicates(keep="last").index
    parts["runtime"] = parts["runtime"].mask(restated)
    by_run = parts.groupby(run)
    jobs.loc[last, "core_time"] = core_time(parts).groupby(run).sum(min_count=1).to_numpy()
    for name in jobs.columns.intersection(_AT_SUBMISSION):
        jobs.loc[last, name] = by_run[name].first().to_numpy()
    for name in jobs.columns.intersection(["runtime", "cpu_time"]):
        jobs.loc[last, name] = by_run[name].sum(min_count=1).to_numpy()
    for name in jobs.columns.intersection(_PEAKS):
        jobs.loc[last, name] = by_run[name].max().to_numpy()
