"""What can be predicted. All other code reads these fields, and none tests a resource's name."""

from typing import Literal, NamedTuple


class Resource(NamedTuple):
    """One thing that a job uses, under the name of the column that measures it.

    Attributes:
        limit: The column of the limit at which a job is killed.
        asked: The column of the user's own request, where something else set the limit.
        killed_as: The state of a job that was killed at that limit.
        grows_while_running: It is wall time. A running job gives a censored value, a queue is
            planned with it, and its cost is counted in core-hours.
        per_node: It is held on each node for as long as the job runs, and its peak is sampled.
            Its cost is amount x run time, and it has a risk of its own, counted by jobs only.
        per_event: It is a rate, which a job's `events` multiply.
    """

    name: str
    unit: Literal["s", "B"] | None
    default_risk: float
    limit: str | None = None
    asked: str | None = None
    killed_as: str | None = None
    grows_while_running: bool = False
    per_node: bool = False
    per_event: bool = False


RUNTIME = Resource(
    "runtime", "s", 0.05, "requested_time", "asked_time", "timeout", grows_while_running=True
)
TIME_PER_EVENT = Resource("time_per_event", None, 0.05, per_event=True)
MEMORY = Resource(
    "memory", "B", 0.01, "requested_memory", "asked_memory", "out_of_memory", per_node=True
)
RESOURCES = {resource.name: resource for resource in (RUNTIME, TIME_PER_EVENT, MEMORY)}
