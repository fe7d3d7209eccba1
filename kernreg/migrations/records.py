"""The records of a job model, and the jobs that it knows."""

import numpy as np

from kernreg.common.model_file import State
from kernreg.common.text import well_formed

_STATES = ["completed", "failed", "timeout", "out_of_memory", "cancelled", "running", "pending"]
_LACKS_START_AND_END, _LACKS_TIMES = 6, 7


def from_2(state: State) -> State:
    """The states had no names, and a record had a key but no id, so only its key finds it."""
    history = state["history"]
    records, columns = history["records"], history["records"]["columns"]
    records["states"], records["labels"] = _STATES, [*map(well_formed, records["labels"])]
    # Jobs that could not be recognised were numbered. Any other id than 0 will do for the rest.
    columns["id"] = columns["key"] * (columns["key"] > history["jobs"])
    columns.pop("flawed", None)
    history["seen"]["ids"] = np.zeros(len(history["seen"]["keys"]), np.uint32)
    # Which starts and ends were guesses is not known.
    lacks = _LACKS_START_AND_END if history["timed"] else _LACKS_TIMES
    columns["lacks"] = np.full(len(columns["key"]), lacks, np.int8)
    return state
