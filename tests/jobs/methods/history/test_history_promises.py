"""`history` holds its risks for core-hours and for each user, in daily operation too."""

import numpy as np
import pandas as pd
import pytest
from job_logs import HOUR, T0, around, busy_log, series

import kernreg
from kernreg import JobPredictor, replay
from kernreg.jobs.names import is_generic, script_of
from kernreg.jobs.store import job_store

JOB = {"user": "ada", "name": "fit", "cpus": 1, "requested_time": 24 * HOUR}
DAILY = {"refresh": "1d", "feedback": True}


def site(n, spreads, cpus, seed=0):
    """Users who take turns, each with a spread of run times and a width of their own."""
    generator, user = np.random.default_rng(seed), np.arange(n) % len(spreads)
    runtimes = 1000 * np.exp(np.array(spreads)[user] * generator.standard_normal(n))
    columns = {"user": [f"user{u}" for u in user], "cpus": np.array(cpus)[user]}
    return series(runtimes.clip(1, 47 * HOUR), every=600, requested_time=48 * HOUR, **columns)


def test_the_risk_holds_for_core_hours_unless_only_jobs_are_to_count():
    log = site(6000, [1.0] * 6, [1, 1, 2, 4, 16, 64])
    by_work, by_jobs = (replay(log, work_risk=risk, **DAILY).scores for risk in (None, 1))
    assert 0.01 < by_work["work_killed"] <= 0.06 and by_work["killed"] <= 0.05
    assert by_jobs["work_killed"] > 0.1 and by_jobs["killed"] <= 0.05
    assert by_jobs["reserved"] < by_work["reserved"] and by_work["core_hours_vs_users"] < 0.42


def test_the_risk_holds_on_exports_that_lack_the_jobs_still_running():
    log, days = site(5760, [1.0] * 4, [1, 2, 4, 8]), []
    predictor = JobPredictor(cap=True)
    for day in range(10, 40):
        now = T0 + day * 24 * HOUR
        predictor.observe(log[log["end"].between(now - (240 if day == 10 else 24) * HOUR, now)])
        today = log[log["submit"].between(now, now + 24 * HOUR, inclusive="left")]
        days.append(today.assign(request=predictor.predict(today)["runtime_request"]))
    jobs = pd.concat(days)
    work, killed = jobs["runtime"] * jobs["cpus"], jobs["runtime"] > jobs["request"]
    assert 0 < work[killed].sum() <= 0.06 * work.sum() and killed.mean() <= 0.05


def test_a_user_who_is_hard_to_predict_does_not_bear_the_kills_of_the_site():
    log = site(6000, [0.02] * 9 + [1.0], [1] * 10).drop(columns="requested_time")
    scores = replay(log, work_risk=1).scores
    assert scores["killed"] > 0.02 and scores["worst_user_killed"] < 0.13


def test_a_burst_is_less_evidence_than_as_many_separate_runs():
    runtimes = around(1000, 200)
    separate, burst = (
        JobPredictor(cap=True).observe(series(runtimes, every=every, requested_time=24 * HOUR))
        for every in (4 * HOUR, 1)
    )
    assert separate.predict(JOB)["runtime_request"] < 1400
    assert burst.predict(JOB)["runtime_request"] > 2000


def test_a_burst_of_kills_costs_its_user_much_and_others_little():
    steady = [series(around(1000, 200, 0.2), user=user, name=user) for user in ("ada", "bob")]
    log = pd.concat([steady[0], steady[1].assign(job_id=1000 + np.arange(200))])
    predictor = JobPredictor(cap=True, work_risk=1)
    predictor.observe(log.assign(requested_time=24 * HOUR))
    jobs = [JOB | {"user": user, "name": user} for user in ("ada", "bob")]
    before = predictor.predict(jobs)["runtime_request"]
    burst = series([3 * HOUR] * 300, 2000, every=0, user="bob", name="other")
    burst = burst.drop(columns=["start", "end"]).assign(submit=T0 + 900 * HOUR, state="timeout")
    predictor.observe(burst.assign(requested_time=3 * HOUR, asked_time=24 * HOUR))
    ada, bob = predictor.predict(jobs)["runtime_request"] / before
    assert 1 <= ada < 2 and bob > 10
    assert "more kills than their share" in str(predictor.explain(jobs[1]))
    assert "more kills than their share" not in str(predictor.explain(jobs[0]))


