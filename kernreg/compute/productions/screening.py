"""Jobs whose inputs cannot be true. Least squares would follow one of them anywhere."""

from typing import Any

import numpy as np

from kernreg.compute.jit import inlined
from kernreg.compute.productions.slopes import column_mean
from kernreg.compute.productions.tables import EVENTS, LABELS, Tables
from kernreg.compute.streaming.moments import COMOMENT, WEIGHT

_ABSURD = 1e18
_ODD_EVENTS, _ODD_FEATURE, _USUAL = 30.0, 100.0, 3.0  # factors
_MIN_RESULTS = 3


@inlined
def is_absurd(job: np.ndarray, width: int) -> bool:
    """For a new job. Records have had such numbers taken out."""
    absurd = job[EVENTS] < 0
    for j in range(width):
        absurd |= abs(job[j]) > _ABSURD
    return bool(absurd)


@inlined
def is_odd(m: Tables, group: Any, job: np.ndarray, value: float) -> bool:
    """Whether a job claims far more or less input than its group's, yet used what they use.

    A test job with few events is not odd, as it is quick.
    """
    if group.since < _MIN_RESULTS:
        return False
    odd, usual, moments = False, group.cost * group.node, m.moments[group.stats_row]
    if group.mean_events > 0:
        events = job[EVENTS] if job[EVENTS] > 0 else group.mean_events
        odd = not 1 / _ODD_EVENTS < events / group.mean_events < _ODD_EVENTS
        usual = (group.start_up + group.cost * group.mean_events) * group.node
        value *= events if m.settings.is_per_event else 1.0
        # Where time is mostly start-up, or varies as much, the usual use is no contradiction.
        odd &= group.events_variance < 0.5 and usual > _USUAL * group.start_up
    for j in range(m.models.shape[2]):
        x, mean = job[LABELS + m.settings.labels + j], column_mean(moments, j)
        if abs(x) > _ODD_FEATURE * abs(mean) > 0 and moments[WEIGHT, j, j] >= _MIN_RESULTS:
            odd |= x * x * moments[WEIGHT, j, j] > _ODD_FEATURE**2 * moments[COMOMENT, j, j]
    return odd and 1 / _USUAL < value / usual < _USUAL
