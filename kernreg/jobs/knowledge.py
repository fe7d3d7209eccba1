"""All that a predictor has learnt, on arrays. A replay drives the same object through time."""

import math
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from kernreg.common import progress
from kernreg.common.lazy import cached_property
from kernreg.common.model_file import State
from kernreg.common.validation import check_choice
from kernreg.compute.requests.codes import ESTIMATE, NO_EVIDENCE, PLAN, REQUEST
from kernreg.compute.requests.policy import KEPT
from kernreg.compute.threads import one_thread, run_chunks, usable_cores
from kernreg.jobs.arrays import JobArrays
from kernreg.jobs.methods.choice import METHODS, model_class
from kernreg.jobs.methods.protocol import Options, TargetModel
from kernreg.jobs.new_jobs import NewJobs
from kernreg.jobs.requests.applying import AppliedPolicy
from kernreg.jobs.requests.own_past import OwnPast, family_of
from kernreg.jobs.requests.policy import Policy
from kernreg.jobs.schema import TARGETS
from kernreg.jobs.store.job_store import JobStore, Observed
from kernreg.jobs.store.records import Records

_MIN_JOBS_FOR_THREADS = 5000


class Setup(NamedTuple):
    """The arguments of a predictor or of a replay, checked."""

    targets: tuple[str, ...] | None
    risk: float
    memory_risk: float
    work_risk: float | None = None
    cap: bool = False
    policy: Policy | None = None
    features: tuple[str, ...] | None = None
    groups: tuple[str, ...] | None = None
    search: bool = True
    random_state: int | None = 0
    n_jobs: int | None = None
    every: int = 1
    node_columns: bool = False
    drift: bool = True

    @property
    def capped(self) -> bool:
        """Whether no time request exceeds the job's own."""
        return self.cap or (self.policy is not None and self.policy.lower_only)

    def describe_policy(self) -> str:
        """In words."""
        if self.policy is None:
            return "lower the time only, and set memory freely" if self.cap else "lower or raise"
        capped = self.cap and not self.policy.lower_only
        return self.policy.describe() + ("; never more time than the job's own" if capped else "")

    def options(self, target: str, method: str, capped: bool) -> Options:
        work_risk = self.risk if self.work_risk is None else self.work_risk
        return Options(
            target=target,
            risk=self.memory_risk if target == "memory" else self.risk,
            work_risk=1.0 if target == "memory" else work_risk,
            cap=capped and target == "runtime",
            method=method,
            features=self.features,
            groups=self.groups,
            search=self.search,
            random_state=self.random_state,
            n_jobs=self.n_jobs,
            every=self.every,
            node_columns=self.node_columns,
            drift=self.drift,
        )


