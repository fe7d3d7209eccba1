"""What can be predicted. All other code reads these fields, and none tests a resource's name."""

from typing import NamedTuple


class Resource(NamedTuple):
    """One thing that a job uses, under the name of the column that measures it.

    A text field is empty where it does not apply. No job has a value in the column "".

    Attributes:
        title: Its name in a sentence.
        word: Its name in a policy's settings, such as `min_time`, and in advice.
        risk_argument: The argument that overrides `default_risk`.
        limit: The column of the limit at which a job is killed.
        asked: The column of the user's own request, where something else set the limit.
        killed_as: The state of a job that was killed at that limit.
        grows_while_running: It is wall time. A running job gives a censored value, a queue is
            planned with it, and its cost is counted in core-hours.
        per_node: It is held on each node for as long as the job runs, and its peak is sampled.
            Its cost is amount x run time, and its risk is counted by jobs only.
        per_event: It is a rate, which a job's `events` multiply.
    """

    name: str
    title: str
    unit: str
    default_risk: float
    word: str = ""
    risk_argument: str = ""
    limit: str = ""
    asked: str = ""
    killed_as: str = ""
    grows_while_running: bool = False
    per_node: bool = False
    per_event: bool = False


RUNTIME = Resource(
    "runtime",
    "run time",
    "s",
    default_risk=0.05,
    word="time",
    risk_argument="risk",
    limit="requested_time",
    asked="asked_time",
    killed_as="timeout",
    grows_while_running=True,
)
TIME_PER_EVENT = Resource(
    "time_per_event", "time per event", "HS06 s", 0.05, risk_argument="risk", per_event=True
)
MEMORY = Resource(
    "memory",
    "memory",
    "B",
    default_risk=0.01,
    word="memory",
    risk_argument="memory_risk",
    limit="requested_memory",
    asked="asked_memory",
    killed_as="out_of_memory",
    per_node=True,
)
RESOURCES = {resource.name: resource for resource in (RUNTIME, TIME_PER_EVENT, MEMORY)}
LIMITED = [resource for resource in RESOURCES.values() if resource.limit]
