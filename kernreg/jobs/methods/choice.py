"""The methods of prediction, and the one choice of a method and of the roles of the columns."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import Any

from kernreg.common.errors import InputError
from kernreg.common.optional import pd
from kernreg.common.validation import is_number
from kernreg.jobs.arrays import JobArrays
from kernreg.jobs.column_names import match_columns
from kernreg.jobs.methods.productions.columns import (
    BATCH_FEATURES,
    PRODUCTION_FEATURES,
    telling_labels,
    unasked_features,
)
from kernreg.jobs.methods.protocol import ColumnRoles, TargetModel
from kernreg.jobs.resources import RESOURCES
from kernreg.jobs.schema import LABEL_COLUMNS, SCHEMA
from kernreg.jobs.table import has_values

PAPERS_METHODS = ("mle", "linear", "kernel")
# Imported on demand, so that a model starts without the other methods.
_MODELS = {
    "history": ("history", "HistoryModel"),
    **dict.fromkeys(PAPERS_METHODS, ("productions", "ProductionModel")),
    "workflow": ("workflows", "WorkflowModel"),
}
METHODS = ("auto", *_MODELS)

PRODUCTION_GROUPS = ("production", "event_type", "version", "job_type", "site")
BATCH_GROUPS = ("user", "name", "queue")
_KINDS = ("event_type", "version", "job_type")
_PHYSICS = ("event_size", "events", "luminosity", "multiplicity")


def model_class(method: str) -> type[TargetModel]:
    """The class that learns one target by this method."""
    package, name = _MODELS[method]
    return getattr(import_module(f"kernreg.jobs.methods.{package}.model"), name)


def is_lhcb(jobs: pd.DataFrame) -> bool:
    """Productions are told by their own columns; a batch log may have a `job_type` too."""
    return has_values(jobs, "production") or has_values(jobs, "time_per_event")


def choose(
    jobs: pd.DataFrame,
    method: str = "auto",
    features: Sequence[str] | None = None,
    groups: Sequence[str] | None = None,
    node_columns: bool = False,
) -> ColumnRoles:
    """The method that was named, or that suits the first jobs, and what it makes of their columns.

    Args:
        features, groups: As the user named them.
        node_columns: Whether what is known only of a job's node counts among the features.
    """
    features = tuple(features or ())
    match_columns(named := (*features, *(groups or ())), jobs.columns, "the job table")
    method = _suitable(jobs, features, groups) if method == "auto" else method
    if method == "history" and groups:
        raise InputError("the history method takes no groups; use linear or auto")
    unasked = unasked_features(jobs, node_columns) if method in ("linear", "kernel") else []
    extra = tuple(name for name in dict.fromkeys((*named, *unasked)) if name not in SCHEMA)
    if method not in PAPERS_METHODS:
        return ColumnRoles(method, tuple(groups or ()), features, extra)

    has, by_production = partial(has_values, jobs), _go_by_production(jobs)
    if groups is None and by_production:
        unused = jobs.drop(columns=list(features), errors="ignore")
        groups = (*PRODUCTION_GROUPS, *telling_labels(unused, PRODUCTION_GROUPS))
    elif groups is None:
        groups = (*BATCH_GROUPS, *filter(has, _KINDS))
    texts = {*LABEL_COLUMNS, *JobArrays.of_table(jobs, extra).labels} if features else ()
    groups = tuple(dict.fromkeys([*groups, *(name for name in features if name in texts)]))
    # The usual features count even while empty, since a later export may have them.
    usual = PRODUCTION_FEATURES if by_production else BATCH_FEATURES
    hidden = {"cpus" * by_production, "hs06" * (not node_columns)}
    found = (*usual, *filter(has, (*PRODUCTION_FEATURES, *BATCH_FEATURES)), *extra)
    numeric = dict.fromkeys([*(name for name in found if name not in hidden), *features])
    features = () if method == "mle" else tuple(name for name in numeric if name not in groups)
    return ColumnRoles(method, groups, features, extra)


def _suitable(jobs: pd.DataFrame, features: Sequence[str], groups: Sequence[str] | None) -> str:
    has = partial(has_values, jobs)
    physics, production = any(map(has, _PHYSICS)), is_lhcb(jobs)
    if has("name") and not production:
        sized = has("file_size") or (features and not has("user"))
        if jobs.attrs.get("workflow") or (sized and not physics and not groups):
            return "workflow"
    if features and has("user") and not (groups or production):
        return "history"
    if features or groups or ((physics or has("file_size")) and (production or not has("user"))):
        return "linear"
    return "mle" if production else "history"


def _go_by_production(jobs: pd.DataFrame) -> bool:
    """Else by user and name. Where there are users, no other label outranks them."""
    has = partial(has_values, jobs)
    physics = any(map(has, PRODUCTION_FEATURES)) and not any(map(has, BATCH_GROUPS))
    return is_lhcb(jobs) or physics or (any(map(has, _KINDS)) and not has("user"))


def check_targets(targets: str | Sequence[str]) -> tuple[str, ...]:
    names = [targets] if isinstance(targets, str) else list(targets)
    if not names or any(name not in [*RESOURCES] for name in names):
        raise InputError(f"a target must be one of {', '.join(RESOURCES)}; got {targets!r}")
    return tuple(name for name in RESOURCES if name in names)


def check_work_risk(risk: Any) -> float | None:
    if risk is not None and not (is_number(risk) and 0 < risk <= 1):
        raise InputError(
            "work_risk is the share of core-hours that may lie in jobs that exceed their request: "
            f"above 0 and at most 1, which counts jobs only (5% is 0.05), not {risk!r}"
        )
    return None if risk is None else float(risk)
