"""What each record tells about a target: a value, a lower bound, or nothing."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from kernreg.compute.requests.codes import FAILED, KILLED, MEASURED, NO_EVIDENCE
from kernreg.jobs.states import COMPLETED, OUT_OF_MEMORY, RUNNING, TIMEOUT

if TYPE_CHECKING:
    from kernreg.jobs.store.records import Records

_CLOCK_TICK = 1.0  # a completed job of 0 s took less than this
_ABSURD = 1e30  # no job measures this, and a margin on top of such a value could overflow


def evidence(records: "Records", target: str, earlier: "Records") -> tuple[np.ndarray, np.ndarray]:
    """See `Records.evidence`. The records are the last ones of `earlier`, or all of them."""
    state, limit = records["state"], records.enforced_limits(target)
    values = np.where(state < RUNNING, records[target], np.nan)
    completed = state == COMPLETED
    if target == "runtime":
        values[completed & (values == 0)] = _CLOCK_TICK
        # Many logs record a timeout as a failure that happened to use all its time.
        killed = (state == TIMEOUT) | (~completed & (values >= limit))
        values = np.where(killed & np.isnan(values), limit, values)
    elif target == "memory":
        # Sampling misses the last peak, which was the limit at least.
        killed = state == OUT_OF_MEMORY
        values = np.where(killed, np.fmax(values, limit), values)
        if "memory_is_bound" in records.columns:
            # Page cache fills any limit, so such a figure says only that the limit sufficed.
            # Without a limit to fall back on, the figure is still better than other jobs'.
            values[completed & (records["memory_is_bound"] > 0) & (limit > 0)] = np.nan
    else:
        killed = np.zeros(len(records), bool)
    if (blank := killed & np.isnan(values)).any():
        # A kill with no figure at all needed more than the last such job had.
        values = np.where(blank, _last_alike(earlier, target)[-len(records) :], values)
    outcomes = np.where(completed, MEASURED, np.where(killed, KILLED, FAILED)).astype(np.int32)
    silent = ~((values > 0) & (values < _ABSURD))
    outcomes[silent], values[silent] = NO_EVIDENCE, np.nan
    return values, outcomes


def _last_alike(records: "Records", target: str) -> np.ndarray:
    """The value of the latest completed job of the same user and name to end before each."""
    order = records.by_end()
    known = np.where(records["state"] == COMPLETED, records[target], np.nan)
    families = [records["user"][order], records["name"][order]]
    return np.asarray(pd.Series(known[order], index=order).groupby(families).ffill().sort_index())
