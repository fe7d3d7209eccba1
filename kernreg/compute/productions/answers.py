"""The estimate and the request for one job, from a model as it stands."""

from typing import Any, NamedTuple

import numpy as np

from kernreg.compute.jit import compiled, inlined, inner
from kernreg.compute.productions import tables as t
from kernreg.compute.productions.effects import core_offset, cost_variance, effect, maturity
from kernreg.compute.productions.lookup import find_family, find_or_pool, find_part
from kernreg.compute.productions.margins import normal_quantile, residual_quantile
from kernreg.compute.productions.nodes import node_factor, node_of
from kernreg.compute.productions.screening import is_absurd
from kernreg.compute.productions.sizing import given_events
from kernreg.compute.productions.slopes import MIN_FACTOR, linear_factor
from kernreg.compute.productions.tables import CPUS, EVENTS, JOB_TYPE, LABELS, Tables
from kernreg.compute.requests import codes
from kernreg.compute.requests.calibrator import Gains, risk_to_take
from kernreg.compute.requests.floors import stale_after, with_floors

RECENT_JOBS = 8.0
_RECENT_CHANCE = 2.5 / np.sqrt(2 * RECENT_JOBS - 1)  # what their mean reaches, in deviations
_MIN_MARGIN, _MAX_MARGIN = 0.005, 10.0
_MIN_SIMILAR, _MIN_FOR_CEILING = 5, 20
_OWN_NODES = 50.0  # jobs, after which a group's own mix of nodes counts as much as its family's
# Variances of effects come from few groups, and all jobs of a new group err together.
_INFLATION, _INFLATION_GROUPS = 1.15, 1.5
# A new group's time has a wide margin, so risk saves most there. Users' tasks are new as a rule,
# and each one's jobs exceed together, so those stay within a share of the risk asked for.
_NEW_RISK, _NEW_TASK_SHARE = 2.0, 0.6
_MIN_BORROWED_FACTOR = 0.3  # other groups' slopes may not reach this far
_NEGLIGIBLE = 0.001  # a variance this far below the squared margin is not worth a logarithm
_SHARE_OF_RISK = 0.9  # at which quantiles are taken until calibration lowers it
# A running production may shift before the model next learns. Its residuals cannot show that, so
# a prior does: the chance of that, and its mean size. Jobs that hardly vary are trusted not to.
_SHIFT_CHANCE, _SHIFT_SIZE, _SHIFT_DEVIATIONS = 0.05, 0.11, 3.3
_SURE_GROUPS = 10  # with so many, half of a variance is believed to raise a mean above its median


class Terms(NamedTuple):
    """What all jobs of one call share."""

    risk: float  # after calibration
    new_task_risk: float
    allowance: float  # the least margin, for a shift to come
    reads_events: bool  # whether events were chosen with the cost in mind


@inlined
def terms_of(calibration: np.ndarray, gains: Gains, factor: float, reads_events: bool) -> Terms:
    """`factor` multiplies the risks."""
    risk = min(_SHARE_OF_RISK * risk_to_take(calibration, gains) * factor, 0.5)
    asked = gains.risk * factor
    for_task = max(min(_NEW_RISK * risk, _NEW_TASK_SHARE * asked, 0.5), risk)
    return Terms(risk, for_task, _SHIFT_SIZE * np.log(_SHIFT_CHANCE / asked), reads_events)


@inlined
def feature_factor(m: Tables, row: Any, job: np.ndarray) -> float:
    """The factor that the job's features put on the mean of a group or family."""
    x, reach = job[LABELS + m.settings.labels :], m.scales[m.settings.labels :]
    return linear_factor(m.moments[row.stats_row], m.models[row.stats_row], row.borrowed, x, reach)


@inlined
def size_of(m: Tables, events: float, start_up_events: float) -> float:
    """How many times its cost a job takes. A start-up counts as so many events."""
    if not (events > 0 and (m.settings.is_wall_time or m.settings.is_per_event)):
        return 1.0
    size = events + start_up_events
    return size if m.settings.is_wall_time else size / events


@inlined
def from_group(m: Tables, group: Any, job: np.ndarray, steps: Any) -> None:
    """Fill the steps up to `features` for a job whose group has results."""
    level, variance = group.cost, cost_variance(group)
    youth = 1 - group.count / m.settings.own_jobs
    if youth > 0 and group.sends:
        share = youth * variance / (youth * variance + group.prior_variance)
        level *= np.exp(share * (group.prior - np.log(level)))
        variance *= 1 - share
    events = job[EVENTS]
    if not (events > 0 and group.mean_events > 0):
        events = group.mean_events
        variance += group.events_variance * m.settings.is_wall_time
    steps.level, steps.level_variance, steps.skew = level, variance, 0.0
    steps.start_up_events = group.start_up / level
    steps.size_factor = size_of(m, events, steps.start_up_events)
    steps.features = feature_factor(m, group, job)
    if youth > 0 and group.borrowed:
        steps.features = max(steps.features, _MIN_BORROWED_FACTOR)


