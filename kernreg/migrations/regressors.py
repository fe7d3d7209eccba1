"""The states of regressors, also of those inside a grouped or a job model."""

from typing import Any

from kernreg.common.model_file import State


def from_2(state: State) -> State:
    """Three keys were optional, rows had no weights, and a kernel had no spread of its errors."""
    for part in _mappings(state):
        if isinstance(encoding := part.get("encoding"), dict) and "categories" in encoding:
            encoding.setdefault("dates", [])
        if isinstance(smoother := part.get("smoother"), dict) and "transforms" in smoother:
            part["skipped"] = []
            smoother.setdefault("summarise", False)
            smoother |= {"counts": None, "spread": None, "calibrated": False}
            if trend := smoother["transforms"]["trend"]:
                trend.setdefault("columns", None)
        if isinstance(fit := part.get("fit"), dict) and "moments" in fit:
            fit["span"] = fit["rows"]
    return state


def _mappings(value: Any) -> list[State]:
    if not isinstance(value, dict):
        return []
    return [value, *(inner for item in value.values() for inner in _mappings(item))]
