"""The cost of answering for one job, and of learning from one."""

from functools import cache

import pytest

from benchmarks.harness import best_of, duration, markdown_table, times
from kernreg import JobPredictor, read_jobs

METHODS = ["history", "mle", "linear", "kernel"]
KNOWN = ["user", "group", "queue", "cpus", "requested_time", "requested_memory"]
HISTORY, CALLS = 60_000, 2000  # a full store, and enough jobs to be sorted in twice


@cache
def fitted(folder, method):
    jobs = read_jobs(next(folder.glob("logs/HPC2N-*"))).query("runtime > 0 and requested_time > 0")
    jobs = jobs.sort_values("submit", kind="stable")
    model = JobPredictor(method).observe(jobs[:HISTORY]).observe(jobs.iloc[HISTORY])
    return model, jobs[HISTORY + 1 :][:CALLS]


@pytest.mark.parametrize("method", METHODS)
def test_predict(benchmark, real_data, method):
    model, jobs = fitted(real_data, method)
    rows = jobs[KNOWN].to_dict("records")
    best_of(benchmark, lambda: [model.predict(row) for row in rows], rounds=3)


@pytest.mark.parametrize("method", METHODS)
def test_observe(benchmark, real_data, method):
    model, jobs = fitted(real_data, method)
    rows = jobs.dropna(axis="columns", how="all").to_dict("records")
    best_of(benchmark, lambda: [model.observe(row) for row in rows], rounds=1, warm=False)
    assert model.summary()["jobs"] == HISTORY + 1 + CALLS


def table(results):
    speeds = []
    for method in METHODS:
        predict, observe = (
            results.seconds(f"test_{call}[{method}]") for call in ("predict", "observe")
        )
        speeds.append(
            (method, duration(predict / CALLS), duration(observe / CALLS), times(observe / predict))
        )
    return "\n\n".join(
        [
            f"One mapping at a time, for run time and memory, after {HISTORY:,} jobs of HPC2N. "
            f"`observe` is the mean of {CALLS:,} calls, with the sorting after each thousand.",
            markdown_table(["method", "`predict`", "`observe`", "ratio"], speeds),
        ]
    )
