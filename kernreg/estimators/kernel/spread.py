"""How far runs stray from their estimates, learnt from a fit's leave-one-out errors.

An error is a scale, which depends on the row, times a standardised error, whose distribution does
not. That gives quantiles, and under a log target the step from the geometric mean to the mean.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from kernreg.common.model_file import State
from kernreg.compute.kernel.rows import Rows
from kernreg.estimators.kernel.examples import evenly_spaced
from kernreg.estimators.kernel.screening import influential_columns
from kernreg.estimators.kernel.trend import Trend, TrendFitter
from kernreg.estimators.streaming.running_fit import stored_array

_LEVELS = np.concatenate([[0], 1 / (1 + np.exp(np.linspace(9, -9, 181))), [1]])
_STEPS = np.linspace(0, 1, 17)  # from the least log scale to the greatest
_MIN_ROWS, _MAX_ROWS = 30, 8192  # from which a scale that varies is learnt
_MAX_RATIO = 5.0  # of an error's size to the usual one there, as the scale is fitted
_PRIOR_ROWS = 3  # of no error: on very few rows, left-out errors overstate the spread


class LeftOut(NamedTuple):
    """Leave-one-out errors, on the smoothed scale."""

    points: np.ndarray  # the distinct rows
    centres: np.ndarray  # the estimate for each
    groups: np.ndarray  # from here on for each row: which of `points` it is
    errors: np.ndarray
    weights: np.ndarray
    targets: np.ndarray  # in their own units
    together: bool  # identical rows were left out together, and are then one piece of evidence


@dataclass(frozen=True)
class Spread:
    """Methods take rows (n_rows, n_features) and their estimates (n_rows,), as in `LeftOut`."""

    log_scale: Trend | None  # of the features, then the estimate; None for a constant
    steps: np.ndarray  # log scales over the range that the fit saw, which is not left
    log_means: np.ndarray  # of exp(error), at `steps`
    quantiles: np.ndarray  # of the standardised errors, at _LEVELS
    extremes: np.ndarray  # the least and the greatest error, which no quantile passes

    @classmethod
    def fit(cls, found: LeftOut, nominal: np.ndarray, logged: bool) -> Self:
        """`logged` says that the errors are those of the target's logarithm."""
        trend, logs = _fit_scale(found, nominal)
        low, high = np.sort(logs)[[len(logs) // 500, -1 - len(logs) // 500]]
        steps, logs = low + _STEPS * (high - low), logs.clip(low, high)
        n = len(logs) if found.together else max(len(logs), found.weights.sum())
        standard = found.errors / np.exp(logs)[found.groups]
        order = np.argsort(standard)
        standard, shares = standard[order], found.weights[order] / found.weights.sum()
        # A new row is one more among n, so its quantile q has the rank q (n + 1).
        wanted = (_LEVELS * (n + 1) - 0.5) / n + np.array([[-1e-9], [1e-9]])
        quantiles = standard[shares.cumsum()[:-1].searchsorted(wanted)].mean(axis=0)
        extremes = np.array([found.errors.min(), found.errors.max()])
        log_means = np.zeros(len(steps))
        if logged:  # Duan's smearing estimate, for each scale
            errors = np.minimum(np.exp(steps)[:, None] * standard, min(extremes[1], 300))
            log_means = np.log(np.einsum("sj,j->s", np.exp(errors), shares) + 1e-300)
            log_means *= n / (n + _PRIOR_ROWS)
            log_means *= _borne_out(found, np.interp(logs, steps, log_means))
        return cls(trend, steps, log_means, quantiles, extremes)

    def quantile(
        self, points: np.ndarray, centres: np.ndarray, levels: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        """Shape (n_rows, n_levels)."""
        logs = self._log_scales(points, centres, n_jobs).clip(*self.steps[[0, -1]])
        errors = np.outer(np.exp(logs), np.interp(levels, _LEVELS, self.quantiles))
        return np.asarray(centres[:, None] + errors.clip(*self.extremes))

    def log_mean(self, points: np.ndarray, centres: np.ndarray, n_jobs: int | None) -> np.ndarray:
        """The logarithm of the mean, for estimates of the logarithm."""
        if self.log_scale is None:
            return np.asarray(centres + self.log_means[0])
        logs = self._log_scales(points, centres, n_jobs)
        return np.asarray(centres + np.interp(logs, self.steps, self.log_means))

    def _log_scales(
        self, points: np.ndarray, centres: np.ndarray, n_jobs: int | None
    ) -> np.ndarray:
        if self.log_scale is None:
            return np.zeros(len(points))
        return self.log_scale(np.concatenate([points, centres[:, None]], axis=1), n_jobs)

    def to_state(self) -> State:
        return vars(self) | {"log_scale": self.log_scale and self.log_scale.to_state()}

    @classmethod
    def from_state(cls, state: State, nominal: np.ndarray) -> Self:
        shapes = {"steps": _STEPS.shape, "log_means": _STEPS.shape, "quantiles": _LEVELS.shape}
        arrays = [stored_array(state, *each) for each in (shapes | {"extremes": (2,)}).items()]
        if not np.isfinite(np.concatenate(arrays)).all() or arrays[0].max() > 709:
            raise ValueError("the spread of the errors is not finite")
        trend = state["log_scale"]
        trend = None if trend is None else Trend.from_state(trend, np.append(nominal, False))
        return cls(trend, *arrays)


def _fit_scale(found: LeftOut, nominal: np.ndarray) -> tuple[Trend | None, np.ndarray]:
    """An additive model of the log of the errors' size, and its value for each distinct row."""
    inputs, nominal = np.column_stack([found.points, found.centres]), np.append(nominal, False)
    if found.together:
        counts, seen = np.bincount(found.groups, found.weights), inputs
        sizes = np.bincount(found.groups, found.weights * np.abs(found.errors)) / counts
    else:
        rows = evenly_spaced(found.weights, _MAX_ROWS)
        counts, seen, sizes = None, inputs[found.groups[rows]], np.abs(found.errors[rows])
    logs = np.log(sizes + 0.02 * sizes.mean() + 1e-300)  # an error can be 0
    columns = influential_columns(seen, nominal, [logs], 1) if len(logs) >= _MIN_ROWS else ()
    if not len(columns):
        return None, np.full(len(inputs), np.log(sizes.mean() + 1e-300))
    sample = Rows.unmerged(seen[:, columns], logs, counts)
    fitter = TrendFitter(sample, nominal[columns], 1)
    logs = fitter.fit(logs)[0](sample.points, 1)
    # A step of Fisher's scoring, towards the mean size, undoes what was added to small errors.
    ratios = sizes / np.exp(logs)
    ratios = np.minimum(ratios / (np.minimum(ratios, 2 * _MAX_RATIO).mean() + 1e-300), _MAX_RATIO)
    trend = replace(fitter.fit(logs + ratios)[0], columns=np.asarray(columns))
    return trend, trend(inputs, 1)


def _borne_out(found: LeftOut, log_means: np.ndarray) -> float:
    """The share of `log_means` that keeps the total of the estimates near that of the targets.

    Else a small row that once took a thousand times its estimate would raise all the large ones.
    """
    counts, unit = np.bincount(found.groups, found.weights), found.targets.max()
    actual = np.bincount(found.groups, found.weights * found.targets / unit)
    typical = counts * np.exp(np.clip(found.centres - np.log(unit), -300, 300))
    most = actual.sum() + np.sqrt(((actual - typical) ** 2).sum())  # one standard error more
    before, after = typical.sum(), (typical * np.exp(log_means)).sum()
    if after <= max(most, before):
        return 1.0
    return float(max(np.log(most / before), 0) / np.log(after / before))
