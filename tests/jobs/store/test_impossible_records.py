"""Records that cannot be true are reported, do no harm, and can be corrected."""

import numpy as np
import pandas as pd
import pytest
from job_logs import GIB, HOUR, T0, around, series

import kernreg
from kernreg import DataWarning, InputError, JobPredictor, replay
from kernreg.jobs.methods.choice import METHODS
from kernreg.jobs.schema import LABEL_COLUMNS, NUMBER_COLUMNS, TIME_COLUMNS

JOB = {"user": "ada", "name": "fit", "cpus": 1}
LIMITS = {"requested_time": 12 * HOUR, "requested_memory": 4 * GIB}
each_method = pytest.mark.parametrize("method", [name for name in METHODS if name != "auto"])
YEAR_2106 = 2.0**32 - 1


def month():
    return series(around(600, 181), memory=around(GIB, 181), **LIMITS)


FAULTS = {
    "a start in 1970": lambda job: {"start": 0, "runtime": job["end"]},
    "decades without times": lambda job: {"start": None, "end": None, "runtime": 1.7e9},
    "a month under a limit of hours": lambda job: {"runtime": 3e6, "end": job["start"] + 3e6},
    "an overflowed size": lambda job: {"memory": 2.0**64},
    "terabytes in a small job": lambda job: {"memory": 9000 * GIB},
    "an end in 2106": lambda job: {"end": YEAR_2106},
    "an end next year": lambda job: {"end": job["end"] + 3e7},
    "a start and an end in 2106": lambda job: {"start": YEAR_2106 - 600, "end": YEAR_2106},
}


@pytest.mark.parametrize("alone", [False, True])
@pytest.mark.parametrize("method", ["history", "linear"])
@pytest.mark.parametrize("fault", FAULTS.values(), ids=FAULTS)
def test_a_wrong_record_does_no_harm_and_is_replaced(fault, method, alone):
    log = month()
    right = log.iloc[-1].to_dict()
    wrong = right | fault(right)
    clean, predictor = JobPredictor(method).observe(log), JobPredictor(method)
    with pytest.warns(DataWarning, match="cannot be true") as caught:
        if alone:
            predictor.observe(log[:-1]).observe(wrong)
        else:
            predictor.observe([*log[:-1].to_dict("records"), wrong])
        assert predictor.observe(wrong).last_observed_.known == 1
    assert (caught[0].message.kind, caught[0].message.count) == ("impossible_values", 1)
    running = JOB | {
        "job_id": "r",
        "state": "running",
        "submit": right["end"],
        "start": right["end"],
    }
    for each in (clean, predictor):
        each.observe(running | {"runtime": 60})
    expected, found = (each.predict(JOB | LIMITS) for each in (clean, predictor))
    for name in ("runtime_request", "memory_request"):
        assert found[name] == pytest.approx(expected[name], rel=0.1)

    assert predictor.observe(right).last_observed_.added == 0
    assert predictor.records().loc[180, "end"] == clean.records().loc[180, "end"]
    assert predictor.observe(log).last_observed_.known == 181
    assert predictor.summary()["jobs"] == predictor.summary()["kept"] == 182
    assert predictor.records()[["runtime", "memory"]].count().tolist() == [182, 181]


def test_a_submission_in_the_future_does_not_move_the_clock():
    predictor = JobPredictor().observe(month())
    with pytest.warns(DataWarning, match="submit that cannot be true, such as 2106-02-07"):
        predictor.observe(JOB | {"job_id": "x", "submit": YEAR_2106, "runtime": 600})
    assert predictor.records()["end"].max() < pd.Timestamp(T0 + 1e7, unit="s")


@pytest.mark.filterwarnings("error")
def test_a_simulation_of_the_future_and_a_long_job_are_believed():
    log = month()
    log[["submit", "start", "end"]] += 2e9
    assert JobPredictor().observe(log[:90]).observe(log[90:]).summary()["jobs"] == 181
    JobPredictor().observe(series([600, 90 * 24 * HOUR], memory=[GIB, 6000 * GIB]))


def test_a_replay_does_not_score_a_wrong_record():
    log = month()
    log.loc[150, ["start", "runtime"]] = [0, log["end"][150]]
    with pytest.warns(DataWarning, match="runtime that cannot be true"):
        assert replay(log).scores["mae"] < 60


