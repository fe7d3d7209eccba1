"""Commands for an HTCondor submit file."""

from collections.abc import Iterator, Sequence

from kernreg.common.errors import InputError
from kernreg.common.units import MIB
from kernreg.formats.requests.common import comment, paragraphs, printable
from kernreg.jobs.requests import Request, Scheduler, round_up

SCHEDULER = Scheduler()


def check_names(request: Request) -> None:
    printable(request.job_id)


def settings(request: Request) -> dict[str, int | str]:
    commands: dict[str, int | str] = {}
    if request.runtime is not None:
        seconds = round_up(request.runtime, 1)
        commands["allowed_execute_duration"] = seconds
        # CERN's pool removes a job after 20 minutes without this; elsewhere it means nothing.
        commands["+MaxRuntime"] = seconds
    if request.memory is not None:
        commands["request_memory"] = round_up(request.memory, MIB)
    if request.high_memory:
        commands["+HighMemory"] = "True"
    if request.queue is not None:
        commands["batch_queue"] = request.queue
    return commands


def document(requests: Sequence[Request]) -> str:
    return paragraphs(map(_lines, requests))


def _lines(request: Request) -> Iterator[str]:
    yield f"# {comment(request)}"
    for command, value in settings(request).items():
        yield f"{command} = {_literal(str(value))}"


def _literal(text: str) -> str:
    if printable(text).rstrip().endswith("\\"):
        raise InputError(f"{text!r} ends in a backslash, which HTCondor reads as 'join the lines'")
    return text.replace("$", "$(DOLLAR)")
