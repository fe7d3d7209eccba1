"""Cutting a block of lines into fields: by Arrow where it is regular, else line by line."""

import csv
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from kernreg.formats import limits
from kernreg.formats.cells.arrays import TEXT

Record = tuple[int, list[str]]  # the line on which it begins and its fields

_MAX_ODD_LINES = 20_000


@dataclass(frozen=True)
class Split:
    """A block's regular rows, its other records, and a record that runs on into the next block."""

    line_count: int
    table: Any
    records: list[Record]
    unfinished: bytes = b""


@dataclass(frozen=True)
class Splitter:
    """The syntax of one file, and the columns to keep."""

    separator: str
    quoted: bool
    header: Sequence[str]
    names: Sequence[str]

    def regular(self, data: bytes) -> Split | None:
        """None unless each line is one record, which is what gives every row its line number."""
        codes = np.frombuffer(data, np.uint8)
        count = int(np.count_nonzero(codes == ord("\n")))
        if not data or data.isspace():
            return Split(count, None, [])
        quoted = self.quoted and b'"' in data
        if quoted and (data.count(b'"') % 2 or f'{self.separator} "'.encode() in data):
            return None
        # Each blank line would become a row of nulls, however wide the table.
        if count * (len(self.header) - 1) > 2 * len(data):
            return None
        odd: list[Record] = []

        def set_aside(row: Any) -> str:
            odd.append((row.number - 1, self._fields(row.text, quoted)))
            return "skip" if len(odd) < _MAX_ODD_LINES else "error"

        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(data),
                arrow_csv.ReadOptions(
                    column_names=self.header, use_threads=False, block_size=len(data) + 1
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.separator,
                    quote_char='"' if quoted else False,
                    ignore_empty_lines=False,
                    invalid_row_handler=set_aside,
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(self.names, TEXT),
                    include_columns=self.names,
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )
        except pa.ArrowInvalid:
            return None
        return Split(count, table, odd) if table.num_rows + len(odd) == count else None

    def line_by_line(self, data: bytes, *, more_follows: bool) -> Split:
        """For cells with line breaks, and for quotes that do not follow the rules."""
        lines = data.decode().split("\n")[:-1]
        records: list[Record] = []
        index = 0
        while index < len(lines):
            line, used = lines[index], 1
            if self.quoted and '"' in line:
                ahead = range(index, min(index + limits.LINES_IN_A_CELL, len(lines)))
                reader = self._reader((lines[i] + "\n" for i in ahead), strict=True)
                try:
                    fields, used = next(reader), reader.line_num
                except csv.Error:  # a quote that is not closed spoils its own line only
                    if more_follows and index + reader.line_num == len(lines):
                        rest = "\n".join([*lines[index:], ""]).encode()
                        if len(rest) <= limits.LINE_BYTES:
                            return Split(index, None, records, rest)
                    fields = self._fields(line, quoted=True)
                records.append((index, fields))
            elif line:
                records.append((index, line.split(self.separator)))
            index += used
        return Split(len(lines), None, records)

    def _fields(self, line: str, quoted: bool) -> list[str]:
        if quoted and line.count('"') % 2 == 0:
            try:
                return list(next(self._reader([line], strict=False)))
            except (csv.Error, StopIteration):
                pass
        return line.split(self.separator)

    def _reader(self, lines: Any, strict: bool) -> Any:
        return csv.reader(lines, delimiter=self.separator, skipinitialspace=True, strict=strict)
