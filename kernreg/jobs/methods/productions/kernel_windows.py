"""Kernel regression in the learning loop, at a cost that does not grow with the history.

Each job type (a batch log is one) has a KernelRegressor on its latest jobs. New jobs are added by
`partial_fit`, the model is refitted when a quarter of it is new, and the search runs only each
time the history has grown fourfold, and then every _SEARCH_EVERY jobs. Quantiles come from the
model's errors on jobs that it had not yet learnt, since those of its neighbours are too narrow.
"""

import zlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernreg.common.model_file import State
from kernreg.common.units import ceil_div
from kernreg.estimators.kernel.regressor import KernelRegressor
from kernreg.estimators.streaming.running_fit import stored_array
from kernreg.jobs.methods.productions.drift import Alarm
from kernreg.jobs.methods.productions.hierarchy import GroupHierarchy, Rows

WINDOW = 4000
MAX_WINDOWS = 32
_MIN_ROWS, _SEARCH_ROWS, _SEARCH_EVERY = 30, 1500, 50_000
_KEPT_RATIOS, _RATIOS_PER_BATCH = 2000, 500
_CHOICES = ("bandwidth", "weights", "leave_out", "trend", "log_target", "log_features")


@dataclass
class _Window:
    table: np.ndarray  # the features, a code for each column of the ladder, target and position
    model: KernelRegressor | None = None
    used: list[int] = field(default_factory=list)  # the model's columns
    seen: int = 0
    next_search: int = _MIN_ROWS
    unfitted: int = 0
    ratios: np.ndarray = field(default_factory=lambda: np.empty(0))  # actual over estimate

    def estimates(self, model: KernelRegressor, matrix: np.ndarray) -> np.ndarray:
        # A trend can leave the range of the targets, which are all positive.
        least = self.table[:, -2].min() / 2
        return np.asarray(np.maximum(model.predict(matrix[:, self.used]), least))


