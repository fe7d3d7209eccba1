"""Adding the columns of a second table, such as run conditions, to the rows they describe."""

from typing import Any

import pandas as pd
import pyarrow as pa

from kernreg.common.errors import InputError, warn
from kernreg.common.optional import text_dtype
from kernreg.common.text import counted, listed, quoted
from kernreg.formats.cells.text import as_text, series
from kernreg.jobs.column_names import find_column
from kernreg.jobs.schema import OUTCOME_COLUMNS
from kernreg.jobs.table import has_values, is_job_table
from kernreg.jobs.values import production_name

_LIKELY_KEYS = ("job_id", "run", "production")


def join_table(table: pd.DataFrame, other: pd.DataFrame, source: str) -> pd.DataFrame:
    """`table` with the other's columns. Rows keep their number and order.

    The key is a shared column that identifies the other table's rows, else all shared columns.
    `table` keeps its own values in the other shared columns.
    """
    other = other.rename(columns=lambda name: find_column(name, table.columns) or name)
    other = other.loc[:, ~other.columns.duplicated()]
    shared = [name for name in other.columns if has_values(table, name) and has_values(other, name)]
    if not shared:
        raise InputError(
            f"{source} shares no column with the table to join it to. It has "
            f"{listed(list(other.columns))}; name the key with --column OURS=THEIRS"
        )
    other = other.drop_duplicates().reset_index(drop=True)
    key = _key(other, shared, source)
    other = other.dropna(subset=key).reset_index(drop=True)
    rows = _index(other, key).get_indexer(_index(table, key))
    if unmatched := int((rows < 0).sum()):
        example = listed(table[key].iloc[int(rows.argmin())].tolist())
        problem = f"{source} has no {listed(key)} for {counted(unmatched, 'row')} of {len(rows):,}"
        if unmatched == len(rows):
            raise InputError(f"{problem}; the first is {example}")
        warn(f"{problem}, whose joined columns are missing; the first is {example}")
    joined = table.copy(deep=False)
    for name in other.columns.difference(key, sort=False):
        values = other[name].reindex(rows).set_axis(table.index)
        if key == ["job_id"]:
            joined[name] = table[name].combine_first(values) if name in shared else values
        elif name not in shared:
            # A run's start or state is not that of its jobs.
            foreign = is_job_table(table) and name in (*OUTCOME_COLUMNS, "submit")
            joined[f"joined_{name}" if foreign else name] = values
    return joined


def _key(other: pd.DataFrame, shared: list[str], source: str) -> list[str]:
    likely = [name for name in _LIKELY_KEYS if name in shared]
    for key in (*([name] for name in likely), shared):
        repeated = _index(other.dropna(subset=key), key).duplicated()
        if not repeated.any():
            return key
    example = ", ".join(map(quoted, other.dropna(subset=shared)[shared][repeated].iloc[0]))
    raise InputError(
        f"{source} has several different rows for {listed(shared)} = {example}; "
        "a table to join needs one row for each"
    )


def _index(table: pd.DataFrame, key: list[str]) -> pd.Index:
    """Keys as text, so that 7, 7.0 and 007 match."""
    return pd.MultiIndex.from_arrays([_labels(table[name]) for name in key])


def _labels(column: "pd.Series[Any]") -> Any:
    codes, values = pd.factorize(column)
    text = series(as_text(pa.chunked_array(pa.table({"key": values})["key"])))
    return text.map(production_name).astype(text_dtype()).array.take(codes, allow_fill=True)
