"""mle, linear and kernel learn in one loop, however the jobs arrive."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from job_logs import busy_log

import kernreg
from kernreg import JobPredictor, replay, synthetic_jobs
from kernreg.jobs.methods.productions import group_store

METHODS = ("mle", "linear", "kernel")
NODE = ["hs06", "site"]


def curved(n):
    jobs = synthetic_jobs(n)
    return jobs.assign(runtime=jobs["runtime"] * (1.5 + np.sin(jobs["file_size"] / 1e8)))


LOGS = {
    "batch": lambda: busy_log(400),
    "grid": lambda: synthetic_jobs(600, job_type="simulation"),
    "curved": lambda: curved(300),
}


def stored(predictor):
    return pickle.dumps(predictor.to_state()["models"])


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", LOGS)
def test_a_replay_is_what_a_live_predictor_answers(kind, method):
    log = LOGS[kind]()
    replayed, live = replay(log, "runtime", method), JobPredictor(method, ["runtime"], cap=True)
    for row in range(5, len(log), 31):
        now, job = log["submit"][row], log.iloc[row].drop(NODE, errors="ignore")
        answer = live.observe(log[:row], now=now).predict(job, now=now)
        expected = replayed.predictions.loc[row, ["estimate", "request", "support"]].tolist()
        found = [answer["runtime_estimate"], answer["runtime_request"], answer["support"]]
        assert np.array(found, float) == pytest.approx(expected, rel=1e-12, nan_ok=True)
    if (kind, method) == ("curved", "kernel"):
        assert replayed.scores["rmse"] < 0.8 * replay(log, "runtime", "linear").scores["rmse"]


@pytest.mark.parametrize("method", METHODS)
def test_no_answer_depends_on_a_job_that_had_not_ended(method):
    jobs, row = curved(300), 200
    changed, unknown = jobs.copy(), jobs["end"] > jobs["submit"][row]
    changed.loc[unknown, "runtime"] *= 7
    changed.loc[unknown & (jobs.index % 2 == 0), "state"] = "failed"
    before, after = (replay(j, "runtime", method).predictions["request"] for j in (jobs, changed))
    assert before[: row + 1].equals(after[: row + 1])
    assert before.iloc[-1] != after.iloc[-1]


def test_a_block_knows_the_jobs_that_succeeded_and_had_ended_when_it_began():
    jobs = pd.DataFrame(
        {
            "submit": [40, 0, 10, 20, 30, 50],
            "end": [45, 35, 20, 21, 31, 60],
            "state": ["completed", "completed", "completed", "failed", "completed", "completed"],
            "runtime": [5, 32, 8, 1, 2, 10],
        }
    )
    found = replay(jobs, "runtime", "mle", every=2).predictions
    np.testing.assert_allclose(found["estimate"], [14, np.nan, np.nan, 8, 8, 14])
    assert found["support"].tolist() == [3, 0, 0, 1, 1, 3]


@pytest.mark.parametrize("method", METHODS)
def test_a_saved_model_goes_on_as_the_original(method, tmp_path):
    jobs = curved(400)
    original = JobPredictor(method, ["runtime"]).observe(jobs[:200])
    original.save(tmp_path / "model")
    loaded = kernreg.load(tmp_path / "model").observe(jobs[200:])
    assert loaded.predict(jobs).equals(original.observe(jobs[200:]).predict(jobs))


def test_learning_leaves_earlier_models_as_they_were():
    jobs = synthetic_jobs(900, job_type="simulation")
    first = JobPredictor().observe(jobs[:800])
    before, alone = stored(first), pickle.loads(pickle.dumps(first))
    one, other = copy.copy(first), copy.copy(first)
    for job in jobs[800:].to_dict("records"):
        one.observe(job)
        other.observe(job | {"runtime": 1.0})
        alone.observe(job)
    assert stored(first) == before
    assert one.predict(jobs).equals(alone.predict(jobs))
    assert not one.predict(jobs).equals(other.predict(jobs))


def test_the_groups_are_bounded_and_the_idle_go_first(monkeypatch):
    monkeypatch.setattr(group_store, "MAX_GROUPS", 40)
    users = np.ravel([["regular", f"guest{i}", f"guest{i}"] for i in range(200)])
    log = pd.DataFrame({"user": users, "runtime": np.tile([5.0, 50, 50], 200)})
    at_once, in_parts = JobPredictor("mle").observe(log), JobPredictor("mle")
    for start in range(0, len(log), 70):
        in_parts.observe(log[start : start + 70])
    tables = at_once.to_state()["models"]["runtime"]["tables"]
    assert len(tables["groups"]) <= 40 and len(tables["parts"]) <= 82
    asked = pd.DataFrame({"user": ["regular", "guest199", "guest0"]})
    found = pickle.loads(pickle.dumps(at_once)).predict(asked)
    assert found["support"].tolist() == [200, 2, 600]
    assert found["runtime_estimate"][0] == 5
    pd.testing.assert_frame_equal(found, in_parts.predict(asked), rtol=1e-3)


@pytest.mark.parametrize("array, column", [("groups", 3), ("groups", -3), ("parts", 3)])
def test_a_state_that_points_outside_itself_is_refused(array, column):
    state = copy.deepcopy(JobPredictor().observe(synthetic_jobs(50)).to_state())
    state["models"]["memory"]["tables"][array][-1, column] = 1000
    with pytest.raises(ValueError, match="rows that are not stored"):
        JobPredictor.from_state(state)


def test_mle_and_linear_do_not_import_scikit_learn():
    code = (
        "import sys, kernreg; jobs = kernreg.synthetic_jobs(50); kernreg.replay(jobs);"
        "kernreg.JobPredictor().observe(jobs).forecast(jobs); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "kernreg.jobs.methods.productions.model" in modules
    assert "sklearn" not in modules
