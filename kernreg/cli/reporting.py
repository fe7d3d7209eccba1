"""The --report option of the commands that can write a page."""

from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from kernreg.cli.job_options import Names, names_option
from kernreg.cli.output import note, progress_bar
from kernreg.common.errors import InputError
from kernreg.common.files import check_destination

ReportPath = Annotated[
    Path | None, Option("--report", metavar="OUT.html", help="Also write a page with plots.")
]
Compare = Annotated[
    Names, names_option("Show actual over expected by these columns. Default: site and the like.")
]


def check_report(path: Path | None, *inputs: Path, output: Path | None = None) -> None:
    """Fail before the long work if the page could not be written after it."""
    if path is None:
        return
    if find_spec("matplotlib") is None:
        raise InputError("--report needs matplotlib: pip install 'kernreg-jobs[plot]'")
    check_destination(path, *inputs)
    if output is not None and path.resolve() == output.resolve():
        raise InputError(f"two outputs are named {path}: give the report another name")


def save_report(
    path: Path | None, result: Any, source: Path, *examples: Any, **options: Any
) -> None:
    """Write the page, if one was asked for."""
    if path is None:
        return
    from kernreg.report import write_report

    title = None if str(source) == "-" else source.name
    with progress_bar():
        write_report(result, path, *examples, title=title, **options)
    note(f"Wrote {path}")
