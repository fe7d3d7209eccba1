"""What the node does to a job: its power, and how far its site's benchmark is off.

A *view* says which of the two a job knows. What it does not know counts as the usual, and each
view has its own errors, so an unknown node widens a request by the spread that nodes have had.
"""

import numpy as np

from kernreg.compute.jit import inlined
from kernreg.compute.productions import tables as t
from kernreg.compute.productions.lookup import add_site, find_site
from kernreg.compute.productions.tables import Tables

MEMORY = 2000.0  # jobs
_MIN_SITE_JOBS, _SITE_VARIANCE = 5, 0.15**2
_FIRST_POWERS = 200  # their harmonic mean is the usual power from then on
_SPEED_PRIOR = 1.0  # in squared relative speeds: about 50 jobs say that time follows 1 / power


@inlined
def speed_of(m: Tables, power: float) -> float:
    """Run time on a node of this power over that on a usual one; 0 if it does not apply."""
    return float(m.totals[t.USUAL_POWER] / power) if power > 0 else 0.0


@inlined
def known_site(m: Tables, label: float) -> int:
    """The site's part if it has shown enough, or that of no site if most jobs have none."""
    p = find_site(m, label)
    needed = _MIN_SITE_JOBS if label else m.totals[t.RESULTS] / 2
    return p if p >= 0 and m.parts[p, t.COUNT] >= needed else -1


@inlined
def node_factor(m: Tables, family: np.ndarray, site: int, speed: float, usual: float) -> float:
    """The factor on a job's cost; `site` may be -1 and `speed` 0; with neither it is `usual`."""
    if site < 0:
        return speed or usual
    factor = m.parts[site, t.SITE_SPEED]
    if speed:
        # Within a site, a part of the differences in power is noise of the benchmark.
        follows = (family[t.SPEED_XY] + _SPEED_PRIOR) / (family[t.SPEED_XX] + _SPEED_PRIOR)
        factor += min(max(follows, 0.0), 1.0) * (speed - factor)
    return float(m.parts[site, t.SITE_FACTOR] * factor)


@inlined
def note_power(m: Tables, power: float) -> None:
    """Count the power of a job that has ended towards the usual one."""
    if power > 0 and m.settings[t.TARGET] == t.RUNTIME and m.totals[t.N_POWERS] < _FIRST_POWERS:
        n, usual = m.totals[t.N_POWERS], m.totals[t.USUAL_POWER]
        m.totals[t.USUAL_POWER] = (n + 1) / (1 / power + (n / usual if n else 0.0))
        m.totals[t.N_POWERS] += 1


@inlined
def learn_site(m: Tables, family: np.ndarray, label: float, speed: float, ratio: float) -> None:
    """Learn from a job that took `ratio` times its estimate on a node with the factor 1."""
    p = find_site(m, label)
    if p < 0:
        p = add_site(m, label)
    site = m.parts[p]
    site[t.COUNT] += 1
    site[t.LATEST] = m.totals[t.RESULTS]
    step = 1 / min(site[t.COUNT], MEMORY)
    if speed:
        if site[t.COUNT] > _MIN_SITE_JOBS:
            x = min(speed / site[t.SITE_SPEED] - 1, 2.0)
            y = min(ratio / (site[t.SITE_SPEED] * site[t.SITE_FACTOR]) - 1, 2.0)
            family[t.SPEED_XX] += x * x - family[t.SPEED_XX] / (10 * MEMORY)
            family[t.SPEED_XY] += x * y - family[t.SPEED_XY] / (10 * MEMORY)
        site[t.SITE_SPEED] += step * (speed - site[t.SITE_SPEED])
    if label:
        effect = np.log(ratio * site[t.SITE_FACTOR] / node_factor(m, family, p, speed, 1.0))
        effect = min(max(effect, site[t.SITE_EFFECT] - 1), site[t.SITE_EFFECT] + 1)
        site[t.SITE_MEAN] += step * (effect - site[t.SITE_MEAN])
        m.totals[t.SITE_RESULTS] += 1
        centre = m.totals[t.SITE_CENTRE]
        centre += (effect - centre) / min(m.totals[t.SITE_RESULTS], 10 * MEMORY)
        m.totals[t.SITE_CENTRE] = centre
        trust = 1 / (1 + step * family[t.NOISE] / _SITE_VARIANCE)
        site[t.SITE_EFFECT] = trust * (site[t.SITE_MEAN] - centre)
        site[t.SITE_FACTOR] = np.exp(site[t.SITE_EFFECT])
