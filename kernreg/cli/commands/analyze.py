"""`kernreg analyze`"""

from pathlib import Path
from typing import Annotated

import typer

from kernreg.cli.inputs import Reading, reads_tables
from kernreg.cli.job_options import Names, names_option, split_names
from kernreg.cli.output import AsJson, print_json, progress_bar
from kernreg.cli.reporting import Compare, ReportPath, check_report, print_result, save_report


@reads_tables
def analyze(
    jobs: Annotated[list[Path], typer.Argument(help="Job logs or Bookkeeping exports.")],
    by: Annotated[
        Names, names_option("Split by these columns, `year` or `none`. LHCb: job_type,year.")
    ] = None,
    target: Annotated[
        Names, names_option("time_per_event, runtime, cpu_time or memory. Default: time, memory.")
    ] = None,
    features: Annotated[
        Names, names_option("Numeric columns for the θ table. Default: all known before a run.")
    ] = None,
    threshold: Annotated[
        float, typer.Option(help="Drop features whose |θ| is below this share of the largest.")
    ] = 0.2,
    max_groups: Annotated[int, typer.Option(help="Analyse only this many largest groups.")] = 50,
    compare: Compare = None,
    report: ReportPath = None,
    as_json: AsJson = False,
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
        print_result(result)
    save_report(report, result, jobs[0], compare=split_names(compare))
