"""The library leaves its host's state alone, and takes no more cores than it is given."""

import logging
import os
import random
import signal
import sys
import threading
import warnings

import numpy as np
import pytest
from hosting import ROOT, in_a_fresh_process, run

import kernreg
from kernreg.compute import threads


def host_state():
    import numba
    import pyarrow
    from deap import creator
    from threadpoolctl import threadpool_info

    loggers = [logging.root, *map(logging.getLogger, logging.root.manager.loggerDict)]
    return {
        "random": random.getstate(),
        "numpy": repr(np.random.get_state()[1].tolist()) + repr(np.random.get_state()[2:]),  # noqa: NPY002
        "numpy settings": (np.geterr(), np.get_printoptions()),
        "deap": dict(vars(creator)),
        "logging": {
            logger.name: (logger.level, list(logger.handlers))
            for logger in loggers
            if logger.name.split(".")[0] in ("root", "kernreg")
            and (logger.level or logger.handlers)
        },
        "warnings": (list(warnings.filters), warnings.showwarning),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "environment": dict(os.environ),
        "files": os.listdir(),
        "threads": [thread.name for thread in threading.enumerate()],
        "thread pools": sorted((p["filepath"], p["num_threads"]) for p in threadpool_info()),
        "arrow": (pyarrow.cpu_count(), pyarrow.io_thread_count()),
        "numba": (numba.config.NUMBA_NUM_THREADS, numba.config.THREADING_LAYER),
    }


@in_a_fresh_process
def test_the_host_finds_everything_as_it_left_it():
    # What our dependencies do when they are imported is not ours to answer for.
    import numba
    import sklearn.base  # noqa: F401
    from deap import base, creator
    from every_kind import answers, batch_jobs, fit_every_kind, task_runs

    creator.create("Fitness", base.Fitness, weights=(1.0,))
    creator.create("Individual", list, fitness=creator.Fitness)
    logging.basicConfig(level=logging.INFO)
    log = batch_jobs(100)
    log.to_csv("log.csv", index=False)
    before = host_state()

    answers(fit_every_kind())
    kernreg.KernelRegressor(random_state=None, n_jobs=2).fit(*task_runs(100))
    kernreg.JobPredictor().observe(kernreg.read_jobs("log.csv")).save("log.csv")
    kernreg.load("log.csv")
    kernreg.replay(log)
    kernreg.analyze(kernreg.synthetic_jobs(200))

    after = host_state()
    assert not {name: (before[name], after[name]) for name in before if before[name] != after[name]}
    with pytest.raises(ValueError, match="not initialized"):
        numba.threading_layer()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
@in_a_fresh_process
def test_no_thread_is_started_on_one_core_or_under_a_quota_of_one():
    from every_kind import batch_jobs, task_runs

    X, y = task_runs(3000)
    batch_jobs(600).to_csv("log.csv", index=False)
    started, start = [], threading.Thread.start
    threading.Thread.start = lambda thread: (started.append(thread), start(thread))

    def threads_started(n_jobs=None):
        started.clear()
        kernreg.KernelRegressor(weights=np.ones(4), n_jobs=n_jobs).fit(X, y).predict(X)
        kernreg.JobPredictor(targets=["memory"]).observe(kernreg.read_jobs("log.csv"))
        return len(started)

    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    assert threads_started() == 0
    assert threads_started(n_jobs=2) > 0
    os.sched_setaffinity(0, allowed)
    threads.cpu_quota = lambda: 1
    assert threads_started() == 0


@pytest.mark.parametrize(
    ("membership", "limits", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, None),
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/job/step", {"job/cpu.max": "300000 100000", "job/step/cpu.max": "max 100000"}, 3),
        ("0::/hidden/by/the/container", {"cpu.max": "20000 100000"}, 1),
        (
            "3:cpu,cpuacct:/j",
            {"cpu/j/cpu.cfs_quota_us": "400", "cpu/j/cpu.cfs_period_us": "100"},
            4,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_the_quota_of_either_cgroup_version_is_read(membership, limits, cores, tmp_path):
    for name, text in (limits | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert threads.cpu_quota(tmp_path, tmp_path / "membership") == cores


def libraries_loaded_by(*arguments):
    log = run(sys.executable, "-X", "importtime", *arguments, cwd=ROOT).stderr
    return {line.split("|")[-1].strip().split(".")[0] for line in log.splitlines()}


@pytest.mark.parametrize("arguments", [("-c", "import kernreg"), ("-m", "kernreg", "--help")])
def test_starting_loads_no_heavy_library(arguments):
    loaded = libraries_loaded_by(*arguments)
    assert "kernreg" in loaded
    assert not loaded & {"numba", "numpy", "pandas", "pyarrow", "sklearn", "deap"}


def test_a_job_model_answers_without_scikit_learn_or_deap():
    model = ROOT / "tests/storage/models/v1/jobs-history.kernreg"
    loaded = libraries_loaded_by(
        "-c", f"import kernreg; kernreg.load({str(model)!r}).predict({{}})"
    )
    assert "numba" in loaded
    assert not loaded & {"sklearn", "deap"}
