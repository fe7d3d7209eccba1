"""JobPredictor: estimates and calibrated requests for new jobs, from the records of old ones."""

import math
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from kernreg.common.model_file import State, Storable
from kernreg.common.validation import check_choice, check_risk, check_seed
from kernreg.compute.requests.calibration import CHECKED, EXCEEDED
from kernreg.compute.requests.codes import BASIS, ESTIMATE, NO_EVIDENCE, NO_LABEL, REQUEST, SUPPORT
from kernreg.compute.threads import check_n_jobs
from kernreg.jobs import new_jobs
from kernreg.jobs.methods.choice import (
    DEFAULT_MEMORY_RISK,
    DEFAULT_RISK,
    METHODS,
    check_targets,
    choose_method,
    model_class,
)
from kernreg.jobs.methods.protocol import BASES, Options, TargetModel
from kernreg.jobs.records import Records, Source
from kernreg.jobs.schema import LIMITS, TARGETS
from kernreg.jobs.store import JobStore, Observed
from kernreg.jobs.table import as_job_table, holds_columns
from kernreg.jobs.values import read_time

Models = dict[str, TargetModel]


def _checked_n_jobs(n_jobs: int | None) -> int | None:
    check_n_jobs(n_jobs)
    return n_jobs


_CHECKS: dict[str, Callable[[Any], Any]] = {
    "method": lambda method: check_choice(method, "method", METHODS),
    "targets": lambda targets: None if targets is None else check_targets(targets),
    "risk": check_risk,
    "memory_risk": lambda risk: check_risk(risk, "memory_risk"),
    "cap": bool,
    "search": bool,
    "random_state": check_seed,
    "n_jobs": _checked_n_jobs,
}
# What has been learnt holds for these alone.
_FIXED = ("method", "targets", "risk", "memory_risk", "cap")
# Threads are the business of the machine that loads the model.
_STORED = ("method", "targets", "risk", "memory_risk", "cap", "search", "random_state")


class _Knowledge(NamedTuple):
    """Replaced as a whole, so `predict` needs no lock and a failed `observe` changes nothing."""

    store: JobStore
    method: str | None
    models: Models


