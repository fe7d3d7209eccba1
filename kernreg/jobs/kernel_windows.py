"""Kernel regression in the learning loop, at a cost that does not grow with the history.

Each job type (a batch log is one) has a KernelRegressor on its latest jobs. New jobs are added by
`partial_fit`, the model is refitted when a quarter of it is new, and the search runs only each
time the history has grown fourfold, and then every _SEARCH_EVERY jobs.
"""

import zlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from kernreg.estimators.kernel_regressor import KernelRegressor
from kernreg.estimators.model_file import State
from kernreg.estimators.running_fit import stored_array
from kernreg.jobs.drift import Alarm
from kernreg.jobs.similar import Likeness, Rows

WINDOW = 4000
MOST_WINDOWS = 32
_LEAST_ROWS, _SEARCH_ROWS, _SEARCH_EVERY = 30, 1500, 50_000
_CHOICES = ("bandwidth", "weights", "leave_out", "trend", "log_target", "log_features")


@dataclass
class _Window:
    table: np.ndarray  # the features, a code for each column of the ladder, target and position
    model: KernelRegressor | None = None
    used: list[int] = field(default_factory=list)  # the columns that varied at the last search
    seen: int = 0
    next_search: int = _LEAST_ROWS
    unfitted: int = 0


class KernelWindows:
    """A job type with too few jobs has no model, and keeps the linear estimate."""

    def __init__(self, likeness: Likeness, random_state: int | None) -> None:
        self._likeness, self._random_state = likeness, random_state
        self._names = [*likeness.features, *likeness.columns]
        self._windows: dict[str | None, _Window] = {}  # the most recently taught comes last

    def teach(self, rows: Rows, y: np.ndarray, position: int, alarms: list[Alarm]) -> None:
        table = np.column_stack([self._matrix(rows), y, position + np.arange(len(y))])
        family_column = len(self._likeness.features)
        for name, members in self._split(rows):
            window = self._windows.pop(name, None) or _Window(table[:0])
            self._windows[name] = window
            new = table[members]
            window.table = np.concatenate([window.table, new])
            window.seen += len(new)
            window.unfitted += len(new)
            for alarm in alarms:
                family = table[alarm.noticed - position, family_column]
                outdated = window.table[:, -1] < alarm.began
                outdated &= window.table[:, family_column] == family
                if outdated.any():
                    window.table, window.unfitted = window.table[~outdated], WINDOW
            window.table = window.table[-WINDOW:].copy()
            self._update(window, new)
        for name in list(self._windows)[:-MOST_WINDOWS]:
            del self._windows[name]

    def overwrite(self, rows: Rows, qs: np.ndarray, lines: np.ndarray) -> None:
        """Put the kernel's estimates and quantiles in the place of the linear model's."""
        matrix = self._matrix(rows)
        for name, members in self._split(rows):
            window = self._windows.get(name)
            if window is not None and window.model is not None:
                X = matrix[members][:, window.used]
                # A trend can leave the range of the targets, which are all positive.
                least = window.table[:, -2].min() / 2
                lines[0, members] = np.maximum(window.model.predict(X), least)
                for i, q in enumerate(qs.tolist()):
                    lines[2 + i, members] = np.maximum(window.model.predict_quantile(X, q), least)

    def weights(self) -> dict[str, float]:
        for window in reversed(self._windows.values()):
            if window.model is not None:
                weights = np.asarray(window.model.weights_).tolist()
                return {self._names[j]: w for j, w in zip(window.used, weights, strict=True)}
        return {}

    def _update(self, window: _Window, new: np.ndarray) -> None:
        table = window.table
        if len(table) < _LEAST_ROWS:
            window.model = None
            return
        if window.model is None or window.seen >= window.next_search:
            window.model = self._search(window)
        elif 4 * window.unfitted < len(table):
            window.model.partial_fit(new[:, window.used], new[:, -2])
            return
        if window.model is not None:
            choices = {name: getattr(window.model, f"{name}_") for name in _CHOICES}
            window.model = self._regressor(window, **choices)
            window.model.fit(table[:, window.used], table[:, -2])
        window.unfitted = 0

    def _search(self, window: _Window) -> KernelRegressor | None:
        # Spread over the window, since neighbouring jobs share a run or a user.
        sample = window.table[:: -(-len(window.table) // _SEARCH_ROWS)]
        window.used = [j for j in range(len(self._names)) if len(np.unique(sample[:, j])) > 1]
        window.next_search = min(4 * window.seen, window.seen + _SEARCH_EVERY)
        if not window.used:
            return None
        return self._regressor(window).fit(sample[:, window.used], sample[:, -2])

    def _regressor(self, window: _Window, **choices: Any) -> KernelRegressor:
        nominal = [i for i, j in enumerate(window.used) if j >= len(self._likeness.features)]
        return KernelRegressor(nominal=nominal, random_state=self._random_state, **choices)

    def _matrix(self, rows: Rows) -> np.ndarray:
        kinds, where = np.unique(rows.kinds, return_inverse=True)
        codes = np.zeros((len(kinds), len(self._likeness.columns)))
        for line, kind in zip(codes, kinds.tolist(), strict=True):
            line[:] = [zlib.crc32(ascii(value).encode()) for value in rows.values[kind]]
        return np.column_stack([rows.X, codes[where]])

    def _split(self, rows: Rows) -> list[tuple[str | None, np.ndarray]]:
        """The rows of each window."""
        by_type = self._likeness.columns[0] == "job_type"
        kinds: dict[str | None, list[int]] = {}
        for kind in np.unique(rows.kinds).tolist():
            kinds.setdefault(rows.values[kind][0] if by_type else None, []).append(kind)
        return [(name, np.flatnonzero(np.isin(rows.kinds, some))) for name, some in kinds.items()]

    def to_state(self) -> State:
        return {
            "windows": [
                {**vars(w), "name": name, "model": None if w.model is None else w.model._to_state()}
                for name, w in self._windows.items()
            ]
        }

    def restore(self, state: State) -> None:
        for stored in state["windows"]:
            table = stored_array(stored, "table", (len(stored["table"]), len(self._names) + 2))
            used = [int(j) for j in stored["used"]]
            if not set(used) <= set(range(len(self._names))):
                raise ValueError("a kernel model uses a column that is not there")
            model = (
                None if stored["model"] is None else KernelRegressor._from_state(stored["model"])
            )
            counts = (int(stored[name]) for name in ("seen", "next_search", "unfitted"))
            self._windows[stored["name"]] = _Window(table, model, used, *counts)
