"""Reading the wanted columns of a sheet, without keeping the text of plain numbers."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernreg.formats.cells import TEXT, Cells, Sheet, among, blanked, joined, mask

_COMMON_MISSING = ("NA", "N/A", "NULL", "null", "None", "-", "\\N")
_PROBE = 200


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
                numbers = _plain_numbers(values, sheet) if sheet.cells_are_text else None
                if numbers is None:
                    numeric.remove(name)
                    again += [name] if earlier else []
                else:
                    values = numbers
            earlier.append(values)
    if again:  # a later cell was no plain number, so the earlier ones are needed as written
        batches = list(sheet.batches(again))
        parts |= {name: [batch.table[name] for batch in batches] for name in again}
    return Cells(sheet, {name: _one_type(parts.pop(name)) for name in names}, lines)


def _one_type(parts: list[Any]) -> Any:
    if len({part.type for part in parts}) > 1:  # whole numbers at first, fractions later
        parts = [part.cast(pa.float64(), safe=False) for part in parts]
    return joined(parts)


def _plain_numbers(values: Any, sheet: Sheet) -> Any:
    """Numbers, or None where that needs judgement or would lose something, as with 007."""
    for attempt in range(2):
        cells = blanked(values, among(values, _COMMON_MISSING)) if attempt else values
        if (whole := _cast(cells, pa.int64())) is not None:
            padded = mask(pc.starts_with(cells, "0")) & ~among(cells, ["0"])
            return None if padded.any() else whole
        if sheet.decimal == "." and (fractions := _cast(cells, pa.float64())) is not None:
            exact = not (np.abs(fractions.to_numpy()) >= 2**53).any()
            return fractions if exact else None
    return None


def _cast(values: Any, kind: Any) -> Any:
    try:
        values.slice(0, _PROBE).cast(kind)  # each failure is slow, so fail on a few
        return values.cast(kind)
    except pa.ArrowInvalid:
        return None
