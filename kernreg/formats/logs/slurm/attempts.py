"""Which of sacct's records are one job: repeats, attempts and the parts of a resized job."""

from typing import Any

import numpy as np
import pandas as pd

from kernreg.common.errors import warn
from kernreg.common.text import counted
from kernreg.formats.cells.arrays import matches
from kernreg.formats.cells.sheet import Cells
from kernreg.formats.cells.shortcuts import last_bytes, may_repeat
from kernreg.formats.cells.text import as_text
from kernreg.jobs.states import FINAL_STATES

_RESIZED = r"(?i)^\s*(RESIZ|RS\b)"
_MAY_RETURN = r"(?i)^\s*(REQUEUE|PREEMPT|NODE_FAIL|BOOT_FAIL|(RQ|PR|NF|BF)\b)"
# Slurm sets Submit anew as it requeues a job, so an id that returns much later has been reused.
_MAX_PAUSE = pd.Timedelta(days=1)
_MAX_WAIT = pd.Timedelta(days=30)  # where the export does not tell when the attempt began
_PEAKS = ("memory", "fullest_node_memory", "memory_is_bound", "tasks")
_AT_SUBMISSION = ("start", "cpus", "nodes", "gpus", "requested_memory", "asked_memory")


def whole_jobs(jobs: pd.DataFrame, ids: Any, cells: Cells) -> pd.DataFrame:
    """One row for each job: its last attempt, under the last submit time, which identifies it."""
    endings = last_bytes(ids)
    if count := np.count_nonzero(endings == ord("+")):
        warn(f"{cells.sheet.name}: {counted(count, 'job id')} cut short; export with --parsable2")
    repeated = may_repeat(ids) & (endings != ord("+")) & (endings != 0)
    if not repeated.any():
        return jobs
    rows = _in_order(jobs, repeated, cells)
    following = rows.groupby("id").shift(-1)
    replaced = _is_replaced(rows, following)
    rows["job"] = (~replaced).shift(fill_value=True).cumsum()
    interrupted = rows["may_return"] & replaced & (rows["start"] != following["start"])
    last = rows.index[~replaced]
    if interrupted.any():
        attempt = jobs.get("attempt", pd.Series(1.0, jobs.index)).copy()
        found = interrupted.groupby(rows["job"]).transform("sum")[last] + 1.0
        attempt[last] = np.fmax(attempt[last], found)
        jobs["attempt"] = attempt
    if (goes_on := rows["resized"] & replaced).any():
        _join_parts(jobs, rows, goes_on, following)
    keep = ~repeated
    keep[last] = True
    return jobs[keep]


def _in_order(jobs: pd.DataFrame, repeated: Any, cells: Cells) -> pd.DataFrame:
    """The repeated rows without exact copies, by id and then as they happened."""
    names = ("cluster", "job_id", "user", "name", "state", "submit", "start", "end", "runtime")
    rows = jobs.loc[repeated, [name for name in names if name in jobs]]
    rows = rows.assign(**{name: pd.NaT for name in names if name not in jobs})
    rows["id"] = rows.groupby(["cluster", "job_id", "user"], dropna=False, sort=False).ngroup()
    written = as_text(cells.peek("State", "ST").values).filter(repeated)
    rows["resized"], rows["may_return"] = matches(written, _RESIZED), matches(written, _MAY_RETURN)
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
    for name in jobs.columns.intersection(_AT_SUBMISSION):
        jobs.loc[last, name] = by_run[name].first().to_numpy()
    for name in jobs.columns.intersection(["runtime", "cpu_time"]):
        jobs.loc[last, name] = by_run[name].sum(min_count=1).to_numpy()
    for name in jobs.columns.intersection(_PEAKS):
        jobs.loc[last, name] = by_run[name].max().to_numpy()
