"""kernreg request: what new jobs should ask for, in a scheduler's own syntax."""

import difflib
from collections.abc import Sequence
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kernreg.cli.inputs import Reading, reads_tables
from kernreg.cli.output import print_json, say
from kernreg.common.errors import InputError, warn
from kernreg.common.units import MIB, parse_duration, parse_size

if TYPE_CHECKING:
    import pandas as pd

    from kernreg.jobs.predictor import JobPredictor

_DURATIONS = ("requested_time",)
_SIZES = ("requested_memory", "file_size", "event_size")
_MIN_LIKELY_MEMORY = MIB
_MIN_LIKELY_TIME = 300  # to sbatch, a bare number is minutes


class Format(StrEnum):
    slurm = "slurm"
    htcondor = "htcondor"
    dirac = "dirac"
    nextflow = "nextflow"
    snakemake = "snakemake"


@reads_tables
def request(
    model: Annotated[Path, typer.Argument(help="A model that `kernreg fit` made of a job log.")],
    jobs: Annotated[Path | None, typer.Argument(help="The new jobs; - is standard input.")] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="COLUMN=VALUE",
            help="Describe one job, or set a column for all: user=ada, requested_time=4h, "
            "requested_memory=8G. Repeatable.",
        ),
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(
            metavar="COLUMNS",
            help="Suggest requests for the history's recurring jobs, such as user,name.",
        ),
    ] = None,
    syntax: Annotated[
        Format, typer.Option("--format", case_sensitive=False, help="The scheduler.")
    ] = Format.slurm,
    high_memory: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="Mark jobs that need more on a node, such as 64G."),
    ] = None,
    high_memory_queue: Annotated[
        str | None, typer.Option(metavar="QUEUE", help="Send the marked jobs to this queue.")
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    *,
    reading: Reading,
) -> None:
    """Print the time and memory that new jobs should request."""
    if jobs is not None and by is not None:
        raise InputError("give either JOBS or --by, which lists the jobs of the model's history")
    if jobs is None and by is None and not settings:
        raise InputError("name the jobs: give a JOBS file, --set COLUMN=VALUE or --by user,name")
    if high_memory_queue is not None and not (high_memory and high_memory_queue.strip()):
        raise InputError("--high-memory-queue needs a queue's name, and --high-memory SIZE")
    threshold = None if high_memory is None else _memory(high_memory, "--high-memory")
    values = _values(settings or ())

    from kernreg.formats.requests import FORMATS, as_records, writable
    from kernreg.jobs.requests import make_requests

    predictor = _job_predictor(model)
    columns = [] if by is None else [_column(name, "--by") for name in by.split(",")]
    if columns:
        table = _recurring(predictor, columns)
    else:
        table = None if jobs is None else reading.jobs(jobs)
    writer = FORMATS[syntax]
    requests = make_requests(
        predictor,
        _with_values(table, values),
        writer.SCHEDULER,
        by=columns,
        high_memory=threshold,
        queue=high_memory_queue,
    )
    if not requests:
        warn("no job recurs in the model's history" if columns else f"{jobs} holds no jobs")
    if as_json:
        print_json(as_records(requests, writer))
    elif requests:
        say(writer.document(writable(requests, writer) if columns else requests))


def _job_predictor(path: Path) -> "JobPredictor":
    from kernreg import load
    from kernreg.jobs.predictor import JobPredictor

    model = load(path)
    if not isinstance(model, JobPredictor):
        raise InputError(
            f"{path} is a {type(model).__name__}, which estimates but does not request; "
            "fit a job log without --target: kernreg fit LOG -o MODEL"
        )
    return model


def _recurring(predictor: "JobPredictor", columns: list[str]) -> "pd.DataFrame":
    table = predictor.recurring(columns)
    if len(table) and all(table[column].isna().all() for column in columns):
        raise InputError(f"--by: no recurring job of the history has a {' or '.join(columns)}")
    # The request is for the whole group, not for whichever of its programs ran last.
    return table if "name" in columns else table.drop(columns="name")


def _column(name: str, flag: str) -> str:
    """The job table's spelling of a column that is known at submission."""
    from kernreg.common.text import column_key
    from kernreg.jobs.schema import COLUMNS, OUTCOME_COLUMNS

    known = {column_key(column): column for column in COLUMNS if column not in OUTCOME_COLUMNS}
    if column_key(name) in known:
        return known[column_key(name)]
    usual = {"time": "requested_time", "mem": "requested_memory", "memory": "requested_memory"}
    close = usual.get(name) or next(iter(difflib.get_close_matches(name, known.values())), None)
    hint = f"is it {close}?" if close else f"use one of {', '.join(known.values())}"
    raise InputError(f"{flag}: {name!r} is not a column known at submission; {hint}")


def _values(settings: Sequence[str]) -> dict[str, str | float | None]:
    values: dict[str, str | float | None] = {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals:
            raise InputError(f"--set takes COLUMN=VALUE, such as user=ada, not {setting!r}")
        column = _column(name, "--set")
        if column in values:
            raise InputError(f"--set names {column} twice")
        values[column] = _value(column, text) if text.strip() else None
    return values


def _value(column: str, text: str) -> str | float:
    if column == "requested_memory":
        return _memory(text, f"--set {column}")
    try:
        if column in _DURATIONS:
            return _duration(text)
        return parse_size(text) if column in _SIZES else text
    except InputError as error:
        raise InputError(f"--set {column}: {error}") from error


def _duration(text: str) -> float:
    seconds = parse_duration(text)
    if text.strip().isdigit() and 0 < seconds < _MIN_LIKELY_TIME:
        warn(f"--set requested_time: {text} without a unit is in seconds; did you mean {text}m?")
    return seconds


def _memory(text: str, flag: str) -> float:
    try:
        size = parse_size(text)
    except InputError as error:
        raise InputError(f"{flag}: {error}") from error
    if 0 < size < _MIN_LIKELY_MEMORY and not text.strip()[-1].isalpha():
        warn(f"{flag}: {text} without a unit is in bytes; did you mean {text}M or {text}G?")
    return size


def _with_values(
    table: "pd.DataFrame | None", values: dict[str, str | float | None]
) -> "pd.DataFrame":
    from kernreg.jobs.table import as_job_table

    return as_job_table(values if table is None else table.assign(**values))
