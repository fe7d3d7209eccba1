"""Requests follow input size within each process, and keep their risk."""

import numpy as np
import pandas as pd
import pytest
from workflow_logs import MB, T0, need, overlapping, tasks

import kernreg
from kernreg import JobPredictor, Policy, replay

SIZES = np.random.default_rng(0).permutation(np.linspace(MB, 20 * MB, 30))


def memory(predictor, now=None, **job):
    return predictor.predict({"name": "align"} | job, now)["memory_request"]


def test_auto_takes_named_tasks_with_sizes_and_leaves_productions():
    log = tasks(SIZES)
    unsized = log.rename(columns={"file_size": "genome"})
    cases = [
        (log, {}, "workflow"),
        (log.assign(user="ada"), {}, "workflow"),
        (unsized, {"features": ["genome"]}, "workflow"),
        (unsized, {}, "history"),
        (log.assign(production="12"), {}, "linear"),
        (log.drop(columns="name"), {}, "linear"),
    ]
    for table, options, method in cases:
        assert JobPredictor(**options).observe(table).method_ == method


@pytest.mark.parametrize(("n", "slack"), [(5, 1.5), (19, 1.15), (30, 1.1)])
def test_a_line_is_followed_from_a_handful_of_results_on(n, slack):
    other = tasks(SIZES, "index", memory=900 * MB)
    predictor = JobPredictor().observe(pd.concat([tasks(np.linspace(MB, 20 * MB, n)), other]))
    for size in (5 * MB, 12 * MB, 19 * MB):
        answer = predictor.predict({"name": "align", "file_size": size})
        assert answer["memory_estimate"] == pytest.approx(need(size), rel=0.03)
        assert 1 <= answer["memory_request"] / need(size) < slack
        assert 1 <= answer["runtime_request"] / (30 + 10 * size / MB) < slack
        assert 900 * MB <= memory(predictor, name="index", file_size=size) < 950 * MB


def test_a_power_law_is_followed():
    predictor = JobPredictor().observe(tasks(SIZES, memory=SIZES**1.5 / 100))
    for size in (3 * MB, 60 * MB):
        assert 1 <= memory(predictor, file_size=size) / (size**1.5 / 100) < 1.3
    assert predictor.weights("memory") == {"file_size": pytest.approx(1.5, abs=0.03)}


def test_beyond_the_sizes_seen_the_margin_grows_too():
    predictor = JobPredictor().observe(tasks(SIZES))
    margins = [memory(predictor, file_size=x * 20 * MB) / need(x * 20 * MB) for x in (1, 3, 10)]
    assert 1 < margins[0] < margins[1] - 0.05 < margins[2] - 0.1 < 1.2
    alike = JobPredictor().observe(tasks([5 * MB] * 10))
    assert memory(alike, file_size=15 * MB) > 1.2 * memory(alike, file_size=5 * MB)


def test_given_features_count_whether_numbers_or_labels():
    rng = np.random.default_rng(1)
    log = tasks(np.full(90, MB), genome=rng.uniform(1, 9, 90), mode=rng.choice(["a", "b"], 90))
    log["memory"] = 100 * MB * log["genome"] * np.where(log["mode"] == "a", 1, 5)
    predictor = JobPredictor(features=["genome", "mode"]).observe(log)
    for genome, mode, needed in [(2, "a", 200), (8, "a", 800), (2, "b", 1000), (8, "b", 4000)]:
        assert 1 <= memory(predictor, genome=genome, mode=mode) / (needed * MB) < 1.3
    assert memory(predictor, genome=8, mode="new") > 4000 * MB
    assert memory(predictor) > 4000 * MB


def test_what_is_known_only_afterwards_is_no_feature():
    log = tasks(SIZES, noise=0.5)
    plain, told = (JobPredictor().observe(t) for t in (log, log.assign(rchar=log["memory"])))
    assert memory(told, file_size=MB, rchar=1e12) == memory(plain, file_size=MB)


def test_a_process_with_little_history_keeps_its_preset():
    log = pd.concat([tasks(SIZES), tasks([MB], "report")])
    predictor = JobPredictor().observe(log)
    for name in ("report", "new"):
        job = {"name": name, "requested_memory": 8000 * MB, "requested_time": 600}
        answer = predictor.predict(job)
        assert (answer["memory_request"], answer["basis"]) == (8000 * MB, "none")
        assert "fewer than 3" in predictor.explain(job)["targets"]["memory"]["rules"][0]
    assert predictor.predict({"name": "new"})["basis"] == "similar"


