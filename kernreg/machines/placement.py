"""Choose a machine for each task from predicted run times."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kernreg.common import progress
from kernreg.common.errors import InputError, warn
from kernreg.common.text import column_key, listed
from kernreg.common.units import BYTES_IN, parse_size, readable_size
from kernreg.estimators.encoding import Encoding, as_frame, factorise
from kernreg.jobs.column_names import find_column, split_unit
from kernreg.jobs.table import filled_columns
from kernreg.machines.scheduling import Floats, Indices, schedule

# For each role, the columns that can fill it, in order of preference.
_TASK_NAME = ("task_id", "job_id", "id", "task", "name")
_TASK_MEMORY = ("requested_memory", "memory")
_MACHINE_NAME = ("machine", "host", "hostname", "name", "id")
_MACHINE_MEMORY = ("free_memory", "memory", "memory_size")
LABEL_COLUMNS = (*_TASK_NAME, *_MACHINE_NAME)


@dataclass(frozen=True)
class Plan:
    """Where and when each task runs, by predicted times in seconds from the plan's start.

    `assignments` has a row for each task, in the tasks' order, with the columns `task`, `machine`,
    `slot` (from 1), `start`, `end` and `estimate`. `makespan` is the last `end`.
    """

    assignments: pd.DataFrame
    makespan: float


def place(model: Any, tasks: Any, machines: Any) -> Plan:
    """Predict every task on every machine, and assign the tasks so that the last ends early.

    Args:
        model: Estimates seconds, from features that the two tables hold between them.
        tasks: A pandas or polars frame. A task needs its `requested_memory` or `memory`.
        machines: A frame. A machine runs `slots` tasks at once (1 without that column), as long
            as they fit its `free_memory`, `memory` or `memory_size`.
    """
    tasks, machines = _as_frame(tasks, "tasks"), _as_frame(machines, "machines")
    if len(machines) == 0:
        raise InputError("the table of machines has no rows")
    task_names = _names(tasks, _TASK_NAME)
    machine_names = _numbered(_names(machines, _MACHINE_NAME))
    slots = _slots(machines)
    needs = _read_sizes(tasks, _TASK_MEMORY, "tasks")
    capacities = _read_sizes(machines, _MACHINE_MEMORY, "machines")
    times, predicted_needs = _predict(model, tasks, machines)
    needs = np.where(np.isnan(needs), predicted_needs, needs)
    _warn_of_unknown_memory(needs, capacities)
    needs, capacities = np.ceil(np.nan_to_num(needs)), np.nan_to_num(capacities, nan=np.inf)
    _check_every_task_fits(task_names, times, needs, capacities[slots > 0].max())

    best = schedule(times, slots, needs, capacities)
    assignments = pd.DataFrame(
        {
            "task": task_names,
            "machine": machine_names.to_numpy()[best.machine],
            "slot": best.slot + 1,
            "start": best.start,
            "end": best.end,
            "estimate": times[np.arange(len(times)), best.machine],
        }
    )
    return Plan(assignments, best.makespan)


def _as_frame(table: Any, what: str) -> pd.DataFrame:
    if (frame := as_frame(table)) is None:
        raise InputError(f"{what} must be a pandas or polars frame, not {type(table).__name__}")
    return frame.reset_index(drop=True)


def _names(table: pd.DataFrame, candidates: Iterable[str]) -> "pd.Series[str]":
    row_numbers = pd.Series(table.index + 1).astype(str)
    if (column := find_column(candidates, filled_columns(table))) is None:
        return row_numbers
    return table[column].astype(str).where(table[column].notna(), row_numbers)


def _numbered(names: "pd.Series[str]") -> "pd.Series[str]":
    """Tell apart machines that are listed by their type: `c2 #1`, `c2 #2`."""
    count = (names.groupby(names).cumcount() + 1).astype(str)
    return names.mask(names.duplicated(keep=False), names + " #" + count)


def _slots(machines: pd.DataFrame) -> Indices:
    if (column := find_column("slots", filled_columns(machines))) is None:
        return np.ones(len(machines), dtype=np.intp)
    given = machines[column].astype(object)
    slots = pd.to_numeric(given.where(given.notna(), 1), errors="coerce").to_numpy(float)
    for row, count in enumerate(slots):
        if not (count >= 0 and count.is_integer()):
            raise InputError(
                f"machines, row {row + 1}, column {column!r}: {given[row]} is not a number of slots"
            )
    if not slots.any():
        raise InputError(f"machines, column {column!r}: no machine has a slot")
    return np.minimum(slots, np.iinfo(np.int32).max).astype(np.intp)


def _read_sizes(table: pd.DataFrame, candidates: Iterable[str], what: str) -> Floats:
    """Turn the candidate columns into bytes, and return each row's first; NaN where it has none."""
    first = np.full(len(table), np.nan)
    filled = filled_columns(table)
    with_unit: dict[Any, str] = {split_unit(str(name))[0]: name for name in filled}
    for candidate in candidates:
        column = find_column(candidate, filled) or with_unit.get(find_column(candidate, with_unit))
        if column is None:
            continue
        unit = split_unit(column)[1]
        sizes = np.full(len(table), np.nan)
        for row, text in table[column].dropna().astype(str).items():
            try:
                sizes[row] = parse_size(text, BYTES_IN.get(unit, 1))
            except InputError as error:
                raise InputError(f"{what}, row {row + 1}, column {column!r}: {error}") from error
        if not unit:  # as a feature, `memory_gb` stays in its unit
            table[column] = sizes
        first = np.where(np.isnan(first), sizes, first)
    return first


