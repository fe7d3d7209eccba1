"""Which jobs a model is scored on, and which requests it is held to."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from kernreg.common.errors import InputError, collected_warnings
from kernreg.common.text import in_words
from kernreg.compute.requests.codes import ESTIMATE, REQUEST
from kernreg.jobs.arrays import JobArrays
from kernreg.jobs.fitted import FittedState
from kernreg.jobs.new_jobs import NewJobs
from kernreg.jobs.requests.kills import recent
from kernreg.jobs.schema import NODE_COLUMNS
from kernreg.jobs.store.job_store import JobStore
from kernreg.jobs.table import as_job_table, is_synthetic
from kernreg.jobs.upkeep.scorecard import OTHER, OURS, Answers, Scorecard


def scorecard(known: FittedState, jobs: Any = None, other: FittedState | None = None) -> Scorecard:
    """Finished jobs that neither model has learnt; with None, the latest that `known` has."""
    models = {OURS: known} if other is None else {OURS: known, OTHER: other}
    targets = [name for name in known.models if all(name in m.models for m in models.values())]
    if not targets:
        raise InputError(
            "the two models have learnt no target in common"
            if other is not None and other.models and known.models
            else "a model that has seen no finished job cannot be scored"
        )
    if jobs is None:
        card, learnt = _latest(known, other, targets)
    else:
        card, learnt = _new(models, as_job_table(jobs), targets)
    for by_model in card.answers.values():
        by_model[OURS].request[learnt] = np.nan
    card = replace(card, learnt=int(learnt.sum()))
    if not card.targets:
        raise InputError(_why_nothing(card, targets))
    return card


def _new(
    models: dict[str, FittedState], table: pd.DataFrame, targets: list[str]
) -> tuple[Scorecard, np.ndarray]:
    """All of these jobs, and for each whether it has been learnt."""
    if len(table) == 0:
        raise InputError("there are no jobs to score")
    jobs = JobArrays.of_table(table, [name for m in models.values() for name in m.extra_columns])
    store = JobStore.of(jobs)
    assert store.records.source is not None
    records, rows = store.records, store.records.source.rows
    answers: dict[str, dict[str, Answers]] = {target: {} for target in targets}
    learnt = np.zeros(len(rows), bool)
    for whose, model in models.items():
        for target, forecasts in _forecasts(model, jobs, targets).items():
            answers[target][whose] = Answers(forecasts[rows, ESTIMATE], forecasts[rows, REQUEST])
        # What ended after the model's clock is new for certain, and that is nearly all.
        old = records["end"] <= (model.store.clock if store.timed else np.finfo(float).max)
        learnt[old] |= _were_learnt(model.store, jobs.take(rows[old]))
    known = models[OURS]
    synthetic = known.store.synthetic or is_synthetic(table[:1])
    about = known.setup.risks, synthetic, known.store.virtual_memory, store.timed
    return Scorecard(lambda: table.iloc[rows], records, answers, *about), learnt


def _were_learnt(store: JobStore, jobs: JobArrays) -> np.ndarray:
    learnt = np.ones(len(jobs), bool)
    if len(jobs):
        with collected_warnings():  # they speak of learning, and these jobs have had theirs
            both = store.merged(jobs, np.nan, horizon=store.seen.horizon)[0].records
        if both.source is not None:
            # A record that corrects a finished job takes over its serial number.
            finished = store.records["serial"][store.records["end"] < np.inf]
            rows = both.source.rows[~np.isin(both["serial"], finished)]
            learnt[rows[rows >= 0]] = False
    return learnt


def _latest(
    known: FittedState, other: FittedState | None, targets: list[str]
) -> tuple[Scorecard, np.ndarray]:
    """The same for the latest records, of which `other` may have learnt some."""
    records = known.store.records.in_order()
    rows = recent(records)
    answers = {
        target: {OURS: Answers(records[f"{target}_estimate"][rows], known.given(target)[0][rows])}
        for target in targets
    }
    records, learnt = records.take(rows), np.zeros(len(rows), bool)
    if other is not None:
        jobs = JobArrays.of_table(records.frame(), other.extra_columns)
        for target, forecasts in _forecasts(other, jobs, targets).items():
            answers[target][OTHER] = Answers(forecasts[:, ESTIMATE], forecasts[:, REQUEST])
        learnt = other.store.in_order().seen.has(records["key"])
        learnt |= records["end"] <= other.store.seen.horizon
    about = known.setup.risks, known.store.synthetic, known.store.virtual_memory, known.store.timed
    return Scorecard(records.frame, records, answers, *about, latest=True), learnt


def _forecasts(model: FittedState, jobs: JobArrays, targets: list[str]) -> dict[str, np.ndarray]:
    """As at submission, when no job knows its site or node unless the user said so."""
    hidden = set(NODE_COLUMNS).difference(model.setup.features or (), model.setup.groups or ())
    numbers = {name: column for name, column in jobs.numbers.items() if name not in hidden}
    labels = {name: column for name, column in jobs.labels.items() if name not in hidden}
    new = NewJobs(replace(jobs, numbers=numbers, labels=labels), model.store, np.nan)
    return {target: model.forecast_table(new, target) for target in targets}


def _why_nothing(card: Scorecard, targets: list[str]) -> str:
    if card.learnt and card.latest:
        return "the other model has learnt this one's latest jobs too: give jobs that ended since"
    if card.learnt:
        return (
            f"{card.learnt:,} of these jobs were learnt already, and no other has a result: give "
            "jobs that ended since, or none to score the model's own latest"
        )
    if card.latest:
        return "none of the model's latest jobs was submitted after another had ended"
    return (
        f"no finished job has a result to score; the model predicts {in_words(targets)}. With "
        "sacct, export Elapsed and MaxRSS"
    )
