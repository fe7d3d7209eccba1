"""Predict k rows, learn from them, refit, repeat: the whole loop in one call."""

import numpy as np

from kernreg.compute.jit import compiled, inner
from kernreg.compute.streaming.cusum import (
    FAST_LIMIT,
    SLOPE_MEMORY,
    WATCH_SIZE,
    close_alarm,
    watch_error,
)
from kernreg.compute.streaming.least_squares import SLOPE, fit_model, predict_row, workspace
from kernreg.compute.streaming.moments import (
    MEAN,
    ORIGIN,
    TILE,
    WEIGHT,
    add_rows_singly,
    add_tile,
    keep_slopes,
    load_tile,
    tile_buffers,
)


@compiled
def run_blocks(
    moments: np.ndarray,
    X: np.ndarray,
    y: np.ndarray,
    k: int,
    threshold: float,
    decay: float,
    drift: bool,
    out: np.ndarray,
) -> np.ndarray:
    """Fill `out` with each row's prediction from `moments` and the earlier blocks of k rows.

    Returns a line (began, noticed) for each shift, after which the level is learnt afresh.
    """
    n, p = X.shape
    tile, weights = tile_buffers(p + 1, decay)
    model, work = np.zeros((3, p)), workspace(p)
    watch = np.zeros(WATCH_SIZE)
    shifts = np.empty((int(n / FAST_LIMIT * 2) + 1 if drift else 0, 2), np.int64)
    n_shifts = 0
    for block in range(0, n, k):
        end = min(block + k, n)
        fit_model(moments, threshold, model, work)
        if end - block > TILE:
            # The moments change with the block's first tile, so predict all of it now.
            for row in range(block, end):
                out[row] = predict_row(moments, model, X, row)
        alarmed = False
        for start in range(block, end, TILE):
            rows = min(TILE, end - start)
            load_tile(tile, moments, X, y, start, rows)
            if end - block <= TILE and not _predict_tile(moments, model, tile, out, start, rows):
                for row in range(start, end):
                    out[row] = predict_row(moments, model, X, row)
            # The rest of a block was predicted before its alarm, and would only raise it again.
            if drift and not alarmed:
                weight = moments[WEIGHT, p, p]
                level = moments[ORIGIN, 0, p] + moments[MEAN, p, p]
                for row in range(start, start + rows):
                    if np.isnan(out[row]):
                        continue
                    chart = watch_error(watch, y[row], out[row], level, row)
                    if chart >= 0:
                        shifts[n_shifts, 0] = int(close_alarm(watch, chart)[0])
                        shifts[n_shifts, 1] = row
                        n_shifts += 1
                        keep_slopes(moments, SLOPE_MEMORY / max(SLOPE_MEMORY, weight))
                        alarmed = True
                        break
            if not add_tile(moments, tile, rows, weights, decay):
                add_rows_singly(moments, X, y, start, rows, decay)
    return shifts[:n_shifts]


@inner
def _predict_tile(
    moments: np.ndarray, model: np.ndarray, tile: np.ndarray, out: np.ndarray, start: int, rows: int
) -> bool:
    """`predict_row` for a loaded tile, vectorised. False if a feature in use is missing."""
    p = model.shape[1]
    total, count, first = p + 1, np.uint64(rows), np.uint64(start)
    level = moments[MEAN, p, p]
    for i in range(TILE):
        tile[total, i] = level
    for j in range(p):
        slope, mean = model[SLOPE, j], moments[MEAN, j, j]
        if slope != 0:
            for i in range(TILE):
                tile[total, i] += slope * (tile[j, i] - mean)
    origin = moments[ORIGIN, 0, p]
    complete = True
    for i in range(count):
        complete &= not np.isnan(tile[total, i])
        out[first + i] = origin + tile[total, i]
    return complete


@compiled
def running_rmse(y: np.ndarray, predictions: np.ndarray, out: np.ndarray) -> None:
    """The RMSE of all rows up to each one. Rows with a NaN are passed over."""
    total, count = 0.0, 0.0
    counts = np.empty(TILE)
    for start in range(0, len(y), TILE):
        first, rows = np.uint64(start), np.uint64(min(TILE, len(y) - start))
        for i in range(rows):
            error = y[first + i] - predictions[first + i]
            if not np.isnan(error):
                total += error * error
                count += 1
            out[first + i], counts[i] = total, count
        for i in range(rows):  # apart from the sums, division and root vectorise
            out[first + i] = np.sqrt(out[first + i] / counts[i]) if counts[i] > 0 else np.nan
