"""Every job counts once, whichever way its records come in: as files, as updates or one by one."""

import numpy as np
import pandas as pd
import pytest
from job_logs import GIB, HOUR, T0, around, busy_log, series

from kernreg import JobPredictor, read_jobs
from kernreg.jobs.store import job_store
from kernreg.jobs.store.job_store import Observed

RESULTS = ["end", "runtime", "memory"]


@pytest.fixture(params=["files", "updates", "alone"])
def jobs_of(request, tmp_path):
    """The jobs that several exports come to."""

    def read(*tables):
        if request.param == "files":
            paths = [tmp_path / f"{number}.csv" for number in range(len(tables))]
            for table, path in zip(tables, paths, strict=True):
                pd.DataFrame(table).to_csv(path, index=False)
            return JobPredictor().observe(read_jobs(paths)).records()
        model = JobPredictor()
        for table in map(pd.DataFrame, tables):
            for part in table.to_dict("records") if request.param == "alone" else [table]:
                model.observe(part)
        assert model.summary()["jobs"] == len(model.records())
        return model.records()

    return read


def as_of(log, now):
    """An export at that moment."""
    log = log[log["submit"] <= now]
    open_, waiting = log["end"] > now, log["start"] > now
    state = np.where(open_, np.where(waiting, "pending", "running"), log["state"])
    blanked = {name: log[name].mask(open_) for name in RESULTS}
    return log.assign(state=state, start=log["start"].mask(waiting), **blanked)


def sorted_by_end(jobs, columns):
    return jobs[columns].sort_values(columns).reset_index(drop=True)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("named", [True, False])
def test_any_cutting_overlap_order_and_columns_give_the_same_jobs(jobs_of, named, seed):
    generator, log = np.random.default_rng(seed), busy_log(40, seed).assign(cluster="north")
    optional = ["cluster", "memory", "cpus", "requested_memory", "name"]
    optional += ["submit", "start"] if named else []
    log = log if named else log.drop(columns="job_id")
    exports = [log[:25], log[15:]]
    for _ in range(5):
        first, last = np.sort(generator.integers(0, len(log), 2))
        export = as_of(log[first : last + 1], generator.choice(log["end"][last:]))
        dropped = generator.choice(optional, generator.integers(0, 3), replace=False)
        exports += [export.drop(columns=dropped).sample(frac=1, random_state=seed)] * (1 + seed % 2)
    exports = [exports[i] for i in generator.permutation(len(exports)) if len(exports[i])]
    columns = [*RESULTS, "user", "name", "state", "submit", "start", "cpus", "requested_memory"]
    found, expected = jobs_of(*exports), JobPredictor().observe(log).records()
    pd.testing.assert_frame_equal(sorted_by_end(found, columns), sorted_by_end(expected, columns))


@pytest.mark.parametrize("runtime", [{}, {"runtime": 60.0}])
def test_an_id_alone_may_come_again_in_another_run(jobs_of, runtime):
    first = pd.DataFrame({"job_id": range(1, 41), "name": "align", "memory": GIB, **runtime})
    second = first.assign(memory=8 * GIB)
    jobs = jobs_of(first, second, first, second.assign(cpus=2))
    assert jobs["memory"].value_counts().to_dict() == {GIB: 40, 8 * GIB: 40}


def test_an_id_comes_again_in_another_year_or_cluster(jobs_of):
    log = series([60, 70])
    later = log.assign(**{name: log[name] + 3e7 for name in ("submit", "start", "end")})
    assert len(jobs_of(log, later, log)) == 4
    assert len(jobs_of(*(part.drop(columns="submit") for part in (log, later, log)))) == 4
    assert len(jobs_of(log.assign(cluster="a"), log.assign(cluster="b"), log)) == 4


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("dropped", [["job_id"], ["job_id", "user"], ["job_id", "submit"]])
def test_what_identifies_a_job_may_come_and_go(jobs_of, dropped, step):
    log = series([60, 70, 80], memory=GIB)
    exports = [log.drop(columns=[*dropped, "memory"]), log.drop(columns="job_id"), log]
    assert jobs_of(*exports[::step])["memory"].tolist() == [GIB] * 3


