"""The methods of prediction, and the checks on what users ask of them."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import pandas as pd

from kernreg.common.errors import InputError
from kernreg.common.validation import is_number
from kernreg.jobs.methods.productions.columns import unasked_features
from kernreg.jobs.methods.protocol import TargetModel
from kernreg.jobs.schema import TARGETS
from kernreg.jobs.table import has_values

# Imported on demand, so that a model starts without the other methods.
_MODELS = {
    "history": ("history", "HistoryModel"),
    **dict.fromkeys(("mle", "linear", "kernel"), ("productions", "ProductionModel")),
    "workflow": ("workflows", "WorkflowModel"),
}
METHODS = ("auto", *_MODELS)
DEFAULT_RISK, DEFAULT_MEMORY_RISK = 0.05, 0.01

_PHYSICS = ("file_size", "event_size", "events", "luminosity", "multiplicity")


def model_class(method: str) -> type[TargetModel]:
    """The class that learns one target by this method."""
    package, name = _MODELS[method]
    return getattr(import_module(f"kernreg.jobs.methods.{package}.model"), name)


def is_lhcb(jobs: pd.DataFrame) -> bool:
    """Productions are told by their own columns; a batch log may have a `job_type` too."""
    return has_values(jobs, "production") or has_values(jobs, "time_per_event")


def further_columns(jobs: pd.DataFrame, method: str, node_columns: bool = False) -> list[str]:
    """The columns beyond the schema that a method uses without being told to."""
    return unasked_features(jobs, node_columns) if method in ("linear", "kernel") else []


def choose_method(
    jobs: pd.DataFrame,
    features: Sequence[str] | None = None,
    groups: Sequence[str] | None = None,
    method: str = "auto",
) -> str:
    """The method that was named, or what "auto" stands for, given the first jobs."""
    if method == "history" and (features or groups):
        raise InputError("the history method takes no features or groups; use linear or auto")
    if method != "auto":
        return method
    if _is_workflow(jobs, features, groups):
        return "workflow"
    if features or groups:
        return "linear"
    physics, production = any(has_values(jobs, name) for name in _PHYSICS), is_lhcb(jobs)
    if physics and (production or not has_values(jobs, "user")):
        return "linear"
    return "mle" if production else "history"


def _is_workflow(
    jobs: pd.DataFrame, features: Sequence[str] | None, groups: Sequence[str] | None
) -> bool:
    """An engine's trace, or named tasks with sizes that are not a production's jobs."""
    if is_lhcb(jobs) or not has_values(jobs, "name"):
        return False
    if jobs.attrs.get("workflow"):
        return True
    sized = has_values(jobs, "file_size") or bool(features and not has_values(jobs, "user"))
    physics = any(has_values(jobs, name) for name in _PHYSICS if name != "file_size")
    return sized and not (physics or groups)


def check_targets(targets: str | Sequence[str]) -> tuple[str, ...]:
    names = [targets] if isinstance(targets, str) else list(targets)
    if not names or any(name not in TARGETS for name in names):
        raise InputError(f"a target must be one of {', '.join(TARGETS)}; got {targets!r}")
    return tuple(name for name in TARGETS if name in names)


def check_work_risk(risk: Any) -> float | None:
    if risk is not None and not (is_number(risk) and 0 < risk <= 1):
        raise InputError(
            "work_risk is the share of core-hours that may lie in jobs that exceed their request: "
            f"above 0 and at most 1, which counts jobs only (5% is 0.05), not {risk!r}"
        )
    return None if risk is None else float(risk)
