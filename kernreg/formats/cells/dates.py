"""Cells as points in time. A time with a zone becomes UTC; one without stays as it is."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pandas.tseries.api import guess_datetime_format

from kernreg.common.errors import InputError, warn
from kernreg.formats.cells.arrays import TEXT, Floats, among, blanked, cast_or_none, floats, matches
from kernreg.formats.cells.numbers import numbers_of, parse_cells, parse_numbers
from kernreg.formats.cells.sheet import Column
from kernreg.formats.cells.shortcuts import first_bytes
from kernreg.formats.cells.text import as_text, series
from kernreg.jobs.table import from_seconds

Times = NDArray[np.datetime64]

# What pandas refuses, or reads ten times more slowly, in a spelling that it knows.
_RESPELT = {
    r"^(\d\d?[-/.]\w+[-/.])(69|[7-9]\d)\b": r"\119\2",
    r"^(\d\d?[-/.]\w+[-/.])(\d\d)\b": r"\120\2",
    r"[ _](\d\d?)[.:](\d\d)[.:](\d\d)": r" \1:\2:\3",  # Oracle's 14.05.00
    r" ?CET\b": " +0100",
    r" ?CEST\b": " +0200",
}
# pandas would complete `1:30` or `May` from today's date.
_WHOLE_DATE = r"\d[-/.]\d\d?[-/.]\d|^\d{8}T|\pL{3}.*\d{4}|\d\.?[- ]?\pL{3}[- ]?\d\d"
_EITHER_ORDER = r"^\s*(?P<first>\d\d?)[-/](?P<second>\d\d?)[-/]\d\d"
_SPREADSHEET_EPOCH = 25569  # 1970-01-01 as a spreadsheet counts days


def times(columns: Mapping[str, Column]) -> dict[str, Times]:
    """Read the time columns of one file together, since any may show whether the day is first."""
    present = {name: column for name, column in columns.items() if column}
    result = {name: _iso_times(column.values) for name, column in present.items()}
    others = {name: column for name, column in present.items() if result[name] is None}
    day_first = _day_first([column for column in others.values() if column.is_text])
    for name, column in others.items():
        spelt = partial(_seconds_of, column=column, day_first=day_first)
        parsed = parse_cells(column, spelt) if column.is_text else parse_numbers(column)
        seconds = parsed.checked("a time such as 2024-01-31 14:05:00")
        result[name] = from_seconds(seconds if column.is_text else _from_numbers(seconds, column))
    return {name: values for name, values in result.items() if values is not None}


def _iso_times(values: Any) -> Times | None:
    """The usual case, at Arrow's speed."""
    if pa.types.is_temporal(values.type):
        attempts = [pa.timestamp("us", getattr(values.type, "tz", None))]
    elif pa.types.is_large_string(values.type):
        first = first_bytes(values)
        if (worded := (first > ord("9")) | (first == ord("-"))).any():
            worded[worded] = among(values.filter(worded), ("Unknown", "None", "NaT", "-"))
        values = blanked(values, worded)
        attempts = [pa.timestamp("us"), pa.timestamp("us", "UTC")]
    else:
        return None
    for kind in attempts:
        if (found := cast_or_none(values, kind, safe=False)) is not None:
            return np.array(found.to_numpy(), "datetime64[us]")
    return None


def _day_first(columns: list[Column]) -> bool:
    if not columns or columns[0].sheet.date_order:
        return not columns or columns[0].sheet.date_order == "dmy"
    orders: dict[bool, str] = {}
    doubt = None
    for column in columns:
        parts = pc.extract_regex(as_text(column.values), _EITHER_ORDER)
        first, second = (floats(pc.struct_field(parts, part)) for part in ("first", "second"))
        for day_first, days, months in ((True, first, second), (False, second, first)):
            if (proof := (days > 12) & (months <= 12)).any():
                orders[day_first] = column.cite(proof)
        if doubt is None and (differ := np.abs(first - second) > 0).any():
            doubt = column.cite(differ)
    way_out = "Pass --date-order dmy or --date-order mdy (date_order= in Python)"
    if len(orders) == 2:
        raise InputError(
            f"{orders[True]} has the day first, but {orders[False]} the month. {way_out}"
        )
    if doubt and not orders:
        raise InputError(f"{doubt} could have the day or the month first. {way_out}")
    return True in orders


def _seconds_of(words: Any, column: Column, day_first: bool) -> Floats:
    numeric = matches(words, r"^-?\d+([.,]\d+)?([eE][+-]?\d+)?$|^[1-9]\d?\d?([,. ]\d{3})+$")
    seconds = np.full(len(words), np.nan)
    counts = _from_numbers(numbers_of(words.filter(numeric), column), column)
    seconds[numeric] = np.nan_to_num(counts, nan=-np.inf)  # "never" is understood, not stray
    seconds[~numeric] = _spelt_seconds(words.filter(~numeric), day_first)
    return seconds


def _from_numbers(values: Floats, column: Column) -> Floats:
    """Seconds since 1970, from seconds or finer units, a spreadsheet's days, or 20240131[1405]."""
    known = values[values > 0]
    if not len(known):
        return np.full(len(values), np.nan)
    low, typical, high = known.min(), np.median(known), known.max()
    if low >= 32874 and high <= 73051 and high - low < 7300:  # 1990 to 2100
        warn(f"{column.sheet.name}, column {column.name!r}: read as a spreadsheet's serial dates")
        return np.where(values > 0, np.round((values - _SPREADSHEET_EPOCH) * 86400), np.nan)
    for clock in (1, 1e4, 1e6):  # the digits after the date: none, HHMM or HHMMSS
        if low >= 19900101 * clock and high < 21001232 * clock:
            stamps = pa.array(np.nan_to_num(values * (1e6 / clock)).astype(np.int64)).cast(TEXT)
            spelt = _seconds(series(stamps), "%Y%m%d%H%M%S")
            if np.count_nonzero(~np.isnan(spelt)) == len(known):
                return spelt
    per_second = next((10.0**k for k in (9, 6, 3) if typical > 1e8 * 10.0**k), 1.0)
    # Beside real dates 0 means "never"; in a log that counts from its own start it is a time.
    return np.where(values > 0 if typical > 1e8 else values >= 0, values / per_second, np.nan)


def _spelt_seconds(words: Any, day_first: bool) -> Floats:
    for pattern, plain in _RESPELT.items():
        words = pc.replace_substring_regex(words, pattern, plain)
    seconds, whole = np.full(len(words), np.nan), matches(words, _WHOLE_DATE)
    # Told that the day is first, pandas would also read 2024/01/02 as the first of February.
    day_leads = matches(words, r"^(\pL+,? )?\d\d?" + ("[-/.]" if day_first else r"\."))
    for dayfirst in (True, False):
        if (rows := whole & (day_leads == dayfirst)).any():
            text = series(words.filter(rows))
            # The guess fails for a month in capitals, and for any hour but a morning's.
            example = re.sub(r"\d\d?(:[\d:.]+ ?)[AP]m", r"11\1AM", text[0].title())
            found = _seconds(text, guess_datetime_format(example, dayfirst), dayfirst)
            found[np.isnan(found)] = _seconds(text[np.isnan(found)], None, dayfirst)
            seconds[rows] = found
    return seconds


def _seconds(text: "pd.Series[Any]", format: str | None, dayfirst: bool = False) -> Floats:
    found = pd.to_datetime(text, "coerce", dayfirst, utc=True, format=format or "mixed")
    return np.array((found - pd.Timestamp(0, tz="UTC")).dt.total_seconds())
