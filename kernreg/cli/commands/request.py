"""kernreg request: what new jobs should ask for, in a scheduler's own syntax."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from kernreg.cli.explanations import print_explanation
from kernreg.cli.inputs import Reading, reads_tables
from kernreg.cli.job_options import PolicyFile
from kernreg.cli.job_settings import Values, column_named, parse_memory, parse_settings, parse_time
from kernreg.cli.output import print_json, say
from kernreg.common.errors import InputError, warn

if TYPE_CHECKING:
    import pandas as pd

    from kernreg.jobs.predictor import JobPredictor


class Format(StrEnum):
    slurm = "slurm"
    htcondor = "htcondor"
    dirac = "dirac"
    dirac8 = "dirac8"
    nextflow = "nextflow"
    snakemake = "snakemake"


@reads_tables
def request(
    model: Annotated[Path, typer.Argument(help="A model that `kernreg fit` made of a job log.")],
    jobs: Annotated[
        list[Path] | None,
        typer.Argument(help="The new jobs: tables, or Slurm batch scripts; - is standard input."),
    ] = None,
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
            help="List requests that can stand for the recurring jobs, such as user,name.",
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
    policy: PolicyFile = None,
    risk: Annotated[
        float | None, typer.Option(metavar="R", help="Another risk for time than the model's.")
    ] = None,
    memory_risk: Annotated[float | None, typer.Option(metavar="R", help="For memory.")] = None,
    fit_into: Annotated[
        str | None,
        typer.Option(metavar="24h", help="Give each job as many events as fit into this time."),
    ] = None,
    min_cpu_work: Annotated[
        float | None, typer.Option(metavar="N", help="The least CPUTime that DIRAC accepts. 100.")
    ] = None,
    max_cpu_work: Annotated[
        float | None, typer.Option(metavar="N", help="The most. The policy's, else 500000.")
    ] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Say why.")] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    *,
    reading: Reading,
) -> None:
    """Print the time and memory that new jobs should request."""
    if jobs and by is not None:
        raise InputError("give either JOBS or --by, which lists the jobs of the model's history")
    if not jobs and by is None and not settings:
        raise InputError("name the jobs: give a JOBS file, --set COLUMN=VALUE or --by user,name")
    if high_memory_queue is not None and not (high_memory and high_memory_queue.strip()):
        raise InputError("--high-memory-queue needs a queue's name, and --high-memory SIZE")
    if (min_cpu_work, max_cpu_work) != (None, None) and not syntax.startswith("dirac"):
        raise InputError("--min-cpu-work and --max-cpu-work apply only to --format dirac or dirac8")
    if by is not None and (fit_into is not None or explain):
        raise InputError("--fit-into and --explain are for single jobs, and not for --by")
    threshold = None if high_memory is None else parse_memory(high_memory, "--high-memory")

    from kernreg.formats.requests import FORMATS, as_records, dirac, writable
    from kernreg.jobs.requests.making import make_requests

    predictor = _job_predictor(model)
    risks: dict[str, Any] = {"risk": risk, "memory_risk": memory_risk}
    predictor.policy = policy or predictor.policy
    columns = [] if by is None else [column_named(name, "--by") for name in by.split(",")]
    values = parse_settings(settings or (), predictor.further_)
    if columns:
        table, predictions = _recurring(predictor, columns, values, risks)
    else:
        table = _with_values(_new_jobs(jobs, reading) if jobs else None, values)
        if fit_into is not None:
            table = _filling(predictor, table, fit_into, risk)
        predictions = predictor.predict(table, **risks)
        predictions = (
            predictions if fit_into is None else predictions.assign(events=table["events"])
        )
    writer = FORMATS[syntax]
    requests = make_requests(
        predictor,
        table,
        writer.SCHEDULER,
        by=columns,
        predictions=predictions,
        high_memory=threshold,
        queue=high_memory_queue,
    )
    if writer.SCHEDULER.limits_cpu_work:
        bounds = dirac.cpu_work_bounds(predictor.policy_, min_cpu_work, max_cpu_work)
        if syntax == Format.dirac8:
            dirac.warn_of_bounds(requests, bounds, "to which DIRAC 8 silently clamps it")
        else:
            requests = dirac.within_bounds(requests, bounds)
    if writer.SCHEDULER.can_read is not None:
        from kernreg.jobs.methods.workflows.profile import with_formulas

        requests = list(with_formulas(requests, table, predictor, writer.SCHEDULER.can_read, risks))
    if not requests:
        warn("no job has recurred lately" if columns else f"{(jobs or '-')[0]} holds no jobs")
    reasons = [predictor.explain(job, **risks) for _, job in table.iterrows()] if explain else []
    if as_json:
        records = as_records(requests, writer)
        for record, reason in zip(records, reasons, strict=False):
            record["explanation"] = reason
        print_json(records)
    elif requests:
        say(writer.document(writable(requests, writer) if columns else requests))
        for each, reason in zip(requests, reasons, strict=False):
            print_explanation(each.job_id, reason, syntax)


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


def _new_jobs(paths: list[Path], reading: Reading) -> "pd.DataFrame":
    from kernreg.formats.requests.batch_script import is_batch_script, read_batch_script
    from kernreg.jobs.table import as_job_table

    if reading.format is None and all(map(is_batch_script, paths)):
        return as_job_table([*map(read_batch_script, paths)])
    return reading.jobs(paths)


def _with_values(table: "pd.DataFrame | None", values: Values) -> "pd.DataFrame":
    from kernreg.jobs.table import as_job_table

    table = as_job_table(values if table is None else table.assign(**values), new=True)
    for unit in ("cpu", "gpu"):
        if (each := table.get(f"memory_per_{unit}")) is not None:
            known = table.reindex(columns=["requested_memory", f"{unit}s"])
            whole = each.astype(float) * known[f"{unit}s"].fillna(1)
            table["requested_memory"] = known["requested_memory"].fillna(whole)
    return table


def _recurring(
    predictor: "JobPredictor", columns: list[str], values: Values, risks: dict[str, Any]
) -> "tuple[pd.DataFrame, pd.DataFrame]":
    """The groups as jobs, and their predictions."""
    if predictor.method_ == "workflow" and columns == ["name"]:
        from kernreg.jobs.methods.workflows.profile import processes

        table = _with_values(processes(predictor), values)
        return table, predictor.predict(table, **risks).assign(jobs=table["jobs"])
    listed = predictor.standing_requests(columns, 2, changes=values, **risks)
    if len(listed) and all(listed[column].isna().all() for column in columns):
        raise InputError(f"--by: no recurring job of the history has a {' or '.join(columns)}")
    answers = listed.filter(regex="_(estimate|request|used)$|^(support|basis|jobs|requested_.*)$")
    described = listed.drop(columns=answers.filter(regex="^(?!requested_)").columns)
    return _with_values(described, values), answers


def _filling(
    predictor: "JobPredictor", table: "pd.DataFrame", time: str, risk: float | None
) -> "pd.DataFrame":
    """The jobs, each with as many events as fit."""
    seconds = parse_time(time, "--fit-into")
    events = [predictor.events_that_fit(job, seconds, risk=risk) for _, job in table.iterrows()]
    if 0 in events:
        raise InputError(
            f"not one event of job {events.index(0) + 1} fits into {time} at this risk"
        )
    return table.assign(events=[*map(float, events)])
