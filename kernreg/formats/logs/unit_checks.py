"""Noticing that a table's bare numbers cannot be the seconds and bytes that we take them for."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from kernreg.common.errors import warn
from kernreg.common.units import DAY, HOUR, KIB, MIB, MINUTE
from kernreg.formats.column_choices import as_options

_SAMPLE = 2000
_MIN_MEMORY = MIB  # no process is smaller
_MIN_REQUESTED_MEMORY = 16 * MIB
_MAX_CORES_A_CPU = 300
_TIME_UNITS = {"ms": 1e-3, "min": MINUTE, "h": HOUR, "d": DAY}
_NUMBERS = ["runtime", "cpu_time", "requested_time", "memory", "requested_memory", "cpus"]


def check_units(jobs: pd.DataFrame, bare: Mapping[str, str], source: str) -> None:
    """Warn of each column that seems to have another unit.

    `bare` maps those of our columns for which no unit was stated to the file's names.
    """
    sample = jobs.filter([*_NUMBERS, "start", "end", "state"]).iloc[:: 1 + len(jobs) // _SAMPLE]
    for ours, problem, unit in _doubts(sample):
        if ours in bare:
            warn(
                f"{source}, column {bare[ours]!r}: {problem}. If it has another unit, say so, as "
                f"in {as_options({ours: f'{bare[ours]}:{unit}'})}",
                kind="doubtful_unit",
                place=ours,
            )


def _doubts(jobs: pd.DataFrame) -> Iterator[tuple[str, str, str]]:
    """(column, what is odd, the likeliest unit)"""
    runtime, cpu_time, limit, memory, asked, cpus = (
        jobs.get(name, pd.Series(np.nan, jobs.index)) for name in _NUMBERS
    )
    for ours, size, minimum in (
        ("memory", _median(memory), _MIN_MEMORY),
        ("requested_memory", _median(asked), _MIN_REQUESTED_MEMORY),
    ):
        if size < minimum:
            unit = "GB" if size < 100 else "MB" if size < 100 * KIB else "KB"
            yield ours, f"read as bytes, but its median is only {size:,.0f}", unit
    if _median(memory) >= _MIN_MEMORY and _median(asked / memory) > KIB / 2:
        yield "memory", "read as bytes, which is a thousandth of what jobs requested", "KB"
    ratio = np.nan
    if "start" in jobs and "end" in jobs:
        ratio = _median((jobs["end"] - jobs["start"]).dt.total_seconds() / runtime)
    for unit, seconds in _TIME_UNITS.items():
        if 0.7 < ratio / seconds < 1.4:
            yield "runtime", f"read as seconds, but end - start is {ratio:,.3g} times that", unit
            return
    if "state" in jobs and _median((runtime / limit)[jobs["state"] == "completed"]) > 2:
        unit = "h" if (runtime / limit).quantile(0.9) > 1.1 * MINUTE else "min"
        yield "requested_time", "read as seconds, but most completed jobs ran far longer", unit
    elif _median(limit) < 1:
        yield "requested_time", "read as seconds, but most limits are below 1", "d"
    if _median(cpu_time / runtime / cpus.fillna(1)) > _MAX_CORES_A_CPU:
        yield "cpu_time", "read as seconds, but it is far more than the run time allows", "ms"


def _median(values: pd.Series) -> float:
    known = values[(values > 0) & np.isfinite(values)]
    return float(known.median()) if len(known) else np.nan
