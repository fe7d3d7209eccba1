"""A whole grid in one model: users beside productions, mixed jobs, shifts and odd records."""

import pickle

import numpy as np
import pandas as pd
import pytest

from kernreg import DataWarning, JobPredictor
from kernreg.common.errors import collected_warnings

HOUR, DAY, T0 = 3600, 86400, 1.75e9
JOB = {"job_type": "sim", "production": "1", "events": 100}
pytestmark = pytest.mark.filterwarnings("error::kernreg.DataWarning")


def jobs_of(seconds, n=400, noise=0.05, gap=600, at=0, seed=0, **columns):
    """Jobs that take about `seconds`, submitted every `gap` seconds."""
    rng, submit = np.random.default_rng(seed), T0 + at + gap * np.arange(n)
    runtime = seconds * rng.lognormal(0, noise, n)
    times = {"submit": submit, "start": submit + 60, "end": submit + 60 + runtime}
    usage = {"runtime": runtime, "cpu_time": runtime, "memory": 2e9 * rng.lognormal(0, 0.05, n)}
    return pd.DataFrame({"state": "completed", "hs06": 10.0} | JOB | times | usage | columns)


def tasks_of(user, name, seconds, n=40, **columns):
    return jobs_of(seconds, n, job_type="User", production=None, user=user, name=name, **columns)


def fitted(*parts, **options):
    return JobPredictor(**options).observe(pd.concat(parts, ignore_index=True))


@pytest.mark.parametrize("events", [100, np.nan])
def test_user_jobs_go_by_user_and_task_beside_productions(events):
    named = jobs_of(5000, user="lhcbprod", name=[f"00000001_{i}" for i in range(400)])
    tasks = [("ada", "fit", 100), ("ada", "scan", 400), ("bob", "fit", 10_000)]
    model = fitted(named, tasks_of("cy", "x", 50), *(tasks_of(*t, events=events) for t in tasks))
    user_job = {"job_type": "User", "events": events}
    for user, name, seconds in tasks:
        answer = model.predict(job := user_job | {"user": user, "name": name})
        assert answer["runtime_estimate"] == pytest.approx(seconds, rel=0.03)
        assert answer["runtime_request"] < 1.3 * seconds
        assert model.explain(job)["targets"]["runtime"]["basis"] == "own"
    assert model.explain(job)["targets"]["runtime"]["group"] == "job_type=User, user=bob, name=fit"
    ada, bob = (model.predict(user_job | {"user": user, "name": "new"}) for user in ("ada", "bob"))
    assert ada["runtime_estimate"] < bob["runtime_estimate"] / 3 and ada["runtime_request"] > 400
    answer = model.predict(JOB | {"user": "other", "name": "new"})
    assert answer["support"] == 400 and answer["runtime_request"] < 5700


def test_a_job_type_without_a_time_per_event_still_has_a_basis():
    model = fitted(jobs_of(5000), tasks_of("ada", "fit", 100, events=np.nan))
    job = {"job_type": "User", "user": "ada", "name": "fit"}
    assert model.predict(job)["basis"] == model.predict([job])["basis"][0] == "own"
    assert model.predict(job)["time_per_event_request"] is None


def test_names_that_never_recur_leave_a_users_jobs_together():
    model = fitted(jobs_of(5000), tasks_of("ada", [f"job{i}" for i in range(300)], 100, 300))
    answer = model.predict({"job_type": "User", "user": "ada", "name": "next", "events": 100})
    assert answer["support"] > 250 and 105 < answer["runtime_request"] < 125


def test_another_label_that_tells_jobs_apart_is_used_or_pointed_out():
    step = np.tile(["gauss", "boole"], 200)
    jobs = jobs_of(np.where(step == "gauss", 5000, 500))
    answers = fitted(jobs.assign(name=step)).predict([JOB | {"name": name} for name in step[:2]])
    assert answers["runtime_estimate"].tolist() == pytest.approx([5000, 500], rel=0.02)
    with pytest.warns(DataWarning, match="'stage' tells like jobs apart"):
        fitted(jobs.assign(stage=step))
    fitted(jobs.assign(stage=step), features=["stage"])
    assert (
        fitted(jobs.assign(queue=np.sort(step))).predict(JOB | {"queue": "boole"})["support"] == 400
    )


