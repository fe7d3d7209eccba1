"""Leave-one-out criteria, from four figures for each left-out row."""

import math
from typing import NamedTuple

import numpy as np

from kernreg.compute.jit import compiled, inlined, inner
from kernreg.compute.kernel.blocks import Query
from kernreg.compute.simd import LANES, Vector, lane_numbers, load, select

CRITERIA = ("stepss", "press_star", "press")
STEPSS, PRESS_STAR, PRESS = range(3)

# The columns of an outcome: the estimate; the coefficient of one identical row; the sum of squared
# differences of the row's coefficients from their mean; and S / (K(0) + S).
ESTIMATE, TWIN, DISPERSION, FREEDOM = range(4)


class Task(NamedTuple):
    kernel: int
    criterion: int
    leave_out_duplicates: bool  # identical rows go out together, not one by one
    tol: float
    summarise: bool = False  # a far box may count as a whole, where it cannot be skipped


@inlined
def remaining(blocks: np.ndarray, block: int, query: Query) -> tuple[Vector, Vector]:
    """A block's counts and count × target, with only its twins left in the query's own slot."""
    own, twins = query.own, query.twins
    start = ((block + 1) * blocks.shape[1] - 2) * LANES
    counts, totals = load(blocks, start), load(blocks, start + LANES)
    if own >= 0 and own // LANES == block:
        here = lane_numbers(blocks) == own % LANES
        return select(here, twins, counts), select(here, twins * query.value, totals)
    return counts, totals


@inlined
def twins_left(count: float, leave_out_duplicates: bool) -> float:
    """The weight that stays when one of these identical rows is left out."""
    return 0.0 if leave_out_duplicates or count < 1 else count - 1


@inner
def fill_outcome(
    outcome: np.ndarray,
    weight: float,
    weighted: float,
    dispersion: float,
    peak: float,
    twins: float,
) -> None:
    """Fill an outcome from Σ k, Σ k y and Σ (k − mean k)², where K = k × `peak`."""
    inverse = 1 / weight
    outcome[ESTIMATE] = weighted / weight
    outcome[TWIN] = inverse if twins else 0.0
    outcome[DISPERSION] = max(dispersion, 0.0) * inverse * inverse
    outcome[FREEDOM] = weight * peak / (1 + weight * peak)


@compiled
def criterion_value(
    outcomes: np.ndarray,
    counts: np.ndarray,
    means: np.ndarray,
    scatter: np.ndarray,
    n_rows: float,
    task: Task,
) -> float:
    """The criterion over these distinct rows, which were estimated from `n_rows` rows.

    PRESS = Σ e², PRESS* = PRESS / Σ freedom, STEPSS = PRESS / (n s). A row's error is that of its
    group's mean, plus its difference from the mean, which its twins make larger.
    """
    press = freedom = dispersion = n = pairs = 0.0
    most, uneven = np.inf if task.leave_out_duplicates else 1.0, False  # the weight that goes out
    for i in range(len(counts)):
        error = means[i] - outcomes[i, ESTIMATE]
        press += counts[i] * error * error + scatter[i] * (1 + outcomes[i, TWIN]) ** 2
        freedom += counts[i] * outcomes[i, FREEDOM]
        dispersion += counts[i] * outcomes[i, DISPERSION]
        n += counts[i]
        pairs += counts[i] * (n_rows - min(counts[i], most))
        uneven |= min(counts[i], most) != min(counts[0], most)
    divisor = freedom if task.criterion == PRESS_STAR else 1.0
    if task.criterion == STEPSS:
        if uneven:  # rows then differ in their mean coefficient
            for i in range(len(counts)):
                others = n_rows - min(counts[i], most)
                dispersion += counts[i] * others * (1 / others - n / pairs) ** 2
        divisor = n * math.sqrt(dispersion / pairs)
    return press / divisor if divisor > 0 and press == press else np.inf
