"""One forecast, step by step."""

import math
from typing import Any

import numpy as np

from kernreg.compute.productions import tables as t
from kernreg.compute.requests.codes import FORECAST_COLUMNS
from kernreg.compute.streaming.least_squares import SLOPE
from kernreg.jobs.methods.productions.model import ProductionModel
from kernreg.jobs.new_jobs import NewJobs

_RULES = {
    t.AFTER_KILL: "the latest job like it was killed, so it gets 1.5 times what that one had",
    t.STILL_RUNNING: "a job like it is still running, so it gets 1.5 times what that one has used",
    t.OWN_LIMIT: "no job like it has finished, so it keeps its own request",
    t.CAPPED: "it gets no more than its own request",
}


def explain(model: ProductionModel, job: NewJobs, risk: float | None) -> dict[str, Any]:
    """The group behind a forecast, the inputs used, the estimate's factors and the rules.

    The estimate is `level` x `size` x `features` x `node`.
    """
    layout, tables = model.layout, model.store.tables
    matrix = layout.of_new(job)
    steps = model.answers(matrix, model.limits(job), job.now, risk, explained=True)
    steps = steps[0, FORECAST_COLUMNS:]
    rules = [_RULES[rule]] if (rule := int(steps[t.RULE])) else []
    if math.isnan(steps[t.LEVEL]):
        return {"group": None, "inputs": [], "rules": rules}
    g, f, site, view = (int(steps[k]) for k in (t.GROUP_ROW, t.FAMILY_ROW, t.SITE_ROW, t.VIEW))
    taught = g >= 0 and tables.groups[g, t.COUNT] > 0
    answer = {
        "group": layout.describe(job.text, int(steps[t.SIMILAR])),
        "results_of_own_group": int(tables.groups[g, t.COUNT]) if taught else 0,
        "inputs": _used(model, job, matrix[:, 0], g if taught else f, view),
        "level": steps[t.LEVEL],
        "level_uncertainty": math.expm1(math.sqrt(steps[t.LEVEL_VARIANCE])),
        "size": steps[t.SIZE],
        "start_up_in_events": steps[t.START_UP_EVENTS],
        "features": steps[t.RELATIVE],
        "node": steps[t.NODE_FACTOR],
        "site": tables.parts[site, t.SITE_FACTOR] if view & t.KNOWS_SITE else None,
        "latest_shift": (tables.groups[g, t.SHIFT] or None) if taught else None,
        "rules": rules,
    }
    return {key: float(v) if isinstance(v, np.floating) else v for key, v in answer.items()}


def _used(model: ProductionModel, job: NewJobs, row: np.ndarray, g: int, view: int) -> list[str]:
    """The columns that the job has and that bear on its forecast; `g` is its group or family."""
    if g < 0:
        return []
    layout, tables = model.layout, model.store.tables
    used = [name for name in layout.shared_columns(t.OWN_GROUP) if job.text(name) is not None]
    if row[t.EVENTS] > 0 and tables.groups[g, t.MEAN_EVENTS] > 0:
        counts = model.options.target == "runtime" or tables.groups[g, t.START_UP] > 0
        used += ["events"] * bool(counts)
    used += ["site"] * bool(view & t.KNOWS_SITE) + ["hs06"] * bool(view & t.KNOWS_POWER)
    slopes = tables.models[int(tables.groups[g, t.BODY]), SLOPE]
    values = row[t.LABELS + len(layout.labels) :]
    used += [n for n, b, x in zip(layout.features, slopes, values, strict=True) if b and x == x]
    if model.kernel is not None and model.kernel.regressor is not None:
        weighed = [name for name, weight in model.kernel.weights().items() if weight]
        used += [name for name in weighed if job.text(name) is not None]
    return list(dict.fromkeys(used))
