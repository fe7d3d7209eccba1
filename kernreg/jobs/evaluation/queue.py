"""What time limits do to a queue: a log's jobs under backfilling, with each kind of limit."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from itertools import product
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from kernreg.common.display import compared
from kernreg.common.errors import InputError, warn
from kernreg.common.text import counted
from kernreg.common.units import MINUTE, readable_duration
from kernreg.common.validation import check_whole
from kernreg.compute.requests.backfill import backfill
from kernreg.compute.requests.baselines import rules_of_thumb
from kernreg.compute.threads import run_chunks
from kernreg.jobs.evaluation.scores import WARM_UP, known_at
from kernreg.jobs.requests.policy import Policy
from kernreg.jobs.table import has_values

ORDERS = ("in_order", "shortest_first")
PLANNERS = {
    "users": "users' own limits",
    "last_two": "mean of the last two",
    "request": "kernreg's requests",
    "plan": "kernreg's plan",
    "true": "true run times",
}
_SLOWDOWN_BOUND = 10.0  # seconds; a shorter job counts as this long
_WIDE = 0.98  # the quantile of processors from which a job is wide
_NOISE = 0.2  # small changes move the mean wait of each of two runs by a tenth or more
_LIKE_THE_LOG = 2.0
_MAX_OVERLOADED_JOBS = 50_000  # a queue that never drains costs time by the square of its length


@dataclass(frozen=True)
class QueueReplay:
    """A simulated queue, scored on the `jobs` after the first fifth. Times are in seconds.

    Attributes:
        load: The share of the processors' time that the jobs need.
        recorded_wait: The mean wait that the log itself has, or NaN.
        scores: By order of backfilling ("in_order", "shortest_first") and by limits ("users",
            "last_two", "request", "plan", "true"): the mean `wait`, the mean bounded `slowdown`,
            `wide_wait` of the widest 2% of jobs, and `raises` of a job's limit.
    """

    processors: int
    jobs: int
    load: float
    recorded_wait: float
    scores: dict[str, dict[str, dict[str, float]]]

    @property
    def matters(self) -> bool:
        """Whether jobs wait at all under users' own limits."""
        return self.scores["in_order"]["users"]["wait"] >= 1

    @property
    def doubt(self) -> str:
        """Why the change in waiting is not to be relied on; empty if it is."""
        ours, theirs = (self.scores["in_order"][name]["wait"] for name in ("plan", "users"))
        if (
            not self.matters
            or not theirs / _LIKE_THE_LOG <= self.recorded_wait <= theirs * _LIKE_THE_LOG
        ):
            return "The log's own waits are not like those, so this says little about its queue."
        return "That is within the simulation's noise." if abs(ours / theirs - 1) < _NOISE else ""

    def to_dict(self) -> dict[str, Any]:
        """Nested dicts and numbers."""
        return asdict(self)

    def finding(self) -> str:
        """The waiting saved where jobs are backfilled in order, as Slurm does, in a sentence."""
        ours, theirs = (self.scores["in_order"][name] for name in ("plan", "users"))
        if not self.matters:
            return (
                f"On {self.processors:,} processors these jobs hardly wait, whatever their limits."
            )
        wait, own, wide = map(readable_duration, (ours["wait"], theirs["wait"], ours["wide_wait"]))
        change = compared(ours["wait"], theirs["wait"], f"under users' own limits ({own})")
        return (
            f"In a simulated queue of {self.processors:,} processors, with kernreg's plan as the "
            f"limits, a job waits {wait} on average: {change}. The widest jobs wait {wide}, "
            f"against {readable_duration(theirs['wide_wait'])}. {self.doubt}"
        ).strip()

    def table(self, order: str) -> tuple[list[str], list[list[str]]]:
        """A header and rows of text for one order of backfilling."""
        rows = [
            [
                PLANNERS[name],
                *(readable_duration(of[key]) for key in ("wait", "wide_wait")),
                *(f"{of[key]:,.2f}" for key in ("slowdown", "raises")),
            ]
            for name, of in self.scores[order].items()
        ]
        title = f"backfilling {order.replace('_', ' ')}"
        return [title, "mean wait", "widest 2%", "bounded slowdown", "raises a job"], rows

    def legend(self) -> str:
        """How to read the tables."""
        known = self.recorded_wait == self.recorded_wait
        return (
            f"{counted(self.jobs, 'job')} are scored, at a load of {self.load:.0%}"
            + (f"; in the log they waited {readable_duration(self.recorded_wait)}" if known else "")
            + ". A limit is raised before it kills, up to the user's own. Bounded slowdown is wait "
            "plus run time over run time, of at least 10 s. The simulation has one pool of "
            "processors and no priorities, and small changes move a single run by a tenth or more."
        )


