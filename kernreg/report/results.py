"""What a result is, and what the plots need from each kind."""

from typing import Any

import numpy as np
import pandas as pd

from kernreg.common.errors import InputError
from kernreg.compute.requests.codes import NO_LABEL
from kernreg.jobs.evaluation.replay import Replay
from kernreg.jobs.records import LABELS, LIMITS
from kernreg.jobs.table import has_values, is_synthetic, memory_is_virtual
from kernreg.report.units import Quantity, listed
from kernreg.workload.analysis import Analysis, GroupAnalysis, TargetAnalysis

REGRESSORS = ("kernel", "grouped", "linear", "mle")
_CALLED = {
    "analysis": "an analysis",
    "replay": "a replay",
    "jobs": "a JobPredictor",
    "kernel": "a KernelRegressor",
    "grouped": "a GroupedRegressor",
    "linear": "a LinearEstimator",
    "mle": "an MLEEstimator",
}
KINDS = tuple(_CALLED)
_ENOUGH_TO_TELL = 20


class NothingToShow(InputError):
    """A page leaves the section out; someone who asked for that very plot is told why."""


def kind_of(result: Any, *accepted: str) -> str:
    """Models are told by their `kind`: their classes would import scikit-learn."""
    kind = {Analysis: "analysis", Replay: "replay"}.get(type(result), getattr(result, "kind", ""))
    if not isinstance(kind, str) or kind not in accepted:
        wanted = ", ".join(_CALLED[each] for each in accepted)
        raise InputError(f"expected one of: {wanted}; got {type(result).__name__}")
    if kind in REGRESSORS and not hasattr(result, "n_"):
        raise InputError(f"this {type(result).__name__} is not fitted yet: call fit first")
    if kind == "jobs" and not result.targets_:
        raise InputError("this JobPredictor has seen no finished job yet: call observe first")
    return kind


def synthetic(result: Any, X: Any = None) -> bool:
    if isinstance(result, Analysis):
        return result.synthetic
    if isinstance(result, Replay):
        return is_synthetic(result._log.table)
    marked = result.notes.get("synthetic") or (result.kind == "jobs" and result._synthetic)
    return bool(marked) or (isinstance(X, pd.DataFrame) and is_synthetic(X))


def target_of(result: Any, target: str | None) -> str:
    """One of the targets of an analysis, a replay or a JobPredictor; by default the first."""
    if isinstance(result, Replay):
        known = [result.target]
    else:
        known = list(result.targets if isinstance(result, Analysis) else result.targets_)
    if target is not None and target not in known:
        raise InputError(f"there is no target {target!r} in this result, only {listed(known)}")
    return target or known[0]


def job_quantity(result: Any, target: str) -> Quantity:
    if isinstance(result, Replay):
        return Quantity.of(target, memory_is_virtual(result._log.table))
    analysis = isinstance(result, Analysis)
    return Quantity.of(target, result.virtual_memory if analysis else result.virtual_memory_)


def model_quantity(model: Any, y: Any = None) -> Quantity:
    """Times are seconds wherever their column has our name; memory is bytes only in a job table."""
    name = model.notes.get("target") or getattr(y, "name", None)
    if not isinstance(name, str) or not name:
        return Quantity("target", None)
    if name == "memory" and not model.notes.get("job_table"):
        return Quantity(name, None)
    return Quantity.of(name)


def study_of(
    analysis: Analysis, target: str | None, group: str | None
) -> tuple[GroupAnalysis, TargetAnalysis]:
    """By default the first target of the largest group."""
    target = target_of(analysis, target)
    groups = [each for each in analysis.groups if target in each.targets]
    named = [each for each in groups if group in (None, each.name)]
    if not named:
        known = "; ".join(repr(each.name) for each in groups[:20]) or "none"
        raise NothingToShow(f"no group {group!r} has a {target}; those that have are: {known}")
    largest = max(named, key=lambda each: each.jobs)
    return largest, largest.targets[target]


def group_label(group: GroupAnalysis) -> str:
    """A short name: where there are several columns, the values alone."""
    values = ("unknown" if value is None else value for value in group.key.values())
    return ", ".join(values) if len(group.key) > 1 else group.name


def group_title(title: str, analysis: Analysis, group: GroupAnalysis) -> str:
    return f"{title}: {group_label(group)}" if analysis.by else title


def history_weights(predictor: Any, target: str) -> dict[str, float]:
    """The history method's weights, for the columns that the predictor's jobs have."""
    records = predictor._knowledge.history.records
    weights = predictor._knowledge.models[target].settings.estimate._asdict()
    named = {name: weights[name] for name in (*LABELS, "cpus") if name in weights}
    named[LIMITS["memory" if target == "runtime" else "runtime"]] = weights["other_limit"]
    if target in LIMITS:
        named[LIMITS[target]] = weights["limit"]
    return {
        name: weight
        for name, weight in named.items()
        if (records[name] != NO_LABEL if name in LABELS else records[name] > 0).any()
    }


def finished_jobs(result: Any, target: str) -> pd.DataFrame:
    """The jobs of a replay, or those that a JobPredictor keeps, whose target is known.

    Columns: `actual`, and where there are any: limit, user, name, job_type, cpus, runtime and run.
    """
    if isinstance(result, Replay):
        table, actual = result._log.table, result.predictions["actual"].to_numpy()
    else:
        records = result._knowledge.history.records
        actual = records.evidence(target)[0]
        table = pd.DataFrame({n: records[n] for n in ("cpus", "runtime", *LIMITS.values())})
        texts = pd.array(list(records.vocabulary), dtype="str")
        table = table.assign(**{name: texts.take(records[name]) for name in ("user", "name")})
    names = {name: name for name in ("user", "name", "job_type", "cpus", "runtime", "run")}
    names["limit"] = LIMITS.get(target, "")
    present = {name: table[own] for name, own in names.items() if has_values(table, own)}
    return pd.DataFrame({"actual": actual, **present})[np.isfinite(actual)]


def copies_requests(jobs: pd.DataFrame) -> bool:
    """Some logs record what was allocated in the place of what was used."""
    if "limit" not in jobs or (stated := (jobs["limit"] > 0).sum()) < _ENOUGH_TO_TELL:
        return False
    return bool((jobs["actual"] == jobs["limit"]).sum() > 0.95 * stated)
