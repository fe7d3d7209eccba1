"""`kernreg score`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option

from kernreg.cli.inputs import Reading, reads_tables
from kernreg.cli.job_options import Names, names_option, split_names
from kernreg.cli.output import AsJson, print_json, progress_bar
from kernreg.cli.reporting import ReportPath, check_report, print_result, save_report


@reads_tables
def score(
    model: Annotated[Path, Argument(help="A model of a job log. It is not changed.")],
    jobs: Annotated[
        list[Path] | None,
        Argument(help="Jobs that ended since; - is stdin. Default: the model's own latest."),
    ] = None,
    by: Annotated[
        Names, names_option("A row for each value, as of site or day.", "COLUMN,...")
    ] = None,
    against: Annotated[
        Path | None, Option(metavar="OTHER_MODEL", help="Score this one too, on the same jobs.")
    ] = None,
    check: Annotated[
        bool, Option("--check", help="End with status 1 if the model should not be deployed.")
    ] = False,
    report: ReportPath = None,
    as_json: AsJson = False,
    *,
    reading: Reading,
) -> None:
    """Show how a model's requests fare on finished jobs, and who bears the kills."""
    from kernreg.loading import load_job_model

    check_report(report, model, *(jobs or ()), *filter(None, [against]))
    with progress_bar():
        predictor, other = load_job_model(model), load_job_model(against) if against else None
        card = predictor.scorecard(reading.jobs(jobs) if jobs else None, other)
        card = replace(card, by=split_names(by) or ())
    if as_json:
        print_json(card.to_dict())
    else:
        print_result(card)
    save_report(report, card, model)
    if check and card.failures:
        raise Exit(1)
