"""Collects a job's neighbours from the history, and weighs them."""

from typing import Any

import numpy as np

from kernreg.compute.history.layout import (
    ANYONE,
    CAPACITY,
    DEPTH,
    FAILURES,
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
    Weights,
)
from kernreg.compute.history.rough_math import F, padded, rough_exp2, rough_log2
from kernreg.compute.jit import compiled
from kernreg.compute.requests.codes import FAILED, KILLED, NO_LABEL
from kernreg.compute.requests.floors import stale_after

_LOG_POSITION = np.log2(np.arange(1, CAPACITY + 2)).astype(np.float32)
_FRESH_SECONDS = F(200)  # age begins to matter from about here
_ANYONE_DISTANCE = F(2)  # on top of SIMILAR's
_NEAR_LIMIT = F(-0.3)  # a job that used 80% of its limit would use most of any limit
_MAX_PASSED = 64  # ended jobs, in the search for running ones


@compiled(fastmath=True, inline=True)
def _copy(job: Record, j: Integer, near: Record, n: Integer, kind: Integer, position: int) -> None:
    near["row"][n] = j
    near["user"][n] = job["user"]
    near["group"][n] = job["group"]
    near["name"][n] = job["name"]
    near["queue"][n] = job["queue"]
    near["outcome"][n] = job["outcome"]
    near["limit"][n] = job["limit"]
    near["cpus"][n] = job["cpus"]
    near["value"][n] = job["value"]
    near["user_lag"][n] = job["user_lag"]
    near["shape_lag"][n] = job["shape_lag"]
    near["age"][n] = near["origin"] - job["submit"]
    near["source"][n] = kind
    near["position"][n] = _LOG_POSITION[position]


@compiled(fastmath=True, inline=True)
def _walk(query: Record, jobs: np.ndarray, near: Record, n: Integer, kind: Integer) -> Any:
    """Add the jobs of one list that no earlier list gave, from place n on; return the new n."""
    j, oldest = query["newest"][kind], len(jobs)
    for position in range(DEPTH[kind]):
        if j < 0:
            break
        job = jobs[j]
        taken = False
        for earlier in range(kind if kind < FAILURES else 0):
            listed = job["slot"][earlier] == query["slot"][earlier]
            listed &= earlier != THINNED or job["previous"][THINNED] != NOT_LISTED
            taken |= listed & (j >= near["oldest"][earlier])
        if not taken:
            _copy(job, j, near, n, kind, position)
            n += 1
        oldest, j = j, job["previous"][kind]
    near["oldest"][kind] = oldest
    return n


@compiled(fastmath=True)
def gather_finished(query: Record, jobs: np.ndarray, near: Record) -> None:
    """Fill `near` with the results and failures that were known when `query` was submitted."""
    newest, last = query["newest"], near["newest"]
    # Jobs come in bursts, in which the user's own results are often still those of the last call.
    if (
        near["own"] == 0
        or last[SAME_SHAPE] != newest[SAME_SHAPE]
        or last[SAME_USER] != newest[SAME_USER]
    ):
        last[SAME_SHAPE], last[SAME_USER] = newest[SAME_SHAPE], newest[SAME_USER]
        latest = newest[ANYONE] if newest[SAME_USER] == NO_JOB else newest[SAME_USER]
        near["origin"] = query["submit"] if latest == NO_JOB else jobs[latest]["submit"]
        near["same_shape"] = n = _walk(query, jobs, near, np.int64(0), SAME_SHAPE)
        n = _walk(query, jobs, near, n, SAME_USER)
        near["own"] = _walk(query, jobs, near, n, THINNED)
    n = _walk(query, jobs, near, np.int64(near["own"]), SIMILAR)
    near["results"] = n = _walk(query, jobs, near, n, ANYONE)
    near["finished"] = _walk(query, jobs, near, n, FAILURES)
    _count_names(query, near)


@compiled(fastmath=True, inline=True)
def _count_names(query: Record, near: Record) -> None:
    same_name = own_same_name = np.int32(0)
    name_age = F(np.inf)
    for k in range(near["results"] if query["name"] != NO_LABEL else 0):
        same = near["name"][k] == query["name"]
        same_name += same
        own = same & (near["user"][k] == query["user"])
        own_same_name += own
        name_age = min(name_age, near["age"][k]) if own else name_age
    near["name_age"] = max(name_age, F(0)) if own_same_name else F(0)
    near["same_name"], near["own_same_name"] = same_name, own_same_name


