"""The four parts of the tuning. Each gives constants for all logs, and for all but each one."""

from functools import cache
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks.tuning.fitting import Objective, Quadratics, fit
from benchmarks.tuning.losses import EstimateLoss, RequestLoss
from benchmarks.tuning.nightly import Nightly
from benchmarks.tuning.samples import TERMS, draw, take_sample
from kernreg.common.units import DAY
from kernreg.compute.history.layout import COVARIATES, Tail
from kernreg.jobs.methods.history.constants import CONSTANTS
from kernreg.jobs.methods.history.defaults import default_settings
from kernreg.jobs.methods.protocol import Options

ALL = "all"
# Set by design, as few of the logs have queues, memory requests, names that mean anything, or users
# who repeat one job for months: a user's programs are kept apart, so are the users of one program,
# and a job exceeds n like results with a chance that falls as 1 / (n + 1).
_BY_DESIGN = {
    "estimate": {"name_crowding": 0.7, "name_age": 0.4, "stranger_crowding": 1.5}
    | {"name": 2.0, "user": 3.0, "queue": 0.5, "other_limits": 1.5},
    "request": {"name_crowding": 1.5, "name_age": 0.2, "stranger_crowding": 2.5}
    # A run of crashes changes this one, and must not lower a request.
    | {"user_lag": 0.0, "near.steady": -1.0, "far.steady": -1.0},
}
# The share of the left-out loss that a constant must save. The estimate does better with all.
_MIN_GAIN = {"estimate": -np.inf, "request": 1e-4}
_INTERCEPTS = ("near.base", "near.scale", "far.base", "far.scale")
# No difference between two jobs makes one a better guide to the other.
_DIFFERENCES = (*TERMS[: TERMS.index("position") + 1], "shape_crowding", "user_crowding")
_FOR_MEMORY = ("cpus", "same_limit", "over_limit", "age", "position", "far.base", "far.scale")
_RULES = {
    "min_level": (-2.0, -1.0, 0.0, 1.0, 2.0),
    "user_debt": (1.0, 2.0, 4.0),
    "user_burst": (0.0, 10.0, 30.0),
    "max_risk": (3.0, 5.0, 8.0),
}


def tune_estimate(logs):
    """On jobs as a nightly model sees them, and as a current one does."""
    settings = default_settings(Options("runtime", 0.05, cap=True))
    objectives = []
    for log in logs.values():
        losses = [_estimate_loss(log, settings, *each) for each in ((True, 4000), (False, 1500))]
        objectives.append(Objective(losses, [0.65, 0.35], np.full(len(TERMS), 1e-4)))
    start = dict(zip(TERMS, settings.estimate, strict=False)) | _BY_DESIGN["estimate"]
    return _tuned(logs, objectives, start, _BY_DESIGN["estimate"])


def tune_request(logs):
    """On jobs as a current model sees them, and on core-hours as a nightly one does."""
    settings = default_settings(Options("runtime", 0.05, cap=True))
    ridge = np.array([0 if name in _INTERCEPTS else 2e-4 for name in RequestLoss.names])
    # A log counts by how much there is to save on it.
    slack = {
        name: np.log(log.limit @ log.cpus / (log.actual @ log.cpus)) for name, log in logs.items()
    }
    objectives = []
    for name, log in logs.items():
        losses = [
            _request_loss(log, settings, False, 1500),
            _request_loss(log, settings, True, 4000),
        ]
        importance = [0.3, 0.7 * slack[name] / np.mean([*slack.values()])]
        objectives.append(Objective(losses, importance, ridge))
    return _tuned(
        logs,
        objectives,
        _request_constants(settings) | _BY_DESIGN["request"],
        _BY_DESIGN["request"],
    )


def tune_memory(logs):
    """Three logs can tell no more than where memory differs most from run time."""
    with patch.dict(CONSTANTS, {part: {} for part in CONSTANTS if part.startswith("memory")}):
        settings = default_settings(Options("memory", 0.01))
    start = _request_constants(settings)
    ridge = np.array([0 if name in _INTERCEPTS else 1e-3 for name in start])
    losses = {name: _request_loss(log, settings, False, 5000) for name, log in logs.items()}
    free, found = np.isin([*start], _FOR_MEMORY), {}
    # A log counts by its loss for each byte used: one that is all but exact has nothing to teach.
    each_log = {}
    for name, loss in losses.items():
        importance = loss(np.array([*start.values()]))[0] / (
            loss.sample.weight @ loss.sample.actual
        )
        each_log[name] = Objective([loss], [min(importance, 1.0)], ridge)
    for left_out in (ALL, *logs):
        objectives = [each_log[name] for name in logs if name != left_out]
        best = fit(objectives, np.array([*start.values()]), free, _curvature(objectives), 15)
        named = dict(zip(start, best.round(2).tolist(), strict=True))
        found[left_out] = _by_part(
            {name: named[name] for name in _FOR_MEMORY}, "request", "memory "
        )
    return found


