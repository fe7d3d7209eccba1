"""A format 1 target of productions in format 2's layout, with its levels, slopes and errors.

Both layouts are frozen, so nothing here follows today's code.
"""

import hashlib
import zlib
from collections import Counter
from typing import NamedTuple

import numpy as np

from kernreg.common.model_file import State
from kernreg.common.optional import pd
from kernreg.migrations import productions_2 as t
from kernreg.migrations.productions_2 import COMOMENT, MEAN, ORIGIN, SLOPE, WEIGHT

Labels = dict[str, str | None]

# Format 1: the columns of each level of groups, from the tightest, and the columns of `tallies`.
_LEVELS: dict[str, list[tuple[str, ...]]] = {
    "production": [
        ("job_type", "version", "production"),
        ("job_type", "version"),
        ("job_type",),
        (),
    ],
    "batch": [("user", "name", "queue"), ("user", "name"), ("user",), ("name",), ("queue",), ()],
}
_ROWS, _, _LATEST, _BORROWED, _, _LARGEST = range(6)
_OLD_EDGES = 0.01 * np.sinh((np.arange(257) - 128) * 0.0625)  # of bins of log(actual / estimate)

# Format 2: the nominal columns, and the first guess of the spread of each of a group's four labels.
_GROUPS = {
    "production": ["production", "event_type", "version", "job_type", "site"],
    "batch": ["user", "name", "queue"],
}
_SPREADS = {"production": [0.15, 1.5, 0.5, 0.3], "batch": [1.5] * 4}
_EDGES = (np.maximum(np.arange(96) - 1, 0) / 30.0) ** 2
_MAX_GROUPS, _KERNEL_ROWS, _MAX_ERROR = 20_000, 8192, 5.0


class _Old(NamedTuple):
    """Each array has a row for each of the `keys`: a level, then the values of its columns."""

    ladder: str
    features: list[str]
    keys: list[tuple]
    moments: np.ndarray
    models: np.ndarray
    watches: np.ndarray
    errors: np.ndarray
    tallies: np.ndarray


class _Tables(NamedTuple):
    totals: np.ndarray
    groups: np.ndarray
    parts: np.ndarray
    moments: np.ndarray
    models: np.ndarray
    watches: np.ndarray
    errors: np.ndarray


def in_format_2(state: State, target: str, records: State) -> State:
    """The groups have sent no messages yet, and a kernel has its rows but no regressor."""
    learner, groups = state["learner"], state["learner"]["groups"]
    arrays = (np.asarray(groups[name], np.float64) for name in _Old._fields[3:])
    old = _Old(learner["ladder"], learner["features"], list(map(tuple, groups["keys"])), *arrays)
    tightest = _tightest(old)
    m, rows = _blank_tables(old, list(tightest.values()), views=4 if target == "runtime" else 2)
    per_event = target != "memory" and "events" in old.features
    events = old.features.index("events") if per_event else None
    columns = _LEVELS[old.ladder][0]
    usual = {} if per_event or target != "runtime" else _mean_events(records, columns)
    for (row, job), g in zip(tightest.items(), rows, strict=True):
        _fill(m, g, old, row, target, events, usual.get(tuple(map(job.get, columns))))
    families = np.flatnonzero(m.groups[:, t.FAMILY] < 0)
    m.totals[t.LARGEST_FAMILY] = max(families, key=lambda f: m.groups[f, t.COUNT], default=-1)
    layout = {"groups": _GROUPS[old.ladder], "features": old.features, "always_events": False}
    return {
        "calibration": state["calibration"],
        "layout": layout | {"run_conditions": learner["run_conditions"]},
        "tables": m._asdict(),
        "kernel": learner["kernel"] and _kernel(old, learner["kernel"]["windows"], target),
    }


def _hash(text: str | None) -> float:
    if text is None:
        return 0.0
    digest = hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
    return float((int.from_bytes(digest, "little") >> 14) + 1)


def _key(*values: float) -> float:
    """Format 2's hash of several numbers."""
    key, odd = values[0], 0x9E3779B97F4A7C15
    for value in values[1:]:
        key_bits, value_bits = np.array([key, value], np.float64).view(np.uint64).tolist()
        bits = (key_bits * odd % 2**64) ^ value_bits
        bits = (bits ^ (bits >> 32)) * odd % 2**64
        key = float((bits ^ (bits >> 29)) >> 12)
    return key


def _labels(ladder: str, job: Labels) -> list[float]:
    """The job's type and its four labels."""
    if ladder == "production":
        return [_hash(job.get(n)) for n in ("job_type", "production", "", "version", "")]
    user, name, queue = (_hash(job.get(name)) for name in _GROUPS[ladder])
    return [0.0, user + 3 * name, user, name, queue]


