"""Reading the wanted columns of a sheet, without keeping the text of plain numbers."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from kernreg.formats.cells.arrays import TEXT, floats, joined, mask
from kernreg.formats.cells.numbers import plain_numbers
from kernreg.formats.cells.sheet import Cells, Sheet


class _Numbers:
    """A numeric column that grows in one buffer.

    Thousands of small arrays would do as well, but freeing them gives no memory back to the
    system, and the peak would be twice the table.
    """

    def __init__(self) -> None:
        self._data = bytearray()
        self._missing = bytearray()
        self._whole = True

    def append(self, values: Any) -> None:
        if self._whole and values.type != pa.int64():  # whole numbers at first, fractions later
            self._data = bytearray(np.frombuffer(self._data, np.int64).astype(np.float64).data)
            self._whole = False
        filled = values.fill_null(0) if values.null_count else values
        self._data += (filled.to_numpy() if self._whole else floats(filled)).data
        self._missing += mask(values.is_null()).data

    def finish(self) -> Any:
        numbers = np.frombuffer(self._data, np.int64 if self._whole else np.float64)
        missing = np.frombuffer(self._missing, bool)
        return pa.chunked_array([pa.array(numbers, mask=missing if missing.any() else None)])


def collect(sheet: Sheet, names: Sequence[str], text: Collection[str] = ()) -> Cells:
    """The named columns. Those not in `text` arrive as numbers if every cell plainly is one."""
    numeric = {name: _Numbers() for name in names if name not in text}
    others: dict[str, list[Any]] = {name: [] for name in names}
    again = []
    lines: list[Any] = []
    for batch in sheet.batches(names):
        for name in names:
            if name in numeric:
                if (numbers := _numbers_of(batch.table[name], sheet)) is not None:
                    numeric[name].append(numbers)
                    continue
                del numeric[name]
                again += [name] if lines else []
            others[name].append(batch.table[name])
        lines.append(batch.lines)
    if again:  # a later cell was no plain number, so the earlier ones are needed as written
        tables = [batch.table.select(again) for batch in sheet.batches(names)]
        others |= {name: [table[name] for table in tables] for name in again}
    values = {
        name: numeric.pop(name).finish() if name in numeric else joined(others.pop(name))
        for name in names
    }
    return Cells(sheet, values, lines)


def _numbers_of(values: Any, sheet: Sheet) -> Any:
    if values.type == TEXT and sheet.cells_are_text:
        return plain_numbers(values, sheet)
    return values if values.type in (pa.int64(), pa.float64()) else None
