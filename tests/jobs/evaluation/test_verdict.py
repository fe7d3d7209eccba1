"""A replay says what to do, counts only the kills that we add, and deploys nothing that loses."""

import json
import shlex

import numpy as np
import pytest
from job_logs import GIB, HOUR, around, series

from kernreg import load, replay
from kernreg.jobs.evaluation.verdict import Share, Verdict


def test_an_interval_is_as_wide_as_the_bursts_make_it():
    generator, ones = np.random.default_rng(0), np.ones(4000)
    alone = [Share.of(generator.random(4000) < 0.2, ones) for _ in range(400)]
    bursts = [Share.of(np.repeat(generator.random(80) < 0.2, 50), ones) for _ in range(400)]
    for shares in (alone, bursts):
        assert 0.9 < np.mean([abs(value - 0.2) <= margin for value, margin in shares]) < 0.99
    assert bursts[0].margin > 4 * alone[0].margin


@pytest.mark.parametrize(
    ("changes", "action"),
    [
        ({}, "apply"),
        ({"saved": None}, "apply"),
        ({"jobs": 50}, "leave"),
        ({"saved": Share(0.3, 0.4)}, "leave"),
        ({"saved": Share(-0.3, 0.1)}, "leave"),
        ({"killed": Share(0.04, 0.05)}, "advise"),
        ({"work_killed": Share(0.06, 0.0)}, "advise"),
        ({"killed": Share(0.08, 0.0)}, "leave"),
        ({"killed": Share(0.08, 0.0), "retried": True}, "apply"),
    ],
)
def test_the_action(changes, action):
    good = Verdict(
        1000, 0.05, 0.05, Share(0.3, 0.1), Share(0.02, 0.01), Share(0.02, 0.01), 0, False
    )
    assert good._replace(**changes).action == action


def test_jobs_that_die_of_their_own_request_are_not_our_kills():
    starved = np.arange(500) % 10 == 0
    states, memory = np.where(starved, "out_of_memory", "completed"), around(GIB, 500)
    log = series([60] * 500, state=states, memory=memory * (1 + starved), requested_memory=2 * GIB)
    result = replay(log, "memory")
    verdict = result.verdicts["memory"]
    assert verdict.killed_anyway == result.scores["killed_users"] == pytest.approx(0.1)
    assert verdict.killed.value == 0 and result.scores["killed"] <= 0.01


def test_only_what_gains_is_deployed(run_cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tight = {"memory": around(GIB, 500, 0.001), "requested_memory": 1.01 * GIB}
    series(around(600, 500), requested_time=10 * HOUR, **tight).to_csv("log.csv", index=False)
    said = run_cli("replay", "log.csv").stdout.splitlines()
    assert said[0].startswith("Verdict: apply the requests for run time")
    assert "; leave memory as it is" in said[0]
    assert run_cli(*shlex.split(said[-1])[1:]).exit_code == 0
    assert load("site.model").targets_ == ("runtime",)

    series([600] * 500, requested_time=600, **tight).to_csv("log.csv", index=False)
    assert "kernreg fit" not in run_cli("replay", "log.csv").stdout
    printed = json.loads(run_cli("replay", "log.csv", "--json").stdout)
    assert printed["fit_command"] is None and printed["verdicts"]["runtime"]["action"] == "leave"


def test_the_rules_of_thumb_are_refreshed_as_seldom_as_we_are():
    days = np.arange(24 * 30) // 24
    log = series(600.0 * (1 + days % 2), every=HOUR).drop(columns=["start", "end"])
    log["submit"] += 86400 - log["submit"][0] % 86400
    at_once, nightly = (replay(log, refresh=r).scores["mae_last_two"] for r in (None, "1d"))
    assert at_once < 50 and nightly == pytest.approx(600)
