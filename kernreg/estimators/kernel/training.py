"""One fit of kernel regression: make each choice, search, and measure the result."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernreg.common import progress
from kernreg.common.model_file import State
from kernreg.common.units import ceil_div
from kernreg.compute.kernel.blocks import Space
from kernreg.compute.kernel.criteria import ESTIMATE, TWIN, Task
from kernreg.compute.kernel.index.tiles import Index
from kernreg.compute.kernel.rows import Rows, number_distinct
from kernreg.estimators.encoding import Encoding
from kernreg.estimators.kernel.choices import choose_leave_out, choose_logs, choose_trend
from kernreg.estimators.kernel.plan import Plan
from kernreg.estimators.kernel.smoother import Smoother
from kernreg.estimators.kernel.tuning.genes import Genome
from kernreg.estimators.kernel.tuning.sampled_score import SampledScore
from kernreg.estimators.kernel.tuning.scoring import Passes, Scores
from kernreg.estimators.kernel.tuning.stages import ALL_PAIRS_ROWS, LEFT_OUT, Tuner

_KEPT_ESTIMATES = 4096


@dataclass
class FitSummary:
    """What a fit chose and measured, beside the smoother itself."""

    leave_out: str
    log_features: bool | list[Any]
    history: list[float]
    loo_rmse: float  # both in the target's units
    mean_rmse: float
    left_out: np.ndarray  # the target and its leave-one-out estimate, for some of the rows
    searched_rows: int

    def to_state(self) -> State:
        return {
            "leave_out": self.leave_out,
            "log_features": self.log_features,
            "history": self.history,
            "loo_rmse": self.loo_rmse,
            "mean_rmse": self.mean_rmse,
            "left_out": self.left_out,
            "searched_rows": self.searched_rows,
        }

    @classmethod
    def from_state(cls, state: State) -> "FitSummary":
        return cls(
            leave_out=state["leave_out"],
            log_features=state["log_features"],
            history=state["history"],
            loo_rmse=state["loo_rmse"],
            mean_rmse=state["mean_rmse"],
            left_out=state["left_out"],
            searched_rows=state["searched_rows"],
        )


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
    transforms, log_features = choose_logs(features, targets, encoding, plan)
    points = transforms.points(features)
    groups = number_distinct(points)
    if plan.trend:
        trend = choose_trend(
            Rows.merged(points, transforms.values(targets), groups), encoding, plan
        )
        transforms = replace(transforms, trend=trend)
    residuals = transforms.residuals(points, targets, plan.n_jobs)
    rows, space = Rows.merged(points, residuals, groups), Space.of(points, encoding.nominal)
    leave_out = choose_leave_out(plan.leave_out, rows, space)
    task = plan.task._replace(leave_out_duplicates=leave_out == "duplicates")

    start, resume = None, False
    if previous:
        old = previous[0]
        start = _converted(old, space)
        same_scales = ((old.transforms.floors > 0) == (transforms.floors > 0)).all()
        resume = may_resume and same_scales and 0.5 <= len(targets) / previous[1].searched_rows <= 2
    indexes: list[Index] = []

    def here(passes: Passes) -> Scores:
        scorer = passes.scorer(plan.n_jobs)
        if resume and isinstance(scorer, SampledScore):
            indexes.append(scorer.index)  # the weights move too little to need another
        return scorer.scores

    placed = plan._replace(scorer_factory=plan.scorer_factory or here)
    with progress.portion("Fitting", 0.15, 0.85):
        weights, bandwidth, history = _find_metric(
            rows, space, encoding, task, placed, start, resume
        )

    smoother = Smoother(features, targets, transforms, space, weights, bandwidth, task)
    index = indexes[0] if indexes else Index(rows, space, smoother.metric[0], plan.n_jobs)
    smoother.adopt(index, residuals, groups)
    errors = _errors(smoother, index, rows, groups, residuals, plan)
    if (
        previous
        and resume
        and errors[0] * previous[1].mean_rmse > 1.2 * previous[1].loo_rmse * errors[1]
    ):
        # The data have changed in kind, and local steps cannot bring a feature back.
        return train(encoding, features, targets, plan, previous, may_resume=False)
    searched = previous[1].searched_rows if previous and resume else len(targets)
    return smoother, FitSummary(leave_out, log_features, history, *errors, searched)


def _converted(old: Smoother, space: Space) -> np.ndarray:
    """The old w_p / h² for the new ranges, in packed order."""
    per_unit = np.empty(len(space.order))
    per_unit[old.space.order] = old.space.per_unit
    before, after = per_unit[space.order], space.per_unit
    ratios = np.divide(before, after, out=np.ones(len(after)), where=(before > 0) & (after > 0))
    weights, bandwidth = space.metric(old.weights, old.bandwidth)
    return weights * (np.clip(ratios, 1e-9, 1e9) / bandwidth) ** 2


def _find_metric(
    rows: Rows,
    space: Space,
    encoding: Encoding,
    task: Task,
    plan: Plan,
    start: np.ndarray | None,
    resume: bool,
) -> tuple[np.ndarray, float, list[float]]:
    varying = space.per_unit > 0
    for p in np.flatnonzero(~varying):
        column = rows.points[:, space.order[p]]
        several = len(encoding.categories[space.order[p]] or ()) > 1
        varying[p] = several or 0 < np.isnan(column).sum() < len(column)
    weights = np.ones(len(varying)) if plan.weights is None else plan.weights
    if (plan.bandwidth and plan.weights is not None) or not weights[space.order][varying].any():
        return weights, plan.bandwidth or 1.0, []

    given = None if plan.weights is None else space.metric(weights, 1.0)[0]
    sample = rows.points[rows.heads[:: ceil_div(len(rows.heads), 1000)]]
    genome = Genome(sample, space, varying, given, task.kernel)
    assert plan.scorer_factory
    tuner = Tuner(rows, space, task, genome, plan.seed, plan.scorer_factory)
    previous = None if start is None else genome.genes_of(start)
    best = tuner.resume(previous) if resume and previous is not None else tuner.search(previous)
    packed, bandwidths = genome.metrics(best.genes[None])
    if plan.weights is not None:
        return weights, float(bandwidths[0] * np.sqrt(weights.max())), best.history
    bandwidth = plan.bandwidth or float(bandwidths[0])
    weights[space.order] = packed[0] * (bandwidth / bandwidths[0]) ** 2
    return weights, bandwidth, best.history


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
    chosen = np.arange(distinct)
    if distinct > ALL_PAIRS_ROWS:
        chosen = np.random.default_rng(0).choice(distinct, LEFT_OUT, replace=False)
    sampled = SampledScore(rows, index, smoother.task, chosen, plan.n_jobs)
    weights, bandwidth = smoother.metric
    outcomes = sampled.outcomes(weights[None], np.array([bandwidth]))[0]
    places = np.full(distinct, -1, np.int32)
    places[sampled.chosen] = np.arange(len(chosen))
    scored = np.flatnonzero(places[groups] >= 0)
    place = places[groups[scored]]
    own_part = outcomes[place, TWIN] * (residuals[scored] - sampled.rows.means[place])
    errors = residuals[scored] - (outcomes[place, ESTIMATE] - own_part)
    left_out = residuals[scored] - errors * smoother.transforms.optimism
    estimates = smoother.restore(rows.points[scored], left_out, plan.n_jobs)
    gone = sampled.rows.counts[place] if smoother.task.leave_out_duplicates else 1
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