class KernelWindows:
    """A job type with too few jobs has no model, and keeps the linear estimate."""

    def __init__(self, hierarchy: GroupHierarchy, random_state: int | None) -> None:
        self._hierarchy, self._random_state = hierarchy, random_state
        self._names = [*hierarchy.features, *hierarchy.columns]
        self._windows: dict[str | None, _Window] = {}  # the most recently taught comes last

    def update(self, rows: Rows, y: np.ndarray, position: int, alarms: list[Alarm]) -> None:
        table = np.column_stack([self._matrix(rows), y, position + np.arange(len(y))])
        family = len(self._hierarchy.features)
        shifts = [(table[alarm.noticed - position, family], alarm.began) for alarm in alarms]
        for name, members in self._split(rows):
            window = self._windows.pop(name, None) or _Window(table[:0])
            self._windows[name] = window
            # The end of a long history is learnt apart, to measure errors on it first.
            if len(members) > _RATIOS_PER_BATCH:
                self._add(window, table[members[:-_RATIOS_PER_BATCH]], shifts)
            self._add(window, table[members[-_RATIOS_PER_BATCH:]], shifts)
        for name in list(self._windows)[:-MAX_WINDOWS]:
            del self._windows[name]

    def overwrite(self, rows: Rows, qs: np.ndarray, lines: np.ndarray) -> None:
        """Put the kernel's estimates and quantiles in the place of the linear model's."""
        matrix = self._matrix(rows)
        for name, members in self._split(rows):
            window = self._windows.get(name)
            if window is not None and window.model is not None:
                estimates = window.estimates(window.model, matrix[members])
                ratios = lines[2:, members] / lines[0, members]  # the linear model's, at first
                if len(window.ratios) >= _MIN_ROWS:
                    ratios = np.quantile(window.ratios, qs, method="weibull")[:, None]
                ceiling = np.maximum(2 * estimates, window.table[:, -2].max())
                lines[0, members] = estimates
                lines[2:, members] = np.minimum(estimates * ratios, ceiling)

    def weights(self) -> dict[str, float]:
        for window in reversed(self._windows.values()):
            if window.model is not None:
                weights = np.asarray(window.model.weights_).tolist()
                return {self._names[j]: w for j, w in zip(window.used, weights, strict=True)}
        return {}

    def _add(self, window: _Window, new: np.ndarray, shifts: list[tuple[float, int]]) -> None:
        if window.model is not None and len(new) <= _RATIOS_PER_BATCH:
            ratios = new[:, -2] / window.estimates(window.model, new)
            window.ratios = np.append(window.ratios, ratios)[-_KEPT_RATIOS:]
        table = np.concatenate([window.table, new])[-WINDOW:]
        window.seen += len(new)
        window.unfitted += len(new)
        for family, began in shifts:
            outdated = (table[:, -1] < began) & (table[:, len(self._hierarchy.features)] == family)
            if outdated.any():
                table, window.unfitted = table[~outdated], WINDOW
                window.next_search = min(window.next_search, window.seen + WINDOW)
        window.table = table.copy()
        self._update(window, new)

    def _update(self, window: _Window, new: np.ndarray) -> None:
        table = window.table
        if len(table) < _MIN_ROWS:
            window.model = None
            return
        if window.model is None or window.seen >= window.next_search:
            choices = self._search(window)
        elif 4 * window.unfitted >= len(table):
            choices = _choices(window.model)
        else:
            window.model.partial_fit(new[:, window.used], new[:, -2])
            return
        window.model = self._fit(table, window.used, choices) if choices else None
        window.unfitted = 0

    def _search(self, window: _Window) -> dict[str, Any]:
        """Choose the columns in use and the regressor's settings; none if no column varies."""
        # Spread over the window, since neighbouring jobs share a run or a user.
        sample = window.table[:: ceil_div(len(window.table), _SEARCH_ROWS)]
        window.next_search = min(4 * window.seen, window.seen + _SEARCH_EVERY)
        varying = [j for j in range(len(self._names)) if len(np.unique(sample[:, j])) > 1]
        # A run's conditions single out its jobs. The search would reward that, though the next
        # job belongs to a new run, so they act through the trend alone.
        conditions = [j for j in varying if self._names[j] in self._hierarchy.run_conditions]
        searched = [j for j in varying if j not in conditions]
        window.used = searched + conditions
        if not searched:
            return {}
        choices = _choices(self._fit(sample, searched, {"trend": True} if conditions else {}))
        return choices | {"weights": [*choices["weights"], *[0.0] * len(conditions)]}

    def _fit(self, table: np.ndarray, used: list[int], choices: dict[str, Any]) -> KernelRegressor:
        nominal = [i for i, j in enumerate(used) if j >= len(self._hierarchy.features)]
        model = KernelRegressor(nominal=nominal, random_state=self._random_state, **choices)
        return model.fit(table[:, used], table[:, -2])

    def _matrix(self, rows: Rows) -> np.ndarray:
        kinds, where = np.unique(rows.kinds, return_inverse=True)
        codes = np.zeros((len(kinds), len(self._hierarchy.columns)))
        for line, kind in zip(codes, kinds.tolist(), strict=True):
            line[:] = [zlib.crc32(ascii(value).encode()) for value in rows.values[kind]]
        return np.column_stack([rows.X, codes[where]])

    def _split(self, rows: Rows) -> list[tuple[str | None, np.ndarray]]:
        """The rows of each window."""
        by_type = self._hierarchy.columns[0] == "job_type"
        kinds: dict[str | None, list[int]] = {}
        for kind in np.unique(rows.kinds).tolist():
            kinds.setdefault(rows.values[kind][0] if by_type else None, []).append(kind)
        return [(name, np.flatnonzero(np.isin(rows.kinds, some))) for name, some in kinds.items()]

    def to_state(self) -> State:
        return {
            "windows": [
                {
                    "table": w.table,
                    "model": None if w.model is None else w.model.to_state(),
                    "used": w.used,
                    "seen": w.seen,
                    "next_search": w.next_search,
                    "unfitted": w.unfitted,
                    "ratios": w.ratios,
                    "name": name,
                }
                for name, w in self._windows.items()
            ]
        }

    def restore(self, state: State) -> None:
        for stored in state["windows"]:
            table = stored_array(stored, "table", (len(stored["table"]), len(self._names) + 2))
            used = [int(j) for j in stored["used"]]
            if not set(used) <= set(range(len(self._names))):
                raise ValueError("a kernel model uses a column that is not there")
            model = None if stored["model"] is None else KernelRegressor.from_state(stored["model"])
            if model is not None and len(table) < _MIN_ROWS:
                raise ValueError("a kernel model has lost its rows")
            seen, search, unfitted = (int(stored[n]) for n in ("seen", "next_search", "unfitted"))
            ratios = stored_array(stored, "ratios", (len(stored["ratios"]),))
            window = _Window(table, model, used, seen, search, unfitted, ratios)
            self._windows[stored["name"]] = window


def _choices(model: KernelRegressor) -> dict[str, Any]:
    return {name: getattr(model, f"{name}_") for name in _CHOICES}
