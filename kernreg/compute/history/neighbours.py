"""Collects a job's neighbours from the history, and weighs them."""

from typing import Any

import numpy as np

from kernreg.compute.history.layout import (
    ANYONE,
    CAPACITY,
    DEPTH,
    FAILURES,
    GENERIC,
    NO_JOB,
    SAME_LIMIT,
    SAME_SCRIPT,
    SAME_SHAPE,
    SAME_USER,
    SIMILAR,
    STARTED,
    TIER,
    UNKNOWN,
    USER_SAMPLE,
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
_STALE_SECONDS = F(3 * 86400)  # and a user's habits to change
_ANYONE_DISTANCE = F(2)  # on top of SIMILAR's
_NEAR_LIMIT = F(-0.3)  # a job that used 80% of its limit would use most of any limit
_MAX_PASSED = 64  # ended jobs, in the search for running ones


@compiled(fastmath=True, inline=True)
def _copy(job: Record, j: Integer, near: Record, n: Integer, kind: Integer, position: int) -> None:
    near["row"][n] = j
    near["user"][n] = job["user"]
    near["group"][n] = job["group"]
    near["name"][n] = job["name"]
    near["script"][n] = job["script"]
    near["other_limits"][n] = job["other_limits"]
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
            taken |= listed & (job["tier"] >= TIER[earlier]) & (j >= near["oldest"][earlier])
        if not taken:
            _copy(job, j, near, n, kind, position)
            n += 1
        oldest, j = j, job["previous"][kind]
    near["oldest"][kind] = oldest
    return n


@compiled(fastmath=True)
def gather(query: Record, now: float, jobs: np.ndarray, near: Record) -> None:
    """Fill `near` with the jobs that were known when `query` was submitted, and ran until `now`."""
    newest, last = query["newest"], near["newest"]
    # Jobs come in bursts, in which the user's own results are often still those of the last call.
    same = near["own"] > 0
    for kind in range(SIMILAR):
        same &= last[kind] == newest[kind]
        last[kind] = newest[kind]
    if not same:
        latest = newest[ANYONE] if newest[SAME_USER] == NO_JOB else newest[SAME_USER]
        near["origin"] = query["submit"] if latest == NO_JOB else jobs[latest]["submit"]
        near["same_shape"] = n = _walk(query, jobs, near, np.int64(0), SAME_SHAPE)
        near["same_script"] = n = _walk(query, jobs, near, n, SAME_SCRIPT)
        n = _walk(query, jobs, near, n, SAME_USER)
        near["own"] = _walk(query, jobs, near, n, USER_SAMPLE)
    n = _walk(query, jobs, near, np.int64(near["own"]), SIMILAR)
    n = _walk(query, jobs, near, n, SAME_LIMIT)
    near["results"] = n = _walk(query, jobs, near, n, ANYONE)
    near["finished"] = _walk(query, jobs, near, n, FAILURES)
    _add_running(query, jobs, near, now)
    _match_programs(query, near)


@compiled(fastmath=True, inline=True)
def _goes_by_script(query: Record, near: Record) -> bool:
    """Whether its name is new to its user, whose results of its script have had three others.

    `step2` need be nothing like `step1`, but a fourth sample is like three others.
    """
    first = second = third = NO_LABEL
    for k in range(near["own"] if query["script"] > 0 else 0):
        name = near["name"][k]
        if name == query["name"]:
            return False
        if near["script"][k] == query["script"] and name != first and name != second:
            first, second, third = name, first, second
    return third != NO_LABEL


@compiled(fastmath=True)
def _match_programs(query: Record, near: Record) -> None:
    """Mark the neighbours that ran the query's program, and sum up the results among them."""
    by_script, same = _goes_by_script(query, near), near["same_program"]
    for k in range(padded(near["count"])):
        same_script = near["script"][k] == query["script"]
        same[k] = same_script if by_script else near["name"][k] == query["name"]
    near["alike"] = near["same_script"] if by_script else near["same_shape"]
    own, first, second, age = np.int32(0), F(0), F(0), F(np.inf)
    for k in range(near["results"]):  # a flood of other jobs leaves them only in SIMILAR
        counts = same[k] * np.int32(near["user"][k] == query["user"])
        offset = (near["value"][k] - near["value"][0]) * F(counts)
        own, first, second = own + counts, first + offset, second + offset * offset
        age = min(age, near["age"][k]) if counts else age
    n, named = max(F(own), F(1)), is_named(query)
    near["variance"] = min((second - first * first / n + F(1) / n) / n, F(1)) if named else F(1)
    near["name_age"] = max(age, F(0)) if own and named else F(0)
    near["own_same_name"], near["same_name"] = own * named, same[: near["results"]].sum() * named


@compiled(fastmath=True, inline=True)
def is_named(query: Record) -> bool:
    return bool(query["name"] != NO_LABEL and query["script"] != GENERIC)


@compiled(fastmath=True)
def _add_running(query: Record, jobs: np.ndarray, near: Record, now: float) -> None:
    """Add the user's running jobs, each censored at the time from its start until `now`."""
    n, j, passed = near["finished"], query["newest"][STARTED], 0
    while j >= 0 and n - near["finished"] < DEPTH[STARTED] and passed < _MAX_PASSED:
        job = jobs[j]
        elapsed, limit = now - job["start"], rough_exp2(job["limit"]) * F(job["limit"] != UNKNOWN)
        if job["end"] <= now or elapsed > stale_after(limit):
            passed += 1
        elif elapsed > 0:
            _copy(job, j, near, n, STARTED, n - near["finished"])
            near["value"][n], near["outcome"][n] = rough_log2(F(elapsed)), FAILED
            n += 1
        j = job["previous"][STARTED]
    near["count"] = n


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
def like_jobs(query: Record, jobs: np.ndarray, near: Record, now: float) -> tuple[int, float]:
    """Of the user's jobs with this program and size: the latest result, or NO_JOB; and the longest
    that one has been running which is no older than the user's latest result."""
    latest, longest = NO_JOB, 0.0
    for k in range(near["count"]):
        like = near["same_program"][k] and query["cpus"] in (UNKNOWN, near["cpus"][k])
        if like and k < near["results"] and near["user"][k] == query["user"]:
            latest = max(latest, near["row"][k])
        elif like and k >= near["finished"] and near["age"][k] <= 0:
            longest = max(longest, now - jobs[near["row"][k]]["start"])
    return latest, longest


@compiled(fastmath=True, inline=True)
def _list_distance(source: int, position: np.float32, length: np.float32, w: Weights) -> np.float32:
    failed = F(w.failed) + F(w.failed_position) * position + F(w.failed_length) * length
    running = F(w.running) + F(w.running_position) * position + F(w.running_length) * length
    return (
        F(w.position) * position
        + F(source == SAME_SCRIPT) * F(w.same_script)
        + F(source == SAME_USER) * F(w.same_user)
        + F(source == USER_SAMPLE) * F(w.user_sample)
        + F(source == SIMILAR) * F(w.similar)
        + F(source == SAME_LIMIT) * F(w.same_limit)
        + F(source == ANYONE) * (F(w.similar) + _ANYONE_DISTANCE)
        + F(source == FAILURES) * failed
        + F(source == STARTED) * running
    )


@compiled(fastmath=True)
def weigh(query: Record, near: Record, w: Weights, for_request: np.bool_) -> None:
    """Set each neighbour's `distance` and `weight`, and its value as `scaled` to the query's size.

    What the query does not state makes no difference, nor does a limit that a neighbour lacks.

    For a request no value is scaled down: a lower limit may be our own earlier request, and fewer
    threads share the same memory and take longer. Nor does the time since the latest result count,
    which a run of crashes would move on.
    """
    user, group, name, queue = query["user"], query["group"], query["name"], query["queue"]
    limit, other_limits, cpus = query["limit"], query["other_limits"], query["cpus"]
    user_lag, shape_lag, count = query["user_lag"], query["shape_lag"], near["count"]
    has_limit, has_cpus = F(limit != UNKNOWN), F(cpus != UNKNOWN)
    wait = F(0) if for_request else F(max(query["submit"] - near["origin"], 0.0))
    by_name = F(w.name) + F(w.name_crowding) * _LOG_POSITION[near["own_same_name"]]
    # Being more recent than the last run of this program does not make another one relevant.
    fresh = _FRESH_SECONDS + wait
    by_name += F(w.name_age) * rough_log2((fresh + near["name_age"]) / fresh)
    by_name *= F(name != NO_LABEL)
    by_user = F(w.user) + F(w.user_crowding) * _LOG_POSITION[near["own"]]
    by_user += F(w.stranger_crowding) * _LOG_POSITION[near["own_same_name"]]
    by_own_shape = F(w.shape_crowding) * _LOG_POSITION[near["same_script"]]
    by_group = F(w.group) * F(group != NO_LABEL)
    by_queue = F(w.queue) * F(queue != NO_LABEL)
    by_other_limits = F(w.other_limits) * F(other_limits > 0)
    # A program that always takes the same time will do so under another limit.
    follow_own = F(w.follow_limit) * (F(1) if for_request else near["variance"])
    lowest_shift = F(0) if for_request else F(-100)
    reference, unseen = near["value"][0], F(1) / F(1 + count - near["finished"])

    for k in range(padded(count)):
        value, same_program = near["value"][k], near["same_program"][k]
        own = near["user"][k] == user
        more_limit, more_cpus = limit - near["limit"][k], cpus - near["cpus"][k]
        more_limit = more_limit * has_limit * F(near["limit"][k] != UNKNOWN)
        more_cpus *= has_cpus
        other_shape = F((more_limit != 0) | (more_cpus != 0))
        by_size = F(w.limit) * min(abs(more_limit), F(4))
        by_size += F(w.over_limit) * min(max(value - limit, F(0)), F(3)) * has_limit
        by_size += (F(w.cpus) if own else F(w.stranger_cpus)) * min(abs(more_cpus), F(4))

        power = follow_own if own & (same_program != 0) else F(w.follow_limit)
        filled = (value - near["limit"][k] > _NEAR_LIMIT) & (more_limit > 0)
        power = F(w.follow_near_limit) if filled else power
        more_cpus *= F(near["cpus"][k] != UNKNOWN)
        scaled = value + max(power * more_limit, lowest_shift)
        scaled += max(F(w.follow_cpus) * more_cpus, lowest_shift)
        length = min(max(scaled - limit, F(-10)), F(0))
        bonus = F(w.length_bonus) * (scaled - reference)
        bonus += F(w.near_limit_bonus) * max(length, F(-4))

        # Nor is a stranger's job a better guide for being more recent than the user's own.
        age = max(near["age"][k] + wait, F(0) if own else wait)
        lag = abs(near["shape_lag"][k] - shape_lag)
        if_own = by_own_shape * other_shape + F(w.own_age) * rough_log2(F(1) + age / _STALE_SECONDS)
        distance = (
            (if_own if own else by_user + F(w.stranger_length) * length)
            + by_group * F(near["group"][k] != group)
            + by_name * F(same_program == 0)
            + by_queue * F(near["queue"][k] != queue)
            + by_other_limits * F(near["other_limits"][k] != other_limits)
            + by_size
            + F(w.either_differs) * other_shape
            + F(w.features) * near["features"][k]
            + F(w.user_lag) * min(abs(near["user_lag"][k] - user_lag), F(6))
            + F(w.shape_lag) * min(lag, F(6))
            + F(w.same_shape_lag) * min(F(24) * lag, F(6))
            + F(w.age) * rough_log2(F(1) + age / _FRESH_SECONDS)
            + F(w.killed) * F(near["outcome"][k] == KILLED)
            + _list_distance(near["source"][k], near["position"][k], length, w)
            - unseen * bonus
        )
        near["scaled"][k] = scaled if k < count else reference
        near["distance"][k] = distance
        near["weight"][k] = rough_exp2(-distance) if k < count else F(0)


@compiled(fastmath=True, inline=True)
def last_kill(latest: int, jobs: np.ndarray) -> float:
    """What the result `latest` used if it exceeded a request, in plain units; else 0."""
    killed = latest != NO_JOB and (jobs[latest]["outcome"] == KILLED or jobs[latest]["exceeded"])
    return float(np.exp2(np.float64(jobs[latest]["value"]))) if killed else 0.0


@compiled(fastmath=True, inline=True)
def unfamiliarity(query: Record, near: Record) -> np.float32:
    """The chance that a job runs a program which no result has run.

    A new name is a new program only as far as names recur: some sites name every job anew.
    """
    if not is_named(query) or near["same_name"] > 0:
        return F(0)
    recurring = 0
    for k in range(near["results"]):
        for other in range(max(k - 8, 0), k):
            if near["name"][other] == near["name"][k]:
                recurring += 1
                break
    return F(recurring / near["results"])
