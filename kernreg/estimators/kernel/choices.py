"""What each "auto" decides, from the training rows alone and without chance."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from kernreg.common.errors import InputError
from kernreg.common.units import ceil_div
from kernreg.compute.jit import read_only
from kernreg.compute.kernel.blocks import Space
from kernreg.compute.kernel.rows import Rows, column_ranges
from kernreg.compute.kernel.solve import eliminate
from kernreg.estimators.encoding import Encoding, positions_of
from kernreg.estimators.kernel.examples import Examples
from kernreg.estimators.kernel.plan import Plan
from kernreg.estimators.kernel.screening import find_jumps, influential_columns, screened_rows
from kernreg.estimators.kernel.transforms import Transforms
from kernreg.estimators.kernel.trend import Trend, TrendFitter

_SAMPLE, _SKEWNESS_CELLS = 20_000, 400_000
_JUMP_GAIN = 0.02  # the share of the squared error that jumps must win
_MAX_UNSCREENED = 16  # features


def choose_columns(examples: Examples, nominal: np.ndarray, plan: Plan) -> np.ndarray:
    """The columns that a trend may use: all of a narrow table, else those with a main effect."""
    asked = plan.trend or "auto" in (plan.log_target, plan.log_features)
    if len(nominal) <= _MAX_UNSCREENED or not asked:
        return np.arange(len(nominal))
    features, targets = examples.sample(screened_rows(len(nominal)))
    scales = [targets]
    if targets.min() >= 0 and targets.any():  # an effect may show on one scale only
        scales.append(np.log(np.maximum(targets, targets[targets > 0].min())))
    kept = influential_columns(features, nominal, scales, plan.n_jobs)
    return kept if len(kept) else np.zeros(1, np.int64)


def is_loggable(examples: Examples, plan: Plan) -> bool:
    """A few jobs of 0 s must not cost all the others their log scale."""
    targets, counts = examples.targets, examples.each_count
    zeros = counts[targets == 0].sum()
    loggable = bool(targets.min() >= 0 and (not zeros or zeros <= 0.1 * counts.sum()))
    if plan.log_target is True and not loggable:
        raise InputError(
            f"log_target needs targets above 0, but row {targets.argmin()} holds {targets.min():g}"
        )
    return loggable


def choose_logs(
    examples: Examples, loggable: bool, columns: np.ndarray, encoding: Encoding, plan: Plan
) -> tuple[Transforms, bool | list[Any]]:
    """The log scales, and the value of `log_features` that asks for just these."""
    features, targets, _ = examples
    floor = _floors(targets[:, None], np.array([False]), 2**10, plan.n_jobs)[1][0]
    sample, values = examples.sample(_SAMPLE)
    lows, floors = _floors(features, encoding.nominal, 2**20, plan.n_jobs)
    positive = (floors > 0) & (lows > 0)
    if plan.log_features == "auto":
        logged = (floors > 0) & (lows >= 0)
        few = sample[:: ceil_div(sample.size, max(_SKEWNESS_CELLS, 1000 * len(floors)))]
        logged[logged] = _are_skewed(few.T[logged], floors[logged])
    elif isinstance(plan.log_features, bool):
        logged = positive & plan.log_features
    else:
        listed = positions_of(plan.log_features, encoding.names, len(floors), "log_features")
        logged = np.isin(np.arange(len(floors)), list(listed))
        if unfit := [encoding.labels[p] for p in np.flatnonzero(logged & (floors == 0))]:
            raise InputError(f"log_features lists {unfit[0]!r}, which holds no positive number")

    log_target, nominal = plan.log_target, encoding.nominal[columns]
    points = Transforms((floors * logged)[columns]).points(read_only(sample[:, columns]))
    if log_target == "auto":
        log_target = loggable and _log_fits_better(points, np.maximum(values, floor), nominal)
    if plan.log_features == "auto":
        smoothed = np.log(np.maximum(values, floor)) if log_target else values
        candidates = (positive & ~logged)[columns]
        logged[columns] |= _straighter_as_logs(points, smoothed, ~nominal, candidates)

    transforms = Transforms(floors * logged, float(floor) if log_target else 0.0)
    if not logged.any() or (logged == positive).all():
        return transforms, bool(logged.any())
    return transforms, [(encoding.names or range(len(floors)))[p] for p in np.flatnonzero(logged)]


def _floors(
    features: np.ndarray, nominal: np.ndarray, margin: float, n_jobs: int
) -> tuple[np.ndarray, np.ndarray]:
    """Each column's least value, and where its log would be clamped; 0 if it can have none."""
    lows, _, least_positive, _ = column_ranges(features, n_jobs)
    floors = np.maximum(least_positive / np.where(lows > 0, margin, 2), 1e-300)
    return lows, np.where(nominal | np.isinf(floors), 0.0, floors)


