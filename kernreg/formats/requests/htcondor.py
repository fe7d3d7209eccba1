"""Commands for an HTCondor submit file."""

from collections.abc import Iterator, Sequence

from kernreg.common.errors import warn
from kernreg.common.units import MIB
from kernreg.formats.requests.common import comment, paragraphs, printable
from kernreg.jobs.requests.making import Request, Scheduler, round_up
from kernreg.jobs.requests.retries import Bounds
from kernreg.jobs.resources import MEMORY

SCHEDULER = Scheduler()

# A node hands out no less by default, so asking for less only lowers the limit.
_MIN_MEBIBYTES = 128
# By a cgroup, unless it was the disk; or by the node's policy HOLD_IF_MEMORY_EXCEEDED.
_HELD_FOR_MEMORY = (
    "HoldReasonCode == 34 && HoldReasonSubCode != 104 || "
    "HoldReasonCode == 21 && HoldReasonSubCode == 102"
)


def settings(request: Request) -> dict[str, int | str]:
    commands: dict[str, int | str] = {}
    if request.runtime is not None:
        seconds = round_up(request.runtime, 1)
        commands["allowed_execute_duration"] = seconds
        # CERN's pool removes a job after 20 minutes without this; elsewhere it means nothing.
        commands["+MaxRuntime"] = seconds
    if request.memory is not None:
        mebibytes = max(round_up(request.memory, MIB), _MIN_MEBIBYTES)
        commands["request_memory"] = mebibytes
        ladder = request.bounds.get(MEMORY.name, Bounds()).ladder(request.memory)
        later = sorted({round_up(amount, MIB) for amount in ladder})
        if sizes := [f"{n}MB" for n in later if n > mebibytes]:
            commands["retry_request_memory"] = ", ".join(sizes)
    if request.high_memory:
        commands["+HighMemory"] = "True"
    return commands


def document(requests: Sequence[Request]) -> str:
    if queue := next((request.queue for request in requests if request.queue), None):
        warn(
            f"HTCondor has no queues, so {printable(queue)!r} is left out; a pool can match or "
            "route jobs by their attribute HighMemory"
        )
    return paragraphs(map(_lines, requests))


def _lines(request: Request) -> Iterator[str]:
    yield f"# {comment(request)}"
    commands = settings(request)
    later = commands.pop("retry_request_memory", None)
    for command, value in commands.items():
        # Some pools refuse a size without a unit. HTCondor's MB is binary.
        yield f"{command} = {value}{'MB' if command == 'request_memory' else ''}"
    if later is not None:
        sizes, count = f"{commands['request_memory']}, {later}", str(later).count("MB")
        yield from (
            "if version >= 25.2.0",
            f"  retry_request_memory = {later}",
            "else",  # Older releases hold the job.
            f"  request_memory = {{{sizes.replace('MB', '')}}}[min({{NumHolds ?: 0, {count}}})]",
            f"  periodic_release = NumHolds <= {count} && ({_HELD_FOR_MEMORY})",
            "endif",
        )
