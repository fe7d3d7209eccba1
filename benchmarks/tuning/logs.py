"""The public logs, and what the tuning needs of each."""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd

from kernreg import read_jobs
from kernreg.common.errors import collected_warnings
from kernreg.jobs.arrays import JobArrays
from kernreg.jobs.methods.history.constants import CONSTANTS
from kernreg.jobs.methods.history.index import HistoryIndex
from kernreg.jobs.methods.protocol import Options
from kernreg.jobs.store.job_store import JobStore
from kernreg.jobs.table import as_job_table

LOGS = {
    **{name: f"logs/{name}-*" for name in ("CEA-Curie", "CTC-SP2", "HPC2N", "KTH-SP2", "LPC-EGEE")},
    **{
        name: f"more-logs/{name}-*"
        for name in ("LLNL-Atlas", "LLNL-Thunder", "SDSC-DS", "SDSC-SP2")
    },
    "ALCF-Mira": "more-logs/alcf-mira*",
    "IU-Mason": "more-logs/iu-mason-*",
    "Graham": "recent/drac-graham-*",
}
WITH_MEMORY = ("HPC2N", "LPC-EGEE", "IU-Mason")
LEFT_OUT = Path(__file__).with_name("left_out.json")
_MIRA = {"job_id": "job", "group": "project", "requested_time": "wall_time", "cpus": "cpu_num"}
_COLUMNS = {"ALCF-Mira": _MIRA | {"nodes": "node_num", "state": "new_status"}}
KNOWN = ("user", "group", "name", "queue", "cpus", "requested_time", "requested_memory")


@cache
def load(folder, name):
    """A log's job table."""
    with collected_warnings():
        return read_jobs(next(folder.glob(LOGS[name])), columns=_COLUMNS.get(name))


def left_out(name):
    """A context in which the method has the constants that were tuned without this log."""
    return patch.dict(CONSTANTS, json.loads(LEFT_OUT.read_text(encoding="utf-8"))[name])


def with_limits(jobs):
    """The jobs that ran and have a time limit, in the order of submission."""
    jobs = jobs[(jobs["runtime"] > 0) & (jobs["requested_time"] > 0)]
    return jobs.sort_values("submit", kind="stable").reset_index(drop=True)


class Log(NamedTuple):
    """The n jobs that have a value, in the order of submission, and the history behind them."""

    index: HistoryIndex
    position: np.ndarray  # (n,) in the index
    nightly: np.ndarray  # JOB records: each day's distinct jobs, as seen from its first midnight
    nightly_of: np.ndarray  # (n,) in `nightly`
    actual: np.ndarray  # (n,)
    limit: np.ndarray  # (n,)
    cpus: np.ndarray  # (n,)


def prepare(jobs, target):
    """Index a table for a target."""
    jobs = with_limits(jobs)
    # A job that waits for ever from midnight on sees what a nightly model does, and shows nothing.
    waiting = jobs.filter(KNOWN).assign(submit=jobs["submit"].dt.floor("D"), state="pending")
    groups = waiting.groupby([*waiting], dropna=False, sort=False, observed=True).ngroup()
    index, position = _indexed(jobs, target)
    both, in_both = _indexed(pd.concat([jobs, waiting.drop_duplicates()]), target)
    known = index.values[position] > 0
    position, nightly = position[known], both.jobs[in_both[len(jobs) :]]
    cpus = np.exp2(index.jobs["cpus"][position].clip(0), dtype=float)
    amounts = index.values[position], index.limits[position], cpus
    return Log(index, position, nightly, groups.to_numpy()[known], *amounts)


def _indexed(jobs, target):
    records = JobStore.of(JobArrays.of_table(as_job_table(jobs), ())).records
    options = Options(target, 0.05, cap=target == "runtime")
    return HistoryIndex(records, options), np.argsort(records.source.rows)
