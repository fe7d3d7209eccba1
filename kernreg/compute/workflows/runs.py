"""What is remembered of a process: a matrix with a row for each of its latest runs, oldest first.

A run is the tasks of one process that have the same features and were submitted within two days.
Thousands of them say little more about the next run than one does, so they share a row. Once
the rows are used up, so do tasks whose sizes are merely close.
"""

import math

import numpy as np

from kernreg.compute.jit import inner

MAX_RUNS = 100
MAX_GROUPS = 10
RUN_SPAN = 2 * 86400.0
_CLOSE = 0.1  # a relative difference in size

# The columns. WEIGHT sums what a unit of the target costs: seconds for memory, CPUs for time.
# MEAN is of logs. KILL is what the latest result had used if it was killed, or 0.
SUBMIT, TASKS, WEIGHT, LONGEST, MEAN, KILL, GROUPS = range(7)
# A run's tasks are merged into groups of ascending log value. One more is room for merging.
VALUES, COUNTS, WEIGHTS, FEATURES = (7 + part * (MAX_GROUPS + 1) for part in range(4))


@inner
def difference(run: np.ndarray, features: np.ndarray, nominal: np.ndarray, submit: float) -> float:
    """The largest relative difference of a task's features from a run's. 0 is one of its tasks."""
    largest = 0.0 if abs(submit - run[SUBMIT]) <= RUN_SPAN else math.inf
    for f in range(len(features) if largest == 0 else 0):
        ours, theirs = run[FEATURES + f], features[f]
        if ours != theirs and (ours == ours or theirs == theirs):  # NaN is unknown
            relative = abs(ours - theirs) / max(abs(ours), abs(theirs))
            largest = max(largest, relative if relative > 0 and not nominal[f] else math.inf)
    return largest


@inner
def add_task(
    runs: np.ndarray,
    n_runs: int,
    features: np.ndarray,
    nominal: np.ndarray,
    submit: float,
    value: float,
    weight: float,
    runtime: float,
    kill: float,
) -> int:
    """Add a result to the first `n_runs` rows. Returns how many are in use then."""
    row, least = -1, _CLOSE if n_runs == MAX_RUNS else 0.0
    for j in range(n_runs):
        runs[j, KILL] = 0.0
        distance = difference(runs[j], features, nominal, submit)
        if distance <= least:
            row, least = j, distance
    if row < 0:
        if n_runs == len(runs):
            n_runs -= 1
            for j in range(n_runs):
                for column in range(runs.shape[1]):
                    runs[j, column] = runs[j + 1, column]
        row, n_runs = n_runs, n_runs + 1
        for column in range(FEATURES + len(features)):
            runs[row, column] = 0.0 if column < FEATURES else features[column - FEATURES]
        runs[row, SUBMIT] = submit
    run = runs[row]
    run[TASKS] += 1
    run[WEIGHT] += weight
    run[MEAN] += (np.log(value) - run[MEAN]) / run[TASKS]
    run[KILL] = kill
    if runtime > run[LONGEST]:
        run[LONGEST] = runtime
    _insert(run, np.log(value), weight)
    return n_runs


@inner
def longest_runtime(runs: np.ndarray) -> float:
    """Seconds; 0 if none is known."""
    longest = 0.0
    for j in range(len(runs)):
        longest = max(longest, runs[j, LONGEST])
    return longest


@inner
def _insert(run: np.ndarray, value: float, weight: float) -> None:
    at = n = int(run[GROUPS])
    while at > 0 and run[VALUES + at - 1] > value:
        _move(run, at - 1, at)
        at -= 1
    run[VALUES + at], run[COUNTS + at], run[WEIGHTS + at] = value, 1.0, weight
    if n < MAX_GROUPS:
        run[GROUPS] = n + 1
        return
    # One group joins the next above it, so no need is understated. The top stays finest.
    merged, least, above = 0, math.inf, run[TASKS]
    for k in range(n):
        above -= run[COUNTS + k]
        error = run[COUNTS + k] * (run[VALUES + k + 1] - run[VALUES + k]) / np.sqrt(above)
        if error < least:
            merged, least = k, error
    run[COUNTS + merged + 1] += run[COUNTS + merged]
    run[WEIGHTS + merged + 1] += run[WEIGHTS + merged]
    for k in range(merged, n):
        _move(run, k + 1, k)


@inner
def _move(run: np.ndarray, source: int, destination: int) -> None:
    for part in (VALUES, COUNTS, WEIGHTS):
        run[part + destination] = run[part + source]
