"""Simulation productions: effects, start-up, nodes, slots and forecasts."""

import json

import numpy as np
import pandas as pd
import pytest

from kernreg import InputError, JobPredictor, replay, synthetic_jobs
from kernreg.workload.synthetic_grid import Grid

HOUR, COST = 3600, "time_per_event_estimate"
KNOWN = ["job_type", "production", "event_type", "version", "cpus", "events"]
JOB = {"job_type": "sim", "production": "1", "event_type": "a", "cpus": 1}


def simulated(n, cost, events=100, start_up=0, seed=0, hs06=10, error=1, **columns):
    """Jobs without times, with a noise of 5%. `error` is claimed over true power."""
    rng, columns = np.random.default_rng(seed), JOB | columns
    work = events * cost * rng.lognormal(0, 0.05, n)
    return pd.DataFrame(columns, index=range(n)).assign(
        events=events,
        hs06=hs06,
        cpu_time=(start_up + work) * error / hs06,
        runtime=(start_up + work / columns["cpus"]) * error / hs06,
        memory=1e9 * (1 + columns["cpus"]) * rng.lognormal(0, 0.03, n),
    )


def fitted(*parts, **options):
    return JobPredictor(**options).observe(pd.concat(parts, ignore_index=True))


@pytest.fixture(scope="module")
def grid():
    """A model after 20 days, the jobs before, and those of the next two days."""
    jobs = Grid(100_000, seed=5).jobs(0, 74_000)
    now = pd.Timestamp("2025-04-21")
    past = jobs[jobs["end"] <= now].drop(columns="start_up")
    later = jobs[(jobs["submit"] > now) & (jobs["state"] == "completed")]
    later = later.assign(time_per_event=later["hs06"] * later["cpu_time"] / later["events"])
    return JobPredictor().observe(past), past, later


def test_the_days_after_a_fit_keep_their_risks(grid):
    model, past, later = grid
    for columns in (KNOWN, [*KNOWN, "site", "hs06"]):
        answers = model.predict(later[columns])
        for target, most in (("time_per_event", 0.065), ("runtime", 0.065), ("memory", 0.015)):
            assert most / 5 < (later[target] > answers[f"{target}_request"]).mean() < most
    wrong = later["site"].isin(["SITE.01", "SITE.02", "SITE.03"])
    assert (later["runtime"] > answers["runtime_request"])[wrong].mean() < 0.065
    new = ~later["production"].isin(past["production"]) & later["event_type"].isin(
        past["event_type"]
    )
    ratios = (later["time_per_event"] / answers[COST])[new].groupby(later["production"]).mean()
    assert len(ratios) > 8 and np.exp(np.log(ratios).abs().median()) < 1.15


def test_slots_are_filled_and_seldom_overrun(grid):
    model, past, later = grid
    jobs, slot = later.sample(500, random_state=0), 24 * HOUR
    asked = jobs[[*KNOWN, "site", "hs06"]].to_dict("records")
    events = np.array([model.events_that_fit(job, slot) for job in asked])
    took = jobs["start_up"] + events * (jobs["runtime"] - jobs["start_up"]) / jobs["events"]
    # The jobs of a new production overrun together, so two days hold too few of those to judge.
    assert 0.01 < (took > slot)[jobs["production"].isin(past["production"])].mean() < 0.065
    assert (took * (took <= slot)).mean() > 0.75 * slot


def test_forecasts_cover_productions_whose_jobs_err_together(grid):
    model, past, later = grid
    covered, widths = [], {True: [], False: []}
    for production, jobs in list(later.groupby("production"))[::2]:
        totals = model.forecast(jobs[KNOWN], coverage=0.8)
        actual = jobs["time_per_event"] @ jobs["events"], jobs["runtime"] @ jobs["cpus"] / HOUR
        for total, value in zip((totals["cpu_work"], totals["core_hours"]), actual, strict=True):
            covered.append(total["low"] < value < total["high"])
            widths[(past["production"] == production).any()].append(total["high"] / total["low"])
    assert 0.72 < np.mean(covered) < 0.95
    assert np.median(widths[True]) < 1.15 < np.median(widths[False])


