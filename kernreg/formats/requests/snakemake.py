"""A Snakemake profile (`config.yaml`), with expressions in input size and attempt."""

import re
from collections.abc import Iterator, Sequence

from kernreg.common.errors import InputError
from kernreg.common.text import quoted
from kernreg.common.units import MIB, MINUTE
from kernreg.formats.requests.common import by_name, comment, formulas, retries
from kernreg.jobs.methods.workflows.formula import Unit
from kernreg.jobs.requests.making import Request, Scheduler, round_up
from kernreg.jobs.resources import MEMORY, RUNTIME

SCHEDULER = Scheduler(can_read=lambda feature: feature == "file_size")

# Snakemake's name for each resource. A benchmark measures the rule's command alone, whereas a
# cluster job starts Snakemake twice more, at about 130 MB each, and holds slurmstepd.
RESOURCES = {
    RUNTIME: ("runtime", Unit(MINUTE, room=2 * MINUTE, floor=5 * MINUTE)),
    MEMORY: ("mem_mb", Unit(10**6, room=400e6, floor=500e6)),
}
_YAML_CONSTANTS = {"y", "n", "yes", "no", "on", "off", "true", "false", "null", "none"}
_MAX_SIMPLE_KEY = 250  # YAML allows 1,024 characters, which some parsers count in bytes


def settings(request: Request) -> dict[str, int | str]:
    """A rule's first attempt, in whole minutes and decimal MB, before the room and the floors."""
    resources: dict[str, int | str] = {
        name: round_up(amount, unit.size)
        for resource, (name, unit) in RESOURCES.items()
        if (amount := getattr(request, resource.name)) is not None
    }
    return resources if request.queue is None else resources | {"slurm_partition": request.queue}


def document(requests: Sequence[Request]) -> str:
    """An entry for each rule; jobs without a name set the default of all rules."""
    defaults: list[str] = []
    rules: list[str] = []
    for rule, jobs in by_name(requests):
        comments = [f"# {comment(job)}" for job in jobs]
        resources = [f"  {line}" for line in _resources(rule)]
        if rule.name is not None and not rule.name.isidentifier():
            raise InputError(f"{quoted(rule.name)} cannot be the name of a Snakemake rule")
        if not resources:
            defaults += comments
        elif rule.name is None:
            defaults += [*comments, "default-resources:", *resources]
        else:
            rules += [f"  {line}" for line in (*comments, *_key(rule.name), *resources)]
    rules = ["set-resources:", *rules] if rules else []
    return "\n".join([f"retries: {retries(requests)}", *defaults, *rules])


def _key(name: str) -> list[str]:
    if len(name) > _MAX_SIMPLE_KEY:
        return [f"? {name}", ":"]
    return [f'"{name}":' if name.lower() in _YAML_CONSTANTS else f"{name}:"]


def _resources(rule: Request) -> Iterator[str]:
    for resource, formula, bounds in formulas(rule):
        name, unit = RESOURCES[resource]
        code = formula.expression(
            bounds,
            unit,
            lambda _: ("input.size_mb", MIB),  # Unlike mem_mb, it is binary.
            lambda function, arguments: f"{function}({', '.join(arguments)})",
        )
        whole = not formula.terms and bounds.factor.is_integer()
        yield f'{name}: "{code}"' if whole else f'{name}: "int({code} + 0.999)"'
        if bounds.preset:  # which benchmarks then record, so that a later fit still knows it
            yield f"asked_{name}: {round_up(bounds.preset, unit.size)}"
    if rule.queue is not None:
        # Snakemake evaluates text as Python, so a queue is a Python literal inside a YAML one.
        if not re.fullmatch(r"[\w.,-]+", rule.queue):
            raise InputError(
                f"{quoted(rule.queue)} cannot be a queue for Snakemake: use letters, digits and "
                ". , _ - only"
            )
        yield f"slurm_partition: \"'{rule.queue}'\""
