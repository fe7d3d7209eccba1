"""The targets of the method `history`."""

import math
from dataclasses import replace

import numpy as np

from kernreg.common.model_file import State
from kernreg.common.optional import needed
from kernreg.jobs.methods.history.model import HistoryModel
from kernreg.migrations.predictor import opened

_MAX_INTERPRETED = 500  # records; plain Python would take minutes to learn more
# The calibration was a vector, of which format 1 had the first five entries.
_CALIBRATION = (
    *("job_level", "mean_need", "steps", "checked", "exceeded"),
    *("work_level", "mean_work", "mean_squared_work", "work_debt", "mean_evidence"),
)


def from_2(state: State) -> State:
    """Only the calibration is stored now, and its levels count from where they begin."""
    for target, old in state["models"].items():
        # Format 1 had other rules, and time is now always learnt under the job's own limit.
        rules = old["settings"].get("rules")
        if rules is None or (target == "runtime" and not rules["cap"]):
            state["models"][target] = _learnt_again(state, target)
            continue
        new = dict(zip(_CALIBRATION, old["calibration"].tolist(), strict=True))
        new["job_level"] -= math.log2(0.4 / rules["risk"])
        new["work_level"] -= math.log2(0.2 / rules["work_risk"])
        new["job_debt"] = new["exceeded"] - 0.85 * rules["risk"] * new["checked"]
        state["models"][target] = {"calibration": new}
    return state


def _learnt_again(state: State, target: str) -> State:
    """The records keep their requests, and the counts stay those of all jobs."""
    known, old = opened(state | {"models": {}}), state["models"][target]
    assert known.roles is not None
    records = known.store.records.in_order()
    if len(records) > _MAX_INTERPRETED:
        needed("numba")
    unasked = records.columns | {f"{target}_request": np.full(len(records), np.nan)}
    options = known.setup.options(target, known.roles, known.capped)
    model, _ = HistoryModel.empty(options).update(
        replace(records, columns=unasked), np.ones(len(records), bool)
    )
    model.calibration["checked"], model.calibration["exceeded"] = old["calibration"][3:5]
    return {"calibration": model.to_state()["calibration"]}