@pytest.mark.parametrize("method", ["mle", "linear"])
@pytest.mark.parametrize("gap", [1, 10, 600])
@pytest.mark.parametrize("shape", ["two modes", "heavy tail", "rare blow-ups"])
def test_the_estimate_of_mixed_jobs_is_their_mean_and_they_raise_no_alarm(shape, gap, method):
    rng, n = np.random.default_rng(1), 6000
    factors = {
        "two modes": np.where(rng.random(n) < 0.5, 10, 1),
        "heavy tail": rng.lognormal(0, 1.2, n),
        "rare blow-ups": np.where(rng.random(n) < 0.005, 100, 1),
    }[shape]
    events = rng.integers(80, 120, n)
    jobs = jobs_of(10.0 * events * factors, n, gap=gap, events=events)
    model, new = fitted(jobs, method=method), jobs[list(JOB)]
    total = model.predict(new)["runtime_estimate"].sum()
    assert total == pytest.approx(jobs["runtime"].sum(), rel=0.03)
    assert model.forecast(new)["core_hours"]["estimate"] == pytest.approx(total / HOUR)
    assert model.summary()["shifts"] == []


def test_a_shift_is_noticed_within_a_day_and_remembered():
    before, after = jobs_of(5000, noise=0.12), jobs_of(6750, 144, 0.12, at=400 * 600, seed=1)
    model = pickle.loads(pickle.dumps(fitted(before, targets=["runtime"]).observe(after)))
    [shift] = model._fitted.models["runtime"].shifts
    assert shift.group == "job_type=sim, production=1"
    assert shift.change == pytest.approx(0.35, abs=0.06)
    assert abs(shift.began - after["submit"][0]) < 3 * HOUR < shift.noticed - shift.began < DAY / 2
    assert model.predict(JOB)["runtime_estimate"] == pytest.approx(6750, rel=0.03)


def test_a_short_odd_spell_is_no_shift_and_a_small_lasting_one_is():
    slower = np.arange(6000) >= 3000
    spell = slower & (np.arange(6000) < 3150)
    found = [
        fitted(jobs_of(500 * factor, 6000, 0.1, gap=30), targets=["runtime"]).summary()["shifts"]
        for factor in (1 + 0.4 * spell, 1 + 0.1 * slower)
    ]
    assert found[0] == [] and [round(shift["change"], 1) for shift in found[1]] == [0.1]


@pytest.mark.parametrize("cpu_time", [50, 4000])
def test_stalled_jobs_do_not_raise_the_request(cpu_time):
    jobs = jobs_of(5000, 3000, 0.1)
    stalled = jobs[::33].assign(state="Stalled", runtime=DAY, cpu_time=cpu_time)
    others = jobs.drop(stalled.index)
    models = fitted(others), fitted(others, stalled.assign(end=stalled["start"] + DAY))
    without, beside = (model.predict(JOB)["runtime_request"] for model in models)
    assert beside == pytest.approx(without, rel=0.002) and without < 6200


@pytest.mark.parametrize(
    "column, value, row",
    [
        *(("hs06", value, row) for value in (10_000, 0.01) for row in (0, 200)),
        *(("events", value, 200) for value in (1, 1e9)),
        ("file_size", 1e15, 200),
    ],
)
@pytest.mark.parametrize("size", [np.nan, 1e9])
def test_one_odd_input_is_reported_and_changes_little(column, value, row, size):
    jobs = jobs_of(5000, file_size=size * np.linspace(0.9, 1.1, 400), job_id=range(400))
    if column == "file_size" and np.isnan(size):
        jobs["file_size"] = 1e9
    new = [JOB | {"events": 200, "file_size": size}, JOB | {"hs06": 10}]
    expected = fitted(jobs).predict(new).filter(like="time")
    jobs[column] = jobs[column].mask(jobs.index == row, value)
    with pytest.warns(DataWarning, match=rf"1 job with a power.*\(first: {row}\)") as caught:
        found = fitted(jobs).predict(new).filter(like="time")
    assert len(caught) == 1
    pd.testing.assert_frame_equal(found, expected, rtol=0.02)


