"""The queued jobs that the hook has left a note on, and what must be changed in each."""

import logging
import math
import re
import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from kernreg.common.units import MINUTE, ceil_div
from kernreg.schedulers.slurm.commands import (
    IDS_PER_UPDATE,
    SlurmError,
    as_ranges,
    run,
    seconds,
    squeue,
    update_jobs,
)

_NOTE = re.compile(r"kernreg:(\S*)")
_STARTED = ("RUNNING", "SUSPENDED", "CONFIGURING", "STOPPED", "RESIZING", "SIGNALING")
_WAITING = ("PENDING", "REQUEUED", "REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD")
# While a job is COMPLETING, only its reason tells a failure from a cancellation or a timeout.
_FAILURES = ("NonZeroExitCode", "OutOfMemory", "RaisedSignal", "JobLaunchFailure")
_KILLED_STEP = (
    "0:125",
    "0:9",
    "253",
    "9",
)  # by a cgroup or by polling; older releases print it raw
_TRIES = 4  # a job may end, or be changed, between our look at it and our update
_UNSET = ("(null)", "N/A", "None")

_log = logging.getLogger(__name__)

Settings = tuple[str, ...]  # for `scontrol update`; empty if nothing is to change


class QueuedJob(NamedTuple):
    """A job, or an array's waiting tasks. Times are in seconds, and the rest is as squeue says.

    Its `note`, in the AdminComment, is all that we remember of it, so a restart forgets nothing.
    """

    id: str
    state: str
    user: str
    limit: int | None
    used: int
    admin_comment: str
    comment: str = ""
    memory: str = ""
    requeue: str = "1"
    restarts: str = "0"
    reason: str = ""
    worst_step: str = "0"
    partition: str = ""
    qos: str = ""
    reservation: str = ""
    deadline: str = ""
    preempted: str = ""
    dependency: str = ""
    number: str = ""  # which a task of an array has beside its id

    @classmethod
    def read(cls, *options: str) -> list[Self]:
        """The jobs that squeue's `options` select, with those that have lately ended."""
        fields = (
            *("JobArrayID", "State", "UserName", "TimeLimit", "TimeUsed", "admin_comment"),
            *("Comment", "MinMemory", "Requeue", "RestartCnt", "Reason", "DerivedEC", "Partition"),
            *("QOS", "Reservation", "Deadline", "PreemptTime", "Dependency", "JobID"),
        )
        # Without --array, squeue shows waiting tasks as one even where their limits differ.
        alike: dict[tuple[str, ...], list[str]] = {}
        for job_id, *rest in squeue(fields, "--array", *options):
            alike.setdefault(tuple(rest), []).append(job_id)
        return [
            cls(job_id, state, user, seconds(limit), seconds(used) or 0, *map(_text, rest))
            for (state, user, limit, used, *rest), ids in alike.items()
            for job_id in as_ranges(ids)
        ]

    @property
    def note(self) -> dict[str, str]:
        """As `read_note` gives it."""
        return read_note(self.admin_comment)

    @property
    def array(self) -> str:
        """The id that its submission got."""
        return self.id.partition("_")[0]

    @property
    def waiting(self) -> bool:
        """Whether it has yet to start."""
        return self.state in _WAITING

    @property
    def changeable(self) -> bool:
        """Whether it waits or runs. Slurm refuses a new limit once a preemption has begun."""
        return self.waiting or (self.state in _STARTED and not self.preempted)

    @property
    def own_time(self) -> int | None:
        """The user's own limit, while the job's is ours to set."""
        note = self.note
        return int(note["asked_time"]) if {"asked_time", "plan_time"} <= {*note} else None

    @property
    def memory_is_ours(self) -> bool:
        """Whether its memory request is still the one that we set."""
        return "asked_memory" in self.note and self.note.get("set_memory", "")[:-1] == self.memory

    @property
    def failed_under_ours(self) -> bool:
        """Whether it has ended badly with our memory request. Any failure may be due to that."""
        if not self.memory_is_ours or self.state in (*_WAITING, *_STARTED):
            return False
        # A script may go on, and even succeed, after one of its steps has run out of memory.
        return self.reason.startswith(_FAILURES) or self.worst_step in _KILLED_STEP

    def noting(self, **changes: object) -> str:
        """The setting that changes the note, and leaves others' text. None removes a key.

        `n` counts the changes, so that the hook can refuse one that rests on an older note.
        """
        changes["n"] = int(self.note.get("n", 0)) + 1
        pairs = [f"{key}={v}" for key, v in (self.note | changes).items() if v is not None]
        return "AdminComment=" + _NOTE.sub(f"kernreg:{','.join(pairs)}", self.admin_comment, 1)


