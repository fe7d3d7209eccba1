"""Threads a history, sorted by end time, into lists that can be read as of any submission.

Each job points to the next older one in its lists, and remembers the heads of those lists when it
was submitted. A forecast starts from those heads, so it cannot reach a later result.
"""

import numpy as np

from kernreg.compute.history.layout import (
    ANYONE,
    FAILURES,
    LISTS,
    NO_JOB,
    NOT_LISTED,
    SAME_SHAPE,
    SAME_USER,
    SIMILAR,
    STARTED,
    THINNED,
    UNKNOWN,
    Integer,
    Record,
)
from kernreg.compute.history.rough_math import F
from kernreg.compute.jit import compiled
from kernreg.compute.requests.codes import FAILED, NO_EVIDENCE, NO_LABEL

# A result joins the THINNED list if it was submitted this far from the last one that did, or after
# this many others.
_THINNED_SECONDS = 1800.0
_THINNED_JOBS = 24
_MAX_PAUSE = 1e6  # seconds

_EMPTY_SLOT = 0
_ANYONE_SLOT = 1
_FIRST_USER_SLOT = 2
_SLOTS_A_USER = 4


@compiled(fastmath=True, inline=True)
def _mix(key: int, part: Integer) -> int:
    return (key * 1_000_003 + int(part)) & (2**42 - 1)


@compiled(fastmath=True, inline=True)
def _keys(job: Record) -> tuple[int, int]:
    """Hashes for the job's SAME_SHAPE and SIMILAR lists."""
    size = _mix(_mix(1, F(job["limit"]).view(np.int32)), F(job["cpus"]).view(np.int32))
    shape = _mix(_mix(size, job["user"]), job["name"])
    return shape, size if job["name"] == NO_LABEL else _mix(2, job["name"])


@compiled
def logarithm(amount: float) -> np.float32:
    return F(np.log2(amount)) if amount > 0 else UNKNOWN


@compiled(fastmath=True, inline=True)
def describe(job: Record, submissions: np.ndarray, j: int) -> None:
    """Copy column j of a matrix with the rows of SUBMISSION."""
    job["submit"] = submissions[0, j]
    job["user"], job["group"] = submissions[1, j], submissions[2, j]
    job["name"], job["queue"] = submissions[3, j], submissions[4, j]
    job["limit"] = logarithm(submissions[5, j])
    job["cpus"] = logarithm(submissions[6, j])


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
    keys = np.empty(2 * len(ends), np.int64)
    for j in range(len(jobs)):
        job = jobs[j]
        describe(job, submissions, j)
        job["start"], job["end"] = starts[j], ends[j]
        job["value"], job["outcome"] = logarithm(values[j]), outcomes[j]
        keys[2 * j], keys[2 * j + 1] = _keys(job)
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
def look_up(job: Record, now: float, jobs: np.ndarray, keys: np.ndarray, heads: np.ndarray) -> None:
    """Note in `job` its lists and how they stand."""
    shape, similar = _keys(job)
    first_keyed = len(heads) - len(keys)
    own = _FIRST_USER_SLOT + _SLOTS_A_USER * job["user"]
    slot, newest = job["slot"], job["newest"]
    slot[SAME_SHAPE] = _keyed_slot(shape, keys, first_keyed)
    slot[SIMILAR] = _keyed_slot(similar, keys, first_keyed)
    slot[ANYONE] = _ANYONE_SLOT
    slot[SAME_USER], slot[THINNED], slot[FAILURES], slot[STARTED] = own, own + 1, own + 2, own + 3
    for kind in range(LISTS):
        newest[kind] = heads[slot[kind]]

    _note_lags(job, jobs)
    if np.isnan(job["submit"]):  # right at `now`, the latest result would have all the weight
        job["submit"] = max(_next_submit(newest[SAME_USER], jobs), now)


@compiled(fastmath=True, inline=True)
def _push(job: Record, j: Integer, kind: Integer, heads: np.ndarray) -> None:
    slot = job["slot"][kind]
    job["previous"][kind] = heads[slot]
    heads[slot] = j


@compiled(fastmath=True, inline=True)
def _start(jobs: np.ndarray, j: int, heads: np.ndarray) -> None:
    slot = jobs[j]["slot"][STARTED]
    while heads[slot] != NO_JOB and jobs[heads[slot]]["end"] <= jobs[j]["start"]:
        heads[slot] = jobs[heads[slot]]["previous"][STARTED]
    _push(jobs[j], j, STARTED, heads)


@compiled(fastmath=True, inline=True)
def _finish(jobs: np.ndarray, j: Integer, heads: np.ndarray, passed_over: np.ndarray) -> None:
    job = jobs[j]
    if job["outcome"] == FAILED:
        _push(job, j, FAILURES, heads)
    elif job["outcome"] != NO_EVIDENCE:
        for kind in (SAME_SHAPE, SAME_USER, SIMILAR, ANYONE):
            _push(job, j, kind, heads)
        last = heads[job["slot"][THINNED]]
        if (
            last == NO_JOB
            or abs(job["submit"] - jobs[last]["submit"]) > _THINNED_SECONDS
            or passed_over[job["user"]] >= _THINNED_JOBS
        ):
            _push(job, j, THINNED, heads)
            passed_over[job["user"]] = 0
        else:
            job["previous"][THINNED] = NOT_LISTED
            passed_over[job["user"]] += 1


@compiled(fastmath=True)
def link(
    jobs: np.ndarray, by_submit: np.ndarray, by_start: np.ndarray, keys: np.ndarray, users: int
) -> tuple[np.ndarray, np.ndarray]:
    """Fill in the lists; return their final heads, and how many of each user's results the THINNED
    list has passed over since its last.

    Every job must start no earlier than it is submitted and end later. A job that has not ended
    has an infinite `end`; `by_start` holds only jobs that started.
    """
    heads = np.full(_FIRST_USER_SLOT + _SLOTS_A_USER * users + len(keys), NO_JOB, np.int32)
    passed_over = np.zeros(users, np.int32)
    ended, started = np.int64(0), 0
    for position in range(len(jobs) + 1):
        now = jobs[by_submit[position]]["submit"] if position < len(jobs) else 1e300
        while ended < len(jobs) and jobs[ended]["end"] <= now:
            _finish(jobs, ended, heads, passed_over)
            ended += 1
        while started < len(by_start) and jobs[by_start[started]]["start"] < now:
            _start(jobs, by_start[started], heads)
            started += 1
        if position < len(jobs):
            look_up(jobs[by_submit[position]], now, jobs, keys, heads)
    return heads, passed_over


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
    passed_over: np.ndarray,
) -> None:
    """Make the last job the newest of its lists, whenever it ended.

    Args:
        replaced: The position of an earlier record of that job, or -1.
        runs: Whether a job that has started goes into the STARTED list.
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
    if replaced >= 0:
        # Older versions of the index share this record; at their clocks it is still running.
        jobs[replaced]["end"] = min(
            jobs[replaced]["end"], job["end"] if job["end"] < 1e300 else job["start"]
        )
    if runs and job["start"] < 1e300:
        _start(jobs, j, heads)
    if job["end"] < 1e300:
        _finish(jobs, j, heads, passed_over)
