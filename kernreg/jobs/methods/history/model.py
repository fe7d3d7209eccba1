"""The job-log method for one target: kernel regression with recency, calibrated online."""

from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any, Self

import numpy as np

from kernreg.common import progress
from kernreg.common.lazy import cached_property
from kernreg.common.model_file import State
from kernreg.compute.history.layout import Settings
from kernreg.compute.history.scan import forecast_new, trace_new
from kernreg.compute.requests.calibrator import (
    calibration_from_state,
    calibration_to_state,
    new_calibration,
)
from kernreg.compute.requests.codes import FORECAST_COLUMNS, KILLED, MEASURED
from kernreg.compute.requests.events import event_order
from kernreg.jobs.methods.history.defaults import default_settings
from kernreg.jobs.methods.history.explanation import explanation
from kernreg.jobs.methods.history.index import INPUTS, HistoryIndex
from kernreg.jobs.methods.history.search import GENES, search_genes, with_genes
from kernreg.jobs.methods.protocol import Options, stored_vector
from kernreg.jobs.new_jobs import NewJobs
from kernreg.jobs.store.records import Records

# The weights are searched after this many results, after four times as many, and so on.
_FIRST_SEARCH = 500
_MAX_WITHOUT_SEARCH = 100_000
_EVENTS_PER_BATCH = 100_000  # Ctrl-C is seen between kernel calls


@dataclass(frozen=True)
class HistoryModel:
    """A `TargetModel`. Learning gives a new model, so one that is in use never changes."""

    options: Options
    index: HistoryIndex
    calibration: np.ndarray
    settings: Settings
    genes: np.ndarray = field(default_factory=lambda: np.zeros(GENES))
    results: int = 0
    search_history: tuple[float, ...] = ()

    @classmethod
    def empty(cls, options: Options) -> Self:
        """A model that has seen no job."""
        index = HistoryIndex(Records.empty(), options)
        return cls(options, index, new_calibration(), default_settings(options))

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
        model = replace(self.reindexed(records), calibration=self.calibration.copy())
        index, requests = model.index, records[f"{self.options.target}_request"]
        submitted = index.by_submit[(arrived & np.isnan(requests))[index.by_submit]]
        ended = np.flatnonzero(arrived & np.isfinite(index.end))
        results = ended[np.isin(index.outcomes[ended], (MEASURED, KILLED))]
        submit_times, end_times = index.submit[submitted], index.end[ended]
        events = event_order(submitted, submit_times, ended, end_times)

        times = index.end[results[self._searches_due(len(results))]]
        searches = np.searchsorted(submit_times, times) + np.searchsorted(end_times, times, "right")
        pauses = np.union1d(searches, [*range(0, len(events), _EVENTS_PER_BATCH), len(events)])
        forecasts = np.full((len(records), FORECAST_COLUMNS), np.nan)
        for first, last in pairwise(pauses.tolist()):
            progress.report(f"Replaying {self.options.target}", first, len(events))
            batch = events[first:last]
            made = index.scan(batch, model.settings, model.calibration, requests)
            forecasts[batch[batch >= 0]] = made
            if last in searches:
                model = model._searched(~batch[-1] + 1)
        if len(ended) and not arrived[ended[0] :].all():  # older records may have ended later
            index.tally(int(ended[0]), requests)
        return replace(model, results=self.results + len(results)), forecasts

    def append(self, records: Records) -> Self:
        """Learn from the last record alone."""
        index, calibration = self.index.appended(records), self.calibration.copy()
        requests = records[f"{self.options.target}_request"]
        last = len(records) - 1
        events = [last] * int(np.isnan(requests[last])) + [~last] * int(index.end[last] < np.inf)
        made = index.scan(np.array(events, np.int64), self.settings, calibration, requests)
        records.note_last_estimate(self.options.target, made)
        results = self.results + int(index.outcomes[-1] in (MEASURED, KILLED))
        model = replace(self, index=index, calibration=calibration, results=results)
        if len(self._searches_due(results - self.results)):
            in_order = model.reindexed(records.in_order())
            searched = in_order._searched(int(np.isfinite(in_order.index.end).sum()))
            return replace(searched, index=index)
        return model

    def reindexed(self, records: Records) -> Self:
        """The same model on other records."""
        return replace(self, index=HistoryIndex(records, self.options))

    def weights(self, records: Records) -> dict[str, float]:
        """What a difference in each column adds to the distance; for a number, a doubling."""
        w = self.settings.estimate
        named = {name: getattr(w, name) for name in ("user", "group", "name", "queue", "cpus")}
        named[self.options.resource.limit] = w.limit
        named |= dict.fromkeys(self.index.feature_names, w.features / 2)
        return {name: weight for name, weight in named.items() if records.has_values(name)}

    @cached_property
    def _plain_settings(self) -> Any:
        return self.settings.plain()

    def _arguments(self, jobs: NewJobs, risk: float | None) -> tuple[Any, ...]:
        index, plain = self.index, self._plain_settings
        if risk is not None:
            rules = self.settings.rules._replace(risk_factor=risk / self.options.risk)
            plain = (*plain[:-1], rules[:])
        model = index.model(self.calibration, plain)
        return index.submissions(jobs.fields), jobs.now, index.keys, index.heads, model

    def _searches_due(self, new_results: int) -> np.ndarray:
        """The new results, by position, after which the weights are searched."""
        due, count = [], _FIRST_SEARCH
        while self.options.search and count <= self.results + new_results:
            if count > self.results:
                due.append(count - self.results - 1)
            count = min(4 * count, count + _MAX_WITHOUT_SEARCH)
        return np.array(due, np.int64)

    def _searched(self, known: int) -> Self:
        seed, n_jobs = self.options.random_state, self.options.n_jobs
        settings_of = partial(with_genes, default_settings(self.options))
        genes, scores = search_genes(
            self.index, known, settings_of, self.calibration, self.genes, seed, n_jobs
        )
        return replace(self, settings=settings_of(genes), genes=genes, search_history=tuple(scores))

    def to_state(self) -> State:
        """The index is left to the records."""
        return {
            "calibration": calibration_to_state(self.calibration),
            "genes": self.genes,
            "results": self.results,
            "search_history": self.search_history,
        }

    @classmethod
    def from_state(cls, state: State, options: Options, records: Records) -> Self:
        """The inverse of `to_state`."""
        genes = stored_vector(state["genes"], GENES).clip(-10, 10)
        return cls(
            options,
            HistoryIndex(records, options),
            calibration_from_state(state["calibration"]),
            with_genes(default_settings(options), genes),
            genes,
            min(int(state["results"]), 10**10),
            tuple(map(float, state["search_history"])),
        )
