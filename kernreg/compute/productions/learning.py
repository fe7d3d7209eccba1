"""What one job that has ended teaches its group, its family and its site."""

import numpy as np

from kernreg.compute.jit import compiled, inlined, inner
from kernreg.compute.productions import nodes
from kernreg.compute.productions import tables as t
from kernreg.compute.productions.answers import (
    AFTER_A_KILL,
    RECENT_JOBS,
    SMALL_GROUP,
    features_say,
    from_group,
    from_parts,
    size_of,
    usual_node,
)
from kernreg.compute.productions.effects import announce, sweep, withdraw
from kernreg.compute.productions.lookup import copy_cells, label_column, own_body
from kernreg.compute.productions.margins import BORROWED_ERRORS, add_error, thin_errors
from kernreg.compute.productions.slopes import MIN_RELATIVE, column_mean, keep_as_prior, rescale
from kernreg.compute.productions.start_up import add_work, split_work
from kernreg.compute.productions.tables import Tables
from kernreg.compute.streaming.cusum import SLOPE_MEMORY, close_alarm, watch_error
from kernreg.compute.streaming.least_squares import fit_model
from kernreg.compute.streaming.moments import COMOMENT, WEIGHT, add_values

# What `learn` notes of a job: its cost, the linear estimate's error as a share of the level,
# and if it gave a shift away, the result at which that began, its results, and the cost before.
UNIT_COST, RESIDUAL, SHIFT_BEGAN, SHIFT_JOBS, SHIFT_BEFORE = range(5)
WANDER_JOBS = 256.0
# Slopes are refitted after every result at first, and then after every 100. From then on a group
# also teaches its family only one job in 16, so that no production outweighs the others.
_YOUNG, _REFIT_AFTER, _THINNING = 256, 100, 16
_NOISE_JOBS, _LENT_NOISE = 500.0, 5.0
_SAME_UNIT = 1.25
_MIN_GROUPS = 6  # before features may explain how groups differ; early slopes are wild
_MIN_FOR_SITES = 3  # results of a group, before its errors say something of a site
_KILL_EXCESS, _MIN_KILL_EXCESS = 1.5, 1.05  # a killed job counts as so much further out


@inlined
def learn(
    m: Tables,
    g: int,
    job: np.ndarray,
    ended: tuple[float, bool, float],
    steps: np.ndarray,
    notes: np.ndarray,
) -> float:
    """Learn errors and nodes from a job's (value, whether it was killed, kernel's correction).

    Returns its cost, for `learn_cost`. A killed job is only a bound, and has none.
    """
    value, killed, correction = ended
    row, f = m.groups[g], int(m.groups[g, t.FAMILY])
    family, taught = m.groups[f], row[t.COUNT] > 0
    nodes.note_power(m, job[t.POWER])
    site, speed = nodes.known_site(m, job[t.SITE]), nodes.speed_of(m, job[t.POWER])
    usual = usual_node(m, g, f)
    node = nodes.node_factor(m, family, site, speed, usual)
    if taught:
        from_group(m, g, job, steps)
    else:
        from_parts(m, f, job, steps)
    plain = steps[t.LEVEL] * steps[t.SIZE]
    ratio = value / (plain * max(steps[t.RELATIVE] + correction, MIN_RELATIVE))
    notes[RESIDUAL] = value / (plain * node) - steps[t.RELATIVE] if taught else np.nan

    news = killed and ratio > 0 and (row[t.COUNT] < SMALL_GROUP or row[t.LAST_KILLED] > 0)
    row[t.FLOOR], row[t.LAST_KILLED] = AFTER_A_KILL * ratio / usual if news else 0.0, killed
    if killed:
        if not (taught and ratio > node):
            return np.nan
        ratio = node * max((ratio / node) ** _KILL_EXCESS, _MIN_KILL_EXCESS * ratio / node)
    if taught:
        own, lent = m.errors[own_body(m, g)], m.errors[own_body(m, f)]
        known = t.KNOWS_SITE * (site >= 0 and job[t.SITE] != 0) + t.KNOWS_POWER * (speed > 0)
        for view in range(known + 1):
            if view & known == view:
                seen = site if view & t.KNOWS_SITE or (view and job[t.SITE] == 0) else -1
                factor = nodes.node_factor(m, family, seen, speed * (view >= t.KNOWS_POWER), usual)
                add_error(own[view], lent[view], ratio / factor)
        _note_error(row, family, np.log(ratio / node), ratio / usual - 1)
        if row[t.COUNT] >= _MIN_FOR_SITES and (speed or job[t.SITE]):
            nodes.learn_site(m, family, job[t.SITE], speed, ratio)
    if killed:
        return np.nan
    # By events, as jobs that fit themselves to a slot take more of them on a fast node.
    weight = (
        min(job[t.EVENTS] / row[t.MEAN_EVENTS], 4.0)
        if job[t.EVENTS] * row[t.MEAN_EVENTS] > 0
        else 1.0
    )
    row[t.NODE] += (node - row[t.NODE]) * weight / (min(row[t.COUNT], nodes.MEMORY) + weight)
    family[t.NODE] += (
        (node - family[t.NODE]) * weight / (min(family[t.COUNT], nodes.MEMORY) + weight)
    )
    steps[t.NODE_FACTOR] = node
    if row[t.COUNT] < _YOUNG or np.int64(row[t.COUNT]) % _THINNING == 0:
        _summarise(m.totals[t.OVERALL :], value)
        _summarise(family[t.USUAL_JOB :], value / node)
    return value / node


