"""Jobs from queries, cursors and batches give what one table gives."""

import sqlite3
from collections import namedtuple
from contextlib import closing

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from kernreg import DataWarning, InputError, JobPredictor, read_jobs, usage
from kernreg.jobs import streams
from kernreg.jobs.batches import batches_of
from kernreg.jobs.table import as_job_table

JOB = {"job_type": "MC", "production": "7", "events": 500}


def grid(count=1200):
    """A production whose jobs become twice as slow halfway."""
    random, number = np.random.default_rng(0), np.arange(count)
    runtime = (np.where(number < count / 2, 600, 1200) * random.uniform(0.9, 1.1, count)).round()
    submit = pd.Timestamp("2024-03-01") + pd.to_timedelta(10 * number, "min")
    columns = {"job_id": 2**60 + number, "site": random.choice(["A", "B", "C"], count)}
    times = {"submit": submit, "end": submit + pd.to_timedelta(runtime, "s"), "runtime": runtime}
    return pd.DataFrame(columns | JOB | times)


@pytest.fixture
def database():
    with closing(sqlite3.connect(":memory:")) as connection:
        grid().to_sql("jobs", connection, index=False)
        yield connection


def asked(model):
    return [model.predict(JOB)[f"runtime_{name}"] for name in ("estimate", "request")]


def rows_of(database, factory):
    database.row_factory = factory
    return database.execute("select * from jobs")


def as_dict(cursor, row):
    return dict(zip((column[0] for column in cursor.description), row, strict=True))


def as_named_tuple(cursor, row):
    return namedtuple("Job", as_dict(cursor, row))(*row)


SOURCES = {
    "lazy frame": lambda _: pl.from_pandas(grid()).lazy(),
    "relation": lambda _: duckdb.connect().from_df(grid()),
    "DuckDB's cursor": lambda _: duckdb.connect().register("jobs", grid()).execute("from jobs"),
    "reader": lambda _: pa.table(grid()).to_reader(max_chunksize=7),
    "Arrow table": lambda _: pa.table(grid()),
    "cursor": lambda database: rows_of(database, None),
    "cursor of rows": lambda database: rows_of(database, sqlite3.Row),
    "cursor of mappings": lambda database: rows_of(database, as_dict),
    "rows": lambda database: rows_of(database, sqlite3.Row).fetchall(),
    "named tuples": lambda database: rows_of(database, as_named_tuple).fetchmany(1200),
}


@pytest.fixture(scope="module")
def whole():
    return JobPredictor().observe(grid())


@pytest.mark.parametrize("source", SOURCES)
def test_every_source_is_the_same_table_and_model(source, database, whole, monkeypatch):
    assert JobPredictor().observe(SOURCES[source](database)).predict(JOB) == whole.predict(JOB)
    monkeypatch.setattr(streams, "BATCH_ROWS", 500)
    pd.testing.assert_frame_equal(as_job_table(SOURCES[source](database)), as_job_table(grid()))
    batched = JobPredictor().observe(SOURCES[source](database))
    assert batched.last_observed_.added == 1200
    assert asked(batched) == pytest.approx(asked(whole), rel=0.02)


def test_a_query_can_be_predicted_and_reported(database, whole):
    assert len(whole.predict(pl.DataFrame([JOB, JOB]).lazy())) == 2
    assert usage(database.execute("select * from jobs"), by="site").totals["jobs"] == 1200
    assert len(whole.predict(rows_of(database, sqlite3.Row).fetchone())) == 1


def test_types_and_gaps_of_sql(database, monkeypatch):
    query = "from (values (9007199254740993, 1.5::decimal(9, 2)), (null, null)) t(job_id, runtime)"
    jobs = as_job_table(duckdb.sql(query))
    assert (jobs.job_id[0], jobs.runtime[0]) == ("9007199254740993", 1.5)
    assert jobs.iloc[1].isna().all()
    monkeypatch.setattr(streams, "_ROWS_FETCHED", 100)
    cursor = database.execute("select iif(rowid > 150, 2.5, null) as pileup from jobs")
    assert as_job_table(cursor).pileup.dtype == float


