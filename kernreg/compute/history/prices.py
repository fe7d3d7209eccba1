"""What a kill costs. The prices follow the site's calibration, and each user's own kills."""

import numpy as np

from kernreg.compute.history.layout import NO_JOB, SAME_USER, UNKNOWN, Integer, Record, Rules
from kernreg.compute.history.rough_math import F, rough_exp2, rough_log2
from kernreg.compute.jit import compiled
from kernreg.compute.requests.calibrator import Gains, caution, exceeds
from kernreg.compute.requests.codes import KILLED, MEASURED

# Before any calibration, a kill costs this / risk typical jobs, and this / work_risk of its work.
FIRST_PRICE, FIRST_WORK_PRICE = 0.4, 0.2
_MIN_LEVEL, _MIN_WORK_LEVEL, _MAX_LEVEL = -11.0, -5.0, 6.3
_STEP, _DEBT = 2.0, 0.3
_UNGUARDED = F(6)  # a job with no limit to fall back on may take this much less risk
# Half-lives: of a job's part in its user's burst, and in their share of kills.
_BURST_SECONDS, _USER_SECONDS = 3 * 3600.0, 60 * 86400.0


@compiled(fastmath=True, inline=True)
def gains_for(job: Record, rules: Rules) -> Gains:
    """Under a cap the rerun keeps requests safe, and a lower level would only delay its rise."""
    capped = rules.cap > 0 and job["limit"] != UNKNOWN
    lowest = rules.min_level - np.log2(FIRST_PRICE / rules.risk) if capped else _MIN_LEVEL
    return Gains(rules.risk, rules.work_risk, _STEP, _DEBT, lowest, _MIN_WORK_LEVEL, _MAX_LEVEL)


@compiled(fastmath=True, inline=True)
def most_possible(request: float, limit: float, capped: bool) -> float:
    """The job's own limit, or NaN. No price prevents a kill at a limit that we left as it was."""
    return limit if capped or request == limit else np.nan


@compiled(fastmath=True, inline=True)
def tally(jobs: np.ndarray, j: Integer, exceeded: bool) -> None:
    """Carry the sums of job j's user on to it, if it is a result."""
    job = jobs[j]
    job["burst"] = 1
    if job["outcome"] not in (MEASURED, KILLED):
        return
    job["user_jobs"], job["user_kills"], job["user_bursts"] = 1, exceeded, 1
    if job["previous"][SAME_USER] != NO_JOB:
        last = jobs[job["previous"][SAME_USER]]
        apart = abs(job["submit"] - last["submit"])
        job["burst"] += last["burst"] * rough_exp2(F(-apart / _BURST_SECONDS))
        kept = rough_exp2(F(-abs(job["end"] - last["end"]) / _USER_SECONDS))
        job["user_jobs"] += kept * last["user_jobs"]
        job["user_kills"] += kept * last["user_kills"]
        job["user_bursts"] = job["burst"] + kept * last["user_bursts"]


@compiled(fastmath=True)
def tally_from(
    first: int,
    jobs: np.ndarray,
    limits: np.ndarray,
    values: np.ndarray,
    requests: np.ndarray,
    capped: bool,
) -> None:
    """`tally` the jobs from position `first` on, by their `requests`."""
    for j in range(first, len(jobs)):
        ceiling = most_possible(requests[j], limits[j], capped)
        exceeded = exceeds(requests[j], values[j], jobs[j]["outcome"], ceiling)
        tally(jobs, j, requests[j] > 0 and exceeded)


@compiled(fastmath=True, inline=True)
def set_prices(
    query: Record, jobs: np.ndarray, rules: Rules, calibration: np.ndarray, curve: Record
) -> None:
    """Note in `curve` what a kill of this job costs, and how likely one may be."""
    count = kills = bursts = F(0)
    if query["newest"][SAME_USER] != NO_JOB:
        last = jobs[query["newest"][SAME_USER]]
        count, kills, bursts = last["user_jobs"], last["user_kills"], last["user_bursts"]
    curve["excess"] = max(kills / (count * F(rules.risk) + F(1)) - F(1), F(0))
    in_debt = rough_exp2(F(rules.user_debt) * curve["excess"])
    # The share of the user's jobs that one bad burst would kill; it is large for a new user.
    exposure = (bursts / (count + F(1)) + F(2)) / (count + F(1))
    risk, work_risk = rules.risk * rules.risk_factor, rules.work_risk * rules.risk_factor
    max_risk = F(rules.max_risk * risk) / (_UNGUARDED if curve["unguarded"] else F(1))
    curve["max_risk"] = min(max_risk, F(0.5)) / in_debt

    state, counts_work = calibration[0], rules.work_risk < 1
    usual = typical = curve["usual"]
    if state["steps"] and counts_work:  # so a wide job bears less
        typical = rough_log2(F(state["mean_work"])) - max(query["cpus"], F(0))
    elif state["steps"]:
        typical = rough_log2(F(state["mean_need"]))
    scale = typical + F(rules.own_scale) * (usual - typical)
    capped = rules.cap > 0 and query["limit"] != UNKNOWN  # which bounds a small job's request
    scale = scale if capped else min(scale, usual + F(rules.max_scale))
    by_jobs, by_work = caution(calibration, gains_for(query, rules))
    curve["price"] = F(FIRST_PRICE / risk) * rough_exp2(F(by_jobs) + scale)
    curve["price"] *= in_debt * (F(1) + F(rules.user_burst) * exposure)
    if capped:
        curve["price"] += rough_exp2(query["limit"])  # the rerun
    curve["work_price"] = counts_work * FIRST_WORK_PRICE / work_risk * rough_exp2(F(by_work))
