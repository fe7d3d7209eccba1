"""Threads and forks of the host give the serial results."""

import copy
import multiprocessing
import pickle
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from every_kind import answers, batch_jobs, fit_every_kind, task_runs
from hosting import PACKAGE, PATIENCE, in_a_fresh_process

import kernreg
from kernreg.common import progress


def fitted_answers(seed):
    return answers(fit_every_kind(seed))


def in_a_forked_child(function, *arguments):
    """Not through a Pool, which would hide a child that dies by starting another."""
    ours, theirs = multiprocessing.Pipe()
    child = multiprocessing.get_context("fork").Process(
        target=lambda: theirs.send(function(*arguments)), daemon=True
    )
    child.start()
    theirs.close()
    assert ours.poll(PATIENCE / 2), "the child hangs"
    return ours.recv()


def same(first, second):
    return repr(first) == repr(second)  # NaN equals NaN here


@in_a_fresh_process
def test_fits_in_threads_and_after_a_fork_give_the_serial_results():
    seeds = [0, 1, 0]
    with ThreadPoolExecutor(len(seeds)) as pool:  # first, so that they also race to load kernels
        together = list(pool.map(fitted_answers, seeds))
    serial = [fitted_answers(seed) for seed in (0, 1)]
    assert not same(serial[0], serial[1])
    assert same(together, [serial[seed] for seed in seeds])
    assert same(in_a_forked_child(fitted_answers, 1), serial[1])


@in_a_fresh_process
def test_a_fork_while_other_threads_hold_locks():
    from numba.core.compiler_lock import global_compiler_lock

    log = batch_jobs(200)
    predictor = kernreg.JobPredictor().observe(log[:100])
    inside, leave = threading.Event(), threading.Event()

    def pause(*_):
        inside.set()
        leave.wait()

    def observe_slowly():
        with progress.listening(pause):
            predictor.observe(log[100:])

    def compile_slowly():
        with global_compiler_lock:
            inside.set()
            leave.wait(1)

    for hold in (observe_slowly, compile_slowly):
        inside.clear()
        threading.Thread(target=hold, daemon=True).start()
        assert inside.wait(PATIENCE)

    def learn():  # the first prediction has a kernel to load
        return answers([(predictor.observe(log[100:]), log)])

    in_the_child = in_a_forked_child(learn)
    leave.set()
    assert same(in_the_child, learn())


def test_no_module_uses_the_cached_property_that_locks():
    locking = re.compile(r"from functools import .*cached_property|functools\.cached_property\n")
    assert not [p.name for p in PACKAGE.rglob("*.py") if locking.search(p.read_text())]


@in_a_fresh_process
def test_predict_during_observe_sees_the_old_model_or_the_new():
    sys.setswitchinterval(1e-4)
    log = batch_jobs(200)
    job = {"user": "user1", "name": "task1", "queue": "batch", "cpus": 2, "requested_time": 2400}
    batches = [log[start : start + 20] for start in range(40, 200, 20)]
    for method in ("history", "linear", "kernel"):
        predictor = kernreg.JobPredictor(method, ["runtime"]).observe(log[:40])
        alone = copy.deepcopy(predictor)
        stages = [alone.predict(job), *(alone.observe(batch).predict(job) for batch in batches)]
        seen = []
        with ThreadPoolExecutor(1) as pool:
            observed = [pool.submit(predictor.observe, batch) for batch in batches]
            while not observed[-1].done():
                seen.append(stages.index(predictor.predict(job)))
        assert all(future.result() is predictor for future in observed)
        assert seen == sorted(seen) and len(set(seen)) > 1
        assert predictor.predict(job) == stages[-1]

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(predictor.observe, [batch_jobs(5, first=i) for i in range(200, 240, 5)]))
        assert predictor.summary()["jobs"] == 240


def test_one_job_needs_no_frame_and_no_thread(monkeypatch):
    import pandas as pd

    log = batch_jobs(100)
    methods = ("history", "mle", "linear", "kernel")
    predictors = [kernreg.JobPredictor(method).observe(log) for method in methods]
    for owner in (pd.DataFrame, pd.Series, threading.Thread):
        monkeypatch.setattr(owner, "__init__", None)
    for predictor in predictors:
        answer = predictor.predict({"user": "user1", "name": "task1", "cpus": 2})
        assert answer["runtime_request"] >= answer["runtime_estimate"] > 0


def test_threads_may_share_a_model_that_has_not_built_its_index_yet():
    X, y = task_runs(3000)
    model = kernreg.KernelRegressor(bandwidth=0.1, weights=np.ones(4)).fit(X[:2000], y[:2000])
    expected = model.partial_fit(X[2000:], y[2000:]).predict(X)
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(pickle.loads(pickle.dumps(model)).predict, [X] * 4):
            np.testing.assert_array_equal(found, expected)


@in_a_fresh_process
def test_every_model_pickles_into_a_spawned_process():
    pairs = fit_every_kind()
    for number, (model, table) in enumerate(list(pairs)):
        model.save(Path(f"{number}.kernreg"))
        pairs.append((kernreg.load(f"{number}.kernreg"), table))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert same(pool.apply_async(answers, [pairs]).get(PATIENCE / 2), answers(pairs))
    assert same(answers(copy.deepcopy(pairs)), answers(pairs))
