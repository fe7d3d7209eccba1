"""Cells as numbers, however people write them, and what to say when a cell is not one."""

import re
import unicodedata
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernreg.common.errors import Count, InputError, warn
from kernreg.common.text import quoted
from kernreg.formats.cells.arrays import (
    Floats,
    Mask,
    among,
    blanked,
    cast_or_none,
    distinct,
    floats,
    mask,
    matches,
)
from kernreg.formats.cells.sheet import Column, Sheet
from kernreg.formats.cells.shortcuts import contains, first_bytes
from kernreg.formats.cells.text import MISSING_VALUE, as_text, relabel

_PLAIN = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
# Reads as 1234 in one country and as 1.234 in another.
_AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}%?$"
_WITH_MARK = {
    ".": r"^[+-]?(\d*|[1-9]\d{0,2}((,\d{3})+|(,\d\d)+,\d{3}|([ ']\d{3})+))(\.\d*)?"
    r"([eE][+-]?\d+)? ?%?$",
    ",": r"^[+-]?(\d*|[1-9]\d{0,2}((\.\d{3})+|([ ']\d{3})+))(,\d+)?([eE][+-]?\d+)? ?%?$",
}
_OTHER_MARK = {".": ",", ",": "."}
_ODD_SIGNS = str.maketrans({"\N{MINUS SIGN}": "-", "\N{RIGHT SINGLE QUOTATION MARK}": "'"})
_COMMON_MISSING = ("NA", "N/A", "NULL", "null", "None", "-", "\\N")

Parser = Callable[[Any], Floats]


@dataclass(frozen=True)
class Parsed:
    """A column's values, NaN where a cell is missing or `stray`: there, but not understood."""

    column: Column
    values: Floats
    stray: Mask

    @property
    def understood(self) -> int:
        """The number of cells that hold a value."""
        return int(np.count_nonzero(~np.isnan(self.values)))

    def checked(self, expected: str, advice: str = "") -> Floats:
        """The values. A few stray cells are reported and taken as missing; more are an error."""
        strays = np.count_nonzero(self.stray)
        if strays and strays > self.understood:
            raise InputError(f"{self.column.cite(self.stray)} is not {expected}{advice}")
        if strays:
            warn(
                f"{self.column.cite(self.stray)} is not {expected}; ",
                *(Count(int(strays), "such value"), f" taken as missing{advice}"),
                kind="stray_values",
                place=self.column.name,
            )
        return self.values


def parse_cells(
    column: Column, parser: Parser, shortcut: Callable[[Any], Floats] | None = None
) -> Parsed:
    """Run a parser on each distinct word of the column that the shortcut does not know, once."""
    if (rows := len(column.values)) == column.values.null_count:
        return Parsed(column, np.full(rows, np.nan), np.zeros(rows, bool))
    if shortcut is not None and column.is_text:
        values, stray = shortcut(column.values), np.zeros(len(column.values), bool)
        rest = np.isnan(values) & mask(column.values.is_valid())
        if rest.any():
            left = parse_cells(column.holding(column.values.filter(rest)), parser)
            values[rest], stray[rest] = left.values, left.stray
        return Parsed(column, values, stray)
    words, codes = distinct(as_text(column.values))
    if mask(pc.invert(pc.string_is_ascii(words))).any():
        words = relabel(words, _in_ascii).combine_chunks()
    words = pc.ascii_trim_whitespace(words)
    missing = among(pc.ascii_lower(words), MISSING_VALUE)
    values = parser(blanked(words, missing))
    stray = np.isnan(values) & ~missing
    return Parsed(column, np.append(values, np.nan)[codes], np.append(stray, False)[codes])


def parse_numbers(column: Column) -> Parsed:
    """The column as numbers."""
    kind = column.values.type
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return Parsed(column, floats(column.values), np.zeros(len(column.values), bool))
    return parse_cells(column, lambda words: numbers_of(words, column))


def numbers(column: Column) -> Floats:
    """The values of a column that must be numeric."""
    return parse_numbers(column).checked("a number")


def numbers_of(words: Any, column: Column) -> Floats:
    """Each word's number, or NaN, with the decimal mark that the column and its file point to."""
    if column.sheet.decimal == ".":
        try:
            return floats(words)
        except pa.ArrowInvalid:
            pass
    point = _decimal_mark(words, column)
    digits = blanked(words, ~matches(words, _WITH_MARK[point] + "|(?i)^[+-]?inf(inity)?$"))
    digits = pc.replace_substring_regex(digits, f"[{_OTHER_MARK[point]} '%]", "")
    digits = pc.replace_substring(digits, point, ".")
    return floats(blanked(digits, ~matches(digits, _PLAIN)))


def plain_numbers(values: Any, sheet: Sheet) -> Any:
    """Numbers, or None where that needs judgement or would lose something, as with 007."""
    for attempt in range(2):
        cells = blanked(values, among(values, _COMMON_MISSING)) if attempt else values
        found = cast_or_none(cells, pa.int64())
        if found is None and sheet.decimal == ".":
            found = cast_or_none(cells, pa.float64())
            if found is not None and (np.abs(found.to_numpy()) >= 2**53).any():
                return None
        if found is not None:
            from_zero = cells.filter(first_bytes(cells) == ord("0"))
            padded = ~contains(from_zero, ".") & (pc.binary_length(from_zero).to_numpy() > 1)
            return None if padded.any() else found
    return None


def decimal_evidence(words: Any, separator: str) -> dict[str, int]:
    """How many words can only be read with a point, and how many only with a comma."""
    marked = words.filter(matches(words, r"[.,]\d") & ~matches(words, _AMBIGUOUS))
    point, comma = (matches(marked, pattern) for pattern in _WITH_MARK.values())
    if separator != ";":  # 10.100.200.123 need not be a number at all
        comma &= matches(marked, ",")
    return {".": int((point & ~comma).sum()), ",": int((comma & ~point).sum())}


def _decimal_mark(words: Any, column: Column) -> str:
    evidence = decimal_evidence(words, column.sheet.separator)
    if evidence["."] != evidence[","]:
        return max(evidence, key=evidence.__getitem__)
    if column.sheet.decimal is not None:
        return column.sheet.decimal
    doubtful = words.filter(matches(words, _AMBIGUOUS))
    if len(doubtful) <= matches(words, r"[^\d\s.,'%eE+-]").sum():  # not numbers at all
        return "."
    word = doubtful[0].as_py()
    row = int(mask(pc.match_substring(as_text(column.values), word)).argmax())
    raise InputError(
        f"{column.at(row)}: {quoted(word)} could be {re.sub('[.,]', '', word)} or a decimal "
        "fraction, and nothing else in the file tells. Pass --decimal point or --decimal comma "
        "(decimal= in Python)"
    )


def _in_ascii(word: str) -> str:
    """Full-width digits, narrow spaces and typographic signs in their plain forms."""
    if re.search("[²³¹⁰-₉]", word):  # 10² is not 102
        return word
    return unicodedata.normalize("NFKC", word).translate(_ODD_SIGNS)
