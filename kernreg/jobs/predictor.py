"""JobPredictor: estimates and calibrated requests for new jobs, from the records of old ones."""

import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from kernreg.common.errors import InputError
from kernreg.common.model_file import State, Storable
from kernreg.compute.requests.calibration import CHECKED, EXCEEDED
from kernreg.compute.requests.codes import BASIS, ESTIMATE, NO_EVIDENCE, NO_LABEL, REQUEST, SUPPORT
from kernreg.compute.threads import usable_cores
from kernreg.jobs import new_jobs
from kernreg.jobs.methods.choice import (
    DEFAULT_MEMORY_RISK,
    DEFAULT_RISK,
    METHODS,
    check_method,
    check_risk,
    check_seed,
    check_targets,
    choose_method,
)
from kernreg.jobs.methods.history.model import HistoryModel
from kernreg.jobs.methods.protocol import BASES, Options
from kernreg.jobs.records import LIMITS, TARGETS
from kernreg.jobs.store import Arrival, History, Observed
from kernreg.jobs.table import as_job_table

__all__ = ["METHODS", "JobPredictor"]

_ARGUMENTS = ("method", "targets", "risk", "memory_risk", "cap", "search", "random_state", "n_jobs")
_COLUMN_TYPES = (list, tuple, np.ndarray, pd.Series)


class _Knowledge(NamedTuple):
    """Replaced as a whole, so `predict` needs no lock and a failed `observe` changes nothing."""

    history: History
    method: str | None
    models: dict[str, Any]  # by target: a HistoryModel or a LearnerModel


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
        self.method = check_method(method)
        self.targets = None if targets is None else check_targets(targets)
        self.risk = check_risk(risk, "risk")
        self.memory_risk = check_risk(memory_risk, "memory_risk")
        self.cap, self.search = bool(cap), bool(search)
        self.random_state, self.n_jobs = check_seed(random_state), n_jobs
        usable_cores(n_jobs)  # refuses a bad one now, rather than at the first search
        self.last_observed_ = Observed()
        self._knowledge = _Knowledge(History(), None, {})
        self._locks: dict[int, threading.Lock] = {}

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
        return self._knowledge.history.virtual_memory

    @property
    def _synthetic(self) -> bool:
        return self._knowledge.history.synthetic

    def observe(self, jobs: Any, now: Any = None) -> Self:
        """Learn and calibrate from a job table, a list of mappings or one mapping.

        A job seen before counts once, and a final record replaces an unfinished one;
        `last_observed_` has the counts. Running jobs have run until `now` (default: the latest
        time in the records), and what the records say of later times is left for a later call.
        """
        table, until = as_job_table(jobs), new_jobs.moment(now, "now")
        # A lock for each process: one that was held during a fork would never be released.
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            before = self._knowledge
            history, arrival = before.history.merged(table, until)
            method = before.method
            if method is None and len(history.records):
                method = choose_method(table) if self.method == "auto" else self.method
            models = self._learn(before.models, method, history, arrival, table)
            if (trimmed := history.trimmed()) is not history:
                models = {
                    target: model.reindexed(trimmed.records) for target, model in models.items()
                }
            self._knowledge = _Knowledge(trimmed, method, models)
            self.last_observed_ = arrival.observed
        return self

    def predict(self, jobs: Any, now: Any = None) -> Any:
        """Estimates and requests: a frame for a table or a list, and a dict for one mapping.

        For each target there are `<target>_estimate` and `<target>_request`, null if it was never
        seen. `support` is the effective number of jobs behind the first learnt of time per event,
        run time and memory, and `basis` says whose: "own", "similar" or "none". With none, a job
        keeps its own request.
        """
        history, _, models = self._knowledge
        when = new_jobs.moment(now, "now")
        if isinstance(jobs, dict | Mapping | pd.Series) and not _holds_columns(jobs):
            job = jobs.to_dict() if isinstance(jobs, pd.Series) else jobs
            return self._predict_one(new_jobs.from_mapping(job, history, when), models)
        new = new_jobs.from_table(as_job_table(jobs), history, when)
        columns = self._predict_table(new, models)
        return pd.DataFrame(columns, index=jobs.index if isinstance(jobs, pd.DataFrame) else None)

    def recurring(self, by: Sequence[str] = ("user", "name"), min_jobs: int = 2) -> pd.DataFrame:
        """The history's groups of jobs, largest first, with their count and latest job."""
        return self._knowledge.history.recurring(by, min_jobs)

    def summary(self) -> dict[str, Any]:
        """What has been observed, and what share of past requests would have been exceeded."""
        history, method, models = self._knowledge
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
            "jobs": history.jobs,
            "kept": len(history.records),
            "users": len(np.setdiff1d(history.records["user"], [NO_LABEL])),
            "virtual_memory": history.virtual_memory,
            "targets": targets,
        }

    def _options(self, target: str) -> Options:
        risk = self.memory_risk if target == "memory" else self.risk
        cap = self.cap and target == "runtime"
        return Options(target, risk, cap, self.search, self.random_state, self.n_jobs)

    def _learn(
        self,
        old: dict[str, Any],
        method: str | None,
        history: History,
        arrival: Arrival,
        table: pd.DataFrame,
    ) -> dict[str, Any]:
        records, arrived, models = history.records, arrival.rows >= 0, {}
        if method is None or not arrived.any():
            return old
        for target in self.targets or TARGETS:
            model = old.get(target)
            if model is None and (records.evidence(target)[1] == NO_EVIDENCE).all():
                continue
            if method == "history":
                model = model or HistoryModel.empty(self._options(target))
                models[target] = model.learn(records, arrived)[0]
            else:
                model = model or _model_class(method).empty(self._options(target), method)
                models[target] = model.learn(records, arrival.rows, table)
        return models

    def _predict_one(self, job: new_jobs.NewJobs, models: dict[str, Any]) -> dict[str, Any]:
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

    def _predict_table(self, jobs: new_jobs.NewJobs, models: dict[str, Any]) -> dict[str, Any]:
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
        history, method, models = self._knowledge
        return {
            # Threads are the business of the machine that loads the model.
            "arguments": {name: getattr(self, name) for name in _ARGUMENTS if name != "n_jobs"},
            "method": method,
            "history": history.to_state(),
            "models": {target: model.to_state() for target, model in models.items()},
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        predictor = cls(**state["arguments"])
        predictor._restore(state)
        return predictor

    def _restore(self, state: State) -> None:
        history, method = History.from_state(state["history"]), state["method"]
        if method not in METHODS[1:] and (method is not None or state["models"]):
            raise InputError(f"unknown method {method!r}")
        models = {
            target: _model_class(method).from_state(stored, self._options(target), history.records)
            for target in TARGETS
            if (stored := state["models"].get(target))
        }
        self._knowledge = _Knowledge(history, method, models)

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


def _model_class(method: str) -> Any:
    if method == "history":
        return HistoryModel
    from kernreg.jobs.methods.productions.model import (
        LearnerModel,  # a batch log's model starts without it
    )

    return LearnerModel


def _leading(models: dict[str, Any]) -> str:
    return "time_per_event" if "time_per_event" in models else next(iter(models))


def _holds_columns(jobs: Any) -> bool:
    if isinstance(jobs, pd.Series) or not jobs:
        return False
    return all(isinstance(value, _COLUMN_TYPES) for value in jobs.values())


def _without_history(target: str, jobs: new_jobs.NewJobs, models: dict[str, Any]) -> Any:
    """Until any job has ended, jobs keep their own request; then a target never seen is null."""
    return jobs.fields[LIMITS[target]] if target in LIMITS and not models else np.nan
