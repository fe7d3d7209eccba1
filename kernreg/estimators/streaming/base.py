"""What MLEEstimator and LinearEstimator share: scikit-learn's protocol around a running fit."""

from typing import Any, NamedTuple, Self

import numpy as np

from kernreg.common.errors import InputError
from kernreg.common.model_file import State
from kernreg.estimators.base import Regressor, counted_rows, target_vector
from kernreg.estimators.encoding import check_lengths, read_sample_weight
from kernreg.estimators.streaming.running_fit import RunningFit, decay_of


class Batch(NamedTuple):
    """New targets, and what is needed to learn from those that count."""

    given: np.ndarray
    rows: np.ndarray | slice  # whose sample weight is not 0
    y: np.ndarray
    counts: np.ndarray | None
    decay: float

    @classmethod
    def of(cls, y: np.ndarray, sample_weight: Any, half_life: Any, required: bool) -> "Batch":
        counts = read_sample_weight(sample_weight, len(y))
        rows = counted_rows(counts, required)
        return cls(y, rows, y[rows], None if counts is None else counts[rows], decay_of(half_life))


class StreamingEstimator(Regressor):
    """A refused batch changes nothing: the new state is complete before it replaces the old."""

    half_life: float | None
    _fit: RunningFit

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from the table `X` (n_rows, n_features) and the targets `y` (n_rows,) alone.

        A row with a `sample_weight` of 3 counts as that row three times, also for `half_life`.
        """
        target = target_vector(y)
        if len(target) == 0:
            raise InputError("there are no rows to learn from (0 samples)")
        self._learn(X, Batch.of(target, sample_weight, self.half_life, required=True), afresh=True)
        return self

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from these rows too. The result does not depend on how rows are batched."""
        batch = Batch.of(target_vector(y), sample_weight, self.half_life, required=False)
        if len(batch.y):
            self._learn(X, batch, afresh=not self.__sklearn_is_fitted__())
        elif X is not None:
            check_lengths(len(X), batch.given)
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

    def _learn(self, X: Any, batch: Batch, afresh: bool) -> None:
        raise NotImplementedError

    def _absorb(self, other: Self) -> None:
        raise NotImplementedError

    def _fitted_state(self) -> State:
        self.check_fitted()
        return {"parameters": self.get_params(), "fit": self._fit.to_state()}
