"""Collects a job's neighbours from the history, and weighs them."""

import numpy as np

from kernreg.compute.history_layout import (
    ANYONE,
    CAPACITY,
    DEPTH,
    FAILED,
    FAILURES,
    KILLED,
    NO_JOB,
    NO_LABEL,
    NOT_LISTED,
    SAME_SHAPE,
    SAME_USER,
    SIMILAR,
    SPREAD,
    STARTED,
    UNKNOWN,
    Record,
    Weights,
)
from kernreg.compute.history_math import F, rough_exp2, rough_log2
from kernreg.compute.jit import compiled

_LOG_POSITION = np.log2(np.arange(1, CAPACITY + 1)).astype(np.float32)
_FRESH_SECONDS = F(200)  # age begins to matter from about here
_ANYONE_HANDICAP = F(2)  # on top of SIMILAR's
_NEAR_LIMIT = F(-0.3)  # a job that used 80% of its limit would use most of any limit
_LOST_SECONDS = 2 * 86400.0  # this far past its limit, a job is not running: its record is stale


@compiled(inline=True)
def _copy(job: Record, near: Record, n: int, source: int, position: int) -> None:
    near["user"][n] = job["user"]
    near["group"][n] = job["group"]
    near["name"][n] = job["name"]
    near["queue"][n] = job["queue"]
    near["outcome"][n] = job["outcome"]
    near["limit"][n] = job["limit"]
    near["other_limit"][n] = job["other_limit"]
    near["cpus"][n] = job["cpus"]
    near["value"][n] = job["value"]
    near["pause"][n] = job["pause"]
    near["user_lag"][n] = job["user_lag"]
    near["shape_lag"][n] = job["shape_lag"]
    near["hour"][n] = job["hour"]
    near["age"][n] = near["origin"] - job["submit"]
    near["source"][n] = source
    near["position"][n] = _LOG_POSITION[position]


@compiled(inline=True)
def _walk(
    query: Record, jobs: np.ndarray, near: Record, n: int, kind: int, reached: tuple[int, ...]
) -> tuple[int, int]:
    """Add the jobs of one list that no earlier list gave; also return the oldest job visited."""
    j, oldest = query["newest"][kind], len(jobs)
    for position in range(DEPTH[kind]):
        if j < 0:
            break
        job = jobs[j]
        taken = False
        for earlier in range(kind if kind < FAILURES else 0):
            listed = job["slot"][earlier] == query["slot"][earlier]
            listed &= earlier != SPREAD or job["previous"][SPREAD] != NOT_LISTED
            taken |= listed & (j >= reached[earlier])
        if not taken:
            _copy(job, near, n, kind, position)
            n += 1
        oldest, j = j, job["previous"][kind]
    return n, oldest


@compiled
def gather_finished(query: Record, jobs: np.ndarray, near: Record) -> None:
    """Fill `near` with the results and failures that were known when `query` was submitted."""
    newest, oldest = query["newest"], near["oldest"]
    # Jobs come in bursts, in which the user's own results are often still those of the last call.
    if (
        near["own"] == 0
        or near["newest"][SAME_SHAPE] != newest[SAME_SHAPE]
        or near["newest"][SAME_USER] != newest[SAME_USER]
    ):
        latest = newest[ANYONE] if newest[SAME_USER] == NO_JOB else newest[SAME_USER]
        near["origin"] = query["submit"] if latest == NO_JOB else jobs[latest]["submit"]
        n, shape = _walk(query, jobs, near, 0, SAME_SHAPE, (0, 0, 0, 0))
        near["same_shape"] = n
        n, user = _walk(query, jobs, near, n, SAME_USER, (shape, 0, 0, 0))
        near["own"], spread = _walk(query, jobs, near, n, SPREAD, (shape, user, 0, 0))
        oldest[SAME_SHAPE], oldest[SAME_USER], oldest[SPREAD] = shape, user, spread
        near["newest"][SAME_SHAPE] = newest[SAME_SHAPE]
        near["newest"][SAME_USER] = newest[SAME_USER]
    n = np.int64(near["own"])
    shape, user, spread = np.int64(oldest[0]), np.int64(oldest[1]), np.int64(oldest[2])
    n, similar = _walk(query, jobs, near, n, SIMILAR, (shape, user, spread, 0))
    n, _ = _walk(query, jobs, near, n, ANYONE, (shape, user, spread, similar))
    near["results"] = n
    near["finished"], _ = _walk(query, jobs, near, n, FAILURES, (0, 0, 0, 0))


