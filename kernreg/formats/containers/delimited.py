"""CSV and its relatives. Arrow splits the regular lines; the odd ones are looked at one by one."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernreg.common.errors import warn
from kernreg.common.text import counted
from kernreg.common.units import MIB
from kernreg.compute.threads import run_chunks, usable_cores
from kernreg.formats import limits
from kernreg.formats.cells.arrays import TEXT, among, matches
from kernreg.formats.cells.sheet import Batch, Sheet, Skipped, line_array, unique_names
from kernreg.formats.cells.shortcuts import first_bytes
from kernreg.formats.containers import cut_short
from kernreg.formats.containers.layout import BLANKS, Layout
from kernreg.formats.containers.source import Source
from kernreg.formats.containers.splitting import Record, Split, Splitter

# Turns the lines that have the wrong number of fields into rows, where a format knows how.
Mender = Callable[[list[Record]], list[Record]]

_TOTAL = r"(?i)^\s*((grand )?totals?|summe|gesamt):?\s*$"
_USUAL_ROWS = 2000
_MAX_THREADS = 8  # each holds two blocks


class DelimitedSheet(Sheet):
    """A table with a separator between its fields; `headless` if it is a file's later lines."""

    def __init__(
        self, source: Source, layout: Layout, mend: Mender | None = None, *, headless: bool = False
    ) -> None:
        limits.check_columns(len(layout.header), source.name)
        header = unique_names(layout.header, source.name, repeats_allowed=not layout.quoted)
        units = dict(zip(header, layout.units, strict=False))
        super().__init__(source.name, header, layout.separator, layout.decimal, units=units)
        self._source = source
        self.layout = layout
        self._mend = mend
        self._headless = headless
        self._separator = "\t" if layout.separator == BLANKS else layout.separator
        if len(self._separator.encode()) > 1:  # Arrow splits at one byte
            self._separator = "\x1f"

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        """The rows, without blank ones, repeats of the header and a final row of totals."""
        skipped = Skipped(self.name)
        # The outer columns show which rows may be blank, totals or the header again.
        read = list(dict.fromkeys([self.header[0], *names, self.header[-1]]))
        batches = (batch for batch in self._parsed(read, skipped) if len(batch.lines))
        if last := next(batches, None):
            for batch in batches:
                yield last
                last = batch
            totals = self.layout.quoted and _ends_in_totals(last)
            if totals or self._ends_within(last):
                skipped.kept -= 1
                skipped.add(int(last.lines[-1]), "a row of totals" if totals else cut_short.REASON)
                last = Batch(last.table[:-1], last.lines[:-1])
            yield last
        if self.layout.titles and not self._headless:
            warn(f"{self.name}: skipped {counted(self.layout.titles, 'line')} above the header")
        if self.layout.units and not self._headless:
            warn(f"{self.name}, line {self.layout.lines_above}: read as a row of units")
        skipped.report()

    def _ends_within(self, last: Batch) -> bool:
        """Whether the file stops inside the last cell of this row. Sets `cut_line`."""
        if not (line := self._source.unterminated):
            return False
        *usual, cell = last.table[self.header[-1]][-_USUAL_ROWS:].fill_null("").to_pylist()
        if not self.layout.quoted and re.search("(?i)rss|vmsize", self.header[-1]):
            usual.append("1K")  # sacct's sizes have a unit
        cut = bool(cell) and line.endswith(cell) and cut_short.is_cut(cell, usual)
        if cut or line.count(self._separator) < len(self.header) - 1:
            self.cut_line = line
        return cut

    def _parsed(self, names: list[str], skipped: Skipped) -> Iterator[Batch]:
        splitter = Splitter(self._separator, self.layout.quoted, self.header, names)
        line, unfinished = self.layout.lines_above + 1, b""
        blocks = self._blocks_of_rows()
        threads = min(usable_cores(), _MAX_THREADS) if self._source.size > MIB else 1
        while some := list(itertools.islice(blocks, 2 * threads)):
            splits = run_chunks(splitter.regular, some, n_jobs=len(some) // 2 or 1)
            for block, split in zip(some, splits, strict=True):
                data = unfinished + block
                if unfinished or split is None:
                    split = splitter.line_by_line(data, more_follows=True)
                yield self._batch(split, data, line, names, skipped)
                line, unfinished = line + split.line_count, split.unfinished
        if unfinished:
            split = splitter.line_by_line(unfinished, more_follows=False)
            yield self._batch(split, unfinished, line, names, skipped)

    def _blocks_of_rows(self) -> Iterator[bytes]:
        above = 0 if self._headless else self.layout.lines_above
        for block in self._source.blocks():
            if above:
                *dropped, block = block.split(b"\n", above)
                above -= len(dropped)
            if self.layout.separator == BLANKS:
                block = b"\n".join(b"\t".join(line.split()) for line in block.split(b"\n"))
            elif self.layout.separator != self._separator:
                block = block.replace(self.layout.separator.encode(), self._separator.encode())
            yield block

    def _batch(
        self, split: Split, data: bytes, first_line: int, names: list[str], skipped: Skipped
    ) -> Batch:
        """The regular rows and those records that fit the header, in the file's order."""
        batch = Batch(split.table, range(first_line, first_line + split.line_count))
        width = len(self.header)
        records = [(first_line + index, fields) for index, fields in split.records]
        odd = [record for record in records if len(record[1]) != width]
        rows = {line: fields for line, fields in records if len(fields) == width}
        unusable = []
        for line, fields in self._mend(odd) if self._mend else odd:
            if len(fields) >= width and not "".join(fields[width:]).strip():
                rows[line] = fields
            elif "".join(fields).strip() and not fields[0].startswith("```"):
                unusable.append((line, len(fields)))
        if records or split.table is None:
            at = {name: position for position, name in enumerate(self.header)}
            cells = [pa.array([row[at[n]] or None for row in rows.values()], TEXT) for n in names]
            table, lines = pa.table(cells, names), np.array(list(rows), np.int64)
            if split.table is not None:
                regular = np.delete(line_array(batch.lines), [at for at, _ in split.records])
                table, lines = pa.concat_tables([table, split.table]), np.append(lines, regular)
            batch = Batch(table.take(np.argsort(lines)), np.sort(lines))
        batch = self._without_fillers(batch, data, first_line)
        skipped.kept += len(batch.lines)
        for line, count in unusable:
            skipped.add(line, f"{counted(count, 'field')} where the header has {width}")
        return batch

    def _without_fillers(self, batch: Batch, data: bytes, first_line: int) -> Batch:
        """Drop rows of blanks and dashes, and the header where exports were joined end to end."""
        first, last = (batch.table[name] for name in (self.header[0], self.header[-1]))
        starts = [*range(ord(" ") + 1), ord("-"), *self.layout.header[0].encode()[:1]]
        if not np.isin(first_bytes(first), starts, kind="table").any():
            return batch
        first = pc.ascii_trim_whitespace(first).fill_null("")
        suspect = among(first, ["", "-", self.layout.header[0]])
        if not suspect.any():
            return batch
        last = pc.ascii_trim_whitespace(last).fill_null("")
        header = among(first, self.layout.header[:1]) & among(last, self.layout.header[-1:])
        header &= bool(self.layout.header[0] or self.layout.header[-1])
        blank = suspect & ~header & among(last, ["", "-"])
        if blank.any():  # the columns that were not read must be blank too
            lines = pc.split_pattern(pa.array([data], TEXT), "\n").flatten()
            filler = rf'^[\s"\-\x{{{ord(self._separator):x}}}]*$' if self.header[1:] else r"^\s*$"
            blank[blank] = matches(lines.take(line_array(batch.lines)[blank] - first_line), filler)
        return batch.filter(~(blank | header))


def _ends_in_totals(batch: Batch) -> bool:
    first = next((column for column in batch.table.columns if column[-1].is_valid), None)
    if len(batch.lines) < 3 or first is None or not matches(first[-1:], _TOTAL)[0]:
        return False
    return bool(matches(first, _TOTAL).sum() == 1)
