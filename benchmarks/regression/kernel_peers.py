"""Other ways to compute the Gaussian PRESS and the distances of `workloads.uniform_table`."""

import math
import warnings

import numba
import numpy as np
from statsmodels.nonparametric.kernel_regression import KernelReg

from benchmarks.regression.workloads import BANDWIDTH, NOMINAL, WEIGHTS

NUMERIC = NOMINAL[0]


def one_hot(X):
    """Columns whose Euclidean distance is the weighted mixed one."""
    numbers = X[:, :NUMERIC]
    columns = [
        (numbers - numbers.mean(axis=0)) * np.sqrt(WEIGHTS[:NUMERIC]) / np.ptp(numbers, axis=0)
    ]
    for p in NOMINAL:
        values, codes = np.unique(X[:, p], return_inverse=True)
        columns.append(np.eye(len(values))[codes] * math.sqrt(WEIGHTS[p] / 2))
    return np.hstack(columns)


def numpy_press(X, y, block=128):
    """Float32 throughout, with -D²/h² from one matrix product for each block of rows."""
    n, scaled = len(y), one_hot(X) / BANDWIDTH
    half_norms = (scaled * scaled).sum(axis=1, keepdims=True) / 2
    rows = (2 * np.hstack([scaled, half_norms, np.ones((n, 1))])).astype(np.float32)
    columns = np.ascontiguousarray(np.hstack([scaled, -np.ones((n, 1)), -half_norms]).T, np.float32)
    one_and_y = np.stack([np.ones(n), y], axis=1).astype(np.float32)
    buffer, sums = np.empty((block, n), np.float32), np.empty((n, 2), np.float32)
    for first in range(0, n, block):
        own = np.arange(first, min(first + block, n))
        kernel = np.matmul(rows[first : first + block], columns, out=buffer[: len(own)])
        np.exp(kernel, out=kernel)
        kernel[own - first, own] = 0
        sums[own] = kernel @ one_and_y
    return float(np.square(y - sums[:, 1] / sums[:, 0]).sum())


@numba.njit(parallel=True, fastmath=True)
def _loop(X, y, sharpness):
    errors = np.empty(len(y))
    for i in numba.prange(len(y)):
        below = above = 0.0
        for j in range(len(y)):
            if i == j:
                continue
            exponent = 0.0
            for p in range(X.shape[1]):
                gap = X[i, p] - X[j, p]
                exponent -= sharpness[p] * (gap * gap if p < NUMERIC else 1.0 * (gap != 0))
            weight = math.exp(exponent)
            below += weight
            above += weight * y[j]
        errors[i] = y[i] - above / below
    return (errors * errors).sum()


def prange_press(X, y):
    """The obvious double loop, on every core."""
    ranges = np.append(np.ptp(X[:, :NUMERIC], axis=0), np.ones(len(NOMINAL)))
    return _loop(X / ranges, y, WEIGHTS / BANDWIDTH**2)


def statsmodels_regression(X, y, kinds, bandwidths):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        return KernelReg(y, X, kinds, reg_type="lc", bw=bandwidths)


def statsmodels_press(X, y):
    """A function for one pass, with bandwidths that make its kernels equal to ours."""
    widths = list(BANDWIDTH * np.ptp(X[:, :NUMERIC], axis=0) / np.sqrt(2 * WEIGHTS[:NUMERIC]))
    for p in NOMINAL:
        odds = (len(np.unique(X[:, p])) - 1) * math.exp(-WEIGHTS[p] / BANDWIDTH**2)
        widths.append(odds / (1 + odds))
    model = statsmodels_regression(X, y, "c" * NUMERIC + "u" * len(NOMINAL), widths)
    return lambda: len(y) * np.asarray(model.cv_loo(model.bw, model.est["lc"])).item()
