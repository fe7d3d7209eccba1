"""What every regressor offers, to scikit-learn and to the rest of this package."""

import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from sklearn.exceptions import DataConversionWarning, NotFittedError

from kernreg.common.errors import InputError
from kernreg.common.model_file import Storable
from kernreg.estimators.encoding import Encoding, read_target

if TYPE_CHECKING:  # scikit-learn has no types, and an untyped base would allow any attribute

    class RegressorMixin:
        def score(self, X: Any, y: Any, sample_weight: Any = None) -> float: ...

    class BaseEstimator:
        def get_params(self, deep: bool = True) -> dict[str, Any]: ...
        def set_params(self, **params: Any) -> Self: ...
        def __sklearn_tags__(self) -> Any: ...

else:
    from sklearn.base import BaseEstimator, RegressorMixin


class Regressor(Storable, RegressorMixin, BaseEstimator):
    """Has `fit`, `partial_fit`, `predict` and `predict_quantile`; once fitted, `n_` rows.

    A subclass that `registry` lists can be fitted by the commands, grouped, saved and reported.
    """

    title: ClassVar[str]  # begins a sentence in a report
    takes_features: ClassVar[bool] = True
    takes_text: ClassVar[bool] = True
    n_: int
    fit: Callable[..., Self]
    partial_fit: Callable[..., Self]
    _encoding: Encoding

    def update(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows, and bring the whole fit up to date with them, as `kernreg update` does."""
        return self.partial_fit(X, y, **weighted(sample_weight))

    def fit_group(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`fit` for one of many groups, which may have a single row."""
        return self.fit(X, y, **weighted(sample_weight))

    def summary(self) -> dict[str, Any]:
        """What the fit found, as JSON values: `method`, `rows`, `features` and its own figures."""
        rows = self.check_fitted().n_
        return {"method": self.kind, "rows": rows, "features": self.feature_labels()}

    def _by_feature(self, values: np.ndarray) -> dict[str, float]:
        return dict(zip(self.feature_labels(), values.tolist(), strict=True))

    def feature_labels(self) -> list[str]:
        """The names of the features in order: x0, x1, ... if they had none."""
        return self.check_fitted()._encoding.labels

    def categories(self) -> dict[str, list[str]]:
        """The values that training had in each nominal feature, by its label."""
        pairs = zip(self.feature_labels(), self._encoding.categories, strict=True)
        return {label: values for label, values in pairs if values is not None}

    def check_fitted(self) -> Self:
        """Return the model, or raise NotFittedError."""
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"this {type(self).__name__} is not fitted yet: call fit first")
        return self

    def _set_encoding(self, encoding: Encoding) -> None:
        self._encoding, self.n_features_in_ = encoding, len(encoding.categories)
        self.__dict__.pop("feature_names_in_", None)
        if encoding.names is not None:
            self.feature_names_in_ = np.array(encoding.names, dtype=object)

    def _encode(self, X: Any) -> np.ndarray:
        return self.check_fitted()._encoding.encode(X, type(self).__name__)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "n_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def weighted(sample_weight: Any) -> dict[str, Any]:
    """The keyword, only if it is used: a regressor need not take it."""
    return {} if sample_weight is None else {"sample_weight": sample_weight}


def counted_rows(counts: np.ndarray | None, required: bool) -> np.ndarray | slice:
    """The rows whose sample weight is not 0. A fit from nothing has `required` some."""
    if counts is None or counts.all():
        return slice(None)
    if required and not counts.any():
        raise InputError("every sample weight is zero, so there is no row to learn from")
    return np.flatnonzero(counts)


def target_vector(y: Any, n_rows: int | None = None) -> np.ndarray:
    """`read_target`, with the warning that scikit-learn expects for a column vector."""
    targets = read_target(y, n_rows)
    if np.asarray(y).ndim == 2:
        message = "A column-vector y was passed when a 1d array was expected"
        warnings.warn(message, DataConversionWarning, stacklevel=3)
    return targets
