"""Applying a policy to forecasts: for one job, for a table and for a replay alike."""

import math
from collections.abc import Callable, Collection
from functools import lru_cache, partial
from typing import Any

import numpy as np

from kernreg.common.units import DAY
from kernreg.compute.jit import read_only
from kernreg.compute.requests import policy as rules
from kernreg.compute.requests.codes import BASIS, ESTIMATE, FORECAST_COLUMNS, OWN_BASIS, REQUEST
from kernreg.jobs.arrays import Labels
from kernreg.jobs.methods.protocol import ColumnRoles
from kernreg.jobs.new_jobs import NewJobs
from kernreg.jobs.requests.ceilings import Ceilings
from kernreg.jobs.requests.own_past import round_steps
from kernreg.jobs.requests.policy import Policy
from kernreg.jobs.requests.retries import Bounds, attempts_behind, for_attempt
from kernreg.jobs.requests.scripts import least_for, least_for_all
from kernreg.jobs.resources import RESOURCES, Resource
from kernreg.jobs.store.records import Records

_SCRIPT = 1 << 30  # beside the bits of the compiled rules
_WORDS = {
    _SCRIPT: "it is lowered only as far as steady runs of this very script allow",
    rules.RETRY: "a later attempt gets more, and at least the job's own request",
    rules.NO_HISTORY: "no history applies, so the job keeps its own request",
    rules.EXEMPT: "the policy leaves this user or account alone",
    rules.FEW_RESULTS: "fewer jobs like it have ended than the policy asks for",
    rules.HEADROOM: "the policy's headroom was added",
    rules.FLOOR: "raised to the policy's floor",
    rules.RAISED: "the user asks for more than for recent jobs like it, and keeps that",
    rules.UNKNOWN_USE: "the use of jobs like it could not be measured, so it gets what sufficed",
    rules.OWN: "no more than the job's own request",
    rules.PASTED: "a request that may be pasted and stay is lowered only with a margin",
    rules.SMALL_SAVING: "the saving is too small to be worth a change",
    rules.NO_EVIDENCE: "no more than the job's own request, as nothing shows that to be too small",
    rules.EVIDENCE: "a like job was killed at this request or needed more, or its input is larger",
    rules.CEILING: "no more than the log's largest limit, or twice the largest need",
    rules.QUEUE: "no more than the queue's limit",
}


