"""What a version 1 file holds of one target, checked."""

import zlib
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from kernreg.common.model_file import State
from kernreg.compute.streaming.cusum import WATCH_SIZE
from kernreg.estimators.streaming.running_fit import stored_array

if TYPE_CHECKING:
    from kernreg.estimators.kernel.regressor import KernelRegressor

# The columns of each level, from the tightest, with the results that a group needed to be used. A
# job skips a level whose last column it lacks.
LADDERS: dict[str, dict[tuple[str, ...], int]] = {
    "production": {
        ("job_type", "version", "production"): 20,
        ("job_type", "version"): 5,
        ("job_type",): 1,
        (): 1,
    },
    "batch": dict.fromkeys(
        [("user", "name", "queue"), ("user", "name"), ("user",), ("name",), ("queue",), ()], 1
    ),
}
ROWS, _, LATEST, BORROWED, ERROR_WEIGHT, LARGEST = range(6)  # the columns of `tallies`
BINS = 256


def error_at(place: Any) -> Any:
    """The log of actual / estimate at a place among the bins."""
    return 0.01 * np.sinh((place - BINS / 2) * 0.0625)


def label_code(text: str | None) -> int:
    """A label as a kernel's window holds it."""
    return zlib.crc32(ascii(text).encode())


class Window(NamedTuple):
    """The kernel regression of one job type, or of a batch log."""

    table: np.ndarray  # the features, a code for each column of the ladder, target and position
    regressor: "KernelRegressor | None"
    used: list[int]
    ratios: np.ndarray  # actual over estimate


class Stored:
    """Each array has a row for each of the `keys`: a level, then the values of its columns."""

    def __init__(self, state: State) -> None:
        self.ladder = str(state["ladder"])
        self.levels = LADDERS[self.ladder]
        self.columns = next(iter(self.levels))
        self.features = tuple(map(str, state["features"]))
        self.run_conditions = tuple(map(str, state["run_conditions"]))
        groups, p = state["groups"], len(self.features)
        self.keys = [tuple(key) for key in groups["keys"]]
        sizes = {level: len(names) + 1 for level, names in enumerate(self.levels)}
        texts = all(isinstance(value, str | None) for key in self.keys for value in key[1:])
        if not texts or any(sizes.get(key[0]) != len(key) for key in self.keys):
            raise ValueError("a group of like jobs has no valid level")
        n = len(self.keys)
        self.moments = stored_array(groups, "moments", (n, 4, p + 1, p + 1))
        self.models = stored_array(groups, "models", (n, 3, p))
        self.watches = stored_array(groups, "watches", (n, WATCH_SIZE))
        self.errors = stored_array(groups, "errors", (n, BINS), np.float32)
        self.tallies = stored_array(groups, "tallies", (n, 6))
        windows = state["kernel"]["windows"] if state["kernel"] else []
        self.windows = {window["name"]: self._window(window) for window in windows}

    def _window(self, state: State) -> Window:
        from kernreg.estimators.kernel.regressor import KernelRegressor

        width, used = len(self.features) + len(self.columns), list(map(int, state["used"]))
        table = stored_array(state, "table", (len(state["table"]), width + 2))
        regressor = state["model"] and KernelRegressor.from_state(state["model"])
        if not set(used) <= set(range(width)) or (regressor is not None and len(table) == 0):
            raise ValueError("a kernel model lacks rows or columns that it uses")
        ratios = stored_array(state, "ratios", (len(state["ratios"]),))
        return Window(table, regressor, used, ratios)
