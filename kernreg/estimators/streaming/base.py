"""What MLEEstimator and LinearEstimator share: scikit-learn's protocol around a running fit."""

import warnings
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import DataConversionWarning
from sklearn.utils.validation import check_is_fitted

from kernreg.common.errors import InputError
from kernreg.common.model_file import State, Storable
from kernreg.estimators.encoding import read_target
from kernreg.estimators.streaming.running_fit import RunningFit, decay_of


class StreamingEstimator(Storable, RegressorMixin, BaseEstimator):
    """A refused batch changes nothing: the new state is complete before it replaces the old."""

    half_life: float | None
    _fit: RunningFit

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from these rows alone."""
        target = _target(y)
        if len(target) == 0:
            raise InputError("there are no rows to learn from (0 samples)")
        self._learn(X, target, afresh=True)
        return self

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Learn from these rows too. The result does not depend on how rows are batched."""
        target = _target(y)
        if len(target):
            self._learn(X, target, afresh=not self.__sklearn_is_fitted__())
        elif X is not None:
            check_lengths(len(X), target)
        return self

    def merge(self, other: Self) -> Self:
        """Take in what `other` has learnt, as if its rows had come after ours."""
        if type(other) is not type(self):
            raise InputError(f"cannot merge a {type(other).__name__} into a {type(self).__name__}")
        if decay_of(other.half_life) != decay_of(self.half_life):
            raise InputError(f"cannot merge half_life={other.half_life} into {self.half_life}")
        if other.__sklearn_is_fitted__():
            self._absorb(other)
        return self

    def _learn(self, X: Any, y: np.ndarray, afresh: bool) -> None:
        raise NotImplementedError

    def _absorb(self, other: Self) -> None:
        raise NotImplementedError

    def _fitted_state(self) -> State:
        check_is_fitted(self)
        return {"parameters": self.get_params(), "fit": self._fit.to_state()}

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_fit")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def check_lengths(rows: int, y: np.ndarray) -> None:
    if rows != len(y):
        raise InputError(f"inconsistent numbers of samples: X has {rows} rows and y {len(y)}")


def _target(y: Any) -> np.ndarray:
    target = read_target(y)
    if np.asarray(y).ndim == 2:
        message = "A column-vector y was passed when a 1d array was expected"
        warnings.warn(message, DataConversionWarning, stacklevel=3)
    return target
