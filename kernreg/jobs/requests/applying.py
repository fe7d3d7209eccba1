"""Applying a policy to forecasts: for one job, for a table and for a replay alike."""

import math
from collections.abc import Callable, Collection
from functools import lru_cache, partial
from typing import Any

import numpy as np

from kernreg.common.units import DAY
from kernreg.compute.jit import read_only
from kernreg.compute.requests import policy as rules
from kernreg.compute.requests.codes import BASIS, ESTIMATE, NO_BASIS, PLAN, REQUEST
from kernreg.jobs.arrays import Labels
from kernreg.jobs.new_jobs import NewJobs
from kernreg.jobs.requests.policy import Policy
from kernreg.jobs.requests.retries import Bounds, attempts_behind, for_attempt
from kernreg.jobs.resources import RESOURCES, Resource
from kernreg.jobs.store.records import Records

_WITHOUT_OWN_REQUESTS = ~np.isin(range(rules.PAST_SIZE), (rules.LARGEST, rules.LARGEST_BEFORE))
_RETRY = 1 << 30
_WORDS = {
    _RETRY: "a later attempt gets more, and at least the job's own request",
    rules.NO_HISTORY: "no history applies, so the job keeps its own request",
    rules.EXEMPT: "the policy leaves this user or account alone",
    rules.FEW_RESULTS: "fewer jobs like it have ended than the policy asks for",
    rules.HEADROOM: "the policy's headroom was added",
    rules.FLOOR: "raised to the policy's floor",
    rules.RAISED: "the user asks for more than for their recent jobs like it, and keeps that",
    rules.UNKNOWN_USE: "the use of jobs like it could not be measured, so it gets what sufficed",
    rules.OWN: "no more than the job's own request",
    rules.SMALL_SAVING: "the saving is less than the policy finds worth a change",
    rules.QUEUE: "no more than the queue's limit",
}


