"""What each recurring job should ask for, to stand in its script until the next report."""

from typing import Any

import numpy as np
import pandas as pd

from kernreg.common.units import MINUTE
from kernreg.jobs.arrays import JobArrays
from kernreg.jobs.requests import standing
from kernreg.jobs.resources import MEMORY, RUNTIME
from kernreg.jobs.store.job_store import JobStore

MIN_RUNS = 3
_RECENT = pd.Timedelta(days=90)  # before a script's latest run
_BUSY_ENOUGH = 0.8  # of its cores, for the busiest recent run
_SCRIPT = ["user", "name", "cpus"]


def script_numbers(jobs: pd.DataFrame) -> "pd.Series[int]":
    """One number for jobs of one user, name and size; without a name, also of one time request."""
    nameless = jobs["asked_time"].where(jobs["name"].isna())
    keys = [jobs["user"], jobs["name"], jobs["cpus"], nameless]
    return jobs.groupby(keys, dropna=False, sort=False).ngroup()


def advise(jobs: pd.DataFrame, scripts: "pd.Series[int]", model: Any = None) -> pd.DataFrame:
    """A row for each script, indexed by its number, from finished jobs in the order of their end.

    Time and memory follow the rule of `standing`, or the `model`'s list where that has the script.
    """
    every = jobs.groupby(scripts)
    latest = every.tail(1)
    latest = latest.set_axis(scripts[latest.index]).sort_index()
    listed = advice = latest[_SCRIPT].copy()
    if model is not None:
        listed = advice.merge(model.standing_requests(_SCRIPT), "left", _SCRIPT)
        listed = listed.set_axis(advice.index)
    records = JobStore.of(JobArrays.of_table(jobs.drop(columns="job_id"))).records
    assert records.source is not None
    numbers = scripts.to_numpy()[records.source.rows]
    for resource in (RUNTIME, MEMORY):
        risk, own = resource.default_risk, latest[resource.asked]
        found = standing.figures(records, numbers, resource, risk, 1 if resource.per_node else risk)
        nodes = latest["nodes"].fillna(1) ** resource.per_node
        most, request = nodes * found["largest"], standing.advised(found, own, nodes, resource)
        if (theirs := listed.get(f"{resource.name}_request")) is not None:
            # The model may be older than the log.
            request = theirs.where(theirs >= most, request)
        advice[resource.asked], advice[f"most_{resource.word}"] = own, most
        advice[f"suggested_{resource.word}"] = request.fillna(own[found["results"] >= MIN_RUNS])
    recent = jobs[~(jobs["end"] < every["end"].transform("max") - _RECENT)]
    of_recent, completed = scripts[recent.index], recent["state"] == "completed"
    # Slurm may count the CPU time of a job's first node only.
    busy = (recent["cpu_time"] / recent["runtime"]).where(completed & ~(recent["nodes"] > 1))
    busy = busy.where(recent["runtime"] >= MINUTE).groupby(of_recent)
    cores = np.maximum(np.ceil(busy.max() / _BUSY_ENOUGH - 0.25), 1).where(busy.count() >= MIN_RUNS)
    advice["most_cpus"] = busy.max()
    advice["suggested_cpus"] = cores.mask(
        ~(2 * cores <= advice["cpus"]) & cores.notna(), advice["cpus"]
    )
    return advice
