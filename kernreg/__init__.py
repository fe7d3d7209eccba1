"""Predict the run time and memory of computing jobs from their history."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernreg.errors import DataWarning, InputError
    from kernreg.estimators.functions import loo_score, pairwise_distances
    from kernreg.estimators.grouped import GroupedRegressor
    from kernreg.estimators.kernel_regressor import KernelRegressor
    from kernreg.estimators.linear import LinearEstimator
    from kernreg.estimators.mle import MLEEstimator
    from kernreg.estimators.prequential import prequential
    from kernreg.formats.reading import read_jobs
    from kernreg.jobs.analysis import analyze
    from kernreg.jobs.machine import machine_state
    from kernreg.jobs.placement import place
    from kernreg.jobs.predictor import JobPredictor
    from kernreg.jobs.replay import replay
    from kernreg.jobs.synthetic import synthetic_jobs
    from kernreg.loading import load

__version__ = "0.1.0"

__all__ = [
    "DataWarning",
    "GroupedRegressor",
    "InputError",
    "JobPredictor",
    "KernelRegressor",
    "LinearEstimator",
    "MLEEstimator",
    "analyze",
    "load",
    "loo_score",
    "machine_state",
    "pairwise_distances",
    "place",
    "prequential",
    "read_jobs",
    "replay",
    "synthetic_jobs",
]

# Imported on first use: Numba, pandas and scikit-learn take seconds to load.
_HOMES = {
    "DataWarning": "errors",
    "GroupedRegressor": "estimators.grouped",
    "InputError": "errors",
    "JobPredictor": "jobs.predictor",
    "KernelRegressor": "estimators.kernel_regressor",
    "LinearEstimator": "estimators.linear",
    "MLEEstimator": "estimators.mle",
    "analyze": "jobs.analysis",
    "load": "loading",
    "loo_score": "estimators.functions",
    "machine_state": "jobs.machine",
    "pairwise_distances": "estimators.functions",
    "place": "jobs.placement",
    "prequential": "estimators.prequential",
    "read_jobs": "formats.reading",
    "replay": "jobs.replay",
    "synthetic_jobs": "jobs.synthetic",
}


def __getattr__(name: str) -> Any:
    if name in ("report", "distributed"):
        return import_module(f"kernreg.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'kernreg' has no attribute {name!r}")
    value = globals()[name] = getattr(import_module(f"kernreg.{_HOMES[name]}"), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
