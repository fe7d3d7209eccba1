"""`kernreg analyze`"""

from pathlib import Path
from typing import Annotated

import typer

from kernreg.cli.analysis_text import print_analysis
from kernreg.cli.inputs import Reading, reads_tables
from kernreg.cli.job_options import split_names
from kernreg.cli.output import print_json, progress_bar
from kernreg.cli.reporting import Compare, ReportPath, check_report, save_report


def _names(flag: str, text: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = typer.Option(flag, metavar="COLUMN,...", help=text)
    return option


@reads_tables
def analyze(
    jobs: Annotated[list[Path], typer.Argument(help="Job logs or Bookkeeping exports.")],
    by: Annotated[
        list[str] | None,
        _names(
            "--by", "Split by these columns, `year` or `none`. Default: job_type,year for LHCb."
        ),
    ] = None,
    target: Annotated[
        list[str] | None,
        _names(
            "--target", "time_per_event, runtime, cpu_time or memory. Default: time and memory."
        ),
    ] = None,
    features: Annotated[
        list[str] | None,
        _names("--features", "Numeric columns for the θ table. Default: all known before a run."),
    ] = None,
    threshold: Annotated[
        float, typer.Option(help="Drop features whose |θ| is below this share of the largest.")
    ] = 0.2,
    max_groups: Annotated[int, typer.Option(help="Analyse only this many largest groups.")] = 50,
    compare: Compare = None,
    report: ReportPath = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print everything as JSON.")] = False,
    *,
    reading: Reading,
) -> None:
    """Show how run time and memory are spread, and which features explain them."""
    from kernreg.workload import analysis

    check_report(report, *jobs)
    columns = split_names(by)
    with progress_bar():
        result = analysis.analyze(
            reading.jobs(jobs),
            [] if columns == ["none"] else columns,
            targets=split_names(target),
            features=split_names(features),
            threshold=threshold,
            max_groups=max_groups,
            compare=split_names(compare),
        )
    if as_json:
        print_json(result.to_dict())
    else:
        print_analysis(result)
    save_report(report, result, jobs[0], compare=split_names(compare))
