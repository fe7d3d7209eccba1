"""Telling sacct's steps from its jobs, and finding the job and the attempt that each belongs to."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import pyarrow.compute as pc
from numpy.typing import NDArray

from kernreg.errors import warn
from kernreg.formats.cells import (
    Batch,
    Cells,
    Floats,
    Mask,
    Sheet,
    among,
    counted,
    distinct,
    line_array,
    mask,
)
from kernreg.formats.names import find_column

Rows = NDArray[np.int64]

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
    for batch in sheet.batches(sheet.header):
        flags.append(_is_step(batch.table, id_name))
        job_batches.append(batch.filter(~flags[-1]))
        step_batches.append(Batch(batch.table.select(fields), batch.lines).filter(flags[-1]))
    jobs, steps = Cells.of(sheet, sheet.header, job_batches), Cells.of(sheet, fields, step_batches)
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


def last_attempts(jobs: pd.DataFrame, final: Mask) -> Mask:
    """Which rows stand. An id that returns after a final state, submitted later, is another job."""
    keep = np.ones(len(jobs), bool)
    ids, cut_short = jobs["job_id"], jobs["job_id"].str.endswith("+").to_numpy(bool)
    repeated = ids.duplicated(keep=False).to_numpy() & ids.notna().to_numpy() & ~cut_short
    if repeated.any():
        keys = [name for name in ("cluster", "job_id") if name in jobs]
        rows = jobs.loc[repeated, [*keys, "submit"]].assign(final=final[repeated])
        # Of two records of one attempt the final one stands, in whichever order exports come.
        order = ["submit", "final"] if rows["submit"].notna().all() else []
        rows = rows.sort_values(order, kind="stable")
        same_id = rows.groupby(keys, dropna=False, sort=False)
        is_last = same_id.cumcount(ascending=False) == 0
        another_job = rows["final"] & (same_id["submit"].shift(-1) > rows["submit"])
        keep[rows.index] = is_last | another_job
    return keep


def _is_step(table: Any, id_name: str | None) -> Mask:
    if id_name is None:
        return _looks_like_step(table)
    ids = table[id_name]
    is_step = mask(pc.match_substring(ids, "."))
    if (cut_short := mask(pc.ends_with(ids, "+")) & ~is_step).any():
        is_step |= cut_short & _looks_like_step(table)
    return is_step


def _looks_like_step(table: Any) -> Mask:
    """For rows whose id does not tell."""
    is_step = np.zeros(table.num_rows, bool)
    if name := find_column("JobName", table.column_names):
        is_step |= among(table[name], ("batch", "extern"))
    for field in _ONLY_JOBS_HAVE:
        if name := find_column(field, table.column_names):
            return mask(table[name].is_null())
    if (name := find_column("MaxRSS", table.column_names)) and table[name].null_count:
        is_step |= mask(table[name].is_valid())
    return is_step


def _by_id(job_ids: Any, step_ids: Any, above: Rows) -> Rows:
    """The job above each step if the ids agree, else the last one with the step's id."""
    job_ids, step_ids = pc.ascii_trim_whitespace(job_ids), pc.ascii_trim_whitespace(step_ids)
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
