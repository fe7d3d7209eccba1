"""The arrays of one target's groups: making room in them, bounding them and storing them.

A model in use never changes, and learning one job must not copy every group. So the large part of
each group, its body, lives in arrays that successive models share. The newest model alone may add
to them, and it moves a body to a free row before changing it.
"""

from typing import Any, Self

import numpy as np

from kernreg.common.model_file import State
from kernreg.compute.productions import tables as t
from kernreg.compute.productions.effects import withdraw_groups
from kernreg.compute.productions.lookup import enter_all
from kernreg.compute.productions.margins import BINS
from kernreg.compute.productions.tables import Tables
from kernreg.compute.streaming.cusum import WATCH_SIZE
from kernreg.estimators.streaming.running_fit import stored_array

MAX_GROUPS = 20_000
_BODIES = ("moments", "models", "watches", "errors")
_SPARE = 32


class GroupStore:
    """`tables` has spare rows; `arrays` is the same as the plain tuple that kernels take."""

    def __init__(self, tables: Tables) -> None:
        self.tables, self.arrays = tables, tuple(tables)
        self._may_add = [True]  # taken by the first successor; `pop` is atomic

    @classmethod
    def empty(cls, settings: np.ndarray) -> Self:
        """A store without groups, for the settings of a layout."""
        labels = int(settings[t.N_LABELS])
        p, views = len(settings) - t.SPREADS - labels, 4 if settings[t.TARGET] == t.RUNTIME else 2
        totals = np.zeros(t.N_TOTALS)
        totals[t.LARGEST_FAMILY], totals[t.CLOCK] = -1, -np.inf
        return cls(
            Tables(
                settings,
                totals,
                slots=np.full((3, 2), -1, np.int32),
                groups=np.zeros((0, t.PER_LABEL + 4 * labels)),
                parts=np.zeros((0, t.PART_COLUMNS)),
                moments=np.zeros((0, 4, p + 1, p + 1)),
                models=np.zeros((0, 3, p)),
                watches=np.zeros((0, WATCH_SIZE)),
                errors=np.zeros((0, views, BINS), np.float32),
            )
        )

    @property
    def groups(self) -> np.ndarray:
        """The rows of groups and families that are in use."""
        return self.tables.groups[: int(self.tables.totals[t.N_GROUPS])]

    @property
    def parts(self) -> np.ndarray:
        """The rows of parts and sites that are in use."""
        return self.tables.parts[: int(self.tables.totals[t.N_PARTS])]

    def successor(self) -> Self:
        """A store that may be changed while this one stays as it is."""
        settings, *small = self.arrays[:5]
        store = type(self)(Tables(settings, *(a.copy() for a in small), *self.arrays[5:]))
        store.tables.totals[t.FROZEN] = store.tables.totals[t.N_BODIES]
        try:
            self._may_add.pop()
        except IndexError:
            return store.with_room()
        return store

    def with_room(self, groups: int = 0) -> Self:
        """The same with bodies of its own, within the bound, and with room for more groups."""
        store = self._trimmed() if len(self.groups) + 2 > MAX_GROUPS else self
        tables, n, labels = store.tables, len(store.groups), store.tables.settings[t.N_LABELS]
        spare = n // 4 + groups + _SPARE
        bodies = {name: _padded(body, n + spare) for name, body in store._bodies().items()}
        rows = _padded(store.groups, spare)
        parts = _padded(store.parts, len(store.parts) // 4 + int(labels + 1) * (groups + 4))
        rows[:n, t.BODY] = np.arange(n)
        totals = tables.totals.copy()
        totals[t.N_BODIES], totals[t.FROZEN] = n, 0
        slots = np.empty((3, 2 << max(len(rows), len(parts)).bit_length()), np.int32)
        store = type(self)(Tables(tables.settings, totals, slots, rows, parts, **bodies))
        enter_all(store.arrays)
        return store

    def _bodies(self) -> dict[str, np.ndarray]:
        rows = self.groups[:, t.BODY].astype(np.intp)
        return {name: getattr(self.tables, name)[rows] for name in _BODIES}

    def _trimmed(self) -> Self:
        """Without the quarter of the groups that have been idle longest, and what only they had."""
        groups, parts, totals = self.groups, self.parts, self.tables.totals
        members = np.flatnonzero(groups[:, t.FAMILY] >= 0)
        by_age = members[np.argsort(groups[members, t.LATEST], kind="stable")]
        idle, active = np.split(by_age, [len(by_age) // 4 + 1])
        withdraw_groups(self.arrays, idle)
        links = slice(t.PER_LABEL + t.PART, None, 4)
        kept = np.union1d(active, groups[active, t.FAMILY].astype(np.intp))
        sites = (parts[:, t.FAMILY] < 0) & (parts[:, t.LATEST] >= groups[idle[-1], t.LATEST])
        kept_parts = np.union1d(groups[active, links].astype(np.intp), np.flatnonzero(sites))
        groups, parts = groups[kept], parts[kept_parts]
        groups[:, links] = np.where(
            groups[:, [t.FAMILY]] < 0,
            groups[:, links],
            np.searchsorted(kept_parts, groups[:, links]),
        )
        for rows in (groups, parts):
            family = rows[:, t.FAMILY]
            rows[:, t.FAMILY] = np.where(family < 0, -1, np.searchsorted(kept, family))
        totals[t.N_GROUPS], totals[t.N_PARTS] = len(groups), len(parts)
        totals[t.LARGEST_FAMILY] = np.argmax(
            groups[:, t.COUNT] * (groups[:, t.FAMILY] < 0) - (groups[:, t.FAMILY] >= 0)
        )
        return type(self)(self.tables._replace(groups=groups, parts=parts))

    def to_state(self) -> State:
        """The rows in use, with each body in its group's place."""
        groups, totals = self.groups.copy(), self.tables.totals.copy()
        groups[:, t.BODY] = totals[t.N_BODIES] = totals[t.FROZEN] = 0
        return {"totals": totals, "groups": groups, "parts": self.parts, **self._bodies()}

    @classmethod
    def from_state(cls, state: State, settings: np.ndarray) -> Self:
        """Kernels index by what these arrays hold, so check them."""
        blank, n, n_parts = cls.empty(settings).tables, len(state["groups"]), len(state["parts"])
        stored = {"totals": stored_array(state, "totals", blank.totals.shape).copy()}
        for name in ("groups", "parts", *_BODIES):
            like, rows = getattr(blank, name), n_parts if name == "parts" else n
            stored[name] = stored_array(state, name, (rows, *like.shape[1:]), like.dtype)
        totals, parts = stored["totals"], stored["parts"]
        groups = stored["groups"] = stored["groups"].copy()
        groups[:, t.BODY] = np.arange(n)
        families = np.flatnonzero(groups[:, t.FAMILY] == -1)
        members, labelled = groups[groups[:, t.FAMILY] != -1], parts[parts[:, t.FAMILY] != -1]
        links: list[tuple[Any, Any]] = [
            (members[:, t.FAMILY], families),
            (members[:, t.PER_LABEL + t.PART :: 4], range(n_parts)),
            (labelled[:, t.FAMILY], families),
            (labelled[:, t.WHICH_LABEL], range(int(settings[t.N_LABELS]))),
            (totals[t.LARGEST_FAMILY], [-1, *families]),
            (totals[t.N_GROUPS], [n] if n <= MAX_GROUPS else []),
            (totals[t.N_PARTS], [n_parts]),
        ]
        if not all(np.isin(a, valid).all() for a, valid in links):
            raise ValueError("the groups of like jobs refer to rows that are not stored")
        if np.isnan(groups[:, [t.KEY, t.PER_LABEL]]).any() or np.isnan(parts[:, t.KEY]).any():
            raise ValueError("a group of like jobs has no key")
        return cls(blank._replace(**stored)).with_room()


def _padded(rows: np.ndarray, spare: int) -> np.ndarray:
    padded = np.zeros((len(rows) + spare, *rows.shape[1:]), rows.dtype)
    padded[: len(rows)] = rows
    return padded
