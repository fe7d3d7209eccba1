"""What one job that has ended teaches its group, its family and its site."""

from typing import Any

import numpy as np

from kernreg.compute.jit import compiled, inlined, inner
from kernreg.compute.productions.answers import (
    RECENT_JOBS,
    feature_factor,
    from_group,
    from_parts,
    size_of,
    usual_node,
)
from kernreg.compute.productions.effects import remove_messages, send_messages
from kernreg.compute.productions.lookup import copy_cells, own_stats
from kernreg.compute.productions.margins import add_residual, thin
from kernreg.compute.productions.nodes import WINDOW, learn_site, node_factor, node_of, note_power
from kernreg.compute.productions.shifts import BLOCK, restart_watches, watch_residual
from kernreg.compute.productions.slopes import MIN_FACTOR, column_mean, forget, rescale
from kernreg.compute.productions.start_up import add_work, split_work
from kernreg.compute.productions.tables import (
    EVENTS,
    HAS_INPUT,
    KNOWS_POWER,
    KNOWS_SITE,
    LABELS,
    POWER,
    SITE,
    Tables,
)
from kernreg.compute.streaming.least_squares import fit_model
from kernreg.compute.streaming.moments import COMOMENT, WEIGHT, add_values

MEAN_RESIDUAL_JOBS = 256
# Slopes are refitted after every result at first, and then after every 100. From then on a group
# also teaches its family only one job in 16, so that no production outweighs the others.
_YOUNG, _REFIT_AFTER, _THINNING = 256, 100, 16
_VARIANCE_JOBS, _LENT_VARIANCE, _LONG_WINDOW = 500, 5, 25 * WINDOW
_SAME_UNIT = 1.25
_LEVEL_KEPT, _SLOPES_KEPT = 15, 100.0  # their weights in jobs, after a shift
_MIN_GROUPS = 6  # before features may explain how groups differ; early slopes are wild
_MIN_FOR_SITES = 3  # results of a group, before its residuals say something of a site
# A job counts as at most so many usual ones, or as many as raise the level by this share.
_BLOW_UP, _MOST_RISE = 30.0, 0.25
_FAR_FACTOR = 2.5  # slopes that put such a factor on a new group do not reach it
_KILL_EXCESS, _MIN_KILL_EXCESS = 1.5, 1.05  # a censored residual counts as so much further out


@inlined
def learn_residual(
    m: Tables,
    g: int,
    job: np.ndarray,
    ended: tuple[float, bool, float],
    steps: Any,
    scratch: np.ndarray,
    trace: Any,
) -> None:
    """Learn residuals and nodes from a job's (value, whether it is censored, kernel's correction).

    Leaves the steps of its estimate for `learn_cost`, which is for uncensored jobs only.
    """
    value, censored, correction = ended
    group, f = m.groups[g], m.groups[g].family
    family, has_results = m.families[f], group.count > 0
    note_power(m, job[POWER])
    s, slowness, known = node_of(m, job)
    usual = usual_node(m, g, f)
    node = steps.node = node_factor(m, family, s, slowness, usual)
    if has_results:
        from_group(m, group, job, steps)
    else:
        from_parts(m, f, job, True, steps, scratch)
    plain = steps.level * steps.size_factor
    ratio = value / (plain * max(steps.features + correction, MIN_FACTOR))
    trace.residual = value / (plain * node) - steps.features if has_results else np.nan
    group.last_kill = ratio / usual if censored and ratio > 0 else 0.0
    if not has_results or (censored and not ratio > node):
        return
    if censored:
        ratio = node * max((ratio / node) ** _KILL_EXCESS, _MIN_KILL_EXCESS * ratio / node)
    own, lent = m.residuals[own_stats(m, group)], m.residuals[own_stats(m, family)]
    for view in range(known + 1):
        if view & known == view:
            seen = s if view & KNOWS_SITE or (view and job[SITE] == 0) else -1
            factor = node_factor(m, family, seen, slowness * (view >= KNOWS_POWER), usual)
            add_residual(own[view], lent[view], ratio / factor)
    _note_residual(group, family, np.log(ratio / node), min(ratio / usual - 1, 10.0))
    if group.count >= _MIN_FOR_SITES and (slowness or job[SITE]):
        learn_site(m, family, job[SITE], slowness, ratio)


