"""Weigh a process's runs for a new task, and shift what they needed to that task's features.

The trend is a ridge regression of log need on u = log(x + c) for each numeric feature x, in which
recent runs and runs of similar size weigh most. With c = a / b it follows a + b x exactly, and with
c = 0 a power law; the one that fits better is taken.
"""

import math

import numpy as np

from kernreg.compute.jit import inner
from kernreg.compute.workflows.runs import FEATURES, MEAN, RUN_SPAN, SUBMIT, TASKS, difference

# The rows of `table`, which has a column for each run. A row for each feature's u follows.
EVIDENCE, RELEVANCE, SHIFT, _DISTANCE, _INVERSE, N_TABLE_ROWS = range(6)
# The rows of `fit`, which has a column for each feature. Two square matrices follow.
ELASTICITY, _SLOPE, _PRIOR, _CENTRE, _BEYOND, _PRODUCT, N_FIT_ROWS = range(7)

_MAX_EVIDENCE = 8.0  # n tasks of another run count as the root of n, up to this
_MAX_OWN_EVIDENCE = 30.0  # those of the task's own run count fully, up to this
_HALF_LIFE = 50.0  # of a run's weight, in the evidence of later runs
_FAR = 0.05  # the share of its weight that a run of quite another size keeps
_FEW_RUNS = 5  # so few all keep their weight
_ELASTICITY_SD = 0.4  # before any evidence
_MAX_OFFSET = 10.0  # c, in mean sizes
# Beyond the largest size, the margin grows with the distance and with the doubt.
_MARGIN_BEYOND, _MARGIN_POWER = 0.4, 0.25


@inner
def weigh_runs(
    runs: np.ndarray,
    features: np.ndarray,
    nominal: np.ndarray,
    submit: float,
    table: np.ndarray,
    fit: np.ndarray,
) -> tuple[float, float, float, float]:
    """Fill the rows EVIDENCE, RELEVANCE and SHIFT of `table`, and ELASTICITY of `fit`.

    RELEVANCE adds up to the effective number of results. SHIFT takes a run's log values to the
    task's features, or to the nearest that have been seen.

    Returns:
        In logs: the trend's standard error; how far a feature lies above all that were seen; and
        the trend's rise and the further margin over that distance.
    """
    n, n_features, later = len(runs), len(features), 0.0
    for j in range(n - 1, -1, -1):
        tasks = runs[j, TASKS]
        evidence = min(np.sqrt(tasks), _MAX_EVIDENCE)
        if tasks > 1 and difference(runs[j], features, nominal, submit) == 0:
            evidence = max(evidence, min(tasks, _MAX_OWN_EVIDENCE))
        old = abs(runs[n - 1, SUBMIT] - runs[j, SUBMIT]) > RUN_SPAN
        table[EVIDENCE, j] = evidence
        table[RELEVANCE, j] = evidence * 2 ** (-later / _HALF_LIFE) if old else evidence
        table[SHIFT, j], table[_DISTANCE, j] = 0.0, 0.0
        table[_INVERSE, j] = np.exp(-runs[j, MEAN]) if n_features else 0.0
        later += evidence
    for f in range(n_features):
        if nominal[f]:
            _prefer_same_label(runs, features[f], f, table)
    n_varying, beyond, span = 0, 0.0, 0.0
    for f in range(n_features):
        size = math.nan if nominal[f] else features[f]
        distance, seen = _transform(runs, size, f, table, fit)
        n_varying += seen > 0
        if distance > beyond:
            beyond, span = distance, seen
    total = squares = 0.0
    far = max(_FAR, min(_FEW_RUNS / n, 1.0) ** 2)
    for j in range(n):
        if n_varying:
            nearness = np.exp(-table[_DISTANCE, j] / (2 * n_varying))
            table[RELEVANCE, j] *= far + (1 - far) * nearness
        total += table[RELEVANCE, j]
        squares += table[RELEVANCE, j] ** 2 / table[EVIDENCE, j]
    for j in range(n):
        table[RELEVANCE, j] *= total / squares
    support = total * total / squares
    error = _regress(runs, support, table, fit) if n_varying else 0.0
    rise = margin = 0.0
    for f in range(n_features):
        rise += max(fit[_SLOPE, f] * fit[_BEYOND, f], 0.0)
        fit[ELASTICITY, f] *= fit[_SLOPE, f]
    if beyond > 0:
        # What the trend lacks of growing in proportion, as far as few or similar sizes allow it.
        doubt = max(beyond - rise, 0.0) * beyond / (beyond + span * support)
        margin = _MARGIN_POWER * np.log1p(_MARGIN_BEYOND * beyond + doubt)
    return error, beyond, rise, margin