def test_jobs_without_ids_are_corrected_if_they_have_times_of_day(jobs_of):
    log = series([60, 70, 80], every=0, memory=GIB).drop(columns="job_id")
    assert jobs_of(log.assign(memory=10 * GIB), log)["memory"].tolist() == [GIB] * 3
    dated = log[:1].assign(submit="2024-03-01", start=None, end="2024-03-02")
    assert len(jobs_of(dated, dated.assign(memory=2 * GIB))) == 2


def test_an_id_and_a_peak_complete_a_job(jobs_of):
    log = series([60, 70], memory=GIB)
    jobs = jobs_of(log.drop(columns="memory"), log[["job_id", "memory"]])
    assert jobs[["runtime", "memory"]].values.tolist() == [[60, GIB], [70, GIB]]


def test_another_users_job_is_no_correction(jobs_of):
    assert len(jobs_of(series([60]), series([90]).assign(user="someone else"))) == 2


def test_tasks_that_share_an_id_and_a_submission_are_not_corrections(jobs_of):
    tasks = series([60, 70, 80, 90]).assign(job_id=7, submit=T0)
    assert sorted(jobs_of(tasks[:2], tasks[2:], tasks[::-1])["runtime"]) == [60, 70, 80, 90]


@pytest.mark.parametrize("step", [1, -1])
def test_a_requeued_job_and_a_pending_array_leave_no_open_record(jobs_of, step):
    final = series([600.0] * 3, 1).assign(job_id=["40", "99_1", "99_2"])
    first_run = final[:1].assign(submit=T0, start=T0 + 5, state="running", end=None, runtime=None)
    array = first_run.assign(job_id="99_[1-2]", state="pending", start=None)
    jobs = jobs_of(*[pd.concat([first_run, array]), final][::step])
    assert jobs["state"].tolist() == ["completed"] * 3
    assert jobs["start"].tolist() == pd.to_datetime(final["start"], unit="s").tolist()


@pytest.mark.parametrize("step", [1, -1])
def test_the_later_run_of_a_job_wins_with_its_own_results(jobs_of, step):
    failed = series([600.0], state="failed", memory=GIB)
    rerun = failed.assign(state="completed", start=T0 + HOUR, end=T0 + 2 * HOUR, runtime=HOUR)
    jobs = jobs_of(*[failed, rerun.drop(columns="memory")][::step])
    assert jobs["runtime"].tolist() == [HOUR] and jobs["memory"].isna().all()


@pytest.mark.parametrize("step", [1, -1])
def test_a_poorer_export_takes_nothing_away(jobs_of, step):
    full = series([600.0], state="timeout", memory=GIB, requested_time=600, asked_time=HOUR)
    jobs = jobs_of(*[full, full.drop(columns=["state", "memory", "asked_time"])][::step])
    columns = ["state", "memory", "requested_time", "asked_time"]
    assert jobs[columns].values.tolist() == [["timeout", GIB, 600, HOUR]]


def test_of_two_values_the_later_wins(jobs_of):
    wrong = series([600.0], state="failed", memory=10 * GIB, cpus=4)
    right = wrong.assign(state="completed", memory=GIB).drop(columns="cpus")
    assert jobs_of(wrong, right)[["state", "memory", "cpus"]].values.tolist() == [
        ["completed", GIB, 4]
    ]


@pytest.mark.parametrize("first", ["with", "without"])
def test_jobs_beyond_the_records_are_known_with_and_without_their_cluster(first, monkeypatch):
    for name, value in {"MAX_RECORDS": 50, "_AFTER_TRIMMING": 40, "_NEWEST": 20}.items():
        monkeypatch.setattr(job_store, name, value)
    log = series(around(600, 200))
    exports = [log.assign(cluster="north"), log][:: 1 if first == "with" else -1]
    assert JobPredictor().observe(exports[0]).observe(exports[1]).last_observed_ == Observed(
        known=200
    )


def test_a_record_that_is_rounded_in_another_way_is_no_news():
    log = series(around(6000, 20), memory=around(GIB, 20))
    model = JobPredictor().observe(log).observe(log.round())
    assert model.last_observed_ == Observed(known=20)
