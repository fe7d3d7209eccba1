"""What each recurring job should ask for, to stand in its script until the next report."""

from typing import Any

import numpy as np
import pandas as pd

from kernreg.common.units import MIB, MINUTE
from kernreg.jobs.schema import LIMITS

MIN_RUNS = 3
_MIN_DAYS_NAMELESS = 5  # without a name, one user's different scripts look alike
_RECENT = pd.Timedelta(days=90)  # before a script's latest run
# The headroom is _HEADROOM + _DOUBT / the days with runs: a burst of like jobs tells little.
_HEADROOM, _DOUBT = 1.2, 2.0
_AFTER_A_KILL = 2.0
_WORTH_A_CHANGE = 0.8  # of the present request
_BUSY_ENOUGH = 0.8  # of its cores, for the busiest recent run
_HANGING = 0.02  # of one core
_SCRIPT = ["user", "name", "cpus"]
_NAMES = {"runtime": ("time", "timeout"), "memory": ("memory", "out_of_memory")}
_FLOORS = {"runtime": 10 * MINUTE, "memory": 256 * MIB}
_ROUND_MINUTES = np.array([10, 15, 20, 30, 45, 60, 90, 120, 150])


def script_numbers(jobs: pd.DataFrame) -> "pd.Series[int]":
    """One number for jobs of one user, name and size; without a name, also of one time request."""
    nameless = jobs["asked_time"].where(jobs["name"].isna())
    keys = [jobs["user"], jobs["name"], jobs["cpus"], nameless]
    return jobs.groupby(keys, dropna=False, sort=False).ngroup()


def advise(jobs: pd.DataFrame, scripts: "pd.Series[int]", model: Any = None) -> pd.DataFrame:
    """A row for each script, indexed by its number, from finished jobs in the order of their end.

    A suggestion is the greatest need of the recent runs with headroom, or the `model`'s standing
    request. It is above the present request only where that has proved too small.
    """
    every = jobs.groupby(scripts)
    recent = jobs[~(jobs["end"] < every["end"].transform("max") - _RECENT)]
    latest = every.tail(1)
    latest = latest.set_axis(scripts[latest.index]).sort_index()
    of_recent, completed = scripts[recent.index], recent["state"] == "completed"
    advice = latest[_SCRIPT].copy()
    standing = advice
    if model is not None:
        standing = advice.merge(model.standing_requests(_SCRIPT), "left", _SCRIPT).set_axis(
            advice.index
        )
    # Memory is requested by the node, so every node gets what the fullest needs.
    spread = recent["fullest_node_memory"] * recent["nodes"]
    needs = {"runtime": recent["runtime"], "memory": np.fmax(recent["memory"], spread)}
    none_completed_since = completed[::-1].groupby(of_recent).cumsum()[::-1] == 0
    for target, (word, death) in _NAMES.items():
        own, most = latest[f"asked_{word}"], needs[target].groupby(of_recent).max()
        measured = recent[f"{target}_measured"] & completed
        days = (
            recent["end"].dt.floor("D").where(measured).groupby(of_recent).nunique().clip(lower=1)
        )
        trusted = measured.groupby(of_recent).sum() >= MIN_RUNS
        vague = latest["name"].isna() & (days < _MIN_DAYS_NAMELESS)
        need = (most * (_HEADROOM + _DOUBT / days)).where(trusted)
        need = np.maximum(need, _FLOORS[target])
        if (listed := standing.get(f"{target}_request")) is not None:
            need = np.maximum(listed, most).fillna(need)  # the model may be older than the log
        need = _round_up(need, target)
        need = need.mask((need > _WORTH_A_CHANGE * own) | (trusted & vague), own)
        if target == "memory":  # where limits are not enforced, jobs live on beyond them
            need = need.mask(most > _HEADROOM * own, _round_up(_HEADROOM * most, target))
        # A kill counts until the user has raised their request, or a run has completed.
        killed = (recent["state"] == death) & none_completed_since
        if target == "runtime":  # more time does not help a job that hangs
            killed &= ~(recent["cpu_time"] < _HANGING * recent["runtime"]) | (recent["nodes"] > 1)
        fatal = recent[LIMITS[target]].where(killed).groupby(of_recent).max()
        enough = np.fmax(_AFTER_A_KILL * fatal, _HEADROOM * most)
        need = need.mask(fatal >= own, _round_up(enough, target))
        advice[f"asked_{word}"], advice[f"most_{word}"] = own, most
        advice[f"suggested_{word}"] = need
    # Slurm may count the CPU time of a job's first node only.
    busy = (recent["cpu_time"] / recent["runtime"]).where(completed & ~(recent["nodes"] > 1))
    busy = busy.where(recent["runtime"] >= MINUTE).groupby(of_recent)
    cores = np.maximum(np.ceil(busy.max() / _BUSY_ENOUGH - 0.25), 1).where(busy.count() >= MIN_RUNS)
    advice["most_cpus"] = busy.max()
    advice["suggested_cpus"] = cores.mask(2 * cores > advice["cpus"], advice["cpus"])
    return advice


def _round_up(amounts: "pd.Series[float]", target: str) -> "pd.Series[float]":
    """To what a person would write: round minutes or whole hours; quarters of a doubling."""
    if target == "memory":
        step = 2 ** np.floor(np.log2(amounts) - 2)
        return np.ceil(amounts / step) * step
    minutes = amounts / MINUTE
    rounded = np.append(_ROUND_MINUTES, np.nan)[np.searchsorted(_ROUND_MINUTES, minutes)]
    return np.fmin(np.ceil(minutes / 60) * 60, rounded) * MINUTE