@inner
def _prefer_same_label(runs: np.ndarray, label: float, f: int, table: np.ndarray) -> None:
    """Runs with other labels together count for less, the more have the task's own."""
    same = others = 0.0
    for j in range(len(runs)):
        if runs[j, FEATURES + f] == label:
            same += table[RELEVANCE, j]
        else:
            others += table[RELEVANCE, j]
    if same > 0 and others > 0:
        for j in range(len(runs)):
            if runs[j, FEATURES + f] != label:
                table[RELEVANCE, j] *= min(1.0, 1 / ((1 + same) ** 2 * others))


@inner
def _transform(
    runs: np.ndarray, size: float, f: int, table: np.ndarray, fit: np.ndarray
) -> tuple[float, float]:
    """Put one feature's u, relative to the task's, into `table`, and add to the runs' distances.

    Returns:
        In logs: how far the task's size lies above those seen, and the span of those.
    """
    n, u = len(runs), table[N_TABLE_ROWS + f]
    fit[ELASTICITY, f] = fit[_SLOPE, f] = fit[_BEYOND, f] = 0.0
    fit[_PRIOR, f] = 1.0
    low, high, mean, known = math.inf, -math.inf, 0.0, 0.0
    for j in range(n):
        u[j], x = 0.0, runs[j, FEATURES + f]
        if x == x:
            low, high = min(low, x), max(high, x)
            mean, known = mean + table[RELEVANCE, j] * x, known + table[RELEVANCE, j]
    if not (size == size and known > 0):
        return 0.0, 0.0
    mean /= known
    origin = min(low, 0.0)
    scale = max(mean - origin, 1e-9 * (high - origin))
    if not scale > 0:  # all sizes so far were 0
        scale = max(size - origin, 1.0)
    floor = scale / 100 - origin
    beyond = np.log((max(size, high) + floor) / (high + floor))
    if low == high:
        return beyond, 0.0
    inside = min(max(size, low), high)
    offset = least = low / 100 if low > 0 else floor
    line = min(_intercept_over_slope(runs, f, mean, table), _MAX_OFFSET * scale - origin)
    variance, explained = _take_logs(runs, f, mean, inside, least, table)
    if line > least:
        offset = line
        variance, by_line = _take_logs(runs, f, mean, inside, line, table)
        if by_line < 0.999 * explained:  # A tie, as of two runs, goes to the line.
            offset, variance = least, _take_logs(runs, f, mean, inside, least, table)[0]
    nearest = inside + offset
    stretch = (mean + offset) / scale  # a slope in u over the elasticity that it means
    variance += (0.01 / stretch) ** 2
    for j in range(n):
        table[_DISTANCE, j] += u[j] ** 2 / variance
    fit[_PRIOR, f] = (_ELASTICITY_SD * stretch) ** 2
    fit[_BEYOND, f] = np.log((max(size, low) + offset) / nearest)
    fit[ELASTICITY, f] = (nearest - offset) / nearest
    return beyond, np.log((high + floor) / (low + floor))


@inner
def _take_logs(
    runs: np.ndarray, f: int, mean: float, inside: float, offset: float, table: np.ndarray
) -> tuple[float, float]:
    """Fill a feature's u. Returns its variance, and the variance of log need that it explains."""
    total = first = second = need = product = 0.0
    for j in range(len(runs)):
        x, weight, y = runs[j, FEATURES + f], table[RELEVANCE, j], runs[j, MEAN] - runs[0, MEAN]
        u = np.log(((x if x == x else mean) + offset) / (inside + offset))
        table[N_TABLE_ROWS + f, j] = u
        total, first, second = total + weight, first + weight * u, second + weight * u * u
        need, product = need + weight * y, product + weight * u * y
    variance = max(second / total - (first / total) ** 2, 1e-18)
    return variance, (product / total - first * need / total**2) ** 2 / variance


