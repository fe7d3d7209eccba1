"""Following the queue: lowering what the hook has proposed, so that it harms no job."""

import logging
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from kernreg.common.files import PathLike
from kernreg.schedulers.slurm import queue
from kernreg.schedulers.slurm.client import post
from kernreg.schedulers.slurm.commands import run, sacct
from kernreg.schedulers.slurm.queue import QueuedJob, Settings, Steps
from kernreg.schedulers.slurm.site import Site, require_administrator

_SERVICE_TIMEOUT = 2.0  # seconds
_RESCUE_TIME = 55.0  # seconds left to the service to restore the limits, once it has missed us
_IDS_PER_CALL = 500
_LOOKS_PER_SITE = 6  # at the queue, for each one at the site's settings

# Options that the hook cannot see, as far as sbatch lets them be shortened.
_TIMED_OPTIONS = {"signal": r"\s--si", "stepmgr": r"\s--ste"}
_WAIT_OPTION = r"\s(--wait(?!\S)|-[HQv]*W)"

_log = logging.getLogger(__name__)


class Follower:
    """Lowers a job's limits once all that could forbid it is known, and raises its time again.

    Raising needs only the controller. Whatever needs the accounting database or a node, which may
    be slow or down, happens on a second thread.

    Args:
        service: The Unix socket of `kernreg serve`.
        every: Seconds between looks at the queue.
    """

    def __init__(self, service: PathLike, every: float = 10.0) -> None:
        self._service, self._every = service, every
        self._lease = 3 * max(every, 10) + 5
        self._steps = Steps(self._lease + _RESCUE_TIME)
        self._site: Site | None = None
        self._site_due = 0.0
        self._submit_lines: dict[str, str] = {}  # by job or array
        self._reported_kills: set[str] = set()
        self._told: set[tuple[str, str]] = set()  # running jobs, and their counts of restarts
        self._problems: dict[str, str] = {}

    def run(self, stop: threading.Event) -> None:
        """Follow until `stop` is set, and then give every job its own limits back."""
        require_administrator()
        _log.info("following; limits are raised %.0f s before they end", self._steps.margin)
        side = ThreadPoolExecutor(1)
        consulting: Future[None] | None = None
        try:
            while not stop.is_set():
                jobs = self._trying("the queue", self.adjust)
                if jobs is not None and (consulting is None or consulting.done()):
                    consulting = side.submit(self.consult, jobs)
                stop.wait(self._every if jobs is not None else 1.0)
        finally:
            side.shutdown(wait=False)
            self._trying("the service", self._report, 0.0, set())
            _log.info("stopping; gave %d jobs their own limits back", queue.restore())

    def adjust(self) -> list[QueuedJob]:
        """One look at the queue. Returns the jobs that have a note."""
        everyones, now = QueuedJob.read(), time.time()
        jobs = [job for job in everyones if job.note]
        awaited = {number for job in everyones for number in re.findall(r":(\d+)", job.dependency)}
        killed = [job for job in jobs if job.failed_under_ours or "killed_memory" in job.note]
        failed_scripts = {(job.user, job.note.get("script")) for job in killed}
        urgent, lowered = {}, {}
        for job in jobs:
            own_memory = (
                (job.user, job.note.get("script")) in failed_scripts
                or not awaited.isdisjoint((job.array, job.number))
                or self._keeps_memory(job)
            )
            # One at a time: a job that has just started refuses the memory, and with it the rest.
            urgent[job] = queue.keep_time_safe(job, self._steps, self._keeps_time(job, now))
            urgent[job] = urgent[job] or queue.keep_memory_safe(job, own_memory)
            lowered[job] = () if urgent[job] else self._lowering(job)
        queue.apply(urgent)
        # Only while the service stands by to take over, and never for so long as to delay a raise.
        if self._trying("the service", self._report, self._lease, {job.id for job in killed}):
            queue.apply(lowered, self._every / 2)
        for job in killed:
            if job.state != "COMPLETING":  # whatever the epilog has missed
                self._trying("rerunning", queue.make_up_for, job)
        return jobs

    def consult(self, jobs: list[QueuedJob]) -> None:
        """Do for the site and these jobs whatever needs the accounting database or a node."""
        self._trying("the site's settings", self._read_site)
        self._trying("submit lines", self._read_submit_lines, jobs)
        reruns = [job for job in jobs if job.state == "RUNNING" and "killed_memory" in job.note]
        self._told &= {(job.id, job.restarts) for job in reruns}
        for job in reruns:
            self._trying("telling owners", self._tell_owner, job)

    def _lowering(self, job: QueuedJob) -> Settings:
        line, site = self._submit_lines.get(job.array), self._site
        # A job that a limit on CPU minutes holds back would get round it.
        if line is None or site is None or re.search("Minutes|Wall", job.reason):
            return ()
        return queue.lower_time(job, self._steps) or queue.lower_memory(job)

    def _keeps_time(self, job: QueuedJob, now: float) -> str:
        """Why the job keeps its user's own limit; "" if nothing that is known forbids ours."""
        line, own = self._submit_lines.get(job.array), job.own_time or 0
        if "kernreg:off" in job.comment:
            return "off"
        if job.deadline:
            return "deadline"
        if line == "":
            return "unseen"
        for option, pattern in _TIMED_OPTIONS.items():
            if re.search(pattern, line or ""):
                return option
        end = now + self._steps.margin + own - job.used
        return self._site.keeps(job, own, end) if self._site else ""

    def _keeps_memory(self, job: QueuedJob) -> bool:
        line = self._submit_lines.get(job.array)
        cannot_rerun = job.requeue != "1" or (self._site is not None and not self._site.reruns)
        return (
            "kernreg:off" in job.comment
            or job.restarts != "0"
            or ("rerun" in job.note and cannot_rerun)
            or line == ""
            or bool(re.search(_WAIT_OPTION, line or ""))
        )

    def _read_site(self) -> None:
        if time.monotonic() >= self._site_due:
            self._site, before = Site.read(), self._site or Site()
            self._site_due = time.monotonic() + _LOOKS_PER_SITE * self._every
            if self._site.forbids not in ("", before.forbids):
                _log.warning("no time limit is lowered while Slurm has %s on", self._site.forbids)

    def _read_submit_lines(self, jobs: list[QueuedJob]) -> None:
        """Only they show a --signal. A job that came another way than by sbatch gets ""."""
        ids = {job.array for job in jobs if job.changeable}
        known = {job_id: line for job_id, line in self._submit_lines.items() if job_id in ids}
        new = sorted(ids - known.keys(), key=int)
        for start in range(0, len(new), _IDS_PER_CALL):
            listed = ",".join(new[start : start + _IDS_PER_CALL])
            rows = sacct(("JobID", "State", "SubmitLine"), "--allusers", "-X", f"--jobs={listed}")
            # An ended job is an old one of that number. A job's first record may lack its line.
            for job_id, state, line in rows:
                if line and state in ("PENDING", "RUNNING"):
                    known[job_id.partition("_")[0]] = line if re.match(r"\S*sbatch", line) else ""
        self._submit_lines = known

    def _tell_owner(self, job: QueuedJob) -> None:
        """A line in the output file, which each run begins anew.

        A job counts as running from its prolog on, but Slurm drops a message until its script does.
        """
        step, attempt = f"--jobs={job.number}.batch", (job.id, job.restarts)
        if attempt not in self._told and run("sstat", "-nP", step, "--format=Pids").strip():
            notice = queue.rerun_notice(job.note["killed_memory"], job.note)
            run("scontrol", "notify", job.number, notice)
            self._told.add(attempt)

    def _report(self, lease: float, kills: set[str]) -> bool:
        news = kills - self._reported_kills
        report = {"lease": lease, "kills": len(news)}
        answer = post(self._service, "/v1/slurm/follower", report, _SERVICE_TIMEOUT)
        self._steps, self._reported_kills = self._steps._replace(**answer), kills
        for job_id in news:
            _log.warning("job %s failed under our memory request", job_id)
        return True

    def _trying(self, subject: str, action: Callable[..., Any], *arguments: Any) -> Any:
        """No failure ends the following. One that lasts is logged once."""
        try:
            result = action(*arguments)
        except Exception as error:
            if self._problems.get(subject) != str(error):
                _log.warning("%s: %s", subject, error)
            self._problems[subject] = str(error)
            return None
        if self._problems.pop(subject, None) is not None:
            _log.info("%s: in order again", subject)
        return result
