"""Columns that we know nothing about: numbers where they hold numbers, else text."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kernreg.common.errors import Count, InputError, warn
from kernreg.common.units import SECONDS_IN
from kernreg.estimators.encoding import holds_dates
from kernreg.formats.cells.arrays import among, blanked, floats, mask, matches
from kernreg.formats.cells.dates import times
from kernreg.formats.cells.numbers import Parsed, parse_numbers, plain_numbers
from kernreg.formats.cells.quantities import parse_durations, parse_sizes
from kernreg.formats.cells.sheet import Cells, Column, is_unnamed
from kernreg.formats.cells.text import as_text, categories, series, tidy, words

_SAMPLE = 500
_MAX_STRAYS = 0.05
_PADDED = r"^\s*[+-]?0\d+\s*$"
_WITH_A_UNIT = r"^\p{Sc} ?[\d.,]+$|^[\d.,]+ (\pL{1,3}|\p{Sc})$"
_AMOUNT, _DAY, _YEAR = r"\d[\d.,]* ?", r"([0-2]?\d|3[01])", r"(19|20)\d\d"
# Alone, `5m` could be metres and `7B` billions.
_TIME_UNITS = "|".join(unit for unit in SECONDS_IN if unit != "m")
_CLOCK = r"(\d+(-| days?,? ))?\d+:\d\d:\d\d(\.\d+)?"
_DURATION = rf"{_CLOCK}|(?i:{_AMOUNT}({_TIME_UNITS})|({_AMOUNT}({_TIME_UNITS}|m) ?){{2,5}})"
_SIZE = rf"{_AMOUNT}((?i:[kmgtp]i?b|bytes)|[KMGT]i?)|\d+ B"
_QUANTITIES = ((_DURATION, parse_durations, "seconds"), (_SIZE, parse_sizes, "bytes"))
# ISO dates stay text, which models know. Without a clock, 22.05.11 could as well be a version.
_DATE = (
    rf"^(\pL+,? )?({_DAY}[-/.]{_DAY}[-/.]{_YEAR}|{_DAY}/{_DAY}/\d\d|{_YEAR}[/.]{_DAY}[/.]{_DAY}|"
    rf"{_DAY}\.?[- ]\pL{{3,9}}[- ](19|20)?\d\d|\pL{{3,9}} +{_DAY},? ([\d:]+ )?{_YEAR})(,? .*)?$|"
    rf"^{_DAY}[-.]{_DAY}[-.]\d\d \d+:\d\d"
)


def typed_columns(
    cells: Cells,
    names: Mapping[str, str],
    text: Collection[str],
    numeric: Collection[str],
    strict: bool = False,
) -> dict[str, Any]:
    """These columns of the cells under their new names. Each is released as it is read."""
    columns = {}
    dates = _dates({n: cells.columns[n] for n in names if n not in (*text, *numeric)}, strict)
    for name, new_name in names.items():
        column = cells.columns.pop(name)
        values = dates[name] if name in dates else typed(column, name in text, name in numeric)
        if name in text and holds_dates(values):  # a model would take plain text for the dates
            values = values.astype("category")
        del column
        pa.default_memory_pool().release_unused()
        if (
            is_unnamed(name)
            and name.endswith(" 1")
            and values.dtype.kind == "i"
            and values.is_unique
        ):
            warn("the first column has no name and is taken for row numbers")
        elif not (is_unnamed(name) and values.isna().all()):
            columns[new_name] = values
    return columns


def original_table(cells: Cells, text: Collection[str]) -> pd.DataFrame:
    """A frame of the cells from which nothing is lost, to write them out again."""
    columns = {
        name: as_written(column, text=name in text)
        for name, column in cells.columns.items()
        if not (is_unnamed(name) and column.values.null_count == cells.rows)
    }
    return frame_of(columns, cells.rows)


def frame_of(columns: Mapping[str, Any], rows: int) -> pd.DataFrame:
    """A frame that shares the memory of its columns: Arrow's text, or NumPy's and pandas' own."""
    arrow = (pa.Array, pa.ChunkedArray)
    columns = {name: series(v) if isinstance(v, arrow) else v for name, v in columns.items()}
    return pd.DataFrame(columns, index=pd.RangeIndex(rows), copy=False)


def typed(column: Column, text: bool, numeric: bool) -> "pd.Series[Any]":
    """The column as numbers or text, with a warning wherever that is a matter of judgement."""
    if text:
        return series(categories(column))
    if scale := column.sheet.scales.get(column.name):
        return pd.Series(parse_numbers(column).checked("a number") * scale)
    if not column.is_text:
        return _from_arrow(column.values)
    sample = _sample(column)
    for pattern, parse, unit in _QUANTITIES:
        if _mostly(sample.filter(~among(sample, ["0"])), f"^({pattern})$"):
            warn(f"{column.sheet.name}, column {column.name!r}: read in {unit}")
            return pd.Series(parse(column).checked(f"an amount of {unit}", _advice(column)))
    if not numeric and _mostly(sample, _WITH_A_UNIT):
        warn(f"{column.sheet.name}, column {column.name!r}: read as categories, for its units")
    if numeric or (column.sheet.cells_are_text and _could_be_numbers(sample)):
        parsed = parse_numbers(column)
        if numeric or (_has_few_strays(parsed) and not _is_code(parsed, _MAX_STRAYS)):
            parsed.checked("a number", "" if numeric else _advice(column))
            return _number_series(parsed)
    return series(categories(column))


