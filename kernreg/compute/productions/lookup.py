"""Finding and adding the group, family, parts and site of a job."""

from inspect import unwrap
from typing import Any

import numpy as np

from kernreg.compute.jit import inlined, inner
from kernreg.compute.productions.tables import CPUS, EVENTS, JOB_TYPE, LABELS, SLOT, Tables
from kernreg.compute.streaming.moments import ORIGIN

PRIOR_RESIDUAL_VARIANCE, PRIOR_GROUP_VARIANCE = 0.3**2, 0.05**2
_ODD = np.uint64(0x9E3779B97F4A7C15)
_FAMILY, _SITE, _OWNER, _SECOND = -1.0, -2.0, -3.0, -4.0  # these keep the kinds of key apart
_MIN_NAMES, _JOBS_PER_NAME = 30, 1.1  # so many names with fewer jobs each say nothing


@inlined
def _mix(key: float, value: Any) -> Any:
    """A hash of both, as a whole number of 52 bits."""
    bits = (np.float64(key).view(np.uint64) * _ODD) ^ np.float64(value).view(np.uint64)
    bits = (bits ^ (bits >> np.uint64(32))) * _ODD
    return np.float64(np.int64((bits ^ (bits >> np.uint64(29))) >> np.uint64(12)))


@inlined
def _slot(m: Tables, key: float) -> Any:
    """Where `key` is entered, or would be."""
    mask = len(m.slots) - 1
    slot = np.int64(key) & mask
    while m.slots[slot].row >= 0 and m.slots[slot].key != key:
        slot = (slot + 1) & mask
    return m.slots[slot]


@inlined
def _enter(m: Tables, key: float, row: int) -> None:
    slot = _slot(m, key)
    slot.key, slot.row = key, row


@inlined
def find_group(m: Tables, job: np.ndarray) -> int:
    """The job's group, or its owner's if no label that both have differs; else -1."""
    key = job[JOB_TYPE]
    for k in range(m.settings.labels):
        key = _mix(key, job[LABELS + k])
    g: int = _slot(m, key).row
    if g >= 0 or job[LABELS] == 0:
        return g
    g = _slot(m, _mix(_OWNER, job[LABELS])).row
    if g < 0 or _differ(job[JOB_TYPE], m.groups[g].job_type):
        return -1
    for k in range(m.settings.labels):
        if _differ(job[LABELS + k], m.links[g, k].label):
            return -1
    return g


@inlined
def _differ(a: float, b: float) -> bool:
    return a != b and a != 0 and b != 0


@inlined
def _family_key(m: Tables, job: np.ndarray, job_type: float) -> float:
    """Run times of whole jobs and for each event cannot be pooled, so a type may have a second."""
    key = _mix(_FAMILY, job_type)
    f = _slot(m, key).row
    if m.settings.is_wall_time and f >= 0 and m.families[f].count:
        return key if (m.families[f].mean_events > 0) == (job[EVENTS] > 0) else _mix(_SECOND, key)
    return key


@inner
def find_family(m: Tables, job: np.ndarray) -> int:
    """The job's family, or -1. The largest stands in if either it or the job has no type."""
    job_type, largest = job[JOB_TYPE], m.totals.largest_family
    unknown = _slot(m, _mix(_FAMILY, job_type)).row < 0
    if unknown and largest >= 0 and not _differ(job_type, m.families[largest].job_type):
        job_type = m.families[largest].job_type
    f: int = _slot(m, _family_key(m, job, job_type)).row
    return f if f >= 0 and m.families[f].count else _slot(m, _mix(_FAMILY, job_type)).row


@inlined
def find_or_pool(m: Tables, job: np.ndarray) -> int:
    """`find_group`, but a new name is dropped from the job if its user never repeats one."""
    g = find_group(m, job)
    if g < 0 and m.settings.by_user and job[LABELS + 1]:
        f = find_family(m, job)
        p = find_part(m, f, 1, job[LABELS + 1]) if f >= 0 else -1
        if p >= 0 and m.parts[p].pooled:
            job[LABELS] = job[LABELS + 1]
            return find_group(m, job)
    return g


@inlined
def prior_spread(m: Tables, family: Any, k: int) -> Any:
    """Of a label's effects. A user's tasks differ as much as users do, and productions far less."""
    return m.scales[family.by_user if k == 0 else k]


@inlined
def _part_key(m: Tables, f: int, k: int, label: float) -> float:
    """The label after the named ones is the number of cores, which is 1 unless it is given."""
    label = 1.0 if label == 0 and k >= m.settings.named_labels else label
    return _mix(_mix(m.families[f].key, float(k)), label)


@inlined
def find_part(m: Tables, f: int, k: int, label: float) -> Any:
    """The part of family `f` for this value of label `k`, or -1."""
    return _slot(m, _part_key(m, f, k, label)).row


@inlined
def find_site(m: Tables, label: float) -> Any:
    """The row of this site, or -1. Jobs without a site have one too."""
    return _slot(m, _mix(_SITE, label)).row


@inlined
def add_site(m: Tables, label: float) -> int:
    """A row for a site that has none."""
    s: int = m.totals.sites
    m.totals.sites += 1
    m.sites[s].key, m.sites[s].factor, m.sites[s].slowness = _mix(_SITE, label), 1.0, 1.0
    _enter(m, m.sites[s].key, s)
    return s


@inlined
def _begin(m: Tables, row: Any, job: np.ndarray) -> None:
    row.stats_row, row.job_type = m.totals.stats, job[JOB_TYPE]
    row.residual_variance, row.node = PRIOR_RESIDUAL_VARIANCE, 1.0
    m.totals.stats += 1
    for j in range(m.moments.shape[2]):
        m.moments[row.stats_row, ORIGIN, 0, j] = np.nan


