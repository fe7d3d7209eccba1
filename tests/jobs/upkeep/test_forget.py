"""What is forgotten leaves no text, bears on no request, and does not come back."""

import io
import zipfile

import pandas as pd
import pytest
from job_logs import busy_log

import kernreg
from kernreg import InputError, JobPredictor
from kernreg.jobs.methods.choice import METHODS

NAME = "Zuleika"


def log_with_a_stranger():
    """Her jobs are thirty times as large as others of their name, and her last is still running."""
    log = busy_log(400).assign(group="physics")
    hers = log["user"] == "user2"
    log.loc[hers, ["runtime", "requested_time", "memory", "requested_memory"]] *= 30
    log.loc[hers, ["user", "group"]] = NAME, f"{NAME}'s lab"
    return log, hers


def contents(path):
    data = path.read_bytes()
    if zipfile.is_zipfile(path):
        archive = zipfile.ZipFile(io.BytesIO(data))
        data += b"".join(map(archive.read, archive.namelist()))
    return data


@pytest.mark.parametrize("method", [name for name in METHODS if name != "auto"])
def test_the_model_answers_as_if_it_had_never_seen_them(method, tmp_path):
    log, hers = log_with_a_stranger()
    running = log.copy()
    running.loc[hers[hers].index[-1], ["state", "end", "runtime", "memory"]] = (
        "running",
        *[None] * 3,
    )
    model, now = JobPredictor(method).observe(running), log["end"].max()
    model.save(path := tmp_path / "model")
    assert NAME.encode() in contents(path)
    new = log[::9].drop(columns="submit")
    before = model.predict(new, now)
    model.forget(user=NAME).save(path)
    assert NAME.encode() not in contents(path)
    expected = JobPredictor(method).observe(log[~hers]).predict(new, now)
    assert not before.equals(expected)
    model = kernreg.load(path)
    pd.testing.assert_frame_equal(model.predict(new, now), expected)
    fuller = log.assign(cpu_time=log["runtime"], memory=log["memory"].mask(hers, 5e9))
    assert model.observe(fuller).last_observed_.added == 0
    assert NAME not in set(model.records()["user"])


def test_labels_narrow_each_other_and_values_widen():
    log, hers = log_with_a_stranger()
    model = JobPredictor().observe(log)
    model.forget(account=f"{NAME}'s lab", Name=["program0", "program1"])
    assert len(model.records()) == len(log) - (hers & (log["name"] != "program2")).sum()


def test_a_model_that_has_forgotten_everything_learns_on(tmp_path):
    log = busy_log(80)
    model = JobPredictor().observe(log[:50].assign(queue="only")).forget(partition="only")
    model.save(tmp_path / "model")
    assert kernreg.load(tmp_path / "model").observe(log).summary()["jobs"] == 30


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({}, "name the jobs"),
        ({"user": [NAME, "typo"]}, "no job has the user 'typo'"),
        ({"account": "typo"}, r"no job has the group \(the model's account\) 'typo'"),
        ({"user": []}, "nothing was forgotten"),
        ({"colour": "red"}, "cannot forget by 'colour'; the model has 'user'"),
        ({"user": NAME, "group": "physics"}, "all of these labels together"),
    ],
)
def test_labels_that_match_nothing_change_nothing(labels, message):
    model = JobPredictor().observe(log_with_a_stranger()[0])
    with pytest.raises(InputError, match=message):
        model.forget(**labels)
    assert model.summary()["kept"] == 400 and not model.notes


def test_the_command_replaces_the_file_unless_nothing_matches(run_cli, tmp_path):
    log, hers = log_with_a_stranger()
    JobPredictor().observe(log).save(path := tmp_path / "model")
    before = path.read_bytes()
    for where in ("user=typo", "user", "user=,"):
        assert run_cli("forget", path, "--where", where).exit_code == 2
    assert path.read_bytes() == before
    assert (
        f"Forgot {hers.sum()} records" in run_cli("forget", path, "--where", f"user={NAME}").stdout
    )
    assert NAME.encode() not in contents(path) and kernreg.load(path).notes == {}


@pytest.mark.parametrize("method", [name for name in METHODS if name != "auto"])
@pytest.mark.parametrize("dropped", [[], ["submit"]])
def test_an_overlapping_export_with_news_brings_back_no_text(method, dropped, tmp_path):
    log, hers = log_with_a_stranger()
    late = (log.index >= 350) & ~hers
    model = JobPredictor(method).observe(log[~late]).forget(user=NAME)
    assert model.observe(log.drop(columns=dropped)).last_observed_.added == late.sum()
    model.save(path := tmp_path / "model")
    assert NAME.encode() not in contents(path)


@pytest.mark.parametrize("method", [name for name in METHODS if name != "auto"])
def test_a_label_that_has_been_corrected_leaves_no_text(method, tmp_path):
    log, hers = log_with_a_stranger()
    renamed = log.replace({NAME: "anonymous", f"{NAME}'s lab": "lab"})
    model = JobPredictor(method).observe(log).observe(renamed)
    assert model.last_observed_.corrected == hers.sum()
    model.save(path := tmp_path / "model")
    assert NAME.encode() not in contents(path)
    new, fresh = renamed[::9].drop(columns="submit"), JobPredictor(method).observe(renamed)
    pd.testing.assert_frame_equal(model.predict(new), fresh.predict(new))


@pytest.mark.parametrize("lacking", [(None, "submit"), ("submit", None), ("job_id", "job_id")])
@pytest.mark.parametrize("step", [1, -1])
def test_a_forgotten_job_stays_out_in_another_state(lacking, step):
    *others, finished = busy_log(41).to_dict("records")
    finished |= {"user": NAME}
    running = finished | {"state": "running", "end": None, "runtime": None, "memory": None}
    first, second = (
        {name: value for name, value in job.items() if name != column}
        for job, column in zip([running, finished][::step], lacking, strict=True)
    )
    model = JobPredictor().observe(others).observe(first).forget(user=NAME)
    assert model.observe(second).last_observed_.known == 1
    assert (
        model.observe(finished | {"job_id": 99, "submit": first["start"] - 1}).summary()["jobs"]
        == 41
    )