@inner
def _intercept_over_slope(runs: np.ndarray, f: int, mean: float, table: np.ndarray) -> float:
    """a / b of the line a + b x with the least relative errors; -inf unless it rises."""
    total = first = second = need = product = 0.0
    for j in range(len(runs)):
        x, inverse = runs[j, FEATURES + f] - mean, table[_INVERSE, j]
        if x == x:
            weight = table[RELEVANCE, j] * inverse
            need, product = need + weight, product + weight * x
            weight *= inverse
            total, first, second = total + weight, first + weight * x, second + weight * x * x
    slope = (total * product - first * need) / (total * second - first * first)
    ratio = (need - slope * first) / total / slope - mean
    return ratio if slope > 0 and ratio == ratio else -math.inf


@inner
def _regress(runs: np.ndarray, support: float, table: np.ndarray, fit: np.ndarray) -> float:
    """Fill the slopes and the shifts. Returns the standard error at the task's features."""
    n, p, weights = len(runs), fit.shape[1], table[RELEVANCE]
    u, gram, inverse = table[N_TABLE_ROWS:], fit[N_FIT_ROWS:], fit[N_FIT_ROWS + p :]
    mean = scatter = 0.0
    for j in range(n):
        mean += weights[j] * runs[j, MEAN] / support
    for j in range(n):
        scatter += weights[j] * (runs[j, MEAN] - mean) ** 2
    for f in range(p):
        centre = product = 0.0
        for j in range(n):
            centre += weights[j] * u[f, j] / support
        for j in range(n):
            u[f, j] -= centre
            product += weights[j] * u[f, j] * (runs[j, MEAN] - mean)
        fit[_CENTRE, f], fit[_PRODUCT, f] = centre, product
        for g in range(f + 1):
            product = 0.0
            for j in range(n):
                product += weights[j] * u[f, j] * u[g, j]
            gram[f, g] = gram[g, f] = product
    # The ridge is the noise over the prior's variance, and the noise is what the fit leaves.
    # The prior widens to a slope that stands out, as an elasticity is mostly near 0 or near 1.
    noise, freedom = 0.01, 1.0
    for _ in range(4):
        if fit[_SLOPE, 0] < 0:  # The first feature is the input's size, which never lowers need.
            fit[_PRIOR, 0], fit[_SLOPE, 0] = 1e-12, 0.0
        for f in range(p):
            for g in range(p):
                inverse[f, g] = gram[f, g]
            inverse[f, f] += noise / (fit[_PRIOR, f] + fit[_SLOPE, f] ** 2 / 2) + 1e-9
        _invert(inverse, p)
        left, used = scatter, 1.0
        for f in range(p):
            fit[_SLOPE, f] = 0.0
            for g in range(p):
                fit[_SLOPE, f] += inverse[f, g] * fit[_PRODUCT, g]
                used += inverse[f, g] * gram[f, g]
        for f in range(p):
            left -= 2 * fit[_SLOPE, f] * fit[_PRODUCT, f]
            for g in range(p):
                left += fit[_SLOPE, f] * fit[_SLOPE, g] * gram[f, g]
        freedom = max(support - used, 0.5)
        noise = (max(left, 0.0) + 0.01 / support) / freedom
    at_task, leverage = mean, 0.0
    for f in range(p):
        at_task -= fit[_SLOPE, f] * fit[_CENTRE, f]
        for g in range(p):
            leverage += fit[_CENTRE, f] * fit[_CENTRE, g] * inverse[f, g]
    inflation = np.sqrt(max(support - 1, 0.5) / freedom)  # the fit has seen its own residuals
    for j in range(n):
        residual = runs[j, MEAN] - mean
        for f in range(p):
            residual -= fit[_SLOPE, f] * u[f, j]
        table[SHIFT, j] = at_task + inflation * residual - runs[j, MEAN]
    return np.sqrt(max(leverage * noise, 0.0))


@inner
def _invert(matrix: np.ndarray, p: int) -> None:
    """Gauss-Jordan in place; a positive definite matrix needs no pivoting."""
    for k in range(p):
        pivot, matrix[k, k] = matrix[k, k], 1.0
        for j in range(p):
            matrix[k, j] /= pivot
        for i in range(p):
            if i != k:
                factor, matrix[i, k] = matrix[i, k], 0.0
                for j in range(p):
                    matrix[i, j] -= factor * matrix[k, j]