def test_a_night_without_jobs_changes_nothing(database):
    for nothing in (database.execute("select * from jobs where 0"), pa.table(grid(0)).to_reader()):
        assert JobPredictor().observe(nothing).last_observed_.added == 0


def test_rows_without_names_and_an_idle_cursor_are_explained(database):
    with pytest.raises(InputError, match="pass a cursor itself"):
        JobPredictor().observe(database.execute("select * from jobs").fetchall())
    with pytest.raises(InputError, match="execute a SELECT"):
        JobPredictor().observe(database.cursor())


def test_mappings_that_each_have_a_key_of_their_own_are_refused():
    with pytest.raises(InputError, match="share too few keys"):
        as_job_table([{"runtime": 1, f"key {n}": n} for n in range(5000)])


def test_a_stream_is_never_held_whole(monkeypatch):
    monkeypatch.setattr(streams, "BATCH_ROWS", 2400)
    made, batch = [], pa.record_batch(pa.table(grid()).to_batches()[0])
    source = pa.RecordBatchReader.from_batches(
        batch.schema, (made.append(n) or batch for n in range(40))
    )
    ahead = [len(made) - 2 * n for n, _ in enumerate(batches_of(source), 1)]
    assert len(ahead) == 20 and max(ahead) <= 1


def test_a_short_stream_may_come_in_any_order(database, whole):
    model = JobPredictor().observe(database.execute("select * from jobs order by site"))
    assert asked(model) == pytest.approx(asked(whole))


@pytest.mark.parametrize("order", ["site", "submit desc", "runtime desc"])
def test_batches_out_of_time_order_are_refused(database, whole, monkeypatch, order):
    monkeypatch.setattr(streams, "BATCH_ROWS", 200)
    model, query = JobPredictor(), f"select * from jobs order by {order}"
    for batches in (database.execute(query), pd.read_sql(query, database, chunksize=10)):
        with pytest.raises(InputError, match="Order them by their submit time"):
            model.observe(batches)
    assert model.method_ is None
    model.observe(database.execute("select * from jobs order by submit"))
    assert asked(model) == pytest.approx(asked(whole), rel=0.02)


def test_overlapping_exports_stragglers_and_the_order_of_ends_are_in_order():
    jobs = grid()
    windows = (grid()[max(stop - 700, 0) : stop] for stop in range(100, 1201, 100))
    stragglers = iter([jobs[30:], jobs[:30]])
    jobs = jobs.assign(end=jobs.end + pd.to_timedelta(jobs.index % 5, "D"))
    by_end = (jobs.sort_values("end")[at : at + 100] for at in range(0, 1200, 100))
    for batches in (windows, stragglers, by_end):
        assert JobPredictor().observe(batches).last_observed_.added == 1200


def test_ids_and_labels_in_sqls_decimals_are_those_of_whole_numbers(tmp_path):
    jobs = grid(60).assign(production=150_000, event_type=0, version=1.5)
    numbered = ["job_id", "production", "event_type", "version"]
    padded = jobs.astype(dict.fromkeys(numbered, str))
    padded = padded.astype(dict.fromkeys(numbered, pd.ArrowDtype(pa.decimal128(38, 10))))
    pq.write_table(pa.table(padded).replace_schema_metadata(), parquet := tmp_path / "jobs.parquet")
    padded.assign(event_type=0, version=1.5).to_csv(csv := tmp_path / "jobs.csv", index=False)
    assert ",150000.0000000000," in csv.read_text()
    rows = padded.to_dict("records")
    for way in (read_jobs(parquet), read_jobs(csv), padded, pd.read_parquet(parquet), rows):
        model = JobPredictor().observe(way)
        assert model.records()[numbered[1:]].values[0].tolist() == ["150000", "0", "1.5"]
        assert model.observe(jobs).observe(rows[0]).summary()["jobs"] == 60


def test_bookkeepings_memory_is_not_dropped_in_silence():
    with pytest.warns(DataWarning, match="read_jobs converts Bookkeeping's 'WNMEMORY', 'LOCATION'"):
        JobPredictor().observe(grid(20).rename(columns={"site": "LOCATION"}).assign(WNMEMORY=2e6))