@pytest.mark.parametrize("risk", [0.01, 0.2])
def test_another_risk_needs_no_refit(risk):
    log = site(8000, [0.6] * 4, [1] * 4).drop(columns="requested_time")
    predictor = JobPredictor(work_risk=1).observe(log[:4000])
    later = log[4000:].drop(columns="submit")
    usual, other = (predictor.predict(later, risk=r)["runtime_request"] for r in (None, risk))
    assert predictor.predict(later, risk=0.05)["runtime_request"].equals(usual)
    assert ((other > usual) == (risk < 0.05)).all()
    assert 0.3 * risk < (later["runtime"] > other).mean() < 1.3 * risk


@pytest.mark.parametrize("values", [(1e6, 8e6), ("quick", "full")])
def test_a_feature_tells_apart_the_jobs_of_one_script_and_users_stay_apart(values):
    long = np.random.default_rng(0).random(200) < 0.5
    runtimes = np.where(long, 8, 1) * around(600, 200)
    ada = series(runtimes, x=np.where(long, *values[::-1]), requested_time=24 * HOUR)
    bob = series(around(36_000, 200), 200, user="bob", x=values[0], requested_time=24 * HOUR)
    model = JobPredictor(features=["x"]).observe(pd.concat([ada, bob]))
    jobs = [JOB | {"x": values[0]}, JOB | {"x": values[1]}, JOB | {"user": "bob", "x": values[0]}]
    assert model.summary()["method"] == "history"
    estimates = model.predict(jobs)["runtime_estimate"].tolist()
    assert estimates == pytest.approx([600, 4800, 36_000], rel=0.1)
    assert [model.predict(job)["runtime_estimate"] for job in jobs] == estimates


def test_an_array_job_does_not_hide_the_weeks_before_it():
    weeks = series(around(10 * HOUR, 60), every=12 * HOUR)
    array = series(around(300, 3000), 60, every=0).assign(submit=T0 + 31 * 24 * HOUR)
    log = pd.concat([weeks, array.drop(columns=["start", "end"])]).assign(requested_time=24 * HOUR)
    model = JobPredictor(risk=0.01).observe(log)
    assert model.predict(JOB, now=T0 + 38 * 24 * HOUR)["runtime_request"] > 10 * HOUR


def test_the_memory_request_tells_apart_two_kinds_of_job():
    large = np.random.default_rng(0).random(200) < 0.5
    runtimes, memory = np.where(large, 8, 1) * around(600, 200), np.where(large, 64e9, 4e9)
    log = series(runtimes, requested_time=24 * HOUR, requested_memory=memory)
    found = replay(log).predictions["estimate"]
    assert (abs(np.log(found / runtimes))[50:] < 0.2).mean() > 0.8


@pytest.mark.parametrize(
    "names",
    [
        ["Sample_17_breseq.sh", "Sample_3_breseq.sh", "Sample_L2F5-100_breseq.sh"],
        ["align_SRR1177971", "align_SRR23", "align_SRR1178046"],
        ["fold-0c9d7133-5159-4d24-9a72-e933a8f28564", "fold-deadbeef12", "fold-7"],
    ],
)
def test_names_that_differ_by_a_sample_are_one_script(names):
    assert len({script_of(name) for name in names} - {None}) == 1
    assert script_of(names[0]) != script_of("sort_" + names[0])


def test_some_names_say_nothing_of_a_script():
    assert all(map(is_generic, ["wrap", "bash", "STDIN", "run.sh", "/bin/sh", "(null)"]))
    assert not any(map(is_generic, ["wrapper", "run_blast.sh", "test_suite"]))
    assert {script_of(n) for n in ["12", "p10.sh", "0c9d7133-5159-4d24-9a72-e933a8f28564"]} == {
        None
    }


