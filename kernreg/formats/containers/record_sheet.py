"""A sheet made of records that each name their own fields, as JSON objects and job ads do."""

import itertools
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernreg.common.errors import InputError
from kernreg.common.text import well_formed
from kernreg.formats import limits
from kernreg.formats.cells.arrays import TEXT
from kernreg.formats.cells.sheet import Batch, Sheet

Record = tuple[int, Mapping[str, Any]]  # the line on which it begins, and its fields

_RECORDS_PER_BATCH = 5_000


def record_sheet(name: str, records: Iterable[Record], *, ignore_case: bool = False) -> Sheet:
    """Records held as columns of text. A field that a record lacks is null."""
    spelling: dict[str, str] = {}
    batches, records = [], iter(records)
    n_rows = n_values = 0
    while some := list(itertools.islice(records, _RECORDS_PER_BATCH)):
        lines, rows = zip(*some, strict=True)
        columns: dict[str, Any] = {}
        keys = dict.fromkeys(itertools.chain.from_iterable(rows))
        limits.check_columns(len(keys), name)
        for key in keys:
            written = key.encode(errors="replace").decode().strip()
            column = spelling.setdefault(written.lower() if ignore_case else written, written)
            limits.check_columns(len(spelling), name)
            cells = _text_array([row.get(key) for row in rows])
            columns[column] = pc.coalesce(cells, columns[column]) if column in columns else cells
        batches.append(Batch(pa.table(columns), np.array(lines, np.int64)))
        n_rows, n_values = n_rows + len(rows), n_values + sum(map(len, rows))
        if n_rows * len(spelling) > max(limits.SPARSE_CELLS, 50 * n_values):
            raise InputError(f"{name}: the records share too few fields to form a table")
    return Sheet(name, list(spelling.values()), held=tuple(batches))


def _text_array(values: list[Any]) -> Any:
    words = [value or None if type(value) is str else _spelt(value) for value in values]
    try:
        return pa.array(words, TEXT)
    except UnicodeError:  # JSON can hold half of a surrogate pair
        return pa.array([word and well_formed(word) for word in words], TEXT)


def _spelt(value: Any) -> str | None:
    if type(value) in (int, float):
        return str(value)
    return None if value is None else json.dumps(value, ensure_ascii=False)
