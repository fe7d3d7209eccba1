"""Which columns make jobs alike and which are features, and jobs as the kernels take them."""

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
import pandas as pd

from kernreg.common.lazy import cached_property
from kernreg.common.model_file import State
from kernreg.compute.productions import tables as t
from kernreg.estimators.streaming.running_fit import DEFAULT_THRESHOLD
from kernreg.jobs.arrays import Labels, labels_of
from kernreg.jobs.methods.choice import BATCH_GROUPS
from kernreg.jobs.methods.productions.columns import is_run_condition
from kernreg.jobs.methods.protocol import Options
from kernreg.jobs.new_jobs import NewJobs
from kernreg.jobs.schema import LABEL_COLUMNS, SCHEMA
from kernreg.jobs.store.records import Records
from kernreg.jobs.values import read_label

_OWN_JOBS = 20  # results, from which on a production has its own level
# The weight of borrowed slopes, in jobs. A production must not judge by its first LHC run alone.
_LENT_TO_PRODUCTIONS, _LENT_TO_USERS = 400, 10
# All jobs of an LHC run share these, so hundreds of jobs may be only two points on their slope.
_RUN_CONDITIONS, _CONDITION_REACH = ("luminosity", "multiplicity"), 3.0
# First guesses of how far the values of a label move a log cost: the tightest of several, and any.
_SPREADS, _TIGHTEST_SPREAD, _ANY_SPREAD = {"version": 0.5, "cpus": 0.3}, 0.15, 1.5
# By target: its code, and the power of the cores that a number of cores never seen starts from.
_TARGETS = {
    "runtime": (t.RUNTIME, -1.0),
    "time_per_event": (t.TIME_PER_EVENT, 0.0),
    "memory": (t.MEMORY, 0.6),
}


@lru_cache(maxsize=1 << 16)
def label_hash(text: str | None) -> float:
    """A text as a whole number of 50 bits, or 0 for none. Model files hold these."""
    if text is None:
        return 0.0
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return float((int.from_bytes(digest, "little") >> 14) + 1)