@inlined
def _note_residual(group: Any, family: Any, residual: float, without_node: float) -> None:
    """Follow the residuals' variance, and their mean over the latest few and the latest many."""
    reach = 3 * np.sqrt(group.residual_variance) + 2 * max(group.recent_residual, 0.0)
    clipped = min(max(residual, -reach), reach)
    group.recent_residual += (clipped - group.recent_residual) / RECENT_JOBS
    square = min(residual**2, 25 * family.residual_variance + 1)
    if group.count == 1:
        group.residual_variance = family.residual_variance
    jobs = min(group.count + _LENT_VARIANCE, _VARIANCE_JOBS)
    group.residual_variance += (square - group.residual_variance) / jobs
    family.residual_variance += (square - family.residual_variance) / min(family.count + 1, WINDOW)
    jobs = min(family.count, _LONG_WINDOW)
    family.variance_without_node += (without_node**2 - family.variance_without_node) / jobs
    group.mean_residual += (without_node - group.mean_residual) / MEAN_RESIDUAL_JOBS
    if group.count >= MEAN_RESIDUAL_JOBS:
        off = group.mean_residual**2 - family.mean_residual_variance
        jobs = min(family.count - MEAN_RESIDUAL_JOBS + 1, _LONG_WINDOW)
        family.mean_residual_variance += off / jobs


@inner
def _add_to_marginal(family: Any, value: float) -> None:
    family.marginal_count += 1
    step = 1 / min(family.marginal_count, _LONG_WINDOW)
    off = np.log(value) - family.marginal_log_mean
    family.marginal_mean += step * (value - family.marginal_mean)
    family.marginal_log_mean += step * off
    family.marginal_log_variance = (1 - step) * (family.marginal_log_variance + step * off**2)


@inlined
def learn_cost(
    m: Tables,
    g: int,
    job: np.ndarray,
    ended: tuple[float, ...],
    steps: Any,
    scratch: np.ndarray,
    trace: Any,
) -> bool:
    """Teach a group the (value, submit, start, end) of a success. True if `refresh` is due."""
    group, settings, totals, value = m.groups[g], m.settings, m.totals, ended[0]
    family, stats, first = m.families[group.family], own_stats(m, group), group.count == 0
    moments, p, events = m.moments[stats], m.models.shape[2], group.mean_events
    # By events, as jobs that fit themselves to a slot take more of them on a fast node.
    weight = min(job[EVENTS] / events, 4.0) if job[EVENTS] * events > 0 else 1.0
    group.node += (steps.node - group.node) * weight / (min(group.count, WINDOW) + weight)
    family.node += (steps.node - family.node) * weight / (min(family.count, WINDOW) + weight)
    teaches_family = group.count < _YOUNG or group.count % _THINNING == 0
    if teaches_family:
        _add_to_marginal(family, value / steps.node)
    value /= steps.node
    if group.count >= settings.own_jobs > 1:
        value = min(
            value, steps.level * steps.size_factor * max(_BLOW_UP, _MOST_RISE * group.since)
        )

    if job[EVENTS] > 0 and (settings.is_wall_time or settings.is_per_event):
        if settings.is_wall_time and events == 0 and not first:
            _count_in_events(m, g, job[EVENTS])
        events = job[EVENTS]
        _note_events(group, family, events)
    splits = events > 0 and (group.sum_1 > 0 or (settings.with_start_up > 0 and not job[HAS_INPUT]))
    work = value if settings.is_wall_time else value * events
    if splits and first:
        group.residual_variance, group.cost = family.residual_variance, work / events
        add_work(group, events, work, 1.0)
        split_work(group, family)
    cost = trace.cost = value / size_of(m, events, group.start_up / group.cost if splits else 0.0)

    if first:
        _borrow_slopes(m, group, family, job, cost)
    elif settings.with_drift:
        k = watch_residual(m, g, cost / (group.cost * steps.features), ended[1:])
        if k >= 0:
            _start_afresh(m, g, m.watches[g, k], trace)
    group.largest_cost = max(group.largest_cost, cost * steps.node)
    values = job[LABELS + settings.labels :]
    values[p] = cost
    add_values(moments, values, scratch)
    if not splits:
        group.cost = column_mean(moments, p)
    elif not first:
        if group.sum_1 == 0:
            usual = group.start_up + group.cost * group.mean_events
            add_work(group, group.mean_events, usual, group.since)
        add_work(group, events, work, 1.0)
        split_work(group, family)
    if group.unit and group.sends and teaches_family:
        values[p] = cost / group.unit
        add_values(m.moments[own_stats(m, family)], values, scratch)
        family.unfitted += 1

    group.latest = totals.results = totals.results + 1
    family.count += 1
    group.count += 1
    group.since += 1
    group.unfitted += 1
    for k in range(settings.labels):
        m.parts[m.links[g, k].part].count += 1
    if totals.largest_family < 0 or family.count > m.families[totals.largest_family].count:
        totals.largest_family = group.family
    stale = group.since <= _YOUNG or group.unfitted >= _REFIT_AFTER
    return _has_news(group) or (stale and _has_spread(moments))


@inlined
def _has_spread(moments: np.ndarray) -> bool:
    varied = False
    for j in range(moments.shape[1] - 1):
        varied |= moments[COMOMENT, j, j] > 0
    return varied