@inlined
def _note_error(row: np.ndarray, family: np.ndarray, error: float, blind_error: float) -> None:
    """Follow the size of the errors, and their mean over the latest few and the latest many."""
    reach = 3 * np.sqrt(row[t.NOISE]) + 2 * max(row[t.RECENT], 0.0)
    row[t.RECENT] += (min(max(error, -reach), reach) - row[t.RECENT]) / RECENT_JOBS
    square = min(error**2, 25 * family[t.NOISE] + 1)
    if row[t.COUNT] == 1:
        row[t.NOISE] = family[t.NOISE]
    row[t.NOISE] += (square - row[t.NOISE]) / min(row[t.COUNT] + _LENT_NOISE, _NOISE_JOBS)
    family[t.NOISE] += (square - family[t.NOISE]) / min(family[t.COUNT] + 1, nodes.MEMORY)
    blind_error = min(blind_error, 10.0)
    step = 1 / min(family[t.COUNT], 25 * nodes.MEMORY)
    family[t.BLIND_NOISE] += step * (blind_error**2 - family[t.BLIND_NOISE])
    row[t.WANDER] += (blind_error - row[t.WANDER]) / WANDER_JOBS
    if row[t.COUNT] >= WANDER_JOBS:
        step = 1 / min(family[t.COUNT] - WANDER_JOBS + 1, 25 * nodes.MEMORY)
        family[t.WANDER] += step * (row[t.WANDER] ** 2 - family[t.WANDER])


@inner
def _summarise(summary: np.ndarray, value: float) -> None:
    summary[0] += 1
    step, off = 1 / min(summary[0], 25 * nodes.MEMORY), np.log(value) - summary[2]
    summary[1] += step * (value - summary[1])
    summary[2] += step * off
    summary[3] = (1 - step) * (summary[3] + step * off**2)


