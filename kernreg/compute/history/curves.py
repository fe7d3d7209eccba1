"""A job's chance of needing more than each value, and the request with the least expected cost.

A job ends as one of its neighbours did, or outgrows it: by a little (the near tail) or by anything
up to its limit (the far tail). The worse its neighbours are, the likelier the tails.
"""

import numpy as np

from kernreg.compute.history.estimates import NEGLIGIBLE, extremes, fill_bins
from kernreg.compute.history.layout import BINS, COVARIATES, POINTS, UNKNOWN, Record, Settings, Tail
from kernreg.compute.history.neighbours import is_named, unfamiliarity, weigh
from kernreg.compute.history.rough_math import F, padded, rough_exp2, rough_log2
from kernreg.compute.jit import compiled

MARGIN = F(0.015)  # a request is at least 1% above the values that it covers
_REACH = F(0.5)  # doublings above all neighbours that a request may go past the job's own limit
_SEPARATE_SECONDS = F(1800)  # results submitted this far apart are separate evidence
_TAIL_POINTS = (np.arange(1, POINTS - BINS + 1, dtype=np.float32) / (POINTS - BINS)) ** 2


@compiled(fastmath=True, inline=True)
def moments(
    near: Record, ceiling: np.float32
) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """The results' weighted mean, standard deviation, total weight and effective number."""
    total = offsets = squares = weight_squares = F(0)
    reference = near["scaled"][0]
    for k in range(padded(near["results"])):
        weight = near["weight"][k] if k < near["results"] else F(0)
        offset = min(near["scaled"][k], ceiling) - reference
        total += weight
        weight_squares += weight * weight
        offsets += weight * offset
        squares += weight * offset * offset
    mean = offsets / total
    spread = np.sqrt(max(squares / total - mean * mean, F(0)))
    return reference + mean, spread, total, total * total / weight_squares


@compiled(fastmath=True, inline=True)
def _steady_runs(query: Record, near: Record) -> np.float32:
    """How many separate runs the user's like results make; a quarter for each doubling they span.

    Like results are those of the job's shape if it has a few, else of its name, else any.
    """
    count = near["alike"] if near["alike"] >= 4 else near["own"]
    runs, low, high = F(0), F(1e9), F(-1e9)
    for k in range(count):
        if near["own_same_name"] == 0 or near["same_program"][k]:
            apart = abs(near["age"][k] - near["age"][k - 1]) if k else _SEPARATE_SECONDS
            runs += min(apart / _SEPARATE_SECONDS, F(1))
            low, high = min(low, near["scaled"][k]), max(high, near["scaled"][k])
    return runs * rough_exp2(F(2) * (low - high))


@compiled(fastmath=True, inline=True)
def _ceiling(query: Record, near: Record, risk: float) -> np.float32:
    """The largest request without a cap: the job's limit, unless its user's jobs come near it.

    Neither a stranger's value nor a scaled one is reason enough to ask for more than a user does.
    """
    limit, total, close, largest = query["limit"], F(0), F(0), UNKNOWN
    for k in range(near["results"]):
        total += near["weight"][k]
    for k in range(near["own"]):
        if near["value"][k] > limit - _REACH and near["weight"][k] >= NEGLIGIBLE * total:
            close, largest = close + near["weight"][k], max(largest, near["value"][k])
    return F(np.inf) if limit == UNKNOWN else limit if close < risk * total else largest + _REACH


@compiled(fastmath=True, inline=True)
def _share(tail: Tail, covariates: np.ndarray) -> np.float32:
    log_odds = F(0)
    for c in range(COVARIATES):
        log_odds += F(tail[c]) * covariates[c]
    return F(1) / (F(1) + rough_exp2(-log_odds))


