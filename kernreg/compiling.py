"""Filling the cache of machine code ahead of time.

The kernels are reached through small real calls, so they get the signatures that users' calls have.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from kernreg.common import progress
from kernreg.common.errors import InputError, collected_warnings
from kernreg.compute.cache import cache_folders, writable_folder
from kernreg.compute.productions.effects import withdraw_groups
from kernreg.compute.productions.learning import report_all
from kernreg.compute.productions.lookup import add_groups
from kernreg.estimators.kernel.functions import loo_score, pairwise_distances
from kernreg.estimators.kernel.regressor import KernelRegressor
from kernreg.estimators.streaming.linear import LinearEstimator
from kernreg.estimators.streaming.mle import MLEEstimator
from kernreg.estimators.streaming.prequential import prequential
from kernreg.jobs.evaluation.queue import Workload
from kernreg.jobs.evaluation.replay import replay
from kernreg.jobs.methods.productions.group_store import GroupStore
from kernreg.jobs.methods.productions.layout import Layout
from kernreg.jobs.methods.protocol import Options
from kernreg.jobs.predictor import JobPredictor
from kernreg.workload.analysis import analyze
from kernreg.workload.synthetic import synthetic_jobs

_ROWS = 300


def fill_cache() -> Path:
    """Compile every kernel that the cache lacks. Returns the folder that takes new entries."""
    folder = writable_folder()
    if folder is None:
        raise InputError(
            f"cannot write to {' or '.join(map(str, cache_folders()))}: run this as the owner of "
            "the install, or set NUMBA_CACHE_DIR to a writable folder"
        )
    total, done = sum(share for _, share in _STEPS), 0
    for step, share in _STEPS:
        progress.report("Compiling", done, total)
        with progress.listening(None), collected_warnings():
            step()
        done += share
    return folder


def _table() -> tuple[pd.DataFrame, np.ndarray]:
    size, load, noise = np.random.default_rng(0).uniform(1, 2, (3, _ROWS))
    return pd.DataFrame({"size": size, "load": load}), size**2 * load + noise / 10


def _kernel_regression() -> None:
    X, y = _table()
    model = KernelRegressor(trend=True, random_state=0).fit(X, y).partial_fit(X, y)
    model.predict(X)


def _neighbours_and_distances() -> None:
    X, y = _table()
    model = KernelRegressor(bandwidth=0.1, weights=[1, 1]).fit(X, y)
    model.predict_quantile(X, 0.9)
    model.explain(X.head(1))
    for tol in (0, 1e-2):  # one for each precision
        loo_score(X.to_numpy(), y, bandwidth=1, tol=tol)
    many = np.resize(X, (3000, 2))  # enough rows for a pass to be cut into pieces
    loo_score(many, many[:, 0], bandwidth=1, tol=1e-2)
    pairwise_distances(X)


def _streaming_estimators() -> None:
    X, y = _table()
    for blank in (MLEEstimator, LinearEstimator):
        blank().fit(X, y).merge(blank().fit(X, y)).predict_quantile(X, 0.9)
        prequential(blank(), X, y, drift=True)


def _job_methods(*methods: str) -> None:
    jobs = synthetic_jobs(_ROWS)
    for method in methods:
        JobPredictor(method).observe(jobs).predict(jobs)
        replay(jobs, method=method)


def _productions() -> None:
    _job_methods("linear", "kernel")
    # What only a model at its bound on groups, or one from a version 1 file, would reach.
    arrays = GroupStore.empty(Layout((), ()).settings(Options("runtime", 0.05))).arrays
    withdraw_groups(arrays, add_groups(arrays, np.empty((0, 0))))
    report_all(arrays)


def _workload_analysis() -> None:
    analyze(synthetic_jobs(_ROWS))
    Workload.of(synthetic_jobs(_ROWS), 64).simulate(np.ones(1), "in_order", [60], 2)


# Each with its rough share of the time, for the estimate of what is left.
_STEPS: tuple[tuple[Callable[[], None], int], ...] = (
    (_streaming_estimators, 18),
    (lambda: _job_methods("history"), 31),
    (_kernel_regression, 36),
    (_neighbours_and_distances, 4),
    (_productions, 25),
    (_workload_analysis, 1),
)