@inner
def from_parts(
    m: Tables, f: int, job: np.ndarray, reads_events: bool, steps: Any, variances: np.ndarray
) -> None:
    """The same for a job of a new group, with the variance that each label adds. `f` may be -1."""
    steps.level, steps.level_variance, steps.skew = np.nan, 0.0, 0.0
    steps.start_up_events, steps.size_factor, steps.features = 0.0, 1.0, 1.0
    if f < 0 or m.families[f].count == 0:
        return
    family = m.families[f]
    events = job[EVENTS] if family.mean_events > 0 else 0.0
    lacks_events = m.settings.is_wall_time and family.mean_events > 0 and not events > 0
    if lacks_events or not family.senders:
        steps.level, steps.level_variance = family.marginal_mean, family.marginal_log_variance
        steps.skew = np.log(family.marginal_mean) - family.marginal_log_mean
        return
    level, total = family.intercept, family.group_variance
    for k in range(m.settings.labels):
        p, factor = find_part(m, f, k, job[LABELS + k]), m.factors[f, k]
        seen = p >= 0 and m.parts[p].senders > 0
        mean, variance = 0.0, 0.0
        # Whoever submits a production does not change it.
        named = job[LABELS + k] != 0 and (k != 1 or family.by_user == m.settings.by_user)
        if factor.values > 1 and seen:
            mean, variance = effect(factor, m.parts[p].precision, m.parts[p].weighted_sum)
        elif factor.values > 1 or (named and not seen):
            mean, variance = factor.centre, factor.variance * (1 + 1 / factor.values)
        level, total, variances[k] = level + mean, total + variance, variance
    level, left = given_events(family, job, level, total) if reads_events else (level, 1.0)
    steps.level_variance = total * left
    steps.skew = steps.level_variance / 2 * family.senders / (family.senders + _SURE_GROUPS)
    steps.level = np.exp(level + core_offset(m, job[CPUS], events) + steps.skew)
    steps.start_up_events = family.start_up / steps.level
    steps.size_factor = size_of(m, events, steps.start_up_events)
    steps.features = max(feature_factor(m, family, job), _MIN_BORROWED_FACTOR)


@inlined
def usual_node(m: Tables, g: int, f: int) -> float:
    """The mean factor of the nodes that such jobs have had."""
    usual: float = m.families[f].node
    if g >= 0:
        jobs = m.groups[g].count * maturity(m.groups[g])
        usual += jobs / (jobs + _OWN_NODES) * (m.groups[g].node - usual)
    return usual


@inner
def _similar(m: Tables, f: int, job: np.ndarray) -> tuple[int, int]:
    """The tightest label that the job shares with enough results, and their number."""
    labels, needed = m.settings.labels, m.settings.own_jobs
    if f < 0 or m.families[f].count == 0:
        return labels + 1, 0
    for k in range(m.settings.named_labels):
        p = find_part(m, f, k, job[LABELS + k]) if job[LABELS + k] else -1
        least = 1 if m.families[f].by_user and k < 2 else min(needed, _MIN_SIMILAR) if k else needed
        if p >= 0 and m.parts[p].count >= least:
            return k, m.parts[p].count
    return labels, m.families[f].count


