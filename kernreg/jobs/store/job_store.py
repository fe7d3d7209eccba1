"""A bounded store of job records in which every job counts once. Nothing is changed in place."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np

from kernreg.common.errors import Count, warn
from kernreg.common.model_file import State
from kernreg.common.optional import pd, text_dtype
from kernreg.common.units import DAY
from kernreg.compute.requests.codes import NO_EVIDENCE
from kernreg.jobs.arrays import JobArrays
from kernreg.jobs.resources import RESOURCES
from kernreg.jobs.states import COMPLETED, PENDING, RUNNING
from kernreg.jobs.store.identity import differ, earlier_records, overlap, possible_keys
from kernreg.jobs.store.keys import Hashes, has_id, hashes_of, with_number
from kernreg.jobs.store.plausibility import plausible
from kernreg.jobs.store.precedence import combined
from kernreg.jobs.store.records import LACKS, Records, Source
from kernreg.jobs.store.seen_jobs import SeenJobs
from kernreg.jobs.store.timeline import submit_times

MAX_RECORDS = 50_000
_AFTER_TRIMMING = 40_000
_NEWEST = 20_000  # kept whoever ran them
_MAX_UNFINISHED = 10_000
_OWN_BEFORE_KINDS = 32  # so many of a user's latest jobs come before the latest of each kind
# Rows without times follow each other at this pace; in a store with times, almost at once.
_UNTIMED_PACE, _UNTIMED_INSTANT = 600.0, 0.002
_MAX_STEP = 8 * DAY  # by which one job alone may move the clock
_MAX_CLUSTERS = 8  # in which a job that names none is looked for among those long finished


@dataclass(frozen=True)
class Observed:
    """What became of the rows of one table.

    Attributes:
        replaced: A later record took the place of an unfinished one.
        corrected: A later or fuller record took the place of a finished one.
        unidentified: Among those added: with no id and no time, so never recognised again.
        too_old: Left out as they ended before the oldest job that is remembered, and so may have
            been counted before.
    """

    added: int = 0
    replaced: int = 0
    known: int = 0
    unidentified: int = 0
    too_old: int = 0
    corrected: int = 0

    def __add__(self, other: Self) -> Self:
        return type(self)(**{name: n + getattr(other, name) for name, n in vars(self).items()})


class _Batch(NamedTuple):
    """New records in the order of their jobs."""

    records: Records
    keys: list[Hashes]  # as from `possible_keys`
    due: np.ndarray  # a mask of those that are jobs by now
    clock: float
    timed: bool


@dataclass(frozen=True)
class JobStore:
    """`clock` is the latest moment that the records tell of, unless one alone is far ahead.

    `seen` has the finished jobs but those that are `appended` to the records. Finished records
    with a serial below `protected` are not corrected.
    """

    records: Records = field(default_factory=Records.empty)
    seen: SeenJobs = field(default_factory=SeenJobs)
    clock: float = -np.inf
    timed: bool = False
    jobs: int = 0
    virtual_memory: bool = False
    synthetic: bool = False
    protected: int = 0

    @classmethod
    def of(cls, jobs: JobArrays) -> Self:
        """Every job as one of its own, for a replay."""
        batch = cls()._admit(jobs, np.nan, keyed=False)
        order = batch.records.by_end()
        records = replace(batch.records.take(order), source=Source(jobs, order))
        return cls(
            records,
            clock=_corroborated(records, -np.inf, batch.clock),
            timed=batch.timed,
            jobs=len(jobs),
        )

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
        old, new, due = store.records, batch.records, batch.due
        earlier, known = store._recognised(batch)
        finished, relabelled = np.zeros((2, len(new)), bool)
        if len(again := np.flatnonzero(earlier >= 0)):
            both = combined(old.take(earlier[again]), new.take(again))
            ended = old["end"][earlier[again]] < np.inf
            wins = both.wins & ~(ended & (both.records["serial"] < self.protected))
            known[again], finished[again], relabelled[again] = ~wins, wins & ended, both.relabelled
            if append and finished.any():
                return self.merged(jobs, now, horizon=horizon)
            new = new.with_rows(again, both.records) if wins.any() else new
        too_old = ~known & (earlier < 0) & (new["id"] != 0) & (new["end"] <= horizon)
        rows = np.flatnonzero(due & ~known & ~too_old)
        replaced, corrected = earlier[rows][earlier[rows] >= 0], np.flatnonzero(finished)
        added, anonymous = len(rows) - len(replaced), len(new) - np.count_nonzero(new["id"])
        counts = added, len(replaced) - len(corrected), (due & known).sum(), anonymous
        observed = Observed(*map(int, (*counts, too_old.sum(), len(corrected))))
        store._warn(jobs, observed)

        records, seen = old, store.seen
        if len(rows):
            next_serial = old.shared("next serial", lambda: old["serial"].max(initial=-1) + 1)
            new["serial"][earlier < 0] += next_serial
        if len(rows) and append:
            records = old.with_appended(new, int(earlier[0]), Source(jobs, rows))
            records.shared("next serial", lambda: next_serial + 1)
        elif len(rows):
            kept = np.delete(np.arange(len(old)), replaced)
            new = new.take(rows) if len(rows) < len(new) else new
            every = (old.take(kept) if len(replaced) else old).followed_by(new)
            order = every.by_end()
            origins = np.concatenate([np.full(len(kept), -1), rows])[order]
            records, seen = every.reordered(order, n_jobs), store._seen_with(new)
            source = Source(jobs, origins)
            if len(corrected):
                at = np.flatnonzero(finished[origins] & (origins >= 0))
                effects = _effects(old, earlier[origins[at]], records, at, relabelled[origins[at]])
                source = Source(jobs, origins, *effects)
            records = replace(records, source=source)
        virtual = self.virtual_memory or (len(rows) > 0 and "memory_is_virtual" in jobs.numbers)
        clock = batch.clock if now == now else _corroborated(records, self.clock, batch.clock)
        fields = records, seen, clock, batch.timed, self.jobs + added, virtual
        return type(self)(*fields, self.synthetic, self.protected), observed

    def in_order(self) -> Self:
        """With the jobs that were observed alone in their places."""
        if not self.records.appended:
            return self
        seen = self._seen_with(self.records.take(slice(-self.records.appended, None)))
        return replace(self, records=self.records.in_order(), seen=seen)

    def without(self, unwanted: np.ndarray) -> Self:
        """Without the records `in_order` that a mask marks, and their texts. They stay known."""
        store = self.in_order()
        records = store.records
        rows = unwanted & (records["id"] != 0)
        unfinished = rows & (records["end"] == np.inf)
        # Without a record, only its id tells that a job has come again in another state.
        ids = records["id"]
        keys = np.concatenate([records["key"][unfinished], ids[unfinished], ~ids[rows]])
        seen = store.seen.including(keys, 0 * keys, np.full(len(keys), self.clock), self.timed)
        records = records.take(np.flatnonzero(~unwanted)).without_unused_labels()
        return replace(store, records=records, seen=seen, jobs=self.jobs - int(unwanted.sum()))

    def knowing(self, jobs: JobArrays) -> Self:
        """As if it had learnt these jobs too, and forgotten them."""
        alone = replace(self, records=Records.empty()).merged(jobs, np.nan, horizon=-np.inf)[0]
        return replace(self, seen=alone.without(np.ones(len(alone.records), bool)).seen)

    def settled(self) -> Self:
        """After learning: without the jobs just observed, and within the bound on records.

        No text stays that no record has: it may be that of a forgotten job which came again.
        """
        records = self.records.without_source()
        if records.appended:
            return replace(self, records=records)
        kept = records.take(_worth_keeping(records)) if len(records) > MAX_RECORDS else records
        return replace(self, records=kept.without_unused_labels())

    def _admit(self, jobs: JobArrays, now: float, keyed: bool = True) -> _Batch:
        hashes = hashes_of(jobs) if keyed else None
        jobs = plausible(jobs, self.clock if self.timed else -np.inf)[0]
        submit, told = submit_times(jobs), now == now
        timed = self.timed or submit is not None or told
        clock = max(self.clock, now) if told else self.clock
        if submit is None:
            records = _in_file_order(jobs, self.records, clock, timed)
        else:
            records = self.records.like(jobs, submit)
        ranges = _array_ranges(jobs, records)
        if told and submit is not None:
            records = records.as_of(clock)
        else:
            clock = float(_latest_moments(records).max(initial=clock))
        keys = []
        if hashes is not None:
            keys = possible_keys(records, hashes, self._clusters())
            records["key"][:] = keys[0]
            records["id"][:] = hashes.id if submit is not None else hashes.id * has_id(jobs)
        return _Batch(records, keys, (records["submit"] <= clock) & ~ranges, clock, timed)

    def _clusters(self) -> Iterator[str | None]:
        """The commonest among the records."""
        if "cluster" in (records := self.records).columns:
            counts = np.bincount(records["cluster"])
            codes = np.flatnonzero(counts[1:]) + 1
            yield from (records.texts[c] for c in codes[np.argsort(-counts[codes])][:_MAX_CLUSTERS])

    def _recognised(self, batch: _Batch) -> tuple[np.ndarray, np.ndarray]:
        """For each new record, the position of its job's or -1, and whether it is known anyway."""
        old, new, keys = self.records, batch.records, batch.keys
        earlier, known = np.full(len(new), -1), np.zeros(len(new), bool)
        asking, finished = batch.due & (new["id"] != 0), new["end"] < np.inf
        if finished.any() and not finished.all():
            rows = np.flatnonzero(asking & ~finished & (new["lacks"] & LACKS["id"] == 0))
            known[rows] = (
                earlier_records(new, np.flatnonzero(~finished), new, rows, keys[:1])[0] >= 0
            )
        if self.jobs or len(self.seen.keys):
            rows = np.flatnonzero(asking & ~known)
            earlier[rows], held = earlier_records(old, old.replaced, new, rows, keys)
            # A record that has the key and is of another job knows better than the key alone.
            for key, has_record in zip(keys, held, strict=True):
                known[rows] |= self.seen.has(key[rows]) & ~has_record
            rows = rows[~known[rows] & (earlier[rows] < 0)]
            known[rows] = self._seen_by_id(new, rows)
        return earlier, known

    def _seen_by_id(self, new: Records, rows: np.ndarray) -> np.ndarray:
        """Which of these jobs, that have neither a record nor a known key, were counted."""
        old, ids, ends = self.records, new["id"][rows], new["end"][rows]
        seen = self.seen.has(np.where(ends < np.inf, ids, ~ids))  # see `without`
        # A job has two keys if only one of its exports has submit times.
        if len(rows) and any((r["lacks"] & LACKS["submit"]).any() for r in (new, old)):
            ended = self.seen.has_ended(_telling_ids(new)[rows], ends)
            if ended.any():
                ended &= ~overlap(with_number(old["id"], old["end"]), with_number(ids, ends))[1]
            seen |= ended
        return seen

    def _seen_with(self, records: Records) -> SeenJobs:
        final = (records["id"] != 0) & (records["end"] < np.inf)
        keys, ids = records["key"][final], _telling_ids(records)[final]
        return self.seen.including(keys, ids, records["end"][final], self.timed)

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
        if not (clock < 1e15 and (clock > -1e15 or len(records) == 0)):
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


