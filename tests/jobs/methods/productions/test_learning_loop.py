import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from kernreg import LinearEstimator, prequential, synthetic_jobs
from kernreg.common.model_file import read_model, write_model
from kernreg.jobs.methods.productions import group_store
from kernreg.jobs.methods.productions.hierarchy import successes
from kernreg.jobs.methods.productions.learner import Learner
from kernreg.jobs.methods.productions.learning_loop import learning_loop
from kernreg.jobs.table import as_job_table
from kernreg.jobs.values import read_job

TARGET = "time_per_event"
METHODS = ("mle", "linear", "kernel")
TIMES = ["submit", "start", "end"]


def steady(n, **options):
    return synthetic_jobs(n, trigger_change=False, **options)


def production(n, value, **columns):
    return as_job_table(
        {TARGET: np.full(n, float(value))} | {k: [v] * n for k, v in columns.items()}
    )


def rmse(result, jobs, rows=slice(None), target=TARGET):
    return np.sqrt(np.nanmean((successes(jobs, target) - result.estimate)[rows] ** 2))


def test_without_times_the_loop_is_the_array_form():
    features = ["file_size", "event_size", "hs06", "events"]
    jobs = steady(2000).query("state == 'completed'")[[*features, TARGET]]
    result = learning_loop(jobs, TARGET, "linear", drift=False, node_columns=True)
    expected = prequential(LinearEstimator(), jobs[features], jobs[TARGET])
    np.testing.assert_allclose(result.estimate, expected.predictions, rtol=1e-9)


def test_a_block_knows_the_jobs_that_succeeded_and_had_ended_when_it_began():
    jobs = pd.DataFrame(
        {
            "submit": [40, 0, 10, 20, 30, 50],
            "end": [45, 35, 20, 21, 30, 60],
            "state": ["completed", "completed", "completed", "failed", "completed", "completed"],
            "runtime": [5, 32, 8, 1, 2, 10],
        }
    )
    result = learning_loop(jobs, "runtime", "mle", every=2)
    np.testing.assert_allclose(result.estimate, [14, np.nan, np.nan, 8, 8, 14])
    assert result.support.tolist() == [3, 0, 0, 1, 1, 3]


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("method", METHODS)
def test_no_prediction_depends_on_its_own_or_a_later_result(method, timed):
    n, row = (500, 330) if method == "kernel" else (20_000, 19_150)
    jobs = synthetic_jobs(n) if timed else synthetic_jobs(n).drop(columns=TIMES)
    unknown = jobs["end"] > jobs["submit"][row] if timed else jobs.index >= row
    changed = jobs.copy()
    changed.loc[unknown, [TARGET, "cpu_time", "runtime", "memory"]] *= 7
    changed.loc[unknown & (jobs.index % 2 == 0), "state"] = "failed"
    before, after = (learning_loop(table, TARGET, method) for table in (jobs, changed))
    np.testing.assert_array_equal(after.estimate[: row + 1], before.estimate[: row + 1])
    np.testing.assert_array_equal(after.quantile[: row + 1], before.quantile[: row + 1])
    assert after.estimate[-1] != before.estimate[-1]


def test_the_node_is_hidden_unless_asked_for():
    jobs = steady(20_000)
    hidden = learning_loop(jobs, TARGET)
    shuffled = learning_loop(jobs.assign(hs06=jobs["hs06"].to_numpy()[::-1]), TARGET)
    np.testing.assert_array_equal(shuffled.estimate, hidden.estimate)
    shown = learning_loop(jobs, TARGET, node_columns=True)
    naive = learning_loop(jobs, TARGET, "mle")
    assert rmse(shown, jobs) < 0.95 * rmse(hidden, jobs) < 0.92 * rmse(naive, jobs)
    assert shown.weights["hs06"] == pytest.approx(-0.97, abs=0.1)


def test_an_unknown_column_is_a_feature_only_if_it_belongs_to_the_run():
    jobs = steady(3000).rename(columns={"luminosity": "pileup"})
    jobs["WallTime"] = jobs["runtime"]
    weights = learning_loop(jobs, "runtime").weights
    assert "pileup" in weights
    assert "WallTime" not in weights


