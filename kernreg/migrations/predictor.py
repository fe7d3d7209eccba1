"""What a job model holds whatever its method: its arguments, its policy and its records."""

import numpy as np

from kernreg.common.model_file import State
from kernreg.jobs.fitted import FittedState
from kernreg.jobs.predictor import JobPredictor
from kernreg.jobs.schema import SCHEMA


def from_2(state: State) -> State:
    """Several keys were optional, and `as_stored` marked a model that kept format 1's answers."""
    state.pop("as_stored", None)
    state["history"]["records"].setdefault("replaced", np.empty(0, np.int64))
    if state.get("policy"):
        state["policy"]["requeue"] = True  # false was the default, and so nobody's choice
    arguments = state["arguments"]
    roles = {name: list(arguments.get(name) or ()) for name in ("groups", "features")}
    roles["extra_columns"] = [name for name in state.pop("further", ()) if name not in SCHEMA]
    return {"policy": None, "capped": arguments["cap"], "applied": {}, "roles": roles} | state


def opened(state: State) -> FittedState:
    """For an engine's step that has a part of its work done by today's code."""
    return JobPredictor.from_state(state)._fitted
