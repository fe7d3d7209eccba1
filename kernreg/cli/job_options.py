"""The options that `fit` and `replay` share for a job log, so that a replay can be deployed."""

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from kernreg.cli.inputs import Reading
from kernreg.common.errors import InputError


def names_option(text: str, metavar: str = "A,B") -> Any:
    """An option for `split_names`."""
    return Option(metavar=metavar, help=text)


Names = list[str] | None
Groups = Annotated[Names, names_option("Job logs: columns that make jobs alike, tightest first.")]
WorkRisk = Annotated[
    float | None,
    Option(
        metavar="R",
        help="Job logs: the share of core-hours that may lie in killed jobs. Default: the risk; "
        "1 counts jobs only.",
    ),
]
PolicyFile = Annotated[
    Path | None,
    Option("--policy", metavar="FILE", help="The site's rules for requests, in TOML."),
]


def split_names(values: Names) -> list[str] | None:
    """An option that may be repeated, and may hold several names with commas between."""
    if values is None:
        return None
    return [name.strip() for value in values for name in value.split(",") if name.strip()]


def conditions(where: Names, given: dict[str, list[str]]) -> dict[str, list[str]]:
    """The values of each column in `--where COLUMN=A,B`, beside those of other options."""
    wanted = dict(given)
    for condition in where or ():
        name, _, text = condition.partition("=")
        if not name or name in wanted or not (values := split_names([text])):
            raise InputError(f"--where takes COLUMN=VALUE,... once for a column, not {condition!r}")
        wanted[name] = values
    return wanted


def fit_command(paths: Sequence[Path], reading: Reading, **options: Any) -> str:
    """The command line that fits a model with these options; those that are None are left out."""
    options |= {
        "input_format": reading.format,
        "column": [f"{ours}={theirs}" for ours, theirs in reading.columns.items()],
        "join": reading.join,
        "text": reading.text,
        "decimal": reading.decimal,
        "date_order": reading.date_order,
    }
    words = ["kernreg", "fit", *map(str, paths), "-o", "site.model"]
    for name, value in options.items():
        flag = f"--{name.replace('_', '-')}"
        if value is True:
            words.append(flag)
        elif value is not None and value is not False:
            for each in value if isinstance(value, list | tuple) else [value]:
                words += [flag, str(each)]
    return shlex.join(words)
