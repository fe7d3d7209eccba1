"""What is known of every process, and its way to and from the kernels and the model file."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kernreg.common.model_file import State
from kernreg.compute.workflows import runs as run

POOL = None  # the name of all tasks together, which serve a new process that has no preset
NO_TIMES = np.empty((2, 0))

Runs = Mapping[str | None, np.ndarray]

# The columns of the runs under their names in a model file.
_COLUMNS: dict[str, int | slice] = {
    "submit": run.SUBMIT,
    "tasks": run.TASKS,
    "weight": run.WEIGHT,
    "longest": run.LONGEST,
    "mean_log": run.MEAN,
    "kill": run.KILL,
    "groups": run.GROUPS,
    "group_logs": slice(run.VALUES, run.COUNTS),
    "group_tasks": slice(run.COUNTS, run.WEIGHTS),
    "group_weights": slice(run.WEIGHTS, run.FEATURES),
    "features": slice(run.FEATURES, None),
}


class PackedProcesses(NamedTuple):
    """Copies of some processes for a kernel to work on. The first is the pool.

    Attributes:
        runs: Process p has the rows `first_run[p]` to `first_run[p + 1]`, and uses `n_runs[p]`.
        starts, ends: The times of its tasks, by start, from `first_task[p]` to `end_task[p]`.
    """

    runs: np.ndarray
    first_run: np.ndarray
    n_runs: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    first_task: np.ndarray
    end_task: np.ndarray

    def by_name(self, names: Sequence[str]) -> dict[str | None, np.ndarray]:
        """The runs of those processes that have any."""
        rows = zip((POOL, *names), self.first_run.tolist(), self.n_runs.tolist(), strict=False)
        return {name: self.runs[first : first + n].copy() for name, first, n in rows if n}


def pack_processes(
    known: Runs,
    names: Sequence[str],
    n_features: int,
    results: Sequence[int],
    times: Sequence[np.ndarray],
) -> PackedProcesses:
    """The named processes, with room for so many more `results`, and their tasks' `times`."""
    matrices = [known.get(name, ()) for name in (POOL, *names)]
    first_run, first_task = [0], [0, 0]
    for matrix, more in zip(matrices, (sum(results), *results), strict=True):
        first_run.append(first_run[-1] + min(len(matrix) + more, run.MAX_RUNS))
    runs = np.zeros((first_run[-1], run.FEATURES + n_features))
    for matrix, first in zip(matrices, first_run, strict=False):
        if len(matrix):
            runs[first : first + len(matrix)] = matrix
    for starts, _ in times:
        first_task.append(first_task[-1] + len(starts))
    starts, ends = np.concatenate([NO_TIMES, *times], axis=1).copy()
    n_runs = np.array([*map(len, matrices)])
    bounds = np.array(first_task[:-1]), np.array(first_task[1:])
    return PackedProcesses(runs, np.array(first_run), n_runs, starts, ends, *bounds)


def runs_to_state(known: Runs, n_features: int) -> State:
    """All runs together, with each process's name and number of them."""
    runs = np.concatenate([np.empty((0, run.FEATURES + n_features)), *known.values()])
    return {
        "names": list(known),
        "counts": np.array([len(matrix) for matrix in known.values()], np.int64),
        "runs": {name: runs[:, column].copy() for name, column in _COLUMNS.items()},
    }


def runs_from_state(state: State, n_features: int) -> Runs:
    """The kernels index by these counts and divide by these weights, so check them."""
    names, counts = state["names"], state["counts"]
    runs = np.column_stack([state["runs"][name] for name in _COLUMNS]).astype(np.float64)
    if not (
        isinstance(names, list)
        and all(name is POOL or isinstance(name, str) for name in names)
        and counts.dtype == np.int64
        and counts.shape == (len(set(names)),) == (len(names),)
        and ((counts > 0) & (counts <= run.MAX_RUNS)).all()
        and runs.shape == (counts.sum(), run.FEATURES + n_features)
    ):
        raise ValueError("the processes do not match their runs")
    groups, values = runs[:, run.GROUPS], runs[:, run.VALUES : run.COUNTS]
    used = np.arange(run.MAX_GROUPS + 1) < groups[:, None]
    tasks, weights = runs[:, run.COUNTS : run.WEIGHTS], runs[:, run.WEIGHTS : run.FEATURES]
    if not (
        np.isfinite(runs[:, : run.FEATURES]).all()
        and not np.isinf(runs).any()
        and np.isin(groups, np.arange(1, run.MAX_GROUPS + 1)).all()
        and (np.abs(runs[:, run.MEAN]) < 100).all()
        and (np.abs(values) < 100).all()
        and (runs[:, [run.KILL, run.LONGEST]] >= 0).all()
        and (runs[:, run.KILL] < 1e45).all()
        and (tasks[used] >= 1).all()
        and (weights[used] > 0).all()
        and np.allclose(tasks.sum(axis=1, where=used), runs[:, run.TASKS])
        and np.allclose(weights.sum(axis=1, where=used), runs[:, run.WEIGHT])
    ):
        raise ValueError("a process's runs are out of range")
    return dict(zip(names, np.split(runs, np.cumsum(counts)[:-1]), strict=bool(names)))
