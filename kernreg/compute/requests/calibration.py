"""Online calibration: a level that rises with every kill and sinks with every safe request.

With a step s, kills exceed their target share by (the level's total rise) / s, so the share meets
the target whatever the jobs do, while the level stays within its bounds (adaptive conformal
inference).
"""

import numpy as np

from kernreg.compute.jit import compiled
from kernreg.compute.requests.codes import FAILED, KILLED, MEASURED

# A calibration is a float64 vector with these entries. TYPICAL is a running mean of the results.
LEVEL, TYPICAL, STEPS, CHECKED, EXCEEDED = range(5)
CALIBRATION_SIZE = 5

AFTER_A_KILL = 1.5  # the next job like it gets at least this many times the limit that killed it

_AIM = 0.9  # of the risk, as verdicts come late and kills come in bursts
_AIM_IN_BLOCKS = 0.9  # of that again, for methods that meet a shift a whole block late
# After 10 excess kills, the target kill rate falls to 10% of `risk`.
_MAX_DEBT, _MIN_AIM = 10.0, 0.1
_FIRST_STEP = 2.0
_MIN_STEP = 0.015
# Kills that a still higher level leaves are surprises, for which steady jobs should not pay.
_MIN_LEVEL, _MAX_LEVEL = -8.0, 5.0
_MAX_STRETCH = 1.0  # doublings beyond the quantile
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


@compiled
def stretched(
    estimate: float, quantile: float, level: float, floor: float, ceiling: float
) -> float:
    """A request from another model's quantile: the level scales its distance from the estimate."""
    request = np.nan
    if estimate > 0 and quantile > 0:
        spread = max(np.log2(quantile / estimate), 0.01)
        stretch = min(spread * 2 ** (level / 3), spread + _MAX_STRETCH)
        request = max(estimate * 2**stretch, floor)
    return ceiling if ceiling < request else request


@compiled
def calibrate_quantiles(
    estimates: np.ndarray,
    quantiles: np.ndarray,
    ceilings: np.ndarray,
    values: np.ndarray,
    outcomes: np.ndarray,
    families: np.ndarray,
    by_end: np.ndarray,
    ended_before: np.ndarray,
    state: np.ndarray,
    risk: float,
) -> np.ndarray:
    """Requests for jobs in order. Job i knows the outcomes of the first `ended_before[i]` to end.

    `ended_before` has one more entry, for what is known afterwards. `families` numbers the jobs
    that are alike from 0.
    """
    requests, floors = np.full(len(values), np.nan), np.zeros(len(values))
    ended = 0
    for i in range(len(values) + 1):
        while ended < ended_before[i]:
            j = by_end[ended]
            update_level(
                state, requests[j], values[j], outcomes[j], ceilings[j], _AIM_IN_BLOCKS * risk
            )
            if outcomes[j] in (MEASURED, KILLED):
                floors[families[j]] = AFTER_A_KILL * values[j] * (outcomes[j] == KILLED)
            ended += 1
        if i < len(values):
            floor = floors[families[i]]
            requests[i] = stretched(estimates[i], quantiles[i], state[LEVEL], floor, ceilings[i])
    return requests


@compiled
def stretch_all(
    estimates: np.ndarray,
    quantiles: np.ndarray,
    level: float,
    floors: np.ndarray,
    ceilings: np.ndarray,
) -> np.ndarray:
    """`stretched` for each of n jobs; every array has shape (n,)."""
    requests = np.empty(len(estimates))
    for i in range(len(requests)):
        requests[i] = stretched(estimates[i], quantiles[i], level, floors[i], ceilings[i])
    return requests
