"""A bounded job history in which every job counts once. Nothing here is changed in place."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from kernreg.common.errors import InputError, warn
from kernreg.common.model_file import State
from kernreg.compute.history.layout import DEPTH, SAME_SHAPE
from kernreg.jobs.records import LABELS, SIZES, Records
from kernreg.jobs.schema import TARGETS
from kernreg.jobs.seen_jobs import SeenJobs
from kernreg.jobs.states import STATES
from kernreg.jobs.table import has_values, is_synthetic, job_keys, memory_is_virtual
from kernreg.jobs.timeline import submit_times

MAX_RECORDS = 50_000
_AFTER_TRIMMING = 40_000
_NEWEST = 20_000  # kept whoever ran them
_MAX_UNFINISHED = 10_000
# Rows without times follow each other at this pace; in a history with times, almost at once.
_UNTIMED_PACE, _UNTIMED_INSTANT = 600.0, 0.002


class Observed(NamedTuple):
    """What became of the rows of one table."""

    added: int = 0
    replaced: int = 0  # a later record took the place of an unfinished one
    known: int = 0
    unidentified: int = 0  # among those added: with no id and no time, so never recognised again


class Arrival(NamedTuple):
    """For each record of a history: its row in the table just merged, or -1 if it is older."""

    rows: np.ndarray
    observed: Observed


@dataclass(frozen=True)
class JobStore:
    """`records` are sorted by end time, and `clock` is the latest moment that they tell of."""

    records: Records = field(default_factory=Records.empty)
    seen: SeenJobs = field(default_factory=SeenJobs)
    clock: float = -np.inf
    timed: bool = False
    jobs: int = 0
    virtual_memory: bool = False
    synthetic: bool = False

    @classmethod
    def of(cls, jobs: pd.DataFrame) -> tuple[Self, Arrival]:
        """Every row of a job table as a job of its own."""
        history, batch = cls()._admit(jobs, None)
        order = batch.by_end()
        history = replace(history, records=batch.take(order), jobs=len(batch))
        return history, Arrival(order, Observed(added=len(batch)))

    def merged(self, jobs: pd.DataFrame, now: float | None) -> tuple[Self, Arrival]:
        """This history with the news in a job table, as far as it was known at `now`."""
        history, batch = self._admit(jobs, now)
        old, finished = self.records, np.isfinite(batch["end"])
        anonymous = np.full(len(jobs), submit_times(jobs) is None)
        for name in {"job_id", "record_id"} & {*jobs.columns}:
            anonymous &= jobs[name].isna().to_numpy()
        keys = batch["key"]
        # Keyed apart, so that a table may hold a job's unfinished record beside its final one.
        for part in (finished, ~finished):
            if part.any():
                keys[part] = job_keys(jobs if part.all() else jobs[part])
        keys[anonymous] = self.jobs + np.arange(anonymous.sum())

        known = self.seen.has(keys, batch["end"]) | (~finished & np.isin(keys, keys[finished]))
        known &= ~anonymous
        waiting = np.flatnonzero(np.isinf(old["end"]))
        earlier = _find(keys, old["key"][waiting])
        again = np.flatnonzero(earlier >= 0)
        earlier[again] = waiting[earlier[again]]
        # Of two unfinished records, only the start of a run is news.
        start, old_start = batch["start"][again], old["start"][earlier[again]]
        restarted = np.isfinite(start) & (np.isinf(old_start) | (start > old_start))
        known[again] |= ~(finished[again] | restarted)
        batch["serial"][:] += old["serial"].max(initial=-1) + 1
        for name in ("serial", *(f"{target}_request" for target in TARGETS)):
            batch[name][again] = old[name][earlier[again]]

        mixed = has_values(jobs, "memory") and memory_is_virtual(jobs) != self.virtual_memory
        if mixed and (old["memory"] > 0).any():
            warn(
                "the history now mixes virtual and resident memory, which makes memory requests "
                "too large; keep a model for each"
            )

        due = batch["submit"] <= history.clock
        rows = np.flatnonzero(due & ~known)
        replaced = earlier[rows][earlier[rows] >= 0]
        kept = np.delete(np.arange(len(old)), replaced)
        records = (old.take(kept) if len(replaced) else old).followed_by(batch.take(rows))
        order = records.by_end()
        final = rows[finished[rows] & ~anonymous[rows]]
        added = len(rows) - len(replaced)
        history = replace(
            history,
            records=records.take(order),
            seen=self.seen.including(keys[final], batch["end"][final], history.timed),
            jobs=self.jobs + added,
            virtual_memory=self.virtual_memory or memory_is_virtual(jobs),
            synthetic=self.synthetic or is_synthetic(jobs),
        )
        observed = Observed(added, len(replaced), int((due & known).sum()), int(anonymous.sum()))
        return history, Arrival(np.concatenate([np.full(len(kept), -1), rows])[order], observed)

    def _admit(self, jobs: pd.DataFrame, now: float | None) -> tuple[Self, Records]:
        """The table as records, and this history with its clock moved on."""
        submit, vocabulary = submit_times(jobs), self.records.vocabulary
        timed = self.timed or submit is not None or now is not None
        clock = self.clock if now is None else max(self.clock, now)
        if submit is None:
            batch = _in_file_order(jobs, vocabulary, clock, timed)
        else:
            batch = Records.of(jobs, submit, vocabulary)
        if now is None or submit is None:
            so_far = np.where(batch["state"] == STATES.index("running"), batch["runtime"], 0)
            for times in (batch["submit"], batch["start"] + np.nan_to_num(so_far), batch["end"]):
                clock = float(times.max(initial=clock, where=np.isfinite(times)))
        else:
            batch = batch.as_of(clock)
        return replace(self, clock=clock, timed=timed), batch

    def trimmed(self) -> Self:
        """Within the bound: the newest jobs, then the latest few of each user's kinds of job."""
        records = self.records
        if len(records) <= MAX_RECORDS:
            return self
        finished = np.isfinite(records["end"])
        sizes = {name: records[name] for name in ("user", "name", "requested_time", "cpus")}
        kinds = pd.DataFrame({**sizes, "completed": records["state"] == STATES.index("completed")})
        later_alike = kinds.groupby([*kinds.columns], dropna=False).cumcount(ascending=False)
        later_own = kinds.groupby(["user", "completed"]).cumcount(ascending=False)
        # An occasional user's jobs, or a nightly one, must outlast a flood of others.
        rank = np.minimum(later_own.to_numpy() / 4, later_alike.to_numpy() + DEPTH[SAME_SHAPE] / 4)
        for part, count in ((finished, _NEWEST), (~finished, _MAX_UNFINISHED)):
            rank[np.flatnonzero(part)[-count:]] = -1
        kept = np.sort(np.lexsort((-np.arange(len(rank)), rank))[:_AFTER_TRIMMING])
        return replace(self, records=records.take(kept).without_unused_labels())

    def recurring(self, by: Sequence[str], min_jobs: int) -> pd.DataFrame:
        by = list(dict.fromkeys([by] if isinstance(by, str) else by))
        if not by or not {*by} <= {*LABELS, *SIZES}:
            wrong = next((repr(name) for name in by if name not in (*LABELS, *SIZES)), "nothing")
            raise InputError(
                f"jobs cannot be grouped by {wrong}; use some of {', '.join((*LABELS, *SIZES))}"
            )
        jobs = self.records.take(self.records.by_submit()).frame()[[*LABELS, *SIZES]]
        jobs["jobs"] = jobs.groupby(by, dropna=False)[by[0]].transform("size")
        jobs = jobs.drop_duplicates(by, keep="last")
        jobs = jobs[jobs["jobs"] >= min_jobs].sort_values("jobs", ascending=False, kind="stable")
        return jobs[list(dict.fromkeys([*by, "jobs", *jobs.columns]))].reset_index(drop=True)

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


def _in_file_order(
    jobs: pd.DataFrame, vocabulary: dict[str | None, int], clock: float, timed: bool
) -> Records:
    """Records for a table without times: each job has ended before the next is submitted."""
    pace = _UNTIMED_INSTANT if timed else _UNTIMED_PACE
    submit = (clock if np.isfinite(clock) else 0) + pace * np.arange(1, len(jobs) + 1)
    batch = Records.of(jobs, submit, vocabulary)
    finished, running = np.isfinite(batch["end"]), batch["state"] == STATES.index("running")
    batch["end"][finished] = submit[finished] + pace / 2
    batch["start"][:] = np.where(running, submit - np.nan_to_num(batch["runtime"]), np.inf)
    batch["submit"][:] = np.minimum(submit, batch["start"])
    return batch


def _find(keys: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Where each key is, or -1."""
    if len(among) == 0:
        return np.full(len(keys), -1)
    order = np.argsort(among)
    found = order[np.minimum(np.searchsorted(among, keys, sorter=order), len(among) - 1)]
    return np.where(among[found] == keys, found, -1)
