"""Resources for a Snakefile's rules, from a model file.

    from kernreg.schedulers.snakemake import mem_mb, runtime

    rule align:
        resources:
            mem_mb=mem_mb("workflow.kr", default=8000),
            runtime=runtime("workflow.kr", default="2h"),

Importing this loads nothing heavy, and whatever fails with the model, the rule gets its default.
"""

import hashlib
import inspect
import math
import os
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

from kernreg.common.errors import InputError
from kernreg.common.units import MINUTE, parse_duration, parse_size
from kernreg.jobs.resources import MEMORY, RUNTIME

_RESOURCES = {"mem_mb": (MEMORY, 10**6, parse_size), "runtime": (RUNTIME, MINUTE, parse_duration)}
_RETRY_FACTOR = 2  # of a default, when there is no policy to ask
# A cluster job reads the Snakefile again, and learns from here what it was submitted with.
_GRANTS = Path(".snakemake", "kernreg")


def mem_mb(model: Any, default: Any, *, name: str | None = None, **features: Any) -> Callable:
    """A callable for a rule's `mem_mb`, which follows input size and attempt.

    Args:
        model: The path of a model that `kernreg fit` made. It need not exist yet.
        default: The rule's preset: megabytes, text such as "8G", or the rule's own callable.
            It serves until three jobs have ended, and a retry gets at least as much.
        name: The rule's name in the model, if it is not the present one.
        features: Further columns of the job: values, or callables as for any resource.
    """
    return _resource("mem_mb", model, default, name, features)


def runtime(model: Any, default: Any, *, name: str | None = None, **features: Any) -> Callable:
    """The same for `runtime`, whose default is minutes, text such as "2h", or a callable."""
    return _resource("runtime", model, default, name, features)


def _resource(
    resource: str, model: Any, default: Any, name: str | None, features: dict[str, Any]
) -> Callable:
    if not callable(default):
        default = _amount(resource, default)  # A mistake here shows when the Snakefile is read.

    def evaluate(wildcards: Any, input: Any = (), attempt: int = 1, **context: Any) -> Any:
        context |= {"input": input, "attempt": attempt}
        preset = _called(default, wildcards, context)
        fallback = preset if callable(default) else preset * _RETRY_FACTOR ** (attempt - 1)
        key = repr([context.get("rulename"), sorted(dict(wildcards).items()), resource, attempt])
        grant = _GRANTS / hashlib.sha256(key.encode()).hexdigest()[:32]
        if "--target-jobs" in sys.argv:  # A cluster job's limit leaves no room for a model.
            if not _GRANTS.is_dir():
                raise InputError(
                    f"kernreg: this job cannot tell its {resource}, since it does not share the "
                    "workflow's folder; use a profile from `kernreg request` in place of callables"
                )
            return int(grant.read_text()) if grant.exists() else fallback
        try:
            _GRANTS.mkdir(parents=True, exist_ok=True)
            grant.unlink(missing_ok=True)
            if not all(map(os.path.exists, input)):
                return fallback  # Snakemake asks again once the inputs exist.
            job = {
                "name": name or context["rulename"],
                "file_size": sum(map(os.path.getsize, input)),
                "cpus": context.get("threads"),
                **{key: _called(value, wildcards, context) for key, value in features.items()},
            }
            predictor = _watcher(os.fspath(model)).current()
            if amount := _request(predictor, job, resource, _amount(resource, preset), attempt):
                grant.write_text(str(amount))
                return amount
            _say(f"{job['name']} has too little history, so it keeps its default {resource}")
        except Exception as error:
            _say(f"rules keep their defaults: {error}")
        return fallback

    return evaluate


def _request(predictor: Any, job: dict[str, Any], name: str, preset: int, attempt: int) -> int:
    """In Snakemake's units, as a profile would have it; 0 without enough history."""
    from kernreg.formats.requests.snakemake import RESOURCES

    resource = _RESOURCES[name][0]
    unit = RESOURCES[resource][1]
    job = job | {resource.limit: preset * unit.size}
    answer = predictor.explain(job)["targets"].get(resource.name, {"basis": "none"})
    if answer["basis"] != "own":
        return 0
    bounds = predictor.bounds(job, resource.name)._replace(retries=attempt - 1)
    first = unit.first(answer["request"], bounds)
    return math.ceil(max([first, *bounds.ladder(first)]) / unit.size)


def _amount(resource: str, value: Any) -> int:
    if not isinstance(value, str) or value.strip().isdigit():
        return math.ceil(float(value))
    _, unit, parse = _RESOURCES[resource]
    return math.ceil(parse(value) / unit)


def _called(value: Any, wildcards: Any, context: dict[str, Any]) -> Any:
    """As Snakemake does, give a callable only the arguments that it names."""
    if not callable(value):
        return value
    names = inspect.signature(value).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in names.values())
    return value(wildcards, **{k: v for k, v in context.items() if takes_all or k in names})


@cache
def _watcher(path: str) -> Any:
    from kernreg.loading import ModelWatcher

    return ModelWatcher(path)


@cache
def _say(message: str) -> None:
    print(f"kernreg: {message}", file=sys.stderr)