def _predict(model: Any, tasks: pd.DataFrame, machines: pd.DataFrame) -> tuple[Floats, Floats]:
    """Seconds for each task and machine, and each task's memory if the model predicts that too."""
    times, memory = np.empty((len(tasks), len(machines))), np.full(len(tasks), np.nan)
    if len(tasks) == 0:
        return times, memory
    features = _feature_names(model)
    from_tasks, from_machines = _split_features(features, tasks, machines)
    _warn_of_unseen_machines(model, from_machines)
    for machine in range(len(machines)):
        progress.report("Predicting", machine, len(machines))
        state = from_machines.iloc[[machine] * len(tasks)].reset_index(drop=True)
        pairs = pd.concat([from_tasks, state], axis="columns")
        predicted = model.predict(pairs if features is None else pairs[features])
        if isinstance(predicted, pd.DataFrame):  # a JobPredictor's
            unknown = pd.Series(np.nan, index=predicted.index)
            memory = np.fmax(memory, predicted.get("memory_request", unknown).to_numpy(float))
            predicted = predicted.get("runtime_estimate", unknown)
        times[:, machine] = np.asarray(predicted, dtype=float)
    if (times < 0).any():
        warn(f"{(times < 0).sum():,} estimates are negative, and are taken as 0")
    return np.maximum(times, 0), memory


def _feature_names(model: Any) -> list[str] | None:
    """The columns that the model reads; None if it takes whatever a table has."""
    if by := getattr(model, "by", None):  # a GroupedRegressor
        return list(dict.fromkeys([*(_feature_names(model.fallback_) or ()), by]))
    return list(model.feature_names_in_) if hasattr(model, "feature_names_in_") else None


def _split_features(
    features: list[str] | None, tasks: pd.DataFrame, machines: pd.DataFrame
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The model's features, in its spelling, split by the table that they come from."""
    in_tasks = {column_key(name): name for name in tasks.columns}
    in_machines = {column_key(name): name for name in machines.columns}
    for own in map(column_key, ("name", "id")):  # Both tables label their own rows with these.
        if own in in_tasks:
            in_machines.pop(own, None)
    from_tasks, from_machines = tasks[[]], machines[[]]
    for feature in features or {**in_tasks, **in_machines}.values():
        key = column_key(feature)
        if key in in_machines:
            from_machines[feature] = machines[in_machines[key]]
            if key in in_tasks and features:
                warn(f"both tables have the column {feature!r}; the machines' is used")
        elif key in in_tasks:
            from_tasks[feature] = tasks[in_tasks[key]]
        else:
            raise InputError(
                f"neither the tasks nor the machines have the model's feature {feature!r}"
            )
    if from_machines.columns.empty and len(machines) > 1:
        warn("the model uses no column of the machines, so it takes them all to be equally fast")
    return from_tasks, from_machines


def _warn_of_unseen_machines(model: Any, machines: pd.DataFrame) -> None:
    encoding = getattr(model, "_encoding", Encoding([], []))
    for name, known in zip(encoding.labels, encoding.categories, strict=True):
        if known is None or name not in machines:
            continue
        if unseen := sorted(set(factorise(machines[name])[1]).difference(known)):
            warn(f"the model has seen no {name} {listed(unseen[:5])}, so it can only guess there")


def _warn_of_unknown_memory(needs: Floats, capacities: Floats) -> None:
    if np.isnan(capacities).any() and not np.isnan(needs).all():
        warn(f"{np.isnan(capacities).sum():,} machines state no memory, so any task fits them")
    if 0 < np.isnan(needs).sum() < len(needs) and not np.isnan(capacities).all():
        warn(f"{np.isnan(needs).sum():,} tasks state no memory, so they are taken to need none")


def _check_every_task_fits(
    names: "pd.Series[str]", times: Floats, needs: Floats, max_memory: float
) -> None:
    if (too_large := needs > max_memory).any():
        row = int(too_large.argmax())
        raise InputError(
            f"task {names[row]!r} (row {row + 1}) needs {readable_size(needs[row])} of memory, "
            f"and no machine has more than {readable_size(max_memory)}"
        )
    if (unknown := ~np.isfinite(times).all(axis=1)).any():
        row = int(unknown.argmax())
        raise InputError(f"the model has no run time for task {names[row]!r} (row {row + 1})")
