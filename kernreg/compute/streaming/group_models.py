"""One streaming model for each group of similar rows, with its drift watch and its past errors.

A row belongs to one group at each level, from the tightest to the loosest (-1: none there), and
teaches them all. Targets are positive. Errors are kept as a histogram of log(actual / estimate),
so quantiles assume no distribution.
"""

from typing import NamedTuple

import numpy as np

from kernreg.compute.jit import compiled
from kernreg.compute.streaming.cusum import SLOPE_MEMORY, WATCH_SIZE, close_alarm, watch_error
from kernreg.compute.streaming.least_squares import SLOPE, fit_model, workspace
from kernreg.compute.streaming.moments import COMOMENT, MEAN, ORIGIN, WEIGHT, add_row, keep_slopes

# Columns of `tallies`: rows learnt, rows since the last fit, the position of the latest row, the
# rows' worth of slopes that are borrowed or from before a shift, the weight of the errors, and the
# largest target.
ROWS, UNFITTED, LATEST, BORROWED, ERROR_WEIGHT, LARGEST = range(6)

# Bins are even in asinh(log ratio / _FINEST): 6% of the error wide, out to a ratio of e^14.
_BINS, _FINEST, _BIN_WIDTH = 256, 0.01, 0.0625
_ERROR_MEMORY, _BORROWED_ERRORS = 8000.0, 20.0
_REFIT_AFTER = 100
# Slopes fitted to a narrow range of features can run away; estimates stay within these
# multiples of the group's mean.
_LOWEST, _HIGHEST = 0.05, 100.0
# Too low an estimate kills a job, so no feature lowers one beyond this many standard deviations.
_DOWNWARD_REACH = 4.0


class Groups(NamedTuple):
    """The state of all groups, one a row of each array."""

    moments: np.ndarray
    models: np.ndarray
    watches: np.ndarray
    errors: np.ndarray
    tallies: np.ndarray


def blank_groups(size: int, p: int) -> Groups:
    """Groups with p features that have seen no row."""
    moments = np.zeros((size, 4, p + 1, p + 1))
    moments[:, ORIGIN, 0] = np.nan
    return Groups(
        moments,
        np.zeros((size, 3, p)),
        np.zeros((size, WATCH_SIZE)),
        np.zeros((size, _BINS), np.float32),
        np.zeros((size, 6)),
    )


@compiled
def update(
    groups: Groups,
    members: np.ndarray,
    X: np.ndarray,
    y: np.ndarray,
    reach: np.ndarray,
    position: int,
    threshold: float,
    drift: bool,
) -> np.ndarray:
    """Learn from rows, the first of which is number `position` of all that were learnt.

    `members[row, level]` is the row's group. Returns a line for each alarm: row, level, the
    position where the shift began, its rows so far, and the mean before and since.
    """
    moments, models, watches, errors, tallies = groups
    n, levels = members.shape
    p = X.shape[1]
    work, values = workspace(p), np.empty(p + 1)
    alarms, n_alarms = np.empty((n * levels if drift else 0, 6)), 0
    for row in range(n):
        for level in range(levels):
            g = members[row, level]
            if g < 0:
                continue
            if tallies[g, ROWS] == 0:
                _borrow(groups, members[row], level)
            else:
                estimate = _estimate(moments, models, tallies, g, X, row, reach)
                _record_error(errors, tallies, g, y[row] / estimate)
                mean = moments[g, ORIGIN, 0, p] + moments[g, MEAN, p, p]
                if drift:
                    chart = watch_error(watches[g], y[row], estimate, mean, position + row)
                    if chart >= 0:
                        alarm = alarms[n_alarms]
                        alarm[0], alarm[1] = row, level
                        alarm[2], alarm[3], alarm[4], alarm[5] = close_alarm(watches[g], chart)
                        n_alarms += 1
                        _keep_as_prior(groups, g)
            add_row(moments[g], X, y, row, values)
            tallies[g, ROWS] += 1
            tallies[g, UNFITTED] += 1
            tallies[g, LATEST] = position + row
            tallies[g, LARGEST] = max(tallies[g, LARGEST], y[row])
            if tallies[g, UNFITTED] >= min(_REFIT_AFTER, moments[g, WEIGHT, p, p] / 4):
                _refit(groups, g, threshold, work)
    for g in members.ravel():
        if g >= 0 and tallies[g, UNFITTED] > 0:
            _refit(groups, g, threshold, work)
    return alarms[:n_alarms]


@compiled
def _refit(groups: Groups, g: int, threshold: float, work: np.ndarray) -> None:
    """Fit the slopes, once there are four rows for each unknown; until then the mean stands."""
    p = groups.models.shape[2]
    groups.tallies[g, UNFITTED] = 0
    if p > 0 and groups.moments[g, WEIGHT, p, p] + groups.tallies[g, BORROWED] >= 4 * (p + 1):
        fit_model(groups.moments[g], threshold, groups.models[g], work)


@compiled
def _borrow(groups: Groups, members: np.ndarray, level: int) -> None:
    """Start a group with the slopes and the errors of the next looser one that has any.

    The last level holds every row. Its slopes mix unrelated work, so it lends only its errors.
    """
    g = members[level]
    for looser in range(level + 1, len(members)):
        lender = members[looser]
        if lender >= 0 and groups.tallies[lender, ROWS] > 0:
            _copy(groups.errors[lender], groups.errors[g])
            groups.tallies[g, ERROR_WEIGHT] = groups.tallies[lender, ERROR_WEIGHT]
            if looser < len(members) - 1:
                _copy(groups.moments[lender].reshape(-1), groups.moments[g].reshape(-1))
                groups.tallies[g, BORROWED] = groups.tallies[lender, BORROWED]
            _keep_as_prior(groups, g)
            return
    _record_error(groups.errors, groups.tallies, g, 2.0)  # with no error known, expect double


