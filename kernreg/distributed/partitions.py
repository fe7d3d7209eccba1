"""A table as partitions that exist on the workers only, whatever it comes from."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self
from uuid import uuid4

import dask.dataframe as dd
import pandas as pd
from dask.delayed import Delayed
from distributed import Client

from kernreg.common.errors import DataWarning, InputError, collected_warnings
from kernreg.compute.threads import spans
from kernreg.distributed.cluster import thread_count
from kernreg.distributed.tasks import task, unpack, upload
from kernreg.estimators.encoding import as_frame
from kernreg.formats import pieces
from kernreg.formats.pieces import Piece
from kernreg.formats.reading import read_table, read_table_and_original
from kernreg.jobs.column_names import match_columns

_MIN_ROWS = 10_000


class Part(NamedTuple):
    """One partition's rows, and the warnings of reading them."""

    table: pd.DataFrame
    original: pd.DataFrame | None = None  # the same rows as the file has them, if asked for
    warnings: Sequence[DataWarning] = ()

    @property
    def shown(self) -> pd.DataFrame:
        """The rows as the user will see them."""
        return self.table if self.original is None else self.original


@dataclass(frozen=True)
class File:
    """A path, and how to read it: the arguments of `read_table`."""

    path: str | os.PathLike[str]
    options: Mapping[str, Any] = field(default_factory=dict)
    with_original: bool = False
    # Columns that look like numbers in some pieces but are text in the whole.
    found_text: Sequence[str] = ()

    def asking(self, text: Sequence[str] = (), **options: Any) -> Self:
        """With further options of `read_table`."""
        text = [*self.options.get("text", ()), *text]
        return replace(self, options={**self.options, **options, "text": text})

    def read(self, piece: Piece | None = None) -> Part:
        """One piece, or the whole file."""
        with collected_warnings() as warnings:
            if not self.with_original:
                return Part(self.asking(self.found_text)._read(read_table, piece), None, warnings)
            table, original = self._read(read_table_and_original, piece)
        if self.found_text:
            original = self.asking(self.found_text)._read(read_table_and_original, piece)[1]
        return Part(table, original, warnings)

    def _read(self, reader: Callable[..., Any], piece: Piece | None) -> Any:
        opened = {"opened": (piece.kind, piece.sheet())} if piece else {}
        return reader(self.path, **self.options, **opened)


@dataclass(frozen=True)
class Partitions:
    """A table, as the pieces of a file or as tasks that give a `Part` each."""

    name: str
    sources: Sequence[Piece] | Sequence[Delayed]
    file: File | None = None  # if the sources are its pieces
    # The whole table's columns and types, which a piece alone cannot tell.
    dtypes: Mapping[str, Any] | None = None

    def map(
        self, function: Callable[..., Any], *inputs: Any, name: str, each: Sequence[Any] = ()
    ) -> list[Delayed]:
        """A task for each partition: function([its item of `each`,] part, *inputs)."""
        tasks, token = [], uuid4().hex
        for number, source in enumerate(self.sources):
            call = partial(function, each[number]) if each else function
            if self.file:
                # Read in the same task, so that partitions cannot pile up waiting for their turn.
                call = partial(_from_piece, call, self.file, source, self.dtypes)
            needs = inputs if self.file else (source, *inputs)
            tasks.append(task(call, *needs, name=name, place=(token, number)))
        return tasks

    def only(self, columns: Sequence[str]) -> Self:
        """Spare the reading of other columns."""
        if self.file is None or self.dtypes is None:
            return self
        dtypes = {name: self.dtypes[name] for name in match_columns(columns, self.dtypes)}
        return replace(self, file=self.file.asking(wanted=columns), dtypes=dtypes)


def as_source(data: Any) -> Any:
    """A File, a Dask frame or a pandas frame."""
    if isinstance(data, str | os.PathLike):
        return File(data)
    if isinstance(data, File | dd.DataFrame):
        return data
    if (frame := as_frame(data)) is None:
        raise InputError(f"data must be a Dask frame, a frame or a path, not {type(data).__name__}")
    return frame


def name_of(source: Any) -> str:
    """What messages call the table."""
    return str(source.path) if isinstance(source, File) else "the table"


def narrowed(source: Any, wanted: Sequence[str] | None, **kinds: Any) -> Any:
    """The `wanted` columns; `kinds` says which of a file's are text and which numeric."""
    if isinstance(source, File):
        return source.asking(wanted=wanted, **kinds)
    if wanted is None:
        return source
    return source[list(dict.fromkeys(match_columns(wanted, source.columns)))]