def test_thousands_of_tasks_of_one_run_do_not_outweigh_the_other_runs():
    runs = tasks(np.arange(20) + 9.0 * MB, memory=np.linspace(500 * MB, 1000 * MB, 20)[::-1])
    flood = tasks(np.full(3000, 9.0 * MB - 1), first=20, memory=100 * MB, submit=T0 + 1e5)
    predictor = JobPredictor(memory_risk=0.1).observe(pd.concat([runs, flood]))
    assert memory(predictor, now=T0 + 1e6, file_size=9 * MB + 5) > 900 * MB


def test_the_early_tasks_of_a_long_scatter_are_remembered():
    rng = np.random.default_rng(2)
    log = tasks(rng.uniform(9 * MB, 10 * MB, 1000), submit=T0 + np.arange(1000.0))
    log["memory"] = np.where(log.index < 300, 900 * MB, 300 * MB)
    assert memory(JobPredictor().observe(log), now=T0 + 1e6, file_size=9.5 * MB) >= 900 * MB


def test_tasks_that_outlast_the_finished_ones_widen_the_margin():
    quick = tasks([MB] * 5, submit=T0, runtime=60.0)
    slow = tasks([MB] * 20, first=5, submit=T0, runtime=9000.0)
    roomy = Policy(lower_only=False, queues={"*": {"max_memory": "1T"}})
    predictor = JobPredictor(policy=roomy).observe(pd.concat([quick, slow]), now=T0 + 61)
    alone = JobPredictor(policy=roomy).observe(quick)
    assert memory(predictor, T0 + 600, file_size=MB) > 3 * memory(alone, T0 + 600, file_size=MB)
    abandoned = T0 + 1e7
    assert memory(predictor, abandoned, file_size=MB) == memory(alone, abandoned, file_size=MB)


def test_a_kill_raises_the_next_request_and_a_failure_lowers_none():
    predictor = JobPredictor().observe(tasks([MB] * 30))
    before = memory(predictor, file_size=MB)
    predictor.observe(tasks([MB] * 15, first=30, state="failed", memory=MB))
    assert memory(predictor, file_size=MB) == before
    predictor.observe(tasks([MB], first=60, state="out_of_memory", requested_memory=40 * MB))
    assert memory(predictor, file_size=MB) >= 60 * MB


@pytest.mark.parametrize("target", ["memory", "runtime"])
@pytest.mark.parametrize("risk", [0.01, 0.05])
def test_the_risk_is_kept_and_used(target, risk):
    log = tasks(np.random.default_rng(3).lognormal(16, 0.7, 4000), noise=0.3)
    assert risk / 4 < replay(log, target, risk=risk).scores["killed"] <= risk


def test_the_request_has_the_least_expected_allocation():
    """One task in 25 needs 3 times as much: within a risk of 20%, its reruns are the cheaper."""
    log = tasks([MB] * 500, memory=np.where(np.arange(500) % 25, 100 * MB, 300 * MB))
    predictor = JobPredictor().observe(log)
    assert memory(predictor, file_size=MB) >= 300 * MB
    bold = predictor.predict({"name": "align", "file_size": MB}, memory_risk=0.2)
    assert 100 * MB <= bold["memory_request"] < 120 * MB


def test_one_job_at_a_time_gives_what_the_table_gives_and_is_stored(tmp_path):
    log = tasks(np.tile(SIZES, 5), noise=0.2, user=np.tile(["ada", "bob", None], 50))
    log.loc[7::11, "name"] = "sort"
    whole, alone = JobPredictor().observe(log), JobPredictor().observe(log[:3])
    for job in log[3:].to_dict("records"):
        alone.observe(job, now=job["start"] + 1).observe(job)
    alone.observe(log.iloc[0].to_dict() | {"job_id": "late", "state": "running", "end": None})
    alone.save(tmp_path / "model")
    queries, now = log[["name", "user", "file_size"]], log["end"].max() + 1e7
    expected = whole.predict(queries, now)
    assert alone.predict(queries, now).equals(expected)
    assert kernreg.load(tmp_path / "model").predict(queries).equals(alone.predict(queries))
    assert memory(alone, now, **queries.iloc[7]) == expected["memory_request"][7]


