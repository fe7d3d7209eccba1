"""How cautious requests must be for the risks to hold, learnt from the jobs that have ended.

A level rises with every request that was exceeded, and sinks with every safe one. With a step s,
kills exceed their aim by (the level's total rise) / s, so they meet it whatever the jobs do, while
the level stays within its bounds (adaptive conformal inference). A debt is the kills beyond the
aim so far, and adds caution until it is repaid. One level and debt count jobs, the others work.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from kernreg.compute.jit import inlined
from kernreg.compute.requests.codes import FAILED, KILLED, NO_EVIDENCE

# A calibration is an array with one such record. Levels are in doublings, and begin at 0.
CALIBRATION = np.dtype(
    [
        (name, np.float64)
        for name in (
            *("job_level", "work_level", "job_debt", "work_debt"),
            "checked",  # jobs that ended after a request of ours
            "exceeded",  # those that needed more
            "steps",  # jobs that have entered these running means:
            "mean_need",
            "mean_work",
            "mean_squared_work",  # of a job's work times its burst's
            "mean_evidence",  # of 1 / burst
        )
    ]
)

AIM = 0.85  # of a risk, as results come late and kills come in bursts
_MAX_JOB_DEBT, _MIN_AIM = 10.0, 0.1  # after so many excess kills, the aim is this share of the risk
_MAX_WORK_DEBT, _MAX_WORK_CREDIT = 40.0, 7.0  # in large jobs
_LATE_STEP, _WORK_STEP = 0.0075, 0.015  # as shares of `Gains.step`
_MIN_UNITS, _FIRST_JOBS = 20.0, 100.0
_MEAN_JOBS = 20_000.0


class Gains(NamedTuple):
    """The risks to hold, and how strongly a method is steered towards them.

    Attributes:
        risk, work_risk: The shares of the jobs and of their work that may exceed their request.
            A `work_risk` of 1 counts jobs only.
        step: A kill after n jobs raises the job level by `step / sqrt(n + 8)`, at a risk of 5%.
        debt: The doublings of caution for each kill of debt; half that for a large job's work.
        lowest, lowest_work, highest: The levels' bounds. Kills that still more caution would
            leave are surprises, for which steady jobs should not pay.
    """

    risk: float
    work_risk: float
    step: float
    debt: float
    lowest: float
    lowest_work: float
    highest: float


def new_calibration() -> np.ndarray:
    return np.zeros(1, CALIBRATION)


def calibration_to_state(calibration: np.ndarray) -> dict[str, float]:
    """Each field by its name."""
    return dict(zip(CALIBRATION.names or (), calibration.item(), strict=True))


def calibration_from_state(state: Mapping[str, Any]) -> np.ndarray:
    """The inverse of `calibration_to_state`, for numbers that no forecast overflows with."""
    calibration = new_calibration()
    for name in CALIBRATION.names or ():
        calibration[name] = number = float(state[name])
        most = 100 if name.endswith("level") or name == "work_debt" else 1e120
        if not (-most if name.endswith(("level", "debt")) else 0) <= number <= most:
            raise ValueError(f"the calibration's {name} is out of range")
    return calibration


@inlined
def exceeds(request: float, value: float, outcome: int, ceiling: float) -> bool:
    """Whether a job needed more than `request`. No request above `ceiling` was possible."""
    needed = ceiling if ceiling < value else value
    return request < needed or (outcome == KILLED and request == value and request != ceiling)


@inlined
def caution(calibration: np.ndarray, gains: Gains) -> tuple[float, float]:
    """By jobs and by work: doublings of the price of a kill, or halvings of the risk to take."""
    state = calibration[0]
    by_jobs = state["job_level"] + gains.debt * min(max(state["job_debt"], 0.0), _MAX_JOB_DEBT)
    return by_jobs, state["work_level"] + gains.debt / 2 * state["work_debt"]


@inlined
def risk_to_take(calibration: np.ndarray, gains: Gains) -> float:
    """The lesser of the two risks after their `caution`, for a method that asks for a quantile."""
    by_jobs, by_work = caution(calibration, gains)
    risk = gains.risk * 2.0**-by_jobs
    return float(min(risk, gains.work_risk * 2.0**-by_work) if gains.work_risk < 1 else risk)


@inlined
def calibrate(
    calibration: np.ndarray,
    gains: Gains,
    request: float,
    value: float,
    outcome: int,
    ceiling: float,
    width: float,
    burst: float,
) -> None:
    """Learn from a job that has ended.

    Args:
        request: What we asked for it; 0 or NaN if we had no answer.
        ceiling: The most that it could have been given, or NaN.
        width: Its work for each unit of the value, such as its processors.
        burst: It is the k-th of jobs that tend to fail together; 1 if that is not known.
    """
    if outcome == NO_EVIDENCE or not value > 0:
        return
    state, need = calibration[0], ceiling if ceiling < value else value
    exceeded = exceeds(request, value, outcome, ceiling) and request > 0
    if request > 0:
        state["checked"] += 1
        state["exceeded"] += exceeded
        state["job_debt"] += exceeded - AIM * gains.risk
    # A censored job might have needed more, so it does not show that its request was safe.
    # One that failed after half of its request has mostly done its work.
    censored = outcome == KILLED and request != ceiling
    censored |= outcome == FAILED and not 0 < request <= 2 * need
    if censored and not exceeded:
        return

    work, evidence = need * width, 1 / burst
    state["steps"] += 1
    rate = 1 / min(state["steps"], _MEAN_JOBS)
    state["mean_need"] += rate * (need - state["mean_need"])
    state["mean_work"] += rate * (work - state["mean_work"])
    state["mean_squared_work"] += rate * (work * work * burst - state["mean_squared_work"])
    state["mean_evidence"] += rate * (evidence - state["mean_evidence"])
    if not request > 0:
        return

    step = gains.step * max(_LATE_STEP, 1 / np.sqrt(state["steps"] + 8))
    # Where bursts are the rule, only those beyond it count less, or the level would never move.
    step *= min(evidence / state["mean_evidence"], 1.0) * np.sqrt(0.05 / gains.risk)
    aim = gains.risk * max(AIM - max(state["job_debt"], 0.0) / _MAX_JOB_DEBT, _MIN_AIM)
    level = state["job_level"] + step * (exceeded - aim)
    state["job_level"] = min(max(level, gains.lowest), gains.highest)
    if gains.work_risk < 1:
        # The unit is the burst that a random core-hour lies in, but a short log cannot wait for
        # many of those: there it is a part of all the work that might have been killed so far.
        allowed = gains.work_risk * state["mean_work"] * (state["steps"] + _FIRST_JOBS)
        unit = min(state["mean_squared_work"] / state["mean_work"], allowed / _MIN_UNITS)
        excess = work / unit * (exceeded - AIM * gains.work_risk)
        debt = state["work_debt"] + excess
        state["work_debt"] = min(max(debt, -_MAX_WORK_CREDIT), _MAX_WORK_DEBT)
        level = state["work_level"] + evidence * gains.step * _WORK_STEP * excess
        state["work_level"] = min(max(level, gains.lowest_work), gains.highest)
