"""What JobPredictor answers, and what each kind of record teaches it."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from job_logs import GIB, HOUR, T0, around, busy_log, series

from kernreg import DataWarning, InputError, JobPredictor, replay, synthetic_jobs

JOB = {"user": "ada", "name": "fit", "cpus": 1}
METHODS = ["history", "mle", "linear"]


def ask(predictor, **changes):
    return predictor.predict(JOB | changes)["runtime_request"]


@pytest.fixture(scope="module")
def site():
    return JobPredictor(search=False).observe(busy_log(1500))


def test_steady_jobs_get_their_usual_time_and_a_little_more():
    predictor = JobPredictor().observe(series(around(1000, 100), requested_time=24 * HOUR))
    answer = predictor.predict(JOB | {"requested_time": 24 * HOUR})
    assert answer["runtime_estimate"] == pytest.approx(1000, rel=0.04)
    assert 1060 < answer["runtime_request"] < 1400
    assert answer["basis"] == "own"
    assert 5 < answer["support"] <= 100
    assert answer["memory_request"] is answer["time_per_event_estimate"] is None


def test_one_job_supports_an_answer_once():
    answer = JobPredictor().observe(series([600])).predict(JOB)
    assert answer["runtime_estimate"] == pytest.approx(600, rel=1e-3)
    assert answer["runtime_request"] > 600
    assert answer["support"] == pytest.approx(1)


def test_a_users_programs_are_kept_apart():
    names = np.tile(["quick", "slow"], 40)
    runtimes = np.where(names == "quick", 60, 3 * HOUR) * around(1, 80)
    predictor = JobPredictor().observe(series(runtimes, name=names))
    assert 60 < ask(predictor, name="quick") < 300
    assert 3 * HOUR < ask(predictor, name="slow") < 4.5 * HOUR


def test_users_of_one_program_are_kept_apart():
    users = np.tile(["ada", "bob"], 30)
    predictor = JobPredictor().observe(series(np.where(users == "ada", 100, 1e4), user=users))
    assert 100 < ask(predictor) < 400
    assert 1e4 < ask(predictor, user="bob") < 1.2e4


def test_a_nightly_job_outlasts_a_flood_of_its_users_other_jobs():
    predictor = JobPredictor(search=False).observe(series(around(3 * HOUR, 10), name="nightly"))
    predictor.observe(series(around(30, 3000), 10))
    for job in (JOB | {"name": "nightly"}, {"user": "ada", "name": "nightly"}):
        answer = predictor.predict(job)
        assert answer["runtime_estimate"] == pytest.approx(3 * HOUR, rel=0.1)
        assert answer["runtime_request"] > 3 * HOUR


def test_a_new_user_falls_back_on_similar_jobs_then_on_their_own_request():
    job = JOB | {"user": "new", "requested_time": 2 * HOUR, "requested_memory": GIB}
    alone = JobPredictor().predict(job)
    assert (alone["runtime_request"], alone["memory_request"]) == (2 * HOUR, GIB)
    assert (alone["basis"], alone["support"]) == ("none", 0)
    assert JobPredictor().predict(JOB)["runtime_request"] is None

    names = np.repeat(["fit", "other"], 40)
    log = series(np.where(names == "fit", 1000, 10), name=names, requested_time=2 * HOUR)
    answer = JobPredictor().observe(log).predict(job)
    assert answer["basis"] == "similar"
    assert answer["runtime_estimate"] == pytest.approx(1000, rel=0.01)
    assert 1000 < answer["runtime_request"] <= 2 * HOUR


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("state", ["failed", "cancelled"])
@pytest.mark.parametrize("crashes", [1, 20, 600])
def test_early_crashes_never_lower_a_request(method, state, crashes):
    sizes = {"requested_time": 10 * HOUR}
    log = series(around(HOUR, 60, 0.3), memory=around(GIB, 60), **sizes)
    predictor = JobPredictor(method).observe(log)
    before = predictor.predict(JOB | sizes)
    predictor.observe(series(around(20, crashes, 1), 60, state=state, memory=1e6, **sizes))
    after = predictor.predict(JOB | sizes)
    assert after["runtime_request"] >= before["runtime_request"]
    assert after["memory_request"] >= before["memory_request"]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("state", ["timeout", "failed"])
def test_a_job_stopped_at_its_limit_needs_more(method, state):
    predictor = JobPredictor(method).observe(series(around(1000, 60), requested_time=1500))
    predictor.observe(series([1500], 60, state=state, requested_time=1500))
    assert ask(predictor, requested_time=1500) > 2000


def test_short_timeouts_do_not_lower_the_estimate_of_a_long_job():
    predictor = JobPredictor().observe(series(around(3 * HOUR, 20)))
    predictor.observe(series([600] * 30, 20, state="timeout"))
    assert predictor.predict(JOB)["runtime_estimate"] > 2.5 * HOUR


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("sampled", [0.5 * GIB, np.nan])
def test_an_out_of_memory_kill_needed_more_than_its_limit(method, sampled):
    limit = {"requested_memory": 2 * GIB}
    predictor = JobPredictor(method).observe(series([60] * 40, memory=around(GIB, 40), **limit))
    predictor.observe(series([30], 40, state="out_of_memory", memory=sampled, **limit))
    assert predictor.predict(JOB | limit)["memory_request"] > 2 * GIB


@pytest.mark.parametrize("finished, running", [(10, 1), (30, 3), (100, 10)])
def test_running_jobs_are_lower_bounds(finished, running):
    predictor = JobPredictor().observe(series(around(600, finished)))
    before, start = ask(predictor), T0 + finished * 4 * HOUR
    jobs = [
        JOB | {"job_id": f"r{i}", "state": "running", "submit": start, "start": start}
        for i in range(running)
    ]
    predictor.observe(jobs, now=start + 10)
    assert before <= ask(predictor) < 1.2 * before
    assert predictor.predict(JOB, now=start + 5 * HOUR)["runtime_request"] > 5 * HOUR
    assert ask(predictor.observe(jobs, now=start + 2 * HOUR)) > 2 * HOUR


def test_a_running_record_long_past_its_limit_is_ignored():
    lost = JOB | {"job_id": "lost", "state": "running", "start": T0, "requested_time": HOUR}
    predictor = JobPredictor().observe(series(around(600, 20))).observe(lost)
    assert ask(predictor) < 1000


def test_jobs_that_never_started_teach_nothing():
    predictor = JobPredictor().observe(series(around(600, 20)))
    before = predictor.predict(JOB)["runtime_estimate"]
    predictor.observe(series([np.nan] * 30, 20, state="cancelled", start=np.nan, every=1))
    assert predictor.predict(JOB)["runtime_estimate"] == pytest.approx(before, rel=0.02)
    assert predictor.summary()["targets"]["runtime"]["checked"] == 19


def test_the_cap_is_off_unless_asked_for():
    log = series(around(1000, 50), requested_time=24 * HOUR)
    free = JobPredictor().observe(log).predict(JOB | {"requested_time": 300})
    assert free["runtime_estimate"] == pytest.approx(1000, rel=0.1)
    assert free["runtime_request"] > 1050
    assert ask(JobPredictor(cap=True).observe(log), requested_time=300) <= 300


@pytest.mark.parametrize("method", ["history", "mle"])
def test_requests_fed_back_as_limits_follow_a_doubling_of_the_run_time(method):
    needs = np.concatenate([around(1000, 60), around(2000, 70, seed=1)])
    predictor, limits = JobPredictor(method), []
    for number, need in enumerate(needs):
        limit = ask(predictor, requested_time=limits[-1] if limits else 4 * HOUR)
        state = "timeout" if need > limit else "completed"
        predictor.observe(series([min(need, limit)], number, state=state, requested_time=limit))
        limits.append(limit)
    killed = needs > limits
    assert np.median(limits[40:60]) < 1500
    assert killed[60] and limits[61] > limits[60]
    assert killed[60:].sum() <= 7
    assert 2000 < np.median(limits[-20:]) < 4000


def test_requests_stay_tight_once_they_have_replaced_the_users_limits():
    log = series(around(1000, 100), requested_time=around(1200, 100, seed=1))
    assert 1050 < ask(JobPredictor().observe(log), requested_time=24 * HOUR) < 2500


def test_a_new_name_keeps_its_own_limit_unless_every_job_has_one():
    sizes = {"memory": around(GIB, 60), "requested_memory": 32 * GIB}
    new = JOB | {"name": "new", "requested_memory": 32 * GIB}
    recurring = JobPredictor().observe(series([60] * 60, **sizes))
    assert recurring.predict(new)["memory_request"] == 32 * GIB
    assert GIB < recurring.predict(new | JOB)["memory_request"] < 1.5 * GIB
    unique = JobPredictor().observe(series([60] * 60, name=[f"run{n}" for n in range(60)], **sizes))
    assert GIB < unique.predict(new)["memory_request"] < 2 * GIB


def test_a_burst_of_surprises_costs_steady_jobs_little():
    predictor = JobPredictor(search=False).observe(series(around(1000, 100)))
    surprises = series([9 * HOUR] * 300, 100, every=0, user="bob").assign(submit=T0 + 500 * HOUR)
    predictor.observe(surprises.drop(columns=["start", "end"]))
    assert predictor.summary()["targets"]["runtime"]["exceeded"] > 0.5
    assert ask(predictor) < 9 * HOUR / 3


def test_memory_follows_the_number_of_processors():
    predictor = JobPredictor().observe(series([60] * 40, cpus=4, memory=around(4 * GIB, 40)))
    answer = predictor.predict(JOB | {"cpus": 8})
    assert answer["memory_estimate"] == pytest.approx(8 * GIB, rel=0.05)


def test_fewer_processors_never_lower_a_request():
    log = series(around(1000, 80), cpus=16, memory=around(8 * GIB, 80))
    answer = JobPredictor().observe(log).predict(JOB)
    assert answer["memory_request"] > 8.5 * GIB and answer["runtime_request"] > 1060


def test_a_history_without_limits_serves_a_job_with_one():
    predictor = JobPredictor().observe(series(around(1000, 200)))
    assert ask(predictor, requested_time=4 * HOUR, requested_memory=GIB) < 1600


def test_a_kill_with_no_figure_raises_the_request():
    predictor = JobPredictor().observe(series([60] * 40, memory=around(GIB, 40)))
    predictor.observe(series([30], 40, state="out_of_memory"))
    assert predictor.predict(JOB)["memory_request"] > 1.3 * GIB


def test_an_unknown_program_with_no_limit_gets_enough_for_any_of_its_users():
    names = np.tile(["solve", "sort"], 100)
    log = series(np.where(names == "sort", 600, 7200), name=names, every=1000)
    assert ask(JobPredictor().observe(log), name="new") > 7200


def test_mixing_virtual_and_resident_memory_is_reported():
    predictor = JobPredictor().observe(series([60], memory=GIB))
    with pytest.warns(DataWarning, match="mixes virtual and resident"):
        predictor.observe(series([60], 1, memory=GIB, memory_is_virtual=True))


def test_a_table_and_single_jobs_get_the_same_answers(site):
    jobs = busy_log(40, seed=1).set_axis(range(140, 100, -1))
    jobs.loc[120:110, ["user", "name", "requested_time"]] = ["new", None, np.nan]
    jobs.loc[105:, "submit"] += 1e7
    table = site.predict(jobs)
    assert table.index.equals(jobs.index)
    singles = pd.DataFrame([site.predict(job) for job in jobs.to_dict("records")], jobs.index)
    pd.testing.assert_frame_equal(singles.astype(table.dtypes), table, check_exact=True)
    assert site.predict(pl.from_pandas(jobs)).equals(table.reset_index(drop=True))
    assert site.predict(jobs[:0]).columns.equals(table.columns)


def test_predict_ignores_outcomes_and_changes_nothing(site):
    jobs = busy_log(30, seed=2)
    untouched, first = jobs.copy(), site.predict(jobs)
    assert site.predict(jobs.drop(columns=["state", "start", "end", "runtime", "memory"])).equals(
        first
    )
    assert site.predict(jobs).equals(first)
    assert jobs.equals(untouched)


def test_a_mapping_may_be_spelt_as_a_table_may(site):
    job = {"user": "user1", "name": "program1", "cpus": 2, "requested_time": 7200}
    spelt = {"User": "user1", "name": "program1", "CPUs": "2", "Requested Time": timedelta(hours=2)}
    assert site.predict(spelt | {"queue": pd.NA, "requested_memory": ""}) == site.predict(job)
    later = datetime(2030, 1, 1)
    moments = [later, later.replace(tzinfo=UTC), "2030-01-01T01:00+01:00", np.datetime64(later)]
    expected = site.predict(job, now=later.replace(tzinfo=UTC).timestamp())
    assert all(site.predict(job, now=now) == expected for now in moments)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("limit", [timedelta(hours=60), np.timedelta64(60, "h"), "2-12", "60h"])
def test_a_mapping_a_list_and_a_table_come_in_by_one_door(method, limit):
    predictor = JobPredictor(method, search=False).observe(busy_log(200))
    job = {"user": "user1", "name": "program1", "requested_memory": 16 * GIB}
    expected = predictor.predict(job | {"requested_time": 60 * HOUR})
    job |= {"Requested time": limit, "requested_memory": "16G"}
    assert predictor.predict(job) == expected
    for table in ([job], pd.DataFrame([job]), {name: [value] for name, value in job.items()}):
        assert predictor.predict(table)["runtime_request"][0] == expected["runtime_request"]


def test_a_job_may_use_the_names_that_files_use():
    predictor = JobPredictor("linear").observe(synthetic_jobs(600))
    ours, theirs = {"events": 200}, {"NumberOfEvents": 200}
    assert predictor.predict(theirs) == predictor.predict(ours) != predictor.predict({})
    assert predictor.predict([theirs]).equals(predictor.predict([ours]))
    assert predictor.predict(ours | {"EventInputStat": 9e4}) == predictor.predict(ours)


def test_setting_an_argument_takes_effect_or_raises():
    predictor = JobPredictor()
    predictor.risk = 0.2
    predictor.observe(series(around(600, 300)))
    assert predictor.summary()["targets"]["runtime"]["risk"] == 0.2
    with pytest.raises(AttributeError, match="risk cannot change"):
        predictor.risk = 0.01
    predictor.search = False
    assert predictor.observe(series(around(600, 300), 300)).search_history("runtime") == ()


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: JobPredictor(risk=5), "5% is 0.05"),
        (lambda: JobPredictor(memory_risk=0), "memory_risk"),
        (lambda: JobPredictor(risk=float("nan")), "risk"),
        (lambda: JobPredictor("forest"), "history, mle"),
        (lambda: JobPredictor(targets=["disk"]), "runtime, time_per_event"),
        (lambda: JobPredictor(random_state=-1), "seed"),
        (lambda: JobPredictor().predict({"cpus": "many"}), "cpus must be a number"),
        (lambda: JobPredictor().predict(JOB, now="soon"), "now must be"),
        (lambda: JobPredictor().observe("jobs.csv"), "read_jobs"),
        (lambda: JobPredictor().recurring(["runtime"]), "cannot be grouped by 'runtime'"),
    ],
)
def test_bad_arguments_name_their_cause(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_only_the_chosen_targets_are_learnt():
    predictor = JobPredictor(targets=["memory"]).observe(busy_log(50))
    assert [*predictor.predict(JOB)] == ["memory_estimate", "memory_request", "support", "basis"]


def test_auto_chooses_by_the_columns():
    production = synthetic_jobs(1500, trigger_change=False)
    predictor = JobPredictor().observe(production[:1200])
    assert predictor.method_ == "linear"
    answers, actual = predictor.predict(production[1200:]), production["time_per_event"][1200:]
    assert answers["time_per_event_estimate"].mean() == pytest.approx(actual.mean(), rel=0.1)
    assert 0 < (actual > answers["time_per_event_request"]).mean() < 0.12

    bare = production[["job_id", "production", "time_per_event"]][:50]
    assert JobPredictor().observe(bare).method_ == "mle"
    assert JobPredictor().observe(busy_log(20)).method_ == "history"


@pytest.mark.parametrize("method", ["mle", "linear"])
def test_the_lhcb_methods_take_a_running_job_as_a_lower_bound(method):
    predictor = JobPredictor(method).observe(series(around(600, 50)))
    before, start = ask(predictor), T0 + 50 * 4 * HOUR
    running = {"job_id": "r", "state": "running", "submit": start, "start": start}
    predictor.observe(JOB | running | {"requested_time": 9 * HOUR}, now=start + 10)
    assert ask(predictor) == before
    assert predictor.predict(JOB, now=start + 5 * HOUR)["runtime_request"] > 5 * HOUR
    assert predictor.predict(JOB, now=start + 100 * HOUR)["runtime_request"] == before


@pytest.mark.parametrize("method", METHODS)
def test_a_stranger_keeps_their_own_limit(method):
    predictor = JobPredictor(method).observe(series(around(600, 50), requested_time=HOUR))
    assert ask(predictor, user="new", name="other", cpus=512, requested_time=2e5) >= 2e5


def test_the_risk_holds_while_run_times_keep_growing():
    growth = 2 ** (np.arange(5000) / 700)
    runtimes = np.random.default_rng(0).lognormal(6, 1, 5000) * growth
    log = series(runtimes, every=500, user=[f"user{i % 7}" for i in range(5000)])
    assert replay(log, search=False).scores["killed"] <= 0.055
