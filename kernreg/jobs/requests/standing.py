"""Requests that can stand in a script for a month: the one rule of every list and report.

Such a request cannot follow the latest jobs as a prediction does, and the jobs that outgrow it are
the long ones. So it rests on each day's largest need, and only where earlier advice would have
kept the risks, on the jobs that it lowered.
"""

from __future__ import annotations

from statistics import NormalDist

import numpy as np

from kernreg.common.optional import pd
from kernreg.common.units import DAY, MIB, MINUTE
from kernreg.compute.requests.codes import KILLED, MEASURED
from kernreg.jobs.resources import Resource
from kernreg.jobs.states import COMPLETED, STATES
from kernreg.jobs.store.records import Records

IN_FORCE = 30 * DAY  # and a group that has not run for longer gets no place in a list
_EVIDENCE = 90 * DAY  # before a group's latest job
_BACKTESTS = 7 * DAY * np.arange(1, 13)
_AIM = 0.5  # of the risk: a few backtests are a noisy guide
# Days with completed runs, from which on a group's request is lowered.
_FEW_DAYS, _MANY_DAYS, _DAYS_WITHOUT_NAME = 3, 10, 20
_GROUPS_FOR_PROOF = 10
_TAIL = 1 / 40  # of the risk, for a normal quantile: real tails are far heavier
_PRIOR_SPREAD = {False: 0.3, True: 0.1}  # of the log of a day's largest need; by `per_node`
_MIN_MARGIN, _HEADROOM, _AFTER_A_KILL, _MAX_MARGIN_WITHOUT_OWN = 1.1, 1.2, 2.0, 2.0
_WORTH_A_CHANGE = 0.8  # of the present request
_ROUND_MINUTES = np.array([10, 12, 15, 20, 25, 30, 40, 50, 60, 75, 90, 120, 150])


def figures(
    records: Records, groups: np.ndarray, resource: Resource, risk: float, work_risk: float
) -> pd.DataFrame:
    """What the advice for each group rests on, indexed by the numbers in `groups`.

    Returns:
        `results`, how many runs completed with a value; whether its request `may_fall`; and whether
        it is `mixed`, with no name and several requests. Then amounts, for one node where the
        resource is held by the node: the `usual` and the `largest` use, the `most_asked`, the
        `bound` that later runs should keep to, the most that is `too_small` for the latest runs,
        and what is `enough` for them.
    """
    jobs = _jobs(records, groups, resource)
    days = jobs.groupby(["group", "day"], sort=False).agg(
        end=("end", "max"), value=("value", "max"), measured=("measured", "max"), own=("own", "max")
    )
    days = days.reset_index("group").assign(log=lambda days: np.log(days["measured"]))
    deviates = NormalDist().inv_cdf(1 - _TAIL * min(risk, work_risk))
    terms = _PRIOR_SPREAD[resource.per_node], deviates, work_risk < 1
    found = _bounds(days, *terms)
    cuts = jobs["end"].max() - _BACKTESTS if len(jobs) else ()
    lowered = [_lowered(jobs, _bounds(days[days["end"] <= cut], *terms), cut) for cut in cuts]
    least_days = _least_days(pd.concat(lowered), risk, work_risk) if lowered else np.inf

    recent = jobs[jobs["end"] > found["end"].reindex(jobs["group"]).to_numpy() - _EVIDENCE]
    every = recent.groupby("group")
    without_name = _DAYS_WITHOUT_NAME if least_days == _FEW_DAYS else np.inf
    named = every["named"].any()
    needed_days = named.map({True: least_days, False: without_name})
    # A kill counts until a run has completed.
    completed = recent["measured"].notna()
    later = completed[::-1].groupby(recent["group"]).cumsum()[::-1] - completed
    latest = recent[later == 0].groupby("group")[["kill", "measured", "died"]].max()
    return found[["largest", "most_asked", "bound"]].assign(
        results=every["measured"].count(),
        may_fall=(found["days"] >= needed_days) & ~latest["died"],
        mixed=~named & (every["own"].min() < found["most_asked"]),
        usual=every["measured"].median(),
        # Where limits are not enforced, jobs live on beyond them.
        too_small=np.fmax(latest["kill"], latest["measured"] / _HEADROOM),
        enough=np.fmax(_AFTER_A_KILL * latest["kill"], _HEADROOM * found["largest"]),
    )


def advised(
    found: pd.DataFrame, own: pd.Series[float], scale: pd.Series[float], resource: Resource
) -> pd.Series[float]:
    """For jobs that ask for `own` and need `scale` times the `figures`. NaN is no change."""
    bound, enough = scale * found["bound"], _rounded(scale * found["enough"], resource)
    lower = _rounded(bound, resource)
    request = lower.where(found["may_fall"].eq(True) & (lower <= _WORTH_A_CHANGE * own))
    most = _MAX_MARGIN_WITHOUT_OWN * scale * found["largest"]
    request = request.mask(own.isna(), _rounded(np.fmin(bound, most), resource))
    killed = found["too_small"] * scale >= own.fillna(scale * found["largest"]) * (1 - 1e-9)
    return request.mask(killed, enough)


