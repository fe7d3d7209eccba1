"""Telling sacct's steps from its jobs, and finding the job that each belongs to."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kernreg.common.errors import InputError, warn
from kernreg.common.lazy import cached_property
from kernreg.common.text import counted
from kernreg.compute.threads import run_chunks
from kernreg.formats.cells.arrays import Floats, Mask, among, mask, matches
from kernreg.formats.cells.sheet import Batch, Cells, Sheet, Skipped, line_array
from kernreg.formats.cells.shortcuts import contains, fingerprints, first_bytes, last_bytes
from kernreg.formats.cells.text import as_text
from kernreg.jobs.column_names import find_column

Rows = NDArray[np.int64]

_ALL = slice(None)
_BATCHES_IN_FLIGHT = 8
_ONLY_JOBS_HAVE = ("User", "Partition", "Timelimit", "TimelimitRaw", "Group")
_STEP_FIELDS = (
    *("JobID", "JobIDRaw", "State", "NTasks", "NNodes", "AllocCPUS", "NCPUS"),
    *("MaxRSS", "MaxVMSize", "TRESUsageInMax", "TRESUsageInTot"),
)
_LAUNCH_FIELDS = ("JobID", "JobIDRaw", "Start", "End", "Elapsed", "ElapsedRaw", "NodeList")
# What a row is. The batch step runs the script, on the first node; extern holds what came by ssh.
_JOB, _BATCH, _EXTERN, _LAUNCHED = range(4)


@dataclass(frozen=True)
class Steps:
    """The steps' cells, with the row of each step's job; `jobs` if that is not listed.

    `launches` has further fields, for the steps that srun launched.
    """

    cells: Cells
    launches: Cells
    job: Rows
    jobs: int
    is_batch: Mask
    is_extern: Mask
    is_launched: Mask

    def largest(self, values: Floats, where: Mask | slice = _ALL) -> Floats:
        """For each job, the largest value among its steps, or among the chosen ones."""
        result = np.full(self.jobs + 1, np.nan)  # the last place takes the steps without a job
        np.fmax.at(result, self.job[where], values[where])
        return result[:-1]

    def any(self, where: Mask) -> Mask:
        """Which jobs have one of the chosen steps."""
        result = np.zeros(self.jobs + 1, bool)
        result[self.job[where]] = True
        return result[:-1]

    def of_job(self, values: Floats) -> Floats:
        """For each step, its job's value."""
        return np.append(values, np.nan)[self.job]

    def in_state(self, start: str) -> Mask:
        """Which steps' states begin like this."""
        return mask(pc.starts_with(as_text(self.cells.peek("State").values), start))

    @cached_property
    def out_of_memory(self) -> Mask:
        """Which jobs have a step that its cgroup killed."""
        return self.any(self.in_state("O"))


def split_steps(sheet: Sheet) -> tuple[Cells, Steps]:
    """Read the sheet, keeping of each step only what its job needs."""
    id_name = find_column(("JobID", "JobIDRaw"), sheet.header)
    # The CPUs of steps matter only for jobs on several nodes.
    spans = find_column(("NNodes", "AllocNodes", "ReqNodes", "AllocTRES", "ReqTRES"), sheet.header)
    wanted = [field for field in _STEP_FIELDS if spans or "CPUS" not in field]
    step_fields, launch_fields = (
        [name for field in fields if (name := find_column(field, sheet.header))]
        for fields in (wanted, _LAUNCH_FIELDS)
    )
    skipped = Skipped(sheet.name)

    def split(batch: Batch) -> tuple[NDArray[np.int8], Batch, Batch, Batch]:
        kind = _kinds(batch.table, id_name)
        return (
            kind,
            batch.filter(kind == _JOB),
            Batch(batch.table.select(step_fields), batch.lines).filter(kind != _JOB),
            Batch(batch.table.select(launch_fields), batch.lines).filter(kind == _LAUNCHED),
        )

    batches: Iterator[Batch] = (_with_ids(b, id_name, skipped) for b in sheet.batches(sheet.header))
    if sheet.separator == " " and (some := list(batches)):  # a cut id is told by its neighbours
        lines = np.concatenate([line_array(batch.lines) for batch in some])
        batches = iter([Batch(pa.concat_tables(batch.table for batch in some), lines)])
    parts: list[Any] = []
    while some := list(itertools.islice(batches, _BATCHES_IN_FLIGHT)):
        parts += run_chunks(split, some)
    kind = np.concatenate([np.empty(0, np.int8), *(part[0] for part in parts)])
    jobs, steps, launches = (
        Cells.of(sheet, [part[n] for part in parts], names)
        for n, names in enumerate((sheet.header, step_fields, launch_fields), 1)
    )
    skipped.report()
    if steps.rows and not jobs.rows:
        raise InputError(f"{sheet.name} lists job steps, such as 7.batch, but none of their jobs")
    is_step = kind != _JOB
    owner = (np.cumsum(~is_step) - 1)[is_step]  # sacct prints steps right below their job
    if id_name and jobs.rows and steps.rows:
        owner = _by_id(jobs.columns[id_name].values, steps.columns[id_name].values, owner)
    if (orphans := owner < 0).any():
        lines = np.concatenate([line_array(part[2].lines) for part in parts])
        warn(
            f"{sheet.name}: skipped {counted(orphans.sum(), 'step')} whose job is not listed; "
            f"the first is on line {lines[orphans][0]}"
        )
        owner[orphans] = jobs.rows
    kind = kind[is_step]
    return jobs, Steps(
        steps, launches, owner, jobs.rows, kind == _BATCH, kind == _EXTERN, kind == _LAUNCHED
    )


