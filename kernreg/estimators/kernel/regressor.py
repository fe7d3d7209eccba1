"""Kernel regression behind scikit-learn's estimator protocol."""

import copy
from typing import Any, Self

import numpy as np
import pandas as pd

from kernreg.common.errors import InputError, warn
from kernreg.common.model_file import State
from kernreg.common.validation import check_probabilities, check_whole, is_number
from kernreg.compute.kernel.distances import fill_distances
from kernreg.estimators.base import Regressor, counted_rows, target_vector
from kernreg.estimators.encoding import Encoding, read_sample_weight
from kernreg.estimators.kernel.condensing import Condensed, condense
from kernreg.estimators.kernel.examples import Examples
from kernreg.estimators.kernel.plan import read_plan, storable_parameters
from kernreg.estimators.kernel.settings import require_rows
from kernreg.estimators.kernel.smoother import Smoother
from kernreg.estimators.kernel.training import FitSummary, spread_of, train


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
        calibrate: True, False or "auto": quantiles from the leave-one-out errors, which hold for
            new rows. If False, they are the weighted quantiles of the neighbours.

    Attributes:
        bandwidth_, weights_: The metric; if both were searched, the largest weight is 1.
        leave_out_, trend_, log_target_, log_features_, calibrate_: What each "auto" chose.
        history_: The best score by generation; those of a sample are scaled to meet the later.
        loo_rmse_, mean_rmse_: The leave-one-out RMSE of the fit and of the mean, in y's units.
        n_, n_cells_: The rows learnt; the rows that stand for them if condensed, else None.
    """

    kind, title = "kernel", "Kernel regression"
    _smoother: Smoother
    _summary: FitSummary
    log_target_: bool
    n_cells_: int | None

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
        calibrate: bool | str = "auto",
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
        self.calibrate = calibrate

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from the table `X` (n_rows, n_features) and the targets `y` (n_rows,) alone.

        A row with a `sample_weight` of 3 counts as that row three times.
        """
        nothing_to_search = self.bandwidth is not None and self.weights is not None
        return self._fit(X, y, sample_weight, min_rows=1 if nothing_to_search else 2)

    def fit_group(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`fit`, even to a single row."""
        return self._fit(X, y, sample_weight, min_rows=1)

    def update(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows, and refit to all from the last optimum."""
        known = self._whole("learn more rows").examples
        encoding = self._encoding.extended(X)
        added, skipped = _examples(encoding.encode(X), y, sample_weight, required=False)
        skipped = np.append(self._skipped, self.n_ + skipped)
        return self._train(encoding, known.joined(added), skipped, warm=True)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows, keeping the ranges, trend, metric, spread and choices of the last `fit`."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        smoother = self._whole("learn more rows")
        encoding = self._encoding.extended(X, type(self).__name__)
        added, skipped = _examples(encoding.encode(X), y, sample_weight, required=False)
        skipped = np.append(self._skipped, self.n_ + skipped)
        if self.log_target_ and (count := int((added.targets <= 0).sum())):
            floor = smoother.transforms.target_floor
            warn(
                f"{count} targets of 0 or less count as {floor:.3g}, as this model takes their log"
            )
        if len(added.targets):
            self._encoding = encoding
            smoother.append(added, self.n_jobs)
            self.n_ = len(smoother.targets)
        self._skipped: np.ndarray = skipped
        return self

    def condense(self, loss: float = 0.005) -> Self:
        """A new model of few weighted rows, whose held-out RMSE is at most the share `loss` higher.

        It predicts, gives quantiles and can be saved, but neither learns nor explains.
        """
        whole = self._whole("be condensed again")
        if not is_number(loss) or not 0 <= loss < np.inf:
            raise InputError(f"loss must be a share of 0 or more, such as 0.005, not {loss!r}")
        together = self.leave_out_ == "duplicates"
        cells = condense(whole, together, loss, self.n_jobs)
        # Cells cannot give the quantiles of neighbours.
        cells.spread = whole.spread or spread_of(
            whole, self._encoding.nominal, together, self.n_jobs
        )
        cells.calibrated = cells.spread is not None
        summary = self._summary._replace(left_out=np.empty((2, 0)))
        return copy.copy(self)._adopt(self._encoding, cells, summary, self._skipped[:0])

    def predict(self, X: Any) -> np.ndarray:
        """The conditional means, of shape (n_rows,). A frame's columns are found by name."""
        features = self._encode(X)
        return self._smoother.estimates(features, self.n_jobs)

    def predict_quantile(self, X: Any, q: Any) -> np.ndarray:
        """The value that a share `q` of such runs do not exceed; 0.5 gives the typical run.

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
        smoother, features = self._whole("name past rows"), self._encode(X)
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
                "row": rows + self._skipped.searchsorted(rows, side="right"),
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
        """The targets of all rows learnt, of shape (n_,); none if condensed. Not a copy."""
        return np.empty(0) if self.check_fitted().n_cells_ else self._smoother.targets.values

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
            **({"cells": self.n_cells_} if self.n_cells_ else {}),
        }

    def _whole(self, wish: str) -> Smoother:
        if self.check_fitted().n_cells_:
            raise InputError(
                f"a condensed model has no training rows, so it cannot {wish}: use the model that "
                "it came from, or fit again"
            )
        return self._smoother

    def _fit(self, X: Any, y: Any, sample_weight: Any, min_rows: int) -> Self:
        encoding, features = Encoding.learn_and_encode(X, self.nominal, self.n_jobs)
        require_rows(features, min_rows)
        examples, skipped = _examples(features, y, sample_weight, required=True)
        return self._train(encoding, examples, skipped, self.warm_start)

    def _train(
        self, encoding: Encoding, examples: Examples, skipped: np.ndarray, warm: bool
    ) -> Self:
        plan = read_plan(self.get_params(deep=False), encoding)
        previous = None
        if warm and self.__sklearn_is_fitted__() and not self.n_cells_:
            old = self._encoding
            if old.names == encoding.names and np.array_equal(old.nominal, encoding.nominal):
                previous = self._smoother, self._summary
        return self._adopt(encoding, *train(encoding, examples, plan, previous), skipped)

    def _adopt(
        self, encoding: Encoding, smoother: Smoother, summary: FitSummary, skipped: np.ndarray
    ) -> Self:
        self._set_encoding(encoding)
        self._skipped = skipped
        self._smoother, self._summary, self.n_ = smoother, summary, len(smoother.targets)
        self.n_cells_, self.calibrate_ = None, smoother.calibrated
        if isinstance(smoother, Condensed):
            self.n_, self.n_cells_ = smoother.n_rows, self.n_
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
            "skipped": self._skipped,
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """The model that `to_state` describes."""
        encoding = Encoding.from_state(state["encoding"])
        kind = Condensed if "condensed" in state["smoother"] else Smoother
        smoother = kind.from_state(state["smoother"], encoding.nominal)
        summary = FitSummary(**state["findings"])
        skipped = np.array(state["skipped"], np.int64).ravel()
        return cls(**state["parameters"])._adopt(encoding, smoother, summary, skipped)


def _examples(
    features: np.ndarray, y: Any, sample_weight: Any, required: bool
) -> tuple[Examples, np.ndarray]:
    """The rows that count, and for each one of weight 0 how many of those precede it."""
    targets = target_vector(y, len(features))
    counts = read_sample_weight(sample_weight, len(features))
    zeros = np.flatnonzero([] if counts is None else counts == 0)
    counted = Examples(features, targets, counts).take(counted_rows(counts, required))
    return counted, zeros - np.arange(len(zeros))
