"""The LHCb paper's linear model within a group: its mean, corrected by the features."""

import numpy as np

from kernreg.compute.jit import inlined, inner
from kernreg.compute.streaming.least_squares import SLOPE
from kernreg.compute.streaming.moments import COMOMENT, MEAN, ORIGIN, WEIGHT, filled_comoment

# Slopes fitted to a narrow range of features can run away; estimates stay within these
# multiples of the group's mean.
MIN_FACTOR, _MAX_FACTOR = 0.05, 100.0
# Too low an estimate kills a job, so no feature lowers one beyond this many standard deviations.
_DOWNWARD_REACH = 4.0


@inlined
def column_mean(moments: np.ndarray, j: int) -> float:
    """The mean of feature j, or of the target if j is the number of features."""
    return float(moments[ORIGIN, 0, j] + moments[MEAN, j, j])


@inlined
def linear_factor(
    moments: np.ndarray, model: np.ndarray, borrowed: float, x: np.ndarray, reach: np.ndarray
) -> float:
    """The linear estimate over the mean, with feature j held within `reach[j]` deviations."""
    p, change = model.shape[1], 0.0
    for j in range(p):
        centred = (x[j] - moments[ORIGIN, 0, j]) - moments[MEAN, j, j]
        if model[SLOPE, j] != 0 and not np.isnan(centred):
            rows = moments[WEIGHT, p, p] + borrowed
            theta = abs(model[SLOPE, j]) * np.sqrt(moments[COMOMENT, j, j] / rows)
            lowest = -min(reach[j], _DOWNWARD_REACH) * theta
            change += min(max(model[SLOPE, j] * centred, lowest), reach[j] * theta)
    if change == 0:
        return 1.0
    return float(min(max(1 + change / column_mean(moments, p), MIN_FACTOR), _MAX_FACTOR))


@inner
def rescale(moments: np.ndarray, model: np.ndarray, factor: float) -> None:
    """As if every target so far had been `factor` times as large."""
    p = model.shape[1]
    moments[ORIGIN, 0, p] *= factor
    for j in range(p + 1):
        moments[MEAN, p, j] *= factor
        moments[COMOMENT, p, j] *= factor
        moments[COMOMENT, j, p] *= factor
    for line in range(3):
        for j in range(p):
            model[line, j] *= factor


@inner
def forget(moments: np.ndarray, borrowed: float, for_means: float, for_slopes: float) -> float:
    """Let the means and the slopes weigh at most so many rows. Returns the new `borrowed`."""
    rows = moments[WEIGHT, -1, -1]
    means, slopes = min(for_means / rows, 1.0), min(for_slopes / (rows + borrowed), 1.0)
    for i in range(moments.shape[1]):
        for j in range(moments.shape[1]):
            filled = filled_comoment(moments, i, j)
            moments[COMOMENT, i, j] = slopes * filled - means * (filled - moments[COMOMENT, i, j])
            moments[WEIGHT, i, j] *= means
    return float(max(slopes * (rows + borrowed) - means * rows, 0.0))
