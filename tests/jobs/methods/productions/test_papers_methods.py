"""The LHCb paper's estimators on job tables, and their recovery from drift."""

import numpy as np
import pandas as pd
import pytest

from kernreg import JobPredictor, LinearEstimator, prequential, replay, synthetic_jobs

TARGET = "time_per_event"
TIMES = ["submit", "start", "end"]


def steady(n, **options):
    return synthetic_jobs(n, trigger_change=False, **options)


def production(n, value, **columns):
    return pd.DataFrame({TARGET: np.full(n, float(value)), **columns})


def rmse(result, rows=slice(None), method=None):
    found = result.predictions
    estimate = found["estimate" if method is None else f"estimate_{method}"]
    return np.sqrt(((found["actual"] - estimate)[rows] ** 2).mean())


def test_one_production_follows_the_linear_estimator():
    features = ["file_size", "event_size", "hs06", "events"]
    jobs = steady(260).query("state == 'completed'")[[*features, TARGET]][:250]
    found = replay(jobs, TARGET, "linear", every=50, node_columns=True).predictions["estimate"]
    expected = prequential(LinearEstimator(), jobs[features], jobs[TARGET], 50).predictions
    np.testing.assert_allclose(found, expected, rtol=1e-9)


def test_the_node_is_hidden_unless_asked_for():
    jobs = steady(20_000)
    hidden = replay(jobs, TARGET, ["linear", "mle"])
    shuffled = replay(jobs.assign(hs06=jobs["hs06"].to_numpy()[::-1]), TARGET)
    assert shuffled.predictions["estimate"].equals(hidden.predictions["estimate"])
    shown = replay(jobs, TARGET, node_columns=True)
    later = slice(100, None)
    assert rmse(shown, later) < 0.95 * rmse(hidden, later) < 0.92 * rmse(hidden, later, "mle")
    assert shown.methods["linear"].weights["hs06"] == pytest.approx(-0.97, abs=0.1)


def test_an_unknown_column_is_a_feature_only_if_it_belongs_to_the_run():
    jobs = steady(3000).rename(columns={"luminosity": "pileup"})
    weights = JobPredictor().observe(jobs.assign(took=jobs["runtime"])).weights("runtime")
    assert "pileup" in weights and "took" not in weights


def test_a_new_production_starts_from_ever_looser_jobs():
    model = JobPredictor("mle")
    model.observe(production(30, 10, job_type="reco", version="v1", production="001"))
    model.observe(production(30, 20, job_type="reco", version="v2", production="2"))
    model.observe(production(30, 60, job_type="strip", version="v1", production="3"))
    new = [
        {"job_type": "reco", "version": "v1", "production": "0001"},
        {"production": 3},
        {"job_type": "reco", "version": "v2", "production": 9},
        {"job_type": "reco", "version": "v3"},
        {"job_type": "merge"},
    ]
    found = model.predict(new)
    assert found[f"{TARGET}_estimate"].tolist() == pytest.approx(
        [10, 60, 20, 14.5, np.nan], rel=0.05, nan_ok=True
    )
    assert found["support"].tolist() == [30, 30, 30, 60, 0]
    assert found["basis"].tolist() == ["own", "own", "similar", "similar", "none"]
    assert [model.explain(job)["targets"][TARGET]["group"] for job in new[2:]] == [
        "job_type=reco, version=v2",
        "job_type=reco",
        None,
    ]
    assert (found[f"{TARGET}_request"][2:4] > [20, 20]).all()


def test_a_replay_says_which_jobs_each_production_started_from():
    starts = replay(steady(3000)).methods["linear"].similar
    assert [(start.group.split(", ")[-1], start.similar) for start in starts] == [
        ("production=12001", None),
        ("production=12002", "job_type=DataReconstruction, version=v43r1"),
        ("production=12003", "job_type=DataReconstruction"),
    ]


def test_a_new_production_borrows_slopes_in_proportion_to_its_level():
    sizes = np.tile([1e9, 1.2e9], 100)
    model = JobPredictor("linear")
    model.observe(pd.DataFrame({TARGET: sizes / 1e8, "file_size": sizes, "job_type": "a"}))
    model.observe(production(20, 100, job_type="a", production="2", file_size=1e9))
    found = model.predict({"job_type": "a", "production": "2", "file_size": 1.1e9})
    assert found[f"{TARGET}_estimate"] == pytest.approx(110, rel=0.01)


