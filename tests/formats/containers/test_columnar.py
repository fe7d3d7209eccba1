"""Folders of partitions, Arrow's files, and large logs in any order."""

import io

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kernreg import InputError, JobPredictor, load, read_jobs
from kernreg.common.optional import text_dtype
from kernreg.formats.reading import read_job_batches, read_table


@pytest.fixture
def jobs():
    number = np.arange(600)
    slow = number % 3 == 0
    columns = {
        "job_id": number.astype(str),
        "job_type": "MC",
        "production": np.where(slow, "123", "45"),
        "version": np.where(number % 2, "1.10", "v2/a b"),
        "submit": pd.Timestamp("2024-03-01") + pd.to_timedelta(number, "h"),
        "runtime": np.where(slow, 10_000.0, 100.0),
        "events": 500.0,
    }
    return pd.DataFrame(columns)


def in_order(table, like):
    return table.sort_values("submit", ignore_index=True)[like.columns].astype(like.dtypes)


def by_duckdb(format):
    def write(jobs, folder, by):
        options = f"format {format}, partition_by ({', '.join(by)})"
        duckdb.connect().register("jobs", jobs).sql(f"copy jobs to '{folder}' ({options})")

    return write


WRITERS = {
    "pandas": lambda jobs, folder, by: jobs.to_parquet(folder, partition_cols=by),
    "polars": lambda jobs, folder, by: pl.from_pandas(jobs).write_parquet(folder, partition_by=by),
    "DuckDB": by_duckdb("parquet"),
    "DuckDB's CSV": by_duckdb("csv"),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_partitions_keep_their_columns(jobs, tmp_path, writer):
    jobs.loc[5, "production"] = np.nan
    WRITERS[writer](jobs, tmp_path / "jobs", ["production", "version"])
    pd.testing.assert_frame_equal(in_order(read_jobs(tmp_path / "jobs"), jobs), jobs)
    one = tmp_path / "jobs" / "production=123"
    for part in (one, next(one.rglob("*.*/*.*"))):
        assert set(read_jobs(part).production) == {"123"}


def test_the_command_learns_each_partition(jobs, tmp_path, run_cli):
    jobs.drop(columns="version").to_parquet(tmp_path / "jobs", partition_cols=["production"])
    assert run_cli("fit", tmp_path / "jobs", "-o", tmp_path / "model").exit_code == 0
    answer = load(tmp_path / "model").predict({"job_type": "MC", "production": 123, "events": 500})
    assert answer["runtime_estimate"] == pytest.approx(10_000, rel=0.05)


def test_a_plain_tables_partitions_are_numbers_or_categories(tmp_path):
    table = pd.DataFrame({"cores": [2, 16], "code": ["007", "7"], "seconds": [8.0, 1.0]})
    table = table.astype({"code": text_dtype()})
    table.to_parquet(tmp_path / "runs", partition_cols=["cores", "code"])
    read = read_table(tmp_path / "runs").sort_values("cores", ignore_index=True)
    pd.testing.assert_frame_equal(read[table.columns], table)


def test_parts_may_gain_and_lose_columns(jobs, tmp_path):
    jobs[:300].drop(columns="events").to_parquet(tmp_path / "old.parquet")
    jobs[300:].drop(columns="version").to_parquet(tmp_path / "new.parquet")
    read = in_order(read_jobs(tmp_path), jobs)
    assert (read.events.isna() == (read.index < 300)).all() and read.version.count() == 300
    pd.DataFrame({"run": [1], "mu": [1.4]}).to_parquet(tmp_path / "runs.parquet")
    with pytest.raises(InputError, match="different columns"):
        read_jobs(tmp_path)


@pytest.mark.parametrize(
    "write",
    [
        lambda jobs, path: jobs.to_feather(path, chunksize=250),
        lambda jobs, path: pl.from_pandas(jobs).write_ipc(path),
        lambda jobs, path: pl.from_pandas(jobs).write_ipc_stream(path, compression="zstd"),
        lambda jobs, path: jobs.astype({"job_type": "category"}).to_feather(path),
    ],
)
def test_arrow_files(jobs, tmp_path, saved, write):
    write(jobs, path := tmp_path / "jobs")
    pd.testing.assert_frame_equal(in_order(read_jobs(path), jobs), jobs)
    assert sum(map(len, read_job_batches(path, n_rows=200))) == 600
    assert max(map(len, read_job_batches(path, n_rows=200))) <= 200
    with pytest.raises(InputError, match="not a readable"):
        read_jobs(saved(path.read_bytes()[:700]))


@pytest.mark.parametrize("column", ["submit", "JobStart"])
def test_a_large_log_in_another_order_is_learnt_by_time(jobs, tmp_path, column):
    jobs.runtime *= np.linspace(1, 2, 600)
    written = jobs.rename(columns={"submit": column})
    written.to_parquet(tmp_path / "jobs", partition_cols=["production"], row_group_size=50)
    batches = list(read_job_batches(tmp_path / "jobs", n_rows=250))
    ids = [sorted(batch.job_id.astype(int)) for batch in batches]
    assert ids == [list(range(600))[at : at + 250] for at in (0, 250, 500)]
    ours, whole = (JobPredictor().observe(given) for given in (iter(batches), written))
    mine, best = (model.predict(jobs[:2]).runtime_request for model in (ours, whole))
    assert list(mine) == pytest.approx(list(best), rel=0.02)


def test_a_message_names_the_row_of_the_file_whatever_the_order(jobs, tmp_path):
    jobs = jobs[::-1].astype({"runtime": str}).reset_index(drop=True)
    jobs.loc[41, "runtime"] = "soon"
    jobs.to_parquet(tmp_path / "jobs.parquet", row_group_size=30)
    with pytest.warns(match="row 42, column 'runtime'"):
        list(read_job_batches(tmp_path / "jobs.parquet", n_rows=250))


@pytest.mark.parametrize("as_arrow", [False, True])
def test_a_small_file_of_much_text_is_refused_before_it_expands(saved, as_arrow):
    words = pa.DictionaryArray.from_arrays(np.zeros(250_000, np.int32), ["x" * 400_000])
    table, file = pa.table({"name": words, "runtime": np.ones(250_000)}), io.BytesIO()
    if as_arrow:
        with pa.ipc.new_file(file, table.schema) as writer:
            writer.write_table(table)
    else:
        pq.write_table(table, file, store_schema=False, write_statistics=False)
    for read in (read_jobs, lambda path: list(read_job_batches(path))):
        with pytest.raises(InputError, match="would take 93 GiB"):
            read(saved(file.getvalue()))
