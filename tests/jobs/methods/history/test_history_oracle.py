"""The compiled `history` method gives the answers of plain loops, neither more nor less."""

import re
from pathlib import Path

import history_oracle as oracle
import numpy as np
import pytest
from job_logs import HOUR, busy_log, series

from kernreg import JobPredictor
from kernreg.jobs.arrays import JobArrays
from kernreg.jobs.methods.history.defaults import default_settings
from kernreg.jobs.methods.history.model import HistoryModel
from kernreg.jobs.methods.protocol import ColumnRoles, Options
from kernreg.jobs.store.job_store import JobStore
from kernreg.jobs.table import as_job_table

FEATURES = ("size", "mode")


def plain_settings(options):
    return {name: part._asdict() for name, part in default_settings(options)._asdict().items()}


def forecasts(log, options):
    """The method's own estimates, requests and supports, before any policy."""
    records = JobStore.of(JobArrays.of_table(as_job_table(log), options.roles.features)).records
    answers = HistoryModel.empty(options).update(records, np.ones(len(log), bool))[1]
    return answers[np.argsort(records.source.rows), :3]


def varied_log(n, names):
    log = busy_log(n)
    log["requested_time"] *= np.where(log["state"] == "timeout", 1, 8)  # room to cut
    log = log.assign(group=np.where(log["user"] < "user3", "a", "b"))
    log = log.assign(queue=np.where(log["requested_time"] > 4000, "long", "short"))
    log = log.assign(mode=np.where(log["job_id"] % 3, "quick", "full"))
    log = log.assign(size=(log["job_id"] % 7).where(log["job_id"] % 11 > 0) * 1e6)
    samples = "sample" + log["job_id"].astype(str)
    log["name"] = log["name"].replace("program0", "wrap").mask(log["name"] == "program1", samples)
    log["requested_memory"] *= 1 + log["job_id"] % 5 // 4
    early = (log["state"] == "completed") & (log["job_id"] % 23 == 0)
    log = log.assign(state=log["state"].mask(early, "timeout"))  # as if stopped by our request
    return log if names else log.drop(columns="name").assign(user=log["user"].str[-1] < "2")


@pytest.mark.parametrize(
    "options, names",
    [
        (Options("runtime", 0.05, cap=True, work_risk=0.05), True),
        (Options("runtime", 0.2, cap=True), False),
        (Options("runtime", 0.05, work_risk=0.2, roles=ColumnRoles("history", (), FEATURES)), True),
        (Options("memory", 0.01), True),
    ],
)
def test_a_replay_matches_the_oracle(options, names):
    log = varied_log(240, names).astype({"user": str})
    ours = forecasts(log, options)
    rows, settings = log.to_dict("records"), plain_settings(options)
    expected = oracle.replay(
        rows, options.target, options.roles.features, settings, ours[:, 1].tolist()
    )
    answered = np.array([forecast is not None for forecast in expected])
    assert (answered == (ours[:, 2] > 0)).all() and answered.sum() > 200
    assert (ours[:, 1] < 0.9 * log[options.resource.limit]).mean() > 0.3

    for row in np.flatnonzero(answered):
        (estimate, request, support), (estimates, requests, effective) = ours[row], expected[row]
        assert support == pytest.approx(effective, rel=0.01), row
        assert any(request == pytest.approx(each, rel=0.01) for each in requests), row
        assert any(estimate == pytest.approx(min(e, request), rel=0.01) for e in estimates), row
    # Near ties are few, or any answer would pass.
    assert np.median([max(each[1]) / min(each[1]) for each in filter(None, expected)]) < 1.1


def test_the_worked_example_in_the_manual():
    page = (Path(__file__).parents[4] / "docs" / "methods.md").read_text(encoding="utf-8")
    example = " ".join(page.split("**An example.**")[1].split("**")[0].split())
    minutes, shares = (
        [int(n) for n in re.findall(r"\d+", re.search(rf"{row} \|[^a-z]*", example)[0])]
        for row in ("minutes", "weight")
    )
    log = series(60.0 * np.array(minutes[::-1]), every=24 * HOUR, requested_time=4 * HOUR)
    job = {"user": "ada", "name": "fit", "cpus": 1, "requested_time": 4 * HOUR}
    now = log["submit"].max() + 24 * HOUR
    why = JobPredictor(cap=True).observe(log).explain(job, now)["targets"]["runtime"]
    newest_first = sorted(why["neighbours"], key=lambda each: -each["submit"])
    assert shares == [round(100 * each["weight"]) for each in newest_first]
    stated = [float(number) for number in re.findall(r"\d[\d.]*\d", example.rpartition("|")[2])]
    found = [why["estimate"] / 60, why["request"] / 60, 100 * why["chance_of_kill"]]
    assert stated == pytest.approx(found, abs=0.5)
