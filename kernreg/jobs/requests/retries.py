"""What a later attempt at a job asks for."""

from typing import Any

import numpy as np

# For each target, the `retry_reason` that says that it was the other one which ran out.
SPARED_BY = {"runtime": "out_of_memory", "memory": "timeout"}


def for_attempt(first: Any, attempt: Any, preset: Any, factor: float) -> Any:
    """The request of an attempt, counted from 1, for numbers or arrays.

    The second attempt gets `factor` times the first's, and at least the `preset` (NaN: none), with
    which the job would have run without us. Each later one gets `factor` times that again.
    """
    second = np.fmax(first * factor, preset)
    return np.where(attempt > 1, second * factor ** (np.minimum(attempt, 50) - 2.0), first)


def attempts_behind(target: str, reason: str | None, by_default: bool) -> float:
    """How many attempts a target lags behind the job; inf if the retry is not for a limit.

    What did not run out gets what the attempt before could have had, so that no request falls.

    Args:
        by_default: Whether a retry without a reason is taken to be for both limits. That holds
            for workflows, whereas a batch system also counts preemptions and lost nodes.
    """
    if reason in SPARED_BY.values():
        return float(reason == SPARED_BY[target])
    return 0.0 if reason is None and by_default else np.inf
