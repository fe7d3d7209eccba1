"""All that a predictor has learnt, on arrays. A replay drives the same object through time."""

import math
from collections.abc import Callable, Collection, Mapping
from contextlib import nullcontext
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from kernreg.common import progress
from kernreg.common.lazy import cached_property
from kernreg.common.model_file import State
from kernreg.common.validation import check_choice, check_risk, check_seed
from kernreg.compute.requests.codes import (
    BASIS,
    ESTIMATE,
    FORECAST_COLUMNS,
    NO_EVIDENCE,
    OWN_BASIS,
    REQUEST,
)
from kernreg.compute.threads import check_n_jobs, one_thread, run_chunks, usable_cores
from kernreg.jobs.arrays import JobArrays, check_inputs
from kernreg.jobs.methods.choice import METHODS, check_targets, check_work_risk, model_class
from kernreg.jobs.methods.protocol import ColumnRoles, Options, TargetModel
from kernreg.jobs.methods.relearning import learnt_again
from kernreg.jobs.new_jobs import NewJobs
from kernreg.jobs.requests.applying import AppliedPolicy, applied_policies
from kernreg.jobs.requests.own_past import OwnPast, at_submission, family_of
from kernreg.jobs.requests.policy import Policy, as_policy, in_force
from kernreg.jobs.resources import RESOURCES, RUNTIME
from kernreg.jobs.store.job_store import JobStore, Observed
from kernreg.jobs.store.records import Records

# What follows from the records is stored under `derived`, so that loading needs no machine code.
# Raise this when it would come out otherwise; older files then have theirs worked out anew.
DERIVED_VERSION = 2
_MIN_JOBS_FOR_THREADS = 5000
_ROLES = ColumnRoles._fields[1:]
CHECKS: dict[str, Callable[[Any], Any]] = {
    "targets": lambda targets: None if targets is None else check_targets(targets),
    "risk": check_risk,
    "memory_risk": lambda risk: check_risk(risk, "memory_risk"),
    "cap": bool,
    "search": bool,
    "random_state": check_seed,
    "features": lambda names: check_inputs(names, "features"),
    "groups": lambda names: check_inputs(names, "groups"),
    "work_risk": check_work_risk,
    "policy": as_policy,
    "n_jobs": check_n_jobs,
}


class Setup(NamedTuple):
    """The arguments of a predictor or of a replay, with a risk for each target to be learnt."""

    risks: Mapping[str, float]
    policy: Policy
    targets: tuple[str, ...] | None = None
    work_risk: float | None = None
    features: tuple[str, ...] | None = None
    groups: tuple[str, ...] | None = None
    random_state: int | None = 0
    n_jobs: int | None = None
    every: int = 1
    node_columns: bool = False
    drift: bool = True

    @classmethod
    def of(cls, **arguments: Any) -> Self:
        """From those of `JobPredictor`, which are checked."""
        given = {name: CHECKS[name](value) for name, value in arguments.items()}
        resources = (RESOURCES[name] for name in given["targets"] or RESOURCES)
        risks = {r.name: given.get(r.risk_argument, r.default_risk) for r in resources}
        given["policy"] = in_force(given["policy"], given["cap"])
        return cls(risks, **{name: given[name] for name in given.keys() & cls._fields})

    def options(self, target: str, roles: ColumnRoles, capped: bool) -> Options:
        resource, risk = RESOURCES[target], self.risks[target]
        work_risk = 1.0 if resource.per_node else self.work_risk or risk
        shared = {name: value for name, value in self._asdict().items() if name in Options._fields}
        # History weighs the rerun that a lower limit may cost, and leaves any raise to the policy.
        cap = resource.grows_while_running and (capped or roles.method == "history")
        options = Options(target, risk, cap, **shared)
        return options._replace(work_risk=work_risk, roles=roles)


