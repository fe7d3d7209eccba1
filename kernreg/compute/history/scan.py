"""Forecasts from a job history: for new jobs, and with calibration for recorded ones."""

from typing import Any

import numpy as np

from kernreg.compute.history.curves import cheapest, expected_above, fill_curve
from kernreg.compute.history.estimates import estimate
from kernreg.compute.history.layout import (
    CURVE,
    JOB,
    LIMIT_ROW,
    NEIGHBOURS,
    UNKNOWN,
    Record,
    Rules,
    Settings,
    Tail,
    Weights,
)
from kernreg.compute.history.links import describe, look_up
from kernreg.compute.history.neighbours import gather_finished, gather_running, latest_kill, weigh
from kernreg.compute.history.prices import move_prices, set_prices, tally
from kernreg.compute.history.rough_math import F, rough_exp2, rough_log2
from kernreg.compute.jit import compiled
from kernreg.compute.requests.calibration import AFTER_A_KILL, TYPICAL, count_verdict
from kernreg.compute.requests.codes import (
    BASIS,
    ESTIMATE,
    FAILED,
    FORECAST_COLUMNS,
    KILLED,
    NO_BASIS,
    OWN_BASIS,
    PLAN,
    PRICE,
    REQUEST,
    SIMILAR_BASIS,
    SUPPORT,
)

_AFTER_A_KILL = F(np.log2(AFTER_A_KILL))
_ERROR_PRICE = F(100)  # of the absolute error in mean values, against the relative error


@compiled(fastmath=True, inline=True)
def after_kills(query: Record, jobs: np.ndarray, asked: np.float32, running: np.float32) -> Any:
    """`asked`, raised above a like job that was killed or has been `running` for longer."""
    asked = running + _AFTER_A_KILL if running > asked else asked
    return max(asked, latest_kill(query, jobs) + _AFTER_A_KILL)


@compiled(fastmath=True, inline=True)
def request(
    query: Record, jobs: np.ndarray, curve: Record, rules: Rules, calibration: np.ndarray
) -> Any:
    """The logarithm of the request that a curve calls for, before any cap."""
    set_prices(query, jobs, rules, calibration, curve)
    curve["cheapest"] = cheapest(curve)
    return after_kills(query, jobs, curve["point"][curve["cheapest"]], curve["running"])


@compiled(fastmath=True, inline=True)
def keep_own_limit(own_limit: float, out: np.ndarray) -> None:
    """The forecast for a job with no result to go by."""
    out[ESTIMATE] = out[REQUEST] = out[PLAN] = own_limit
    out[SUPPORT], out[BASIS], out[PRICE] = 0, NO_BASIS, 0


@compiled(fastmath=True)
def complete(
    query: Record,
    near: Record,
    weights: Weights,
    capped: bool,
    typical: np.float32,
    asked: np.float32,
    own_limit: float,
    out: np.ndarray,
) -> None:
    """Write into `out` the request `asked` and the estimate. `typical` is the site's mean value."""
    limit = query["limit"]
    wait = F(max(query["submit"] - near["origin"], 0.0))
    weigh(query, near, weights, wait=wait, capped=capped, min_cpu_shift=F(-100))
    error_price = _ERROR_PRICE * rough_exp2(-typical)
    guess, out[SUPPORT], plan = estimate(near, limit if capped else F(np.inf), error_price)
    out[REQUEST] = own_limit if asked == limit else np.exp2(np.float64(asked))
    out[REQUEST] = min(out[REQUEST], own_limit) if capped else out[REQUEST]
    out[ESTIMATE] = min(np.exp2(np.float64(guess)), out[REQUEST])
    out[PLAN] = min(plan / 2, out[REQUEST])  # a limit that is raised costs little if too short
    out[BASIS] = OWN_BASIS if near["own"] else SIMILAR_BASIS


@compiled(fastmath=True)
def _predict_curve(
    query: Record, now: float, jobs: np.ndarray, near: Record, settings: Settings, curve: Record
) -> bool:
    """Fill `near` and `curve`, unless no result is known. Jobs count as running until `now`."""
    gather_finished(query, jobs, near)
    if near["results"] > 0:
        curve["running"] = gather_running(query, jobs, near, now)
        fill_curve(query, near, settings, curve)
    return bool(near["results"] > 0)


