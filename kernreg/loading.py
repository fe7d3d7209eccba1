"""Opening a saved model of any kind."""

from importlib import import_module
from typing import Any

import numpy as np

from kernreg.common.errors import InputError
from kernreg.common.files import PathLike
from kernreg.common.model_file import State, read_model
from kernreg.migrations import migrated

# Imported on demand, so that opening a job model does not load scikit-learn.
_KINDS = {
    "kernel": ("estimators.kernel.regressor", "KernelRegressor"),
    "grouped": ("estimators.grouped", "GroupedRegressor"),
    "mle": ("estimators.streaming.mle", "MLEEstimator"),
    "linear": ("estimators.streaming.linear", "LinearEstimator"),
    "jobs": ("jobs.predictor", "JobPredictor"),
}


def load(path: PathLike) -> Any:
    """The model that `save` or `kernreg fit` wrote to `path`."""
    kind, version, state, notes = read_model(path)
    if kind not in _KINDS:
        raise InputError(f"{path} holds a model of kind {kind!r}; upgrade kernreg to open it")
    try:
        if not isinstance(notes.get("target"), str | None):
            raise ValueError("the target's name is not text")
        with np.errstate(all="ignore"):  # wrong numbers are refused, so they need no warning
            model = _restore(kind, migrated(kind, state, version))
    except KeyError as error:
        raise InputError(f"{path} is damaged: {error} is missing or unknown") from error
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    model.notes = notes
    return model


def _restore(kind: str, state: State) -> Any:
    module, name = _KINDS[kind]
    return getattr(import_module(f"kernreg.{module}"), name).from_state(state)
