"""What MLEEstimator and LinearEstimator share: scikit-learn's protocol around a running fit."""

from typing import Any, Self

import numpy as np

from kernreg.common.errors import InputError
from kernreg.common.model_file import State
from kernreg.estimators.base import Regressor, target_vector
from kernreg.estimators.encoding import check_lengths
from kernreg.estimators.streaming.running_fit import RunningFit, decay_of


class StreamingEstimator(Regressor):
    """A refused batch changes nothing: the new state is complete before it replaces the old."""

    half_life: float | None
    _fit: RunningFit

    def fit(self, X: Any, y: Any) -> Self:
        """Learn from the table `X` (n_rows, n_features) and the targets `y` (n_rows,) alone."""
        target = target_vector(y)
        if len(target) == 0:
            raise InputError("there are no rows to learn from (0 samples)")
        self._learn(X, target, afresh=True)
        return self

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Learn from these rows too. The result does not depend on how rows are batched."""
        target = target_vector(y)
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

    def reset(self) -> Self:
        """Forget all rows, and keep the parameters."""
        self.__dict__ = self.get_params()
        return self

    def _learn(self, X: Any, y: np.ndarray, afresh: bool) -> None:
        raise NotImplementedError

    def _absorb(self, other: Self) -> None:
        raise NotImplementedError

    def _fitted_state(self) -> State:
        self.check_fitted()
        return {"parameters": self.get_params(), "fit": self._fit.to_state()}
