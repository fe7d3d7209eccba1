"""What a replay shows besides its scores: lasting shifts, and what each production began from."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from kernreg.compute.productions import tables as t
from kernreg.compute.requests.codes import ESTIMATE, SUPPORT
from kernreg.jobs.arrays import JobArrays
from kernreg.jobs.methods.choice import choose
from kernreg.jobs.methods.productions.drift import Drift, best_split
from kernreg.jobs.methods.productions.layout import texts_of
from kernreg.jobs.methods.productions.model import ProductionModel
from kernreg.jobs.methods.protocol import Options
from kernreg.jobs.store.job_store import JobStore
from kernreg.jobs.store.records import Records

_MAX_STARTS = 1000


class Start(NamedTuple):
    """The first job of a production (or user), and the finished jobs that it was predicted from."""

    group: str
    job_id: str | None
    similar: str | None
    support: float


def findings(model: Any, forecasts: np.ndarray, records: Records) -> dict[str, Any]:
    """The `drift` and `similar` of records that an empty model with `forecasts` has just learnt."""
    return {
        "drift": _shifts(model, forecasts, records),
        "similar": _starts(model, forecasts, records),
    }


def find_shifts(jobs: pd.DataFrame, target: str) -> list[Drift]:
    """The lasting shifts that `mle` notices in a job table. The target may be `cpu_time` too."""
    arrays = JobArrays.of_table(jobs)
    if target == "cpu_time":
        arrays, target = arrays.with_numbers(time_per_event=arrays.number(target)), "time_per_event"
    records = JobStore.of(arrays).records
    options = Options(target, 0.05, forecasts=True, roles=choose(jobs, "mle"))
    model = ProductionModel.empty(options)
    return _shifts(*model.update(records, np.ones(len(records), bool)), records)


def _shifts(model: ProductionModel, forecasts: np.ndarray, records: Records) -> list[Drift]:
    """Jobs end out of order, which blurs a shift; in order of submission its first job is sharp."""
    assert model.learnt is not None
    (jobs, events), by_submit = model.learnt, records.by_submit()
    results, position = np.flatnonzero(jobs.trace["cost"]), np.argsort(by_submit)
    labels = jobs.columns[t.JOB_TYPE : model.layout.first_feature]
    submitted = np.cumsum(events >= 0)[events < 0]  # by the end of each job
    found = []
    for last in np.flatnonzero(jobs.trace["shift"]).tolist():
        began, level = jobs.trace[last].shift_result, jobs.trace[last].shift_from
        since = int(np.searchsorted(results, last)) + 1 - began
        recent = results[max(began - 3 * since, 0) : began + since]
        ours, own = labels[:, recent], labels[:, [last]]
        recent = recent[((ours == own) | (ours == 0) | (own == 0)).all(axis=0)]
        recent = recent[np.argsort(position[recent])]
        values, costs = jobs.value[recent], jobs.trace["cost"][recent]
        errors = values / forecasts[recent, ESTIMATE]
        errors = costs / level if np.isnan(errors).any() else errors
        split = best_split(errors, rising=jobs.trace[last].shift > 1)
        first, after = int(recent[split]), float(values[split:].mean())
        run = records["run"][first]
        told = min(submitted[last], len(records) - 1)
        drift = Drift(
            group=model.layout.describe(texts_of(records, last)) or "",
            job_id=records.job_id(first),
            run=None if np.isnan(run) else int(run),
            trigger=records.texts[records["trigger"][first]],
            noticed_job_id=records.job_id(by_submit[told]),
            delay=len(recent) - split,
            before=float(after * level / costs[split:].mean()),
            after=after,
            position=int(position[first]),
            noticed_position=int(told),
        )
        found.append(drift)
    return found


def _starts(model: ProductionModel, forecasts: np.ndarray, records: Records) -> list[Start]:
    """The first job of each production or user."""
    assert model.learnt is not None
    jobs, layout, by_submit = model.learnt[0], model.layout, records.by_submit()
    # A user's further programs are no news, and a production's cores are.
    rows = [t.LABELS + 1] if layout.is_batch else range(t.JOB_TYPE, layout.first_feature)
    keys = pd.DataFrame(jobs.columns[list(rows)][:, by_submit].T)
    return [
        Start(
            layout.describe(texts_of(records, i), 1 if layout.is_batch else t.OWN_GROUP) or "",
            records.job_id(i),
            layout.describe(texts_of(records, i), jobs.trace[i].similar),
            float(forecasts[i, SUPPORT]),
        )
        for i in by_submit[~keys.duplicated().to_numpy()][:_MAX_STARTS].tolist()
    ]
