"""Replay a log: predict each job at its submission from what was known then, and score that."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from kernreg.common.errors import InputError, warn
from kernreg.common.validation import check_choice, check_risk, check_seed
from kernreg.compute.requests.calibration import CALIBRATION_SIZE
from kernreg.compute.requests.codes import BASIS, ESTIMATE, NO_EVIDENCE, REQUEST, SUPPORT
from kernreg.jobs.evaluation.scores import Scorer
from kernreg.jobs.methods.choice import (
    DEFAULT_MEMORY_RISK,
    DEFAULT_RISK,
    METHODS,
    check_targets,
    choose_method,
)
from kernreg.jobs.methods.history.model import HistoryModel
from kernreg.jobs.methods.protocol import BASES, Options
from kernreg.jobs.records import Records
from kernreg.jobs.schema import LIMITS
from kernreg.jobs.store import JobStore
from kernreg.jobs.table import as_job_table, has_values, is_synthetic, memory_is_virtual

if TYPE_CHECKING:
    from kernreg.jobs.methods.productions.drift import Drift
    from kernreg.jobs.methods.productions.learning_loop import Start

_EVERY = 100
_RISKS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)


@dataclass(frozen=True)
class MethodReplay:
    """One method's predictions, in input order. `accumulated_error` follows `Replay.order`."""

    estimate: np.ndarray
    request: np.ndarray
    support: np.ndarray
    basis: np.ndarray  # positions in BASES
    weights: dict[str, float]  # of the features, at the end
    search_history: tuple[float, ...] = ()  # the last search's best score by generation
    drift: "Sequence[Drift]" = ()
    similar: "Sequence[Start]" = ()
    scores: dict[str, float] = field(default_factory=dict)
    accumulated_error: np.ndarray = field(default_factory=lambda: np.empty(0))


@dataclass(frozen=True)
class Replay:
    """What `replay` found. `predictions` and `scores` are those of the first method."""

    target: str
    risk: float
    predictions: pd.DataFrame
    scores: dict[str, float]
    methods: dict[str, MethodReplay]
    order: np.ndarray  # input positions, in the order of submission
    timed: bool  # False if the table has no times, and was replayed in file order
    _log: "_Log" = field(repr=False)

    @property
    def jobs(self) -> pd.DataFrame:
        """The job table that was replayed, in input order."""
        return self._log.table

    @property
    def synthetic(self) -> bool:
        """Whether any job came from `synthetic_jobs`."""
        return is_synthetic(self.jobs)

    @property
    def virtual_memory(self) -> bool:
        """Whether the log's memory is address space, which overstates resident memory."""
        return memory_is_virtual(self.jobs)

    def risk_curve(self, risks: Sequence[float] = _RISKS) -> pd.DataFrame:
        """The first method's scores at each risk: a replay each, with the unsearched weights."""
        risks = [check_risk(risk, "risk") for risk in risks]
        runs = self._log.run(next(iter(self.methods)), risks, search=False)
        return pd.DataFrame(
            [{"risk": risk, **run.scores} for risk, run in zip(risks, runs, strict=True)]
        )


def replay(
    jobs: Any,
    target: str | None = None,
    method: str | Sequence[str] = "auto",
    risk: float | None = None,
    *,
    every: int | None = None,
    cap: bool = True,
    node_columns: bool = False,
    drift: bool = True,
    search: bool = True,
    random_state: int | None = 0,
    n_jobs: int | None = None,
) -> Replay:
    """Predict every job of a table as a JobPredictor would have, and score all but the first 20%.

    Args:
        target: Default: the first of "time_per_event", "runtime" and "memory" that the jobs have.
        method: One of JobPredictor's, or several to compare.
        risk: The share of jobs that may exceed their request: 0.05, or 0.01 for memory.
        every: Methods other than "history" learn after this many jobs (100).
        cap: Never ask for more time than the job's own `requested_time`.
        node_columns: Let "linear" and "kernel" use hs06, which is unknown at submission.
        drift: Let methods other than "history" forget what came before a lasting shift.
        search, random_state, n_jobs: As for JobPredictor.
    """
    table = as_job_table(jobs)
    target = _usual_target(table) if target is None else check_targets([target])[0]
    default_risk = DEFAULT_MEMORY_RISK if target == "memory" else DEFAULT_RISK
    risk = check_risk(default_risk if risk is None else risk, "risk")
    asked = [
        check_choice(name, "method", METHODS)
        for name in ([method] if isinstance(method, str) else method)
    ]
    names = [choose_method(table) if name == "auto" else name for name in asked or ["auto"]]
    if {*names} == {"history"} and (every is not None or node_columns or not drift):
        warn(
            "the history method learns from each job as it ends and uses no node columns; "
            "the options for blocks, node columns and drift apply to mle, linear and kernel"
        )
    cap = cap and target == "runtime"
    options = Options(target, risk, cap, search, check_seed(random_state), n_jobs)
    loop = {"every": _EVERY if every is None else every, "node_columns": node_columns}
    log = _Log.of(table, options, loop | {"drift": drift})
    methods = {name: log.run(name, [risk], search)[0] for name in dict.fromkeys(names)}
    scores = methods[names[0]].scores
    return Replay(target, risk, log.frame(methods), scores, methods, log.order, log.timed, log)