def _blank_tables(old: _Old, jobs: list[Labels], views: int) -> tuple[_Tables, list[int]]:
    """Tables with a group for each job, its family and its parts; and the rows of those groups."""
    groups, parts = (
        np.zeros((2 * len(jobs), t.PER_LABEL + 16)),
        np.zeros((4 * len(jobs), t.PART_COLUMNS)),
    )
    row_of: dict[float, int] = {}
    part_of: dict[float, int] = {}
    rows = []
    for job in jobs:
        job_type, *labels = _labels(old.ladder, job)
        keys = _key(-1.0, job_type), _key(job_type, *labels)
        f, g = (row_of.setdefault(key, len(row_of)) for key in keys)
        groups[[f, g], t.KEY], groups[[f, g], t.FAMILY] = keys, (-1, f)
        groups[[f, g], t.TYPE_LABEL], groups[f, t.OWN_VARIANCE] = job_type, 0.05**2
        groups[f, t.PER_LABEL + t.VARIANCE :: 4] = np.square(_SPREADS[old.ladder])
        groups[g, [t.FINISHED, t.OPEN_SUBMIT, t.OPEN_SERIAL]] = -np.inf, -np.inf, -1
        for k, label in enumerate(labels):
            one_core = old.ladder == "production" and k == 3
            key = _key(keys[0], k, 1.0 if one_core else label)
            p = part_of.setdefault(key, len(part_of))
            parts[p, [t.KEY, t.FAMILY, t.WHICH_LABEL]] = key, f, k
            groups[g, t.PER_LABEL + 4 * k + np.array([t.LABEL, t.PART])] = label, p
        rows.append(g)
    n, totals = len(row_of), np.zeros(t.N_TOTALS)
    totals[[t.N_GROUPS, t.N_PARTS, t.CLOCK]] = n, len(part_of), -np.inf
    groups[:, [t.NOISE, t.NODE]] = 0.3**2, 1.0
    bodies = [np.zeros((n, *a.shape[1:])) for a in (old.moments, old.models, old.watches)]
    bodies[0][:, ORIGIN, 0] = np.nan
    errors = np.zeros((n, views, len(_EDGES)), np.float32)
    return _Tables(totals, groups[:n], parts[: len(part_of)], *bodies, errors), rows  # type: ignore[call-arg]