class JobPredictor(Storable):
    """Learns run time, CPU time per event and memory from job records.

    Args:
        method: "history" (kernel regression with recency, for batch logs), the LHCb paper's "mle"
            and "linear", "kernel", or "auto" to choose by the columns of the first jobs.
        targets: Some of "runtime", "time_per_event" and "memory"; None is all that are present.
        risk: The share of jobs that may exceed their time request.
        memory_risk: The same for memory.
        cap: Never ask for more time than the job's own `requested_time`. Leave it off where these
            requests become the limits, or they could only fall.
        search: Fit the "history" weights to the site, at growing intervals, inside `observe`.
        random_state: The seed of that search.
        n_jobs: Its threads; None is every core that the process may use.
    """

    kind = "jobs"

    def __init__(
        self,
        method: str = "auto",
        targets: Sequence[str] | None = None,
        risk: float = DEFAULT_RISK,
        memory_risk: float = DEFAULT_MEMORY_RISK,
        *,
        cap: bool = False,
        search: bool = True,
        random_state: int | None = 0,
        n_jobs: int | None = None,
    ) -> None:
        self._knowledge = _Knowledge(JobStore(), None, {})
        self._locks: dict[int, threading.Lock] = {}
        self.method, self.targets, self.risk, self.memory_risk = method, targets, risk, memory_risk
        self.cap, self.search, self.random_state, self.n_jobs = cap, search, random_state, n_jobs
        self.last_observed_ = Observed()

    def __setattr__(self, name: str, value: Any) -> None:
        value = _CHECKS[name](value) if name in _CHECKS else value
        changes_model = name in _CHECKS and self.method_ and value != getattr(self, name)
        if changes_model and name in _FIXED:
            raise AttributeError(
                f"{name} cannot change once jobs have been observed; make a new JobPredictor"
            )
        super().__setattr__(name, value)
        if changes_model:
            self._restore(self.to_state())

    @property
    def method_(self) -> str | None:
        """The method in use; None until a job has been observed."""
        return self._knowledge.method

    @property
    def targets_(self) -> tuple[str, ...]:
        """The targets of which some job has told."""
        return tuple(self._knowledge.models)

    @property
    def virtual_memory_(self) -> bool:
        """Whether the history's memory is address space, which overstates resident memory."""
        return self._knowledge.store.virtual_memory

    @property
    def synthetic_(self) -> bool:
        """Whether any job came from `synthetic_jobs`."""
        return self._knowledge.store.synthetic

    def observe(self, jobs: Any, now: Any = None) -> Self:
        """Learn and calibrate from a job table, a list of mappings or one mapping.

        A job seen before counts once, and a final record replaces an unfinished one;
        `last_observed_` has the counts. Running jobs have run until `now` (default: the latest
        time in the records), and what the records say of later times is left for a later call.
        """
        table, until = as_job_table(jobs), read_time("now", now)
        # A lock for each process: one that was held during a fork would never be released.
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            store, method, models = self._knowledge
            store, (rows, observed) = store.merged(table, None if math.isnan(until) else until)
            if method is None and len(store.records):
                method = choose_method(table) if self.method == "auto" else self.method
            if method is not None and (rows >= 0).any():
                records = replace(store.records, source=Source(table, rows))
                models = self._updated(models, method, records, rows >= 0)
            if (trimmed := store.trimmed()) is not store:
                models = {name: model.reindexed(trimmed.records) for name, model in models.items()}
            self._knowledge, self.last_observed_ = _Knowledge(trimmed, method, models), observed
        return self

    def predict(self, jobs: Any, now: Any = None) -> Any:
        """Estimates and requests: a frame for a table or a list, and a dict for one mapping.

        For each target there are `<target>_estimate` and `<target>_request`, null if it was never
        seen. `support` is the effective number of jobs behind the first learnt of time per event,
        run time and memory, and `basis` says whose: "own", "similar" or "none". With none, a job
        keeps its own request.
        """
        store, _, models = self._knowledge
        when = read_time("now", now)
        if isinstance(jobs, pd.Series):
            return self._predict_one(new_jobs.from_mapping(jobs.to_dict(), store, when), models)
        if isinstance(jobs, dict | Mapping) and not holds_columns(jobs):
            return self._predict_one(new_jobs.from_mapping(jobs, store, when), models)
        new = new_jobs.from_table(as_job_table(jobs), store, when)
        columns = self._predict_table(new, models)
        return pd.DataFrame(columns, index=jobs.index if isinstance(jobs, pd.DataFrame) else None)

    def recurring(self, by: Sequence[str] = ("user", "name"), min_jobs: int = 2) -> pd.DataFrame:
        """The history's groups of jobs, largest first, with their count and latest job."""
        return self._knowledge.store.recurring(by, min_jobs)

    def records(self) -> pd.DataFrame:
        """The jobs that the model keeps, as a job table in the order in which they ended."""
        return self._knowledge.store.records.frame()

    def weights(self, target: str) -> dict[str, float]:
        """How much each column counts for a target: the kernel's weights, or `linear`'s θ."""
        store, _, models = self._knowledge
        return models[check_choice(target, "target", models)].weights(store.records)

    def search_history(self, target: str) -> tuple[float, ...]:
        """The best score in each generation of the latest search for a target, if any."""
        models = self._knowledge.models
        return models[check_choice(target, "target", models)].search_history

    def summary(self) -> dict[str, Any]:
        """What has been observed, and what share of past requests would have been exceeded."""
        store, method, models = self._knowledge
        targets = {}
        for target, model in models.items():
            checked, exceeded = model.calibration[[CHECKED, EXCEEDED]].tolist()
            targets[target] = {
                "risk": model.options.risk,
                "checked": int(checked),
                "exceeded": exceeded / checked if checked else None,
            }
        return {
            "method": method,
            "jobs": store.jobs,
            "kept": len(store.records),
            "users": len(np.setdiff1d(store.records["user"], [NO_LABEL])),
            "virtual_memory": store.virtual_memory,
            "targets": targets,
        }

    def _options(self, target: str, method: str) -> Options:
        risk = self.memory_risk if target == "memory" else self.risk
        cap = self.cap and target == "runtime"
        return Options(target, risk, cap, self.search, self.random_state, self.n_jobs, method)

    def _updated(self, old: Models, method: str, records: Records, arrived: np.ndarray) -> Models:
        models = {}
        for target in self.targets or TARGETS:
            if target in old or (records.evidence(target)[1] != NO_EVIDENCE).any():
                model = old.get(target) or model_class(method).empty(self._options(target, method))
                models[target] = model.update(records, arrived)[0]
        return models

    def _predict_one(self, job: new_jobs.NewJobs, models: Models) -> dict[str, Any]:
        answer: dict[str, Any] = {}
        support, basis = 0.0, BASES[0]
        for target in self.targets or TARGETS:
            if target in models:
                row = models[target].predict(job)[0].tolist()
                estimate, request = row[ESTIMATE], row[REQUEST]
                if target == _leading(models):
                    support, basis = row[SUPPORT], BASES[int(row[BASIS])]
            else:
                estimate = request = _without_history(target, job, models)
            answer[f"{target}_estimate"] = estimate if estimate == estimate else None
            answer[f"{target}_request"] = request if request == request else None
        answer["support"], answer["basis"] = support, basis
        return answer

    def _predict_table(self, jobs: new_jobs.NewJobs, models: Models) -> dict[str, Any]:
        count, columns = len(jobs.source), {}
        forecasts = {target: model.predict(jobs) for target, model in models.items()}
        for target in self.targets or TARGETS:
            for name, column in (("estimate", ESTIMATE), ("request", REQUEST)):
                columns[f"{target}_{name}"] = (
                    forecasts[target][:, column]
                    if target in forecasts
                    else np.full(count, _without_history(target, jobs, models))
                )
        first = forecasts[_leading(models)] if models else np.zeros((count, BASIS + 1))
        basis = pd.array(BASES, dtype="str").take(first[:, BASIS].astype(int))
        return {**columns, "support": first[:, SUPPORT], "basis": basis}

    def to_state(self) -> State:
        store, method, models = self._knowledge
        return {
            "arguments": {name: getattr(self, name) for name in _STORED},
            "method": method,
            "history": store.to_state(),
            "models": {target: model.to_state() for target, model in models.items()},
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        predictor = cls(**state["arguments"])
        predictor._restore(state)
        return predictor

    def _restore(self, state: State) -> None:
        store, method = JobStore.from_state(state["history"]), state["method"]
        if method is not None or state["models"]:
            check_choice(method, "the method", METHODS[1:])
        models = {
            name: model_class(method).from_state(stored, self._options(name, method), store.records)
            for name in TARGETS
            if (stored := state["models"].get(name))
        }
        self._knowledge = _Knowledge(store, method, models)

    def __getstate__(self) -> State:
        plain = {name: value for name, value in vars(self).items() if name[0] != "_"}
        return {"plain": plain | {"notes": dict(self.notes)}, **self.to_state()}

    def __setstate__(self, state: State) -> None:
        vars(self).update(state["plain"], _locks={})
        self._restore(state)

    def __repr__(self) -> str:
        return (
            f"JobPredictor(method={self.method!r}, targets={self.targets!r}, risk={self.risk!r}, "
            f"memory_risk={self.memory_risk!r})"
        )


def _leading(models: Models) -> str:
    return "time_per_event" if "time_per_event" in models else next(iter(models))


def _without_history(target: str, jobs: new_jobs.NewJobs, models: Models) -> Any:
    """Until any job has ended, jobs keep their own request; then a target never seen is null."""
    return jobs.fields[LIMITS[target]] if target in LIMITS and not models else np.nan
