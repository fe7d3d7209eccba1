"""Attributes for a job description (JDL) of DIRAC 9.0.16 and later."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from kernreg.common.errors import InputError
from kernreg.common.units import MIB
from kernreg.formats.requests.common import paragraphs, printable, remarks
from kernreg.jobs.requests.making import Request, Scheduler, round_up, warn_about
from kernreg.jobs.requests.policy import Policy

SCHEDULER = Scheduler(limits_cpu_work=True)

# DIRAC's defaults for JobDescription/MinCPUTime and MaxCPUTime, in DB16 seconds.
_MIN_CPU_WORK, _MAX_CPU_WORK = 100, 500_000
_UNQUOTABLE = '";[]'


def cpu_work_bounds(
    policy: Policy, low: float | None = None, high: float | None = None
) -> tuple[int, int]:
    """The least and most CPUTime that DIRAC accepts: as given, else the policy's, else its own."""
    low = (policy.min_cpu_work or _MIN_CPU_WORK) if low is None else low
    high = (policy.max_cpu_work or _MAX_CPU_WORK) if high is None else high
    if not 0 < low <= high < math.inf or math.ceil(low) > high:
        raise InputError(f"no CPUTime lies between the bounds {low:,.0f} and {high:,.0f}")
    return math.ceil(low), math.floor(high)


def warn_of_bounds(requests: Sequence[Request], bounds: tuple[int, int], effect: str) -> None:
    """One warning for the requests below the bounds, and one for those above."""
    work = [(r.job_id, round_up(r.cpu_work, 1)) for r in requests if r.cpu_work is not None]
    warn_about(
        [job_id for job_id, amount in work if amount < bounds[0]],
        f"CPUTime is below {bounds[0]} DB16 s, {effect}",
    )
    warn_about(
        [job_id for job_id, amount in work if amount > bounds[1]],
        f"CPUTime is above {bounds[1]} DB16 s, {effect}, so the job may land in too short a slot; "
        "give it fewer events, or give your installation's bound with --max-cpu-work",
    )


def within_bounds(requests: Sequence[Request], bounds: tuple[int, int]) -> list[Request]:
    """The requests with a CPUTime that DIRAC accepts."""
    warn_of_bounds(requests, bounds, "and is set to that since DIRAC would reject it")
    low, high = bounds
    return [
        r if r.cpu_work is None else replace(r, cpu_work=min(max(r.cpu_work, low), high))
        for r in requests
    ]


def settings(request: Request) -> dict[str, int | str]:
    """CPUTime in DB16 seconds over all cores, and MinRAM in MiB."""
    # Not MaxRAM, which is a cap that kills, and does not select nodes.
    attributes: dict[str, int | str] = {}
    if request.cpu_work is not None:
        attributes["CPUTime"] = round_up(request.cpu_work, 1)
    if request.memory is not None:
        attributes["MinRAM"] = round_up(request.memory, MIB)
    if request.queue is not None:
        attributes["Tags"] = request.queue
    return attributes


def document(
    requests: Sequence[Request], settings: Callable[[Request], Mapping[str, int | str]] = settings
) -> str:
    """A block of attributes for each job."""
    return paragraphs(_lines(request, settings(request)) for request in requests)


def _lines(request: Request, attributes: Mapping[str, int | str]) -> Iterator[str]:
    # The parser knows no comments, so the id and the remarks are attributes of our own.
    yield f"KernregJob = {_string(request.job_id)};"
    if notes := remarks(request):
        yield f"KernregNote = {_string(', '.join(notes))};"
    for attribute, value in attributes.items():
        written = f"{{{_string(value, also=',{}')}}}" if isinstance(value, str) else value
        yield f"{attribute} = {written};"


def _string(text: str, also: str = "") -> str:
    for sign in _UNQUOTABLE + also:
        if sign in printable(text):
            raise InputError(f"{text!r} holds {sign!r}, which a DIRAC JDL cannot quote")
    return f'"{text}"'
