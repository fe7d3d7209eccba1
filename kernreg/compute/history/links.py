"""Threads a history, sorted by end time, into lists that can be read as of any submission.

Each job points to the next older one in its lists, and remembers the heads of those lists when it
was submitted. A forecast starts from those heads, so it cannot reach a later result.
"""

import numpy as np

from kernreg.compute.history.layout import (
    ANYONE,
    EVERY_JOB,
    FAILURES,
    FIRST_OF_BURST,
    GENERIC,
    LISTS,
    NO_JOB,
    SAME_LIMIT,
    SAME_SCRIPT,
    SAME_SHAPE,
    SAME_USER,
    SAMPLED,
    SIMILAR,
    STARTED,
    TIER,
    UNKNOWN,
    USER_SAMPLE,
    Integer,
    Record,
)
from kernreg.compute.history.rough_math import F, rough_exp2
from kernreg.compute.jit import compiled
from kernreg.compute.requests.codes import FAILED, NO_EVIDENCE, NO_LABEL

# A burst is a user's jobs of one script, limit and size, which count half after so many seconds.
# The sample has its first few jobs, and from then on as many for each factor of e.
_BURST_SECONDS, _FIRST_FEW = 6 * 3600.0, F(3)
_MAX_PAUSE = 1e6  # seconds

_EMPTY_SLOT = 0
_ANYONE_SLOT = 1
_FIRST_USER_SLOT = 2
_SLOTS_A_USER = 4
_KEYED = (SAME_SHAPE, SAME_SCRIPT, SIMILAR, SAME_LIMIT)
KEYS_A_JOB = len(_KEYED)


def n_slots(users: int, n_keys: int) -> int:
    """How many lists there are."""
    return _FIRST_USER_SLOT + _SLOTS_A_USER * users + n_keys


@compiled(fastmath=True, inline=True)
def _mix(key: int, part: Integer) -> int:
    return (key * 1_000_003 + int(part)) & (2**42 - 1)


@compiled(fastmath=True, inline=True)
def _keys(job: Record) -> tuple[int, int, int, int]:
    """Hashes for the job's _KEYED lists."""
    size = _mix(_mix(1, F(job["limit"]).view(np.int32)), F(job["cpus"]).view(np.int32))
    own, script = _mix(size, job["user"]), job["script"]
    similar = _mix(2, job["name"]) if script == NO_LABEL else _mix(3, script)
    similar = size if job["name"] == NO_LABEL or script == GENERIC else similar
    about_limit = _mix(4, int(np.floor(job["limit"] + F(0.25))))
    return _mix(own, job["name"]), _mix(~own, script), similar, about_limit


@compiled
def logarithm(amount: float) -> np.float32:
    return F(np.log2(amount)) if amount > 0 else UNKNOWN


@compiled(fastmath=True, inline=True)
def describe(job: Record, submissions: np.ndarray, j: int) -> None:
    """Copy column j of a matrix with the rows of SUBMISSION."""
    job["submit"] = submissions[0, j]
    job["user"], job["group"] = submissions[1, j], submissions[2, j]
    job["name"], job["script"] = submissions[3, j], submissions[4, j]
    job["queue"], job["limit"] = submissions[5, j], logarithm(submissions[6, j])
    job["other_limits"], job["cpus"] = logarithm(submissions[7, j]), logarithm(submissions[8, j])


@compiled(fastmath=True)
def pack(
    jobs: np.ndarray,
    submissions: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    values: np.ndarray,
    outcomes: np.ndarray,
) -> np.ndarray:
    """Fill the JOB records, and return the keys of their lists."""
    keys = np.empty((len(ends), KEYS_A_JOB), np.int64)
    for j in range(len(jobs)):
        job = jobs[j]
        describe(job, submissions, j)
        job["start"], job["end"] = starts[j], ends[j]
        job["value"], job["outcome"] = logarithm(values[j]), outcomes[j]
        for k, key in enumerate(_keys(job)):
            keys[j, k] = key
    return keys


