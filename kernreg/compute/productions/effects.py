"""What a group's labels say of its cost, so that a new group starts from its parts.

Within a family, a group's log cost is BASE + an effect of each label's value + one of its own. The
effects of a label are Gaussian, with a mean and a variance that are learnt. Each group sends each
of its parts a message, what it says of that part given the others (Gaussian belief propagation),
so a group counts once however many jobs it has. A label with one value in the family is left out.
"""

import numpy as np

from kernreg.compute.jit import compiled, inlined, inner
from kernreg.compute.productions import tables as t
from kernreg.compute.productions.lookup import FIRST_OWN_VARIANCE, label_column
from kernreg.compute.productions.start_up import pool_start_ups, split_work
from kernreg.compute.productions.tables import Tables

_NEWS_SHARE = 1 / 8  # of the groups, that have news between two sweeps
_SWEEP_GROUPS, _MAX_ROUNDS = 400, 12  # few groups are swept several times


@inlined
def effect(m: Tables, f: int, k: int, precision: float, total: float) -> tuple[float, float]:
    """The mean and variance of an effect of label `k`, given the sums of its messages."""
    at = label_column(k)
    spread = m.groups[f, at + t.VARIANCE]
    variance = 1 / (max(precision, 0.0) + 1 / spread)
    return (total + m.groups[f, at + t.CENTRE] / spread) * variance, variance


@inlined
def varies(m: Tables, f: int, k: int) -> bool:
    """Whether the family has shown several values of label `k`."""
    return bool(m.groups[f, label_column(k) + t.VALUES] > 1)


@inner
def _count(m: Tables, g: int, change: float) -> bool:
    """Add a group to those that report, or take it away. True if a label begins to vary."""
    f, begins = int(m.groups[g, t.FAMILY]), False
    m.groups[f, t.REPORTS] += change
    m.groups[g, t.REPORTING] += change
    for k in range(int(m.settings[t.N_LABELS])):
        at = label_column(k)
        p = int(m.groups[g, at + t.PART])
        m.parts[p, t.MEMBERS] += change
        if m.parts[p, t.MEMBERS] == (change > 0):
            m.groups[f, at + t.VALUES] += change
            begins |= m.groups[f, at + t.VALUES] == 2
    return begins


@inlined
def _send(m: Tables, g: int, at: int, precision: float, total: float) -> None:
    row = m.groups[g]
    part = m.parts[int(row[at + t.PART])]
    part[t.PRECISION] += precision - row[at + t.MESSAGE_PRECISION]
    part[t.WEIGHTED_SUM] += total - row[at + t.MESSAGE_SUM]
    row[at + t.MESSAGE_PRECISION], row[at + t.MESSAGE_SUM] = precision, total


@inner
def withdraw(m: Tables, g: int) -> None:
    """Take back all that a group has said."""
    if m.groups[g, t.REPORTING]:
        _count(m, g, -1.0)
        for k in range(int(m.settings[t.N_LABELS])):
            _send(m, g, label_column(k), 0.0, 0.0)


@inlined
def _without(m: Tables, g: int, f: int, k: int) -> tuple[float, float]:
    """An effect as the other groups know it."""
    row, at = m.groups[g], label_column(k)
    part = m.parts[int(row[at + t.PART])]
    precision = part[t.PRECISION] - row[at + t.MESSAGE_PRECISION]
    return effect(m, f, k, precision, part[t.WEIGHTED_SUM] - row[at + t.MESSAGE_SUM])


@inlined
def _comparable(m: Tables, g: int) -> bool:
    """A run time for a whole job says nothing of the costs per event in its family."""
    row = m.groups[g]
    per_event = m.settings[t.TARGET] == t.RUNTIME and m.groups[int(row[t.FAMILY]), t.MEAN_EVENTS]
    return bool(row[t.SINCE] > 0 and (row[t.MEAN_EVENTS] > 0 or not per_event))


@inner
def _report(m: Tables, g: int) -> tuple[float, float]:
    """Renew a group's messages and its prior. Returns its residual and that residual's variance."""
    row, f = m.groups[g], int(m.groups[g, t.FAMILY])
    family, labels = m.groups[f], int(m.settings[t.N_LABELS])
    level = np.log(row[t.COST]) - row[t.OFFSET]
    if family[t.REPORTS] == 1:
        family[t.BASE] = level
    expected, variance = family[t.BASE], family[t.OWN_VARIANCE]
    for k in range(labels):
        if varies(m, f, k):
            mean, spread = _without(m, g, f, k)
            expected, variance = expected + mean, variance + spread
    row[t.PRIOR] = expected + row[t.OFFSET]
    row[t.PRIOR_VARIANCE] = variance if family[t.REPORTS] > 1 else np.inf
    variance += cost_variance(row)
    residual = level - expected
    own = residual * family[t.OWN_VARIANCE] / variance
    for k in range(labels):
        if varies(m, f, k):
            mean, spread = _without(m, g, f, k)
            precision = 1 / (variance - spread)
            _send(m, g, label_column(k), precision, precision * (residual + mean))
            if k == 0:
                own += mean + residual * spread / variance - family[t.PER_LABEL + t.CENTRE]
    row[t.SHARED] = np.exp(level - own + _core_offset(m, g))
    return residual, variance