def _has_few_strays(parsed: Parsed) -> bool:
    strays, understood = int(parsed.stray.sum()), parsed.understood
    few = strays < understood and strays <= max(1, _MAX_STRAYS * understood)
    if not few and 0 < strays <= understood:
        warn(
            f"{parsed.column.cite(parsed.stray)} is not a number; with ",
            Count(strays, "such value"),
            *(" the column is read as categories, though ", Count(understood), " are numbers"),
            kind="mixed_column",
            place=parsed.column.name,
        )
    return few


def as_written(column: Column, *, text: bool = False) -> "pd.Series[Any]":
    """The column as numbers if every cell is one, else as the text it was. Never a warning."""
    if not column.is_text:
        return _from_arrow(column.values)
    if not text and column.sheet.cells_are_text and _could_be_numbers(_sample(column)):
        if (numbers := plain_numbers(column.values, column.sheet)) is not None:
            return _from_arrow(numbers)
        parsed = parse_numbers(column)
        whole_cells = not (parsed.stray.any() or matches(column.values, "%").any())
        if whole_cells and parsed.understood and not _is_code(parsed, 0):
            return _number_series(parsed)
    return series(tidy(column.values))


def _mostly(sample: Any, pattern: str) -> bool:
    return bool(len(sample) and matches(sample, pattern).mean() > 0.9)


def _dates(columns: Mapping[str, Column], strict: bool) -> dict[str, Any]:
    """Those that hold dates. Where the order of day and month is open, `strict` raises."""
    dated = {n: c for n, c in columns.items() if c.is_text and _mostly(_sample(c), _DATE)}
    try:
        return {name: pd.Series(values) for name, values in times(dated).items()}
    except InputError as error:
        if strict:
            raise
        warn(f"read as categories: {error}")
        return {}


def _advice(column: Column) -> str:
    return f" (--text {column.name!r} reads the column as categories)"


def _sample(column: Column) -> Any:
    """Cells from all over the column, without the missing ones."""
    rows = len(column.values)
    if rows <= _SAMPLE:
        return words(column).drop_null()
    run = _SAMPLE // 50
    starts = np.linspace(0, rows - run, 50).astype(int)
    chunks = [chunk for start in starts for chunk in column.values.slice(start, run).chunks]
    return words(column.holding(pa.chunked_array([pa.concat_arrays(chunks)]))).drop_null()


def _could_be_numbers(sample: Any) -> bool:
    numeric = matches(sample, r"^[\pN\s\pZ.,'’%eE+−-]+$") & ~matches(sample, r"\d-\d")  # noqa: RUF001
    return len(sample) < 20 or bool(numeric.mean() > 0.3)


def _is_code(parsed: Parsed, share: float) -> bool:
    """Whether numbers would spoil the digits: by leading zeros, or by being too many."""
    cells = parsed.column.values
    if matches(cells, _PADDED).sum() > share * parsed.understood:
        return True
    if not (np.abs(parsed.values) >= 2**53).any() or _whole(parsed) is not None:
        return False
    return bool(matches(cells, r"^\s*-?\d{16,}\s*$").any())


def _whole(parsed: Parsed) -> Any:
    """The cells as exact 64-bit integers, if that is how they are written."""
    known = ~np.isnan(parsed.values)
    if not known.any() or (parsed.values != np.floor(parsed.values))[known].any():
        return None
    try:
        return blanked(pc.ascii_trim_whitespace(parsed.column.values), ~known).cast(pa.int64())
    except pa.ArrowInvalid:
        return None


def _number_series(parsed: Parsed) -> "pd.Series[Any]":
    whole = _whole(parsed)
    return pd.Series(parsed.values, copy=False) if whole is None else _from_arrow(whole)


def _from_arrow(values: Any) -> "pd.Series[Any]":
    kind = values.type
    if values.null_count == len(values):
        return pd.Series(np.full(len(values), np.nan))
    if kind == pa.float64() or pa.types.is_decimal(kind):
        return pd.Series(floats(values), copy=False)
    if pa.types.is_binary(kind) or pa.types.is_large_binary(kind):
        return series(as_text(values))
    if pa.types.is_integer(kind) and values.null_count:
        numbers = values.fill_null(0).to_numpy()
        return pd.Series(pd.arrays.IntegerArray(numbers, mask(values.is_null()), copy=True))
    column = pd.Series(values.to_pandas(), copy=True)  # Arrow's own memory cannot be written to
    return column.dt.total_seconds() if pa.types.is_duration(kind) else column
