"""Checks of the arguments that kernel regression takes, and of what a call would cost."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np

from kernreg.common.errors import InputError, warn
from kernreg.common.text import counted, listed
from kernreg.common.validation import check_choice
from kernreg.compute.kernel.criteria import CRITERIA, PRESS_STAR, Task
from kernreg.compute.kernel.kernels import HYPERBOLA, KERNELS, PRUNABLE
from kernreg.compute.threads import usable_cores
from kernreg.estimators.encoding import Encoding, positions_of

# A cautious rate for one core in float64: feature comparisons a second.
_COMPARISONS_PER_SECOND = 8e9
_CELLS_PER_SECOND = 1e7  # of a table, in a whole fit
_MAX_HOURS = 1


def read_task(kernel: Any, criterion: Any, tol: Any) -> Task:
    if not isinstance(tol, Real) or not 0 <= float(tol) < 1:
        raise InputError(f"tol must be at least 0 and below 1, not {tol!r}")
    criterion = check_choice("press" if criterion == "auto" else criterion, "criterion", CRITERIA)
    codes = KERNELS.index(check_choice(kernel, "kernel", KERNELS)), CRITERIA.index(criterion)
    if codes == (HYPERBOLA, PRESS_STAR):
        raise InputError(
            "PRESS* is undefined for the hyperbola kernel, whose weight at distance 0 is "
            "infinite: use STEPSS (criterion 'stepss') or PRESS"
        )
    return Task(*codes, leave_out_duplicates=False, tol=float(tol))


def read_bandwidth(bandwidth: Any) -> float:
    if not isinstance(bandwidth, Real) or not 0 < float(bandwidth) < math.inf:
        raise InputError(f"bandwidth must be a finite number above 0, not {bandwidth!r}")
    return float(bandwidth)


def read_weights(weights: Any, encoding: Encoding, argument: str = "weights") -> np.ndarray:
    """One weight a feature, from a sequence or by column name; None gives all ones."""
    count = len(encoding.categories)
    if weights is None:
        return np.ones(count)
    if encoding.names and hasattr(weights, "keys") and not isinstance(weights, Mapping):
        named = all(isinstance(key, str) for key in weights.index)
        weights = dict(weights) if named else weights
    if isinstance(weights, Mapping):
        positions_of(weights, encoding.names, count, argument)
        if absent := [name for name in encoding.labels if name not in weights]:
            raise InputError(f"{argument} has no entry for {listed(absent)}")
        weights = [weights[name] for name in encoding.labels]
    try:
        values = np.array(weights, dtype=np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{argument} must be numbers, not {weights!r}") from None
    if values.shape != (count,):
        raise InputError(f"{argument} must hold one number for each of the {count} features")
    if not (usable := (values >= 0) & (values < np.inf)).all():
        p = int(usable.argmin())
        raise InputError(
            f"{argument} must be finite and not negative, but {encoding.labels[p]!r} has "
            f"{values[p]}"
        )
    return values


def read_ranges(ranges: Any, encoding: Encoding) -> np.ndarray:
    """As `read_weights`, but 0 for the nominal columns, which need no entry."""
    if hasattr(ranges, "keys") and all(isinstance(key, str) for key in dict(ranges)):
        ranges = dict.fromkeys(np.array(encoding.labels)[encoding.nominal].tolist(), 0) | dict(
            ranges
        )
    elif np.shape(ranges) == encoding.nominal.shape:
        ranges = np.where(encoding.nominal, 0, np.array(ranges, object))
    return read_weights(ranges, encoding, "ranges")


def require_rows(points: np.ndarray, min_rows: int) -> None:
    if points.shape[1] == 0:
        raise InputError(
            f"found 0 feature(s) (shape={points.shape}) while a minimum of 1 is required."
        )
    require_count(len(points), min_rows)


def require_count(rows: int, min_rows: int) -> None:
    if rows < min_rows:
        found = "1 sample (a single row)" if rows == 1 else "no rows"
        raise InputError(f"the table has {found}, and at least {min_rows} are needed")


def announce_minutes(n_rows: int, n_features: int, task: Task, n_jobs: int) -> None:
    """Warn at the start of a fit that will take minutes."""
    seconds = n_rows * (n_features + 8) / _CELLS_PER_SECOND
    if not task.tol or task.kernel not in PRUNABLE:  # left-out rows are compared with all others
        passes = 1 if task.tol or task.kernel in PRUNABLE else 12
        seconds += passes * 4096 * n_rows * (min(n_features, 24) + 8) / _COMPARISONS_PER_SECOND / 4
    if (minutes := seconds * (0.2 + 0.8 / n_jobs) / 60) >= 1.5:
        warn(
            f"fitting {n_rows:,} rows of {n_features:,} features may take {minutes:.0f} minutes "
            f"on {counted(n_jobs, 'thread')}"
        )


def refuse_hours(pairs: float, features: int, n_jobs: int | None, way_out: str) -> None:
    """Say so before a call starts that has to compare `pairs` of rows for hours."""
    hours = pairs * (features + 8) / _COMPARISONS_PER_SECOND / 3600
    if hours > _MAX_HOURS and (hours := hours / usable_cores(n_jobs)) > _MAX_HOURS:
        raise InputError(
            f"this call would compare {pairs:.2g} pairs of rows, which may take {hours:,.1f} "
            f"hours here: {way_out}"
        )
