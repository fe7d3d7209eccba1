"""Replays of five real logs beside LightGBM, and the time to answer for one job."""

from functools import cache

import numpy as np
import pytest

from benchmarks.harness import best_of, duration, markdown_table, times
from benchmarks.lightgbm_replay import fit, lag_features, lightgbm_replay
from kernreg import JobPredictor, read_jobs, replay
from kernreg.jobs.arrays import JobArrays
from kernreg.jobs.evaluation.scores import Scorer
from kernreg.jobs.store import JobStore

LOGS = {
    "CEA-Curie": "logs/CEA-Curie-*",
    "CTC-SP2": "logs/CTC-SP2-*",
    "HPC2N": "logs/HPC2N-*",
    "KTH-SP2": "logs/KTH-SP2-*",
    "LPC-EGEE": "logs/LPC-EGEE-*",
}
FILES = LOGS | {"Nextflow eager": "formats/nextflow-eager-trace.csv"}
WITH_MEMORY = ["HPC2N", "LPC-EGEE", "Nextflow eager"]
RISK = 0.05
CALLS = 2000


@cache
def load(folder, name):
    return read_jobs(next(folder.glob(FILES[name])))


@pytest.fixture(scope="module", autouse=True)
def compiled(real_data):
    replay(load(real_data, "KTH-SP2")[:1000])


@pytest.mark.parametrize("name", LOGS)
def test_replay(benchmark, real_data, name):
    jobs = load(real_data, name)
    result = best_of(benchmark, lambda: replay(jobs, risk=RISK), rounds=1, warm=False)
    benchmark.extra_info.update(result.scores)


@pytest.mark.parametrize("name", LOGS)
def test_without_search(benchmark, real_data, name):
    jobs = load(real_data, name)
    result = best_of(benchmark, lambda: replay(jobs, risk=RISK, search=False), rounds=3, warm=False)
    benchmark.extra_info.update(result.scores, rows=len(jobs))


@pytest.mark.parametrize("name", LOGS)
def test_lightgbm(benchmark, real_data, name):
    jobs = load(real_data, name)
    estimates, requests = best_of(benchmark, lambda: lightgbm_replay(jobs, RISK), 1, warm=False)
    order = np.argsort(jobs["submit"].to_numpy(), kind="stable")
    history = JobStore.of(JobArrays.of_table(jobs))
    arrival = history.records.source
    scorer = Scorer(history.records, np.argsort(arrival.rows)[order], "runtime")
    benchmark.extra_info.update(scorer.scores(estimates[order], requests[order]))
    assert benchmark.extra_info["jobs"] == len(scorer.scored)


@pytest.mark.parametrize("name", WITH_MEMORY)
def test_memory(benchmark, real_data, name):
    jobs = load(real_data, name)
    result = best_of(benchmark, lambda: replay(jobs, "memory"), rounds=1, warm=False)
    benchmark.extra_info.update(result.scores)


@pytest.mark.parametrize("who", ["kernreg", "lightgbm"])
def test_one_job(benchmark, real_data, who):
    jobs = load(real_data, "HPC2N")[:30_000].dropna(subset="end").reset_index(drop=True)
    if who == "kernreg":
        predict = JobPredictor(search=False).observe(jobs).predict
        columns = ["user", "group", "queue", "cpus", "requested_time", "requested_memory"]
        rows = jobs[columns][-CALLS:].to_dict("records")
    else:
        features = lag_features(jobs)
        booster = fit(features, jobs, objective="l1")
        rows = features[-CALLS:, None]

        def predict(row):
            return booster.predict(row, num_threads=1)

    best_of(benchmark, lambda: [predict(row) for row in rows])


def table(results):
    parts = [_run_time(results), _memory(results), _speed(results)]
    return "\n\n".join(part for pair in parts for part in pair)


def _run_time(results):
    tests = {"kernreg": "replay", "no search": "without_search", "LightGBM": "lightgbm"}
    rows = []
    for label, test in tests.items():
        scores = [results.info(f"test_{test}[{name}]") for name in LOGS]
        figures = np.array(
            [
                [
                    s["mae_vs_last_two"],
                    s["accuracy"] - s["accuracy_last_two"],
                    s["killed"],
                    s["reserved_vs_percentile_rule"],
                    s["reserved_vs_users"],
                ]
                for s in scores
            ]
        )
        overall = figures.mean(axis=0)
        overall[[0, 3, 4]] = np.exp(np.log(figures[:, [0, 3, 4]]).mean(axis=0))
        lines = [*zip(LOGS, figures, strict=True), ("**all five**", overall)]
        for name, (error, gain, killed, rule, users) in lines[-1 if label == "no search" else 0 :]:
            ratios = [f"{rule:.3f}", f"{users:.3f}"]
            rows.append([label, name, f"{error:.3f}", f"{gain:+.3f}", f"{killed:.1%}", *ratios])
    header = ["", "log", "error / last two's", "accuracy − last two's", "killed"]
    return (
        "Run time on five logs of the Parallel Workloads Archive, at a risk of 5%, after the first "
        "20% of the jobs. The rules are the mean of the user's last two jobs and 1.5 × the user's "
        "95th percentile; reserved time includes the reruns of killed jobs. The last rows are "
        "geometric means for ratios. One set of defaults serves all five, but it was chosen with "
        "these logs in view. LightGBM has lag features, an L1 and a quantile model, and is "
        "refitted eight times; its requests are not calibrated.",
        markdown_table([*header, "reserved / percentile rule's", "reserved / users'"], rows),
    )


def _memory(results):
    rows = []
    for name in WITH_MEMORY:
        s = results.info(f"test_memory[{name}]")
        shares = [f"{s[key]:.2%}" for key in ("killed", "killed_percentile_rule")]
        sizes = [f"{s[key] / 2**20:,.0f} MiB" for key in ("reserved", "reserved_percentile_rule")]
        rows.append([name, *shares, *sizes, f"{s['reserved_vs_percentile_rule']:.2f}"])
    header = ["log", "exceeded", "by the rule", "reserved a job", "by the rule", "ratio"]
    return (
        "Memory at the default risk of 1%, beside the percentile rule.",
        markdown_table(header, rows),
    )


def _speed(results):
    rows = []
    for name in LOGS:
        plain, whole, peer = (
            results.seconds(f"test_{test}[{name}]")
            for test in ("without_search", "replay", "lightgbm")
        )
        count = results.info(f"test_without_search[{name}]")["rows"]
        rate = f"{round(count / plain, -3):,.0f}"
        rows.append(
            [name, f"{count:,}", rate, duration(whole), duration(peer), times(peer / whole)]
        )
    ours, theirs = (results.seconds(f"test_one_job[{w}]") / CALLS for w in ("kernreg", "lightgbm"))
    header = ["log", "jobs", "jobs a second, no search", "with search", "LightGBM", "speed-up"]
    return (
        "Whole `replay` calls, scoring included; only the search uses more than one thread. "
        f"`JobPredictor.predict` answers for one mapping (run time and memory) in "
        f"{duration(ours)}, {times(ours / theirs)} the time of a one-row `Booster.predict` "
        f"({duration(theirs)}).",
        markdown_table(header, rows),
    )
