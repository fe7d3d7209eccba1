"""The queued jobs that the hook has lowered, and what must be changed in each."""

import logging
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

from kernreg.common.units import MINUTE, ceil_div
from kernreg.schedulers.slurm.commands import SlurmError, seconds, squeue, update_jobs

if TYPE_CHECKING:
    from kernreg.jobs.requests.policy import Policy

_NOTE = re.compile(r"kernreg:(\S*)")
_FIELDS = (
    *("JobArrayID", "State", "UserName", "Name", "TimeLimit", "TimeUsed", "MinMemory", "Requeue"),
    *("admin_comment", "Comment"),
)
_STARTED = ("RUNNING", "SUSPENDED", "CONFIGURING", "STOPPED", "RESIZING", "SIGNALING")
_WAITING = ("PENDING", "REQUEUED", "REQUEUE_HOLD", "SPECIAL_EXIT", "RESV_DEL_HOLD")

_log = logging.getLogger(__name__)

Settings = tuple[str, ...]  # for `scontrol update`; empty if nothing is to change


class QueuedJob(NamedTuple):
    """A job, or an array's waiting tasks. Times are in seconds, and `memory` is as squeue says.

    Its `note`, in the AdminComment, is all that we remember of it, so a restart forgets nothing.
    """

    id: str
    state: str
    user: str
    name: str
    limit: int | None
    used: int
    memory: str
    may_requeue: bool
    admin_comment: str
    comment: str

    @property
    def note(self) -> dict[str, str]:
        """`asked_*` is the user's own request, and `set_*` ours."""
        found = _NOTE.search(self.admin_comment)
        return dict(re.findall(r"(\w+)=(\d+(?:M[nc])?)(?:,|$)", found[1])) if found else {}

    @property
    def waiting(self) -> bool:
        """Whether it has yet to start."""
        return self.state in _WAITING

    @property
    def unfinished(self) -> bool:
        """Whether it waits or runs."""
        return self.waiting or self.state in _STARTED

    @property
    def own_time(self) -> int | None:
        """The user's own limit, while we manage the job's."""
        note = self.note
        return int(note["asked_time"]) if {"asked_time", "set_time"} <= {*note} else None

    @property
    def memory_is_ours(self) -> bool:
        """Whether its memory request is still the one that we set."""
        return "asked_memory" in self.note and self.note.get("set_memory", "")[:-1] == self.memory

    def noting(self, **changes: object) -> str:
        """The setting that changes the note, and leaves others' text. None removes a key."""
        pairs = [f"{key}={v}" for key, v in (self.note | changes).items() if v is not None]
        return "AdminComment=" + _NOTE.sub(f"kernreg:{','.join(pairs)}", self.admin_comment, 1)


def lowered_jobs() -> list[QueuedJob]:
    """The jobs that carry a note of ours, with those that have lately ended."""
    return [
        QueuedJob(
            *(job_id, state, user, name, seconds(limit), seconds(used) or 0, memory),
            *(requeue == "1", note, comment),
        )
        for job_id, state, user, name, limit, used, memory, requeue, note, comment in squeue(
            _FIELDS
        )
        if _NOTE.search(note)
    ]


def time_settings(job: QueuedJob, policy: "Policy | None", margin: float) -> Settings:
    """Raise the limit by the policy's steps until more than `margin` seconds are left.

    Without a policy, the job gets its user's own limit now.
    """
    note, own = job.note, job.own_time
    if own is None or not job.unfinished:
        return ()
    # Slurm writes the note before the limit, so a failed update may have left the one before.
    if job.limit is None or str(job.limit) not in (note["set_time"], note.get("prior_time")):
        # The user or an operator has set this one, and it stands.
        return (job.noting(asked_time=None, set_time=None, prior_time=None),)
    if cut := re.search(r"kernreg:time=(\d{1,9})", job.comment):
        own = min(own, max(int(cut[1]) * MINUTE, job.limit))
    limit = own if policy is None or cut else job.limit
    while policy and not job.waiting and limit < own and limit - job.used <= margin:
        limit = ceil_div(int(policy.raised_limit(limit, own)), MINUTE) * MINUTE
    if limit <= job.limit:
        return () if own == job.own_time else (job.noting(asked_time=own),)
    noted = job.noting(asked_time=own, set_time=limit, prior_time=job.limit)
    return f"TimeLimit={limit // MINUTE}", noted


def memory_settings(job: QueuedJob, give_back: bool) -> Settings:
    """Note a request that somebody has changed, or else `give_back` a waiting job's own."""
    if "set_memory" not in job.note or not job.unfinished:
        return ()
    forgotten = job.noting(asked_memory=None, set_memory=None)
    if not job.memory_is_ours:
        return (forgotten,)
    return (own_memory(job), forgotten) if give_back and job.waiting else ()


def own_memory(job: QueuedJob) -> str:
    """The setting for the user's own memory request, in the form that they gave."""
    mib, _, form = job.note["asked_memory"].partition("M")
    return f"MinMemory{'CPU' if form == 'c' else 'Node'}={mib}"


def apply(changes: Mapping[QueuedJob, Settings]) -> list[SlurmError]:
    """Make the changes, the most urgent first, and return what failed, as for a job just ended."""
    together: dict[Settings, list[str]] = {}
    for job in sorted(changes, key=lambda job: (job.waiting, (job.limit or 0) - job.used)):
        if changes[job]:
            together.setdefault(changes[job], []).append(job.id)
    failures = []
    for settings, ids in together.items():
        try:
            update_jobs(ids, settings)
            _log.info("job %s: %s", ",".join(ids), settings[0])
        except SlurmError as error:
            _log.warning("job %s: %s", ",".join(ids), error)
            failures.append(error)
    return failures


def restore(ids: Iterable[str] = ()) -> int:
    """Give jobs their own time limit back, and waiting ones their memory too; return how many.

    Args:
        ids: Jobs, arrays or running tasks. By default, all.
    """
    wanted = set(ids)

    def chosen() -> list[QueuedJob]:
        jobs = lowered_jobs()
        return [job for job in jobs if not wanted or wanted & {job.id, job.id.split("_")[0]}]

    changed: set[str] = set()
    # Apart, as a job that starts meanwhile refuses the memory, and must get its time all the same.
    for settings_of in (
        lambda job: time_settings(job, None, 0),
        lambda j: memory_settings(j, True),
    ):
        changes = {job: settings for job in chosen() if (settings := settings_of(job))}
        if (failures := apply(changes)) and any(map(settings_of, chosen())):
            raise failures[0]
        changed |= {job.id for job in changes}
    return len(changed)
