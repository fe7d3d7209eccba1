"""Job records as plain arrays: what a predictor keeps of its jobs."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from kernreg.common.errors import InputError
from kernreg.common.model_file import State
from kernreg.common.optional import pd, text_dtype
from kernreg.compute.requests.codes import ESTIMATE, NO_LABEL
from kernreg.compute.threads import run_chunks
from kernreg.jobs.arrays import JobArrays
from kernreg.jobs.resources import LIMITED, RESOURCES
from kernreg.jobs.schema import LABEL_COLUMNS, SCHEMA, TIME_COLUMNS
from kernreg.jobs.states import COMPLETED, PENDING, RUNNING, STATES, TIMEOUT
from kernreg.jobs.store.evidence import evidence
from kernreg.jobs.store.keys import has_id
from kernreg.jobs.store.timeline import end_times
from kernreg.jobs.table import as_job_table

LABELS = ("user", "group", "name", "queue", "job_type", "production", "version")
SIZES = ("cpus", "nodes", "tasks", *(resource.limit for resource in LIMITED), "events")
FORECASTS = tuple(f"{target}_{what}" for target in RESOURCES for what in ("request", "estimate"))
MAX_APPENDED = 1000
# What a job's record may not have told. The columns then hold a guess.
LACKS = {"submit": 1, "start": 2, "end": 4, "state": 8, "id": 16}
UNTIMED = LACKS["submit"] | LACKS["start"] | LACKS["end"]

# All records have these. Any other column is a label (int32) or a number (float64).
_COLUMNS = {
    "key": np.uint64,
    "id": np.uint64,  # see `keys.JobHashes`; 0 for a job that cannot be recognised
    "lacks": np.int8,  # the bits of LACKS
    "serial": np.int64,  # the order of arrival, which breaks ties: that of ends would be hindsight
    "state": np.int8,
    **dict.fromkeys(LABELS, np.int32),
    # A job that has not started or ended has an infinite time there.
    **dict.fromkeys(("submit", "start", "end", *SIZES, *RESOURCES), np.float64),
    # What we said of it at submission, which calibration and scores check when it ends.
    **dict.fromkeys(FORECASTS, np.float64),
}
_OURS = {*_COLUMNS, *(f"{resource.name}_limit" for resource in LIMITED)}
_NOT_KEPT = {*(r.asked for r in LIMITED), "fullest_node_memory", "memory_is_virtual"}
_OPTIONAL = [
    name
    for name, column in SCHEMA.items()
    if column.kind != "id" and name not in _COLUMNS and name not in _NOT_KEPT
]
_MIN_ROWS_FOR_THREADS = 200_000
INSTANT = 1e-3  # a job's result is known no sooner than this after its submission

Vocabulary = dict[str | None, int]
Value = TypeVar("Value")


class Source(NamedTuple):
    """The jobs just observed, and each record's position among them, or -1.

    Attributes:
        unchanged: For a target, the positions of corrected records that tell it nothing new.
        stale: The targets that have learnt something which was then corrected.
    """

    jobs: JobArrays
    rows: np.ndarray
    unchanged: Mapping[str, np.ndarray] = {}
    stale: Collection[str] = ()

    def news(self, target: str) -> np.ndarray:
        """A mask of the records that this target has yet to learn."""
        arrived = self.rows >= 0
        arrived[self.unchanged.get(target, [])] = False
        return arrived


@dataclass
class _Room:
    """Columns with spare rows. Records share them, as each reads only its own first rows."""

    columns: dict[str, np.ndarray]
    n_used: int


@dataclass(frozen=True)
class Records:
    """Equally long columns, by end time. Labels are codes from one vocabulary, times are seconds.

    `requested_time` and `requested_memory` are the user's own requests. Where a record also named
    the limits that were enforced, those are `runtime_limit` and `memory_limit`.

    Attributes:
        replaced: Jobs that were observed alone follow the sorted ones. For each of them, this has
            the position of the earlier record of that job which it supersedes, or -1.
        source: Set only while the new records are being learnt.
    """

    columns: dict[str, np.ndarray]
    vocabulary: Vocabulary
    replaced: tuple[int, ...] = ()
    source: Source | None = None
    _room: _Room | None = None
    _memo: dict[Hashable, Any] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.columns["key"])

    def __getitem__(self, name: str) -> np.ndarray:
        """Any column; one that no record has is unknown throughout."""
        if name in self.columns:
            return self.columns[name]
        return _blank(len(self), np.int32 if name in LABEL_COLUMNS else np.float64)

    @classmethod
    def empty(cls) -> Self:
        return cls({name: np.empty(0, kind) for name, kind in _COLUMNS.items()}, {None: NO_LABEL})

    def like(self, jobs: JobArrays, submit: np.ndarray) -> Self:
        """The jobs as records, in their order, with labels from an extension of this vocabulary."""
        extra_columns = [name for name in (*jobs.numbers, *jobs.labels) if name not in SCHEMA]
        if taken := _OURS.intersection(extra_columns):
            raise InputError(f"a column cannot be called {taken.pop()!r}; rename it")
        names = [n for n in _OPTIONAL if n in jobs.numbers or n in jobs.labels] + extra_columns
        columns, vocabulary = {}, self.vocabulary
        for name in (*LABELS, *SIZES, *RESOURCES, *names):
            if self.is_label(name) or (name in jobs.labels and name not in self.columns):
                columns[name], vocabulary = _coded(jobs, name, vocabulary, self.vocabulary)
            elif name in jobs.labels:
                raise InputError(f"column {name!r} held numbers so far, and now holds text")
            else:
                columns[name] = jobs.number(name)
        for resource in LIMITED:
            if resource.asked in jobs.numbers:
                asked, enforced = jobs.numbers[resource.asked], columns[resource.limit]
                columns[f"{resource.name}_limit"] = np.where(asked > 0, enforced, np.nan)
                columns[resource.limit] = np.where(asked > 0, asked, enforced)
        if "fullest_node_memory" in jobs.numbers:
            # Every node is given what the fullest one needs.
            on_each = jobs.numbers["fullest_node_memory"] * columns["nodes"]
            columns["memory"] = np.fmax(columns["memory"], on_each)
        columns |= _course(jobs, submit)
        state = columns["state"]
        if "runtime" not in jobs.numbers and ((state == COMPLETED).any() or not len(self)):
            # From an export without run times, we would learn the timeouts' limits alone.
            columns["lacks"][state == TIMEOUT] |= LACKS["state"]
            state[state == TIMEOUT] = STATES.index("failed")
        columns |= {name: np.full(len(jobs), np.nan) for name in FORECASTS}
        columns |= {name: np.zeros(len(jobs), np.uint64) for name in ("key", "id")}
        return type(self)(columns | {"serial": np.arange(len(jobs))}, vocabulary)

    @property
    def appended(self) -> int:
        """How many of the last records are in order of arrival."""
        return len(self.replaced)

    @property
    def extra_columns(self) -> tuple[str, ...]:
        """The columns that are not in the schema."""
        return tuple(name for name in self.columns if name not in SCHEMA and name not in _OURS)

    @property
    def texts(self) -> list[str | None]:
        """The text of each code."""
        return self.shared("texts", lambda: list(self.vocabulary))

    def is_label(self, name: str) -> bool:
        return (
            self.columns[name].dtype == np.int32 if name in self.columns else name in LABEL_COLUMNS
        )

    def told(self, name: str, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """A column as floats, with NaN for what is unknown, still to come or only a guess."""
        values = self[name][rows]
        if name in LACKS:
            return np.where(
                (self["lacks"][rows] & LACKS[name] == 0) & (values < np.inf), values, np.nan
            )
        return np.where(values == NO_LABEL, np.nan, values) if self.is_label(name) else values

    @property
    def facts(self) -> list[str]:
        """The columns that come from the jobs' records, and not from us."""
        return [name for name in self.columns if name in SCHEMA or name not in _OURS]

    def has_values(self, name: str) -> bool:
        """Whether some job has this label or number."""
        if name not in self.columns:
            return False
        return bool(self[name].any() if self.is_label(name) else not np.isnan(self[name]).all())

    def job_id(self, position: int) -> str | None:
        """The id of a record that has just arrived. Ids are not kept."""
        if self.source is None or (row := self.source.rows[position - len(self)]) < 0:
            return None
        codes, ids = self.source.jobs.label("job_id")
        return str(ids[codes[row]]) if codes[row] >= 0 else None

    def shared(self, key: Hashable, compute: Callable[[], Value]) -> Value:
        """What follows from these records alone, computed once for all targets and threads."""
        if key not in self._memo:
            with self._memo.setdefault((key, "lock"), threading.Lock()):
                if key not in self._memo:
                    self._memo[key] = compute()
        return self._memo[key]

    def take(self, index: np.ndarray | slice) -> Self:
        return type(self)({name: c[index] for name, c in self.columns.items()}, self.vocabulary)

    def reordered(self, order: np.ndarray, n_jobs: int | None) -> Self:
        """`take` for a permutation, on threads where that pays."""
        threads = n_jobs if len(order) > _MIN_ROWS_FOR_THREADS else 1
        columns = run_chunks(lambda column: column.take(order), self.columns.values(), threads)
        return type(self)(dict(zip(self.columns, columns, strict=True)), self.vocabulary)

    def without_source(self) -> Self:
        records = type(self)(self.columns, self.vocabulary, self.replaced, None, self._room)
        records._memo.update(self._memo if self.replaced else {})
        return records

    def last(self) -> Self:
        """The last record alone."""
        return self.shared("last", lambda: self.take(slice(-1, None)))

    def followed_by(self, later: Self) -> Self:
        """Both sets of rows; `later` must have been made `like` this one."""
        if len(self) == 0:
            return later
        columns = {
            name: np.concatenate(
                [r.columns.get(name, _blank(len(r), c.dtype)) for r in (self, later)]
            )
            for name, c in (self.columns | later.columns).items()
        }
        return type(self)(columns, later.vocabulary)

    def with_rows(self, rows: np.ndarray, others: Self) -> Self:
        """With `others`, which have all our columns, in the place of these rows."""
        columns = {}
        for name, column in others.columns.items():
            own = self.columns.get(name)
            columns[name] = _blank(len(self), column.dtype) if own is None else own.copy()
            columns[name][rows] = column
        return type(self)(columns, self.vocabulary)

    def can_append(self, record: Self) -> bool:
        return self.appended < MAX_APPENDED and self.columns.keys() >= record.columns.keys()

    def with_appended(self, record: Self, replaced: int, source: Source) -> Self:
        """One more record, at a cost that does not depend on how many there are."""
        n, room = len(self), self._room
        if room is None or room.n_used != n:
            spare = {name: _blank(MAX_APPENDED, c.dtype) for name, c in self.columns.items()}
            room = _Room({name: np.append(c, spare[name]) for name, c in self.columns.items()}, n)
        for name, column in record.columns.items():
            room.columns[name][n] = column[0]
        room.n_used = n + 1
        columns = {name: column[: n + 1] for name, column in room.columns.items()}
        return type(self)(columns, record.vocabulary, (*self.replaced, replaced), source, room)

    def in_order(self) -> Self:
        """With the appended records in their places, and without those that they supersede."""
        if not self.replaced:
            return self
        return self.shared("in order", lambda: self.take(self._current(self.by_end())))

    def _current(self, order: np.ndarray) -> np.ndarray:
        return order[~np.isin(order, self.replaced)]

    def as_of(self, now: float) -> Self:
        """Jobs that end after `now` become running or pending ones."""
        later = np.isfinite(self["end"]) & (self["end"] > now + INSTANT)
        started = self["start"] <= now
        waiting = np.where(started, RUNNING, PENDING).astype(np.int8)
        results = [name for name in (*RESOURCES, "cpu_time") if name in self.columns]
        columns = {
            **self.columns,
            "state": np.where(later, waiting, self["state"]),
            "start": np.where(started, self["start"], np.inf),
            "end": np.where(later, np.inf, self["end"]),
            **{name: np.where(later, np.nan, self[name]) for name in results},
        }
        return type(self)(columns, self.vocabulary)

    def without_unused_labels(self) -> Self:
        labels = [name for name in self.columns if self.is_label(name)]
        used = np.zeros(len(self.vocabulary), bool)
        used[NO_LABEL] = True
        for name in labels:
            used[self[name]] = True
        if used.all():
            return self
        codes = (np.cumsum(used) - 1).astype(np.int32)
        vocabulary = {text: int(codes[c]) for text, c in self.vocabulary.items() if used[c]}
        return type(self)(self.columns | {name: codes[self[name]] for name in labels}, vocabulary)

    def by_submit(self) -> np.ndarray:
        """Positions in the order of submission. Shared, so not to be changed."""
        return self.shared("by submit", self._by_submit)

    def _by_submit(self) -> np.ndarray:
        order = np.argsort(self["serial"], kind="stable")  # nearly sorted, so quick
        return order[np.argsort(self["submit"][order], kind="stable")]

    def by_end(self) -> np.ndarray:
        order = self.by_submit()
        return order[np.argsort(self["end"][order], kind="stable")]

    def note_last_estimate(self, target: str, forecasts: np.ndarray) -> None:
        """Keep what the last record was told at submission, unless it was told before."""
        kept = self.columns[f"{target}_estimate"]
        if len(forecasts) and kept[-1] != kept[-1]:
            kept[-1] = forecasts[0, ESTIMATE]

    def limits(self, target: str) -> np.ndarray:
        """Each job's own request for the target, or NaN."""
        return self[RESOURCES[target].limit]

    def enforced_limits(self, target: str) -> np.ndarray:
        """The limit under which each job ran, or NaN."""
        if (enforced := self.columns.get(f"{target}_limit")) is None:
            return self.limits(target)
        return np.where(enforced > 0, enforced, self.limits(target))

    def evidence(self, target: str) -> tuple[np.ndarray, np.ndarray]:
        """Each job's value of the target (NaN if it tells nothing), and its outcome. Shared."""
        return self.shared(("evidence", target), lambda: evidence(self, target, self))

    def last_evidence(self, target: str) -> tuple[np.ndarray, np.ndarray]:
        """The same for the last record alone."""
        return self.shared(("last", target), lambda: evidence(self.last(), target, self))

    def frame(self, names: Collection[str] | None = None) -> pd.DataFrame:
        """The records as a job table."""
        texts = pd.array(self.texts, dtype=text_dtype())
        columns: dict[str, Any] = {
            name: texts.take(self[name]) if self.is_label(name) else self[name]
            for name in self.facts
            if names is None or name in names
        }
        for name in columns.keys() & TIME_COLUMNS:
            columns[name] = np.where(self[name] < np.inf, self[name], np.nan)
        if names is None:
            columns["state"] = np.array(STATES)[self["state"]]
            for resource in (r for r in LIMITED if f"{r.name}_limit" in self.columns):
                columns[resource.asked] = self[resource.limit]
                columns[resource.limit] = self.enforced_limits(resource.name)
        return as_job_table(columns)

    def to_state(self) -> State:
        state = {"columns": dict(self.columns), "labels": self.texts[1:], "states": list(STATES)}
        return state | {"replaced": np.array(self.replaced, np.int64)}

    @classmethod
    def from_state(cls, state: State) -> Self:
        """Kernels index by these codes and rely on the order of these times, so check them."""
        vocabulary = {text: code for code, text in enumerate([None, *map(str, state["labels"])])}
        # A file may be older than a resource, whose columns and kill it then lacks.
        blank = np.full(len(state["columns"]["key"]), np.nan)
        columns = {name: blank.copy() for name in _COLUMNS} | state["columns"]
        codes = np.array([*map(STATES.index, state["states"])], np.int8)
        if not np.isin(columns["state"], range(len(codes))).all():
            raise ValueError("the history holds an unknown state")
        columns["state"] = codes[columns["state"]]
        records = cls(columns, vocabulary, tuple(map(int, state["replaced"])))
        n, n_sorted = len(records), len(records) - records.appended
        amounts = {*records.facts} - {*TIME_COLUMNS}
        for name, column in columns.items():
            free = name in records.extra_columns and records.is_label(name)
            kind = _COLUMNS.get(name, np.int32 if free or name in LABEL_COLUMNS else np.float64)
            if column.dtype != kind or column.shape != (n,):
                raise ValueError(f"the history's column {name!r} has the wrong type or length")
            if kind == np.int32 and not ((column >= 0) & (column < len(vocabulary))).all():
                raise ValueError("the history names labels that are not stored")
            if name in amounts and np.isinf(column).any():
                raise ValueError("the history holds infinite amounts")
        submit, start, end = columns["submit"], columns["start"], columns["end"]
        in_order = (np.abs(submit) < 1e15) & (submit <= start) & (submit < end)
        if not (in_order.all() and (end[:n_sorted][:-1] <= end[:n_sorted][1:]).all()):
            raise ValueError("the history's times are out of order")
        earlier = all(-1 <= j < n_sorted + k for k, j in enumerate(records.replaced))
        if not earlier or records.appended > min(n, MAX_APPENDED):
            raise ValueError("the history's last records are out of order")
        if len(vocabulary) != len(state["labels"]) + 1:
            raise ValueError("the history names labels that are not stored")
        return records


