"""`kernreg generate`"""

from pathlib import Path
from typing import Annotated

import typer

from kernreg.cli.output import note, progress_bar

_CHUNK = 100_000


def generate(
    output: Annotated[
        Path,
        typer.Option("-o", "--output", help="A .parquet, .csv, .tsv or .csv.gz file, or - ."),
    ],
    jobs: Annotated[int, typer.Option(help="How many jobs; any number fits in memory.")] = 100_000,
    job_type: Annotated[
        list[str] | None,
        typer.Option(help="reconstruction (default), stripping or simulation. Repeat it for more."),
    ] = None,
    year: Annotated[
        list[int] | None, typer.Option(help="2011 or 2012 (default). Repeat it for both.")
    ] = None,
    trigger_change: Annotated[
        bool, typer.Option(help="Raise time per event for the last 5% of each year.")
    ] = True,
    seed: Annotated[int, typer.Option(help="The same seed gives the same jobs.")] = 0,
) -> None:
    """Write a synthetic LHCb-like workload, to try the other commands on."""
    from kernreg.formats.writing import write_chunks
    from kernreg.workload.synthetic import synthetic_jobs

    chunks = synthetic_jobs(
        jobs,
        job_type=job_type or "reconstruction",
        year=year or 2012,
        seed=seed,
        trigger_change=trigger_change,
        chunk_size=_CHUNK,
    )
    with progress_bar():
        write_chunks(chunks, output, total=jobs)
    note(f"Wrote {jobs:,} synthetic jobs to {'standard output' if str(output) == '-' else output}.")
