"""Job records as plain arrays: what a predictor keeps of a job table, and what each one tells."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from kernreg.common.model_file import State
from kernreg.compute.requests.codes import FAILED, KILLED, MEASURED, NO_EVIDENCE, NO_LABEL
from kernreg.jobs.schema import LIMITS, TARGETS, TIME_COLUMNS
from kernreg.jobs.states import STATES
from kernreg.jobs.table import as_job_table
from kernreg.jobs.timeline import end_times, numbers, seconds

LABELS = ("user", "group", "name", "queue", "job_type", "production", "version")
SIZES = ("cpus", "nodes", "tasks", "requested_time", "requested_memory", "events")

_COLUMNS = {
    "key": np.uint64,
    "serial": np.int64,  # the order of arrival, which breaks ties: that of ends would be hindsight
    "state": np.int8,
    **dict.fromkeys(LABELS, np.int32),
    # A job that has not started or ended has an infinite time there.
    **dict.fromkeys(("submit", "start", "end", *SIZES, *TARGETS), np.float64),
    # What we asked for it at submission, which calibration checks when it ends.
    **{f"{target}_request": np.float64 for target in TARGETS},
}
_COMPLETED, _TIMEOUT, _OUT_OF_MEMORY, _RUNNING, _PENDING = (
    STATES.index(state) for state in ("completed", "timeout", "out_of_memory", "running", "pending")
)
_INSTANT = 1e-3  # a job's result is known no sooner than this after its submission
_CLOCK_TICK = 1.0  # a completed job of 0 s took less than this

Vocabulary = dict[str | None, int]


class Source(NamedTuple):
    """The table just observed, and each record's row in it, or -1."""

    table: pd.DataFrame
    rows: np.ndarray


