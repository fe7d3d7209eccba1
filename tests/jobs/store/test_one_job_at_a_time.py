"""A job that is observed alone is appended, which must not show in the answers."""

import numpy as np
import pytest
from job_logs import HOUR, T0, around, busy_log, series

import kernreg
from kernreg import JobPredictor
from kernreg.jobs.store import records

JOB = {"user": "ada", "name": "fit", "cpus": 1}
QUERIES = busy_log(40, seed=9).drop(columns="submit")
METHODS = ["history", "linear"]


def one_by_one(predictor, jobs):
    for job in jobs.to_dict("records"):
        predictor.observe(job)
    return predictor


@pytest.mark.parametrize("method", METHODS)
def test_jobs_that_follow_each_other_give_what_their_table_gives(method, monkeypatch):
    monkeypatch.setattr(records, "MAX_APPENDED", 50)
    log = busy_log(180).assign(submit=T0 + 1e5 * np.arange(180))
    log = log.assign(start=log["submit"], end=log["submit"] + log["runtime"])
    log.loc[100::7, "name"] = [f"new{n}" for n in range(12)]
    whole = JobPredictor(method).observe(log[:60]).observe(log[60:])
    alone = one_by_one(JobPredictor(method).observe(log[:60]), log[60:])
    assert alone.summary() == whole.summary()
    assert alone.predict(QUERIES).equals(whole.predict(QUERIES))
    assert alone.records().equals(whole.records())
    assert alone.observe(log).last_observed_.known == 180


@pytest.mark.parametrize("method", METHODS)
def test_overlapping_and_unfinished_jobs_are_stored_as_they_stand(method, tmp_path):
    log = busy_log(330)
    predictor = JobPredictor(method).observe(log, now=log["submit"][200])
    for job in log[150:300].to_dict("records"):
        predictor.observe(job, now=job["submit"] + 100).observe(job)
    predictor.observe(log.iloc[300], now=log["start"][300] + 1)
    assert predictor.summary()["jobs"] == predictor.summary()["kept"] == 301
    predictor.save(tmp_path / "m")
    loaded = kernreg.load(tmp_path / "m")
    assert loaded.predict(QUERIES).equals(predictor.predict(QUERIES))
    assert loaded.observe(log).predict(QUERIES).equals(predictor.observe(log).predict(QUERIES))
    assert loaded.summary()["jobs"] == 330


@pytest.mark.parametrize("method", METHODS)
def test_a_running_job_counts_until_its_final_record_comes(method):
    predictor = JobPredictor(method).observe(series(around(600, 30)))
    before, final = predictor.predict(JOB), series([600.0], 30).iloc[0].to_dict()
    later = final["start"] + 5 * HOUR
    predictor.observe(final, now=final["start"] + 10)
    assert predictor.predict(JOB, now=later)["runtime_request"] > 5 * HOUR
    assert predictor.observe(final).last_observed_.replaced == 1
    after = predictor.predict(JOB, now=later)["runtime_request"]
    assert after == pytest.approx(before["runtime_request"], rel=0.2)
    assert predictor.observe(final).last_observed_.known == 1


def test_many_new_names_and_users_get_their_own_lists():
    predictor = JobPredictor().observe(series(around(600, 20)))
    names = [f"n{n}" for n in range(600)]
    one_by_one(
        predictor, series(100.0 + np.arange(600), 20, name=names, user=[*map(str, range(600))])
    )
    for n in (3, 599):
        answer = predictor.predict({"user": str(n), "name": f"n{n}", "cpus": 1})
        assert answer["basis"] == "own"
        assert answer["runtime_estimate"] == pytest.approx(100 + n, rel=0.05)
