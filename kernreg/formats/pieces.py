"""Cutting a Parquet or CSV table into pieces that can be read on their own, in any process."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

from kernreg.common import progress
from kernreg.common.units import MIB
from kernreg.formats import limits
from kernreg.formats.cells.sheet import Sheet
from kernreg.formats.containers import parquet, workbook
from kernreg.formats.containers.delimited import DelimitedSheet
from kernreg.formats.containers.layout import BLANKS, Layout
from kernreg.formats.containers.source import Source, open_source
from kernreg.formats.detection import CONTAINERS, meaning, open_file
from kernreg.formats.exports import files_in, is_parquet_part
from kernreg.formats.logs import swf

PIECE_ROWS = 250_000
PIECE_BYTES = 32 * MIB
_ROW_BY_ROW = ("table", "eagle", "panda")  # in other formats, several rows can make one job


@dataclass(frozen=True)
class ParquetPiece:
    """Some row groups."""

    kind: str
    rows: parquet.ParquetSheet

    def sheet(self) -> Sheet:
        """The rows, numbered as in the whole table."""
        return self.rows


@dataclass(frozen=True)
class TextPiece:
    """The lines between two byte offsets."""

    kind: str
    name: str
    file: Path
    layout: Layout
    start: int
    stop: int

    def sheet(self) -> Sheet:
        """The rows, numbered as in the whole table."""
        with self.file.open("rb") as file:
            file.seek(self.start)
            data = file.read(self.stop - self.start)
        source = Source(self.name, partial(io.BytesIO, data), len(data), quiet=True)
        return DelimitedSheet(source, self.layout, headless=self.start > 0)


Piece = ParquetPiece | TextPiece


def cut(path: Path, name: str, format: str | None) -> Sequence[Piece]:
    """The table's pieces in order, or none if it can only be read whole."""
    if format not in (None, *CONTAINERS, *_ROW_BY_ROW):
        return []
    if path.is_dir():
        if not (parts := list(filter(is_parquet_part, files_in(path)))):
            return []
        sheet: Any = parquet.ParquetSheet(name, parts)
        kind = meaning(sheet, format)
    else:
        with open_source(path) as source:
            is_text = not source.magic.startswith(parquet.MAGIC)
            if source.compressed or (is_text and not _has_lines_to_cut(source)):
                return []
            kind, sheet = open_file(source, format)
    if kind in _ROW_BY_ROW and isinstance(sheet, parquet.ParquetSheet):
        sheet.name, sheet.parts = name, sheet.parts if path.is_dir() else [path]
        return [ParquetPiece(kind, rows) for rows in sheet.split(PIECE_ROWS)]
    if kind in _ROW_BY_ROW and isinstance(sheet, DelimitedSheet) and sheet.separator != BLANKS:
        with path.open("rb") as file:
            ranges = list(_line_ranges(file, source.size))
        layouts = [sheet.layout, *(replace(sheet.layout, lines_above=n) for *_, n in ranges[1:])]
        return [
            TextPiece(kind, name, path, layout, start, stop)
            for layout, (start, stop, _) in zip(layouts, ranges, strict=True)
        ]
    return []


def _has_lines_to_cut(source: Source) -> bool:
    if source.magic.startswith(workbook.MAGIC):
        return False
    narrow = source.encoding.startswith("utf-8") and b"\n" in source.magic
    return source.size > PIECE_BYTES and narrow and not swf.is_swf(source.head)


def _line_ranges(file: IO[bytes], size: int) -> Iterator[tuple[int, int, int]]:
    """(start, stop, lines above) of ranges that end between records, even with quoted breaks."""
    start = above = 0
    while start < size:
        # A short last piece would be too few rows to tell what a column holds.
        last = size - start < 1.5 * PIECE_BYTES
        data = file.read(size - start if last else PIECE_BYTES)
        lines, quotes = data.count(b"\n"), data.count(b'"') if b'"' in data else 0
        for _ in range(0 if last else limits.LINES_IN_A_CELL):
            line = file.readline(2 * limits.LINE_BYTES)
            lines, quotes = lines + 1, quotes + line.count(b'"')
            if quotes % 2 == 0:
                break
        stop = size if last or not data else file.tell()
        yield start, stop, above
        start, above = stop, above + lines
        progress.report("Finding the lines", start, size)
