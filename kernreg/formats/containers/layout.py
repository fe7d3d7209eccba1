"""Working out how a text table is laid out: its separator, its header and its decimal mark."""

import csv
import re
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import pyarrow as pa

from kernreg.common.errors import InputError
from kernreg.formats import limits
from kernreg.formats.cells.arrays import TEXT, matches
from kernreg.formats.cells.numbers import decimal_evidence
from kernreg.formats.cells.quantities import is_unit
from kernreg.formats.cells.text import MISSING_VALUE, tidy_word
from kernreg.jobs.schema import names_jobs

BLANKS = " "
# In order of preference: a comma is the likeliest to occur inside a cell.
_SEPARATORS = ("\t", ";", "|", ",")
_SAMPLE_LINES = 300
_HEADER_WITHIN = 40
_NUMBER = re.compile(r"[+-]?[.,]?\d[\d.,:/ -]*([eE][+-]?\d+)?%?")

Row = tuple[int, list[str]]  # the number of the row's last line, and its cells


@dataclass(frozen=True)
class Layout:
    """How to split a text table."""

    separator: str
    header: list[str]
    lines_above: int  # everything before the first row of data
    quoted: bool = True
    titles: int = 0
    units: tuple[str, ...] = ()
    decimal: str | None = "."


def find_layout(head: str, source: str) -> Layout:
    """The layout under which most of the first lines are rows of one table."""
    lines = head.lstrip("\n").split("\n", 10 * _SAMPLE_LINES)[:-1] or [head]
    blank = next((i for i, line in enumerate(lines) if line.strip()), 0)
    lines = lines[blank : blank + _SAMPLE_LINES]
    if told := re.fullmatch(r'"?sep=(.)"?[,;\t]*', lines[0], re.IGNORECASE):
        separators: tuple[str, ...] = (told[1],)
        lines[0] = ""
    else:
        separators = _SEPARATORS
    candidates = [_candidate(lines, separator, source) for separator in separators]
    fitting, separator, rows, index = max(candidates, key=lambda candidate: candidate[0])
    if not fitting:
        fitting, separator, rows, index = _candidate(lines, BLANKS, source)
        if fitting < max(2, 0.8 * len(rows)) or not _has_number(rows[-1][1]):
            separator, index = ";" if _only_numbers(lines) else ",", 0
            rows = _rows(lines, separator)
    if not rows or not _names_columns(rows[index][1], at_least=1):
        raise InputError(f"{source} has no header; its first line must name the columns with words")
    last_line, header = rows[index]
    data = [cells for _, cells in rows[index + 1 :]]
    units: list[str] = []
    if _is_row_of_units(data):
        last_line, units = rows[index + 1]
    return Layout(
        separator,
        _column_names(header),
        lines_above=len(head) - len(head.lstrip("\n")) + blank + last_line,
        titles=sum(any(cells) and not cells[0].startswith("```") for _, cells in rows[:index]),
        units=tuple(units),
        decimal=_decimal_mark(data, separator),
    )


def find_known_header(
    head: str, separator: str, is_header: Callable[[list[str]], bool]
) -> Layout | None:
    """The layout of unquoted output whose header we can recognise, below any stray lines."""
    for number, line in enumerate(head.split("\n", _HEADER_WITHIN)[:_HEADER_WITHIN], 1):
        names = line.split(separator)
        if len(names) <= limits.COLUMNS and '"' not in line and is_header(names):
            return Layout(separator, _column_names(names), lines_above=number, quoted=False)
    return None


