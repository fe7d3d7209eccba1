"""How the settings of a `history` model are spelt in a model file."""

from collections.abc import Sequence

import numpy as np

from kernreg.common.model_file import State
from kernreg.compute.history.layout import Rules, Settings, Tail, Weights
from kernreg.jobs.methods.protocol import stored_vector

# In the order of the fields of `Weights`, `Tail` and `Rules`.
_WEIGHTS = (
    *("user", "group", "name", "queue", "other_limit", "limit", "limit_differs", "cpus"),
    *("cpus_differ", "either_differs", "over_limit", "pause", "user_lag", "shape_lag"),
    *("same_shape_lag", "hour", "age", "position", "failed_position", "running_position"),
    *("same_user", "thinned", "similar", "failed", "running", "killed", "crowding"),
    *("name_crowding", "user_crowding", "stranger_crowding", "name_age", "length_bonus"),
    *("near_limit_bonus", "failed_length", "running_length", "stranger_length", "follow_limit"),
    "follow_cpus",
)
_TAIL = (
    *("base", "weight", "support", "headroom", "same_shape", "own", "new_name", "cpus", "steady"),
    *("scale", "scale_spread"),
)
_RULES = (
    *(
        "cap",
        "risk",
        "work_risk",
        "reach",
        "own_scale",
        "max_scale",
        "max_risk",
        "min_level",
        "work_aim",
    ),
    *("work_step", "work_debt", "max_credit", "user_debt", "user_burst"),
)
_PARTS = {"estimate": _WEIGHTS, "request": _WEIGHTS, "near": _TAIL, "far": _TAIL, "rules": _RULES}


def settings_to_state(settings: Settings) -> State:
    """Every number by its name."""
    parts = zip(_PARTS.items(), settings, strict=True)
    return {name: dict(zip(keys, part, strict=True)) for (name, keys), part in parts}


def settings_from_state(state: State) -> Settings:
    """The inverse of `settings_to_state`."""
    estimate, request, near, far, rules = (
        stored_numbers(state[name], keys).values() for name, keys in _PARTS.items()
    )
    return Settings(Weights(*estimate), Weights(*request), Tail(*near), Tail(*far), Rules(*rules))


def stored_numbers(state: State, keys: Sequence[str]) -> dict[str, float]:
    """These entries, which must be numbers of a size that no forecast overflows with."""
    numbers = stored_vector(np.array([state[key] for key in keys]), len(keys)).tolist()
    found = dict(zip(keys, numbers, strict=True))
    for key, number in found.items():
        if abs(number) > (1 if key.startswith("follow") else 1000):
            raise ValueError(f"the setting {key} is out of range")
    return found
