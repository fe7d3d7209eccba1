"""Opening a saved model of any kind."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any, TypeVar, overload

import numpy as np

from kernreg.common.errors import InputError
from kernreg.common.files import PathLike
from kernreg.common.model_file import FORMAT_VERSION, State, Storable, read_model
from kernreg.common.optional import check_releases
from kernreg.compute.jit import lightly, use_machine_code
from kernreg.estimators.registry import REGRESSORS, regressor_class
from kernreg.migrations import migrated

if TYPE_CHECKING:
    from kernreg.estimators.grouped import GroupedRegressor
    from kernreg.estimators.kernel.regressor import KernelRegressor
    from kernreg.estimators.streaming.linear import LinearEstimator
    from kernreg.estimators.streaming.mle import MLEEstimator
    from kernreg.jobs.predictor import JobPredictor

    Model = JobPredictor | KernelRegressor | GroupedRegressor | LinearEstimator | MLEEstimator

Expected = TypeVar("Expected", bound=Storable)


@overload
def load(path: PathLike) -> Model: ...
@overload
def load(path: PathLike, expected: type[Expected]) -> Expected: ...
def load(path: PathLike, expected: type[Storable] = Storable) -> Storable:
    """The model that `save` or `kernreg fit` wrote to `path`, which must be of the class given."""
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
    except (ValueError, TypeError, LookupError, AttributeError, ArithmeticError) as error:
        check_releases()  # an old library fails in the same ways
        problem = f"{error} is missing or unknown" if isinstance(error, KeyError) else error
        raise InputError(f"{path} is damaged: {problem}") from error
    if not isinstance(model, expected):
        raise InputError(f"{path} holds a {type(model).__name__}, not a {expected.__name__}")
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