def _jobs(records: Records, groups: np.ndarray, resource: Resource) -> pd.DataFrame:
    """The finished ones, by their end."""
    values, outcomes = records.evidence(resource.name)
    limits, killed = records.enforced_limits(resource.name), outcomes == KILLED
    nodes = np.fmax(records["nodes"], 1) if resource.per_node else 1
    # Full of page cache, a job shows only that its limit sufficed.
    full = (records[f"{resource.name}_is_bound"] > 0) & (records["state"] == COMPLETED)
    needs = np.where(full, np.fmax(values, limits), values)
    jobs = {
        "group": groups,
        "named": (records["name"] | records["job_type"] | records["production"]) > 0,
        "submit": records["submit"],
        "day": records["submit"] // DAY,
        "end": records["end"],
        "value": needs / nodes,  # a job that failed may have stopped early, but needed this much
        "measured": np.where(outcomes == MEASURED, values, np.nan) / nodes,
        "kill": np.where(killed, np.where(limits > 0, limits, values), np.nan) / nodes,
        "died": records["state"] == STATES.index(resource.killed_as),  # also of a hang
        "own": records.limits(resource.name) / nodes,
        "work": np.fmax(records["runtime"], 0) * np.fmax(records["cpus"], 1),
    }
    return pd.DataFrame(jobs)[records["end"] < np.inf]


def _bounds(days: pd.DataFrame, prior: float, deviates: float, by_work: bool) -> pd.DataFrame:
    """A log-normal prediction bound on a day's largest need, with one day's worth of prior."""
    days = days[days["end"] > days.groupby("group")["end"].transform("max") - _EVIDENCE]
    every = days.groupby("group")
    found = every[["end", "value", "own"]].max().set_axis(["end", "largest", "most_asked"], axis=1)
    n, mean = every["log"].count(), every["log"].mean()
    variance = (every["log"].var(ddof=0) + prior**2 / n) * (1 + 1 / n)
    # Weighed by its own size, a log-normal moves up by its variance.
    bound = np.exp(np.minimum(mean + by_work * variance + deviates * np.sqrt(variance), 100))
    return found.assign(days=n, bound=np.maximum(bound, _MIN_MARGIN * found["largest"]))


def _lowered(jobs: pd.DataFrame, then: pd.DataFrame, cut: float) -> pd.DataFrame:
    """The later jobs that advice given at `cut` would have lowered."""
    then = then[then["end"] > cut - IN_FORCE]
    then = then.loc[then["bound"] <= _WORTH_A_CHANGE * then["most_asked"], ["days", "bound"]]
    later = jobs[jobs["submit"].between(cut, cut + IN_FORCE)].join(then, "group", how="inner")
    return later[later["bound"] < later["own"]]


def _least_days(lowered: pd.DataFrame, risk: float, work_risk: float) -> float:
    """Where advice on a few days has failed, that on many must prove itself."""

    def held(jobs: pd.DataFrame) -> bool:
        killed, work = jobs["value"] > jobs["bound"], jobs["work"]
        by_work = work_risk >= 1 or work[killed].sum() <= _AIM * work_risk * work.sum()
        return bool(by_work and killed.sum() <= _AIM * risk * len(jobs))

    # A few groups may have been lucky. Younger ones then show whether needs stay as they are.
    tried = lowered[lowered["days"] >= _FEW_DAYS]
    if held(tried) and (tried["group"].nunique() >= _GROUPS_FOR_PROOF or held(lowered)):
        return _FEW_DAYS
    seasoned = lowered[lowered["days"] >= _MANY_DAYS]
    proved = held(seasoned) and seasoned["group"].nunique() >= _GROUPS_FOR_PROOF
    return _MANY_DAYS if proved else np.inf


def _rounded(amounts: pd.Series[float], resource: Resource) -> pd.Series[float]:
    """Up to what a person would write: round minutes or whole hours; quarters of a doubling."""
    if not resource.grows_while_running:
        amounts = np.maximum(amounts, 128 * MIB)
        step = 2 ** np.floor(np.log2(amounts) - 2)
        return np.ceil(amounts / step) * step
    minutes = amounts / MINUTE
    rounded = np.append(_ROUND_MINUTES, np.nan)[np.searchsorted(_ROUND_MINUTES, minutes)]
    return np.fmin(np.ceil(minutes / 60) * 60, rounded) * MINUTE
