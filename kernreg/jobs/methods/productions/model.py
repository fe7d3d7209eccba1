"""The methods mle, linear and kernel for one target, with calibrated requests on top."""

import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from kernreg.common import progress
from kernreg.common.model_file import State
from kernreg.compute.history.neighbours import LOST_SECONDS
from kernreg.compute.jit import read_only
from kernreg.compute.requests.calibration import (
    AFTER_A_KILL,
    CALIBRATION_SIZE,
    LEVEL,
    calibrate_quantiles,
    stretch_all,
)
from kernreg.compute.requests.codes import (
    ESTIMATE,
    FORECAST_COLUMNS,
    KILLED,
    MEASURED,
    NO_LABEL,
    REQUEST,
)
from kernreg.jobs.arrays import JobArrays
from kernreg.jobs.methods.productions.learner import Learner
from kernreg.jobs.methods.protocol import Options, stored_vector
from kernreg.jobs.new_jobs import NewJobs
from kernreg.jobs.records import Records
from kernreg.jobs.schema import LIMITS
from kernreg.jobs.table import as_job_table

_FAMILY = ("user", "name", "job_type", "production")
_MIN_BLOCK, _MAX_BLOCKS = 20, 200


@dataclass(frozen=True)
class LearnerModel:
    """Learning gives a new model, so one that is in use never changes."""

    options: Options
    learner: Learner
    calibration: np.ndarray
    floors: dict[tuple[int, ...], float]  # for the families whose latest result was a kill
    running: dict[tuple[int, ...], tuple[float, float]]  # since when, and until when believably
    search_history: tuple[float, ...] = ()

    @classmethod
    def empty(cls, options: Options) -> Self:
        learner = Learner(options.target, options.method, random_state=options.random_state)
        return cls(options, learner, np.zeros(CALIBRATION_SIZE), {}, {})

    def predict(self, jobs: NewJobs) -> np.ndarray:
        forecast = self.learner.predict(
            _frame(jobs.source) if jobs.count is not None else jobs.source, 1 - self.options.risk
        )
        out = np.zeros((len(forecast.estimate), FORECAST_COLUMNS))
        limits, floors = np.full(len(out), np.nan), np.zeros(len(out))
        if self.options.target in LIMITS:
            limits[:] = jobs.fields[LIMITS[self.options.target]]
        if self.floors or self.running:
            families = zip(*(np.ravel(jobs.fields[name]).tolist() for name in _FAMILY), strict=True)
            for i, family in enumerate(families):
                floors[i] = self.floors.get(family, 0.0)
                since, until = self.running.get(family, (np.inf, 0.0))
                if jobs.now <= until and jobs.now - since > forecast.quantile[i]:
                    floors[i] = max(floors[i], AFTER_A_KILL * (jobs.now - since))
        # Where no job is like it, a job's own limit says more than the mean of all jobs.
        loosest = len(self.learner.hierarchy.levels) - 1
        strangers = (forecast.level == loosest) & np.ravel(jobs.fields["user"] != NO_LABEL)
        floors = np.fmax(floors, np.where(strangers, limits, 0.0))
        requests = stretch_all(
            read_only(forecast.estimate),
            read_only(forecast.quantile),
            self.calibration[LEVEL],
            floors,
            read_only(ceilings(limits, self.options)),
        )
        out[:, 0], out[:, 1] = with_own_limits(forecast.estimate, requests, limits)
        out[:, 2], out[:, 3] = forecast.support, forecast.basis
        return out

    def update(self, records: Records, arrived: np.ndarray) -> tuple[Self, np.ndarray]:
        """Predict the newly finished jobs a block at a time, calibrate on them, and learn them."""
        assert records.source is not None
        table, rows = _frame(records.source.jobs), records.source.rows
        new = np.flatnonzero(arrived & np.isfinite(records["end"]))
        new = new[np.lexsort((records["serial"][new], records["submit"][new]))]
        learner, calibration = copy.deepcopy(self.learner), self.calibration.copy()
        estimates, quantiles = np.empty(len(new)), np.empty(len(new))
        done = 0
        while done < len(new):
            progress.report(f"Learning {self.options.target}", done, len(new))
            size = max(_MIN_BLOCK, min(done // 4, len(new) // _MAX_BLOCKS), min(done // 4, 100))
            block = slice(done, done + size)
            jobs = table.iloc[rows[new[block]]]
            with progress.listening(None):
                forecast = learner.predict(jobs, 1 - self.options.risk)
                learner.observe(jobs)
            estimates[block], quantiles[block] = forecast.estimate, forecast.quantile
            done += size
        order = np.arange(len(new) + 1)
        forecasts = np.full((len(records), FORECAST_COLUMNS), np.nan)
        forecasts[new, ESTIMATE] = estimates
        forecasts[new, REQUEST] = calibrated(
            records.take(new), estimates, quantiles, order[:-1], order, calibration, self.options
        )
        return replace(self, learner=learner, calibration=calibration).reindexed(records), forecasts

    @property
    def columns(self) -> tuple[str, ...]:
        return self.learner.hierarchy.features

    def weights(self, records: Records) -> dict[str, float]:
        return self.learner.weights()

    def reindexed(self, records: Records) -> Self:
        running = _running(records) if self.options.target == "runtime" else {}
        return replace(self, floors=_floors(records, self.options.target), running=running)

    def to_state(self) -> State:
        return {"calibration": self.calibration, "learner": self.learner.to_state()}

    @classmethod
    def from_state(cls, state: State, options: Options, records: Records) -> Self:
        learner = Learner.from_state(state["learner"])
        return cls(options, learner, stored_vector(state["calibration"]), {}, {}).reindexed(records)


def _frame(jobs: JobArrays) -> pd.DataFrame:
    labels = {
        name: pd.array(texts, dtype="str").take(codes, allow_fill=True)
        for name, (codes, texts) in jobs.labels.items()
    }
    return as_job_table(pd.DataFrame(labels | jobs.numbers, index=pd.RangeIndex(len(jobs))))


def calibrated(
    records: Records,
    estimates: np.ndarray,
    quantiles: np.ndarray,
    by_end: np.ndarray,
    ended_before: np.ndarray,
    calibration: np.ndarray,
    options: Options,
) -> np.ndarray:
    """Requests for records in the order of prediction; see `calibrate_quantiles`."""
    values, outcomes = records.evidence(options.target)
    return calibrate_quantiles(
        read_only(estimates),
        read_only(quantiles),
        read_only(ceilings(records.limits(options.target), options)),
        values,
        outcomes,
        _families(records),
        read_only(by_end, np.int64),
        read_only(ended_before, np.int64),
        calibration,
        options.risk,
    )


def ceilings(limits: np.ndarray, options: Options) -> np.ndarray:
    return limits if options.cap else np.full(len(limits), np.nan)


def with_own_limits(
    estimates: np.ndarray, requests: np.ndarray, limits: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A job that nothing is known about keeps its own limit, and no estimate exceeds a request."""
    requests = np.where(np.isnan(requests), limits, requests)
    return np.fmin(estimates, requests), requests


def _families(records: Records) -> np.ndarray:
    families = np.zeros(len(records), np.int64)
    for name in _FAMILY:
        families = pd.factorize(families * len(records.vocabulary) + records[name])[0]
    return read_only(families, np.int64)


def _floors(records: Records, target: str) -> dict[tuple[int, ...], float]:
    values, outcomes = records.evidence(target)
    if not (outcomes == KILLED).any():
        return {}
    newest_first = np.flatnonzero(np.isin(outcomes, (MEASURED, KILLED)))[::-1]
    latest = newest_first[np.unique(_families(records)[newest_first], return_index=True)[1]]
    return {
        tuple(int(records[name][j]) for name in _FAMILY): AFTER_A_KILL * float(values[j])
        for j in latest[outcomes[latest] == KILLED]
    }


def _running(records: Records) -> dict[tuple[int, ...], tuple[float, float]]:
    """Each family's longest running job that no finished one was submitted after."""
    finished = np.isfinite(records["end"])
    under_way = np.flatnonzero(~finished & np.isfinite(records["start"]))
    if not len(under_way):
        return {}
    families, latest = _families(records), np.full(len(records), -np.inf)
    np.maximum.at(latest, families[finished], records["submit"][finished])
    current = under_way[records["submit"][under_way] >= latest[families[under_way]]]
    until = records["start"] + np.nan_to_num(records["requested_time"], nan=np.inf) + LOST_SECONDS
    return {
        tuple(int(records[name][j]) for name in _FAMILY): (records["start"][j], until[j])
        for j in current[np.argsort(-records["start"][current])]
    }
