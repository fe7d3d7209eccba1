"""The distance matrix and the leave-one-out score, for arrays and frames."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from kernreg.common.errors import InputError
from kernreg.compute.jit import read_only
from kernreg.compute.kernel.blocks import Space
from kernreg.compute.kernel.distances import fill_distances
from kernreg.compute.kernel.leave_one_out import AllPairs
from kernreg.compute.kernel.rows import Rows
from kernreg.compute.threads import check_n_jobs
from kernreg.estimators.base import counted_rows
from kernreg.estimators.encoding import (
    Encoding,
    is_bounded,
    positions_of,
    read_sample_weight,
    read_target,
)
from kernreg.estimators.kernel.examples import Examples
from kernreg.estimators.kernel.settings import (
    read_bandwidth,
    read_ranges,
    read_task,
    read_weights,
    refuse_hours,
    require_count,
    require_rows,
)


def pairwise_distances(
    X: Any,
    Y: Any = None,
    *,
    ranges: Any = None,
    weights: Any = None,
    nominal: Iterable[int | str] | None = None,
    out: np.ndarray | None = None,
    n_jobs: int | None = None,
) -> np.ndarray:
    """D = sqrt(Σ w_p d_p²) between each row of `X` and each row of `Y` (by default `X`).

    d_p is |x − y| over the column's range for a number, and 0 or 1 for a nominal value. Missing
    against present is 1, and both missing is 0. `ranges` has a number for each column, in order or
    by name; by default they are those of `X` and `Y` together, and a range of 0 gives d_p = 0. The
    result is float64, or is written to `out`, which may be float32 or a `numpy.memmap`.
    """
    encoding, left = Encoding.learn_and_encode(X, nominal)
    require_rows(left, 1)
    right = left if Y is None else encoding.encode(Y, "the first table")
    values = read_weights(weights, encoding)
    space = Space.of(left if Y is None else np.vstack([left, right]), encoding.nominal)
    if ranges is not None:
        spans = read_ranges(ranges, encoding)[space.order]
        space = space._replace(per_unit=1 / np.where(spans > 1e-150, spans, np.inf))
    shape = (len(left), len(right))
    if out is None:
        out = _allocate(shape)
    elif not isinstance(out, np.ndarray) or out.dtype.kind != "f" or not out.flags.writeable:
        raise InputError("out must be a writable array of floats")
    elif out.shape != shape:
        raise InputError(f"out has the shape {out.shape}, but the distances have {shape}")
    if len(right):
        fill_distances(left, right, space, values, out, n_jobs)
    return out


def _allocate(shape: tuple[int, int]) -> np.ndarray:
    import psutil

    needed, available = 8 * shape[0] * shape[1], psutil.virtual_memory().available
    if needed > available:
        raise InputError(
            f"a {shape[0]:,} × {shape[1]:,} distance matrix needs {needed / 2**30:,.1f} GiB of "
            f"memory and {available / 2**30:,.1f} GiB is free: pass a numpy.memmap as `out`, or "
            "pass Y in parts (loo_score and KernelRegressor need no matrix)"
        )
    return np.empty(shape)


def loo_score(
    X: Any,
    y: Any,
    *,
    bandwidth: float,
    criterion: str = "stepss",
    kernel: str = "exponential_quadratic",
    weights: Any = None,
    nominal: Iterable[int | str] | None = None,
    tol: float = 0.0,
    sample_weight: Any = None,
    n_jobs: int | None = None,
) -> float:
    """The leave-one-out `criterion` ("stepss", "press_star" or "press") of kernel regression.

    `tol=0` is float64 throughout. `tol>0` allows float32 wherever that keeps each estimate within
    tol × (max y − min y) of the exact one. A zero denominator or an overflow scores infinity.
    A `sample_weight` of 3 is that row three times, of which one is left out at a time.
    """
    task = read_task(kernel, criterion, tol)
    encoding, points = _for_one_pass(X, nominal)
    require_rows(points, 2)
    counts = read_sample_weight(sample_weight, len(points))
    given = Examples(points, read_target(y, len(points)), counts)
    points, targets, counts = given.take(counted_rows(counts, required=True))
    require_count(len(points) if counts is None else max(len(points), int(counts.sum())), 2)
    rows = Rows.unmerged(points, targets, counts)
    space = Space.of(points, encoding.nominal)
    metric = space.metric(read_weights(weights, encoding), read_bandwidth(bandwidth))
    refuse_hours(
        len(points) ** 2 / (8 if tol else 2),
        points.shape[1],
        n_jobs,
        "score a sample of the rows, or let KernelRegressor search, which samples by itself",
    )
    check_n_jobs(n_jobs)
    return AllPairs(rows, space, task, n_jobs).score(*metric)


def _for_one_pass(X: Any, nominal: Iterable[int | str] | None) -> tuple[Encoding, np.ndarray]:
    """An array that suits the kernels is used as it is: encoding would slow a small pass."""
    if type(X) is np.ndarray and X.ndim == 2 and X.dtype == np.float64:
        nominal = positions_of(nominal, None, X.shape[1], "nominal")
        points, codes = read_only(X), X.T[list(nominal)]
        # Float32 must tell the codes apart.
        if is_bounded(points) and not (np.floor(codes).clip(0, 2**24) != codes).any():
            return Encoding(None, [[] if p in nominal else None for p in range(X.shape[1])]), points
    return Encoding.learn_and_encode(X, nominal)
