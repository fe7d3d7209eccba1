"""Telling sacct's steps from its jobs, and finding the job and the attempt that each belongs to."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import NDArray

from kernreg.common.errors import InputError, warn
from kernreg.common.text import counted
from kernreg.compute.threads import run_chunks
from kernreg.formats.cells.names import find_column
from kernreg.formats.cells.sheet import (
    Batch,
    Cells,
    Floats,
    Mask,
    Sheet,
    Skipped,
    among,
    distinct,
    line_array,
    mask,
)
from kernreg.formats.cells.shortcuts import contains, first_bytes, last_bytes, may_repeat
from kernreg.formats.cells.text import as_text
from kernreg.jobs.states import FINAL_STATES

Rows = NDArray[np.int64]

_BATCHES_IN_FLIGHT = 8
_ONLY_JOBS_HAVE = ("User", "Partition", "Timelimit", "TimelimitRaw", "Group")
_STEP_FIELDS = ("MaxRSS", "MaxVMSize", "TRESUsageInMax", "NTasks", "NNodes", "State")


@dataclass(frozen=True)
class Steps:
    """The steps' cells, and the row of each step's job."""

    cells: Cells
    job: Rows
    jobs: int

    def largest(self, values: Floats) -> Floats:
        """For each job, the largest value among its steps."""
        result = np.full(self.jobs + 1, np.nan)  # the last place takes the steps without a job
        np.fmax.at(result, self.job, values)
        return result[:-1]


def split_steps(sheet: Sheet) -> tuple[Cells, Steps]:
    """Read the sheet, keeping of each step only what its job needs."""
    id_name = find_column("JobID", sheet.header) or find_column("JobIDRaw", sheet.header)
    fields = [name for field in _STEP_FIELDS if (name := find_column(field, sheet.header))]
    fields += [id_name] if id_name else []
    job_batches, step_batches, flags = [], [], [np.empty(0, bool)]
    skipped = Skipped(sheet.name)

    def split(batch: Batch) -> tuple[Mask, Batch, Batch]:
        is_step = _is_step(batch.table, id_name)
        steps = Batch(batch.table.select(fields), batch.lines)
        return is_step, batch.filter(~is_step), steps.filter(is_step)

    batches = (_with_ids(batch, id_name, skipped) for batch in sheet.batches(sheet.header))
    while some := list(itertools.islice(batches, _BATCHES_IN_FLIGHT)):
        for is_step, of_jobs, of_steps in run_chunks(split, some):
            flags.append(is_step)
            job_batches.append(of_jobs)
            step_batches.append(of_steps)
    jobs, steps = Cells.of(sheet, sheet.header, job_batches), Cells.of(sheet, fields, step_batches)
    skipped.report(jobs.rows + steps.rows)
    if steps.rows and not jobs.rows:
        raise InputError(f"{sheet.name} lists job steps, such as 7.batch, but none of their jobs")
    is_step = np.concatenate(flags)
    owner = (np.cumsum(~is_step) - 1)[is_step]  # sacct prints steps right below their job
    if id_name and jobs.rows and steps.rows:
        owner = _by_id(jobs.columns[id_name].values, steps.columns[id_name].values, owner)
    if (orphans := owner < 0).any():
        lines = np.concatenate([line_array(batch.lines) for batch in step_batches])
        warn(
            f"{sheet.name}: skipped {counted(orphans.sum(), 'step')} whose job is not listed; "
            f"the first is on line {lines[orphans][0]}"
        )
    return jobs, Steps(steps, owner, jobs.rows)


def last_attempts(jobs: pd.DataFrame, ids: Any, source: str) -> Mask:
    """Which rows stand. An id that returns after a final state, submitted later, is another job."""
    keep = np.ones(len(jobs), bool)
    endings = last_bytes(ids)
    if count := np.count_nonzero(endings == ord("+")):
        warn(f"{source}: {counted(count, 'job id')} cut short; export with --parsable2")
    repeated = may_repeat(ids) & (endings != ord("+")) & (endings != 0)
    if repeated.any():
        keys = [name for name in ("cluster", "job_id") if name in jobs]
        rows = jobs[repeated]
        submit = rows.get("submit", pd.Series(np.nan, index=rows.index))
        rows = rows[keys].assign(submit=submit, final=rows["state"].isin(FINAL_STATES))
        # Of two records of one attempt the final one stands, in whichever order exports come.
        rows = rows.sort_values(["submit", "final"] if submit.notna().all() else [], kind="stable")
        same_id = rows.groupby(keys, dropna=False, sort=False)
        is_last = same_id.cumcount(ascending=False) == 0
        another_job = rows["final"] & (same_id["submit"].shift(-1) > rows["submit"])
        keep[rows.index] = is_last | another_job
    return keep


def _with_ids(batch: Batch, id_name: str | None, skipped: Skipped) -> Batch:
    """Leave out titles and totals: the odd rows whose id does not begin with a digit."""
    if id_name is None:
        return batch
    first = first_bytes(as_text(batch.table[id_name]))
    has_id = ((first >= ord("0")) & (first <= ord("9"))) | (first == ord(" "))
    if has_id.all() or has_id.mean() <= 0.5:  # or the ids have been replaced by pseudonyms
        return batch
    skipped.add(int(batch.lines[int(has_id.argmin())]), "no job id", int((~has_id).sum()))
    return batch.filter(has_id)


def _is_step(table: Any, id_name: str | None) -> Mask:
    if id_name is None:
        return _looks_like_step(table)
    ids = as_text(table[id_name])
    is_step = contains(ids, ".")
    if (cut_short := (last_bytes(ids) == ord("+")) & ~is_step).any():
        is_step |= cut_short & _looks_like_step(table)
    return is_step | _lost_their_zero(table, ids, is_step)


def _lost_their_zero(table: Any, ids: Any, is_step: Mask) -> Mask:
    """A spreadsheet saves step `7.0` as `7`, which would pass for a later attempt of job 7."""
    lost = np.zeros(len(is_step), bool)
    names = (find_column(field, table.column_names) for field in _ONLY_JOBS_HAVE)
    if name := next(filter(None, names), None):
        blank = mask(table[name].is_null())
        rows, jobs = np.flatnonzero(blank & ~is_step), np.flatnonzero(~blank)
        if len(rows) and len(jobs):
            above = jobs[np.maximum(np.searchsorted(jobs, rows) - 1, 0)]
            lost[rows] = mask(pc.equal(ids.take(rows), ids.take(above))) & (above < rows)
    return lost


def _looks_like_step(table: Any) -> Mask:
    """For rows whose id does not tell."""
    is_step = np.zeros(table.num_rows, bool)
    if name := find_column("JobName", table.column_names):
        is_step |= among(as_text(table[name]), ("batch", "extern"))
    for field in _ONLY_JOBS_HAVE:
        if name := find_column(field, table.column_names):
            return mask(table[name].is_null())
    if (name := find_column("MaxRSS", table.column_names)) and table[name].null_count:
        is_step |= mask(table[name].is_valid())
    return is_step


def _by_id(job_ids: Any, step_ids: Any, above: Rows) -> Rows:
    """The job above each step if the ids agree, else the last one with the step's id."""
    job_ids, step_ids = (pc.ascii_trim_whitespace(as_text(ids)) for ids in (job_ids, step_ids))
    parents = pc.list_element(pc.split_pattern(step_ids, ".", max_splits=1), 0)
    agree = mask(pc.equal(parents, job_ids.take(np.maximum(above, 0)))) & (above >= 0)
    astray = ~(agree | mask(pc.ends_with(parents, "+")))
    if astray.any():
        words, codes = distinct(job_ids)
        last_row = np.full(len(words) + 2, -1)
        last_row[codes] = np.arange(len(codes))
        above[astray] = last_row[
            pc.index_in(parents.filter(astray), words).fill_null(-2).to_numpy()
        ]
    return above