def _rows(lines: list[str], separator: str) -> list[Row]:
    if separator == BLANKS:
        lines = [" ".join(line.split()) for line in lines]
    reader = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)
    try:
        return [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error:  # a cell too long for the csv module
        return [(number, line.split(separator)) for number, line in enumerate(lines, 1)]


def _candidate(lines: list[str], separator: str, source: str) -> tuple[int, str, list[Row], int]:
    """How many rows fit the best header under this separator, and that header's index."""
    limits.check_columns(min(line.count(separator) for line in lines[:2]), source)
    rows = _rows(lines, separator)
    sizes = Counter((_last_filled(cells), len(cells)) for _, cells in rows if any(cells))
    scores = {}
    for index, (_, cells) in enumerate(rows[:_HEADER_WITHIN]):
        if _names_columns(cells):
            scores[index] = sum(
                n for (used, size), n in sizes.items() if used <= len(cells) <= size
            )
        elif _has_number(cells) and sum(map(bool, cells)) > 2 and scores:
            break  # the data has begun
        if any(cells):
            sizes[_last_filled(cells), len(cells)] -= 1
    good = [index for index, score in scores.items() if 2 * score >= max(scores.values())]
    if not good:
        return 0, separator, rows, 0
    best = good[0]
    for index in good[1:]:
        if _is_banner(rows, best, index):
            best = index
    return scores[best], separator, rows, best


def _is_banner(rows: list[Row], upper: int, lower: int) -> bool:
    """Whether a row that could be the header is only a title above the lower one."""
    above, names = rows[upper][1], rows[lower][1]
    below = rows[lower + 1][1] if lower + 1 < len(rows) else []
    if _has_number(names) or any(name.lower() in MISSING_VALUE for name in names if name):
        return False
    if len(set(_filled(names))) < len(_filled(names)):
        return False
    numbers_below = sum(re.match(r"[+-]?\d", cell) is not None for cell in below)
    # The titles of groups leave gaps or repeat; and pandas leaves the first column unnamed.
    first = int(not numbers_below or lower > upper + 1)
    fuller = len(_filled(names[first:])) > len(set(_filled(above[first:])))
    if _is_row_of_units([names, below]) and not fuller:
        return False
    set_apart = not any(rows[lower - 1][1]) and lower > upper + 1
    if fuller or (lower == upper + 1 and (numbers_below > 1 or names_jobs(names))):
        return True
    return set_apart and numbers_below > 0 and not _has_data_between(rows, upper, lower)


def _has_data_between(rows: list[Row], upper: int, lower: int) -> bool:
    """Whether data, not details of the export, lies between two rows."""
    between = [cells for _, cells in rows[upper + 1 : lower] if any(cells)]
    return len(between) > 8 or any(len(_filled(cells)) > 2 for cells in between)


def _filled(cells: list[str]) -> list[str]:
    return [cell for cell in cells if cell]


def _last_filled(cells: list[str]) -> int:
    return max((position for position, cell in enumerate(cells, 1) if cell), default=0)


def _is_number(cell: str) -> bool:
    return len(cell) < 64 and _NUMBER.fullmatch(cell) is not None


def _has_number(cells: list[str]) -> bool:
    return any(map(_is_number, cells))


def _only_numbers(lines: list[str]) -> bool:
    return all(_is_number(line.strip()) for line in lines[1:] if line.strip())


def _names_columns(cells: list[str], at_least: int = 2) -> bool:
    filled = _filled(cells)
    counting = cells[:2] == ["0", "1"]  # the columns of a frame made from an array
    numeric = [
        cell
        for at, cell in enumerate(filled)
        if _is_number(cell) and not (counting and cell == str(at))
    ]
    if len(set(numeric)) < len(numeric):
        return False
    return len(filled) + (cells[:1] == [""]) >= at_least and 2 * len(numeric) < len(filled)


def _is_row_of_units(data: list[list[str]]) -> bool:
    if len(data) < 2 or _has_number(data[0]):
        return False
    return any(is_unit(a) and _is_number(b) for a, b in zip(data[0], data[1], strict=False))


def _column_names(cells: list[str]) -> list[str]:
    names = [tidy_word(cell) for cell in cells]
    names[0] = names[0].removeprefix("# ")  # as numpy.savetxt writes a header
    return [re.sub(r"^'(?='*\s*[=+\-@])", "", name) for name in names]


def _decimal_mark(data: list[list[str]], separator: str) -> str | None:
    words = pa.array([cell for cells in data for cell in cells if "," in cell or "." in cell], TEXT)
    evidence = decimal_evidence(words, separator)
    if evidence["."] != evidence[","]:
        return max(evidence, key=evidence.__getitem__)
    # Semicolons separate the fields where commas are decimal marks, but not only there.
    doubtful = separator == ";" or matches(words, r"^[+-]?\d{1,3},\d{3}$").any()
    return None if doubtful else "."
