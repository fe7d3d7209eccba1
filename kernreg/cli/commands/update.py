"""`kernreg update`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from kernreg.cli.inputs import Reading, reads_tables
from kernreg.cli.output import plain, print_json, progress_bar, say
from kernreg.errors import InputError, warn
from kernreg.files import locked


@reads_tables
def update(
    model: Annotated[Path, Argument(help="A file that `kernreg fit` wrote; it is replaced.")],
    table: Annotated[Path, Argument(help="New runs, or a newer job log; - is stdin.")],
    target: Annotated[
        str | None,
        Option(metavar="COLUMN", help="The target's column, for a model saved from Python."),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the result as JSON.")] = False,
    *,
    reading: Reading,
) -> None:
    """Add new runs to a model."""
    from kernreg.loading import load

    model.stat()  # a wrong path must not leave a lock file
    # Held from reading to writing, so that two updates at once both count.
    with locked(model), progress_bar():
        fitted = load(model)
        if fitted._kind != "jobs":
            counts, message = _append(fitted, reading, table, target)
        elif target is None:
            counts, message = _observe(fitted, reading, table)
        else:
            raise InputError(f"{model} learns every target of a job log, so it takes no --target")
        fitted.save(model)
    if as_json:
        print_json(counts)
    else:
        say(message)


def _observe(model: Any, reading: Reading, path: Path) -> tuple[dict[str, Any], str]:
    seen = model.observe(reading.jobs(path)).last_observed_
    if seen.unidentified:
        warn(f"{seen.unidentified:,} jobs have no id or time, so a repeat would count them again")
    return seen._asdict(), (
        f"Added {seen.added:,} new jobs; {seen.replaced:,} unfinished ones got a newer record; "
        f"{seen.known:,} were known already."
    )


def _append(
    model: Any, reading: Reading, path: Path, target: str | None
) -> tuple[dict[str, Any], str]:
    from kernreg.cli.table_models import Columns, examples
    from kernreg.estimators.grouped import group_rows

    columns = Columns.of(model)
    if not (target := target or columns.target):
        raise InputError("this model does not know the name of its target: give --target")
    kinds = columns.kinds()
    table = reading.table(
        path,
        wanted=[*columns.inputs, target],
        text=kinds["text"],
        numeric=[*kinds["numeric"], target],
    )
    X, y = examples(table, path, columns._replace(target=target))
    if len(y):
        getattr(model, "_update", model.partial_fit)(X, y)
    model._notes = {**model._notes, "target": columns.target or target}
    counts = {"appended": len(y), "rows": model.n_}
    message = f"Appended {len(y):,} rows, without looking for repeats; the model has {model.n_:,}."
    if columns.by:
        counts["refitted"] = list(group_rows(X[columns.by]))
        groups = f"{len(counts['refitted']):,} of {len(model.models_):,} groups"
        message += f"\nRefitted {groups} by {plain(columns.by)}."
    return counts, message
