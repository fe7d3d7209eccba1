"""Leave-one-out criteria, from four figures for each left-out row."""

import math
from typing import NamedTuple

import numpy as np

from kernreg.compute.jit import compiled, inlined, inner
from kernreg.compute.simd import LANES, Vector, lane_numbers, load, select

CRITERIA = ("stepss", "press_star", "press")
STEPSS, PRESS_STAR, PRESS = range(3)

# The columns of an outcome: the estimate; the coefficient of one identical row; the sum of squared
# differences of the row's coefficients from their mean; and S / (K(0) + S).
ESTIMATE, TWIN, SPREAD, FREEDOM = range(4)


class Task(NamedTuple):
    kernel: int
    criterion: int
    together: bool  # leave identical rows out together, not one by one
    tol: float


@inlined
def remaining(
    blocks: np.ndarray, block: int, own: int, twins: float, value: float
) -> tuple[Vector, Vector]:
    """A block's counts and count × target, with only `twins` rows left in the slot `own`."""
    start = ((block + 1) * blocks.shape[1] - 2) * LANES
    counts, totals = load(blocks, start), load(blocks, start + LANES)
    if own // LANES == block:
        here = lane_numbers(blocks) == own % LANES
        return select(here, twins, counts), select(here, twins * value, totals)
    return counts, totals


@inner
def record(
    outcome: np.ndarray, weight: float, weighted: float, spread: float, peak: float, twins: float
) -> None:
    """Fill an outcome from Σ k, Σ k y and Σ (k − mean k)², where K = k × `peak`."""
    inverse = 1 / weight
    outcome[ESTIMATE] = weighted / weight
    outcome[TWIN] = inverse if twins else 0.0
    outcome[SPREAD] = max(spread, 0.0) * inverse * inverse
    outcome[FREEDOM] = weight * peak / (1 + weight * peak)


@compiled
def criterion_value(
    outcomes: np.ndarray,
    counts: np.ndarray,
    means: np.ndarray,
    scatter: np.ndarray,
    everyone: float,
    task: Task,
) -> float:
    """The criterion over these distinct rows, which were estimated from `everyone` rows.

    PRESS = Σ e², PRESS* = PRESS / Σ freedom, STEPSS = PRESS / (n s). A row's error is that of its
    group's mean, plus its difference from the mean, which its twins make larger.
    """
    press = freedom = spread = n = pairs = 0.0
    for i in range(len(counts)):
        error = means[i] - outcomes[i, ESTIMATE]
        press += counts[i] * error * error + scatter[i] * (1 + outcomes[i, TWIN]) ** 2
        freedom += counts[i] * outcomes[i, FREEDOM]
        spread += counts[i] * outcomes[i, SPREAD]
        n += counts[i]
        pairs += counts[i] * (everyone - (counts[i] if task.together else 1))
    divisor = freedom if task.criterion == PRESS_STAR else 1.0
    if task.criterion == STEPSS:
        if task.together:  # rows then differ in their mean coefficient
            for i in range(len(counts)):
                others = everyone - counts[i]
                spread += counts[i] * others * (1 / others - n / pairs) ** 2
        divisor = n * math.sqrt(spread / pairs)
    return press / divisor if divisor > 0 and press == press else np.inf