@dataclass(frozen=True)
class Layout:
    """How a model sees jobs. It is chosen from the first ones, and then stays.

    Attributes:
        groups: The nominal columns, the tightest first. `job_type` and `site` have roles of their
            own, and the others are the labels.
        features: The numeric columns of the linear model.
        run_conditions: Those of the features that belong to an LHC run.
        always_events: Whether `events` is a feature even for a job without an input.
    """

    groups: tuple[str, ...]
    features: tuple[str, ...]
    run_conditions: tuple[str, ...] = ()
    always_events: bool = False

    @classmethod
    def choose(cls, records: Records, options: Options) -> Self:
        """The options' roles, and what the first records show of the features."""
        (_, groups, features, _), named = options.roles, options.features or ()
        conditions = [
            name
            for name in features
            if name in _RUN_CONDITIONS
            or (name in records.further and is_run_condition(records[name], records["run"]))
        ]
        return _interned(cls(groups, features, tuple(conditions), "events" in named))

    @cached_property
    def is_batch(self) -> bool:
        """Whether jobs go by user and name. Cores are then a feature, and split no group."""
        return self.groups[: len(BATCH_GROUPS)] == BATCH_GROUPS

    @cached_property
    def labels(self) -> tuple[tuple[str, ...], ...]:
        """The columns behind each label. The first label owns a job; the last may be its cores."""
        named = [(name,) for name in self.groups if name not in ("job_type", "site", "cpus")]
        return (("user", "name"), *named) if self.is_batch else (*named, ("cpus",))

    @cached_property
    def columns(self) -> tuple[str, ...]:
        """The column behind each row of a matrix of jobs, or ""."""
        site, job_type = (name if name in self.groups else "" for name in ("site", "job_type"))
        fixed = ("events", "cpus", "hs06", site, "", job_type)
        return (*fixed, *(names[-1] for names in self.labels), *self.features)

    def settings(self, options: Options) -> np.ndarray:
        """What the kernels need to know of this layout and these options."""
        spreads = [_SPREADS.get(names[-1], _ANY_SPREAD) for names in self.labels]
        if len(spreads) > 2 and not self.is_batch:
            spreads[0] = _TIGHTEST_SPREAD
        reach = [_CONDITION_REACH if n in self.run_conditions else np.inf for n in self.features]
        settings = np.array([*np.zeros(t.SPREADS), *spreads, *reach])
        named = {*(options.features or ()), *(options.groups or ())}
        target, core_power = _TARGETS[options.target]
        for column, value in {
            t.TARGET: target,
            t.N_LABELS: len(self.labels),
            t.OWN_LABELS: 1 + self.is_batch,
            t.NAMED_LABELS: len(self.labels) - (not self.is_batch),
            t.OWN_JOBS: 1 if self.is_batch else _OWN_JOBS,
            t.CORE_POWER: 0.0 if self.is_batch else core_power,
            # The paper's MLE of time per event is the plain mean.
            t.WITH_START_UP: options.target == "runtime" or options.method != "mle",
            t.WITH_DRIFT: options.drift,
            t.SEES_SITE: options.node_columns or "site" in named,
            t.SEES_POWER: options.node_columns or "hs06" in named,
            t.THRESHOLD: DEFAULT_THRESHOLD,
            t.CAP: options.cap,
            t.POOLS_UNTYPED: self.is_batch or bool(named),
            t.LENT_JOBS: _LENT_TO_USERS if self.is_batch else _LENT_TO_PRODUCTIONS,
        }.items():
            settings[column] = value
        return settings

    def of_records(self, records: Records) -> np.ndarray:
        """The jobs as a matrix with a column for each."""
        if len(records) == 1:
            job = {name: column.item() for name, column in records.columns.items()}
            for name in (job.keys() & self.groups) - {"cpus"}:
                value = job[name]
                job[name] = records.texts[value] if type(value) is int else read_label("", value)
            return self._of_job(job)

        def label(name: str) -> np.ndarray:
            if not records.is_label(name):
                return _hashes(labels_of(pd.Series(records[name])))
            return _hashes(Labels(records[name], records.texts))

        return self.matrix(records.__getitem__, label)

    def of_new(self, jobs: NewJobs) -> np.ndarray:
        """The same for jobs to predict. The targets share it."""
        layout, matrix = jobs.fields.get("layout and matrix", (None, None))
        if layout is self or layout == self:
            return matrix
        if jobs.count is not None:
            matrix = self.matrix(jobs.fields.__getitem__, lambda n: _hashes(jobs.text(n)))
        elif self._further:
            further = {
                n: jobs.text(n) if n in self.groups else jobs.fields[n] for n in self._further
            }
            matrix = self._of_job(jobs.source | further)
        else:
            matrix = self._of_job(jobs.source)
        jobs.fields["layout and matrix"] = self, matrix
        return matrix

    def matrix(self, number: Callable[[str], Any], label: Callable[[str], Any]) -> np.ndarray:
        """A matrix of jobs, from functions that give a numeric column and a label's hashes."""
        events = number("events")
        matrix = np.empty((len(self.columns), len(events)))
        for row, name, is_label in zip(matrix, self.columns, self._is_label, strict=True):
            row[:] = (label(name) if is_label else number(name)) if name else 0.0
        matrix[t.HAS_INPUT] = has_input = (number("file_size") > 0) | (number("event_size") > 0)
        if self.is_batch:
            matrix[t.LABELS] = matrix[t.LABELS + 1] + 3 * matrix[t.LABELS + 2]
        else:
            matrix[t.LABELS + len(self.labels) - 1] = np.nan_to_num(matrix[t.CPUS])
        if self._events_feature:
            matrix[self._events_feature, ~has_input] = np.nan
        return matrix

    def _of_job(self, job: Mapping[str, Any]) -> np.ndarray:
        """`matrix` for one job's typed values, in a tenth of the time."""
        get, nan = job.get, math.nan
        row = [
            label_hash(get(name)) if is_label or not name else get(name, nan)
            for name, is_label in zip(self.columns, self._is_label, strict=False)
        ]
        row[t.HAS_INPUT] = has_input = get("file_size", 0) > 0 or get("event_size", 0) > 0
        if self.is_batch:
            row[t.LABELS] = row[t.LABELS + 1] + 3 * row[t.LABELS + 2]
        else:
            row[t.LABELS + len(self.labels) - 1] = row[t.CPUS] if row[t.CPUS] > 0 else 0.0
        if self._events_feature and not has_input:
            row[self._events_feature] = nan
        return np.array(row, np.float64).reshape(-1, 1)

    @cached_property
    def _is_label(self) -> tuple[bool, ...]:
        last = t.LABELS + len(self.labels) - (not self.is_batch)
        return tuple(t.SITE <= row < last for row in range(len(self.columns)))

    @cached_property
    def _events_feature(self) -> int:
        """Its row, if jobs without an input blank it: their start-up explains them better."""
        if self.always_events or "events" not in self.features:
            return 0
        return t.LABELS + len(self.labels) + self.features.index("events")

    @cached_property
    def _further(self) -> list[str]:
        """The columns that the door does not give the type that they have here."""
        labels = [name for name in self.groups if name not in (*LABEL_COLUMNS, "cpus")]
        return [*labels, *(name for name in self.features if name not in SCHEMA)]

    def shared_columns(self, similar: int) -> Sequence[str]:
        """The columns in which a job agrees with the jobs behind its forecast; see SIMILAR."""
        family = ["job_type"] if "job_type" in self.groups else []
        if similar == t.OWN_GROUP:
            labels = [names[-1] for names in self.labels[self.is_batch :]]
            return labels if self.is_batch else [*family, *labels[-2::-1], "cpus"]
        if similar < len(self.labels):
            return [*family, *self.labels[similar]]
        return family if similar == len(self.labels) else []

    def describe(self, text: Callable[[str], str | None], similar: int = t.OWN_GROUP) -> str | None:
        """Those jobs in words, given the job's value in each column; None if there are none."""
        if similar > len(self.labels) + 1:
            return None
        named = ((name, text(name)) for name in self.shared_columns(similar))
        return ", ".join(f"{n}={value}" for n, value in named if value is not None) or "all jobs"

    def to_state(self) -> State:
        """The layout as a model file holds it."""
        return {
            "groups": list(self.groups),
            "features": list(self.features),
            "run_conditions": list(self.run_conditions),
            "always_events": self.always_events,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """The inverse of `to_state`."""
        groups, features, conditions = (
            tuple(map(str, state[key])) for key in ("groups", "features", "run_conditions")
        )
        return _interned(cls(groups, features, conditions, bool(state["always_events"])))


@lru_cache(maxsize=64)
def _interned(layout: Any) -> Any:
    """One object for equal layouts, so that the targets see at once that they share a matrix."""
    return layout


def _hashes(labels: Labels) -> np.ndarray:
    codes, texts = labels
    if len(codes) < len(texts):
        return np.array([label_hash(texts[code]) if code >= 0 else 0.0 for code in codes.tolist()])
    return np.array([*map(label_hash, texts), 0.0])[codes]
