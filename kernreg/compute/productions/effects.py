"""Crossed random effects on the groups' log costs, which give a new group its prior.

Within a family, a group's log cost is an intercept + an effect of each label's value + one of its
own. The effects of a label are Gaussian, with a mean and a variance that are learnt. Each group
sends each of its parts a message, what it says of that part given the others (Gaussian belief
propagation), so a group counts once however many jobs it has. A label with one value in the family
is left out.
"""

from typing import Any

import numpy as np

from kernreg.compute.jit import compiled, inlined, inner
from kernreg.compute.productions.lookup import PRIOR_GROUP_VARIANCE, prior_spread
from kernreg.compute.productions.sizing import fit_sizing
from kernreg.compute.productions.start_up import pool_start_ups, split_work
from kernreg.compute.productions.tables import Tables

_UNSWEPT_SHARE = 1 / 8  # of the groups, that send new messages between two sweeps
_SWEEP_GROUPS, _MAX_ROUNDS = 400, 12  # few groups are swept several times


@inlined
def effect(factor: Any, precision: float, weighted_sum: float) -> tuple[float, float]:
    """The posterior mean and variance of an effect, given the sums of its messages."""
    variance = 1 / (max(precision, 0.0) + 1 / factor.variance)
    return (weighted_sum + factor.centre / factor.variance) * variance, variance


@inner
def _count_sender(m: Tables, g: int, change: int) -> bool:
    """Add a group to those that send messages, or take it away. True if a label begins to vary."""
    f, begins = m.groups[g].family, False
    m.families[f].senders += change
    m.groups[g].sends += change
    for k in range(m.settings.labels):
        part = m.parts[m.links[g, k].part]
        part.senders += change
        if part.senders == (change > 0):
            m.factors[f, k].values += change
            begins |= m.factors[f, k].values == 2
    return begins


@inlined
def _send(m: Tables, link: Any, precision: float, weighted_sum: float) -> None:
    m.parts[link.part].precision += precision - link.precision
    m.parts[link.part].weighted_sum += weighted_sum - link.weighted_sum
    link.precision, link.weighted_sum = precision, weighted_sum


@inner
def remove_messages(m: Tables, g: int) -> None:
    """Leave a group out of its family's effects."""
    if m.groups[g].sends:
        _count_sender(m, g, -1)
        for k in range(m.settings.labels):
            _send(m, m.links[g, k], 0.0, 0.0)


@inlined
def _cavity(m: Tables, factor: Any, link: Any) -> tuple[float, float]:
    """An effect as the other groups know it."""
    part = m.parts[link.part]
    return effect(factor, part.precision - link.precision, part.weighted_sum - link.weighted_sum)


@inlined
def _comparable(m: Tables, group: Any) -> bool:
    """A run time for a whole job says nothing of the costs per event in its family."""
    per_event = m.settings.is_wall_time and m.families[group.family].mean_events
    return bool(group.since > 0 and (group.mean_events > 0 or not per_event))


@inner
def _renew(m: Tables, g: int) -> tuple[float, float]:
    """Renew a group's messages and its prior. Returns its residual and that residual's variance."""
    group = m.groups[g]
    family, factors = m.families[group.family], m.factors[group.family]
    level = np.log(group.cost) - group.offset
    if family.senders == 1:
        family.intercept = level
    expected, variance = family.intercept, family.group_variance
    for k in range(len(factors)):
        if factors[k].values > 1:
            mean, spread = _cavity(m, factors[k], m.links[g, k])
            expected, variance = expected + mean, variance + spread
    group.prior = expected + group.offset
    group.prior_variance = variance if family.senders > 1 else np.inf
    variance += cost_variance(group)
    residual = level - expected
    own = residual * family.group_variance / variance
    for k in range(len(factors)):
        if factors[k].values > 1:
            mean, spread = _cavity(m, factors[k], m.links[g, k])
            precision = 1 / (variance - spread)
            _send(m, m.links[g, k], precision, precision * (residual + mean))
            if k == 0:
                own += mean + residual * spread / variance - factors[0].centre
    group.shared = np.exp(level - own + core_offset(m, group.cores, group.mean_events))
    return residual, variance


