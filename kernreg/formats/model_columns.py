"""Between a table on disk and a regressor: which columns and rows it learns from and reads."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd

from kernreg.common.errors import InputError, warn
from kernreg.common.text import column_key, listed
from kernreg.estimators.encoding import Encoding, holds_dates, read_target
from kernreg.jobs.column_names import match_columns
from kernreg.jobs.schema import ID_COLUMNS, OUTCOME_COLUMNS
from kernreg.jobs.table import default_features, is_job_table, is_synthetic


class Columns(NamedTuple):
    """The columns of a model, by the names that it was fitted with."""

    target: str | None
    features: list[str]
    nominal: list[str]
    by: str | None
    dates: Sequence[str] = ()

    @classmethod
    def of(cls, model: Any) -> "Columns":
        by = getattr(model, "by", None)
        encoding = getattr(model.fallback_ if by else model, "_encoding", Encoding([], []))
        if encoding.names is None:
            raise InputError("this model was fitted on an array, so it has no column names to read")
        nominal = [name for name, yes in zip(encoding.names, encoding.nominal, strict=True) if yes]
        dates = [name for p, name in enumerate(encoding.names) if p in encoding.dates]
        return cls(model.notes.get("target"), encoding.names, nominal, by, dates)

    @property
    def inputs(self) -> list[str]:
        return [*self.features, self.by] if self.by else self.features

    def kinds(self) -> dict[str, Any]:
        """How to read them, so that "007" stays the category that it was."""
        numeric = [name for name in self.features if name not in (*self.nominal, *self.dates)]
        return {"text": [*self.nominal, *([self.by] if self.by else [])], "numeric": numeric}

    def to_update(self, target: str | None) -> "Columns":
        """With the name that the target has in the new rows."""
        if not (target or self.target):
            raise InputError(
                "this model does not know the name of its target: give --target (target= in Python)"
            )
        return self._replace(target=target or self.target)

    def with_target(self) -> dict[str, Any]:
        """Which columns to read for an update, and how."""
        kinds = self.kinds()
        return kinds | {
            "wanted": [*self.inputs, self.target],
            "numeric": [*kinds["numeric"], self.target],
        }

    def select(self, table: pd.DataFrame, source: object) -> pd.DataFrame:
        """The inputs under the model's names, however the table spells them."""
        found = match_columns(self.inputs, table.columns, source=str(source))
        return table[found].set_axis(self.inputs, axis="columns")


def choose_columns(
    table: pd.DataFrame,
    source: object,
    method: Any,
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
    if not method.takes_features:
        return Columns(target, [], [], by)
    empty = [name for name in chosen if table[name].isna().all()]
    if empty and not features and table[target].notna().any():
        warn(f"{source} has no values in {listed(empty)}, which is left out")
        chosen = [name for name in chosen if name not in empty]
    nominal = [name for name in chosen if table[name].dtype.kind not in "iufmM"]
    nominal = [name for name in nominal if not holds_dates(table[name])]
    text = [name for name in nominal if table[name].dtype.kind != "b"]
    if not method.takes_text and text and not features:
        warn(f"the {method.kind} method takes numbers only, so it leaves out {listed(text)}")
        chosen, nominal = [name for name in chosen if name not in text], []
    if not chosen:
        raise InputError(f"{source} has no column to predict {target!r} from; try --method mle")
    head = table.head(1000)
    if unique := [
        name for name in chosen if name in text and head[name].nunique() > 20 + 0.85 * len(head)
    ]:
        warn(
            f"nearly every row has its own text in {listed(unique)}, which then tells nothing: "
            "give dates as 2024-03-01 and amounts as numbers, and leave ids out with --ignore"
        )
    afterwards = {column_key(name) for name in (*ID_COLUMNS, *OUTCOME_COLUMNS)}
    if not features and (suspect := [name for name in chosen if column_key(name) in afterwards]):
        warn(
            f"using {listed(suspect)} to predict from; if that is an id or is known only after a "
            "run, leave it out with --ignore"
        )
    return Columns(target, chosen, nominal, by)


def origin_of(table: pd.DataFrame) -> dict[str, bool]:
    """Notes for a model, from which its report knows the units and whether the data is real."""
    return {"job_table": is_job_table(table), "synthetic": is_synthetic(table)}


class Skips(NamedTuple):
    """The rows of a table, and those of them that cannot teach."""

    rows: int
    unfinished: int
    blank: int

    def report(self, source: object, target: str) -> None:
        if self.unfinished:
            warn(f"{source}: skipped {self.unfinished:,} jobs that did not complete")
        if self.blank:
            warn(
                f"{source}: skipped {self.blank:,} of {self.rows:,} rows, which have no {target!r}"
            )


def usable_rows(table: pd.DataFrame, source: object, target: str) -> tuple[Any, Skips]:
    """A mask of the rows that have a target and, if they are jobs, completed."""
    (target,) = match_columns([target], table.columns, source=str(source))
    known = usable = table[target].notna()
    if table.attrs.get("job_table") and "state" in table:
        usable = known & (table["state"].isna() | (table["state"] == "completed"))
    return usable, Skips(len(table), int(known.sum() - usable.sum()), int((~known).sum()))


def examples(table: pd.DataFrame, source: object, columns: Columns) -> tuple[pd.DataFrame, Any]:
    """The inputs and targets of the rows that can teach; the others are counted aloud."""
    (target,) = match_columns([str(columns.target)], table.columns, source=str(source))
    usable, skips = usable_rows(table, source, target)
    skips.report(source, target)
    rows = table if usable.all() else table[usable]
    return columns.select(rows, source), read_target(rows[target])


def require_examples(count: int, source: object) -> None:
    if count < 2:
        found = "a single row" if count else "no row"
        raise InputError(f"{source} has {found} to learn from, and at least 2 are needed")
