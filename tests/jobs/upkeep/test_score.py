"""A model's score is what its requests would have done, and marks only what is no chance."""

import json

import numpy as np
import pandas as pd
import pytest
from job_logs import GIB, HOUR, around, busy_log, series
from scipy import stats

import kernreg
from kernreg import DataWarning, InputError, JobPredictor
from kernreg.jobs.methods.choice import METHODS
from kernreg.jobs.upkeep.chance import exceeds

every_method = pytest.mark.parametrize("method", [name for name in METHODS if name != "auto"])
SCORES = ["jobs", "exceeded", "work_exceeded", "reserved_over_used", "error"]


def steady(n, first=0, factor=1.0, **columns):
    """Ten-minute jobs of 1 GiB, of three users in turn."""
    jobs = series(around(600 * factor, n, seed=first), first, every=HOUR / 2)
    usual = {"user": np.resize(["ada", "bob", "cy"], n), "memory": around(GIB, n, seed=first + 1)}
    return jobs.assign(**usual | {"requested_time": 12 * HOUR} | columns)


def by_hand(jobs, answers, target):
    need, request = jobs[target], answers[f"{target}_request"]
    own = jobs["requested_time" if target == "runtime" else "requested_memory"]
    killed, work = request < need, jobs["runtime"] * jobs["cpus"]
    size = jobs["cpus"] if target == "runtime" else jobs["runtime"]
    reserved = request + killed * np.maximum(own, need)
    return [
        len(jobs),
        killed.mean(),
        work[killed].sum() / work.sum(),
        (reserved * size).sum() / (need * size).sum(),
        (answers[f"{target}_estimate"] - need).abs().mean(),
    ]


@every_method
def test_the_scores_are_those_of_predict_and_nothing_is_learnt(method):
    log = busy_log(900)
    old, new = log[:450], log[450:].query("state == 'completed'")
    model = JobPredictor(method, risk=0.3, memory_risk=0.3).observe(old)
    before, answers = model.summary(), model.predict(new)
    table = model.score(new.sample(frac=1, random_state=0), by="user").set_index(["target", "user"])
    assert table["exceeded"].max() > 0 and len(table) == 12
    for (target, user), row in table.iterrows():
        own = new["user"] == user
        assert row[SCORES].tolist() == pytest.approx(by_hand(new[own], answers[own], target))
        if target == "runtime":
            used = (new["runtime"] * new["cpus"])[own].sum()
            asked = (new["requested_time"] * new["cpus"])[own].sum()
            assert row["reserved_over_used_users"] == pytest.approx(asked / used)
    assert model.summary() == before


@every_method
@pytest.mark.parametrize("alone", [0, 25])
def test_with_no_jobs_it_scores_the_requests_of_a_replay(method, alone, tmp_path):
    log = steady(300, requested_memory=4 * GIB)
    log.loc[[100, 200, 290], ["runtime", "memory"]] *= 3
    model = JobPredictor(method).observe(log[: 300 - alone])
    for job in log[300 - alone :].to_dict("records"):
        model.observe(job)
    model.save(tmp_path / "model")
    row = kernreg.load(tmp_path / "model").score().set_index("target").loc["runtime"]
    told = kernreg.replay(log, "runtime", method).predictions.add_prefix("runtime_")
    assert row[SCORES].tolist() == pytest.approx(by_hand(log, told, "runtime"))


def test_jobs_that_were_learnt_are_left_out():
    log = steady(200)
    first = log[:120].drop(index=range(50, 60))
    model = JobPredictor().observe(first.assign(memory=first["memory"].mask(first.index > 99)))
    with pytest.warns(DataWarning, match="110 jobs had been learnt"):
        assert model.score(log)["jobs"].tolist() == [90, 90]


def test_a_kill_at_a_limit_of_ours_counts():
    log = steady(100, asked_memory=4 * GIB, requested_memory=2 * GIB)
    log.loc[90:, "state"] = "out_of_memory"
    scores = JobPredictor(targets=["memory"]).observe(log).score()
    assert scores.loc[0, ["jobs", "exceeded", "exceeded_users"]].tolist() == [100, 0.1, 0]


def test_only_the_user_who_slowed_down_is_marked():
    model, new = JobPredictor().observe(steady(600)), steady(300, 600)
    new.loc[new["user"] == "bob", "runtime"] *= 2
    table = model.score(new, by="user")
    assert table.loc[table["over_risk"], ["target", "user"]].to_numpy().tolist() == [
        ["runtime", "bob"]
    ]
    assert table.loc[1, "actual_over_estimate"] == pytest.approx(2, rel=0.05)


def test_chance_marks_a_group_less_than_once_in_a_hundred_scores():
    for jobs in (1, 5, 40, 1000, 50_000):
        kills = np.arange(jobs + 1)
        marked = exceeds(kills / jobs, jobs, 0.05, groups=200)
        assert 200 * stats.binom.pmf(kills[marked], jobs, 0.05).sum() < 0.01
    assert exceeds(0.1, 1000, 0.05, groups=200)


