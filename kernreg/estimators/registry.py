"""The regressors by their `kind`. Each is imported on demand, as scikit-learn is slow to load."""

from typing import Any

from kernreg.common.optional import needed

REGRESSORS = {
    "kernel": ("kernreg.estimators.kernel.regressor", "KernelRegressor"),
    "mle": ("kernreg.estimators.streaming.mle", "MLEEstimator"),
    "linear": ("kernreg.estimators.streaming.linear", "LinearEstimator"),
    "grouped": ("kernreg.estimators.grouped", "GroupedRegressor"),
}


def regressor_class(kind: str) -> Any:
    """The subclass of `base.Regressor` that has this `kind`."""
    module, name = REGRESSORS[kind]
    return getattr(needed(module), name)


def methods() -> list[str]:
    """The kinds that `fit --method` takes and that a group can have."""
    return [kind for kind in REGRESSORS if kind != "grouped"]
