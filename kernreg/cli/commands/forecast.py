"""kernreg forecast: what a whole production will cost."""

from pathlib import Path
from typing import Annotated

import typer

from kernreg.cli.inputs import Reading, reads_tables
from kernreg.cli.output import AsJson, print_json, print_table, progress_bar, say
from kernreg.common.text import counted

_TOTALS = {"cpu_work": "CPU work (HS06 s)", "core_hours": "core-hours"}


@reads_tables
def forecast(
    model: Annotated[Path, typer.Argument(help="A model of productions, from `kernreg fit`.")],
    jobs: Annotated[list[Path], typer.Argument(help="A row for each job to come; - is stdin.")],
    coverage: Annotated[
        float, typer.Option(help="The chance that the interval holds the true total.")
    ] = 0.9,
    as_json: AsJson = False,
    *,
    reading: Reading,
) -> None:
    """Estimate the CPU work and core-hours that jobs will take together, with an interval."""
    from kernreg.loading import load_job_model

    with progress_bar():
        predictor = load_job_model(model)
        totals = predictor.forecast(reading.jobs(jobs), coverage)
    if as_json:
        print_json(totals | {"synthetic": predictor.synthetic_})
        return
    source = ", from a synthetic history" if predictor.synthetic_ else ""
    how_many = counted(totals["jobs"], "job")
    say(f"{how_many}, each run once, with a {100 * coverage:g}% interval{source}:")
    ends = ("estimate", "low", "high")
    rows = [
        [name, *((totals[key] or {}).get(end) for end in ends)] for key, name in _TOTALS.items()
    ]
    print_table(["", *ends], rows)
    if totals["cpu_work"] is None:
        say("CPU work needs a history with time_per_event, and the events of every job.")
