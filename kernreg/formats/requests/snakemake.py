"""The resources section of a Snakemake profile (`config.yaml`)."""

import re
from collections.abc import Sequence

from kernreg.common.errors import InputError
from kernreg.common.units import MINUTE
from kernreg.formats.requests.common import by_name, comment, printable
from kernreg.jobs.requests import Request, Scheduler, round_up

SCHEDULER = Scheduler()

_MB = 10**6
_YAML_CONSTANTS = {"y", "n", "yes", "no", "on", "off", "true", "false", "null"}


def check_names(request: Request) -> None:
    """Refuse an id or a name that a profile cannot hold."""
    printable(request.job_id)
    if request.name is not None and not request.name.isidentifier():
        raise InputError(f"{request.name!r} cannot be the name of a Snakemake rule")


def settings(request: Request) -> dict[str, int | str]:
    """A rule's resources, in whole minutes and decimal megabytes."""
    resources: dict[str, int | str] = {}
    if request.runtime is not None:
        resources["runtime"] = round_up(request.runtime, MINUTE)
    if request.memory is not None:
        resources["mem_mb"] = round_up(request.memory, _MB)
    if request.queue is not None:
        resources["slurm_partition"] = request.queue
    return resources


def document(requests: Sequence[Request]) -> str:
    """An entry for each rule; jobs without a name set the default of all rules."""
    defaults: list[str] = []
    rules: list[str] = []
    for rule, jobs in by_name(requests):
        check_names(rule)
        comments = [f"# {comment(job)}" for job in jobs]
        resources = [f"  {key}: {_value(value)}" for key, value in settings(rule).items()]
        if not resources:
            defaults += comments
        elif rule.name is None:
            defaults += [*comments, "default-resources:", *resources]
        else:
            key = f'"{rule.name}"' if rule.name.lower() in _YAML_CONSTANTS else rule.name
            rules += [f"  {line}" for line in (*comments, f"{key}:", *resources)]
    return "\n".join([*defaults, "set-resources:", *rules] if rules else defaults)


def _value(value: int | str) -> str:
    """Snakemake evaluates text as Python, so a queue is a Python literal inside a YAML one."""
    if isinstance(value, int):
        return str(value)
    if not re.fullmatch(r"[\w.,-]+", value):
        raise InputError(
            f"{value!r} cannot be a queue for Snakemake: use letters, digits and . , _ - only"
        )
    return f"\"'{value}'\""
