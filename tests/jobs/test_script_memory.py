"""The rule by which the Slurm hook lowers memory, and that a replay scores that very rule."""

import numpy as np
import pandas as pd
import pytest
from job_logs import GIB, HOUR, around, series

from kernreg import JobPredictor, Policy, replay
from kernreg.schedulers.slurm.advice import hook_policy

OWN = 16.0 * GIB
POLICY = hook_policy(Policy())
JOB = {"user": "ada", "name": "fit", "script": "a", "nodes": 1, "requested_memory": OWN}


def runs(peaks, first=0, **columns):
    shared = {"script": "a", "nodes": 1, "requested_memory": OWN, "requested_time": 12 * HOUR}
    return series(around(600, len(peaks)), first, memory=peaks, **shared | columns)


def request(*logs):
    others = runs(around(GIB, 200), -200, script="b")
    predictor = JobPredictor(policy=POLICY).observe(pd.concat([others, *logs]))
    (in_table,) = predictor.predict([JOB])["memory_request"]
    assert in_table == predictor.predict(JOB)["memory_request"]
    return in_table


def test_five_runs_are_needed_and_the_largest_has_room():
    peaks = GIB * np.array([1.0, 3.0, 1.0, 1.0, 1.0])
    assert request(runs(peaks[:4])) == request(runs(peaks, user="bob")) == OWN
    assert 3.84 * GIB <= request(runs(peaks)) < 8 * GIB


@pytest.mark.parametrize(
    "sixth",
    [
        {"memory": 2.0 * GIB},
        {"state": "failed", "requested_memory": 2.0 * GIB, "asked_memory": OWN},
        {"retry_reason": "out_of_memory"},
    ],
)
def test_a_script_that_outgrows_its_runs_or_fails_under_ours_keeps_its_own(sixth):
    five, one, later = runs(around(GIB, 5)), runs([GIB], 5), runs(around(GIB, 30), 6)
    assert request(five, one.assign(state="failed"), later) < OWN / 4
    assert request(five, one.assign(**sixth), later) >= OWN


def test_a_replay_scores_the_requests_of_the_hook():
    peaks = around(GIB, 40)
    peaks[30] *= 2
    log = runs(peaks, script=np.resize(["a", "b"], 40))
    scored = replay(log, "memory", policy=POLICY).predictions["request"].to_numpy()
    predictor, live = JobPredictor(targets=["memory"], policy=POLICY), []
    for job in log.to_dict("records"):
        live.append(predictor.predict(job)["memory_request"])
        predictor.observe(job)
    assert [n for n, amount in enumerate(live) if amount < OWN] == [
        *range(10, 32),
        *range(33, 40, 2),
    ]
    np.testing.assert_allclose(scored, live, rtol=1e-3)
