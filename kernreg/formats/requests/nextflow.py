"""A Nextflow configuration file, for `nextflow run -c`, with closures in size and attempt.

It holds only assignments and closures, as the strict syntax demands.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from kernreg.common.units import MIB, MINUTE
from kernreg.formats.requests.common import by_name, comment, formulas, printable, retries
from kernreg.jobs.methods.workflows.formula import Formula, Term, Unit, number
from kernreg.jobs.requests.making import Request, Scheduler, round_up
from kernreg.jobs.requests.retries import Bounds
from kernreg.jobs.resources import MEMORY, RUNTIME

SCHEDULER = Scheduler(can_read=lambda feature: bool(re.fullmatch(r"[A-Za-z_]\w*", feature, re.A)))


class _Directive(NamedTuple):
    name: str
    unit: Unit
    unit_name: str
    spared_by: int  # the exit status which says that the other resource ran out


_DIRECTIVES = {
    # `realtime` leaves out staging and the container's start. Slurm signals up to a minute early.
    RUNTIME: _Directive("time", Unit(MINUTE, room=2 * MINUTE, floor=5 * MINUTE), "m", 137),
    # `peak_rss` leaves out the wrapper, the container and slurmstepd. Nextflow's MB is binary.
    MEMORY: _Directive("memory", Unit(MIB, room=128 * MIB, floor=256 * MIB), " MB", 140),
}
# What nf-core's pipelines retry: a signal, a reset connection, a fault of the storage, and a task
# that was killed before it could write its exit status.
_RETRIED = "((130..145) + (175..177) + [104, 2147483647, null])"


def settings(request: Request) -> dict[str, int | str]:
    """A process's first attempt, in whole minutes and MiB, before the room and the floors."""
    directives: dict[str, int | str] = {
        directive.name: f"{round_up(amount, directive.unit.size)}{directive.unit_name}"
        for resource, directive in _DIRECTIVES.items()
        if (amount := getattr(request, resource.name)) is not None
    }
    return directives if request.queue is None else directives | {"queue": request.queue}


def document(requests: Sequence[Request]) -> str:
    """A selector for each process name; jobs without a name set the default of all processes."""
    lines: list[str] = []
    if count := retries(requests):
        # For all processes, since then a process's or a selector's own strategy prevails.
        lines.append(f"errorStrategy = {{ task.exitStatus in {_RETRIED} ? 'retry' : 'finish' }}")
        lines.append(f"maxRetries = {count}")
    params: dict[str, float] = {}
    for process, jobs in by_name(requests):
        lines += [f"// {comment(job)}" for job in jobs]
        directives = list(_directives(process))
        if process.name is None:
            lines += directives
        elif directives:
            lines += _block(f"withName: {_string(_pattern(process.name))}", directives)
        for _, formula, _ in formulas(process):
            for term in (term for term in formula.terms if term.feature != "file_size"):
                params[term.feature] = max(term.largest, params.get(term.feature, 0))
    defaults = [f"{name} = {number(size)}" for name, size in params.items()]
    note = "// The largest seen. Give each run's own, as --NAME SIZE."
    header = [*_block("params", [note, *defaults]), ""] if params else []
    return "\n".join([*header, *_block("process", lines)])


def _directives(process: Request) -> Iterator[str]:
    for resource, formula, bounds in formulas(process):
        yield from _closure(_DIRECTIVES[resource], formula, bounds)
    if process.queue is not None:
        yield f"queue = {_string(process.queue)}"


def _closure(directive: _Directive, formula: Formula, bounds: Bounds) -> list[str]:
    name, unit, unit_name, spared_by = directive
    amount = formula.expression(
        bounds,
        unit,
        lambda term: (f"size{formula.terms.index(term) + 1}", _size_unit(term)),
        lambda function, arguments: f"[{', '.join(arguments)}].{function}()",
    )
    body = [
        # On a retry, exitStatus is still that of the attempt before.
        f"def attempt = [1, task.attempt - (task.exitStatus == {spared_by} ? 1 : 0)].max()",
        *(f"def size{n} = {_size(term)}" for n, term in enumerate(formula.terms, 1)),
        f'"${{Math.ceil(({amount}) as double) as long}}{unit_name}"',
    ]
    return _block(f"{name} =", body)


def _size(term: Term) -> str:
    given = f"params.{term.feature}"
    if term.feature == "file_size":
        given = f"(task.ext?.input_size ?: {number(term.largest)})"  # an array's job has no ext
    return f"({given} as double) / 1e6" if _size_unit(term) > 1 else f"{given} as double"


def _size_unit(term: Term) -> float:
    """Millions, where that keeps the coefficients readable."""
    return 1e6 if term.largest > 1e6 else 1


def _block(head: str, lines: Sequence[str]) -> list[str]:
    return [f"{head} {{", *(f"    {line}" for line in lines), "}"]


def _pattern(name: str) -> str:
    """A Java regular expression for this name alone. Selectors are trimmed, and `!` negates."""
    return re.sub(r"[^\w:\x80-\U0010ffff]", _escape, printable(name))


def _escape(sign: re.Match[str]) -> str:
    return f"\\x{ord(sign[0]):02x}" if sign[0] in " \\" else f"\\{sign[0]}"


def _string(text: str) -> str:
    return "'" + printable(text).replace("\\", "\\\\").replace("'", "\\'") + "'"
