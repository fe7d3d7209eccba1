"""Reading the wanted columns of a sheet, without keeping the text of plain numbers."""

from collections.abc import Collection, Sequence
from typing import Any

from kernreg.common.errors import collected_warnings
from kernreg.formats.cells.arrays import joined
from kernreg.formats.cells.numbers import plain_numbers
from kernreg.formats.cells.sheet import Cells, Sheet


def collect(sheet: Sheet, names: Sequence[str], text: Collection[str] = ()) -> Cells:
    """The named columns. Those not in `text` arrive as numbers if every cell plainly is one."""
    numeric = {name for name in names if name not in text and sheet.cells_are_text}
    parts: dict[str, list[Any]] = {name: [] for name in names}
    again, lines = [], []
    for batch in sheet.batches(names):
        for name in names:
            numbers = plain_numbers(batch.table[name], sheet) if name in numeric else None
            if name in numeric and numbers is None:
                numeric.remove(name)
                again += [name] if parts[name] else []
            parts[name].append(batch.table[name] if numbers is None else numbers)
        lines.append(batch.lines)
    if again:  # a later cell was no plain number, so the earlier ones are needed as written
        with collected_warnings():  # they have been given
            tables = [batch.table.select(again) for batch in sheet.batches(names)]
        parts |= {name: [table[name] for table in tables] for name in again}
    return Cells(sheet, {name: joined(parts.pop(name)) for name in names}, lines)
