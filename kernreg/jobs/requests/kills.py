"""Who is killed by too small a request: by jobs, by core-hours, by length and by user."""

from typing import NamedTuple, Self

import numpy as np

from kernreg.common.units import HOUR
from kernreg.compute.requests.codes import KILLED, MEASURED, NO_LABEL
from kernreg.jobs.resources import RESOURCES
from kernreg.jobs.store.records import Records

LENGTHS = {"short": (0, HOUR), "medium": (HOUR, 12 * HOUR), "long": (12 * HOUR, np.inf)}
MIN_USER_JOBS = 100  # a user with fewer has no share to speak of
_RECENT = 20_000  # a store keeps all of its newest jobs up to here, and then a selection


class Needs(NamedTuple):
    """What requests are scored against, for each record; NaN where it has no result.

    Attributes:
        needed: A scheduler enforces the time limit, so no more time than that is ever needed.
        own: The job's own request.
        cut_short: It was killed at a lower limit than that, so it needs more than `needed`.
        doomed: It was killed at its own request, or needed more than that.
    """

    values: np.ndarray
    needed: np.ndarray
    own: np.ndarray
    cut_short: np.ndarray
    doomed: np.ndarray

    @classmethod
    def of(cls, records: Records, target: str) -> Self:
        resource, own = RESOURCES[target], records.limits(target)
        values, outcomes = records.evidence(target)
        known = (records[target] > 0) & np.isfinite(records["end"])
        if resource.per_event:  # a job that stopped early has not read all its events
            known &= outcomes == MEASURED
        values = np.where(known, values, np.nan)
        needed = np.where(own < values, own, values) if resource.grows_while_running else values
        cut_short, doomed = (outcomes == KILLED) & (needed < own), needed > own
        return cls(values, needed, own, cut_short, doomed | (outcomes == KILLED) & (needed == own))

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(*(column[rows] for column in self))

    def verdicts(self, requests: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Whether each request kills, and what it reserves with a rerun under the job's own."""
        killed = (requests < self.needed) | (self.cut_short & (requests == self.needed))
        return killed, requests + killed * np.fmax(self.own, self.needed)


def recent(records: Records) -> np.ndarray:
    """The positions of the latest finished jobs, of which none has been dropped."""
    return np.flatnonzero(records["end"] < np.inf)[-_RECENT:]


def kill_shares(
    killed: np.ndarray, runtime: np.ndarray, cpus: np.ndarray, user: np.ndarray
) -> dict[str, float]:
    """Shares from 0 to 1; one that no job bears on is left out.

    `work_killed` is the share of core-hours that lie in killed jobs, `killed_short`, `_medium` and
    `_long` are by `LENGTHS`, and `worst_user_killed` is that of the user who fares worst.
    """
    work = np.nan_to_num(runtime) * np.nan_to_num(cpus, nan=1)
    shares = {"killed": killed.mean()} if len(killed) else {}
    if work.sum() > 0:
        shares["work_killed"] = work[killed].sum() / work.sum()
    for name, (shortest, longest) in LENGTHS.items():
        if (alike := (runtime >= shortest) & (runtime < longest)).any():
            shares[f"killed_{name}"] = killed[alike].mean()
    jobs = np.bincount(user, minlength=1)
    jobs[NO_LABEL] = 0
    if (enough := jobs >= MIN_USER_JOBS).any():
        shares["worst_user_killed"] = (np.bincount(user, killed)[enough] / jobs[enough]).max()
    return {name: float(share) for name, share in shares.items()}


def kill_counts(
    records: Records, target: str, requests: np.ndarray, deployed: np.ndarray
) -> dict[str, dict[str, float]]:
    """Among the latest results: what the `requests` did or would have done, and what the limits
    did since we set the first of them. A job that died at a limit of its user's is not our kill.

    Args:
        deployed: Which records ran under a limit that we had set.
    """
    needs, latest = Needs.of(records, target), recent(records)
    died = (records.evidence(target)[1] == KILLED) & deployed

    def shares(requests: np.ndarray) -> dict[str, float]:
        killed = (needs.verdicts(requests)[0] & ~(requests >= needs.own)) | died
        rows = latest[((requests > 0) & ((needs.values > 0) | died))[latest]]
        about = (records[name][rows] for name in ("runtime", "cpus", "user"))
        return {"jobs": len(rows), **kill_shares(killed[rows], *about)}

    found = {"recent": shares(requests)}
    if deployed.any():
        since = records["submit"] >= records["submit"][deployed].min()
        found["deployed"] = shares(np.where(since, records.enforced_limits(target), np.nan))
    return found
