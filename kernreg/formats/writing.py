"""Writing a table as CSV or Parquet."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from xopen import xopen

from kernreg.common import progress
from kernreg.common.errors import InputError
from kernreg.common.files import PRIVATE, PathLike, replacing
from kernreg.common.optional import text_dtype
from kernreg.common.text import CONTROL_CHARACTERS
from kernreg.formats.cells.text import FORMULA, as_text
from kernreg.jobs.schema import NUMBER_COLUMNS
from kernreg.jobs.table import is_job_table

_ROWS_PER_BATCH = 100_000
_COMPRESSIONS = ("gz", "zst", "xz", "bz2")
_CONTROLS = [control for control in CONTROL_CHARACTERS if control not in "\t\n"]
_ANY_CONTROL = "[" + "".join(rf"\x{{{ord(control):x}}}" for control in _CONTROLS) + "]"
_HARMLESS = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$|^-+$"


def write_table(frame: pd.DataFrame, path: PathLike | None = None) -> None:
    """Write CSV to standard output (no path, or `-`), or a file in the format of its suffix.

    A file is replaced whole or not at all. In CSV, text that a spreadsheet would evaluate gets
    a leading apostrophe, and control characters are spelt out; Parquet holds text unchanged.
    """
    write_chunks([frame], path, len(frame))


def write_chunks(chunks: Iterable[pd.DataFrame], path: PathLike | None, total: int) -> None:
    """`write_table` for a table of `total` rows that is too large for memory."""
    name = Path(path or "-").name.lower()
    stem, _, compression = name.rpartition(".")
    name, compression = (stem, compression) if compression in _COMPRESSIONS else (name, "")
    if name.endswith((".xlsx", ".xls", ".ods", ".json", ".jsonl")):
        raise InputError(f"cannot write {path}: name a .csv, .tsv, .csv.gz or .parquet file")
    separator = "\t" if name.endswith(".tsv") else ","
    with ExitStack() as stack:
        printing = str(path or "-") == "-"
        file: Any = None if printing else stack.enter_context(replacing(str(path), PRIVATE))
        if compression:
            file = stack.enter_context(xopen(file, "wb", threads=0, format=compression))
        parquet, done = None, 0
        for number, chunk in enumerate(chunks):
            progress.report("Writing", done, total)
            done += len(chunk)
            if name.endswith((".parquet", ".pq")):
                table = pa.Table.from_pandas(chunk, preserve_index=False)
                parquet = parquet or stack.enter_context(pq.ParquetWriter(file, table.schema))
                parquet.write_table(table)
            else:
                for lines in csv_chunks(chunk, header=not number, separator=separator):
                    (_print if printing else file.write)(lines)


def csv_chunks(
    frame: pd.DataFrame, *, header: bool = True, separator: str = ","
) -> Iterator[bytes]:
    """The table as UTF-8 CSV, some lines at a time."""
    if header:
        names = _text_cells(pa.array([str(name) for name in frame.columns], pa.string()), separator)
        yield (separator.join(names.to_pylist()) + "\n").encode()
    counts = NUMBER_COLUMNS if is_job_table(frame) else ()
    # A lone empty cell would be a blank line, which readers pass over.
    blank = '""' if frame.shape[1] == 1 else ""
    for first in range(0, len(frame), _ROWS_PER_BATCH):
        part = frame.iloc[first : first + _ROWS_PER_BATCH]
        cells = [
            _cells(column, separator, "" if name in counts else ".0").fill_null(blank)
            for name, column in part.items()
        ]
        lines = pc.binary_join_element_wise(*cells, separator)
        yield ("\n".join(lines.to_pylist()) + "\n").encode()


def _print(lines: bytes) -> None:
    sys.stdout.flush()
    if hasattr(sys.stdout, "buffer"):  # UTF-8 whatever the locale
        sys.stdout.buffer.write(lines)
    else:
        sys.stdout.write(lines.decode())
    sys.stdout.flush()


def _cells(column: "pd.Series[Any]", separator: str, after_whole: str) -> Any:
    kind = column.dtype.kind
    values = pa.table({"": column if kind in "iubf" else column.astype(text_dtype())})[0]
    text = as_text(values, after_whole).combine_chunks().cast(pa.string())
    return text if kind in "iubfM" else _text_cells(text, separator)


def _text_cells(text: Any, separator: str) -> Any:
    encoded = text.dictionary_encode()
    words = encoded.dictionary
    if pc.any(pc.match_substring_regex(words, _ANY_CONTROL)).as_py():
        for control in _CONTROLS:
            words = pc.replace_substring(words, control, ascii(control)[1:-1])
    formula = pc.and_not(
        pc.match_substring_regex(words, "^" + FORMULA),
        pc.match_substring_regex(words, _HARMLESS),
    )
    words = pc.if_else(formula, pc.binary_join_element_wise("'", words, ""), words)
    # Semicolons and tabs too: a spreadsheet may split on them and find a formula behind.
    needs_quotes = pc.match_substring_regex(words, f'[{separator};\t"\n]')
    in_quotes = pc.binary_join_element_wise('"', pc.replace_substring(words, '"', '""'), '"', "")
    return pc.if_else(needs_quotes, in_quotes, words).take(encoded.indices)