def test_a_batch_log_goes_by_user_name_and_queue():
    rows = [("ann", "sim", "short", 10), ("ann", "fit", "long", 30), ("bob", "plot", "long", 800)]
    log = pd.DataFrame(rows * 3, columns=["user", "name", "queue", "runtime"])
    new = [("ann", "sim", None), ("ann", "x", None), ("cy", "plot", "long")]
    found = JobPredictor("mle").observe(log).predict(pd.DataFrame(new, columns=log.columns[:3]))
    own, by_user, by_name = found["runtime_estimate"]
    assert own == 10 and own < by_user < 100 < by_name < 800
    assert found["basis"].tolist() == ["own", "own", "similar"]


@pytest.mark.parametrize("sign, timed, method", [(1, True, "mle"), (-1, False, "linear")])
def test_a_shift_is_reported_within_500_jobs_and_recovered_from(method, timed, sign):
    jobs = steady(60_000, job_type="stripping", seed=3).drop(columns="cpu_time")
    jobs = jobs if timed else jobs.drop(columns=TIMES)
    at = int(jobs["run"].searchsorted(jobs["run"][50_000]))
    jobs[TARGET] = jobs[TARGET].where(jobs["state"] == "completed")
    jobs.loc[at:, TARGET] += sign * 3 * 0.72
    result = replay(jobs, TARGET, method)
    [event] = result.methods[method].drift
    assert abs(event.position - at) <= 3
    assert (event.job_id, event.run) == tuple(jobs.loc[event.position, ["job_id", "run"]])
    assert f"from job {event.job_id} on (run {event.run}," in str(event)
    in_flight = jobs["end"][:at].gt(jobs["submit"][at]).sum() if timed else 0
    assert event.delay <= 500 and at < event.noticed_position <= at + 500 + in_flight
    assert event.after - event.before == pytest.approx(sign * 3 * 0.72, rel=0.4)
    former, later = rmse(result, slice(40_000, at)), slice(at + 1000, at + 2000)
    assert rmse(result, later) < 1.1 * former
    never_forgetting = replay(jobs, TARGET, method, drift=False)
    assert never_forgetting.methods[method].drift == []
    assert rmse(never_forgetting, later) > 2 * former


@pytest.mark.parametrize("target, risk", [(TARGET, 0.05), (TARGET, 0.3), ("memory", 0.01)])
def test_a_steady_year_raises_no_alarm_and_uses_most_of_its_risk(target, risk):
    result = replay(steady(100_000, seed=1), target, risk=risk, work_risk=1)
    assert result.methods["linear"].drift == []
    assert 0.7 * risk < result.scores["killed"] < risk


def test_a_job_far_outside_the_history_is_not_extrapolated_to_nothing():
    sizes = np.tile([90.0, 110.0], 100)
    model = JobPredictor("linear").observe({"file_size": sizes, TARGET: 30 - sizes / 10})
    found = model.predict({"file_size": [120, 5000, 10]})
    assert found[f"{TARGET}_estimate"].tolist() == pytest.approx([18, 16, 29])


def test_the_kernel_follows_a_curve_that_the_line_cannot():
    rng = np.random.default_rng(0)
    events = rng.uniform(1, 10, 700)
    jobs = pd.DataFrame({"events": events, "runtime": 3 + np.sin(events) + rng.normal(0, 0.1, 700)})
    result = replay(jobs, "runtime", ["kernel", "linear"])
    assert result.scores["rmse"] < 0.3 * result.methods["linear"].scores["rmse"]
    assert result.scores["killed"] < 0.06
    assert list(result.methods["kernel"].weights) == ["events"]


def test_the_kernels_window_grows_only_while_more_jobs_help():
    rng = np.random.default_rng(0)
    a, b, noise = rng.uniform(1, 2, (3, 9500))
    kept = []
    for shape in (np.sin(15 * a) * np.sin(15 * b), a):
        jobs = {"file_size": a, "event_size": b, TARGET: 3 + shape + noise / 2}
        state = JobPredictor("kernel").observe(jobs).to_state()["models"][TARGET]["kernel"]
        kept.append((len(state["rows"]), state["regressor"] is not None))
    assert kept[0] > (9000,) and kept[0][1] and kept[1] == (8192, False)


def test_the_kernel_copes_with_a_column_that_goes_empty():
    rng = np.random.default_rng(0)
    size, events = rng.lognormal(0, 2, 300), rng.uniform(1, 10, 300)
    jobs = pd.DataFrame({"file_size": size, "events": events, TARGET: 3 + np.sin(np.log(size))})
    jobs.loc[60:, "file_size"] = np.nan
    assert replay(jobs, TARGET, "kernel").predictions["request"][1:].notna().all()
