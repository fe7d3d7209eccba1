"""How a job is spread over nodes, from its own columns or else from its last run."""

import math
from typing import Any

import numpy as np

from kernreg.jobs.store.records import Records


def share_of_fullest_node(job: Any, records: Records) -> float | None:
    """Of one job's memory; `job` has the fields of `NewJobs`. None if its nodes are unknown."""
    nodes, tasks = job["nodes"], job["tasks"]
    if nodes > 0:
        return math.ceil(tasks / nodes) / tasks if tasks > 0 else 1 / nodes
    if _on_one_node(job):
        return 1.0
    alike = np.flatnonzero((records["name"] == job["name"]) & (records["user"] == job["user"]))
    if not len(alike):
        return None
    latest = alike[::-1][records["submit"][alike[::-1]].argmax()]
    last = {name: records[name][latest] for name in ("nodes", "cpus", "tasks")}
    # Only this layout is carried over: if it has changed, the request errs on the high side.
    same_size = not any(job[name] > 0 and job[name] != last[name] for name in ("cpus", "tasks"))
    return 1.0 if same_size and _on_one_node(last) else None


def _on_one_node(job: Any) -> bool:
    return 1 in (job["nodes"], job["cpus"], job["tasks"])
