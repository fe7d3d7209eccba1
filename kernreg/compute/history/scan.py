"""Forecasts from a job history: for new jobs, and with calibration for recorded ones."""

from typing import Any

import numpy as np

from kernreg.compute.history.answers import estimate, request, result_moments
from kernreg.compute.history.layout import (
    JOB,
    LIMIT_ROW,
    NEIGHBOURS,
    UNKNOWN,
    Record,
    Settings,
    Weights,
)
from kernreg.compute.history.links import describe, look_up
from kernreg.compute.history.neighbours import (
    gather_finished,
    gather_running,
    latest_kill,
    unfamiliarity,
    weigh,
)
from kernreg.compute.history.rough_math import F, rough_exp2, rough_log2
from kernreg.compute.jit import compiled
from kernreg.compute.requests.calibration import (
    AFTER_A_KILL,
    LEVEL,
    TYPICAL,
    kill_rate_factor,
    update_level,
)
from kernreg.compute.requests.codes import (
    BASIS,
    ESTIMATE,
    FORECAST_COLUMNS,
    NO_BASIS,
    OWN_BASIS,
    PLAN,
    PRICE,
    REQUEST,
    SIMILAR_BASIS,
    SUPPORT,
)

_AFTER_A_KILL = F(np.log2(AFTER_A_KILL))
# Below this the rerun is all of the price, and a lower level would only delay the next rise.
_MIN_CAPPED_LEVEL = -1.0


@compiled(fastmath=True)
def _forecast(
    query: Record,
    own_limit: float,
    now: float,
    jobs: np.ndarray,
    near: Record,
    settings: Settings,
    calibration: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write one job's FORECAST_COLUMNS into `out`. Jobs count as running until `now`."""
    gather_finished(query, jobs, near)
    if near["results"] == 0:
        out[ESTIMATE] = out[REQUEST] = out[PLAN] = own_limit
        out[SUPPORT], out[BASIS], out[PRICE] = 0, NO_BASIS, 0
        return
    still_running = gather_running(query, jobs, near, now)
    limit = query["limit"]
    capped = settings.cap > 0 and limit != UNKNOWN
    ceiling = limit if capped else F(np.inf)
    wait = F(max(query["submit"] - near["origin"], 0.0))

    # The request's weights take no note of the time, which a run of crashes would move on.
    # Nor do fewer processors lower it: threads share their memory, and take longer.
    weigh(query, near, settings.request, wait=F(0), capped=capped, min_cpu_shift=F(0))
    results = result_moments(near, ceiling)
    usual = results[0]
    typical = rough_log2(F(calibration[TYPICAL])) if calibration[TYPICAL] > 0 else usual
    scale = min(typical + F(settings.own_scale) * (usual - typical), usual + F(settings.max_scale))
    price = rough_exp2(F(calibration[LEVEL]) + scale)
    price += F(settings.rerun * own_limit) if capped else F(0)
    staleness_factor = rough_exp2(F(settings.staleness) * rough_log2(F(1) + wait / F(3600)))
    asked = request(
        near,
        limit=limit,
        results=results,
        price=price,
        staleness_factor=staleness_factor,
        tail_factor=F(kill_rate_factor(calibration, settings.risk)),
        unfamiliar=unfamiliarity(query, near),
        settings=settings,
    )
    asked = max(asked, still_running + _AFTER_A_KILL) if still_running > asked else asked
    asked = min(max(asked, latest_kill(query, jobs) + _AFTER_A_KILL), ceiling)

    weigh(query, near, settings.estimate, wait=wait, capped=capped, min_cpu_shift=F(-100))
    error_price = F(settings.absolute_error) * rough_exp2(-typical)
    guess, out[SUPPORT], plan = estimate(near, ceiling, error_price)
    out[REQUEST] = own_limit if asked == limit else np.exp2(np.float64(asked))
    out[REQUEST] = min(out[REQUEST], own_limit) if capped else out[REQUEST]
    out[ESTIMATE] = min(np.exp2(np.float64(guess)), out[REQUEST])
    out[PLAN] = min(plan, out[REQUEST])
    out[BASIS], out[PRICE] = OWN_BASIS if near["own"] else SIMILAR_BASIS, price


@compiled(fastmath=True)
def forecast_new(
    submissions: np.ndarray,
    now: float,
    jobs: np.ndarray,
    keys: np.ndarray,
    heads: np.ndarray,
    submitted: np.ndarray,
    plain_settings: tuple[Any, Any, Any],
    calibration: np.ndarray,
) -> np.ndarray:
    """Forecasts of shape (m, FORECAST_COLUMNS) for the m columns of `submissions`.

    `keys`, `heads` and `submitted` are those of `link`. The settings come as plain tuples, as Numba
    takes longer to type named ones than to forecast.
    """
    for_estimate, for_request, rules = plain_settings
    weights = (Weights(*for_estimate), Weights(*for_request))
    settings = Settings(*(weights + rules))
    out = np.empty((submissions.shape[1], FORECAST_COLUMNS))
    queries, scratch = np.zeros(1, JOB), np.zeros(1, NEIGHBOURS)
    for k in range(len(out)):
        describe(queries[0], submissions, k)
        look_up(queries[0], now, jobs, keys, heads, submitted)
        limit = submissions[LIMIT_ROW, k]
        _forecast(queries[0], limit, now, jobs, scratch[0], settings, calibration, out[k])
    return out


@compiled(fastmath=True)
def scan(
    jobs: np.ndarray,
    limits: np.ndarray,
    values: np.ndarray,
    submitted: np.ndarray,
    ended: np.ndarray,
    settings: Settings,
    calibration: np.ndarray,
    requests: np.ndarray,
) -> np.ndarray:
    """Forecast the `submitted` jobs as of their submission, and calibrate on the `ended` ones.

    Both are positions in `jobs`, in time order. `requests` holds each job's request until it ends.
    With no `ended` jobs the calibration stays as it is.
    """
    out, scratch = np.empty((len(submitted), FORECAST_COLUMNS)), np.zeros(1, NEIGHBOURS)
    n_ended = 0
    for k in range(len(submitted) + 1):
        now = jobs[submitted[k]]["submit"] if k < len(submitted) else 1e300
        while n_ended < len(ended) and jobs[ended[n_ended]]["end"] <= now:
            j = ended[n_ended]
            ceiling = limits[j] if settings.cap > 0 else np.nan
            update_level(
                calibration, requests[j], values[j], jobs[j]["outcome"], ceiling, settings.risk
            )
            jobs[j]["exceeded"] = values[j] > requests[j] > 0
            if ceiling > 0:
                calibration[LEVEL] = max(calibration[LEVEL], _MIN_CAPPED_LEVEL)
            n_ended += 1
        if k < len(submitted):
            j = submitted[k]
            _forecast(jobs[j], limits[j], now, jobs, scratch[0], settings, calibration, out[k])
            # A job's own limit, returned for want of any history, is not ours to be judged on.
            requests[j] = 0 if out[k, BASIS] == NO_BASIS else out[k, REQUEST]
    return out
