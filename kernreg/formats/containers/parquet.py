"""Parquet, one file or a folder of parts, read by column and in batches."""

import copy
import itertools
import json
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from kernreg.common import progress
from kernreg.common.errors import InputError
from kernreg.common.units import MIB
from kernreg.formats import limits
from kernreg.formats.cells.arrays import TEXT
from kernreg.formats.cells.sheet import Batch, Sheet, unique_names
from kernreg.formats.containers.source import Source, open_source, spooled

MAGIC = b"PAR1"
_ROWS_PER_BATCH = 250_000


class _RowGroup(NamedTuple):
    part: int
    number: int
    n_rows: int
    stored_bytes: dict[str, int]  # by column, uncompressed


class ParquetSheet(Sheet):
    """One or more Parquet files with the same columns."""

    def __init__(self, name: str, parts: Sequence[Source | Path]) -> None:
        super().__init__(name, [], cells_are_text=False, row_word="row")
        self.parts = parts
        self._groups: list[_RowGroup] = []
        self._rows_above = 0
        self._types: dict[str, Any] = {}
        for number, part in enumerate(parts):
            with _opened(part) as file:
                self._describe(number, file)
        self.header = list(self._types)

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        """The rows, with text in the one type that the other readers use."""
        n_rows = sum(group.n_rows for group in self._groups)
        stored = (sum(group.stored_bytes.get(name, 0) for group in self._groups) for name in names)
        limits.check_memory(sum(max(8 * n_rows, size) for size in stored), self.name)
        done = size = 0
        for batch in self._batches(names, _ROWS_PER_BATCH):
            # A dictionary of long words expands enormously.
            size, done = size + batch.table.nbytes, done + len(batch.lines)
            limits.check_memory(size * n_rows // (done or 1), self.name)
            yield batch

    def streamed(self, n_rows: int) -> Iterator[Sheet]:
        """Sheets of at most `n_rows` rows, whatever the row groups, read one after another."""
        sheet = Sheet(**{field.name: getattr(self, field.name) for field in fields(Sheet)})
        for batch in self._batches(self.header, min(n_rows, _ROWS_PER_BATCH)):
            if sum(len(held.lines) for held in (*sheet.held, batch)) > n_rows:
                yield sheet
                sheet = replace(sheet, held=())
            sheet.held += (batch,)
        yield sheet

    def split(self, n_rows: int) -> list["ParquetSheet"]:
        """Sheets of whole row groups, each of at most `n_rows` rows or of one group."""
        sheets, room, above = [], 0, 0
        for group in self._groups:
            if group.n_rows > room:
                sheets.append(sheet := copy.copy(self))
                sheet._groups, sheet._rows_above, room = [], above, n_rows
            sheet._groups.append(group)
            room, above = room - group.n_rows, above + group.n_rows
        return sheets

    def _batches(self, names: Sequence[str], n_rows: int) -> Iterator[Batch]:
        schema = pa.schema({name: self._types[name] for name in names})
        done, total = 0, sum(group.n_rows for group in self._groups)
        for part, groups in itertools.groupby(self._groups, lambda group: group.part):
            with _opened(self.parts[part]) as file:
                numbers = [group.number for group in groups]
                for batch in file.iter_batches(n_rows, numbers, names, use_threads=False):
                    # Not pa.table(batch): each of its columns would keep all the others alive.
                    table = pa.Table.from_batches([batch]).select(names).cast(schema)
                    table.validate(full=True)
                    first, done = self._rows_above + done + 1, done + len(table)
                    yield Batch(table, range(first, first + len(table)))
                    progress.report("Reading", done, total)

    def _describe(self, part: int, file: Any) -> None:
        schema, metadata = file.schema_arrow, file.metadata
        limits.check_columns(metadata.num_columns, self.name)
        unique_names(schema.names, self.name, repeats_allowed=False)
        types = {
            field.name: _our_type(field.type)
            for field in schema
            if not field.name.startswith(("__index_level_", "__null_dask_index"))
        }
        if self._types and set(types) != set(self._types):
            raise InputError(f"the Parquet files of {self.name} have different columns")
        schemas = [pa.schema(self._types or types), pa.schema(types)]
        united = pa.unify_schemas(schemas, promote_options="permissive")
        self._types = dict(zip(united.names, united.types, strict=True))
        for number, group in enumerate(map(metadata.row_group, range(metadata.num_row_groups))):
            columns = map(group.column, range(group.num_columns))
            stored = {column.path_in_schema: column.total_uncompressed_size for column in columns}
            if group.num_rows:
                self._groups.append(_RowGroup(part, number, group.num_rows, stored))
        notes = json.loads((schema.metadata or {}).get(b"PANDAS_ATTRS", "{}"))
        if isinstance(notes, dict) and isinstance(notes.get("unlisted"), list):
            self.unlisted = tuple(map(str, notes["unlisted"]))


def parquet_sheet(name: str, files: Sequence[Path]) -> ParquetSheet | None:
    """These files as one table that any process can read; None unless they are Parquet."""
    if not files or not all(file.is_file() for file in files):
        return None
    with open_source(files[0]) as source:
        if all(map(is_parquet_part, files)) or (len(files) == 1 and source.magic.startswith(MAGIC)):
            return ParquetSheet(name, [file.resolve() for file in files])
    return None


def is_parquet_part(path: Path) -> bool:
    """Whether the file's name says that it is Parquet."""
    return path.suffix.lower() in (".parquet", ".pq")


def _our_type(kind: Any) -> Any:
    """A dictionary holds categories, even if they are numbers."""
    return TEXT if pa.types.is_dictionary(kind) or kind in (pa.string(), pa.string_view()) else kind


@contextmanager
def _opened(part: Source | Path) -> Iterator[Any]:
    with ExitStack() as stack:
        source = part if isinstance(part, Source) else stack.enter_context(open_source(part))
        file = stack.enter_context(
            spooled(source.chunks(), source.name) if source.compressed else source.open()
        )
        try:
            yield pq.ParquetFile(file, pre_buffer=False, buffer_size=MIB)
        except InputError:
            raise
        except (pa.ArrowException, OSError, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"{source.name} is not a readable Parquet file: {reason}") from None
