"""Reading job logs and tables, whatever their format."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from kernreg.common.errors import Count, InputError, Reasons, Total, warn
from kernreg.common.files import PathLike
from kernreg.common.text import column_key, listed
from kernreg.formats.cells.collecting import collect
from kernreg.formats.cells.names import find_column, match_columns
from kernreg.formats.cells.plain import original_table, plain_table
from kernreg.formats.cells.sheet import Column, Sheet
from kernreg.formats.containers.source import open_source
from kernreg.formats.detection import FORMATS, open_file, open_folder
from kernreg.formats.joining import join_table
from kernreg.formats.logs import htcondor, job_sheets, nextflow, pbs, snakemake
from kernreg.formats.logs.job_columns import job_columns, job_frame, with_core_columns
from kernreg.formats.logs.slurm import sacct
from kernreg.jobs.schema import COLUMNS, TEXT_COLUMNS, names_jobs
from kernreg.jobs.table import as_job_table, has_values, is_job_table

__all__ = ["is_job_table", "match_columns", "read_jobs", "read_table", "read_table_and_original"]

_DECIMAL_MARKS = {"point": ".", ".": ".", "comma": ",", ",": ","}
_LOGS = {
    "sacct": sacct.read_sacct,
    "htcondor": htcondor.read_htcondor,
    "pbs": pbs.read_pbs,
    "nextflow": nextflow.read_trace,
}


@dataclass(frozen=True)
class _Options:
    format: str | None = None
    columns: Mapping[str, str] | None = None
    join: PathLike | Sequence[PathLike] | None = None
    text: Collection[str] = ()
    decimal: str | None = None
    date_order: str | None = None
    wanted: Sequence[str] | None = None
    numeric: Collection[str] = ()
    as_jobs: bool = False
    with_original: bool = False
    # The format and the sheet, if the caller has opened a part of a large table itself.
    opened: tuple[str, Sheet] | None = None
    # Those of `columns` that some file has turned out to have.
    renamed: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        for name, value, choices in (
            ("format", self.format, FORMATS),
            ("decimal mark", self.decimal, tuple(_DECIMAL_MARKS)),
            ("date order", self.date_order, ("dmy", "mdy")),
        ):
            if value is not None and value not in choices:
                raise InputError(f"unknown {name} {value!r}; use one of {listed(choices)}")


def read_jobs(
    path: PathLike,
    format: str | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    join: PathLike | Sequence[PathLike] | None = None,
    text: Collection[str] = (),
    decimal: str | None = None,
    date_order: str | None = None,
) -> pd.DataFrame:
    """The job table of a log or table: one row a job, in seconds and bytes, null if unknown.

    Args:
        path: A file, plain or compressed; `-` for standard input; or a folder of Bookkeeping
            reports, Snakemake benchmarks or Parquet parts.
        format: One of `FORMATS`. By default it is told from the content.
        columns: Our name -> the file's name, for columns that are not recognised.
        join: Tables whose columns are added by the columns they share with the jobs.
        text: Columns to read as categories even if they look numeric.
        decimal: "point" or "comma", for a file that leaves it open.
        date_order: "dmy" or "mdy", likewise.

    Raises:
        InputError: For bad input. Skipped rows and values are counted in a `DataWarning`.
    """
    options = _Options(format, columns, join, text, decimal, date_order, as_jobs=True)
    jobs, _ = _read(path, options)
    if not any(name in COLUMNS for name in jobs.columns) and len(jobs.columns):
        raise InputError(
            f"{path} has none of the job table's columns, such as job_id, user or runtime. It has "
            f"{listed(list(jobs.columns))}; say which is which with --column OURS=THEIRS"
        )
    return with_core_columns(jobs)


def read_table(path: PathLike, format: str | None = None, **options: Any) -> pd.DataFrame:
    """A job table if the file holds job records, else its columns as numbers or text.

    Takes the options of `read_jobs`, and `wanted`, the only columns to read (a job table keeps
    its `state` and `origin` too), and `numeric`, columns that must be numbers.
    """
    return _read(path, _Options(format, **options))[0]


def read_table_and_original(
    path: PathLike, format: str | None = None, **options: Any
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """`read_table`, and the same rows with the file's own names, units and words."""
    table, original = _read(path, _Options(format, **options, with_original=True))
    return table, table if original is None or len(original) != len(table) else original


def _read(path: PathLike, options: _Options) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"expected the path of a file or folder, not a {type(path).__name__}")
    joins = [options.join] if isinstance(options.join, str | os.PathLike) else options.join or ()
    table, original = _read_one(path, replace(options, wanted=None) if joins else options)
    jobs = bool(table.attrs.get("job_table"))
    for other in joins:
        as_side = replace(options, format=None, wanted=None, as_jobs=jobs, with_original=False)
        side = _read_one(other, as_side, derive=False)[0]
        table = join_table(table, side, str(other))
    for ours, theirs in (options.columns or {}).items():
        if ours not in options.renamed:
            match_columns([theirs], [name for name in table.columns if name != theirs], str(path))
    if jobs:
        table = as_job_table(table) if joins else table
        _report_time_per_event(table, path)
    if options.wanted is not None:
        kept = {
            *match_columns(options.wanted, table.columns, str(path)),
            *job_sheets.ALWAYS_READ * jobs,
        }
        table = table[[name for name in table.columns if name in kept]]
    return table, original