def _telling_ids(records: Records) -> Hashes:
    """Each job's id, or 0 unless its record has told both that and its end."""
    return records["id"] * (records["lacks"] & (LACKS["id"] | LACKS["end"]) == 0)


def _worth_keeping(records: Records) -> np.ndarray:
    """Positions of the newest jobs, then of the latest few of each user's kinds of job."""
    finished, completed = records["end"] < np.inf, records["state"] == COMPLETED
    own = records["user"].astype(np.int64) * 2 + completed
    # A production stands in for a user, so that its groups can be learnt again from these.
    own += records["production"].astype(np.int64) * 2 * len(records.vocabulary)
    kind = pd.factorize(own)[0] * len(records.vocabulary) + records["name"]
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


def _array_ranges(jobs: JobArrays, records: Records) -> np.ndarray:
    """A mask of rows such as Slurm's 99_[1-3], whose tasks come under ids of their own."""
    ranges = records["state"] == PENDING
    if ranges.any():
        codes, ids = jobs.label("job_id")
        waiting = pd.array(ids, dtype=text_dtype()).take(codes[ranges], allow_fill=True)
        ranges[ranges] = pd.Series(waiting).str.contains("_[", regex=False)
    return ranges


def _latest_moments(records: Records) -> np.ndarray:
    so_far = np.where(records["state"] == RUNNING, np.fmax(records["runtime"], 0), 0)
    begun = np.where(records["start"] < np.inf, records["start"] + so_far, records["submit"])
    return np.where(records["end"] < np.inf, records["end"], begun)


def _corroborated(records: Records, clock: float, latest: float) -> float:
    """The new clock: the `latest` moment, unless no second job comes near it."""
    if not latest - clock > _MAX_STEP or len(records := records.in_order()) < 2:
        return latest
    second = float(np.partition(_latest_moments(records), -2)[-2])
    return latest if latest - second <= _MAX_STEP else max(clock, second)


def _effects(
    old: Records, before: np.ndarray, new: Records, after: np.ndarray, relabelled: np.ndarray
) -> tuple[dict[str, np.ndarray], list[str]]:
    """What corrections mean for each target, as `Source` has it, from their records' positions."""
    unchanged, stale = {}, []
    for target in RESOURCES:
        (a, was), (b, now) = (
            [column[rows] for column in records.evidence(target)]
            for records, rows in ((old, before), (new, after))
        )
        learnt = was != NO_EVIDENCE
        unchanged[target] = after[learnt | (now == NO_EVIDENCE)]
        if (learnt & (relabelled | (was != now) | differ(target, a, b))).any():
            stale.append(target)
    return unchanged, stale
