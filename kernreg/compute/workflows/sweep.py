"""The kernels that Python calls: take recorded tasks in time order, or size new ones."""

import math

import numpy as np

from kernreg.compute.jit import compiled, inner
from kernreg.compute.requests.calibrator import Gains, calibrate
from kernreg.compute.requests.codes import (
    BASIS,
    FORECAST_COLUMNS,
    KILLED,
    MEASURED,
    NO_EVIDENCE,
    REQUEST,
    SIMILAR_BASIS,
)
from kernreg.compute.requests.floors import AFTER_A_KILL
from kernreg.compute.workflows.runs import MAX_RUNS, add_task
from kernreg.compute.workflows.sizing import N_BINS, Terms, size_task
from kernreg.compute.workflows.trend import N_FIT_ROWS, N_TABLE_ROWS

# The columns of a matrix of tasks. A new task needs only the first two. The features follow.
SUBMIT, PRESET, END, VALUE, OUTCOME, WEIGHT, RUNTIME, ASKED, FEATURES = range(9)

# Levels are halvings of the risk.
_STEP, _DEBT, _HIGHEST_LEVEL = 1.0, 0.0, 2.5
_MAX_RUNNING = 500  # more would tell no more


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
    plain_terms: tuple,
    calibration: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
    forecasts: np.ndarray,
) -> int:
    """Size each task at its submission, and learn from it at its end.

    Args:
        events: As from `event_order`, for the rows of `tasks`.
        arrays: `PackedProcesses`. They change, as do `calibration` and the column ASKED.
        plain_terms: The two risks, the lowest level, and the fields of `Terms` after its gains.
        forecasts: Gets a row for each task, and has one more as working space.

    Returns:
        The bits of what shaped the last request.
    """
    runs, first_run, n_runs, starts, ends, first_task, end_task = arrays
    risk, work_risk, lowest = plain_terms[:3]
    gains = Gains(risk, work_risk, _STEP, _DEBT, lowest, lowest, _HIGHEST_LEVEL)
    terms = Terms(gains, *plain_terms[3:])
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
            first_task[q], started = _drop_ended(starts, ends, first_task[q], end_task[q], now)
            forecast = forecasts[event if event >= 0 else -1]
            features = no_features if pooled else task[FEATURES:]
            running = starts[first_task[q] : started]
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
        ceiling = task[PRESET] if terms.capped else math.nan
        calibrate(calibration, gains, task[ASKED], value, int(outcome), ceiling, task[WEIGHT], 1.0)
        value *= AFTER_A_KILL if outcome == KILLED else 1.0
        # A task that stopped early is censored: it may raise a request but not lower it.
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
                    task[VALUE] if outcome == KILLED and q else 0.0,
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
    starts: np.ndarray, ends: np.ndarray, first: int, end: int, now: float
) -> tuple[int, int]:
    """Clear the ended tasks from the beginning of a process's list.

    Returns:
        Where the list now begins, and where its running tasks end.
    """
    started, running = first, 0
    while started < end and starts[started] < now and running < _MAX_RUNNING:
        started, running = started + 1, running + (ends[started] > now)
    kept = started
    for k in range(started - 1, first - 1, -1):
        if ends[k] > now:
            kept -= 1
            starts[kept], ends[kept] = starts[k], ends[k]
    return kept, started
