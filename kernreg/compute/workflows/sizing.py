"""One task's request: the least expected allocation, reruns included, within its share of the risk.

The shifted results form a histogram of log need. Each is given upward tails, for what has not been
seen yet, and a request that fails is taken to be doubled until it suffices.
"""

import math
from typing import NamedTuple

import numpy as np

from kernreg.compute.jit import inner
from kernreg.compute.requests import floors
from kernreg.compute.requests.calibrator import Gains, risk_to_take
from kernreg.compute.requests.codes import (
    BASIS,
    ESTIMATE,
    NO_BASIS,
    OWN_BASIS,
    REQUEST,
    SUPPORT,
)
from kernreg.compute.workflows import runs as run
from kernreg.compute.workflows.runs import longest_runtime
from kernreg.compute.workflows.trend import EVIDENCE, RELEVANCE, SHIFT, weigh_runs

# What shaped a request, as bits.
FEW_RESULTS, BEYOND, OUTLASTED, AT_PRESET, AFTER_KILL, UNDER_WAY = (1 << bit for bit in range(6))

MIN_RESULTS = 3

_STEP = 0.01  # of the histogram, in logs
_BINS_PER_DOUBLING = 69
_MAX_BINS_BELOW, _BINS_ABOVE = 800, 400  # the largest result
N_BINS = _MAX_BINS_BELOW + _BINS_ABOVE

_HEADROOM = 0.005
# The spread is the mean excess of the top 30%, or of the top 5 results, with a prior of one result.
_TOP_SHARE, _TOP_RESULTS = 0.3, 5.0
_SMOOTHING = 0.1  # in spreads
_SURPRISES = 0.7  # results' worth of weight in the tails
# A fifth of the surprises have a far wider spread, though not in a process that shows no scatter.
_WILD_SHARE, _WILD_SPREADS, _MAX_WILD_SPREAD = 0.2, 8.0, 1.0
# Most of the tasks that outlast all finished ones need more than any of those did.
_OUTLASTING_SHARE, _SPREAD_PER_LOG_TIME = 0.7, 0.6
_FIRST_TASKS = 50.0
_FIRST_SHARE = 0.6  # of the risk, until calibration has shown more to be safe
# A task's risk is a fixed part and a part in proportion to its cost, which average to the whole.
_FIXED_RISK, _MAX_RISK_FACTOR, _MAX_RISK = 0.35, 10.0, 0.3


class Terms(NamedTuple):
    """What a target's requests are made on. The spreads are in logs."""

    gains: Gains
    risk_factor: float  # for a call that asks for another risk
    capped: bool  # no request exceeds the preset
    is_time: bool  # a running task is a censored value; else costly tasks get more of the risk
    prior_spread: float  # of a process before any result
    late_spread: float  # of what tasks need beyond all finished ones, when they outlast them
    outliers: float  # so many of a process's first tasks have that spread, even with no such sign
    hidden: float  # and so has this share of those that are running
    pull: float  # towards the preset, as a share of the way, while no started task has ended


