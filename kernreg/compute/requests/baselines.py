"""The two rules of thumb that a replay is compared with."""

from typing import Any

import numpy as np

from kernreg.compute.jit import compiled

WINDOW = 192  # of a user's finished jobs
_PERCENTILE, _MARGIN = 0.95, 1.5


@compiled(fastmath=True, inline=True)
def _rank(ordered: np.ndarray, first: Any, count: Any, value: Any) -> Any:
    """How many of `count` sorted values from `first` on are below `value`."""
    below = 0
    for k in range(count):
        below += ordered[np.uint64(first + k)] < value
    return below


@compiled
def rules_of_thumb(
    users: np.ndarray, values: np.ndarray, submit: np.ndarray, end: np.ndarray, by_end: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean of the user's last two results, and 1.5 × their 95th percentile; NaN before two.

    Jobs are in the order of submission. Each user has a stretch of two arrays: their results as
    they came, and the latest WINDOW of them sorted.
    """
    first = np.zeros(users.max() + 2 if len(users) else 1, np.int64)
    for user in users:
        first[user + 1] += 1
    for user in range(1, len(first)):
        first[user] += first[user - 1]
    finished = np.zeros(len(first), np.int64)
    results, ordered = np.empty(len(users)), np.empty(len(users))
    last_two, percentile = np.full(len(users), np.nan), np.full(len(users), np.nan)
    ended = 0
    for i in range(len(users)):
        while ended < len(by_end) and end[by_end[ended]] <= submit[i]:
            user, value = users[by_end[ended]], values[by_end[ended]]
            base, count = first[user], finished[user]
            results[base + count] = value
            size = gap = min(count, WINDOW)
            if count >= WINDOW:
                gap = _rank(ordered, base, size, results[base + count - WINDOW])
            place = _rank(ordered, base, size, value)
            place -= place > gap
            for k in range(base + gap, base + place):
                ordered[np.uint64(k)] = ordered[np.uint64(k + 1)]
            for k in range(base + gap, base + place, -1):
                ordered[np.uint64(k)] = ordered[np.uint64(k - 1)]
            ordered[base + place] = value
            finished[user] += 1
            ended += 1
        base, count = first[users[i]], finished[users[i]]
        if count >= 2:
            last_two[i] = (results[base + count - 1] + results[base + count - 2]) / 2
            percentile[i] = _MARGIN * ordered[base + int(_PERCENTILE * min(count, WINDOW))]
    return last_two, percentile
