"""What a later attempt at a job asks for."""

from typing import Any

import numpy as np

# For each target, the reason for a retry that shows that it did not run out.
_SPARED_BY = {"runtime": "out_of_memory", "memory": "timeout"}
RETRY_REASONS = tuple(_SPARED_BY.values())


def for_attempt(first: Any, attempt: Any, preset: Any, factor: float) -> Any:
    """The request of an attempt, counted from 1, for numbers or arrays.

    The second attempt gets `factor` times the first's, and at least the `preset` (NaN: none), with
    which the job would have run without us. Each later one gets `factor` times that again.
    """
    second = np.fmax(first * factor, preset)
    return np.where(attempt > 1, second * factor ** (np.minimum(attempt, 50) - 2.0), first)


def runs_out(target: str, reason: str | None, by_default: bool) -> bool:
    """Whether a retry raises this target. `by_default` holds for one that gives no reason."""
    if target not in _SPARED_BY or (reason is None and not by_default):
        return False
    return reason is None or (reason in RETRY_REASONS and reason != _SPARED_BY[target])
