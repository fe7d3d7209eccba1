"""kernreg place: assign tasks to machines by predicted run time."""

from pathlib import Path
from typing import Annotated

import typer

from kernreg.cli.inputs import Reading, reads_tables
from kernreg.cli.output import AsJson, print_json, print_table, progress_bar, say
from kernreg.common.units import readable_duration


@reads_tables
def place(
    model: Annotated[Path, typer.Argument(help="A model of run time in seconds.")],
    tasks: Annotated[Path, typer.Argument(help="A row a task: its features, and `memory`.")],
    machines: Annotated[
        Path, typer.Argument(help="A row a machine: its features, `slots` and `memory`.")
    ],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Write the plan to this table instead.")
    ] = None,
    as_json: AsJson = False,
    *,
    reading: Reading,
) -> None:
    """Assign tasks to machines so that the last one ends early."""
    from kernreg.formats.model_columns import Columns
    from kernreg.formats.writing import write_table
    from kernreg.loading import load
    from kernreg.machines import placement

    with progress_bar():
        fitted = load(model)
        text = list(placement.LABEL_COLUMNS)
        if fitted.kind != "jobs":
            text += Columns.of(fitted).kinds()["text"]
        tables = (reading.table(path, text=text) for path in (tasks, machines))
        plan = placement.place(fitted, *tables)
    assignments = plan.assignments
    if output is not None:
        write_table(assignments, output)
    if as_json:
        print_json({"makespan": plan.makespan, "assignments": assignments.to_dict("records")})
        return
    if output is None:
        in_order = assignments.assign(row=assignments.index + 1).sort_values(["machine", "start"])
        print_table(
            ["machine", "slot", "start (s)", "end (s)", "row", "task"],
            in_order[["machine", "slot", "start", "end", "row", "task"]].to_numpy(object).tolist(),
        )
        say()
    in_words = f" ({readable_duration(plan.makespan)})" if plan.makespan >= 60 else ""
    say(f"Predicted makespan: {plan.makespan:.6g} s{in_words}")