def _blank(n: int, dtype: Any) -> np.ndarray:
    return np.full(n, np.nan) if dtype == np.float64 else np.zeros(n, dtype)


def _coded(
    jobs: JobArrays, name: str, vocabulary: Vocabulary, old: Vocabulary
) -> tuple[np.ndarray, Vocabulary]:
    """A label's codes, and the vocabulary with its new texts. The `old` one is never changed."""
    if name not in jobs.labels and name not in jobs.numbers:
        return np.zeros(len(jobs), np.int32), vocabulary
    codes, texts = jobs.label(name)
    if len(codes) == 1 and codes[0] >= 0 and texts[codes[0]] in vocabulary:
        return np.array([vocabulary[texts[codes[0]]]], np.int32), vocabulary
    known = np.zeros(len(texts) + 1, np.int32)
    known[codes] = 1
    known[-1] = NO_LABEL
    for code in np.flatnonzero(known).tolist():
        if texts[code] not in vocabulary:
            vocabulary = dict(old) if vocabulary is old else vocabulary
            vocabulary[texts[code]] = len(vocabulary)
        known[code] = vocabulary[texts[code]]
    return known[codes], vocabulary


def _course(jobs: JobArrays, submit: np.ndarray) -> dict[str, np.ndarray]:
    """Each job's state and times, made to agree with each other."""
    codes, found = jobs.label("state")
    start = jobs.number("start")
    state = np.array([*map(STATES.index, found), PENDING], np.int8)[codes]
    state[(codes < 0) & ~np.isnan(start) & np.isnan(jobs.number("end"))] = RUNNING
    end = np.maximum(end_times(jobs, submit), submit + INSTANT)
    start = np.where(np.isnan(start), end - jobs.number("runtime"), start)
    start = np.where(np.isnan(start) | (state == PENDING), np.inf, np.maximum(start, submit))
    end = np.where(state < RUNNING, end, np.inf)
    lacks = np.where(has_id(jobs), 0, LACKS["id"]).astype(np.int8)
    lacks += jobs.states_are_assumed * LACKS["state"]
    for name in TIME_COLUMNS:
        np.add(lacks, LACKS[name], out=lacks, where=~jobs.has(name))
    return {"state": state, "submit": submit, "start": start, "end": end, "lacks": lacks}
