"""What a new production's events say of its cost.

Simulation jobs are sized to take some hours, so few events mean costly ones. Across a family's
groups, log events a core are regressed on the log cost. Where the slope is real, a new job's events
are a measurement of its cost, which matters most for an event type never seen.
"""

from typing import Any

import numpy as np

from kernreg.compute.jit import compiled, inlined
from kernreg.compute.productions.tables import CPUS, EVENTS, Tables

_MIN_GROUPS, _MIN_T = 12, 4.0  # Student's t of the slope
_LEAST_VARIANCE = 0.2**2  # of log events: the next production may be sized otherwise
_PLAUSIBLE = 3.0  # standard deviations


@compiled
def fit_sizing(m: Tables) -> None:
    """Set each family's line from events to cost, and its precision, which is 0 if it is unsure."""
    n, xs, ys, xx, xy, yy, within = np.zeros((7, m.totals.families))
    for group in m.groups[: m.totals.groups]:
        if group.sends and group.mean_events > 0:
            f, x = group.family, np.log(group.cost) - group.offset
            y = np.log(group.mean_events / max(group.cores, 1.0))
            n[f], xs[f], ys[f] = n[f] + 1, xs[f] + x, ys[f] + y
            xx[f], xy[f], yy[f] = xx[f] + x * x, xy[f] + x * y, yy[f] + y * y
            within[f] += group.events_variance
    for f in range(m.totals.families):
        family, x, y = m.families[f], xs[f] / n[f], ys[f] / n[f]
        squares, products = xx[f] - n[f] * x * x, xy[f] - n[f] * x * y
        slope, family.sizing_precision = products / squares, 0.0
        variance = max((yy[f] - n[f] * y * y - slope * products) / (n[f] - 2), _LEAST_VARIANCE)
        if n[f] >= _MIN_GROUPS and slope < 0 and slope * products > _MIN_T**2 * variance:
            family.sizing_precision = slope**2 / (variance + within[f] / n[f])
            family.sizing_slope, family.sizing_intercept = 1 / slope, x - y / slope


@inlined
def given_events(family: Any, job: np.ndarray, mean: float, variance: float) -> tuple[float, float]:
    """The posterior mean of a log cost with this prior, and the share left of its variance."""
    if family.sizing_precision > 0 and job[EVENTS] > 0:
        per_core = job[EVENTS] / job[CPUS] if job[CPUS] > 1 else job[EVENTS]
        off = family.sizing_intercept + family.sizing_slope * np.log(per_core) - mean
        reach = _PLAUSIBLE * np.sqrt(variance + 1 / family.sizing_precision)
        off = min(max(off, -reach), reach)
        left = 1 / (1 + variance * family.sizing_precision)
        return mean + (1 - left) * off, left
    return mean, 1.0
