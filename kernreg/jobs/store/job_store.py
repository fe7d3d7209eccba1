"""A bounded store of job records in which every job counts once. Nothing is changed in place."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from kernreg.common.errors import Count, warn
from kernreg.common.model_file import State
from kernreg.jobs.arrays import JobArrays
from kernreg.jobs.resources import RESOURCES
from kernreg.jobs.states import COMPLETED, RUNNING
from kernreg.jobs.store.keys import distinct_keys, has_id, identities
from kernreg.jobs.store.plausibility import plausible
from kernreg.jobs.store.records import Records, Source
from kernreg.jobs.store.seen_jobs import SeenJobs
from kernreg.jobs.store.timeline import submit_times

MAX_RECORDS = 50_000
_AFTER_TRIMMING = 40_000
_NEWEST = 20_000  # kept whoever ran them
_MAX_UNFINISHED = 10_000
_OWN_BEFORE_KINDS = 32  # so many of a user's latest jobs come before the latest of each kind
# Rows without times follow each other at this pace; in a store with times, almost at once.
_UNTIMED_PACE, _UNTIMED_INSTANT = 600.0, 0.002


@dataclass(frozen=True)
class Observed:
    """What became of the rows of one table.

    Attributes:
        replaced: A later record took the place of an unfinished or impossible one.
        unidentified: Among those added: with no id and no time, so never recognised again.
        too_old: Left out as they ended before the oldest job that is remembered, and so may have
            been counted before.
    """

    added: int = 0
    replaced: int = 0
    known: int = 0
    unidentified: int = 0
    too_old: int = 0

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: n + getattr(other, name) for name, n in vars(self).items()})


class _Batch(NamedTuple):
    """New records in the order of their jobs."""

    records: Records
    anonymous: np.ndarray  # with no id and no time
    clock: float
    timed: bool


@dataclass(frozen=True)
class JobStore:
    """`clock` is the latest moment that the records tell of.

    `seen` has the finished jobs but those that are `appended` to the records or are flawed, which
    a corrected record may replace.
    """

    records: Records = field(default_factory=Records.empty)
    seen: SeenJobs = field(default_factory=SeenJobs)
    clock: float = -np.inf
    timed: bool = False
    jobs: int = 0
    virtual_memory: bool = False
    synthetic: bool = False

    @classmethod
    def of(cls, jobs: JobArrays) -> Self:
        """Every job as one of its own, for a replay."""
        batch = cls()._admit(jobs, np.nan, keyed=False)
        order = batch.records.by_end()
        records = replace(batch.records.take(order), source=Source(jobs, order))
        return cls(records, clock=batch.clock, timed=batch.timed, jobs=len(jobs))

    def merged(
        self,
        jobs: JobArrays,
        now: float,
        *,
        horizon: float,
        append: bool = False,
        n_jobs: int | None = 1,
    ) -> tuple[Self, Observed]:
        """This store with the news in `jobs`; `records.source` is set if there are any.

        Args:
            now: What the jobs say of later times is left out. NaN takes all.
            horizon: Jobs that ended by then are too old to be recognised.
            append: Whether one job alone may follow the sorted records.
        """
        batch = self._admit(jobs, now)
        append = append and len(jobs) == 1 and self.records.can_append(batch.records)
        store = self if append else self.in_order()
        old, new = store.records, batch.records
        earlier, known = store._recognised(batch)
        too_old = ~known & (earlier < 0) & ~batch.anonymous & (new["end"] <= horizon)
        due = new["submit"] <= batch.clock
        rows = np.flatnonzero(due & ~known & ~too_old)
        replaced = earlier[rows][earlier[rows] >= 0]
        n_added = len(rows) - len(replaced)
        counts = n_added, len(replaced), (due & known).sum(), batch.anonymous.sum(), too_old.sum()
        observed = Observed(*map(int, counts))
        store._warn(jobs, observed)
        store = replace(store, clock=batch.clock, timed=batch.timed, jobs=self.jobs + n_added)
        if len(rows) == 0:
            return store, observed

        new["serial"][:] += old.shared("next serial", lambda: old["serial"].max(initial=-1) + 1)
        next_serial = new["serial"][-1] + 1
        again = np.flatnonzero(earlier >= 0)
        for name in (
            ("serial", *(f"{target}_request" for target in RESOURCES)) if len(again) else ()
        ):
            new[name][again] = old[name][earlier[again]]
        seen = store.seen
        if append:
            records = old.with_appended(new, int(earlier[0]), Source(jobs, rows))
            records.shared("next serial", lambda: next_serial)
        else:
            kept = np.delete(np.arange(len(old)), replaced)
            new = new.take(rows) if len(rows) < len(new) else new
            both = (old.take(kept) if len(replaced) else old).followed_by(new)
            order = both.by_end()
            origins = np.concatenate([np.full(len(kept), -1), rows])[order]
            records = replace(both.reordered(order, n_jobs), source=Source(jobs, origins))
            seen = store._seen_with(new, ~batch.anonymous[rows])
        virtual = self.virtual_memory or "memory_is_virtual" in jobs.numbers
        return replace(store, records=records, seen=seen, virtual_memory=virtual), observed

    def in_order(self) -> Self:
        """With the jobs that were observed alone in their places."""
        if not self.records.appended:
            return self
        last = self.records.take(slice(-self.records.appended, None))
        seen = self._seen_with(last, last["key"] > self.jobs)  # anonymous jobs are numbered
        return replace(self, records=self.records.in_order(), seen=seen)

    def settled(self) -> Self:
        """After learning: without the jobs just observed, and within the bound on records."""
        records = self.records
        if len(records) <= MAX_RECORDS or records.appended:
            return replace(self, records=records.without_source())
        return replace(self, records=records.take(_worth_keeping(records)).without_unused_labels())

    def _admit(self, jobs: JobArrays, now: float, keyed: bool = True) -> _Batch:
        hashes = identities(jobs) if keyed else None
        jobs, flawed = plausible(jobs, self.clock if self.timed else -np.inf)
        submit, told = submit_times(jobs), now == now
        timed = self.timed or submit is not None or told
        clock = max(self.clock, now) if told else self.clock
        if submit is None:
            records = _in_file_order(jobs, self.records, clock, timed)
        else:
            records = self.records.like(jobs, submit)
        if flawed.any():
            records.columns["flawed"] = np.where(flawed, 1.0, np.nan)
        anonymous = ~has_id(jobs) if submit is None else np.zeros(len(jobs), bool)
        if told and submit is not None:
            records = records.as_of(clock)
        else:
            so_far = np.where(records["state"] == RUNNING, np.fmax(records["runtime"], 0), 0)
            for times in (records["submit"], records["start"] + so_far, records["end"]):
                clock = float(times.max(initial=clock, where=times < np.inf))
        if hashes is not None:
            finished = records["end"] < np.inf
            # Keyed apart, so that a table may hold a job's unfinished record beside its final one.
            for part in (finished, ~finished):
                if part.any():
                    records["key"][part] = distinct_keys(hashes[part])
            if anonymous.any():
                records["key"][anonymous] = self.jobs + np.arange(anonymous.sum())
        return _Batch(records, anonymous, clock, timed)

    def _recognised(self, batch: _Batch) -> tuple[np.ndarray, np.ndarray]:
        """For each new record, the position of one that it may replace (or -1); and is it known?"""
        old, new = self.records, batch.records
        keys, finished = new["key"], new["end"] < np.inf
        known = self.seen.has(keys)
        if not finished.all() and finished.any():
            known |= ~finished & np.isin(keys, keys[finished])
        earlier = _find_open(keys, old)
        earlier[batch.anonymous], known[batch.anonymous] = -1, False
        if len(again := np.flatnonzero(earlier >= 0)):
            before = old.take(earlier[again])
            start, old_start = new["start"][again], before["start"]
            # Of two unfinished records, only the start of a run is news.
            restarted = (start < np.inf) & ((old_start == np.inf) | (start > old_start))
            corrected = (before["flawed"] > 0) & ~(new["flawed"][again] > 0) & finished[again]
            news = np.where(before["end"] < np.inf, corrected, finished[again] | restarted)
            known[again] |= ~news
        return earlier, known

    def _seen_with(self, records: Records, named: np.ndarray) -> SeenJobs:
        final = named & (records["end"] < np.inf) & ~(records["flawed"] > 0)
        return self.seen.including(records["key"][final], records["end"][final], self.timed)

    def _warn(self, jobs: JobArrays, observed: Observed) -> None:
        virtual = "memory_is_virtual" in jobs.numbers
        mixed = "memory" in jobs.numbers and virtual != self.virtual_memory
        if mixed and (self.records["memory"] > 0).any():
            warn(
                "the history now mixes virtual and resident memory, which makes memory requests "
                "too large; keep a model for each"
            )
        if observed.too_old:
            warn(
                Count(observed.too_old, "job"),
                " ended before the oldest that the model remembers, and may have been counted "
                "before; they are left out. To learn from older jobs, fit anew",
                kind="too_old",
            )

    def to_state(self) -> State:
        return {
            "records": self.records.to_state(),
            "seen": self.seen.to_state(),
            "clock": self.clock,
            "timed": self.timed,
            "jobs": self.jobs,
            "virtual_memory": self.virtual_memory,
            "synthetic": self.synthetic,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        records, clock = Records.from_state(state["records"]), float(state["clock"])
        if not (records["submit"] <= clock).all() or not clock < 1e15:
            raise ValueError("the history's clock is out of order")
        return cls(
            records,
            SeenJobs.from_state(state["seen"]),
            clock,
            bool(state["timed"]),
            min(max(int(state["jobs"]), 0), 2**53),
            bool(state["virtual_memory"]),
            bool(state["synthetic"]),
        )


def _worth_keeping(records: Records) -> np.ndarray:
    """Positions of the newest jobs, then of the latest few of each user's kinds of job."""
    finished, completed = records["end"] < np.inf, records["state"] == COMPLETED
    own = records["user"].astype(np.int64) * 2 + completed
    kind = own * len(records.vocabulary) + records["name"]
    for name in ("requested_time", "cpus"):
        codes, sizes = pd.factorize(records[name], use_na_sentinel=False)
        kind = pd.factorize(kind)[0] * len(sizes) + codes if len(sizes) > 1 else kind
    later_own, later_alike = (
        pd.Series(key).groupby(key, sort=False).cumcount(ascending=False).to_numpy()
        for key in (own, kind)
    )
    # An occasional user's jobs, or a nightly one, must outlast a flood of others.
    rank = np.minimum(later_own, 4 * later_alike + _OWN_BEFORE_KINDS)
    for part, count in ((finished, _NEWEST), (~finished, _MAX_UNFINISHED)):
        rank[np.flatnonzero(part)[-count:]] = -1
    newest_first = rank * len(rank) - np.arange(len(rank))
    return np.sort(np.argpartition(newest_first, _AFTER_TRIMMING)[:_AFTER_TRIMMING])