def _are_skewed(columns: np.ndarray, floors: np.ndarray) -> np.ndarray:
    """For each of `columns` (k, n_rows): whether a log would spread crowded low values out."""
    present = columns == columns
    values = np.fmax(columns, floors[:, None])
    high = values.max(axis=1)
    wide = high >= 3 * values.min(axis=1, where=present, initial=np.inf)
    skewness = _skewness(values / high[:, None], present)
    skewed = wide & (skewness > 0.3)
    skewed[skewed] = skewness[skewed] > np.abs(_skewness(np.log(values[skewed]), present[skewed]))
    return np.asarray(skewed)


def _skewness(values: np.ndarray, present: np.ndarray) -> np.ndarray:
    count = np.maximum(present.sum(axis=1), 1)
    centred = (values - ((values * present).sum(axis=1) / count)[:, None]) * present
    squares = centred * centred
    return np.asarray((squares * centred).sum(1) / count / (squares.sum(1) / count + 1e-200) ** 1.5)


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
        pivots = np.empty(len(both))
        eliminate(gram[both][:, both].copy(), pivots, np.empty(len(both)))
        return float(pivots[-1])

    used = np.arange(numeric.sum())
    best, chance = unexplained(used), (4 + 2 * math.log(candidates.sum())) / len(values)
    for offset, p in enumerate(np.flatnonzero(candidates)):
        trial = used.copy()
        trial[numeric[:p].sum()] = len(used) + offset
        if (error := unexplained(trial)) < best * (1 - chance):
            used, best, chosen[p] = trial, error, True
    return chosen


def choose_trend(rows: Rows, columns: np.ndarray, nominal: np.ndarray, plan: Plan) -> Trend | None:
    """Unless it is demanded, keep a trend that is expected to predict better than a constant."""
    if some := len(columns) < len(nominal):
        rows = rows._replace(points=read_only(rows.points[:, columns]))
    fitter = TrendFitter(rows, nominal[columns], plan.n_jobs)
    trend, error, constant_error = fitter.fit(rows.means)
    step = ceil_div(len(rows.heads), _SAMPLE)
    sample = rows.points[rows.heads[::step]]
    numeric = np.flatnonzero(~nominal[columns])
    if jumps := find_jumps(sample, rows.means[::step] - trend(sample, 1), numeric, plan.n_jobs):
        stepped = TrendFitter(rows, nominal[columns], plan.n_jobs, jumps)
        if (rival := stepped.fit(rows.means))[1] < error - _JUMP_GAIN:
            fitter, (trend, error, _) = stepped, rival
    if plan.trend is True or error < constant_error - 0.01:
        trend = fitter.with_rare_categories(trend, rows.means)
        return replace(trend, columns=columns if some else None)
    return None


def choose_leave_out(asked: str, rows: Rows, groups: np.ndarray, space: Space) -> str:
    """Twins make a tiny bandwidth look good, unless new rows too will mostly be repeats."""
    distinct = len(rows.heads)
    if distinct == 1:
        return "row"  # no row would remain
    if asked != "auto":
        return asked
    varied = (
        distinct >= 10
        and (distinct < len(groups) or rows.counts.max() > 1)
        and space.per_unit.any()
    )
    return "duplicates" if varied and not _repeats_go_on(rows, groups) else "row"


def _repeats_go_on(rows: Rows, groups: np.ndarray) -> bool:
    """Whether rows recur by nature. Even repeats of scattered rows come from an experiment."""
    if rows.counts[rows.counts <= 1].sum() > 0.05 * rows.counts.sum():
        return False  # Good and Turing: about this share of new rows will be unlike any before
    repeats = np.bincount(groups)  # a large weight may only say that a row matters
    if np.median(repeats) > 20 or repeats.std() > repeats.mean():
        return True
    levels = [len(np.unique(column)) for column in rows.points[rows.heads].T]
    grid_is_full = len(rows.heads) >= 0.85 * math.prod(levels)
    return grid_is_full and sum(count > 1 for count in levels) > 1
