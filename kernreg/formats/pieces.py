"""Cutting a Parquet or CSV table into pieces that can be read on their own, in any process."""

import copy
import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO

from kernreg.common import progress
from kernreg.common.units import MIB
from kernreg.formats import limits
from kernreg.formats.cells.sheet import Sheet
from kernreg.formats.containers import workbook
from kernreg.formats.containers.delimited import DelimitedSheet
from kernreg.formats.containers.layout import BLANKS, Layout
from kernreg.formats.containers.parquet import is_parquet_part, parquet_sheet
from kernreg.formats.containers.source import Source, open_source
from kernreg.formats.detection import CONTAINERS, ROW_BY_ROW, meaning, open_file
from kernreg.formats.exports import files_in
from kernreg.formats.logs import swf

PIECE_ROWS = 250_000
PIECE_BYTES = 32 * MIB


@dataclass(frozen=True)
class Piece:
    """Some row groups or lines. `sheet` gives their rows, numbered as in the whole table."""

    kind: str
    sheet: Callable[[], Sheet]


def cut(path: Path, name: str, format: str | None) -> Sequence[Piece]:
    """The table's pieces in order, or none if it can only be read whole."""
    if format not in (None, *CONTAINERS, *ROW_BY_ROW):
        return []
    files = list(filter(is_parquet_part, files_in(path))) if path.is_dir() else [path]
    if table := parquet_sheet(name, files):
        kind = meaning(table, format)
        groups = table.split(PIECE_ROWS) if kind in ROW_BY_ROW else []
        return [Piece(kind, partial(copy.copy, rows)) for rows in groups]
    if path.is_dir():
        return []
    with open_source(path) as source:
        kind, sheet = open_file(source, format) if _has_lines_to_cut(source) else ("", None)
    if kind not in ROW_BY_ROW or not isinstance(sheet, DelimitedSheet) or sheet.separator == BLANKS:
        return []
    with path.open("rb") as file:
        ranges = list(_line_ranges(file, source.size))
    return [Piece(kind, partial(_lines, name, path, sheet.layout, *span)) for span in ranges]


def _lines(name: str, path: Path, layout: Layout, start: int, stop: int, above: int) -> Sheet:
    with path.open("rb") as file:
        file.seek(start)
        data = file.read(stop - start)
    source = Source(name, partial(io.BytesIO, data), len(data), quiet=True)
    layout = replace(layout, lines_above=above) if start else layout
    return DelimitedSheet(source, layout, headless=start > 0)


def _has_lines_to_cut(source: Source) -> bool:
    if source.compressed or source.magic.startswith(workbook.MAGIC):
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