def test_a_new_production_starts_from_ever_looser_jobs():
    learner = Learner(TARGET, "mle")
    assert learner.predict({"job_type": "reco"}).basis[0] == 0
    learner.observe(production(30, 10, job_type="reco", version="v1", production="001"))
    learner.observe(production(30, 20, job_type="reco", version="v2", production="2"))
    learner.observe(production(30, 60, job_type="strip", version="v1", production="3"))
    new = [
        {"job_type": "reco", "version": "v1", "production": "0001"},
        {"job_type": "reco", "version": "v2", "production": 9},
        {"job_type": "reco", "version": "v3"},
        {"job_type": "merge"},
    ]
    table = learner.predict(as_job_table(new))
    assert table.estimate == pytest.approx([10, 20, 15, 30])
    assert table.support.tolist() == [30, 30, 60, 90]
    assert table.basis.tolist() == [2, 1, 1, 1]
    assert table.level.tolist() == [0, 1, 2, 3]
    for row, job in enumerate(new):
        alone = learner.predict(read_job(job))
        assert [column[0] for column in alone] == [column[row] for column in table]


def test_the_loop_says_which_jobs_each_production_started_from():
    starts = learning_loop(steady(3000), TARGET).similar
    assert [(start.group.split(", ")[-1], start.similar) for start in starts] == [
        ("production=12001", None),
        ("production=12002", "job_type=DataReconstruction, version=v43r1"),
        ("production=12003", "job_type=DataReconstruction"),
    ]


def test_a_new_production_borrows_slopes_but_not_the_level():
    events = np.tile([10.0, 20.0], 100)
    learner = Learner("runtime")
    learner.observe(
        production(200, 1, job_type="a", production="1").assign(events=events, runtime=3 * events)
    )
    learner.observe(production(20, 1, job_type="a", production="2", events=10, runtime=100))
    estimate = learner.predict({"job_type": "a", "production": "2", "events": "20"}).estimate
    assert estimate == pytest.approx([130])


def test_a_batch_log_goes_by_user_name_and_queue():
    rows = [("ann", "sim", "short", 10), ("ann", "fit", "long", 30), ("bob", "plot", "long", 80)]
    learner = Learner("runtime", "mle")
    learner.observe(as_job_table(pd.DataFrame(rows, columns=["user", "name", "queue", "runtime"])))
    new = [("ann", "sim", "long"), ("ann", "x", None), ("cy", "plot", None), ("cy", "x", "long")]
    found = learner.predict(as_job_table(pd.DataFrame(new, columns=["user", "name", "queue"])))
    assert found.estimate == pytest.approx([10, 20, 80, 55])
    assert found.basis.tolist() == [2, 2, 1, 1]


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("method", ["mle", "linear"])
def test_a_shift_is_reported_within_500_jobs_and_recovered_from(method, timed, sign):
    jobs = steady(60_000, job_type="stripping", seed=3)
    jobs = jobs if timed else jobs.drop(columns=TIMES)
    at = int(jobs["run"].searchsorted(jobs["run"][50_000]))
    jobs[TARGET] = jobs[TARGET].where(jobs["state"] == "completed")
    jobs = jobs.drop(columns="cpu_time")
    jobs.loc[at:, TARGET] += sign * 3 * 0.72
    result = learning_loop(jobs, TARGET, method)
    [event] = result.drift
    assert abs(event.position - at) <= 3
    assert event.job_id == jobs["job_id"][event.position]
    assert event.run == jobs["run"][event.position]
    assert event.delay <= 500
    in_flight = jobs["end"][:at].gt(jobs["submit"][at]).sum() if timed else 0
    assert at < event.noticed_position <= at + 500 + in_flight
    assert event.after - event.before == pytest.approx(sign * 3 * 0.72, rel=0.4)
    former, later = slice(40_000, at), slice(at + 1000, at + 2000)
    assert rmse(result, jobs, later) < 1.1 * rmse(result, jobs, former)
    never_forgetting = learning_loop(jobs, TARGET, method, drift=False)
    assert never_forgetting.drift == []
    assert rmse(never_forgetting, jobs, later) > 2 * rmse(result, jobs, former)


@pytest.mark.parametrize("job_type", ["reconstruction", "stripping"])
def test_a_steady_year_raises_at_most_one_alarm_and_keeps_its_quantiles(job_type):
    jobs = steady(300_000, job_type=job_type, seed=1)
    for method, target in (("mle", TARGET), ("linear", TARGET), ("mle", "memory")):
        result = learning_loop(jobs, target, method, q=0.99, more_q=[0.5])
        assert len(result.drift) <= 1
        actual = successes(jobs, target)
        assert np.mean(actual > result.quantile) == pytest.approx(0.01, abs=0.002)
        assert np.mean(actual > result.more_quantiles[0.5]) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("method", METHODS)