def gathered(client: Client, source: Any, **columns: Any) -> pd.DataFrame:
    """The table in this process's memory. `columns` are the arguments of `narrowed`."""
    source = narrowed(source, **columns)
    if isinstance(source, File):
        return read_table(source.path, **source.options)
    frame = client.compute(source).result() if isinstance(source, dd.DataFrame) else source
    return _as_it_is(frame).table


def partition(client: Client, source: Any) -> Partitions:
    """The table's partitions, in the order of its rows."""
    if isinstance(source, dd.DataFrame):
        parts = [task(_as_it_is, part, name="partition") for part in source.to_delayed()]
        return Partitions(name_of(source), parts)
    if not isinstance(source, File):
        return Partitions(name_of(source), _uploaded(client, _as_it_is(source)))
    name, path = name_of(source), absolute(source.path)
    if name == "-" or not (path.is_file() or path.is_dir()):  # a pipe, which only we can read
        return Partitions(name, _uploaded(client, source.read()))
    joins = source.options.get("join") or ()
    found = [] if joins else pieces.cut(path, name, source.options.get("format"))
    if len(found) > 1:
        return Partitions(name, found, source)
    spellings = {str(absolute(given)): str(given) for given in (source.path, *joins)}
    file = replace(source, path=path).asking(join=[absolute(other) for other in joins])
    whole = client.compute(task(partial(_from_file, file, spellings), name="read"))
    rows = client.compute(task(lambda part: len(part.table), whole, name="count")).result()
    parts = [task(partial(_slice, span), whole, name="slice") for span in _spans(client, rows)]
    return Partitions(name, parts)


def absolute(path: str | os.PathLike[str]) -> Path:
    """Workers have a working folder of their own."""
    return Path(path).expanduser().resolve()


def _as_it_is(frame: pd.DataFrame) -> Part:
    """The caller's frame is a plain table, as it is to an estimator."""
    frame = frame.copy(deep=False)
    frame.attrs = {}
    return Part(frame)


def _uploaded(client: Client, whole: Part) -> list[Delayed]:
    chunks = (upload(client, _slice(span, whole)) for span in _spans(client, len(whole.table)))
    return [task(unpack, some, name="partition") for some in chunks]


def _spans(client: Client, rows: int) -> list[tuple[int, int]]:
    size = min(max(rows // (2 * thread_count(client)) + 1, _MIN_ROWS), pieces.PIECE_ROWS)
    return spans(rows, size) or [(0, 0)]


def _slice(span: tuple[int, int], whole: Part) -> Part:
    rows = slice(*span)
    original = None if whole.original is None else whole.original.iloc[rows]
    return Part(whole.table.iloc[rows], original, () if span[0] else whole.warnings)


def _from_file(file: File, spellings: dict[str, str]) -> Part:
    """The whole file, with messages that name it as the user did."""

    def respelt(message: str) -> str:
        for absolute, given in spellings.items():
            message = message.replace(absolute, given)
        return message

    try:
        with on_a_shared_disk():
            part = file.read()
    except InputError as error:
        raise InputError(respelt(str(error))) from None
    return part._replace(
        warnings=[
            DataWarning(respelt(str(one)), kind=one.kind, place=one.place) for one in part.warnings
        ]
    )


def _from_piece(
    function: Callable[..., Any],
    file: File,
    piece: Piece,
    dtypes: Mapping[str, Any] | None,
    *inputs: Any,
) -> Any:
    with on_a_shared_disk():
        part = file.read(piece)
    if dtypes is not None and part.original is not None:
        part = part._replace(original=_typed(part.original, dtypes))
    elif dtypes is not None:
        part = part._replace(table=_typed(part.table, dtypes))
    return function(part, *inputs)


@contextmanager
def on_a_shared_disk() -> Iterator[None]:
    """For a worker that reads a file which the client has found."""
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(
            f"a worker cannot find {error.filename}; workers read the table themselves, so it "
            "must be on a file system that they share with this machine"
        ) from None


def _typed(frame: pd.DataFrame, dtypes: Mapping[str, Any]) -> pd.DataFrame:
    if any(name not in frame for name in dtypes):
        frame = frame.reindex(columns=list(dtypes))
    for name, dtype in dtypes.items():
        if frame[name].dtype != dtype:
            empty = frame[name].isna().all()
            frame[name] = (
                pd.Series(None, frame.index, dtype) if empty else frame[name].astype(dtype)
            )
    return frame
