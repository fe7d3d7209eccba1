"""A site's rules for turning a prediction into the number that its scheduler gets."""

import difflib
import math
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple, Self

from kernreg.common.errors import InputError
from kernreg.common.files import PathLike
from kernreg.common.model_file import State
from kernreg.common.text import category_text, counted, in_words, listed
from kernreg.common.units import MINUTE, READABLE
from kernreg.common.validation import check_whole, is_number
from kernreg.jobs.resources import LIMITED, RESOURCES, RUNTIME, Resource
from kernreg.jobs.values import read_amount

ANY_QUEUE = "*"


class QueueLimits(NamedTuple):
    """The most that a queue grants, in seconds and bytes; `max_memory` is that of one node."""

    max_time: float = math.inf
    max_memory: float = math.inf
    max_memory_per_cpu: float = math.inf

    def of(self, resource: Resource) -> tuple[float, float]:
        """The limit, which for some resources is that of a node, and the limit for each CPU."""
        name = f"max_{resource.word}"
        return getattr(self, name, math.inf), getattr(self, f"{name}_per_cpu", math.inf)


@dataclass(frozen=True)
class Policy:
    """What a site lets kernreg change. Durations and sizes are numbers or text, such as "10m".

    Args:
        lower_only: Never ask for more time or memory than the job itself did. A list of
            targets says so of those alone.
        min_time, min_memory: Never ask for less, unless the job itself did and `lower_only`.
        time_headroom, memory_headroom: Factors of at least 1 on the calibrated requests.
        min_history: A job keeps its own request until this many of its user and name have ended.
        min_saving: A job keeps its own request unless ours is lower by this share of it.
        min_memory_runs: If not 0, memory is lowered only on so many steady runs of the user's own
            script, and stays well above their peaks.
        queues: For each queue's name, its `max_time`, `max_memory` and `max_memory_per_cpu`.
            "*" stands for all others, and for jobs that name no queue.
        exempt_users, exempt_accounts: Their jobs keep their own requests. An account is a `group`.
        min_cpu_work, max_cpu_work: DIRAC's bounds on CPUTime; None is its default.
        requeue: Whether a job that dies of a memory request of ours is run again with its own.
        retry_factor: What ran out grows by this factor with each `attempt`.
        retries: How many further attempts a Snakemake profile or Nextflow configuration allows.
        raise_factor, raise_at_least: How a lowered time limit grows whenever it is about to kill.
    """

    lower_only: bool | Collection[str] = True
    min_time: Any = 0.0
    min_memory: Any = 0.0
    time_headroom: float = 1.0
    memory_headroom: float = 1.0
    min_history: int = 0
    min_saving: float = 0.0
    min_memory_runs: int = 0
    queues: Mapping[str, Any] = field(default_factory=dict, hash=False)
    exempt_users: Collection[str] = ()
    exempt_accounts: Collection[str] = ()
    min_cpu_work: float | None = None
    max_cpu_work: float | None = None
    requeue: bool = True
    retry_factor: float = 2.0
    retries: int = 3
    raise_factor: float = 4.0
    raise_at_least: Any = 600.0

    def __post_init__(self) -> None:
        for name, check in _CHECKS.items():
            object.__setattr__(self, name, check(getattr(self, name), name))
        if (self.min_cpu_work or 0) > (self.max_cpu_work or math.inf):
            raise InputError("min_cpu_work is above max_cpu_work")

    @classmethod
    def read(cls, path: PathLike) -> Self:
        """The policy in a TOML file whose keys are this class's arguments."""
        import tomllib  # which a stored policy need not wait for

        try:
            settings = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
            _refuse_other_units(settings)
            return cls.from_state(settings)
        except (InputError, tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
            raise InputError(f"{path}: {error}") from None

    def lowers_only(self, resource: Resource) -> bool:
        """Whether no request for this resource exceeds the job's own."""
        chosen = self.lower_only
        return chosen if isinstance(chosen, bool) else resource.name in chosen

    def floor(self, resource: Resource) -> float:
        return getattr(self, f"min_{resource.word}", 0.0)

    def headroom(self, resource: Resource) -> float:
        """A rate takes that of time, into which it is turned."""
        return getattr(self, f"{resource.word or RUNTIME.word}_headroom", 1.0)

    def limits_of(self, queue: str | None) -> QueueLimits:
        """A queue's limits. Of a list such as "short,long", a job runs in any that it fits."""
        if queue in self.queues or not queue or "," not in queue:
            return self.queues.get(queue or ANY_QUEUE) or self.queues.get(ANY_QUEUE, _NO_LIMITS)
        return QueueLimits(*map(max, zip(*map(self.limits_of, queue.split(",")), strict=True)))

    def describe(self) -> str:
        """The rules in words, such as `lower only; at least 10m 00s`."""
        floors = [READABLE[r.unit](self.floor(r)) for r in LIMITED if self.floor(r)]
        margins = [
            f"{self.headroom(r) - 1:.0%} on {r.word}" for r in LIMITED if self.headroom(r) > 1
        ]
        capped = [resource.word for resource in LIMITED if self.lowers_only(resource)]
        exempt = {"user": self.exempt_users, "account": self.exempt_accounts}
        spared = [counted(len(names), noun) for noun, names in exempt.items() if names]
        rules = [
            "lower only" if self.lower_only is True else "lower or raise",
            self.lower_only is not True and capped and f"never more {in_words(capped)} than asked",
            floors and f"at least {in_words(floors)}",
            margins and f"headroom of {in_words(margins)}",
            self.min_history and f"no change before {counted(self.min_history, 'result')}",
            self.min_saving and f"no change that saves under {self.min_saving:.0%}",
            self.queues and f"within the limits of {counted(len(self.queues), 'queue')}",
            spared and f"{in_words(spared)} left alone",
        ]
        return "; ".join(str(rule) for rule in rules if rule)

    def to_state(self) -> State:
        """Plain values, under the keys of a policy file."""
        names = {name: sorted(getattr(self, name)) for name in ("exempt_users", "exempt_accounts")}
        queues = {
            queue: {key: n for key, n in limits._asdict().items() if n < math.inf}
            for queue, limits in self.queues.items()
        }
        return asdict(self) | names | {"queues": queues}

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> Self:
        _check_keys(state, _CHECKS, "a policy")
        return cls(**state)


def as_policy(policy: Any) -> Policy | None:
    """A Policy from one, from the path of its file, or None."""
    if policy is None or isinstance(policy, Policy):
        return policy
    if isinstance(policy, str | Path):
        return Policy.read(policy)
    raise InputError(f"policy must be a Policy or the path of its file, not {policy!r}")


def in_force(policy: Policy | None, cap: bool = False) -> Policy:
    """The policy that these two arguments of a predictor come to."""
    policy = policy or DEFAULT_POLICY
    capped = [r.name for r in RESOURCES.values() if policy.lowers_only(r) or r is RUNTIME]
    return replace(policy, lower_only=capped) if cap and not policy.lowers_only(RUNTIME) else policy


def _refuse_other_units(settings: Mapping[str, Any]) -> None:
    """Schedulers' own files count in minutes and megabytes, and ours in seconds and bytes."""
    for key, value in settings.items():
        if isinstance(value, Mapping):
            _refuse_other_units(value)
        elif is_number(value) or (isinstance(value, str) and value.isdecimal()):
            n, is_size = float(value), re.fullmatch(r"(min|max)_memory(_per_cpu)?|memory_room", key)
            if is_size and 0 < n < 1e7:
                raise InputError(f'{key} = {value} would be bytes; write "{value}M" for megabytes')
            # 1440 is a day in minutes, and an odd number of minutes in seconds.
            if key == "max_time" and (0 < n < 600 or (n % 60 == 0 and n % 300 != 0)):
                raise InputError(f'{key} = {value} is unclear; write "{value}m" or "{value}s"')


def _check_keys(given: Any, known: Collection[str], what: str) -> None:
    if not isinstance(given, Mapping):
        raise InputError(f"{what} must be a table of {', '.join(known)}, not {given!r}")
    for key in given:
        if key not in known:
            close = difflib.get_close_matches(str(key), known, 1)
            hint = f"is it {close[0]}?" if close else f"it has {', '.join(known)}"
            raise InputError(f"{what} has no setting {key!r}; {hint}")


def _flag(value: Any, name: str) -> bool:
    if value not in (True, False):
        raise InputError(f"{name} must be true or false, not {value!r}")
    return bool(value)


def _flag_or_targets(value: Any, name: str) -> bool | tuple[str, ...]:
    if not isinstance(value, list | tuple):
        return _flag(value, name)
    if not all(target in [*RESOURCES] for target in value):
        raise InputError(f"{name} may list {', '.join(RESOURCES)}, not {value!r}")
    return tuple(target for target in RESOURCES if target in value) or False


def _amount(value: Any, name: str) -> float:
    like = "requested_memory" if "memory" in name.rpartition(".")[2] else "requested_time"
    try:
        amount = 0.0 if value is None else read_amount(like, value)
    except InputError as error:
        raise InputError(str(error).replace(like, name, 1)) from None
    if isinstance(value, bool) or not 0 <= amount < math.inf:
        raise InputError(f"{name} must be an amount of at least 0, not {value!r}")
    return amount


def _step(value: Any, name: str) -> float:
    if (seconds := _amount(value, name)) < MINUTE:
        raise InputError(f"{name} must be a minute or more, not {value!r}")
    return seconds


def _number(low: float, high: float, kind: str) -> Callable[[Any, str], float]:
    def check(value: Any, name: str) -> float:
        if not (is_number(value) and low <= value < high):
            raise InputError(f"{name} is {kind}, not {value!r}")
        return float(value)

    return check


def _names(value: Any, name: str) -> frozenset[str]:
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, Collection) or not all(isinstance(n, str | int) for n in names):
        raise InputError(f"{name} must be a list of names, not {value!r}")
    return frozenset(map(category_text, names))


