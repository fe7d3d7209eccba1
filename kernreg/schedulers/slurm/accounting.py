"""Slurm's accounting records as a job table, straight from `sacct`."""

import csv
import tempfile
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from kernreg.formats.logs.slurm.fields import FIELDS
from kernreg.formats.reading import read_jobs
from kernreg.jobs.table import as_job_table
from kernreg.schedulers.slurm.commands import run, sacct

_LEARNING_TIMEOUT = 600.0  # seconds
_ID, _STATE = map(FIELDS.index, ("JobID", "State"))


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
    return _table(rows)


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
