"""A site's daily work: learning from one job, and following the list of `request --by`."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

from benchmarks.harness import best_of, duration, markdown_table, times
from kernreg import JobPredictor, read_jobs

LOGS = {
    **{name: f"logs/{name}-*" for name in ("CEA-Curie", "CTC-SP2", "HPC2N", "KTH-SP2", "LPC-EGEE")},
    "SDSC-DS": "more-logs/SDSC-DS-*",
    "iu-mason": "more-logs/iu-mason-*",
}
METHODS = ["history", "mle", "linear", "kernel"]
KNOWN = ["user", "group", "queue", "cpus", "requested_time", "requested_memory"]
HISTORY, CALLS = 60_000, 2000  # a full store, and enough jobs to be sorted in twice
CUTS = (0.4, 0.55, 0.7, 0.85)


@cache
def load(folder, name):
    jobs = read_jobs(next(folder.glob(LOGS[name]))).query("runtime > 0 and requested_time > 0")
    return jobs.sort_values("submit", kind="stable")


@cache
def fitted(folder, method):
    jobs = load(folder, "HPC2N")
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


@pytest.mark.parametrize("name", LOGS)
def test_list(benchmark, real_data, name):
    jobs = load(real_data, name)

    def follow():
        model, followed = JobPredictor(targets=["runtime"], search=False), []
        for cut in jobs["submit"].quantile(CUTS):
            listed = model.observe(jobs, now=cut).standing_requests()
            later = jobs[jobs["submit"].between(cut, cut + pd.Timedelta(days=14))]
            followed.append(later.merge(listed[["user", "name", "runtime_request"]]))
        return pd.concat(followed, ignore_index=True)

    later = best_of(benchmark, follow, rounds=1, warm=False)
    own, cpus = later["requested_time"], later["cpus"].fillna(1)
    needed, request = np.minimum(later["runtime"], own), np.fmin(later["runtime_request"], own)
    killed = request < needed
    benchmark.extra_info.update(
        jobs=len(later),
        killed=killed.mean(),
        work_killed=(needed * cpus)[killed].sum() / (needed @ cpus),
        reserved=(request + killed * own) @ cpus / (own @ cpus),
    )


def table(results):
    speeds = []
    for method in METHODS:
        predict, observe = (
            results.seconds(f"test_{call}[{method}]") for call in ("predict", "observe")
        )
        speeds.append(
            (method, duration(predict / CALLS), duration(observe / CALLS), times(observe / predict))
        )
    lists = [
        (
            name,
            f"{s['jobs']:,}",
            f"{s['killed']:.1%}",
            f"{s['work_killed']:.1%}",
            f"{s['reserved']:.2f}",
        )
        for name in LOGS
        for s in [results.info(f"test_list[{name}]")]
    ]
    return "\n\n".join(
        [
            f"One mapping at a time, for run time and memory, after {HISTORY:,} jobs of HPC2N. "
            f"`observe` is the mean of {CALLS:,} calls, with the sorting after each thousand.",
            markdown_table(["method", "`predict`", "`observe`", "ratio"], speeds),
            "The list of `request --by user,name`, made at four points of each log and followed "
            "for two weeks wherever it is below a job's own request. Reserved core-hours include "
            "reruns. Its margins were chosen with all of these logs but iu-mason in view.",
            markdown_table(
                ["log", "jobs", "killed", "core-hours in killed jobs", "reserved / users'"], lists
            ),
        ]
    )
