"""The finished jobs that have been counted, remembered far longer than their records."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from kernreg.common.model_file import State

MAX_KEYS = 500_000


@dataclass(frozen=True)
class SeenJobs:
    """Sorted keys with their end times. Every job that ended by `horizon` counts as seen."""

    keys: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    ends: np.ndarray = field(default_factory=lambda: np.empty(0))
    horizon: float = -np.inf

    def has(self, keys: np.ndarray, ends: np.ndarray) -> np.ndarray:
        if len(self.keys) == 0:
            return np.asarray(ends <= self.horizon)
        places = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return np.asarray((self.keys[places] == keys) | (ends <= self.horizon))

    def including(self, keys: np.ndarray, ends: np.ndarray, timed: bool) -> Self:
        order = np.argsort(keys)
        places = np.searchsorted(self.keys, keys[order])
        keys = np.insert(self.keys, places, keys[order])
        ends = np.insert(self.ends, places, ends[order])
        if len(keys) <= MAX_KEYS:
            return type(self)(keys, ends, self.horizon)
        newest_dropped = float(np.quantile(ends, 1 - 0.9 * MAX_KEYS / len(keys), method="lower"))
        kept = ends > newest_dropped
        return type(self)(keys[kept], ends[kept], newest_dropped if timed else self.horizon)

    def to_state(self) -> State:
        return {"keys": self.keys, "ends": self.ends, "horizon": self.horizon}

    @classmethod
    def from_state(cls, state: State) -> Self:
        keys, ends = state["keys"], state["ends"]
        if keys.dtype != np.uint64 or keys.ndim != 1 or ends.shape != keys.shape:
            raise ValueError("the list of jobs seen has the wrong type or length")
        return cls(keys, ends.astype(np.float64), float(state["horizon"]))
