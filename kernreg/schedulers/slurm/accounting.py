"""Slurm's accounting records as a job table, straight from `sacct`."""

import csv
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from kernreg.formats.logs.slurm.fields import FIELDS
from kernreg.formats.reading import read_jobs
from kernreg.jobs.table import as_job_table
from kernreg.schedulers.slurm.commands import run, sacct

_LEARNING_TIMEOUT = 600.0  # seconds
_ID, _STATE, _NOTE = map(FIELDS.index, ("JobID", "State", "AdminComment"))


def read_accounting(*options: str, more: Sequence[str] = ()) -> pd.DataFrame:
    """The job table of the jobs that sacct's `options` select, such as `--starttime=now-7days`.

    Those of the names in `more` that are fields of this sacct become further columns.
    """
    known = {name.lower(): name for name in run("sacct", "--helpformat").split()} if more else {}
    fields = list(dict.fromkeys([*FIELDS, *filter(None, (known.get(n.lower()) for n in more))]))
    return _table(sacct(fields, "--duplicates", *options, timeout=None), fields)


def jobs_to_learn(*options: str) -> pd.DataFrame:
    """As `read_accounting` for all users, without the records that would mislead a model."""
    rows = sacct(FIELDS, "--duplicates", "--allusers", *options, timeout=_LEARNING_TIMEOUT)
    # A job's end can arrive before its steps' usage, and a model takes its final record only once.
    unsettled = {_job_of(row) for row in rows if "." in row[_ID] and row[_STATE] == "RUNNING"}
    unsettled -= {row[_ID] for row in rows if row[_STATE] == "RUNNING"}
    rows = [row for row in rows if row[_STATE] != "PENDING" and _job_of(row) not in unsettled]
    jobs = _table(rows)
    # A limit that is raised as needed kills only at the user's own, and calibrates nothing.
    if raised := [row[_ID] for row in rows if re.search(r"kernreg:\S*set_time=", row[_NOTE])]:
        own = jobs["asked_time"].where(jobs["job_id"].isin(raised))
        jobs["requested_time"] = own.fillna(jobs["requested_time"])
    return jobs


def killed_by_us(jobs: pd.DataFrame) -> pd.DataFrame:
    """The jobs that ran out of a memory limit which was lower than their user's own."""
    if not {"asked_memory", "requested_memory", "state"} <= {*jobs.columns}:
        return jobs.iloc[:0]
    lowered = jobs["requested_memory"] < jobs["asked_memory"]
    return jobs[lowered & (jobs["state"] == "out_of_memory")]


def recorded_name(name: str) -> str:
    """A job's name as the accounting stores it."""
    return name.replace('"', "`")


def _job_of(row: list[str]) -> str:
    return row[_ID].partition(".")[0]


def _table(rows: list[list[str]], fields: Sequence[str] = FIELDS) -> pd.DataFrame:
    if not rows:
        return as_job_table(pd.DataFrame(columns=["job_id", "user", "name", "state"]))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "sacct")
        with path.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([fields, *rows])
        return read_jobs(path, "sacct")
