"""The method `history` on real logs: nightly beside LightGBM, job by job, and its speed."""

import time

import lightgbm
import numpy as np
import pandas as pd
import pytest

from benchmarks.harness import best_of, markdown_table, times
from benchmarks.tuning.logs import KNOWN, LOGS, WITH_MEMORY, left_out, load, with_limits
from kernreg import JobPredictor, replay

NIGHTLY = ("Graham", "KTH-SP2", "IU-Mason", "CTC-SP2", "HPC2N", "SDSC-DS")
DAY = pd.Timedelta(days=1)
CALLS = 2000


def as_matrix(jobs):
    """What is known at submission, with the labels as codes, and which columns those are."""
    known = jobs.reindex(columns=KNOWN)
    labels = [i for i, name in enumerate(KNOWN) if name in ("user", "group", "name", "queue")]
    columns = [pd.factorize(known[c])[0] if i in labels else known[c] for i, c in enumerate(KNOWN)]
    return np.column_stack(columns).astype(float), labels


def boosted(matrix, labels, target, weight=None):
    rows = lightgbm.Dataset(matrix, target, weight=weight, categorical_feature=labels)
    settings = {"objective": "l1", "num_leaves": 63, "num_threads": 1, "verbose": -1}
    return lightgbm.train(settings, rows, num_boost_round=100)


def cpu_seconds(function):
    before = time.process_time()
    function()
    return time.process_time() - before


@pytest.mark.parametrize("name", NIGHTLY)
def test_nightly(benchmark, real_data, name):
    jobs = with_limits(load(real_data, name))
    submit, limit, cpus = jobs["submit"], jobs["requested_time"], jobs["cpus"].fillna(1)
    end = jobs["end"].fillna(jobs["start"].fillna(submit) + pd.to_timedelta(jobs["runtime"], "s"))
    needed, (matrix, labels) = np.minimum(jobs["runtime"], limit), as_matrix(jobs)
    last = submit.quantile(0.99).floor("D")
    nights = pd.date_range(max(last - 60 * DAY, submit.quantile(0.2).ceil("D")), last)
    ours, peer = [], pd.Series(np.nan, jobs.index)

    def operate():
        model, since = JobPredictor(targets=["runtime"]), pd.Timestamp.min
        for night, now in enumerate(nights):
            if (news := (submit < now) & (end >= since)).any():
                model.observe(jobs[news], now=now)
            since, today = now, (submit >= now) & (submit < now + DAY)
            if today.any():
                ours.append(model.predict(jobs[today].filter(KNOWN)))
            if today.any() and night % 3 == 0:
                past = (end < now) & (end >= now - 120 * DAY)
                weight = limit[past] * np.exp((end[past] - now) / (20 * DAY))
                booster = boosted(matrix[past], labels, (needed / limit)[past], weight)
                peer[today] = booster.predict(matrix[today]).clip(0, 1) * limit[today]

    with left_out(name):
        best_of(benchmark, operate, 1, warm=False)
    answers = pd.concat(ours)
    rows, request = answers.index, answers["runtime_request"]
    killed, work = request < needed[rows], (needed * cpus)[rows]
    estimates = pd.concat([np.minimum(answers["runtime_estimate"], limit[rows]), peer], axis=1)
    error, peers = estimates.dropna().sub(needed, axis=0).abs().mean()
    benchmark.extra_info.update(
        error=error / peers,
        reserved=(request + killed * limit[rows]) @ cpus[rows] / (limit[rows] @ cpus[rows]),
        killed=killed.mean(),
        work_killed=work[killed].sum() / work.sum(),
    )


@pytest.mark.parametrize("name", LOGS)
def test_replay(benchmark, real_data, name):
    jobs = with_limits(load(real_data, name))
    with left_out(name):
        result = best_of(benchmark, lambda: replay(jobs, work_risk=1, cap=True), 1, warm=False)
    benchmark.extra_info.update(result.scores)