@each_method
@pytest.mark.parametrize(
    "ahead",
    [
        lambda end: {"submit": end + 29 * 24 * HOUR, "runtime": 600},
        lambda end: {"submit": end, "start": end + 2e6, "runtime": 600},
        lambda end: {"submit": end, "start": end, "state": "running", "runtime": 2e7},
        lambda end: {"submit": end + 3e7, "state": "pending"},
        lambda end: {"submit": end, "cpu_time": 3.6e9},
    ],
)
def test_no_single_record_moves_the_clock(ahead, method, tmp_path):
    log, bob = month(), JOB | {"user": "bob"}
    odd = bob | {"job_id": "x"} | ahead(log["end"].max())
    model = JobPredictor(method).observe(log)
    standing, answer = model.standing_requests(), model.predict(JOB | LIMITS)
    model.observe(odd).observe(odd).save(tmp_path / "model")
    at_once = JobPredictor(method).observe([*log.to_dict("records"), odd])
    for each in (kernreg.load(tmp_path / "model"), at_once):
        assert each.to_state()["history"]["clock"] == pytest.approx(log["end"].max(), abs=1)
        assert each.standing_requests()["user"].tolist() == standing["user"].tolist() == ["ada"]
        assert each.predict(JOB | LIMITS)["runtime_request"] == pytest.approx(
            answer["runtime_request"], rel=0.1
        )
        assert 0 < each.predict(bob)["runtime_request"] < np.inf


def test_a_second_job_shows_that_time_has_passed():
    later = series([600, 600], 1000)
    model = JobPredictor().observe(month()).observe(later.iloc[0]).observe(later.iloc[1])
    assert model.to_state()["history"]["clock"] == later["end"].max()


NUMBERS = (5e-324, 1e-300, 1e-9, 1e-3, 0, 1e8, 3.6e9, 1e18, 2.0**64, 1e300, -1e300, np.inf, None)
TIMES = (-6e10, -1, 0, 1e-3, T0, T0 + 3e9, 2.4e11, None)
TEXTS = ("caf\udce9", "\ud800", "a\0b", "\n", "$array", "nan", "x" * 5000, 7, None)


@each_method
@pytest.mark.system
@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::kernreg.DataWarning")
def test_whatever_observe_accepts_can_be_saved_loaded_and_listed(method, tmp_path):
    generator, path = np.random.default_rng(0), tmp_path / "model"
    usual = {"file_size": around(GIB, 600), "events": 1000, "hs06": 10, "cpu_time": 500, "x": 1.0}
    log = series(around(600, 600), memory=around(GIB, 600), **LIMITS, **usual).to_dict("records")
    choices = dict.fromkeys((*NUMBER_COLUMNS, "x"), NUMBERS) | dict.fromkeys(TIME_COLUMNS, TIMES)
    choices |= dict.fromkeys((*LABEL_COLUMNS, "job_id"), TEXTS)
    faults = [{name: value} for name, values in choices.items() for value in values]
    faults = [faults[i] for i in generator.permutation(len(faults))]
    model = JobPredictor(method, features=["x"]).observe(log[:40])
    for number, first in enumerate(range(0, len(faults), 80)):
        jobs = [
            job | fault for job, fault in zip(log[40 + first :], faults[first:][:80], strict=False)
        ]
        for part in jobs if number % 3 == 0 else [jobs]:
            model.observe(part)
        model.save(path)
        model = kernreg.load(path)
        assert len(model.records()) == model.summary()["kept"]
        assert "ada" in model.standing_requests()["user"].tolist()
        assert np.isfinite(model.predict(log[0])["runtime_request"])


def test_undecodable_bytes_in_a_name_are_latin_1_on_every_way_in():
    job = JOB | {"name": "caf\udce9", "runtime": 60}
    model = JobPredictor().observe([job, job]).observe(job)
    model.observe(pd.DataFrame([job], dtype=object)).observe({k: [v] for k, v in job.items()})
    assert model.records()["name"].tolist() == ["café"] * 5
    assert model.predict(job)["basis"] == "own"


def test_a_file_is_not_replaced_by_a_model_that_would_not_open(tmp_path):
    model, path = JobPredictor().observe(month()), tmp_path / "model"
    model.save(path)
    model._fitted.store.records["cpus"][0] = np.inf
    with pytest.raises(InputError, match="left as it was"):
        model.save(path)
    assert kernreg.load(path).summary()["jobs"] == 181
