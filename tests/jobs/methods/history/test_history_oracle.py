"""The compiled `history` method gives the answers of plain loops, neither more nor less."""

import re
from pathlib import Path

import history_oracle as oracle
import numpy as np
import pytest
from job_logs import HOUR, busy_log, series

from kernreg import replay
from kernreg.jobs.methods.history.defaults import default_weights, make_settings


def plain_settings(target, risk, cap):
    settings = make_settings(target, default_weights(target, cap), risk, cap)
    weights = {name: getattr(settings, name)._asdict() for name in ("estimate", "request")}
    return settings._asdict() | weights


def varied_log(n, names):
    log = busy_log(n)
    log = log.assign(group=np.where(log["user"] < "user3", "a", "b"))
    log = log.assign(queue=np.where(log["requested_time"] > 4000, "long", "short"))
    return log if names else log.drop(columns="name").assign(user=log["user"].str[-1] < "2")


@pytest.mark.parametrize(
    "target, risk, cap, names",
    [
        ("runtime", 0.05, True, True),
        ("runtime", 0.2, True, False),
        ("runtime", 0.05, False, True),
        ("memory", 0.01, False, True),
    ],
)
def test_a_replay_matches_the_oracle(target, risk, cap, names):
    log = varied_log(260, names).astype({"user": str})
    ours = replay(log, target, risk=risk, cap=cap, search=False).predictions
    settings = plain_settings(target, risk, cap)
    expected = oracle.replay(log.to_dict("records"), target, settings, ours["request"].tolist())
    answered = np.array([forecast is not None for forecast in expected])
    assert (answered == (ours["basis"] != "none")).all() and answered.sum() > 200

    expected = np.array([*filter(None, expected)])
    ratios = ours.loc[answered, ["estimate", "request", "support"]] / expected
    errors = np.abs(np.log(ratios))
    # The kernels' logarithms are rough, so of two bins that cost alike they may take the other.
    assert errors["support"].max() < 0.005 and errors["estimate"].max() < 0.02
    assert (errors.quantile(0.95) < 0.005).all()
    assert (errors.median() < 0.001).all()


def test_the_worked_example_in_the_manual():
    page = (Path(__file__).parents[4] / "docs" / "methods.md").read_text(encoding="utf-8")
    example = page.split("**An example.**")[1].split("**")[0]
    minutes, shares = (
        [int(number) for number in re.findall(r"\d+", re.search(rf"\| {row}.*", example)[0])]
        for row in ("minutes", "share")
    )
    log = series(60.0 * np.array([*minutes[::-1], 1]), every=24 * HOUR, requested_time=4 * HOUR)
    answer = replay(log).predictions.iloc[-1]
    assert f"on {answer['estimate'] / 60:.0f} minutes, which is the estimate" in example
    assert f"The request is {answer['request'] / 60:.0f} minutes" in example

    *earlier, job = oracle.describe(log.to_dict("records"), "runtime")
    near = oracle.neighbours(job, oracle.lists(job, earlier))
    settings = plain_settings("runtime", 0.05, cap=True)["estimate"]
    points = oracle.weigh(job, near, settings, earlier[-1]["submit"], 24 * HOUR, True, True)
    assert shares == [round(100 * p.weight / sum(q.weight for q in points)) for p in points]
