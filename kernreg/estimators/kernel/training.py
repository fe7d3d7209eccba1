"""One fit of kernel regression: make each choice, search, and measure the result."""

import copy
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kernreg.common import progress
from kernreg.common.units import ceil_div
from kernreg.compute.jit import read_only
from kernreg.compute.kernel.blocks import Space
from kernreg.compute.kernel.criteria import ESTIMATE, TWIN
from kernreg.compute.kernel.index.tiles import Index
from kernreg.compute.kernel.kernels import PRUNABLE
from kernreg.compute.kernel.rows import Rows, number_distinct
from kernreg.compute.streaming.row_hash import hash_rows
from kernreg.compute.threads import run_chunks
from kernreg.estimators.encoding import Encoding
from kernreg.estimators.kernel.choices import (
    choose_columns,
    choose_leave_out,
    choose_logs,
    choose_trend,
    is_loggable,
)
from kernreg.estimators.kernel.examples import Examples
from kernreg.estimators.kernel.plan import Plan
from kernreg.estimators.kernel.settings import announce_minutes
from kernreg.estimators.kernel.smoother import Smoother
from kernreg.estimators.kernel.spread import LeftOut, Spread
from kernreg.estimators.kernel.tuning.stage import SMALL_TABLE
from kernreg.estimators.kernel.tuning.tuner import LARGE_TABLE, Tuner

_KEPT_ESTIMATES = 4096


class FitSummary(NamedTuple):
    """What a fit chose and measured, beside the smoother itself."""

    leave_out: str
    log_features: bool | list[Any]
    history: list[float]
    loo_rmse: float  # both in the target's units
    mean_rmse: float
    left_out: np.ndarray  # the target and its leave-one-out estimate, for some of the rows
    searched_rows: int


def train(
    encoding: Encoding,
    given: Examples,
    plan: Plan,
    previous: tuple[Smoother, FitSummary] | None = None,
    may_resume: bool = True,
) -> tuple[Smoother, FitSummary]:
    """`previous` is a fit to the same columns, from whose optimum to start."""
    progress.report("Fitting", 0, 1)
    if may_resume:
        announce_minutes(len(given.targets), len(encoding.nominal), plan.task, plan.n_jobs)
    loggable, examples = is_loggable(given, plan), given
    if len(given.targets) <= SMALL_TABLE and given.each_count.sum() <= SMALL_TABLE:
        # So few rows leave much to chance, which should not include their order.
        examples = given.take(hash_rows(*map(read_only, given[:2])).argsort())
    features, targets, counts = examples
    columns = choose_columns(examples, encoding.nominal, plan)
    transforms, log_features = choose_logs(examples, loggable, columns, encoding, plan)
    points = transforms.points(features, plan.n_jobs)
    groups = number_distinct(points, plan.n_jobs)
    residuals = transforms.values(targets)
    rows = Rows.merged(points, residuals, groups, counts)
    if plan.trend and (trend := choose_trend(rows, columns, encoding.nominal, plan)):
        transforms = replace(transforms, trend=trend)
        fitted = trend(points, plan.n_jobs)
        residuals = np.subtract(residuals, fitted, out=fitted)
        rows = rows.with_values(residuals, groups, counts)
    space = Space.of(points, encoding.nominal, plan.n_jobs)
    task = plan.task._replace(
        leave_out_duplicates=choose_leave_out(plan.leave_out, rows, groups, space) == "duplicates",
        summarise=plan.task.kernel not in PRUNABLE,
    )

    start, resume = None, False
    if previous:
        old = previous[0]
        start = _converted(old, space)
        same_scales = ((old.transforms.floors > 0) == (transforms.floors > 0)).all()
        resume = may_resume and same_scales and 0.5 <= len(targets) / previous[1].searched_rows <= 2
    weights = np.ones(len(space.order)) if plan.weights is None else plan.weights
    bandwidth, index = plan.bandwidth or 1.0, None
    history: list[float] = []
    searched = _varying(rows, space, encoding) & (weights[space.order] > 0)
    if searched.any() and not (plan.bandwidth and plan.weights is not None):
        own = space.subset(searched)
        fixed = None if plan.weights is None else own.metric(weights, 1.0)[0]
        tuner = Tuner(rows, own, task, fixed, plan)
        start = None if start is None else start[searched]
        with progress.portion("Fitting", 0.15, 0.85):
            if resume and start is not None:
                packed, bandwidth, history, index = tuner.resume(start)
            else:
                in_trend = np.isin(own.order, columns)
                packed, bandwidth, history, index = tuner.search(start, in_trend)
        if plan.weights is None:
            weights = np.zeros(len(weights))
            weights[own.order] = packed * ((plan.bandwidth or bandwidth) / bandwidth) ** 2
        else:
            bandwidth *= float(np.sqrt(weights.max()))
        bandwidth = plan.bandwidth or bandwidth

    if index is None or np.count_nonzero(weights[index.space.order]) < np.count_nonzero(weights):
        space = space.subset((weights[space.order] > 0) | (not weights.any()))
        index = Index(rows, space, space.metric(weights, bandwidth)[0], plan.n_jobs)
    smoother = Smoother(given, transforms, index.space, weights, bandwidth, task)
    if examples is given:
        smoother.adopt(index, residuals, groups)
    errors = np.nan, np.nan, np.empty((2, 0))
    if found := _leave_out(smoother, index, examples, rows, groups, residuals, plan.n_jobs):
        if plan.calibrate or transforms.target_floor:
            smoother.spread = Spread.fit(found, encoding.nominal, transforms.target_floor > 0)
            smoother.calibrated = plan.calibrate
        errors = _errors(smoother, found, examples)
    if (
        previous
        and resume
        and errors[0] * previous[1].mean_rmse > 1.2 * previous[1].loo_rmse * errors[1]
    ):
        # The data have changed in kind, and local steps cannot bring a feature back.
        return train(encoding, given, plan, previous, may_resume=False)
    n_searched = previous[1].searched_rows if previous and resume else len(targets)
    leave_out = "duplicates" if task.leave_out_duplicates else "row"
    return smoother, FitSummary(leave_out, log_features, history, *errors, n_searched)