@compiled
def _copy(source: np.ndarray, destination: np.ndarray) -> None:
    # Numba takes seconds to compile a slice assignment.
    for i in range(len(source)):
        destination[i] = source[i]


@compiled
def _keep_as_prior(groups: Groups, g: int) -> None:
    p = groups.models.shape[2]
    rows = groups.moments[g, WEIGHT, p, p] + groups.tallies[g, BORROWED]
    kept = min(rows, SLOPE_MEMORY)
    keep_slopes(groups.moments[g], kept / max(rows, 1.0))
    groups.tallies[g, BORROWED] = kept
    _thin_errors(groups.errors, groups.tallies, g, _BORROWED_ERRORS)


@compiled
def _thin_errors(errors: np.ndarray, tallies: np.ndarray, g: int, weight: float) -> None:
    if tallies[g, ERROR_WEIGHT] > weight:
        for b in range(_BINS):
            errors[g, b] *= weight / tallies[g, ERROR_WEIGHT]
        tallies[g, ERROR_WEIGHT] = weight


@compiled
def _record_error(errors: np.ndarray, tallies: np.ndarray, g: int, ratio: float) -> None:
    place = np.arcsinh(np.log(ratio) / _FINEST) / _BIN_WIDTH + _BINS / 2
    errors[g, int(min(place, _BINS - 1.0)) if place > 0 else 0] += 1
    tallies[g, ERROR_WEIGHT] += 1
    if tallies[g, ERROR_WEIGHT] > _ERROR_MEMORY:
        _thin_errors(errors, tallies, g, _ERROR_MEMORY / 2)


@compiled
def _estimate(
    moments: np.ndarray,
    models: np.ndarray,
    tallies: np.ndarray,
    g: int,
    X: np.ndarray,
    row: int,
    reach: np.ndarray,
) -> float:
    """The linear estimate, with feature j held within `reach[j]` standard deviations."""
    p = X.shape[1]
    mean = moments[g, ORIGIN, 0, p] + moments[g, MEAN, p, p]
    estimate = mean
    for j in range(p):
        centred = (X[row, j] - moments[g, ORIGIN, 0, j]) - moments[g, MEAN, j, j]
        if models[g, SLOPE, j] != 0 and not np.isnan(centred):
            rows = moments[g, WEIGHT, p, p] + tallies[g, BORROWED]
            theta = abs(models[g, SLOPE, j]) * np.sqrt(moments[g, COMOMENT, j, j] / rows)
            lowest = -min(reach[j], _DOWNWARD_REACH) * theta
            estimate += min(max(models[g, SLOPE, j] * centred, lowest), reach[j] * theta)
    return min(max(estimate, _LOWEST * mean), _HIGHEST * mean)


@compiled
def _error_quantile(errors: np.ndarray, tallies: np.ndarray, g: int, q: float) -> float:
    """The ratio that the next one stays below with probability q: rank q(n + 1) of n."""
    weight = tallies[g, ERROR_WEIGHT]
    above = min(max(weight - q * (weight + 1), 0.0) + 0.5, weight * 0.999)
    for b in range(_BINS - 1, -1, -1):
        if errors[g, b] > above:
            place = b + 1 - above / errors[g, b]
            return float(np.exp(_FINEST * np.sinh((place - _BINS / 2) * _BIN_WIDTH)))
        above -= errors[g, b]
    return 1.0


@compiled
def _ceiling(tallies: np.ndarray, members: np.ndarray, row: int, q: float) -> float:
    """The largest target of the tightest group that is big enough for it to lie well above q.

    Huge ratios come from tiny estimates, and would be absurd when applied to a large one.
    """
    for level in range(members.shape[1]):
        g = members[row, level]
        if g >= 0 and tallies[g, ROWS] * (1 - q) >= 4:
            return float(tallies[g, LARGEST])
    return np.inf


@compiled
def forecast(
    groups: Groups,
    members: np.ndarray,
    X: np.ndarray,
    reach: np.ndarray,
    least_rows: np.ndarray,
    qs: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Predict each row from its tightest group that has `least_rows[level]` rows.

    Returns that level (-1: none), and an array (2 + len(qs), n): estimate, support, quantiles.
    """
    moments, models, _, errors, tallies = groups
    n, p = X.shape
    chosen, out = np.empty(n, np.int64), np.empty((2 + len(qs), n))
    ratios, ratios_of = np.empty(len(qs)), -1
    for row in range(n):
        chosen[row] = -1
        for line in range(len(out)):
            out[line, row] = 0.0 if line == 1 else np.nan
        for level in range(members.shape[1]):
            g = members[row, level]
            if g < 0 or tallies[g, ROWS] < least_rows[level]:
                continue
            chosen[row] = level
            out[0, row] = _estimate(moments, models, tallies, g, X, row, reach)
            out[1, row] = moments[g, WEIGHT, p, p]
            for i in range(len(qs)):
                if ratios_of != g:
                    ratios[i] = _error_quantile(errors, tallies, g, qs[i])
                ceiling = max(2 * out[0, row], _ceiling(tallies, members, row, qs[i]))
                out[2 + i, row] = min(out[0, row] * ratios[i], ceiling)
            ratios_of = g
            break
    return chosen, out
