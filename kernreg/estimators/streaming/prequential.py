"""The LHCb paper's learning loop on arrays: predict the next k rows, learn from them, repeat."""

import copy
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.exceptions import NotFittedError

from kernreg.common import progress
from kernreg.common.errors import InputError
from kernreg.common.validation import check_share, check_whole
from kernreg.compute.jit import read_only
from kernreg.compute.streaming.prequential import run_blocks, running_rmse
from kernreg.estimators.encoding import as_frame, as_matrix, check_lengths, read_target
from kernreg.estimators.streaming.linear import LinearEstimator
from kernreg.estimators.streaming.mle import MLEEstimator
from kernreg.estimators.streaming.running_fit import RunningFit, check_finite, decay_of


class Shift(NamedTuple):
    """A lasting shift: the row at which it began, and the row whose result gave it away."""

    began: int
    noticed: int


@dataclass(frozen=True)
class Prequential:
    """For each row its prediction (NaN while untrained), and the RMSE of all predictions so far."""

    predictions: np.ndarray
    accumulated_error: np.ndarray
    shifts: list[Shift]


def prequential(
    estimator: Any, X: Any, y: Any, k: int = 100, *, drift: bool = False
) -> Prequential:
    """Predict each block of `k` rows from the blocks before it.

    The loop starts from what `estimator` has learnt, such as similar jobs, and leaves it
    unchanged. Any regressor with `partial_fit` will do; MLEEstimator and LinearEstimator run
    compiled. For those two, `drift=True` reports lasting shifts and relearns after each.
    """
    target = y if _is_float_array(y, 1) and np.isfinite(y).all() else read_target(y)
    predictions = np.empty(len(target))
    k = min(check_whole(k, "k"), max(len(target), 1))
    shifts = []
    if type(estimator) in (MLEEstimator, LinearEstimator):
        shifts = _run_compiled(estimator, X, target, k, bool(drift), predictions)
    elif drift:
        raise InputError("drift=True needs an MLEEstimator or a LinearEstimator")
    else:
        _run_any(estimator, X, target, k, predictions)
    errors = np.empty(len(target))
    running_rmse(read_only(target), predictions, errors)
    return Prequential(predictions, errors, shifts)


def _run_compiled(
    estimator: MLEEstimator | LinearEstimator,
    X: Any,
    y: np.ndarray,
    k: int,
    drift: bool,
    out: np.ndarray,
) -> list[Shift]:
    fitted, name = estimator.__sklearn_is_fitted__(), type(estimator).__name__
    if isinstance(estimator, LinearEstimator):
        threshold = check_share(estimator.threshold, "threshold")
        encoding = estimator._encoding if fitted else estimator._encoding_for(X)
        # Encoding copies, which would take longer than the loop itself.
        as_it_is = _is_float_array(X, 2) and X.shape[1] == len(encoding.categories)
        matrix = X if as_it_is else encoding.encode(X, name)
    else:
        threshold, matrix = 0.0, np.empty((len(y if X is None else X), 0))
    check_lengths(len(matrix), y)
    moments = (estimator._fit if fitted else RunningFit.empty(matrix.shape[1])).moments.copy()
    decay = decay_of(estimator.half_life)
    shifts = run_blocks(moments, read_only(matrix), read_only(y), k, threshold, decay, drift, out)
    try:
        check_finite(moments)
    except InputError:
        if isinstance(estimator, LinearEstimator):
            encoding.encode(X, name)  # names the column and row of an infinite feature
        raise
    return [Shift(*shift) for shift in shifts.tolist()]


def _run_any(estimator: Any, X: Any, y: np.ndarray, k: int, out: np.ndarray) -> None:
    if not hasattr(estimator, "partial_fit"):
        raise InputError(f"{type(estimator).__name__} has no partial_fit, which the loop needs")
    frame = as_frame(X)
    table = as_matrix(X) if frame is None else frame
    check_lengths(len(table), y)
    model = copy.deepcopy(estimator)
    learnt = 0
    for start in range(0, len(y), k):
        end = min(start + k, len(y))
        with progress.listening(None):
            try:
                out[start:end] = model.predict(table[start:end])
                trained = True
            except NotFittedError:
                out[start:end], trained = np.nan, False
            # No model can be chosen from one row, so the first update waits for a second.
            if end < len(y) and (trained or end > 1):
                model.partial_fit(table[learnt:end], y[learnt:end])
                learnt = end
        progress.report("Learning", end, len(y))


def _is_float_array(values: Any, ndim: int) -> bool:
    return type(values) is np.ndarray and values.dtype == np.float64 and values.ndim == ndim
