"""From a predictor to what a workflow engine is told about each process."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pandas as pd

from kernreg.common.errors import warn
from kernreg.common.text import counted
from kernreg.compute.workflows.sizing import MIN_RESULTS
from kernreg.jobs.methods.workflows.formula import Sizes, fit_formula
from kernreg.jobs.requests.making import Request
from kernreg.jobs.resources import LIMITED

if TYPE_CHECKING:
    from kernreg.jobs.predictor import JobPredictor

_RECENT_TASKS = 60  # with distinct features
_LIMITS = [resource.limit for resource in LIMITED]

Risks = Mapping[str, Any]  # the keywords `risk` and `memory_risk` of `predict`


def processes(predictor: "JobPredictor") -> pd.DataFrame:
    """A job for each process, to be submitted in a later run, with its largest first presets."""
    tasks = predictor.records().dropna(subset="name")
    later = tasks["attempt"] > 1 if "attempt" in tasks else pd.Series(False, tasks.index)
    own = {r.limit: tasks.get(r.asked, tasks[r.limit]) for r in LIMITED}
    presets = pd.DataFrame(own).mask(later, axis="index").groupby(tasks["name"]).max()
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
    if predictor.method_ != "workflow":
        yield from requests
        return
    if not any(map(predictor.weights, predictor.targets_)):
        warn("the history has no input sizes, so these requests replace any formula in size")
    jobs_by_name = Counter(request.name for request in requests)
    tasks = dict(iter(predictor.records().groupby("name")))
    enough = max(MIN_RESULTS, predictor.policy_.min_history)
    for request, (_, row) in zip(requests, jobs.iterrows(), strict=True):
        job = row.dropna().drop("attempt", errors="ignore").to_dict()
        alone = jobs_by_name[request.name] == 1
        found = predictor.explain(job | dict.fromkeys(_LIMITS))["targets"] if alone else {}
        formulas, kept = {}, {}
        for resource in (resource for resource in LIMITED if resource.name in found):
            details = found[resource.name]
            ranges = {
                feature: (trend["smallest"], trend["largest"])
                for feature, trend in details.get("trend", {}).items()
                if feature not in job and can_read(feature) and trend["largest"] > 0
            }
            if request.group and details["tasks"] < enough:
                kept[resource.name] = details["tasks"]
            elif ranges and request.name in tasks:
                past = tasks[request.name][[*ranges]].dropna().drop_duplicates(keep="last")
                sized, uncapped = (
                    _sizer(predictor, job | preset, resource.name, risks)
                    for preset in ({}, {resource.limit: None})
                )
                recent = past.tail(_RECENT_TASKS).to_dict("records")
                formulas[resource.name] = fit_formula(sized, uncapped, ranges, recent)
        yield replace(_keeping_presets(request, kept) if kept else request, formulas=formulas)


def _keeping_presets(request: Request, results: Mapping[str, int]) -> Request:
    """Without those targets, of which there are so few `results`."""
    others = any(getattr(request, r.name, None) for r in LIMITED if r.name not in results)
    what = f"its preset for {next(iter(results))}" if others else "its presets"
    changes: dict[str, Any] = dict.fromkeys(results)
    changes["notes"] = [f"keeps {what} after {counted(max(results.values()), 'result')}"]
    left = {f"{target}_request": None for target in results} | {"basis": None if others else "none"}
    changes["prediction"] = {**request.prediction, **left}
    return replace(request, **changes)


def _sizer(
    predictor: "JobPredictor", job: Mapping[str, Any], target: str, risks: Risks
) -> Callable[[Sizes], float]:
    predict: Callable[..., Any] = predictor.predict
    return lambda sizes: predict({**job, **sizes}, **risks)[f"{target}_request"]
