"""The estimate and the request for one job, from a model as it stands."""

import numpy as np

from kernreg.compute.jit import compiled, inlined, inner
from kernreg.compute.productions import tables as t
from kernreg.compute.productions.effects import (
    core_offset,
    cost_variance,
    effect,
    maturity,
    varies,
)
from kernreg.compute.productions.lookup import (
    find_family,
    find_group,
    find_part,
    label_column,
    part_label,
)
from kernreg.compute.productions.margins import adjusted_risk, error_quantile, normal_quantile
from kernreg.compute.productions.nodes import known_site, node_factor, speed_of
from kernreg.compute.productions.slopes import MIN_RELATIVE, relative
from kernreg.compute.productions.tables import Tables
from kernreg.compute.requests import codes
from kernreg.compute.requests.calibration import AFTER_A_KILL, LOST_SECONDS

SMALL_GROUP = 200  # below this many results, one killed or long job is news
RECENT_JOBS = 8.0
_RECENT_CHANCE = 2.5 / np.sqrt(2 * RECENT_JOBS - 1)  # what their mean reaches, in deviations
_MIN_MARGIN, _MAX_MARGIN = 0.005, 10.0
_MIN_SIMILAR, _MIN_FOR_CEILING = 5, 20
_OWN_NODES = 50.0  # jobs, after which a group's own mix of nodes counts as much as its family's
# Variances of effects come from few groups, and all jobs of a new group err together.
_CAUTION = 1.3
_NEGLIGIBLE = 0.001  # a variance this far below the squared margin is not worth a logarithm


@inlined
def features_say(m: Tables, g: int, job: np.ndarray) -> float:
    """The factor that the job's features put on the mean of a group or family."""
    body, labels = int(m.groups[g, t.BODY]), int(m.settings[t.N_LABELS])
    x, reach = job[t.LABELS + labels :], m.settings[t.SPREADS + labels :]
    return relative(m.moments[body], m.models[body], m.groups[g, t.BORROWED], x, reach)


@inlined
def size_of(m: Tables, events: float, start_up_events: float) -> float:
    """How many times its cost a job takes. A start-up counts as so many events."""
    if m.settings[t.TARGET] == t.MEMORY or not events > 0:
        return 1.0
    size = events + start_up_events
    return size if m.settings[t.TARGET] == t.RUNTIME else size / events


@inlined
def from_group(m: Tables, g: int, job: np.ndarray, steps: np.ndarray) -> None:
    """Fill LEVEL to RELATIVE for a job whose group has results."""
    row = m.groups[g]
    level, variance = row[t.COST], cost_variance(row)
    youth = 1 - row[t.COUNT] / m.settings[t.OWN_JOBS]
    if youth > 0 and row[t.REPORTING]:
        share = youth * variance / (youth * variance + row[t.PRIOR_VARIANCE])
        level *= np.exp(share * (row[t.PRIOR] - np.log(level)))
        variance *= 1 - share
    events = job[t.EVENTS]
    if not (events > 0 and row[t.MEAN_EVENTS] > 0):
        events = row[t.MEAN_EVENTS]
        variance += row[t.EVENTS_VARIANCE] * (m.settings[t.TARGET] == t.RUNTIME)
    steps[t.LEVEL], steps[t.LEVEL_VARIANCE] = level, variance
    steps[t.START_UP_EVENTS] = row[t.START_UP] / level
    steps[t.SIZE] = size_of(m, events, steps[t.START_UP_EVENTS])
    steps[t.RELATIVE] = features_say(m, g, job)


