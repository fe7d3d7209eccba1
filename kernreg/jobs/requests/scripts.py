"""The least memory that a script's own runs allow, where a request is lowered with nobody asked.

Nothing undoes a memory kill, so this trusts only one user's runs of one script, and only as long
as they are steady. It is a function of the records alone, so a replay scores it exactly.
"""

from typing import Any

import numpy as np

from kernreg.common.optional import pd
from kernreg.common.units import MIB
from kernreg.compute.requests.codes import MEASURED
from kernreg.jobs.resources import Resource
from kernreg.jobs.states import COMPLETED, STATES
from kernreg.jobs.store.records import Records

_FAMILY = ("user", "name", "script")
# A peak within a tenth of its limit may be page cache, and would tell nothing.
_HEADROOM = 1.2
_ROOM = 256 * MIB  # on each node, for slurmstepd, which the job's cgroup also holds


def least_for(job: Any, records: Records, resource: Resource, min_runs: int) -> float:
    """For one new job's fields; inf if it is to keep its own request."""
    alike = records["end"] < np.inf
    for name in _FAMILY:
        alike &= records[name] == job[name]
    return float(_after_each(records, np.flatnonzero(alike), resource, min_runs)[1][-1])


def least_for_all(
    jobs: Any, submit: np.ndarray, records: Records, resource: Resource, min_runs: int
) -> np.ndarray:
    """The same for columns of jobs, each from the runs that had ended by its `submit`."""
    least, ended = np.full(len(submit), np.inf), records["end"] < np.inf
    known = _families(records)
    for family, rows in _families(jobs).items():
        if len(runs := known.get(family, ())) >= min_runs:
            ends, amounts = _after_each(records, runs[ended[runs]], resource, min_runs)
            least[rows] = amounts[np.searchsorted(ends, submit[rows], side="right")]
    return least


def _families(jobs: Any) -> dict[Any, Any]:
    return pd.DataFrame({name: jobs[name] for name in _FAMILY}).groupby([*_FAMILY]).indices


def _after_each(
    records: Records, rows: np.ndarray, resource: Resource, min_runs: int
) -> tuple[np.ndarray, np.ndarray]:
    """The ends of these runs in order, and the least amount before any of them and after each."""
    rows = rows[np.argsort(records["end"][rows], kind="stable")]
    runs, target = records.take(rows), resource.name
    measured = (records.evidence(target)[1][rows] == MEASURED) & (runs["state"] == COMPLETED)
    needs = _HEADROOM * np.nan_to_num(runs[target]) + _ROOM * np.fmax(runs["nodes"], 1)
    least = np.where(np.cumsum(measured) >= min_runs, np.maximum.accumulate(needs), np.inf)
    least = np.append(np.inf, least)
    lowered = runs.enforced_limits(target) < runs.limits(target)
    unsteady = (
        (runs[target] > least[:-1])
        | (runs["state"] == STATES.index(resource.killed_as))
        | (runs["retry_reason"] == records.vocabulary.get(resource.killed_as, -1))
        | (lowered & (runs["state"] != COMPLETED) & (runs["state"] != STATES.index("cancelled")))
    )
    least[1:][np.logical_or.accumulate(unsteady)] = np.inf
    return runs["end"], least
