"""What the node does to a job: its power, and how far its site's benchmark is off.

A *view* says which of the two a job knows. What it does not know counts as the usual, and each
view has its own residuals, so an unknown node widens a request by the spread that nodes have had.
"""

from typing import Any

import numpy as np

from kernreg.compute.jit import inlined
from kernreg.compute.productions.lookup import add_site, find_site
from kernreg.compute.productions.tables import KNOWS_POWER, KNOWS_SITE, POWER, SITE, Tables

WINDOW = 2000  # the jobs over which a running mean reaches
_MIN_SITE_JOBS, _SITE_VARIANCE = 5, 0.15**2
_FIRST_POWERS = 200  # their harmonic mean is the usual power from then on
ODD_POWER = 10.0  # times the usual one, or that much less: a benchmark gone wrong
_SPEED_PRIOR = 1.0  # in squared relative speeds: about 50 jobs say that time follows 1 / power


@inlined
def node_of(m: Tables, job: np.ndarray) -> tuple[int, float, int]:
    """The job's site or -1, its node's slowness (usual power / power) or 0, and its view.

    A site counts once it has shown enough, and "no site" does if most jobs have none.
    """
    s = find_site(m, job[SITE])
    needed = _MIN_SITE_JOBS if job[SITE] else m.totals.results / 2
    s = s if s >= 0 and m.sites[s].count >= needed else -1
    slowness = m.totals.usual_power / job[POWER]
    slowness = slowness if 1 / ODD_POWER < slowness < ODD_POWER else 0.0
    return s, slowness, KNOWS_SITE * (s >= 0 and job[SITE] != 0) + KNOWS_POWER * (slowness > 0)


@inlined
def node_factor(m: Tables, family: Any, s: int, slowness: float, usual: float) -> float:
    """The factor on a job's cost; with neither site nor slowness it is `usual`."""
    if s < 0:
        return slowness or usual
    factor = m.sites[s].slowness
    if slowness:
        # Within a site, a part of the differences in power is noise of the benchmark.
        slope = (family.speed_xy + _SPEED_PRIOR) / (family.speed_xx + _SPEED_PRIOR)
        factor += min(max(slope, 0.0), 1.0) * (slowness - factor)
    return float(m.sites[s].factor * factor)


@inlined
def note_power(m: Tables, power: float) -> None:
    """Count the power of a job that has ended towards the usual one."""
    n = m.totals.powers
    if power > 0 and m.settings.is_wall_time and n < _FIRST_POWERS:
        m.totals.usual_power = (n + 1) / (1 / power + (n / m.totals.usual_power if n else 0.0))
        m.totals.powers += 1


@inlined
def learn_site(m: Tables, family: Any, label: float, slowness: float, ratio: float) -> None:
    """Learn from a job that took `ratio` times its estimate on a node with the factor 1."""
    s = find_site(m, label)
    s = s if s >= 0 else add_site(m, label)
    site, totals = m.sites[s], m.totals
    site.count += 1
    site.latest = totals.results
    step = 1 / min(site.count, WINDOW)
    if slowness:
        if site.count > _MIN_SITE_JOBS:
            x = min(slowness / site.slowness - 1, 2.0)
            y = min(ratio / (site.slowness * site.factor) - 1, 2.0)
            family.speed_xx += x * x - family.speed_xx / (10 * WINDOW)
            family.speed_xy += x * y - family.speed_xy / (10 * WINDOW)
        site.slowness += step * (slowness - site.slowness)
    if label:
        residual = np.log(ratio * site.factor / node_factor(m, family, s, slowness, 1.0))
        residual = min(max(residual, site.effect - 1), site.effect + 1)
        site.mean_residual += step * (residual - site.mean_residual)
        totals.site_results += 1
        off = residual - totals.mean_site_effect
        totals.mean_site_effect += off / min(totals.site_results, 10 * WINDOW)
        shrinkage = 1 / (1 + step * family.residual_variance / _SITE_VARIANCE)
        site.effect = shrinkage * (site.mean_residual - totals.mean_site_effect)
        site.factor = np.exp(site.effect)