@inner
def from_parts(m: Tables, f: int, job: np.ndarray, steps: np.ndarray) -> None:
    """Fill LEVEL to RELATIVE for a job of a new group, whose family `f` may be -1."""
    steps[t.START_UP_EVENTS], steps[t.SIZE], steps[t.RELATIVE] = 0.0, 1.0, 1.0
    if f < 0 or m.groups[f, t.REPORTS] == 0:
        _from_any(m.totals[t.OVERALL :], steps)
        steps[t.LEVEL_VARIANCE] += 1.0  # a new job type may be like none so far
        return
    family = m.groups[f]
    events = job[t.EVENTS] if family[t.MEAN_EVENTS] > 0 else 0.0
    if m.settings[t.TARGET] == t.RUNTIME and family[t.MEAN_EVENTS] > 0 and not events > 0:
        _from_any(family[t.USUAL_JOB :], steps)
        return
    level = family[t.BASE] + core_offset(m, job[t.CPUS], events > 0)
    total = family[t.OWN_VARIANCE]
    for k in range(int(m.settings[t.N_LABELS])):
        p = find_part(m, f, k, part_label(m, k, job[t.LABELS + k]))
        seen = p >= 0 and m.parts[p, t.MEMBERS] > 0
        mean, variance = 0.0, 0.0
        if varies(m, f, k) and seen:
            mean, variance = effect(m, f, k, m.parts[p, t.PRECISION], m.parts[p, t.WEIGHTED_SUM])
        elif varies(m, f, k) or (job[t.LABELS + k] != 0 and not seen):
            mean, variance = effect(m, f, k, 0.0, 0.0)
            variance *= 1 + 1 / family[label_column(k) + t.VALUES]
        level, total = level + mean, total + variance
        steps[t.LABEL_VARIANCES + k] = variance
    steps[t.LEVEL], steps[t.LEVEL_VARIANCE] = np.exp(level), total
    steps[t.START_UP_EVENTS] = family[t.START_UP] / steps[t.LEVEL]
    steps[t.SIZE] = size_of(m, events, steps[t.START_UP_EVENTS])
    steps[t.RELATIVE] = features_say(m, f, job)


@inlined
def _from_any(summary: np.ndarray, steps: np.ndarray) -> None:
    steps[t.LEVEL] = summary[1] if summary[0] > 0 else np.nan
    steps[t.LEVEL_VARIANCE] = summary[3]


@inlined
def usual_node(m: Tables, g: int, f: int) -> float:
    """The mean factor of the nodes that such jobs have had."""
    if g < 0:
        return float(m.groups[f, t.NODE])
    jobs = m.groups[g, t.COUNT] * maturity(m.groups[g])
    share = jobs / (jobs + _OWN_NODES)
    return float(m.groups[f, t.NODE] + share * (m.groups[g, t.NODE] - m.groups[f, t.NODE]))


@inner
def _similar(m: Tables, f: int, job: np.ndarray) -> tuple[int, float]:
    """The tightest label that the job shares with enough results, and their number."""
    labels = int(m.settings[t.N_LABELS])
    if f < 0 or m.groups[f, t.COUNT] == 0:
        return labels + 1 + (m.totals[t.OVERALL] == 0), m.totals[t.RESULTS]
    for k in range(int(m.settings[t.NAMED_LABELS])):
        p = find_part(m, f, k, job[t.LABELS + k]) if job[t.LABELS + k] else -1
        needed = m.settings[t.OWN_JOBS]
        if p >= 0 and m.parts[p, t.COUNT] >= (needed if k == 0 else min(needed, _MIN_SIMILAR)):
            return k, m.parts[p, t.COUNT]
    return labels, m.groups[f, t.COUNT]