class Workload(NamedTuple):
    """The jobs that ran, by submission. Times are seconds; `rows` are those of the table."""

    rows: np.ndarray
    submit: np.ndarray
    runtime: np.ndarray
    cpus: np.ndarray
    limit: np.ndarray
    last_two: np.ndarray
    recorded_wait: np.ndarray
    processors: int

    @classmethod
    def of(
        cls, jobs: pd.DataFrame, processors: int | None = None, refresh: float | None = None
    ) -> Self:
        """By default the machine is that of an SWF header, or else the most ever in use at once."""
        if not (has_values(jobs, "submit") and has_values(jobs, "runtime")):
            raise InputError("a queue needs the jobs' submit times and run times")
        submit, start = (_seconds(jobs, name) for name in ("submit", "start"))
        runtime, limit = _first(jobs, "runtime"), _first(jobs, "asked_time", "requested_time")
        cpus = np.nan_to_num(np.ceil(_first(jobs, "requested_processors", "cpus")), nan=1)
        ran = (runtime > 0) & (submit >= 0) & ~jobs["state"].isin(("running", "pending")).to_numpy()
        # As in the scores: where stating a limit is the rule, jobs without one are left out.
        if 2 * (ran & (limit > 0)).sum() > ran.sum():
            ran &= limit > 0
        if not ran.any():
            raise InputError(
                "a queue needs jobs that have ended, with a submit time and a run time"
            )
        rows = np.flatnonzero(ran)[np.argsort(submit[ran], kind="stable")]
        submit, start, runtime, cpus = (column[rows] for column in (submit, start, runtime, cpus))
        limit = np.nan_to_num(limit[rows], nan=runtime.max())
        if processors is None:
            processors = jobs.attrs.get("processors") or _most_in_use(start, runtime, cpus)
        processors = check_whole(processors, "processors")
        if wider := int((cpus > processors).sum()):
            warn(f"{counted(wider, 'job')} wider than {processors:,} processors got all of them")
        end = np.fmax(start, submit) + runtime
        users = pd.factorize(jobs["user"])[0][rows] + 1 if "user" in jobs else np.zeros(len(rows))
        by_end = np.argsort(end, kind="stable")
        origin = jobs["submit"].min().timestamp()
        end = known_at(origin + end, refresh) - origin if refresh else end
        last_two = rules_of_thumb(users.astype(np.int32), runtime, submit, end, by_end)[0]
        sizes = np.minimum(runtime, limit), np.minimum(cpus, processors), limit
        return cls(rows, submit, *sizes, last_two, start - submit, processors)

    @property
    def load(self) -> float:
        """The share of the processors' time that the jobs need, if none had to wait."""
        span = (self.submit + self.runtime).max() - self.submit[0]
        return float(self.runtime @ self.cpus / span / self.processors)

    def simulate(
        self, limits: np.ndarray, order: str, steps: Any, factor: float
    ) -> dict[str, float]:
        """The scores with these first limits (NaN: the job's own), raised as in `backfill`."""
        first = np.fmin(np.maximum(limits, 1), self.limit)
        machine = float(self.processors), order == "shortest_first"
        raising = np.array(steps, np.float64), float(factor)
        start, raises = backfill(
            self.submit, self.runtime, self.cpus, first, self.limit, *machine, *raising
        )
        scored = slice(len(start) // WARM_UP, None)
        wait, runtime, cpus = (start - self.submit)[scored], self.runtime[scored], self.cpus[scored]
        slowdown = np.maximum((wait + runtime) / np.maximum(runtime, _SLOWDOWN_BOUND), 1)
        return {
            "wait": float(wait.mean()),
            "slowdown": float(slowdown.mean()),
            "wide_wait": float(wait[cpus >= np.quantile(cpus, _WIDE)].mean()),
            "raises": float(raises[scored].mean()),
        }


def simulate_queue(
    workload: Workload, ours: Mapping[str, np.ndarray], policy: Policy | None, n_jobs: int | None
) -> QueueReplay:
    """`ours` has the "request" and the "plan" for each row of the job table."""
    if (load := workload.load) > 1:
        problem = f"the jobs need {load:.0%} of the time of {workload.processors:,} processors"
        if len(workload.rows) > _MAX_OVERLOADED_JOBS:
            raise InputError(
                f"{problem}, so the queue would grow without end; give more processors"
            )
        warn(f"{problem}, so the queue only grows")
    policy = policy or Policy()
    guesses = {"last_two": workload.last_two} | {name: ours[name][workload.rows] for name in ours}
    limits = {name: np.ceil(guess / MINUTE) * MINUTE for name, guess in guesses.items()}
    limits = {"users": workload.limit, **limits, "true": workload.runtime}

    def run(case: tuple[str, str]) -> dict[str, float]:
        order, name = case
        return workload.simulate(limits[name], order, [policy.raise_at_least], policy.raise_factor)

    found = iter(run_chunks(run, product(ORDERS, limits), n_jobs, "Simulating the queue"))
    scores = {order: {name: next(found) for name in limits} for order in ORDERS}
    waits = pd.Series(workload.recorded_wait[len(workload.rows) // WARM_UP :]).clip(lower=0)
    return QueueReplay(workload.processors, len(waits), load, float(waits.mean()), scores)


def _seconds(jobs: pd.DataFrame, name: str) -> np.ndarray:
    if name not in jobs:
        return np.full(len(jobs), np.nan)
    return np.asarray((jobs[name] - jobs["submit"].min()).dt.total_seconds())


def _first(jobs: pd.DataFrame, *names: str) -> np.ndarray:
    """For each job, the first of these columns that is above 0."""
    values = np.full(len(jobs), np.nan)
    for name in reversed(names):
        if name in jobs and jobs[name].dtype.kind in "iuf":
            values = np.where(jobs[name] > 0, jobs[name], values)
    return values


def _most_in_use(start: np.ndarray, runtime: np.ndarray, cpus: np.ndarray) -> int:
    known = ~np.isnan(start)
    if not known.any():
        raise InputError("without start times the machine's size is unknown: give processors")
    start, runtime, cpus = start[known], runtime[known], cpus[known]
    order = np.argsort(np.append(start + runtime, start), kind="stable")  # ends before starts
    return int(np.append(-cpus, cpus)[order].cumsum().max())
