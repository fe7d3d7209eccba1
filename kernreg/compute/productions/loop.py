"""The one loop: live through jobs in time order, forecast each at its submission, learn at its end.

Nothing in it depends on where one call stops and the next goes on.
"""

from typing import NamedTuple

import numpy as np

from kernreg.compute.jit import compiled, inlined, inner
from kernreg.compute.productions import tables as t
from kernreg.compute.productions.answers import SMALL_GROUP, answer
from kernreg.compute.productions.effects import withdraw
from kernreg.compute.productions.learning import (
    RESIDUAL,
    SHIFT_BEFORE,
    SHIFT_BEGAN,
    SHIFT_JOBS,
    UNIT_COST,
    learn,
    learn_cost,
    refresh,
)
from kernreg.compute.productions.lookup import (
    add_group,
    fill_slots,
    find_group,
    knows_more,
    take_labels,
)
from kernreg.compute.productions.margins import adjusted_risk, settle
from kernreg.compute.productions.tables import Tables
from kernreg.compute.requests.calibration import count_verdict
from kernreg.compute.requests.codes import FAILED, KILLED, NO_EVIDENCE, REQUEST
from kernreg.compute.streaming.least_squares import workspace

# Rows of a trace: which jobs a forecast came from, then UNIT_COST and RESIDUAL of `learn`.
TRACE_SIMILAR, TRACE_COST, TRACE_RESIDUAL = range(3)
# Entries of a position: how many jobs have been submitted, have ended and have raised an alarm.
SUBMITTED, ENDED, ALARMS = range(3)
_DONE, _FULL = -1, -2
_TURNAROUND_JOBS = 2000.0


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
    by_submit: np.ndarray
    known_until: np.ndarray  # in the order of submission: the time up to which results are known


class Outputs(NamedTuple):
    """What the loop reads and writes for each job, apart from the model."""

    correction: np.ndarray  # the kernel's
    request: np.ndarray  # NaN until it is made; 0 if there was none to give
    forecasts: np.ndarray  # (n, FORECAST_COLUMNS)
    trace: np.ndarray  # (3, n)
    alarms: np.ndarray  # (rows, 4): the job that noticed, and SHIFT_BEGAN to SHIFT_BEFORE
    position: np.ndarray  # int64


@inlined
def has_room(m: Tables, max_groups: int) -> bool:
    """Whether one more job can end, whatever it adds."""
    return bool(
        m.totals[t.N_GROUPS] + 2 <= min(len(m.groups), max_groups)
        and m.totals[t.N_PARTS] + m.settings[t.N_LABELS] + 1 <= len(m.parts)
        and m.totals[t.N_BODIES] + 2 <= len(m.moments)
    )


@compiled
def live_through(
    arrays: tuple,
    inputs: tuple,
    outputs: tuple,
    calibration: np.ndarray,
    risks: tuple[float, float],
    stops: tuple[int, int, int],
) -> bool:
    """Go on until so many jobs have been submitted and ended. False if it stops for room first.

    `stops` are those two numbers and the most groups; `risks` are by jobs and by core-hours.
    """
    m, jobs, out = Tables(*arrays), Jobs(*inputs), Outputs(*outputs)
    width, p = len(jobs.columns), m.models.shape[2]
    job, work, notes = np.empty(width + 1), workspace(p), np.empty(5)
    steps = np.empty(t.LABEL_VARIANCES + width)
    while True:
        g = _run(m, jobs, out, calibration, risks, stops, job, steps, notes)
        if g < 0:
            return g == _DONE
        refresh(m, g, job, work)