class AppliedPolicy:
    """A policy as it bears on one resource, for the forecasts of one method."""

    def __init__(self, policy: Policy, resource: Resource, roles: ColumnRoles | None) -> None:
        self.policy, self.resource, self.target = policy, resource, resource.name
        self._workflow = roles is not None and roles.method == "workflow"
        self._limit, self._asked = resource.limit, resource.asked
        self._floor, self.headroom = policy.floor(resource), policy.headroom(resource)
        steps = round_steps(resource)
        terms = self._floor, self.headroom, policy.min_history, policy.min_saving
        self._terms = np.array(
            [*terms, policy.lowers_only(resource), *steps, self._workflow, resource.per_node], float
        )
        self._shown = Ceilings(resource, roles.features if roles else (), self._workflow)
        self._min_runs = policy.min_memory_runs * resource.per_node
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

    def to_job(self, job: NewJobs, forecast: np.ndarray, past: np.ndarray) -> int:
        """Change one job's forecast in place, and return the rules that shaped it."""
        own, told = job.fields[self._limit], job.source.get(self._asked, 0) > 0
        limit = float(self._ceilings(job.fields, job.text)) if self._by_job else math.inf
        bits = rules.decide(forecast, own, told, limit, past, self._terms)
        if bits & rules.LEFT_ALONE:
            return bits
        request = decided = forecast.item(REQUEST)
        if self._min_runs and request < own:
            least = least_for(job.fields, job.records, self.resource, self._min_runs)
            request = float(self._at_least(least, request, own, limit))
            bits |= _SCRIPT * (request > decided)
        retried, stranger = job.source.get("attempt", 0) > 1, forecast.item(BASIS) != OWN_BASIS
        ceiling, strict = math.nan, False
        if limit == math.inf and (retried or stranger or not request <= own):
            amount = math.inf if retried else max(request, own)
            ceiling, strict = self._shown.of_job(job.records, job.fields, job.now, amount)
        if stranger and request < own > ceiling:
            request, bits = own, bits | rules.RAISED
        if request > (ceiling := max(ceiling, self._floor, own)):
            request, bits = ceiling, bits | rules.CEILING
        if retried:
            later = self._retried(request, job.fields, job.text, ceiling if strict else limit)
            request, bits = float(later), bits | rules.RETRY * bool(later > request)
        if request != decided:
            forecast[REQUEST], forecast[ESTIMATE] = request, min(forecast[ESTIMATE], request)
        return bits

    def to_table(self, jobs: NewJobs, forecasts: np.ndarray, past: np.ndarray) -> None:
        """Change the forecasts for a table in place."""
        told, now = jobs.source.has(self._asked), np.full(len(jobs), jobs.now)
        self._apply(forecasts, jobs.fields, jobs.text, told, past, jobs.records, now)

    def to_advice(self, jobs: NewJobs, requests: Any, results: Any) -> np.ndarray:
        """Standing requests (NaN: no change), which are their own evidence."""
        forecasts = np.zeros((len(jobs), FORECAST_COLUMNS))
        forecasts[:, REQUEST] = forecasts[:, ESTIMATE] = requests
        forecasts[:, BASIS] = OWN_BASIS * (requests > 0)
        past = np.zeros((len(jobs), rules.PAST_SIZE))
        past[:, rules.RESULTS], past[:, rules.NAMED] = results, True
        self.to_table(jobs, forecasts, past)
        return forecasts[:, REQUEST]

    def to_records(self, records: Records, forecasts: np.ndarray, past: np.ndarray) -> None:
        """The same for the forecasts of records at their submission."""
        told, text = records[f"{self.target}_limit"] > 0, partial(_labels, records)
        self._apply(forecasts, records, text, told, past, records, records["submit"])

    def pasted(self, records: Records, past: np.ndarray) -> np.ndarray:
        """Which records seem to have a request of ours as their own, given their `past`."""
        pasted = rules.are_pasted(read_only(records[self._limit]), past, self._terms)
        return pasted & ~(records[f"{self.target}_limit"] > 0)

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
        told: np.ndarray,
        past: np.ndarray,
        records: Records,
        times: np.ndarray,
    ) -> None:
        """Each job's ceiling follows the `records` that had ended by its time."""
        own, requests = read_only(columns[self._limit]), forecasts[:, REQUEST]
        limits = self._ceilings(columns, text) if self._by_job else np.inf
        limits = read_only(np.broadcast_to(limits, len(own)))
        ours = (
            rules.decide_all(forecasts, own, told, limits, past, self._terms) & rules.LEFT_ALONE
            == 0
        )
        if self._min_runs:
            least = least_for_all(columns, times, records, self.resource, self._min_runs)
            lowered = ours & (requests < own)
            np.copyto(requests, self._at_least(least, requests, own, limits), where=lowered)
        retried, stranger = columns["attempt"] > 1, forecasts[:, BASIS] != OWN_BASIS
        open_ended = ours & (limits == np.inf) & (retried | stranger | ~(requests <= own))
        if len(rows := np.flatnonzero(open_ended)) and len(records):
            shown, strict = self._shown.of_jobs(records, columns, rows, times[rows])
            # A stranger who asks for more than any job has is like none of them.
            least = np.where(stranger[rows] & (own[rows] > shown), own[rows], 0)
            shown = np.maximum(shown, np.fmax(own[rows], self._floor))
            requests[rows] = np.fmin(np.maximum(requests[rows], least), shown)
            limits = limits.copy()
            limits[rows] = np.where(strict, shown, np.inf)
        if retried.any():
            requests[:] = np.where(ours, self._retried(requests, columns, text, limits), requests)
        np.copyto(forecasts[:, ESTIMATE], requests, where=requests < forecasts[:, ESTIMATE])

    def _at_least(self, least: Any, request: Any, own: Any, limit: Any) -> Any:
        """A lowered request with a floor, or the job's own if that leaves too small a saving."""
        request = np.maximum(request, least)
        return np.minimum(
            np.where(request > (1 - self.policy.min_saving) * own, own, request), limit
        )

    def _retried(self, first: Any, columns: Any, text: Callable[[str], Any], limit: Any) -> Any:
        """The request for each job's `attempt`, within the queue's `limit`."""
        if not self._limit:
            return first
        lag, own = (
            partial(attempts_behind, self.resource, by_default=self._workflow),
            columns[self._limit],
        )
        attempt = columns["attempt"] - _each(text("retry_reason"), lag)
        later = np.minimum(for_attempt(first, attempt, own, self.policy.retry_factor), limit)
        return np.fmin(later, own) if self.policy.lowers_only(self.resource) else later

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
def applied_policies(policy: Policy, roles: ColumnRoles | None) -> dict[str, AppliedPolicy]:
    """By target."""
    return {name: AppliedPolicy(policy, resource, roles) for name, resource in RESOURCES.items()}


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
