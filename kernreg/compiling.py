"""Filling the cache of machine code ahead of time.

The kernels are reached through small real calls, so they get the signatures that users' calls have.
"""

import signal
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from kernreg.common import progress
from kernreg.common.errors import InputError, collected_warnings
from kernreg.compute.cache import cache_folders, writable_folder
from kernreg.compute.threads import usable_cores

_ROWS = 300
_MAX_PROCESSES = 6  # each takes some hundred MB


def fill_cache() -> Path:
    """Compile every kernel that the cache lacks. Returns the folder that takes new entries."""
    folder = writable_folder()
    if folder is None:
        raise InputError(
            f"cannot write to {' or '.join(map(str, cache_folders()))}: run this as the owner of "
            "the install, or set NUMBA_CACHE_DIR to a writable folder"
        )
    with _in_processes([name for name, (_, seconds) in _STEPS.items() if seconds]) as running:
        for done, _ in enumerate(as_completed(running)):
            progress.report("Compiling", done, len(running))
    run_steps(list(_STEPS))  # the rest, and whatever another process failed at
    return folder


@contextmanager
def compiling_elsewhere(names: Sequence[str]) -> Iterator[None]:
    """If no machine code is cached yet, other cores run these steps during the block."""
    empty = writable_folder() and not any(any(each.glob("*.nbc")) for each in cache_folders())
    with _in_processes(names if empty else []):
        yield


@contextmanager
def _in_processes(names: Sequence[str]) -> Iterator[list[Future[None]]]:
    """Numba compiles one kernel at a time in a process. The longest steps start first."""
    count = min(usable_cores(), _MAX_PROCESSES)
    names = sorted(names if count > 1 else [], key=lambda name: -_STEPS[name][1])
    end_quietly = signal.signal, (signal.SIGINT, signal.SIG_DFL)  # a terminal's Ctrl-C reaches all
    pool = ProcessPoolExecutor(count, get_context("spawn"), *end_quietly)
    try:
        yield [pool.submit(run_steps, [name]) for name in names]
    finally:
        pool.shutdown(cancel_futures=True)


def run_steps(names: Sequence[str]) -> None:
    """Compile what these steps reach, in this process."""
    for done, name in enumerate(names):
        progress.report("Compiling", done, len(names))
        with progress.listening(None), collected_warnings():
            _STEPS[name][0]()


def _table(n_rows: int = _ROWS) -> tuple[pd.DataFrame, np.ndarray]:
    size, load, noise = np.random.default_rng(0).uniform(1, 2, (3, n_rows))
    return pd.DataFrame({"size": size, "load": load}), size**2 * load + noise / 10


def _search() -> None:
    from kernreg.estimators.kernel.regressor import KernelRegressor

    X, y = _table(2 * _ROWS)  # enough rows to be screened
    KernelRegressor(trend=True, random_state=0).fit(X, y)
    KernelRegressor(tol=0, random_state=0).fit(X[:20], y[:20])  # the gradient in float64


def _estimates() -> None:
    from kernreg.estimators.kernel.regressor import KernelRegressor

    X, y = _table()
    model = KernelRegressor(bandwidth=0.1, weights=[1, 1]).fit(X, y)
    model.partial_fit(X.round(1), y).predict_quantile(X, 0.9)  # with repeated rows
    model.explain(X.head(1))
    model.fit(*_table(30 * _ROWS))  # enough rows to be sorted in parts


def _all_pairs() -> None:
    from kernreg.estimators.kernel.functions import loo_score, pairwise_distances

    X, y = _table(3000)  # enough rows for a pass to be cut into pieces
    for n_rows in (_ROWS, len(y)):
        for tol in (0, 1e-2):  # one for each precision
            loo_score(X.to_numpy()[:n_rows], y[:n_rows], bandwidth=1, tol=tol)
    pairwise_distances(X[:_ROWS])


def _streaming_estimators() -> None:
    from kernreg.estimators.streaming.linear import LinearEstimator
    from kernreg.estimators.streaming.mle import MLEEstimator
    from kernreg.estimators.streaming.prequential import prequential

    X, y = _table()
    blank: Any
    for blank in (MLEEstimator, LinearEstimator):
        blank().fit(X, y).merge(blank().fit(X, y)).predict_quantile(X, 0.9)
        prequential(blank(), X, y, drift=True)


def _job_methods(*methods: str) -> None:
    from kernreg.jobs.evaluation.replay import replay
    from kernreg.jobs.predictor import JobPredictor
    from kernreg.workload.synthetic import synthetic_jobs

    jobs = synthetic_jobs(_ROWS)
    for method in methods:
        model = JobPredictor(method).observe(jobs)
        model.predict(jobs)
        model.summary()
        replay(jobs, method=method)


def _history() -> None:
    from kernreg.jobs.predictor import JobPredictor
    from kernreg.workload.synthetic import synthetic_jobs

    _job_methods("history")
    JobPredictor("history").observe(synthetic_jobs(_ROWS)).explain({})


def _production_answers() -> None:
    """The part of "productions" that needs no history, and so need not wait for its long kernel."""
    from kernreg.compute.requests.baselines import rules_of_thumb
    from kernreg.jobs.methods.productions.model import ProductionModel
    from kernreg.jobs.methods.protocol import Options

    ProductionModel.empty(Options("runtime", 0.05)).answers(np.empty((1, 0)))
    rules_of_thumb(np.zeros(1, np.int32), np.ones(1), np.zeros(1), np.ones(1), np.arange(1))


def _rare_productions() -> None:
    from kernreg.compute.productions.effects import remove_groups, send_all
    from kernreg.jobs.methods.productions.group_store import GroupStore
    from kernreg.jobs.methods.productions.layout import Layout
    from kernreg.jobs.methods.protocol import Options

    # What only a model at its bound on groups, or a migrated one, would reach.
    arrays = GroupStore.empty(*Layout((), ()).settings(Options("runtime", 0.05))).arrays
    remove_groups(arrays, np.empty(0, np.int64))
    send_all(arrays)


def _workload_analysis() -> None:
    from kernreg.jobs.evaluation.queue import Workload
    from kernreg.workload.analysis import analyze
    from kernreg.workload.synthetic import synthetic_jobs

    analyze(synthetic_jobs(_ROWS))
    Workload.of(synthetic_jobs(_ROWS), 64).simulate(np.ones(1), "in_order", [60], 2)


# Each with its rough seconds. Those of 0 need the kernels of other steps, and run after them all.
_STEPS: dict[str, tuple[Callable[[], None], int]] = {
    "search": (_search, 30),
    "estimates": (_estimates, 5),
    "all_pairs": (_all_pairs, 11),
    "streaming": (_streaming_estimators, 9),
    "history": (_history, 36),
    "workflows": (lambda: _job_methods("workflow"), 8),
    "productions": (lambda: _job_methods("linear"), 27),
    "production_answers": (_production_answers, 5),
    "rare_productions": (_rare_productions, 4),
    "kernel_on_productions": (lambda: _job_methods("kernel"), 0),
    "analysis": (_workload_analysis, 0),
}