def _usual_target(table: pd.DataFrame) -> str:
    for target in ("time_per_event", "runtime", "memory"):
        if has_values(table, target):
            return target
    raise InputError(
        "no job has a runtime, time_per_event or memory to predict; name the file's column for "
        "one of them, as in --column runtime=WallTime"
    )


@dataclass(frozen=True)
class _Log:
    """A table made ready to be replayed by any method, at any risk."""

    table: pd.DataFrame
    options: Options
    loop: dict[str, Any]
    records: Records  # by end time
    rows: np.ndarray  # each record's row in the table
    by_submit: np.ndarray  # records, with ties in the table's order
    order: np.ndarray
    scorer: Scorer
    timed: bool

    @classmethod
    def of(cls, table: pd.DataFrame, options: Options, loop: dict[str, Any]) -> Self:
        history, (rows, _) = JobStore.of(table)
        records = history.records
        if (records.evidence(options.target)[1] == NO_EVIDENCE).all():
            raise InputError(f"no finished job has a {options.target}, so none can be predicted")
        by_row = _inverse(rows)
        by_submit = by_row[np.argsort(records["submit"][by_row], kind="stable")]
        scorer = Scorer(records, by_submit, options.target)
        order = rows[by_submit]
        return cls(table, options, loop, records, rows, by_submit, order, scorer, history.timed)

    def run(self, method: str, risks: Sequence[float], search: bool) -> list[MethodReplay]:
        options = [self.options._replace(risk=risk, search=search) for risk in risks]
        if method == "history":
            return [self._scored(self._by_history(each)) for each in options]
        return [self._scored(run) for run in self._by_learner(method, options)]

    def _by_history(self, options: Options) -> MethodReplay:
        count = len(self.records)
        unasked = {f"{options.target}_request": np.full(count, np.nan)}
        records = replace(self.records, columns=self.records.columns | unasked)
        model, forecasts = HistoryModel.empty(options).update(records, np.ones(count, bool))
        forecasts = forecasts.take(_inverse(self.rows), axis=0)
        return MethodReplay(
            estimate=forecasts[:, ESTIMATE],
            request=forecasts[:, REQUEST],
            support=forecasts[:, SUPPORT],
            basis=forecasts[:, BASIS].astype(int),
            weights=model.weights(records),
            search_history=model.search_history,
        )

    def _by_learner(self, method: str, options: Sequence[Options]) -> list[MethodReplay]:
        from kernreg.jobs.methods.productions.learning_loop import learning_loop
        from kernreg.jobs.methods.productions.model import calibrated, with_own_limits

        target, levels = self.options.target, [1 - each.risk for each in options]
        result = learning_loop(
            self.table,
            target,
            method,
            q=levels[0],
            more_q=levels[1:],
            random_state=self.options.random_state,
            **self.loop,
        )
        records, back = self.records.take(self.by_submit), _inverse(self.order)
        # Calibration, too, knows only what had ended when a job's block began.
        every = min(self.loop["every"], len(records))
        began = records["submit"][np.arange(len(records)) // every * every]
        ended_before = np.append(np.searchsorted(self.records["end"], began, side="right"), 0)
        runs = []
        for each, level in zip(options, levels, strict=True):
            estimates = result.estimate[self.order]
            quantiles = result.more_quantiles.get(level, result.quantile)[self.order]
            by_end, state = _inverse(self.by_submit), np.zeros(CALIBRATION_SIZE)
            requests = calibrated(records, estimates, quantiles, by_end, ended_before, state, each)
            estimates, requests = with_own_limits(estimates, requests, records.limits(target))
            runs.append(
                MethodReplay(
                    estimates[back],
                    requests[back],
                    result.support,
                    result.basis,
                    result.weights,
                    drift=result.drift,
                    similar=result.similar,
                )
            )
        return runs

    def _scored(self, run: MethodReplay) -> MethodReplay:
        estimates, requests = run.estimate[self.order], run.request[self.order]
        squares = (estimates - self.scorer.actual) ** 2
        known = ~np.isnan(squares)
        counts = np.cumsum(known)
        totals = np.cumsum(np.where(known, squares, 0))
        accumulated = np.sqrt(totals / np.where(counts > 0, counts, np.nan))
        scores = self.scorer.scores(estimates, requests)
        return replace(run, scores=scores, accumulated_error=accumulated)

    def frame(self, methods: dict[str, MethodReplay]) -> pd.DataFrame:
        table, first = self.table, next(iter(methods.values()))
        scored = np.zeros(len(table), bool)
        scored[self.order[self.scorer.scored]] = True
        numbered = pd.RangeIndex(1, len(table) + 1)
        columns = {
            "job_id": table["job_id"] if has_values(table, "job_id") else numbered.astype("str"),
            "estimate": first.estimate,
            "request": first.request,
            "actual": self.scorer.actual[_inverse(self.order)],
            "scored": scored,
            "support": first.support,
            "basis": pd.array(BASES, dtype="str").take(first.basis),
        }
        context = {name: name for name in ("user", "submit", "cpus", "run")}
        context["limit"] = LIMITS.get(self.options.target, "")
        columns |= {name: table[own] for name, own in context.items() if has_values(table, own)}
        for name, run in methods.items() if len(methods) > 1 else ():
            columns |= {f"estimate_{name}": run.estimate, f"request_{name}": run.request}
        return pd.DataFrame(columns, copy=False)


def _inverse(order: np.ndarray) -> np.ndarray:
    inverse = np.empty_like(order)
    inverse[order] = np.arange(len(order))
    return inverse
