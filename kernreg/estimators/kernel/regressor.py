"""Kernel regression behind scikit-learn's estimator protocol."""

from typing import Any, Self

import numpy as np
import pandas as pd

from kernreg.common.errors import warn
from kernreg.common.model_file import State
from kernreg.common.validation import check_probabilities, check_whole
from kernreg.compute.kernel.distances import fill_distances
from kernreg.estimators.base import Regressor, target_vector
from kernreg.estimators.encoding import Encoding
from kernreg.estimators.kernel.plan import read_plan, storable_parameters
from kernreg.estimators.kernel.settings import require_rows
from kernreg.estimators.kernel.smoother import Smoother
from kernreg.estimators.kernel.training import FitSummary, train


class KernelRegressor(Regressor):
    """Estimates a target as the mean of past rows, weighted by a kernel of their distance.

    Whichever of `bandwidth` and `weights` is not given is found by a genetic search on the
    leave-one-out `criterion`. With both given nothing is searched, and every "auto" is off.

    Args:
        kernel: "exponential_quadratic", "hyperbola_quadratic", "uniform" or "linear_fraction".
        criterion: "auto" (PRESS), "press", "press_star" or "stepss".
        bandwidth: Above 0, in the units of `pairwise_distances`.
        weights: A number for each feature, in order or by column name.
        nominal: Positions or names of nominal columns besides text, boolean and categorical ones.
        leave_out: "row", "duplicates" (identical rows together) or "auto".
        trend: True, False or "auto": smooth the residuals of an additive trend.
        log_target: True, False or "auto".
        log_features: True (every positive numeric column), False, a list of columns, or "auto".
        tol: Estimates stay within tol × the range of the smoothed quantity of the exact ones.
        warm_start: Start the search from the last fit's optimum.
        random_state: The seed of the search.
        n_jobs: Threads; None is every core that the process may use. It changes no result.

    Attributes:
        bandwidth_, weights_: The metric; if both were searched, the largest weight is 1.
        leave_out_, trend_, log_target_, log_features_: What each "auto" chose.
        history_: The best score by generation; those of a sample are scaled to meet the later.
        loo_rmse_, mean_rmse_: The leave-one-out RMSE of the fit and of the mean, in y's units.
        n_: The number of rows learnt.
    """

    kind, title = "kernel", "Kernel regression"
    _smoother: Smoother
    _summary: FitSummary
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
        """Learn from the table `X` (n_rows, n_features) and the targets `y` (n_rows,) alone."""
        nothing_to_search = self.bandwidth is not None and self.weights is not None
        return self._fit(X, y, min_rows=1 if nothing_to_search else 2)

    def fit_group(self, X: Any, y: Any) -> Self:
        """`fit`, even to a single row."""
        return self._fit(X, y, min_rows=1)

    def update(self, X: Any, y: Any) -> Self:
        """Add rows, and refit to all from the last optimum."""
        encoding = self.check_fitted()._encoding.extended(X)
        features = np.vstack([self._smoother.features.values, encoding.encode(X)])
        targets = np.append(self.training_targets(), target_vector(y, len(X)))
        return self._train(encoding, features, targets, warm=True)

    def partial_fit(self, X: Any, y: Any) -> Self:
        """Add rows, keeping the ranges, trend, metric and choices of the last `fit`."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y)
        encoding = self._encoding.extended(X, type(self).__name__)
        features = encoding.encode(X)
        targets = target_vector(y, len(features))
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
        """The estimates, of shape (n_rows,). A frame's columns are found by name."""
        features = self._encode(X)
        return self._smoother.estimates(features, self.n_jobs)

    def predict_quantile(self, X: Any, q: Any) -> np.ndarray:
        """The least value that neighbours with a share `q` of the weight do not exceed.

        The shape is (n_rows,), or (n_rows, len(q)) for a sequence of shares.
        """
        levels = check_probabilities(q, closed=True)
        features = self._encode(X)
        quantiles = self._smoother.quantiles(features, levels.ravel(), self.n_jobs)
        return quantiles if levels.ndim else quantiles[:, 0]

    def explain(self, X: Any, k: int = 5) -> pd.DataFrame:
        """The `k` past rows that weigh most in each estimate, nearest first.

        Columns: `query` and `row` (positions in `X` and in the training rows), `distance`,
        `coefficient`, `target`, `effective_neighbours` (1 / Σ b² over all rows), then the past
        row's features. Under a log or a trend, the coefficients apply to the smoothed quantity.
        """
        features, smoother = self._encode(X), self._smoother
        found = smoother.strongest(features, check_whole(k, "k"), self.n_jobs)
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

    def training_targets(self) -> np.ndarray:
        """The targets of all rows learnt, of shape (n_,); not a copy."""
        return self.check_fitted()._smoother.targets.values

    def left_out_estimates(self) -> tuple[np.ndarray, np.ndarray]:
        """Targets and their leave-one-out estimates, for up to 4,096 rows of the last fit."""
        actual, estimates = self.check_fitted()._summary.left_out
        return actual, estimates

    def logged_features(self) -> list[str]:
        """The labels of the features that are on a log scale."""
        labels = self.feature_labels()
        return [labels[p] for p in np.flatnonzero(self._smoother.transforms.floors)]

    def summary(self) -> dict[str, Any]:
        """With the metric, what each "auto" chose, and the leave-one-out errors."""
        fitted = ("leave_out", "trend", "log_target", "loo_rmse", "mean_rmse")
        return super().summary() | {
            "kernel": self.kernel,
            "bandwidth": self.bandwidth_,
            "weights": self._by_feature(self.weights_),
            "log_features": self.logged_features(),
            **{name: getattr(self, f"{name}_") for name in fitted},
        }

    def _fit(self, X: Any, y: Any, min_rows: int) -> Self:
        encoding, features = Encoding.learn_and_encode(X, self.nominal, self.n_jobs)
        require_rows(features, min_rows)
        return self._train(encoding, features, target_vector(y, len(features)), self.warm_start)

    def _train(
        self, encoding: Encoding, features: np.ndarray, targets: np.ndarray, warm: bool
    ) -> Self:
        plan = read_plan(self.get_params(deep=False), encoding)
        previous = None
        if warm and self.__sklearn_is_fitted__():
            old = self._encoding
            if old.names == encoding.names and np.array_equal(old.nominal, encoding.nominal):
                previous = self._smoother, self._summary
        return self._adopt(encoding, *train(encoding, features, targets, plan, previous))

    def _adopt(self, encoding: Encoding, smoother: Smoother, summary: FitSummary) -> Self:
        self._set_encoding(encoding)
        self._smoother, self._summary, self.n_ = smoother, summary, len(smoother.targets)
        self.bandwidth_, self.weights_ = smoother.bandwidth, smoother.weights.copy()
        self.trend_ = smoother.transforms.trend is not None
        self.log_target_ = smoother.transforms.target_floor > 0
        self.leave_out_, self.log_features_ = summary.leave_out, summary.log_features
        self.history_ = np.array(summary.history, dtype=np.float64)
        self.loo_rmse_, self.mean_rmse_ = summary.loo_rmse, summary.mean_rmse
        return self

    def to_state(self) -> State:
        """The model as JSON values and arrays."""
        self.check_fitted()
        return {
            "parameters": storable_parameters(self.get_params(deep=False), self._encoding),
            "encoding": self._encoding.to_state(),
            "smoother": self._smoother.to_state(),
            "findings": self._summary._asdict(),
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """The model that `to_state` describes."""
        encoding = Encoding.from_state(state["encoding"])
        smoother = Smoother.from_state(state["smoother"], encoding.nominal)
        summary = FitSummary(**state["findings"])
        return cls(**state["parameters"])._adopt(encoding, smoother, summary)
