"""Checks of arguments. Each returns the value in its plain type, or raises `InputError`."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

from kernreg.common.errors import InputError

if TYPE_CHECKING:
    import numpy as np


def is_number(value: object) -> bool:
    """Whether this is a real number, and not True or False."""
    return isinstance(value, Real) and not isinstance(value, bool)


def check_whole(value: Any, name: str, minimum: int = 1) -> int:
    """A whole number of at least `minimum`."""
    if not (is_number(value) and isinstance(value, Integral) and int(value) >= minimum):
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
    return int(value)


def check_seed(seed: Any) -> int | None:
    """A whole number of at least 0, or None."""
    return None if seed is None else check_whole(seed, "the seed", 0)


def check_choice(value: Any, name: str, choices: Collection[str]) -> str:
    """One of the `choices`."""
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return str(value)


def check_share(value: Any, name: str) -> float:
    """A number from 0 to 1."""
    if not (is_number(value) and 0 <= value <= 1):
        raise InputError(f"{name} must be a number from 0 to 1, not {value!r}")
    return float(value)


def check_risk(risk: Any, name: str = "risk") -> float:
    """A share above 0 and at most 0.5."""
    if not (is_number(risk) and 0 < risk <= 0.5):
        raise InputError(
            f"{name} is the share of jobs that may exceed their request: above 0 and at most 0.5 "
            f"(5% is 0.05), not {risk!r}"
        )
    return float(risk)


def check_probabilities(q: Any, name: str = "q", *, closed: bool = False) -> "np.ndarray":
    """One probability or a sequence, as floats of that shape; 0 and 1 only if `closed`."""
    import numpy as np

    levels = np.asarray(q)
    if levels.dtype.kind in "iuf" and levels.ndim <= 1:
        inside = (levels >= 0) & (levels <= 1) if closed else (levels > 0) & (levels < 1)
        if inside.all():
            return levels.astype(float)
    span = "from 0 to 1" if closed else "between 0 and 1, both excluded"
    raise InputError(f"{name} must be {span}, not {q!r}")
