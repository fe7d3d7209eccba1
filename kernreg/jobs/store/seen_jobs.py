"""The finished jobs that have been counted, remembered far longer than their records."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from kernreg.common.model_file import State
from kernreg.common.optional import pd

MAX_KEYS = 500_000


@dataclass(frozen=True)
class SeenJobs:
    """Sorted keys with their end times. Jobs that ended by `horizon` have been forgotten."""

    keys: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    ends: np.ndarray = field(default_factory=lambda: np.empty(0))
    horizon: float = -np.inf

    def has(self, keys: np.ndarray) -> np.ndarray:
        if len(self.keys) == 0:
            return np.zeros(len(keys), bool)
        if len(keys) > len(self.keys) // 8:  # hashing beats that many binary searches
            return np.asarray(pd.Index(self.keys).unique().get_indexer(keys) >= 0)
        places = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return np.asarray(self.keys[places] == keys)

    def including(self, keys: np.ndarray, ends: np.ndarray, timed: bool) -> Self:
        old, horizon = self, self.horizon
        if (count := len(self.keys) + len(keys)) > MAX_KEYS:
            share = 1 - 0.9 * MAX_KEYS / count
            newest_dropped = float(np.quantile(np.append(self.ends, ends), share, method="lower"))
            kept = self.ends > newest_dropped
            old = type(self)(self.keys[kept], self.ends[kept])
            keys, ends = (a[ends > newest_dropped] for a in (keys, ends))
            horizon = max(horizon, newest_dropped) if timed else horizon
        order = np.argsort(keys)
        places = np.searchsorted(old.keys, keys[order])
        keys, ends = (
            np.insert(old.keys, places, keys[order]),
            np.insert(old.ends, places, ends[order]),
        )
        return type(self)(keys, ends, horizon)

    def to_state(self) -> State:
        return {"keys": self.keys, "ends": self.ends, "horizon": self.horizon}

    @classmethod
    def from_state(cls, state: State) -> Self:
        keys, ends = state["keys"], state["ends"]
        if keys.dtype != np.uint64 or keys.ndim != 1 or ends.shape != keys.shape:
            raise ValueError("the list of jobs seen has the wrong type or length")
        return cls(keys, ends.astype(np.float64), float(state["horizon"]))
