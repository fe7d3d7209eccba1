"""work = start-up + events x cost, by least squares on relative errors.

A group whose jobs all have the same events cannot tell the two apart, and takes the start-up that
its family's other groups have shown.
"""

from typing import Any

import numpy as np

from kernreg.compute.jit import compiled, inlined
from kernreg.compute.productions.tables import Tables

# Prior standard deviations: of a family's start-up, as a share of a job's work, and of a group's,
# as a share of its family's.
_FAMILY_SPREAD, _GROUP_SPREAD = 0.3, 0.5
_PADDING = 0.03  # errors are in proportion to the events, plus this share of the usual ones
_MIN_SHARE = 0.02  # of the work that goes to the events


@inlined
def add_work(group: Any, events: float, work: float, jobs: float) -> None:
    """Add `jobs` like jobs to a group's sums. A weight that followed the fit would bias it."""
    weight = jobs / (events + _PADDING * group.mean_events) ** 2
    group.sum_1 += weight
    group.sum_e += weight * events
    group.sum_ee += weight * events * events
    group.sum_w += weight * work
    group.sum_ew += weight * events * work


@inlined
def _likelihood(group: Any) -> tuple[float, float]:
    """The precision with which a group measures its start-up, and that times the measurement."""
    unit = group.start_up / group.mean_events + group.cost
    lever, variance = group.sum_e / group.sum_ee, max(group.residual_variance, 1e-6) * unit**2
    precision = max(group.sum_1 - lever * group.sum_e, 0.0) / variance
    return precision, (group.sum_w - lever * group.sum_ew) / variance


@inlined
def split_work(group: Any, family: Any) -> None:
    """Set a group's `start_up` and `cost` from its sums, if it has any."""
    if group.sum_1 > 0:
        work = group.sum_w / group.sum_1
        precision, total = _likelihood(group)
        prior = 1 / (_GROUP_SPREAD * family.start_up + _MIN_SHARE * work) ** 2
        start_up = (total + prior * family.start_up) / (precision + prior)
        group.start_up = min(max(start_up, 0.0), (1 - _MIN_SHARE) * work)
        cost = (group.sum_ew - group.start_up * group.sum_e) / group.sum_ee
        group.cost = max(cost, _MIN_SHARE * group.sum_ew / group.sum_ee)


@compiled
def pool_start_ups(m: Tables) -> None:
    """Set each family's start-up. No group counts for more than the spread among groups allows."""
    precisions, totals, works, groups, unshrunk = np.zeros((5, m.totals.families))
    for group in m.groups[: m.totals.groups]:
        if group.sum_1 > 0:
            precision, total = _likelihood(group)
            f, work = group.family, group.sum_w / group.sum_1
            spread = _GROUP_SPREAD * m.families[f].start_up + _MIN_SHARE * work
            share = 1 / (1 + precision * spread**2)
            precisions[f] += share * precision
            totals[f] += share * total
            works[f] += work
            groups[f] += 1
            unshrunk[f] += precision
    for f in range(m.totals.families):
        if precisions[f] > 0:
            prior = 1 / (_FAMILY_SPREAD * works[f] / groups[f]) ** 2
            shrinkage = unshrunk[f] / (unshrunk[f] + prior)
            m.families[f].start_up = max(shrinkage * totals[f] / precisions[f], 0.0)
