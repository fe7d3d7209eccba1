"""What follows when a like job was killed, or has been running for longer than we would ask."""

from typing import Any

import numpy as np

from kernreg.compute.jit import compiled, inlined

AFTER_A_KILL = 1.5  # the next job like it gets at least this many times what did not suffice
NO_FLOOR, AFTER_KILL, STILL_RUNNING = range(3)

_DAY = 86400.0
_GRACE, _LONGEST_WITHOUT_LIMIT = 2 * _DAY, 14 * _DAY


@inlined
def with_floors(request: float, last_kill: float, longest_running: float) -> tuple[float, int]:
    """The request after the floors, and the floor that set it.

    Args:
        last_kill: What the latest like job had used when it was killed; 0 if it was not.
        longest_running: The longest that a like job has been running for; 0 if none runs.
    """
    floor = NO_FLOOR
    if longest_running > request:
        request, floor = AFTER_A_KILL * longest_running, STILL_RUNNING
    if AFTER_A_KILL * last_kill > request:
        request, floor = AFTER_A_KILL * last_kill, AFTER_KILL
    return request, floor


@compiled(inline=True)
def stale_after(time_limit: Any) -> Any:
    """The seconds after its start from which a record that is still "running" is not believed.

    It takes a number or an array, in which 0 or NaN is no limit.
    """
    return np.fmax(time_limit + _GRACE, _LONGEST_WITHOUT_LIMIT * (1 - (time_limit > 0)))