def _read_one(
    path: PathLike, options: _Options, *, derive: bool = True
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    with ExitStack() as stack:
        content: Sheet | pd.DataFrame
        if options.opened:
            kind, content = options.opened
        elif str(path) != "-" and (folder := Path(path).expanduser()).is_dir():
            kind, content = open_folder(folder, options.format)
        else:
            kind, content = open_file(stack.enter_context(open_source(path)), options.format)
        if isinstance(content, Sheet):
            content.decimal = _DECIMAL_MARKS.get(options.decimal or "", content.decimal)
            content.date_order = options.date_order
            if kind == "snakemake":
                content = snakemake.read_benchmarks(
                    content.name, [(PurePath(Path(path).name), content)]
                )
            elif kind in _LOGS:
                content = _LOGS[kind](content)
            else:
                return _from_sheet(content, kind, options, derive)
    return as_job_table(_log_with_choices(content, str(path), options)), None


def _from_sheet(
    sheet: Sheet, kind: str, options: _Options, derive: bool
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """A table whose columns mean what their names say."""
    if not options.join:  # else the joined table may have them
        match_columns((options.columns or {}).values(), sheet.header, sheet.name)
    renamed = _renamed(sheet.header, options)
    names = {name: renamed.get(name, name) for name in sheet.header}
    jobs = options.as_jobs or kind != "table" or names_jobs(names.values())
    if jobs:
        names = job_sheets.our_names(sheet.header, renamed, kind)
    elif len(set(names.values())) < len(names):
        raise InputError(f"--column names a column that {sheet.name} has already")
    text, numeric = (_called(some, names) for some in (options.text, options.numeric))
    if jobs:
        text |= {name for name, ours in names.items() if ours in TEXT_COLUMNS}
    as_written = text | _called(["WNMEMORY"], names)  # how that is written tells what it means
    cells = collect(sheet, _columns_to_read(names, kind, jobs, options, sheet.name), as_written)
    original = original_table(cells, text) if options.with_original else None
    if not jobs:
        return plain_table(cells, text, numeric).rename(columns=names), original
    table = job_sheets.job_table(cells, names, kind if derive else "table", text, numeric)
    if sheet.unlisted:
        table.attrs["unlisted"] = sheet.unlisted
    return as_job_table(table) if derive else table, original


def _columns_to_read(
    names: dict[str, str], kind: str, jobs: bool, options: _Options, source: str
) -> list[str]:
    if options.wanted is None or kind == "bookkeeping":  # whose steps need all their columns
        return list(names)
    if not jobs:
        kept = match_columns(options.wanted, names.values(), source)
        return [name for name, ours in names.items() if ours in kept]
    match_columns(
        options.wanted, dict.fromkeys([*names.values(), *job_sheets.DERIVED_FROM]), source
    )
    return job_sheets.needed_for(options.wanted, names)


def _renamed(header: Iterable[str], options: _Options) -> dict[str, str]:
    """The user's `columns`, from the file's spelling to the new name."""
    renamed = {}
    for ours, theirs in (options.columns or {}).items():
        if name := find_column(theirs, header):
            renamed[name] = ours
            options.renamed.add(ours)
    return renamed


def _called(some: Collection[str], names: Mapping[str, str]) -> set[str]:
    """The file's columns that have one of these names, before or after renaming."""
    keys = set(map(column_key, [some] if isinstance(some, str) else some))
    return {name for name, ours in names.items() if {column_key(name), column_key(ours)} & keys}


def _log_with_choices(jobs: pd.DataFrame, source: str, options: _Options) -> pd.DataFrame:
    """Apply `columns` and `text` to a log, whose other columns are there under their own names."""
    sheet, rows = Sheet(source, [], date_order=options.date_order, row_word="job"), len(jobs)
    jobs = jobs.reset_index(drop=True)
    # The source's CPUTime, say, was kept as source_CPUTime, and is not our cpu_time.
    hidden = {name: name.removeprefix("source_") for name in jobs if name.startswith("source_")}
    shadowed = set(map(column_key, hidden.values()))
    header = {hidden.get(n, n): n for n in jobs if n in hidden or column_key(n) not in shadowed}
    for written, ours in _renamed(header, options).items():
        theirs = header[written]
        ours = find_column(ours, COLUMNS) or ours
        jobs[ours] = jobs[theirs]
        if ours in COLUMNS and theirs not in COLUMNS:
            values = pa.table(jobs[[theirs]])[theirs]
            parsed = job_columns({ours: Column(theirs, values, sheet, [range(1, rows + 1)])})
            jobs[ours] = job_frame(parsed, rows)[ours]
    for name in _called(options.text, {name: name for name in jobs if name not in COLUMNS}):
        jobs[name] = jobs[name].astype("str")
    return jobs


def _report_time_per_event(jobs: pd.DataFrame, path: PathLike) -> None:
    if not (has_values(jobs, "cpu_time") and ("events" in jobs or "hs06" in jobs)):
        return
    unknown = pd.Series(np.nan, index=jobs.index)
    lost = jobs["cpu_time"].notna() & jobs.get("time_per_event", unknown).isna()
    reasons = {"no events": "events", "unknown hs06": "hs06", "no CPU time": "cpu_time"}
    counts = {why: (lost & ~(jobs.get(name, unknown) > 0)).sum() for why, name in reasons.items()}
    if lost.any():
        warn(
            *(f"{path}: time_per_event is unknown for ", Count(lost.sum(), "job")),
            *(" of ", Total(len(jobs)), " (", Reasons(counts), ")"),
            kind="unknown_values",
            place="time_per_event",
        )
