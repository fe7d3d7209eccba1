"""The answers of a version 1 model, by the rules of its time."""

from typing import Any, Self

import numpy as np
import pandas as pd

from kernreg.common.lazy import cached_property
from kernreg.common.model_file import State
from kernreg.compute.requests import codes
from kernreg.compute.requests.calibration import AFTER_A_KILL, LOST_SECONDS
from kernreg.compute.streaming.least_squares import SLOPE
from kernreg.compute.streaming.moments import COMOMENT, MEAN, ORIGIN, WEIGHT
from kernreg.jobs.methods.productions.model import ProductionModel
from kernreg.jobs.methods.productions.version_1 import stored as v1
from kernreg.jobs.methods.productions.version_1.conversion import converted
from kernreg.jobs.methods.protocol import Options, stored_vector
from kernreg.jobs.new_jobs import NewJobs
from kernreg.jobs.schema import LIMITS
from kernreg.jobs.store.records import Records

_FAMILY = ("user", "name", "job_type", "production")
_LEVEL = 0  # in the calibration
_MIN_RATIOS = 30


class Version1Model:
    """A `TargetModel` that turns into a `ProductionModel` when it learns."""

    search_history: tuple[float, ...] = ()

    def __init__(self, state: State, options: Options, records: Records) -> None:
        self.options, self.calibration = options, stored_vector(state["calibration"])
        self._state, self._stored = state, v1.Stored(state["learner"])
        self._rows = {key: row for row, key in enumerate(self._stored.keys)}
        self._floors, self._running = _kills(records, options.target), _running(records)
        self._records = records
        self.columns = (*self._stored.columns, *self._stored.features)

    @cached_property
    def current(self) -> ProductionModel:
        """What it knows, as a model of today."""
        return converted(self._stored, self.options, self.calibration, self._records)

    def update(self, records: Records, arrived: np.ndarray) -> tuple[ProductionModel, np.ndarray]:
        """See `TargetModel`, as for the next five."""
        return self.current.update(records, arrived)

    def append(self, records: Records) -> ProductionModel:
        return self.current.append(records)

    def reindexed(self, records: Records) -> Self:
        return self

    def weights(self, records: Records) -> dict[str, float]:
        return self.current.weights(records)

    def explain(self, job: NewJobs) -> dict[str, Any]:
        note = "a model of format 1 answers by its old rules until it learns again"
        return self.current.explain(job) | {"note": note}

    def to_state(self) -> State:
        return self._state

    def predict(self, jobs: NewJobs, risk: float | None = None) -> np.ndarray:
        """The quantile of the group's errors, stretched by the calibration."""
        stored, target = self._stored, self.options.target
        q, out = 1 - (risk or self.options.risk), np.zeros((len(jobs), codes.FORECAST_COLUMNS))
        X = np.empty((len(jobs), len(stored.features)))
        for j, name in enumerate(stored.features):
            X[:, j] = jobs.fields[name]
        limits = np.full(len(jobs), jobs.fields[LIMITS[target]] if target in LIMITS else np.nan)
        estimates, quantiles, floors = np.full((3, len(jobs)), np.nan)
        for job, rows in _kinds(jobs, (*stored.columns, *_FAMILY)):
            # Each of the job's groups, from the tightest, with the columns and needs of its level.
            groups = [
                (g, names, needed)
                for level, (names, needed) in enumerate(stored.levels.items())
                if (g := self._rows.get((level, *[job[name] for name in names]))) is not None
            ]
            used = [
                (g, names) for g, names, needed in groups if stored.tallies[g, v1.ROWS] >= needed
            ]
            if not used:
                continue
            g, names = used[0]
            estimate = self._linear(g, X[rows])
            large = (k for k, *_ in groups if stored.tallies[k, v1.ROWS] * (1 - q) >= 4)
            largest = next((stored.tallies[k, v1.LARGEST] for k in large), np.inf)
            quantile = np.minimum(estimate * self._ratio(g, q), np.maximum(2 * estimate, largest))
            estimates[rows], quantiles[rows] = self._by_kernel(job, X[rows], q, estimate, quantile)
            owner = "production" if stored.ladder == "production" else "user"
            own = owner in names and job[owner] is not None
            out[rows, codes.SUPPORT] = stored.moments[g, WEIGHT, -1, -1]
            out[rows, codes.BASIS] = codes.OWN_BASIS if own else codes.SIMILAR_BASIS

            family = tuple(job[name] for name in _FAMILY)
            floors[rows] = self._floors.get(family, 0.0)
            since, until = self._running.get(family, (np.inf, 0.0))
            if target == "runtime" and jobs.now <= until:
                long = rows[jobs.now - since > quantiles[rows]]
                floors[long] = np.maximum(floors[long], AFTER_A_KILL * (jobs.now - since))
            if not names and job["user"] is not None:
                floors[rows] = np.fmax(floors[rows], limits[rows])
        with np.errstate(all="ignore"):
            spread = np.maximum(np.log2(quantiles / estimates), 0.01)
            stretch = np.minimum(spread * 2 ** (self.calibration[_LEVEL] / 3), spread + 1)
            requests = np.maximum(estimates * 2**stretch, floors)
        requests = np.where(np.isnan(requests), limits, requests)
        out[:, codes.REQUEST] = requests = (
            np.fmin(requests, limits) if self.options.cap else requests
        )
        out[:, codes.ESTIMATE] = np.fmin(estimates, requests)
        return out

    def _linear(self, g: int, X: np.ndarray) -> np.ndarray:
        stored = self._stored
        moments, slopes = stored.moments[g], stored.models[g, SLOPE]
        mean = moments[ORIGIN, 0, -1] + moments[MEAN, -1, -1]
        centred = (X - moments[ORIGIN, 0, :-1]) - np.diag(moments[MEAN])[:-1]
        rows = moments[WEIGHT, -1, -1] + stored.tallies[g, v1.BORROWED]
        reach = np.array([3.0 if n in stored.run_conditions else np.inf for n in stored.features])
        with np.errstate(all="ignore"):
            theta = np.abs(slopes) * np.sqrt(np.diag(moments[COMOMENT])[:-1] / rows)
            terms = np.fmax(slopes * centred, -np.minimum(reach, 4.0) * theta)
            terms = np.where(np.isnan(centred), 0.0, np.fmin(terms, reach * theta))
        return np.asarray(np.clip(mean + terms.sum(axis=1), 0.05 * mean, 100 * mean))

    def _ratio(self, g: int, q: float) -> float:
        weight, errors = self._stored.tallies[g, v1.ERROR_WEIGHT], self._stored.errors[g].tolist()
        above = min(max(weight - q * (weight + 1), 0.0) + 0.5, weight * 0.999)
        for b in reversed(range(v1.BINS)):
            if errors[b] > above >= 0:
                return float(np.exp(v1.error_at(b + 1 - above / errors[b])))
            above -= errors[b]
        return 1.0

    def _by_kernel(
        self, job: dict[str, Any], X: np.ndarray, q: float, linear: np.ndarray, quantile: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        stored = self._stored
        window = stored.windows.get(job["job_type"] if stored.ladder == "production" else None)
        if window is None or window.regressor is None:
            return linear, quantile
        labels = np.tile([v1.label_code(job[name]) for name in stored.columns], (len(X), 1))
        targets, ratios = window.table[:, -2], quantile / linear
        estimate = window.regressor.predict(np.hstack([X, labels])[:, window.used])
        estimate = np.maximum(estimate, targets.min() / 2)
        if len(window.ratios) >= _MIN_RATIOS:
            ratios = np.quantile(window.ratios, q, method="weibull")
        return estimate, np.minimum(estimate * ratios, np.maximum(2 * estimate, targets.max()))


def _kinds(jobs: NewJobs, names: tuple[str, ...]) -> list[tuple[dict[str, Any], np.ndarray]]:
    """Each combination of these labels, with its rows."""
    labels = {name: jobs.text(name) for name in names}
    if jobs.count is None:
        return [(labels, np.arange(1))]
    table = pd.DataFrame({name: column.codes for name, column in labels.items()})
    texts = {name: [*column.texts, None] for name, column in labels.items()}
    return [
        ({name: texts[name][code] for name, code in zip(labels, kind, strict=True)}, rows)
        for kind, rows in table.groupby(list(labels)).indices.items()
    ]


def _families(records: Records, rows: np.ndarray) -> list[tuple[str | None, ...]]:
    texts = np.array(records.texts, object)
    return list(zip(*(texts[records[name][rows]] for name in _FAMILY), strict=True))


def _kills(records: Records, target: str) -> dict[tuple[str | None, ...], float]:
    """The least request for each family whose latest result was a kill."""
    values, outcomes = records.evidence(target)
    rows = np.flatnonzero(np.isin(outcomes, (codes.MEASURED, codes.KILLED)))
    floors = AFTER_A_KILL * values[rows] * (outcomes[rows] == codes.KILLED)
    return dict(zip(_families(records, rows), floors, strict=True)) if floors.any() else {}


def _running(records: Records) -> dict[tuple[str | None, ...], tuple[float, float]]:
    """Each family's longest running job that no finished one was submitted after: since, until."""
    submit, start, finished = records["submit"], records["start"], records["end"] < np.inf
    rows = np.flatnonzero(~finished & (start < np.inf))
    if len(rows) == 0:
        return {}
    done = np.flatnonzero(finished)[np.argsort(submit[finished])]
    latest = dict(zip(_families(records, done), submit[done], strict=True))
    rows = rows[np.argsort(-start[rows])]
    until = start + np.nan_to_num(records["requested_time"], nan=np.inf) + LOST_SECONDS
    return {
        family: (start[j], until[j])
        for family, j in zip(_families(records, rows), rows, strict=True)
        if submit[j] >= latest.get(family, -np.inf)
    }
