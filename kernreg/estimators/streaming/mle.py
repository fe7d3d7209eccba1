"""The LHCb paper's naive estimator: the maximum-likelihood Gaussian of the target."""

from typing import Any, Self

import numpy as np

from kernreg.common.errors import InputError
from kernreg.common.model_file import State
from kernreg.common.validation import check_probabilities
from kernreg.estimators.encoding import check_lengths
from kernreg.estimators.streaming.base import Batch, StreamingEstimator
from kernreg.estimators.streaming.running_fit import RunningFit, decay_of
from kernreg.estimators.streaming.sketches import ValueHistogram


class MLEEstimator(StreamingEstimator):
    """Predicts the mean of the targets seen, in bounded memory. `X` is ignored and may be None.

    `half_life` is the number of rows after which a row counts half; None never forgets.
    After fitting: `n_` (rows seen), `mean_` and `std_` (which divides by n).
    """

    kind, title, takes_features = "mle", "The plain mean", False

    def __init__(self, half_life: float | None = None) -> None:
        self.half_life = half_life

    def predict(self, X: Any = None) -> np.ndarray:
        """The mean, once for each row of `X`, or once if there is none."""
        self.check_fitted()
        return np.full(_count_rows(X), self.mean_)

    def predict_quantile(self, X: Any, q: Any) -> np.ndarray:
        """The value that a new target stays below with probability `q`; a column for each `q`.

        It is read from a histogram of the targets, not from the Gaussian: memory is skewed.
        """
        self.check_fitted()
        quantile = self._histogram.quantile(check_probabilities(q), self._fit.mean_count)
        return np.full((_count_rows(X), *quantile.shape), quantile)

    def feature_labels(self) -> list[str]:
        """None, as this model uses no feature."""
        return []

    def summary(self) -> dict[str, Any]:
        """With the `mean` and the `std`."""
        return super().summary() | {"mean": self.mean_, "std": self.std_}

    def _learn(self, X: Any, batch: Batch, afresh: bool) -> None:
        given, _, y, counts, decay = batch
        if X is not None:
            check_lengths(_count_rows(X), given)
        width = X.shape[1] if len(getattr(X, "shape", ())) == 2 else None
        known = None if afresh else getattr(self, "n_features_in_", None)
        if None not in (width, known) and width != known:  # a sign that tables were mixed up
            raise InputError(
                f"X has {width} features, but MLEEstimator is expecting {known} features as input"
            )
        fit = RunningFit.empty(0) if afresh else self._fit
        histogram = ValueHistogram() if afresh else self._histogram
        fit = fit.updated(np.empty((len(y), 0)), y, decay, counts)
        self._adopt(fit, histogram.updated(y, counts, decay))
        if width is not None:
            self.n_features_in_ = width
        elif afresh:
            self.__dict__.pop("n_features_in_", None)

    def _absorb(self, other: Self) -> None:
        if not self.__sklearn_is_fitted__():
            self._adopt(other._fit, other._histogram)
            return
        decay = decay_of(self.half_life)
        histogram = self._histogram.merged(other._histogram, other._fit.span, decay)
        self._adopt(self._fit.merged(other._fit, decay), histogram)

    def _adopt(self, fit: RunningFit, histogram: ValueHistogram) -> None:
        self._fit, self._histogram = fit, histogram
        self.n_ = fit.rows
        self.mean_, self.std_ = float(fit.means[-1]), float(fit.stds[-1])

    def to_state(self) -> State:
        """The model as JSON values and arrays."""
        return {**self._fitted_state(), "histogram": self._histogram.to_state()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        """The model that `to_state` describes."""
        model = cls(**state["parameters"])
        fit = RunningFit.from_state(state["fit"], 0)
        model._adopt(fit, ValueHistogram.from_state(state["histogram"]))
        return model

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.regressor_tags.poor_score = True
        tags.no_validation = tags.input_tags.sparse = True
        return tags


def _count_rows(X: Any) -> int:
    if X is None:
        return 1
    shape = X.shape if hasattr(X, "shape") else np.asarray(X, dtype=object).shape
    if not shape:
        raise InputError(f"X must be a table with a row for each prediction, or None, not {X!r}")
    return int(shape[0])