@inlined
def cost_variance(group: Any) -> float:
    """The variance of a group's log cost, as its own jobs measure it."""
    diluted = 1 + group.start_up / (group.cost * max(group.mean_events, 1.0))
    share = 1 / group.since + 0.5 * (1 - maturity(group)) ** 2
    return float(group.residual_variance * diluted**2 * share)


@inlined
def maturity(group: Any) -> float:
    """0 while a group's slower jobs are still censored by the clock, and towards 1 long after."""
    age, usual = group.last_end - group.first_submit, group.turnaround
    return float((age + 1 - 1.5 * usual) / (age + 1 - usual)) if age >= 1.5 * usual else 0.0


@inlined
def core_offset(m: Tables, cores: float, events: float) -> float:
    """The log of what cores are assumed to do to a cost, before any effect is learnt."""
    known = cores > 1 and (events > 0 or not m.settings.is_wall_time)
    return float(m.settings.core_power * np.log(cores)) if known else 0.0


@compiled
def send_messages(m: Tables, g: int, feature_factor: float) -> None:
    """Tell a group's parts of its cost, of which its features explain this factor."""
    group = m.groups[g]
    group.offset = core_offset(m, group.cores, group.mean_events) + np.log(feature_factor)
    if _comparable(m, group):
        urgent = not group.sends and _count_sender(m, g, 1)
        m.totals.unswept += 1
        if urgent or m.totals.unswept >= _UNSWEPT_SHARE * m.totals.groups:
            _sweep(m)
        else:
            _renew(m, g)


@compiled
def _sweep(m: Tables) -> None:
    """Renew all messages, and each label's mean and variance by MacKay's fixed point."""
    n, labels = m.totals.groups, m.settings.labels
    m.totals.unswept = 0
    pool_start_ups(m)
    for g in range(n):
        if m.groups[g].sends:
            split_work(m.groups[g], m.families[m.groups[g].family])
            if not _comparable(m, m.groups[g]):
                remove_messages(m, g)
    fit_sizing(m)
    for _ in range(min(max(_SWEEP_GROUPS // max(n, 1), 1), _MAX_ROUNDS)):
        # For each family and label, then for the groups' own effects: sum, squares, freedom.
        sums = np.zeros((m.totals.families, labels + 1, 3))
        for g in range(n):
            if m.groups[g].sends:
                residual, variance = _renew(m, g)
                f = m.groups[g].family
                share = m.families[f].group_variance / variance
                sums[f, labels, 1] += (share * residual) ** 2
                sums[f, labels, 2] += share * (m.families[f].senders > 1)
        for part in m.parts[: m.totals.parts]:
            if part.senders:
                factor, total = m.factors[part.family, part.label], sums[part.family, part.label]
                mean, variance = effect(factor, part.precision, part.weighted_sum)
                total[0] += mean - factor.centre
                total[1] += (mean - factor.centre) ** 2
                total[2] += 1 - variance / factor.variance
        for f in range(m.totals.families):
            _fit_variances(m, f, sums[f])


@inner
def _fit_variances(m: Tables, f: int, sums: np.ndarray) -> None:
    """The prior of each variance counts as one value."""
    m.families[f].group_variance = (sums[-1, 1] + PRIOR_GROUP_VARIANCE) / (sums[-1, 2] + 1)
    for k in range(m.settings.labels):
        factor = m.factors[f, k]
        if factor.values <= 1:
            factor.centre = 0.0
            continue
        factor.centre += sums[k, 0] / factor.values
        squares = max(sums[k, 1] - sums[k, 0] ** 2 / factor.values, 0.0)
        freedom = max(sums[k, 2], 0.0) * (1 - 1 / factor.values)
        factor.variance = (squares + prior_spread(m, m.families[f], k) ** 2) / (freedom + 1)


@compiled
def remove_groups(arrays: tuple, groups: np.ndarray) -> None:
    """Take back the messages of groups that are about to be dropped."""
    for g in groups:
        remove_messages(Tables(arrays[0][0], arrays[1][0], *arrays[2:]), g)


@compiled
def send_all(arrays: tuple) -> None:
    """Let every group send its messages, in a model whose groups were filled from outside."""
    m = Tables(arrays[0][0], arrays[1][0], *arrays[2:])
    for g in range(m.totals.groups):
        send_messages(m, g, 1.0)
    _sweep(m)
