"""Fitting and updating a regressor from a table whose columns are chosen by name."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kernreg.estimators.grouped import GroupedRegressor
from kernreg.formats.model_columns import (
    Columns,
    choose_columns,
    examples,
    origin_of,
    require_examples,
)

# Reads the table, given `read_table`'s arguments `wanted`, `text` and `numeric`.
Reader = Callable[..., pd.DataFrame]


class Wanted(NamedTuple):
    """The columns as the user named them. Without `features`, all others are features."""

    target: str
    features: Sequence[str] = ()
    ignore: Sequence[str] = ()

    def to_read(self, model: Any) -> dict[str, Any]:
        """The arguments for a `Reader`."""
        groups = [model.by] if isinstance(model, GroupedRegressor) else []
        wanted = [*self.features, *groups, self.target, *self.ignore] if self.features else None
        return {"wanted": wanted, "text": groups, "numeric": [self.target]}

    def choose(self, model: Any, table: pd.DataFrame, source: object) -> Columns:
        """The columns of `table` that `model` is to learn from."""
        grouped = isinstance(model, GroupedRegressor)
        method, by = (model.new_estimator(), model.by) if grouped else (model, None)
        names = self.target, list(self.features), list(self.ignore)
        return choose_columns(table, source, method, *names, by)


def fit_table(
    model: Any, read: Reader, source: object, wanted: Wanted
) -> tuple[pd.DataFrame, np.ndarray]:
    """Fit `model`, and return its examples. `source` names the table."""
    table = read(**wanted.to_read(model))
    columns, origin = wanted.choose(model, table, source), origin_of(table)
    X, y = examples(table, source, columns)
    del table
    require_examples(len(y), source)
    if columns.by:
        model.by = columns.by
    model.fit(X, y)
    model.notes = {"target": columns.target} | origin
    return X, y


def update_table(model: Any, read: Reader, source: object, columns: Columns) -> None:
    """Add the table's rows to a fitted `model`, which then knows the name of its target."""
    X, y = examples(read(**columns.with_target()), source, columns)
    if len(y):
        model.update(X, y)
    model.notes = {**model.notes, "target": model.notes.get("target") or columns.target}