@inner
def size_task(
    runs: np.ndarray,
    starts: np.ndarray,
    features: np.ndarray,
    nominal: np.ndarray,
    now: float,
    preset: float,
    terms: Terms,
    calibration: np.ndarray,
    scratch: tuple[np.ndarray, np.ndarray, np.ndarray],
    forecast: np.ndarray,
) -> int:
    """Fill one row of forecasts, and return the bits of what shaped it.

    Args:
        starts: The ascending start times of the process's running tasks.
        preset: The task's own request, or NaN.
        scratch: The `table` and `fit` of `weigh_runs`, and an array of shape (2, N_BINS).
    """
    table, fit, shares = scratch
    tasks = kills = 0.0
    for j in range(len(runs)):
        tasks, kills = tasks + runs[j, run.TASKS], kills + runs[j, run.KILL]
    # The first results of a scatter speak for its other tasks, but not for another run.
    few = tasks < MIN_RESULTS and not (len(starts) or kills)
    if tasks == 0 or (few and preset > 0):
        forecast[ESTIMATE] = forecast[REQUEST] = preset
        forecast[SUPPORT], forecast[BASIS] = tasks, NO_BASIS
        return FEW_RESULTS

    error, beyond, rise, margin = weigh_runs(runs, features, nominal, now, table, fit)
    top, at_top, support = _histogram(runs, table, shares)
    estimate = np.exp(top + rise - _STEP * (at_top - _highest(shares[0], at_top, 0.5)[0]))
    evidence = cost = kill = 0.0
    for j in range(len(runs)):
        evidence += table[EVIDENCE, j]
        cost += table[RELEVANCE, j] / support * runs[j, run.WEIGHT] / runs[j, run.TASKS]
        kill += runs[j, run.KILL] * np.exp(table[SHIFT, j] + rise) if runs[j, run.KILL] else 0.0
    excess = _highest(shares[0], at_top, min(max(_TOP_SHARE, _TOP_RESULTS / support), 1.0))[1]
    spread = (terms.prior_spread + (support - 1) * excess) / support + error / 2
    outlasting, overtime = _outlasting(starts, now, longest_runtime(runs))
    unseen = _OUTLASTING_SHARE * outlasting / (outlasting + evidence)
    under_way = len(starts) / (len(starts) + tasks)
    unseen = max(unseen, terms.outliers / (_FIRST_TASKS + tasks) + terms.hidden * under_way)
    late_spread = terms.late_spread + _SPREAD_PER_LOG_TIME * overtime
    _to_survival(shares, at_top, support, spread, unseen, late_spread)

    factor, mean_cost = 1.0, calibration[0]["mean_work"]
    if not terms.is_time and mean_cost > 0:
        relative = cost * estimate * np.exp(beyond - rise) / mean_cost
        factor = min(_FIXED_RISK + (1 - _FIXED_RISK) * relative, _MAX_RISK_FACTOR)
    allowed = _FIRST_SHARE * factor * terms.risk_factor * risk_to_take(calibration, terms.gains)
    allowed = min(allowed, max(_MAX_RISK, terms.risk_factor * terms.gains.risk))
    # The tasks that have ended are the quick ones, and only the preset knows of the others.
    gap = max(np.log(preset) - top - rise, 0.0) if preset > 0 else 0.0
    pull = terms.pull * gap * under_way
    lowest = top + rise + margin + pull + _HEADROOM - _STEP * at_top
    request = np.exp(lowest + _STEP * _cheapest(shares, at_top + _BINS_ABOVE, allowed))

    running = now - starts[0] if outlasting and terms.is_time else 0.0
    request, floor = floors.with_floors(request, kill, running)
    rules = BEYOND * (beyond > 0) + OUTLASTED * (outlasting > 0) + UNDER_WAY * (pull > _STEP)
    rules += AFTER_KILL * (floor == floors.AFTER_KILL)
    # A margin for the unknown is no reason to exceed a preset that has always been enough.
    if request > preset and (terms.capped or np.exp(top + rise + _HEADROOM) <= preset):
        request, rules = preset, rules | AT_PRESET
    forecast[ESTIMATE], forecast[REQUEST] = min(estimate, request), request
    forecast[SUPPORT], forecast[BASIS] = support, NO_BASIS if few else OWN_BASIS
    return rules + FEW_RESULTS * few