class Steps(NamedTuple):
    """How a limit is raised: by the policy's steps, until more than `margin` seconds are left."""

    margin: float
    factor: float = 4.0
    at_least: float = 600.0

    def limit(self, start: int, used: int, own: int) -> int:
        """The first step from `start` on that leaves enough, in whole minutes."""
        limit = start
        while limit < own and limit - used <= self.margin:
            step = max(self.factor * limit, limit + self.at_least)
            limit = ceil_div(math.ceil(step), MINUTE) * MINUTE
        return min(limit, own)


def read_note(admin_comment: str) -> dict[str, str]:
    """`asked_*` is the user's own request, `plan_*` the hook's proposal and `set_*` our limit.

    Times are in seconds, and memory is such as `4096Mn` (for each node) or `512Mc` (each CPU).
    """
    found = _NOTE.search(admin_comment)
    return dict(re.findall(r"(\w+)=(\w+)(?:,|$)", found[1])) if found else {}


def lower_time(job: QueuedJob, steps: Steps) -> Settings:
    """Carry out the hook's proposal. The job has its margin from its first second on."""
    note, own = job.note, job.own_time
    if own is None or own != job.limit or "set_time" in note or not job.changeable:
        return ()
    first = max(int(note["plan_time"]), (int(steps.margin) // MINUTE + 1) * MINUTE)
    limit = steps.limit(first, job.used, own)
    return _time_limit(job, limit) if limit < own else ()


def keep_time_safe(job: QueuedJob, steps: Steps, kept: str = "") -> Settings:
    """Raise our limit before it ends; or give the user's own back now, for the reason `kept`."""
    note, own = job.note, job.own_time
    if own is None or not job.changeable:
        return ()
    # Slurm writes the note before the limit, so a failed update may have left the one before.
    ours = note.get("set_time", note["asked_time"]), note.get("prior_time")
    if job.limit is None or str(job.limit) not in ours:
        # The user or an operator has set this one, and it stands.
        forgotten = dict.fromkeys(("asked_time", "plan_time", "set_time", "prior_time"))
        return (job.noting(**forgotten, kept="changed"),)
    if "set_time" not in note:
        return (job.noting(plan_time=None, kept=kept),) if kept else ()
    if cut := re.search(r"kernreg:time=(\d{1,9})", job.comment):
        own = min(own, max(int(cut[1]) * MINUTE, job.limit))
    limit = own if kept or cut else steps.limit(job.limit, job.used, own)
    if limit > job.limit:
        return _time_limit(job, limit, asked_time=own, kept=kept or None)
    return () if own == job.own_time else (job.noting(asked_time=own),)


def lower_memory(job: QueuedJob) -> Settings:
    """Carry out the hook's proposal, which Slurm allows only while the job waits."""
    note = job.note
    if "plan_memory" not in note or not job.waiting:
        return ()
    return _memory(note["plan_memory"]), job.noting(
        plan_memory=None, set_memory=note["plan_memory"]
    )


def keep_memory_safe(job: QueuedJob, give_back: bool) -> Settings:
    """Drop a request that somebody has changed, or else `give_back` a waiting job's own."""
    note = job.note
    if not {"plan_memory", "set_memory"} & {*note} or not job.changeable:
        return ()
    if note.get("set_memory", note["asked_memory"])[:-1] != job.memory:
        return (job.noting(asked_memory=None, plan_memory=None, set_memory=None),)
    if not (give_back and job.waiting):
        return ()
    return _memory(note["asked_memory"]), job.noting(plan_memory=None, set_memory=None)


def apply(changes: Mapping[QueuedJob, Settings], patience: float = math.inf) -> list[SlurmError]:
    """Make the changes, the most urgent first, for at most `patience` seconds.

    Returns what failed, as for a job that has just ended.
    """
    together: dict[Settings, list[str]] = {}
    for job in sorted(changes, key=lambda job: (job.waiting, (job.limit or 0) - job.used)):
        if changes[job]:
            together.setdefault(changes[job], []).append(job.id)
    failures: list[SlurmError] = []
    deadline = time.monotonic() + patience
    for settings, ids in together.items():
        for start in range(0, len(ids), IDS_PER_UPDATE):
            if time.monotonic() > deadline:
                return failures
            try:
                update_jobs(some := ids[start : start + IDS_PER_UPDATE], settings)
                _log.info("job %s: %s", ",".join(some), settings[0])
            except SlurmError as error:
                _log.warning("job %s: %s: %s", ",".join(some), settings[0], error)
                failures.append(error)
    return failures


def restore(ids: Iterable[str] = ()) -> int:
    """Give jobs their own time limit back, and waiting ones their memory too; return how many.

    Args:
        ids: Jobs, arrays or tasks. By default, all.
    """
    wanted = [f"--jobs={listed}"] if (listed := ",".join(ids)) else []
    changed: set[str] = set()
    failures = []
    # Apart, as a job that starts meanwhile refuses the memory, and must get its time all the same.
    for settings_of in (
        lambda job: keep_time_safe(job, Steps(0), "restored"),
        lambda job: keep_memory_safe(job, True),
    ):
        for _ in range(_TRIES):
            jobs = QueuedJob.read(*wanted)
            changes = {job: found for job in jobs if (found := settings_of(job))}
            changed |= {job.id for job, found in changes.items() if len(found) > 1}
            if not (failed := apply(changes)):
                break
        failures += failed
    if failures:
        raise failures[0]
    return len(changed)


def make_up_for(job: QueuedJob) -> None:
    """Run a job that has failed under our memory again with its own, and tell its owner.

    While the job is still COMPLETING, as in the epilog, Slurm shows its dependants no failure.
    """
    note = job.note
    if not job.failed_under_ours or "rerun" not in note:
        return
    run("scontrol", "requeue", job.id)
    # Slurm delays a requeued job, which leaves time to change it without holding it.
    noted = job.noting(set_memory=None, killed_memory=note["set_memory"])
    told = "Comment=" + f"{job.comment} {rerun_notice(note['set_memory'], note)}".strip()
    update_jobs([job.id], (_memory(note["asked_memory"]), noted, told))


def rerun_notice(ours: str, note: Mapping[str, str]) -> str:
    """For the owner of a job that failed under the memory request `ours`."""
    return (
        f"kernreg: the first attempt failed with {as_option(ours)}, which kernreg had set, "
        f"so the job was run again with your own {as_option(note['asked_memory'])}"
    )


def as_option(memory: str) -> str:
    """A note's memory, as its user would write it."""
    return f"--mem{'-per-cpu' * memory.endswith('c')}={memory[:-1]}"


def _memory(amount: str) -> str:
    mib, _, form = amount.partition("M")
    return f"MinMemory{'CPU' if form == 'c' else 'Node'}={mib}"


def _time_limit(job: QueuedJob, limit: int, **more: object) -> Settings:
    return f"TimeLimit={limit // MINUTE}", job.noting(set_time=limit, prior_time=job.limit, **more)


def _text(cell: str) -> str:
    return "" if cell in _UNSET else cell
