import numpy as np
import pandas as pd
import pytest

from kernreg import read_jobs, synthetic_jobs
from kernreg.jobs.table import is_synthetic


@pytest.mark.parametrize("trigger_change", [False, True])
@pytest.mark.parametrize(
    ("job_type", "year", "mean", "std", "gib"),
    [
        ("reconstruction", 2011, 11.71, 2.1, 1.6),
        ("reconstruction", 2012, 17.91, 2.7, 1.76),
        ("stripping", 2011, 5.26, 0.645, 2.2),
        ("stripping", 2012, 5.87, 0.72, 3.4),
    ],
)
def test_a_year_has_the_papers_means_and_spreads(job_type, year, mean, std, gib, trigger_change):
    jobs = synthetic_jobs(60_000, job_type=job_type, year=year, trigger_change=trigger_change)
    jobs = jobs[jobs["state"] == "completed"]
    assert jobs["time_per_event"].mean() == pytest.approx(mean, rel=0.01)
    assert jobs["time_per_event"].std() == pytest.approx(std, rel=0.04)
    assert jobs["memory"].mean() / 2**30 == pytest.approx(gib, rel=0.01)
    assert 0 < np.mean(jobs["memory"] > 2.5 * jobs["memory"].mean()) < 0.002
    assert set(jobs["end"].dt.year) == {year}


def test_runs_have_conditions_and_the_trigger_changes_late():
    jobs = synthetic_jobs(120_000)
    assert jobs["job_id"].is_unique
    assert jobs["run"].is_monotonic_increasing
    assert (jobs.groupby("run")[["luminosity", "trigger"]].nunique() == 1).all(axis=None)
    assert jobs["luminosity"].corr(jobs["multiplicity"]) > 0.7
    early, late = (
        part["time_per_event"] for _, part in jobs.query("state == 'completed'").groupby("trigger")
    )
    assert late.index[0] >= 114_000 > early.index[-1]
    assert (late.mean() - early.mean()) / early.std() == pytest.approx(3, abs=0.3)


def test_the_rows_depend_on_the_seed_and_not_on_the_chunks():
    options = {"job_type": ["reconstruction", "stripping"], "seed": 7}
    whole = synthetic_jobs(110_001, **options)
    chunks = list(synthetic_jobs(110_001, chunk_size=30_000, **options))
    assert [len(chunk) for chunk in chunks] == [30_000, 30_000, 30_000, 20_001]
    pd.testing.assert_frame_equal(pd.concat(chunks, ignore_index=True), whole)
    assert not synthetic_jobs(5, seed=1).equals(synthetic_jobs(5, seed=2))


def test_the_grid_has_what_makes_simulation_hard():
    jobs = synthetic_jobs(200_000, job_type="simulation").query("state == 'completed'")
    cost = jobs.groupby("event_type")["time_per_event"].median()
    assert cost.max() > 100 * cost.min()
    assert jobs.groupby(jobs["submit"].dt.day)["production"].nunique().min() >= 100
    assert set(jobs["cpus"]) == {1, 8}
    off = jobs["time_per_event"] / jobs.groupby("production")["time_per_event"].transform("median")
    assert (off.groupby(jobs["site"]).median() > 1.25).sum() == 3
    assert off[jobs["events"] == 10].median() > 1.1  # the start-up cost
    assert np.log(off[(jobs["events"] > 100) & (jobs["site"] > "SITE.04")]).kurtosis() > 3


def test_simulation_and_reconstruction_share_a_file(run_cli, tmp_path, monkeypatch):
    monkeypatch.setattr("kernreg.cli.commands.generate._CHUNK", 100)
    both = ["--job-type", "simulation", "--job-type", "reconstruction"]
    assert run_cli("generate", "-o", tmp_path / "j.parquet", "--jobs", 400, *both).exit_code == 0
    counts = read_jobs(tmp_path / "j.parquet")[["event_type", "file_size", "events"]].count()
    assert counts.tolist() == [200, 200, 400]


def test_a_huge_workload_is_made_only_as_it_is_read():
    assert len(next(synthetic_jobs(10**10, chunk_size=10))) == 10


@pytest.mark.parametrize(
    "options", [{"n": 0}, {"n": 1.5}, {"year": 2013}, {"job_type": "merge"}, {"chunk_size": 0}]
)
def test_bad_arguments_are_refused_at_once(options):
    with pytest.raises(ValueError, match="must be"):
        synthetic_jobs(**options)


@pytest.mark.parametrize("name", ["jobs.parquet", "jobs.csv", "jobs.tsv.gz"])
def test_generate_writes_what_the_library_makes(run_cli, tmp_path, monkeypatch, name):
    monkeypatch.setattr("kernreg.cli.commands.generate._CHUNK", 100)
    outcome = run_cli("generate", "-o", tmp_path / name, "--jobs", 250, "--seed", 3)
    assert outcome.exit_code == 0
    assert "250 synthetic jobs" in outcome.stderr
    jobs, expected = read_jobs(tmp_path / name), synthetic_jobs(250, seed=3)
    pd.testing.assert_frame_equal(jobs[expected.columns], expected)
    assert is_synthetic(jobs)
    assert not is_synthetic(jobs.drop(columns=["job_id", "origin"]))


def test_generate_prints_csv_and_refuses_other_files(run_cli, tmp_path):
    assert len(run_cli("generate", "-o", "-", "--jobs", 3).stdout.splitlines()) == 4
    outcome = run_cli("generate", "-o", tmp_path / "jobs.xlsx")
    assert (outcome.exit_code, list(tmp_path.iterdir())) == (2, [])
