"""Replay a log: predict each job at its submission from what was known then, and score that."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from kernreg.common.errors import InputError, collected_warnings, warn
from kernreg.common.lazy import cached_property
from kernreg.common.optional import text_dtype
from kernreg.common.units import readable_duration
from kernreg.common.validation import check_choice, check_risk, check_whole
from kernreg.compute.requests.codes import (
    BASIS,
    ESTIMATE,
    NO_EVIDENCE,
    PLAN,
    REQUEST,
    SUPPORT,
)
from kernreg.jobs.arrays import JobArrays
from kernreg.jobs.evaluation.operation import operate
from kernreg.jobs.evaluation.queue import QueueReplay, Workload, simulate_queue
from kernreg.jobs.evaluation.scores import Scorer
from kernreg.jobs.evaluation.verdict import Verdict
from kernreg.jobs.fitted import FittedState, Setup
from kernreg.jobs.methods.choice import METHODS, PAPERS_METHODS, check_targets, choose, model_class
from kernreg.jobs.methods.protocol import BASES, ColumnRoles, TargetModel
from kernreg.jobs.requests.applying import planned
from kernreg.jobs.requests.own_past import at_submission
from kernreg.jobs.resources import LIMITED, RESOURCES, RUNTIME
from kernreg.jobs.store.job_store import JobStore
from kernreg.jobs.store.records import Records
from kernreg.jobs.table import as_job_table, has_values, is_synthetic, memory_is_virtual
from kernreg.jobs.values import read_amount

if TYPE_CHECKING:
    from kernreg.jobs.methods.productions.drift import Drift
    from kernreg.jobs.methods.productions.findings import Start

_RISKS = (0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2)
_FEW_RISKS = (0.01, 0.05, 0.1)  # where each is a long replay
_MAX_JOBS_ONE_BY_ONE = 10_000  # with feedback and no refresh, more take minutes


@dataclass(frozen=True)
class MethodReplay:
    """One method's predictions, in input order. `accumulated_error` follows `Replay.order`."""

    estimate: np.ndarray
    request: np.ndarray
    support: np.ndarray
    basis: np.ndarray  # positions in BASES
    weights: dict[str, float]  # of the features, at the end
    plan: np.ndarray  # the run time to plan a queue with
    search_history: tuple[float, ...] = ()  # always empty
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
    queue: QueueReplay | None = None

    @property
    def setup(self) -> Setup:
        """The arguments of the JobPredictor that was replayed."""
        return self._log.setup

    @property
    def refresh(self) -> float | None:
        """The seconds between updates of the model; None if it learnt from each job at once."""
        return self._log.refresh

    @property
    def feedback(self) -> bool:
        """Whether the requests became the jobs' limits."""
        return self._log.feedback

    @property
    def policy_in_words(self) -> str:
        """Which policy was scored, and how it was operated."""
        pace = f"every {readable_duration(self.refresh)}" if self.refresh else "as each job ends"
        limits = "requests become the limits" if self.feedback else "jobs run as in the log"
        return f"{self.setup.policy.describe()}; the model learns {pace}; {limits}"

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

    @cached_property
    def verdicts(self) -> dict[str, Verdict]:
        """For the target, and from a replay each for the other resources that users ask for."""
        log, (method, run) = self._log, next(iter(self.methods.items()))
        found = {self.target: log.verdict(method, run)}
        for other in LIMITED:
            told = log.records.has_values(other.limit) and log.records.evidence(other.name)[1].any()
            if told and other.name not in found:
                setup = log.setup._replace(risks={other.name: other.default_risk})
                with collected_warnings():  # they have been given
                    theirs = _Log.of(log.table, setup, log.roles, log.refresh, log.feedback)
                    found[other.name] = theirs.verdict(method, theirs.run(method, setup))
        return found

    def simulate_queue(self, processors: int | None = None) -> QueueReplay:
        """Backfill the log's jobs with the first method's limits, and with their rivals."""
        _check_queue(self.target)
        first = next(iter(self.methods.values()))
        ours = {"request": first.request, "plan": first.plan}
        workload = Workload.of(self.jobs, processors, self.refresh)
        return simulate_queue(workload, ours, self.setup.policy, self.setup.n_jobs)

    def risk_curve(self, risks: Sequence[float] | None = None) -> pd.DataFrame:
        """The first method's scores at each risk, from a replay each."""
        usual = _FEW_RISKS if self.refresh or self.feedback else _RISKS
        rows = []
        for risk in map(check_risk, usual if risks is None else risks):
            setup = self.setup._replace(risks={self.target: risk})
            rows.append({"risk": risk, **self._log.run(next(iter(self.methods)), setup).scores})
        return pd.DataFrame(rows)


