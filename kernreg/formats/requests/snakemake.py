"""A Snakemake profile (`config.yaml`), with expressions in input size and attempt."""

import re
from collections.abc import Iterator, Sequence

from kernreg.common.errors import InputError
from kernreg.common.text import quoted
from kernreg.common.units import MIB, MINUTE
from kernreg.formats.requests.common import by_name, comment, formulas, printable
from kernreg.jobs.requests.making import Request, Scheduler, round_up

SCHEDULER = Scheduler(can_read=lambda feature: feature == "file_size")

# For each target: the resource and its unit.
_RESOURCES = {"runtime": ("runtime", MINUTE), "memory": ("mem_mb", 10**6)}
_YAML_CONSTANTS = {"y", "n", "yes", "no", "on", "off", "true", "false", "null", "none"}
_MAX_SIMPLE_KEY = 250  # YAML allows 1,024 characters, which some parsers count in bytes


def check_names(request: Request) -> None:
    """Refuse an id or a name that a profile cannot hold."""
    printable(request.job_id)
    if request.name is not None and not request.name.isidentifier():
        raise InputError(f"{quoted(request.name)} cannot be the name of a Snakemake rule")


def settings(request: Request) -> dict[str, int | str]:
    """A rule's resources at its first attempt, in whole minutes and decimal megabytes."""
    resources: dict[str, int | str] = {
        resource: round_up(amount, unit)
        for target, (resource, unit) in _RESOURCES.items()
        if (amount := getattr(request, target)) is not None
    }
    return resources if request.queue is None else resources | {"slurm_partition": request.queue}


def document(requests: Sequence[Request]) -> str:
    """An entry for each rule; jobs without a name set the default of all rules."""
    defaults: list[str] = []
    rules: list[str] = []
    for rule, jobs in by_name(requests):
        check_names(rule)
        comments = [f"# {comment(job)}" for job in jobs]
        resources = [f"  {line}" for line in _resources(rule)]
        if not resources:
            defaults += comments
        elif rule.name is None:
            defaults += [*comments, "default-resources:", *resources]
        else:
            rules += [f"  {line}" for line in (*comments, *_key(rule.name), *resources)]
    retries = f"retries: {max((request.retries for request in requests), default=0)}"
    return "\n".join([retries, *defaults, *(["set-resources:", *rules] if rules else [])])


def _key(name: str) -> list[str]:
    if len(name) > _MAX_SIMPLE_KEY:
        return [f"? {name}", ":"]
    return [f'"{name}":' if name.lower() in _YAML_CONSTANTS else f"{name}:"]


def _resources(rule: Request) -> Iterator[str]:
    for target, formula in formulas(rule).items():
        resource, unit = _RESOURCES[target]
        code = formula.expression(
            unit,
            "attempt",
            lambda _: ("input.size_mb", MIB),  # Unlike mem_mb, it is binary.
            lambda function, arguments: f"{function}({', '.join(arguments)})",
        )
        whole = not formula.terms and formula.factor.is_integer()
        yield f'{resource}: "{code}"' if whole else f'{resource}: "int({code} + 0.999)"'
    if rule.queue is not None:
        # Snakemake evaluates text as Python, so a queue is a Python literal inside a YAML one.
        if not re.fullmatch(r"[\w.,-]+", rule.queue):
            raise InputError(
                f"{quoted(rule.queue)} cannot be a queue for Snakemake: use letters, digits and "
                ". , _ - only"
            )
        yield f"slurm_partition: \"'{rule.queue}'\""
