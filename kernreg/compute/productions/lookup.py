"""Finding and adding the group, family, parts and site of a job."""

import numpy as np

from kernreg.compute.jit import compiled, inlined, inner
from kernreg.compute.productions import tables as t
from kernreg.compute.productions.tables import Tables
from kernreg.compute.streaming.moments import ORIGIN

FIRST_NOISE, FIRST_OWN_VARIANCE = 0.3**2, 0.05**2
_ODD = np.uint64(0x9E3779B97F4A7C15)
_FAMILY_SALT, _SITE_SALT = -1.0, -2.0


@inlined
def _mix(key: float, value: float) -> float:
    """A hash of both, as a whole number of 52 bits."""
    bits = (np.float64(key).view(np.uint64) * _ODD) ^ np.float64(value).view(np.uint64)
    bits = (bits ^ (bits >> np.uint64(32))) * _ODD
    return float(np.int64((bits ^ (bits >> np.uint64(29))) >> np.uint64(12)))


@inlined
def _slot(slots: np.ndarray, which: int, table: np.ndarray, column: int, key: float) -> int:
    """Where the row that has `key` in `column` is entered, or would be."""
    mask = slots.shape[1] - 1
    slot = np.int64(_mix(key, 0.0)) & mask
    while slots[which, slot] >= 0 and table[slots[which, slot], column] != key:
        slot = (slot + 1) & mask
    return int(slot)


@inlined
def _find(slots: np.ndarray, which: int, table: np.ndarray, column: int, key: float) -> int:
    return np.int64(slots[which, _slot(slots, which, table, column, key)])  # type: ignore[return-value]


@inlined
def label_column(label: int) -> int:
    """The first of a label's four columns in `groups`."""
    return t.PER_LABEL + 4 * label


@inlined
def find_group(m: Tables, job: np.ndarray) -> int:
    """The job's group, or its owner's latest if no label that both have differs; else -1."""
    key = job[t.JOB_TYPE]
    for k in range(int(m.settings[t.N_LABELS])):
        key = _mix(key, job[t.LABELS + k])
    g = _find(m.slots, t.BY_KEY, m.groups, t.KEY, key)
    if g >= 0 or job[t.LABELS] == 0:
        return g
    g = _find(m.slots, t.BY_OWNER, m.groups, t.PER_LABEL, job[t.LABELS])
    if g < 0 or _differ(job[t.JOB_TYPE], m.groups[g, t.TYPE_LABEL]):
        return -1
    for k in range(int(m.settings[t.N_LABELS])):
        if _differ(job[t.LABELS + k], m.groups[g, label_column(k)]):
            return -1
    return g


@inlined
def _differ(a: float, b: float) -> bool:
    return a != b and a != 0 and b != 0


@inner
def find_family(m: Tables, job: np.ndarray) -> int:
    """The job's family, or -1. A job that names none belongs to the largest."""
    f = _find(m.slots, t.BY_KEY, m.groups, t.KEY, _mix(_FAMILY_SALT, job[t.JOB_TYPE]))
    return int(m.totals[t.LARGEST_FAMILY]) if f < 0 and job[t.JOB_TYPE] == 0 else f


@inlined
def _part_key(m: Tables, f: int, k: int, label: float) -> float:
    return _mix(_mix(m.groups[f, t.KEY], float(k)), label)


@inlined
def find_part(m: Tables, f: int, k: int, label: float) -> int:
    """The part of family `f` for this value of label `k`, or -1."""
    return _find(m.slots, t.PART_BY_KEY, m.parts, t.KEY, _part_key(m, f, k, label))


@inlined
def find_site(m: Tables, label: float) -> int:
    """The part for this site, or -1. Jobs without a site have one too."""
    return _find(m.slots, t.PART_BY_KEY, m.parts, t.KEY, _mix(_SITE_SALT, label))


@inner
def _new_part(m: Tables, key: float, f: int) -> int:
    p = int(m.totals[t.N_PARTS])
    m.totals[t.N_PARTS] += 1
    m.parts[p, t.KEY], m.parts[p, t.FAMILY] = key, f
    m.slots[t.PART_BY_KEY, _slot(m.slots, t.PART_BY_KEY, m.parts, t.KEY, key)] = p
    return p


@inner
def add_site(m: Tables, label: float) -> int:
    """A part for a site that has none."""
    p = _new_part(m, _mix(_SITE_SALT, label), -1)
    m.parts[p, t.SITE_FACTOR] = m.parts[p, t.SITE_SPEED] = 1.0
    return p


@inner
def _new_row(m: Tables, f: int, job: np.ndarray) -> int:
    g, body = int(m.totals[t.N_GROUPS]), int(m.totals[t.N_BODIES])
    m.totals[t.N_GROUPS] += 1
    m.totals[t.N_BODIES] += 1
    row = m.groups[g]
    row[t.FAMILY], row[t.BODY], row[t.TYPE_LABEL] = f, body, job[t.JOB_TYPE]
    row[t.NOISE], row[t.NODE] = FIRST_NOISE, 1.0
    for j in range(m.moments.shape[2]):
        m.moments[body, ORIGIN, 0, j] = np.nan
    return g


