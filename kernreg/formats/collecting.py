"""Reading the wanted columns of a sheet, without keeping the text of plain numbers."""

from collections.abc import Collection, Sequence
from typing import Any

import pyarrow as pa

from kernreg.formats.cells import TEXT, Cells, Sheet, joined
from kernreg.formats.numbers import plain_numbers


def collect(sheet: Sheet, names: Sequence[str], text: Collection[str] = ()) -> Cells:
    """The named columns. Those not in `text` arrive as numbers if every cell plainly is one."""
    parts: dict[str, list[Any]] = {name: [] for name in names}
    numeric = set(names) - set(text)
    again = []
    lines = []
    for batch in sheet.batches(names):
        lines.append(batch.lines)
        for name, earlier in parts.items():
            values = batch.table[name]
            if name in numeric and values.type == TEXT:
                numbers = plain_numbers(values, sheet) if sheet.cells_are_text else None
                if numbers is None:
                    numeric.remove(name)
                    again += [name] if earlier else []
                else:
                    values = numbers
            earlier.append(values)
    if again:  # a later cell was no plain number, so the earlier ones are needed as written
        tables = [batch.table.select(again) for batch in sheet.batches(names)]
        parts |= {name: [table[name] for table in tables] for name in again}
    return Cells(sheet, {name: _one_type(parts.pop(name)) for name in names}, lines)


def _one_type(parts: list[Any]) -> Any:
    if len({part.type for part in parts}) > 1:  # whole numbers at first, fractions later
        parts = [part.cast(pa.float64(), safe=False) for part in parts]
    return joined(parts)
