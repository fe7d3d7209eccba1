"""Telling the format of a file from its content, and opening it."""

import itertools
import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path, PurePath

import pandas as pd

from kernreg.common import progress
from kernreg.common.errors import InputError, warn
from kernreg.common.text import counted
from kernreg.formats.cells.sheet import Sheet
from kernreg.formats.containers import parquet
from kernreg.formats.containers.delimited import DelimitedSheet
from kernreg.formats.containers.fixed_width import FixedWidthSheet, find_dashes
from kernreg.formats.containers.json_text import is_json, json_records
from kernreg.formats.containers.layout import find_layout
from kernreg.formats.containers.record_sheet import RecordSheet
from kernreg.formats.containers.source import Source, open_source
from kernreg.formats.logs import bookkeeping, htcondor, nextflow, pbs, snakemake, swf
from kernreg.formats.logs.bookkeeping_xml import report_sheet
from kernreg.formats.logs.job_sheets import is_eagle
from kernreg.formats.logs.slurm.fields import is_sacct, mend, sacct_layout
from kernreg.formats.logs.slurm.json_jobs import is_slurm_job, sacct_rows

FORMATS = (
    *("csv", "parquet", "jsonl", "sacct", "htcondor", "pbs", "swf"),
    *("nextflow", "snakemake", "eagle", "bookkeeping"),
)
# These say how rows are stored, not what their columns mean.
CONTAINERS = ("csv", "parquet", "jsonl")


def open_file(source: Source, format: str | None) -> tuple[str, Sheet | pd.DataFrame]:
    """The format, and the sheet to read it from; or the job table, for SWF."""
    if source.magic.startswith(parquet.MAGIC) or format == "parquet":
        sheet: Sheet = parquet.ParquetSheet(source.name, [source])
        return _meaning(sheet, format), sheet
    head = source.head
    if format == "swf" or (format is None and swf.is_swf(head)):
        return "swf", swf.read_swf(source)
    if format == "pbs" or (format is None and pbs.is_accounting_log(head)):
        return "pbs", pbs.accounting_sheet(source.name, [source])
    if head.lstrip().startswith(("<?xml", "<!", "<Job", "<html")):
        return "bookkeeping", report_sheet(source.name, [source])
    if format == "jsonl" or (format != "csv" and is_json(head)):
        return _open_json(source, format)
    if format == "htcondor" or (format is None and htcondor.is_long_listing(head)):
        return "htcondor", RecordSheet(source.name, htcondor.long_ads(source), ignore_case=True)
    if format in (None, "sacct") and (layout := sacct_layout(head)):
        mender = None if layout.quoted else partial(mend, layout.header)
        return "sacct", DelimitedSheet(source, layout, mender)
    if format != "csv" and (dashes := find_dashes(head)):
        sheet = FixedWidthSheet(source, dashes)
    else:
        sheet = DelimitedSheet(source, find_layout(head, source.name))
    return _meaning(sheet, format), sheet


def open_folder(folder: Path, format: str | None) -> tuple[str, Sheet | pd.DataFrame]:
    """A folder of Bookkeeping reports, Parquet parts or Snakemake benchmarks, at any depth."""
    files = _files_in(folder)
    reports = [path for path in files if ".xml" in Path(path.name.lower()).suffixes[-2:]]
    if reports and format in (None, "bookkeeping"):
        return "bookkeeping", report_sheet(str(folder), _sources(reports))
    if format != "snakemake" and (parts := parquet_parts(folder)):
        sheet = parquet.ParquetSheet(str(folder), parts)
        return _meaning(sheet, format), sheet
    return "snakemake", snakemake.read_benchmarks(str(folder), _benchmarks(folder, files))


def parquet_parts(folder: Path) -> list[Path]:
    """The Parquet files in a folder, at any depth."""
    return [path for path in _files_in(folder) if path.suffix.lower() in (".parquet", ".pq")]


def _meaning(sheet: Sheet, format: str | None) -> str:
    """Whose column names these are; "table" if they are ours or nobody's."""
    if format is not None and format not in CONTAINERS:
        return format
    if bookkeeping.is_export(sheet.header):
        return "bookkeeping"
    if is_eagle(sheet.header):
        return "eagle"
    if format is None and sheet.cells_are_text:
        if is_sacct(sheet.header, sheet.separator):
            return "sacct"
        if nextflow.is_trace(sheet.header):
            return "nextflow"
        if snakemake.is_benchmark(sheet.header):
            return "snakemake"
    return "table"


def _open_json(source: Source, format: str | None) -> tuple[str, Sheet]:
    records = json_records(source)
    first = next(records, None)
    if first is None:
        return "jobs", RecordSheet(source.name, [])
    records = itertools.chain([first], records)
    if format in (None, "sacct") and is_slurm_job(first[1]):
        return "sacct", RecordSheet(source.name, sacct_rows(source.name, records))
    if format == "htcondor" or (format is None and htcondor.is_job_ad(first[1])):
        return "htcondor", RecordSheet(source.name, records, ignore_case=True)
    if first[1] and all(isinstance(value, dict | list) for value in first[1].values()):
        raise InputError(
            f"{source.name}: JSON must have one object for each row, as from pandas' "
            "to_json(orient='records'), or be the output of sacct or condor_history"
        )
    sheet = RecordSheet(source.name, records)
    return _meaning(sheet, format), sheet


def _files_in(folder: Path) -> list[Path]:
    files = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    # part.2 comes before part.10
    return sorted(filter(Path.is_file, files), key=lambda path: (path.parent, len(path.name), path))


def _sources(paths: list[Path]) -> Iterator[Source]:
    for done, path in enumerate(paths):
        progress.report("Reading", done, len(paths))
        with open_source(path, quiet=True) as source:
            yield source
    progress.report("Reading", len(paths), len(paths))


def _benchmarks(folder: Path, files: list[Path]) -> Iterator[tuple[PurePath, Sheet]]:
    others = []
    for path, source in zip(files, _sources(files), strict=True):
        try:
            mentions = "max_rss" in source.head[:1000] or "h:m:s" in source.head[:1000]
            kind, sheet = open_file(source, None) if mentions else ("", None)
        except InputError:
            kind, sheet = "", None
        if kind == "snakemake" and isinstance(sheet, Sheet):
            yield path.relative_to(folder), sheet
        else:
            others.append(path)
    if len(others) == len(files):
        raise InputError(
            f"{folder} is a folder without Bookkeeping XML reports, Snakemake benchmarks or "
            "Parquet parts; name one file"
        )
    if others:
        count = counted(len(others), "file")
        warn(f"{folder}: skipped {count} with no benchmark, such as {others[0]}")
