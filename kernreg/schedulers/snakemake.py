"""Resources for a Snakefile's rules, from a model file.

    from kernreg.schedulers.snakemake import mem_mb, runtime

    rule align:
        resources:
            mem_mb=mem_mb("workflow.kr", default=8000),
            runtime=runtime("workflow.kr", default="2h"),

Importing this loads nothing heavy, and whatever fails later, the rule gets its default.
"""

import inspect
import math
import os
import re
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from kernreg.common.units import MINUTE, parse_duration, parse_size

# For each resource: the target, the job's column for its own request, and the unit.
_RESOURCES = {
    "mem_mb": ("memory", "requested_memory", 10**6),
    "runtime": ("runtime", "requested_time", MINUTE),
}
_RETRY_FACTOR = 2  # of a default, when there is no policy to ask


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
    target, own, unit = _RESOURCES[resource]
    if not callable(default):
        default = _amount(resource, default)  # A mistake here shows when the Snakefile is read.

    def evaluate(wildcards: Any, input: Any = (), attempt: int = 1, **context: Any) -> Any:
        context |= {"input": input, "attempt": attempt}
        if (granted := _granted(resource)) is not None:
            return granted
        preset = _called(default, wildcards, context)
        fallback = preset if callable(default) else preset * _RETRY_FACTOR ** (attempt - 1)
        if _is_spawned() or not all(map(os.path.exists, input)):
            return fallback  # Snakemake asks again once the inputs exist.
        try:
            job = {
                "name": name or context["rulename"],
                "file_size": sum(map(os.path.getsize, input)),
                "cpus": context.get("threads"),
                "attempt": attempt,
                own: _amount(resource, preset) * unit,
                **{key: _called(value, wildcards, context) for key, value in features.items()},
            }
            predictor = _watcher(os.fspath(model)).current()
            answer = predictor.explain(job)["targets"].get(target, {"basis": "none"})
            if answer["basis"] == "own" and answer["request"] > 0:
                return math.ceil(answer["request"] / unit)
            _say(f"{job['name']} has too little history, so it keeps its default {resource}")
        except Exception as error:
            _say(f"rules keep their defaults: {error}")
        return fallback

    return evaluate


def _amount(resource: str, value: Any) -> int:
    if not isinstance(value, str) or value.strip().isdigit():
        return math.ceil(float(value))
    parse = parse_size if resource == "mem_mb" else parse_duration
    return math.ceil(parse(value) / _RESOURCES[resource][2])


def _called(value: Any, wildcards: Any, context: dict[str, Any]) -> Any:
    """As Snakemake does, give a callable only the arguments that it names."""
    if not callable(value):
        return value
    names = inspect.signature(value).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in names.values())
    return value(wildcards, **{k: v for k, v in context.items() if takes_all or k in names})


def _is_spawned() -> bool:
    """A cluster job reads the Snakefile again, inside a limit that leaves no room for a model."""
    return "--target-jobs" in sys.argv


def _granted(resource: str) -> int | None:
    """What the main process gave such a job, which it passes on in `--resources`."""
    found = (re.fullmatch(rf"{resource}=(\d+)", word) for word in _values_of("--resources"))
    return next((int(match[1]) for match in found if match and _is_spawned()), None)


def _values_of(option: str) -> list[str]:
    words = sys.argv[sys.argv.index(option) + 1 :] if option in sys.argv else []
    return words[: next((at for at, word in enumerate(words) if word.startswith("--")), None)]


@cache
def _watcher(path: str) -> Any:
    from kernreg.loading import ModelWatcher

    return ModelWatcher(path)


@cache
def _say(message: str) -> None:
    print(f"kernreg: {message}", file=sys.stderr)