@dataclass(frozen=True)
class FittedState:
    """Replaced as a whole, so `predict` needs no lock and a failed `observe` changes nothing.

    Attributes:
        roles: None until a job has been observed.
        capped: Whether the model of run time has learnt under a cap.
        applied: For each target, the latest submission whose limit was set by us.
    """

    setup: Setup
    store: JobStore = field(default_factory=JobStore)
    roles: ColumnRoles | None = None
    capped: bool = False
    models: dict[str, TargetModel] = field(default_factory=dict)
    pasts: dict[str, OwnPast] = field(default_factory=dict)
    applied: dict[str, float] = field(default_factory=dict)

    def using(self, roles: ColumnRoles) -> Self:
        """Ready for the first jobs."""
        return type(self)(self.setup, self.store, roles, self.setup.policy.lowers_only(RUNTIME))

    @property
    def method(self) -> str | None:
        return self.roles.method if self.roles else None

    @property
    def extra_columns(self) -> tuple[str, ...]:
        return self.roles.extra_columns if self.roles else ()

    @cached_property
    def policies(self) -> dict[str, AppliedPolicy]:
        return applied_policies(self.setup.policy, self.roles)

    @cached_property
    def leading(self) -> str | None:
        """The target whose support and basis stand for all: a rate, or else the first."""
        return max(self.models, key=lambda name: RESOURCES[name].per_event, default=None)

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
        models = self._updated(records, records.source.news, records.source.stale)
        settled = store.settled()
        in_place = settled.records.columns is records.columns
        known = replace(self, applied=applied, pasts={})
        return known._on(settled, models, settled.records if in_place else records), observed

    def new_jobs(self, table: Any, now: float = math.nan) -> NewJobs:
        """A job table in the terms of the records."""
        return NewJobs(JobArrays.of_table(table, self.extra_columns), self.store, now)

    def without(self, unwanted: np.ndarray) -> Self:
        """Learnt again from the records `in_order`, but for those that a mask marks."""
        store = self.store.without(unwanted)
        if len(records := store.records) == 0:
            return type(self)(self.setup, store)
        models = self._updated(records, lambda _: np.ones(len(records), bool), [*self.models])
        return replace(self, pasts={})._on(store, models, records)

    def forecast_job(
        self, job: NewJobs, target: str, risk: float | None = None
    ) -> tuple[list[float], int]:
        """One job's forecast after the policy, and the rules that shaped it."""
        row = self.models[target].predict(job, risk)[0]
        rules = self.policies[target].to_job(
            job, row, self.pasts[target].get(family_of(job.fields))
        )
        return row.tolist(), rules

    def forecast_table(self, jobs: NewJobs, target: str, risk: float | None = None) -> np.ndarray:
        """The same for a table: an array of shape (jobs, FORECAST_COLUMNS)."""
        model = self.models[target]
        forecasts = model.predict(jobs, risk)
        pasts = self.pasts[target].get_all(family_of(jobs.fields))
        self.policies[target].to_table(jobs, forecasts, pasts)
        return forecasts

    def given(self, target: str) -> tuple[np.ndarray, np.ndarray]:
        """Each record's request at its submission after the policy, `in_order`; and whether that
        became its limit, as `asked_*` tells or as it seems to have been pasted."""
        records, policy = self.store.records.in_order(), self.policies[target]
        forecasts = np.full((len(records), FORECAST_COLUMNS), np.nan)
        forecasts[:, REQUEST] = records[f"{target}_request"]
        forecasts[:, ESTIMATE] = records[f"{target}_estimate"]
        forecasts[:, BASIS] = OWN_BASIS * (forecasts[:, REQUEST] > 0)
        policy.to_records(records, forecasts, past := at_submission(records, target))
        limits, own = records.enforced_limits(target), records.limits(target)
        deployed = ((limits > 0) & (limits != own)) | policy.pasted(records, past)
        return np.where(deployed, limits, forecasts[:, REQUEST]), deployed

    def _can_append(self, jobs: JobArrays) -> bool:
        """A job that may be the first to tell of a target takes the long way."""
        wanted = self.setup.risks.keys() - self.models.keys()
        return bool(self.models) and not wanted & jobs.numbers.keys()

    def _updated(
        self, records: Records, news: Callable[[str], np.ndarray], stale: Collection[str]
    ) -> dict[str, TargetModel]:
        """The `stale` targets start afresh, which undoes all that they were taught wrongly."""
        assert self.roles is not None
        kept = {name: model for name, model in self.models.items() if name not in stale}
        old = {
            name: kept.get(name)
            or model_class(self.roles.method).empty(
                self.setup.options(name, self.roles, self.capped)
            )
            for name in self.setup.risks
            if name in kept or (records.evidence(name)[1] != NO_EVIDENCE).any()
        }
        arrived = {name: news(name) for name in old}
        tasks = {name: partial(model.update, records, arrived[name]) for name, model in old.items()}
        for name in old.keys() & self.models.keys() & {*stale}:
            before = self.store.records.in_order()
            whole = len(before) == self.store.jobs
            tasks[name] = partial(learnt_again, self.models[name], before, records, whole)
        most = max(map(np.count_nonzero, arrived.values()), default=0)
        cores = usable_cores(self.setup.n_jobs) if most >= _MIN_JOBS_FOR_THREADS else 1
        cores = 1 if self.method == "kernel" else cores  # its regressors share out the cores evenly
        updates = _map_targets([*tasks.values()], cores)
        for name, (_, forecasts) in zip(old, updates, strict=True):
            told = records[f"{name}_estimate"]  # a job that was seen unfinished keeps its first
            np.copyto(told, forecasts[:, ESTIMATE], where=arrived[name] & np.isnan(told))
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
            "roles": self.roles and {name: list(getattr(self.roles, name)) for name in _ROLES},
            "applied": dict(self.applied),
            "derived_version": DERIVED_VERSION,
            "derived": {target: past.to_state() for target, past in self.pasts.items()},
        }

    @classmethod
    def from_state(cls, state: State, setup: Setup) -> Self:
        store, capped = JobStore.from_state(state["history"]), bool(state["capped"])
        if state["method"] is None and not state["models"]:
            return cls(setup, store)
        method = check_choice(state["method"], "the method", METHODS[1:])
        roles = ColumnRoles(method, *(tuple(map(str, state["roles"][name])) for name in _ROLES))
        current = state.get("derived_version") == DERIVED_VERSION
        stored = {
            name: model if current else model | {"derived": None}
            for name in setup.risks
            if (model := state["models"].get(name))
        }
        restore = model_class(method).from_state
        models = {
            name: restore(model, setup.options(name, roles, capped), store.records)
            for name, model in stored.items()
        }
        pasts = {
            name: OwnPast.from_state(state["derived"][name], name) for name in models if current
        }
        applied = {name: float(time) for name, time in state["applied"].items()}
        return cls(setup, store, roles, capped, models, pasts, applied)._on(
            store, models, store.records
        )


def _map_targets(tasks: list[Any], cores: int) -> list[Any]:
    """The targets on a thread each, where that leaves no core idle; the first shows progress."""
    if cores == 1 or len(tasks) < cores:
        return [task() for task in tasks]

    def confined(task: Callable[[], Any]) -> Any:
        with one_thread(), nullcontext() if task is tasks[0] else progress.listening(None):
            return task()

    contexts = [(copy_context(), task) for task in tasks]
    return run_chunks(lambda pair: pair[0].run(confined, pair[1]), contexts, cores)