def _in_file_order(jobs: JobArrays, old: Records, clock: float, timed: bool) -> Records:
    """Records for jobs without times: each has ended before the next is submitted."""
    pace = _UNTIMED_INSTANT if timed else _UNTIMED_PACE
    submit = (clock if np.isfinite(clock) else 0) + pace * np.arange(1, len(jobs) + 1)
    batch = old.like(jobs, submit)
    finished, running = batch["end"] < np.inf, batch["state"] == RUNNING
    batch["end"][finished] = submit[finished] + pace / 2
    batch["start"][:] = np.where(running, submit - np.fmax(batch["runtime"], 0), np.inf)
    batch["submit"][:] = np.minimum(submit, batch["start"])
    return batch


def _find_open(keys: np.ndarray, records: Records) -> np.ndarray:
    """For each key, its latest record among those that `seen` does not cover, or -1."""
    n_sorted = len(records) - records.appended
    first = int(np.searchsorted(records["end"][:n_sorted], np.inf))
    places = np.arange(first, len(records))
    if "flawed" in records.columns:
        places = np.append(np.flatnonzero(records["flawed"][:first] > 0), places)
    among = records["key"][places]
    if len(among) == 0:
        return np.full(len(keys), -1)
    if len(keys) == 1:
        return np.array([places[among == keys[0]].max(initial=-1)])
    order = np.argsort(among)
    found = order[np.minimum(np.searchsorted(among, keys, sorter=order), len(among) - 1)]
    return np.where(among[found] == keys, places[found], -1)