@inlined
def answer(
    m: Tables,
    job: np.ndarray,
    given: tuple[float, float, float, float],
    steps: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill a forecast and its steps, given (risk, own limit, kernel's correction, now)."""
    risk, limit, correction, now = given
    g = find_group(m, job)
    f = int(m.groups[g, t.FAMILY]) if g >= 0 else find_family(m, job)
    steps[t.GROUP_ROW], steps[t.FAMILY_ROW], steps[t.RULE] = g, f, t.NO_RULE
    taught = g >= 0 and m.groups[g, t.COUNT] > 0
    if taught:
        from_group(m, g, job, steps)
    else:
        from_parts(m, f, job, steps)
    steps[t.RELATIVE] = max(steps[t.RELATIVE] + correction, MIN_RELATIVE)

    site, view, node, noise = -1, 0, 1.0, 0.0
    if f >= 0:
        site, speed = known_site(m, job[t.SITE]), speed_of(m, job[t.POWER])
        view = t.KNOWS_SITE * (site >= 0 and job[t.SITE] != 0) + t.KNOWS_POWER * (speed > 0)
        node = usual_node(m, g, f)
        if view:
            node = node_factor(m, m.groups[f], site, speed, node)
        lender = m.errors[int(m.groups[f, t.BODY]), view]
        own = m.errors[int(m.groups[g, t.BODY]), view] if taught else lender
        trust = 0.1 + 0.9 * maturity(m.groups[g]) ** 2 if taught else 0.0
        noise = error_quantile(own, trust, lender, risk)
    variance = steps[t.LEVEL_VARIANCE]
    if view & t.KNOWS_SITE:
        variance += m.groups[f, t.NOISE] / m.parts[site, t.COUNT]
    z = normal_quantile(risk) if variance > _NEGLIGIBLE * noise**2 else 2.0
    margin = np.sqrt(noise**2 + _CAUTION * variance * z**2)
    if taught:
        chance = _RECENT_CHANCE * np.sqrt(m.groups[g, t.NOISE])
        margin += max(m.groups[g, t.RECENT] - chance, 0.0)
    margin = min(max(margin, _MIN_MARGIN), _MAX_MARGIN)
    steps[t.NODE_FACTOR], steps[t.VIEW], steps[t.SITE_ROW] = node, view, site

    similar, support, basis = t.OWN_GROUP, 0.0, codes.SIMILAR_BASIS
    if taught and m.groups[g, t.COUNT] >= m.settings[t.OWN_JOBS]:
        support = m.groups[g, t.SINCE]
    else:
        similar, support = _similar(m, f, job)
    owner = int(m.settings[t.OWN_LABELS]) - 1
    if similar <= owner and job[t.LABELS + owner] != 0:
        basis = codes.OWN_BASIS
    steps[t.SIMILAR] = similar

    estimate = steps[t.LEVEL] * steps[t.SIZE] * steps[t.RELATIVE] * node
    request = estimate * np.exp(margin)
    if taught and request > 2 * estimate and m.groups[g, t.SINCE] >= _MIN_FOR_CEILING:
        # Huge ratios come from tiny estimates, and would be absurd when applied to a large one.
        unseen = max(1 / (risk * m.groups[g, t.SINCE]), 1.0) ** 0.4
        largest = m.groups[g, t.LARGEST] * steps[t.SIZE] * max(node, 1.0) * unseen
        doubt = np.exp(z * np.sqrt(variance))
        request = min(request, max(2 * estimate, largest * doubt))
    if g >= 0:
        request = _with_floors(m.groups[g], job, now, estimate, request, steps)
    # Where no job is like it, a job's own limit says more than the mean of all jobs.
    stranger = similar >= m.settings[t.N_LABELS] + (job[t.JOB_TYPE] != 0) and not taught
    if np.isnan(request) or (stranger and limit > request):
        request, steps[t.RULE] = limit, t.OWN_LIMIT
    if m.settings[t.CAP] and limit < request:
        request, steps[t.RULE] = limit, t.CAPPED
    out[codes.ESTIMATE], out[codes.REQUEST] = estimate if estimate < request else request, request
    out[codes.SUPPORT] = support
    out[codes.BASIS] = codes.NO_BASIS if np.isnan(estimate) else basis


@inlined
def _with_floors(
    row: np.ndarray, job: np.ndarray, now: float, estimate: float, request: float, steps: np.ndarray
) -> float:
    """Raise a request after a kill, or while a like job has run for longer."""
    if row[t.FLOOR] * estimate > request:
        request, steps[t.RULE] = row[t.FLOOR] * estimate, t.AFTER_KILL
    elapsed = now - row[t.OPEN_START]
    if row[t.OPEN_SERIAL] >= 0 and not elapsed > row[t.OPEN_LIMIT] + LOST_SECONDS:
        if job[t.EVENTS] < row[t.OPEN_EVENTS]:
            elapsed *= job[t.EVENTS] / row[t.OPEN_EVENTS]
        if elapsed > request:
            request, steps[t.RULE] = AFTER_A_KILL * elapsed, t.STILL_RUNNING
    return request


@compiled
def answer_all(
    arrays: tuple,
    jobs: np.ndarray,
    extra: np.ndarray,
    call: tuple[float, float, float, float, float],
    explained: bool,
) -> np.ndarray:
    """Forecasts for n jobs, of shape (n, FORECAST_COLUMNS); if `explained`, their steps follow.

    Args:
        jobs: (job columns, n).
        extra: (2, n): each job's own limit, and the kernel's correction; or empty.
        call: The model's risk and work risk, this call's factor on both, the present time, and the
            jobs' own limit if `extra` is empty.
    """
    m = Tables(*arrays)
    width, n = jobs.shape
    job, steps = np.empty(width), np.zeros(t.LABEL_VARIANCES + int(m.settings[t.N_LABELS]))
    out = np.zeros((n, codes.FORECAST_COLUMNS + explained * len(steps)))
    risk = min(adjusted_risk(m.totals, call[0], call[1]) * call[2], 0.5)
    for i in range(n):
        for j in range(width):
            job[j] = jobs[j, i]
        limit, correction = (extra[0, i], extra[1, i]) if len(extra) else (call[4], 0.0)
        answer(m, job, (risk, limit, correction, call[3]), steps, out[i])
        for j in range(explained * len(steps)):
            out[i, codes.FORECAST_COLUMNS + j], steps[j] = steps[j], 0.0
    return out
