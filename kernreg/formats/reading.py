"""Reading job logs and tables, whatever their format."""

import os
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kernreg.common.errors import InputError, collected_warnings, reissue, warn
from kernreg.common.files import PathLike
from kernreg.common.text import counted
from kernreg.formats.cells.collecting import collect
from kernreg.formats.cells.dates import times
from kernreg.formats.containers.parquet import ParquetSheet, parquet_sheet, partition
from kernreg.formats.containers.source import open_source
from kernreg.formats.detection import ROW_BY_ROW, meaning, open_file
from kernreg.formats.exports import exports, files_in
from kernreg.formats.interpreting import Options, Paths, Tables, read_opened
from kernreg.formats.joining import join_table
from kernreg.formats.logs import bookkeeping, job_sheets
from kernreg.formats.logs.slurm.attempts import whole_jobs
from kernreg.jobs.column_names import find_column, match_columns
from kernreg.jobs.schema import CORE_COLUMNS, TIME_COLUMNS, names_jobs
from kernreg.jobs.streams import BATCH_ROWS
from kernreg.jobs.table import as_job_table, filled_columns, report_time_per_event, with_columns

_OUT_OF_PLACE = 0.02  # of the rows: so few are not worth reading a file twice

PartReader = Callable[[], Iterator[pd.DataFrame]]


def read_jobs(
    path: Paths,
    format: str | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    join: Paths | None = None,
    text: Collection[str] = (),
    decimal: str | None = None,
    date_order: str | None = None,
) -> pd.DataFrame:
    """The job table of a log or table: one row a job, in seconds and bytes, null if unknown.

    Args:
        path: A file, plain or compressed; `-` for standard input; a folder of exports; or a list
            of these. A job that is in several exports counts once.
        format: One of `FORMATS`. By default it is told from the content.
        columns: Our name -> the file's name, for columns that are not recognised. A duration
            or size may be followed by its unit: `{"memory": "rss:MB"}`.
        join: Tables whose columns are added by the columns they share with the jobs.
        text: Columns to read as categories even if they look numeric.
        decimal: "point" or "comma", for a file that leaves it open.
        date_order: "dmy" or "mdy", likewise.

    Raises:
        InputError: For bad input. Skipped rows and values are counted in a `DataWarning`.
    """
    options = Options(format, columns, join, text, decimal, date_order, as_jobs=True)
    return with_columns(_read(path, options)[0], CORE_COLUMNS)


def read_job_batches(
    path: Paths, format: str | None = None, *, n_rows: int = BATCH_ROWS, **options: Any
) -> Iterator[pd.DataFrame]:
    """`read_jobs` in bounded memory: Parquet comes `n_rows` at a time, and all else at once."""
    for part in (parts := job_log_parts(path, format, n_rows=n_rows, **options)):
        yield from part()
    if not parts:
        yield read_jobs(path, format, **options)


def job_log_parts(
    path: Paths, format: str | None = None, *, n_rows: int = BATCH_ROWS, **options: Any
) -> list[PartReader]:
    """Functions that give a Parquet log's batches by time, in any process; none for other logs."""
    files = [file for one in _listed_paths(path) for file in files_in(Path(one).expanduser())]
    if (sheet := parquet_sheet(_name_of(path), list(dict.fromkeys(files)))) is None:
        return []
    kind, chosen = meaning(sheet, format), Options(format, **options, as_jobs=True)
    read = partial(_batches_of, path, kind, chosen)
    if kind not in ROW_BY_ROW and (kind != "bookkeeping" or bookkeeping.has_steps(sheet.header)):
        return [partial(read, sheet, None)]
    parts = _by_time(sheet, kind, chosen, n_rows) or sheet.split(n_rows) or [sheet]
    return [partial(read, rows, n_rows) for rows in parts]


