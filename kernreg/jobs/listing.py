"""Recurring jobs, and the requests that can stand in their scripts for weeks.

Such a request cannot follow the latest jobs as a prediction does. It is the group's largest recent
need with a margin, and the margin is calibrated on the lists that earlier weeks would have given.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from kernreg.common.errors import InputError
from kernreg.common.units import DAY
from kernreg.compute.requests.codes import (
    BASIS,
    ESTIMATE,
    FORECAST_COLUMNS,
    KILLED,
    MEASURED,
    NO_BASIS,
    OWN_BASIS,
    REQUEST,
)
from kernreg.compute.requests.policy import LARGEST, LARGEST_BEFORE, RESULTS
from kernreg.jobs import answers
from kernreg.jobs.arrays import JobArrays
from kernreg.jobs.fitted import FittedState
from kernreg.jobs.new_jobs import NewJobs
from kernreg.jobs.requests.own_past import family_of
from kernreg.jobs.schema import LIMITS
from kernreg.jobs.store.records import LABELS, SIZES, Records

LATELY = 30 * DAY  # a group that has not run for longer is not listed
_EVIDENCE = 90 * DAY
_IN_FORCE = 14 * DAY  # a list is calibrated for being followed this long
_MAX_BACKTESTS = 12
_AFTER_A_KILL = 2.0
# A need is multiplied by (1 + 1 / days with results) to a power. Backtests can only raise that.
_MIN_POWER, _MAX_POWER, _MIN_MARGIN = {"runtime": 1.0, "memory": 0.5}, 12.0, 1.1
# The present request is not raised beyond this margin: it has served so far.
_MAX_MARGIN_ABOVE_OWN = {"runtime": 3.0, "memory": _MIN_MARGIN}
_AIM = 0.5  # of the risk: few backtests are a noisy guide


def recurring(records: Records, by: Sequence[str], min_jobs: int) -> pd.DataFrame:
    """Groups of jobs, largest first, with their count and the columns of their latest job."""
    by = list(dict.fromkeys([by] if isinstance(by, str) else by))
    if not by or not {*by} <= {*LABELS, *SIZES}:
        wrong = next((repr(name) for name in by if name not in (*LABELS, *SIZES)), "nothing")
        raise InputError(
            f"jobs cannot be grouped by {wrong}; use some of {', '.join((*LABELS, *SIZES))}"
        )
    jobs = records.take(records.by_submit()).frame((*LABELS, *SIZES))[[*LABELS, *SIZES]]
    jobs["jobs"] = jobs.groupby(by, dropna=False)[by[0]].transform("size")
    jobs = jobs.drop_duplicates(by, keep="last")
    jobs = jobs[jobs["jobs"] >= min_jobs].sort_values("jobs", ascending=False, kind="stable")
    return jobs[list(dict.fromkeys([*by, "jobs", *jobs.columns]))].reset_index(drop=True)


def standing_requests(
    known: FittedState, by: Sequence[str], min_jobs: int, risks: answers.Risks
) -> pd.DataFrame:
    """See `JobPredictor.standing_requests`."""
    by = [by] if isinstance(by, str) else list(dict.fromkeys(by))
    records, now = known.store.records.in_order(), known.store.clock
    groups = recurring(records, by, min_jobs)
    lately = records.take(records["end"] > now - LATELY)
    groups = groups.merge(lately.frame(by).drop_duplicates(), on=by)
    if "name" not in by:  # the request is for the whole group, not for its program that ran last
        groups["name"] = pd.Series(index=groups.index, dtype="str")
    figures = {}
    for target in (target for target in known.models if target in LIMITS):
        options = known.models[target].options
        risk = risks[target] or options.risk
        work_risk = options.work_risk if options.work_risk != options.risk else risk
        found = groups[by].merge(standing(records, by, target, risk, work_risk), "left", on=by)
        nodes = groups["nodes"].fillna(1) if target == "memory" else 1
        figures[target] = found.drop(columns=by).mul(nodes, axis="index")
        if LIMITS[target] not in by:
            groups[LIMITS[target]] = figures[target]["own"].fillna(groups[LIMITS[target]])
    jobs = NewJobs(JobArrays.of_table(groups), known.store, np.nan)
    listed = groups.assign(**answers.for_table(known, jobs, risks, plan=False))
    for target, found in figures.items():
        forecasts = np.zeros((len(groups), FORECAST_COLUMNS))
        forecasts[:, ESTIMATE], forecasts[:, REQUEST] = found["usual"], found["request"]
        forecasts[:, BASIS] = np.where(found["request"] > 0, OWN_BASIS, NO_BASIS)
        pasts = known.pasts[target].get_all(family_of(jobs.fields))
        # The own request is the group's largest of late, which is no raise.
        pasts[:, RESULTS], pasts[:, [LARGEST, LARGEST_BEFORE]] = groups["jobs"], 0
        known.policies[target].to_table(jobs, forecasts, pasts)
        listed[f"{target}_estimate"] = forecasts[:, ESTIMATE]
        listed[f"{target}_request"] = forecasts[:, REQUEST]
        listed[f"{target}_used"] = found["largest"]
    return listed.assign(support=listed["jobs"].astype(float), basis="own") if figures else listed


def standing(
    records: Records, by: Sequence[str], target: str, risk: float, work_risk: float
) -> pd.DataFrame:
    """For each group with recent results, the columns `by` and its figures for the target.

    They are `request`, the `usual` and the `largest` use, and the largest `own` request; memory is
    that of one node.
    """
    jobs = _results(records, by, target)
    now = jobs["end"].to_numpy().max(initial=records["submit"].max(initial=0))
    groups = _groups(jobs, now)
    power = max(_calibrated_power(jobs, now, risk, work_risk), _MIN_POWER[target])
    request = groups["need"] * np.maximum(groups["doubt"] ** power, _MIN_MARGIN)
    enough = np.maximum(groups["own"], _MAX_MARGIN_ABOVE_OWN[target] * groups["need"])
    groups["request"] = np.fmin(request, enough)
    named = records.take(jobs.groupby("group")["row"].last()[groups.index].to_numpy()).frame(by)
    return named.join(groups[["request", "usual", "largest", "own"]].reset_index(drop=True))


def _results(records: Records, by: Sequence[str], target: str) -> pd.DataFrame:
    values, outcomes = records.evidence(target)
    nodes = np.fmax(records["nodes"], 1) if target == "memory" else 1
    keys = pd.DataFrame({name: records[name] for name in by})
    jobs = pd.DataFrame(
        {
            "row": np.arange(len(records)),
            "group": keys.groupby([*keys], dropna=False).ngroup(),
            "submit": records["submit"],
            "end": records["end"],
            "day": records["submit"] // DAY,
            "value": values / nodes,
            "kill": np.where(outcomes == KILLED, values / nodes, np.nan),
            "own": records.limits(target) / nodes,
            "work": np.fmax(records["runtime"], 0) * np.fmax(records["cpus"], 1),
        }
    )
    # A job that failed may have stopped early, so it counts only where it needed more.
    results = np.isin(outcomes, (MEASURED, KILLED))
    return jobs[(values > 0) & pd.Series(results).groupby(jobs["group"]).transform("any")].assign(
        result=pd.Series(results)
    )


def _groups(jobs: pd.DataFrame, now: float) -> pd.DataFrame:
    """What a list made at `now` would rest on."""
    recent = jobs[(jobs["end"] <= now) & (jobs["end"] > now - _EVIDENCE)]
    every, results = recent.groupby("group"), recent[recent["result"]].groupby("group")
    groups = pd.DataFrame(
        {
            "kill": every["kill"].max(),
            "largest": every["value"].max(),
            "own": every["own"].max(),
            "usual": results["value"].median(),
            "doubt": 1 + 1 / results["day"].nunique(),
        }
    )
    # A kill below what other jobs got through with says nothing more.
    groups["need"] = groups["largest"] * np.where(
        groups["kill"] == groups["largest"], _AFTER_A_KILL, 1
    )
    return groups[(every["end"].max() > now - LATELY) & groups["usual"].notna()]


def _calibrated_power(jobs: pd.DataFrame, now: float, risk: float, work_risk: float) -> float:
    """The least power at which earlier lists would have kept the risks, by jobs and by work."""
    tried = []
    for cut in now - _IN_FORCE / 2 * np.arange(1, _MAX_BACKTESTS + 1):
        later = jobs[(jobs["submit"] >= cut) & (jobs["submit"] < cut + _IN_FORCE)]
        later = later.join(_groups(jobs, cut).add_suffix("_then"), "group", how="inner")
        over = later["value"] / later["need_then"]
        power = (np.log(over) / np.log(later["doubt_then"])).where(over > _MIN_MARGIN, 0)
        tried.append(later[["work"]].assign(power=power))
    tried_all = pd.concat(tried)
    powers = [0.0]
    for weights, share in ((np.ones(len(tried_all)), risk), (tried_all["work"], work_risk)):
        if share < 1 and weights.sum() > 0:
            needed, level = tried_all["power"], 1 - _AIM * share
            powers.append(np.quantile(needed, level, weights=weights, method="inverted_cdf"))
    return float(min(max(powers), _MAX_POWER))
