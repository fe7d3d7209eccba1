"""Jobs as typed arrays: what a table or a mapping becomes at the door."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from kernreg.common.errors import InputError
from kernreg.common.optional import pd, text_dtype
from kernreg.common.text import category_text, listed
from kernreg.jobs.column_names import find_column
from kernreg.jobs.schema import SCHEMA, TEXT_COLUMNS, our_name
from kernreg.jobs.values import RESULTS, derived, read_amount, read_job, read_label


class Labels(NamedTuple):
    """A column of text: each job's position in `texts`, or -1 for none."""

    codes: np.ndarray
    texts: Any  # a list; for ids, which do not repeat, the table's own array


@dataclass(frozen=True)
class JobArrays:
    """The columns that some job has. Numbers are float64, with times in seconds since 1970."""

    count: int
    numbers: dict[str, np.ndarray]
    labels: dict[str, Labels]
    states_are_assumed: bool = False  # the source had none, so jobs with results count as completed

    def __len__(self) -> int:
        return self.count

    @classmethod
    def of_table(cls, table: pd.DataFrame, extra_columns: Collection[str] = ()) -> Self:
        """Our columns of a job table, and the `extra_columns` that it has."""
        numbers, labels = {}, {}
        columns = {name: name for name in SCHEMA if name in table}
        for name, own in (columns | find_extra(extra_columns, table.columns)).items():
            column = table[own]
            if column.isna().all():
                continue
            if name in TEXT_COLUMNS or column.dtype.kind not in "biufmM":
                labels[name] = labels_of(column, distinct=name in ("job_id", "record_id"))
            elif name not in SCHEMA or SCHEMA[name].kind != "flag" or column.any():
                numbers[name] = numbers_of(column)
        return cls(len(table), numbers, labels, bool(table.attrs.get("states_are_assumed")))

    @classmethod
    def of_job(cls, given: Mapping[Any, Any], extra_columns: Collection[str] = ()) -> Self:
        """The same for one mapping, without the cost of a frame."""
        job = read_job(given)
        job |= derived(job)
        if (assumed := job.get("state") is None) and any(
            job.get(name, -1) >= 0 for name in RESULTS
        ):
            job["state"] = "completed"
        values = {name: value for name, value in job.items() if name in SCHEMA}
        for name, own in find_extra(extra_columns, job).items():
            read = read_label if isinstance(job[own], str) else read_amount
            values[name] = read(name, job[own])
        numbers, labels = {}, {}
        for name, value in values.items():
            if isinstance(value, str):
                labels[name] = Labels(np.zeros(1, np.intp), [value])
            elif value is not None and value is not False and abs(value) < np.inf:
                numbers[name] = np.array([value], np.float64)
        return cls(1, numbers, labels, assumed)

    def number(self, name: str) -> np.ndarray:
        """A numeric column; NaN throughout if no job has it."""
        if (values := self.numbers.get(name)) is None:
            (values := np.empty(self.count)).fill(np.nan)  # in a third of the time of `np.full`
        return values

    def label(self, name: str) -> Labels:
        """A column of text. One that holds numbers, such as a version, is taken as text."""
        if name in self.numbers:
            return labels_of(pd.Series(self.numbers[name]))
        return self.labels.get(name) or Labels(np.full(self.count, -1), [])

    def has(self, name: str) -> np.ndarray:
        """For each job, whether it has a value in this column."""
        if name in self.numbers:
            return ~np.isnan(self.numbers[name])
        return self.labels[name].codes >= 0 if name in self.labels else np.zeros(self.count, bool)

    def take(self, rows: np.ndarray) -> Self:
        """The jobs at these positions."""
        numbers = {name: values[rows] for name, values in self.numbers.items()}
        numbers = {name: values for name, values in numbers.items() if not np.isnan(values).all()}
        labels = {name: Labels(codes[rows], texts) for name, (codes, texts) in self.labels.items()}
        return replace(self, count=len(rows), numbers=numbers, labels=labels)

    def with_numbers(self, **numbers: np.ndarray) -> Self:
        """The same jobs, with these columns added or replaced."""
        return replace(self, numbers=self.numbers | numbers)


def labels_of(column: pd.Series[Any], distinct: bool = False) -> Labels:
    """Any column as text. `distinct` saves looking for repeats where there are hardly any."""
    if distinct:
        return Labels(np.where(column.notna(), np.arange(len(column)), -1), column.array)
    codes, found = pd.factorize(column)
    texts = found.tolist()
    return Labels(codes, texts if column.dtype == text_dtype() else [*map(category_text, texts)])


def numbers_of(column: pd.Series[Any]) -> np.ndarray:
    """A numeric column as float64, with durations and times in seconds."""
    if column.dtype.kind in "mM":
        ticks = column.to_numpy(f"{column.dtype.kind}8[us]")
        return np.where(np.isnat(ticks), np.nan, ticks.view(np.int64) / 1e6)
    values = column.to_numpy(np.float64, na_value=np.nan)
    return np.where(np.isinf(values), np.nan, values) if np.isinf(values).any() else values


def find_extra(names: Collection[str], columns: Collection[Any]) -> dict[str, Any]:
    """For each name that is not one of ours, the column that is spelt like it, if there is one."""
    found = {name: find_column(name, columns) for name in names if name not in SCHEMA}
    return {name: own for name, own in found.items() if own is not None}


def check_inputs(names: Any, what: str) -> tuple[str, ...] | None:
    """Names of columns to predict from, in our spelling where they are ours."""
    if names is None:
        return None
    names = [names] if isinstance(names, str) else list(names)
    if not all(isinstance(name, str) and name.strip() for name in names):
        raise InputError(f"{what} must be names of columns, not {names!r}")
    ours = tuple(dict.fromkeys(our_name(name) or name for name in names))
    if late := [name for name in ours if name in SCHEMA and SCHEMA[name].known == "end"]:
        raise InputError(f"{what}: {listed(late)} is known only after a job has run")
    if ids := [name for name in ours if name in SCHEMA and SCHEMA[name].kind in ("id", "time")]:
        raise InputError(f"{what}: {listed(ids)} tells jobs apart, and says nothing of their needs")
    return ours
