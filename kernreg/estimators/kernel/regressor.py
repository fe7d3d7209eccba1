"""Kernel regression behind scikit-learn's estimator protocol."""

import warnings
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.exceptions import DataConversionWarning, NotFittedError

from kernreg.common.errors import InputError, warn
from kernreg.common.model_file import State, Storable
from kernreg.compute.kernel.distances import fill_distances
from kernreg.estimators.encoding import Encoding, read_target
from kernreg.estimators.kernel.plan import read_plan, storable_parameters
from kernreg.estimators.kernel.settings import require_rows
from kernreg.estimators.kernel.smoother import Smoother
from kernreg.estimators.kernel.training import Findings, train
from kernreg.estimators.kernel.tuning.scoring import Spread


class KernelRegressor(Storable, RegressorMixin, BaseEstimator):
    """Estimates a target as the mean of past rows, weighted by a kernel of their distance.

    Whichever of `bandwidth` and `weights` is not given is found by a genetic search on the
    leave-one-out `criterion`. With both given nothing is searched, and every "auto" is off.

    Parameters
    ----------
    kernel : "exponential_quadratic", "hyperbola_quadratic", "uniform" or "linear_fraction"
    criterion : "auto" (PRESS), "press", "press_star" or "stepss"
    bandwidth : float above 0, optional
    weights : a number for each feature, in order or by column name, optional
    nominal : positions or names of further nominal columns; text, boolean and categorical
        columns are nominal anyway
    leave_out : "row", "duplicates" (identical rows together) or "auto"
    trend : True, False or "auto": smooth the residuals of a linear trend
    log_target : True, False or "auto"
    log_features : True (every positive numeric column), False, a list of columns, or "auto"
    tol : estimates stay within tol × the range of the smoothed quantity of the exact ones
    warm_start : start the search from the last fit's optimum
    random_state : seed of the search
    n_jobs : threads; None is every core that the process may use. It changes no result.

    Attributes
    ----------
    bandwidth_, weights_ : the metric; if both were searched, the largest weight is 1
    leave_out_, trend_, log_target_, log_features_ : what each "auto" chose
    history_ : the best score by generation; those found on a sample are scaled to meet the later
    loo_rmse_, mean_rmse_ : the leave-one-out error of the fit, and of the plain mean
    n_ : the number of rows learnt
    """

    kind = "kernel"
    _encoding: Encoding
    _smoother: Smoother
    _findings: Findings
    log_target_: bool

    def __init__(
        self,
        kernel: str = "exponential_quadratic",
        criterion: str = "auto",
        bandwidth: float | None = None,
        weights: Any = None,
        nominal: Any = None,
        leave_out: str = "auto",
        trend: bool | str = "auto",
        log_target: bool | str = "auto",
        log_features: Any = "auto",
        tol: float = 1e-4,
        warm_start: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.kernel = kernel
        self.criterion = criterion
        self.bandwidth = bandwidth
        self.weights = weights
        self.nominal = nominal
        self.leave_out = leave_out
        self.trend = trend
        self.log_target = log_target
        self.log_features = log_features
        self.tol = tol
        self.warm_start = warm_start
        self.random_state = random_state
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any) -> Self:
        nothing_to_search = self.bandwidth is not None and self.weights is not None
        return self._fit_rows(X, y, least=1 if nothing_to_search else 2)

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Add rows, keeping the ranges, trend, metric and choices of the last `fit`."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y)
        encoding = self._encoding.extended(X, type(self).__name__)
        features = encoding.encode(X)
        targets = _targets(y, len(features))
        if self.log_target_ and (count := int((targets <= 0).sum())):
            floor = self._smoother.transforms.target_floor
            warn(
                f"{count} targets of 0 or less count as {floor:.3g}, as this model takes their log"
            )
        if len(targets):
            self._encoding = encoding
            self._smoother.append(features, targets, self.n_jobs)
            self.n_ = len(self._smoother.targets)
        return self

    def predict(self, X: Any) -> np.ndarray:
        features = self._queries(X)
        return self._smoother.estimates(features, self.n_jobs)

    def predict_quantile(self, X: Any, q: Any) -> np.ndarray:
        """The least value that neighbours with a share `q` of the weight do not exceed.

        For a sequence of shares, the result has a column for each.
        """
        levels = np.asarray(q)
        if (
            levels.dtype.kind not in "iuf"
            or levels.ndim > 1
            or not ((levels >= 0) & (levels <= 1)).all()
        ):
            raise InputError(f"q must be a share from 0 to 1, or a list of them, not {q!r}")
        features = self._queries(X)
        quantiles = self._smoother.quantiles(features, levels.ravel(), self.n_jobs)
        return quantiles if levels.ndim else quantiles[:, 0]

    def explain(self, X: Any, k: int = 5) -> pd.DataFrame:
        """The `k` past rows that weigh most in each estimate, nearest first.

        Columns: `query` and `row` (positions in `X` and in the training rows), `distance`,
        `coefficient`, `target`, `effective_neighbours` (1 / Σ b² over all rows), then the past
        row's features. Under a log or a trend, the coefficients apply to the smoothed quantity.
        """
        if not isinstance(k, int | np.integer) or k < 1:
            raise InputError(f"k must be a whole number of at least 1, not {k!r}")
        features, smoother = self._queries(X), self._smoother
        found = smoother.strongest(features, k, self.n_jobs)
        queries = np.repeat(np.arange(len(found)), [len(rows) for rows, _, _ in found])
        rows = np.array([row for near, _, _ in found for row in near], np.int64)
        past, distances = smoother.features.values[rows], np.empty(len(rows))
        ours, theirs = smoother.transforms.points(features), smoother.transforms.points(past)
        for i, start in enumerate(np.searchsorted(queries, np.arange(len(found)))):
            part = slice(start, start + len(found[i][0]))
            out = distances[None, part]
            fill_distances(ours[i : i + 1], theirs[part], smoother.space, smoother.weights, out, 1)
        table = pd.DataFrame(
            {
                "query": queries,
                "row": rows,
                "distance": distances,
                "coefficient": np.array([b for _, near, _ in found for b in near]),
                "target": smoother.targets.values[rows],
                "effective_neighbours": np.array([size for _, _, size in found])[queries],
            }
        )
        described = self._encoding.decode(past)
        clashes = {name: f"{name}_feature" for name in table.columns}
        return pd.concat([table, described.rename(columns=clashes)], axis="columns")

    def _fit_rows(self, X: Any, y: Any, least: int, spread: Spread | None = None) -> Self:
        encoding, features = Encoding.learn_and_encode(X, self.nominal)
        require_rows(features, least)
        return self._fit_encoded(
            encoding, features, _targets(y, len(features)), self.warm_start, spread
        )

    def _fit_encoded(
        self,
        encoding: Encoding,
        features: np.ndarray,
        targets: np.ndarray,
        warm: bool,
        spread: Spread | None,
    ) -> Self:
        plan = read_plan(self.get_params(deep=False), encoding)._replace(spread=spread)
        previous = None
        if warm and self.__sklearn_is_fitted__():
            old = self._encoding
            if old.names == encoding.names and np.array_equal(old.nominal, encoding.nominal):
                previous = self._smoother, self._findings
        return self._take(encoding, *train(encoding, features, targets, plan, previous))

    def _update(self, X: Any, y: Any, spread: Spread | None = None) -> Self:
        """Add rows, and refit to all from the last optimum."""
        encoding = self._encoding.extended(X)
        features = np.vstack([self._smoother.features.values, encoding.encode(X)])
        targets = np.append(self._smoother.targets.values, read_target(y, len(X)))
        return self._fit_encoded(encoding, features, targets, warm=True, spread=spread)

    def _take(self, encoding: Encoding, smoother: Smoother, findings: Findings) -> Self:
        self._encoding, self._smoother, self._findings = encoding, smoother, findings
        self.n_, self.n_features_in_ = smoother.features.values.shape
        self.__dict__.pop("feature_names_in_", None)
        if encoding.names is not None:
            self.feature_names_in_ = np.array(encoding.names, dtype=object)
        self.bandwidth_, self.weights_ = smoother.bandwidth, smoother.weights.copy()
        self.trend_ = smoother.transforms.trend is not None
        self.log_target_ = smoother.transforms.target_floor > 0
        self.leave_out_, self.log_features_ = findings.leave_out, findings.log_features
        self.history_ = np.array(findings.history, dtype=np.float64)
        self.loo_rmse_, self.mean_rmse_ = findings.loo_rmse, findings.mean_rmse
        return self

    def _left_out(self) -> tuple[np.ndarray, np.ndarray]:
        """Targets and their leave-one-out estimates, for some thousand rows of the last fit."""
        actual, estimates = self._findings.left_out
        return actual, estimates

    def _queries(self, X: Any) -> np.ndarray:
        self._require_fit()
        return self._encoding.encode(X, type(self).__name__)

    def _require_fit(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError("this KernelRegressor is not fitted yet: call fit first")

    def to_state(self) -> State:
        self._require_fit()
        return {
            "parameters": storable_parameters(self.get_params(deep=False), self._encoding),
            "encoding": self._encoding.to_state(),
            "smoother": self._smoother.to_state(),
            "findings": self._findings.to_state(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        encoding = Encoding.from_state(state["encoding"])
        smoother = Smoother.from_state(state["smoother"], encoding.nominal)
        findings = Findings.from_state(state["findings"])
        return cls(**state["parameters"])._take(encoding, smoother, findings)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_smoother")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags


def _targets(y: Any, n: int) -> np.ndarray:
    targets = read_target(y, n)
    if np.asarray(y).ndim == 2:
        message = "A column-vector y was passed when a 1d array was expected"
        warnings.warn(message, DataConversionWarning, stacklevel=3)
    return targets
