"""With --scheduler, a command says and writes what it does without."""

import io
import shutil
import socket
import subprocess
import sys
from datetime import date

import dask
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from cluster_tables import assert_same_model, runs
from job_logs import busy_log

import kernreg
from kernreg.formats import pieces, reading
from kernreg.formats.writing import write_table

pytestmark = pytest.mark.system


@pytest.fixture
def both(client, run_cli, tmp_path, monkeypatch):
    """Runs a command in the folders `single` and `ours`, the second time on the cluster."""

    def no_reading(*_):
        raise AssertionError("the client read the table")

    def run(*arguments, exit_code=0, on_client=False):
        outcomes = []
        for folder, extra in (("single", []), ("ours", ["--scheduler", client.scheduler.address])):
            (tmp_path / folder).mkdir(exist_ok=True)
            with monkeypatch.context() as patch:
                patch.chdir(tmp_path / folder)
                if extra and not on_client:
                    patch.setattr("kernreg.formats.reading._read", no_reading)
                outcomes.append(run_cli(*arguments, *extra))
        single, ours = outcomes
        assert (single.exit_code, ours.exit_code) == (exit_code, exit_code), ours.stderr
        assert sorted(ours.stderr.splitlines()) == sorted(single.stderr.splitlines())
        assert ours.stdout == single.stdout
        return ours

    return run


def assert_same_files(folder, queries):
    models = [kernreg.load(folder / side / "model") for side in ("ours", "single")]
    assert_same_model(*models, queries)
    assert models[0].notes == models[1].notes
    shutil.copy(folder / "single" / "model", folder / "ours" / "model")  # to the last bit


def messy_csv(path):
    """A title, quoted line breaks, broken lines, stray words, and types that change midway."""
    table = runs().round(3)
    table["note"] = np.where(table.index % 3 == 0, 'two\nlines, "quoted"', "plain")
    table["late"] = (table["events"] % 7).astype("Int64").where(table.index > 500)
    table["halves"] = [str(n) if n < 600 else f"{n}.5" for n in table.index]
    table["load"] = table["load"].astype(object).mask(table.index.isin([20, 430, 810]), "oops")
    table.loc[[5, 300, 301, 888], "seconds"] = np.nan
    rows = [table[n : n + 1].to_csv(index=False, header=n == 0) for n in table.index]
    for place in (700, 400, 399):
        rows.insert(place, "cut,short\n")
    path.write_text("Runs of March\n\n" + "".join(rows))
    return table.assign(load=0.5, halves=1.0)


@pytest.mark.parametrize("method", [("--method", "linear"), ("--by", "kind")], ids=str)
def test_a_messy_csv_in_pieces(both, tmp_path, method):
    path = tmp_path / "runs.csv"
    queries = messy_csv(path).head(30)
    assert len(pieces.cut(path, "runs.csv", None)) > 5
    said = both("fit", "../runs.csv", "--target", "Seconds", "-o", "model", *method).stderr
    assert "skipped 3 rows of 903; the first is line 536" in said
    assert "3 such values" in said
    assert "skipped 4 of 900 rows" in said
    assert_same_files(tmp_path, queries)
    both("update", "model", "../runs.csv", "--json")
    assert_same_files(tmp_path, queries)
    assert both("predict", "model", "../runs.csv").stdout.count("plain") == 600


def test_a_job_table_in_a_folder_of_parquet_files(both, tmp_path):
    jobs = kernreg.synthetic_jobs(900, job_type=["reconstruction", "stripping"])
    jobs.loc[[10, 500, 501], ["hs06", "time_per_event"]] = np.nan
    jobs.loc[[700], ["events", "time_per_event"]] = np.nan
    jobs.loc[:399, "luminosity"] = np.nan
    (tmp_path / "jobs").mkdir()
    for number, start in enumerate(range(0, 900, 75)):
        jobs[start : start + 75].to_parquet(tmp_path / "jobs" / f"part.{number}.parquet")
    options = ["--target", "time_per_event", "--by", "job_type", "--method", "linear"]
    said = both("fit", "../jobs", "-o", "model", *options).stderr
    assert "time_per_event is unknown for" in said
    assert_same_files(tmp_path, jobs.head(30))
    both("predict", "model", "../jobs", "-o", "out.parquet")
    ours, single = (pd.read_parquet(tmp_path / side / "out.parquet") for side in ("ours", "single"))
    pd.testing.assert_frame_equal(ours, single, check_exact=True)


def test_columns_that_are_empty_in_some_row_groups_keep_their_type(both, tmp_path):
    table = runs(600)[["events", "seconds"]]
    late = table.index >= 300
    table["retried"] = (table["events"] > 250).astype(object).where(late, None)
    table["day"] = pd.Series(date(2024, 3, 1), table.index).where(late, None)
    table["seen"] = pd.Series(pd.Timestamp("2024-03-01 12:30"), table.index).where(late)
    table["tries"] = table["events"].astype("Int64").where(late)
    table.to_parquet(tmp_path / "runs.parquet", row_group_size=150)
    options = ["--features", "events,seen,tries", "--method", "linear", "-o", "model"]
    both("fit", "../runs.parquet", "--target", "seconds", *options)
    assert_same_files(tmp_path, table)
    both("predict", "model", "../runs.parquet")
    both("predict", "model", "../runs.parquet", "-o", "out.parquet")
    ours, single = (pq.read_table(tmp_path / side / "out.parquet") for side in ("ours", "single"))
    assert ours.equals(single)