@inlined
def learn_cost(
    m: Tables, g: int, job: np.ndarray, value: float, steps: np.ndarray, notes: np.ndarray
) -> bool:
    """Teach a group a value from `learn`. True if `refresh` is due."""
    row, f = m.groups[g], int(m.groups[g, t.FAMILY])
    family, body, first = m.groups[f], own_body(m, g), row[t.COUNT] == 0
    moments, labels = m.moments[body], int(m.settings[t.N_LABELS])
    p, per_job = m.models.shape[2], m.settings[t.TARGET] == t.RUNTIME
    events = row[t.MEAN_EVENTS]
    if job[t.EVENTS] > 0 and m.settings[t.TARGET] != t.MEMORY:
        if per_job and events == 0 and not first:
            _count_in_events(m, g, job[t.EVENTS])
        events = job[t.EVENTS]
        _note_events(row, family, events)
    splits = events > 0 and (
        row[t.SUM_1] > 0 or bool(m.settings[t.WITH_START_UP] and not job[t.HAS_INPUT])
    )
    work = value if per_job else value * events
    if splits and row[t.SUM_1] == 0:
        if first:
            row[t.NOISE], row[t.COST] = family[t.NOISE], work / events
        else:
            usual = row[t.COST] * row[t.MEAN_EVENTS]
            add_work(row, row[t.MEAN_EVENTS], usual, usual, row[t.SINCE])
    expected = row[t.START_UP] + row[t.COST] * events
    if splits and first:
        add_work(row, events, work, expected, 1.0)
        split_work(row, family)
    cost = value / size_of(m, events, row[t.START_UP] / row[t.COST] if splits else 0.0)
    notes[UNIT_COST] = cost

    if first:
        _borrow_slopes(m, g, f, job, cost)
    elif m.settings[t.WITH_DRIFT]:
        estimate = row[t.COST] * steps[t.RELATIVE]
        chart = watch_error(m.watches[body], cost, estimate, row[t.COST], int(m.totals[t.RESULTS]))
        if chart >= 0:
            _start_afresh(m, g, chart, notes)
    row[t.LARGEST] = max(row[t.LARGEST], cost * steps[t.NODE_FACTOR])
    values = job[t.LABELS + labels :]
    values[p] = cost
    add_values(moments, values, steps)
    row[t.COST] = row[t.COST] if splits else column_mean(moments, p)
    if splits and not first:
        add_work(row, events, work, expected, 1.0)
        split_work(row, family)
    if (
        row[t.UNIT]
        and row[t.REPORTING]
        and (row[t.COUNT] < _YOUNG or np.int64(row[t.COUNT]) % _THINNING == 0)
    ):
        values[p] = cost / row[t.UNIT]
        add_values(m.moments[own_body(m, f)], values, steps)
        family[t.UNFITTED] += 1

    m.totals[t.RESULTS] += 1
    family[t.LATEST] = row[t.LATEST] = m.totals[t.RESULTS]
    family[t.COUNT] += 1
    row[t.COUNT] += 1
    row[t.SINCE] += 1
    row[t.UNFITTED] += 1
    for k in range(labels):
        m.parts[int(row[label_column(k) + t.PART]), t.COUNT] += 1
    largest = int(m.totals[t.LARGEST_FAMILY])
    if largest < 0 or family[t.COUNT] > m.groups[largest, t.COUNT]:
        m.totals[t.LARGEST_FAMILY] = f
    stale = row[t.SINCE] <= _YOUNG or row[t.UNFITTED] >= _REFIT_AFTER
    return bool(_has_news(row) or (stale and _has_spread(moments)))


@inlined
def _has_spread(moments: np.ndarray) -> bool:
    varied = False
    for j in range(moments.shape[1] - 1):
        varied |= moments[COMOMENT, j, j] > 0
    return varied


@inlined
def _has_news(row: np.ndarray) -> bool:
    """A group reports its cost each time its results have doubled."""
    since = np.int64(row[t.SINCE])
    return bool(since & (since - 1) == 0 or not row[t.REPORTING])


@inlined
def _note_events(row: np.ndarray, family: np.ndarray, events: float) -> None:
    if row[t.MEAN_EVENTS] > 0:
        step, off = 1 / min(row[t.COUNT] + 1, nodes.MEMORY), events - row[t.MEAN_EVENTS]
        square = min((off / row[t.MEAN_EVENTS]) ** 2, 4.0)
        row[t.EVENTS_VARIANCE] += step * (square - row[t.EVENTS_VARIANCE])
        events = row[t.MEAN_EVENTS] + step * off
    family[t.MEAN_EVENTS] = row[t.MEAN_EVENTS] = events


@inner
def _count_in_events(m: Tables, g: int, events: float) -> None:
    """A group's first job that tells its events: take the earlier ones to have had as many."""
    row, body = m.groups[g], int(m.groups[g, t.BODY])
    withdraw(m, g)
    rescale(m.moments[body], m.models[body], 1 / events)
    row[t.COST] /= events
    row[t.LARGEST] /= events
    for i in range(m.watches.shape[1]):
        m.watches[body, i] = 0.0


