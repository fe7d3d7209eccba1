import io
import json

import numpy as np
import pandas as pd
import pytest

from kernreg import KernelRegressor, load

LIGHTGBM_LOG_RMSE = {"lotaru": 0.237, "stringtie": 0.275, "spark-kmeans": 0.198, "spark-sgd": 0.211}


@pytest.fixture
def runs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"host": rng.choice(["007", "7", "a"], 120), "size": rng.integers(1, 99, 120)}
    )
    table["seconds"] = table["size"] * table["host"].map({"007": 1, "7": 3, "a": 9}) + 0.5
    table.to_csv("runs.csv", index=False)
    return table


def fit(run_cli, *options, table="runs.csv"):
    return run_cli("fit", table, "--target", "seconds", "-o", "m.kr", *options)


def test_fit_names_its_findings_and_equals_the_library(run_cli, runs):
    text = fit(run_cli).stdout
    assert all(
        word in text for word in ("bandwidth", "host", "size", "Leave-one-out", "plain mean")
    )
    summary = json.loads(fit(run_cli, "--json", "--seed", 3).stdout)
    model = KernelRegressor(random_state=3).fit(runs[["host", "size"]], runs["seconds"])
    assert summary["weights"] == dict(zip(["host", "size"], model.weights_, strict=True))
    assert summary["loo_rmse"] < summary["mean_rmse"] / 10


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_predict_keeps_the_columns_and_reads_categories_as_text(run_cli, runs, suffix):
    runs.to_parquet("runs.parquet")
    assert fit(run_cli, table=f"runs.{suffix}").exit_code == 0
    with open("new.csv", "w") as file:
        file.write("note,Size,HOST\nx,50,007\ny,50,7\n")
    result = pd.read_csv(io.StringIO(run_cli("predict", "m.kr", "new.csv").stdout), dtype=str)
    assert list(result.columns) == ["note", "Size", "HOST", "estimate"]
    assert result["HOST"].tolist() == ["007", "7"]
    assert result["estimate"].astype(float).tolist() == pytest.approx([50.5, 150.5], rel=0.03)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("size,time\n1,2\n3,4\n", "seconds"),
        ("size,seconds\n1,fast\n3,slow\n", "seconds"),
        ("", "empty"),
        ("size,seconds\n", "no row"),
        ("size,seconds\n1,2\n", "single row"),
        ("seconds\n1\n2\n", "no column to predict"),
    ],
)
def test_bad_tables_get_one_message_and_leave_no_file(run_cli, runs, tmp_path, content, cause):
    (tmp_path / "runs.csv").write_text(content)
    result = fit(run_cli)
    assert (result.exit_code, result.stdout) == (2, "")
    assert len(result.stderr.splitlines()) == 1
    assert cause in result.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["runs.csv"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("fit runs.csv -o m.kr", "--target"),
        ("fit runs.csv --target seconds -o runs.csv", "also an input"),
        ("fit runs.csv --target seconds -o nowhere/m.kr", "no folder"),
        ("fit runs.csv --target seconds -o m.kr --kernel box", "exponential_quadratic"),
        ("fit runs.csv --target seconds -o m.kr --features seconds", "is the target"),
        ("fit runs.csv --target seconds -o m.kr --method mle --criterion press", "applies only"),
        ("predict runs.csv runs.csv", "not a kernreg model"),
    ],
)
def test_bad_options_name_the_cause(run_cli, runs, arguments, cause):
    result = run_cli(*arguments.split())
    assert result.exit_code == 2
    assert cause in result.stderr


def test_predict_names_a_missing_column(run_cli, runs):
    fit(run_cli)
    runs.drop(columns="size").to_csv("new.csv", index=False)
    result = run_cli("predict", "m.kr", "new.csv")
    assert (result.exit_code, "'size'" in result.stderr) == (2, True)


def test_rows_without_a_target_and_empty_columns_are_reported(run_cli, runs):
    runs.loc[:4, "seconds"] = np.nan
    runs.assign(comment=None).to_csv("runs.csv", index=False)
    warnings = fit(run_cli).stderr
    assert "skipped 5 of 120 rows" in warnings
    assert "'comment'" in warnings
    assert (load("m.kr").n_, load("m.kr").n_features_in_) == (115, 2)


def test_a_job_table_hides_what_is_known_only_afterwards(run_cli, runs):
    jobs = runs.rename(columns={"host": "user", "size": "cpus", "seconds": "runtime"})
    jobs = jobs.assign(job_id=range(120), cpu_time=jobs["runtime"], state="completed")
    jobs.loc[0, "state"] = "failed"
    jobs.to_csv("jobs.csv", index=False)
    result = run_cli("fit", "jobs.csv", "--target", "runtime", "-o", "m.kr", "--json")
    summary = json.loads(result.stdout)
    assert (sorted(summary["features"]), summary["rows"]) == (["cpus", "user"], 119)


@pytest.mark.parametrize("method", ["kernel", "linear", "mle"])
def test_update_appends_and_refits_only_groups_that_got_rows(run_cli, runs, method):
    assert fit(run_cli, "--by", "host", "--method", method).exit_code == 0
    before = load("m.kr").predict(runs)
    more = runs[runs["host"] == "7"]
    more.assign(seconds=2 * more["seconds"]).to_csv("more.csv", index=False)
    assert "Refitted 1 of 3 groups" in run_cli("update", "m.kr", "more.csv").stdout
    assert ((load("m.kr").predict(runs) != before) == (runs["host"] == "7")).all()
    assert load("m.kr").n_ == 120 + len(more)


def test_real_tables_are_predicted_as_well_as_by_lightgbm(run_cli, real_data, tmp_path):
    ratios, model = [], tmp_path / "m.kr"
    for name, peer in LIGHTGBM_LOG_RMSE.items():
        train, test = (real_data / "tables" / f"{name}-{part}.csv" for part in ("train", "test"))
        assert run_cli("fit", train, "--target", "runtime", "-o", model).exit_code == 0
        result = pd.read_csv(io.StringIO(run_cli("predict", model, test).stdout))
        ratios.append(np.sqrt(np.mean(np.log(result["estimate"] / result["runtime"]) ** 2)) / peer)
    assert max(ratios) <= 1.08
    assert np.exp(np.mean(np.log(ratios))) <= 0.95