def _tightest(old: _Old) -> dict[int, Labels]:
    """The groups that were the tightest for most of their jobs, oldest first, with their labels."""
    levels, found = _LEVELS[old.ladder], {}
    covered: Counter[tuple] = Counter()
    for row in sorted(range(len(old.keys)), key=lambda row: old.keys[row][0]):
        key, jobs = old.keys[row], old.tallies[row, _ROWS]
        job = dict(zip(levels[key[0]], key[1:], strict=True))
        mean = old.moments[row, ORIGIN, 0, -1] + old.moments[row, MEAN, -1, -1]
        if jobs > 2 * covered[key] and mean > 0:
            found[row] = job
            for level, names in enumerate(levels):
                covered[level, *map(job.get, names)] += jobs
    by_age = sorted(found, key=lambda row: old.tallies[row, _LATEST])
    return {row: found[row] for row in by_age[-_MAX_GROUPS // 2 + 1 :]}


def _mean_events(records: State, columns: tuple[str, ...]) -> dict[tuple, float]:
    """By the labels of the tightest level, for `mle`, whose groups did not follow events."""
    jobs, texts = records["columns"], [None, *records["labels"]]
    means = pd.Series(jobs["events"]).groupby([jobs[name] for name in columns]).mean()
    return {tuple(texts[c] for c in key): mean for key, mean in means[means > 0].items()}


def _fill(
    m: _Tables, g: int, old: _Old, source: int, target: str, events: int | None, usual: float | None
) -> None:
    """Fill group `g` from an old one. `events` is a feature's position; `usual` is a mean."""
    row, tallies = m.groups[g], old.tallies[source]
    f = int(row[t.FAMILY])
    family = m.groups[f]
    moments, model, jobs = m.moments[g], m.models[g], tallies[_ROWS]
    moments[:], model[:], m.watches[g] = (
        old.moments[source],
        old.models[source],
        old.watches[source],
    )
    means = moments[ORIGIN, 0] + np.diag(moments[MEAN])
    row[t.COST], row[t.SINCE] = means[-1], max(moments[WEIGHT, -1, -1], 1)
    row[t.COUNT], row[t.LATEST], row[t.BORROWED] = jobs, tallies[_LATEST], tallies[_BORROWED]
    row[t.FIRST_SUBMIT], row[t.LAST_END] = -1.0, 0.0  # long ago, so that it counts as mature
    if events is not None and moments[WEIGHT, events, events] > 0 and means[events] > 0:
        family[t.MEAN_EVENTS] = row[t.MEAN_EVENTS] = means[events]
        if target == "runtime":
            # To first order, run time / events = (run time - cost x (events - mean)) / mean.
            row[t.COST] /= means[events]
            moments[COMOMENT, -1] -= row[t.COST] * moments[COMOMENT, events]
            moments[COMOMENT, :, -1] -= row[t.COST] * moments[COMOMENT, :, events]
            model[SLOPE, events] -= row[t.COST]
            _scale(moments, model, 1 / means[events])
            m.watches[g] = 0
    elif usual:
        family[t.MEAN_EVENTS] = row[t.MEAN_EVENTS] = usual
        row[t.COST] /= usual
        _scale(moments, model, 1 / usual)
        m.watches[g] = 0

    row[t.LARGEST] = tallies[_LARGEST] * row[t.COST] / means[-1]
    errors, sizes = old.errors[source].copy(), _OLD_EDGES
    imagined = sizes.searchsorted(np.log(2)) - 1  # every history began with one error of double
    errors[imagined] = max(errors[imagined] - 1, 0)
    beyond = np.append(np.cumsum(errors[::-1])[::-1], 0)
    m.errors[g, 0] = beyond[0], *np.interp(_EDGES[1:], sizes, beyond)
    row[t.NOISE] = max(errors @ (sizes[1:] * sizes[:-1]) / max(beyond[0], 1), 1e-6)
    m.errors[f, 0] += m.errors[g, 0]
    if jobs > family[t.COUNT] / 4:  # the latest large group lends its slopes
        m.moments[f], m.models[f], family[t.BORROWED] = moments, model, row[t.BORROWED]
        _scale(m.moments[f], m.models[f], 1 / row[t.COST])
    family[t.COUNT] += jobs
    family[t.NOISE] += (row[t.NOISE] - family[t.NOISE]) * jobs / family[t.COUNT]
    family[t.BLIND_NOISE] = family[t.NOISE]
    m.parts[row[t.PER_LABEL + t.PART :: 4].astype(int), t.COUNT] += jobs
    m.totals[t.RESULTS] += jobs
    for summary in (m.totals[t.OVERALL : t.OVERALL + 4], family[t.USUAL_JOB : t.USUAL_JOB + 4]):
        summary[0] += jobs
        share, off = jobs / summary[0], np.log(means[-1]) - summary[2]
        summary[1:3] += share * (means[-1] - summary[1]), share * off
        summary[3] += share * (row[t.NOISE] + (1 - share) * off**2 - summary[3])


def _scale(moments: np.ndarray, model: np.ndarray, factor: float) -> None:
    for part in (moments[ORIGIN, 0, -1:], moments[MEAN, -1], moments[COMOMENT, -1], model):
        part *= factor
    moments[COMOMENT, :, -1] *= factor


def _kernel(old: _Old, windows: list[State], target: str) -> State:
    """The windows' jobs become its rows: events, other features, labels and the linear error."""
    columns, p = _LEVELS[old.ladder][0], len(old.features)
    empty = np.empty((0, p + len(columns) + 2))  # features, labels' codes, target and position
    table = np.concatenate([empty, *(window["table"] for window in windows)])
    table = table[np.argsort(table[:, -1])][-_KERNEL_ROWS:]
    numbers = dict(zip(old.features, table.T, strict=False))
    events = numbers.pop("events", np.full(len(table), np.nan))
    labels, errors = np.zeros((len(table), 5)), np.full(len(table), np.nan)
    for row, job in _tightest(old).items():
        codes = [zlib.crc32(ascii(job.get(name)).encode()) for name in columns]
        own = np.flatnonzero((table[:, p:-2] == codes).all(axis=1))
        means = old.moments[row, ORIGIN, 0] + np.diag(old.moments[row, MEAN])
        linear = means[-1] + np.nan_to_num(table[own, :p] - means[:-1]) @ old.models[row, SLOPE]
        level = means[-1]
        if target == "runtime" and "events" in old.features:
            level *= np.nan_to_num(events[own] / means[old.features.index("events")], nan=1.0)
        labels[own], errors[own] = _labels(old.ladder, job), (table[own, -2] - linear) / level
    rows = np.column_stack(
        [events, *numbers.values(), labels, errors.clip(-_MAX_ERROR, _MAX_ERROR)]
    )
    rows = rows[~np.isnan(errors)]
    counts = {"results": len(rows), "next_fit": len(rows) + 1, "next_search": len(rows) + 1}
    return {"rows": rows, "regressor": None, "used": [], "window": _KERNEL_ROWS, **counts}
