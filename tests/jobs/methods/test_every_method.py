"""What every job method promises, on a batch log, a grid's productions and a workflow's tasks."""

import pickle
from functools import cache

import numpy as np
import pandas as pd
import pytest
from job_logs import T0, around, busy_log, series
from workflow_logs import overlapping

import kernreg
from kernreg import JobPredictor, replay, synthetic_jobs
from kernreg.jobs.methods.choice import METHODS
from kernreg.jobs.methods.productions import group_store
from kernreg.jobs.store import job_store, seen_jobs

pytestmark = pytest.mark.parametrize("method", [name for name in METHODS if name != "auto"])
on_every_log = pytest.mark.parametrize("kind", ["batch", "grid", "workflow"])
on_both_targets = pytest.mark.parametrize("target", ["runtime", "memory"])


@cache
def log_of(kind):
    """Jobs that queue, overlap, crash and are killed, in the order of their submission."""
    if kind != "grid":
        return busy_log(300) if kind == "batch" else overlapping(200)
    jobs = synthetic_jobs(300)
    curve = 1.5 + np.sin(jobs["file_size"] / 1e8)  # so that `kernel` has something to correct
    submit = T0 + 2000.0 * np.arange(len(jobs))
    jobs = jobs.assign(submit=submit, start=submit + 90, runtime=(jobs["runtime"] * curve).round())
    return jobs.assign(end=jobs["start"] + jobs["runtime"])


def at_submission(jobs):
    return jobs.drop(columns=["hs06", "site"], errors="ignore")


def new_jobs(kind):
    return at_submission(log_of(kind))[::7].drop(columns="submit")


@on_every_log
@on_both_targets
def test_a_replay_is_what_a_live_predictor_answers(method, kind, target):
    log = log_of(kind)
    replayed, live = replay(log, target, method), JobPredictor(method, [target])
    for row in range(5, len(log), 29):
        now = log["submit"][row]
        answer = live.observe(log[:row], now=now).predict(at_submission(log).iloc[row], now=now)
        found = np.array([answer[f"{target}_estimate"], answer[f"{target}_request"]], float)
        expected = replayed.predictions.loc[row, ["estimate", "request"]].tolist()
        assert found == pytest.approx(expected, rel=1e-12, nan_ok=True), row


@on_every_log
@on_both_targets
def test_no_answer_depends_on_a_job_that_had_not_ended(method, kind, target):
    log, generator = log_of(kind), np.random.default_rng(0)
    now = log["submit"][len(log) // 2]
    past, unknown = log["submit"] <= now, log["end"] > now
    end = np.maximum(log["start"], now) + generator.integers(1, 600, len(log))
    states = generator.choice(["completed", "failed", "timeout", "out_of_memory"], len(log))
    news = {"end": end, "runtime": end - log["start"], "state": states, "memory": log["memory"] / 3}
    changed = log.assign(**{name: np.where(unknown, new, log[name]) for name, new in news.items()})
    before, after = (
        replay(jobs, target, method).predictions[["estimate", "request", "support"]]
        for jobs in (log, changed)
    )
    assert (past & unknown).sum() > 2
    assert before[past].equals(after[past])
    assert not before[~past].equals(after[~past])


@on_every_log
def test_a_saved_or_pickled_model_answers_and_learns_as_the_original(method, kind, tmp_path):
    log, asked = log_of(kind), new_jobs(kind)
    original = JobPredictor(method, risk=0.1).observe(log, now=log["submit"][150])
    original.save(tmp_path / "model")
    copies = kernreg.load(tmp_path / "model"), pickle.loads(pickle.dumps(original))
    answers, later = original.predict(asked), original.observe(log).predict(asked)
    assert not answers.equals(later)
    for copy in copies:
        assert copy.predict(asked).equals(answers)
        assert copy.observe(log).predict(asked).equals(later)


@on_every_log
def test_any_cutting_in_time_gives_the_model_of_one_table(method, kind):
    log, asked = log_of(kind), new_jobs(kind)
    whole, in_parts = JobPredictor(method).observe(log), JobPredictor(method)
    for row in np.sort(np.random.default_rng(1).choice(range(20, len(log)), 6)):
        in_parts.observe(log, now=log["submit"][row])
    pd.testing.assert_frame_equal(in_parts.observe(log).predict(asked), whole.predict(asked))
    assert in_parts.summary()["jobs"] == len(log)


@on_every_log
def test_one_mapping_gets_the_answer_of_its_row_in_a_table(method, kind):
    model, asked = JobPredictor(method).observe(log_of(kind)), new_jobs(kind)
    one_by_one = pd.DataFrame(map(model.predict, asked.to_dict("records")), asked.index)
    numbers = [name for name in one_by_one if name != "basis"]
    table = model.predict(asked)
    np.testing.assert_allclose(one_by_one[numbers].astype(float), table[numbers], rtol=1e-9)
    assert one_by_one["basis"].tolist() == table["basis"].tolist()


def test_a_model_stops_growing_though_every_job_has_a_new_name(method, monkeypatch, tmp_path):
    for name, value in {"MAX_RECORDS": 500, "_AFTER_TRIMMING": 400, "_NEWEST": 200}.items():
        monkeypatch.setattr(job_store, name, value)
    monkeypatch.setattr(seen_jobs, "MAX_KEYS", 1000)
    monkeypatch.setattr(group_store, "MAX_GROUPS", 200)
    model, sizes = JobPredictor(method), []
    for first in range(0, 7200, 600):
        names = [f"run{number}" for number in range(first, first + 600)]
        model.observe(series(around(30, 600), first, name=names, user=names))
        model.save(tmp_path / "model")
        sizes.append((tmp_path / "model").stat().st_size)
    assert max(sizes[6:]) < 1.1 * max(sizes[:6])


@pytest.mark.parametrize("state", ["timeout", "running"])
def test_after_a_like_job_outgrew_its_request_the_next_gets_half_as_much_again(method, state):
    log = series([*around(600, 200), 900.0], requested_time=900.0, asked_time=3600.0)
    log.loc[200, "state"], now = state, log["end"].max()
    if state == "running":
        log.loc[200, ["runtime", "end"]] = np.nan
    job = {"user": "ada", "name": "fit", "cpus": 1, "requested_time": 3600}
    before, after = (JobPredictor(method).observe(jobs) for jobs in (log[:200], log))
    assert before.predict(job)["runtime_request"] < 900
    assert after.predict(job, now=now)["runtime_request"] >= 1.5 * 900 * (1 - 1e-6)
