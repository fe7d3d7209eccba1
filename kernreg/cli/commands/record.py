"""kernreg record: run a command and log it with the state of the machine."""

import errno
import os
import signal
from pathlib import Path
from typing import Annotated

import typer

from kernreg.cli.output import note

# Whatever follows the program's name is the program's, also without `--`.
CONTEXT_SETTINGS = {"allow_interspersed_args": False}


def record(
    command: Annotated[
        list[str],
        typer.Argument(metavar="-- COMMAND ...", help="The program and its arguments."),
    ],
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="TABLE", help="The CSV file to append to.")
    ],
    name: Annotated[
        str | None, typer.Option(help="The run's name in the table; by default the program's.")
    ] = None,
) -> None:
    """Run a command and append its time and memory, and the machine's state, to a table."""
    from kernreg.machines.process import UnstartableError
    from kernreg.machines.recording import record_run

    try:
        status = record_run(command, output, name=name).exit_status
    except UnstartableError as error:
        note(f"error: cannot run {error.filename}: {error.strerror}; nothing was recorded")
        raise typer.Exit(127 if error.errno == errno.ENOENT else 126) from error
    if status < 0:
        _die_of(-status)
    raise typer.Exit(status if status >= 0 else 128 - status)


def _die_of(number: int) -> None:
    """End as the command did: a shell leaves a loop on Ctrl-C only if its child died of it."""
    import resource

    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Our core must not replace the command's.
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