def test_a_new_sample_gets_the_answer_of_its_script_but_a_second_step_does_not():
    names = [f"Sample_{i}_{'breseq' if i % 2 else 'trim'}.sh" for i in range(200)]
    runtimes = np.tile([300, 3 * HOUR], 100) * around(1, 200)
    model = JobPredictor().observe(series(runtimes, name=names, requested_time=24 * HOUR))
    jobs = [JOB | {"name": f"Sample_900_{step}.sh"} for step in ("trim", "breseq")]
    answers = model.predict(jobs)
    assert answers["runtime_estimate"].tolist() == pytest.approx([300, 3 * HOUR], rel=0.1)
    assert (answers["runtime_request"] < 3 * answers["runtime_estimate"]).all()

    model = JobPredictor().observe(series(around(300, 200), name="step1", requested_time=24 * HOUR))
    first, second = model.predict([JOB | {"name": f"step{i}"} for i in (1, 2)])["runtime_request"]
    assert second > 5 * first


def test_a_strangers_wrap_is_no_guide_though_a_strangers_blast_is():
    def from_bob(name):
        ada = series(around(6 * HOUR, 3), 200, name="fit")
        log = pd.concat([series(around(60, 200), user="bob", name=name, cpus=2), ada])
        model = JobPredictor().observe(log.assign(requested_time=24 * HOUR))
        neighbours = model.explain(JOB | {"name": name})["targets"]["runtime"]["neighbours"]
        return sum(each["weight"] for each in neighbours if each["value"] < HOUR)

    assert from_bob("wrap") < from_bob("blast") / 2


def test_a_lower_limit_does_not_scale_a_steady_program_down():
    model = JobPredictor().observe(series(around(HOUR, 100), requested_time=24 * HOUR))
    answer = model.predict(JOB | {"requested_time": 2 * HOUR})
    assert answer["runtime_estimate"] == pytest.approx(HOUR, rel=0.1)
    assert answer["runtime_request"] > 1.1 * HOUR


def test_a_first_fit_forecasts_only_the_end_of_a_long_past(monkeypatch):
    for name, value in {"MAX_RECORDS": 500, "_AFTER_TRIMMING": 400, "_NEWEST": 200}.items():
        monkeypatch.setattr(job_store, name, value)
    log = series(around(600, 3000), requested_time=24 * HOUR)
    model = JobPredictor().observe(log)
    assert 490 < model.summary()["targets"]["runtime"]["checked"] <= 500
    assert model.summary()["jobs"] == 3000 and 600 < model.predict(JOB)["runtime_request"] < 1200
    assert replay(log).predictions["estimate"][1:].between(500, 700).all()


def test_an_explanation_shows_the_neighbours_and_the_rule_that_decided():
    predictor = JobPredictor().observe(series([600.0, 660.0], requested_time=HOUR))
    predictor.observe(series([3600.0], 2, state="timeout", requested_time=HOUR))
    why = predictor.explain(JOB | {"requested_time": HOUR})["targets"]["runtime"]
    shown = sorted((n["submit"], n["value"], n["outcome"]) for n in why["neighbours"])
    times = T0 + 4 * HOUR * np.arange(3)
    assert shown == [*zip(times, [600, 660, 3600], ["completed"] * 2 + ["killed"], strict=True)]
    assert sum(n["weight"] for n in why["neighbours"]) == pytest.approx(1)
    assert why["request"] == pytest.approx(5400, rel=1e-3) and "1.5 times" in why["rules"][0]


def test_records_that_come_late_give_the_same_answers_after_loading(tmp_path):
    log = busy_log(600)
    predictor = JobPredictor(cap=True).observe(log[::2]).observe(log[1::2][:-20])
    for job in log[1::2][-20:].to_dict("records"):
        predictor.observe(job)
    predictor.save(tmp_path / "model")
    jobs = busy_log(60, seed=1)
    assert kernreg.load(tmp_path / "model").predict(jobs).equals(predictor.predict(jobs))


@pytest.mark.parametrize(("cap", "most"), [(True, 0.97), (False, 1.03)])
def test_the_risks_hold_in_daily_operation_on_a_real_log(real_data, cap, most):
    """Many of its jobs time out. More time for those saves no core-hours."""
    jobs = kernreg.read_jobs(real_data / "more-logs" / "LLNL-Atlas-2006-2.1-cln.swf.gz")
    scores = replay(jobs[jobs["requested_time"] > 0], cap=cap, **DAILY).scores
    assert scores["killed"] <= 0.05 and scores["work_killed"] <= 0.06
    assert scores["worst_user_killed"] <= 0.15 and scores["core_hours_vs_users"] < most
