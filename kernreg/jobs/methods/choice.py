"""The methods of prediction, and the checks on what users ask of them."""

from collections.abc import Sequence
from importlib import import_module

import pandas as pd

from kernreg.common.errors import InputError
from kernreg.jobs.methods.protocol import TargetModel
from kernreg.jobs.schema import TARGETS
from kernreg.jobs.table import has_values

# Imported on demand, so that a model starts without the other methods.
_MODELS = {
    "history": ("history", "HistoryModel"),
    **dict.fromkeys(("mle", "linear", "kernel"), ("productions", "LearnerModel")),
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


def choose_method(jobs: pd.DataFrame) -> str:
    """What "auto" stands for, given the first jobs."""
    physics, production = any(has_values(jobs, name) for name in _PHYSICS), is_lhcb(jobs)
    if physics and (production or not has_values(jobs, "user")):
        return "linear"
    return "mle" if production else "history"


def check_targets(targets: str | Sequence[str]) -> tuple[str, ...]:
    names = [targets] if isinstance(targets, str) else list(targets)
    if not names or any(name not in TARGETS for name in names):
        raise InputError(f"a target must be one of {', '.join(TARGETS)}; got {targets!r}")
    return tuple(name for name in TARGETS if name in names)
