"""From weighted neighbours to an estimate.

The neighbours are binned into a Kaplan-Meier curve, so that a censored value passes its weight on
to the values above it. Weight that finds no such value falls off as a Pareto tail.
"""

import numpy as np

from kernreg.compute.history.layout import BINS, Record
from kernreg.compute.history.rough_math import F, padded, rough_exp2
from kernreg.compute.jit import compiled
from kernreg.compute.requests.codes import KILLED

NEGLIGIBLE = F(1e-3)  # neighbours with a smaller share of the weight do not widen the bins
_TICKS = F(4096)  # extremes are found among integers, as those loops vectorise
_QUANTILE = F(0.45)  # the length bonus and the censored values push the median to the long side
_BAND = F(0.24)  # of the quantiles around it that are averaged
_ESTIMATE_TAIL_SHARE = F(0.004)
_ESTIMATE_TAIL_POWER = F(2)
_MIN_PLAN = F(10)  # seconds, as in bounded slowdown


@compiled(fastmath=True, inline=True)
def n_bins(near: Record) -> int:
    """BINS, hidden from the compiler, which would unroll a loop over it rather than vectorise."""
    return BINS * int(near["count"] > 0)


@compiled(fastmath=True, inline=True)
def cheapest_bin(near: Record) -> int:
    """The bin with the least `cost`. Positive floats sort as their bits, which leave room for b."""
    least = np.int32(2**31 - 1)
    for b in range(n_bins(near)):
        bits = F(max(near["cost"][b], F(0))).view(np.int32)
        least = min(least, np.int32(bits & -BINS | b))
    return int(least) & (BINS - 1)


@compiled(fastmath=True, inline=True)
def extremes(near: Record, min_weight: np.float32) -> tuple[np.float32, np.float32]:
    low, high = np.int32(2**30), np.int32(-(2**30))
    for k in range(padded(near["count"])):
        ticks = np.int32(near["scaled"][k] * _TICKS)
        counts = near["weight"][k] >= min_weight
        low = min(low, ticks if counts else np.int32(2**30))
        high = max(high, ticks if counts else np.int32(-(2**30)))
    return F(low) / _TICKS, F(high) / _TICKS


@compiled(fastmath=True, inline=True)
def fill_bins(near: Record, origin: np.float32, step: np.float32, first_bound: int) -> None:
    """Add up weights by bin; those from neighbour `first_bound` on count as censored."""
    for entry in range(2 * (BINS + 1)):
        near["mass"][entry] = 0
    per_step = F(1) / step
    for k in range(padded(near["count"])):
        place = (near["scaled"][k] - origin) * per_step
        place = place if place > 0 else F(0)  # even NaN must stay inside the array
        b = np.int32(place if place < BINS else F(BINS))
        bound = (near["outcome"][k] == KILLED) | (k >= first_bound)
        near["bin"][k] = b + BINS + 1 if bound else b
    for k in range(near["count"]):
        near["mass"][np.uint32(near["bin"][k])] += near["weight"][k]


@compiled(fastmath=True, inline=True)
def survival(near: Record, tail: np.float32, fall: np.float32) -> None:
    """Set `column[b]` to the chance of a value above bin b.

    `tail` is extra weight that is always at risk, and of which the share `fall` ends in each bin.
    """
    mass, column = near["mass"], near["column"]
    at_risk = tail + mass[BINS] + mass[2 * BINS + 1]
    for b in range(BINS - 1, -1, -1):
        # A bound within the first bin says nothing, so early crashes change nothing.
        at_risk += mass[b] + (mass[BINS + 1 + b] if b > 0 else F(0))
        column[b] = at_risk
    for b in range(n_bins(near)):
        column[b] = F(1) - (mass[b] + fall * tail * tail / column[b]) / column[b]
    surviving = F(1)
    for b in range(BINS):
        surviving *= column[b]
        column[b] = surviving


@compiled(fastmath=True)
def estimate(
    near: Record, ceiling: np.float32, error_price: np.float32
) -> tuple[np.float32, np.float32, np.float32]:
    """The estimate (a logarithm), the support and the harmonic mean (in plain units).

    The estimate e has the least `error_price` E|e - y| - E[min(e, y) / max(e, y)]. For large
    values that is the weighted median; for small ones it leans to the likeliest value. A median
    jumps between two modes on the weight of one neighbour, so large values average the quantiles
    around it.
    """
    total = squares = bounded = F(0)
    for k in range(padded(near["count"])):
        weight = near["weight"][k]
        total += weight
        squares += weight * weight
        bounded += weight * F((near["outcome"][k] == KILLED) | (k >= near["finished"]))
    low, high = extremes(near, NEGLIGIBLE * total)
    high = min(high + F(2) * bounded / total, ceiling)
    step = min(max(high - low, F(0.01)), F(16)) / F(BINS - 1)
    low = high - step * F(BINS - 1)
    fill_bins(near, low - step / F(2), step, near["finished"])
    survival(near, _ESTIMATE_TAIL_SHARE * total, F(1) - rough_exp2(-_ESTIMATE_TAIL_POWER * step))

    column, edge, cost = near["column"], near["edge"], near["cost"]
    column[BINS - 1] = 0
    for b in range(n_bins(near)):
        edge[b] = rough_exp2(low + step * F(np.int32(b)))
    # Sums of p y and p / y up to each bin give both expectations, but for constants.
    above, first_moment, inverse_moment, slowdown = F(1), F(0), F(0), F(0)
    for b in range(BINS):
        value, inverse, chance = edge[b], F(1) / edge[b], above - column[b]
        above = column[b]
        first_moment += chance * value
        inverse_moment += chance * inverse
        slowdown += chance * min(inverse, F(1) / _MIN_PLAN)
        absolute = F(2) * (value * (F(1) - _QUANTILE - above) - first_moment)
        cost[b] = error_price * absolute - first_moment * inverse + value * inverse_moment
    constant = F(1) + F(2) * _QUANTILE * error_price * first_moment
    for b in range(n_bins(near)):
        cost[b] += constant - edge[b] * inverse_moment

    # The bin is coarse: move to the mean of the values around it.
    best = cheapest_bin(near)
    centre = low + step * F(best)
    weights, offsets = F(1e-6) * total, F(0)
    for k in range(padded(near["finished"])):
        offset = min(near["scaled"][k], ceiling) - centre
        exact = (near["outcome"][k] != KILLED) | (near["scaled"][k] > ceiling - F(0.01))
        exact &= k < near["finished"]
        weight = near["weight"][k] * max(F(1) - abs(offset) / step, F(0)) * F(exact)
        weights += weight
        offsets += weight * offset
    averaged = edge[0]
    for b in range(BINS - 1):
        within = (column[b] - (F(1) - _QUANTILE)) / _BAND + F(0.5)
        averaged += (edge[b + 1] - edge[b]) * min(max(within, F(0)), F(1))
    shift = np.log2((F(1) + error_price * averaged) / (F(1) + error_price * edge[best]))
    return centre + offsets / weights + shift, total * total / squares, F(1) / slowdown
