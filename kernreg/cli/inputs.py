"""The options that say how to read a table, shared by every command that reads one."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kernreg.common.errors import InputError

if TYPE_CHECKING:
    import pandas as pd


def _option(kind: Any, flag: str, metavar: str, text: str) -> Any:
    return Annotated[
        kind,
        typer.Option(flag, metavar=metavar, help=text, rich_help_panel="Reading the input"),
    ]


_OPTIONS = {
    "input_format": _option(
        str | None,
        "--input-format",
        "NAME",
        "csv, parquet, jsonl, sacct, htcondor, swf, nextflow, snakemake, eagle or bookkeeping. "
        "Default: detected.",
    ),
    "input_columns": _option(
        list[str] | None,
        "--column",
        "OURS=THEIRS",
        "Read the file's column THEIRS as OURS, such as runtime=WallTime. Repeatable.",
    ),
    "input_join": _option(
        list[Path] | None,
        "--join",
        "TABLE",
        "Add the columns of another table, matched by the columns they share. Repeatable.",
    ),
    "input_text": _option(
        list[str] | None,
        "--text",
        "COLUMN",
        "Read this column as categories even if it looks numeric. Repeatable.",
    ),
    "input_decimal": _option(
        str | None,
        "--decimal",
        "point|comma",
        "The decimal mark, where 1.234 is ambiguous.",
    ),
    "input_date_order": _option(
        str | None,
        "--date-order",
        "dmy|mdy",
        "Day or month first, where 01/02/2024 is ambiguous.",
    ),
}


@dataclass(frozen=True)
class Reading:
    """The user's reading options. `-` as a path is standard input."""

    format: str | None = None
    columns: dict[str, str] = field(default_factory=dict)
    join: Sequence[Path] = ()
    text: Sequence[str] = ()
    decimal: str | None = None
    date_order: str | None = None

    def jobs(self, path: Path | str) -> "pd.DataFrame":
        """The file as a job table."""
        from kernreg.formats.reading import read_jobs

        return read_jobs(path, **self._arguments(()))

    def table(
        self,
        path: Path | str,
        *,
        wanted: Sequence[str] | None = None,
        text: Sequence[str] = (),
        numeric: Sequence[str] = (),
    ) -> "pd.DataFrame":
        """The file as a job table if it holds job records, else as it is."""
        from kernreg.formats.reading import read_table

        return read_table(path, wanted=wanted, numeric=numeric, **self._arguments(text))

    def table_and_original(
        self, path: Path | str, *, text: Sequence[str] = (), numeric: Sequence[str] = ()
    ) -> "tuple[pd.DataFrame, pd.DataFrame]":
        """The table to predict from, and the same rows as the file has them, to write back."""
        from kernreg.formats.reading import read_table_and_original

        return read_table_and_original(path, numeric=numeric, **self._arguments(text))

    def _arguments(self, text: Sequence[str]) -> dict[str, Any]:
        return {**vars(self), "text": [*self.text, *text]}


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the reading options, which it receives in its parameter `reading`."""
    signature = inspect.signature(command, eval_str=True)
    parameters = [p for p in signature.parameters.values() if p.name != "reading"] + [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=option)
        for name, option in _OPTIONS.items()
    ]

    @functools.wraps(command)
    def with_options(**arguments: Any) -> None:
        reading = Reading(
            format=arguments.pop("input_format"),
            columns=_column_names(arguments.pop("input_columns") or ()),
            join=arguments.pop("input_join") or (),
            text=arguments.pop("input_text") or (),
            decimal=arguments.pop("input_decimal"),
            date_order=arguments.pop("input_date_order"),
        )
        command(**arguments, reading=reading)

    # Typer builds the command line from these two.
    with_options.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    with_options.__annotations__ = {p.name: p.annotation for p in parameters}
    return with_options


def _column_names(pairs: Sequence[str]) -> dict[str, str]:
    names: dict[str, str] = {}
    for pair in pairs:
        ours, _, theirs = (part.strip() for part in pair.partition("="))
        if not (ours and theirs):
            raise InputError(f"--column takes OURS=THEIRS, such as runtime=WallTime, not {pair!r}")
        if names.setdefault(ours, theirs) != theirs:
            raise InputError(f"--column names {ours!r} twice")
    return names
