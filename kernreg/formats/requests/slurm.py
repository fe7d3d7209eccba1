"""`#SBATCH` lines, for the top of a batch script."""

import re
from collections.abc import Iterator, Sequence

from kernreg.common.units import MIB, MINUTE
from kernreg.formats.requests.common import comment, paragraphs, printable
from kernreg.jobs.requests.making import Request, Scheduler, round_up

SCHEDULER = Scheduler(spans_nodes=True)


def settings(request: Request) -> dict[str, int | str]:
    options: dict[str, int | str] = {}
    if request.runtime is not None:
        hours, minutes = divmod(round_up(request.runtime, MINUTE), 60)
        options["time"] = f"{hours // 24}-{hours % 24:02}:{minutes:02}:00"
    if request.memory_each is not None:
        unit, memory = request.memory_each
        options[f"mem-per-{unit}"] = f"{round_up(memory, MIB)}M"
    elif request.memory is not None:
        options["mem"] = f"{round_up(request.memory, MIB)}M"
    if request.queue is not None:
        options["partition"] = request.queue
    return options


def document(requests: Sequence[Request]) -> str:
    return paragraphs(map(_lines, requests))


def _lines(request: Request) -> Iterator[str]:
    yield f"# {comment(request)}"
    for option, value in settings(request).items():
        yield f"#SBATCH --{option}={_word(str(value))}"


def _word(text: str) -> str:
    """No shell reads these lines, but sbatch splits them at blanks and cuts them at `#`."""
    if re.fullmatch(r"[\w.,:-]+", printable(text)):
        return text
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
