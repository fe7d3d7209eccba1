"""What a running service holds, and what it does between requests."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from kernreg.common.errors import collected_warnings
from kernreg.jobs.requests.policy import Policy
from kernreg.schedulers.slurm.accounting import jobs_to_learn
from kernreg.schedulers.slurm.queue import restore
from kernreg.service.live_model import LiveModel
from kernreg.service.metrics import Metrics

# In seconds.
SAVE_EVERY = 30.0
_WATCH_EVERY = 1.0
_RETRY_AFTER = 5.0

_log = logging.getLogger(__name__)


class Service:
    """Answers come from the event loop, and one other thread does all that changes the model.

    Attributes:
        problems: For each task that failed the last time, why.
        lease_end: When Slurm's follower counts as lost, by `time.monotonic`; None if there is none.
    """

    def __init__(self, path: Path, policy: Policy | None = None) -> None:
        self.metrics, self.model = Metrics(), LiveModel(path, policy)
        self.metrics.followed.set_function(lambda: self.followed)
        self.lease_end: float | None = None
        self.problems = self.model.problems
        self._learner = ThreadPoolExecutor(1, "kernreg-learner")
        self._for_users = ThreadPoolExecutor(1, "kernreg-users")

    @property
    def followed(self) -> bool:
        """Whether a follower has lately shown that it watches the queue."""
        return self.lease_end is not None and time.monotonic() < self.lease_end

    def for_user(self, function: Callable[..., Any], *arguments: Any) -> Awaitable[Any]:
        """Do slow work for an ordinary user, where it can hold up nothing but its like."""
        return asyncio.get_running_loop().run_in_executor(self._for_users, function, *arguments)

    def in_learner(self, function: Callable[..., Any], *arguments: Any) -> Awaitable[Any]:
        """Call a method of `model` when its turn comes."""
        return asyncio.get_running_loop().run_in_executor(self._learner, function, *arguments)

    async def maintain(self, sacct_every: float | None = None) -> None:
        """Until cancelled: watch the file and the follower, save, and if asked follow sacct."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._repeat("reload", _WATCH_EVERY, self._reload))
            tasks.create_task(self._repeat("save", SAVE_EVERY, self._save))
            tasks.create_task(self._repeat("rescue", _WATCH_EVERY, self._rescue))
            if sacct_every is not None:
                tasks.create_task(self._repeat("sacct", sacct_every, self._follow_accounting))

    def close(self) -> None:
        """Finish the learning that is under way, and save."""
        self._for_users.shutdown(wait=False, cancel_futures=True)
        self._learner.shutdown()
        try:
            self.model.save()
        finally:
            self.model.close()

    async def _repeat(self, task: str, every: float, step: Callable[[], Awaitable[None]]) -> None:
        while True:
            try:
                await step()
            except Exception as error:  # the service goes on answering from what it has
                self.metrics.failures.labels(task).inc()
                if self.problems.get(task) != str(error):
                    _log.warning("%s failed: %s", task, error)
                self.problems[task] = str(error)
            else:
                if self.problems.pop(task, None) is not None:
                    _log.info("%s works again", task)
            await asyncio.sleep(max(every, _RETRY_AFTER) if task in self.problems else every)

    async def _reload(self) -> None:
        self.metrics.reloads.inc(await self.in_learner(self.model.refresh))

    async def _save(self) -> None:
        self.metrics.saves.inc(await self.in_learner(self.model.save))

    async def _rescue(self) -> None:
        """A follower that is dead or hung cannot give the jobs their limits back, so we do."""
        lease_end = self.lease_end
        # A second later, when the last job that the hook has lowered is in the queue.
        if lease_end is not None and time.monotonic() > lease_end + 1:
            count = await asyncio.to_thread(restore)
            _log.warning("the follower is gone; gave %d jobs their own limits back", count)
            if self.lease_end == lease_end:
                self.lease_end = None

    async def _follow_accounting(self) -> None:
        start, now = await self.in_learner(self.model.accounting_start), int(time.time())
        # The same warnings would come again with every overlapping period.
        with collected_warnings():
            jobs = await asyncio.to_thread(jobs_to_learn, f"--starttime=now-{now - start}")
        seen = await self.in_learner(self.model.learn_accounting, jobs, start, now)
        self.metrics.count_news(vars(seen))