@dataclass(frozen=True)
class Records:
    """Equally long columns. Labels are codes from one vocabulary, and times are seconds."""

    columns: dict[str, np.ndarray]
    vocabulary: Vocabulary
    source: "Source | None" = None  # only while a table is being learnt

    def __len__(self) -> int:
        return len(self.columns["key"])

    def __getitem__(self, name: str) -> np.ndarray:
        return self.columns[name]

    @classmethod
    def empty(cls) -> Self:
        return cls({name: np.empty(0, kind) for name, kind in _COLUMNS.items()}, {None: NO_LABEL})

    @classmethod
    def of(cls, jobs: pd.DataFrame, submit: np.ndarray, vocabulary: Vocabulary) -> Self:
        """A job table's rows, in order, with their labels added to a copy of `vocabulary`."""
        vocabulary = dict(vocabulary)
        columns = {name: numbers(jobs, name) for name in (*SIZES, *TARGETS)}
        for name in LABELS:
            codes, found = _factorise(jobs, name)
            known = [vocabulary.setdefault(text, len(vocabulary)) for text in found]
            columns[name] = np.array([*known, NO_LABEL], np.int32)[codes]
        codes, found = _factorise(jobs, "state")
        start = seconds(jobs, "start")
        state = np.array([*map(STATES.index, found), _PENDING], np.int8)[codes]
        state[(codes < 0) & ~np.isnan(start) & np.isnan(seconds(jobs, "end"))] = _RUNNING

        finished = state < _RUNNING
        end = np.maximum(end_times(jobs, submit), submit + _INSTANT)
        start = np.where(np.isnan(start), end - columns["runtime"], start)
        start = np.where(np.isnan(start) | (state == _PENDING), np.inf, np.maximum(start, submit))
        columns |= {
            "key": np.zeros(len(jobs), np.uint64),
            "serial": np.arange(len(jobs), dtype=np.int64),
            "state": state,
            "submit": submit,
            "start": start,
            "end": np.where(finished, end, np.inf),
            **{f"{target}_request": np.full(len(jobs), np.nan) for target in TARGETS},
        }
        return cls(columns, vocabulary)

    def take(self, index: np.ndarray) -> Self:
        return type(self)({name: c[index] for name, c in self.columns.items()}, self.vocabulary)

    def followed_by(self, later: Self) -> Self:
        """Both sets of rows; `later` must have been made with this one's vocabulary."""
        if len(self) == 0:
            return later
        columns = {name: np.concatenate([self[name], later[name]]) for name in _COLUMNS}
        return type(self)(columns, later.vocabulary)

    def as_of(self, now: float) -> Self:
        """Jobs that end after `now` become running or pending ones."""
        later = np.isfinite(self["end"]) & (self["end"] > now + _INSTANT)
        started = self["start"] <= now
        waiting = np.where(started, _RUNNING, _PENDING).astype(np.int8)
        columns = {
            **self.columns,
            "state": np.where(later, waiting, self["state"]),
            "start": np.where(started, self["start"], np.inf),
            "end": np.where(later, np.inf, self["end"]),
            **{name: np.where(later, np.nan, self[name]) for name in TARGETS},
        }
        return type(self)(columns, self.vocabulary)

    def without_unused_labels(self) -> Self:
        used = np.zeros(len(self.vocabulary), bool)
        used[NO_LABEL] = True
        for name in LABELS:
            used[self[name]] = True
        codes = (np.cumsum(used) - 1).astype(np.int32)
        vocabulary = {text: int(codes[c]) for text, c in self.vocabulary.items() if used[c]}
        return type(self)(self.columns | {name: codes[self[name]] for name in LABELS}, vocabulary)

    def by_submit(self) -> np.ndarray:
        return np.lexsort((self["serial"], self["submit"]))

    def by_end(self) -> np.ndarray:
        order = self.by_submit()
        return order[np.argsort(self["end"][order], kind="stable")]

    def frame(self) -> pd.DataFrame:
        """The records as a job table."""
        texts = pd.array(list(self.vocabulary), dtype="str")
        times = {name: np.where(self[name] < np.inf, self[name], np.nan) for name in TIME_COLUMNS}
        return as_job_table(
            {name: texts.take(self[name]) for name in LABELS}
            | {"state": np.array(STATES)[self["state"]], **times}
            | {name: self[name] for name in (*TARGETS, *SIZES)}
        )

    def has_values(self, name: str) -> bool:
        """Whether some job has this label or number."""
        return name in self.columns and bool((self[name] > 0).any())

    def limits(self, target: str) -> np.ndarray:
        return self[LIMITS[target]] if target in LIMITS else np.full(len(self), np.nan)

    def evidence(self, target: str) -> tuple[np.ndarray, np.ndarray]:
        """Each job's value of the target (NaN if it tells nothing), and its outcome."""
        state, limit = self["state"], self.limits(target)
        values = np.where(state < _RUNNING, self[target], np.nan)
        completed = state == _COMPLETED
        if target == "runtime":
            values[completed & (values == 0)] = _CLOCK_TICK
            # Many logs record a timeout as a failure that happened to use all its time.
            killed = (state == _TIMEOUT) | (~completed & (values >= limit))
            values = np.where(killed & np.isnan(values), limit, values)
        elif target == "memory":
            # Sampling misses the last peak, which was the limit at least.
            killed = state == _OUT_OF_MEMORY
            values = np.where(killed, np.fmax(values, limit), values)
        else:
            killed = np.zeros(len(self), bool)
        if (killed & np.isnan(values)).any():
            # A kill with no figure at all needed more than the last such job had.
            values = np.where(
                killed & np.isnan(values), self._last_alike(values, completed), values
            )
        outcomes = np.where(completed, MEASURED, np.where(killed, KILLED, FAILED)).astype(np.int32)
        silent = ~(values > 0)
        outcomes[silent], values[silent] = NO_EVIDENCE, np.nan
        return values, outcomes

    def _last_alike(self, values: np.ndarray, counted: np.ndarray) -> np.ndarray:
        """The value of the latest counted job of the same user and name to end before each."""
        order = self.by_end()
        known = pd.Series(np.where(counted, values, np.nan)[order], index=order)
        latest = known.groupby([self["user"][order], self["name"][order]]).ffill()
        return np.asarray(latest.sort_index())

    def to_state(self) -> State:
        return {"columns": dict(self.columns), "labels": list(self.vocabulary)[1:]}

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Kernels index by these codes and rely on the order of these times, so check them."""
        vocabulary = {text: code for code, text in enumerate([None, *map(str, state["labels"])])}
        columns = {name: state["columns"][name] for name in _COLUMNS}
        for name, column in columns.items():
            if column.dtype != _COLUMNS[name] or column.shape != (len(columns["key"]),):
                raise ValueError(f"the history's column {name!r} has the wrong type or length")
        submit, start, end = columns["submit"], columns["start"], columns["end"]
        in_order = (np.abs(submit) < 1e15) & (submit <= start) & (submit < end)
        if not (in_order.all() and (end[:-1] <= end[1:]).all()):
            raise ValueError("the history's times are out of order")
        if len(vocabulary) != len(state["labels"]) + 1 or not all(
            ((columns[name] >= 0) & (columns[name] < len(vocabulary))).all() for name in LABELS
        ):
            raise ValueError("the history names labels that are not stored")
        if any(np.isinf(columns[name]).any() for name in (*SIZES, *TARGETS)):
            raise ValueError("the history holds infinite amounts")
        return cls(columns, vocabulary)


def known_codes(jobs: pd.DataFrame, column: str, vocabulary: Vocabulary) -> np.ndarray:
    """Codes without adding to the vocabulary: every new label gets the next free one."""
    codes, found = _factorise(jobs, column)
    known = [vocabulary.get(text, len(vocabulary)) for text in found]
    return np.array([*known, NO_LABEL], np.int32)[codes]


def _factorise(jobs: pd.DataFrame, column: str) -> tuple[np.ndarray, list[str]]:
    if column not in jobs:
        return np.full(len(jobs), -1), []
    codes, found = pd.factorize(jobs[column])
    return codes, found.tolist()