def spread_of(
    smoother: Smoother, nominal: np.ndarray, together: bool, n_jobs: int | None
) -> Spread | None:
    """For a model that was fitted without one. Identical rows may be left out `together`."""
    examples, (points, residuals) = smoother.examples, smoother.smoothed(smoother.examples, n_jobs)
    groups = number_distinct(points, n_jobs)
    rows = Rows.merged(points, residuals, groups, examples.counts)
    index = Index(rows, smoother.space.with_missing_from(points), smoother.metric[0], n_jobs)
    smoother = copy.copy(smoother)
    smoother.task = smoother.task._replace(leave_out_duplicates=together)
    found = _leave_out(smoother, index, examples, rows, groups, residuals, n_jobs)
    return found and Spread.fit(found, nominal, smoother.transforms.target_floor > 0)


def _converted(old: Smoother, space: Space) -> np.ndarray:
    """The old w_p / h² for the new ranges, in packed order."""
    per_unit = np.zeros(len(space.order))
    per_unit[old.space.order] = old.space.per_unit
    before, after = per_unit[space.order], space.per_unit
    ratios = np.divide(before, after, out=np.ones(len(after)), where=(before > 0) & (after > 0))
    weights, bandwidth = space.metric(old.weights, old.bandwidth)
    return weights * (np.clip(ratios, 1e-9, 1e9) / bandwidth) ** 2


def _varying(rows: Rows, space: Space, encoding: Encoding) -> np.ndarray:
    """The mask of packed features in which some rows differ."""
    varying = space.per_unit > 0
    for p in np.flatnonzero(~varying):
        column = rows.points[:, space.order[p]]
        several = len(encoding.categories[space.order[p]] or ()) > 1
        varying[p] = several or 0 < np.isnan(column).sum() < len(column)
    return varying


def _leave_out(
    smoother: Smoother,
    index: Index,
    examples: Examples,
    rows: Rows,
    groups: np.ndarray,
    residuals: np.ndarray,
    n_jobs: int | None,
) -> LeftOut | None:
    """The errors of all rows, or of a large table those of some distinct rows."""
    distinct, task = len(rows.heads), smoother.task
    if distinct == 1 and rows.counts[0] < 2:
        return None
    chosen = np.arange(min(distinct, LARGE_TABLE))
    if distinct > LARGE_TABLE:
        for_mean = smoother.transforms.target_floor and task.kernel in PRUNABLE
        count = LARGE_TABLE if for_mean else _KEPT_ESTIMATES
        chosen = np.random.default_rng(0).choice(distinct, count, replace=False)
        if task.summarise and task.tol:  # a sample's RMSE has two digits, whatever the tolerance
            task = task._replace(tol=max(task.tol, 1e-2))
    slots, heads = index.slots_of(rows.heads[chosen])
    points = rows.points[heads]

    def estimate(span: tuple[int, int]) -> np.ndarray:
        return index.outcomes(points[slice(*span)], slots[slice(*span)], smoother.metric, task)

    chunks = index.chunks(len(slots), 256 if distinct > 2000 else 2000)
    outcomes = np.vstack(run_chunks(estimate, chunks, n_jobs))
    scored, place = heads, np.arange(len(heads))
    if distinct < len(groups):
        places = np.full(distinct, -1, np.int32)
        places[groups[heads]] = place
        scored = np.flatnonzero(places[groups] >= 0)
        place = places[groups[scored]]
    own_part = outcomes[place, TWIN] * (residuals[scored] - rows.means[groups[scored]])
    errors = residuals[scored] - (outcomes[place, ESTIMATE] - own_part)
    errors *= smoother.transforms.optimism
    centres = smoother.transforms.with_trend(points, outcomes[:, ESTIMATE], n_jobs)
    weights, targets = examples.each_count[scored], examples.targets[scored]
    return LeftOut(points, centres, place, errors, weights, targets, task.leave_out_duplicates)


def _errors(
    smoother: Smoother, found: LeftOut, examples: Examples
) -> tuple[float, float, np.ndarray]:
    """The leave-one-out RMSE of the model and of the plain mean, and some of the estimates."""
    targets, weights, transforms = found.targets, found.weights, smoother.transforms
    values = transforms.values(targets) - found.errors
    if smoother.spread and transforms.target_floor:
        shifts = smoother.spread.log_mean(found.points, found.centres, 1) - found.centres
        values += shifts[found.groups]
    estimates = smoother.in_units(values)
    gone, own = np.minimum(weights, 1), np.minimum(weights, 1) * targets
    if found.together:
        gone, own = (np.bincount(found.groups, weights * v)[found.groups] for v in (1, targets))
    counts = examples.counts
    whole = len(examples.targets) if counts is None else counts.sum()
    means = (np.average(examples.targets, weights=counts) * whole - own) / (whole - gone)
    with np.errstate(over="ignore"):
        model, mean = (np.average((e - targets) ** 2, weights=weights) for e in (estimates, means))
    step = ceil_div(len(targets), _KEPT_ESTIMATES)
    return float(model**0.5), float(mean**0.5), np.array([targets[::step], estimates[::step]])
