"""The kernels that Python calls: live through tasks in time order, or size new ones."""

import math

import numpy as np

from kernreg.compute.jit import compiled, inner
from kernreg.compute.requests.calibration import (
    AFTER_A_KILL,
    LEVEL,
    STEPS,
    TYPICAL,
    count_verdict,
)
from kernreg.compute.requests.codes import (
    BASIS,
    FORECAST_COLUMNS,
    KILLED,
    MEASURED,
    NO_EVIDENCE,
    REQUEST,
    SIMILAR_BASIS,
)
from kernreg.compute.workflows.runs import MAX_RUNS, add_task, longest_runtime
from kernreg.compute.workflows.sizing import (
    CAPPED,
    MAX_RUNNING_TIME,
    N_BINS,
    RISK,
    WORK_RISK,
    size_task,
)
from kernreg.compute.workflows.trend import N_FIT_ROWS, N_TABLE_ROWS

# The columns of a matrix of tasks. A new task needs only the first two. The features follow.
SUBMIT, PRESET, END, VALUE, OUTCOME, WEIGHT, RUNTIME, ASKED, FEATURES = range(9)

LOWEST_LEVEL, HIGHEST_LEVEL = -1.5, 2.5  # halvings of the risk
_AIM = 0.8  # of the risk, as a whole run can fail at once
_MIN_STEP = 0.007
_MAX_MISS_WEIGHT = 10.0
_TYPICAL_TASKS = 20_000.0


def scratch_for(n_features: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Working space for one call. Afterwards its first two arrays describe the last task sized."""
    return (
        np.empty((N_TABLE_ROWS + n_features, MAX_RUNS)),
        np.zeros((N_FIT_ROWS + 2 * n_features, n_features)),
        np.empty((2, N_BINS)),
    )


@compiled
def sweep(
    events: np.ndarray,
    tasks: np.ndarray,
    process_of: np.ndarray,
    arrays: tuple[np.ndarray, ...],
    nominal: np.ndarray,
    terms: np.ndarray,
    calibration: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
    forecasts: np.ndarray,
) -> int:
    """Size each task at its submission, and learn from it at its end.

    Args:
        events: In time order: `i` is the submission of row i of `tasks`, and `~i` its end.
        arrays: A `SideBySide`. They change, as do `calibration` and the column ASKED.
        forecasts: Gets a row for each task, and has one more as working space.

    Returns:
        The bits of what shaped the last request.
    """
    runs, first_run, n_runs, starts, ends, first_task, end_task = arrays
    rules, last, no_features = 0, -1, tasks[0, :0]
    for event in events:
        i = event if event >= 0 else ~event
        task, p = tasks[i], process_of[i]
        outcome, value = task[OUTCOME], task[VALUE]
        if event >= 0 and last >= 0 and process_of[last] == p and _same(task, tasks[last]):
            for column in range(FORECAST_COLUMNS):
                forecasts[i, column] = forecasts[last, column]
        elif event >= 0 or (outcome != MEASURED and outcome != NO_EVIDENCE):
            now, preset = (task[SUBMIT], task[PRESET]) if event >= 0 else (task[END], math.nan)
            pooled = n_runs[p] == 0 and event >= 0 and not preset > 0
            q = 0 if pooled else p
            known = runs[first_run[q] : first_run[q] + n_runs[q]]
            first_task[q] = _drop_ended(starts, ends, first_task[q], end_task[q], now, known)
            forecast = forecasts[event if event >= 0 else -1]
            features = no_features if pooled else task[FEATURES:]
            running = starts[first_task[q] : end_task[q]]
            rules = size_task(
                known,
                running,
                features,
                nominal,
                now,
                preset,
                terms,
                calibration,
                scratch,
                forecast,
            )
            forecast[BASIS] = min(forecast[BASIS], SIMILAR_BASIS) if pooled else forecast[BASIS]
        last = event
        if event >= 0:
            task[ASKED] = task[ASKED] if task[ASKED] > 0 else forecasts[i, REQUEST]
            continue
        if outcome == NO_EVIDENCE:
            continue
        _calibrate(calibration, task, terms)
        value *= AFTER_A_KILL if outcome == KILLED else 1.0
        # A task that stopped early shows only a bound, which may raise a request but not lower it.
        if (
            outcome == MEASURED
            or value > forecasts[-1, REQUEST]
            or (outcome == KILLED and n_runs[p] == 0)
        ):
            for q in (p, 0):
                n_runs[q] = add_task(
                    runs[first_run[q] : first_run[q + 1]],
                    n_runs[q],
                    task[FEATURES:] if q else no_features,
                    nominal,
                    task[SUBMIT],
                    value,
                    task[WEIGHT],
                    task[RUNTIME],
                    outcome == KILLED and q > 0,
                )
    return rules


@inner
def _same(task: np.ndarray, other: np.ndarray) -> bool:
    """Whether two tasks get the same forecast, as those of a scatter often do."""
    for column in range(len(task)):
        ours, theirs = task[column], other[column]
        known = column <= PRESET or column >= FEATURES
        if known and ours != theirs and (ours == ours or theirs == theirs):
            return False
    return True


@inner
def _drop_ended(
    starts: np.ndarray, ends: np.ndarray, first: int, end: int, now: float, runs: np.ndarray
) -> int:
    """Clear the ended tasks from the part of a process's list that `size_task` reads.

    That part is its first task and all that are older than the longest run time. Returns the
    list's new beginning.
    """
    longest, old = longest_runtime(runs), first
    while old < end and 0 < longest < now - starts[old]:
        old += 1
    kept = old
    for k in range(old - 1, first - 1, -1):
        if ends[k] > now and now - starts[k] < MAX_RUNNING_TIME:
            kept -= 1
            starts[kept], ends[kept] = starts[k], ends[k]
    while kept < end and ends[kept] <= now:
        kept += 1
    return kept


@inner
def _calibrate(calibration: np.ndarray, task: np.ndarray, terms: np.ndarray) -> None:
    """The level rises with every request that failed, and sinks with every one that sufficed."""
    asked, value, cost = task[ASKED], task[VALUE], task[VALUE] * task[WEIGHT]
    ceiling = task[PRESET] if terms[CAPPED] else math.nan
    exceeded = count_verdict(calibration, asked, value, int(task[OUTCOME]), ceiling)
    if not (exceeded or task[OUTCOME] == MEASURED):
        return
    calibration[STEPS] += 1
    calibration[TYPICAL] += (cost - calibration[TYPICAL]) / min(calibration[STEPS], _TYPICAL_TASKS)
    if asked > 0:
        risk, miss = terms[RISK], 1.0
        if terms[WORK_RISK] < 1:
            miss = max(cost / calibration[TYPICAL] * risk / terms[WORK_RISK], 1.0)
        step = max(1 / math.sqrt(calibration[STEPS] + 8), _MIN_STEP) * math.sqrt(0.05 / risk)
        level = calibration[LEVEL] + step * (exceeded * min(miss, _MAX_MISS_WEIGHT) - _AIM * risk)
        calibration[LEVEL] = min(max(level, LOWEST_LEVEL), HIGHEST_LEVEL)
