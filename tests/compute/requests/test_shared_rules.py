"""The calibrator, the floors and the order of events, apart from any method."""

import math

import numpy as np
import pytest

from kernreg.compute.jit import compiled
from kernreg.compute.requests.calibrator import (
    Gains,
    calibrate,
    calibration_from_state,
    calibration_to_state,
    new_calibration,
    risk_to_take,
)
from kernreg.compute.requests.codes import FAILED, KILLED, MEASURED
from kernreg.compute.requests.events import event_order
from kernreg.compute.requests.floors import stale_after

GAINS = (0.05, 0.05, 2.0, 0.3, -6.0, -6.0, 6.0)


@compiled
def steered(calibration, needs, widths, plain):
    """Which jobs exceed the requests of a method that takes all needs for Exponential(1)."""
    gains, killed = Gains(*plain), np.zeros(len(needs), np.bool_)
    for i in range(len(needs)):
        request = -math.log(min(risk_to_take(calibration, gains), 0.9))
        calibrate(calibration, gains, request, needs[i], MEASURED, math.nan, widths[i], 1.0)
        killed[i] = needs[i] > request
    return killed


@compiled
def after_one(calibration, value, outcome, plain):
    calibrate(calibration, Gains(*plain), 100.0, value, outcome, math.nan, 1.0, 1.0)
    return calibration[0]["job_level"]


@pytest.mark.parametrize("scale", [0.7, 1.0, 1.6])
def test_a_method_with_the_wrong_distribution_comes_to_hold_the_risk(scale):
    needs, calibration = np.random.default_rng(0).exponential(scale, 20_000), new_calibration()
    killed = steered(calibration, needs, np.ones(len(needs)), (0.05, 1.0, *GAINS[2:]))
    assert 0.035 < killed.mean() < 0.05
    assert calibration[["checked", "exceeded"]].item() == (len(needs), killed.sum())


def test_the_risk_holds_for_work_too_though_the_long_and_wide_jobs_are_the_killed_ones():
    needs = np.random.default_rng(1).exponential(1, 20_000)
    widths = np.where(needs > 2, 4.0, 1.0)
    killed = steered(new_calibration(), needs, widths, GAINS)
    assert 0.03 < (needs * widths)[killed].sum() / (needs * widths).sum() < 0.05


@pytest.mark.parametrize(
    ("value", "outcome", "direction"),
    [
        (40, MEASURED, -1),
        (101, MEASURED, 1),
        (40, KILLED, 0),
        (100, KILLED, 1),
        (40, FAILED, 0),
        (60, FAILED, -1),
        (101, FAILED, 1),
    ],
)
def test_a_censored_job_does_not_count_as_safe(value, outcome, direction):
    assert np.sign(after_one(new_calibration(), float(value), outcome, GAINS)) == direction


def test_a_stored_calibration_is_checked():
    calibration = new_calibration()
    after_one(calibration, 101.0, MEASURED, GAINS)
    state = calibration_to_state(calibration)
    assert calibration_from_state(state) == calibration
    for wrong in ({"job_level": 1e9}, {"steps": -1}, {"mean_work": math.nan}):
        with pytest.raises(ValueError, match="out of range"):
            calibration_from_state(state | wrong)


def test_a_result_is_known_from_the_moment_of_its_end():
    submits, ends = np.array([0.0, 5.0, 7.0]), np.array([5.0, 8.0])
    assert event_order(np.arange(3), submits, np.array([0, 2]), ends).tolist() == [0, ~0, 1, 2, ~2]


def test_a_running_record_goes_stale_with_or_without_a_limit():
    assert (stale_after(3600.0), stale_after(math.nan)) == (3600 + 2 * 86400, 14 * 86400)