def test_a_stored_learner_goes_on_as_the_original(method, tmp_path):
    jobs = steady(1500).assign(production="1", version="v1")
    jobs.loc[1000:, TARGET] += 9
    learner = Learner(TARGET, method)
    assert learner.observe(jobs[:1100]) == []
    write_model(tmp_path / "model", "jobs", learner.to_state(), {})
    loaded = Learner.from_state(read_model(tmp_path / "model")[1])
    [event] = loaded.observe(jobs[1100:])
    assert learner.observe(jobs[1100:]) == [event]
    assert abs(int(event.job_id.split("-")[-1]) - 1001) <= 5
    assert f"from job {event.job_id} on (run {event.run}," in str(event)

    before = pickle.dumps(loaded.to_state())
    found = loaded.predict(jobs[1400:])
    np.testing.assert_array_equal(found.quantile, learner.predict(jobs[1400:]).quantile)
    assert found.estimate.mean() == pytest.approx(jobs[TARGET][1000:].mean(), abs=2)
    assert pickle.dumps(loaded.to_state()) == before


def test_a_job_far_outside_the_history_is_not_extrapolated_to_nothing():
    events = np.tile([90.0, 110.0], 100)
    learner = Learner(TARGET)
    learner.observe(as_job_table({"events": events, TARGET: 30 - events / 10}))
    found = learner.predict(as_job_table({"events": [120, 5000, 10]}))
    assert found.estimate == pytest.approx([18, 16, 29])


def test_a_quantile_stays_near_what_jobs_have_needed():
    learner = Learner("runtime", "mle")
    for user in range(60):
        learner.observe(as_job_table({"user": [user] * 2, "runtime": [1, 1000]}))
    assert learner.predict({"user": 7}).quantile == pytest.approx([2 * 500.5])


def test_a_damaged_state_is_refused():
    learner = Learner(TARGET)
    learner.observe(steady(50))
    state = learner.to_state()
    state["groups"]["models"] = state["groups"]["models"][:, :, :2]
    with pytest.raises(ValueError, match="models has the shape"):
        Learner.from_state(state)


def test_the_groups_are_bounded_and_the_idle_go_first(monkeypatch):
    monkeypatch.setattr(group_store, "MAX_GROUPS", 40)
    learner = Learner("runtime", "mle")
    for first in range(0, 200, 10):
        users = ["regular", *(f"guest{i}" for i in range(first, first + 10))]
        learner.observe(as_job_table({"user": users, "runtime": [5] + [50] * 10}))
        assert len(learner.to_state()["groups"]["keys"]) <= 40
    found = learner.predict(as_job_table({"user": ["regular", "guest199", "guest0"]}))
    assert found.support.tolist() == [20, 1, 220]
    assert found.estimate[0] == 5


def test_the_kernel_follows_a_curve_that_the_line_cannot():
    rng = np.random.default_rng(0)
    events = rng.uniform(1, 10, 600)
    jobs = pd.DataFrame({"events": events, "runtime": 3 + np.sin(events) + rng.normal(0, 0.1, 600)})
    linear, kernel = (learning_loop(jobs, "runtime", method) for method in ("linear", "kernel"))
    assert rmse(kernel, jobs, target="runtime") < 0.3 * rmse(linear, jobs, target="runtime")
    assert np.mean(jobs["runtime"] > kernel.quantile) < 0.07
    assert list(kernel.weights) == ["events"]


def test_the_kernel_forgets_the_jobs_before_a_shift():
    jobs = steady(5000).drop(columns=[*TIMES, "production", "version"])
    jobs.loc[3500:, TARGET] += 3 * 2.7
    result = learning_loop(jobs, TARGET, "kernel")
    assert len(result.drift) == 1
    assert rmse(result, jobs, slice(4000, 5000)) < 1.1 * rmse(result, jobs, slice(1000, 3500))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"every": 0}, "every must"),
        ({"features": ["cpu_time"]}, "only after"),
        ({"features": ["pileup"]}, "no column 'pileup'"),
        ({"features": ["version"]}, "categories"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        learning_loop(steady(10), **{"target": TARGET, **options})


def test_the_job_path_does_not_import_scikit_learn():
    ours = "kernreg.jobs.methods.productions.learning_loop, kernreg.workload.analysis"
    code = f"import sys, {ours}; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "kernreg.jobs.methods.productions.learner" in modules
    assert "sklearn" not in modules
