"""What each "auto" decides, from the training rows alone and without chance."""

import math
from typing import Any

import numpy as np

from kernreg.common.errors import InputError
from kernreg.common.units import ceil_div
from kernreg.compute.jit import read_only
from kernreg.compute.kernel.blocks import Space
from kernreg.compute.kernel.inverse import inverted
from kernreg.compute.kernel.rows import Rows, column_ranges
from kernreg.estimators.encoding import Encoding, positions_of
from kernreg.estimators.kernel.plan import Plan
from kernreg.estimators.kernel.transforms import Transforms
from kernreg.estimators.kernel.trend import Trend, TrendFitter

_SAMPLE = 20_000


def choose_logs(
    features: np.ndarray, targets: np.ndarray, encoding: Encoding, plan: Plan
) -> tuple[Transforms, bool | list[Any]]:
    """The log scales, and the value of `log_features` that asks for just these."""
    # A few jobs of 0 s must not cost all the others their log scale.
    loggable = bool(targets.min() >= 0 and np.count_nonzero(targets) >= 0.9 * len(targets))
    if plan.log_target is True and not loggable:
        raise InputError(
            f"log_target needs targets above 0, but row {targets.argmin()} holds {targets.min():g}"
        )
    floor = _floors(targets[:, None], np.array([False]), margin=2**10)[1][0]
    step = ceil_div(len(targets), _SAMPLE)
    sample, values = features[::step], targets[::step]
    lows, floors = _floors(features, encoding.nominal, margin=2**20)
    positive = (floors > 0) & (lows > 0)
    if plan.log_features == "auto":
        logged = (floors > 0) & (lows >= 0)
        logged[logged] = [_is_skewed(sample[:, p], floors[p]) for p in np.flatnonzero(logged)]
    elif isinstance(plan.log_features, bool):
        logged = positive & plan.log_features
    else:
        listed = positions_of(plan.log_features, encoding.names, len(floors), "log_features")
        logged = np.isin(np.arange(len(floors)), list(listed))
        if unfit := [encoding.labels[p] for p in np.flatnonzero(logged & (floors == 0))]:
            raise InputError(f"log_features lists {unfit[0]!r}, which holds no positive number")

    log_target = plan.log_target
    if log_target == "auto":
        points = Transforms(floors * logged).points(sample)
        log_target = loggable and _log_fits_better(
            points, np.maximum(values, floor), encoding.nominal
        )
    if plan.log_features == "auto":
        smoothed = np.log(np.maximum(values, floor)) if log_target else values
        points = Transforms(floors * logged).points(sample)
        logged |= _straighter_as_logs(points, smoothed, ~encoding.nominal, positive & ~logged)

    transforms = Transforms(floors * logged, float(floor) if log_target else 0.0)
    if not logged.any() or (logged == positive).all():
        return transforms, bool(logged.any())
    return transforms, [(encoding.names or range(len(floors)))[p] for p in np.flatnonzero(logged)]


def _floors(
    features: np.ndarray, nominal: np.ndarray, margin: float
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's least value, and where its log would be clamped; 0 if it can have none."""
    lows, _, least_positive, _ = column_ranges(read_only(features))
    floors = np.maximum(least_positive / np.where(lows > 0, margin, 2), 1e-300)
    return lows, np.where(nominal | np.isinf(floors), 0.0, floors)


def _is_skewed(column: np.ndarray, floor: float) -> bool:
    """Whether values crowd at the low end, and a log would spread them more evenly."""
    present = np.maximum(column[~np.isnan(column)], floor)
    if not len(present) or present.max() < 3 * present.min():
        return False
    return _skewness(present / present.max()) > max(0.3, abs(_skewness(np.log(present))))


def _skewness(values: np.ndarray) -> float:
    centred = values - values.mean()
    squares = centred * centred
    return float((squares * centred).mean() / squares.mean() ** 1.5)


def _log_fits_better(points: np.ndarray, targets: np.ndarray, nominal: np.ndarray) -> bool:
    """Box and Cox's test: under which scale are the trend's errors the more likely?"""
    fitter, logs = TrendFitter(Rows.unmerged(points, targets), nominal, 1), np.log(targets)
    plain_error, log_error = (min(fitter.fit(values)[1:]) for values in (targets, logs))
    return bool(log_error + 2 * logs.mean() < plain_error - 1e-6)


def _straighter_as_logs(
    points: np.ndarray, values: np.ndarray, numeric: np.ndarray, candidates: np.ndarray
) -> np.ndarray:
    """The candidates in whose log the target is more nearly linear, the other features given.

    One bandwidth suits the whole range of a feature best where the slope is even.
    """
    chosen = np.zeros(len(numeric), bool)
    if not candidates.any():
        return chosen
    columns = np.column_stack([points[:, numeric], np.log(points[:, candidates]), values])
    missing = np.isnan(columns)
    columns[missing] = 0
    columns /= np.abs(columns).max(axis=0) + 1e-300
    columns -= columns.sum(axis=0) / np.maximum((~missing).sum(axis=0), 1)
    columns[missing] = 0
    gram = np.einsum("ij,ik->jk", columns, columns)
    gram += np.diag(1e-9 * np.diag(gram) + 1e-20)

    def unexplained(used: np.ndarray) -> float:
        both = np.append(used, -1)
        return float(1 / inverted(gram[np.ix_(both, both)])[-1, -1])

    used = np.arange(numeric.sum())
    best = unexplained(used)
    for offset, p in enumerate(np.flatnonzero(candidates)):
        trial = used.copy()
        trial[numeric[:p].sum()] = len(used) + offset
        if (error := unexplained(trial)) < best * (1 - 4 / len(values)):  # more than chance
            used, best, chosen[p] = trial, error, True
    return chosen


def choose_trend(rows: Rows, encoding: Encoding, plan: Plan) -> Trend | None:
    """Unless it is demanded, keep a trend that is expected to predict better than a constant."""
    fitter = TrendFitter(rows, encoding.nominal, plan.n_jobs)
    trend, error, constant_error = fitter.fit(rows.means)
    if plan.trend is True or error < constant_error - 0.01:
        return fitter.with_rare_categories(trend, rows.means)
    return None


def choose_leave_out(asked: str, rows: Rows, space: Space) -> str:
    """Twins make a tiny bandwidth look good, unless new rows too will mostly be repeats."""
    distinct = len(rows.heads)
    if distinct == 1:
        return "row"  # no row would remain
    if asked != "auto":
        return asked
    varied = 10 <= distinct < len(rows.points) and space.per_unit.any()
    return "duplicates" if varied and not _repeats_go_on(rows) else "row"


def _repeats_go_on(rows: Rows) -> bool:
    """Whether rows recur by nature. Even repeats of scattered rows come from an experiment."""
    if np.count_nonzero(rows.counts == 1) > 0.05 * len(rows.points):
        return False  # Good and Turing: about this share of new rows will be unlike any before
    if np.median(rows.counts) > 20 or rows.counts.std() > rows.counts.mean():
        return True
    levels = [len(np.unique(column)) for column in rows.points[rows.heads].T]
    grid_is_full = len(rows.heads) >= 0.85 * math.prod(levels)
    return grid_is_full and sum(count > 1 for count in levels) > 1
