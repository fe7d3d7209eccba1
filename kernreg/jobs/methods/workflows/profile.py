"""From a predictor to what a workflow engine is told about each process."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import pandas as pd

from kernreg.common.errors import warn
from kernreg.common.text import counted
from kernreg.compute.workflows.sizing import MIN_RESULTS
from kernreg.jobs.methods.workflows.formula import Formula, Sizes, fit_formula
from kernreg.jobs.requests.making import Request
from kernreg.jobs.resources import RESOURCES
from kernreg.jobs.schema import LIMITS

if TYPE_CHECKING:
    from kernreg.jobs.predictor import JobPredictor

_RECENT_TASKS = 60  # with distinct features

Risks = Mapping[str, Any]  # the keywords `risk` and `memory_risk` of `predict`


def processes(predictor: "JobPredictor") -> pd.DataFrame:
    """A job for each process, to be submitted in a later run, with its largest first presets."""
    tasks = predictor.records().dropna(subset="name")
    later = tasks["attempt"] > 1 if "attempt" in tasks else pd.Series(False, tasks.index)
    presets = tasks[[*LIMITS.values()]].mask(later, axis="index").groupby(tasks["name"]).max()
    latest = tasks.groupby("name")[["queue", "cpus"]].last()
    table = presets.join(latest).assign(jobs=tasks["name"].value_counts(), nodes=1)
    table["submit"] = tasks["submit"].max() + pd.Timedelta(days=28)  # no task of now runs then
    return table.sort_values("jobs", ascending=False, kind="stable").reset_index()


def with_formulas(
    requests: Sequence[Request],
    jobs: pd.DataFrame,
    predictor: "JobPredictor",
    can_read: Callable[[str], bool],
    risks: Risks,
) -> Iterator[Request]:
    """The requests of these jobs, each with a formula for its time and its memory.

    A job that stands alone for its process follows those features that it leaves open and that
    the engine `can_read`. A listed process with too few results is left to its preset.
    """
    policy, jobs_by_name = predictor.policy_, Counter(r.name for r in requests)
    tasks = cache(lambda: dict(iter(predictor.records().groupby("name"))))
    if predictor.method_ == "workflow" and not any(map(predictor.weights, predictor.targets_)):
        warn("the history has no input sizes, so these requests replace any formula in size")
    for request, (_, row) in zip(requests, jobs.iterrows(), strict=True):
        job = row.dropna().drop("attempt", errors="ignore").to_dict()
        follows = predictor.method_ == "workflow" and jobs_by_name[request.name] == 1
        found = (
            predictor.explain(job | dict.fromkeys(LIMITS.values()))["targets"] if follows else {}
        )
        formulas, kept = {}, {}
        limits = policy.limits_of(request.queue or job.get("queue"))
        for target, column in LIMITS.items():
            details, amount = found.get(target, {}), getattr(request, target)
            if (
                details
                and request.group
                and details["tasks"] < max(MIN_RESULTS, policy.min_history)
            ):
                kept[target] = details["tasks"]
            if amount is None or target in kept:
                continue
            ranges = {
                feature: (trend["smallest"], trend["largest"])
                for feature, trend in details.get("trend", {}).items()
                if feature not in job and can_read(feature) and trend["largest"] > 0
            }
            formula = Formula(amount)
            if ranges and request.name in tasks():
                past = tasks()[request.name][[*ranges]].dropna().drop_duplicates(keep="last")
                sized, uncapped = (
                    _sizer(predictor, job | preset, target, risks)
                    for preset in ({}, {column: None})
                )
                recent = past.tail(_RECENT_TASKS).to_dict("records")
                formula = fit_formula(sized, uncapped, ranges, recent)
            preset = job.get(column, 0.0)
            lower_only = policy.lowers_only(RESOURCES[target])
            formulas[target] = replace(
                formula,
                cap=preset if lower_only and preset and formula.terms else math.inf,
                preset=preset,
                factor=policy.retry_factor,
                ceiling=limits.max_time
                if target == "runtime"
                else min(limits.max_memory, limits.max_memory_per_cpu * job.get("cpus", math.inf)),
            )
        changes: dict[str, Any] = dict.fromkeys(kept)
        if kept:
            what = "its preset" + ("s" if not formulas else f" for {next(iter(kept))}")
            changes["notes"] = [f"keeps {what} after {counted(max(kept.values()), 'result')}"]
            changes["prediction"] = {**request.prediction, "basis": None if formulas else "none"}
        yield replace(request, formulas=formulas, retries=policy.retries, **changes)


def _sizer(
    predictor: "JobPredictor", job: Mapping[str, Any], target: str, risks: Risks
) -> Callable[[Sizes], float]:
    return lambda sizes: predictor.predict({**job, **sizes}, **risks)[f"{target}_request"]
