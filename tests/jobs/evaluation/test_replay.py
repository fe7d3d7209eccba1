"""A replay is causal, is what a live predictor would do, and is scored correctly."""

import json

import numpy as np
import pandas as pd
import pytest
from job_logs import HOUR, around, busy_log, series

import kernreg
from kernreg import DataWarning, InputError, replay, synthetic_jobs

ANSWERS = ["estimate", "request", "support"]


def test_jobs_submitted_together_do_not_learn_which_will_end_first():
    log = busy_log(400)
    burst = log.index[log["submit"] == log["submit"].value_counts().index[0]]
    log.loc[burst, ["user", "name", "state"]] = ["user1", "program1", "completed"]
    answers = []
    for runtimes in (100.0 + burst - burst[0], 100.0 - burst + burst[-1]):
        log.loc[burst, "runtime"], log.loc[burst, "end"] = (
            runtimes,
            log["submit"][burst] + 9e3 + runtimes,
        )
        answers.append(replay(log).predictions.loc[burst, ANSWERS])
    assert len(burst) > 5 and answers[0].equals(answers[1])


def test_the_order_of_rows_does_not_matter_when_times_tell_it():
    log = busy_log(450).drop_duplicates("submit")
    shuffled = replay(log.sample(frac=1, random_state=0)).predictions.set_index("job_id")
    ordered = replay(log).predictions.set_index("job_id")
    assert shuffled.loc[ordered.index].equals(ordered)


def test_scores_match_plain_loops():
    log = busy_log(2000)
    result = replay(log, cap=True)
    run, limit = log["runtime"].to_numpy(), log["requested_time"].to_numpy()
    by_end = log.sort_values("end", kind="stable")
    users, ends, runs = (by_end[name].to_numpy() for name in ("user", "end", "runtime"))
    last_two, percentile = limit.copy(), limit.copy()
    for i, (user, submit) in enumerate(zip(log["user"], log["submit"], strict=True)):
        past = runs[(users == user) & (ends <= submit)][-192:]
        if len(past) >= 2:
            last_two[i] = min(past[-2:].mean(), limit[i])
            percentile[i] = min(1.5 * sorted(past)[int(0.95 * len(past))], limit[i])
    estimate, request = (result.predictions[name].to_numpy() for name in ("estimate", "request"))

    def reserved(asked):
        return (asked + (asked < run) * limit)[400:]

    def accuracy(guess):
        return (np.minimum(guess, run) / np.maximum(guess, run))[400:].mean()

    expected = {
        "jobs": 1600,
        "mae_vs_last_two": abs(estimate - run)[400:].mean() / abs(last_two - run)[400:].mean(),
        "accuracy": accuracy(estimate),
        "accuracy_last_two": accuracy(last_two),
        "killed": (request < run)[400:].mean(),
        "killed_percentile_rule": (percentile < run)[400:].mean(),
        "reserved_vs_percentile_rule": reserved(request).sum() / reserved(percentile).sum(),
        "reserved_vs_users": reserved(request).sum() / limit[400:].sum(),
        "core_hours_saved": (limit[400:] - reserved(request)) @ log["cpus"][400:] / 3600,
    }
    assert {name: result.scores[name] for name in expected} == pytest.approx(expected)
    assert expected["mae_vs_last_two"] < 0.7
    assert (request <= limit).all() and (estimate <= request).all()
    rmse = result.methods["history"].accumulated_error[-1]
    assert rmse == pytest.approx(np.sqrt(np.mean((estimate - run) ** 2)))


@pytest.mark.parametrize("method", ["history", "mle"])
@pytest.mark.parametrize("risk", [0.01, 0.05, 0.2])
def test_requests_hold_their_risk_through_drift(method, risk):
    steps = np.repeat([1, 3, 0.5, 2, 6, 1], 1500)
    noise = np.random.default_rng(0).standard_t(4, len(steps)).clip(-8, 8)
    log = series(300 * steps * np.exp(0.3 * noise), every=20 * HOUR)
    scores = replay(log, method=method, risk=risk, work_risk=1).scores
    assert 0.6 * risk < scores["killed"] <= risk


def test_a_lower_risk_reserves_more():
    curve = replay(busy_log(3000), "memory").risk_curve([0.01, 0.05, 0.2])
    assert curve["killed"].is_monotonic_increasing
    assert (curve["killed"] < 1.2 * curve["risk"]).all()


