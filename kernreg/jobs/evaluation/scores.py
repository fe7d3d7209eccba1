"""Scores a replay's estimates and requests, beside the users' own and two rules of thumb."""

import numpy as np

from kernreg.compute.requests.baselines import rules_of_thumb
from kernreg.jobs.evaluation.memory_time import MemoryTime
from kernreg.jobs.evaluation.verdict import Share, Verdict
from kernreg.jobs.requests.kills import Needs, kill_shares
from kernreg.jobs.resources import RESOURCES
from kernreg.jobs.store.records import Records

WARM_UP = 5  # the first fifth of the jobs is not scored


class Scorer:
    """Its arrays, and those that it is given, have one value for each job, by submission.

    A job that its request would have killed runs again under its own limit (without one, under
    what it needed), and both count as reserved. One that dies of its own request is not killed by
    a rival who left that as it was. The rules of thumb learn only at each `refresh`, as we do.
    """

    def __init__(
        self, records: Records, by_submit: np.ndarray, target: str, refresh: float | None
    ) -> None:
        resource, needs = RESOURCES[target], Needs.of(records, target).take(by_submit)
        self._is_time = resource.grows_while_running
        values, limits, known = needs.values, needs.own, needs.values > 0
        self.actual = values
        # Where stating a limit is the rule, the few jobs without one give nothing to compare with.
        if self._is_time and 2 * (known & (limits > 0)).sum() > known.sum():
            known &= limits > 0
        usable = np.flatnonzero(known)
        columns = records["user"], records["submit"], known_at(records["end"], refresh)
        user, submit, end = (column[by_submit[usable]] for column in columns)
        rules = rules_of_thumb(user, values[usable], submit, end, np.argsort(by_submit[usable]))
        warm_up = len(usable) // WARM_UP
        self.scored = usable[warm_up:]
        self._values, self._limits = values[self.scored], limits[self.scored]
        self._cpus = np.nan_to_num(records["cpus"][by_submit[self.scored]], nan=1)
        self._users = records["user"][by_submit[self.scored]]
        self._runtimes = records["runtime"][by_submit[self.scored]]
        self._needs, ceiling = needs.take(self.scored), self._limits if self._is_time else np.nan
        self._needed = self._needs.needed
        self._last_two, self._percentile = (
            np.where(np.isnan(rule[warm_up:]), self._limits, np.fmin(rule[warm_up:], ceiling))
            for rule in rules
        )
        self._stated = 2 * (self._limits > 0).sum() > len(self._limits)
        timed = resource.per_node and records.has_values("runtime")
        self._memory_time = MemoryTime(records, by_submit, target, columns[2]) if timed else None

    def scores(self, estimates: np.ndarray, requests: np.ndarray) -> dict[str, float]:
        """Where a rule or a user has no number for a job, it is given ours."""
        estimate, request = estimates[self.scored], requests[self.scored]
        answered = ~np.isnan(estimate + request)
        count = int(answered.sum())

        def mean(values: np.ndarray) -> float:
            return float(values.sum(where=answered) / count) if count else np.nan

        def errors(guess: np.ndarray) -> tuple[float, float]:
            guess = np.where(np.isnan(guess), estimate, guess)
            error = np.abs(guess - self._values)
            return mean(error), 1 - mean(error / np.maximum(guess, self._values))

        def costs(asked: np.ndarray) -> tuple[float, np.ndarray]:
            killed, reserved = self._costs(np.where(np.isnan(asked), request, asked))
            return mean(killed), reserved

        mae, accuracy = errors(estimate)
        mae_last_two, accuracy_last_two = errors(self._last_two)
        killed, reserved = costs(request)
        killed_by_rule, reserved_by_rule = costs(self._percentile)
        scores = {
            "jobs": count,
            "mae": mae,
            "rmse": float(np.sqrt(mean((estimate - self._values) ** 2))),
            "accuracy": accuracy,
            "killed": killed,
            "reserved": mean(reserved),
            "mae_last_two": mae_last_two,
            "accuracy_last_two": accuracy_last_two,
            "killed_percentile_rule": killed_by_rule,
            "reserved_percentile_rule": mean(reserved_by_rule),
            "mae_vs_last_two": _ratio(mae, mae_last_two),
            "reserved_vs_percentile_rule": _ratio(mean(reserved), mean(reserved_by_rule)),
        }
        runtimes = self._needed if self._is_time else self._runtimes
        about = (self._costs(request)[0], runtimes, self._cpus, self._users)
        scores = kill_shares(*(column[answered] for column in about)) | scores
        if self._stated:
            scores["mae_users"], scores["accuracy_users"] = errors(self._limits)
            scores["killed_users"], reserved_by_users = (
                mean(self._needs.doomed),
                costs(self._limits)[1],
            )
            scores["reserved_users"] = mean(reserved_by_users)
            scores["reserved_vs_users"] = _ratio(scores["reserved"], scores["reserved_users"])
            if self._is_time:
                saved = mean((reserved_by_users - reserved) * self._cpus) * count
                scores["core_hours_saved"] = saved / 3600
                scores["core_hours_vs_users"] = _ratio(
                    mean(reserved * self._cpus), mean(reserved_by_users * self._cpus)
                )
        return scores | (self._memory_time.scores(requests) if self._memory_time else {})

    def verdict(
        self, requests: np.ndarray, risk: float, work_risk: float, retried: bool
    ) -> Verdict:
        """Of the jobs that have a request of ours."""
        request, doomed = requests[self.scored], self._needs.doomed
        killed, reserved = self._costs(request)
        theirs = self._costs(np.where(self._limits > 0, self._limits, request))[1]
        seconds = np.nan_to_num(self._needed if self._is_time else self._runtimes, nan=1)
        work, weight = seconds * self._cpus, self._cpus if self._is_time else seconds
        answered, added = request > 0, killed & ~doomed

        def share(parts: np.ndarray, wholes: np.ndarray) -> Share:
            return Share.of(parts[answered], wholes[answered])

        saved = share((theirs - reserved) * weight, theirs * weight) if self._stated else None
        jobs = np.ones(len(request))
        kills = share(added, jobs), share(added * work, work), share(doomed, jobs).value
        return Verdict(int(answered.sum()), risk, work_risk, saved, *kills, retried)

    def _costs(self, requests: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        killed, reserved = self._needs.verdicts(requests)
        theirs = self._needs.doomed & (requests >= self._limits)
        return killed & ~theirs, np.where(theirs, requests, reserved)


def known_at(ends: np.ndarray, refresh: float | None) -> np.ndarray:
    """When a model that is updated at each multiple of `refresh` learns of these results."""
    return np.ceil(ends / refresh) * refresh if refresh else ends


def _ratio(ours: float, theirs: float) -> float:
    return ours / theirs if theirs > 0 else np.nan
