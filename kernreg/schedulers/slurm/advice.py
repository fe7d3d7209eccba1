"""What the submit hook is told about a job."""

import math
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import pandas as pd

from kernreg.common.errors import InputError
from kernreg.common.units import DAY, MIB, MINUTE
from kernreg.jobs.predictor import JobPredictor
from kernreg.jobs.requests.making import round_up
from kernreg.jobs.requests.policy import Policy
from kernreg.jobs.resources import MEMORY, RUNTIME
from kernreg.schedulers.slurm.accounting import killed_by_us, recorded_name
from kernreg.schedulers.slurm.site import SiteLimits

_RESPITE = 7 * DAY  # after a memory kill, for the jobs of that user and name
_LABELS = {"user": "user", "account": "group", "name": "name", "partition": "queue"}
_COUNTS = ("cpus", "nodes", "tasks", "minutes", "mib_per_node", "mib_per_cpu", "step_cpus")


class Advice(NamedTuple):
    """Minutes and MiB in the job's own form: to advise, and to set. 0 stands for none."""

    advised_time: int = 0
    advised_memory: int = 0
    time: int = 0
    memory: int = 0

    def __str__(self) -> str:
        return "kernreg advise={},{} set={},{}\n".format(*self)


class Adviser:
    """Lets the hook lower a request only while a follower stands behind it.

    Attributes:
        lease_end: When the follower counts as lost, by `time.monotonic`; None if there is none.
    """

    def __init__(self) -> None:
        self.lease_end: float | None = None
        self._site = SiteLimits()
        self._kills: dict[tuple[Any, Any], float] = {}  # by user and name: when

    @property
    def followed(self) -> bool:
        """Whether a follower has lately shown that it can raise limits."""
        return self.lease_end is not None and time.monotonic() < self.lease_end

    @property
    def kills(self) -> list[tuple[Any, Any]]:
        """The users and names of the jobs that have lately died of our memory requests."""
        return list(self._kills)

    def hear_follower(self, lease: float, site: SiteLimits) -> None:
        """The follower vouches for the next `lease` seconds."""
        self.lease_end, self._site = time.monotonic() + lease, site

    def note_kills(self, jobs: pd.DataFrame) -> int:
        """Remember which of these jobs died of our memory requests; return how many are news."""
        killed = killed_by_us(jobs).reindex(columns=["user", "name", "end"])
        killed = killed.dropna(subset=["user", "name"])
        kills, news, now = dict(self._kills), 0, time.time()
        for user, name, end in killed.sort_values("end").itertuples(index=False):
            when = now if pd.isna(end) else end.timestamp()
            if when > kills.get((user, name), now - _RESPITE):
                kills[user, name], news = when, news + 1
        self._kills = {like: when for like, when in kills.items() if when > now - _RESPITE}
        return news

    def advise(self, model: JobPredictor, form: Mapping[str, str]) -> Advice:
        """The answer to the fields that job_submit.lua sends."""
        try:
            given = {name: int(form[name]) for name in _COUNTS if name in form}
        except ValueError as error:
            raise InputError(f"a count is not a whole number: {error}") from None
        if min(given.values(), default=1) < 1:
            raise InputError("every count must be at least 1")
        job: dict[str, Any] = {ours: form.get(theirs) for theirs, ours in _LABELS.items()}
        job["name"] = recorded_name(job["name"] or "")
        cpus, nodes = given.get("cpus", 1), given.get("nodes")
        mib = given.get("mib_per_cpu") or given.get("mib_per_node", 0)
        own_time = given.get("minutes", 0) * MINUTE
        own_memory = mib * MIB * (cpus if "mib_per_cpu" in given else nodes or 1)
        job |= {"cpus": cpus, "nodes": nodes, "tasks": given.get("tasks")}
        job |= {"requested_time": own_time, "requested_memory": own_memory}
        model = model.with_policy(hook_policy(model.policy_))
        answer = model.predict(job, plan=True)
        if answer["basis"] == "none":
            return Advice()

        now, minutes, planned, memory = time.time(), 0, 0, 0
        # Above a limit the job stays as it is: that is for Slurm to refuse, not for us to mend.
        if own_time <= model.bounds(job, RUNTIME.name).ceiling:
            minutes = _lower(answer.get("runtime_request"), MINUTE, own_time / MINUTE)
            if self._site.allow(job["user"], form.get("qos", "").split(","), own_time, now):
                planned = _lower(answer.get("runtime_plan"), MINUTE, own_time / MINUTE) or minutes
        spared = self._kills.get((job["user"], job["name"]), 0) > now - _RESPITE
        fits = own_memory <= model.bounds(job, MEMORY.name).ceiling
        whole = answer.get("memory_request") or math.inf
        if fits and not spared and whole < own_memory:
            need = model.node_memory(job, whole) or whole
            if "mib_per_cpu" in given:
                # A step gets only the memory of its own CPUs, and may need all of the node's.
                need /= min(max(cpus // (nodes or 1), 1), given.get("step_cpus", cpus))
            memory = _lower(need, MIB, mib)
        return (
            Advice(minutes, memory, planned, memory) if self.followed else Advice(minutes, memory)
        )


@lru_cache(maxsize=4)
def hook_policy(policy: Policy) -> Policy:
    """A site's policy with what the hook adds. No other user's jobs are evidence enough."""
    least: dict[str, Any] = {"min_history": 1, "min_saving": 0.1}
    return replace(policy, **{key: max(n, getattr(policy, key)) for key, n in least.items()})


def _lower(amount: float | None, unit: int, own: float) -> int:
    """`amount` in whole units, or 0 unless that is less than the job's `own`."""
    units = round_up(amount, unit) if amount else 0
    return units if units < own else 0
