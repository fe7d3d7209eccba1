"""Planning productions: the events that fit a slot, and what many jobs will cost."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from kernreg.common.errors import InputError
from kernreg.common.optional import pd
from kernreg.common.units import HOUR
from kernreg.common.validation import check_risk
from kernreg.compute.productions import tables as t
from kernreg.compute.productions.learning import MEAN_RESIDUAL_JOBS
from kernreg.compute.requests.codes import REQUEST
from kernreg.jobs.methods.productions.model import ProductionModel
from kernreg.jobs.new_jobs import NewJobs
from kernreg.jobs.resources import RUNTIME, TIME_PER_EVENT
from kernreg.jobs.values import read_amount

_MAX_EVENTS = 2.0**50
_TRIALS = 64  # numbers of events, tried at once
_DRAWS, _GROUPS_PER_BATCH = 4000, 250
_DEGREES = 8  # of Student's t for shared errors, whose spreads are themselves estimates


def events_that_fit(
    models: Mapping[str, Any], job: NewJobs, seconds: Any, risk: float | None = None
) -> int:
    """The most events with which one job overruns `seconds` of wall time with chance `risk`.

    Args:
        models: By target. Without one of run time, time per event stands in, as if every core
            were busy all the time.
        job: With its node's `hs06` and `site`, if they are known, and its `cpus`.

    Returns:
        0 if not even one event fits.
    """
    risk, slot = None if risk is None else check_risk(risk), seconds
    if not 0 < (seconds := read_amount("requested_time", slot)) < math.inf:
        raise InputError(f"a slot must last longer than 0 seconds, not {slot!r}")
    counted = (
        m for m in _time_and_cost(models) if m and m.store.used("groups")["mean_events"].any()
    )
    model = next(counted, None)
    if model is None:
        raise InputError(
            "the events that fit a slot need a model by mle, linear or kernel that has learnt "
            "runtime or time_per_event from jobs with the column events"
        )
    layout, by_work = model.layout, model.options.resource.per_event
    matrix = np.repeat(layout.of_new(job), _TRIALS, axis=1)
    if by_work:
        if not matrix[t.POWER, 0] > 0:
            raise InputError("this model has not learnt runtime, so the job needs its node's hs06")
        seconds *= matrix[t.POWER, 0] * np.fmax(matrix[t.CPUS, 0], 1)
    # The size of the input would have to change with the events.
    for row, name in enumerate(layout.features, layout.first_feature):
        if name in ("file_size", "events"):
            matrix[row] = np.nan
    fits, overruns = 0.0, _MAX_EVENTS
    while overruns - fits > 1:
        matrix[t.EVENTS] = events = np.geomspace(fits + 1, overruns - 1, _TRIALS).round()
        needs = model.answers(matrix, risk=risk, for_slot=True)[:, REQUEST]
        needs = needs * (events if by_work else 1)
        if overruns == _MAX_EVENTS and not needs[-1] > seconds + needs[0]:
            raise InputError(
                "the history does not say how the time of such jobs follows their events; "
                "check the job's job_type and production"
            )
        over = needs > seconds
        overruns = events[over].min(initial=overruns)
        fits = events[~over & (events < overruns)].max(initial=fits)
    return int(fits)


def forecast(models: Mapping[str, Any], jobs: NewJobs, coverage: float = 0.9) -> dict[str, Any]:
    """What the jobs will take together, if each runs once and succeeds; see JobPredictor."""
    if not (isinstance(coverage, float) and 0 < coverage < 1):
        raise InputError(f"coverage must be between 0 and 1 (90% is 0.9), not {coverage!r}")
    time, cost = _time_and_cost(models)
    if cost is None and time is None:
        raise InputError(
            "a forecast needs a model by mle, linear or kernel that has learnt runtime or "
            "time_per_event; fit one with --method linear"
        )
    events, cores = (np.atleast_1d(jobs.fields[name]) for name in ("events", "cpus"))
    if time is None and not (events > 0).all():
        raise InputError("CPU work is time per event x events; give every job its events")
    return {
        "jobs": len(jobs),
        "coverage": coverage,
        "cpu_work": _total(cost, jobs, np.where(events > 0, events, np.nan), coverage),
        "core_hours": _total(time, jobs, np.fmax(cores, 1) / HOUR, coverage),
    }


def _time_and_cost(models: Mapping[str, Any]) -> list[ProductionModel | None]:
    found = (models.get(resource.name) for resource in (RUNTIME, TIME_PER_EVENT))
    return [model if isinstance(model, ProductionModel) else None for model in found]


def _total(
    model: ProductionModel | None, jobs: NewJobs, factors: np.ndarray, coverage: float
) -> dict[str, float] | None:
    """Draw the total many times. Jobs of a group share its error, and new groups their labels'."""
    if model is None:
        return None
    steps, by_label = model.steps(jobs)
    amounts = factors * steps["level"] * steps["size_factor"] * steps["features"] * steps["node"]
    if np.isnan(amounts).any():
        return None
    labels = model.layout.of_new(jobs)[t.JOB_TYPE : model.layout.first_feature]
    kinds = pd.DataFrame(labels.T).groupby(list(range(len(labels)))).ngroup().to_numpy()
    firsts = np.unique(kinds, return_index=True)[1]
    steps, by_label, labels = steps[firsts], by_label[firsts].T, labels[:, firsts]
    sums = np.bincount(kinds, amounts)

    # The mean residual of a group's latest jobs shows how far jobs err together, for any cause.
    families, unknown = model.store.tables.families[steps["family"]], steps["family"] < 0
    spread = np.where(unknown, 1.0, families["variance_without_node"])
    common = np.where(unknown, 0.0, families["mean_residual_variance"])
    common = np.maximum(common, spread / (2 * MEAN_RESIDUAL_JOBS))
    chance = np.log1p(spread * np.bincount(kinds, amounts**2) / sums**2)
    # Planned events may be a guess, so they move the estimate but do not narrow the labels' part.
    own = np.maximum(steps["level_variance"] - by_label.sum(axis=0), 0) + common + chance
    rng, draws = np.random.default_rng(0), np.zeros(_DRAWS)
    # Sites and the mix of nodes move all groups alike.
    together = _errors(rng, 1) * math.sqrt(common.min(initial=1.0) / 2)
    for start in range(0, len(sums), _GROUPS_PER_BATCH):
        part = slice(start, start + _GROUPS_PER_BATCH)
        errors = together + _errors(rng, len(sums[part])) * np.sqrt(own[part, None])
        for k, i in np.argwhere(by_label[:, part] > 0).tolist():
            value = np.random.default_rng([k, *labels[[0, 1 + k], start + i].astype(np.int64)])
            errors[i] += _errors(value, 1)[0] * math.sqrt(by_label[k, start + i])
        draws += sums[part] @ np.exp(errors - (steps["skew"] + chance / 2)[part, None])
    low, high = np.quantile(draws, [(1 - coverage) / 2, (1 + coverage) / 2]).tolist()
    mean = float(sums.sum())
    return {"estimate": mean, "low": min(low, mean), "high": max(high, mean)}


def _errors(rng: np.random.Generator, n: int) -> np.ndarray:
    return rng.standard_t(_DEGREES, (n, _DRAWS))
