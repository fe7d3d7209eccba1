"""Replays of eleven real logs beside LightGBM, and the time to answer for one job."""

import numpy as np
import pytest

from benchmarks.harness import best_of, duration, markdown_table, times
from benchmarks.jobs.lightgbm_replay import fit, lag_features, lightgbm_replay
from benchmarks.tuning.logs import LOGS, WITH_MEMORY, left_out, load, with_limits
from kernreg import JobPredictor, replay
from kernreg.jobs.arrays import JobArrays
from kernreg.jobs.evaluation.scores import Scorer
from kernreg.jobs.store.job_store import JobStore

RISK = 0.05
CALLS = 2000


@pytest.fixture(scope="module", autouse=True)
def compiled(real_data):
    replay(load(real_data, "KTH-SP2")[:1000])


@pytest.mark.parametrize("search", [True, False])
@pytest.mark.parametrize("name", LOGS)
def test_replay(benchmark, real_data, name, search):
    jobs = with_limits(load(real_data, name))
    with left_out(name):
        options = {"risk": RISK, "work_risk": 1, "search": search}
        result = best_of(benchmark, lambda: replay(jobs, **options), rounds=1, warm=False)
    benchmark.extra_info.update(result.scores, rows=len(jobs))


@pytest.mark.parametrize("name", LOGS)
def test_lightgbm(benchmark, real_data, name):
    jobs = with_limits(load(real_data, name))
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
    with left_out(name):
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
    def figures(test):
        scores = [results.info(test.format(name)) for name in LOGS]
        keys = ("mae_vs_last_two", "accuracy", "killed", "reserved_vs_percentile_rule")
        found = np.array([[s[key] for key in keys] for s in scores])
        found[:, 1] -= [s["accuracy_last_two"] for s in scores]
        overall = found.mean(axis=0)
        overall[[0, 3]] = np.exp(np.log(found[:, [0, 3]]).mean(axis=0))
        return [
            [f"{a:.3f}", f"{b:+.3f}", f"{c:.1%}", f"{d:.3f}"] for a, b, c, d in (*found, overall)
        ]

    ours, peer = figures("test_replay[{}-True]"), figures("test_lightgbm[{}]")
    rows = [
        [name, *(f"{a} ({b})" for a, b in zip(*pair, strict=True))]
        for name, *pair in zip([*LOGS, "**all**"], ours, peer, strict=True)
    ]
    rows.append(["all, with `--no-search`", *figures("test_replay[{}-False]")[-1]])
    header = ["log", "error / last two's", "accuracy − last two's", "killed"]
    return (
        "`kernreg replay LOG --work-risk 1` on the jobs that have a limit, after the first 20%: "
        "the model learns from each job as it ends, and 5% of the jobs may be killed, whatever "
        "their size. The rules are the mean of the user's last two jobs and 1.5 × the user's 95th "
        "percentile; reserved time includes the reruns of killed jobs. Each log is scored with "
        "constants that were tuned without it, and the last rows have geometric means for ratios. "
        "In brackets is LightGBM with lag features, an L1 and a quantile model, refitted eight "
        "times; its requests are not calibrated.",
        markdown_table([*header, "reserved / percentile rule's"], rows),
    )


def _memory(results):
    rows = []
    for name in WITH_MEMORY:
        s = results.info(f"test_memory[{name}]")
        shares = [f"{s[key]:.2%}" for key in ("killed", "killed_percentile_rule")]
        users = f"{s['reserved_vs_users']:.2f}" if "reserved_vs_users" in s else "none stated"
        ratio = f"{s['reserved_vs_percentile_rule']:.2f}"
        rows.append([name, *shares, f"{s['reserved'] / 2**20:,.0f} MiB", ratio, users])
    header = ["log", "exceeded", "by the rule", "reserved a job", "/ the rule's", "/ the users'"]
    return (
        "Memory at the default risk of 1%, beside the percentile rule, likewise left out.",
        markdown_table(header, rows),
    )


def _speed(results):
    count = sum(results.info(f"test_replay[{name}-False]")["rows"] for name in LOGS)
    plain, whole, peer = (
        sum(results.seconds(test.format(name)) for name in LOGS)
        for test in ("test_replay[{}-False]", "test_replay[{}-True]", "test_lightgbm[{}]")
    )
    ours, theirs = (results.seconds(f"test_one_job[{w}]") / CALLS for w in ("kernreg", "lightgbm"))
    row = [f"{count:,}", f"{round(count / plain, -3):,.0f}", duration(whole), duration(peer)]
    header = ["jobs", "jobs a second, no search", "with search", "LightGBM", "speed-up"]
    return (
        "Whole `replay` calls on all the logs, scoring included; only the search uses more than "
        "one thread. `JobPredictor.predict` answers for one mapping (run time and memory) in "
        f"{duration(ours)}, {times(ours / theirs)} the time of a one-row `Booster.predict` "
        f"({duration(theirs)}).",
        markdown_table(header, [[*row, times(peer / whole)]]),
    )
