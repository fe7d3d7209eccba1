"""Online calibration: a level that rises with every kill and sinks with every safe request.

With a step s, kills exceed their target share by (the level's total rise) / s, so the share meets
the target whatever the jobs do, while the level stays within its bounds (adaptive conformal
inference).
"""

import numpy as np

from kernreg.compute.jit import compiled
from kernreg.compute.requests.codes import FAILED, KILLED

# A calibration is a float64 vector with these entries. TYPICAL is a running mean of the results.
LEVEL, TYPICAL, STEPS, CHECKED, EXCEEDED = range(5)
CALIBRATION_SIZE = 5

AFTER_A_KILL = 1.5  # the next job like it gets at least this many times the limit that killed it

_AIM = 0.9  # of the risk, as verdicts come late and kills come in bursts
# After 10 excess kills, the target kill rate falls to 10% of `risk`.
_MAX_DEBT, _MIN_AIM = 10.0, 0.1
_FIRST_STEP = 2.0
_MIN_STEP = 0.015
# Kills that a still higher level leaves are surprises, for which steady jobs should not pay.
_MIN_LEVEL, _MAX_LEVEL = -8.0, 5.0
_TYPICAL_JOBS = 20_000.0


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


@compiled
def update_level(
    state: np.ndarray, request: float, value: float, outcome: int, ceiling: float, risk: float
) -> None:
    """Move the level after one job has ended. No request above `ceiling` was possible."""
    if not (request > 0 and value > 0):
        return
    exceeded = count_verdict(state, request, value, outcome, ceiling)
    # A job that stopped early might have needed more, so it earns no lower level.
    early = value < request / 2 if outcome == FAILED else outcome == KILLED and request != ceiling
    if early and not exceeded:
        return
    state[STEPS] += 1
    state[TYPICAL] += (value - state[TYPICAL]) / min(state[STEPS], _TYPICAL_JOBS)
    step = max(_MIN_STEP, _FIRST_STEP / np.sqrt(state[STEPS] + 8)) * np.sqrt(0.05 / risk)
    # Kills beyond the aim so far are a debt: under a lasting drift, the level alone lags.
    debt = max(state[EXCEEDED] - _AIM * risk * state[CHECKED], 0.0)
    aim = risk * max(_AIM - debt / _MAX_DEBT, _MIN_AIM)
    level = state[LEVEL] + step * (exceeded - aim)
    state[LEVEL] = min(max(level, _MIN_LEVEL), _MAX_LEVEL - np.log2(risk))


@compiled(fastmath=True, inline=True)
def kill_rate_factor(state: np.ndarray, risk: float) -> float:
    """1 where kills are about as common as allowed, and less at a site that has had far fewer."""
    return min((state[EXCEEDED] + 2) / (state[STEPS] * risk / 2 + 2), 1.0)
