"""A spreadsheet (.xlsx, .xls, .ods) as text, which is then read like any table that people save."""

import csv
import io
import re
import zipfile
from datetime import datetime, time, timedelta
from functools import partial
from typing import IO, Any

from kernreg.common.errors import InputError, warn
from kernreg.common.text import listed, quoted
from kernreg.formats import limits
from kernreg.formats.containers.source import Source

MAGIC = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")  # zip, and Microsoft's older container
_DAY_ZERO = datetime(1899, 12, 31)  # from which a duration is counted if it is shown as a date
_BYTES_PER_CELL = 64  # in calamine, which also holds the empty ones


def as_text(source: Source) -> Source:
    """The largest sheet, followed by those that have the same first row, with tabs."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with source.open() as file:
            _check_size(file, source)
            book = CalamineWorkbook.from_filelike(file)
            opened = partial(book.get_sheet_by_name, load_merged_cells=False)
            sheets = {name: opened(name).to_python() for name in book.sheet_names}
    except (CalamineError, zipfile.BadZipFile):
        raise InputError(
            f"{source.name} is an archive, a saved model or a workbook that cannot be opened; "
            "unpack it, or save the table as CSV"
        ) from None
    sheets = {name: rows for name, rows in sheets.items() if rows}
    largest = max(sheets, key=lambda name: len(sheets[name]), default=None)
    alike = [name for name, rows in sheets.items() if largest and rows[0] == sheets[largest][0]]
    if others := [name for name in sheets if name not in alike]:
        warn(f"{source.name}: read the sheet {quoted(largest)}, and not {listed(others)}")
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    writer.writerows(map(_spelt, row) for name in alike for row in sheets[name])
    data = text.getvalue().encode()
    return Source(source.name, partial(io.BytesIO, data), len(data), source.quiet)


def _check_size(file: IO[bytes], source: Source) -> None:
    if zipfile.is_zipfile(file):
        archive = zipfile.ZipFile(file)
        total = sum(member.file_size for member in archive.infolist())
        limits.check_expansion(total, source.size, source.name)
        for member in filter(re.compile(r"xl/worksheets/[^/]*xml$").match, archive.namelist()):
            start = archive.open(member).read(4096)
            if last := re.search(rb'<dimension ref="\w+:([A-Z]{1,3})(\d{1,9})"', start):
                width = sum((c - 64) * 26**place for place, c in enumerate(reversed(last[1])))
                limits.check_memory(_BYTES_PER_CELL * width * int(last[2]), source.name)
    file.seek(0)


def _spelt(cell: Any) -> Any:
    if type(cell) is float:
        return int(cell) if cell.is_integer() and abs(cell) < 2**53 else cell
    if isinstance(cell, datetime) and cell.year <= 1900:
        cell = cell - _DAY_ZERO
    if isinstance(cell, timedelta):
        minutes, seconds = divmod(round(cell.total_seconds(), 3), 60)
        return f"{minutes // 60:02.0f}:{minutes % 60:02.0f}:{seconds:06.3f}".removesuffix(".000")
    return cell.isoformat() if isinstance(cell, datetime | time) else cell