@inner
def _run(
    m: Tables,
    jobs: Jobs,
    out: Outputs,
    calibration: np.ndarray,
    risks: tuple[float, float],
    stops: tuple[int, int, int],
    job: np.ndarray,
    steps: np.ndarray,
    notes: np.ndarray,
) -> int:
    """The part that allocates nothing. Returns a group that is due a refresh, or why it ends."""
    position, width = out.position, len(jobs.columns)
    while position[SUBMITTED] < stops[0] or position[ENDED] < stops[1]:
        i = position[ENDED]
        ending = i < stops[1] and (
            position[SUBMITTED] == stops[0] or jobs.end[i] <= jobs.known_until[position[SUBMITTED]]
        )
        if ending and not has_room(m, stops[2]):
            return _FULL
        if not ending:
            i = jobs.by_submit[position[SUBMITTED]]
        position[ENDED if ending else SUBMITTED] += 1
        for j in range(width):
            job[j] = jobs.columns[j, i]
        if not ending:
            _submit(m, jobs, out, i, job, steps, adjusted_risk(m.totals, risks[0], risks[1]))
            continue
        outcome = jobs.outcome[i]
        if outcome != NO_EVIDENCE and out.request[i] > 0:
            ceiling = jobs.limit[i] if m.settings[t.CAP] else np.nan
            verdict = out.request[i], jobs.value[i], outcome, ceiling
            exceeded = count_verdict(calibration, *verdict)
            size = job[t.CPUS if m.settings[t.TARGET] == t.RUNTIME else t.EVENTS]
            settle(m.totals, verdict, exceeded, size if size > 0 else 1.0, risks[0], risks[1])
        g = find_group(m, job)
        teaches = outcome != NO_EVIDENCE and outcome != FAILED
        if teaches and g < 0:
            g = add_group(m, job)
        elif teaches and knows_more(m, g, job):
            withdraw(m, g)
            take_labels(m, g, job)
            fill_slots(m)
        if g >= 0:
            _note_end(m.groups[g], jobs.submit[i], jobs.end[i], teaches)
        if teaches and _learn(m, g, jobs, out, i, job, steps, notes):
            return g
    return _DONE


@inlined
def _submit(
    m: Tables, jobs: Jobs, out: Outputs, i: int, job: np.ndarray, steps: np.ndarray, risk: float
) -> None:
    submit, new = jobs.submit[i], np.isnan(out.request[i])
    job[t.SITE] *= m.settings[t.SEES_SITE]
    job[t.POWER] *= m.settings[t.SEES_POWER]
    answer(m, job, (risk, jobs.limit[i], out.correction[i], submit), steps, out.forecasts[i])
    out.trace[TRACE_SIMILAR, i] = steps[t.SIMILAR]
    if new:
        request = out.forecasts[i, REQUEST]
        out.request[i] = request if request > 0 else 0.0
    new |= submit > m.totals[t.CLOCK]
    m.totals[t.CLOCK] = max(m.totals[t.CLOCK], submit)
    if steps[t.GROUP_ROW] >= 0 and m.settings[t.TARGET] == t.RUNTIME:
        row = m.groups[int(steps[t.GROUP_ROW])]
        vacant = row[t.OPEN_SERIAL] < 0 and submit > row[t.FINISHED] and row[t.COUNT] < SMALL_GROUP
        # A start that is still to come has no effect before it does.
        if (new and vacant) or row[t.OPEN_SERIAL] == jobs.serial[i]:
            row[t.OPEN_SERIAL], row[t.OPEN_SUBMIT] = jobs.serial[i], submit
            row[t.OPEN_START], row[t.OPEN_LIMIT] = jobs.start[i], jobs.limit[i]
            row[t.OPEN_EVENTS] = job[t.EVENTS]


@inlined
def _note_end(row: np.ndarray, submit: float, end: float, teaches: bool) -> None:
    row[t.FINISHED] = max(row[t.FINISHED], submit)
    if submit >= row[t.OPEN_SUBMIT]:
        row[t.OPEN_SERIAL] = -1.0
    if teaches:
        submit, end = np.floor(submit), np.floor(end)  # exports differ in their last digits
        row[t.FIRST_SUBMIT] = min(row[t.FIRST_SUBMIT], submit)
        row[t.LAST_END] = max(row[t.LAST_END], end) if row[t.COUNT] else end
        jobs = min(row[t.COUNT] + 1, _TURNAROUND_JOBS)
        row[t.TURNAROUND] += (end - submit - row[t.TURNAROUND]) / jobs


@inlined
def _learn(
    m: Tables,
    g: int,
    jobs: Jobs,
    out: Outputs,
    i: int,
    job: np.ndarray,
    steps: np.ndarray,
    notes: np.ndarray,
) -> bool:
    m.groups[g, t.LATEST] = m.totals[t.RESULTS]
    ended = jobs.value[i], jobs.outcome[i] == KILLED, out.correction[i]
    value = learn(m, g, job, ended, steps, notes)
    if np.isnan(value):
        return False
    notes[SHIFT_JOBS] = 0.0
    due = learn_cost(m, g, job, value, steps, notes)
    out.trace[TRACE_COST, i], out.trace[TRACE_RESIDUAL, i] = notes[UNIT_COST], notes[RESIDUAL]
    if notes[SHIFT_JOBS] and out.position[ALARMS] < len(out.alarms):
        alarm = out.alarms[out.position[ALARMS]]
        alarm[0], alarm[1] = i, notes[SHIFT_BEGAN]
        alarm[2], alarm[3] = notes[SHIFT_JOBS], notes[SHIFT_BEFORE]
        out.position[ALARMS] += 1
    return due
