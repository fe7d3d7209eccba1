"""One fit of kernel regression: make each choice, search, and measure the result."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from kernreg.common import progress
from kernreg.common.units import ceil_div
from kernreg.compute.kernel.blocks import Space
from kernreg.compute.kernel.criteria import ESTIMATE, TWIN
from kernreg.compute.kernel.index.tiles import Index
from kernreg.compute.kernel.kernels import PRUNABLE
from kernreg.compute.kernel.rows import Rows, number_distinct
from kernreg.compute.threads import run_chunks, spans
from kernreg.estimators.encoding import Encoding
from kernreg.estimators.kernel.choices import (
    choose_columns,
    choose_leave_out,
    choose_logs,
    choose_trend,
)
from kernreg.estimators.kernel.plan import Plan
from kernreg.estimators.kernel.settings import announce_minutes
from kernreg.estimators.kernel.smoother import Smoother
from kernreg.estimators.kernel.tuning.tuner import LARGE_TABLE, Tuner

_KEPT_ESTIMATES = 4096
_CHUNK_PAIRS = 4e8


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
    features: np.ndarray,
    targets: np.ndarray,
    plan: Plan,
    previous: tuple[Smoother, FitSummary] | None = None,
    may_resume: bool = True,
) -> tuple[Smoother, FitSummary]:
    """`previous` is a fit to the same columns, from whose optimum to start."""
    progress.report("Fitting", 0, 1)
    if may_resume:
        announce_minutes(len(features), features.shape[1], plan.task, plan.n_jobs)
    columns = choose_columns(features, targets, encoding.nominal, plan)
    transforms, log_features = choose_logs(features, targets, columns, encoding, plan)
    points = transforms.points(features, plan.n_jobs)
    groups = number_distinct(points, plan.n_jobs)
    residuals = transforms.values(targets)
    rows = Rows.merged(points, residuals, groups)
    if plan.trend and (trend := choose_trend(rows, columns, encoding.nominal, plan)):
        transforms = replace(transforms, trend=trend)
        residuals = residuals - trend(points, plan.n_jobs)
        rows = rows.with_values(residuals, groups)
    space = Space.of(points, encoding.nominal, plan.n_jobs)
    task = plan.task._replace(
        leave_out_duplicates=choose_leave_out(plan.leave_out, rows, space) == "duplicates",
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
        given = None if plan.weights is None else own.metric(weights, 1.0)[0]
        tuner = Tuner(rows, own, task, given, plan)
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
    smoother = Smoother(features, targets, transforms, index.space, weights, bandwidth, task)
    smoother.adopt(index, residuals, groups)
    errors = _errors(smoother, index, rows, groups, residuals, plan)
    if (
        previous
        and resume
        and errors[0] * previous[1].mean_rmse > 1.2 * previous[1].loo_rmse * errors[1]
    ):
        # The data have changed in kind, and local steps cannot bring a feature back.
        return train(encoding, features, targets, plan, previous, may_resume=False)
    n_searched = previous[1].searched_rows if previous and resume else len(targets)
    leave_out = "duplicates" if task.leave_out_duplicates else "row"
    return smoother, FitSummary(leave_out, log_features, history, *errors, n_searched)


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


def _errors(
    smoother: Smoother,
    index: Index,
    rows: Rows,
    groups: np.ndarray,
    residuals: np.ndarray,
    plan: Plan,
) -> tuple[float, float, np.ndarray]:
    """The leave-one-out RMSE of the model and of the plain mean, and some of the estimates."""
    distinct, targets = len(rows.heads), smoother.targets.values
    if len(targets) < 2:
        return np.nan, np.nan, np.empty((2, 0))
    chosen, task = np.arange(distinct), smoother.task
    if distinct > LARGE_TABLE:
        chosen = np.random.default_rng(0).choice(distinct, _KEPT_ESTIMATES, replace=False)
        if task.summarise and task.tol:  # a sample's RMSE has two digits, whatever the tolerance
            task = task._replace(tol=max(task.tol, 1e-2))
    slots, heads = index.slots_of(rows.heads[chosen])
    chosen = groups[heads]

    def estimate(span: tuple[int, int]) -> np.ndarray:
        part = slice(*span)
        return index.outcomes(rows.points[heads[part]], slots[part], smoother.metric, task)

    size = int(np.clip(_CHUNK_PAIRS / distinct, 1, 256 if distinct > 2000 else 2000))
    outcomes = np.vstack(run_chunks(estimate, spans(len(slots), size), plan.n_jobs))
    if distinct == len(targets):
        scored, place = np.sort(chosen), np.argsort(chosen)
    else:
        places = np.full(distinct, -1, np.int32)
        places[chosen] = np.arange(len(chosen))
        scored = np.flatnonzero(places[groups] >= 0)
        place = places[groups[scored]]
    own_part = outcomes[place, TWIN] * (residuals[scored] - rows.means[chosen[place]])
    errors = residuals[scored] - (outcomes[place, ESTIMATE] - own_part)
    left_out = residuals[scored] - errors * smoother.transforms.optimism
    estimates = smoother.restore(rows.points[scored], left_out, plan.n_jobs)
    gone = rows.counts[chosen[place]] if smoother.task.leave_out_duplicates else 1
    own = (
        np.bincount(place, targets[scored])[place]
        if smoother.task.leave_out_duplicates
        else targets[scored]
    )
    means = (targets.sum() - own) / (len(targets) - gone)
    with np.errstate(over="ignore"):
        model, mean = (np.sqrt(np.mean((e - targets[scored]) ** 2)) for e in (estimates, means))
    step = ceil_div(len(scored), _KEPT_ESTIMATES)
    return float(model), float(mean), np.array([targets[scored][::step], estimates[::step]])
