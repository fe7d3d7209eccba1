"""Small synthetic tables for the kernel regression tests."""

import numpy as np

NOMINAL = (1, 4)
WEIGHTS = np.array([1.0, 0.3, 0.7, 0.5, 0.1, 2.0])


def awkward_table(n, seed=0):
    """Missing values, ties, repeated rows, a constant column and a large offset."""
    rng = np.random.default_rng(seed)
    X = np.column_stack(
        [
            rng.random(n),
            rng.integers(0, 3, n),
            np.where(rng.random(n) < 0.2, np.nan, rng.integers(0, 5, n)),
            np.full(n, 7.0),
            np.where(rng.random(n) < 0.2, np.nan, rng.integers(0, 2, n)),
            5e9 + 1e3 * rng.random(n),
        ]
    )
    X[-6:] = X[[0, 0, 0, 1, 2, 2]]
    return X, 10 + np.sin(6 * X[:, 0]) + X[:, 1] + rng.normal(0, 0.3, n)


def smooth_table(n, seed=0, features=5, noise=0.1):
    rng = np.random.default_rng(seed)
    X = rng.random((n, features))
    return X, 3 + np.sin(5 * X[:, 0]) + 2 * X[:, 1] * X[:, 2] + rng.normal(0, noise, n)