@inner
def _enter(m: Tables, g: int) -> None:
    m.slots[t.BY_KEY, _slot(m.slots, t.BY_KEY, m.groups, t.KEY, m.groups[g, t.KEY])] = g
    owner = m.groups[g, t.PER_LABEL]
    if m.groups[g, t.FAMILY] >= 0 and owner != 0:
        m.slots[t.BY_OWNER, _slot(m.slots, t.BY_OWNER, m.groups, t.PER_LABEL, owner)] = g


@inner
def add_group(m: Tables, job: np.ndarray) -> int:
    """A group for a job that has none, with its family and parts. There must be room."""
    key = _mix(_FAMILY_SALT, job[t.JOB_TYPE])
    f = _find(m.slots, t.BY_KEY, m.groups, t.KEY, key)
    if f < 0:
        f = _new_row(m, -1, job)
        m.groups[f, t.KEY], m.groups[f, t.OWN_VARIANCE] = key, FIRST_OWN_VARIANCE
        for k in range(int(m.settings[t.N_LABELS])):
            m.groups[f, label_column(k) + t.VARIANCE] = m.settings[t.SPREADS + k] ** 2
        _enter(m, f)
    g = _new_row(m, f, job)
    m.groups[g, t.FINISHED] = m.groups[g, t.OPEN_SUBMIT] = -np.inf
    m.groups[g, t.OPEN_SERIAL], m.groups[g, t.FIRST_SUBMIT] = -1.0, np.inf
    take_labels(m, g, job)
    _enter(m, g)
    return g


@compiled
def add_groups(arrays: tuple, jobs: np.ndarray) -> np.ndarray:
    """`add_group` for each row of `jobs`."""
    rows = np.empty(len(jobs), np.int64)
    for i in range(len(jobs)):
        rows[i] = add_group(Tables(*arrays), jobs[i])
    return rows


@inlined
def knows_more(m: Tables, g: int, job: np.ndarray) -> bool:
    """Whether the job has a label that its group lacks."""
    more = False
    for k in range(int(m.settings[t.N_LABELS])):
        more |= (job[t.LABELS + k] != 0) & (m.groups[g, label_column(k)] == 0)
    return more


@inner
def take_labels(m: Tables, g: int, job: np.ndarray) -> None:
    """Give a group that sends no messages the job's labels, and the key and parts for them."""
    row, f = m.groups[g], int(m.groups[g, t.FAMILY])
    row[t.KEY] = row[t.TYPE_LABEL]
    if row[t.CORES] == 0 and job[t.CPUS] > 0:
        row[t.CORES] = job[t.CPUS]
    for k in range(int(m.settings[t.N_LABELS])):
        at = label_column(k)
        row[at] = row[at] or job[t.LABELS + k]
        row[t.KEY] = _mix(row[t.KEY], row[at])
        p = find_part(m, f, k, part_label(m, k, row[at]))
        if p < 0:
            p = _new_part(m, _part_key(m, f, k, part_label(m, k, row[at])), f)
            m.parts[p, t.WHICH_LABEL] = k
        if row[t.COUNT] > 0:
            m.parts[int(row[at + t.PART]), t.COUNT] -= row[t.COUNT]
            m.parts[p, t.COUNT] += row[t.COUNT]
        row[at + t.PART] = p


@inlined
def part_label(m: Tables, k: int, label: float) -> float:
    """The label after the named ones is the number of cores, which is 1 unless it is given."""
    return 1.0 if label == 0 and k >= m.settings[t.NAMED_LABELS] else label


@compiled
def enter_all(arrays: tuple) -> None:
    """`fill_slots`, from Python."""
    fill_slots(Tables(*arrays))


@inner
def fill_slots(m: Tables) -> None:
    """Enter every group, family and part afresh."""
    for which in range(3):
        for slot in range(m.slots.shape[1]):
            m.slots[which, slot] = -1
    for g in range(int(m.totals[t.N_GROUPS])):
        _enter(m, g)
    for p in range(int(m.totals[t.N_PARTS])):
        m.slots[t.PART_BY_KEY, _slot(m.slots, t.PART_BY_KEY, m.parts, t.KEY, m.parts[p, t.KEY])] = p


@inlined
def own_body(m: Tables, g: int) -> int:
    """The body of a group or family, moved first if an earlier model reads it."""
    if m.groups[g, t.BODY] < m.totals[t.FROZEN]:
        _move_body(m, g)
    return int(m.groups[g, t.BODY])


@inner
def _move_body(m: Tables, g: int) -> None:
    old, new = int(m.groups[g, t.BODY]), int(m.totals[t.N_BODIES])
    m.totals[t.N_BODIES] += 1
    m.groups[g, t.BODY] = new
    copy_cells(m.moments[old], m.moments[new])
    copy_cells(m.models[old], m.models[new])
    copy_cells(m.watches[old], m.watches[new])
    copy_cells(m.errors[old], m.errors[new])


@inner
def copy_cells(source: np.ndarray, destination: np.ndarray) -> None:
    """Numba takes seconds to compile a slice assignment."""
    for i in range(source.size):
        destination.flat[i] = source.flat[i]
