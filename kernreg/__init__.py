"""Predict the run time and memory of computing jobs from their history."""

from pathlib import Path
from typing import Any

from kernreg.common.optional import needed
from kernreg.estimators.registry import REGRESSORS

__version__ = "0.1.0"

# Imported on first use: Numba, pandas and scikit-learn take seconds to load.
_STUB = map(str.split, Path(__file__).with_suffix(".pyi").read_text().splitlines())
_HOMES = {words[3]: words[1] for words in _STUB if words[:1] == ["from"] and words[1] != "."}
_HOMES |= {name: module for module, name in REGRESSORS.values()}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("report", "distributed"):
        return needed(f"kernreg.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'kernreg' has no attribute {name!r}")
    value = globals()[name] = getattr(needed(_HOMES[name]), name)
    return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