def replay(
    jobs: Any,
    target: str | None = None,
    method: str | Sequence[str] = "auto",
    risk: float | None = None,
    *,
    features: Sequence[str] | None = None,
    groups: Sequence[str] | None = None,
    work_risk: float | None = None,
    policy: Any = None,
    refresh: Any = None,
    feedback: bool = False,
    queue: bool = False,
    processors: int | None = None,
    every: int | None = None,
    cap: bool | None = None,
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
        refresh: A duration, such as "1d": the model learns only at each multiple of it, so at
            midnight. By default it learns from each job as it ends.
        feedback: The requests become the limits, and a job that needs more is recorded as killed.
        queue, processors: With either, simulate backfilling as `Replay.queue`, and add `plan` to
            the predictions. By default the machine is as large as the log shows it to be.
        every: "mle", "linear" and "kernel" learn in blocks of this many jobs, as in the paper.
        cap: Never ask for more time than the job itself did. Default: as the policy says.
        node_columns: Let "mle", "linear" and "kernel" see hs06 and site, unknown at submission.
        drift: Let "mle", "linear" and "kernel" forget what came before a lasting shift.
        features, groups, work_risk, policy, search, random_state, n_jobs: As for JobPredictor.
    """
    table, queue = as_job_table(jobs), queue or processors is not None
    if target is None:
        target = RUNTIME.name if queue else _usual_target(table)
    target = check_targets([target])[0]
    if queue:
        _check_queue(target)
    risk = check_risk(RESOURCES[target].default_risk if risk is None else risk)
    setup = Setup.of(
        targets=target,
        work_risk=work_risk,
        cap=cap,
        policy=policy,
        features=features,
        groups=groups,
        random_state=random_state,
        n_jobs=n_jobs,
    )
    if setup.policy.lowers_only(RUNTIME) and cap is not None and not cap:
        raise InputError("the policy lowers only, so the cap cannot be off; set lower_only = false")
    block = 1 if every is None else check_whole(every, "every")
    setup = setup._replace(
        risks={target: risk}, every=block, node_columns=node_columns, drift=drift
    )
    chosen = [
        choose(
            table, check_choice(name, "method", METHODS), setup.features, setup.groups, node_columns
        )
        for name in ([method] if isinstance(method, str) else method or ["auto"])
    ]
    roles = {each.method: each for each in chosen}
    names = list(roles)
    if not roles.keys() & PAPERS_METHODS and (every is not None or node_columns or not drift):
        warn(
            f"the {names[0]} method learns from each job as it ends and uses no node columns; "
            "the options for blocks, node columns and drift apply to mle, linear and kernel"
        )
    log = _Log.of(table, setup, roles, _interval(refresh), bool(feedback))
    methods = {name: log.run(name, setup) for name in names}
    scores = methods[names[0]].scores
    result = Replay(target, risk, log.frame(methods), scores, methods, log.order, log.timed, log)
    if not queue:
        return result
    predictions = result.predictions.assign(plan=methods[names[0]].plan)
    return replace(result, predictions=predictions, queue=result.simulate_queue(processors))


def _check_queue(target: str) -> None:
    if not RESOURCES[target].grows_while_running:
        raise InputError(f"a queue is simulated with limits on run time, not on {target}")


def _interval(refresh: Any) -> float | None:
    if refresh is None:
        return None
    try:
        seconds = read_amount("runtime", refresh)
    except InputError:
        seconds = np.nan
    if not 1 <= seconds < np.inf:
        raise InputError(f"refresh must be a duration, such as 1d or 6h, not {refresh!r}")
    return seconds


def _usual_target(table: pd.DataFrame) -> str:
    for target in sorted(RESOURCES, key=lambda name: not RESOURCES[name].per_event):
        if has_values(table, target):
            return target
    raise InputError(
        "no job has a runtime, time_per_event or memory to predict; name the file's column for "
        "one of them, as in --column runtime=WallTime. With sacct, export Elapsed and MaxRSS"
    )


@dataclass(frozen=True)
class _Log:
    """A table made ready to be replayed by any method, at any risk."""

    table: pd.DataFrame
    target: str
    setup: Setup
    roles: dict[str, ColumnRoles]  # by method
    refresh: float | None
    feedback: bool
    records: Records  # by end time
    rows: np.ndarray  # each record's row in the table
    order: np.ndarray  # rows in the order of submission
    scorer: Scorer
    timed: bool

    @classmethod
    def of(
        cls,
        table: pd.DataFrame,
        setup: Setup,
        roles: dict[str, ColumnRoles],
        refresh: float | None,
        feedback: bool,
    ) -> Self:
        (target,) = setup.risks
        extra_columns = [name for each in roles.values() for name in each.extra_columns]
        store = JobStore.of(JobArrays.of_table(table, extra_columns))
        records = store.records
        if (records.evidence(target)[1] == NO_EVIDENCE).all():
            raise InputError(
                f"no finished job has a {target}, so none can be predicted; "
                "with sacct, export Elapsed and MaxRSS"
            )
        if (refresh or feedback) and not store.timed:
            raise InputError("refresh and feedback need the jobs' submit, start or end times")
        if feedback and not RESOURCES[target].limit:
            raise InputError(f"no limit is set on {target}; feedback is for runtime and memory")
        if feedback and not refresh and len(records) > _MAX_JOBS_ONE_BY_ONE:
            warn("feedback without a refresh updates the model for each job, which is slow; try 1d")
        assert records.source is not None
        rows, by_submit = records.source.rows, records.by_submit()
        scorer = Scorer(records, by_submit, target, refresh)
        operation = setup, roles, refresh, feedback
        return cls(table, target, *operation, records, rows, rows[by_submit], scorer, store.timed)

    def run(self, method: str, setup: Setup) -> MethodReplay:
        model: TargetModel | None
        found: dict[str, Any] = {}
        blank = FittedState(setup).using(roles := self.roles[method])
        if self.refresh or self.feedback:
            known, forecasts = operate(
                blank, self.records, self.target, self.refresh, self.feedback
            )
            model, records = known.models.get(self.target), known.store.records
        else:
            options = setup.options(self.target, roles, blank.capped)._replace(forecasts=True)
            unasked = {f"{self.target}_request": np.full(len(self.records), np.nan)}
            records = replace(self.records, columns=self.records.columns | unasked)
            model, forecasts = (
                model_class(method).empty(options).update(records, np.ones(len(records), bool))
            )
            if method in PAPERS_METHODS:
                from kernreg.jobs.methods.productions.findings import findings

                found = findings(model, forecasts, records)
            policy = blank.policies[self.target]
            policy.to_records(records, forecasts, at_submission(records, self.target))
        forecasts = forecasts.take(_inverse(self.rows), axis=0)
        run = MethodReplay(
            estimate=forecasts[:, ESTIMATE],
            request=forecasts[:, REQUEST],
            support=forecasts[:, SUPPORT],
            basis=forecasts[:, BASIS].astype(int),
            weights=model.weights(records) if model else {},
            plan=planned(setup.policy, *(forecasts[:, i] for i in (PLAN, ESTIMATE, REQUEST))),
            **found,
        )
        return self._scored(run)

    def verdict(self, method: str, run: MethodReplay) -> Verdict:
        options = self.setup.options(self.target, self.roles[method], False)
        risks = options.risk, options.work_risk
        return self.scorer.verdict(run.request[self.order], *risks, retried=method == "workflow")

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
            "job_id": table["job_id"]
            if has_values(table, "job_id")
            else numbered.astype(text_dtype()),
            "estimate": first.estimate,
            "request": first.request,
            "actual": self.scorer.actual[_inverse(self.order)],
            "scored": scored,
            "support": first.support,
            "basis": pd.array(BASES, dtype=text_dtype()).take(first.basis),
        }
        context = ("user", "submit", "cpus", "run")
        columns |= {name: table[name] for name in context if has_values(table, name)}
        if not np.isnan(limits := self.records.limits(self.target)).all():
            columns["limit"] = limits[_inverse(self.rows)]
        for name, run in methods.items() if len(methods) > 1 else ():
            columns |= {f"estimate_{name}": run.estimate, f"request_{name}": run.request}
        return pd.DataFrame(columns, copy=False)


def _inverse(order: np.ndarray) -> np.ndarray:
    inverse = np.empty_like(order)
    inverse[order] = np.arange(len(order))
    return inverse
