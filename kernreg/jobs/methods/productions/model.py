"""The methods mle, linear and kernel for one target."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any, Self

import numpy as np

from kernreg.common import progress
from kernreg.common.errors import Count, warn
from kernreg.common.model_file import State
from kernreg.compute.jit import read_only
from kernreg.compute.productions import tables as t
from kernreg.compute.productions.answers import answer_all
from kernreg.compute.productions.loop import Jobs, process_events
from kernreg.compute.productions.nodes import ODD_POWER
from kernreg.compute.requests.calibrator import (
    calibration_from_state,
    calibration_to_state,
    new_calibration,
)
from kernreg.compute.requests.codes import FORECAST_COLUMNS, MEASURED, NO_EVIDENCE
from kernreg.compute.requests.events import event_order
from kernreg.compute.streaming.least_squares import THETA
from kernreg.compute.streaming.moments import WEIGHT
from kernreg.jobs.methods.productions import group_store
from kernreg.jobs.methods.productions.drift import Shift
from kernreg.jobs.methods.productions.explanation import explain
from kernreg.jobs.methods.productions.group_store import GroupStore
from kernreg.jobs.methods.productions.kernel_correction import KernelCorrection
from kernreg.jobs.methods.productions.layout import Layout, texts_of
from kernreg.jobs.methods.protocol import Options
from kernreg.jobs.new_jobs import NewJobs
from kernreg.jobs.store.records import Records

_EVENTS_PER_CALL = 400_000  # Ctrl-C is seen between kernel calls
_SETTLED_GROUP = 500  # results, before a group's slopes are worth showing
# Calibration judges a model that learns all day. One that learns nightly meets each shift in full.
_WORK_SHARE = 0.85
_MAX_SHIFTS, _POWERS_COMPARED = 100, 1001
_UNCHOSEN, _NOTHING, _NO_STEPS = Layout((), ()), np.empty((0, 0)), np.empty(0, t.STEPS)


@dataclass(frozen=True)
class ProductionModel:
    """Groups of like jobs, each with a level, slopes and past residuals. See `TargetModel`.

    Attributes:
        shifts: The latest that were noticed, oldest first.
        learnt: The jobs of the latest update and its events, if `options.forecasts` asks for them.
    """

    options: Options
    layout: Layout
    store: GroupStore
    calibration: np.ndarray
    kernel: KernelCorrection | None = None
    shifts: tuple[Shift, ...] = ()
    learnt: tuple[Jobs, np.ndarray] | None = field(default=None, repr=False)

    @classmethod
    def empty(cls, options: Options, layout: Layout = _UNCHOSEN) -> Self:
        """A model that has seen no job. Without a `layout`, the first jobs choose one."""
        kernel = KernelCorrection(layout, options) if options.method == "kernel" else None
        store = GroupStore.empty(*layout.settings(options))
        return cls(options, layout, store, new_calibration(), kernel)

    def predict(self, jobs: NewJobs, risk: float | None = None) -> np.ndarray:
        """Forecasts for new jobs. Another `risk` scales the work risk too."""
        limits = jobs.fields[self.options.resource.limit]
        return self.answers(self.layout.of_new(jobs), limits, jobs.now, risk)

    def answers(
        self,
        matrix: np.ndarray,
        limits: Any = math.nan,
        now: float = -math.inf,
        risk: float | None = None,
        for_slot: bool = False,
        steps: tuple[np.ndarray, np.ndarray] = (_NO_STEPS, _NOTHING),
    ) -> np.ndarray:
        """Forecasts for a matrix of jobs, whose own requests are `limits`.

        Slots are counted by jobs alone, and their events are ours to choose.
        """
        options, extra = self.options, _NOTHING
        if self.kernel is not None or not isinstance(limits, float):
            extra = np.zeros((2, matrix.shape[1]))
            extra[0], extra[1], limits = limits, self.kernel.of(matrix) if self.kernel else 0, 0.0
        factor = 1.0 if risk is None else risk / options.risk
        call = (
            _gains(options.risk, 1.0 if for_slot else options.work_risk),
            factor,
            not for_slot,
            now,
            limits,
        )
        return answer_all(self.store.arrays, self.calibration, matrix, extra, call, *steps)

    def steps(self, jobs: NewJobs, risk: float | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Each job's STEPS, and the variance that each label adds to the level of a new group."""
        steps = np.zeros(len(jobs), t.STEPS), np.zeros((len(jobs), len(self.layout.labels)))
        limits = jobs.fields[self.options.resource.limit]
        self.answers(self.layout.of_new(jobs), limits, jobs.now, risk, steps=steps)
        return steps

    def explain(self, job: NewJobs, risk: float | None = None) -> dict[str, Any]:
        """Where one job's forecast comes from."""
        weights = self.kernel.weights() if self.kernel else {}
        return explain(self.layout, self.store.tables, job, self.steps(job, risk)[0][0], weights)

    def update(self, records: Records, arrived: np.ndarray) -> tuple[Self, np.ndarray]:
        """Learn the arrived records, and note in them what each was told at submission."""
        if self.layout is _UNCHOSEN:
            layout = records.shared("layout", lambda: Layout.choose(records, self.options))
            # Jobs that came before the first result were submitted all the same.
            return self.empty(self.options, layout).update(records, np.ones(len(records), bool))
        n, target = np.count_nonzero(arrived), self.options.target
        rows = slice(None) if n == len(records) else np.flatnonzero(arrived)
        new = records if n == len(records) else records.shared(n, lambda: records.take(rows))
        values, outcomes = records.evidence(target)
        requests = records[f"{target}_request"][rows].copy()
        model, answers = self._learn(new, records, values[rows], outcomes[rows], requests)
        records[f"{target}_request"][rows] = requests
        if new is records:
            return model, answers
        forecasts = np.full((len(records), FORECAST_COLUMNS), np.nan)
        forecasts[rows] = answers
        return model, forecasts

    def append(self, records: Records) -> Self:
        """`update` for the last record alone, at a cost that the others do not add to."""
        requests = records[f"{self.options.target}_request"][-1:]
        evidence = records.last_evidence(self.options.target)
        model, forecasts = self._learn(records.last(), records, *evidence, requests)
        records.note_last_estimate(self.options.target, forecasts)
        return model

    def reindexed(self, records: Records) -> Self:
        """The groups do not depend on the records."""
        return self

    def weights(self, records: Records) -> dict[str, float]:
        """θ of the latest settled group, or the kernel's weights where it is in use."""
        if self.kernel and (weights := self.kernel.weights()):
            return weights
        groups, tables = self.store.used("groups"), self.store.tables
        if not groups["count"].any():
            return {}
        groups = groups[groups["count"] >= min(_SETTLED_GROUP, groups["count"].max())]
        latest = groups[np.argmax(groups["latest"])]
        rows = tables.moments[latest.stats_row, WEIGHT, -1, -1] + latest.borrowed
        size = max(latest.mean_events, 1.0) if self.options.resource.grows_while_running else 1.0
        theta = size * tables.models[latest.stats_row, THETA] / np.sqrt(rows)
        return dict(zip(self.layout.features, theta.tolist(), strict=True))

    def _learn(
        self,
        records: Records,
        known: Records,
        values: np.ndarray,
        outcomes: np.ndarray,
        requests: np.ndarray,
    ) -> tuple[Self, np.ndarray]:
        options, n = self.options, len(records)
        odd_power, events, *timeline = records.shared(
            self.layout, lambda: _timeline(records, known, self.layout, options.every)
        )
        if options.resource.per_event:  # it was worked out from the power
            outcomes = np.where(odd_power, NO_EVIDENCE, outcomes)
        limits = read_only(records.limits(options.target))
        evidence = read_only(values), read_only(outcomes, np.int32)
        outputs = requests, np.zeros((n, FORECAST_COLUMNS)), np.zeros(n, t.TRACE)
        jobs = Jobs._make((*timeline, limits, *evidence, np.zeros(n), *outputs))
        store, calibration, kernel = self.store.successor(), self.calibration.copy(), self.kernel
        call, done = (_gains(options.risk, options.work_risk), group_store.MAX_GROUPS), 0
        while done < len(events):
            if n > 1:
                progress.report(f"Learning {options.target}", done // 2, len(events) // 2)
            batch = events[done : done + _EVENTS_PER_CALL]
            if kernel is not None:
                batch, results = _until_refit(batch, jobs, kernel)
            done += len(batch)
            while len(batch):
                taken = process_events(store.arrays, calibration, tuple(jobs), batch, call)
                batch = batch[taken:]
                store = store.with_room() if len(batch) else store
            if kernel is not None:
                trace = jobs.trace[results]
                residuals = np.where(trace["odd"], np.nan, trace["residual"])
                kernel = kernel.including(jobs.columns[:, results], residuals)
        _warn_of_odd(records, odd_power | (jobs.trace["odd"] > 0))
        shifts = self.shifts
        for i in np.flatnonzero(jobs.trace["shift"]).tolist():
            labels, trace = self.layout.shared_labels(texts_of(records, i)), jobs.trace[i]
            figures = trace.shift_began, jobs.end[i], trace.shift - 1
            shifts = (*shifts, Shift(labels, *map(float, figures)))[-_MAX_SHIFTS:]
        learnt = (jobs, events) if options.forecasts else None
        model = type(self)(options, self.layout, store, calibration, kernel, shifts, learnt)
        return model, jobs.forecasts

    def to_state(self) -> State:
        """What a model file holds of this target."""
        return {
            "calibration": calibration_to_state(self.calibration),
            "layout": asdict(self.layout),
            "tables": self.store.to_state(),
            "kernel": self.kernel and self.kernel.to_state(),
            "shifts": [shift._asdict() for shift in self.shifts],
        }

    @classmethod
    def from_state(cls, state: State, options: Options, records: Records) -> Self:
        """The inverse of `to_state`."""
        layout, kernel = Layout.from_state(state["layout"]), None
        if options.method == "kernel":
            kernel = KernelCorrection.from_state(state["kernel"], layout, options)
        store = GroupStore.from_state(state["tables"], *layout.settings(options))
        calibration = calibration_from_state(state["calibration"])
        shifts = tuple(Shift(**shift) for shift in state["shifts"])
        return cls(options, layout, store, calibration, kernel, shifts)


def _gains(risk: float, work_risk: float) -> tuple[float, ...]:
    """Slow, as thousands of jobs are in flight and kills come in bursts. It never raises a risk."""
    return risk, _WORK_SHARE * work_risk if work_risk < 1 else 1.0, 0.5, 0.03, 0.0, 0.0, 3.3


def _warn_of_odd(records: Records, odd: np.ndarray) -> None:
    """Of each job once, though each target finds it."""
    told = records.shared("odd", lambda: np.zeros(len(odd), bool))
    if count := int((odd & ~told).sum()):
        first, told[odd] = records.job_id(int(np.argmax(odd & ~told))), True
        problem = " with a power, a number of events or a size that cannot be true"
        problem += f" (first: {first})" if first else ""
        warn("discounted ", Count(count, "job"), problem, kind="odd_jobs")


def _until_refit(
    events: np.ndarray, jobs: Jobs, kernel: KernelCorrection
) -> tuple[np.ndarray, np.ndarray]:
    """The first events, for which the kernel stays as it is, and their results. Corrects them."""
    at = np.flatnonzero((events < 0) & (jobs.outcome[~events] == MEASURED))[: kernel.until_refit]
    events = events[: at[-1] + 1] if len(at) == kernel.until_refit else events
    due = np.maximum(events, ~events)
    if kernel.regressor is not None:
        due = np.unique(due)
    jobs.correction[due] = 0.0 if kernel.regressor is None else kernel.of(jobs.columns[:, due])
    return events, ~events[at]


def _timeline(
    records: Records, known_records: Records, layout: Layout, every: int
) -> tuple[np.ndarray, ...]:
    """What all targets share: which powers are odd, the events, and what `Jobs` begins with."""
    by_submit = records.by_submit() if len(records) > 1 else np.zeros(len(records), np.int64)
    known = records["submit"][by_submit]
    if every > 1:  # the paper's blocks, which know what had ended when they began
        known = known[np.arange(len(known)) // min(every, len(known)) * min(every, len(known))]
    submit, start, end = (read_only(records[name]) for name in ("submit", "start", "end"))
    ended = read_only(np.arange(end.searchsorted(np.inf)), np.int64)
    events = event_order(read_only(by_submit, np.int64), read_only(known), ended, end)
    serial = read_only(records["serial"], np.int64)
    matrix, powers = layout.of_records(records), known_records["hs06"][-_POWERS_COMPARED:]
    # The loop would take its unit of power from an odd first job.
    powers = np.sort(powers[powers > 0])
    ratios = records["hs06"] / (powers[len(powers) // 2] if len(powers) else np.nan)
    odd = (ratios > ODD_POWER) | (ratios < 1 / ODD_POWER)
    matrix[np.ix_([name == "hs06" for name in layout.columns], odd)] = np.nan
    return odd, events, matrix, serial, submit, start, end
