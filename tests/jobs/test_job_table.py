from datetime import datetime, timedelta, timezone
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import typer
from format_examples import values
from job_logs import job_keys
from typer.testing import CliRunner

from kernreg.cli.inputs import Reading, reads_tables
from kernreg.common.errors import DataWarning, InputError
from kernreg.formats.reading import read_jobs, read_table
from kernreg.jobs.states import state_name
from kernreg.jobs.table import as_job_table, default_features, is_job_table


def test_a_callers_frame_is_normalised_and_left_alone():
    frame = pd.DataFrame(
        {
            "Job ID": [1, 2],
            "user": [7, np.nan],
            "submit": [datetime(2024, 1, 1, 1, tzinfo=timezone(timedelta(hours=1))), None],
            "runtime": [timedelta(minutes=1), None],
            "memory": [0, 5],
            "state": ["CANCELLED by 3", None],
            "mine": [[], []],
        },
        index=[5, 5],
    )
    before = frame.copy()
    jobs = as_job_table(frame)
    pd.testing.assert_frame_equal(frame, before)
    assert not frame.attrs
    assert {name: values(jobs[name]) for name in jobs.columns[:-1]} == {
        "job_id": ["1", "2"],
        "user": ["7", None],
        "submit": [pd.Timestamp("2024-01-01"), None],
        "runtime": [60, None],
        "memory": [None, 5],
        "state": ["cancelled", "completed"],
    }
    pd.testing.assert_frame_equal(as_job_table(jobs), jobs)


@pytest.mark.parametrize("kind", [dict, lambda job: [job], lambda job: pl.DataFrame([job])])
def test_mappings_and_polars(kind):
    jobs = as_job_table(kind({"start": "2024-01-01T00:00", "end": 1704067260, "cpus": "4"}))
    assert (jobs.runtime[0], jobs.cpus[0]) == (60, 4)


@pytest.mark.parametrize(
    "job", [{"runtime": "long"}, {"submit": "noon"}, {"state": "happy"}, "a.csv"]
)
def test_what_is_no_job(job):
    with pytest.raises(InputError, match=next(iter(job))):
        as_job_table(job)


def test_negative_values_are_unknown():
    with pytest.warns(DataWarning, match="1 negative or infinite"):
        assert values(as_job_table({"runtime": [-1, -1800, 5]}).runtime) == [None, None, 5]


def test_state_words():
    words = ["NODE_FAIL", "Out of memory", "OUT_OF_ME+", "CANCELLED+", "REQUEUED", "Done.", "C+"]
    states = ["failed", "out_of_memory", "out_of_memory", "cancelled", "pending", "completed", None]
    assert list(map(state_name, words)) == states


def test_keys_follow_a_job_across_exports():
    job = {"job_id": "1", "submit": "2024-01-01", "cluster": "a"}
    others = [job | {"submit": "2024-01-02"}, job | {"cluster": "b"}, job | {"array_index": 2}]
    others.append(job | {"runtime": 6})
    first = job_keys(as_job_table([job | {"state": "running"}]))
    second = job_keys(as_job_table([job | {"runtime": 5}, *others]))
    assert first[0] == second[0]
    assert len(set(second)) == 5


def test_keys_never_change():
    """Saved models hold them."""
    jobs = as_job_table([{"job_id": "1", "submit": "2024-01-01"}, {"user": "ann", "runtime": 5}])
    assert job_keys(jobs).tolist() == [11410936913915973915, 3056975770265839539]


def test_texts_are_hashed_as_in_the_models_that_pandas_keyed():
    ids = [f"{'é7_' * 9}"[:length] + "x" for length in range(27)]
    salt = pd.util.hash_array(np.array(["job_id"], object))
    hashes = pd.util.hash_array(np.array(ids, object), categorize=False)
    expected = pd.util.hash_array(pd.util.hash_array(hashes ^ salt))
    assert job_keys(as_job_table({"job_id": ids})[3:]).tolist() == expected[3:].tolist()


def test_jobs_without_ids_are_told_apart_by_their_records():
    first, second = (job_keys(as_job_table({"runtime": some})) for some in ([1, 2], [2, 3]))
    assert first[1] == second[0]
    assert len({*first, *second}) == 3


def test_features_of_recorded_runs(saved):
    table = read_table(
        saved(
            "job_id,name,state,start,end,cpu_type,load,runtime,memory\n"
            "a1,gzip,completed,2024-01-01T00:00:00+00:00,2024-01-01T00:00:09+00:00,Xeon,0.5,9,100\n"
        )
    )
    assert is_job_table(table)
    assert default_features(table) == ["name", "cpu_type", "load"]
    assert default_features(table, node=False) == ["name"]


def test_reading_options_reach_the_reader(saved):
    app, seen = typer.Typer(), []

    @app.command()
    @reads_tables
    def show(path: Path, *, reading: Reading):
        seen.append(reading.jobs(path))

    path = str(saved("id;wall;submit\n1;1.500;01/02/2024\n"))
    options = ["--column", "runtime=wall", "--decimal", "comma", "--date-order", "dmy"]
    assert CliRunner().invoke(app, [path, *options, "--text", "id"]).exit_code == 0
    assert values(seen[0].iloc[0][["id", "runtime", "submit"]]) == ["1", 1500, datetime(2024, 2, 1)]
    assert "OURS=THEIRS" in str(CliRunner().invoke(app, [path, "--column", "wall"]).exception)


def test_absent_columns_are_null_and_independent(saved):
    jobs = read_jobs(saved("job_id,runtime\n1,5\n"))
    jobs.loc[0, ["cpus", "user", "start"]] = [4, "ann", pd.Timestamp("2024-01-01")]
    assert values(jobs.iloc[0][["cpus", "nodes", "group", "end"]]) == [4, None, None, None]


def test_a_selection_keeps_state_and_origin(saved):
    path = saved("job_id,user,runtime,state,origin\n1,ann,5,failed,synthetic\n")
    assert list(read_table(path, wanted=["runtime"]).columns) == ["runtime", "state", "origin"]


def test_a_write_to_one_absent_column_reaches_no_other(saved):
    jobs = read_jobs(saved("job_id,runtime\n1,5\n2,6\n"))
    jobs.loc[0, "memory"], jobs.loc[0, "user"] = 1e9, "ada"
    assert list(jobs.columns[jobs.count() == 1]) == ["user", "memory"]
