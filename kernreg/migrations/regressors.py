"""The states of regressors, also of those inside a grouped or a job model."""

from typing import Any

from kernreg.common.model_file import State


def from_2(state: State) -> State:
    """Three keys were optional."""
    for part in _mappings(state):
        if isinstance(encoding := part.get("encoding"), dict) and "categories" in encoding:
            encoding.setdefault("dates", [])
        if isinstance(smoother := part.get("smoother"), dict) and "transforms" in smoother:
            smoother.setdefault("summarise", False)
            if trend := smoother["transforms"]["trend"]:
                trend.setdefault("columns", None)
    return state


def _mappings(value: Any) -> list[State]:
    if not isinstance(value, dict):
        return []
    return [value, *(inner for item in value.values() for inner in _mappings(item))]
