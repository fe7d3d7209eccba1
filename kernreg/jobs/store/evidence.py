"""What each record tells about a resource: a value, a censored value, or nothing."""

from typing import Protocol

import numpy as np
import pandas as pd

from kernreg.compute.requests.codes import FAILED, KILLED, MEASURED, NO_EVIDENCE
from kernreg.jobs.resources import RESOURCES
from kernreg.jobs.states import COMPLETED, RUNNING, STATES

_CLOCK_TICK = 1.0  # a completed job of 0 s took less than this
_ABSURD = 1e30  # no job measures this, and a margin on top of such a value could overflow


class Columns(Protocol):
    """As much of `Records` as is needed here."""

    def __getitem__(self, name: str) -> np.ndarray: ...

    def by_end(self) -> np.ndarray: ...

    def enforced_limits(self, target: str) -> np.ndarray: ...


def evidence(records: Columns, target: str, earlier: Columns) -> tuple[np.ndarray, np.ndarray]:
    """See `Records.evidence`. The records are the last ones of `earlier`, or all of them."""
    resource, state, limit = RESOURCES[target], records["state"], records.enforced_limits(target)
    values = np.where(state < RUNNING, records[target], np.nan)
    completed = state == COMPLETED
    killed = state == (STATES.index(resource.killed_as) if resource.killed_as else -1)
    if resource.grows_while_running:
        values[completed & (values == 0)] = _CLOCK_TICK
        # Many logs record a timeout as a failure that happened to use all its time.
        killed |= ~completed & (values >= limit)
        values = np.where(killed & np.isnan(values), limit, values)
    elif resource.limit:
        # Sampling misses the last peak, which was the limit at least.
        values = np.where(killed, np.fmax(values, limit), values)
        # Page cache fills any limit, so a figure that is a bound says only that the limit sufficed.
        # Without a limit to fall back on, the figure is still better than other jobs'.
        values[completed & (records[f"{target}_is_bound"] > 0) & (limit > 0)] = np.nan
    if (blank := killed & np.isnan(values)).any():
        # A kill with no figure at all needed more than the last such job had.
        values = np.where(blank, _last_alike(earlier, target)[-len(state) :], values)
    outcomes = np.where(completed, MEASURED, np.where(killed, KILLED, FAILED)).astype(np.int32)
    silent = ~((values > 0) & (values < _ABSURD))
    outcomes[silent], values[silent] = NO_EVIDENCE, np.nan
    return values, outcomes


def _last_alike(records: Columns, target: str) -> np.ndarray:
    """The value of the latest completed job of the same user and name to end before each."""
    order = records.by_end()
    known = np.where(records["state"] == COMPLETED, records[target], np.nan)
    families = [records["user"][order], records["name"][order]]
    return np.asarray(pd.Series(known[order], index=order).groupby(families).ffill().sort_index())
