"""Which of a scheduler's memory figures can be trusted, given that it only polls."""

from typing import Any

import numpy as np

from kernreg.common.units import MIB
from kernreg.formats.cells.arrays import Floats, Mask, among, positive

POLL_SECONDS = 30  # Slurm's default; no export says what a site has chosen
# The first poll comes as a task starts, and finds a shell or an interpreter.
_JUST_STARTED = 16 * MIB
# The scheduler's own processes share the limit, and exports round.
_AT_LIMIT = 0.95, 1.01


def is_unsampled(task: Floats, seconds: Floats, interval: float = POLL_SECONDS) -> Mask:
    """Where a task of so many bytes ended before its second poll, and the first found nothing."""
    return (task < _JUST_STARTED) & (seconds <= interval)


def is_at_limit(memory: Floats, limit: Floats) -> Mask:
    """Where a figure may be page cache, which a cgroup counts and lets grow up to the limit."""
    return (memory >= _AT_LIMIT[0] * limit) & (memory <= _AT_LIMIT[1] * limit)


def trusted_memory(memory: Floats, state: Any, unsampled: Mask, bound: Mask) -> dict[str, Any]:
    """The columns `memory` and `memory_is_bound`."""
    killed = among(state, ["out_of_memory"])
    memory = positive(np.where(unsampled & ~killed, np.nan, memory))
    return {"memory": memory, "memory_is_bound": (bound | killed) & (memory > 0)}
