"""A replay with a refresh and feedback is JobPredictor, driven from outside."""

import shlex

import numpy as np
import pandas as pd
import pytest
from job_logs import HOUR, busy_log, series

from kernreg import InputError, JobPredictor, Policy, load, replay

RISK = 0.3  # so that even a short log has kills to feed back
OWN = {"runtime": ("requested_time", "asked_time"), "memory": ("requested_memory", "asked_memory")}


def driven_from_outside(log, target, method, period, feedback):
    model, jobs = JobPredictor(method, [target], RISK, RISK), log.copy()
    limit, asked = OWN[target]
    requests = pd.Series(np.nan, log.index)
    for now, today in log.groupby(log["submit"] // period * period if period else "submit"):
        model.observe(jobs[jobs["submit"] < now], now=now)
        requests[today.index] = request = model.predict(today)[f"{target}_request"]
        if feedback:
            jobs.loc[today.index, asked], jobs.loc[today.index, limit] = today[limit], request
            killed = today.index[request < today[target]]
            jobs.loc[killed, target] = request[killed]
            jobs.loc[killed, "state"] = "timeout" if target == "runtime" else "out_of_memory"
            jobs.loc[killed, "end"] = jobs["start"][killed] + jobs["runtime"][killed]
    return requests


@pytest.mark.parametrize(
    "method, target, period, feedback",
    [
        *((method, "runtime", 4 * HOUR, True) for method in ("history", "mle", "linear", "kernel")),
        ("history", "runtime", 4 * HOUR, False),
        ("history", "memory", 4 * HOUR, True),
        ("history", "runtime", None, True),
    ],
)
def test_it_gives_what_observe_and_predict_give(method, target, period, feedback):
    log = busy_log(400 if period else 120)
    result = replay(log, target, method, RISK, refresh=period, feedback=feedback)
    expected = driven_from_outside(log, target, method, period, feedback)
    assert result.predictions["request"].tolist() == expected.tolist()
    assert expected.tolist() != replay(log, target, method, RISK).predictions["request"].tolist()


def test_kills_are_scored_by_work_length_and_user():
    log = busy_log(2000)
    log[["runtime", "requested_time"]] *= 8
    log["end"] = log["start"] + log["runtime"]
    result = replay(log, risk=0.2, work_risk=1)
    scored = log.assign(request=result.predictions["request"])[400:]
    killed, work = scored["request"] < scored["runtime"], scored["runtime"] * scored["cpus"]
    reserved = (scored["request"] + killed * scored["requested_time"]) @ scored["cpus"]
    expected = {
        "work_killed": work[killed].sum() / work.sum(),
        "killed_short": killed[scored["runtime"] < HOUR].mean(),
        "killed_long": killed[scored["runtime"] >= 12 * HOUR].mean(),
        "worst_user_killed": killed.groupby(scored["user"]).mean().max(),
        "core_hours_vs_users": reserved / (scored["requested_time"] @ scored["cpus"]),
    }
    assert {name: result.scores[name] for name in expected} == pytest.approx(expected)


def test_what_cannot_be_operated_is_explained():
    with pytest.raises(InputError, match="such as 1d"):
        replay(series([60]), refresh="daily")
    with pytest.raises(InputError, match="need the jobs' submit"):
        replay(pd.DataFrame({"runtime": [1, 2]}), refresh="1d")


def test_the_command_that_a_replay_prints_deploys_what_it_scored(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = busy_log(300).rename(columns={"runtime": "took"})
    log[:200].to_csv("old jobs.csv", index=False)
    log[150:].to_csv("new.csv", index=False)
    (tmp_path / "policy.toml").write_text('min_time = "10m"')
    options = ["--column=runtime=took", "--policy=policy.toml", "--risk=0.1", "--work-risk=0.2"]
    said = run_cli(
        "replay", "old jobs.csv", "new.csv", *options, "--refresh=6h", "--feedback"
    ).stdout
    assert (
        "Policy: lower only; at least 10m 00s; the model learns every 6h 00m; requests be" in said
    )
    assert run_cli(*shlex.split(said.splitlines()[-1])[1:]).exit_code == 0
    model = load("site.model")
    assert (model.policy, model.risk, model.work_risk) == (Policy(min_time=600), 0.1, 0.2)
    assert model.summary()["jobs"] == 300
    assert "--cap" not in run_cli("replay", "new.csv", options[0]).stdout.splitlines()[-1]
