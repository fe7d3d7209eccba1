"""A Nextflow configuration file, for `nextflow run -c`."""

import re
from collections.abc import Sequence

from kernreg.common.units import MIB, MINUTE
from kernreg.formats.requests.common import by_name, comment, printable
from kernreg.jobs.requests import Request, Scheduler, round_up

SCHEDULER = Scheduler()


def check_names(request: Request) -> None:
    """Refuse an id or a name that a configuration cannot hold."""
    printable(request.job_id)
    printable(request.name or "")


def settings(request: Request) -> dict[str, int | str]:
    """A process's directives, in whole minutes and MiB."""
    directives: dict[str, int | str] = {}
    if request.runtime is not None:
        directives["time"] = f"{round_up(request.runtime, MINUTE)}m"
    if request.memory is not None:
        directives["memory"] = f"{round_up(request.memory, MIB)} MB"  # Nextflow's MB is binary.
    if request.queue is not None:
        directives["queue"] = request.queue
    return directives


def document(requests: Sequence[Request]) -> str:
    """A selector for each process name; jobs without a name set the default of all processes."""
    lines = []
    for process, jobs in by_name(requests):
        lines += [f"// {comment(job)}" for job in jobs]
        directives = [f"{key} = {_string(str(value))}" for key, value in settings(process).items()]
        if process.name is None:
            lines += directives
        elif directives:
            selector = f"withName: {_string(_pattern(process.name))} {{"
            lines += [selector, *(f"    {directive}" for directive in directives), "}"]
    return "\n".join(["process {", *(f"    {line}" for line in lines), "}"])


def _pattern(name: str) -> str:
    """A Java regular expression for this name alone. Selectors are trimmed, and `!` negates."""
    return re.sub(r"[^\w:\x80-\U0010ffff]", _escape, printable(name))


def _escape(sign: re.Match[str]) -> str:
    return f"\\x{ord(sign[0]):02x}" if sign[0] in " \\" else f"\\{sign[0]}"


def _string(text: str) -> str:
    return "'" + printable(text).replace("\\", "\\\\").replace("'", "\\'") + "'"
