"""When each job was submitted and when its result was known, as far as its record says."""

import numpy as np

from kernreg.common.optional import pd
from kernreg.common.units import DAY
from kernreg.jobs.arrays import JobArrays

_MAX_STAND_IN = 30 * DAY  # more CPU time than this is that of cores which the record does not count


def submit_times(jobs: JobArrays) -> np.ndarray | None:
    """Seconds; None for jobs without times. A job that has none goes with the row above."""
    times = jobs.number("submit")
    if len(times) and not np.isnan(times).any():
        return times
    for fallback in (jobs.number("start"), jobs.number("end") - _runtimes(jobs)):
        times = np.where(np.isnan(times), fallback, times)
    unknown = np.isnan(times)
    if unknown.all():
        return None
    return pd.Series(times).ffill().bfill().to_numpy() if unknown.any() else times


def end_times(jobs: JobArrays, submitted: np.ndarray) -> np.ndarray:
    """Seconds. Without an end, the start or submission plus the run time stands in for it."""
    start, end = jobs.number("start"), jobs.number("end")
    if not np.isnan(end).any():
        return end
    began = np.where(np.isnan(start), submitted, start)
    return np.where(np.isnan(end), began + _runtimes(jobs), end)


def _runtimes(jobs: JobArrays) -> np.ndarray:
    """Wall time, else CPU time per core, which is no more than that, else 0."""
    wall, cpu, cores = (jobs.number(name) for name in ("runtime", "cpu_time", "cpus"))
    cpu = cpu / np.where(cores > 0, cores, 1)
    return np.fmax(np.where(np.isnan(wall) & (cpu < _MAX_STAND_IN), cpu, wall), 0)
