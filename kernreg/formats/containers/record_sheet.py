"""A sheet made of records that each name their own fields, as JSON objects and job ads do."""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kernreg.common.errors import InputError
from kernreg.formats import limits
from kernreg.formats.cells.arrays import TEXT
from kernreg.formats.cells.sheet import Batch, Sheet

Record = tuple[int, Mapping[str, Any]]  # the line on which it begins, and its fields

_RECORDS_PER_BATCH = 5_000


class RecordSheet(Sheet):
    """Records held as columns of text. A field that a record lacks is null."""

    def __init__(self, name: str, records: Iterable[Record], *, ignore_case: bool = False) -> None:
        super().__init__(name, [])
        self._ignore_case = ignore_case
        self._spelling: dict[str, str] = {}
        self._batches: list[Batch] = []
        records = iter(records)
        rows = values = 0
        while some := list(itertools.islice(records, _RECORDS_PER_BATCH)):
            rows += len(some)
            values += sum(len(fields) for _, fields in some)
            self._batches.append(self._batch(some))
            if rows * len(self._spelling) > max(limits.SPARSE_CELLS, 50 * values):
                raise InputError(f"{name}: the records share too few fields to form a table")
        self.header = list(self._spelling.values())

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        """The rows, with the named columns only."""
        for batch in self._batches:
            present, nulls = set(batch.table.column_names), pa.nulls(len(batch.lines), TEXT)
            columns = {name: batch.table[name] if name in present else nulls for name in names}
            yield Batch(pa.table(columns), batch.lines)

    def _batch(self, records: list[Record]) -> Batch:
        rows = [fields for _, fields in records]
        columns: dict[str, Any] = {}
        keys = dict.fromkeys(itertools.chain.from_iterable(rows))
        limits.check_columns(len(keys), self.name)
        for key in keys:
            written = key.encode(errors="replace").decode().strip()
            name = self._spelling.setdefault(
                written.lower() if self._ignore_case else written, written
            )
            cells = _text_array([row.get(key) for row in rows])
            columns[name] = pc.coalesce(cells, columns[name]) if name in columns else cells
        limits.check_columns(len(self._spelling), self.name)
        return Batch(pa.table(columns), np.array([line for line, _ in records], np.int64))


def _text_array(values: list[Any]) -> Any:
    words = [value or None if type(value) is str else _spelt(value) for value in values]
    try:
        return pa.array(words, TEXT)
    except UnicodeError:  # JSON can hold half of a surrogate pair
        return pa.array([word and word.encode(errors="replace") for word in words], TEXT)


def _spelt(value: Any) -> str | None:
    if type(value) in (int, float):
        return str(value)
    return None if value is None else json.dumps(value, ensure_ascii=False)
