"""A result for people: as text, and with --report as a page."""

import sys
from importlib.util import find_spec
from pathlib import Path
from shutil import get_terminal_size
from textwrap import fill
from typing import Annotated, Any

from typer import Option

from kernreg.cli.job_options import Names, names_option
from kernreg.cli.output import note, print_table, progress_bar, say
from kernreg.common.display import UNBREAKABLE
from kernreg.common.errors import InputError
from kernreg.common.files import check_destination

ReportPath = Annotated[
    Path | None, Option("--report", metavar="OUT.html", help="Also write a page with plots.")
]
Compare = Annotated[
    Names, names_option("Show actual over expected by these columns. Default: site and the like.")
]


def print_result(result: Any) -> None:
    """Print what its page says, less the figures and what takes long to work out."""
    from kernreg.report.writing import describe

    page = describe(result)
    for sentence in page.conclusion + [page.SYNTHETIC] * page.synthetic:
        say(_plain(sentence))
    for kind, text, content in page.blocks:
        if kind == "table":
            header, *rows = (
                [cell.replace(UNBREAKABLE, " ") for cell in r] for r in content["rows"]
            )
            say()
            print_table(header, rows, content["words"])
        else:
            say("\n" * (kind == "heading") + _plain(text))


def _plain(text: str) -> str:
    """Wrapped only for a person: in a log, a sentence stays one line."""
    width = min(get_terminal_size().columns, 100) if sys.stdout.isatty() else sys.maxsize
    return fill(text, width, break_on_hyphens=False).replace(UNBREAKABLE, " ")


def check_report(path: Path | None, *inputs: Path, output: Path | None = None) -> None:
    """Fail before the long work if the page could not be written after it."""
    if path is None:
        return
    if not (find_spec("matplotlib") and find_spec("jinja2")):
        raise InputError("--report needs the extra `plot`: pip install 'kernreg-jobs[plot]'")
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