@compiled(fastmath=True)
def fill_curve(query: Record, near: Record, settings: Settings, curve: Record) -> None:
    """Weigh the gathered neighbours for the request, and make `curve` of them."""
    rules, limit = settings.rules, query["limit"]
    capped = rules.cap > 0 and limit != UNKNOWN
    weigh(query, near, settings.request, np.True_)
    ceiling = limit if capped else _ceiling(query, near, rules.risk)
    usual, spread, total, support = moments(near, ceiling)
    high = min(max(extremes(near, NEGLIGIBLE * total)[1], usual) + F(2) * MARGIN, ceiling)
    low = min(usual, high - MARGIN)
    step = (high - low) / F(BINS - 1)
    reach = F(rules.reach) + F(2) / F(near["results"] * near["results"])  # more on few results
    top = high + reach if limit == UNKNOWN else max(limit, high + _REACH)
    top = min(top, ceiling)
    fill_bins(near, low - step - MARGIN, step, near["results"])

    new_program = unfamiliarity(query, near)
    x = curve["covariates"]  # in the order of `Tail`
    x[0], x[1], x[2] = 1, max(rough_log2(total), F(-20)), rough_log2(support)
    x[3] = min(top - usual, F(12))
    x[4], x[5] = rough_log2(F(1 + near["alike"])), rough_log2(F(1 + near["own"]))
    x[6] = F(is_named(query)) / F(1 + near["own_same_name"])
    x[7] = max(query["cpus"], F(0))
    x[8] = rough_log2(F(1) + (F(1) - new_program) * _steady_runs(query, near))
    near_share, far_share = _share(settings.near, x), _share(settings.far, x)

    point, value = curve["point"], curve["value"]
    for b in range(BINS):
        point[b] = low + step * F(np.int32(b))
    for b in range(POINTS - BINS):
        point[BINS + b] = high + (top - high) * _TAIL_POINTS[b]
    curve["log_spread"] = log_spread = rough_log2(spread + F(0.03))
    point[POINTS - 1] = top  # exactly, as a job's own limit is told by that
    near_power = rough_exp2(-F(settings.near.scale) - F(settings.near.scale_spread) * log_spread)
    far_power = rough_exp2(-F(settings.far.scale) - F(settings.far.scale_spread) * log_spread)
    for b in range(1, POINTS):
        curve["near_fall"][b] = rough_exp2((point[b - 1] - point[b]) * near_power)
        curve["far_fall"][b] = rough_exp2((point[b - 1] - point[b]) * far_power)
    for b in range(POINTS):
        value[b] = rough_exp2(point[b])
    _fill_chances(near["mass"], (F(1) - far_share) * near_share, far_share, curve)

    chance, beyond = curve["chance"], F(0)
    # A new program may need anything up to its limit. Under a cap the tails allow for that where
    # names are mere numbers, or change often.
    if capped:
        new_program *= new_program * F(0.5) * F(query["script"] > 0)
    for b in range(POINTS if new_program else 0):
        chance[b] = max(chance[b], new_program * F(point[b] < limit - MARGIN))
    curve["beyond"][POINTS - 1] = 0
    for b in range(POINTS - 2, -1, -1):
        beyond += (chance[b] + chance[b + 1]) * (value[b + 1] - value[b]) / F(2)
        curve["beyond"][b] = beyond
    curve["usual"], curve["unguarded"] = usual, limit == UNKNOWN and near["alike"] == 0


@compiled(fastmath=True, inline=True)
def _fill_chances(
    mass: np.ndarray, near_share: np.float32, far_share: np.float32, curve: Record
) -> None:
    """The exact values and their tails give a first curve; a censored one follows it from there."""
    overflow = mass[BINS] + mass[2 * BINS + 1]
    exact, bounded = overflow, F(0)
    for b in range(BINS):
        exact += mass[b]
        # A bound within the first bin says nothing, so early crashes change nothing.
        bounded += mass[BINS + 1 + b] if b > 0 else F(0)
    in_near = in_far = F(1e-6) * bounded  # so that bounds alone have a curve to follow
    above, passed, first = exact, exact, F(1)
    per_exact, per_total = F(1) / (exact + in_far), F(1) / (exact + bounded)
    for b in range(POINTS):
        ending = mass[b] if b < BINS else F(0)
        bound = mass[BINS + 1 + b] if 0 < b < BINS else F(0)
        passed, bounded, above = passed + bound / first, bounded - bound, above - ending
        in_near = in_near * curve["near_fall"][b] + ending if b else in_near + ending
        in_far = in_far * curve["far_fall"][b] + ending if b else in_far + ending
        first = (max(above, F(0)) + near_share * in_near + far_share * in_far) * per_exact + F(1e-7)
        curve["chance"][b] = min((first * passed + max(bounded, F(0))) * per_total, F(1))


@compiled(fastmath=True, inline=True)
def cheapest(curve: Record) -> int:
    """The point r with the least r + `price` P(y > r) + `work_price` E[y if y > r else 0].

    Only those with P(y > r) <= `max_risk` compete. The last point counts as safe.
    """
    value, chance, cost = curve["value"], curve["chance"], curve["cost"]
    price, work_price, max_risk = curve["price"], curve["work_price"], curve["max_risk"]
    for b in range(POINTS):
        lost = price * chance[b] + work_price * (value[b] * chance[b] + curve["beyond"][b])
        cost[b] = value[b] + lost if chance[b] <= max_risk else F(np.inf)
    best, least = POINTS - 1, value[POINTS - 1]
    for b in range(POINTS - 1):
        if cost[b] < least:
            best, least = b, cost[b]
    return best


@compiled(fastmath=True, inline=True)
def expected_above(curve: Record, bound: float) -> float:
    """E[y | y > `bound`] in plain units: what a job that was stopped there would have used."""
    for b in range(POINTS):
        if curve["value"][b] >= bound:
            return float(curve["value"][b] + curve["beyond"][b] / curve["chance"][b])
    return bound
