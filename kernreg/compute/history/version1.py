"""The request as models of format 1 made it, which they give until they learn again. Frozen."""

from typing import Any, NamedTuple

import numpy as np

from kernreg.compute.history.curves import moments
from kernreg.compute.history.estimates import (
    NEGLIGIBLE,
    cheapest_bin,
    extremes,
    fill_bins,
    n_bins,
    survival,
)
from kernreg.compute.history.layout import (
    BINS,
    JOB,
    LIMIT_ROW,
    NEIGHBOURS,
    UNKNOWN,
    Record,
    Weights,
)
from kernreg.compute.history.links import describe, look_up
from kernreg.compute.history.neighbours import gather_finished, gather_running, unfamiliarity, weigh
from kernreg.compute.history.rough_math import F, rough_exp2, rough_log2
from kernreg.compute.history.scan import after_kills, complete, keep_own_limit
from kernreg.compute.jit import compiled
from kernreg.compute.requests.calibration import EXCEEDED, LEVEL, STEPS, TYPICAL
from kernreg.compute.requests.codes import FORECAST_COLUMNS, PRICE

_MARGIN, _PRIOR_WEIGHT = F(0.015), F(0.05)


class Rules(NamedTuple):
    """Named as in the model file."""

    cap: float
    risk: float
    absolute_error: float  # 100 in every such file
    tail_share: float  # the chance of a value beyond all neighbours...
    tail_weight: float  # ...which grows as they weigh less than this
    tail_scale: float  # it halves over this many doublings of the value...
    tail_spread: float  # ...plus this many standard deviations of the neighbours
    own_limit: float  # the weight of the job's own limit, as if it were a neighbour
    unfamiliar: float  # its minimum share, for a new name
    staleness: float  # both weights grow with this power of the time without results
    own_scale: float
    most_scale: float
    rerun: float
    most_risk: float


@compiled(fastmath=True, inline=True)
def _request(
    query: Record,
    near: Record,
    results: tuple[np.float32, np.float32, np.float32],
    price: np.float32,
    rules: Rules,
    calibration: np.ndarray,
) -> np.float32:
    """The r with the least r + `price` P(y > r), on a Kaplan-Meier curve with a Pareto tail."""
    limit, (usual, spread, total) = query["limit"], results
    capped = rules.cap > 0 and limit != UNKNOWN
    wait = F(max(query["submit"] - near["origin"], 0.0))
    stale = rough_exp2(F(rules.staleness) * rough_log2(F(1) + wait / F(3600)))
    kill_rate = F(min((calibration[EXCEEDED] + 2) / (calibration[STEPS] * rules.risk / 2 + 2), 1))
    power = F(1) / (F(rules.tail_scale) + F(rules.tail_spread) * spread)
    max_risk = F(rules.risk if limit == UNKNOWN and near["same_shape"] == 0 else rules.most_risk)
    high = max(extremes(near, NEGLIGIBLE * total)[1], usual) + F(2) * _MARGIN
    high = min(high, limit) if capped else high
    low = min(usual, high - _MARGIN)
    step = (high - low) / F(BINS - 1)
    fill_bins(near, low - step - _MARGIN, step, near["results"])
    tail = kill_rate * F(rules.tail_share) * total + stale * F(rules.tail_weight)
    survival(near, tail, F(1) - rough_exp2(-power * step))

    at_limit = F(0) if limit == UNKNOWN else stale * F(rules.own_limit)
    unfamiliar = F(rules.unfamiliar) * unfamiliarity(query, near) * F(limit != UNKNOWN)
    at_limit = max(at_limit / (at_limit + total), unfamiliar)
    column, cost = near["column"], near["cost"]
    for b in range(n_bins(near)):
        value = low + step * F(np.int32(b))
        chance = column[b] * (F(1) - at_limit) + at_limit * F(value < limit)
        cost[b] = rough_exp2(value) + price * chance if chance <= max_risk else F(np.inf)
    best = cheapest_bin(near)
    answer, least = low + step * F(best), cost[best]

    beyond = max(column[BINS - 1] * (F(1) - at_limit), F(1e-12))
    cheapest = (rough_log2(price * beyond * power) - high) / (F(1) + power)
    far = high + max(cheapest, rough_log2(beyond / max_risk) / power + _MARGIN, F(0))
    for value in (far, limit if capped else max(far, limit)):
        chance = beyond * rough_exp2(power * (high - value)) + at_limit * F(value < limit)
        chance = F(0) if capped and value >= limit else chance
        expected = rough_exp2(value) + price * chance
        if expected < least and (chance <= max_risk or value >= limit):
            answer, least = value, expected
    return answer


@compiled(fastmath=True)
def forecast_new(
    submissions: np.ndarray,
    now: float,
    jobs: np.ndarray,
    keys: np.ndarray,
    heads: np.ndarray,
    submitted: np.ndarray,
    plain_settings: Any,
    calibration: np.ndarray,
) -> np.ndarray:
    """As `scan.forecast_new`. The settings are two tuples of `Weights` and one of `Rules`."""
    for_estimate, for_request = Weights(*plain_settings[0]), Weights(*plain_settings[1])
    rules, out = Rules(*plain_settings[2]), np.empty((submissions.shape[1], FORECAST_COLUMNS))
    queries, scratch = np.zeros(1, JOB), np.zeros(1, NEIGHBOURS)
    for k in range(len(out)):
        query, near, own_limit = queries[0], scratch[0], submissions[LIMIT_ROW, k]
        describe(query, submissions, k)
        look_up(query, now, jobs, keys, heads, submitted)
        gather_finished(query, jobs, near)
        if near["results"] == 0:
            keep_own_limit(own_limit, out[k])
            continue
        running = gather_running(query, jobs, near, now)
        capped = rules.cap > 0 and query["limit"] != UNKNOWN
        weigh(query, near, for_request, wait=F(0), capped=capped, min_cpu_shift=F(0))
        usual, spread, total, _ = moments(near, query["limit"] if capped else F(np.inf))
        spread = np.sqrt((spread * spread * total + _PRIOR_WEIGHT) / (total + _PRIOR_WEIGHT))
        typical = rough_log2(F(calibration[TYPICAL])) if calibration[TYPICAL] > 0 else usual
        scale = min(typical + F(rules.own_scale) * (usual - typical), usual + F(rules.most_scale))
        price = rough_exp2(F(calibration[LEVEL]) + scale) + F(
            rules.rerun * own_limit if capped else 0
        )
        asked = _request(query, near, (usual, spread, total), price, rules, calibration)
        asked = after_kills(query, jobs, asked, running)
        complete(query, near, for_estimate, capped, typical, asked, own_limit, out[k])
        out[k, PRICE] = price
    return out
