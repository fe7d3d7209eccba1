"""What each record tells about a resource: a value, a censored value, or nothing."""

from typing import Protocol

import numpy as np

from kernreg.compute.requests.codes import FAILED, KILLED, MEASURED, NO_EVIDENCE, NO_LABEL
from kernreg.jobs.resources import RESOURCES
from kernreg.jobs.states import COMPLETED, RUNNING, STATES, TIMEOUT

_CLOCK_TICK = 1.0  # a completed job of 0 s took less than this
_ABSURD = 1e30  # no job measures this, and a margin on top of such a value could overflow
# A job hangs if it keeps less than this share of one core busy, for this many seconds.
_IDLE, _LONG_ENOUGH = 0.02, 600.0
# So does one that times out this far beyond all of a script's completed runs, or twice as far if it
# was busy; less far, once that script has hung. Many timeouts in a row show that its needs have
# changed; it takes more of them for a script that has hung and then completed again.
_FAR_BEYOND, _BEYOND, _MIN_COMPLETED = 8.0, 1.5, 5
_MAX_IN_A_ROW, _MAX_IN_A_ROW_AGAIN = 3, 10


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
        # Slurm may count the CPU time of a job's first node only, and 0 is often not measured.
        hung = (records["cpu_time"] < _IDLE * values) & (values >= _LONG_ENOUGH) & ~completed
        hung &= ~(records["nodes"] > 1) & (records["cpu_time"] > 0)
        if (killed & (records["name"] != NO_LABEL)).any():
            hung |= killed & _far_beyond_like_jobs(earlier, target)[-len(state) :]
        values[hung], killed[hung] = np.nan, False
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


def _far_beyond_like_jobs(records: Columns, target: str) -> np.ndarray:
    """Which timeouts are hangs, by the earlier runs of their user and name."""
    state, limit = records["state"], records.enforced_limits(target)
    timeouts = (state == TIMEOUT) | (records[target] >= limit) & (state != COMPLETED)
    scripts = records["user"].astype(np.int64) << 32 | records["name"]
    suspects = scripts[timeouts & (records["name"] != NO_LABEL)]
    results = np.isin(scripts, suspects) & (state < RUNNING) & (timeouts | (state == COMPLETED))
    order = (order := records.by_end())[results[order]]
    order = order[np.argsort(scripts[order], kind="stable")]
    completed, places = state[order] == COMPLETED, np.arange(len(order))
    first = np.searchsorted(scripts[order], scripts[order])

    def most_so_far(amounts: np.ndarray) -> np.ndarray:
        """Within each script: complex numbers are ordered by their real part first."""
        return np.asarray(np.maximum.accumulate(first + 1j * amounts).imag)

    values = records[target][order]
    values = np.nan_to_num(np.where(np.isnan(values), limit[order], values))
    n_completed = np.cumsum(completed) - (np.cumsum(completed) - completed)[first]
    longest = most_so_far(np.where(completed, values, _CLOCK_TICK))
    busy = records["cpu_time"][order] > values / 2
    has_hung = most_so_far(values) > _FAR_BEYOND * (1 + busy) * longest
    has_hung &= n_completed >= _MIN_COMPLETED
    again = most_so_far(has_hung & completed)
    in_a_row = places - most_so_far(np.where(completed, places, first - 1))
    few = in_a_row <= np.where(again, _MAX_IN_A_ROW_AGAIN, _MAX_IN_A_ROW)
    hangs = np.zeros(len(state), bool)
    hangs[order] = has_hung & (values > _BEYOND * longest) & few
    return hangs


def _last_alike(records: Columns, target: str) -> np.ndarray:
    """The value of the latest completed job of the same user and name to end before each."""
    order = records.by_end()
    known = np.where(records["state"] == COMPLETED, records[target], np.nan)
    order = order[np.lexsort((records["name"][order], records["user"][order]))]
    latest = order[np.maximum.accumulate(np.arange(len(order)) * ~np.isnan(known[order]))]
    alike = [records[name][latest] == records[name][order] for name in ("user", "name")]
    known[order] = np.where(alike[0] & alike[1], known[latest], np.nan)
    return known
