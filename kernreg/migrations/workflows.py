"""The targets of the method `workflow`, which came with format 2."""

import numpy as np

from kernreg.common.model_file import State

_NUMBERS = ("submit", "tasks", "weight", "longest", "mean_log", "kill", "groups")
_BLOCKS, _BLOCK_STARTS = ("group_logs", "group_tasks", "group_weights", "features"), (7, 18, 29, 40)


def from_2(state: State) -> State:
    """The calibration was a vector and the runs a matrix, in which a kill had its margin."""
    for model in state["models"].values():
        level, cost, steps, checked, exceeded = model["calibration"].tolist()
        model["calibration"] = {
            "job_level": level,
            "work_level": level,
            "job_debt": 0.0,
            "work_debt": 0.0,
            "checked": checked,
            "exceeded": exceeded,
            "steps": steps,
            "mean_need": 0.0,
            "mean_work": cost,
            "mean_squared_work": cost * cost,
            "mean_evidence": 1.0,
        }
        numbers, *blocks = np.hsplit(model["processes"]["runs"], _BLOCK_STARTS)
        runs = dict(zip((*_NUMBERS, *_BLOCKS), (*numbers.T, *blocks), strict=True))
        model["processes"]["runs"] = runs | {"kill": runs["kill"] / 1.5}
    return state
