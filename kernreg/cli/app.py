"""The `kernreg` program: its commands, and how they end."""

import functools
import gc
import io
import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any

import typer

from kernreg import __version__
from kernreg.cli.interrupts import ending_promptly
from kernreg.cli.output import note
from kernreg.common.errors import DataWarning, InputError
from kernreg.common.files import check_destination

COMMANDS = (
    "demo",
    "fit",
    "predict",
    "update",
    "score",
    "forget",
    "analyze",
    "usage",
    "replay",
    "request",
    "forecast",
    "serve",
    "slurm",
    "record",
    "place",
    "generate",
    "compile",
)
_OUTPUTS = ("output", "predictions", "report")  # the commands' parameters for files to write


def _print_version(asked: bool) -> None:
    if asked:
        print(f"kernreg {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Predict the run time and memory of computing jobs from their history."""


def build_app() -> typer.Typer:
    """The program, with each command from the module of its name."""
    app = typer.Typer(
        callback=_options,
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    for name in COMMANDS:
        module = import_module(f"kernreg.cli.commands.{name}")
        if isinstance(command := getattr(module, name), typer.Typer):
            app.add_typer(command, name=name)
        else:
            settings = getattr(module, "CONTEXT_SETTINGS", None)
            app.command(name, context_settings=settings)(_checking_outputs(command))
    return app


def _checking_outputs(command: Callable[..., None]) -> Callable[..., None]:
    """Before any work: each output can be written, and is no other file that the command names."""

    @functools.wraps(command)
    def checked(**arguments: Any) -> None:
        given = {name: v if isinstance(v, list) else [v] for name, v in arguments.items()}
        outputs = [path for name in _OUTPUTS for path in given.pop(name, ()) if path]
        inputs = [path for paths in given.values() for path in paths if isinstance(path, Path)]
        for path in outputs:
            if str(path) != "-":
                check_destination(path, *inputs)
        if len({path.resolve() for path in outputs}) < len(outputs):
            raise InputError(f"two outputs are named {outputs[-1]}: give the report another name")
        command(**arguments)

    return checked


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the program. Bad input ends it with one line and the status 2."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Given arguments, we run inside another program, whose signals are its own business.
    signals = ending_promptly() if arguments is None else nullcontext()
    with signals, warnings.catch_warnings(), _explaining_compilation():
        warnings.simplefilter("default", DataWarning)
        warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
        try:
            build_app()(arguments, prog_name="kernreg")
        except KeyboardInterrupt:
            sys.exit(130)
        except (ValueError, OSError, MemoryError, ImportError) as error:
            note(f"error: {_describe(error)}")
            sys.exit(2)
        finally:
            if arguments is None:
                gc.freeze()  # or exiting spends a third of a second on the libraries' cycles


@contextmanager
def _explaining_compilation() -> Iterator[None]:
    """Tell a person at a terminal, once, why a first run takes long."""
    logger = logging.getLogger("kernreg.compute.cache")
    level = logger.level

    def explain(_: logging.LogRecord) -> bool:
        logger.setLevel(level)
        note("Compiling for this processor; later runs skip this.")
        return False

    if sys.stderr.isatty():
        logger.setLevel(logging.DEBUG)
        logger.addFilter(explain)
    try:
        yield
    finally:
        logger.setLevel(level)
        logger.removeFilter(explain)


def _describe(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{os.fsdecode(error.filename)}: {error.strerror}"
    return f"out of memory: {error}" if isinstance(error, MemoryError) else str(error)
