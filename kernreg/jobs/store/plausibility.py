"""Values that cannot be true. They are reported, and count as unknown."""

import time
from functools import reduce

import numpy as np

from kernreg.common.errors import Count, Row, warn
from kernreg.common.units import DAY, GIB
from kernreg.jobs.arrays import JobArrays
from kernreg.jobs.schema import SCHEMA, TIME_COLUMNS

_MAX_RUNTIME = 2 * 366 * DAY
# Grace periods and raised limits let a job run past its limit, but not by this much.
_MAX_OVER_LIMIT, _MAX_GRACE = 4.0, 14 * DAY
_MAX_PAUSE = 90 * DAY  # between start and end, without running
_MAX_GAP = 30 * DAY  # from the present, or from the job before, to a time in the future
_MAX_THREADS = 1024  # for each core of a job, which may take its whole node
_MAX_NODE_MEMORY = 64 * 1024 * GIB
# Where memory is not enforced, small requests are exceeded many times over.
_MAX_OVER_REQUEST, _MAX_EXCESS = 50.0, 512 * GIB
# Beyond these, a number is a counter that has wrapped, or would overflow in a sum of squares.
_MAX_COUNT, _MAX_AMOUNT, _MIN_AMOUNT, _MAX_OTHER = 1e8, 1e18, 1e-9, 1e30
_COUNTS = ("cpus", "nodes", "tasks", "gpus", "attempt")
_SHOWN_IN = {"runtime": (DAY, "days"), "memory": (GIB, "GiB")}


@np.errstate(over="ignore")  # what overflows is out of range
def plausible(jobs: JobArrays, clock: float) -> tuple[JobArrays, np.ndarray]:
    """The jobs without impossible values, and a mask of those that had any.

    `clock` is the latest time known to be right, in seconds; -inf if there is none.
    """
    submit, start, end = jobs.number("submit"), jobs.number("start"), jobs.number("end")
    runtime = jobs.number("runtime")
    limit = np.fmax(jobs.number("requested_time"), jobs.number("asked_time"))
    wrong = {"runtime": runtime > np.fmin(_MAX_OVER_LIMIT * limit + _MAX_GRACE, _MAX_RUNTIME)}
    # An unset time is often written as 1970, from which a scheduler then counts the run time.
    unset = (start < submit - _MAX_PAUSE) & (runtime > _MAX_PAUSE)
    wrong["runtime"] |= unset
    horizon = _horizon(np.fmin(submit, start), end, clock)
    wrong["submit"] = submit > horizon
    wrong["start"] = (start > horizon) | (start < submit - _MAX_PAUSE) | wrong["runtime"]
    too_late = (end - start > runtime + _MAX_PAUSE) & ~wrong["start"]
    wrong["end"] = (end > horizon) | too_late | (wrong["runtime"] & (end - submit > runtime / 2))
    if "cpu_time" in jobs.numbers:
        threads = _MAX_THREADS * np.fmax(jobs.number("cpus"), 1)
        busy = jobs.numbers["cpu_time"] > threads * np.maximum(runtime, DAY / 24)
        wrong |= {"cpu_time": busy, "time_per_event": busy}
    if "memory" in jobs.numbers:
        wrong["memory"] = _too_much_memory(jobs)
    for name in jobs.numbers.keys() - TIME_COLUMNS:
        if (absurd := _out_of_range(name, jobs.numbers[name])) is not None:
            wrong[name] = absurd | wrong.get(name, False)
    flawed = reduce(np.logical_or, wrong.values())
    if not flawed.any():
        return jobs, flawed
    wrong = {name: rows & jobs.has(name) for name, rows in wrong.items() if name in jobs.numbers}
    for name, rows in wrong.items():
        # Times that only follow from a wrong run time are no news.
        news = rows & ~wrong.get("runtime", ~flawed) if name in TIME_COLUMNS else rows
        if news.any():
            _report(jobs, name, news)
    if "memory" in wrong and "fullest_node_memory" in jobs.numbers:
        wrong["fullest_node_memory"] = wrong["memory"] | wrong.get("fullest_node_memory", False)
    if "runtime" in wrong and "cpu_time" in jobs.numbers:
        wrong["cpu_time"] = wrong["runtime"] | wrong.get("cpu_time", False)
    blanked = {name: np.where(rows, np.nan, jobs.numbers[name]) for name, rows in wrong.items()}
    return jobs.with_numbers(**blanked), flawed


def _out_of_range(name: str, values: np.ndarray) -> np.ndarray | None:
    """A mask, or None if no value is."""
    if name not in SCHEMA:
        return np.abs(values) > _MAX_OTHER
    most = _MAX_COUNT if name in _COUNTS else _MAX_AMOUNT
    if len(values) == 1 and not (values[0] > most or 0 < values[0] < _MIN_AMOUNT):
        return None
    return (values > most) | ((values > 0) & (values < _MIN_AMOUNT))


def _horizon(begin: np.ndarray, end: np.ndarray, clock: float) -> float:
    """The latest time that can be true. A simulated log may run on into the future."""
    trusted = max(time.time(), clock)
    if not (np.fmax(begin, end) > trusted + _MAX_GAP).any():
        return trusted + _MAX_GAP
    if clock == -np.inf and not np.isnan(begin).all():
        trusted = max(trusted, float(np.nanquantile(begin, 0.5, method="lower")))
    times = np.concatenate([[trusted], begin, end])
    times = np.append(np.sort(times[times >= trusted]), np.inf)
    return float(times[np.argmax(np.diff(times) > _MAX_GAP)]) + _MAX_GAP


def _too_much_memory(jobs: JobArrays) -> np.ndarray:
    memory, nodes = jobs.numbers["memory"], jobs.number("nodes")
    nodes = np.fmax(np.where(nodes > 0, nodes, jobs.number("cpus") / 16), 1)
    request = np.fmax(jobs.number("requested_memory"), jobs.number("asked_memory"))
    excessive = (memory > _MAX_OVER_REQUEST * request) & (memory - request > _MAX_EXCESS * nodes)
    return (memory > _MAX_NODE_MEMORY * nodes) | (excessive & ~jobs.has("memory_is_virtual"))


def _report(jobs: JobArrays, name: str, rows: np.ndarray) -> None:
    first = int(rows.argmax())
    value, (codes, ids) = jobs.numbers[name][first], jobs.label("job_id")
    if name in TIME_COLUMNS:
        shown = str(np.datetime64(int(value), "s"))
    elif name in _SHOWN_IN and 1 < value < _MAX_AMOUNT:
        shown = f"{value / _SHOWN_IN[name][0]:,.0f} {_SHOWN_IN[name][1]}"
    else:
        shown = f"{value:g}"
    warn(
        *(
            Count(int(rows.sum()), "job"),
            f" with a {name} that cannot be true, such as {shown} in ",
        ),
        f"job {ids[codes[first]]!r}" if codes[first] >= 0 else Row(first + 1),
        "; it counts as unknown until a corrected record comes",
        kind="impossible_values",
        place=name,
    )
