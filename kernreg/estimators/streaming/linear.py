"""The LHCb paper's linear model: normalise, fit θ, drop small θ, refit."""

from typing import Any, Self

import numpy as np
import pandas as pd

from kernreg.common.errors import InputError
from kernreg.common.model_file import State
from kernreg.common.text import listed
from kernreg.common.validation import check_probabilities, check_share
from kernreg.estimators.encoding import Encoding, check_lengths, holds_dates, split_columns
from kernreg.estimators.streaming.base import Batch, StreamingEstimator
from kernreg.estimators.streaming.running_fit import DEFAULT_THRESHOLD, RunningFit, decay_of
from kernreg.estimators.streaming.sketches import RowSample

_NUMERIC = ("boolean", "integer", "floating", "mixed-integer-float", "decimal", "empty")


class LinearEstimator(StreamingEstimator):
    """Streaming least squares on numeric features, in bounded memory.

    Features whose |θ| is below `threshold` times the largest are dropped and the rest refitted.
    The choice is made anew from all rows at every update, so a dropped feature can return.
    `half_life` is the number of rows after which a row counts half; None never forgets.
    A missing feature counts as its training mean, and collinear features share their slope.

    After fitting: `n_`, `theta_` (on z-scored features; 0 where dropped), `full_theta_` (before
    dropping), `selected_` (a mask), and `coef_` and `intercept_` in the features' own units.
    """

    kind, title, takes_text = "linear", "A linear model", False

    def __init__(
        self, threshold: float = DEFAULT_THRESHOLD, half_life: float | None = None
    ) -> None:
        self.threshold = threshold
        self.half_life = half_life

    def predict(self, X: Any) -> np.ndarray:
        """The estimates, of shape (n_rows,). A frame's columns are found by name."""
        features = self._encode(X)
        return self._fit.predict(self._model, features)

    def predict_quantile(self, X: Any, q: Any) -> np.ndarray:
        """The value that each row's target stays below with probability `q`; a column for each `q`.

        It is the estimate plus a quantile of the residuals, with no distribution assumed.
        """
        estimates, levels = self.predict(X), check_probabilities(q)
        rows = self._sample.rows
        residuals = rows[:, -1] - self._fit.predict(self._model, rows[:, :-1])
        # A fit follows its own rows more closely than it will follow new ones.
        mean_count = self._fit.mean_count
        n, unknowns = self._fit.weight / min(mean_count, 1), np.count_nonzero(self.coef_) + 1
        widening = np.sqrt((n + unknowns) / max(n - unknowns, 1))
        margin = self._sample.quantile(residuals, decay_of(self.half_life), levels, mean_count)
        return np.add.outer(estimates, widening * margin)

    def summary(self) -> dict[str, Any]:
        """With the `intercept`, and `theta` and `coefficients` by feature."""
        return super().summary() | {
            "theta": self._by_feature(self.theta_),
            "coefficients": self._by_feature(self.coef_),
            "intercept": self.intercept_,
        }

    def _learn(self, X: Any, batch: Batch, afresh: bool) -> None:
        given, rows, y, counts, decay = batch
        encoding = self._encoding_for(X) if afresh else self._encoding
        matrix = encoding.encode(X, type(self).__name__)
        check_lengths(len(matrix), given)
        matrix, p = matrix[rows], matrix.shape[1]
        fit = RunningFit.empty(p) if afresh else self._fit
        sample = RowSample.empty(p) if afresh else self._sample
        fit = fit.updated(matrix, y, decay, counts)
        self._adopt(encoding, fit, sample.updated(matrix, y, counts, decay))

    @staticmethod
    def _encoding_for(X: Any) -> Encoding:
        names, columns = split_columns(X)
        if not columns:
            raise InputError(
                f"X has 0 feature(s) (shape={np.shape(X)}) while a minimum of 1 is required; "
                "MLEEstimator needs none"
            )
        dates = tuple(p for p, column in enumerate(columns) if holds_dates(column))
        encoding = Encoding(names, [None] * len(columns), dates)
        found = zip(encoding.labels, columns, strict=True)
        if nominal := [label for label, column in found if _holds_categories(column)]:
            raise InputError(
                f"the linear model needs numbers, but column {listed(nominal)} holds categories; "
                "leave it out, fit one model for each of its values, or use the kernel method"
            )
        return encoding

    def _absorb(self, other: Self) -> None:
        if not self.__sklearn_is_fitted__():
            self._adopt(other._encoding, other._fit, other._sample)
            return
        ours, theirs = self._encoding.labels, other._encoding.labels
        named = self._encoding.names is not None and other._encoding.names is not None
        if len(ours) != len(theirs) or (named and set(ours) != set(theirs)):
            raise InputError(f"cannot merge a model of {listed(theirs)} into one of {listed(ours)}")
        order = [theirs.index(name) if named else j for j, name in enumerate(ours)] + [len(ours)]
        decay = decay_of(self.half_life)
        fit = self._fit.merged(other._fit.reordered(order), decay)
        sample = self._sample.merged(other._sample.reordered(order), other._fit.span, decay)
        self._adopt(self._encoding, fit, sample)

    def _adopt(self, encoding: Encoding, fit: RunningFit, sample: RowSample) -> None:
        linear = fit.linear(check_share(self.threshold, "threshold"))
        self._set_encoding(encoding)
        self._fit, self._sample, self._model, self.n_ = fit, sample, linear.model, fit.rows
        self.theta_, self.full_theta_ = linear.theta, linear.full_theta
        self.selected_, self.coef_, self.intercept_ = linear.selected, linear.coef, linear.intercept

    def to_state(self) -> State:
        """The model as JSON values and arrays."""
        state = self._fitted_state()
        return {**state, "encoding": self._encoding.to_state(), "sample": self._sample.to_state()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        """The model that `to_state` describes."""
        model, encoding = cls(**state["parameters"]), Encoding.from_state(state["encoding"])
        p = len(encoding.categories)
        fit = RunningFit.from_state(state["fit"], p)
        model._adopt(encoding, fit, RowSample.from_state(state["sample"], p))
        return model


def _holds_categories(column: Any) -> bool:
    if column.dtype.kind in "iufcbmM" or holds_dates(column):
        return False
    present = column[~pd.isna(column)]
    return len(present) > 0 and pd.api.types.infer_dtype(present) not in (*_NUMERIC, "mixed")
