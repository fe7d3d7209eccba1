"""Writing a table that is too large for memory, from its chunks."""

import gzip
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from kernreg import progress
from kernreg.errors import InputError
from kernreg.files import replacing
from kernreg.formats.writing import csv_chunks

_PARQUET = (".parquet", ".pq")
_TEXT = (".csv", ".tsv", ".csv.gz", ".tsv.gz")


def write_chunks(chunks: Iterable[pd.DataFrame], path: Path, total: int) -> None:
    """Write `total` rows whole or not at all, in the format of the suffix; `-` prints CSV."""
    name = path.name.lower()
    if name != "-" and not name.endswith((*_PARQUET, *_TEXT)):
        raise InputError(f"cannot write {path}: name a .csv, .tsv, .csv.gz or .parquet file")
    with ExitStack() as stack:
        file: Any = sys.stdout.buffer if name == "-" else stack.enter_context(replacing(path))
        if name.endswith(".gz"):
            file = stack.enter_context(gzip.GzipFile("", "wb", 6, file, mtime=0))
        parquet = None
        for first, chunk in _with_progress(chunks, total):
            if name.endswith(_PARQUET):
                table = pa.Table.from_pandas(chunk, preserve_index=False)
                parquet = parquet or stack.enter_context(pq.ParquetWriter(file, table.schema))
                parquet.write_table(table)
            else:
                separator = "\t" if name.endswith((".tsv", ".tsv.gz")) else ","
                with progress.listening(None):
                    file.writelines(csv_chunks(chunk, header=first, separator=separator))


def _with_progress(
    chunks: Iterable[pd.DataFrame], total: int
) -> Iterator[tuple[bool, pd.DataFrame]]:
    """Each chunk, and whether it is the first."""
    done = 0
    for chunk in chunks:
        yield done == 0, chunk
        done += len(chunk)
        progress.report("writing", done, total)