@inlined
def _has_news(group: Any) -> bool:
    """A group sends new messages each time its results have doubled."""
    return bool(group.since & (group.since - 1) == 0 or not group.sends)


@inlined
def _note_events(group: Any, family: Any, events: float) -> None:
    if group.mean_events > 0:
        step, off = 1 / min(group.count + 1, WINDOW), events - group.mean_events
        square = min((off / group.mean_events) ** 2, 4.0)
        group.events_variance += step * (square - group.events_variance)
        events = group.mean_events + step * off
    family.mean_events = group.mean_events = events


@inner
def _count_in_events(m: Tables, g: int, events: float) -> None:
    """A group's first job that tells its events: take the earlier ones to have had as many."""
    group = m.groups[g]
    remove_messages(m, g)
    rescale(m.moments[group.stats_row], m.models[group.stats_row], 1 / events)
    group.cost /= events
    group.largest_cost /= events
    restart_watches(m, g)


@inner
def _borrow_slopes(m: Tables, group: Any, family: Any, job: np.ndarray, cost: float) -> None:
    """Start a group with its family's slopes, scaled to its first job."""
    own, lent = m.moments[group.stats_row], m.moments[family.stats_row]
    factor = feature_factor(m, family, job)
    if lent[WEIGHT, -1, -1] > 0 and factor > 1 / _FAR_FACTOR:
        copy_cells(lent, own)
        rescale(own, m.models[group.stats_row], cost / (column_mean(lent, -1) * factor))
        group.borrowed = forget(own, family.borrowed, 0.0, m.settings.lent_jobs)


@inner
def _start_afresh(m: Tables, g: int, watch: Any, trace: Any) -> None:
    """After a lasting shift, move the level, let it weigh little, and drop the residuals."""
    group, moments = m.groups[g], m.moments[m.groups[g].stats_row]
    trace.shift = group.shift = np.exp(watch.change)
    trace.shift_began = watch.began
    trace.shift_from = group.cost * np.exp(group.quiet_drift - group.drift)
    trace.shift_result = max(watch.first_result - BLOCK, 0)
    factor = trace.shift_from * group.shift / group.cost
    restart_watches(m, g)
    rescale(moments, m.models[group.stats_row], factor)
    group.borrowed = forget(moments, group.borrowed, float(_LEVEL_KEPT), _SLOPES_KEPT)
    group.cost *= factor
    group.start_up *= factor
    group.since = _LEVEL_KEPT
    group.largest_cost = group.recent_residual = group.latest_residual = group.mean_residual = 0.0
    group.sum_1 = group.sum_e = group.sum_ee = group.sum_w = group.sum_ew = 0.0
    for view in range(m.residuals.shape[1]):
        thin(m.residuals[group.stats_row, view], 0.0)


@compiled
def refresh(m: Tables, g: int, job: np.ndarray, work: np.ndarray) -> None:
    """Refit the slopes of a group and its family, and send its cost. Overwrites the features."""
    group = m.groups[g]
    family = m.families[group.family]
    _refit(m, group, work)
    if family.unfitted >= min(_REFIT_AFTER, max(family.count / 8, 1.0)):
        _refit(m, family, work)
    if _has_news(group):
        for j in range(m.models.shape[2]):
            job[LABELS + m.settings.labels + j] = column_mean(m.moments[group.stats_row], j)
        factor = feature_factor(m, family, job) if family.senders >= _MIN_GROUPS else 1.0
        send_messages(m, g, factor)
        # Jobs without a type may be unrelated work, whose slopes would mislead.
        if group.sends and (group.job_type or m.settings.pools_untyped):
            _choose_unit(group, m.moments[family.stats_row], factor)


@inlined
def _choose_unit(group: Any, family_moments: np.ndarray, feature_factor: float) -> None:
    """Divide a group's costs by its shared effects, such as its event type's, before pooling them.

    The divisor starts from the prior and moves only by much, or it would absorb slow features.
    """
    mean = column_mean(family_moments, -1) if family_moments[WEIGHT, -1, -1] else 1.0
    unit, wanted = group.unit or np.exp(group.prior) / (feature_factor * mean), group.shared / mean
    group.unit = unit if 1 / _SAME_UNIT < wanted / unit < _SAME_UNIT else wanted


@compiled(inline=True)
def _refit(m: Tables, row: Any, work: np.ndarray) -> None:
    """Fit the slopes, once there are four rows for each unknown; until then the mean stands."""
    stats, row.unfitted = own_stats(m, row), 0
    moments = m.moments[stats]
    if _has_spread(moments) and moments[WEIGHT, -1, -1] + row.borrowed >= 4 * moments.shape[1]:
        fit_model(moments, m.settings.threshold, m.models[stats], work)
