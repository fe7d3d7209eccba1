"""Following the queue, so that no request of ours kills a job."""

import http.client
import json
import logging
import re
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

from kernreg.common.errors import collected_warnings
from kernreg.common.files import PathLike
from kernreg.jobs.requests.policy import Policy
from kernreg.schedulers.slurm import queue
from kernreg.schedulers.slurm.accounting import jobs_to_learn, killed_by_us, recorded_name
from kernreg.schedulers.slurm.commands import run, sacct, update_jobs
from kernreg.schedulers.slurm.queue import QueuedJob, Settings
from kernreg.schedulers.slurm.site import SiteLimits, require_administrator

# All in seconds.
_SITE_EVERY = 60.0
_SERVICE_TIMEOUT = 2.0
_RESCUE_TIME = 55.0  # left to the service to restore the limits, once it has missed us
_MAX_IDS = 500

_log = logging.getLogger(__name__)


class Follower:
    """Raises the limits that the hook has lowered, and makes up for memory kills.

    Raising needs only the controller. Whatever needs the accounting database, which may be slow
    or down, happens on a second thread.

    Args:
        service: The Unix socket of `kernreg serve`.
        every: Seconds between looks at the queue.
    """

    def __init__(self, service: PathLike, every: float = 10.0) -> None:
        self._service, self._every = str(service), every
        self._lease = 3 * every + 5
        self._margin = self._lease + _RESCUE_TIME
        self._policy = Policy()
        self._site: SiteLimits | None = None
        self._site_due = 0.0
        self._raises: set[tuple[str, int | None]] = set()
        self._killed: dict[tuple[str, str], str] = {}  # by user and name: the job that died
        self._learnt_kills: set[tuple[str, ...]] = set()  # the service's, of steps too
        self._examined: set[str] = set()
        self._signalled: dict[str, bool] = {}  # by job or array
        self._problems: dict[str, str] = {}

    def run(self, stop: threading.Event) -> None:
        """Follow until `stop` is set, and then give every job its own limits back."""
        require_administrator()
        _log.info("following the queue; limits are raised %.0f s before they end", self._margin)
        side = ThreadPoolExecutor(1)
        consulting: Future[None] | None = None
        try:
            while not stop.is_set():
                jobs = self._trying("the queue", self.adjust)
                if jobs is not None and (consulting is None or consulting.done()):
                    consulting = side.submit(self.consult_accounting, jobs)
                stop.wait(self._every if jobs is not None else 1.0)
        finally:
            side.shutdown(wait=False)
            self._trying("the service", self._report, 0.0)
            _log.info("stopping; gave %d jobs their own limits back", queue.restore())

    def adjust(self) -> list[QueuedJob]:
        """One look at the queue. If raising works, the service may go on lowering."""
        jobs, now = queue.lowered_jobs(), time.time()
        changes = {job: self._settings(job, now) for job in jobs}
        queue.apply(changes)
        raises = {
            (job.id, job.limit)
            for job, settings in changes.items()
            if settings and settings[0].startswith("TimeLimit")
        }
        stuck, self._raises = raises & self._raises, raises
        if stuck:
            raise OSError(f"cannot raise the limit of job {min(stuck)[0]}")
        if self._site is not None:
            self._trying("the service", self._report, self._lease)
        return jobs

    def consult_accounting(self, jobs: list[QueuedJob]) -> None:
        """Find out what only the accounting database tells of the site and of these jobs."""
        self._trying("the site's limits", self._read_site)
        self._trying("submit lines", self._find_signals, jobs)
        self._trying("failed jobs", self._find_kills, jobs)

    def _settings(self, job: QueuedJob, now: float) -> Settings:
        opted_out = "kernreg:off" in job.comment
        # Slurm would hold the job back, and must, since a raise takes no notice of reservations.
        end = now + self._margin + (job.own_time or 0)
        blocked = job.waiting and self._site is not None and self._site.in_maintenance(end)
        own_time = opted_out or blocked or self._signalled.get(_array_of(job.id))
        policy = None if own_time else self._policy
        like = job.user, recorded_name(job.name)
        own_memory = opted_out or like in self._killed or like in self._learnt_kills
        # One at a time: a job that starts meanwhile refuses the memory, and so the whole update.
        settings = queue.time_settings(job, policy, self._margin)
        return settings or queue.memory_settings(job, own_memory)

    def _read_site(self) -> None:
        if time.monotonic() >= self._site_due:
            self._site, self._site_due = SiteLimits.read(), time.monotonic() + _SITE_EVERY

    def _find_signals(self, jobs: list[QueuedJob]) -> None:
        """Slurm times these options by the limit, and the hook sees them only in a script."""
        ids = {_array_of(job.id) for job in jobs if job.unfinished and job.own_time}
        known = {job_id: self._signalled[job_id] for job_id in ids & self._signalled.keys()}
        if new := sorted(ids - known.keys(), key=int)[-_MAX_IDS:]:
            rows = sacct(("JobID", "SubmitLine"), "--allusers", "-X", f"--jobs={','.join(new)}")
            known |= {_array_of(i): bool(re.search(" --(sig|dead)", line)) for i, line in rows}
        self._signalled = known

    def _find_kills(self, jobs: list[QueuedJob]) -> None:
        failed = {
            job.id: job
            for job in jobs
            if job.state in ("FAILED", "OUT_OF_MEMORY") and job.memory_is_ours
        }
        self._examined &= failed.keys()
        # The service stops lowering their like, so they matter only while the queue has them.
        present = {job.id for job in jobs}
        self._killed = {like: i for like, i in self._killed.items() if i in present}
        if not (new := sorted(failed.keys() - self._examined)[:_MAX_IDS]):
            return
        records = jobs_to_learn(f"--jobs={','.join(new)}")
        records = records[records["job_id"].isin(new)].drop_duplicates("job_id", keep="last")
        killed = killed_by_us(records)
        victims = [failed[job_id] for job_id in killed["job_id"]]
        self._killed = self._killed | {(j.user, recorded_name(j.name)): j.id for j in victims}
        self._examined |= {*records["job_id"][records["state"].isin(["failed", "out_of_memory"])]}
        if victims:
            body = killed.to_json(orient="records", date_format="iso")
            self._trying("the service", self._post, "/v1/jobs", body)
        for job in victims:
            _log.warning("job %s of %s died of our %s of memory", job.id, job.user, job.memory)
            if self._policy.requeue and job.may_requeue:
                self._trying("requeueing", _requeue, job)

    def _report(self, lease: float) -> None:
        body = json.dumps({"lease": lease, "site": asdict(self._site or SiteLimits())})
        answer = self._post("/v1/slurm/follower", body)
        self._policy, self._learnt_kills = (
            Policy(**answer["policy"]),
            {*map(tuple, answer["kills"])},
        )

    def _post(self, path: str, body: str) -> Any:
        connection = http.client.HTTPConnection("localhost")
        with socket.socket(socket.AF_UNIX) as connection.sock:
            connection.sock.settimeout(_SERVICE_TIMEOUT)
            connection.sock.connect(self._service)
            connection.request("POST", path, body.encode())
            with connection.getresponse() as response:
                answer = json.load(response)
        if response.status != 200:
            raise OSError(answer["error"])
        return answer

    def _trying(self, subject: str, action: Callable[..., Any], *arguments: Any) -> Any:
        """No failure ends the following. One that lasts is logged once."""
        try:
            with collected_warnings():
                result = action(*arguments)
        except Exception as error:
            if self._problems.get(subject) != str(error):
                _log.warning("%s: %s", subject, error)
            self._problems[subject] = str(error)
            return None
        if self._problems.pop(subject, None) is not None:
            _log.info("%s: in order again", subject)
        return result


def _array_of(job_id: str) -> str:
    return job_id.partition("_")[0]


def _requeue(job: QueuedJob) -> None:
    """Slurm delays a requeued job, which leaves time to change it without holding it."""
    run("scontrol", "requeue", job.id)
    noted = job.noting(asked_memory=None, set_memory=None, killed_memory=job.note["set_memory"])
    update_jobs([job.id], (queue.own_memory(job), noted))
    _log.info("job %s: requeued with %s", job.id, queue.own_memory(job))
