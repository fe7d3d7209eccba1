import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from kernreg import analyze, synthetic_jobs


@pytest.fixture(scope="module")
def year():
    return synthetic_jobs(160_000, job_type=["reconstruction", "stripping"], trigger_change=False)


@pytest.fixture(scope="module")
def analysis(year):
    return analyze(year)


def test_the_theta_table_drops_what_the_paper_drops(analysis):
    tables = {g.key["job_type"]: g.targets["time_per_event"].theta for g in analysis.groups}
    dropped = {
        name: [feature for feature, t in zip(table.features, table.after, strict=True) if t is None]
        for name, table in tables.items()
    }
    assert dropped == {
        "DataReconstruction": ["event_size", "multiplicity"],
        "DataStripping": ["luminosity", "multiplicity"],
    }


def test_time_is_gaussian_and_memory_is_not(analysis):
    assert analysis.synthetic
    assert analysis.by == ["job_type", "year"]
    for group in analysis.groups:
        time, memory = group.targets["time_per_event"], group.targets["memory"]
        assert (time.gaussian.fits, memory.gaussian.fits) == (True, False)
        assert time.drift == memory.drift == []
        assert memory.outliers.worst[0].value == memory.percentiles[100]
        for study in (time, memory):
            bins = study.histogram
            assert sum(bins.counts) + bins.below + bins.above == study.jobs == group.jobs
            assert sum(point.jobs for point in study.by_run) == study.jobs
            assert len(study.by_run) <= 400
        np.testing.assert_allclose(
            time.histogram.gaussian[20:40], time.histogram.counts[20:40], 0.1
        )


def test_the_figures_are_those_of_scipy(year):
    jobs = year[:1500].query("state == 'completed'")
    study = analyze(year[:1500], [], features=["events", "hs06"], threshold=0)
    study = study.groups[0].targets["time_per_event"]
    X, y = jobs[["events", "hs06"]].to_numpy(), jobs["time_per_event"].to_numpy()
    fit, table = study.gaussian, study.theta
    assert (fit.mean, fit.std) == pytest.approx(stats.norm.fit(y))
    assert fit.distance == pytest.approx(stats.kstest(y, stats.norm(y.mean(), y.std()).cdf)[0])
    assert (fit.skewness, fit.excess_kurtosis) == pytest.approx((stats.skew(y), stats.kurtosis(y)))
    assert study.correlations[1].pearson == pytest.approx(stats.pearsonr(X[:, 1], y)[0])
    assert study.correlations[1].spearman == pytest.approx(stats.spearmanr(X[:, 1], y)[0])

    held = np.arange(len(y)) % 5 == 4
    design = np.column_stack([(X - X[~held].mean(0)) / X[~held].std(0), np.ones(len(y))])
    theta = np.linalg.lstsq(design[~held], y[~held], rcond=None)[0]
    error = np.sqrt(np.mean((y - design @ theta)[held] ** 2))
    naive = np.sqrt(np.mean((y[held] - y[~held].mean()) ** 2))
    assert table.before == pytest.approx(theta[:2])
    assert (table.rmse, table.gain) == pytest.approx((error, 1 - error / naive))


def test_the_trigger_change_is_named():
    jobs = synthetic_jobs(20_000)
    [event] = analyze(jobs).groups[0].targets["time_per_event"].drift
    assert abs(int(event.job_id.split("-")[-1]) - 19_001) <= 5


def test_groups_by_any_column_with_unknown_values_and_a_bound():
    jobs = pd.DataFrame(
        {
            "job_id": range(8),
            "Site": ["b", "a", "a", None, "c", "c", "c", "c"],
            "state": ["completed"] * 7 + ["failed"],
            "runtime": [5, 10, 30, 7, 4, 4, None, 99],
        }
    )
    whole = analyze(jobs, "site")
    assert [(g.name, g.targets["runtime"].gaussian.mean) for g in whole.groups] == [
        ("site=a", 20),
        ("site=b", 5),
        ("site=c", 4),
        ("site=unknown", 7),
    ]
    assert (whole.unsuccessful, whole.without_value, whole.synthetic) == (1, {"runtime": 1}, False)
    largest = analyze(jobs, "site", max_groups=2)
    assert ([g.name for g in largest.groups], largest.omitted_groups) == (["site=a", "site=c"], 2)
    for options, message in (({"by": "year"}, "cannot group"), ({"targets": "memory"}, "runtime")):
        with pytest.raises(ValueError, match=message):
            analyze(jobs, **options)
    with pytest.raises(ValueError, match="nothing to analyse"):
        analyze(jobs[7:])


def test_the_command_prints_text_and_json(run_cli, tmp_path, year):
    year[::20].to_parquet(tmp_path / "jobs.parquet")
    text = run_cli("analyze", tmp_path / "jobs.parquet").stdout
    assert "HS06 s" in text and "Synthetic data" in text
    assert "held-out" in text
    assert "dropped" in text
    outcome = run_cli("analyze", tmp_path / "jobs.parquet", "--by", "year,version", "--json")
    assert json.loads(outcome.stdout)["groups"][0]["key"] == {"year": "2012", "version": "v32r1"}
    outcome = run_cli("analyze", tmp_path / "jobs.parquet", "--by", "colour")
    assert outcome.exit_code == 2
    assert "job_type" in outcome.stderr


def test_a_batch_log_gets_run_time_and_its_text_stays_text(run_cli, tmp_path):
    rng = np.random.default_rng(0)
    users = rng.choice(["ann", "\x1b[31mbob\nx"], 200)
    runtime = rng.lognormal(np.where(users == "ann", 3, 8), 0.3)
    jobs = {"job_id": range(200), "user": users, "runtime": runtime, "requested_time": 2 * runtime}
    pd.DataFrame(jobs).to_parquet(tmp_path / "log.parquet")
    text = run_cli("analyze", tmp_path / "log.parquet").stdout
    assert "The median run time is" in text
    assert "Variance explained by: user" in text
    assert ">99.9% less" in text
    assert (
        r"user=\x1b[31mbob\nx"
        in run_cli("analyze", tmp_path / "log.parquet", "--by", "user").stdout
    )


def test_the_sample_bookkeeping_report(real_data, run_cli):
    outcome = run_cli("analyze", real_data / "formats/lhcb-bookkeeping-report.xml", "--json")
    result = json.loads(outcome.stdout)
    [group] = result["groups"]
    time, memory = (group["targets"][name]["gaussian"] for name in ("time_per_event", "memory"))
    assert time["mean"] == pytest.approx(64980.68 / 189882)
    assert (memory["mean"], result["virtual_memory"]) == (1728728 * 1024, True)
