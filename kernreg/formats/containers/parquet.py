"""Parquet, one file or a folder of parts, read by column and in batches."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from kernreg.common import progress
from kernreg.common.errors import InputError
from kernreg.formats import limits
from kernreg.formats.cells.names import unique_names
from kernreg.formats.cells.sheet import TEXT, Batch, Sheet
from kernreg.formats.containers.source import Source, spooled

MAGIC = b"PAR1"
_ROWS_PER_BATCH = 250_000

Opener = Callable[[], AbstractContextManager[Source]]


class ParquetSheet(Sheet):
    """One or more Parquet files with the same columns."""

    def __init__(self, name: str, parts: Sequence[Opener]) -> None:
        super().__init__(name, [], cells_are_text=False, row_word="row")
        self._parts = parts
        self._rows = 0
        self._types: dict[str, Any] = {}
        self._stored_bytes: dict[str, int] = {}
        self.unlisted: tuple[str, ...] = ()
        for part in parts:
            with _opened(part) as file:
                self._describe(file)
        self.header = list(self._types)

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        """The rows, with text in the one type that the other readers use."""
        sizes = (max(8 * self._rows, self._stored_bytes.get(name, 0)) for name in names)
        limits.check_memory(sum(sizes), self.name)
        schema = pa.schema({name: self._types[name] for name in names})
        done = size = 0
        for part in self._parts:
            with _opened(part) as file:
                for batch in file.iter_batches(_ROWS_PER_BATCH, columns=names, use_threads=False):
                    # Not pa.table(batch): each of its columns would keep all the others alive.
                    table = pa.Table.from_batches([batch]).select(names).cast(schema)
                    table.validate(full=True)
                    size += table.nbytes  # a dictionary of long words expands enormously
                    limits.check_memory(size * self._rows // (done + len(table) or 1), self.name)
                    yield Batch(table, range(done + 1, done + len(table) + 1))
                    done += len(table)
                    progress.report("Reading", done, self._rows)

    def _describe(self, file: Any) -> None:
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
        self._rows += metadata.num_rows
        for group in map(metadata.row_group, range(metadata.num_row_groups)):
            for column in map(group.column, range(group.num_columns)):
                earlier = self._stored_bytes.get(column.path_in_schema, 0)
                self._stored_bytes[column.path_in_schema] = earlier + column.total_uncompressed_size
        notes = json.loads((schema.metadata or {}).get(b"PANDAS_ATTRS", "{}"))
        if isinstance(notes, dict) and isinstance(notes.get("unlisted"), list):
            self.unlisted = tuple(map(str, notes["unlisted"]))


def _our_type(kind: Any) -> Any:
    if pa.types.is_dictionary(kind):  # categories, even if they are numbers
        return TEXT
    return TEXT if kind in (pa.string(), pa.string_view()) else kind


@contextmanager
def _opened(part: Opener) -> Iterator[Any]:
    with ExitStack() as stack:
        source = stack.enter_context(part())
        file = source.file
        if source.gzipped:
            file = stack.enter_context(spooled(source.chunks(), source.name))
        try:
            yield pq.ParquetFile(file, pre_buffer=False, buffer_size=limits.MIB)
        except InputError:
            raise
        except (pa.ArrowException, OSError, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"{source.name} is not a readable Parquet file: {reason}") from None
