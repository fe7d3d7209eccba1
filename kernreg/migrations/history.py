"""The targets of the method `history`."""

from dataclasses import replace

import numpy as np

from kernreg.common.model_file import State
from kernreg.compute.requests.calibration import CHECKED, EXCEEDED
from kernreg.jobs.methods.history.model import HistoryModel
from kernreg.migrations.predictor import opened

_CHECKED, _EXCEEDED = 3, 4  # in the calibration of formats 1 and 2


def from_2(state: State) -> State:
    """Format 1 had other weights and rules, so its targets are learnt again from the records."""
    for target, old in state["models"].items():
        if "rules" not in old["settings"]:
            state["models"][target] = _learnt_again(state, target)
    return state


def _learnt_again(state: State, target: str) -> State:
    """The records keep the requests that they were given, and the counts stay those of all jobs."""
    known, old = opened(state | {"models": {}}), state["models"][target]
    assert known.roles is not None
    records = known.store.records.in_order()
    unasked = records.columns | {f"{target}_request": np.full(len(records), np.nan)}
    options = known.setup.options(target, known.roles, known.capped)._replace(search=False)
    model, _ = HistoryModel.empty(options).update(
        replace(records, columns=unasked), np.ones(len(records), bool)
    )
    model.calibration[[CHECKED, EXCEEDED]] = old["calibration"][[_CHECKED, _EXCEEDED]]
    return replace(model, results=int(old["results"])).to_state()
