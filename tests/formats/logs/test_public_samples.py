"""Real exports, against values that were worked out from them independently."""

import pandas as pd
import pytest
from format_examples import GIB, KIB, MIB, fields, values
from job_logs import job_keys

from kernreg import read_jobs
from kernreg.formats.reading import read_table
from kernreg.jobs.table import default_features, is_job_table, memory_is_virtual

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def sample(real_data):
    return lambda name: read_jobs(real_data / "formats" / name)


def job(jobs, job_id, *names):
    return fields(jobs[jobs.job_id == job_id], 0, *names)


def test_bookkeeping_report(sample):
    jobs = sample("lhcb-bookkeeping-report.xml")
    assert len(jobs) == 1
    assert fields(jobs, 0, "ProgramName", "version", "state") == ["DaVinci", "v41r1", "completed"]
    assert fields(jobs, 0, "runtime", "cpu_time", "memory", "events") == pytest.approx(
        [3965.706, 3800.04, 1728728 * KIB, 189882]
    )
    assert jobs.time_per_event[0] * 189882 == pytest.approx(64980.68)
    assert fields(jobs, 0, "InputFiles", "OutputFiles") == [1, 8]
    assert "file_size" not in jobs
    assert memory_is_virtual(jobs)


def test_sacct_with_all_fields(sample):
    jobs = sample("sacct-all-fields.txt")
    assert len(jobs) == 1
    names = ("runtime", "cpu_time", "memory", "requested_memory", "requested_time")
    assert job(jobs, "33979", *names) == [778, 773.01, (1043168 + 108200) * KIB, 1000 * MIB, None]
    assert "Eligible" in jobs
    assert "Eligible" not in default_features(jobs)


def test_sacct_without_header(sample):
    jobs = sample("sacct-no-header.txt")
    states = {"failed": 1447, "completed": 51, "timeout": 1, "cancelled": 1}
    assert jobs.state.value_counts().to_dict() == states
    assert jobs.runtime.sum() == 1392445
    assert job(jobs, "163485", "runtime") == [912426]
    assert job(jobs, "167758", "requested_memory") == [8 * 3000 * MIB]


def test_sacct_of_fixed_width(sample):
    jobs = sample("sacct-fixed-width.txt")
    assert (len(jobs), (jobs.state == "completed").sum()) == (99, 94)
    assert job(jobs, "46630292", "state", "memory") == ["timeout", (1017420 + 12472) * KIB]
    assert jobs.runtime.isna().all()


@pytest.mark.parametrize(
    ("version", "expected"),
    [
        ("21.08", ["55978384", "pending", 86301, 86400, 40960 * MIB]),
        ("23.11", ["4", "running", 102228976, 432000, 32768 * MIB]),
    ],
)
def test_sacct_json(sample, version, expected):
    jobs = sample(f"sacct-{version}.json")
    names = ("job_id", "state", "runtime", "requested_time", "requested_memory")
    assert (len(jobs), fields(jobs, 0, *names)) == (1, expected)


def test_eagle(sample):
    jobs = sample("eagle-jobs.csv")
    assert (len(jobs), jobs.job_id.nunique(), (jobs.state == "timeout").sum()) == (1000, 549, 15)
    assert job(jobs, "532209", "runtime", "requested_time") == [99825, 172800]
    assert jobs.requested_memory.isna().all()
    assert len(set(job_keys(jobs))) == 1000


def test_condor_history(sample):
    jobs = sample("condor-history-long.txt")
    assert values(jobs.job_id) == ["377260.0", "377270.0", "377283.0"]
    assert values(jobs.state) == ["completed", "cancelled", "completed"]
    assert values(jobs.runtime) == [910, 377, 910]
    assert job(jobs, "377283.0", "cpu_time", "memory") == [0, 337352 * KIB]
    assert memory_is_virtual(jobs)


def test_nextflow_trace(sample):
    jobs = sample("nextflow-eager-trace.csv")
    assert (len(jobs), jobs.name.nunique(), set(jobs.state)) == (1576, 19, {"completed"})
    names = ("runtime", "cpu_time", "memory", "requested_time", "requested_memory")
    assert job(jobs, "216", *names) == pytest.approx([12.291, 14.70004, 274485248, 14400, 4 * GIB])


@pytest.mark.parametrize(
    ("log", "rows", "ran", "job_id", "expected"),
    [
        ("CEA-Curie", 312826, 295540, "272393", {"runtime": 86395, "cpus": 256}),
        ("CTC-SP2", 77222, 77205, "1", {"runtime": 937, "cpu_time": 142 * 306}),
        ("HPC2N", 202871, 202871, "5414", {"runtime": 26614, "memory": 36 * 25600 * KIB}),
        ("KTH-SP2", 28476, 28468, "15", {"runtime": 3477, "requested_time": 53940}),
        ("LPC-EGEE", 234889, 214322, "9936", {"runtime": 13, "cpu_time": 2, "memory": 23208 * KIB}),
    ],
)
@pytest.mark.system
def test_workload_archive(real_data, log, rows, ran, job_id, expected):
    jobs = read_jobs(next((real_data / "logs").glob(log + "*")))
    assert (len(jobs), (jobs.runtime > 0).sum()) == (rows, ran)
    assert job(jobs, job_id, *expected) == list(expected.values())
    assert memory_is_virtual(jobs) == (log == "LPC-EGEE")


@pytest.mark.parametrize("name", ["lotaru", "stringtie", "spark-kmeans", "spark-sgd"])
def test_plain_tables_agree_with_pandas(real_data, name):
    path = real_data / "tables" / f"{name}-train.csv"
    table, expected = read_table(path), pd.read_csv(path)
    assert not is_job_table(table)
    assert list(table.columns) == list(expected.columns)
    for column in expected.select_dtypes("number"):
        assert values(table[column]) == values(expected[column])