@compiled(fastmath=True)
def _forecast(
    query: Record,
    own_limit: float,
    now: float,
    jobs: np.ndarray,
    near: Record,
    curve: Record,
    settings: Settings,
    calibration: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write one job's FORECAST_COLUMNS into `out`."""
    if not _predict_curve(query, now, jobs, near, settings, curve):
        keep_own_limit(own_limit, out)
        return
    asked = request(query, jobs, curve, settings.rules, calibration)
    capped = settings.rules.cap > 0 and query["limit"] != UNKNOWN
    typical = rough_log2(F(calibration[TYPICAL])) if calibration[TYPICAL] > 0 else curve["usual"]
    complete(query, near, settings.estimate, capped, typical, asked, own_limit, out)
    out[PRICE] = curve["price"]


@compiled(fastmath=True, inline=True)
def _named(plain: Any) -> Settings:
    """The inverse of `Settings.plain`."""
    weights, tails = (Weights(*plain[0]), Weights(*plain[1])), (Tail(*plain[2]), Tail(*plain[3]))
    return Settings(weights[0], weights[1], tails[0], tails[1], Rules(*plain[4]))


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
    """Forecasts of shape (m, FORECAST_COLUMNS) for the m columns of `submissions`.

    `keys`, `heads` and `submitted` are those of `link`.
    """
    settings, out = _named(plain_settings), np.empty((submissions.shape[1], FORECAST_COLUMNS))
    queries, near, curve = np.zeros(1, JOB), np.zeros(1, NEIGHBOURS), np.zeros(1, CURVE)
    for k in range(len(out)):
        describe(queries[0], submissions, k)
        look_up(queries[0], now, jobs, keys, heads, submitted)
        limit = submissions[LIMIT_ROW, k]
        _forecast(queries[0], limit, now, jobs, near[0], curve[0], settings, calibration, out[k])
    return out


@compiled(fastmath=True)
def trace_new(
    submissions: np.ndarray,
    now: float,
    jobs: np.ndarray,
    keys: np.ndarray,
    heads: np.ndarray,
    submitted: np.ndarray,
    plain_settings: Any,
    calibration: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, Any]:
    """For one job: its JOB, its NEIGHBOURS as the request weighs them, its CURVE, and `request`.

    Returning the JOB keeps it allocated while its record is in use.
    """
    settings, asked = _named(plain_settings), UNKNOWN
    queries, near, curve = np.zeros(1, JOB), np.zeros(1, NEIGHBOURS), np.zeros(1, CURVE)
    describe(queries[0], submissions, np.int64(0))  # type: ignore[arg-type]
    look_up(queries[0], now, jobs, keys, heads, submitted)
    if _predict_curve(queries[0], now, jobs, near[0], settings, curve[0]):
        asked = request(queries[0], jobs, curve[0], settings.rules, calibration)
    return queries, near, curve, asked


@compiled(fastmath=True)
def scan(
    jobs: np.ndarray,
    limits: np.ndarray,
    values: np.ndarray,
    submitted: np.ndarray,
    ended: np.ndarray,
    plain_settings: Any,
    calibration: np.ndarray,
    requests: np.ndarray,
) -> np.ndarray:
    """Forecast the `submitted` jobs as of their submission, and calibrate on the `ended` ones.

    Both are positions in `jobs`, in time order. `requests` holds each job's request until it ends.
    With no `ended` jobs the calibration stays as it is.
    """
    settings, out = _named(plain_settings), np.empty((len(submitted), FORECAST_COLUMNS))
    scratch, curves, rules = np.zeros(1, NEIGHBOURS), np.zeros(1, CURVE), settings.rules
    n_ended = 0
    for k in range(len(submitted) + 1):
        # A record does not keep its array alive, so Numba would free one that the loop never named.
        near, curve = scratch[0], curves[0]
        now = jobs[submitted[k]]["submit"] if k < len(submitted) else 1e300
        while n_ended < len(ended) and jobs[ended[n_ended]]["end"] <= now:
            j, n_ended = ended[n_ended], n_ended + 1
            job, asked, ceiling = jobs[j], requests[j], limits[j] if rules.cap > 0 else np.nan
            exceeded = count_verdict(calibration, asked, values[j], job["outcome"], ceiling)
            job["exceeded"] = values[j] > asked > 0
            tally(jobs, j, exceeded)
            need = ceiling if ceiling < values[j] else values[j]
            # A job that stopped early might have needed more, so it earns no lower price.
            early = job["outcome"] == KILLED and asked != ceiling
            early |= job["outcome"] == FAILED and need < asked / 2
            if not (asked > 0 and need > 0) or (early and not exceeded):
                continue
            # One that we stopped shows only a bound on the work that was lost.
            cut_short = job["outcome"] == KILLED and need < limits[j] and rules.work_risk < 1
            if cut_short and _predict_curve(job, job["submit"], jobs, near, settings, curve):
                need = expected_above(curve, need)
            move_prices(calibration, job, need, exceeded, rules)
        if k < len(submitted):
            j = submitted[k]
            _forecast(jobs[j], limits[j], now, jobs, near, curve, settings, calibration, out[k])
            # A job's own limit, returned for want of any history, is not ours to be judged on.
            requests[j] = 0 if out[k, BASIS] == NO_BASIS else out[k, REQUEST]
    return out