def test_one_kernel_model_and_a_file_that_cannot_be_cut(both, tmp_path):
    table = runs(600)
    table.loc[7, "seconds"] = np.nan
    write_table(table, tmp_path / "runs.csv.gz")
    both("fit", "../runs.csv.gz", "--target", "seconds", "-o", "model", on_client=True)
    assert_same_files(tmp_path, table.head(30))
    both("predict", "model", "../runs.csv.gz")
    both("fit", "../runs.csv.gz", "--target", "seconds", "--method", "mle", "-o", "model")
    both("fit", "../runs.csv.gz", "--target", "x", "--method", "mle", "-o", "model", exit_code=2)


def test_a_column_that_turns_to_text_is_text_throughout(client, run_cli, tmp_path):
    table = runs(900)[["events", "seconds"]]
    table["node"] = [str(n % 3) if n < 700 else "spare" for n in table.index]
    table.assign(site="somewhere far away").to_csv(path := tmp_path / "runs.csv", index=False)
    options = ["--by", "site", "-o", tmp_path / "model", "--scheduler", client.scheduler.address]
    outcome = run_cli("fit", path, "--target", "seconds", *options)
    assert "'node' holds numbers in some stretches and text in others" in outcome.stderr
    categories = kernreg.load(tmp_path / "model").fallback_._encoding.categories
    assert categories == [None, ["0", "1", "2", "spare"]]


def test_standard_input_and_a_table_without_rows(client, run_cli, both, tmp_path, monkeypatch):
    table = runs(300)
    monkeypatch.setattr(sys, "stdin", io.StringIO(table.to_csv(index=False)))
    options = ["--method", "linear", "-o", tmp_path / "model"]
    outcome = run_cli(
        "fit", "-", "--target", "seconds", *options, "--scheduler", client.scheduler.address
    )
    assert "on 300 rows" in outcome.stdout
    table.head(0).to_parquet(tmp_path / "empty.parquet")
    assert both("predict", "../model", "../empty.parquet").stdout.endswith(",estimate\n")
    assert "Appended 0 rows" in both("update", "../model", "../empty.parquet").stdout
    both("predict", "../model", "../absent.csv", exit_code=2, on_client=True)


def test_a_file_that_workers_cannot_see(client, tmp_path, monkeypatch):
    path, cut = tmp_path / "runs.parquet", pieces.cut
    runs().to_parquet(path, row_group_size=100)

    def cut_and_hide(*arguments):
        found = cut(*arguments)
        path.unlink()
        return found

    monkeypatch.setattr(pieces, "cut", cut_and_hide)
    with pytest.raises(kernreg.InputError, match=r"a worker cannot find .* that they share"):
        kernreg.distributed.fit(kernreg.MLEEstimator(), path, "seconds", client=client)


@pytest.fixture
def mean_command(tmp_path):
    runs(50).to_csv(tmp_path / "runs.csv", index=False)
    options = ["--target", "seconds", "--method", "mle", "-o", tmp_path / "model"]
    return ["fit", tmp_path / "runs.csv", *options, "--scheduler"]


def test_local_starts_a_cluster_and_says_nothing_of_it(mean_command, tmp_path):
    done = subprocess.run(
        [sys.executable, "-m", "kernreg", *mean_command, "local"],
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert (done.returncode, done.stderr) == (0, f"Wrote {tmp_path / 'model'}\n")
    assert kernreg.load(tmp_path / "model").n_ == 50


def test_an_unreachable_scheduler(run_cli, mean_command, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"tcp://127.0.0.1:{server.getsockname()[1]}"
    with dask.config.set({"distributed.comm.timeouts.connect": "300ms"}):
        outcome = run_cli(*mean_command, address)
    assert outcome.exit_code == 2
    assert outcome.stderr.startswith(f"error: no Dask scheduler answered at {address}")
    assert len(outcome.stderr.splitlines()) == 1
    assert not (tmp_path / "model").exists()
    assert "'local' or an address" in run_cli(*mean_command, "locl").stderr


def test_a_missing_extra(run_cli, mean_command, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("kernreg.distributed")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "distributed", None)
    outcome = run_cli(*mean_command, "local")
    assert outcome.exit_code == 2
    assert "pip install 'kernreg-jobs[dask]'" in outcome.stderr


def test_a_job_log_gives_the_same_model(both, tmp_path, monkeypatch):
    for function in (reading.read_job_batches, reading.job_log_parts):
        monkeypatch.setitem(function.__kwdefaults__, "n_rows", 250)
    jobs = busy_log(900).assign(cpus=lambda jobs: jobs["cpus"].mask(jobs.index == 400, -7))
    jobs[:700].to_parquet(tmp_path / "old.parquet", row_group_size=110)
    jobs[600:].to_parquet(tmp_path / "new.parquet")
    jobs.to_csv(tmp_path / "all.csv", index=False)
    assert "negative" in both("fit", "../old.parquet", "-o", "model").stderr
    assert "Added 200 new jobs" in both("update", "model", "../new.parquet").stdout
    assert "900 were known" in both("update", "model", "../all.csv", on_client=True).stdout
    ours, single = ((tmp_path / side / "model").read_bytes() for side in ("ours", "single"))
    assert ours == single


def test_a_job_model_does_not_predict_on_a_cluster(run_cli, tmp_path):
    kernreg.JobPredictor().save(tmp_path / "model")
    outcome = run_cli("predict", tmp_path / "model", "jobs.csv", "--scheduler", "local")
    assert outcome.exit_code == 2 and "models fitted with --target" in outcome.stderr
