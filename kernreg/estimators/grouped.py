"""One model for each value of a column, such as a production or a job type."""

import copy
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.base import clone

from kernreg.common import progress
from kernreg.common.errors import InputError
from kernreg.common.model_file import State
from kernreg.common.units import ceil_div
from kernreg.compute.threads import run_chunks
from kernreg.estimators.base import Regressor, counted_rows, weighted
from kernreg.estimators.encoding import (
    Encoding,
    as_frame,
    factorise,
    read_sample_weight,
    read_target,
)
from kernreg.estimators.kernel.settings import require_count
from kernreg.estimators.registry import methods, regressor_class

_FALLBACK_ROWS = 20_000
_LARGE_GROUP = 3000  # from here on, threads share a group's work instead of taking a group each


class Table(NamedTuple):
    """Rows to learn from, with their sample weights if they have any."""

    features: pd.DataFrame
    targets: np.ndarray
    counts: np.ndarray | None = None

    def take(self, rows: np.ndarray) -> "Table":
        counts = None if self.counts is None else self.counts[rows]
        return Table(self.features.take(rows), self.targets[rows], counts)


class GroupedRegressor(Regressor):
    """Fits a copy of `estimator` (by default a KernelRegressor) for each value of the column `by`.

    `X` is a frame that holds `by` beside the features. Rows in which it is missing make the group
    "". A group that training did not have is estimated by `fallback_`, which is fitted on an equal
    sample of every group. After fitting, `models_` maps each group, as text, to its model.
    """

    kind, title = "grouped", "One model for each group"

    def __init__(self, by: str | int, estimator: Any = None, n_jobs: int | None = None) -> None:
        self.by = by
        self.estimator = estimator
        self.n_jobs = n_jobs

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Learn from the frame `X` (n_rows, n_features + 1) and the targets `y` (n_rows,) alone."""
        table, groups = self._read(X, y, sample_weight, required=True)
        require_count(len(table.targets), 2)
        sample = np.concatenate([fallback_share(rows, len(groups)) for rows in groups.values()])
        fallback = learn_group(self.new_estimator(), table.take(sample), self.n_jobs)
        return self.set_models(self._learn(table, groups, {}, refit=False), fallback)

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Pass each group's rows to its model's `partial_fit`, and fit the groups that are new."""
        if not self.__sklearn_is_fitted__():
            return self.fit(X, y, sample_weight)
        return self._extend(X, y, sample_weight, refit=False)

    def condense(self, loss: float = 0.005) -> Self:
        """A new model in which each group's kernel model, and the fallback, is condensed."""
        if not hasattr(self.check_fitted().fallback_, "condense"):
            raise InputError(f"the {self.fallback_.kind} method keeps no rows to condense")

        def condense(model: Any) -> Any:
            with progress.listening(None):
                small = with_threads(model, 1).condense(loss)
            return small.set_params(n_jobs=model.n_jobs)

        models = [self.fallback_, *self.models_.values()]
        fallback, *models = run_chunks(condense, models, self.n_jobs, "Condensing groups")
        return copy.copy(self).set_models(dict(zip(self.models_, models, strict=True)), fallback)

    def predict(self, X: Any) -> np.ndarray:
        """Each row's estimate by the model of its group, of shape (n_rows,)."""
        return self._ask(X, (), lambda model, part: model.predict(part))

    def predict_quantile(self, X: Any, q: Any) -> np.ndarray:
        """Each row's quantiles by the model of its group: (n_rows,) or (n_rows, len(q))."""
        return self._ask(X, np.shape(q), lambda model, part: model.predict_quantile(part, q))

    def update(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows, and refit the groups that got some."""
        return self.check_fitted()._extend(X, y, sample_weight, refit=True)

    def feature_labels(self) -> list[str]:
        """The names of the features in order, without `by`."""
        return self.check_fitted().fallback_.feature_labels()

    def summary(self) -> dict[str, Any]:
        """With the `method` of the groups, the column `by`, and the summary of each of `groups`."""
        groups = {key: model.summary() for key, model in self.check_fitted().models_.items()}
        summary = super().summary() | {"method": self.fallback_.kind, "by": self.by}
        cells = sum(each.get("cells", 0) for each in groups.values())
        return summary | {"groups": groups} | ({"cells": cells} if cells else {})

    def _read(
        self, X: Any, y: Any, sample_weight: Any, required: bool
    ) -> tuple[Table, dict[str, np.ndarray]]:
        features, groups = self._split(X)
        counts = read_sample_weight(sample_weight, len(features))
        if isinstance(counted_rows(counts, required), np.ndarray) and counts is not None:
            groups = {
                key: kept for key, rows in groups.items() if len(kept := rows[counts[rows] > 0])
            }
        return Table(features, read_target(y, len(features)), counts), groups

    def _extend(self, X: Any, y: Any, sample_weight: Any, refit: bool) -> Self:
        table, groups = self._read(X, y, sample_weight, required=False)
        self.fallback_.predict(table.features.head(1))  # wrong columns fail before any change
        changed = self._learn(table, groups, self.models_, refit)
        return self.set_models(self.models_ | changed, self.fallback_)

    def _learn(
        self, table: Table, groups: dict[str, np.ndarray], known: dict[str, Any], refit: bool
    ) -> dict[str, Any]:
        def learn(key: str, n_jobs: int | None) -> Any:
            # A copy, so that a failure in a later group leaves every model as it was.
            model = copy.deepcopy(known[key]) if key in known else self.new_estimator()
            try:
                with progress.listening(None):
                    return learn_group(model, table.take(groups[key]), n_jobs, refit)
            except InputError as error:
                raise InputError(f"{self.by} {key!r}: {error}") from error

        sizes = {key: len(rows) + getattr(known.get(key), "n_", 0) for key, rows in groups.items()}
        small = [key for key in groups if sizes[key] < _LARGE_GROUP]
        large = [key for key in groups if sizes[key] >= _LARGE_GROUP]
        models = run_chunks(lambda key: learn(key, 1), small, self.n_jobs, "Fitting groups")
        models += run_chunks(lambda key: learn(key, self.n_jobs), large, 1, "Fitting large groups")
        return dict(zip(small + large, models, strict=True))

    def _ask(self, X: Any, shape: tuple[int, ...], question: Any) -> np.ndarray:
        self.check_fitted()
        features, groups = self._split(X)
        answers = np.empty((len(features), *shape))
        for done, (key, rows) in enumerate(groups.items()):
            progress.report("Predicting", done, len(groups))
            model = with_threads(self.models_.get(key, self.fallback_), self.n_jobs)
            with progress.listening(None):
                answers[rows] = question(model, features.take(rows))
        return answers

    def _split(self, X: Any) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
        frame = as_frame(X)
        if frame is None or self.by not in frame.columns:
            raise InputError(
                f"X must be a frame with the column {self.by!r}, which names the groups"
            )
        features = frame.drop(columns=self.by)
        # Decided on the whole table: within a group, a text column may be empty.
        mixed = features.loc[:, list(map(pd.api.types.is_object_dtype, features.dtypes))]
        if mixed.shape[1]:
            features = features.astype(
                dict.fromkeys(mixed.columns[Encoding.learn(mixed).nominal], "category")
            )
        return features, group_rows(frame[self.by])

    def new_estimator(self) -> Regressor:
        """An unfitted model for one group."""
        if self.estimator is None:
            return regressor_class("kernel")()
        if getattr(self.estimator, "kind", None) not in methods():
            names = [regressor_class(kind).__name__ for kind in methods()]
            raise InputError(f"estimator must be one of {', '.join(names)}")
        return clone(self.estimator)

    def set_models(self, models: dict[str, Any], fallback: Any) -> Self:
        """Become the fit that has these fitted models by group, and this fallback."""
        self.models_, self.fallback_ = dict(sorted(models.items())), fallback
        self.n_ = sum(model.n_ for model in models.values())
        return self

    def to_state(self) -> State:
        """The model as JSON values and arrays."""
        self.check_fitted()
        return {
            "by": self.by,
            "method": self.fallback_.kind,
            "fallback": self.fallback_.to_state(),
            "models": {key: model.to_state() for key, model in self.models_.items()},
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        """The model that `to_state` describes."""
        if not isinstance(state["by"], str | int):
            raise ValueError("the column of the groups has no name")
        restore = regressor_class(state["method"]).from_state
        fallback = restore(state["fallback"])
        models = {key: restore(stored) for key, stored in state["models"].items()}
        return cls(state["by"], clone(fallback)).set_models(models, fallback)


def group_rows(column: pd.Series) -> dict[str, np.ndarray]:
    """The positions of each group's rows, by group in sorted order."""
    codes, found = factorise(column)
    keys = sorted({*found, ""})
    places = {key: place for place, key in enumerate(keys)}
    numbers = np.array([places[key] for key in [*found, ""]], np.min_scalar_type(len(keys)))[codes]
    bounds = np.cumsum(np.bincount(numbers, minlength=len(keys)))[:-1]
    parts = np.split(np.argsort(numbers, kind="stable"), bounds)
    return {key: rows for key, rows in zip(keys, parts, strict=True) if len(rows)}


def fallback_share(rows: np.ndarray, group_count: int) -> np.ndarray:
    """Those of a group's rows that the fallback learns from, evenly spaced."""
    return rows[:: ceil_div(len(rows), ceil_div(_FALLBACK_ROWS, group_count))]


def learn_group(model: Any, table: Table, n_jobs: int | None, refit: bool = False) -> Any:
    """Fit a new model or add rows to a fitted one, whose own thread setting is kept."""
    view = with_threads(model, n_jobs)
    if not model.__sklearn_is_fitted__():
        view.fit_group(*table)
    else:
        (view.update if refit else view.partial_fit)(*table[:2], **weighted(table.counts))
    return view if view is model else view.set_params(n_jobs=model.n_jobs)


def with_threads(model: Any, n_jobs: int | None) -> Any:
    """`model`, or a view of it that uses `n_jobs` threads."""
    if n_jobs is None or not hasattr(model, "n_jobs"):
        return model
    view = copy.copy(model)
    view.n_jobs = n_jobs
    return view
