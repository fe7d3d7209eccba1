"""The tables of one target's groups: making room in them, bounding them and storing them.

A model in use never changes, and learning one job must not copy every group. So the large part of
each group, its statistics, lives in arrays that successive models share. The newest model alone may
add to them, and it copies statistics to a free row before changing them.
"""

from typing import Self

import numpy as np

from kernreg.common.model_file import State
from kernreg.compute.productions import tables as t
from kernreg.compute.productions.effects import remove_groups
from kernreg.compute.productions.lookup import slots_for
from kernreg.compute.productions.margins import BINS

MAX_GROUPS = 20_000
# Each table, with the field of `totals` that counts its rows.
_COUNTED = dict.fromkeys(("groups", "links", "watches"), "groups")
_COUNTED |= {"families": "families", "factors": "families", "parts": "parts", "sites": "sites"}
_STATS = ("moments", "models", "residuals")
_SPARE = 32


class GroupStore:
    """`tables` has spare rows; `arrays` is the same as the plain tuple that kernels take."""

    def __init__(self, tables: t.Tables) -> None:
        self.tables, self.arrays = tables, tuple(tables)
        self._may_add = [True]  # taken by the first successor; `pop` is atomic

    @classmethod
    def empty(cls, settings: np.ndarray, scales: np.ndarray) -> Self:
        """A store without groups, for the settings and scales of a layout."""
        labels, views = settings["labels"][0], 4 if settings["is_wall_time"] else 2
        p, totals = len(scales) - labels, np.zeros(1, t.TOTALS)
        totals["largest_family"], totals["clock"] = -1, -np.inf
        tables = t.Tables(
            settings,
            totals,
            scales,
            slots=np.array([(0.0, -1)], t.SLOT),
            groups=np.zeros(0, t.GROUP),
            links=np.zeros((0, labels), t.LINK),
            watches=np.zeros((0, 2), t.WATCH),
            families=np.zeros(0, t.FAMILY),
            factors=np.zeros((0, labels), t.FACTOR),
            parts=np.zeros(0, t.PART),
            sites=np.zeros(0, t.SITE_ROW),
            moments=np.zeros((0, 4, p + 1, p + 1)),
            models=np.zeros((0, 3, p)),
            residuals=np.zeros((0, views, BINS), np.float32),
        )
        return cls(tables)

    def used(self, name: str) -> np.ndarray:
        """The rows of a table that are in use."""
        return np.asarray(getattr(self.tables, name)[: self.tables.totals[_COUNTED[name]][0]])

    def successor(self) -> Self:
        """A store that may be changed while this one stays as it is."""
        # As bytes, since NumPy copies records field by field.
        small = (a.view(np.uint8).copy().view(a.dtype) for a in self.arrays[: -len(_STATS)])
        store = type(self)(t.Tables(*small, *self.arrays[-len(_STATS) :]))
        store.tables.totals["frozen"] = store.tables.totals["stats"]
        try:
            self._may_add.pop()
        except IndexError:
            return store.with_room()
        return store

    def with_room(self) -> Self:
        """The same with statistics of its own, within the bound, and with room for more."""
        full = len(self.used("groups")) >= MAX_GROUPS
        return self._around(self._compact(self._without_idle() if full else {}))

    def _compact(self, changed: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """The rows in use, with the statistics of the groups and then those of the families."""
        rows = {name: self.used(name) for name in _COUNTED} | changed
        stats = np.concatenate([rows[name]["stats_row"] for name in ("groups", "families")])
        return rows | {name: getattr(self.tables, name)[stats] for name in _STATS}

    def _around(self, rows: dict[str, np.ndarray], unpadded: tuple[str, ...] = ()) -> Self:
        """A store with these compact tables, and with spare rows."""
        totals, n = self.tables.totals.copy(), len(rows["groups"])
        for name, counter in _COUNTED.items():
            totals[counter] = len(rows[name])
        totals["stats"], totals["frozen"] = len(rows["moments"]), 0
        labels = rows["links"].shape[1]
        tables = rows | {name: _padded(rows[name], labels) for name in rows.keys() - {*unpadded}}
        tables["groups"]["stats_row"] = np.arange(len(tables["groups"]))
        tables["families"]["stats_row"] = n + np.arange(len(tables["families"]))
        keys = sum(len(tables[name]) for name in ("groups", "links", "families", "parts", "sites"))
        new = self.tables._replace(totals=totals, **tables)
        return type(self)(new._replace(slots=slots_for(new, 1 << (keys * 3 // 2).bit_length())))

    def _without_idle(self) -> dict[str, np.ndarray]:
        """Without the quarter of the groups that have been idle longest, and what only they had."""
        groups, sites = self.used("groups"), self.used("sites")
        idle, active = np.split(np.argsort(groups["latest"], kind="stable"), [len(groups) // 4 + 1])
        remove_groups(self.arrays, idle)
        rows = {name: self.used(name)[np.sort(active)] for name in ("groups", "links", "watches")}
        families, rows["groups"]["family"] = np.unique(
            rows["groups"]["family"], return_inverse=True
        )
        parts = np.unique(rows["links"]["part"])
        rows["links"]["part"] = np.searchsorted(parts, rows["links"]["part"])
        rows |= {name: self.used(name)[families] for name in ("families", "factors")}
        rows["parts"] = self.used("parts")[parts]
        rows["parts"]["family"] = np.searchsorted(families, rows["parts"]["family"])
        self.tables.totals["largest_family"] = np.argmax(rows["families"]["count"])
        return rows | {"sites": sites[sites["latest"] >= groups["latest"][idle[-1]]]}

    def to_state(self) -> State:
        """The rows in use, by the names of their fields."""
        rows = self._compact({"totals": self.tables.totals})
        return {
            name: table if name in _STATS else {f: table[f] for f in _stored_fields(name, table)}
            for name, table in rows.items()
        }

    @classmethod
    def from_state(cls, state: State, settings: np.ndarray, scales: np.ndarray) -> Self:
        """Kernels index by what these tables hold, so check them."""
        blank = cls.empty(settings, scales).tables
        n = {name: len(state[counter]["key"]) for name, counter in _COUNTED.items()}
        n |= dict.fromkeys(_STATS, n["groups"] + n["families"]) | {"totals": 1}
        rows = {}
        for name, like in ((name, getattr(blank, name)) for name in n):
            shape = n[name], *like.shape[1:]
            if name in _STATS:
                rows[name] = np.require(_of_shape(state[name], shape, name), like.dtype, ["C", "W"])
                continue
            rows[name] = table = np.zeros(shape, like.dtype)
            for field in _stored_fields(name, table):
                np.copyto(table[field], _of_shape(state[name][field], shape, name))
        totals = rows.pop("totals")
        references = [
            (rows["groups"]["family"], range(n["families"])),
            (rows["links"]["part"], range(n["parts"])),
            (rows["parts"]["family"], range(n["families"])),
            (rows["parts"]["label"], range(rows["links"].shape[1])),
            (totals["largest_family"], range(-1, n["families"])),
        ]
        if n["groups"] > MAX_GROUPS or not all(np.isin(*pair).all() for pair in references):
            raise ValueError("the groups of like jobs refer to rows that are not stored")
        if not all((abs(rows[name]["key"]) < 2**53).all() for name in _COUNTED.values()):
            raise ValueError("a group of like jobs has no key")
        # The statistics are most of a model, so they are copied only once it learns.
        store = cls(blank._replace(totals=totals))._around(rows, unpadded=_STATS)
        store._may_add.clear()
        return store


def _of_shape(stored: np.ndarray, shape: tuple[int, ...], name: str) -> np.ndarray:
    if np.shape(stored) != shape:
        raise ValueError(f"the table {name!r} of like jobs has the wrong shape")
    return stored


def _stored_fields(name: str, table: np.ndarray) -> list[str]:
    """Those that do not merely say where rows are."""
    derived = (*_COUNTED, "stats", "frozen") if name == "totals" else ("stats_row",)
    return [field for field in table.dtype.names or () if field not in derived]


def _padded(rows: np.ndarray, labels: int) -> np.ndarray:
    padded = np.zeros((len(rows) * 5 // 4 + _SPARE + labels, *rows.shape[1:]), rows.dtype)
    padded[: len(rows)] = rows
    return padded
