"""What a job model holds whatever its method: its arguments, its policy and its records."""

import numpy as np

from kernreg.common.model_file import State
from kernreg.jobs.knowledge import Knowledge
from kernreg.jobs.predictor import JobPredictor


def from_2(state: State) -> State:
    """Several keys were optional, and `as_stored` marked a model that kept format 1's answers."""
    state.pop("as_stored", None)
    state["history"]["records"].setdefault("replaced", np.empty(0, np.int64))
    return {
        "policy": None,
        "capped": state["arguments"]["cap"],
        "applied": {},
        "further": [],
    } | state


def opened(state: State) -> Knowledge:
    """For an engine's step that has a part of its work done by today's code."""
    return JobPredictor.from_state(state)._knowledge
