"""The workflow method for one target."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, Self

import numpy as np

from kernreg.common import progress
from kernreg.common.model_file import State
from kernreg.compute.jit import read_only
from kernreg.compute.requests.calibrator import (
    calibration_from_state,
    calibration_to_state,
    new_calibration,
)
from kernreg.compute.requests.codes import FORECAST_COLUMNS
from kernreg.compute.requests.events import event_order
from kernreg.compute.requests.floors import stale_after
from kernreg.compute.threads import spans
from kernreg.compute.workflows import runs as run
from kernreg.compute.workflows import sizing, sweep
from kernreg.compute.workflows.trend import ELASTICITY
from kernreg.jobs.methods.protocol import Options
from kernreg.jobs.methods.workflows.inputs import Inputs
from kernreg.jobs.methods.workflows.processes import (
    NO_TIMES,
    POOL,
    PackedProcesses,
    Runs,
    pack_processes,
    runs_from_state,
    runs_to_state,
)
from kernreg.jobs.new_jobs import NewJobs
from kernreg.jobs.resources import RUNTIME
from kernreg.jobs.store.records import Records

_EVENTS_PER_BATCH = 20_000  # Ctrl-C is seen between kernel calls
# The last fields of `Terms`. Times scatter more than peaks do, and decide which tasks end first.
_OF_PEAKS, _OF_TIMES = (0.07, 0.4, 0.2, 0.0, 0.0), (0.15, 1.0, 1.5, 0.3, 0.5)
# A task that needs too much time ends late, so a lack of kills so far allows no more risk.
_LOWEST_PEAK_LEVEL, _LOWEST_TIME_LEVEL = -1.5, 0.0
_RULES = {
    sizing.FEW_RESULTS: f"fewer than {sizing.MIN_RESULTS} tasks of this process have ended",
    sizing.BEYOND: "the input is larger than any so far, so the request and its margin grow",
    sizing.OUTLASTED: "tasks of this process have been running for longer than any that ended",
    sizing.UNDER_WAY: "tasks of this process are still running, and the quick ones end first",
    sizing.AT_PRESET: "the margin stops at the task's own request",
    sizing.AFTER_KILL: "the latest task of this process was killed at its limit",
}


@dataclass(frozen=True)
class WorkflowModel:
    """Learning gives a new model, so one that is in use never changes.

    Attributes:
        runs: For each process, the matrix of `compute.workflows.runs`.
        running: For each process, the `_times` of its running tasks.
        labels: The inputs that hold text.
        since: When the first result came. No task that was submitted earlier had a forecast.
    """

    options: Options
    inputs: Inputs
    calibration: np.ndarray
    nominal: np.ndarray
    labels: frozenset[str] = frozenset()
    runs: Runs = field(default_factory=dict)
    running: Mapping[str, np.ndarray] = field(default_factory=dict)
    since: float = math.inf

    @classmethod
    def empty(cls, options: Options) -> Self:
        """A model that has seen no job."""
        blank = cls(options, Inputs.of(options), new_calibration(), np.empty(0, bool))
        return blank._on(Records.empty())

    def update(self, records: Records, arrived: np.ndarray) -> tuple[Self, np.ndarray]:
        """Take the `arrived` records in time order, and note their requests there."""
        arrived = arrived | (not self.runs)  # A model is made only once there is a result.
        model, rows = self._on(records), np.flatnonzero(arrived)
        values, outcomes = (column[rows] for column in records.evidence(self.options.target))
        waiting = records.take(np.flatnonzero(~arrived & np.isinf(records["end"])))
        new = records if arrived.all() else records.take(rows)
        learnt, made, asked = model._learn(new, values, outcomes, model._running_in(waiting))
        records[f"{self.options.target}_request"][rows] = asked
        forecasts = np.full((len(records), FORECAST_COLUMNS), np.nan)
        forecasts[rows] = made
        return learnt, forecasts

    def append(self, records: Records) -> Self:
        """Learn from the last record alone."""
        running, last = dict(self.running), records.last()
        if (at := records.replaced[-1]) >= 0:
            for name, times in self._running_in(records.take(slice(at, at + 1))).items():
                same = (running[name] == times).all(axis=0)
                running[name] = np.delete(running[name], same.argmax(), axis=1)
        evidence = records.last_evidence(self.options.target)
        learnt, made, asked = self._learn(last, *evidence, running)
        records.note_last_estimate(self.options.target, made)
        records[f"{self.options.target}_request"][-1] = asked[0]
        for name, times in self._running_in(last).items():
            running[name] = _merged(times, running.get(name))
        return replace(learnt, running=running)

    def predict(self, jobs: NewJobs, risk: float | None = None) -> np.ndarray:
        """Forecasts for new jobs, at the model's risk unless another is given."""
        return self._forecast(jobs, risk)[0]

    def explain(self, job: NewJobs, risk: float | None = None) -> dict[str, Any]:
        """The job's process, how many runs and tasks it has, and the trend in each feature."""
        _, bits, fit = self._forecast(job, risk)
        name = self.inputs.of_jobs(job, self.labels)[1][0]
        runs = self.runs.get(name, np.empty((0, run.FEATURES)))
        features: dict[str, dict[str, float] | None] = {}
        if len(runs) and not bits & sizing.FEW_RESULTS:
            for f, feature in self._known_features(runs):
                seen = runs[:, run.FEATURES + f]
                features[feature] = None
                if not self.nominal[f]:
                    features[feature] = {
                        "elasticity": float(fit[ELASTICITY, f]),
                        "smallest": float(np.nanmin(seen)),
                        "largest": float(np.nanmax(seen)),
                    }
        return {
            "group": {self.inputs.process: name or None},
            "runs": len(runs),
            "tasks": int(runs[:, run.TASKS].sum()),
            "trend": {name: trend for name, trend in features.items() if trend},
            "inputs": [self.inputs.process, *features, "attempt", "retry_reason"],
            "rules": [words for bit, words in _RULES.items() if bits & bit],
        }

    def reindexed(self, records: Records) -> Self:
        """Without the processes of which no record is left."""
        names = {POOL, *self.inputs.of_records(records)[1]}
        kept = {name: runs for name, runs in self.runs.items() if name in names}
        return replace(self, runs=kept)._on(records)

    def weights(self, records: Records) -> dict[str, float]:
        """For each numeric feature, the percent that need grows by for one percent more of it.

        That is the mean over the processes, by their tasks, at the latest run of each.
        """
        sums: dict[str, np.ndarray] = {}
        for name, runs in self.runs.items():
            if name is POOL or not (known := self._known_features(runs)):
                continue
            task = np.full((1, sweep.FEATURES + len(self.nominal)), np.nan)
            task[0, sweep.SUBMIT] = runs[-1, run.SUBMIT]
            task[0, sweep.FEATURES :] = runs[-1, run.FEATURES :]
            fit = self._size(task, np.ones(1, np.int64), [name], None)[2]
            for f, feature in known:
                if not self.nominal[f]:
                    part = runs[:, run.TASKS].sum() * np.array([fit[ELASTICITY, f], 1])
                    sums[feature] = sums.get(feature, 0) + part
        return {feature: float(total / tasks) for feature, (total, tasks) in sums.items()}

    def to_state(self) -> State:
        """Running tasks are left to the records."""
        return {
            "calibration": calibration_to_state(self.calibration),
            "since": self.since,
            "features": list(self.inputs.features),
            "processes": runs_to_state(self.runs, len(self.inputs.features)),
        }

    @classmethod
    def from_state(cls, state: State, options: Options, records: Records) -> Self:
        """The model that `to_state` described, checked."""
        blank, calibration = cls.empty(options), calibration_from_state(state["calibration"])
        if state["features"] != list(blank.inputs.features):
            raise ValueError("the stored features are not the model's")
        runs = runs_from_state(state["processes"], len(blank.inputs.features))
        stored = replace(blank, calibration=calibration, runs=runs, since=float(state["since"]))
        return stored._on(records.in_order())

    def _on(self, records: Records) -> Self:
        columns = (self.inputs.process, *self.inputs.features)
        return replace(
            self,
            nominal=self.inputs.nominal(records, self.options),
            labels=frozenset(filter(records.is_label, columns)),
            running=self._running_in(records),
        )

    def _running_in(self, records: Records) -> dict[str, np.ndarray]:
        rows = np.flatnonzero(np.isinf(records["end"]) & np.isfinite(records["start"]))
        if len(rows) == 0:
            return {}
        running = records.take(rows)
        positions, names, _ = self.inputs.of_records(running)
        return dict(zip(names, _times(running, positions, len(names)), strict=True))

    def _known_features(self, runs: np.ndarray) -> list[tuple[int, str]]:
        known = ~np.isnan(runs[:, run.FEATURES :]).all(axis=0)
        return [(f, self.inputs.features[f]) for f in np.flatnonzero(known).tolist()]

    def _learn(
        self,
        new: Records,
        values: np.ndarray,
        outcomes: np.ndarray,
        running: Mapping[str, np.ndarray],
    ) -> tuple[Self, np.ndarray, np.ndarray]:
        """The model after new records, their forecasts, and the requests to judge them by."""
        target, (positions, names, features) = self.options.target, self.inputs.of_records(new)
        submit, end, asked = new["submit"], new["end"], new[f"{target}_request"]
        # A byte costs the seconds that it is held for, and a second costs the CPUs.
        weights = np.fmax(new["runtime" if self.options.resource.per_node else "cpus"], 1)
        columns = submit, new.limits(target), end, values, outcomes, weights, new["runtime"], asked
        tasks = np.column_stack([*columns, *features])

        ended = np.flatnonzero(np.isfinite(end))
        unasked = np.isnan(asked) & ((submit >= self.since) | (not self.runs))
        submitted = np.flatnonzero(unasked | self.options.forecasts)
        # At one moment, submissions go by process so that alike ones meet.
        submitted = submitted[np.lexsort((positions[submitted], submit[submitted]))]
        events = event_order(submitted, submit[submitted], ended, end[ended])

        times = _times(new, positions, len(names))
        counts = [own.shape[1] for own in times]
        times = [_merged(own, running.get(name)) for name, own in zip(names, times, strict=True)]
        processes = pack_processes(self.runs, names, len(features), counts, times)
        calibration = self.calibration.copy()
        forecasts = self._sweep(events, tasks, positions + 1, processes, None, calibration)[0]
        runs = {**self.runs, **processes.by_name(names)}
        since = self.since if self.runs else float(end.min(initial=math.inf, where=values > 0))
        learnt = replace(self, calibration=calibration, runs=runs, since=since)
        return learnt, forecasts, tasks[:, sweep.ASKED]

    def _forecast(self, jobs: NewJobs, risk: float | None) -> tuple[np.ndarray, int, np.ndarray]:
        positions, names, features = self.inputs.of_jobs(jobs, self.labels)
        tasks = np.full((len(jobs), sweep.FEATURES + len(features)), np.nan)
        tasks[:, sweep.SUBMIT] = np.fmax(jobs.fields["submit"], jobs.now)
        tasks[:, sweep.PRESET] = jobs.fields[self.options.resource.limit]
        for f, feature in enumerate(features):
            tasks[:, sweep.FEATURES + f] = feature
        return self._size(tasks, np.ones(len(jobs), np.int64) + positions, names, risk)

    def _size(
        self, tasks: np.ndarray, process_of: np.ndarray, names: Sequence[str], risk: float | None
    ) -> tuple[np.ndarray, int, np.ndarray]:
        times = [self.running.get(name, NO_TIMES) for name in names]
        processes = pack_processes(self.runs, names, len(self.nominal), [0] * len(names), times)
        events = np.lexsort((process_of, tasks[:, sweep.SUBMIT]))
        return self._sweep(events, tasks, process_of, processes, risk, self.calibration.copy())

    def _sweep(
        self,
        events: np.ndarray,
        tasks: np.ndarray,
        process_of: np.ndarray,
        processes: PackedProcesses,
        risk: float | None,
        calibration: np.ndarray,
    ) -> tuple[np.ndarray, int, np.ndarray]:
        """The tasks' forecasts, and for the last one the bits of its rules and its trend's fit."""
        options, scratch = self.options, sweep.scratch_for(len(self.nominal))
        resource, risks = options.resource, (float(options.risk), float(options.work_risk))
        factor, is_time = (risk or options.risk) / options.risk, resource.grows_while_running
        lowest = _LOWEST_PEAK_LEVEL if resource.per_node else _LOWEST_TIME_LEVEL
        tails = _OF_PEAKS if resource.per_node else _OF_TIMES
        terms = (*risks, lowest, factor, bool(options.cap), is_time, *tails)
        forecasts, bits = np.full((len(tasks) + 1, FORECAST_COLUMNS), np.nan), 0
        fixed = tasks, process_of, tuple(processes), self.nominal, terms, calibration, scratch
        for first, last in spans(len(events), _EVENTS_PER_BATCH):
            if first:
                progress.report(f"Replaying {options.target}", first, len(events))
            bits = sweep.sweep(events[first:last], *fixed, forecasts)
        return forecasts[:-1], bits, scratch[1]


def _times(tasks: Records, positions: np.ndarray, n_processes: int) -> list[np.ndarray]:
    """For each process, two rows: its tasks' ascending starts, and when they end or go stale."""
    starts = tasks["start"]
    ends = np.minimum(tasks["end"], starts + stale_after(read_only(tasks[RUNTIME.limit])))
    order = np.lexsort((starts, positions))
    times = np.array([starts[order], ends[order]])
    bounds = np.searchsorted(positions[order], np.arange(n_processes + 1)).tolist()
    return [times[:, first:last] for first, last in pairwise(bounds)]


def _merged(times: np.ndarray, others: np.ndarray | None) -> np.ndarray:
    if others is None:
        return times
    both = np.concatenate([times, others], axis=1)
    return both[:, np.argsort(both[0])]
