"""Forecasts from a job history: for new jobs, and with calibration for recorded ones."""

from typing import Any, NamedTuple

import numpy as np

from kernreg.compute.history.curves import cheapest, expected_above, fill_curve
from kernreg.compute.history.estimates import estimate
from kernreg.compute.history.layout import (
    CURVE,
    FEATURE_ROWS,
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
from kernreg.compute.history.neighbours import (
    compare_features,
    gather,
    last_kill,
    like_jobs,
    weigh,
)
from kernreg.compute.history.prices import gains_for, most_possible, set_prices, tally
from kernreg.compute.history.rough_math import F, rough_exp2, rough_log2
from kernreg.compute.jit import compiled
from kernreg.compute.requests import codes
from kernreg.compute.requests.calibrator import calibrate, exceeds
from kernreg.compute.requests.codes import BASIS, ESTIMATE, NO_BASIS, PLAN, REQUEST, SUPPORT
from kernreg.compute.requests.floors import with_floors

_ERROR_PRICE = F(100)  # of the absolute error in mean values, against the relative error


class Model(NamedTuple):
    """All that a forecast reads. Python passes it as a plain tuple, with `Settings.plain`."""

    jobs: np.ndarray
    features: np.ndarray  # (jobs, features); a label is its code, and NaN is unknown
    nominal: np.ndarray  # which features are labels
    calibration: np.ndarray
    settings: Settings


@compiled(fastmath=True, inline=True)
def _named(plain: Any) -> Model:
    estimate, request, near, far, rules = plain[4]
    settings = Settings(
        Weights(*estimate), Weights(*request), Tail(*near), Tail(*far), Rules(*rules)
    )
    return Model(plain[0], plain[1], plain[2], plain[3], settings)


@compiled(fastmath=True)
def _predict_curve(
    query: Record, features: np.ndarray, now: float, m: Model, near: Record, curve: Record
) -> bool:
    """Fill `near` and `curve`, unless no result is known. Jobs count as running until `now`."""
    gather(query, now, m.jobs, near)
    if near["results"] > 0:
        curve["latest"], curve["running"] = like_jobs(query, m.jobs, near, now)
        compare_features(features, m.features, m.nominal, near)
        fill_curve(query, near, m.settings, curve)
    return bool(near["results"] > 0)


@compiled(fastmath=True, inline=True)
def request(
    query: Record,
    own_limit: float,
    jobs: np.ndarray,
    curve: Record,
    rules: Rules,
    calibration: np.ndarray,
) -> tuple[float, int]:
    """The request that a curve calls for before any cap, in plain units, and what `with_floors`
    says of it."""
    set_prices(query, jobs, rules, calibration, curve)
    curve["cheapest"] = cheapest(curve)
    point = curve["point"][curve["cheapest"]]
    asked = own_limit if point == query["limit"] else np.exp2(np.float64(point))
    return with_floors(asked, last_kill(curve["latest"], jobs), float(curve["running"]))


@compiled(fastmath=True)
def _forecast(
    query: Record,
    features: np.ndarray,
    own_limit: float,
    now: float,
    m: Model,
    near: Record,
    curve: Record,
    out: np.ndarray,
) -> None:
    """Write one job's FORECAST_COLUMNS into `out`."""
    if not _predict_curve(query, features, now, m, near, curve):
        out[ESTIMATE] = out[REQUEST] = out[PLAN] = own_limit
        out[SUPPORT], out[BASIS] = 0, NO_BASIS
        return
    asked = request(query, own_limit, m.jobs, curve, m.settings.rules, m.calibration)[0]
    capped = m.settings.rules.cap > 0 and query["limit"] != UNKNOWN
    out[REQUEST] = min(asked, own_limit) if capped else asked

    weigh(query, near, m.settings.estimate, np.False_)
    mean_need = m.calibration[0]["mean_need"]
    typical = rough_log2(F(mean_need)) if mean_need > 0 else curve["usual"]
    ceiling = query["limit"] if capped else F(np.inf)
    guess, out[SUPPORT], plan = estimate(near, ceiling, _ERROR_PRICE * rough_exp2(-typical))
    out[ESTIMATE] = min(np.exp2(np.float64(guess)), out[REQUEST])
    out[PLAN] = min(plan / 2, out[REQUEST])  # a limit that is raised costs little if too short
    out[BASIS] = codes.OWN_BASIS if near["own"] else codes.SIMILAR_BASIS


@compiled(fastmath=True)
def forecast_new(
    submissions: np.ndarray, now: float, keys: np.ndarray, heads: np.ndarray, plain: Any
) -> np.ndarray:
    """Forecasts of shape (n, FORECAST_COLUMNS) for the n columns of `submissions`."""
    m, out = _named(plain), np.empty((submissions.shape[1], codes.FORECAST_COLUMNS))
    queries, near, curve = np.zeros(1, JOB), np.zeros(1, NEIGHBOURS), np.zeros(1, CURVE)
    features = np.empty(len(m.nominal))
    for k in range(len(out)):
        describe(queries[0], submissions, k)
        look_up(queries[0], now, m.jobs, keys, heads)
        for f in range(len(features)):
            features[f] = submissions[FEATURE_ROWS + f, k]
        limit = submissions[LIMIT_ROW, k]
        _forecast(queries[0], features, limit, now, m, near[0], curve[0], out[k])
    return out


@compiled(fastmath=True)
def trace_new(
    submissions: np.ndarray, now: float, keys: np.ndarray, heads: np.ndarray, plain: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray, tuple[float, int]]:
    """For one job: its JOB, its NEIGHBOURS as the request weighs them, its CURVE, and `request`.

    Returning the JOB keeps it allocated while its record is in use.
    """
    m, asked, limit = _named(plain), (np.nan, 0), submissions[LIMIT_ROW, 0]
    queries, near, curve = np.zeros(1, JOB), np.zeros(1, NEIGHBOURS), np.zeros(1, CURVE)
    describe(queries[0], submissions, np.int64(0))  # type: ignore[arg-type]
    look_up(queries[0], now, m.jobs, keys, heads)
    if _predict_curve(queries[0], submissions[FEATURE_ROWS:, 0].copy(), now, m, near[0], curve[0]):
        asked = request(queries[0], limit, m.jobs, curve[0], m.settings.rules, m.calibration)
    return queries, near, curve, asked


@compiled(fastmath=True)
def scan(
    events: np.ndarray, limits: np.ndarray, values: np.ndarray, requests: np.ndarray, plain: Any
) -> np.ndarray:
    """Forecast recorded jobs at their submission, and calibrate at their end; see `event_order`.

    Returns a row for each submission. `requests` holds each job's request until it ends.
    """
    m, out, n_out = _named(plain), np.empty((len(events), codes.FORECAST_COLUMNS)), 0
    scratch, curves, rules = np.zeros(1, NEIGHBOURS), np.zeros(1, CURVE), m.settings.rules
    for event in events:
        # A record does not keep its array alive, so Numba would free one that the loop never named.
        near, curve, j = scratch[0], curves[0], event if event >= 0 else ~event
        job, features = m.jobs[j], m.features[j]
        if event >= 0:
            _forecast(job, features, limits[j], job["submit"], m, near, curve, out[n_out])
            # A job's own limit, returned for want of any history, is not ours to be judged on.
            requests[j] = 0 if out[n_out, BASIS] == NO_BASIS else out[n_out, REQUEST]
            n_out += 1
            continue
        asked, value, outcome = requests[j], values[j], job["outcome"]
        ceiling = most_possible(asked, limits[j], rules.cap > 0)
        exceeded = asked > 0 and exceeds(asked, value, outcome, ceiling)
        job["exceeded"] = value > asked > 0
        tally(m.jobs, j, exceeded)
        # The work that was lost is censored where we stopped the job.
        stopped = exceeded and outcome == codes.KILLED and value < limits[j] and rules.work_risk < 1
        if stopped and _predict_curve(job, features, job["submit"], m, near, curve):
            value = max(expected_above(curve, value), value)
        gains, cpus = gains_for(job, rules), float(rough_exp2(max(job["cpus"], F(0))))
        calibrate(m.calibration, gains, asked, value, outcome, ceiling, cpus, float(job["burst"]))
    return out[:n_out]