@compiled(fastmath=True)
def gather_running(query: Record, jobs: np.ndarray, near: Record, now: float) -> float:
    """Add the user's running jobs, each censored at the time from its start until `now`.

    Returns the longest such time of those like the query that are no older than the latest result.
    """
    n, j, passed, longest = near["finished"], query["newest"][STARTED], 0, 0.0
    while j >= 0 and n - near["finished"] < DEPTH[STARTED] and passed < _MAX_PASSED:
        job = jobs[j]
        elapsed, limit = now - job["start"], rough_exp2(job["limit"]) * F(job["limit"] != UNKNOWN)
        if job["end"] <= now or elapsed > stale_after(limit):
            passed += 1
        elif elapsed > 0:
            _copy(job, j, near, n, STARTED, n - near["finished"])
            near["value"][n], near["outcome"][n] = rough_log2(F(elapsed)), FAILED
            if job["submit"] >= near["origin"] and _alike(query, job):
                longest = max(longest, elapsed)
            n += 1
        j = job["previous"][STARTED]
    near["count"] = n
    return longest


@compiled(fastmath=True)
def compare_features(
    own: np.ndarray, features: np.ndarray, nominal: np.ndarray, near: Record
) -> None:
    """Sum up how far each neighbour's row of `features` is from the query's `own`.

    Numbers differ by |a - b| / max(|a|, |b|), and labels by 1. What the query lacks is left out.
    """
    for k in range(near["count"] if len(own) else 0):
        total = 0.0
        for f in range(len(own)):
            ours, theirs = own[f], features[near["row"][k], f]
            if ours != theirs and not np.isnan(ours):
                relative = abs(ours - theirs) / max(abs(ours), abs(theirs))
                total += relative if relative < 1 and not nominal[f] else 1.0
        near["features"][k] = total


@compiled(fastmath=True, inline=True)
def _alike(query: Record, job: Record) -> bool:
    same_size = query["cpus"] == UNKNOWN or query["cpus"] == job["cpus"]
    return bool(job["user"] == query["user"] and job["name"] == query["name"] and same_size)


@compiled(fastmath=True, inline=True)
def _list_distance(source: int, position: np.float32, length: np.float32, w: Weights) -> np.float32:
    failed = F(w.failed) + F(w.failed_position) * position + F(w.failed_length) * length
    running = F(w.running) + F(w.running_position) * position + F(w.running_length) * length
    distance = F(source == SAME_USER) * F(w.same_user) + F(source == SIMILAR) * F(w.similar)
    distance += F(source == ANYONE) * (F(w.similar) + _ANYONE_DISTANCE)
    distance += F(source == FAILURES) * failed + F(source == STARTED) * running
    return distance + F(w.position) * position


