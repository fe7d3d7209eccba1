"""The libraries that answering for one job does without. Each is imported on first use."""

import math
import re
import sys
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

_DISTRIBUTIONS = {"sklearn": "scikit-learn", "python_calamine": "python-calamine"}


def needed(module: str) -> Any:
    """The module. If a library is missing for it, the error says what to install."""
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        library = (error.name or "").partition(".")[0]
        if library in ("", "kernreg"):
            raise
        package = _DISTRIBUTIONS.get(library, library)
        problem = f"kernreg needs {package} for this: pip install {package}"
        raise ModuleNotFoundError(problem, name=library) from None


def check_releases() -> None:
    """Raise ImportError if a library in use is older than kernreg's own metadata allows."""
    from importlib import metadata

    def numbers(version: str) -> list[int]:
        return [int(part) for part in re.findall(r"\d+", version)]

    modules = {package: module for module, package in _DISTRIBUTIONS.items()}
    for ours in metadata.distributions(name="kernreg-jobs"):
        for package, floor in re.findall(r"(?m)^([\w-]+)>=(\S+)$", "\n".join(ours.requires or ())):
            found = getattr(sys.modules.get(modules.get(package, package)), "__version__", floor)
            if numbers(found) < numbers(floor)[: len(numbers(found))]:  # DEAP 1.4.3 says "1.4"
                problem = f"kernreg needs {package} {floor} or later, and found {found}"
                raise ImportError(f"{problem}: pip install '{package}>={floor}'")


def from_pandas(value: Any, *kinds: str) -> bool:
    """Whether the value is of one of these classes of pandas, which this does not import."""
    library = sys.modules.get("pandas")
    return library is not None and any(isinstance(value, getattr(library, kind)) for kind in kinds)


class _OnFirstUse:
    def __init__(self, module: str) -> None:
        self._module = module

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # tools look for these in every global
            raise AttributeError(name)
        return vars(self).setdefault(name, getattr(needed(self._module), name))


if TYPE_CHECKING:
    import numba as numba
    import pandas as pd
    import pyarrow as pa
else:
    numba, pd, pa = map(_OnFirstUse, ("numba", "pandas", "pyarrow"))


@cache
def text_dtype() -> Any:
    """Text in Arrow's memory, with NaN for missing. To pandas 2, "str" would mean "nan" for it."""
    try:
        return pd.StringDtype("pyarrow", na_value=math.nan)
    except TypeError:  # its first name
        return pd.StringDtype("pyarrow_numpy")


__all__ = ["check_releases", "from_pandas", "needed", "numba", "pa", "pd", "text_dtype"]
