"""The finished jobs that have been counted, remembered far longer than their records."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from kernreg.common.model_file import State
from kernreg.common.optional import pd
from kernreg.jobs.store.keys import Hashes, with_number

MAX_KEYS = 500_000


@dataclass(frozen=True)
class SeenJobs:
    """Sorted keys, with 32 bits of each job's id (or 0) and its end time.

    Jobs that ended by `horizon` have been forgotten.
    """

    keys: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint64))
    ids: np.ndarray = field(default_factory=lambda: np.empty(0, np.uint32))
    ends: np.ndarray = field(default_factory=lambda: np.empty(0))
    horizon: float = -np.inf

    def has(self, keys: np.ndarray) -> np.ndarray:
        if len(self.keys) == 0:
            return np.zeros(len(keys), bool)
        if len(keys) > len(self.keys) // 8:  # hashing beats that many binary searches
            return np.asarray(pd.Index(self.keys).unique().get_indexer(keys) >= 0)
        places = np.minimum(np.searchsorted(self.keys, keys), len(self.keys) - 1)
        return np.asarray(self.keys[places] == keys)

    def has_ended(self, ids: Hashes, ends: np.ndarray) -> np.ndarray:
        """Whether a job of each id has ended at that moment."""
        near = (self.ends >= ends.min()) & (self.ends <= ends.max()) & (self.ids != 0)
        ours = with_number(self.ids[near].astype(np.uint64), self.ends[near])
        return np.isin(with_number(ids.astype(np.uint32).astype(np.uint64), ends), ours)

    def including(self, keys: Hashes, ids: Hashes, ends: np.ndarray, timed: bool) -> Self:
        old, new, horizon = [self.keys, self.ids, self.ends], [keys, ids, ends], self.horizon
        if (count := len(self.keys) + len(keys)) > MAX_KEYS:
            share = 1 - 0.9 * MAX_KEYS / count
            newest_dropped = float(np.quantile(np.append(self.ends, ends), share, method="lower"))
            old, new = ([a[side[-1] > newest_dropped] for a in side] for side in (old, new))
            horizon = max(horizon, newest_dropped) if timed else horizon
        order = np.argsort(new[0])
        places = np.searchsorted(old[0], new[0][order])
        keys, ids, ends = (np.insert(a, places, b[order]) for a, b in zip(old, new, strict=True))
        return type(self)(keys, ids, ends, horizon)

    def to_state(self) -> State:
        return {"keys": self.keys, "ids": self.ids, "ends": self.ends, "horizon": self.horizon}

    @classmethod
    def from_state(cls, state: State) -> Self:
        keys, ids, ends = state["keys"], state["ids"], state["ends"]
        if keys.dtype != np.uint64 or keys.ndim != 1 or not keys.shape == ids.shape == ends.shape:
            raise ValueError("the list of jobs seen has the wrong type or length")
        return cls(keys, ids.astype(np.uint32), ends.astype(np.float64), float(state["horizon"]))