@compiled(fastmath=True)
def weigh(
    query: Record,
    near: Record,
    w: Weights,
    wait: np.float32,
    capped: bool,
    min_cpu_shift: np.float32,
) -> None:
    """Set each neighbour's `distance` and `weight`, and its value as `scaled` to the query's size.

    `wait` is added to every age. What the query does not state makes no difference, nor does a
    limit that a neighbour lacks. Processors move a value by no less than `min_cpu_shift`.
    """
    user, group, name, queue = query["user"], query["group"], query["name"], query["queue"]
    limit, cpus = query["limit"], query["cpus"]
    user_lag, shape_lag = query["user_lag"], query["shape_lag"]
    has_limit, has_cpus = F(limit != UNKNOWN), F(cpus != UNKNOWN)
    by_name = F(w.name) + F(w.name_crowding) * _LOG_POSITION[near["own_same_name"]]
    # Being more recent than the last run of this program does not make another one relevant.
    fresh = _FRESH_SECONDS + wait
    by_name += F(w.name_age) * rough_log2((fresh + near["name_age"]) / fresh)
    by_name *= F(name != NO_LABEL)
    count = near["count"]
    unseen = F(1) / F(1 + count - near["finished"])
    by_user = F(w.user) + F(w.user_crowding) * _LOG_POSITION[near["own"]]
    by_user += F(w.stranger_crowding) * _LOG_POSITION[near["own_same_name"]]
    by_group = F(w.group) * F(group != NO_LABEL)
    by_queue = F(w.queue) * F(queue != NO_LABEL)
    # Without a cap the limits may be our own earlier requests, which must not pull values down.
    follow = F(w.follow_limit)
    follow_near_limit = F(1) if capped else follow
    min_limit_shift = F(-100) if capped else F(0)
    reference = near["value"][0]

    for k in range(padded(count)):
        value = near["value"][k]
        more_limit, more_cpus = limit - near["limit"][k], cpus - near["cpus"][k]
        more_limit = more_limit if near["limit"][k] != UNKNOWN else F(0)
        by_limit = F(w.limit) * min(abs(more_limit), F(4))
        by_limit += F(w.over_limit) * min(max(value - limit, F(0)), F(3))
        by_cpus = F(w.cpus) * min(abs(more_cpus), F(4))
        other_shape = F((more_limit != 0) | (more_cpus != 0))

        more_limit = max(more_limit, min_limit_shift) if abs(more_limit) < F(100) else F(0)
        more_cpus = more_cpus if abs(more_cpus) < F(100) else F(0)
        power = follow_near_limit if value - near["limit"][k] > _NEAR_LIMIT else follow
        scaled = value + power * more_limit + max(F(w.follow_cpus) * more_cpus, min_cpu_shift)
        length = min(max(scaled - limit, F(-10)), F(0))
        bonus = F(w.length_bonus) * (scaled - reference) + F(w.near_limit_bonus) * max(
            length, F(-4)
        )

        lag = abs(near["shape_lag"][k] - shape_lag)
        distance = (
            (by_user + F(w.stranger_length) * length) * F(near["user"][k] != user)
            + by_group * F(near["group"][k] != group)
            + by_name * F(near["name"][k] != name)
            + by_queue * F(near["queue"][k] != queue)
            + by_limit * has_limit
            + by_cpus * has_cpus
            + F(w.either_differs) * other_shape
            + F(w.features) * near["features"][k]
            + F(w.user_lag) * min(abs(near["user_lag"][k] - user_lag), F(6))
            + F(w.shape_lag) * min(lag, F(6))
            + F(w.same_shape_lag) * min(F(24) * lag, F(6))
            + F(w.age) * rough_log2(F(1) + max(near["age"][k] + wait, F(0)) / _FRESH_SECONDS)
            + F(w.killed) * F(near["outcome"][k] == KILLED)
            + _list_distance(near["source"][k], near["position"][k], length, w)
            - unseen * bonus
        )
        near["scaled"][k] = scaled if k < count else reference
        near["distance"][k] = distance
        near["weight"][k] = rough_exp2(-distance) if k < count else F(0)


@compiled(fastmath=True, inline=True)
def latest_kill(query: Record, jobs: np.ndarray) -> float:
    """What the user's latest like result used if it exceeded a request, in plain units; else 0."""
    for kind in (SAME_USER, SIMILAR, SAME_SHAPE):
        if query["newest"][kind] != NO_JOB:
            job = jobs[query["newest"][kind]]
            if _alike(query, job):
                killed = job["outcome"] == KILLED or job["exceeded"]
                return float(np.exp2(np.float64(job["value"]))) if killed else 0.0
    return 0.0


@compiled(fastmath=True, inline=True)
def unfamiliarity(query: Record, near: Record) -> np.float32:
    """1 / (n + 1) for n results with the job's name: the chance that it exceeds them all.

    A new name is a new program only as far as names recur: some sites name every job anew.
    """
    if query["name"] == NO_LABEL or near["same_name"] > 0:
        return F(1) / F(1 + (near["results"] if query["name"] == NO_LABEL else near["same_name"]))
    recurring = 0
    for k in range(near["results"]):
        for other in range(max(k - 8, 0), k):
            if near["name"][other] == near["name"][k]:
                recurring += 1
                break
    return F(recurring / near["results"])
