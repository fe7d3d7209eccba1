"""From the groups of a version 1 model to those of today, with their levels, slopes and errors."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pandas as pd

from kernreg.compute.productions import tables as t
from kernreg.compute.productions.learning import report_all
from kernreg.compute.productions.lookup import add_groups
from kernreg.compute.productions.margins import EDGES
from kernreg.compute.productions.tables import Tables
from kernreg.compute.requests.codes import FORECAST_COLUMNS
from kernreg.compute.streaming.least_squares import SLOPE
from kernreg.compute.streaming.moments import COMOMENT, MEAN, ORIGIN, WEIGHT
from kernreg.jobs.methods.productions.group_store import MAX_GROUPS
from kernreg.jobs.methods.productions.layout import (
    BATCH_GROUPS,
    PRODUCTION_GROUPS,
    Layout,
    label_hash,
)
from kernreg.jobs.methods.productions.model import ProductionModel
from kernreg.jobs.methods.productions.version_1 import stored as v1
from kernreg.jobs.methods.protocol import Options
from kernreg.jobs.store.records import Records


def converted(
    stored: v1.Stored, options: Options, calibration: np.ndarray, records: Records
) -> ProductionModel:
    """A model that goes on from what this one knew."""
    groups = PRODUCTION_GROUPS if stored.ladder == "production" else BATCH_GROUPS
    layout = Layout(groups, stored.features, stored.run_conditions)
    model, tightest = ProductionModel.empty(options, layout), _tightest(stored)
    store = model.store.with_room(2 * len(tightest))
    matrix = layout.matrix(
        lambda name: np.full(len(tightest), np.nan),
        lambda name: np.array([label_hash(job.get(name)) for job in tightest.values()]),
    )
    rows = add_groups(store.arrays, np.ascontiguousarray(matrix.T))
    per_event = options.target != "memory" and "events" in stored.features
    events = stored.features.index("events") if per_event else None
    usual = {} if per_event or options.target != "runtime" else _mean_events(stored, records)
    for (old, job), g in zip(tightest.items(), rows, strict=True):
        _fill(store.tables, g, stored, old, events, usual.get(tuple(map(job.get, stored.columns))))
    tables = store.tables
    families = np.flatnonzero(store.groups[:, t.FAMILY] < 0)
    tables.totals[t.LARGEST_FAMILY] = max(
        families, key=lambda f: tables.groups[f, t.COUNT], default=-1
    )
    report_all(store.arrays)
    model = replace(model, store=store, calibration=calibration)
    return _with_windows(model, stored) if stored.windows else model


def _tightest(stored: v1.Stored) -> dict[int, dict[str, str | None]]:
    """The groups that were the tightest for most of their jobs, oldest first, with their labels."""
    levels, found = list(stored.levels), {}
    covered: Counter[tuple] = Counter()
    for row in sorted(range(len(stored.keys)), key=lambda row: stored.keys[row][0]):
        key, jobs = stored.keys[row], stored.tallies[row, v1.ROWS]
        job = dict(zip(levels[key[0]], key[1:], strict=True))
        mean = stored.moments[row, ORIGIN, 0, -1] + stored.moments[row, MEAN, -1, -1]
        if jobs > 2 * covered[key] and mean > 0:
            found[row] = job
            for level, names in enumerate(levels):
                covered[level, *map(job.get, names)] += jobs
    by_age = sorted(found, key=lambda row: stored.tallies[row, v1.LATEST])
    return {row: found[row] for row in by_age[-MAX_GROUPS // 2 + 1 :]}


def _mean_events(stored: v1.Stored, records: Records) -> dict[tuple, float]:
    """By the labels of the tightest level, for `mle`, whose groups did not follow events."""
    means = pd.Series(records["events"]).groupby([records[n] for n in stored.columns]).mean()
    return {tuple(records.texts[c] for c in key): mean for key, mean in means[means > 0].items()}


def _fill(
    m: Tables, g: int, stored: v1.Stored, old: int, events: int | None, usual: float | None
) -> None:
    """Fill group `g` from an old one. `events` is a feature's position; `usual` is a mean."""
    row, tallies = m.groups[g], stored.tallies[old]
    family, body = m.groups[int(row[t.FAMILY])], int(row[t.BODY])
    moments, model, jobs = m.moments[body], m.models[body], tallies[v1.ROWS]
    moments[:], model[:], m.watches[body] = (
        stored.moments[old],
        stored.models[old],
        stored.watches[old],
    )
    means = moments[ORIGIN, 0] + np.diag(moments[MEAN])
    row[t.COST], row[t.SINCE] = means[-1], max(moments[WEIGHT, -1, -1], 1)
    row[t.COUNT], row[t.LATEST], row[t.BORROWED] = jobs, tallies[v1.LATEST], tallies[v1.BORROWED]
    row[t.FIRST_SUBMIT], row[t.LAST_END] = -1.0, 0.0  # long ago, so that it counts as mature
    if events is not None and moments[WEIGHT, events, events] > 0 and means[events] > 0:
        family[t.MEAN_EVENTS] = row[t.MEAN_EVENTS] = means[events]
        if m.settings[t.TARGET] == t.RUNTIME:
            # To first order, run time / events = (run time - cost x (events - mean)) / mean.
            row[t.COST] /= means[events]
            moments[COMOMENT, -1] -= row[t.COST] * moments[COMOMENT, events]
            moments[COMOMENT, :, -1] -= row[t.COST] * moments[COMOMENT, :, events]
            model[SLOPE, events] -= row[t.COST]
            _scale(moments, model, 1 / means[events])
            m.watches[body] = 0
    elif usual:
        family[t.MEAN_EVENTS] = row[t.MEAN_EVENTS] = usual
        row[t.COST] /= usual
        _scale(moments, model, 1 / usual)
        m.watches[body] = 0

    row[t.LARGEST] = tallies[v1.LARGEST] * row[t.COST] / means[-1]
    errors, sizes = stored.errors[old].copy(), v1.error_at(np.arange(v1.BINS + 1))
    imagined = sizes.searchsorted(np.log(2)) - 1  # every history began with one error of double
    errors[imagined] = max(errors[imagined] - 1, 0)
    beyond = np.append(np.cumsum(errors[::-1])[::-1], 0)
    m.errors[body, 0] = beyond[0], *np.interp(EDGES[1:], sizes, beyond)
    row[t.NOISE] = max(errors @ (sizes[1:] * sizes[:-1]) / max(beyond[0], 1), 1e-6)
    lender = int(family[t.BODY])
    m.errors[lender, 0] += m.errors[body, 0]
    if jobs > family[t.COUNT] / 4:  # the latest large group lends its slopes
        m.moments[lender], m.models[lender], family[t.BORROWED] = moments, model, row[t.BORROWED]
        _scale(m.moments[lender], m.models[lender], 1 / row[t.COST])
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


def _with_windows(model: ProductionModel, stored: v1.Stored) -> ProductionModel:
    """The windows' jobs become the kernel's first rows."""
    assert model.kernel is not None
    table = np.concatenate([window.table for window in stored.windows.values()])
    table = table[np.argsort(table[:, -1])]
    columns = dict(zip((*stored.features, *stored.columns), table.T, strict=False))
    hashes = {v1.label_code(text): label_hash(text) for key in stored.keys for text in key[1:]}
    matrix = model.layout.matrix(
        lambda name: columns.get(name, np.full(len(table), np.nan)),
        lambda name: np.array(
            [hashes.get(c, 0.0) for c in columns.get(name, np.zeros(len(table)))]
        ),
    )
    steps = model.answers(matrix, explained=True)[:, FORECAST_COLUMNS:].T
    errors = table[:, -2] / (steps[t.LEVEL] * steps[t.SIZE]) - steps[t.RELATIVE]
    return replace(model, kernel=model.kernel.including(matrix, errors))