def test_sites_whose_benchmark_is_off_are_named_and_no_site_is_known_beforehand():
    jobs = kernreg.synthetic_jobs(14_000, job_type="simulation").sort_values("end")
    model, new = JobPredictor().observe(jobs[:8000]), jobs[8000:]
    table = model.score(new, by="site").query("target == 'time_per_event'")
    assert table.loc[table["benchmark_off"].eq(True), "site"].tolist() == [
        f"SITE.0{n}" for n in range(1, 5)
    ]
    pd.testing.assert_frame_equal(model.score(new), model.score(new.drop(columns="site")))


def test_another_model_is_scored_on_the_same_jobs():
    old = JobPredictor().observe(steady(300))
    model = JobPredictor().observe(steady(300)).observe(steady(300, 300, factor=2))
    new = steady(100, 600, factor=2)
    both, alone = model.score(new, against=old), old.score(new)
    assert both["exceeded_other"].tolist() == alone["exceeded"].tolist()
    assert both.loc[0, "exceeded"] < 0.1 < both.loc[0, "exceeded_other"]
    with pytest.warns(DataWarning, match="300 jobs had been learnt"):
        assert model.score(against=old)["jobs"].tolist() == [300, 300]


def test_what_cannot_be_scored_is_explained():
    log = steady(50)
    model, new = JobPredictor().observe(log), steady(9, 50)
    waiting = new[["job_id", "user", "submit"]].assign(state="pending")
    for call, message in [
        (lambda: JobPredictor().score(new), "seen no finished job"),
        (lambda: model.score(log), "50 of these jobs were learnt already"),
        (lambda: model.score(waiting), "no finished job has a result"),
        (lambda: model.score(new[:0]), "no jobs"),
        (lambda: model.score(new, by="colour"), "cannot score by 'colour'"),
        (lambda: model.score(new.assign(error="x"), by="error"), "rename it"),
        (lambda: model.score(new, against="old.model"), "must be a JobPredictor"),
        (lambda: model.score(against=model), "give jobs that ended since"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


@pytest.fixture
def nights(tmp_path, monkeypatch):
    """`old` has learnt ten-minute jobs. Since `slow.csv`, they take twice as long."""
    monkeypatch.chdir(tmp_path)
    JobPredictor().observe(steady(300)).save("old")
    steady(300, 300, factor=2).to_csv("slow.csv", index=False)
    steady(300, 600, factor=2).to_csv("since.csv", index=False)
    return tmp_path


def test_update_tells_the_nights_kills_and_leaves_the_old_model(nights, run_cli):
    before = (nights / "old").read_bytes()
    news = json.loads(run_cli("update", "old", "slow.csv", "-o", "new", "--json").stdout)
    assert news["added"] == 300 and news["score"]["failures"] == {"runtime": "kills"}
    assert news["score"]["scores"][0]["exceeded"] == 1
    assert (nights / "old").read_bytes() == before
    assert kernreg.load("new").summary()["jobs"] == 600
    assert "exceeds its risk for run time" in run_cli("update", "old", "slow.csv").stdout
    assert json.loads(run_cli("update", "old", "slow.csv", "--json").stdout)["score"] is None
    for output in ("old", "slow.csv"):
        assert "also an input" in run_cli("update", "old", "slow.csv", "-o", output).stderr


def test_check_passes_the_model_that_has_learnt_a_slowdown_and_not_a_broken_night(nights, run_cli):
    def check(model, other):
        return run_cli("score", model, "since.csv", "--against", other, "--check")

    run_cli("update", "old", "slow.csv", "-o", "new")
    assert (check("new", "old").exit_code, check("old", "new").exit_code) == (0, 1)
    steady(300, 300, factor=2, memory=10 * GIB).to_csv("broken.csv", index=False)
    run_cli("update", "old", "broken.csv", "-o", "broken")
    outcome = check("broken", "new")
    assert outcome.exit_code == 1 and "reserves far more memory" in outcome.stdout


def test_the_command_gives_the_table_and_a_page_on_which_text_stays_text(nights, run_cli):
    name = "<script>\x1b[31m$\\x{$"
    steady(300, 600, factor=2).replace({"user": {"bob": name}}).to_parquet("odd.parquet")
    command = "score", "old", "odd.parquet", "--by", "user,day"
    printed = json.loads(run_cli(*command, "--json").stdout)
    table = kernreg.load("old").score(pd.read_parquet("odd.parquet"), by=["user", "day"])
    assert [row["exceeded"] for row in printed["groups"]] == table["exceeded"].tolist()
    outcome = run_cli(*command, "--report", "page.html")
    page = (nights / "page.html").read_text("utf-8")
    assert "<script>\\x1b" in outcome.stdout and "&lt;script&gt;\\x1b" in page
    assert "kills, tightness and error over time" in page and "the worst groups" in page
