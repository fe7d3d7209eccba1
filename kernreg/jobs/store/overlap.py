"""Several job tables as one, with a row for each job, as a model would learn them in turn."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from kernreg.common.optional import text_dtype
from kernreg.jobs.arrays import JobArrays
from kernreg.jobs.resources import LIMITED
from kernreg.jobs.schema import TIME_COLUMNS
from kernreg.jobs.store.identity import earlier_records
from kernreg.jobs.store.keys import has_id, hashes_of
from kernreg.jobs.store.precedence import combined
from kernreg.jobs.store.records import LACKS, Records
from kernreg.jobs.store.timeline import submit_times
from kernreg.jobs.table import as_job_table, has_values


def one_row_a_job(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """The rows that win, in their order, with their gaps filled from those that they replace."""
    jobs = pd.concat(tables, ignore_index=True)
    jobs = as_job_table(
        jobs.astype({name: text_dtype() for name in jobs if jobs[name].dtype == object})
    )
    unlisted = dict.fromkeys(name for table in tables for name in table.attrs.get("unlisted", ()))
    jobs.attrs = tables[-1].attrs | {"unlisted": tuple(unlisted), "job_table": True}
    jobs.attrs["states_are_assumed"] = all(t.attrs.get("states_are_assumed") for t in tables)
    numbers = np.repeat(np.arange(len(tables)), [len(table) for table in tables])
    identifying = jobs.columns.intersection(_IDENTIFYING)
    arrays = JobArrays.of_table(jobs[identifying])
    recognisable = np.any([has_id(arrays), *map(arrays.has, TIME_COLUMNS)], axis=0)
    ids = hashes_of(arrays).id
    if not has_id(arrays).all() and len({_identified_by(t) for t in tables if len(t)}) > 1:
        ids = np.zeros_like(ids)  # what stands for a job's id is not the same in every table
    by_id = pd.Series(numbers).groupby(ids, sort=False)
    shared = np.flatnonzero(recognisable & (by_id.transform("min") < by_id.transform("max")))
    if len(shared) == 0:
        return _without_old_ranges(jobs)

    assumed = np.array([bool(table.attrs.get("states_are_assumed")) for table in tables])
    records = _records(JobArrays.of_table(jobs.take(shared)), assumed[numbers[shared]])
    # A job's tables take turns. Other jobs' tables do so at the same time, which keeps turns few.
    turns = pd.Series(numbers[shared]).groupby(ids[shared]).rank("dense").to_numpy()
    current, keys, origins = turns == 1, [records["key"]], dict[str, np.ndarray]()
    for turn in range(2, int(turns.max()) + 1):
        rows = np.flatnonzero(turns == turn)
        earlier = earlier_records(records, np.flatnonzero(~current), records, rows, keys)[0]
        current[rows[earlier < 0]] = True
        rows, earlier = rows[earlier >= 0], earlier[earlier >= 0]
        both = combined(records.take(earlier), records.take(rows))
        rows, earlier = rows[both.wins], earlier[both.wins]
        current[rows], current[earlier] = True, False
        for name, column in both.records.columns.items():
            records[name][rows] = column[both.wins]
        for name in jobs.columns if len(rows) else ():
            gaps = both.inherited.get(_KEPT_AS.get(name, name))
            gaps = jobs[name].take(shared[rows]).isna() if gaps is None else gaps[both.wins]
            origin = origins.setdefault(name, np.arange(len(jobs)))
            origin[shared[rows[gaps]]] = origin[shared[earlier[gaps]]]
    kept = np.delete(np.arange(len(jobs)), shared[~current])
    filled = {name: jobs[name].array.take(origin[kept]) for name, origin in origins.items()}
    return _without_old_ranges(jobs.take(kept).reset_index(drop=True).assign(**filled))


_IDENTIFYING = ["job_id", "record_id", "array_index", "step", "user", *TIME_COLUMNS]
_KEPT_AS = {resource.asked: f"{resource.name}_limit" for resource in LIMITED}


def _identified_by(table: pd.DataFrame) -> tuple[bool, ...]:
    return tuple(has_values(table, name) for name in ("job_id", "user", "submit"))


def _without_old_ranges(jobs: pd.DataFrame) -> pd.DataFrame:
    """Slurm's waiting 99_[1-3] is out of date once 99_1 or 99_[2-3] has been seen."""
    if not {"job_id", "state"} <= {*jobs} or not (waiting := jobs["state"] == "pending").any():
        return jobs
    ranges = jobs["job_id"][waiting].str.extract(r"^(\d+)_\[(\d{1,18})").dropna()
    if ranges.empty:
        return jobs
    array, first = ranges[0], ranges[1].astype(np.int64)
    old = (array + "_" + ranges[1]).isin(jobs["job_id"])
    old |= first < first.groupby(array).transform("max")
    return jobs.drop(index=old.index[old]).reset_index(drop=True)


def _records(jobs: JobArrays, states_are_assumed: np.ndarray) -> Records:
    submit, hashes = submit_times(jobs), hashes_of(jobs)
    jobs = replace(jobs, states_are_assumed=False)
    records = Records.empty().like(jobs, np.zeros(len(jobs)) if submit is None else submit)
    records["lacks"][states_are_assumed] |= LACKS["state"]
    records["id"][:], records["key"][:] = hashes.id, hashes.record + hashes.cluster
    return records.take(np.arange(len(records)))  # a copy, as it is to be changed
