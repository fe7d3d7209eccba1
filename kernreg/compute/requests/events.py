"""The order in which every method meets the submissions and the ends of jobs."""

import numpy as np

from kernreg.compute.jit import compiled


@compiled
def event_order(
    submitted: np.ndarray, submit_times: np.ndarray, ended: np.ndarray, end_times: np.ndarray
) -> np.ndarray:
    """Events in time order: `i` is the submission of job i, and `~i` its end.

    At one moment ends come first, so a forecast knows the results up to its own time and no others.

    Args:
        submitted, ended: Positions of jobs, each in the order of the times that follow it.
    """
    events, n_ended = np.empty(len(submitted) + len(ended), np.int64), 0
    for k in range(len(events)):
        n_submitted = k - n_ended
        if n_ended < len(ended) and (
            n_submitted == len(submitted) or end_times[n_ended] <= submit_times[n_submitted]
        ):
            events[k] = ~ended[n_ended]
            n_ended += 1
        else:
            events[k] = submitted[n_submitted]
    return events
