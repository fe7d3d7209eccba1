"""The one loop: take jobs in time order, forecast each at its submission, and learn at its end.

Nothing in it depends on where one call stops and the next goes on.
"""

from typing import Any, NamedTuple

import numpy as np

from kernreg.compute.jit import compiled, inlined, inner
from kernreg.compute.productions.answers import Terms, answer, terms_of
from kernreg.compute.productions.effects import remove_messages
from kernreg.compute.productions.learning import learn_cost, learn_residual, refresh
from kernreg.compute.productions.lookup import (
    add_group,
    enter_group,
    fill_slots,
    find_or_pool,
    has_new_label,
    take_labels,
)
from kernreg.compute.productions.screening import is_odd
from kernreg.compute.productions.tables import CPUS, EVENTS, POWER, SITE, STEPS, Tables
from kernreg.compute.requests.calibrator import Gains, calibrate
from kernreg.compute.requests.codes import FAILED, KILLED, MEASURED, REQUEST
from kernreg.compute.streaming.least_squares import workspace

_TURNAROUND_JOBS = 2000


class Jobs(NamedTuple):
    """n jobs, sorted by their end. Arrays have shape (n,) unless another is given."""

    columns: np.ndarray  # (job columns, n)
    serial: np.ndarray
    submit: np.ndarray
    start: np.ndarray
    end: np.ndarray
    limit: np.ndarray
    value: np.ndarray
    outcome: np.ndarray
    correction: np.ndarray  # the kernel's
    # The loop writes these.
    request: np.ndarray  # NaN until it is made; 0 if there was none to give
    forecasts: np.ndarray  # (n, FORECAST_COLUMNS)
    trace: np.ndarray  # of TRACE


@compiled
def process_events(
    arrays: tuple,
    calibration: np.ndarray,
    inputs: tuple,
    events: np.ndarray,
    call: tuple[tuple, int],
) -> int:
    """Take events as `event_order` gives them. Returns how many; the rest need more room.

    `call` is the `Gains` and the most groups.
    """
    m = Tables(arrays[0][0], arrays[1][0], *arrays[2:])
    jobs, gains = Jobs(*inputs), Gains(*call[0])
    job, scratch = np.empty(len(jobs.columns) + 1), np.empty(len(jobs.columns))
    steps, work, done, g = np.empty(1, STEPS), workspace(m.models.shape[2]), 0, 0
    while g >= 0:
        more, g = _run(m, calibration, gains, jobs, events[done:], call[1], job, steps[0], scratch)
        done += more
        if g >= 0:
            refresh(m, g, job, work)
    return done


@inner
def _run(
    m: Tables,
    calibration: np.ndarray,
    gains: Gains,
    jobs: Jobs,
    events: np.ndarray,
    max_groups: int,
    job: np.ndarray,
    steps: Any,
    scratch: np.ndarray,
) -> tuple[int, int]:
    """The part that allocates nothing. Returns the events taken, and a group to refresh or -1."""
    for done in range(len(events)):
        i = max(events[done], ~events[done])
        for j in range(len(jobs.columns)):
            job[j] = jobs.columns[j, i]
        if events[done] >= 0:
            _submit(m, jobs, i, job, steps, scratch, terms_of(calibration, gains, 1.0, True))
            continue
        if not _has_room(m, max_groups):
            return done, -1
        g, value, outcome = find_or_pool(m, job), jobs.value[i], jobs.outcome[i]
        is_result = (outcome == MEASURED) | (outcome == KILLED)
        odd = g >= 0 and is_odd(m, m.groups[g], job, value)
        jobs.trace[i].odd, is_result = odd and is_result, is_result and not odd
        # A job that stalled or crashed is no evidence of the time that it needed.
        if is_result or (outcome == FAILED and not (odd or m.settings.is_wall_time)):
            ceiling = jobs.limit[i] if m.settings.cap else np.nan
            width = job[EVENTS if m.settings.is_per_event else CPUS]
            width = width if width > 0 else 1.0
            calibrate(calibration, gains, jobs.request[i], value, outcome, ceiling, width, 1.0)
        if is_result and g < 0:
            g = add_group(m, job)
        elif is_result and has_new_label(m, g, job):
            remove_messages(m, g)
            take_labels(m, g, job)
            fill_slots(m)
        if g >= 0:
            _note_end(m.groups[g], jobs.submit[i], jobs.end[i], is_result)
        if is_result:
            m.groups[g].latest, trace = m.totals.results, jobs.trace[i]
            ended = value, outcome == KILLED, jobs.correction[i]
            learn_residual(m, g, job, ended, steps, scratch, trace)
            _note_start(m.groups[g], np.fmax(jobs.submit[i], jobs.start[i]))
            success = value, jobs.submit[i], jobs.start[i], jobs.end[i]
            due = outcome == MEASURED and learn_cost(m, g, job, success, steps, scratch, trace)
            if m.groups[g].count == m.settings.own_jobs:
                enter_group(m, g)
            if due:
                return done + 1, g
    return len(events), -1


@inlined
def _has_room(m: Tables, max_groups: int) -> bool:
    """Whether one more job can end, whatever it adds."""
    return bool(
        m.totals.groups < min(len(m.groups), max_groups)
        and m.totals.families < len(m.families)
        and m.totals.parts + m.settings.labels <= len(m.parts)
        and m.totals.sites < len(m.sites)
        and m.totals.stats + 2 <= len(m.moments)
    )


@inlined
def _submit(
    m: Tables, jobs: Jobs, i: int, job: np.ndarray, steps: Any, scratch: np.ndarray, terms: Terms
) -> None:
    submit, new, forecast = jobs.submit[i], np.isnan(jobs.request[i]), jobs.forecasts[i]
    job[SITE] *= m.settings.sees_site
    job[POWER] *= m.settings.sees_power
    answer(m, job, terms, (jobs.limit[i], jobs.correction[i], submit), steps, scratch, forecast)
    jobs.trace[i].similar = steps.similar
    if new:
        jobs.request[i] = forecast[REQUEST] if forecast[REQUEST] > 0 else 0.0
    new |= submit > m.totals.clock
    m.totals.clock = max(m.totals.clock, submit)
    if steps.group >= 0 and m.settings.is_wall_time:
        group = m.groups[steps.group]
        vacant = group.open_serial < 0 and submit > group.finished
        # A start that is still to come has no effect before it does.
        if (new and vacant) or group.open_serial == jobs.serial[i]:
            group.open_serial, group.open_submit = jobs.serial[i], submit
            group.open_start, group.open_limit = jobs.start[i], jobs.limit[i]
            group.open_events = job[EVENTS]


@inlined
def _note_start(group: Any, start: float) -> None:
    """The last jobs of a production to end are its slowest, and say nothing of the next."""
    if np.floor(start) >= group.latest_start:
        group.latest_start, group.latest_residual = np.floor(start), group.recent_residual


@inlined
def _note_end(group: Any, submit: float, end: float, is_result: bool) -> None:
    group.finished = max(group.finished, submit)
    if submit >= group.open_submit:
        group.open_serial = -1
    if is_result:
        submit, end = np.floor(submit), np.floor(end)  # exports differ in their last digits
        group.first_submit = min(group.first_submit, submit)
        group.last_end = max(group.last_end, end) if group.count else end
        jobs = min(group.count + 1, _TURNAROUND_JOBS)
        group.turnaround += (end - submit - group.turnaround) / jobs
