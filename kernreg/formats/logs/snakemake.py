"""Snakemake's benchmark files: one for each job, with a row for each repeat."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from kernreg.common.text import column_key
from kernreg.common.units import MIB
from kernreg.formats.cells.numbers import numbers
from kernreg.formats.cells.quantities import durations
from kernreg.formats.cells.sheet import TEXT, Cells, Floats, Sheet, first_known
from kernreg.formats.containers.record_sheet import RecordSheet
from kernreg.formats.logs.job_columns import log_frame, read_or_nan, text_or_null

_MISSING = ("", "-", "NA")
_DICT_NUMBER = r"""['"]\s*:\s*(\d+(?:\.\d+)?(?:e-?\d\d?)?)\s*[,}]"""


def is_benchmark(header: Sequence[str]) -> bool:
    """Whether these are the columns of a benchmark file."""
    keys = set(map(column_key, header))
    return "s" in keys and bool(keys & {"h:m:s", "maxrss"})


def read_benchmarks(name: str, files: Iterable[tuple[PurePath, Sheet]]) -> pd.DataFrame:
    """One row for each repeat. Each path is relative to the folder that was asked for."""
    places: list[str] = []
    sheet = RecordSheet(name, enumerate(_rows(files, places)), ignore_case=True)
    sheet.row_labels = places
    cells = Cells.of(sheet, sheet.header, sheet.batches(sheet.header))
    runtime = read_or_nan(cells, numbers, "s")
    if np.isnan(runtime).any():
        runtime = first_known(runtime, read_or_nan(cells, durations, "h:m:s"))
    paths = text_or_null(cells, "benchmark file")
    rule = text_or_null(cells, "rule_name", missing=_MISSING)
    columns = {
        "job_id": paths,
        "name": pc.coalesce(rule, text_or_null(cells, "rule of the file")),
        "runtime": runtime,
        "cpu_time": read_or_nan(cells, numbers, "cpu_time"),
        "requested_time": _from_dict(cells, "resources", "runtime") * 60,
        "memory": read_or_nan(cells, numbers, "max_rss") * MIB,
        "requested_memory": _from_dict(cells, "resources", "mem_mb") * 1e6,
        "cpus": read_or_nan(cells, numbers, "threads"),
        # A rerun overwrites the file, and is another job.
        "record_id": pa.array(
            [
                f"{PurePath(path).name} {s}"
                for path, s in zip(paths.to_pylist(), runtime, strict=True)
            ],
            TEXT,
        ),
    }
    if cells.peek("input_size_mb"):
        columns["file_size"] = _from_dict(cells, "input_size_mb") * MIB
    return log_frame(cells, columns)


def _rows(files: Iterable[tuple[PurePath, Sheet]], places: list[str]) -> Iterator[dict[str, Any]]:
    for path, sheet in files:
        # Without rule_name, go by the habit of benchmarks/RULE/SAMPLE.tsv or RULE.SAMPLE.tsv.
        rule = path.parts[0] if len(path.parts) > 1 else path.name.partition(".")[0]
        for batch in sheet.batches(sheet.header):
            for line, row in zip(batch.lines, batch.table.to_pylist(), strict=True):
                places.append(sheet.place(int(line)))
                yield row | {"benchmark file": path.as_posix(), "rule of the file": rule}


def _from_dict(cells: Cells, name: str, key: str = "") -> Floats:
    """One number of a printed dict, or the sum of them all. The text is never evaluated."""
    column = cells.peek(name)
    if column is None:
        return np.full(cells.rows, np.nan)
    pattern = re.compile((f"['\"]{key}" if key else "") + _DICT_NUMBER)
    found = (pattern.findall(text or "") for text in column.values.to_pylist())
    return np.array([sum(map(float, amounts)) if amounts else np.nan for amounts in found], float)
