"""Attributes for a DIRAC job description (JDL)."""

from collections.abc import Iterator, Sequence

from kernreg.common.errors import InputError
from kernreg.common.units import GIB
from kernreg.formats.requests.common import paragraphs, printable, remarks
from kernreg.jobs.requests import Request, Scheduler, round_up

SCHEDULER = Scheduler(limits_cpu_work=True)

_SMALLEST_MEMORY_TAG = 2  # No queue offers "1GB", so a job that asked for it would never start.
_UNQUOTABLE = '";[]'


def check_names(request: Request) -> None:
    _string(request.job_id)


def settings(request: Request) -> dict[str, int | str]:
    attributes: dict[str, int | str] = {}
    if request.cpu_work is not None:
        attributes["CPUTime"] = round_up(request.cpu_work, 1)
    if request.memory is not None:
        attributes["MaxRAM"] = max(round_up(request.memory, GIB), _SMALLEST_MEMORY_TAG)
    if request.queue is not None:
        attributes["Tags"] = request.queue
    return attributes


def document(requests: Sequence[Request]) -> str:
    return paragraphs(map(_lines, requests))


def _lines(request: Request) -> Iterator[str]:
    # The parser knows no comments, so the id and the remarks are attributes of our own.
    yield f"KernregJob = {_string(request.job_id)};"
    if notes := remarks(request):
        yield f"KernregNote = {_string(', '.join(notes))};"
    for attribute, value in settings(request).items():
        written = f"{{{_string(value, also=',{}')}}}" if isinstance(value, str) else value
        yield f"{attribute} = {written};"


def _string(text: str, also: str = "") -> str:
    for sign in _UNQUOTABLE + also:
        if sign in printable(text):
            raise InputError(f"{text!r} holds {sign!r}, which a DIRAC JDL cannot quote")
    return f'"{text}"'