@pytest.mark.parametrize("name", WITH_MEMORY)
def test_memory(benchmark, real_data, name):
    jobs = load(real_data, name)
    with left_out(name):
        result = best_of(benchmark, lambda: replay(jobs, "memory"), rounds=1, warm=False)
    benchmark.extra_info.update(result.scores)


def test_speed(benchmark, real_data):
    """A million jobs are five copies of one log, each after the last."""
    log = with_limits(load(real_data, "HPC2N")).drop(columns="job_id")
    span, clocks = log["end"].max() - log["submit"].min(), ["submit", "start", "end"]
    copies = [log.assign(**{c: log[c] - k * span for c in clocks}) for k in range(4, -1, -1)]
    jobs, boosters = pd.concat(copies, ignore_index=True), []
    JobPredictor().observe(log[-1000:]).predict(log.iloc[-1])
    model = JobPredictor(n_jobs=1)

    def peers():
        matrix, labels = as_matrix(jobs)
        for target in (jobs["runtime"] / jobs["requested_time"], jobs["memory"]):
            known = target.notna()
            boosters.append(boosted(matrix[known], labels, target[known]))

    fit = best_of(benchmark, lambda: cpu_seconds(lambda: model.observe(jobs)), 1, warm=False)
    fit /= cpu_seconds(peers)
    mappings, rows = log[-CALLS:].filter(KNOWN).to_dict("records"), as_matrix(log)[0][-CALLS:, None]
    ours = min(cpu_seconds(lambda: [*map(model.predict, mappings)]) for _ in range(3))
    theirs = min(
        cpu_seconds(lambda: [boosters[0].predict(row, num_threads=1) for row in rows])
        for _ in range(3)
    )
    benchmark.extra_info.update(jobs=len(jobs), fit=fit, answer=ours / theirs, seconds=ours / CALLS)


def table(results):
    def rows(test, names, keys, formats):
        found = np.array([[results.info(f"{test}[{n}]")[key] for key in keys] for n in names])
        ratios = np.array([form == ".2f" for form in formats])
        overall = np.where(ratios, np.exp(np.log(found.clip(1e-9)).mean(axis=0)), found.max(axis=0))
        named = zip([*names, "**all**"], [*found, overall], strict=True)
        return [[name, *map(format, row, formats)] for name, row in named]

    nightly = ("error", "reserved", "killed", "work_killed"), (".2f", ".2f", ".1%", ".1%")
    live = ("mae_vs_last_two", "reserved_vs_percentile_rule", "killed"), (".2f", ".2f", ".1%")
    memory = (
        ("reserved_vs_percentile_rule", "killed", "killed_percentile_rule"),
        (".2f", ".2%", ".2%"),
    )
    speed = results.info("test_speed")
    parts = [
        "`JobPredictor()` learns each midnight of a log's last 60 days. LightGBM learns the median "
        "share of the limit from 120 days, on every third midnight, and those days' mean absolute "
        "errors are compared. **All** has geometric means, and the largest shares.",
        markdown_table(
            ["log", "error / LightGBM's", "core-hours / the users'", "killed", "their core-hours"],
            rows("test_nightly", NIGHTLY, *nightly),
        ),
        "`kernreg replay LOG --cap --work-risk 1` learns from each job as it ends. The rules are "
        "the mean of the user's last two jobs, and 1.5 × their 95th percentile.",
        markdown_table(
            ["log", "error / last two's", "reserved / percentile rule's", "killed"],
            rows("test_replay", LOGS, *live),
        ),
        markdown_table(
            ["memory, at 1%", "reserved / percentile rule's", "killed", "by the rule"],
            rows("test_memory", WITH_MEMORY, *memory)[:-1],
        ),
        f"In CPU time on one thread, a first fit of run time and memory to {speed['jobs']:,} jobs "
        f"takes {times(speed['fit'])} LightGBM's, and one answer for both {times(speed['answer'])} "
        "a one-row `Booster.predict`.",
    ]
    return "\n\n".join(parts)