@inner
def _histogram(runs: np.ndarray, table: np.ndarray, shares: np.ndarray) -> tuple[float, int, float]:
    """Shares of the tasks (row 0) and of their weight (row 1), with needs rounded up to a bin.

    Returns:
        The largest log need, its bin, and the effective number of results.
    """
    top, bottom, support = -math.inf, math.inf, 0.0
    for j in range(len(runs)):
        top = max(top, runs[j, run.VALUES + int(runs[j, run.GROUPS]) - 1] + table[SHIFT, j])
        bottom = min(bottom, runs[j, run.VALUES] + table[SHIFT, j])
        support += table[RELEVANCE, j]
    at_top = _bins(top - bottom, _MAX_BINS_BELOW)
    for i in range(at_top + _BINS_ABOVE):
        shares[0, i] = shares[1, i] = 0.0
    for j in range(len(runs)):
        share = table[RELEVANCE, j] / support
        for k in range(int(runs[j, run.GROUPS])):
            i = at_top - _bins(top - runs[j, run.VALUES + k] - table[SHIFT, j], at_top)
            shares[0, i] += share * runs[j, run.COUNTS + k] / runs[j, run.TASKS]
            shares[1, i] += share * runs[j, run.WEIGHTS + k] / runs[j, run.WEIGHT]
    return top, at_top, max(support, 1.0)


@inner
def _bins(distance: float, most: int) -> int:
    """Whole steps in a distance, from 0 to `most` whatever it is."""
    return int(min(distance / _STEP, most)) if distance > 0 else 0


@inner
def _highest(histogram: np.ndarray, at_top: int, share: float) -> tuple[int, float]:
    """The bin down to which the top holds `share`, and its mean distance above that bin."""
    i, above, distance = at_top, 0.0, 0.0
    while i > 0 and above + histogram[i] < 0.999 * share:
        above += histogram[i]
        distance += above * _STEP
        i -= 1
    return i, distance / share


@inner
def _outlasting(starts: np.ndarray, now: float, longest: float) -> tuple[float, float]:
    """How many tasks have run for longer than any that finished, and the log of how much longer.

    The quick tasks of a scatter finish first, and they are often the small ones.
    """
    count = elapsed = 0.0
    for start in starts:
        if not 0 < longest < now - start:
            break
        count, elapsed = count + 1, elapsed + now - start
    return count, min(np.log(elapsed / count / longest), 2.0) if count else 0.0


@inner
def _to_survival(
    shares: np.ndarray,
    at_top: int,
    support: float,
    spread: float,
    unseen: float,
    late_spread: float,
) -> None:
    """Turn each row of the histogram into the share that needs more than each bin."""
    surprise = _SURPRISES / (support + _SURPRISES)
    near_decay = np.exp(-_STEP / (_SMOOTHING * spread * support**-0.2))
    far_decay = np.exp(-_STEP / spread)
    wild_decay = np.exp(-_STEP / max(min(_WILD_SPREADS * spread, _MAX_WILD_SPREAD), spread))
    late_decay = np.exp(-_STEP / late_spread)
    for row in range(2):
        above, near, far, wild, late = 1.0, 0.0, 0.0, 0.0, unseen
        for i in range(at_top + _BINS_ABOVE):
            share = shares[row, i]
            above -= share
            # Cut off before they become subnormal numbers, which are slow.
            near = share + (near * near_decay if near > 1e-12 else 0.0)
            far = share + (far * far_decay if far > 1e-12 else 0.0)
            wild = share + (wild * wild_decay if wild > 1e-12 else 0.0)
            late *= late_decay if i > at_top else 1.0
            tails = (1 - _WILD_SHARE) * far + _WILD_SHARE * wild
            seen = max(above, 0.0) + (1 - surprise) * near / 2 + surprise * tails
            shares[row, i] = (1 - unseen) * seen + late


@inner
def _cheapest(survival: np.ndarray, n_bins: int, allowed: float) -> int:
    """The bin with the least expected allocation, among those that few enough tasks exceed."""
    best, least, request = n_bins - 1, math.inf, 1.0
    for i in range(n_bins):
        if request > least:
            break
        if survival[0, i] <= allowed:
            cost, factor = 1.0, 2.0
            for k in range(i, min(i + 5 * _BINS_PER_DOUBLING, n_bins), _BINS_PER_DOUBLING):
                cost, factor = cost + factor * survival[1, k], 2 * factor
            if cost * request < least:
                best, least = i, cost * request
        request *= np.exp(_STEP)
    return best