@compiled(fastmath=True, inline=True)
def _keyed_slot(key: int, keys: np.ndarray, first: int) -> int:
    """`keys` are sorted, but for those that were appended, which follow as their complements."""
    low, count = 0, len(keys)
    while count > 1:
        half = count // 2
        low += half if np.uint64(keys[low + half]) <= np.uint64(key) else 0
        count -= half
    if count and keys[low] == key:
        return first + low
    low = len(keys) - 1
    while low >= 0 and keys[low] < 0:
        if keys[low] == ~key:
            return first + low
        low -= 1
    return _EMPTY_SLOT


@compiled(fastmath=True, inline=True)
def _note_lags(job: Record, jobs: np.ndarray) -> None:
    latest = max(job["newest"][SAME_USER], job["newest"][FAILURES])
    job["user_lag"] = UNKNOWN if latest == NO_JOB else jobs[latest]["value"]
    latest = job["newest"][SAME_SHAPE]
    job["shape_lag"] = UNKNOWN if latest == NO_JOB else jobs[latest]["value"]


@compiled(fastmath=True, inline=True)
def _next_submit(latest: Integer, jobs: np.ndarray) -> float:
    """When a user who keeps their pace submits the job after the result `latest`."""
    if latest == NO_JOB:
        return -np.inf
    submit, before = jobs[latest]["submit"], jobs[latest]["previous"][SAME_USER]
    pause = np.inf if before == NO_JOB else abs(submit - jobs[before]["submit"])
    return float(submit + min(pause, _MAX_PAUSE))


@compiled(fastmath=True)
def _find_slots(job: Record, keys: np.ndarray, heads: np.ndarray) -> None:
    slot, own = job["slot"], _FIRST_USER_SLOT + _SLOTS_A_USER * job["user"]
    for k, key in enumerate(_keys(job)):
        slot[_KEYED[k]] = _keyed_slot(key, keys, len(heads) - len(keys))
    slot[ANYONE] = _ANYONE_SLOT
    slot[SAME_USER], slot[USER_SAMPLE] = own, own + 1
    slot[FAILURES], slot[STARTED] = own + 2, own + 3


@compiled(fastmath=True, inline=True)
def _note_heads(job: Record, jobs: np.ndarray, heads: np.ndarray) -> None:
    for kind in range(LISTS):
        job["newest"][kind] = heads[job["slot"][kind]]
    _note_lags(job, jobs)


@compiled(fastmath=True)
def look_up(job: Record, now: float, jobs: np.ndarray, keys: np.ndarray, heads: np.ndarray) -> None:
    """Note in a new `job` its lists and how they stand."""
    _find_slots(job, keys, heads)
    _note_heads(job, jobs, heads)
    if np.isnan(job["submit"]):  # right at `now`, the latest result would have all the weight
        job["submit"] = max(_next_submit(job["newest"][SAME_USER], jobs), now)


@compiled(fastmath=True, inline=True)
def _sample(jobs: np.ndarray, j: Integer, latest: np.ndarray) -> None:
    """Give job j its tier as it starts. In the order of ends, short jobs would be favoured."""
    job, slot = jobs[j], jobs[j]["slot"][SAME_SCRIPT]
    rank, credit = F(1), F(0)
    if latest[slot] != NO_JOB:
        last = jobs[latest[slot]]
        kept = rough_exp2(F(-abs(job["submit"] - last["submit"]) / _BURST_SECONDS))
        rank, credit = rank + kept * last["rank"], last["credit"]
    credit += min(_FIRST_FEW / rank, F(1))
    job["tier"] = FIRST_OF_BURST if rank < 2 else SAMPLED if credit >= 1 else EVERY_JOB
    job["rank"], job["credit"], latest[slot] = rank, credit - (credit >= 1), j


@compiled(fastmath=True, inline=True)
def _push(job: Record, j: Integer, kind: Integer, heads: np.ndarray) -> None:
    slot = job["slot"][kind]
    job["previous"][kind] = heads[slot]
    heads[slot] = j


