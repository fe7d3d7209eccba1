"""The job-log method for one target: kernel regression with recency, calibrated online."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np

from kernreg.common import progress
from kernreg.common.model_file import State
from kernreg.compute.history.layout import Settings, Weights
from kernreg.compute.requests.calibration import CALIBRATION_SIZE, LEVEL
from kernreg.compute.requests.codes import FORECAST_COLUMNS, KILLED, MEASURED
from kernreg.jobs.methods.history.defaults import default_weights, first_level, make_settings
from kernreg.jobs.methods.history.index import HistoryIndex
from kernreg.jobs.methods.history.search import GENES, expressed, search_genes
from kernreg.jobs.methods.protocol import Options, stored_vector
from kernreg.jobs.new_jobs import NewJobs
from kernreg.jobs.records import Records
from kernreg.jobs.schema import LIMITS

# The weights are searched after this many results, after four times as many, and so on.
_FIRST_SEARCH = 500
_LONGEST_WITHOUT_SEARCH = 100_000
_JOBS_PER_BATCH = 50_000  # Ctrl-C is seen between kernel calls

# The keys in a model file, in the order of `Weights` and of the numbers in `Settings`.
_STORED_WEIGHTS = (
    *("user", "group", "name", "queue", "limit", "other_limit", "cpus", "pause", "user_lag"),
    *("shape_lag", "hour", "age", "position", "same_user", "spread", "similar", "failed"),
    *("running", "running_position", "crowding", "name_crowding", "user_crowding"),
    *("length_bonus", "follow_limit", "follow_cpus"),
)
_STORED_RULES = (
    *("cap", "risk", "absolute_error", "tail_share", "tail_weight", "tail_scale", "tail_spread"),
    *("own_limit", "unfamiliar", "staleness", "own_scale", "most_scale", "rerun", "most_risk"),
)


@dataclass(frozen=True)
class HistoryModel:
    """Learning gives a new model, so one that is in use never changes."""

    options: Options
    index: HistoryIndex
    calibration: np.ndarray
    settings: Settings
    genes: np.ndarray = field(default_factory=lambda: np.zeros(GENES))
    results: int = 0
    search_history: tuple[float, ...] = ()

    @classmethod
    def empty(cls, options: Options) -> Self:
        calibration = np.zeros(CALIBRATION_SIZE)
        calibration[LEVEL] = first_level(options.risk)
        index = HistoryIndex(Records.empty(), options.target)
        return cls(options, index, calibration, _settings(options, np.zeros(GENES)))

    def predict(self, jobs: NewJobs) -> np.ndarray:
        return self.index.forecast_new(jobs.fields, jobs.now, self.settings, self.calibration)

    def update(self, records: Records, arrived: np.ndarray) -> tuple[Self, np.ndarray]:
        """Live through the `arrived` records in time order: forecast each, and judge it at its end.

        Returns the new model and those forecasts, and notes the requests in `records`.
        """
        index = HistoryIndex(records, self.options.target)
        model = replace(self, index=index, calibration=self.calibration.copy())
        requests = records[f"{self.options.target}_request"]
        submitted = index.by_submit[(arrived & np.isnan(requests))[index.by_submit]]
        ended = np.flatnonzero(arrived & np.isfinite(index.end))
        results = ended[np.isin(index.outcomes[ended], (MEASURED, KILLED))]
        submit_times, end_times = index.submit[submitted], index.end[ended]

        searches = index.end[results[self._searches_due(len(results))]]
        pauses = np.union1d(searches, [*submit_times[::_JOBS_PER_BATCH], np.inf])
        forecasts = np.full((len(records), FORECAST_COLUMNS), np.nan)
        forecast = judged = 0
        for pause in pauses:
            progress.report(f"Replaying {self.options.target}", forecast, len(submitted))
            jobs = submitted[forecast : np.searchsorted(submit_times, pause)]
            verdicts = ended[judged : np.searchsorted(end_times, pause, side="right")]
            forecasts[jobs] = index.scan(
                jobs, verdicts, model.settings, model.calibration, requests
            )
            forecast, judged = forecast + len(jobs), judged + len(verdicts)
            if pause in searches:
                model = model._searched(int(np.searchsorted(index.end, pause, side="right")))
        return replace(model, results=self.results + len(results)), forecasts

    def append(self, records: Records) -> Self:
        index, calibration = self.index.appended(records), self.calibration.copy()
        last, requests = np.array([len(records) - 1]), records[f"{self.options.target}_request"]
        submitted, ended = last[: int(np.isnan(requests[-1]))], last[: int(index.end[-1] < np.inf)]
        index.scan(submitted, ended, self.settings, calibration, requests)
        results = self.results + int(index.outcomes[-1] in (MEASURED, KILLED))
        model = replace(self, index=index, calibration=calibration, results=results)
        if len(self._searches_due(results - self.results)):
            in_order = model.reindexed(records.in_order())
            searched = in_order._searched(int(np.isfinite(in_order.index.end).sum()))
            return replace(searched, index=index)
        return model

    def explain(self, job: NewJobs) -> dict[str, Any]:
        return {"inputs": ("user", "group", "name", "queue", "cpus", "job_type", "production")}

    def reindexed(self, records: Records) -> Self:
        return replace(self, index=HistoryIndex(records, self.options.target))

    def weights(self, records: Records) -> dict[str, float]:
        target, weights = self.options.target, self.settings.estimate
        named = {name: getattr(weights, name) for name in ("user", "group", "name", "queue")}
        named[LIMITS.get(target, "")] = weights.limit
        named[LIMITS["memory" if target == "runtime" else "runtime"]] = weights.other_limit
        named["cpus"] = weights.cpus
        return {name: weight for name, weight in named.items() if records.has_values(name)}

    def _searches_due(self, new_results: int) -> np.ndarray:
        """The new results, by position, after which the weights are searched."""
        due, count = [], _FIRST_SEARCH
        while self.options.search and count <= self.results + new_results:
            if count > self.results:
                due.append(count - self.results - 1)
            count = min(4 * count, count + _LONGEST_WITHOUT_SEARCH)
        return np.array(due, np.int64)

    def _searched(self, known: int) -> Self:
        seed, n_jobs = self.options.random_state, self.options.n_jobs
        settings_of = partial(_settings, self.options)
        genes, scores = search_genes(
            self.index, known, settings_of, self.calibration, self.genes, seed, n_jobs
        )
        return replace(self, settings=settings_of(genes), genes=genes, search_history=tuple(scores))

    def to_state(self) -> State:
        """The settings are stored whole, so that other defaults would not change an old model."""
        estimate, request, *rules = self.settings
        return {
            "calibration": self.calibration,
            "settings": {
                "estimate": dict(zip(_STORED_WEIGHTS, estimate, strict=True)),
                "request": dict(zip(_STORED_WEIGHTS, request, strict=True)),
                **dict(zip(_STORED_RULES, rules, strict=True)),
            },
            "genes": self.genes,
            "results": self.results,
            "search_history": self.search_history,
        }

    @classmethod
    def from_state(cls, state: State, options: Options, records: Records) -> Self:
        stored = state["settings"]
        weights = [_numbers(stored[name], _STORED_WEIGHTS) for name in ("estimate", "request")]
        rest = _numbers(stored, _STORED_RULES)
        return cls(
            options,
            HistoryIndex(records, options.target),
            stored_vector(state["calibration"]),
            Settings(Weights(*weights[0]), Weights(*weights[1]), *rest),
            stored_vector(state["genes"], GENES),
            min(int(state["results"]), 10**10),
            tuple(map(float, state["search_history"])),
        )


def _settings(options: Options, genes: np.ndarray) -> Settings:
    target, risk, cap = options.target, options.risk, options.cap
    return make_settings(target, expressed(genes, default_weights(target, cap)), risk, cap)


def _numbers(stored: State, names: Sequence[str]) -> list[float]:
    return list(stored_vector(np.array([stored[name] for name in names]), len(names)).tolist())