@dataclass(frozen=True)
class Knowledge:
    """Replaced as a whole, so `predict` needs no lock and a failed `observe` changes nothing.

    Attributes:
        method: None until a job has been observed.
        capped: Whether the model of run time has learnt under a cap.
        further: The columns beyond the schema that the models use.
        applied: For each target, the latest submission whose limit was set by us.
    """

    setup: Setup
    store: JobStore = field(default_factory=JobStore)
    method: str | None = None
    capped: bool = False
    further: tuple[str, ...] = ()
    models: dict[str, TargetModel] = field(default_factory=dict)
    pasts: dict[str, OwnPast] = field(default_factory=dict)
    applied: dict[str, float] = field(default_factory=dict)
    policies: dict[str, AppliedPolicy] = field(default_factory=dict)

    @classmethod
    def of(cls, setup: Setup, **known: Any) -> Self:
        method = known.get("method")
        policies = {name: AppliedPolicy(setup.policy, name, setup.cap, method) for name in TARGETS}
        return cls(setup, policies=policies, **known)

    def using(self, method: str, further: Iterable[str]) -> Self:
        """Ready for the first jobs."""
        chosen = self.of(self.setup, method=method, capped=self.setup.capped, further=(*further,))
        return replace(chosen, store=self.store)

    @cached_property
    def leading(self) -> str | None:
        """The target whose support and basis stand for all."""
        return (
            "time_per_event" if "time_per_event" in self.models else next(iter(self.models), None)
        )

    def learn(
        self, jobs: JobArrays, now: float = math.nan, horizon: float | None = None
    ) -> tuple[Self, Observed]:
        """With the news in `jobs`, as far as they were known at `now` (seconds; NaN is all)."""
        horizon = self.store.seen.horizon if horizon is None else horizon
        alone = len(jobs) == 1 and self._can_append(jobs)
        store, observed = self.store.merged(
            jobs, now, horizon=horizon, append=alone, n_jobs=self.setup.n_jobs
        )
        records = store.records
        if records.source is None:
            return replace(self, store=store)._on(store, self.models, self.store.records), observed
        arrived = slice(-1, None) if records.appended else records.source.rows >= 0
        applied = {
            name: policy.note_deployed(records, arrived, self.applied.get(name, -math.inf))
            for name, policy in self.policies.items()
        }
        if isinstance(arrived, slice):
            models = {name: model.append(records) for name, model in self.models.items()}
            pasts = {name: past.with_last(records) for name, past in self.pasts.items()}
            known = replace(
                self, store=store.settled(), models=models, pasts=pasts, applied=applied
            )
            return known, observed
        models = self._updated(records, arrived)
        settled = store.settled()
        in_place = settled.records.columns is records.columns
        known = replace(self, applied=applied, pasts={})
        return known._on(settled, models, settled.records if in_place else records), observed

    def forecast_job(
        self, job: NewJobs, target: str, risk: float | None = None
    ) -> tuple[list[float], int]:
        """One job's forecast after the policy, and the rules that shaped it."""
        model = self.models[target]
        row = model.predict(job, risk)[0].tolist()
        past = self.pasts[target].get(family_of(job.fields))
        row[REQUEST], rules = self.policies[target].to_job(job, row, past)
        if rules & KEPT:
            row[PLAN] = row[REQUEST]
        if row[REQUEST] < row[ESTIMATE]:
            row[ESTIMATE] = row[REQUEST]
        return row, rules

    def forecast_table(self, jobs: NewJobs, target: str, risk: float | None = None) -> np.ndarray:
        """The same for a table: an array of shape (jobs, FORECAST_COLUMNS)."""
        model = self.models[target]
        forecasts = model.predict(jobs, risk)
        pasts = self.pasts[target].get_all(family_of(jobs.fields))
        self.policies[target].to_table(jobs, forecasts, pasts)
        return forecasts

    def _can_append(self, jobs: JobArrays) -> bool:
        """A job that may be the first to tell of a target takes the long way."""
        wanted = set(self.setup.targets or TARGETS) - self.models.keys()
        return bool(self.models) and not wanted & jobs.numbers.keys()

    def _updated(self, records: Records, arrived: np.ndarray) -> dict[str, TargetModel]:
        assert self.method is not None
        old = {
            name: self.models.get(name)
            or model_class(self.method).empty(self.setup.options(name, self.method, self.capped))
            for name in self.setup.targets or TARGETS
            if name in self.models or (records.evidence(name)[1] != NO_EVIDENCE).any()
        }
        cores = usable_cores(self.setup.n_jobs) if arrived.sum() >= _MIN_JOBS_FOR_THREADS else 1
        cores = 1 if self.method == "kernel" else cores  # its regressors share out the cores evenly
        updates = _side_by_side([partial(m.update, records, arrived) for m in old.values()], cores)
        return {name: model for name, (model, _) in zip(old, updates, strict=True)}

    def _on(self, store: JobStore, models: dict[str, TargetModel], indexed: Records) -> Self:
        """On this store, given the records that the models have indexed."""
        records = store.records
        if records is not indexed:
            models = {name: model.reindexed(records) for name, model in models.items()}
        elif self.pasts:
            return self
        pasts = {name: OwnPast.of(records, name) for name in models}
        return replace(self, store=store, models=models, pasts=pasts)

    def to_state(self) -> State:
        return {
            "method": self.method,
            "history": self.store.to_state(),
            "models": {target: model.to_state() for target, model in self.models.items()},
            "capped": self.capped,
            "further": list(self.further),
            "applied": dict(self.applied),
        }

    @classmethod
    def from_state(cls, state: State, setup: Setup) -> Self:
        store, method = JobStore.from_state(state["history"]), state["method"]
        if method is not None or state["models"]:
            check_choice(method, "the method", METHODS[1:])
        capped = bool(state["capped"])
        models = {
            name: model_class(method).from_state(
                stored, setup.options(name, method, capped), store.records
            )
            for name in TARGETS
            if (stored := state["models"].get(name))
        }
        known = cls.of(
            setup,
            method=method,
            capped=capped,
            further=tuple(map(str, state["further"])),
            applied={name: float(time) for name, time in state["applied"].items()},
        )
        return known._on(store, models, store.records)


def _side_by_side(tasks: list[Any], cores: int) -> list[Any]:
    """The targets on a thread each, where that leaves no core idle; the first shows progress."""
    if cores == 1 or len(tasks) < cores:
        return [task() for task in tasks]

    def confined(task: Callable[[], Any]) -> Any:
        with one_thread(), nullcontext() if task is tasks[0] else progress.listening(None):
            return task()

    contexts = [(copy_context(), task) for task in tasks]
    return run_chunks(lambda pair: pair[0].run(confined, pair[1]), contexts, cores)
