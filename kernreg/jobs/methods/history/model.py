"""The job-log method for one target: kernel regression with recency, calibrated online."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from kernreg.common import progress
from kernreg.common.model_file import State
from kernreg.compute.history.layout import Settings
from kernreg.compute.history.scan import forecast_new, trace_new
from kernreg.compute.requests.calibrator import (
    calibration_from_state,
    calibration_to_state,
    new_calibration,
)
from kernreg.compute.requests.codes import FORECAST_COLUMNS
from kernreg.compute.requests.events import event_order
from kernreg.compute.threads import spans
from kernreg.jobs.methods.history.defaults import default_settings
from kernreg.jobs.methods.history.explanation import explanation
from kernreg.jobs.methods.history.index import INPUTS, HistoryIndex
from kernreg.jobs.methods.protocol import Options
from kernreg.jobs.new_jobs import NewJobs
from kernreg.jobs.store import job_store
from kernreg.jobs.store.records import Records

_EVENTS_PER_BATCH = 50_000  # Ctrl-C is seen between kernel calls


@dataclass(frozen=True)
class HistoryModel:
    """A `TargetModel`. Learning gives a new model, so one that is in use never changes."""

    options: Options
    index: HistoryIndex
    calibration: np.ndarray
    settings: Settings
    plain_settings: Any

    @classmethod
    def empty(cls, options: Options) -> Self:
        """A model that has seen no job."""
        index, settings = HistoryIndex(Records.empty(), options), default_settings(options)
        return cls(options, index, new_calibration(), settings, settings.plain())

    def predict(self, jobs: NewJobs, risk: float | None = None) -> np.ndarray:
        """Forecasts of shape (jobs, FORECAST_COLUMNS), at the model's risk or at another."""
        return forecast_new(*self._arguments(jobs, risk))

    def explain(self, job: NewJobs, risk: float | None = None) -> dict[str, Any]:
        """One job's `inputs`, its heaviest `neighbours`, its `chance_of_kill` and any `rules`."""
        traced = trace_new(*self._arguments(job, risk))[1:]
        return {"inputs": (*INPUTS, *self.index.feature_names)} | explanation(*traced)

    def update(self, records: Records, arrived: np.ndarray) -> tuple[Self, np.ndarray]:
        """Take the `arrived` records in time order: forecast each, and judge it at its end.

        Returns the new model and those forecasts, and notes the requests in `records`.
        """
        forecasts = np.full((len(records), FORECAST_COLUMNS), np.nan)
        finished = np.flatnonzero(arrived & np.isfinite(records["end"]))
        if len(finished) > job_store.MAX_RECORDS and not self.options.forecasts:
            # The store will drop most of such a long past, and then has the model reindexed.
            latest = slice(finished[-job_store.MAX_RECORDS], None)
            model, forecasts[latest] = self.update(records.take(latest), arrived[latest])
            return model, forecasts
        model = replace(self.reindexed(records), calibration=self.calibration.copy())
        index, requests = model.index, records[f"{self.options.target}_request"]
        submitted = index.by_submit[(arrived & np.isnan(requests))[index.by_submit]]
        submit_times, end_times = records["submit"][submitted], records["end"][finished]
        events = event_order(submitted, submit_times, finished, end_times)
        for first, last in spans(len(events), _EVENTS_PER_BATCH):
            progress.report(f"Replaying {self.options.target}", first, len(events))
            batch = events[first:last]
            made = index.scan(batch, self.plain_settings, model.calibration, requests)
            forecasts[batch[batch >= 0]] = made
        if len(finished) and not arrived[finished[0] :].all():  # older records may have ended later
            index.tally(int(finished[0]), requests)
        return model, forecasts

    def append(self, records: Records) -> Self:
        """Learn from the last record alone."""
        index, calibration = self.index.appended(records), self.calibration.copy()
        requests, last = records[f"{self.options.target}_request"], len(records) - 1
        events = [last] * int(np.isnan(requests[last])) + [~last] * int(records["end"][-1] < np.inf)
        made = index.scan(np.array(events, np.int64), self.plain_settings, calibration, requests)
        records.note_last_estimate(self.options.target, made)
        return replace(self, index=index, calibration=calibration)

    def reindexed(self, records: Records) -> Self:
        """The same model on other records."""
        return replace(self, index=HistoryIndex(records, self.options))

    def weights(self, records: Records) -> dict[str, float]:
        """What a difference in each column adds to the distance; for a number, a doubling."""
        w = self.settings.estimate
        named = {name: getattr(w, name) for name in ("user", "group", "name", "queue", "cpus")}
        named[self.options.resource.limit] = w.limit
        named |= dict.fromkeys(self.index.other_limits, w.other_limits)
        named |= dict.fromkeys(self.index.feature_names, w.features / 2)
        return {name: weight for name, weight in named.items() if records.has_values(name)}

    def _arguments(self, jobs: NewJobs, risk: float | None) -> tuple[Any, ...]:
        index, plain = self.index, self.plain_settings
        if risk is not None:
            # No calibration has tried a lower risk, and the tails are thin there: so go further.
            factor = risk / self.options.risk
            rules = self.settings.rules._replace(risk_factor=min(factor, factor**1.25))
            plain = (*plain[:-1], rules[:])
        model = index.model(self.calibration, plain)
        return index.submissions(jobs), jobs.now, index.keys, index.heads, model

    def to_state(self) -> State:
        calibration = calibration_to_state(self.calibration)
        return {"calibration": calibration, "derived": self.index.to_state()}

    @classmethod
    def from_state(cls, state: State, options: Options, records: Records) -> Self:
        """The inverse of `to_state`."""
        index, settings = (
            HistoryIndex(records, options, state["derived"]),
            default_settings(options),
        )
        calibration = calibration_from_state(state["calibration"])
        return cls(options, index, calibration, settings, settings.plain())
