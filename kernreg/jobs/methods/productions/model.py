"""The methods mle, linear and kernel for one target."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from kernreg.common import progress
from kernreg.common.model_file import State
from kernreg.compute.jit import read_only
from kernreg.compute.productions import loop
from kernreg.compute.productions import tables as t
from kernreg.compute.productions.answers import answer_all
from kernreg.compute.requests.calibration import CALIBRATION_SIZE
from kernreg.compute.requests.codes import FORECAST_COLUMNS, MEASURED
from kernreg.compute.streaming.least_squares import THETA
from kernreg.compute.streaming.moments import WEIGHT
from kernreg.jobs.methods.productions import group_store
from kernreg.jobs.methods.productions.group_store import GroupStore
from kernreg.jobs.methods.productions.kernel_correction import KernelCorrection
from kernreg.jobs.methods.productions.layout import Layout
from kernreg.jobs.methods.protocol import Options, stored_vector
from kernreg.jobs.new_jobs import NewJobs
from kernreg.jobs.schema import LIMITS
from kernreg.jobs.store.records import Records

_JOBS_PER_CALL = 200_000  # Ctrl-C is seen between kernel calls
_JOBS_PER_ALARM = 100  # at the least
_SETTLED_GROUP = 500  # results, before a group's slopes are worth showing


class Trace(NamedTuple):
    """What the loop noted while it learnt some records; see `loop.Outputs`."""

    jobs: loop.Jobs
    notes: np.ndarray
    alarms: np.ndarray


@dataclass(frozen=True)
class ProductionModel:
    """Groups of like jobs, each with a level, slopes and past errors. See `TargetModel`.

    Attributes:
        trace: Of the latest update, if `options.forecasts` asks for it.
    """

    options: Options
    layout: Layout
    store: GroupStore
    calibration: np.ndarray
    kernel: KernelCorrection | None = None
    trace: Trace | None = field(default=None, repr=False)
    search_history: tuple[float, ...] = ()

    @classmethod
    def empty(cls, options: Options, layout: Layout | None = None) -> Self:
        """A model that has seen no job. Without a `layout`, the first jobs choose one."""
        layout = layout or _UNCHOSEN
        kernel = KernelCorrection(layout, options) if options.method == "kernel" else None
        store = GroupStore.empty(layout.settings(options))
        return cls(options, layout, store, np.zeros(CALIBRATION_SIZE), kernel)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that the records must carry."""
        return (*self.layout.groups, *self.layout.features)

    def predict(self, jobs: NewJobs, risk: float | None = None) -> np.ndarray:
        """Forecasts for new jobs. Another `risk` scales the work risk too."""
        options, matrix = self.options, self.layout.of_new(jobs)
        if jobs.count is None and self.kernel is None and risk is None:
            limit = jobs.fields[LIMITS[options.target]] if options.target in LIMITS else math.nan
            call = options.risk, options.work_risk, 1.0, jobs.now, limit
            return answer_all(self.store.arrays, matrix, _NO_EXTRA, call, False)
        return self.answers(matrix, self.limits(jobs), jobs.now, risk)

    def limits(self, jobs: NewJobs) -> Any:
        """The jobs' own requests for this target."""
        name = LIMITS.get(self.options.target)
        return jobs.fields[name] if name else math.nan

    def answers(
        self,
        matrix: np.ndarray,
        limits: Any = math.nan,
        now: float = -math.inf,
        risk: float | None = None,
        *,
        explained: bool = False,
        by_work: bool = True,
    ) -> np.ndarray:
        """Forecasts for a matrix of jobs; if `explained`, the steps of each follow it."""
        extra = np.zeros((2, matrix.shape[1]))
        extra[0] = limits
        if self.kernel is not None:
            extra[1] = self.kernel.of(matrix)
        own, work_risk = self.options.risk, self.options.work_risk if by_work else 1.0
        call = own, work_risk, 1.0 if risk is None else risk / own, now, math.nan
        return answer_all(self.store.arrays, matrix, extra, call, explained)

    def explain(self, job: NewJobs, risk: float | None = None) -> dict[str, Any]:
        """Where one job's forecast comes from."""
        from kernreg.jobs.methods.productions.explanation import explain

        return explain(self, job, risk)

    def update(self, records: Records, arrived: np.ndarray) -> tuple[Self, np.ndarray]:
        """Live through the arrived records, and note in them what each was told at submission."""
        if self.layout is _UNCHOSEN:
            layout = records.shared("layout", lambda: Layout.choose(records, self.options))
            # Jobs that came before the first result were submitted all the same.
            return self.empty(self.options, layout).update(records, np.ones(len(records), bool))
        n, target = np.count_nonzero(arrived), self.options.target
        rows = slice(None) if n == len(records) else np.flatnonzero(arrived)
        new = records if n == len(records) else records.shared(n, lambda: records.take(rows))
        values, outcomes = records.evidence(target)
        requests = records[f"{target}_request"][rows].copy()
        model, answers = self._learn(new, values[rows], outcomes[rows], requests)
        records[f"{target}_request"][rows] = requests
        if new is records:
            return model, answers
        forecasts = np.full((len(records), FORECAST_COLUMNS), np.nan)
        forecasts[rows] = answers
        return model, forecasts

    def append(self, records: Records) -> Self:
        """`update` for the last record alone, at a cost that the others do not add to."""
        requests = records[f"{self.options.target}_request"][-1:]
        return self._learn(records.last(), *records.last_evidence(self.options.target), requests)[0]

    def reindexed(self, records: Records) -> Self:
        """The groups do not depend on the records."""
        return self

    def weights(self, records: Records) -> dict[str, float]:
        """θ of the latest settled group, or the kernel's weights where it is in use."""
        if self.kernel is not None and self.kernel.regressor is not None:
            return self.kernel.weights()
        groups = self.store.groups[self.store.groups[:, t.FAMILY] >= 0]
        if not groups[:, t.COUNT].any():
            return {}
        groups = groups[groups[:, t.COUNT] >= min(_SETTLED_GROUP, groups[:, t.COUNT].max())]
        latest, tables = groups[np.argmax(groups[:, t.LATEST])], self.store.tables
        body = int(latest[t.BODY])
        rows = tables.moments[body, WEIGHT, -1, -1] + latest[t.BORROWED]
        size = max(latest[t.MEAN_EVENTS], 1.0) if self.options.target == "runtime" else 1.0
        theta = size * tables.models[body, THETA] / np.sqrt(rows)
        return dict(zip(self.layout.features, theta.tolist(), strict=True))

    def _learn(
        self, records: Records, values: np.ndarray, outcomes: np.ndarray, requests: np.ndarray
    ) -> tuple[Self, np.ndarray]:
        options, n = self.options, len(records)
        matrix, serial, submit, start, end, by_submit, known = records.shared(
            self.layout, lambda: _timeline(records, self.layout, options.every)
        )
        evidence = read_only(values), read_only(outcomes, np.int32)
        limits = read_only(records.limits(options.target))
        jobs = loop.Jobs(matrix, serial, submit, start, end, limits, *evidence, by_submit, known)
        out = loop.Outputs(
            correction=np.zeros(n),
            request=requests,
            forecasts=np.zeros((n, FORECAST_COLUMNS)),
            trace=np.full((3, n), np.nan),
            alarms=np.empty((n // _JOBS_PER_ALARM * options.forecasts, 4)),
            position=np.zeros(3, np.int64),
        )
        store, calibration, kernel = self.store.successor(), self.calibration.copy(), self.kernel
        risks, n_ended = (options.risk, options.work_risk), int(jobs.end.searchsorted(np.inf))
        submitted = ended = 0
        while submitted < n or ended < n_ended:
            if n > 1:
                progress.report(f"Learning {options.target}", ended, n_ended)
            end_stop = min(ended + _JOBS_PER_CALL, n_ended)
            if kernel is not None:
                results = ended + np.flatnonzero(outcomes[ended:end_stop] == MEASURED)
                results = results[: kernel.until_refit]
                end_stop = results[-1] + 1 if len(results) == kernel.until_refit else end_stop
            pauses = end_stop < n_ended or (kernel and len(results) == kernel.until_refit)
            submit_stop = known.searchsorted(jobs.end[end_stop - 1]) if pauses else n
            if kernel is not None and kernel.regressor is not None:
                due = np.union1d(by_submit[submitted:submit_stop], np.arange(ended, end_stop))
                out.correction[due] = kernel.of(matrix[:, due])
            elif kernel is not None:
                out.correction[:] = 0
            stops = int(submit_stop), int(end_stop), group_store.MAX_GROUPS
            while not loop.live_through(
                store.arrays, tuple(jobs), tuple(out), calibration, risks, stops
            ):
                store = store.with_room()
            if kernel is not None:
                kernel = kernel.including(
                    matrix[:, results], out.trace[loop.TRACE_RESIDUAL, results]
                )
            submitted, ended = stops[:2]
        alarms = out.alarms[: out.position[loop.ALARMS]]
        trace = Trace(jobs, out.trace, alarms) if options.forecasts else None
        return type(self)(options, self.layout, store, calibration, kernel, trace), out.forecasts

    def to_state(self) -> State:
        """What a model file holds of this target."""
        return {
            "calibration": self.calibration,
            "layout": self.layout.to_state(),
            "tables": self.store.to_state(),
            "kernel": None if self.kernel is None else self.kernel.to_state(),
        }

    @classmethod
    def from_state(cls, state: State, options: Options, records: Records) -> Self:
        """The inverse of `to_state`."""
        layout, kernel = Layout.from_state(state["layout"]), None
        if options.method == "kernel":
            kernel = KernelCorrection.from_state(state["kernel"], layout, options)
        store = GroupStore.from_state(state["tables"], layout.settings(options))
        return cls(options, layout, store, stored_vector(state["calibration"]), kernel)


_UNCHOSEN, _NO_EXTRA = Layout((), ()), np.empty((0, 0))


def _timeline(records: Records, layout: Layout, every: int) -> tuple[np.ndarray, ...]:
    """What the loop needs of the records whatever the target, in the order of `loop.Jobs`."""
    by_submit = records.by_submit() if len(records) > 1 else np.zeros(len(records), np.int64)
    known = records["submit"][by_submit]
    if every > 1:  # the paper's blocks, which know what had ended when they began
        known = known[np.arange(len(known)) // min(every, len(known)) * min(every, len(known))]
    times = (read_only(records[name]) for name in ("submit", "start", "end"))
    serial, order = read_only(records["serial"], np.int64), read_only(by_submit, np.int64)
    return layout.of_records(records), serial, *times, order, read_only(known)
