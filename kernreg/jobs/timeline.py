"""When each job was submitted and when its result was known, as far as a table says."""

import numpy as np
import pandas as pd


def submit_times(jobs: pd.DataFrame) -> np.ndarray | None:
    """Seconds; None for a table without times. A job that has none goes with the row above."""
    times = seconds(jobs, "submit")
    for fallback in (seconds(jobs, "start"), seconds(jobs, "end") - _runtimes(jobs)):
        times = np.where(np.isnan(times), fallback, times)
    unknown = np.isnan(times)
    if unknown.all():
        return None
    return pd.Series(times).ffill().bfill().to_numpy() if unknown.any() else times


def submit_order(jobs: pd.DataFrame) -> np.ndarray:
    """Row positions by time of submission; file order for ties and without times."""
    times = submit_times(jobs) if len(jobs) > 1 else None
    return np.arange(len(jobs)) if times is None else np.argsort(times, kind="stable")


def end_times(jobs: pd.DataFrame, submitted: np.ndarray) -> np.ndarray:
    """Seconds. Without an end, the start or submission plus the run time stands in for it."""
    start, end = seconds(jobs, "start"), seconds(jobs, "end")
    began = np.where(np.isnan(start), submitted, start)
    return np.where(np.isnan(end), began + _runtimes(jobs), end)


def _runtimes(jobs: pd.DataFrame) -> np.ndarray:
    """Wall time, else CPU time per core, which is no more than that, else 0."""
    wall, cpu, cores = (numbers(jobs, name) for name in ("runtime", "cpu_time", "cpus"))
    return np.nan_to_num(np.where(np.isnan(wall), cpu / np.nan_to_num(cores, nan=1), wall))


def numbers(jobs: pd.DataFrame, column: str) -> np.ndarray:
    return jobs[column].to_numpy(np.float64) if column in jobs else np.full(len(jobs), np.nan)


def seconds(jobs: pd.DataFrame, column: str) -> np.ndarray:
    if column not in jobs:
        return np.full(len(jobs), np.nan)
    return np.asarray((jobs[column].to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "s"))