def test_a_forecast_of_new_productions_allows_for_their_shared_event_type(grid):
    new = pd.DataFrame({"production": [f"new{i}" for i in range(50)], "events": 100})
    new = new.assign(job_type="MCSimulation", version="v56r3")
    apart, together = (
        grid[0].forecast(new.assign(event_type=kind))["cpu_work"] for kind in (new.production, "x")
    )
    assert together["high"] / together["low"] > 10 * apart["high"] / apart["low"]


def test_work_risk_holds_the_core_hours_in_killed_jobs():
    jobs = synthetic_jobs(40_000, job_type="simulation", seed=2)
    by_work, by_jobs = (replay(jobs, "runtime", work_risk=r).scores for r in (0.02, 1))
    assert 0.01 < by_work["work_killed"] < 0.021 and by_jobs["work_killed"] > 0.05
    assert 0.03 < by_jobs["killed"] <= 0.05


def test_a_new_production_costs_what_its_event_type_version_and_cores_have():
    model = fitted(
        simulated(50, 21, version="v1"),
        simulated(50, 11_929, production="2", event_type="b", version="v1"),
        simulated(50, 2 * 21, production="3", version="v2", cpus=8),
        simulated(50, 2 * 21, production="4", version="v2"),
    )
    new = JOB | {"production": "9", "event_type": "b", "version": "v2", "cpus": 8, "events": 10}
    answer = model.predict(new)
    assert answer[COST] == pytest.approx(2 * 11_929, rel=0.1)
    assert answer["runtime_estimate"] == pytest.approx(2 * 11_929 / 8, rel=0.15)
    assert answer["memory_estimate"] == pytest.approx(9e9, rel=0.1)
    assert model.predict(new | {"cpus": 16})["memory_request"] > 17e9
    unknown = model.predict(new | {"event_type": "c"})
    assert 42 < unknown[COST] < 11_929 < unknown["time_per_event_request"]


def test_the_start_up_is_learnt_and_lent_to_productions_with_fixed_events():
    varied = simulated(300, 50, np.tile([10, 100, 1000], 100), start_up=2000)
    model = fitted(varied, simulated(100, 20, 200, start_up=2000, production="2", event_type="b"))
    for job, cost in ((JOB, 50), (JOB | {"production": "2", "event_type": "b"}, 20)):
        for events in (10, 5000):
            answer, work = model.predict(job | {"events": events}), 2000 + events * cost
            assert answer["runtime_estimate"] == pytest.approx(work / 10, rel=0.06)
            assert answer[COST] == pytest.approx(work / events, rel=0.06)
    assert model.events_that_fit(JOB, 150) == 0


def test_run_time_follows_the_node_or_allows_for_any():
    sites, power = np.tile(["good", "good", "good", "wrong"], 200), np.resize([8, 10, 20], 800)
    model = fitted(simulated(800, 100, hs06=power, site=sites, error=1 + (sites == "wrong") / 2))
    job = JOB | {"events": 100}
    nodes = [{"hs06": 20, "site": "good"}, {"hs06": 10, "site": "wrong"}, {}, {"site": "new"}]
    fast, wrong, unknown, new = (model.predict(job | node) for node in nodes)
    assert fast["runtime_estimate"] == pytest.approx(500, rel=0.03)
    assert fast["runtime_request"] < 590
    assert wrong["runtime_estimate"] == pytest.approx(1500, rel=0.03)
    assert wrong[COST] == pytest.approx(150, rel=0.03)
    assert 1800 < unknown["runtime_request"] < 2200 and new == unknown
    good, off = (model.events_that_fit(JOB | nodes[1] | {"site": s}, "10h") for s in sites[2:4])
    assert 0.87 * 3600 < good < 0.95 * 3600 and off == pytest.approx(good / 1.5, rel=0.03)
    assert model.events_that_fit(JOB | nodes[1], 10 * HOUR, risk=0.001) < off


