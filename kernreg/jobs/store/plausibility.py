"""Values that cannot be true. They are reported, and count as unknown."""

import time

import numpy as np

from kernreg.common.errors import Count, Row, warn
from kernreg.common.units import DAY, GIB
from kernreg.jobs.arrays import JobArrays

_MAX_RUNTIME = 2 * 366 * DAY
# Grace periods and raised limits let a job run past its limit, but not by this much.
_MAX_OVER_LIMIT, _MAX_GRACE = 4.0, 14 * DAY
_MAX_PAUSE = 90 * DAY  # between start and end, without running
_MAX_GAP = 30 * DAY  # from the present, or from the job before, to a time in the future
_MAX_NODE_MEMORY = 64 * 1024 * GIB
# Where memory is not enforced, small requests are exceeded many times over.
_MAX_OVER_REQUEST, _MAX_EXCESS = 50.0, 512 * GIB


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
    if "memory" in jobs.numbers:
        wrong["memory"] = _too_much_memory(jobs)
    flawed = wrong["submit"] | wrong["start"] | wrong["end"] | wrong.get("memory", False)
    if not flawed.any():
        return jobs, flawed
    wrong = {name: rows & jobs.has(name) for name, rows in wrong.items() if name in jobs.numbers}
    for name, rows in wrong.items():
        # Times that only follow from a wrong run time are no news.
        news = rows if name in ("runtime", "memory") else rows & ~wrong.get("runtime", ~flawed)
        if news.any():
            _report(jobs, name, news)
    if "memory" in wrong and "fullest_node_memory" in jobs.numbers:
        wrong["fullest_node_memory"] = wrong["memory"]
    if "runtime" in wrong and "cpu_time" in jobs.numbers:
        wrong["cpu_time"] = wrong["runtime"]
    blanked = {name: np.where(rows, np.nan, jobs.numbers[name]) for name, rows in wrong.items()}
    return jobs.with_numbers(**blanked), flawed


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
    if name in ("runtime", "memory"):
        shown = f"{value / DAY:,.0f} days" if name == "runtime" else f"{value / GIB:,.0f} GiB"
    else:
        shown = str(np.datetime64(int(value), "s"))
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
