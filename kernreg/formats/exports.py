"""What there is to read in several files or a folder, and which files are read together."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple

from kernreg.common import progress
from kernreg.common.errors import InputError, warn
from kernreg.common.files import PathLike
from kernreg.formats.containers.parquet import ParquetSheet, is_parquet_part
from kernreg.formats.containers.source import Source, open_source
from kernreg.formats.detection import Opened, meaning, open_file
from kernreg.formats.logs import pbs, snakemake
from kernreg.formats.logs.bookkeeping_xml import report_sheet


class Export(NamedTuple):
    """One file, or the files of a `group` that are read together. `root` is above them all."""

    group: str | Path
    files: list[Path]
    root: Path
    name: str
    format: str | None

    def open(self, stack: ExitStack) -> Opened:
        """As `open_file`."""
        name, files = self.name, self.files
        if self.group == "bookkeeping":
            return "bookkeeping", report_sheet(name, _sources(files))
        if self.group == "pbs":
            return "pbs", pbs.accounting_sheet(name, _sources(files))
        if self.group == "parquet":
            return meaning(sheet := ParquetSheet(name, files), self.format), sheet
        if self.group == "snakemake":
            paths = [file.expanduser().absolute().relative_to(self.root) for file in files]
            rows = (_benchmark_rows(source, len(files) == 1) for source in _sources(files))
            return "snakemake", snakemake.benchmark_sheet(name, zip(paths, rows, strict=True))
        return open_file(stack.enter_context(open_source(files[0])), self.format)


def exports(paths: Sequence[PathLike], name: str, format: str | None) -> list[Export]:
    """What there is to read in these files and, at any depth, these folders."""
    files = list(dict.fromkeys(file for path in paths for file in files_in(Path(path))))
    groups: dict[str | Path, list[Path]] = {}
    for file in files:
        groups.setdefault(_group(file, format) or file, []).append(file)
    folders = [Path(path).expanduser().absolute() for path in paths]
    root = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in folders]))
    return [Export(group, members, root, name, format) for group, members in groups.items()]


def files_in(path: Path) -> list[Path]:
    """The file itself, or a folder's files at any depth, without hidden ones."""
    if not path.expanduser().is_dir():
        return [path]
    files = []
    for parent, folders, names in os.walk(path.expanduser()):
        folders[:] = [name for name in folders if not name.startswith(".")]
        files += [Path(parent, name) for name in names if not _is_hidden(name)]
    # part.2 comes before part.10
    return sorted(filter(Path.is_file, files), key=lambda path: (path.parent, len(path.name), path))


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "~$")) or name in ("_SUCCESS", "_metadata", "_common_metadata")


def _group(file: Path, format: str | None) -> str | None:
    if format in (None, "bookkeeping") and ".xml" in Path(file.name.lower()).suffixes[-2:]:
        return "bookkeeping"
    if format != "snakemake" and is_parquet_part(file):
        return "parquet"
    if format in (None, "snakemake", "pbs") and file.is_file():  # a pipe can be read only once
        with suppress(InputError, OSError), open_source(file) as source:
            if format != "pbs" and snakemake.begins_benchmark(source.head, named=bool(format)):
                return "snakemake"
            if format != "snakemake" and pbs.is_accounting_log(source.head):
                return "pbs"
    return None


def _benchmark_rows(source: Source, alone: bool) -> snakemake.Rows:
    try:
        return snakemake.as_written(source) or snakemake.rows_of(open_file(source, "snakemake")[1])
    except InputError as problem:
        if alone:
            raise
        warn(f"skipped a benchmark: {problem}", kind="skipped_benchmark")
        return []


def _sources(paths: list[Path]) -> Iterator[Source]:
    for done, path in enumerate(paths):
        progress.report("Reading", done, len(paths))
        with open_source(path, quiet=True) as source:
            yield source
    progress.report("Reading", len(paths), len(paths))
