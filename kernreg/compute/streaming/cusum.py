"""Notice a lasting shift in prediction errors, with Page's cumulative sums.

Each error is divided by the usual error and clipped, so that a blow-up counts no more than any
other large error. A sum grows by what exceeds its slack and never falls below 0; past its limit
it raises the alarm, and the shift began when it last left 0. One pair of sums (up, down) finds
large shifts within about 200 rows. A second finds shifts of one standard deviation within about
2,000. Both let one odd LHC run of 150 jobs pass.

The state, a "watch", is a vector of WATCH_SIZE numbers that starts as zeros.
"""

import numpy as np

from kernreg.compute.jit import inner

CLIP = 2.5
FAST_SLACK, FAST_LIMIT = 1.0, 250.0
SLOW_SLACK, SLOW_LIMIT = 0.5, 800.0
# The usual error is measured on the first errors before any is judged, then follows the latest.
WARM_UP, SCALE_MEMORY = 100, 5000
# Rows' worth of slopes that survive an alarm, or that a new group borrows from similar jobs.
SLOPE_MEMORY = 100.0

# Two numbers, then five for each of the four sums.
_COUNT, _SCALE, _SUM, _ONSET, _LEVEL, _ROWS, _TOTAL = 0, 1, 2, 6, 10, 14, 18
WATCH_SIZE = 22
_ABSOLUTE_TO_SIGMA = np.sqrt(np.pi / 2)


@inner
def watch_error(
    watch: np.ndarray, value: float, estimate: float, level: float, position: int
) -> int:
    """Take in one error. Returns which sum raised the alarm, or -1.

    `level` (the mean so far) and `position` are remembered for the row where a shift begins.
    """
    error = value - estimate
    size = abs(error)
    if watch[_COUNT] >= WARM_UP:
        # A target that never varied has no usual error; rounding must not pass for a shift.
        sigma = max(_ABSOLUTE_TO_SIGMA * watch[_SCALE], 1e-12 * abs(level), 1e-300)
        score = min(max(error / sigma, -CLIP), CLIP)
        for chart in range(4):
            slack, limit = (FAST_SLACK, FAST_LIMIT) if chart < 2 else (SLOW_SLACK, SLOW_LIMIT)
            if watch[_SUM + chart] == 0:
                watch[_ONSET + chart] = position
                watch[_LEVEL + chart] = level
                watch[_ROWS + chart] = watch[_TOTAL + chart] = 0.0
            watch[_ROWS + chart] += 1
            watch[_TOTAL + chart] += value
            step = (-score if chart % 2 else score) - slack
            watch[_SUM + chart] = max(0.0, watch[_SUM + chart] + step)
            if watch[_SUM + chart] > limit:
                return chart
        if max(watch[_SUM], watch[_SUM + 1]) > 0.1 * FAST_LIMIT:
            return -1  # a shift under way must not become the usual error
        size = min(size, 2 * CLIP * sigma) if watch[_SCALE] > 0 else size
    watch[_COUNT] += 1
    watch[_SCALE] += (size - watch[_SCALE]) / min(watch[_COUNT], SCALE_MEMORY)
    return -1


@inner
def close_alarm(watch: np.ndarray, chart: int) -> tuple[float, float, float, float]:
    """Start afresh. Returns where the shift began, its rows, and the level before and since."""
    onset, rows = watch[_ONSET + chart], watch[_ROWS + chart]
    before, after = watch[_LEVEL + chart], watch[_TOTAL + chart] / rows
    for i in range(WATCH_SIZE):
        watch[i] = 0.0
    return onset, rows, before, after
