"""The LHCb paper's supervised learning on a job table: predict the next k jobs, update, repeat."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kernreg.common import progress
from kernreg.common.errors import InputError
from kernreg.common.units import ceil_div
from kernreg.common.validation import check_whole
from kernreg.jobs.methods.productions.drift import Alarm, Drift, best_split, job_labels
from kernreg.jobs.methods.productions.hierarchy import Rows, successes
from kernreg.jobs.methods.productions.learner import Learner
from kernreg.jobs.table import as_job_table
from kernreg.jobs.timeline import end_times, submit_order, submit_times

_MAX_STARTS = 1000


class Start(NamedTuple):
    """The first job of a production (or user), and the finished jobs that it was predicted from."""

    group: str
    job_id: str | None
    similar: str | None
    support: float


@dataclass(frozen=True)
class LoopResult:
    """Arrays have shape (n_jobs,), in input order."""

    estimate: np.ndarray
    quantile: np.ndarray
    more_quantiles: dict[float, np.ndarray]
    support: np.ndarray
    basis: np.ndarray
    drift: list[Drift]
    similar: list[Start]
    weights: dict[str, float]


def learning_loop(
    jobs: pd.DataFrame,
    target: str,
    method: str = "linear",
    *,
    every: int = 100,
    q: float = 0.95,
    more_q: Sequence[float] = (),
    **options: Any,
) -> LoopResult:
    """Predict jobs in blocks of `every`, each from the results known when it began.

    Blocks follow the order of submission, and learn from the jobs that had ended when their first
    job was submitted. Without times they follow the file, and learn from all earlier blocks.
    `options` are those of `Learner`.
    """
    check_whole(every, "every")
    qs, jobs = np.array([q, *more_q]), as_job_table(jobs)
    learner = Learner(target, method, **options)
    actual = successes(jobs, target)
    if np.isnan(actual).all():
        raise InputError(f"no job that succeeded has a {target}, so there is nothing to learn from")

    # From here on, a position is a place in the order of prediction.
    order = submit_order(jobs)
    rows, y, n = learner.prepare(jobs).take(order), actual[order], len(order)
    taught, known = _results_by_block(jobs, order, y, min(every, n))
    levels, lines = np.empty(n, np.int64), np.empty((2 + len(qs), n))
    alarms: list[tuple[Alarm, int]] = []  # each with the first position predicted after it
    for start, results in zip(range(0, n, every), known.tolist(), strict=True):
        block, lesson = slice(start, start + every), taught[learner.jobs_seen : results]
        with progress.listening(None):
            if len(lesson):
                alarms += [(a, start) for a in learner.update(rows.take(lesson), y[lesson])]
            levels[block], lines[:, block] = learner.forecast(rows.take(block), qs)
        progress.report(f"learning ({method})", min(start + every, n), n)

    events = []
    for alarm, noticed in alarms:
        alarm = _locate(alarm, rows, taught, y, lines[0])._replace(noticed=noticed)
        labels = job_labels(jobs, order[[alarm.began, noticed]])
        events.append(alarm.as_drift(learner.hierarchy.describe(alarm.key), *labels))
    back = np.argsort(order)
    return LoopResult(
        estimate=lines[0, back],
        quantile=lines[2, back],
        more_quantiles={level: lines[3 + i, back] for i, level in enumerate(more_q)},
        support=lines[1, back],
        basis=learner.bases(rows, levels)[back],
        drift=events,
        similar=_starts(learner, jobs, order, rows, levels, lines[1]),
        weights=learner.weights(),
    )


def _results_by_block(
    jobs: pd.DataFrame, order: np.ndarray, y: np.ndarray, every: int
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of results in order of arrival, and how many each block knows."""
    first_block = np.arange(len(order)) // every + 1
    submitted = submit_times(jobs)
    if submitted is not None:
        ended = end_times(jobs, submitted)[order]
        first_block = np.maximum(first_block, np.searchsorted(submitted[order][::every], ended))
    teachers = np.flatnonzero(~np.isnan(y))
    teachers = teachers[np.argsort(first_block[teachers], kind="stable")]
    blocks = np.arange(ceil_div(len(order), every))
    return teachers, np.searchsorted(first_block[teachers], blocks, side="right")


def _locate(
    alarm: Alarm, rows: Rows, taught: np.ndarray, y: np.ndarray, estimates: np.ndarray
) -> Alarm:
    """Jobs end out of order, which blurs a shift; in order of submission its first job is sharp."""
    since = alarm.noticed - alarm.began
    recent = taught[max(alarm.began - 3 * since, 0) : alarm.noticed + 1]
    kinds = np.unique(rows.kinds[recent])
    in_group = [kind for kind in kinds if rows.keys[kind][alarm.key[0]] == alarm.key]
    recent = np.sort(recent[np.isin(rows.kinds[recent], in_group)])
    errors = y[recent] - estimates[recent]
    if np.isnan(errors).any():
        errors = y[recent] - alarm.before
    shifted = np.isin(recent, taught[alarm.began : alarm.noticed + 1])
    split = best_split(errors, rising=errors[shifted].mean() > 0)
    after = float(y[recent[split:]].mean())
    return alarm._replace(began=int(recent[split]), jobs=len(recent) - split, after=after)


def _starts(
    learner: Learner,
    jobs: pd.DataFrame,
    order: np.ndarray,
    rows: Rows,
    levels: np.ndarray,
    support: np.ndarray,
) -> list[Start]:
    hierarchy = learner.hierarchy
    level = max(i for i, names in enumerate(hierarchy.levels) if hierarchy.owner in names)
    firsts: dict[str, int] = {}
    for position in np.sort(np.unique(rows.kinds, return_index=True)[1]).tolist():
        # A table that names no production still starts a new one with each job type and version.
        key = next(key for key in rows.keys[rows.kinds[position]][level:] if key is not None)
        firsts.setdefault(hierarchy.describe(key), position)
        if len(firsts) == _MAX_STARTS:
            break
    labels = job_labels(jobs, order[list(firsts.values())])
    starts = []
    for (group, at), label in zip(firsts.items(), labels, strict=True):
        used = rows.keys[rows.kinds[at]][levels[at]] if levels[at] >= 0 else None
        similar = hierarchy.describe(used) if used else None
        starts.append(Start(group, label.job_id, similar, float(support[at])))
    return starts