@pytest.mark.parametrize("column", ["memory", "runtime"])
def test_one_huge_result_raises_the_level_by_at_most_a_quarter(column):
    jobs = jobs_of(500).drop(columns="end")
    expected = fitted(jobs).predict(JOB)[f"{column}_request"]
    jobs.loc[300, column] *= 2000
    assert fitted(jobs).predict(JOB)[f"{column}_request"] < 1.4 * expected


def test_a_cpu_time_that_no_node_can_give_is_reported_and_left_out():
    jobs = jobs_of(5000)
    jobs.loc[200, "cpu_time"] = 1e9
    with pytest.warns(DataWarning, match="1 job with a .* that cannot be true"):
        assert fitted(jobs).predict(JOB)["time_per_event_estimate"] == pytest.approx(500, rel=0.01)


def test_a_job_without_cores_goes_by_its_productions_many_jobs_and_not_by_one_wide_one():
    jobs = jobs_of(5000, cpus=np.where(np.arange(400) == 390, 64, 1))
    for model in (fitted(jobs), pickle.loads(pickle.dumps(fitted(jobs)))):
        assert model.predict(JOB) == model.predict(JOB | {"cpus": 1})


def test_the_slow_last_jobs_of_an_export_do_not_raise_the_request():
    jobs = jobs_of(10_000, 6000, 0.15, gap=60)
    whole, cut = (fitted(part) for part in (jobs, jobs[jobs["end"] < jobs["submit"].max()]))
    assert whole.predict(JOB)["runtime_request"] < 1.03 * cut.predict(JOB)["runtime_request"]


@pytest.mark.parametrize(
    "job",
    [
        *(JOB | {"events": events} for events in (-5, 1e308, np.inf)),
        *(JOB | wrong for wrong in ({"file_size": -3e9}, {"cpus": -4}, {"job_type": "x"})),
        {"evnets": 5},
    ],
)
def test_a_job_that_makes_no_sense_gets_no_answer_and_stops_no_other(job):
    model = fitted(jobs_of(5000))
    with collected_warnings():
        answers = model.predict([JOB, job])
    assert answers["basis"].tolist() == ["own", "none"]
    assert answers["runtime_request"].isna().tolist() == [False, True]
    assert model.predict(job)["basis"] == "none"


def test_events_that_are_no_number_stop_no_other_job():
    with pytest.warns(DataWarning, match="1 job whose events cannot be .* row 2"):
        answers = fitted(jobs_of(5000)).predict([JOB, JOB | {"events": "many"}])
    assert answers["basis"].tolist() == ["own", "none"]


def test_a_node_with_an_absurd_power_counts_as_unknown():
    model = fitted(jobs_of(5000))
    assert model.predict(JOB | {"hs06": 10_000}) == model.predict(JOB)


def test_a_job_without_events_does_not_stop_the_requests_for_dirac(run_cli, tmp_path):
    fitted(jobs_of(5000)).save(tmp_path / "model")
    pd.DataFrame([JOB, JOB | {"events": None}, JOB]).to_csv(tmp_path / "new.csv", index=False)
    result = run_cli("request", tmp_path / "model", tmp_path / "new.csv", "--format", "dirac")
    assert (result.stdout.count("CPUTime"), result.stdout.count("MinRAM")) == (2, 3)
    assert "job '2': DIRAC's CPUTime needs" in result.stderr


@pytest.mark.parametrize("sized", [True, False])
def test_events_tell_the_cost_of_a_new_event_type_only_where_productions_are_sized(sized):
    rng = np.random.default_rng(0)
    costs = rng.lognormal(3, 1.2, 40)
    events = np.ceil(20_000 / (costs if sized else rng.permutation(costs)))
    parts = (
        jobs_of(cost * n, 30, seed=i, events=n, production=str(i), event_type=str(i))
        for i, (cost, n) in enumerate(zip(costs, events, strict=True))
    )
    new = JOB | {"production": "new", "event_type": "new"}
    model = fitted(*parts)
    few, many = (model.predict(new | {"events": n})["runtime_request"] for n in (200, 4000))
    assert 20_000 < few < many < 50_000 if sized else many == pytest.approx(20 * few, rel=0.1)
    # In a slot the events are ours to choose, and say nothing.
    assert model.events_that_fit(new, 50_000) < 500
