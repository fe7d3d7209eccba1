"""The models of all groups of similar jobs, found by key and bounded in number."""

from typing import Self

import numpy as np

from kernreg.common.model_file import State
from kernreg.compute.streaming.group_models import LATEST, Groups, blank_groups
from kernreg.estimators.streaming.running_fit import stored_array
from kernreg.jobs.methods.productions.hierarchy import GroupHierarchy, Key, Rows

MAX_GROUPS = 20_000
_STORED_ARRAYS = ("moments", "models", "watches", "errors", "tallies")  # in the order of `Groups`


class GroupStore:
    """`arrays` has a line for each key, and spare lines after them."""

    def __init__(self, n_features: int) -> None:
        self.arrays = blank_groups(0, n_features)
        self.keys: list[Key] = []
        self._lines: dict[Key | None, int] = {}

    def find(self, rows: Rows, *, create: bool = False) -> np.ndarray:
        """The line of each row's group at each level; -1 where there is none."""
        if len(rows.kinds) > len(rows.keys):
            present = np.bincount(rows.kinds) > 0
            kinds, where = np.flatnonzero(present), (np.cumsum(present) - 1)[rows.kinds]
        else:
            kinds, where = rows.kinds, np.arange(len(rows.kinds))
        wanted = [rows.keys[kind] for kind in kinds.tolist()]
        if create:
            self._create([key for keys in wanted for key in keys if key not in self._lines])
        lines = [[self._lines.get(key, -1) for key in keys] for keys in wanted]
        return np.array(lines, dtype=np.int64)[where]

    def trim(self) -> None:
        """Beyond the bound, drop the quarter of the groups that have been idle longest."""
        if len(self.keys) > MAX_GROUPS:
            latest = self.arrays.tallies[: len(self.keys), LATEST]
            kept = np.sort(np.argsort(-latest, kind="stable")[: MAX_GROUPS * 3 // 4])
            self._hold([self.keys[line] for line in kept], Groups(*(a[kept] for a in self.arrays)))

    def _create(self, keys: list[Key | None]) -> None:
        for key in keys:
            if key is not None and key not in self._lines:
                self._lines[key] = len(self.keys)
                self.keys.append(key)
        room, _, p = self.arrays.models.shape
        if len(self.keys) > room:
            spare = blank_groups(max(len(self.keys) - room, room // 2), p)
            self.arrays = Groups(*map(np.concatenate, zip(self.arrays, spare, strict=True)))

    def _hold(self, keys: list[Key], arrays: Groups) -> None:
        self.keys, self.arrays = keys, arrays
        self._lines = {key: line for line, key in enumerate(keys)}

    def to_state(self) -> State:
        arrays = {
            name: array[: len(self.keys)].copy()
            for name, array in zip(_STORED_ARRAYS, self.arrays, strict=True)
        }
        return {"keys": [list(key) for key in self.keys], **arrays}

    @classmethod
    def from_state(cls, state: State, hierarchy: GroupHierarchy) -> Self:
        store = cls(len(hierarchy.features))
        keys = [tuple(key) for key in state["keys"]]
        sizes = {level: len(names) + 1 for level, names in enumerate(hierarchy.levels)}
        if any(sizes.get(key[0]) != len(key) for key in keys):
            raise ValueError("a group of similar jobs has no valid level")
        arrays = (
            stored_array(state, name, (len(keys), *blank.shape[1:]), blank.dtype)
            for name, blank in zip(_STORED_ARRAYS, store.arrays, strict=True)
        )
        store._hold(keys, Groups(*arrays))
        return store
