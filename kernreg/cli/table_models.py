"""Between a table on disk and a regressor: which columns and rows it learns from and reads."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from kernreg.cli.inputs import Reading
from kernreg.errors import InputError, warn
from kernreg.estimators.encoding import Encoding, quoted, read_target
from kernreg.formats.names import column_key, find_column, match_columns
from kernreg.jobs.table import ID_COLUMNS, OUTCOME_COLUMNS, default_features, is_job_table


class Columns(NamedTuple):
    """The columns of a model, by the names that it was fitted with."""

    target: str | None
    features: list[str]
    nominal: list[str]
    by: str | None

    @classmethod
    def of(cls, model: Any) -> "Columns":
        by = getattr(model, "by", None)
        encoding = getattr(model.fallback_ if by else model, "_encoding", Encoding([], []))
        if encoding.names is None:
            raise InputError("this model was fitted on an array, so it has no column names to read")
        nominal = [name for name, yes in zip(encoding.names, encoding.nominal, strict=True) if yes]
        return cls(model._notes.get("target"), encoding.names, nominal, by)

    @property
    def inputs(self) -> list[str]:
        return [*self.features, self.by] if self.by else self.features

    def kinds(self) -> dict[str, Any]:
        """How to read them, so that "007" stays the category that it was."""
        numeric = [name for name in self.features if name not in self.nominal]
        return {"text": [*self.nominal, *([self.by] if self.by else [])], "numeric": numeric}

    def select(self, table: pd.DataFrame, source: object) -> pd.DataFrame:
        """The inputs under the model's names, however the table spells them."""
        found = match_columns(self.inputs, table.columns, source=str(source))
        return table[found].set_axis(self.inputs, axis="columns")


def listed(values: Sequence[str] | None) -> list[str]:
    """An option that may be repeated, and may hold several names with commas between."""
    return [name.strip() for value in values or () for name in value.split(",") if name.strip()]


def read_for_fit(
    reading: Reading, path: Path, target: str, features: list[str], by: str | None
) -> pd.DataFrame:
    groups = [by] if by else []
    wanted = [*features, *groups, target] if features else None
    return reading.table(path, wanted=wanted, text=groups, numeric=[target])


def choose_columns(
    table: pd.DataFrame,
    source: object,
    method: str,
    target: str,
    features: list[str],
    ignore: list[str],
    by: str | None,
) -> Columns:
    def find(names: Sequence[str]) -> list[str]:
        return match_columns(names, table.columns, source=str(source))

    target, by = find([target])[0], find([by])[0] if by else None
    if target in (*find(features), by):
        raise InputError(f"{target!r} is the target, so it cannot also be a feature or name groups")
    offered = default_features(table) if is_job_table(table) else list(table.columns)
    unwanted = {target, by, *find(ignore)}
    chosen = [name for name in dict.fromkeys(find(features) or offered) if name not in unwanted]
    if method == "mle":
        return Columns(target, [], [], by)
    nominal = [name for name in chosen if table[name].dtype.kind not in "iufmM"]
    text = [name for name in nominal if table[name].dtype.kind != "b"]
    if method == "linear" and text and not features:
        warn(f"the linear method takes numbers only, so it leaves out {quoted(text)}")
        chosen, nominal = [name for name in chosen if name not in text], []
    if not chosen:
        raise InputError(f"{source} has no column to predict {target!r} from; try --method mle")
    afterwards = {column_key(name) for name in (*ID_COLUMNS, *OUTCOME_COLUMNS)}
    if not features and (suspect := [name for name in chosen if column_key(name) in afterwards]):
        warn(
            f"using {quoted(suspect)} to predict from; if that is an id or is known only after a "
            "run, leave it out with --ignore"
        )
    return Columns(target, chosen, nominal, by)


def examples(table: pd.DataFrame, source: object, columns: Columns) -> tuple[pd.DataFrame, Any]:
    """The inputs and targets of the rows that can teach; the others are counted aloud."""
    (target,) = match_columns([str(columns.target)], table.columns, source=str(source))
    usable = table[target].notna()
    if is_job_table(table) and find_column("state", table.columns):
        unfinished = usable & table["state"].notna() & (table["state"] != "completed")
        if unfinished.any():
            warn(f"{source}: skipped {unfinished.sum():,} jobs that did not complete")
        usable &= ~unfinished
    if blank := int(table[target].isna().sum()):
        warn(f"{source}: skipped {blank:,} of {len(table):,} rows, which have no {target!r}")
    rows = table if usable.all() else table[usable]
    return columns.select(rows, source), read_target(rows[target])
