"""mle, linear and kernel learn in one loop, however the jobs arrive."""

import copy
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from kernreg import JobPredictor, replay, synthetic_jobs
from kernreg.jobs.methods.productions import group_store


def curved(n):
    jobs = synthetic_jobs(n)
    return jobs.assign(runtime=jobs["runtime"] * (1.5 + np.sin(jobs["file_size"] / 1e8)))


def stored(predictor):
    return pickle.dumps(predictor.to_state()["models"])


def test_the_kernel_follows_a_curve_that_linear_cannot():
    kernel, linear = (replay(curved(300), "runtime", name).scores for name in ("kernel", "linear"))
    assert kernel["rmse"] < 0.8 * linear["rmse"]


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
    assert len(tables["groups"]["key"]) <= 40 and len(tables["parts"]["key"]) <= 82
    asked = pd.DataFrame({"user": ["regular", "guest199", "guest0"]})
    found = pickle.loads(pickle.dumps(at_once)).predict(asked)
    assert found["support"].tolist() == [200, 2, 600]
    assert found["runtime_estimate"][0] == 5
    pd.testing.assert_frame_equal(found, in_parts.predict(asked), rtol=1e-3)


@pytest.mark.parametrize(
    "table, field", [("groups", "family"), ("links", "part"), ("parts", "label")]
)
def test_a_state_that_points_outside_itself_is_refused(table, field):
    state = copy.deepcopy(JobPredictor().observe(synthetic_jobs(50)).to_state())
    state["models"]["memory"]["tables"][table][field][-1] = 1000
    with pytest.raises(ValueError, match="rows that are not stored"):
        JobPredictor.from_state(state)


@pytest.mark.system
def test_mle_and_linear_do_not_import_scikit_learn():
    code = (
        "import sys, kernreg; jobs = kernreg.synthetic_jobs(50); kernreg.replay(jobs);"
        "kernreg.JobPredictor().observe(jobs).forecast(jobs); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "kernreg.jobs.methods.productions.model" in modules
    assert "sklearn" not in modules
