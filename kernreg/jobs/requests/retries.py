"""What a later attempt at a job asks for."""

import math
from typing import Any, NamedTuple

import numpy as np

from kernreg.jobs.resources import LIMITED, Resource

_KILLS = [resource.killed_as for resource in LIMITED]


class Bounds(NamedTuple):
    """What the policy allows one job of one resource, in seconds or bytes for the whole job.

    Attributes:
        floor, cap: The least and the most of the first attempt; the cap prevails.
        preset: The job's own request, which a second attempt gets at least; 0 is none.
        ceiling: The most of any attempt.
        factor, retries: How each further attempt grows, and how many there are.
    """

    floor: float = 0.0
    cap: float = math.inf
    preset: float = 0.0
    ceiling: float = math.inf
    factor: float = 2.0
    retries: int = 3

    def first(self, amount: float) -> float:
        """The request of a first attempt, from one that has not been through the policy."""
        return min(max(amount, self.floor), self.cap, self.ceiling)

    def ladder(self, first: float) -> list[float]:
        """The requests of the further attempts, as long as they rise, within the cap too."""
        later = for_attempt(first, np.arange(self.retries) + 2, self.preset, self.factor)
        most = min(self.cap, self.ceiling)
        return sorted({step for step in np.fmin(later, most).tolist() if step > first})


def for_attempt(first: Any, attempt: Any, preset: Any, factor: float) -> Any:
    """The request of an attempt, counted from 1, for numbers or arrays.

    The second attempt gets `factor` times the first's, and at least the `preset` (NaN: none), with
    which the job would have run without us. Each later one gets `factor` times that again.
    """
    second = np.fmax(first * factor, preset)
    return np.where(attempt > 1, second * factor ** (np.minimum(attempt, 50) - 2.0), first)


def attempts_behind(resource: Resource, reason: str | None, by_default: bool) -> float:
    """How many attempts a resource lags behind the job; inf if the retry is not for a limit.

    What did not run out gets what the attempt before could have had, so that no request falls.

    Args:
        by_default: Whether a retry without a reason is taken to be for both limits. That holds
            for workflows, whereas a batch system also counts preemptions and lost nodes.
    """
    if reason in _KILLS:
        return float(reason != resource.killed_as)
    return 0.0 if reason is None and by_default else np.inf
