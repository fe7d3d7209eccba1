"""Jobs from a query or a database, as pandas frames of bounded size."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from kernreg.common.errors import InputError
from kernreg.common.optional import pa, pd

BATCH_ROWS = 2**19  # with twice as many, a fit takes over 2 GB
_ROWS_FETCHED = 10_000  # as Python's objects, which take ten times the room


def frames_of(source: Any) -> Iterator[pd.DataFrame] | None:
    """The rows of an Arrow stream, a lazy frame or a DB-API cursor; None for anything else.

    However the source cuts them, up to `BATCH_ROWS` come as one frame. There is always one.
    """
    if any(hasattr(type(source), name) for name in ("iloc", "height", "num_rows")):
        return None  # a frame that is in memory already
    if hasattr(type(source), "collect_batches"):  # Polars
        batches = (b for frame in source.collect_batches() for b in pa.table(frame).to_batches())
        return _from_arrow(batches)
    if hasattr(type(source), "scanner"):  # a dataset of PyArrow
        return _from_arrow(source.to_batches())
    if hasattr(source, "__arrow_c_stream__"):
        return _from_arrow(pa.RecordBatchReader.from_stream(source))
    return _from_cursor(source) if hasattr(source, "fetchmany") else None


def as_mapping(row: Any) -> Mapping[Any, Any] | None:
    """A row that knows its columns: sqlite3's, SQLAlchemy's or a named tuple. Else None."""
    if isinstance(row, Mapping):
        return row
    if hasattr(row, "_asdict"):
        return dict(row._asdict())
    return dict(row) if hasattr(row, "keys") and not hasattr(row, "columns") else None


def _from_arrow(batches: Iterable[Any]) -> Iterator[pd.DataFrame]:
    pieces = (b.slice(at, BATCH_ROWS) for b in batches for at in range(0, len(b), BATCH_ROWS))
    for some in gathered(pieces, BATCH_ROWS):
        table = pa.Table.from_batches(some) if some else pa.table({})
        some.clear()
        # SQL's decimals would each become a Python object.
        kinds = [f.with_type(pa.float64()) if _is_fraction(f.type) else f for f in table.schema]
        table = table.cast(pa.schema(kinds), safe=False)
        yield table.to_pandas(date_as_object=False, types_mapper={pa.int64(): pd.Int64Dtype()}.get)


def _is_fraction(kind: Any) -> bool:
    return bool(pa.types.is_decimal(kind) and kind.scale > 0)


def _from_cursor(cursor: Any) -> Iterator[pd.DataFrame]:
    def fetched() -> Iterator[pd.DataFrame]:
        while rows := cursor.fetchmany(min(_ROWS_FETCHED, BATCH_ROWS)):
            if isinstance(rows[0], Mapping):
                yield pd.DataFrame(list(map(dict, rows)))
            else:  # SQLAlchemy's results have keys in place of a description
                described = getattr(cursor, "description", None)
                names = [column[0] for column in described] if described else list(cursor.keys())
                yield pd.DataFrame(list(map(tuple, rows)), columns=names)

    if getattr(cursor, "description", ()) is None and not getattr(cursor, "name", None):
        raise InputError("the cursor has no rows: execute a SELECT on it first")
    for some in gathered(fetched(), BATCH_ROWS):
        yield pd.concat(some or [pd.DataFrame()], ignore_index=True).infer_objects()


def gathered(pieces: Iterable[Any], n_rows: int, size: Callable[..., int] = len) -> Iterator[list]:
    """Runs of pieces with at most `n_rows` rows together, or of one piece. There is always one."""
    some: list[Any] = []
    room = n_rows
    for piece in pieces:
        if some and size(piece) > room:
            yield some
            some, room = [], n_rows
        some.append(piece)
        room -= size(piece)
    yield some