def _by_time(sheet: ParquetSheet, kind: str, options: Options, n_rows: int) -> list[ParquetSheet]:
    """Batches in time order, if the files' own order, such as by production, does not give them."""
    names = job_sheets.our_names(sheet.header, options.choices.renamed(sheet.header, sheet), kind)
    timed = [name for ours in TIME_COLUMNS for name in names if names[name] == ours]
    if sheet.n_rows <= n_rows or not timed:
        return []
    sheet.date_order = options.date_order
    moments = np.full(sheet.n_rows, np.datetime64("NaT", "us"))
    for name in timed:
        if (unknown := np.isnat(moments)).mean() > _OUT_OF_PLACE:
            with collected_warnings():  # reading the jobs gives them
                cells = collect(sheet, [name], [name])
                moments = np.where(unknown, times({name: cells.peek(name)})[name], moments)
    if not (moments[1:] < moments[:-1]).any():
        return []
    order = np.split(np.argsort(moments, kind="stable"), range(n_rows, sheet.n_rows, n_rows))
    moved = sum(np.count_nonzero(rows // n_rows != n) for n, rows in enumerate(order))
    return list(map(sheet.taking, order)) if moved > _OUT_OF_PLACE * sheet.n_rows else []


def _batches_of(
    path: Paths, kind: str, options: Options, sheet: ParquetSheet, n_rows: int | None
) -> Iterator[pd.DataFrame]:
    for rows in sheet.streamed(n_rows) if n_rows else [sheet]:
        yield with_columns(_read(path, replace(options, opened=(kind, rows)))[0], CORE_COLUMNS)


def read_table(path: Paths, format: str | None = None, **options: Any) -> pd.DataFrame:
    """A job table if the file holds job records, else its columns as numbers or text.

    Takes the options of `read_jobs`, and `wanted`, the only columns to read (a job table keeps
    its `state` and `origin` too), and `numeric`, columns that must be numbers.
    """
    return _read(path, Options(format, **options))[0]


def read_table_and_original(
    path: Paths, format: str | None = None, **options: Any
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`read_table`, and the same rows with the file's own names, units and words."""
    table, original = _read(path, Options(format, **options, with_original=True))
    return table, table if original is None or len(original) != len(table) else original


def _listed_paths(path: Paths) -> list[PathLike]:
    paths = list(path) if isinstance(path, list | tuple) else [path]
    for one in paths or [path]:
        if not isinstance(one, str | os.PathLike):
            raise InputError(f"expected the path of a file or folder, not a {type(one).__name__}")
    return paths  # type: ignore[return-value]


def _name_of(path: Paths) -> str:
    first, *others = _listed_paths(path)
    return f"{first} and {counted(len(others), 'other')}" if others else str(first)


def _read(path: Paths, options: Options) -> Tables:
    name, joins = _name_of(path), _listed_paths(options.join) if options.join else []
    table, original = _read_all(path, replace(options, wanted=None) if joins else options)
    jobs = bool(table.attrs.get("job_table"))
    for other in joins:
        as_side = replace(options, format=None, wanted=None, as_jobs=jobs, with_original=False)
        side = _read_all(other, replace(as_side, is_side=True))[0]
        table = join_table(table, side, str(other))
    options.choices.check_found(table.columns, name)
    if jobs:
        table = as_job_table(table) if joins else table
        report_time_per_event(table, name)
    if options.wanted is not None:
        kept = {*match_columns(options.wanted, table.columns, name), *job_sheets.ALWAYS_READ * jobs}
        table = table[[column for column in table.columns if column in kept]]
    return table, original


def _read_all(path: Paths, options: Options) -> Tables:
    tables, originals = zip(*_read_each(path, options), strict=True)
    return whole_jobs(tables), None if originals[1:] else originals[0]


def _read_each(path: Paths, options: Options) -> list[Tables]:
    """The table of each export. The files of a folder that are no job log are counted."""
    paths, name = _listed_paths(path), _name_of(path)
    if options.opened and not options.is_side:
        return [read_opened(options.opened, name, options)]
    if len(paths) == 1 and (name == "-" or not Path(name).expanduser().is_dir()):
        with open_source(name) as source:
            result = read_opened(open_file(source, options.format), name, options)
        return [_with_partition(result, name)]
    named, found = set(map(Path, paths)), exports(paths, name, options.format)
    results, problems = [], []
    for export in found:
        required = len(export.files) > 1 or export.files[0] in named
        try:
            with ExitStack() as stack, collected_warnings() as warnings:
                kind, content = opened = export.open(stack)
                required |= kind != "table" or names_jobs(getattr(content, "header", ()))
                result = read_opened(opened, str(export.files[0]), options)
            if not (export.group == "parquet" or _holds_jobs(result[0])):
                raise InputError(f"{export.files[0]} is no job log, so it must be read alone")
        except InputError as problem:
            if required:
                raise
            problems.append(problem)
        else:
            results.append(result if export.files[1:] else _with_partition(result, export.files[0]))
            for warning in warnings:
                reissue(warning)
    if not results:
        cause = f" ({problems[0]})" if problems else ""
        raise InputError(f"{name} is a folder without job logs; name one file{cause}")
    if problems:
        warn(
            f"{name}: skipped {counted(len(problems), 'file')} with no benchmark or other job "
            f"records; the first: {problems[0]}"
        )
    if len(results) > 1 and not all(table.attrs.get("job_table") for table, _ in results):
        raise InputError(f"{name} has both job logs and other tables; name the files")
    return results


def _with_partition(tables: Tables, file: str | Path) -> Tables:
    """Jobs in any format get the columns that their folders name."""
    table, original = tables
    named = {k: v for k, v in partition(file).items() if not find_column(k, filled_columns(table))}
    if named and table.attrs.get("job_table"):
        table = as_job_table(table.assign(**named))
    return table, original


def _holds_jobs(table: pd.DataFrame) -> bool:
    """A list of samples that lies among the exports may well have a `name`."""
    tells = table.empty or "job_id" in table or "state" in table
    return tells and bool(table.attrs.get("job_table"))
