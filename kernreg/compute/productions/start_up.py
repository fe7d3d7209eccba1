"""work = start-up + events x cost, by least squares on relative errors.

A group whose jobs all have the same events cannot tell the two apart, and takes the start-up that
its family's other groups have shown.
"""

import numpy as np

from kernreg.compute.jit import compiled, inlined
from kernreg.compute.productions import tables as t
from kernreg.compute.productions.tables import Tables

# Standard deviations, before any evidence: of a family's start-up, as a share of a job's work, and
# of a group's, as a share of its family's.
_FAMILY_SPREAD, _GROUP_SPREAD = 0.3, 0.5
_MIN_SHARE = 0.02  # of the work that goes to the events


@inlined
def add_work(row: np.ndarray, events: float, work: float, expected: float, jobs: float) -> None:
    """Add `jobs` like jobs to a group's sums."""
    weight = jobs / min(max(expected, work / 2), 2 * work) ** 2
    row[t.SUM_1] += weight
    row[t.SUM_E] += weight * events
    row[t.SUM_EE] += weight * events * events
    row[t.SUM_W] += weight * work
    row[t.SUM_EW] += weight * events * work


@inlined
def _evidence(row: np.ndarray) -> tuple[float, float]:
    """The precision with which a group measures its start-up, and that times the measurement."""
    lever, noise = row[t.SUM_E] / row[t.SUM_EE], max(row[t.NOISE], 1e-6)
    precision = max(row[t.SUM_1] - lever * row[t.SUM_E], 0.0) / noise
    return precision, (row[t.SUM_W] - lever * row[t.SUM_EW]) / noise


@inlined
def split_work(row: np.ndarray, family: np.ndarray) -> None:
    """Set a group's START_UP and COST from its sums, if it has any."""
    if row[t.SUM_1] > 0:
        work, usual = row[t.SUM_W] / row[t.SUM_1], family[t.START_UP]
        precision, total = _evidence(row)
        trust = 1 / (_GROUP_SPREAD * usual + _MIN_SHARE * work) ** 2
        start_up = (total + trust * usual) / (precision + trust)
        row[t.START_UP] = min(max(start_up, 0.0), (1 - _MIN_SHARE) * work)
        cost = (row[t.SUM_EW] - row[t.START_UP] * row[t.SUM_E]) / row[t.SUM_EE]
        row[t.COST] = max(cost, _MIN_SHARE * row[t.SUM_EW] / row[t.SUM_EE])


@compiled
def pool_start_ups(m: Tables) -> None:
    """Set each family's START_UP. No group counts for more than the spread among groups allows."""
    n = int(m.totals[t.N_GROUPS])
    sums = np.zeros((n, 5))
    for row in m.groups[:n]:
        f = int(row[t.FAMILY])
        if f >= 0 and row[t.SUM_1] > 0:
            precision, total = _evidence(row)
            work = row[t.SUM_W] / row[t.SUM_1]
            spread = _GROUP_SPREAD * m.groups[f, t.START_UP] + _MIN_SHARE * work
            share = 1 / (1 + precision * spread**2)
            sums[f, 0] += share * precision
            sums[f, 1] += share * total
            sums[f, 2] += work
            sums[f, 3] += 1
            sums[f, 4] += precision
    for f in range(n):
        if sums[f, 0] > 0:
            doubt = 1 / (_FAMILY_SPREAD * sums[f, 2] / sums[f, 3]) ** 2
            trust = sums[f, 4] / (sums[f, 4] + doubt)
            m.groups[f, t.START_UP] = max(trust * sums[f, 1] / sums[f, 0], 0.0)