class AppliedPolicy:
    """A policy as it bears on one resource, for the forecasts of one method."""

    def __init__(self, policy: Policy, resource: Resource, method: str | None = None) -> None:
        self.policy, self.resource, self.target = policy, resource, resource.name
        self._workflow = method == "workflow"
        self._limit, self._asked = resource.limit, resource.asked
        self._floor, self.headroom = policy.floor(resource), policy.headroom(resource)
        terms = self._floor, self.headroom, policy.min_history, policy.min_saving
        # Under a cap, our own requests cannot be what jobs come with, or they could only fall.
        self._terms, self._asked_terms = (
            np.array([*terms, policy.lowers_only(resource), users_own], float)
            for users_own in (bool(policy.lower_only), True)
        )
        self._by_job = bool(policy.queues or policy.exempt_users or policy.exempt_accounts)

    def bounds(self, job: NewJobs, own: float = math.nan) -> Bounds:
        """For one job. `own` is its request, where no column holds that."""
        policy, own = self.policy, job.fields[self._limit] if self._limit else own
        ceiling = float(self._ceilings(job.fields, job.text))
        exempt = ceiling < 0
        return Bounds(
            floor=own if exempt and own > 0 else self._floor,
            cap=own if own > 0 and (exempt or policy.lowers_only(self.resource)) else math.inf,
            preset=own if own > 0 else 0.0,
            ceiling=math.inf if exempt else ceiling,
            factor=policy.retry_factor,
            retries=policy.retries,
        )

    def to_job(self, job: NewJobs, forecast: list[float], past: np.ndarray) -> tuple[float, int]:
        """One job's request, and the rules that shaped it."""
        own = job.fields[self._limit] if self._limit else math.nan
        ceiling = float(self._ceilings(job.fields, job.text)) if self._by_job else math.inf
        terms = self._asked_terms if job.source.get(self._asked, 0) > 0 else self._terms
        request, past = forecast[REQUEST], self._heard(past)
        if job.source.get("attempt", 0) > 1:
            request = float(self._retried(request, job.fields, job.text))
        known = forecast[BASIS] != NO_BASIS
        decided, bits = rules.decide(request, own, known, ceiling, past, terms)
        return decided, bits | _RETRY * (known and request > forecast[REQUEST])

    def to_table(self, jobs: NewJobs, forecasts: np.ndarray, past: np.ndarray) -> None:
        """Change the forecasts for a table in place."""
        asked = jobs.source.has(self._asked)
        self._apply(forecasts, jobs.fields, jobs.text, asked, past)

    def to_advice(self, jobs: NewJobs, requests: Any, results: Any) -> np.ndarray:
        """Standing requests (NaN: no change), which have weighed their group's past already."""
        forecasts, past = np.zeros((len(jobs), PLAN + 1)), np.zeros((len(jobs), rules.PAST_SIZE))
        forecasts[:, REQUEST], forecasts[:, BASIS] = requests, requests > 0
        past[:, rules.RESULTS] = results
        self.to_table(jobs, forecasts, past)
        return forecasts[:, REQUEST]

    def to_records(self, records: Records, forecasts: np.ndarray, past: np.ndarray) -> None:
        """The same for the forecasts of records at their submission."""
        asked = records[f"{self.target}_limit"] > 0
        self._apply(forecasts, records, lambda name: _labels(records, name), asked, past)

    def note_deployed(self, records: Records, arrived: np.ndarray | slice, applied: float) -> float:
        """Where a limit was set by us, make it the request by which calibration is judged.

        A limit equal to the user's own is ours too if we set others within a day of it.

        Args:
            applied: The latest submission so far whose limit differed from the user's own.

        Returns:
            That time, with these records.
        """
        if f"{self.target}_limit" not in records.columns:
            return applied
        rows = np.flatnonzero(arrived) if isinstance(arrived, np.ndarray) else np.array([-1])
        new = records.take(rows) if isinstance(arrived, np.ndarray) else records.last()
        limit, own, submit = new[f"{self.target}_limit"], new.limits(self.target), new["submit"]
        changed = (limit > 0) & (limit != own)
        times = np.sort(np.append(submit[changed], (applied, -np.inf)))
        latest = times[np.searchsorted(times, submit + DAY, side="right") - 1]
        ours = (limit > 0) & (latest >= submit - DAY)
        if self._by_job:
            ours &= self._ceilings(new, lambda name: _labels(new, name)) > 0
        # Headroom would otherwise be calibrated away.
        deployed = np.where(changed, limit / self.headroom, limit)
        records[f"{self.target}_request"][rows[ours]] = deployed[ours]
        return float(times[-1])

    def _apply(
        self,
        forecasts: np.ndarray,
        columns: Any,
        text: Callable[[str], Any],
        asked: np.ndarray,
        past: np.ndarray,
    ) -> None:
        ceilings = self._ceilings(columns, text) if self._by_job else np.inf
        retried = (columns["attempt"] > 1).any()
        first = forecasts[:, REQUEST]
        arguments = (
            read_only(self._retried(first, columns, text) if retried else first),
            read_only(columns[self._limit]),
            forecasts[:, BASIS] != NO_BASIS,
            read_only(np.broadcast_to(ceilings, len(forecasts))),
            self._heard(past),
        )
        requests, applied = rules.decide_all(*arguments, self._terms)
        if asked.any():
            told = rules.decide_all(*arguments, self._asked_terms)
            requests, applied = np.where(asked, told, (requests, applied))
        forecasts[:, REQUEST] = requests
        np.copyto(forecasts[:, PLAN], requests, where=applied.astype(int) & rules.KEPT > 0)
        np.copyto(forecasts[:, ESTIMATE], requests, where=requests < forecasts[:, ESTIMATE])

    def _heard(self, past: np.ndarray) -> np.ndarray:
        """A workflow's presets rise with size and attempt, which says nothing that we lack."""
        return past * _WITHOUT_OWN_REQUESTS if self._workflow else past

    def _retried(self, request: Any, columns: Any, text: Callable[[str], Any]) -> Any:
        """The request for each job's `attempt`, before the headroom."""
        if not self._limit:
            return request
        lag = partial(attempts_behind, self.resource, by_default=self._workflow)
        attempt = columns["attempt"] - _each(text("retry_reason"), lag)
        first = np.maximum(request * self.headroom, self._floor)
        later = for_attempt(first, attempt, columns[self._limit], self.policy.retry_factor)
        return np.where(attempt > 1, later / self.headroom, request)

    def _ceilings(self, columns: Any, text: Callable[[str], Any]) -> Any:
        """The queue's limit for the whole job, or -1 for a job that is left alone."""
        policy = self.policy
        ceiling: Any = math.inf
        if policy.queues:
            limits = _each(text("queue"), lambda queue: policy.limits_of(queue).of(self.resource))
            ceiling, per_cpu = np.transpose(limits)
            if self.resource.per_node:
                # Without a count of nodes, each task may have one of its own.
                nodes, tasks = columns["nodes"], np.fmax(columns["tasks"], 1)
                ceiling = ceiling * np.where(nodes > 0, nodes, tasks)
            ceiling = np.fmin(ceiling, per_cpu * columns["cpus"])
        for name, exempt in (("user", policy.exempt_users), ("group", policy.exempt_accounts)):
            if exempt:
                ceiling = np.where(_each(text(name), exempt.__contains__), -1.0, ceiling)
        return ceiling


@lru_cache(maxsize=16)
def applied_policies(policy: Policy, method: str | None) -> dict[str, AppliedPolicy]:
    """By target."""
    return {name: AppliedPolicy(policy, resource, method) for name, resource in RESOURCES.items()}


def planned(policy: Policy, plan: Any, estimate: Any, request: Any) -> Any:
    """The time to plan a queue with: the method's own or its estimate, within the policy."""
    return np.minimum(np.maximum(np.where(plan > 0, plan, estimate), policy.min_time), request)


def rules_in_words(bits: int) -> Collection[str]:
    return [words for bit, words in _WORDS.items() if bits & bit]


def _labels(records: Records, name: str) -> Labels:
    codes, positions = np.unique(records[name], return_inverse=True)
    return Labels(positions, [records.texts[code] for code in codes.tolist()])


def _each(labels: Labels | str | None, function: Callable[[Any], Any]) -> Any:
    if isinstance(labels, Labels):
        return np.array([*map(function, labels.texts), function(None)])[labels.codes]
    return function(labels)
