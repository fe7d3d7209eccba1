"""Records that cannot be true are reported, do no harm, and can be corrected."""

import pandas as pd
import pytest
from job_logs import GIB, HOUR, T0, around, series

from kernreg import DataWarning, JobPredictor, replay

JOB = {"user": "ada", "name": "fit", "cpus": 1}
LIMITS = {"requested_time": 12 * HOUR, "requested_memory": 4 * GIB}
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

    assert predictor.observe(right).last_observed_.replaced == 1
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