@inlined
def cost_variance(row: np.ndarray) -> float:
    """The variance of a group's log cost, as its own jobs measure it."""
    diluted = 1 + row[t.START_UP] / (row[t.COST] * max(row[t.MEAN_EVENTS], 1.0))
    return float(row[t.NOISE] * diluted**2 * (1 / row[t.SINCE] + 0.5 * (1 - maturity(row)) ** 2))


@inlined
def maturity(row: np.ndarray) -> float:
    """0 while only a group's quickest jobs can have ended, and towards 1 long after."""
    age, usual = row[t.LAST_END] - row[t.FIRST_SUBMIT], row[t.TURNAROUND]
    return float((age + 1 - 1.5 * usual) / (age + 1 - usual)) if age >= 1.5 * usual else 0.0


@inlined
def core_offset(m: Tables, cores: float, per_event: bool) -> float:
    """The log of what cores are assumed to do to a cost, before any effect is learnt."""
    known = cores > 1 and (per_event or m.settings[t.TARGET] != t.RUNTIME)
    return float(m.settings[t.CORE_POWER] * np.log(cores)) if known else 0.0


@inlined
def _core_offset(m: Tables, g: int) -> float:
    return core_offset(m, m.groups[g, t.CORES], m.groups[g, t.MEAN_EVENTS] > 0)


@compiled
def announce(m: Tables, g: int, relative: float) -> None:
    """Tell a group's parts of its cost, of which its features explain the factor `relative`."""
    m.groups[g, t.OFFSET] = _core_offset(m, g) + np.log(relative)
    if not _comparable(m, g):
        return
    urgent = False
    if not m.groups[g, t.REPORTING]:
        urgent = _count(m, g, 1.0)
    m.totals[t.NEWS] += 1
    if urgent or m.totals[t.NEWS] >= _NEWS_SHARE * m.totals[t.N_GROUPS]:
        sweep(m)
    else:
        _report(m, g)


@compiled
def sweep(m: Tables) -> None:
    """Renew all messages, and each label's mean and variance by MacKay's fixed point."""
    n, labels = int(m.totals[t.N_GROUPS]), int(m.settings[t.N_LABELS])
    m.totals[t.NEWS] = 0
    pool_start_ups(m)
    for g in range(n):
        if m.groups[g, t.FAMILY] >= 0 and m.groups[g, t.REPORTING]:
            split_work(m.groups[g], m.groups[int(m.groups[g, t.FAMILY])])
            if not _comparable(m, g):
                withdraw(m, g)
    for _ in range(min(max(_SWEEP_GROUPS // max(n, 1), 1), _MAX_ROUNDS)):
        # For each family and label, then for the groups' own effects: sum, squares, freedom.
        sums = np.zeros((n, labels + 1, 3))
        for g in range(n):
            f = int(m.groups[g, t.FAMILY])
            if f >= 0 and m.groups[g, t.REPORTING]:
                residual, variance = _report(m, g)
                share = m.groups[f, t.OWN_VARIANCE] / variance
                sums[f, labels, 1] += (share * residual) ** 2
                sums[f, labels, 2] += share * (m.groups[f, t.REPORTS] > 1)
        for part in m.parts[: int(m.totals[t.N_PARTS])]:
            f = int(part[t.FAMILY])
            if f >= 0 and part[t.MEMBERS] > 0:
                k = int(part[t.WHICH_LABEL])
                mean, variance = effect(m, f, k, part[t.PRECISION], part[t.WEIGHTED_SUM])
                mean -= m.groups[f, label_column(k) + t.CENTRE]
                sums[f, k, 0] += mean
                sums[f, k, 1] += mean**2
                sums[f, k, 2] += 1 - variance / m.groups[f, label_column(k) + t.VARIANCE]
        for f in range(n):
            if m.groups[f, t.FAMILY] < 0:
                _fit_spreads(m, f, sums[f])


@inner
def _fit_spreads(m: Tables, f: int, sums: np.ndarray) -> None:
    """The first guess of each variance counts as one value."""
    family, labels = m.groups[f], len(sums) - 1
    family[t.OWN_VARIANCE] = (sums[labels, 1] + FIRST_OWN_VARIANCE) / (sums[labels, 2] + 1)
    for k in range(labels):
        at = label_column(k)
        if not varies(m, f, k):
            family[at + t.CENTRE] = 0.0
            continue
        values = family[at + t.VALUES]
        family[at + t.CENTRE] += sums[k, 0] / values
        squares = max(sums[k, 1] - sums[k, 0] ** 2 / values, 0.0)
        freedom = max(sums[k, 2], 0.0) * (1 - 1 / values)
        family[at + t.VARIANCE] = (squares + m.settings[t.SPREADS + k] ** 2) / (freedom + 1)


@compiled
def withdraw_groups(arrays: tuple, groups: np.ndarray) -> None:
    """Take back the messages of groups that are about to be dropped."""
    for g in groups:
        withdraw(Tables(*arrays), g)
