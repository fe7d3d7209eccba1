"""`kernreg predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import kernreg
from kernreg.cli.inputs import Reading, reads_tables
from kernreg.cli.on_dask import Scheduler, cluster, file_of
from kernreg.cli.output import progress_bar
from kernreg.common.errors import InputError, warn

if TYPE_CHECKING:
    import pandas as pd


@reads_tables
def predict(
    model: Annotated[Path, Argument(help="A file that `kernreg fit` wrote.")],
    tables: Annotated[list[Path] | None, Argument(help="The rows to estimate; - is stdin.")] = None,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="TABLE", help="CSV or Parquet. Default: CSV on stdout."),
    ] = None,
    here: Annotated[
        bool, Option("--here", help="Take the machine's columns from this machine, as it is now.")
    ] = False,
    scheduler: Scheduler = None,
    *,
    reading: Reading,
) -> None:
    """Write the table's columns, and an estimate for each row."""
    table: Any = tables[0] if tables and len(tables) == 1 else tables or None
    if table is None and not here:
        raise InputError("name a table of rows to estimate, or give --here")
    if scheduler is not None and not isinstance(table, Path):
        raise InputError("--scheduler shares out a table's rows, so name a table, and only one")
    # Sampled first: loading the libraries would count as load on the machine.
    machine = dict(kernreg.machine_state()) if here else {}

    from kernreg.formats.writing import write_chunks, write_table

    with progress_bar():
        fitted: Any = kernreg.load(model)
        _check_machine(fitted, machine)
        if table is not None and fitted.kind == "jobs":
            if scheduler is not None:
                raise InputError("--scheduler predicts only with models fitted with --target")
            jobs, original = reading.table_and_original(table)
            answers = fitted.predict(jobs).dropna(axis="columns", how="all")
            first = answers.get(f"{fitted.targets_[0]}_estimate")
            added = {"estimate": first, **dict(answers.items())}
        elif table is None or scheduler is None:
            original, added = _estimate(fitted, reading, table, machine)
        else:
            with cluster(scheduler) as client:
                from kernreg.distributed.predicting import estimated_parts

                rows, parts = estimated_parts(client, fitted, file_of(reading, table), machine)
                chunks = (_with_columns(a.assign(**machine), {"estimate": b}) for a, b in parts)
                return write_chunks(chunks, output, rows)
    write_table(_with_columns(original, added), output)


def _check_machine(model: Any, machine: dict[str, Any]) -> None:
    from kernreg.formats.model_columns import Columns
    from kernreg.jobs.column_names import find_column

    if machine and model.kind == "jobs":
        raise InputError("--here needs a model fitted with --target on `kernreg record`'s table")
    if machine and not any(find_column(name, Columns.of(model).inputs) for name in machine):
        raise InputError(
            "--here needs a model fitted on machine columns, as `kernreg record` writes"
        )


def _estimate(
    model: Any, reading: Reading, path: Path | None, machine: dict[str, Any]
) -> "tuple[pd.DataFrame, dict[str, Any]]":
    import pandas as pd

    from kernreg.formats.model_columns import Columns
    from kernreg.jobs.column_names import find_column

    columns = Columns.of(model)
    if path is None:
        # What --here cannot measure must have had one value only, such as the task's name.
        known = {} if model.kind == "grouped" else model.categories()
        others = {n: known.get(n, []) for n in columns.inputs if not find_column(n, machine)}
        for name, values in others.items():
            if len(values) != 1:
                raise InputError(f"the model also uses {name!r}: give a table with that column too")
        original = table = pd.DataFrame(others, index=[0])
    else:
        table, original = reading.table_and_original(path, **columns.kinds())
    table, original = table.assign(**machine), original.assign(**machine)
    return original, {"estimate": model.predict(columns.select(table, path or "this machine"))}


def _with_columns(original: "pd.DataFrame", added: dict[str, Any]) -> "pd.DataFrame":
    result = original.copy(deep=False)
    for wanted, values in added.items():
        name = wanted
        while name in result.columns:
            name = f"new_{name}"
        if name != wanted:
            warn(f"the table has a column {wanted!r} already, so ours is called {name!r}")
        result[name] = getattr(values, "values", values)
    return result