@inlined
def answer(
    m: Tables,
    job: np.ndarray,
    terms: Terms,
    given: tuple[float, float, float],
    steps: Any,
    variances: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill a forecast and its steps, given (own limit, kernel's correction, now)."""
    risk, (limit, correction, now) = terms.risk, given
    g = find_or_pool(m, job)
    f = m.groups[g].family if g >= 0 else -1
    f = f if f >= 0 and m.families[f].count else find_family(m, job)
    if is_absurd(job, LABELS + len(m.scales)) or (g < 0 and not limit > 0 and _is_blank(m, job)):
        g = f = -1
    steps.group, steps.family = g, f
    has_results = g >= 0 and m.groups[g].count > 0
    if has_results:
        from_group(m, m.groups[g], job, steps)
    else:
        from_parts(m, f, job, terms.reads_events, steps, variances)
    steps.features = max(steps.features + correction, MIN_FACTOR)

    s, view, node, quantile, inflation = -1, 0, 1.0, 0.0, _INFLATION
    if f >= 0:
        inflation += _INFLATION_GROUPS / (m.families[f].senders + _SURE_GROUPS)
        is_time = m.settings.is_wall_time or m.settings.is_per_event
        if is_time and terms.reads_events and m.settings.by_user and not has_results:
            risk = terms.new_task_risk if m.families[f].by_user else min(_NEW_RISK * risk, 0.5)
        s, slowness, view = node_of(m, job)
        node = usual_node(m, g, f)
        if view:
            node = node_factor(m, m.families[f], s, slowness, node)
        lent = m.residuals[m.families[f].stats_row, view]
        own = m.residuals[m.groups[g].stats_row, view] if has_results else lent
        weight = 0.1 + 0.9 * maturity(m.groups[g]) ** 2 if has_results else 0.0
        quantile = residual_quantile(own, weight, lent, risk)
    steps.node, steps.node_view, steps.site, variance = node, view, s, steps.level_variance
    if view & t.KNOWS_SITE:
        variance += m.families[f].residual_variance / m.sites[s].count
    z = normal_quantile(risk) if variance > _NEGLIGIBLE * quantile**2 else 2.0
    margin = np.sqrt(quantile**2 + inflation * variance * z**2) - steps.skew
    if has_results:
        deviation = np.sqrt(m.groups[g].residual_variance)
        margin = max(margin, min(terms.allowance, _SHIFT_DEVIATIONS * deviation))
        margin += max(m.groups[g].latest_residual - _RECENT_CHANCE * deviation, 0.0)

    if has_results and m.groups[g].count >= m.settings.own_jobs:
        steps.similar, support = t.OWN_GROUP, m.groups[g].since
    else:
        steps.similar, support = _similar(m, f, job)
    owner = m.settings.own_labels - 1
    is_own = steps.similar <= owner and job[LABELS + owner - m.settings.by_user] != 0
    basis = codes.OWN_BASIS if is_own else codes.SIMILAR_BASIS

    estimate = steps.level * steps.size_factor * steps.features * node
    request, steps.rule = estimate * np.exp(min(max(margin, _MIN_MARGIN), _MAX_MARGIN)), 0
    if has_results and request > 2 * estimate and m.groups[g].since >= _MIN_FOR_CEILING:
        # Huge ratios come from tiny estimates, and would be absurd when applied to a large one.
        unseen = max(1 / (risk * m.groups[g].since), 1.0) ** 0.4
        largest = m.groups[g].largest_cost * steps.size_factor * max(node, 1.0) * unseen
        request = min(request, max(2 * estimate, largest * np.exp(z * np.sqrt(variance))))
    if g >= 0:
        killed_at, running = m.groups[g].last_kill * estimate, _running_for(m.groups[g], job, now)
        request, steps.rule = with_floors(request, killed_at, running)
    # Where no job is like it, a job's own limit says more than the mean of all jobs.
    stranger = steps.similar >= m.settings.labels + (job[JOB_TYPE] != 0) and not has_results
    if np.isnan(request) or (stranger and limit > request):
        request, steps.rule = limit, t.OWN_LIMIT
    if m.settings.cap and limit < request:
        request, steps.rule = limit, t.CAPPED
    out[codes.ESTIMATE], out[codes.REQUEST] = estimate if estimate < request else request, request
    out[codes.SUPPORT] = support
    out[codes.BASIS] = codes.NO_BASIS if np.isnan(estimate) else basis


@inner
def _is_blank(m: Tables, job: np.ndarray) -> bool:
    """Whether the job has no label, no events, no cores and no feature."""
    blank = not (job[EVENTS] > 0 or job[CPUS] > 0)
    for j in range(JOB_TYPE, LABELS + m.settings.named_labels):
        blank &= job[j] == 0
    for j in range(LABELS + m.settings.labels, LABELS + len(m.scales)):
        blank &= np.isnan(job[j])
    return blank


@inlined
def _running_for(group: Any, job: np.ndarray, now: float) -> float:
    """How long the group's open job has run, in proportion if this job has fewer events."""
    elapsed: float = now - group.open_start
    if group.open_serial < 0 or not elapsed <= stale_after(group.open_limit):
        return 0.0
    fewer = job[EVENTS] < group.open_events
    return elapsed * float(job[EVENTS] / group.open_events) if fewer else elapsed


@compiled
def answer_all(
    arrays: tuple,
    calibration: np.ndarray,
    jobs: np.ndarray,
    extra: np.ndarray,
    call: tuple[tuple, float, bool, float, float],
    steps: np.ndarray,
    variances: np.ndarray,
) -> np.ndarray:
    """Forecasts for n jobs, of shape (n, FORECAST_COLUMNS).

    Args:
        jobs: (job columns, n).
        extra: (2, n): each job's own limit, and the kernel's correction; or empty.
        call: The `Gains`, this call's factor on their risks, `reads_events`, the present time,
            and the jobs' own limit if `extra` is empty.
        steps, variances: (n,) and (n, labels), to be filled as by `from_parts`; or empty.
    """
    m = Tables(arrays[0][0], arrays[1][0], *arrays[2:])
    (width, n), explained = jobs.shape, len(steps) > 0
    job, out = np.empty(width), np.zeros((n, codes.FORECAST_COLUMNS))
    if not explained:
        steps, variances = np.empty(1, t.STEPS), np.empty((1, m.settings.labels))
    terms = terms_of(calibration, Gains(*call[0]), call[1], call[2])
    for i in range(n):
        for j in range(width):
            job[j] = jobs[j, i]
        limit, correction = (extra[0, i], extra[1, i]) if len(extra) else (call[4], 0.0)
        given, row = (limit, correction, call[3]), i * explained
        answer(m, job, terms, given, steps[row], variances[row], out[i])
    return out
