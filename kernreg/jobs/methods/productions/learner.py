"""The LHCb paper's estimators on job tables: learn from similar jobs, and recover from drift."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd

from kernreg.common.model_file import State
from kernreg.compute.jit import read_only
from kernreg.compute.requests.codes import NO_BASIS
from kernreg.compute.streaming import group_models
from kernreg.compute.streaming.cusum import open_onsets
from kernreg.compute.streaming.least_squares import THETA
from kernreg.compute.streaming.moments import WEIGHT
from kernreg.estimators.streaming.running_fit import DEFAULT_THRESHOLD
from kernreg.jobs.methods.productions.drift import Alarm, Drift, JobLabel, job_labels
from kernreg.jobs.methods.productions.group_store import GroupStore
from kernreg.jobs.methods.productions.hierarchy import GroupHierarchy, Key, Rows, successes
from kernreg.jobs.timeline import submit_order

if TYPE_CHECKING:
    from kernreg.jobs.methods.productions.kernel_windows import KernelWindows

_ROWS_PER_BATCH = 4096
_KEPT_EVENTS = 100
# A group with fewer jobs may have missed a shift that a looser group sees.
_YOUNG_GROUP = 500


class Forecast(NamedTuple):
    """One value a job in each array."""

    estimate: np.ndarray
    quantile: np.ndarray
    support: np.ndarray
    basis: np.ndarray
    level: np.ndarray  # of the group behind it; -1 for none


class Learner:
    """Estimates one target by one method. Only jobs that succeeded teach it.

    A job is predicted from its own production (or user) once enough of that has finished, and
    until then from ever looser groups. `drift=False` never forgets, as in the paper.
    """

    def __init__(
        self,
        target: str,
        method: str = "linear",
        *,
        node_columns: bool = False,
        drift: bool = True,
        features: Sequence[str] | None = None,
        random_state: int | None = 0,
    ) -> None:
        self.target, self.method = target, method
        self.node_columns, self.drift = bool(node_columns), bool(drift)
        self.features = None if features is None else list(features)
        self.random_state = random_state
        self.jobs_seen = 0
        self.drift_events: list[Drift] = []
        self.hierarchy = GroupHierarchy("batch", ())  # chosen anew from the first jobs that teach
        self._store = GroupStore(0)
        self._kernel: KernelWindows | None = None
        self._last_alarms: list[tuple[str | None, int]] = []
        self._open_onsets: dict[int, JobLabel] = {}

    def observe(self, jobs: pd.DataFrame) -> list[Drift]:
        """Learn from a job table, in order of submission. Returns the shifts noticed in it."""
        y = successes(jobs, self.target)
        order = submit_order(jobs)
        order = order[~np.isnan(y[order])]
        if len(order) == 0:
            return []
        first = self.jobs_seen
        alarms = self.update(self.prepare(jobs).take(order), y[order])

        still_open = open_onsets(self._store.arrays.watches)
        named = [*still_open, *(p for alarm in alarms for p in (alarm.began, alarm.noticed))]
        new = [position for position in named if position >= first]
        rows = order[np.array(new, dtype=np.intp) - first]
        labels = self._open_onsets | dict(zip(new, job_labels(jobs, rows), strict=True))
        self._open_onsets = {position: labels[position] for position in still_open}
        events = [
            a.as_drift(self.hierarchy.describe(a.key), labels[a.began], labels[a.noticed])
            for a in alarms
        ]
        self.drift_events = [*self.drift_events, *events][-_KEPT_EVENTS:]
        return events

    def predict(self, jobs: pd.DataFrame | Mapping[str, Any], q: float = 0.95) -> Forecast:
        """The estimate and its `q` quantile for a job table or one job. Changes nothing."""
        rows = self.hierarchy.row(jobs) if isinstance(jobs, Mapping) else self.hierarchy.rows(jobs)
        levels, lines = self.forecast(rows, np.array([q]))
        return Forecast(lines[0], lines[2], lines[1], self.bases(rows, levels), levels)

    def prepare(self, jobs: pd.DataFrame) -> Rows:
        """The table as `update` and `forecast` take it; the first one settles the features."""
        if self.jobs_seen == 0:
            features = () if self.method == "mle" else self.features
            self._start(GroupHierarchy.choose(jobs, features, self.node_columns))
        return self.hierarchy.rows(jobs)

    def update(self, rows: Rows, y: np.ndarray) -> list[Alarm]:
        alarms, first = [], self.jobs_seen
        for start in range(0, len(y), _ROWS_PER_BATCH):
            part = slice(start, start + _ROWS_PER_BATCH)
            alarms += self._update_groups(rows.take(part), y[part])
        if self._kernel is not None:
            self._kernel.update(rows, y, first, alarms)
        return alarms

    def forecast(self, rows: Rows, qs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's level (-1: none), and (2 + len(qs), n): estimate, support, quantiles."""
        members = self._store.find(rows).reshape(len(rows.X), len(self.hierarchy.levels))
        levels, lines = group_models.forecast(
            self._store.arrays,
            members,
            read_only(rows.X),
            read_only(self.hierarchy.reach),
            read_only(self.hierarchy.least_jobs, np.int64),
            read_only(qs),
        )
        if self._kernel is not None:
            self._kernel.overwrite(rows, qs, lines)
        return levels, lines

    def bases(self, rows: Rows, levels: np.ndarray) -> np.ndarray:
        """The code of each row's basis, given the levels that `forecast` used."""
        kinds, where = np.unique(rows.kinds, return_inverse=True)
        codes = [[k and self.hierarchy.basis(k) for k in rows.keys[kind]] for kind in kinds]
        table = np.array(codes, float).reshape(len(kinds), len(self.hierarchy.levels))
        return np.where(levels < 0, NO_BASIS, table[where, levels]).astype(int)

    def weights(self) -> dict[str, float]:
        """θ (or the kernel's weights) of the model behind the latest job that taught."""
        if self._kernel is not None:
            return self._kernel.weights()
        if not self._store.keys:
            return {}
        moments, models, _, _, tallies = self._store.arrays
        latest = np.flatnonzero(tallies[:, group_models.LATEST] == self.jobs_seen - 1)
        line = min(
            (g for g in latest if tallies[g, group_models.ROWS] > 0),
            key=lambda g: (tallies[g, group_models.ROWS] < _YOUNG_GROUP, self._store.keys[g][0]),
        )
        rows = moments[line, WEIGHT, -1, -1] + tallies[line, group_models.BORROWED]
        theta = models[line, THETA] / np.sqrt(rows)
        return dict(zip(self.hierarchy.features, theta.tolist(), strict=True))

    def _start(self, hierarchy: GroupHierarchy) -> None:
        self.hierarchy, self._store = hierarchy, GroupStore(len(hierarchy.features))
        if self.method == "kernel":
            from kernreg.jobs.methods.productions.kernel_windows import KernelWindows

            self._kernel = KernelWindows(hierarchy, self.random_state)

    def _update_groups(self, rows: Rows, y: np.ndarray) -> list[Alarm]:
        members = self._store.find(rows, create=True)
        taught_before = self._store.arrays.tallies[members, group_models.ROWS]
        raised = group_models.update(
            self._store.arrays,
            members,
            read_only(rows.X),
            read_only(y),
            read_only(self.hierarchy.reach),
            self.jobs_seen,
            DEFAULT_THRESHOLD,
            self.drift,
        )
        alarms = []
        for row, level, began, jobs, before, after in raised.tolist():
            row, level = int(row), int(level)
            tightest = int(np.argmax(members[row] >= 0))
            earlier = np.count_nonzero(members[:row, tightest] == members[row, tightest])
            young = taught_before[row, tightest] + earlier < _YOUNG_GROUP
            in_family = self.hierarchy.columns[0] in self.hierarchy.levels[level]
            key: Key = self._store.keys[members[row, level]]
            alarm = Alarm(key, int(began), self.jobs_seen + row, int(jobs), before, after)
            family = rows.values[rows.kinds[row]][0]
            if (level == tightest or (young and in_family)) and self._is_news(family, alarm):
                alarms.append(alarm)
        self.jobs_seen += len(y)
        self._store.trim()
        return alarms

    def _is_news(self, family: str | None, alarm: Alarm) -> bool:
        """One shift alarms several groups of a family; only the first to notice it reports."""
        if any(name == family and alarm.began <= at for name, at in self._last_alarms):
            return False
        self._last_alarms = [*self._last_alarms, (family, alarm.noticed)][-_KEPT_EVENTS:]
        return True

    def to_state(self) -> State:
        return {
            "target": self.target,
            "method": self.method,
            "options": {
                "node_columns": self.node_columns,
                "drift": self.drift,
                "features": self.features,
                "random_state": self.random_state,
            },
            "jobs_seen": self.jobs_seen,
            "ladder": self.hierarchy.ladder,
            "features": list(self.hierarchy.features),
            "run_conditions": list(self.hierarchy.run_conditions),
            "groups": self._store.to_state(),
            "kernel": None if self._kernel is None else self._kernel.to_state(),
            "drift_events": [event.to_state() for event in self.drift_events],
            "last_alarms": [list(alarm) for alarm in self._last_alarms],
            "open_onsets": [[at, *label] for at, label in self._open_onsets.items()],
        }

    @classmethod
    def from_state(cls, state: State) -> Self:
        learner = cls(str(state["target"]), state["method"], **state["options"])
        names = (tuple(map(str, state[key])) for key in ("features", "run_conditions"))
        learner._start(GroupHierarchy(state["ladder"], *names))
        learner._store = GroupStore.from_state(state["groups"], learner.hierarchy)
        if learner._kernel is not None and state["kernel"] is not None:
            learner._kernel.restore(state["kernel"])
        learner.jobs_seen = int(state["jobs_seen"])
        if not 0 <= learner.jobs_seen < 2**53:
            raise ValueError("the count of jobs is out of range")
        learner.drift_events = [Drift.from_state(event) for event in state["drift_events"]]
        learner._last_alarms = [(family, int(at)) for family, at in state["last_alarms"]]
        learner._open_onsets = {int(at): JobLabel(*label) for at, *label in state["open_onsets"]}
        if not learner._open_onsets.keys() >= set(open_onsets(learner._store.arrays.watches)):
            raise ValueError("the drift watch names a job that is not stored")
        return learner