def _with_ids(batch: Batch, id_name: str | None, skipped: Skipped) -> Batch:
    """Leave out titles and totals: the odd rows whose id does not begin with a digit."""
    if id_name is None:
        return batch
    first = first_bytes(as_text(batch.table[id_name]))
    has_id = ((first >= ord("0")) & (first <= ord("9"))) | (first == ord(" "))
    if has_id.all() or has_id.mean() <= 0.5:  # or the ids have been replaced by pseudonyms
        has_id[:] = True
    skipped.kept += int(has_id.sum())
    if not has_id.all():
        skipped.add(int(batch.lines[int(has_id.argmin())]), "no job id", int((~has_id).sum()))
    return batch.filter(has_id)


def _kinds(table: Any, id_name: str | None) -> NDArray[np.int8]:
    if id_name is None:
        return np.where(_looks_like_step(table), _kinds_by_name(table), np.int8(_JOB))
    ids = as_text(table[id_name])
    is_step, last = contains(ids, "."), last_bytes(ids)
    if (cut_short := (last == ord("+")) & ~is_step).any():
        is_step |= cut_short & _looks_like_step(table, ids)
    kind = np.where(
        is_step | _lost_their_zero(table, ids, is_step), np.int8(_LAUNCHED), np.int8(_JOB)
    )
    kind[is_step & (last == ord("h"))] = _BATCH
    kind[is_step & (last == ord("n"))] = _EXTERN
    unclear = is_step & (kind == _LAUNCHED) & ((last < ord("0")) | (last > ord("9")))
    if unclear.any():
        some = ids.filter(unclear)
        told = [matches(some, pattern) for pattern in (r"\.[bi]", r"\.e", r"\.\d")]
        by_name = _kinds_by_name(table.filter(unclear))
        kind[unclear] = np.select(told, [_BATCH, _EXTERN, _LAUNCHED], by_name)
    return kind


def _kinds_by_name(table: Any) -> NDArray[np.int8]:
    """What each row is if it is a step."""
    kind = np.full(table.num_rows, _LAUNCHED, np.int8)
    if name := find_column("JobName", table.column_names):
        names = pc.ascii_trim_whitespace(as_text(table[name]))
        kind[among(names, ["batch", "interactive", "interacti+"])] = _BATCH
        kind[among(names, ["extern"])] = _EXTERN
    return kind


def _lost_their_zero(table: Any, ids: Any, is_step: Mask) -> Mask:
    """A spreadsheet saves step `7.0` as `7`, which would pass for a later attempt of job 7."""
    lost = np.zeros(len(is_step), bool)
    if name := find_column(_ONLY_JOBS_HAVE, table.column_names):
        blank = mask(table[name].is_null())
        rows, jobs = np.flatnonzero(blank & ~is_step), np.flatnonzero(~blank)
        if len(rows) and len(jobs):
            above = jobs[np.maximum(np.searchsorted(jobs, rows) - 1, 0)]
            lost[rows] = mask(pc.equal(ids.take(rows), ids.take(above))) & (above < rows)
    return lost


def _looks_like_step(table: Any, ids: Any = None) -> Mask:
    """For rows whose id does not tell."""
    if name := find_column(_ONLY_JOBS_HAVE, table.column_names):
        return mask(table[name].is_null())
    is_step = np.zeros(table.num_rows, bool)
    for field in ("MaxRSS", "NTasks"):
        if (name := find_column(field, table.column_names)) and table[name].null_count:
            is_step |= mask(table[name].is_valid())
    if name := find_column("JobName", table.column_names):
        names = as_text(table[name])
        is_batch = among(names, ["batch"])
        is_step |= is_batch | among(names, ["extern"])
        if ids is not None:
            # After a batch step, rows with its id and a name other than the job's are further
            # steps, unless a batch step of their own follows.
            batch = np.maximum.accumulate(np.where(is_batch, np.arange(len(is_batch)), 0))
            is_step |= (
                (batch > 0)
                & mask(pc.equal(ids, ids.take(batch)))
                & mask(pc.not_equal(names, names.take(np.maximum(batch - 1, 0))))
                & ~np.append(is_batch[1:], False)
            )
    return is_step


def _by_id(job_ids: Any, step_ids: Any, above: Rows) -> Rows:
    """The job above each step if the ids agree, else the last one with the step's id."""
    job_ids, step_ids = as_text(job_ids), as_text(step_ids)
    differ = fingerprints(step_ids, up_to=".") != fingerprints(job_ids)[above]
    if not len(rows := np.flatnonzero(differ | (above < 0))):
        return above
    job_ids = pc.ascii_trim_whitespace(job_ids)
    parents = pc.list_element(pc.split_pattern(step_ids.take(rows), ".", max_splits=1), 0)
    parents = pc.ascii_trim_whitespace(parents)
    agree = mask(pc.equal(parents, job_ids.take(np.maximum(above[rows], 0)))) & (above[rows] >= 0)
    astray = ~agree & (last_bytes(parents) != ord("+"))
    from_end = pc.index_in(parents.filter(astray), job_ids.combine_chunks()[::-1])
    above[rows[astray]] = len(job_ids) - 1 - from_end.fill_null(len(job_ids)).to_numpy()
    return above
