"""`python -m benchmarks.regression.one_core` prints one core's dense-pass and peak rates as JSON.

It is a process of its own, because Numba chooses its instruction set when it is imported.
"""

import json
import timeit

import numba
import numpy as np

from benchmarks.regression.workloads import BANDWIDTH, NOMINAL, WEIGHTS, uniform_table
from kernreg import loo_score
from kernreg.compute.simd import LANES, fma, load, store

ROWS, STEPS = 20_000, 10_000_000


@numba.njit
def multiply_and_add(values):
    """Twelve independent registers, enough to keep every multiply-add unit busy."""
    a, b, c = load(values, 0), load(values, LANES), load(values, 2 * LANES)
    for _ in range(STEPS):
        a, b, c = fma(a, 0.5, 1.0), fma(b, 0.5, 1.0), fma(c, 0.5, 1.0)
    store(values, 0, a + b + c)


def best(function):
    return min(timeit.repeat(function, number=1, repeat=8))


if __name__ == "__main__":
    X, y = uniform_table(ROWS)
    settings = {"bandwidth": BANDWIDTH, "weights": WEIGHTS, "nominal": NOMINAL, "tol": 1e-4}
    seconds = best(lambda: loo_score(X, y, criterion="press", n_jobs=1, **settings))
    peak = 2 * 3 * LANES * STEPS / best(lambda: multiply_and_add(np.ones(3 * LANES, np.float32)))
    print(json.dumps({"pairs": ROWS * (ROWS - 1) / 2 / seconds, "peak": peak}))
