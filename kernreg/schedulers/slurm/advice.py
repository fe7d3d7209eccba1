"""What the submit hook is told about a job."""

import hashlib
import math
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

from kernreg.common.errors import InputError
from kernreg.common.units import MIB, MINUTE
from kernreg.jobs.predictor import JobPredictor
from kernreg.jobs.requests.making import round_up
from kernreg.jobs.requests.policy import Policy
from kernreg.jobs.resources import MEMORY, RUNTIME
from kernreg.schedulers.slurm.commands import recorded_name

_LABELS = {"user": "user", "account": "group", "name": "name", "partition": "queue"}
_SIZES = ("cpus", "nodes", "tasks", "mib_per_node", "mib_per_cpu")
_COUNTS = (*_SIZES, "minutes", "step_cpus")
_LEAST: dict[str, Any] = {
    "min_history": 1,
    "min_saving": 0.1,
    "min_memory_runs": 5,
    "min_memory": 512 * MIB,
}


class Advice(NamedTuple):
    """Minutes and MiB in the job's own form: to advise, and to propose. 0 stands for none.

    Attributes:
        jobs: About how many it rests on.
        note: Further pairs for the job's note.
    """

    advised_time: int = 0
    advised_memory: int = 0
    time: int = 0
    memory: int = 0
    jobs: int = 0
    note: str = ""

    def __str__(self) -> str:
        return "kernreg advise={},{} plan={},{} jobs={} note={}\n".format(*self)


@lru_cache(maxsize=4)
def hook_policy(policy: Policy | None) -> Policy:
    """A site's policy with the least that the hook insists on."""
    policy = policy or Policy()
    least = {key: max(n, getattr(policy, key)) for key, n in _LEAST.items()}
    return replace(policy, lower_only=True, **least)


def advise(model: JobPredictor, question: bytes, followed: bool) -> Advice:
    """The answer to job_submit.lua.

    Args:
        question: A line of fields; then, if memory may be lowered, the script and its arguments.
        followed: Whether a follower would carry out a proposal.
    """
    line, _, script = question.partition(b"\n")
    form = dict(parse_qsl(line.decode(errors="replace")))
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
    model, note = model.with_policy(hook_policy(model.policy_)), ""
    if script:
        # At another size it is another job. The note is public, and a digest shows no script.
        sized = repr([given.get(name) for name in _SIZES]).encode() + script
        job["script"] = hashlib.blake2b(sized, digest_size=8).hexdigest()
        note = f"script={job['script']}" + ",rerun=1" * model.policy_.requeue
    answer = model.predict(job, plan=True)

    minutes = planned = memory = 0
    # Above a limit the job stays as it is: that is for Slurm to refuse, not for us to mend.
    if own_time <= model.bounds(job, RUNTIME.name).ceiling:
        minutes = _lower(answer.get("runtime_request"), MINUTE, own_time / MINUTE)
        planned = _lower(answer.get("runtime_plan"), MINUTE, own_time / MINUTE)
    whole = answer.get("memory_request") or math.inf
    if whole < own_memory <= model.bounds(job, MEMORY.name).ceiling:
        need = model.node_memory(job, whole) or whole
        if "mib_per_cpu" in given:
            # A step gets only the memory of its own CPUs, and may need all of the node's.
            need /= min(max(cpus // (nodes or 1), 1), given.get("step_cpus", cpus))
        memory = _lower(need, MIB, mib)
    proposed = (planned, memory if script else 0) if followed else (0, 0)
    jobs = max(round(answer["support"]), 1) if minutes or planned or memory else 0
    return Advice(minutes, memory, *proposed, jobs, note)


def _lower(amount: float | None, unit: int, own: float) -> int:
    """`amount` in whole units, or 0 unless that is less than the job's `own`."""
    units = round_up(amount, unit) if amount else 0
    return units if units < own else 0