@compiled(fastmath=True, inline=True)
def _start(jobs: np.ndarray, j: int, heads: np.ndarray) -> None:
    if jobs[j]["tier"] < TIER[STARTED]:
        return
    slot = jobs[j]["slot"][STARTED]
    while heads[slot] != NO_JOB and jobs[heads[slot]]["end"] <= jobs[j]["start"]:
        heads[slot] = jobs[heads[slot]]["previous"][STARTED]
    _push(jobs[j], j, STARTED, heads)


@compiled(fastmath=True, inline=True)
def _finish(jobs: np.ndarray, j: Integer, heads: np.ndarray) -> None:
    job = jobs[j]
    for kind in range(STARTED if job["outcome"] != NO_EVIDENCE else 0):
        if (kind == FAILURES) == (job["outcome"] == FAILED) and job["tier"] >= TIER[kind]:
            _push(job, j, kind, heads)


@compiled(fastmath=True)
def link(
    jobs: np.ndarray,
    by_submit: np.ndarray,
    by_start: np.ndarray,
    runs: bool,
    keys: np.ndarray,
    slots: int,
) -> tuple[np.ndarray, np.ndarray]:
    """Fill in the lists. Returns their final heads, and the latest job of each burst.

    Every job must start no earlier than it is submitted and end later. A job that has not ended
    has an infinite `end`.

    Args:
        by_start: The jobs that have started or ended, by the earlier of the two.
        runs: Whether a job that has started goes into the STARTED list.
    """
    heads = np.full(slots, NO_JOB, np.int32)
    latest = heads.copy()
    for job in jobs:
        _find_slots(job, keys, heads)
    for j in by_start:
        _sample(jobs, j, latest)
    ended, started = np.int64(0), 0 if runs else len(by_start)
    for position in range(len(jobs) + 1):
        now = jobs[by_submit[position]]["submit"] if position < len(jobs) else 1e300
        while ended < len(jobs) and jobs[ended]["end"] <= now:
            _finish(jobs, ended, heads)
            ended += 1
        while started < len(by_start):
            job = jobs[by_start[started]]
            if min(job["start"], job["end"]) >= now:
                break
            if job["start"] < now:
                _start(jobs, by_start[started], heads)
            started += 1
        if position < len(jobs):
            _note_heads(jobs[by_submit[position]], jobs, heads)
    return heads, latest


@compiled(fastmath=True)
def is_listed(key: int, keys: np.ndarray) -> bool:
    return _keyed_slot(key, keys, _FIRST_USER_SLOT) != _EMPTY_SLOT


@compiled(fastmath=True)
def link_last(
    jobs: np.ndarray,
    replaced: int,
    runs: bool,
    keys: np.ndarray,
    heads: np.ndarray,
    latest: np.ndarray,
) -> None:
    """Make the last job the newest of its lists, whenever it ended.

    Args:
        replaced: The position of an earlier record of that job, or -1.
        runs, latest: As for `link`.
    """
    j = len(jobs) - 1
    job = jobs[j]
    look_up(job, job["submit"], jobs, keys, heads)
    for kind in range(LISTS):  # wind the lists back to its submission
        newest = job["newest"][kind]
        while newest >= 0 and (
            jobs[newest]["start"] >= job["submit"]
            if kind == STARTED
            else jobs[newest]["end"] > job["submit"]
        ):
            newest = jobs[newest]["previous"][kind]
        job["newest"][kind] = newest
    _note_lags(job, jobs)
    if replaced >= 0 and jobs[replaced]["rank"] > 0:
        job["rank"], job["tier"] = jobs[replaced]["rank"], jobs[replaced]["tier"]
    elif min(job["start"], job["end"]) < 1e300:
        _sample(jobs, j, latest)
    if replaced >= 0:
        # Older versions of the index share this record; at their clocks it is still running.
        jobs[replaced]["end"] = min(
            jobs[replaced]["end"], job["end"] if job["end"] < 1e300 else job["start"]
        )
    if runs and job["start"] < 1e300:
        _start(jobs, j, heads)
    if job["end"] < 1e300:
        _finish(jobs, j, heads)
