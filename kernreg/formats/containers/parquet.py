"""Parquet and Arrow's own files, one or a folder of parts, read by column and in batches."""

import copy
import itertools
import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import fields, replace
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from kernreg.common import progress
from kernreg.common.errors import InputError
from kernreg.common.units import MIB
from kernreg.formats import limits
from kernreg.formats.cells.arrays import TEXT
from kernreg.formats.cells.sheet import Batch, Sheet, unique_names
from kernreg.formats.containers.source import Source, open_source, spooled
from kernreg.jobs.streams import gathered

_ARROW = (b"ARROW1", b"\xff" * 4)  # a file, and a stream
MAGIC = (b"PAR1", *_ARROW)
_WHOLE = re.compile(r"0|[1-9][0-9]{,17}")
_ROWS_PER_BATCH = 250_000
_ROWS_BY_PREFIX = 1000  # of text that is stored by shared prefixes, and has no size until read


class _RowGroup(NamedTuple):
    """An Arrow file is one group."""

    part: int
    number: int
    rows: range  # in the whole table, from 1
    stored_bytes: dict[str, int]  # by column, uncompressed


class ParquetSheet(Sheet):
    """Files with much the same columns, and those that their folders name."""

    def __init__(self, name: str, parts: Sequence[Source | Path]) -> None:
        super().__init__(name, [], cells_are_text=False, row_word="row")
        self._parts = parts
        self._groups: list[_RowGroup] = []
        self._types: dict[str, Any] = {}
        self._chosen: np.ndarray | None = None  # the rows to read, if not all
        self._partitions = [partition(p if isinstance(p, Path) else p.name) for p in parts]
        for number, part in enumerate(parts):
            with _opened(part) as file:
                self._describe(number, file)
        for key in dict.fromkeys(itertools.chain.from_iterable(self._partitions)):
            whole = all(_WHOLE.fullmatch(found.get(key) or "0") for found in self._partitions)
            self._types.setdefault(key, pa.int64() if whole else TEXT)
        self.header = list(self._types)

    @property
    def n_rows(self) -> int:
        return sum(len(group.rows) for group in self._groups)

    def batches(self, names: Sequence[str]) -> Iterator[Batch]:
        """The rows, with text in the one type that the other readers use."""
        return self._batches(names, self.n_rows)

    def streamed(self, n_rows: int) -> Iterator[Sheet]:
        """Sheets of at most `n_rows` rows, whatever the row groups, read one after another."""
        sheet = Sheet(**{field.name: getattr(self, field.name) for field in fields(Sheet)})
        batches = self._batches(self.header, min(n_rows, self.n_rows))
        for held in gathered(batches, n_rows, lambda batch: len(batch.lines)):
            yield replace(sheet, held=tuple(held))

    def split(self, n_rows: int) -> list["ParquetSheet"]:
        """Sheets of whole row groups, each of at most `n_rows` rows or of one group."""
        runs = gathered(self._groups, n_rows, lambda group: len(group.rows))
        return [self._with(groups) for groups in runs if groups]

    def taking(self, rows: np.ndarray) -> "ParquetSheet":
        """A sheet of these rows, from 0, which reads only the groups that hold them."""
        sheet = self._with([], np.sort(rows) + 1)
        sheet._groups += [group for group in self._groups if len(sheet._among(group.rows))]
        return sheet

    def _with(self, groups: list[_RowGroup], chosen: np.ndarray | None = None) -> "ParquetSheet":
        sheet = copy.copy(self)
        sheet._groups, sheet._chosen = groups, chosen
        return sheet

    def _among(self, rows: range) -> Any:
        if self._chosen is None:
            return rows
        return self._chosen[slice(*np.searchsorted(self._chosen, [rows.start, rows.stop]))]

    def _batches(self, names: Sequence[str], n_held: int) -> Iterator[Batch]:
        """`n_held` rows must fit in memory together."""
        total, done, size = self.n_rows, 0, 0
        stored = (sum(group.stored_bytes.get(name, 0) for group in self._groups) for name in names)
        least = sum(max(8 * total, column) for column in stored)
        limits.check_memory(least * n_held // (total or 1), self.name)
        # Neighbouring groups of one file are read together.
        runs = itertools.groupby(enumerate(self._groups), lambda g: (g[1].part, g[1].number - g[0]))
        for (part, _), run in runs:
            groups = [group for _, group in run]
            first = groups[0].rows.start
            with _opened(self._parts[part]) as file:
                for batch in _read(file, groups, names, min(n_held, _ROWS_PER_BATCH)):
                    size, done = size + sum(map(_full_size, batch.columns)), done + len(batch)
                    limits.check_memory(size * n_held // done, self.name)
                    lines = self._among(range(first, first + len(batch)))
                    rows = batch if len(lines) == len(batch) else batch.take(lines - first)
                    yield Batch(self._table(rows, names, part), lines)
                    first += len(batch)
                    progress.report("Reading", done, total)

    def _table(self, batch: Any, names: Sequence[str], part: int) -> Any:
        # Not pa.table(batch): each of its columns would keep all the others alive.
        columns = dict(zip(batch.schema.names, batch.columns, strict=True))
        for name in set(names) - set(columns):
            value = pa.scalar(self._partitions[part].get(name)).cast(self._types[name])
            columns[name] = pa.repeat(value, len(batch))
        table = pa.table({name: _cast(columns[name], self._types[name]) for name in names})
        table.validate(full=True)
        return table

    def _describe(self, part: int, file: IO[bytes]) -> None:
        sizes: list[tuple[int, dict[str, int]]] = []
        if file.read(6).startswith(_ARROW):
            schema = _arrow_batches(file)[0]
            sizes.append((sum(map(len, _arrow_batches(file, [0])[1])), {}))
        else:
            metadata = pq.read_metadata(file)
            limits.check_columns(metadata.num_columns, self.name)
            schema = metadata.schema.to_arrow_schema()
            for group in map(metadata.row_group, range(metadata.num_row_groups)):
                columns = map(group.column, range(group.num_columns))
                stored = {c.path_in_schema: c.total_uncompressed_size for c in columns}
                sizes.append((group.num_rows, stored))
        for number, (n_rows, stored) in enumerate(sizes):
            first = self._groups[-1].rows.stop if self._groups else 1
            if n_rows:
                self._groups.append(_RowGroup(part, number, range(first, first + n_rows), stored))
        unique_names(schema.names, self.name, repeats_allowed=False)
        types = {
            field.name: _our_type(field.type)
            for field in schema
            if not field.name.startswith(("__index_level_", "__null_dask_index"))
        }
        if self._types and 2 * len(types.keys() & self._types) <= len(types):
            raise InputError(f"the Parquet files of {self.name} have different columns")
        schemas = [pa.schema(self._types), pa.schema(types)]
        united = pa.unify_schemas(schemas, promote_options="permissive")
        self._types = dict(zip(united.names, united.types, strict=True))
        limits.check_columns(len(self._types), self.name)
        notes = json.loads((schema.metadata or {}).get(b"PANDAS_ATTRS", "{}"))
        if isinstance(notes, dict) and isinstance(notes.get("unlisted"), list):
            self.unlisted = tuple(map(str, notes["unlisted"]))


def parquet_sheet(name: str, files: Sequence[Path]) -> ParquetSheet | None:
    """These files as one table that any process can read; None unless they are Parquet."""
    if not files or not all(file.is_file() for file in files):
        return None
    with open_source(files[0]) as source:
        if all(map(is_parquet_part, files)) or (len(files) == 1 and source.magic.startswith(MAGIC)):
            return ParquetSheet(name, [file.absolute() for file in files])
    return None


def is_parquet_part(path: Path) -> bool:
    """Whether the file's name says that it is Parquet or Arrow."""
    return path.suffix.lower() in (".parquet", ".pq", ".arrow", ".arrows", ".feather", ".ipc")


def partition(file: str | Path) -> dict[str, str | None]:
    """The columns in the folders right above a file, as Hive names them: `production=123/`."""
    folders = Path(os.path.abspath(file)).parts[-2::-1] if os.path.isfile(file) else ()
    found = itertools.takewhile(bool, map(re.compile(r"([^=]+)=(.*)").fullmatch, folders))
    pairs = [(unquote(folder[1]), unquote(folder[2])) for folder in found if folder][::-1]
    return {k: None if v in ("", "NULL", "__HIVE_DEFAULT_PARTITION__") else v for k, v in pairs}


def _arrow_batches(file: IO[bytes], columns: Sequence[int] = ()) -> tuple[Any, Iterator[Any]]:
    options = pa.ipc.IpcReadOptions(included_fields=list(columns), use_threads=False)
    file.seek(0)
    if file.read(6) == _ARROW[0]:
        reader = pa.ipc.open_file(file, options=options)
        return reader.schema, map(reader.get_batch, range(reader.num_record_batches))
    file.seek(0)
    return (reader := pa.ipc.open_stream(file, options=options)).schema, reader


def _read(file: IO[bytes], groups: list[_RowGroup], names: Sequence[str], n_rows: int) -> Any:
    """Text that is stored as a dictionary stays one, since long words expand enormously."""
    if file.read(6).startswith(_ARROW):
        places = [at for at, name in enumerate(_arrow_batches(file)[0].names) if name in names]
        batches = _arrow_batches(file, places)[1]
        return (b.slice(at, n_rows) for b in batches for at in range(0, len(b), n_rows))
    metadata, numbers = pq.read_metadata(file), [group.number for group in groups]
    chunks = [metadata.row_group(n).column(c) for n in numbers for c in range(metadata.num_columns)]
    text = [c for c in chunks if c.physical_type == "BYTE_ARRAY" and c.path_in_schema in names]
    delta = {c.path_in_schema for c in text if any("DELTA" in way for way in c.encodings)}
    coded = {c.path_in_schema for c in text if any("DICT" in way for way in c.encodings)} - delta
    if any("DELTA_BYTE_ARRAY" in chunk.encodings for chunk in text):
        n_rows = min(n_rows, _ROWS_BY_PREFIX)
    reader = pq.ParquetFile(
        file, metadata=metadata, read_dictionary=list(coded), pre_buffer=False, buffer_size=MIB
    )
    there = [name for name in names if name in reader.schema_arrow.names]
    return reader.iter_batches(n_rows, numbers, there, use_threads=False)


def _full_size(column: Any) -> int:
    if pa.types.is_dictionary(column.type) and not pa.types.is_primitive(column.type.value_type):
        lengths = pc.binary_length(column.dictionary.cast(pa.large_binary()))
        return int(pc.sum(lengths.take(column.indices), min_count=0).as_py()) + 8 * len(column)
    if column.type in (pa.string_view(), pa.binary_view()):  # each view begins with its length
        views = np.frombuffer(column.buffers()[1], np.uint32)[4 * column.offset :: 4]
        return int(views[: len(column)].sum()) + 8 * len(column)
    return int(column.nbytes)


def _cast(column: Any, kind: Any) -> Any:
    coded = pa.types.is_dictionary(column.type)  # its words first, as they may exceed 2 GB in all
    return column.dictionary.cast(kind).take(column.indices) if coded else column.cast(kind)


def _our_type(kind: Any) -> Any:
    """A dictionary holds categories, even if they are numbers."""
    return TEXT if pa.types.is_dictionary(kind) or kind in (pa.string(), pa.string_view()) else kind


@contextmanager
def _opened(part: Source | Path) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        source = part if isinstance(part, Source) else stack.enter_context(open_source(part))
        file = spooled(source.chunks(), source.name) if source.compressed else source.open()
        try:
            yield stack.enter_context(file)
        except InputError:
            raise
        except (pa.ArrowException, OSError, ValueError) as error:
            reason = str(error).partition("\n")[0]
            raise InputError(f"{source.name} is not a readable Parquet file: {reason}") from None
