"""One forecast, step by step."""

import math
from typing import Any

from kernreg.compute.productions import tables as t
from kernreg.compute.requests.floors import AFTER_KILL, STILL_RUNNING
from kernreg.compute.streaming.least_squares import SLOPE
from kernreg.jobs.methods.productions.layout import Layout
from kernreg.jobs.new_jobs import NewJobs

_RULES = {
    AFTER_KILL: "the latest job like it was killed, so it gets 1.5 times what that one had",
    STILL_RUNNING: "a job like it is still running, so it gets 1.5 times what that one has used",
    t.OWN_LIMIT: "no job like it has finished, so it keeps its own request",
    t.CAPPED: "it gets no more than its own request",
}


def explain(
    layout: Layout, tables: t.Tables, job: NewJobs, steps: Any, kernel_weights: dict[str, float]
) -> dict[str, Any]:
    """The group behind a forecast, the inputs used, the estimate's factors and the rules.

    The estimate is `level` x `size` x `features` x `node`.
    """
    rules = [_RULES[steps.rule]] if steps.rule else []
    if math.isnan(steps.level):
        return {"group": None, "inputs": [], "rules": rules}
    results = int(tables.groups[steps.group].count) if steps.group >= 0 else 0
    inputs = [name for name, weight in kernel_weights.items() if weight and job.text(name)]
    if steps.family >= 0:
        row = tables.groups[steps.group] if results else tables.families[steps.family]
        inputs += _inputs(layout, tables, job, row, steps.node_view)
    return {
        "group": layout.describe(job.text, steps.similar),
        "results_of_own_group": results,
        "inputs": list(dict.fromkeys(inputs)),
        "level": float(steps.level),
        "level_uncertainty": math.expm1(math.sqrt(steps.level_variance)),
        "size": float(steps.size_factor),
        "start_up_in_events": float(steps.start_up_events),
        "features": float(steps.features),
        "node": float(steps.node),
        "site": float(tables.sites[steps.site].factor) if steps.node_view & t.KNOWS_SITE else None,
        "latest_shift": (float(tables.groups[steps.group].shift) or None) if results else None,
        "rules": rules,
    }


def _inputs(layout: Layout, tables: t.Tables, job: NewJobs, row: Any, view: int) -> list[str]:
    """The columns that the job has and that bear on its forecast; `row` is its group or family."""
    used = list(layout.shared_labels(job.text))
    vector, scales = layout.of_new(job)[:, 0], tables.settings[0].is_wall_time or row.start_up > 0
    used += ["events"] * bool(vector[t.EVENTS] > 0 and row.mean_events > 0 and scales)
    used += ["site"] * bool(view & t.KNOWS_SITE) + ["hs06"] * bool(view & t.KNOWS_POWER)
    slopes, values = tables.models[row.stats_row, SLOPE], vector[layout.first_feature :]
    features = zip(layout.features, slopes, values, strict=True)
    return used + [name for name, slope, x in features if slope and x == x]
