"""The records of a job model, and the jobs that it knows."""

from kernreg.common.model_file import State

_STATES = ["completed", "failed", "timeout", "out_of_memory", "cancelled", "running", "pending"]


def from_2(state: State) -> State:
    """The states had no names."""
    state["history"]["records"]["states"] = _STATES
    return state
