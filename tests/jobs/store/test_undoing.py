"""What a corrected or a forgotten record taught is undone, whatever the method."""

import numpy as np
import pandas as pd
import pytest
from job_logs import GIB, HOUR, around, series

import kernreg
from kernreg import JobPredictor
from kernreg.jobs.methods.choice import METHODS
from kernreg.jobs.store import job_store
from kernreg.jobs.store.job_store import Observed

pytestmark = pytest.mark.parametrize("method", [name for name in METHODS if name != "auto"])
JOB = {"user": "ada", "name": "fit", "cpus": 1, "requested_time": "12h", "requested_memory": "64G"}
REQUESTS = ["runtime_request", "memory_request"]


def log_of(n):
    limits = {"requested_time": 12 * HOUR, "requested_memory": 64 * GIB}
    return series(around(600, n), every=900, memory=around(GIB, n, seed=1), **limits)


def requests(model):
    answer = model.predict(JOB)
    return np.array([answer[name] for name in REQUESTS])


@pytest.fixture
def few_records(monkeypatch):
    for name, value in {"MAX_RECORDS": 2000, "_AFTER_TRIMMING": 1600, "_NEWEST": 800}.items():
        monkeypatch.setattr(job_store, name, value)


@pytest.mark.parametrize("n", [300, 3000])
def test_a_wrong_night_that_is_sent_again_leaves_no_trace(method, n, few_records, tmp_path):
    log, path = log_of(n), tmp_path / "model"
    model, night = JobPredictor(method).observe(log[:-60]), log[-60:]
    before = requests(model)
    model.observe(night.assign(memory=10 * night["memory"])).save(path)
    assert requests(model)[1] > 5 * before[1]
    checked = model.summary()["targets"]["memory"]["checked"]
    model = kernreg.load(path).observe(night)
    assert model.last_observed_ == Observed(corrected=60) and model.summary()["jobs"] == n
    assert requests(model) == pytest.approx(before, rel=0.1)
    assert model.summary()["targets"]["memory"]["checked"] == pytest.approx(checked, abs=10)
    assert checked > min(n, job_store.MAX_RECORDS) - 10
    if n <= job_store.MAX_RECORDS:
        assert requests(model) == pytest.approx(requests(JobPredictor(method).observe(log)))


def test_one_record_is_corrected_alone(method):
    log = log_of(80)
    right = log.iloc[-1].to_dict()
    wrong = right | {"state": "timeout", "runtime": 12 * HOUR, "end": right["start"] + 12 * HOUR}
    model = JobPredictor(method).observe(log[:-1]).observe(wrong).observe(right)
    assert model.last_observed_ == Observed(corrected=1)
    assert model.summary()["targets"] == JobPredictor(method).observe(log).summary()["targets"]


def test_a_fuller_record_teaches_what_it_adds_and_nothing_twice(method):
    log = log_of(120)
    model = JobPredictor(method).observe(log[:20]).observe(log[20:].drop(columns="memory"))
    whole = JobPredictor(method).observe(log)
    assert model.observe(log).last_observed_ == Observed(known=20, corrected=100)
    assert requests(model) == pytest.approx(requests(whole), rel=0.1)
    for target, counts in whole.summary()["targets"].items():
        assert model.summary()["targets"][target]["checked"] == counts["checked"]


def test_removed_records_leave_no_text_and_do_not_return(method, tmp_path):
    log = log_of(120)
    log.loc[::2, ["user", "name", "memory"]] = "mallory", "secret", 30 * GIB
    model = JobPredictor(method).observe(log[:-1], now=log["start"][118] + 1)
    fitted = model._fitted
    model._fitted = fitted.without((model.records()["user"] == "mallory").to_numpy())
    model.save(tmp_path / "model")
    assert (
        b"mallory" not in (content := (tmp_path / "model").read_bytes())
        and b"secret" not in content
    )
    model = kernreg.load(tmp_path / "model").observe(log.assign(queue="long"))
    others = JobPredictor(method).observe(log[1::2].assign(queue="long"))
    pd.testing.assert_series_equal(model.records()["end"], others.records()["end"])
    assert requests(model) == pytest.approx(requests(others), rel=0.1)
