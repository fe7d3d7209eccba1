"""The options that say how to read a table, shared by every command that reads one."""

import functools
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from kernreg.common.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

Paths = Path | str | Sequence[Path]


@dataclass(frozen=True)
class Reading:
    """The user's reading options. `-` as a path is standard input."""

    format: str | None = None
    columns: dict[str, str] = field(default_factory=dict)
    join: Sequence[Path] = ()
    text: Sequence[str] = ()
    decimal: str | None = None
    date_order: str | None = None

    def jobs(self, paths: Paths) -> "pd.DataFrame":
        """The files and folders as one job table."""
        from kernreg.formats.reading import read_jobs

        return read_jobs(paths, **vars(self))

    def job_batches(self, paths: Paths) -> "Iterator[pd.DataFrame]":
        """The same as several job tables, if it is a large Parquet log."""
        from kernreg.formats.reading import read_job_batches

        return read_job_batches(paths, **vars(self))

    def table(self, path: Paths, **options: Any) -> "pd.DataFrame":
        """The file as a job table if it holds job records, else as it is."""
        from kernreg.formats.reading import read_table

        return read_table(path, **self._with(**options))

    def table_and_original(self, path: Paths, **options: Any) -> "tuple[pd.DataFrame, ...]":
        """The table to predict from, and the same rows as the file has them, to write back."""
        from kernreg.formats.reading import read_table_and_original

        return read_table_and_original(path, **self._with(**options))

    def _with(self, text: Sequence[str] = (), **options: Any) -> dict[str, Any]:
        return {**vars(self), **options, "text": [*self.text, *text]}


def _option(flag: str, metavar: str, text: str) -> Any:
    return typer.Option(None, flag, metavar=metavar, help=text, rich_help_panel="Reading the input")


def _reading(
    *,
    input_format: str | None = _option(
        "--input-format",
        "NAME",
        "csv, parquet, jsonl, sacct, htcondor, pbs, swf, nextflow, snakemake, eagle, panda or "
        "bookkeeping. Default: detected.",
    ),
    input_columns: list[str] | None = _option(
        "--column",
        "OURS=THEIRS[:UNIT]",
        "Read a column as ours: runtime=WallTime, memory=rss:MB. Repeatable.",
    ),
    input_join: list[Path] | None = _option(
        "--join", "TABLE", "Add another table's columns, matched by those they share. Repeatable."
    ),
    input_text: list[str] | None = _option(
        "--text", "COLUMN", "Read this column as categories even if it looks numeric. Repeatable."
    ),
    input_decimal: str | None = _option(
        "--decimal", "point|comma", "The decimal mark, where 1.234 is ambiguous."
    ),
    input_date_order: str | None = _option(
        "--date-order", "dmy|mdy", "Day or month first, where 01/02/2024 is ambiguous."
    ),
) -> Reading:
    columns: dict[str, str] = {}
    for pair in input_columns or ():
        ours, _, theirs = (part.strip() for part in pair.partition("="))
        if not (ours and theirs):
            raise InputError(f"--column takes OURS=THEIRS, such as runtime=WallTime, not {pair!r}")
        if columns.setdefault(ours, theirs) != theirs:
            raise InputError(f"--column names {ours!r} twice")
    join, text = input_join or (), input_text or ()
    return Reading(input_format, columns, join, text, input_decimal, input_date_order)


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the reading options, which it receives in its parameter `reading`."""
    signature = inspect.signature(command, eval_str=True)
    options = inspect.signature(_reading).parameters
    parameters = [p for p in {**signature.parameters, **options}.values() if p.name != "reading"]

    @functools.wraps(command)
    def with_options(**arguments: Any) -> None:
        reading = _reading(**{name: arguments.pop(name) for name in options})
        command(**arguments, reading=reading)

    # Typer builds the command line from these two.
    with_options.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    with_options.__annotations__ = {p.name: p.annotation for p in parameters}
    return with_options
