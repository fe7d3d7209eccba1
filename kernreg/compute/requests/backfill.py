"""EASY backfilling on one pool of processors, with limits that are raised before they kill.

Jobs start in the order of submission while they fit. The first that does not gets a reservation,
at the time when the running jobs' limits promise it enough processors. Later jobs may start ahead
of it if, by their own limits, they cannot delay that reservation.
"""

from typing import Any

import numpy as np

from kernreg.compute.jit import compiled

# A list of jobs is a matrix with these rows, sorted by key, so that scans read memory in order.
_KEY, _JOB, _CPUS, _LIMIT = range(4)


@compiled
def _insert(jobs: np.ndarray, count: int, key: float, job: int, cpus: float, limit: float) -> None:
    """Add one to the first `count` jobs, after those of an equal key."""
    place = np.searchsorted(jobs[_KEY, :count], key, side="right")
    for row in range(4):
        for k in range(count, place, -1):
            jobs[row, np.uint64(k)] = jobs[row, np.uint64(k - 1)]
    jobs[_KEY, place], jobs[_JOB, place] = key, job
    jobs[_CPUS, place], jobs[_LIMIT, place] = cpus, limit


@compiled
def _remove(jobs: np.ndarray, count: int, key: float, job: int) -> None:
    place = np.searchsorted(jobs[_KEY, :count], key)
    while jobs[_JOB, place] != job:
        place += 1
    for row in range(4):
        for k in range(place, count - 1):
            jobs[row, np.uint64(k)] = jobs[row, np.uint64(k + 1)]


@compiled
def _reserve(promised: np.ndarray, running: int, spare: float) -> tuple[float, float]:
    """When `spare`, which is below 0, will have reached 0, and how much it will be then."""
    when = 0.0
    for k in range(running - 1, -1, -1):
        if spare >= 0 and -promised[_KEY, k] > when:
            break
        when, spare = -promised[_KEY, k], spare + promised[_CPUS, k]
    return when, spare


@compiled
def _next_fit(
    queue: np.ndarray, place: int, waiting: int, free: float, spare: float, time: float
) -> int:
    """The first job from `place` on that fits now, and is done in `time` or needs only `spare`."""
    for k in range(place, waiting):
        cpus = queue[_CPUS, np.uint64(k)]
        if cpus <= free and (cpus <= spare or queue[_LIMIT, np.uint64(k)] <= time):
            return k
    return waiting


@compiled
def backfill(
    submit: np.ndarray,
    runtime: np.ndarray,
    cpus: np.ndarray,
    first_limit: np.ndarray,
    own_limit: np.ndarray,
    processors: float,
    shortest_first: bool,
    steps: np.ndarray,
    factor: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Each job's start time, and how often its limit was raised.

    All arrays but `steps` have shape (n,), sorted by `submit`, and times are in seconds. The
    caller sees to it that 0 < runtime <= own_limit, 0 < first_limit <= own_limit, and that cpus
    are whole numbers from 1 to `processors`.

    Args:
        shortest_first: Try jobs for backfilling by their limit, rather than in order.
        steps: The least that the first, second, ... raise adds; the last one repeats.
        factor: A raise multiplies the limit by at least this, up to `own_limit`.
    """
    count = len(submit)
    start, raises, limit = np.full(count, np.nan), np.zeros(count, np.int64), first_limit.copy()
    rank, queue = first_limit if shortest_first else submit, np.empty((4, count))
    # The running jobs by their real end and by their limit's. Keys are negated, which puts the
    # soonest last, where changes are cheapest.
    ending, promised = np.empty((4, count)), np.empty((4, count))
    zero: Any = np.int64(0)  # Numba would compile each callee once more for a plain 0
    arrived = head = waiting = running = zero
    free = processors
    while head < count:
        now = submit[arrived] if arrived < count else np.inf
        now = min(now, -ending[_KEY, running - 1]) if running else now
        while running and -ending[_KEY, running - 1] <= now:
            job = int(ending[_JOB, running - 1])
            _remove(promised, running, -(start[job] + limit[job]), job)
            free, running = free + cpus[job], running - 1
        while running and -promised[_KEY, running - 1] <= now:
            job = int(promised[_JOB, running - 1])
            step = steps[min(raises[job], len(steps) - 1)]
            limit[job] = min(max(limit[job] + step, factor * limit[job]), own_limit[job])
            raises[job] += 1
            _insert(promised, running - 1, -(start[job] + limit[job]), job, cpus[job], 0.0)
        while arrived < count and submit[arrived] <= now:
            _insert(queue, waiting, rank[arrived], arrived, cpus[arrived], limit[arrived])
            arrived, waiting = arrived + 1, waiting + 1

        time, spare, place = np.nan, 0.0, zero
        while waiting and free > 0:
            job = head
            if cpus[head] > free:
                if np.isnan(time):
                    reserved, spare = _reserve(promised, running, free - cpus[head])
                    time = reserved - now
                place = _next_fit(queue, place, waiting, free, spare, time)
                if place == waiting:
                    break
                job = int(queue[_JOB, place])
                spare -= cpus[job] if limit[job] > time else 0.0
            start[job] = now
            _remove(queue, waiting, rank[job], job)
            _insert(ending, running, -(now + runtime[job]), job, cpus[job], 0.0)
            _insert(promised, running, -(now + limit[job]), job, cpus[job], 0.0)
            free, waiting, running = free - cpus[job], waiting - 1, running + 1
            while head < count and not np.isnan(start[head]):
                head += 1
    return start, raises