@inner
def _borrow_slopes(m: Tables, g: int, f: int, job: np.ndarray, cost: float) -> None:
    """Start a group with its family's slopes, scaled to its first job."""
    body, lender, p = int(m.groups[g, t.BODY]), int(m.groups[f, t.BODY]), m.models.shape[2]
    if m.moments[lender, WEIGHT, p, p] > 0:
        copy_cells(m.moments[lender], m.moments[body])
        expected = column_mean(m.moments[lender], p) * features_say(m, f, job)
        rescale(m.moments[body], m.models[body], cost / expected)
        m.groups[g, t.BORROWED] = keep_as_prior(
            m.moments[body], m.groups[f, t.BORROWED], m.settings[t.LENT_JOBS]
        )


@inner
def _start_afresh(m: Tables, g: int, chart: int, notes: np.ndarray) -> None:
    """After a lasting shift, forget the level and most errors, and keep the slopes."""
    row, body = m.groups[g], int(m.groups[g, t.BODY])
    began, jobs, before, after = close_alarm(m.watches[body], chart)
    notes[SHIFT_BEGAN], notes[SHIFT_JOBS], notes[SHIFT_BEFORE] = began, jobs, before
    row[t.BORROWED] = keep_as_prior(m.moments[body], row[t.BORROWED], SLOPE_MEMORY)
    row[t.LARGEST] = 0.0
    row[t.SHIFT], row[t.SINCE], row[t.RECENT], row[t.WANDER] = after / before, 0.0, 0.0, 0.0
    for column in range(t.SUM_1, t.SUM_EW + 1):
        row[column] = 0.0
    for view in range(m.errors.shape[1]):
        thin_errors(m.errors[body, view], BORROWED_ERRORS)


@compiled
def refresh(m: Tables, g: int, job: np.ndarray, work: np.ndarray) -> None:
    """Refit the slopes of a group and its family, and report its cost. Overwrites the features."""
    f, p = int(m.groups[g, t.FAMILY]), m.models.shape[2]
    _refit(m, g, work)
    if m.groups[f, t.UNFITTED] >= min(_REFIT_AFTER, max(m.groups[f, t.COUNT] / 8, 1.0)):
        _refit(m, f, work)
    if _has_news(m.groups[g]):
        for j in range(p):
            job[len(job) - 1 - p + j] = column_mean(m.moments[int(m.groups[g, t.BODY])], j)
        relative = features_say(m, f, job) if m.groups[f, t.REPORTS] >= _MIN_GROUPS else 1.0
        announce(m, g, relative)
        _choose_unit(
            m.groups[g], m.moments[int(m.groups[f, t.BODY])], relative, m.settings[t.POOLS_UNTYPED]
        )


@inner
def _choose_unit(
    row: np.ndarray, family_moments: np.ndarray, relative: float, pools_untyped: float
) -> None:
    """A group teaches its family costs over what it shares with others, such as its event type.

    The unit starts from the prior and moves only by much, or it would absorb the slow features.
    """
    # Jobs without a type may be unrelated work, whose slopes would mislead.
    if row[t.REPORTING] and (row[t.TYPE_LABEL] or pools_untyped):
        mean = column_mean(family_moments, -1) if family_moments[WEIGHT, -1, -1] else 1.0
        unit = row[t.UNIT] or np.exp(row[t.PRIOR]) / (relative * mean)
        wanted = row[t.SHARED] / mean
        row[t.UNIT] = unit if 1 / _SAME_UNIT < wanted / unit < _SAME_UNIT else wanted


@compiled
def _refit(m: Tables, g: int, work: np.ndarray) -> None:
    """Fit the slopes, once there are four rows for each unknown; until then the mean stands."""
    body, p = own_body(m, g), m.models.shape[2]
    moments = m.moments[body]
    m.groups[g, t.UNFITTED] = 0
    if _has_spread(moments) and moments[WEIGHT, p, p] + m.groups[g, t.BORROWED] >= 4 * (p + 1):
        fit_model(moments, m.settings[t.THRESHOLD], m.models[body], work)


@compiled
def report_all(arrays: tuple) -> None:
    """Let every group report, in a model whose groups were filled from outside."""
    m = Tables(*arrays)
    for g in range(int(m.totals[t.N_GROUPS])):
        if m.groups[g, t.FAMILY] >= 0:
            announce(m, g, 1.0)
    sweep(m)
