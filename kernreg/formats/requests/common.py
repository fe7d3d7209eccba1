"""What the request formats share: the check on users' text, comments, and merging by name."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from operator import attrgetter

from kernreg.common.errors import InputError
from kernreg.common.text import CONTROL, counted
from kernreg.jobs.methods.workflows.formula import Formula
from kernreg.jobs.requests.making import Request, round_up
from kernreg.jobs.requests.retries import Bounds
from kernreg.jobs.resources import MEMORY, RUNTIME, Resource

_ORDINARY = re.compile(r"[\w.,:+=@/\[\]-]+(?: [\w.,:+=@/\[\]-]+)*")


def printable(text: str) -> str:
    """The text itself, if it cannot start a new line or steer a terminal."""
    if CONTROL.search(text):
        raise InputError(f"{text!r} holds a newline or a control character")
    return text


def remarks(request: Request) -> list[str]:
    """What a reader should know about a request. No user's text is in them."""
    basis, support = request.prediction.get("basis"), request.prediction.get("support") or 0
    found = []
    if basis == "none":
        found.append("no history")
    elif basis is not None:
        found.append(f"from about {counted(max(round(support), 1), f'{basis} job')}")
    found += request.notes
    if request.high_memory:
        found.append("high memory")
    if (
        not (request.memory or request.memory_each)
        and request.prediction.get("memory_request") is not None
    ):
        found.append("memory left out (nodes unknown)")
    elif request.memory_is_virtual:
        found.append("based on virtual memory")
    return found


def comment(request: Request) -> str:
    """The line that says whose request follows, without the comment sign."""
    job_id = printable(request.job_id)
    if not _ORDINARY.fullmatch(job_id):
        # Also disarms a final backslash, which joins lines, and Groovy's Unicode escapes.
        job_id = json.dumps(job_id, ensure_ascii=False)
    return ", ".join([f"job {job_id}", *remarks(request)])


def paragraphs(blocks: Iterable[Iterable[str]]) -> str:
    """Blocks of lines, with an empty line between them."""
    return "\n\n".join("\n".join(block) for block in blocks)


def by_name(requests: Sequence[Request]) -> list[tuple[Request, list[Request]]]:
    """For each name, one request that covers all of its jobs, and those jobs' own requests.

    Workflow engines set resources for a process or rule, and a later setting would replace an
    earlier, larger one.
    """
    members: dict[str | None, list[Request]] = {}
    for request in requests:
        members.setdefault(request.name, []).append(request)
    return [(_covering(alike), alike) for alike in members.values()]


def formulas(request: Request) -> Iterator[tuple[Resource, Formula, Bounds]]:
    """For each resource that is requested: the formula, or else the amount as one."""
    for resource in (RUNTIME, MEMORY):
        if (amount := getattr(request, resource.name)) is not None:
            formula = request.formulas.get(resource.name) or Formula(round_up(amount, 1))
            yield resource, formula, request.bounds.get(resource.name, Bounds())


def retries(requests: Iterable[Request]) -> int:
    """How many further attempts the policy allows."""
    return max((bounds.retries for r in requests for _, _, bounds in formulas(r)), default=0)


def _covering(requests: Sequence[Request]) -> Request:
    """With the largest amount of each resource, and the largest preset."""
    covering = replace(requests[0], queue=next((r.queue for r in requests if r.queue), None))
    for name in (RUNTIME.name, MEMORY.name):
        if asking := [request for request in requests if getattr(request, name) is not None]:
            largest = max(asking, key=attrgetter(name))
            preset = max(request.bounds.get(name, Bounds()).preset for request in asking)
            bounds = largest.bounds.get(name, Bounds())._replace(preset=preset)
            changes = {name: getattr(largest, name), "bounds": {**covering.bounds, name: bounds}}
            covering = replace(covering, **changes)
    return covering
