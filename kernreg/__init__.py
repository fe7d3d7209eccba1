"""Predict the run time and memory of computing jobs from their history."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from kernreg.common.errors import DataWarning, InputError
    from kernreg.estimators.grouped import GroupedRegressor
    from kernreg.estimators.kernel.functions import loo_score, pairwise_distances
    from kernreg.estimators.kernel.regressor import KernelRegressor
    from kernreg.estimators.streaming.linear import LinearEstimator
    from kernreg.estimators.streaming.mle import MLEEstimator
    from kernreg.estimators.streaming.prequential import prequential
    from kernreg.formats.reading import read_jobs
    from kernreg.jobs.evaluation.replay import replay
    from kernreg.jobs.predictor import JobPredictor
    from kernreg.jobs.requests.policy import Policy
    from kernreg.loading import load
    from kernreg.machines.placement import place
    from kernreg.machines.state import machine_state
    from kernreg.workload.analysis import analyze
    from kernreg.workload.synthetic import synthetic_jobs
    from kernreg.workload.usage import usage

__version__ = "0.1.0"

__all__ = [
    "DataWarning",
    "GroupedRegressor",
    "InputError",
    "JobPredictor",
    "KernelRegressor",
    "LinearEstimator",
    "MLEEstimator",
    "Policy",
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
    "usage",
]

# Imported on first use: Numba, pandas and scikit-learn take seconds to load.
_HOMES = {
    "DataWarning": "common.errors",
    "GroupedRegressor": "estimators.grouped",
    "InputError": "common.errors",
    "JobPredictor": "jobs.predictor",
    "KernelRegressor": "estimators.kernel.regressor",
    "LinearEstimator": "estimators.streaming.linear",
    "MLEEstimator": "estimators.streaming.mle",
    "Policy": "jobs.requests.policy",
    "analyze": "workload.analysis",
    "load": "loading",
    "loo_score": "estimators.kernel.functions",
    "machine_state": "machines.state",
    "pairwise_distances": "estimators.kernel.functions",
    "place": "machines.placement",
    "prequential": "estimators.streaming.prequential",
    "read_jobs": "formats.reading",
    "replay": "jobs.evaluation.replay",
    "synthetic_jobs": "workload.synthetic",
    "usage": "workload.usage",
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