@pytest.mark.parametrize("size", [0.0, -5.0, 1e-9, 1e18, np.nan])
def test_odd_sizes_give_finite_requests(size):
    for seen in ([0.0] * 5, [0, 1, 1e15, 3, 3], [-3, -2, 0, 4, 9], [np.nan, 1, np.nan, 1, 2]):
        log = tasks(SIZES[:5], noise=0.5, depth=seen)
        assert 0 < memory(JobPredictor(features=["depth"]).observe(log), depth=size) < np.inf


def test_a_later_attempt_raises_what_ran_out_to_at_least_the_preset():
    predictor = JobPredictor().observe(tasks(SIZES))
    job = {"name": "align", "file_size": 5 * MB, "requested_memory": 1000 * MB}
    cases = [(1, None), (2, None), (3, None), (2, "timeout"), (3, "timeout"), (2, "out_of_memory")]
    jobs = [job | {"attempt": attempt, "retry_reason": reason} for attempt, reason in cases]
    table = predictor.predict(jobs)
    time, first = table.loc[0, ["runtime_request", "memory_request"]]
    assert table["memory_request"].tolist() == [first, 1e9, 2e9, first, 1e9, 1e9]
    assert (table["runtime_request"] / time).tolist() == [1, 2, 4, 2, 4, 1]
    assert [memory(predictor, **each) for each in jobs] == table["memory_request"].tolist()

    limits = {"*": {"max_memory": 4000 * MB}}
    predictor.policy = Policy(False, min_memory=500 * MB, retry_factor=3, queues=limits)
    ladder = [memory(predictor, **job, attempt=attempt) / MB for attempt in (1, 2, 3)]
    assert ladder == [500, 1500, 4000]


def test_a_batch_job_is_raised_only_for_a_stated_reason():
    predictor = JobPredictor("history").observe(tasks([MB] * 30))
    first = memory(predictor)
    assert memory(predictor, attempt=2) == memory(predictor, attempt=2, retry_reason="x") == first
    assert memory(predictor, attempt=2, retry_reason="out_of_memory") == 2 * first


def test_memory_time_is_scored_as_defined():
    log = overlapping().assign(requested_memory=900 * MB)
    result = replay(log, "memory", risk=0.2)
    done = log.assign(ours=result.predictions["request"]).query("state == 'completed'")
    earlier = (
        done[(done["name"] == t.name) & (done["end"] <= t.submit)] for t in done.itertuples()
    )
    rule = np.nan_to_num([1.2 * each["memory"].max() for each in earlier], nan=900 * MB)
    cases = {"": done["ours"], "_rule": rule, "_presets": done["requested_memory"]}
    for suffix, requests in (cases | {"_to_preset": done["ours"]}).items():
        allocated = 0
        for request, peak, seconds in zip(requests, done["memory"], done["runtime"], strict=True):
            allocated += request * seconds
            while request < peak:
                request = max(2 * request, 900 * MB * (suffix == "_to_preset"))
                allocated += request * seconds
        quality = done["memory"] @ done["runtime"] / allocated
        assert result.scores[f"quality{suffix}"] == pytest.approx(quality)
    assert result.scores["failed"] == (done["ours"] < done["memory"]).mean() > 0


@pytest.mark.parametrize(
    ("key", "change"),
    [
        ("counts", lambda counts: counts + 1),
        ("names", lambda names: names[:1] * len(names)),
        ("runs", lambda runs: runs | {"features": runs["features"][:, :-1]}),
        ("runs", lambda runs: runs | {"tasks": 0 * runs["tasks"]}),
        ("runs", lambda runs: runs | {"groups": runs["groups"] + 11}),
        ("runs", lambda runs: runs | {"mean_log": runs["mean_log"] * np.nan}),
    ],
)
def test_a_damaged_state_is_refused(key, change):
    state = JobPredictor().observe(tasks(SIZES)).to_state()
    stored = state["models"]["memory"]["processes"]
    stored[key] = change(stored[key])
    with pytest.raises(ValueError, match="process"):
        JobPredictor.from_state(state)