def _work(value: Any, name: str) -> float | None:
    return (
        None if value is None else _number(math.ulp(0), math.inf, "a number above 0")(value, name)
    )


def _queues(value: Any, name: str) -> dict[str, QueueLimits]:
    if not isinstance(value, Mapping):
        raise InputError(f"{name} must give each queue's limits by its name, not {value!r}")
    queues = {}
    for queue, limits in value.items():
        if not isinstance(limits, QueueLimits):
            _check_keys(limits, QueueLimits._fields, f"queue {queue!r}")
            limits = QueueLimits(**{k: _amount(n, f"{queue}.{k}") for k, n in limits.items()})
        if zero := [key for key, limit in limits._asdict().items() if limit == 0]:
            raise InputError(f"queue {queue!r}: {listed(zero)} is 0; leave it out for no limit")
        queues[category_text(queue)] = limits
    return queues


_NO_LIMITS = QueueLimits()
_factor = _number(1, math.inf, "a factor of at least 1 (20% more is 1.2)")
_CHECKS: dict[str, Callable[[Any, str], Any]] = {
    "lower_only": _flag_or_targets,
    "min_time": _amount,
    "min_memory": _amount,
    "time_headroom": _factor,
    "memory_headroom": _factor,
    "min_history": lambda value, name: check_whole(value, name, 0),
    "min_saving": _number(0, 1, "a share below 1 (10% is 0.1)"),
    "min_memory_runs": lambda value, name: check_whole(value, name, 0),
    "queues": _queues,
    "exempt_users": _names,
    "exempt_accounts": _names,
    "min_cpu_work": _work,
    "max_cpu_work": _work,
    "requeue": _flag,
    "retry_factor": _factor,
    "retries": lambda value, name: check_whole(value, name, 0),
    "raise_factor": _factor,
    "raise_at_least": _step,
}
DEFAULT_POLICY = Policy(lower_only=False)
