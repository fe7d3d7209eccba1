"""JobPredictor: estimates and calibrated requests for new jobs, from the records of old ones."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self, Unpack, overload

import numpy as np

from kernreg.common.errors import Count, InputError, warn
from kernreg.common.model_file import State, Storable
from kernreg.common.optional import from_pandas, pd
from kernreg.common.validation import check_choice
from kernreg.compute.jit import lightly
from kernreg.compute.requests.codes import NO_LABEL
from kernreg.jobs import answers
from kernreg.jobs.arrays import JobArrays
from kernreg.jobs.batches import TimeOrder, batches_of
from kernreg.jobs.column_names import warn_of_unused
from kernreg.jobs.fitted import CHECKS, FittedState, Setup
from kernreg.jobs.methods.choice import METHODS, choose
from kernreg.jobs.new_jobs import NewJobs
from kernreg.jobs.requests.kills import kill_counts
from kernreg.jobs.requests.nodes import share_of_fullest_node
from kernreg.jobs.requests.policy import Policy
from kernreg.jobs.requests.retries import Bounds
from kernreg.jobs.resources import MEMORY, RESOURCES, RUNTIME
from kernreg.jobs.store.forgetting import noted
from kernreg.jobs.store.job_store import Observed
from kernreg.jobs.table import as_job_table, is_one_job, is_synthetic
from kernreg.jobs.upkeep.forgetting import without_labels
from kernreg.jobs.upkeep.shifts import recent_shifts
from kernreg.jobs.values import read_time

if TYPE_CHECKING:
    from kernreg.jobs.upkeep.scorecard import Scorecard

_FEW = 10  # jobs, which plain Python answers for sooner than Numba compiles
_CHECKS = CHECKS | {"method": lambda method: check_choice(method, "method", METHODS)}
# What has been learnt holds whatever these are.
_CHANGEABLE = ("search", "random_state", "n_jobs", "policy")
# Threads are the business of the machine that loads the model.
_STORED = [name for name in _CHECKS if name not in ("n_jobs", "policy")]


class JobPredictor(Storable):
    """Learns run time, CPU time per event and memory from job records.

    Once jobs have been observed, only `policy`, `search`, `random_state` and `n_jobs` can be set.

    Args:
        method: "history" (kernel regression with recency, for batch logs), "workflow" (by input
            size within each process), the LHCb paper's "mle" and "linear", "kernel", or "auto" to
            choose by the columns of the first jobs.
        targets: Some of "runtime", "time_per_event" and "memory"; None is all that are present.
        risk: The share of jobs that may exceed their time request.
        memory_risk: The same for memory.
        features: Further columns that are known at submission, numeric or nominal.
        groups: The columns that make jobs alike, tightest first. None chooses from the table.
        work_risk: The share of core-hours that may lie in jobs that exceed their time request.
            None is the same as `risk`; 1 counts jobs only.
        policy: A `Policy` or the path of its file, which every request then follows.
        cap: Never ask for more time than the job itself did. Where these requests become the
            limits, records must keep the user's own as `asked_time`, or they could only fall.
        search: Has no effect.
        random_state: The seed of the method "kernel".
        n_jobs: The threads of `observe`; None is every core that the process may use.
    """

    kind = "jobs"

    def __init__(
        self,
        method: str = "auto",
        targets: Sequence[str] | None = None,
        risk: float = RUNTIME.default_risk,
        memory_risk: float = MEMORY.default_risk,
        *,
        features: Sequence[str] | None = None,
        groups: Sequence[str] | None = None,
        work_risk: float | None = None,
        policy: Any = None,
        cap: bool = False,
        search: bool = True,
        random_state: int | None = 0,
        n_jobs: int | None = None,
    ) -> None:
        self.method, self.targets, self.risk, self.memory_risk = method, targets, risk, memory_risk
        self.features, self.groups, self.work_risk = features, groups, work_risk
        self.cap, self.search, self.random_state, self.n_jobs = cap, search, random_state, n_jobs
        self.policy = policy
        self.last_observed_ = Observed()
        self._locks: dict[int, threading.Lock] = {}
        self._fitted = FittedState(self._setup())

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in _CHECKS or "_fitted" not in vars(self):
            return super().__setattr__(name, _CHECKS[name](value) if name in _CHECKS else value)
        value = _CHECKS[name](value)
        with self._lock():
            known = self._fitted
            if known.method and name not in _CHANGEABLE and value != getattr(self, name):
                hint = "; predict takes another for one call" if name.endswith("risk") else ""
                raise AttributeError(f"{name} cannot change once jobs have been observed{hint}")
            setup = self._setup(**{name: value})
            if known.capped and not setup.policy.lowers_only(RUNTIME):
                raise InputError("this model has learnt to lower only; fit anew to let it raise")
            super().__setattr__(name, value)
            if name == "policy":
                self._fitted = replace(known, setup=setup)
            else:
                self._fitted = lightly(FittedState.from_state, known.to_state(), setup)

    @property
    def policy_(self) -> Policy:
        """The policy in force: `policy` or else the default one, with the `cap`."""
        return self._fitted.setup.policy

    @property
    def method_(self) -> str | None:
        """The method in use; None until a job has been observed."""
        return self._fitted.method

    @property
    def targets_(self) -> tuple[str, ...]:
        """The targets of which some job has told."""
        return tuple(self._fitted.models)

    @property
    def further_(self) -> tuple[str, ...]:
        """The columns beyond the job table's own that the model reads."""
        return self._fitted.extra_columns

    @property
    def virtual_memory_(self) -> bool:
        """Whether the history's memory is address space, which overstates resident memory."""
        return self._fitted.store.virtual_memory

    @property
    def synthetic_(self) -> bool:
        """Whether any job came from `synthetic_jobs`."""
        return self._fitted.store.synthetic

    def observe(self, jobs: Any, now: Any = None) -> Self:
        """Learn and calibrate from a job table, a list of mappings or one mapping.

        A job seen before counts once, and a final record replaces an unfinished one;
        `last_observed_` has the counts.

        Args:
            jobs: Also an Arrow stream, a DB-API cursor or an iterator of tables, in time order.
                Their batches are learnt in turn and never held together.
            now: Running jobs have run until then, and what the records say of later times is left
                for a later call. Default: the latest time in the records.
        """
        until = read_time("now", now)
        with self._lock():
            known, total = self._fitted, Observed()
            horizon = known.store.seen.horizon
            order = TimeOrder()
            for batch in batches_of(jobs):
                known, arrays = self._admitted(known, batch)
                known, observed = known.learn(arrays, until, horizon)
                order.check(arrays, observed.added + observed.too_old)
                total += observed
                if not len(known.store.records):
                    known = replace(known, roles=None, capped=False)
            self._fitted, self.last_observed_ = known, total
        return self

    def forget(self, /, **labels: Any) -> Self:
        """Take out the jobs that have all of these labels, as in `forget(user="ada")`.

        A label may be a list of values. The other records are learnt again, so these
        jobs leave the pooled statistics too. They are still known if they come again.
        """
        with self._lock():
            self._fitted, where = without_labels(self._fitted, labels)
            self.notes, self.last_observed_ = noted(self.notes, where), Observed()
        return self

    @overload
    def predict(
        self, jobs: answers.OneJob, now: Any = None, **options: Unpack[answers.Options]
    ) -> answers.Prediction: ...
    @overload
    def predict(
        self, jobs: answers.Jobs, now: Any = None, **options: Unpack[answers.Options]
    ) -> pd.DataFrame: ...
    def predict(
        self,
        jobs: Any,
        now: Any = None,
        *,
        risk: float | None = None,
        memory_risk: float | None = None,
        plan: bool = False,
    ) -> answers.Prediction | pd.DataFrame:
        """Estimates and requests after the policy, in seconds and bytes.

        Args:
            risk, memory_risk: Others than the model's, for this call.
            plan: Add `runtime_plan`, the time with which a scheduler should plan.

        Returns:
            A frame for a table or a list, and a dict for one mapping. For each target there are
            `<target>_estimate` and `<target>_request`, null if it was never seen. `support` is the
            effective number of jobs behind the first learnt of time per event, run time and
            memory, and `basis` says whose: "own", "similar" or "none". With none, a job keeps its
            own request.
        """
        known, risks = self._fitted, answers.risks_by_target(risk, memory_risk)
        if is_one_job(jobs):
            return lightly(answers.for_job, known, self._new_job(known, jobs, now), risks, plan)
        new = known.new_jobs(as_job_table(jobs, new=True), read_time("now", now))
        work = partial(answers.for_table, known, new, risks, plan)
        columns = lightly(work) if len(new) <= _FEW else work()
        return pd.DataFrame(columns, index=jobs.index if isinstance(jobs, pd.DataFrame) else None)

    def explain(
        self,
        job: Any,
        now: Any = None,
        *,
        risk: float | None = None,
        memory_risk: float | None = None,
    ) -> dict[str, Any]:
        """Why one job gets its requests.

        Returns:
            `method`, the job's columns that were `used` and `ignored`, and under `targets` for each
            one the `estimate`, the `request`, the `margin` (their ratio), the `rules` that shaped
            it, and the method's `group` or `neighbours`.
        """
        if not is_one_job(job):
            raise InputError("explain takes one job, as a mapping")
        known, risks = self._fitted, answers.risks_by_target(risk, memory_risk)
        return lightly(answers.explanation, known, self._new_job(known, job, now), job, risks)

    def score(
        self, jobs: Any = None, by: str | Sequence[str] | None = None, *, against: Any = None
    ) -> pd.DataFrame:
        """Finished jobs against the requests that this model gives them. Nothing is learnt.

        Args:
            jobs: Those that it has learnt are left out. None is its own latest, against the
                requests that they were given at submission.
            by: Any columns, "account", "year", "month" or "day".
            against: Another JobPredictor, to score on the same jobs.

        Returns:
            A row for each `target` and group: `jobs`, the shares `exceeded` and `work_exceeded`,
            `reserved_over_used` with reruns, and the mean absolute `error`; those four again with
            `_users` for the jobs' own requests and with `_other`; the `risk`, whether the group is
            `over_risk` by more than chance, and its median `actual_over_estimate`. By site alone,
            time per event also has `claimed_over_true` and `benchmark_off`.
        """
        card = self.scorecard(jobs, against)
        if card.learnt:
            warn(Count(card.learnt, "job"), " had been learnt, and are not scored", kind="learnt")
        return card.table(by)

    def scorecard(self, jobs: Any = None, against: Any = None) -> Scorecard:
        """What `score` tabulates, for the commands and the service."""
        from kernreg.jobs.upkeep.scoring import scorecard

        if not isinstance(against, JobPredictor | None):
            raise InputError(f"against must be a JobPredictor, not {type(against).__name__}")
        return scorecard(self._fitted, jobs, against._fitted if against else None)

    def events_that_fit(self, job: Any, seconds: Any, *, risk: float | None = None) -> int:
        """How many events one job can take in a slot, if a share `risk` of slots may be overrun.

        Args:
            job: A mapping, with its `cpus`, and its node's `hs06` and `site` if they are known.
            seconds: The slot's wall time; also a timedelta, or text such as "24h".
        """
        from kernreg.jobs.methods.productions.planning import events_that_fit

        if not is_one_job(job):
            raise InputError("events_that_fit takes one job, as a mapping")
        known = self._fitted
        return lightly(
            events_that_fit, known.models, self._new_job(known, job, None), seconds, risk
        )

    def forecast(self, jobs: Any, coverage: float = 0.9) -> dict[str, Any]:
        """What these jobs will take together, if each runs once and succeeds.

        Returns:
            `jobs`, `coverage`, and `cpu_work` (HS06 s) and `core_hours`. Each total is None if the
            model cannot tell, or has an `estimate` and the `low` and `high` ends of its interval.
        """
        from kernreg.jobs.methods.productions.planning import forecast

        known = self._fitted
        return forecast(known.models, known.new_jobs(as_job_table(jobs)), coverage)

    def recurring(self, by: Sequence[str] = ("user", "name"), min_jobs: int = 2) -> pd.DataFrame:
        """The history's groups of jobs, largest first, with their count and latest job."""
        from kernreg.jobs.listing import recurring

        return recurring(self._fitted.store.records.in_order(), by, min_jobs)

    def standing_requests(
        self,
        by: Sequence[str] = ("user", "name"),
        min_jobs: int = 2,
        *,
        changes: Mapping[str, Any] | None = None,
        **risks: float | None,
    ) -> pd.DataFrame:
        """Requests for the groups of `recurring` that ran lately, to stand for a month.

        Args:
            changes: Columns that the next jobs will have, such as `{"cpus": 8}`.
            risks: Another `risk` or `memory_risk`, as for `predict`.

        Returns:
            The columns of `recurring`, in which `requested_*` are the group's largest recent ones;
            those of `predict`; and `runtime_used` and `memory_used`, its largest recent use.
            No change is the present request, or null for nameless jobs whose requests vary.
        """
        from kernreg.jobs.listing import standing_requests

        by_target = answers.risks_by_target(**risks)
        return standing_requests(self._fitted, by, min_jobs, by_target, changes or {})

    def bounds(self, job: Any, target: str, own: float = np.nan) -> Bounds:
        """What the policy allows one job, for code that retries it or works out a request itself.

        Args:
            own: The job's own request, for a target that has no column for it.
        """
        known = self._fitted
        policy = known.policies[check_choice(target, "target", RESOURCES)]
        return policy.bounds(self._new_job(known, job, None), own)

    def with_policy(self, policy: Policy) -> Self:
        """What has been learnt so far, under another policy. Nothing is copied."""
        other = object.__new__(type(self))
        vars(other).update(vars(self), _locks={})
        other.policy = policy
        return other

    def node_memory(self, job: Mapping[str, Any], memory: float) -> float | None:
        """Of a job's whole `memory` in bytes, the need of its fullest node; None if unknown."""
        known = self._fitted
        share = share_of_fullest_node(self._new_job(known, job, None).fields, known.store.records)
        return None if share is None else memory * share

    def records(self) -> pd.DataFrame:
        """The jobs that the model keeps, as a job table in the order in which they ended."""
        return self._fitted.store.records.in_order().frame()

    def weights(self, target: str) -> dict[str, float]:
        """How much each column counts for a target: the kernel's weights, or `linear`'s θ."""
        known = self._fitted
        return known.models[check_choice(target, "target", known.models)].weights(
            known.store.records
        )

    def search_history(self, target: str) -> tuple[float, ...]:
        """Empty: no job method records a search."""
        check_choice(target, "target", self._fitted.models)
        return ()

    def summary(self) -> dict[str, Any]:
        """What has been observed, and how the requests for past jobs fared.

        For each target, `exceeded` is the share of the `checked` requests that were too small.
        Requests that were deployed count as they were; the others, as they would have been.
        `recent` and `deployed` give the kills among the latest jobs by core-hours, length and user.
        `shifts` lists the latest lasting changes in what a group of jobs needs.
        """
        known = self._fitted
        records, targets = known.store.records.in_order(), {}
        for target, model in known.models.items():
            checked, exceeded = model.calibration[["checked", "exceeded"]].item()
            requests, deployed = known.given(target)
            kills = kill_counts(records, target, requests, deployed)
            if "deployed" in kills and f"{target}_limit" not in records.columns:
                # The calibration takes a pasted request for the user's own, and misses its kills.
                real = checked * kills["recent"].get("killed", 0)
                exceeded = real if deployed.mean() > 0.5 else max(exceeded, real)
                if deployed[deployed.argmax() :].mean() <= 0.5:
                    del kills["deployed"]  # in any log, some odd limits look like ours
            targets[target] = {
                "risk": model.options.risk,
                "work_risk": model.options.work_risk,
                "checked": int(checked),
                "exceeded": exceeded / checked if checked else None,
                **kills,
            }
        return {
            "method": known.method,
            "jobs": known.store.jobs,
            "kept": len(records),
            "users": len(np.setdiff1d(records["user"], [NO_LABEL])),
            "virtual_memory": known.store.virtual_memory,
            "policy": known.setup.policy.describe(),
            "targets": targets,
            "shifts": recent_shifts(known),
        }

    def _lock(self) -> threading.Lock:
        # One for each process: a lock that was held during a fork would never be released.
        return self._locks.setdefault(os.getpid(), threading.Lock())

    def _setup(self, **changes: Any) -> Setup:
        return Setup.of(**{name: changes.get(name, getattr(self, name)) for name in CHECKS})

    def _admitted(self, known: FittedState, jobs: Any) -> tuple[FittedState, JobArrays]:
        """The jobs as arrays; the first ones settle the method and its columns."""
        if known.method and is_one_job(jobs):
            arrays = JobArrays.of_job(dict(jobs), known.extra_columns)
            synthetic = str(jobs.get("origin")).startswith("synthetic")
        else:
            table = as_job_table(jobs)
            if known.method is None and len(table):
                known = known.using(choose(table, self.method, self.features, self.groups))
                if not getattr(jobs, "attrs", {}).get("job_table"):
                    warn_of_unused(table.columns, known.extra_columns)
            arrays, synthetic = JobArrays.of_table(table, known.extra_columns), is_synthetic(table)
        if synthetic and not known.store.synthetic:
            known = replace(known, store=replace(known.store, synthetic=True))
        return known, arrays

    def _new_job(self, known: FittedState, job: Any, now: Any) -> NewJobs:
        job = job.to_dict() if from_pandas(job, "Series") else job
        return NewJobs(job, known.store, np.nan if now is None else read_time("now", now))

    def to_state(self) -> State:
        arguments = {name: getattr(self, name) for name in _STORED}
        policy = None if self.policy is None else self.policy.to_state()
        return {"arguments": arguments, "policy": policy, **self._fitted.to_state()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        policy = None if state["policy"] is None else Policy.from_state(state["policy"])
        predictor = cls(**state["arguments"], policy=policy)
        predictor._fitted = FittedState.from_state(state, predictor._setup())
        return predictor

    def __getstate__(self) -> State:
        plain = {name: value for name, value in vars(self).items() if name[0] != "_"}
        return {"plain": plain | {"notes": dict(self.notes)}, **self._fitted.to_state()}

    def __setstate__(self, state: State) -> None:
        vars(self).update(state["plain"], _locks={})
        self._fitted = lightly(FittedState.from_state, state, self._setup())

    def __repr__(self) -> str:
        return (
            f"JobPredictor(method={self.method!r}, targets={self.targets!r}, risk={self.risk!r}, "
            f"memory_risk={self.memory_risk!r})"
        )