@inlined
def enter_group(m: Tables, g: int) -> None:
    """An owner's group is the latest that has its own level, or else the latest."""
    _enter(m, m.groups[g].key, g)
    key, own = _mix(_OWNER, m.links[g, 0].label), m.settings.own_jobs
    other = _slot(m, key).row
    if other < 0 or (m.groups[g].count >= own, g) > (m.groups[other].count >= own, other):
        _enter(m, key, g)


@inner
def add_group(m: Tables, job: np.ndarray) -> int:
    """A group for a job that has none, with its family and parts. There must be room."""
    key = _family_key(m, job, job[JOB_TYPE])
    by_user = m.settings.by_user > 0 and job[LABELS + 1] != 0
    f = _slot(m, key).row
    if f < 0:
        f = m.totals.families
        m.totals.families += 1
        _begin(m, m.families[f], job)
        m.families[f].key, m.families[f].group_variance = key, PRIOR_GROUP_VARIANCE
        m.families[f].by_user = by_user
        for k in range(m.settings.labels):
            m.factors[f, k].variance = prior_spread(m, m.families[f], k) ** 2
        _enter(m, key, f)
    g: int = m.totals.groups
    m.totals.groups += 1
    group = m.groups[g]
    _begin(m, group, job)
    group.family, group.open_serial, group.first_submit = f, -1, np.inf
    group.finished = group.open_submit = -np.inf
    take_labels(m, g, job)
    enter_group(m, g)
    if by_user:
        user = m.parts[m.links[g, 1].part]
        user.pooled |= user.senders >= _MIN_NAMES and user.count < _JOBS_PER_NAME * user.senders
    return g


@inlined
def has_new_label(m: Tables, g: int, job: np.ndarray) -> bool:
    """Whether the job has a label that its group lacks."""
    more = False
    for k in range(m.settings.labels):
        more |= (job[LABELS + k] != 0) & (m.links[g, k].label == 0)
    return more


@inner
def take_labels(m: Tables, g: int, job: np.ndarray) -> None:
    """Give a group that sends no messages the job's labels, and the key and parts for them."""
    group = m.groups[g]
    group.key = group.job_type
    if group.cores == 0 and job[CPUS] > 0:
        group.cores = job[CPUS]
    for k in range(m.settings.labels):
        link = m.links[g, k]
        link.label = link.label or job[LABELS + k]
        group.key, key = _mix(group.key, link.label), _part_key(m, group.family, k, link.label)
        p = _slot(m, key).row
        if p < 0:
            p = m.totals.parts
            m.totals.parts += 1
            m.parts[p].key, m.parts[p].family, m.parts[p].label = key, group.family, k
            _enter(m, key, p)
        m.parts[link.part].count -= group.count
        m.parts[p].count += group.count
        link.part = p


def slots_for(m: Tables, n_slots: int) -> np.ndarray:
    """What `fill_slots` gives, on whole arrays, so that loading a model needs no machine code."""
    counts = m.totals[0]
    owned = np.argsort(m.groups["count"][: counts.groups] >= m.settings["own_jobs"], kind="stable")
    # Two more, since older NumPy makes a scalar of an array with one element.
    labels = np.append(m.links["label"][owned, 0], [0, 0])
    owners = unwrap(_mix)(np.full(len(labels), _OWNER), labels)[:-2]
    tables = ("groups", "families", "parts", "sites")
    keys = [getattr(m, name)["key"][: counts[name]] for name in tables]
    rows = np.concatenate([owned, *(np.arange(len(some)) for some in keys)])[::-1]
    distinct, latest = np.unique(np.concatenate([owners, *keys])[::-1], return_index=True)
    homes = distinct.astype(np.int64) & (n_slots - 1)
    order, before = np.argsort(homes), np.arange(len(homes))
    places = before + np.maximum.accumulate(homes[order] - before)
    beyond = places >= n_slots  # these go round to the first free slots
    places[beyond] = np.setdiff1d(before, places[~beyond], True)[: beyond.sum()]
    slots = np.full(n_slots, np.array((0.0, -1), SLOT))
    slots["key"][places], slots["row"][places] = distinct[order], rows[latest][order]
    return slots


@inner
def fill_slots(m: Tables) -> None:
    """Enter every group, family, part and site afresh."""
    for slot in range(len(m.slots)):
        m.slots[slot].row = -1
    for g in range(m.totals.groups):
        enter_group(m, g)
    for f in range(m.totals.families):
        _enter(m, m.families[f].key, f)
    for p in range(m.totals.parts):
        _enter(m, m.parts[p].key, p)
    for s in range(m.totals.sites):
        _enter(m, m.sites[s].key, s)


@inlined
def own_stats(m: Tables, row: Any) -> Any:
    """The `stats_row` of a group or family, copied first if an earlier model reads it."""
    if row.stats_row < m.totals.frozen:
        row.stats_row = _copy_stats(m, row.stats_row)
    return row.stats_row


@inner
def _copy_stats(m: Tables, old: int) -> int:
    new: int = m.totals.stats
    m.totals.stats += 1
    copy_cells(m.moments[old], m.moments[new])
    copy_cells(m.models[old], m.models[new])
    copy_cells(m.residuals[old], m.residuals[new])
    return new


@inner
def copy_cells(source: np.ndarray, destination: np.ndarray) -> None:
    """Numba takes seconds to compile a slice assignment."""
    for i in range(source.size):
        destination.flat[i] = source.flat[i]
