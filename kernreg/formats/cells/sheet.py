"""What every tabular format is read into: columns of cells that remember where they came from.

A `Sheet` is a header and batches of rows. Its cells are text, except in Parquet. The modules
`numbers`, `quantities`, `dates` and `text` turn a `Column` into values.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kernreg.common.errors import Count, InputError, Total, warn
from kernreg.common.text import column_key, counted, quoted
from kernreg.formats.cells.arrays import TEXT, Mask, joined

_UNNAMED = "unnamed column"
WORTH_THREADS = 50_000  # rows
Lines = range | NDArray[np.int64]


@dataclass(frozen=True)
class Batch:
    """Some rows, and the line on which each begins."""

    table: Any
    lines: Lines

    def filter(self, keep: Mask) -> "Batch":
        """The rows where `keep` is true."""
        if keep.all():
            return self
        return Batch(self.table.filter(keep), line_array(self.lines)[keep])


@dataclass
class Sheet:
    """A table in a file. Its rows are `held`, unless a subclass reads them as they are needed."""

    name: str
    header: list[str]
    separator: str = ""
    decimal: str | None = "."  # None where the file leaves it open
    date_order: str | None = None
    units: dict[str, str] = field(default_factory=dict)
    scales: dict[str, float] = field(default_factory=dict)  # seconds or bytes in a bare 1
    cells_are_text: bool = True  # False where the file says which columns are numbers
    row_word: str = "line"
    unlisted: tuple[str, ...] = ()  # columns that are features only when named
    row_labels: Sequence[str] | None = None  # where each row is a file of its own
    cut_line: str = ""  # the last line, once it has proved to be cut short
    held: tuple[Batch, ...] = ()

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        """The rows, with the named columns only. A column that some rows lack is null there."""
        for batch in self.held:
            present, nulls = set(batch.table.column_names), pa.nulls(len(batch.lines), TEXT)
            columns = {name: batch.table[name] if name in present else nulls for name in names}
            yield Batch(pa.table(columns), batch.lines)

    def place(self, line: int) -> str:
        """A row's position, for a message."""
        if self.row_labels is not None:
            return self.row_labels[line]
        return f"{self.name}, {self.row_word} {line}"


@dataclass(frozen=True)
class Column:
    """One column's cells, as a chunked Arrow array. An absent column is false, and all null."""

    name: str
    values: Any
    sheet: Sheet
    lines: Sequence[Lines]

    def __bool__(self) -> bool:
        return bool(self.name)

    @property
    def is_text(self) -> bool:
        """False if the cells have been typed already."""
        return bool(self.values.type == TEXT)

    def at(self, row: int) -> str:
        """A cell's position, for a message."""
        for lines in self.lines:
            if row < len(lines):
                return f"{self.sheet.place(int(lines[row]))}, column {self.name!r}"
            row -= len(lines)
        raise IndexError(row)

    def cite(self, where: Mask) -> str:
        """The position and content of the first of some cells."""
        row = int(where.argmax())
        return f"{self.at(row)}: {quoted(self.values[row].as_py())}"

    def holding(self, values: Any) -> "Column":
        """The same rows with other values."""
        return replace(self, values=values)


class Cells:
    """Columns of equal length, which remember whether a format has made use of them."""

    def __init__(self, sheet: Sheet, values: Mapping[str, Any], lines: Sequence[Lines]) -> None:
        self.sheet = sheet
        self.rows = sum(map(len, lines))
        self.threads = None if self.rows > WORTH_THREADS else 1
        self.columns = {name: Column(name, cells, sheet, lines) for name, cells in values.items()}
        self._by_key = {column_key(name): name for name in reversed(self.columns)}
        self._absent = Column("", pa.chunked_array([pa.nulls(self.rows, TEXT)]), sheet, lines)
        self._used: set[str] = set()

    @classmethod
    def of(cls, sheet: Sheet, batches: Sequence[Batch] = (), names: Sequence[str] = ()) -> "Cells":
        """The named columns of some batches; by default the whole sheet."""
        if not batches:
            batches, names = list(sheet.batches(sheet.header)), sheet.header
        values = {name: joined([batch.table[name] for batch in batches]) for name in names}
        return cls(sheet, values, [batch.lines for batch in batches])

    def peek(self, *names: str) -> Column:
        """The first of these columns that is there, in any letter case."""
        found = (self.columns.get(self._by_key.get(column_key(name), "")) for name in names)
        return next(filter(None, found), self._absent)

    def use(self, *names: str) -> Column:
        """Like `peek`, and the column is no longer among the `unused`."""
        self._used.add((column := self.peek(*names)).name)
        return column

    def unused(self) -> list[Column]:
        """The source's other columns."""
        return [column for name, column in self.columns.items() if name not in self._used]


class Skipped:
    """Counts the rows that a reader cannot use, beside those `kept`, and reports them."""

    def __init__(self, source: str) -> None:
        self._source, self._first = source, ""
        self.kept = self._count = 0

    def add(self, line: int, reason: str, count: int = 1) -> None:
        """Leave out the row that begins on this line. A read of mostly such rows ends early."""
        self._count += count
        self._first = self._first or f"line {line}: {reason}"
        if self._count > max(self.kept, 10_000):
            self.report()

    def report(self) -> None:
        """A warning, or an error if the file is more wrong than right."""
        if self._count > self.kept:
            raise InputError(
                f"{self._source}: {counted(self._count, 'row')} of {self._count + self.kept:,} "
                f"cannot be read; the first is {self._first}"
            )
        if self._count:
            warn(
                *(f"{self._source}: skipped ", Count(self._count, "row")),
                *(" of ", Total(self._count + self.kept), f"; the first is {self._first}"),
                kind="skipped_rows",
                place=self._source,
            )


def line_array(lines: Lines) -> NDArray[np.int64]:
    """Line numbers as an array."""
    return np.arange(lines.start, lines.stop) if isinstance(lines, range) else lines


def unique_names(header: Sequence[str], source: str, *, repeats_allowed: bool) -> list[str]:
    """The header with a name for each unnamed column, and a number for each repeated one."""
    names: dict[str, None] = {}
    for position, name in enumerate(header, 1):
        if name in names and not repeats_allowed:
            raise InputError(f"{source} has two columns named {quoted(name)}; rename one")
        unique = name or _UNNAMED
        while unique in names or unique == _UNNAMED:
            unique += f" {position}"
        names[unique] = None
    return list(names)


def is_unnamed(name: str) -> bool:
    """Whether `unique_names` made this name up."""
    return name.startswith(_UNNAMED + " ")