def tune_rules(logs):
    """Coordinate descent on a grid, from its middle."""
    settings = default_settings(Options("runtime", 0.05, cap=True, work_risk=0.05))
    sites, found = [Nightly(log, settings) for log in logs.values()], {}

    @cache
    def losses(places):
        return np.array([site.loss(settings.rules._replace(**_rules_at(places))) for site in sites])

    for left_out in (ALL, *logs):
        counted = np.array([name != left_out for name in logs])
        best, before = tuple(len(values) // 2 for values in _RULES.values()), None
        while best != before:
            before = best
            for i, values in enumerate(_RULES.values()):
                near = [p for p in (best[i], best[i] - 1, best[i] + 1) if 0 <= p < len(values)]
                tried = [(*best[:i], place, *best[i + 1 :]) for place in near]
                # A step must gain more than luck would.
                means = [losses(each)[counted].mean() + 0.002 * (each != best) for each in tried]
                best = tried[np.argmin(means)]
        found[left_out] = {"rules": _rules_at(best)}
    return found


def _rules_at(places):
    return {name: values[p] for (name, values), p in zip(_RULES.items(), places, strict=True)}


def _estimate_loss(log, settings, nightly, count):
    """A user's n jobs of one day and limit share their fate, so they count as n^0.65."""
    jobs = log.index.jobs[log.position]
    days = pd.Series(jobs["submit"] // DAY)
    share = days.groupby([days, jobs["user"], jobs["limit"]]).transform("size").to_numpy() ** -0.35
    actual = np.minimum(log.actual, log.limit)
    rows, weight = draw([actual * share, actual * share, log.limit * share, share], count)
    queries = log.nightly[log.nightly_of[rows]] if nightly else jobs[rows]
    weight *= share[rows]
    return EstimateLoss(take_sample(log.index.jobs, queries, actual[rows], weight, settings, False))


def _request_loss(log, settings, nightly, count):
    size = log.cpus if nightly else np.ones(len(log.cpus))
    work = log.actual * size
    rows, weight = draw([work, work, np.fmax(log.limit, log.actual) * size, size**0], count)
    queries = log.nightly[log.nightly_of[rows]] if nightly else log.index.jobs[log.position[rows]]
    weight *= size[rows]
    return RequestLoss(
        take_sample(log.index.jobs, queries, log.actual[rows], weight, settings, True)
    )


def _request_constants(settings):
    values = (*settings.request[: len(TERMS)], *settings.near, *settings.far)
    return dict(zip(RequestLoss.names, values, strict=True))


def _curvature(objectives):
    """Roughly the Hessian: the covariance of what each constant multiplies."""
    losses = [loss for each in objectives for loss in each.losses]
    curvature = 0.005 * np.eye(len(losses[0].names))
    differences = np.concatenate([loss.sample.differences[::40] for loss in losses])
    curvature[: len(TERMS), : len(TERMS)] = 0.01 * np.cov(differences.T)
    for first in range(len(TERMS), len(curvature), len(Tail._fields)):
        covariates = np.hstack([loss.covariates for loss in losses])
        block = slice(first, first + COVARIATES)
        curvature[block, block] = 0.003 * covariates @ covariates.T / covariates.shape[1]
    return curvature


def _tuned(logs, objectives, start, fixed):
    names, part = [*start], "request" if len(start) > len(TERMS) else "estimate"
    free = ~np.isin(names, [*fixed, "features"])  # the logs have none
    centre = fit(objectives, np.array([*start.values()]), free, _curvature(objectives), 18)
    quadratics, found = Quadratics(objectives, centre, free), {}
    for left_out in (ALL, *logs):
        counted = np.flatnonzero([name != left_out for name in logs])
        required, positive = np.isin(names, _INTERCEPTS), np.isin(names, _DIFFERENCES)
        kept = quadratics.paying(counted, required, positive, _MIN_GAIN[part])
        best = quadratics.best(counted, kept)
        if left_out == ALL:
            best = fit(objectives, best, kept, quadratics.hessians.mean(axis=0), 5)
        named = zip(names, best.round(2).tolist(), strict=True)
        found[left_out] = _by_part(
            {name: value for name, value in named if value and name != "features"}, part
        )
    return found


def _by_part(constants, part, prefix=""):
    """{"far.base": 1} as {"far": {"base": 1}}; names without a dot belong to `part`."""
    nested = {}
    for name, value in constants.items():
        tail, _, name = name.rpartition(".")
        nested.setdefault(prefix + (tail or part), {})[name] = value
    return nested
