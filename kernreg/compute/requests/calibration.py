"""The verdict on a request when its job has ended, which every method counts alike."""

import numpy as np

from kernreg.compute.jit import compiled
from kernreg.compute.requests.codes import KILLED

# A calibration is a float64 vector with these entries. TYPICAL is a running mean of the results.
# The first three are each method's to use.
LEVEL, TYPICAL, STEPS, CHECKED, EXCEEDED = range(5)
CALIBRATION_SIZE = 5

AFTER_A_KILL = 1.5  # the next job like it gets at least this many times the limit that killed it
LOST_SECONDS = 2 * 86400.0  # this far past its limit, a job is not running: its record is stale


@compiled(inline=True)
def exceeds(request: float, value: float, outcome: int, ceiling: float) -> bool:
    """Whether a job needed more than `request`. No request above `ceiling` was possible."""
    needed = ceiling if ceiling < value else value
    return request < needed or (outcome == KILLED and request == value and request != ceiling)


@compiled
def count_verdict(
    state: np.ndarray, request: float, value: float, outcome: int, ceiling: float
) -> bool:
    """Count a job that has ended, if it has a request and a value; return whether it exceeded."""
    if not (request > 0 and value > 0):
        return False
    exceeded = exceeds(request, value, outcome, ceiling)
    state[CHECKED] += 1
    state[EXCEEDED] += exceeded
    return exceeded