def test_slots_follow_from_time_per_event_where_run_times_are_missing():
    model = fitted(simulated(200, 100, cpus=4).drop(columns="runtime"))
    assert 0.85 * 1440 < model.events_that_fit(JOB | {"cpus": 4, "hs06": 10}, HOUR) < 1440
    with pytest.raises(InputError, match="needs its node's hs06"):
        model.events_that_fit(JOB | {"cpus": 4}, HOUR)


def test_a_production_goes_on_when_exports_begin_to_tell_more():
    early = simulated(100, 100)[["job_type", "production", "runtime"]]
    model = fitted(early, method="linear", targets=["runtime"]).observe(simulated(5, 100))
    answer = model.predict(JOB | {"events": 200})
    assert answer["runtime_estimate"] == pytest.approx(2000, rel=0.03)
    assert answer["support"] == 105
    assert model.predict({"production": "1"})["runtime_estimate"] == pytest.approx(1000, rel=0.03)


def test_named_features_and_groups():
    rng, parts = np.random.default_rng(0), []
    for number in range(40):
        pileup, detector = rng.uniform(1, 3), rng.choice(["old", "new"], 40)
        cost = 100 * pileup * (1 + (detector == "new")) * (1, 30)[number % 2]
        columns = {"pileup": pileup, "detector": detector, "decay": number % 2}
        parts.append(simulated(40, cost, seed=number, production=str(number), **columns))
    model = fitted(*parts, features=["pileup", "detector"], groups=["production", "decay"])
    job = {"production": "new", "pileup": 2.8, "detector": "new", "decay": 1, "event_type": "z"}
    assert model.predict(job)[COST] == pytest.approx(100 * 2.8 * 2 * 30, rel=0.1)
    assert model.predict([job])[COST][0] == model.predict(job)[COST]
    assert model.explain(job)["ignored"] == ["event_type"]


def test_an_explanation_multiplies_out_and_a_risk_can_be_changed(grid):
    model, _, later = grid
    job = later[[*KNOWN, "site", "hs06"]].iloc[0].to_dict()
    why = model.explain(job)["targets"]["runtime"]
    factors = np.prod([why[name] for name in ("level", "size", "features", "node")])
    assert factors == pytest.approx(why["estimate"])
    assert f"production={job['production']}" in why["group"]
    requests = [model.predict(job, risk=risk)["runtime_request"] for risk in (0.2, 0.05, 0.01)]
    assert requests[0] < requests[1] == why["request"] < requests[2]


def test_what_cannot_be_planned_is_explained(grid):
    batch = JobPredictor().observe({"user": ["ada"], "runtime": [5]})
    for call, message in (
        (lambda: batch.events_that_fit(JOB, HOUR), "with the column events"),
        (lambda: batch.forecast([JOB]), "--method linear"),
        (lambda: grid[0].events_that_fit(JOB, HOUR), "check the job's job_type"),
        (lambda: grid[0].events_that_fit(JOB, 0), "longer than 0"),
        (lambda: grid[0].events_that_fit([JOB], HOUR), "one job"),
        (lambda: grid[0].forecast([JOB], 90), "90% is 0.9"),
    ):
        with pytest.raises(InputError, match=message):
            call()
    assert grid[0].forecast(grid[2][KNOWN][:0])["core_hours"]["high"] == 0
    assert grid[0].forecast(grid[2][KNOWN][:9].assign(events=0))["cpu_work"] is None


def test_the_forecast_command(grid, run_cli, tmp_path):
    model, _, later = grid
    model.save(tmp_path / "model")
    later[KNOWN][:300].to_csv(tmp_path / "jobs.csv", index=False)
    command = "forecast", tmp_path / "model", tmp_path / "jobs.csv"
    printed = json.loads(run_cli(*command, "--json").stdout)
    assert printed == model.forecast(later[KNOWN][:300]) | {"synthetic": True}
    later[KNOWN][:300].drop(columns="events").to_csv(tmp_path / "jobs.csv", index=False)
    assert "the events of every job" in run_cli(*command, "--coverage", 0.5).stdout
