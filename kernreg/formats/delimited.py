"""CSV and its relatives. Arrow splits the regular lines; the odd ones are looked at one by one."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from kernreg.errors import warn
from kernreg.formats import limits
from kernreg.formats.cells import (
    TEXT,
    Batch,
    Sheet,
    Skipped,
    among,
    counted,
    line_array,
    mask,
    matches,
)
from kernreg.formats.layout import BLANKS, Layout
from kernreg.formats.names import unique_names
from kernreg.formats.source import Source

Record = tuple[int, list[str]]
# Turns the lines that have the wrong number of fields into rows, where a format knows how.
Mender = Callable[[list[Record]], list[Record]]

_TOTAL = r"(?i)^\s*((grand )?totals?|summe|gesamt):?\s*$"
_MOST_LINES_IN_A_CELL = 1000


class DelimitedSheet(Sheet):
    """A table with a separator between its fields."""

    def __init__(self, source: Source, layout: Layout, mend: Mender | None = None) -> None:
        limits.check_columns(len(layout.header), source.name)
        header = unique_names(layout.header, source.name, repeats_allowed=not layout.quoted)
        units = dict(zip(header, layout.units, strict=False))
        super().__init__(source.name, header, layout.separator, layout.decimal, units=units)
        self._source = source
        self._layout = layout
        self._mend = mend
        self._separator = "\t" if layout.separator == BLANKS else layout.separator
        self._reported = False

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        """The rows, without blank ones, repeats of the header and a final row of totals."""
        skipped, kept = Skipped(self.name), 0
        # The first column is where a row of totals shows.
        read = list(dict.fromkeys([self.header[0], *names, self.header[-1]]))
        last = None
        for batch in self._parsed(read, skipped):
            skipped.give_up_if_hopeless(kept + len(batch.lines))
            if len(batch.lines):
                if last is not None:
                    yield last
                last = batch
                kept += len(batch.lines)
        if last is not None:
            if self._layout.quoted and _ends_in_totals(last):
                skipped.add(int(last.lines[-1]), "a row of totals")
                last = Batch(last.table.slice(0, len(last.lines) - 1), last.lines[:-1])
                kept -= 1
            yield last
        if not self._reported:
            self._reported = True
            self._report_preamble()
            skipped.report(kept)

    def _report_preamble(self) -> None:
        if self._layout.titles:
            warn(f"{self.name}: skipped {counted(self._layout.titles, 'line')} above the header")
        if self._layout.units:
            warn(f"{self.name}, line {self._layout.lines_above}: read as a row of units")

    def _parsed(self, names: list[str], skipped: Skipped) -> Iterator[Batch]:
        line, above, open_record = 1, self._layout.lines_above, b""
        for block in self._source.blocks():
            if above:
                *dropped, rest = block.split(b"\n", above)
                line, above, block = line + len(dropped), above - len(dropped), rest
            data, open_record = open_record + block, b""
            if self._layout.separator == BLANKS:
                data = re.sub(rb"[ \t]+", b"\t", re.sub(rb"(?m)^[ \t]+|[ \t]+$", b"", data))
            count = data.count(b"\n")
            if data and not data.isspace():
                batch = self._by_arrow(data, names, range(line, line + count), skipped)
                if batch is None:
                    records, open_record = self._split(data, line, more_follows=True)
                    batch = self._from_records(records, names, skipped)
                yield self._without_fillers(batch)
            line += count - open_record.count(b"\n")
        if open_record:
            records, _ = self._split(open_record, line, more_follows=False)
            yield self._without_fillers(self._from_records(records, names, skipped))

    def _by_arrow(
        self, data: bytes, names: list[str], lines: range, skipped: Skipped
    ) -> Batch | None:
        """None unless each line is one record, which is what gives every row its line number."""
        quoted = self._layout.quoted and b'"' in data
        if quoted and (data.count(b'"') % 2 or f'{self._separator} "'.encode() in data):
            return None
        odd: list[Record] = []

        def set_aside(row: Any) -> str:
            odd.append((lines.start + row.number - 1, self._fields(row.text, quoted)))
            return "skip"

        def parse(handler: Any) -> Any:
            return arrow_csv.read_csv(
                pa.BufferReader(data),
                arrow_csv.ReadOptions(
                    column_names=self.header, use_threads=False, block_size=len(data) + 1
                ),
                arrow_csv.ParseOptions(
                    delimiter=self._separator,
                    quote_char='"' if quoted else False,
                    ignore_empty_lines=False,
                    invalid_row_handler=handler,
                ),
                arrow_csv.ConvertOptions(
                    column_types=dict.fromkeys(names, TEXT),
                    include_columns=names,
                    null_values=[""],
                    strings_can_be_null=True,
                    check_utf8=False,
                ),
            )

        # Blank lines would each become a row of nulls, however wide the table.
        if len(lines) * (len(self.header) - 1) > 2 * len(data):
            return None
        table = parse(set_aside)
        if table.num_rows + len(odd) != len(lines):
            return None
        if not odd:
            return Batch(table, lines)
        mended = self._from_records(odd, names, skipped)
        regular = np.delete(line_array(lines), [number - lines.start for number, _ in odd])
        numbers = np.concatenate([regular, line_array(mended.lines)])
        order = np.argsort(numbers, kind="stable")
        return Batch(pa.concat_tables([table, mended.table]).take(order), numbers[order])

    def _fields(self, line: str, quoted: bool) -> list[str]:
        if quoted and line.count('"') % 2 == 0:
            try:
                return next(csv.reader([line], delimiter=self._separator, skipinitialspace=True))
            except (csv.Error, StopIteration):
                pass
        return line.split(self._separator)

    def _split(self, data: bytes, first: int, *, more_follows: bool) -> tuple[list[Record], bytes]:
        """The records of a block, and the lines of one that runs on into the next block."""
        lines = data.decode().split("\n")[:-1]
        records: list[Record] = []
        index = 0
        while index < len(lines):
            line, used = lines[index], 1
            if not (self._layout.quoted and '"' in line):
                fields = line.split(self._separator)
            else:
                ahead = range(index, min(index + _MOST_LINES_IN_A_CELL, len(lines)))
                reader = csv.reader(
                    (lines[i] + "\n" for i in ahead),
                    delimiter=self._separator,
                    skipinitialspace=True,
                    strict=True,
                )
                try:
                    fields, used = next(reader), reader.line_num
                except csv.Error:  # a quote that is not closed spoils its own line only
                    if more_follows and index + reader.line_num == len(lines):
                        rest = "\n".join([*lines[index:], ""]).encode()
                        if len(rest) <= limits.LINE_BYTES:
                            return records, rest
                    fields = self._fields(line, quoted=True)
            if line:
                records.append((first + index, fields))
            index += used
        return records, b""

    def _from_records(self, records: list[Record], names: list[str], skipped: Skipped) -> Batch:
        width = len(self.header)
        odd = [record for record in records if len(record[1]) != width]
        rows = [record for record in records if len(record[1]) == width]
        for number, fields in self._mend(odd) if self._mend else odd:
            if len(fields) >= width and not "".join(fields[width:]).strip():
                rows.append((number, fields))
            elif "".join(fields).strip() and not fields[0].startswith("```"):
                reason = f"{counted(len(fields), 'field')} where the header has {width}"
                skipped.add(number, reason)
        rows.sort(key=lambda record: record[0])
        positions = {name: position for position, name in enumerate(self.header)}
        columns = {
            name: pa.array([fields[positions[name]] or None for _, fields in rows], TEXT)
            for name in names
        }
        return Batch(pa.table(columns), np.array([number for number, _ in rows], np.int64))

    def _without_fillers(self, batch: Batch) -> Batch:
        """Drop blank rows, and the header where exports were joined end to end."""
        first = pc.ascii_trim_whitespace(batch.table.column(0))
        suspect = mask(first.is_null()) | among(first, ["", self.header[0]])
        if not suspect.any():
            return batch
        rows = batch.table.filter(suspect)
        blank = np.ones(rows.num_rows, bool)
        repeat = np.full(rows.num_rows, rows.num_columns > 1)
        written = dict(zip(self.header, self._layout.header, strict=True))
        for name, column in zip(rows.column_names, rows.columns, strict=True):
            cells = pc.ascii_trim_whitespace(column).fill_null("")
            blank &= among(cells, [""])
            repeat &= among(cells, [written[name]])
        suspect[suspect] = blank | repeat
        return batch.filter(~suspect)


def _ends_in_totals(batch: Batch) -> bool:
    if len(batch.lines) < 3:
        return False
    for column in batch.table.columns:
        if column[-1].is_valid:
            return bool(matches(column[-1:], _TOTAL)[0]) and matches(column, _TOTAL).sum() == 1
    return False
