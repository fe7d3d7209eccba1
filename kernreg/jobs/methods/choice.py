"""The methods of prediction, and the checks on what users ask of them."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import pandas as pd

from kernreg.common.errors import InputError
from kernreg.jobs.records import TARGETS
from kernreg.jobs.table import has_values

METHODS = ("auto", "history", "mle", "linear", "kernel")
DEFAULT_RISK, DEFAULT_MEMORY_RISK = 0.05, 0.01

_PHYSICS = ("file_size", "event_size", "events", "luminosity", "multiplicity")


def choose_method(jobs: pd.DataFrame) -> str:
    """Productions are told by their own columns; a batch log may have a `job_type` too."""
    physics = any(has_values(jobs, name) for name in _PHYSICS)
    production = has_values(jobs, "production") or has_values(jobs, "time_per_event")
    if physics and (production or not has_values(jobs, "user")):
        return "linear"
    return "mle" if production else "history"


def check_method(method: Any) -> str:
    if method not in METHODS:
        raise InputError(f"method must be one of {', '.join(METHODS)}, not {method!r}")
    return str(method)


def check_targets(targets: str | Sequence[str]) -> tuple[str, ...]:
    names = [targets] if isinstance(targets, str) else list(targets)
    if not names or any(name not in TARGETS for name in names):
        raise InputError(f"a target must be one of {', '.join(TARGETS)}; got {targets!r}")
    return tuple(name for name in TARGETS if name in names)


def check_risk(risk: Any, name: str) -> float:
    if not (isinstance(risk, Real) and 0 < float(risk) <= 0.5):
        raise InputError(
            f"{name} is the share of jobs that may exceed their request: above 0 and at most 0.5 "
            f"(5% is 0.05), not {risk!r}"
        )
    return float(risk)


def check_seed(seed: Any) -> int | None:
    if seed is not None and not (isinstance(seed, Integral) and int(seed) >= 0):
        raise InputError(f"the seed must be a whole number, at least 0, not {seed!r}")
    return None if seed is None else int(seed)
