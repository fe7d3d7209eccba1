"""A job model of an earlier format opens whole. The methods may have changed; what it knew has not.

`with_options/` was written in format 2 from its synthetic `jobs.csv`, as of the 240th submission.
"""

import json

import numpy as np
import pandas as pd
import pytest
from damage import members_of, npy_bytes, write_zip
from saved_models import FOLDER, SAVED, answers, case_of, teach

import kernreg
from kernreg.common.model_file import read_model

WITH_OPTIONS = FOLDER.with_name("with_options")
OLD = [path for path in SAVED if path.parent.name in ("v1", "v2") and "jobs" in path.stem]
GROUPED = [path for path in OLD if path.stem in ("jobs-mle", "jobs-linear", "jobs-kernel")]
CHECKED, EXCEEDED = 3, 4  # in the calibration of these formats


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda p: f"{p.parent.name}-{p.stem}")


@each([*OLD, *sorted(WITH_OPTIONS.glob("*.kernreg"))])
def test_its_records_and_counts_survive(path):
    state, model = read_model(path)[2], kernreg.load(path)
    stored, summary, records = state["history"]["records"], model.summary(), model.records()
    assert (summary["method"], summary["jobs"]) == (state["method"], state["history"]["jobs"])
    order = np.lexsort([stored["columns"][name] for name in ("serial", "submit", "end")])
    for name in ("runtime", "memory", "requested_time", "cpus"):
        np.testing.assert_array_equal(records[name], stored["columns"][name][order])
    for name in ("user", "name", "production"):
        texts = np.array(["", *stored["labels"]])[stored["columns"][name][order]]
        assert records[name].fillna("").tolist() == texts.tolist()
    assert (
        records["state"].eq("completed").tolist()
        == (stored["columns"]["state"] == 0)[order].tolist()
    )
    assert summary["targets"].keys() == state["models"].keys()
    for target, found in summary["targets"].items():
        checked, exceeded = state["models"][target]["calibration"][[CHECKED, EXCEEDED]]
        assert (found["checked"], found["exceeded"]) == (checked, exceeded / checked)


@each(OLD)
def test_it_knows_the_jobs_that_it_has_learnt(path):
    """The first of its new rows were among those that it was fitted on."""
    history = 10 if path.parent.name == "v1" else 8
    repeated = {"jobs-history": history, "jobs-workflow": 4}.get(path.stem, 5)
    model, case = kernreg.load(path), case_of(path)
    assert teach(model, case).last_observed_.added == len(case["new_rows"]["data"]) - repeated


@each(GROUPED)
def test_its_groups_do_not_rest_on_the_records(path, tmp_path):
    """In a large model, most jobs of a group are no longer among them."""
    members, case = members_of(path), case_of(path)
    columns = json.loads(members["model.json"])["state"]["history"]["records"]["columns"]
    for name, column in read_model(path)[2]["history"]["records"]["columns"].items():
        members[f"{columns[name]['$array']}.npy"] = npy_bytes(column[:1])
    model = kernreg.load(write_zip(tmp_path / "model", members))
    found, expected = answers(model, case), case["answers"]
    assert len(model.records()) == 1 and found["basis"] == expected["basis"]
    for name in ("time_per_event_estimate", "memory_estimate"):
        assert found[name] == pytest.approx(expected[name], rel=0.15)


@each([path for path in OLD if path.parent.name == "v1"])
def test_format_2_may_hold_a_state_of_format_1(path, tmp_path):
    members, case = members_of(path), case_of(path)
    document = json.loads(members["model.json"]) | {"version": 2}
    resaved = write_zip(tmp_path / "model", members | {"model.json": json.dumps(document)})
    assert answers(kernreg.load(resaved), case) == answers(kernreg.load(path), case)


@pytest.mark.parametrize("method", ["history", "linear"])
def test_its_arguments_cap_and_policy_hold(method):
    model = kernreg.load(WITH_OPTIONS / f"{method}.kernreg")
    jobs = pd.read_csv(WITH_OPTIONS / "jobs.csv")
    assert (model.risk, model.work_risk, model.policy.time_headroom) == (0.1, 0.2, 1.1)
    assert (model.policy.min_time, set(model.policy.exempt_users)) == (120, {"user5"})
    requests, exempt = model.predict(jobs)["runtime_request"], jobs["user"] == "user5"
    assert (requests[exempt] == jobs["requested_time"][exempt]).all()
    assert (requests < jobs["requested_time"]).any()
    assert (model.predict(jobs.assign(requested_time=130))["runtime_request"] <= 130).all()
    seen = model.observe(jobs).last_observed_
    assert seen.added == 20 and seen.replaced > 0 and model.summary()["kept"] == len(jobs)
