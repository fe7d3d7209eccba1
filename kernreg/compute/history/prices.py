"""The prices of a kill, which follow the verdicts so that the risks hold for a site and its users.

A level, the logarithm of a price, rises with every kill and sinks with every safe request. With a
step s, kills exceed their aim by (the level's total rise) / s, so they meet it whatever the jobs
do, while the level stays within its bounds (adaptive conformal inference). One level counts jobs
and another core-hours.
"""

import numpy as np

from kernreg.compute.history.layout import NO_JOB, SAME_USER, UNKNOWN, Integer, Record, Rules
from kernreg.compute.history.rough_math import F, rough_exp2, rough_log2
from kernreg.compute.jit import compiled
from kernreg.compute.requests.calibration import (
    CALIBRATION_SIZE,
    CHECKED,
    EXCEEDED,
    LEVEL,
    STEPS,
    TYPICAL,
    exceeds,
)
from kernreg.compute.requests.codes import KILLED, MEASURED

# These entries follow those that every method has. Work is in core-seconds: TYPICAL_WORK is a
# running mean of a job's, and SQUARED_WORK of that times its burst's.
# EVIDENCE is a running mean of 1 / burst.
STATE_SIZE = CALIBRATION_SIZE + 5
WORK_LEVEL, TYPICAL_WORK, SQUARED_WORK, WORK_DEBT, EVIDENCE = range(CALIBRATION_SIZE, STATE_SIZE)

_AIM = 0.85  # of the risk, as verdicts come late and kills come in bursts
# After 10 excess kills, the target kill rate falls to 10% of `risk`, and the price is 8-fold.
_MAX_DEBT, _MIN_AIM, _DEBT_STEP = 10.0, 0.1, 0.3
_FIRST_STEP, _MIN_STEP = 2.0, 0.015
# Kills that a still higher price leaves are surprises, for which steady jobs should not pay.
_MIN_LEVEL, _MAX_LEVEL = -8.0, 5.0  # the latter above log2(1 / risk)
_MIN_WORK_LEVEL, _MAX_WORK_DEBT = -3.0, 40.0
_UNGUARDED = F(6)  # a job with no limit to fall back on may take this much less risk
_MIN_UNITS, _FIRST_JOBS = 20.0, 100.0
_TYPICAL_JOBS = 20_000.0
# Half-lives: of a job's part in its user's burst, and in their share of kills.
_BURST_SECONDS, _USER_SECONDS = 3 * 3600.0, 60 * 86400.0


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
        ceiling = limits[j] if capped else np.nan
        exceeded = exceeds(requests[j], values[j], jobs[j]["outcome"], ceiling)
        tally(jobs, j, requests[j] > 0 and exceeded)


@compiled(fastmath=True, inline=True)
def _debt(state: np.ndarray, rules: Rules) -> float:
    """The kills beyond the aim so far, in which every job of a burst counts."""
    return float(min(max(state[EXCEEDED] - _AIM * rules.risk * state[CHECKED], 0.0), _MAX_DEBT))


@compiled(fastmath=True, inline=True)
def set_prices(
    query: Record, jobs: np.ndarray, rules: Rules, state: np.ndarray, curve: Record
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
    max_risk = F(rules.max_risk * rules.risk) / (_UNGUARDED if curve["unguarded"] else F(1))
    curve["max_risk"] = min(max_risk, F(0.5)) / in_debt

    usual = typical = curve["usual"]
    if state[TYPICAL] > 0 and rules.work_risk < 1:  # core-hours count, so a wide job bears less
        typical = rough_log2(F(state[TYPICAL_WORK])) - max(query["cpus"], F(0))
    elif state[TYPICAL] > 0:
        typical = rough_log2(F(state[TYPICAL]))
    scale = min(typical + F(rules.own_scale) * (usual - typical), usual + F(rules.max_scale))
    curve["price"] = rough_exp2(F(state[LEVEL] + _DEBT_STEP * _debt(state, rules)) + scale)
    curve["price"] *= in_debt * (F(1) + F(rules.user_burst) * exposure)
    if rules.cap > 0 and query["limit"] != UNKNOWN:
        curve["price"] += rough_exp2(query["limit"])  # the rerun
    level = state[WORK_LEVEL] + rules.work_debt * state[WORK_DEBT]
    curve["work_price"] = rough_exp2(F(level)) if rules.work_risk < 1 else 0


@compiled(fastmath=True, inline=True)
def move_prices(state: np.ndarray, job: Record, need: float, exceeded: bool, rules: Rules) -> None:
    """Move the levels by the verdict on one job, which needed `need` in plain units."""
    risk, work = rules.risk, need * rough_exp2(max(job["cpus"], F(0)))
    state[STEPS] += 1
    rate = 1 / min(state[STEPS], _TYPICAL_JOBS)
    state[TYPICAL] += rate * (need - state[TYPICAL])
    state[TYPICAL_WORK] += rate * (work - state[TYPICAL_WORK])
    state[SQUARED_WORK] += rate * (work * work * job["burst"] - state[SQUARED_WORK])
    # The k-th job of a burst tells little that the first did not.
    evidence = 1 / job["burst"]
    state[EVIDENCE] += rate * (evidence - state[EVIDENCE])

    step = max(_MIN_STEP, _FIRST_STEP / np.sqrt(state[STEPS] + 8)) * np.sqrt(0.05 / risk)
    aim = risk * max(_AIM - _debt(state, rules) / _MAX_DEBT, _MIN_AIM)
    # Where bursts are the rule, only those beyond it count less, or the level would never move.
    level = state[LEVEL] + min(evidence / state[EVIDENCE], 1.0) * step * (exceeded - aim)
    capped = rules.cap > 0 and job["limit"] != UNKNOWN
    lowest = rules.min_level if capped else _MIN_LEVEL
    state[LEVEL] = min(max(level, lowest), _MAX_LEVEL - np.log2(risk))
    if rules.work_risk < 1:
        # The unit is the burst that a random core-hour lies in, but a short log cannot wait for
        # many of those: there it is a part of all the work that might have been killed so far.
        allowed = rules.work_risk * state[TYPICAL_WORK] * (state[STEPS] + _FIRST_JOBS)
        unit = min(state[SQUARED_WORK] / state[TYPICAL_WORK], allowed / _MIN_UNITS)
        excess = work / unit * (exceeded - rules.work_aim * rules.work_risk)
        state[WORK_DEBT] = min(max(state[WORK_DEBT] + excess, -rules.max_credit), _MAX_WORK_DEBT)
        level = state[WORK_LEVEL] + evidence * rules.work_step * excess
        state[WORK_LEVEL] = min(max(level, _MIN_WORK_LEVEL), _MAX_LEVEL - np.log2(rules.work_risk))
