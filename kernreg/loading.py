"""Opening a saved model of any kind."""

import os
from typing import Any

import numpy as np

from kernreg.common.errors import InputError
from kernreg.common.files import PathLike
from kernreg.common.model_file import FORMAT_VERSION, State, read_model
from kernreg.compute.jit import lightly, use_machine_code
from kernreg.estimators.registry import REGRESSORS, regressor_class
from kernreg.migrations import migrated


def load(path: PathLike) -> Any:
    """The model that `save` or `kernreg fit` wrote to `path`."""
    kind, version, state, notes = read_model(path)
    if kind != "jobs" and kind not in REGRESSORS:
        raise InputError(f"{path} holds a model of kind {kind!r}; upgrade kernreg to open it")
    try:
        if not isinstance(notes.get("target"), str | None):
            raise ValueError("the target's name is not text")
        with np.errstate(all="ignore"):  # wrong numbers are refused, so they need no warning
            if version < FORMAT_VERSION:  # which may have to be learnt again
                use_machine_code()
            model = lightly(_restore, kind, state, version)
    except KeyError as error:
        raise InputError(f"{path} is damaged: {error} is missing or unknown") from error
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    model.notes = notes
    return model


def load_job_model(path: PathLike) -> Any:
    """The same where only a `JobPredictor` will do."""
    if (model := load(path)).kind != "jobs":
        raise InputError(f"{path} is not a job model: fit one without --target")
    return model


def _restore(kind: str, state: State, version: int) -> Any:
    state = migrated(kind, state, version)
    if kind != "jobs":
        return regressor_class(kind).from_state(state)
    from kernreg.jobs.predictor import JobPredictor  # which a regressor need not wait for

    return JobPredictor.from_state(state)


class ModelWatcher:
    """The job model in a file that others replace. Threads may share it; at worst, two load."""

    def __init__(self, path: PathLike) -> None:
        self._path = path
        self._read: tuple[tuple[int, ...], Any] = ((), None)

    def current(self) -> Any:
        """The same `JobPredictor` until the file changes. A damaged file is read only once."""
        version, (known, found) = self._version(), self._read
        if version != known:
            try:
                found = load_job_model(self._path)
            except InputError as error:
                found = str(error)
            self._read = version, found
        if isinstance(found, str):
            raise InputError(found)
        return found

    def save(self, model: Any) -> None:
        """Replace the file by this model, which stays the current one."""
        model.save(self._path)
        self._read = self._version(), model

    def _version(self) -> tuple[int, ...]:
        status = os.stat(self._path)
        return status.st_ino, status.st_mtime_ns, status.st_size