@compiled
def gather_running(query: Record, jobs: np.ndarray, near: Record, now: float) -> None:
    """Add the user's running jobs, each as a lower bound: the time from its start until `now`."""
    n, j = near["finished"], query["newest"][STARTED]
    for position in range(DEPTH[STARTED]):
        if j < 0:
            break
        job = jobs[j]
        elapsed = now - job["start"]
        if job["end"] > now and elapsed > 0:
            lost = elapsed > _LOST_SECONDS and job["limit"] != UNKNOWN
            if not (lost and elapsed > _LOST_SECONDS + rough_exp2(job["limit"])):
                _copy(job, near, n, STARTED, position)
                near["value"][n] = rough_log2(F(elapsed))
                near["outcome"][n] = FAILED
                n += 1
        j = job["previous"][STARTED]
    near["count"] = n


@compiled(inline=True)
def _size_difference(doublings: np.float32) -> np.float32:
    return min(abs(doublings), F(4)) + F(doublings != 0)


@compiled(inline=True)
def _handicap(source: int, w: Weights) -> np.float32:
    handicap = F(source == SAME_USER) * F(w.same_user) + F(source == SPREAD) * F(w.spread)
    handicap += F(source == SIMILAR) * F(w.similar)
    handicap += F(source == ANYONE) * (F(w.similar) + _ANYONE_HANDICAP)
    handicap += F(source == FAILURES) * F(w.failed) + F(source == STARTED) * F(w.running)
    return handicap


@compiled
def weigh(query: Record, near: Record, w: Weights, wait: np.float32, capped: bool) -> None:
    """Set each neighbour's `weight`, and its value as `scaled` to the query's size.

    `wait` is added to every age. What the query does not state makes no difference.
    """
    user, group, name, queue = query["user"], query["group"], query["name"], query["queue"]
    limit, other_limit, cpus = query["limit"], query["other_limit"], query["cpus"]
    pause, hour = query["pause"], query["hour"]
    user_lag, shape_lag = query["user_lag"], query["shape_lag"]
    evidence = _LOG_POSITION[near["same_shape"]]
    crowding = F(w.crowding) * evidence
    by_group = F(w.group) * F(group != NO_LABEL)
    by_name = (F(w.name) + F(w.name_crowding) * evidence) * F(name != NO_LABEL)
    by_queue = F(w.queue) * F(queue != NO_LABEL)
    by_limit = F(w.limit) * F(limit != UNKNOWN)
    by_other_limit = F(w.other_limit) * F(other_limit != UNKNOWN)
    by_cpus = F(w.cpus) * F(cpus != UNKNOWN)
    # Without a cap the limits may be our own earlier requests, which must not pull values down.
    follow = F(w.follow_limit)
    follow_near_limit = F(1) if capped else follow
    least_change = F(-100) if capped else F(0)
    reference = near["value"][0]

    for k in range((near["count"] + 15) // 16 * 16):
        value = near["value"][k]
        more_limit, more_cpus = limit - near["limit"][k], cpus - near["cpus"][k]
        hours = abs(hour - near["hour"][k])
        distance = (
            F(w.user) * F(near["user"][k] != user)
            + by_group * F(near["group"][k] != group)
            + by_name * F(near["name"][k] != name)
            + by_queue * F(near["queue"][k] != queue)
            + by_limit * _size_difference(more_limit)
            + by_other_limit * F(near["other_limit"][k] != other_limit)
            + by_cpus * _size_difference(more_cpus)
            + crowding * F((more_limit != 0) | (more_cpus != 0))
            + F(w.pause) * abs(near["pause"][k] - pause)
            + F(w.user_lag) * min(abs(near["user_lag"][k] - user_lag), F(6))
            + F(w.shape_lag) * min(abs(near["shape_lag"][k] - shape_lag), F(6))
            + F(w.hour) * min(hours, F(24) - hours)
            + F(w.age) * rough_log2(F(1) + max(near["age"][k] + wait, F(0)) / _FRESH_SECONDS)
            + F(w.position) * near["position"][k]
            + _handicap(near["source"][k], w)
        )
        more_limit = max(more_limit, least_change) if abs(more_limit) < F(100) else F(0)
        more_cpus = more_cpus if abs(more_cpus) < F(100) else F(0)
        power = follow_near_limit if value - near["limit"][k] > _NEAR_LIMIT else follow
        scaled = value + power * more_limit + F(w.follow_cpus) * more_cpus
        near["scaled"][k] = scaled
        near["weight"][k] = rough_exp2(F(w.length_bonus) * (scaled - reference) - distance)


@compiled(inline=True)
def latest_kill(query: Record, jobs: np.ndarray) -> np.float32:
    """Where the user's latest result with this name and size was cut off, if it was."""
    for kind in (SAME_USER, SIMILAR, SAME_SHAPE):
        if query["newest"][kind] != NO_JOB:
            job = jobs[query["newest"][kind]]
            same_size = query["cpus"] == UNKNOWN or query["cpus"] == job["cpus"]
            if job["user"] == query["user"] and job["name"] == query["name"] and same_size:
                return job["value"] if job["outcome"] == KILLED else UNKNOWN
    return UNKNOWN
