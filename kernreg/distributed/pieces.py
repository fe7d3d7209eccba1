"""Cutting a Parquet or CSV table into pieces that workers read on their own."""

import io
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any, NamedTuple

import pyarrow as pa

from kernreg.common import progress
from kernreg.formats import limits
from kernreg.formats.cells.sheet import Batch, Sheet
from kernreg.formats.containers import parquet
from kernreg.formats.containers.delimited import DelimitedSheet
from kernreg.formats.containers.layout import BLANKS, Layout
from kernreg.formats.containers.source import Source, open_source
from kernreg.formats.detection import CONTAINERS, _files_in, open_file, open_folder
from kernreg.formats.logs import swf

PIECE_ROWS = 250_000
PIECE_BYTES = 32 * limits.MIB
_ROW_BY_ROW = ("table", "eagle")  # in other formats, several rows can make one job
_MAX_LINES_IN_A_CELL = 1000


class RowGroup(NamedTuple):
    file: Path
    number: int
    rows: int


@dataclass(frozen=True)
class ParquetPiece:
    kind: str
    name: str
    schema: Any  # of the whole table, whose files may differ in their types
    unlisted: tuple[str, ...]
    groups: Sequence[RowGroup]
    rows_above: int

    def sheet(self) -> Sheet:
        return _RowGroups(self)


@dataclass(frozen=True)
class TextPiece:
    kind: str
    name: str
    file: Path
    layout: Layout
    start: int
    stop: int

    def sheet(self) -> Sheet:
        with self.file.open("rb") as file:
            file.seek(self.start)
            source = Source(self.name, io.BytesIO(file.read(self.stop - self.start)), quiet=True)
        return (_LaterLines if self.start else DelimitedSheet)(source, self.layout)


Piece = ParquetPiece | TextPiece


class _RowGroups(Sheet):
    def __init__(self, piece: ParquetPiece) -> None:
        super().__init__(piece.name, piece.schema.names, cells_are_text=False, row_word="row")
        self._piece, self.unlisted = piece, piece.unlisted

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        schema = pa.schema([self._piece.schema.field(name) for name in names])
        done = self._piece.rows_above
        for path in dict.fromkeys(group.file for group in self._piece.groups):
            numbers = [group.number for group in self._piece.groups if group.file == path]
            with parquet._opened(partial(open_source, path)) as file:
                table = file.read_row_groups(numbers, names, use_threads=False)
                table = table.select(names).cast(schema)
                table.validate(full=True)
            yield Batch(table, range(done + 1, done + len(table) + 1))
            done += len(table)


class _LaterLines(DelimitedSheet):
    """Lines from the middle of a file, so the lines above them are counted but are not there."""

    def _blocks_of_rows(self) -> Iterator[bytes]:
        return self._source.blocks()

    def _report_preamble(self) -> None:
        pass


def cut(path: Path, name: str, format: str | None) -> Sequence[Piece]:
    """The table's pieces in order, or none if it can only be read whole."""
    if format not in (None, *CONTAINERS, *_ROW_BY_ROW):
        return []
    if path.is_dir():
        files = [file for file in _files_in(path) if file.suffix.lower() in (".parquet", ".pq")]
        return _cut_parquet(*open_folder(path, format), name, files) if files else []
    with open_source(path) as source:
        if source.gzipped:
            return []
        if source.magic.startswith(parquet.MAGIC):
            return _cut_parquet(*open_file(source, format), name, [path])
        if source.size <= PIECE_BYTES or source.wide_encoding or swf.is_swf(source.head):
            return []
        kind, sheet = open_file(source, format)
        if kind not in _ROW_BY_ROW or not isinstance(sheet, DelimitedSheet):
            return []
        layout = sheet._layout
        if layout.separator == BLANKS or b"\n" not in source.magic:
            return []
        return [
            TextPiece(
                kind,
                name,
                path,
                replace(layout, lines_above=above) if start else layout,
                start,
                stop,
            )
            for start, stop, above in _line_ranges(source.file, source.size)
        ]


def _cut_parquet(kind: str, sheet: Any, name: str, files: list[Path]) -> list[ParquetPiece]:
    if kind not in _ROW_BY_ROW or not isinstance(sheet, parquet.ParquetSheet):
        return []
    runs: list[list[RowGroup]] = []
    room = 0
    for group in _row_groups(files):
        if group.rows > room:
            runs.append([])
            room = PIECE_ROWS
        runs[-1].append(group)
        room -= group.rows
    pieces, above, schema = [], 0, pa.schema(sheet._types)
    for run in runs:
        pieces.append(ParquetPiece(kind, name, schema, sheet.unlisted, run, above))
        above += sum(group.rows for group in run)
    return pieces


def _row_groups(files: list[Path]) -> Iterator[RowGroup]:
    for path in files:
        with parquet._opened(partial(open_source, path)) as file:
            sizes = [file.metadata.row_group(n).num_rows for n in range(file.num_row_groups)]
        yield from (RowGroup(path, number, rows) for number, rows in enumerate(sizes) if rows)


def _line_ranges(file: IO[bytes], size: int) -> Iterator[tuple[int, int, int]]:
    """(start, stop, lines above) of ranges that end between records, even with quoted breaks."""
    start = above = 0
    file.seek(0, os.SEEK_SET)
    while start < size:
        # A short last piece would be too few rows to tell what a column holds.
        last = size - start < 1.5 * PIECE_BYTES
        data = file.read(size - start if last else PIECE_BYTES)
        lines, quotes = data.count(b"\n"), data.count(b'"') if b'"' in data else 0
        for _ in range(0 if last else _MAX_LINES_IN_A_CELL):
            line = file.readline(2 * limits.LINE_BYTES)
            lines, quotes = lines + 1, quotes + line.count(b'"')
            if quotes % 2 == 0:
                break
        stop = size if last or not data else file.tell()
        yield start, stop, above
        start, above = stop, above + lines
        progress.report("Finding the lines", start, size)
