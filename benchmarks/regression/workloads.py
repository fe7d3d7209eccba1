"""Synthetic tables for the kernel regression benchmarks."""

import numpy as np

NOMINAL = (6, 7)  # in every table here: six numeric columns, then two nominal ones
WEIGHTS = np.array([1.0, 0.8, 0.6, 0.5, 0.3, 0.2, 0.4, 0.1])
BANDWIDTH = 0.5  # so wide that no pair can be skipped


def uniform_table(n, seed=0):
    """Evenly spread features, a wave, a product of two features and an offset by category."""
    rng = np.random.default_rng(seed)
    numbers = rng.random((n, 6))
    site, queue = rng.integers(8, size=n), rng.integers(4, size=n)
    signal = np.sin(6 * numbers[:, 0]) + 2 * numbers[:, 1] * numbers[:, 2] + site / 5
    return np.column_stack([numbers, site, queue]), 10 + signal + rng.normal(0, 0.3, n)


def lhcb_like_table(n, seed=0):
    """Time per event of LHCb-like jobs: skewed, partly redundant features and nonlinear effects."""
    rng = np.random.default_rng(seed)
    X = np.empty((n, 8))
    X[:, 6], X[:, 7] = rng.integers(8, size=n), rng.choice(4, n, p=[0.5, 0.3, 0.15, 0.05])
    luminosity = X[:, 0] = rng.uniform(1, 5, n)
    multiplicity = X[:, 1] = 40 * luminosity**0.6 * rng.lognormal(0, 0.15, n)
    X[:, 2] = 25 + 0.3 * multiplicity + rng.normal(0, 3, n)  # event size
    X[:, 3] = rng.lognormal(10.5, 0.5, n)  # events
    X[:, 4] = 1e3 * X[:, 2] * X[:, 3]  # file size
    X[:, 5] = rng.normal(10 + X[:, 6] / 2, 1.5).clip(4)  # HS06
    y = 6 + 5 * (multiplicity / 80) ** 2 * (1 + X[:, 7] / 5) + 4e4 / X[:, 3]
    y += np.sin(2 * luminosity) * (1 + X[:, 6] % 3) / 2 + 1.5 * np.tanh((12 - X[:, 5]) / 2)
    return X, y + rng.normal(0, 1, n)


def wide_table(signal, n, features, seed=0):
    """Evenly spread or correlated features, of which three to five matter."""
    rng = np.random.default_rng(seed)
    X = rng.random((n, features))
    if signal == "correlated":
        shared = rng.normal(0, 0.8, (n, 5))[:, np.arange(features) % 5]
        X = rng.normal(0, 0.6, (n, features)) + shared
    formula, noise = SIGNALS[signal]
    return X, 10 + formula(*X.T[:5]) + rng.normal(0, noise, n)


SIGNALS = {
    "wave": (lambda a, b, c, *_: np.sin(6 * a) + 2 * b * c, 0.3),
    "Friedman's": (
        lambda a, b, c, d, e: 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e,
        1.0,
    ),
    "correlated": (lambda a, b, c, d, _: np.sin(2 * a) + b * c / 2 + np.tanh(d), 0.4),
    "only together": (lambda a, b, c, *_: np.sign((a - 0.5) * (b - 0.5)) + c, 0.5),
    "steps": (lambda a, b, c, d, _: 2 * (a > 0.37) + (b > 0.6) * (c > 0.3) + abs(d - 0.5), 0.3),
}


def machine_states(n, seed=0):
    """Run times on a few types of machine under any load, as in the paper on kernel regression."""
    rng = np.random.default_rng(seed)
    clock, cache, cores = rng.choice([1, 2, 3, 4], (3, n))
    load, memory = rng.gamma(2, 1, n), rng.uniform(0.2, 8, n)
    seconds = 40 / (2 + clock) * (1 + load / cores) * (1 + 0.4 / cache)
    return np.column_stack([clock, cache, cores, load, memory]), seconds * rng.lognormal(0, 0.06, n)
