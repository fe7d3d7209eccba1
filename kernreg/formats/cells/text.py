"""Cells as text: the same word always spelt the same way, and null for "missing"."""

import unicodedata
from collections.abc import Callable
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kernreg.common.errors import warn
from kernreg.common.optional import text_dtype
from kernreg.common.text import category_text, quoted
from kernreg.formats.cells.arrays import TEXT, among, blanked, distinct, floats, mask, matches
from kernreg.formats.cells.sheet import Column
from kernreg.formats.cells.shortcuts import is_tidy

# Case matters here: "none" and "unknown" are often real categories.
MISSING_TEXT = (
    *("", "-", "?", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NaT"),
    *("NULL", "null", "(null)", "None", "\\N"),
)
# Among numbers and dates, in any letter case.
MISSING_VALUE = (
    *(word.lower() for word in MISSING_TEXT),
    *("--", "---", ".", "\N{EN DASH}", "\N{EM DASH}", "n.a.", "n/d", "-nan", "nil", "#na"),
    *("missing", "unknown", "undefined", "unlimited", "partition_limit", "invalid"),
)
# A spreadsheet evaluates such a cell. We write an apostrophe before it, and remove that again.
FORMULA = r"'*\s*[=+\-@＝＋－＠]"  # noqa: RUF001
# A no-break space, accents and Korean letters that are stored apart, and the signs for units.
_SPELT_TWO_WAYS = r"[\x{a0}\pM\x{1100}-\x{11ff}\x{2126}-\x{212b}]"
_MAX_COMPARED = 1000
_BOOLEANS = ("true", "false")


def as_text(values: Any, after_whole: str = "") -> Any:
    """Typed cells spelt as in a CSV file, so that 7, 7.0 and "7" are one category."""
    if values.type == TEXT:
        return values
    if pa.types.is_floating(values.type):
        numbers = floats(values)
        whole = (numbers == np.floor(numbers)) & (np.abs(numbers) < 2**63)
        digits = pa.array(np.where(whole, numbers, 0).astype(np.int64)).cast(TEXT)
        digits = pc.binary_join_element_wise(digits, *pa.array([after_whole, ""], TEXT))
        return blanked(pc.if_else(whole, digits, values.cast(TEXT)), np.isnan(numbers))
    if pa.types.is_decimal(values.type) and values.type.scale:
        return relabel(values.cast(TEXT), lambda word: category_text(Decimal(word)))
    try:
        return values.cast(TEXT)
    except pa.ArrowException:  # lists, structures, bytes
        words = [None if value is None else str(value) for value in values.to_pylist()]
        return pa.chunked_array([pa.array(words, TEXT)])


def relabel(values: Any, label: Callable[[str], str | None]) -> Any:
    """Apply a function to each distinct word."""
    words, codes = distinct(values)
    labels = pa.array([label(word) for word in words.to_pylist()], TEXT)
    return pa.chunked_array([labels.take(pa.array(codes, mask=codes < 0))])


def tidy(values: Any) -> Any:
    """Without surrounding blanks or a formula guard, and with accents and spaces in one form."""
    if is_tidy(values):
        return values
    if mask(pc.starts_with(values, "'")).any():
        values = pc.replace_substring_regex(values, f"^'({FORMULA})", r"\1")
    if mask(pc.string_is_ascii(values)).sum() + values.null_count == len(values):
        return pc.ascii_trim_whitespace(values)
    if matches(values, _SPELT_TWO_WAYS).any():
        return relabel(values, tidy_word)
    return pc.utf8_trim_whitespace(values)


def tidy_word(word: str) -> str:
    """See `tidy`."""
    return unicodedata.normalize("NFC", word).replace("\N{NO-BREAK SPACE}", " ").strip()


def words(column: Column, *, missing: tuple[str, ...] = MISSING_TEXT) -> Any:
    """The column as categories, in Arrow. Booleans are spelt as Python spells them."""
    written = as_text(column.values)
    values = tidy(written)
    if missing != ("",) or values is not written:  # else no cell is empty
        values = blanked(values, among(values, missing))
    known = mask(values.is_valid())
    if known.any() and values[int(known.argmax())].as_py().lower() in _BOOLEANS:
        spelt = pc.ascii_capitalize(values)
        if among(spelt, ("True", "False")).sum() == known.sum():
            return spelt
    return values


def categories(column: Column, *, missing: tuple[str, ...] = MISSING_TEXT) -> Any:
    """`words`, with a warning if a rare one looks like a slip for a common one."""
    values = words(column, missing=missing)
    if len(pc.unique(values.slice(0, 2 * _MAX_COMPARED))) > _MAX_COMPARED:
        return values
    counts = pc.value_counts(values.drop_null())[:_MAX_COMPARED].to_pylist()
    commonest: dict[str, tuple[str, int]] = {}
    for entry in sorted(counts, key=lambda entry: -entry["counts"]):
        word, count = entry["values"], entry["counts"]
        key = unicodedata.normalize("NFKC", word).casefold().rstrip(".")
        usual, usual_count = commonest.setdefault(key, (word, count))
        if usual != word and count <= max(1, usual_count / 50):
            warn(
                f"{column.at(int(among(values, [word]).argmax()))}: {quoted(word)} and "
                f"{quoted(usual)} are different categories; spell them alike if they are one",
                kind="similar_categories",
                place=column.name,
            )
            break
    return values


def series(values: Any) -> "pd.Series[Any]":
    """Arrow text as a pandas column, without a copy."""
    return pd.Series(text_dtype().__from_arrow__(values))