def test_a_steady_program_is_estimated_well_where_limits_mean_nothing():
    limits = np.random.default_rng(0).uniform(2 * HOUR, 20 * HOUR, 1500)
    log = series(around(1000, 1500), requested_time=limits)
    errors = (replay(log).predictions["estimate"] - log["runtime"])[600:].abs()
    assert errors.mean() < 1.3 * (log["runtime"] - 1000).abs().mean()


def test_a_table_without_times_is_replayed_in_file_order():
    result = replay(pd.DataFrame({"name": "step", "runtime": [100.0] * 10 + [900.0] * 30}))
    estimates = result.predictions["estimate"]
    assert not result.timed and np.isnan(estimates[0])
    assert estimates[[10, 39]].tolist() == pytest.approx([100, 900], rel=0.01)
    assert result.predictions["job_id"][0] == "1"


def test_what_cannot_be_replayed_is_explained():
    with pytest.raises(InputError, match="no finished job has a memory"):
        replay(series([60]), "memory")
    with pytest.raises(InputError, match="--column"):
        replay(pd.DataFrame({"user": ["ada"]}))
    with pytest.warns(DataWarning, match="apply to mle"):
        replay(series([60, 60]), every=10)


def test_the_command_prints_scores_and_writes_predictions(run_cli, tmp_path):
    busy_log(300).to_csv(tmp_path / "log.csv", index=False)
    outcome = run_cli("replay", tmp_path / "log.csv", "--predictions", tmp_path / "out.csv")
    for words in ("users' own requests", "last two", "95th percentile", "in core-hours"):
        assert words in outcome.stdout
    written, expected = pd.read_csv(tmp_path / "out.csv"), replay(busy_log(300))
    assert [*written.columns] == ["job_id", "estimate", "request"]
    np.testing.assert_allclose(written["request"], expected.predictions["request"])
    printed = json.loads(run_cli("replay", tmp_path / "log.csv", "--json").stdout)
    assert printed["scores"] == pytest.approx(expected.scores)
    assert run_cli("replay", tmp_path / "log.csv", "--risk", "5").exit_code == 2


def test_the_command_compares_methods_on_a_production(run_cli, tmp_path):
    jobs = synthetic_jobs(8000).drop(columns=["submit", "start", "end"])
    jobs.to_parquet(tmp_path / "jobs.parquet")
    command = ["replay", tmp_path / "jobs.parquet", "--method", "mle", "--method", "linear"]
    text = run_cli(*command, "--every", 100).stdout
    for words in ("Synthetic", "in file order", "that of mle", "job_type=", "Drift in"):
        assert words in text
    hidden, shown = (
        json.loads(run_cli(*command, "--json", *flag).stdout)["methods"]
        for flag in ([], ["--node-columns"])
    )
    assert hidden["linear"]["scores"]["rmse"] < hidden["mle"]["scores"]["rmse"]
    assert "hs06" in shown["linear"]["weights"].keys() - hidden["linear"]["weights"].keys()


def test_a_real_log_beats_the_rules_of_thumb(real_data):
    jobs = kernreg.read_jobs(real_data / "logs" / "KTH-SP2-1996-2.1-cln.swf.gz")
    scores = replay(jobs).scores
    assert scores["mae_vs_last_two"] < 0.7
    assert scores["killed"] <= 0.05
    assert scores["reserved_vs_percentile_rule"] < 1


@pytest.mark.parametrize(
    "trace",
    [
        "sizey-eager.csv",
        "sizey-methylseq.csv",
        "ponder-rangeland.csv",
        "ponder-rnaseq.csv",
        "qbic-sarek-trace.txt",
    ],
)
def test_time_requests_hold_on_real_workflows(real_data, trace):
    scores = replay(kernreg.read_jobs(real_data / "workflows" / f"{trace}.gz"), "runtime").scores
    assert scores["killed"] <= 0.05 and scores["work_killed"] <= 0.05


def test_memory_requests_hold_on_a_real_workflow(real_data):
    jobs = kernreg.read_jobs(real_data / "formats" / "nextflow-eager-trace.csv")
    assert replay(jobs, "memory").scores["killed"] <= 0.015
