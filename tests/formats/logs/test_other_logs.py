"""HTCondor, SWF, Nextflow and JSON Lines."""

import json

import pandas as pd
import pytest
from format_examples import (
    CONDOR,
    GIB,
    JSON_LINES,
    KIB,
    MIB,
    NEXTFLOW,
    SWF,
    fields,
    values,
)
from job_logs import job_keys

from kernreg import read_jobs
from kernreg.common.errors import DataWarning, InputError
from kernreg.jobs.table import memory_is_virtual

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize("between", ["\n\n", "\n*** Offset = 0 ClusterId = 8\n"])
def test_condor_ads(saved, between):
    jobs = read_jobs(saved(CONDOR.replace("\n\n", between)))
    assert values(jobs.job_id) == ["7.0", "8.1"]
    assert values(jobs.state) == ["completed", "failed"]
    assert values(jobs.requested_memory) == [100 * MIB, None]
    assert fields(jobs, 0, "name", "cpu_time", "memory") == ["simulate", 805.5, 2 * MIB]
    assert not memory_is_virtual(jobs)


def test_condor_wall_time_leaves_out_evicted_runs(saved):
    ad = (
        "ClusterId = 3\nProcId = 0\nJobStatus = 4\nNumJobStarts = 2\nRemoteWallClockTime = 5000.0\n"
        "LastRemoteWallClockTime = 1200.0\nCommittedTime = 1200"
    )
    assert values(read_jobs(saved(ad)).runtime) == [1200]


def test_condor_json(saved):
    ads = [
        {"JobStatus": 4, "ExitBySignal": True, "RequestMemory": "/Expr(1/0)/", "CommittedTime": 5},
        {"JobStatus": 5, "HoldReasonCode": 34, "RemoteWallClockTime": 9.0, "MemoryUsage": 3},
        {"jobstatus": 3, "LastHoldReasonCode": 47, "RemoteWallClockTime": 60.0, "MaxRuntime": 60},
        {"JobStatus": 3, "RemoteWallClockTime": 0.0, "RemoteUserCpu": 0.0, "ImageSize": 25},
    ]
    jobs = read_jobs(saved(json.dumps(ads, indent=2)))
    assert values(jobs.state) == ["failed", "out_of_memory", "timeout", "cancelled"]
    assert values(jobs.runtime) == [5, 9, 60, None]
    assert values(jobs.memory) == [None, 3 * MIB, None, None]
    assert jobs.requested_memory.isna().all()
    assert jobs.cpu_time.isna().all()


def test_swf(saved):
    jobs = read_jobs(saved(SWF))
    names = ("user", "name", "state", "runtime", "cpu_time", "memory", "requested_memory", "cpus")
    assert fields(jobs, 0, *names) == ["7", "5", "completed", 100, 362, 4000 * KIB, 8000 * KIB, 4]
    assert fields(jobs, 1, *names) == ["8", None, "cancelled", 0, None, None, None, 8]
    assert values(jobs.end) == [pd.Timestamp(1700000110, unit="s"), None]


def test_swf_partial_runs_are_one_job(saved):
    line = "{} 60 0 {} 1 -1 -1 1 900 -1 {} 7 2 5 1 1 -1 -1\n"
    parts = [(3, 30, 1), (3, 10, 2), (3, 20, 3), (4, 5, 2), (4, 6, 4)]
    jobs = read_jobs(saved(SWF + "".join(line.format(*part) for part in parts)))
    assert values(jobs.runtime)[2:] == [30, 11]
    assert values(jobs.state)[2:] == ["completed", "failed"]


def test_swf_cut_short(saved):
    with pytest.warns(DataWarning, match="line 5: 3 fields where SWF has 18"):
        assert len(read_jobs(saved(SWF + "3 60 1"))) == 2


def test_nextflow_readable(saved):
    jobs = read_jobs(saved(NEXTFLOW))
    assert values(jobs.name) == ["QC:trim", "QC:trim"]
    assert values(jobs.state) == ["completed", "completed"]
    assert values(jobs.runtime) == pytest.approx([93784, 0.35])
    assert values(jobs.cpu_time) == pytest.approx([46892, 0.7])
    assert values(jobs.memory) == [261.5 * MIB, None]
    assert fields(jobs, 0, "requested_memory", "requested_time") == [4 * GIB, 172800]


def test_nextflow_raw(saved):
    jobs = read_jobs(
        saved("task_id,process,submit,realtime,peak_rss\n1,trim,1719302359716,1500,64")
    )
    assert fields(jobs, 0, "name", "runtime", "memory") == ["trim", 1.5, 64]
    assert jobs.submit[0] == pd.Timestamp("2024-06-25 07:59:19.716")


def test_dashes_in_a_nextflow_trace(saved):
    text = (
        "task_id,name,status,realtime,peak_rss\n1,align (a),COMPLETED,3m 20s,1.5 GB\n"
        "2,align (b),COMPLETED,4m 10s,-\n3,align (c),RUNNING,-,-\n"
    )
    jobs = read_jobs(saved(text.replace(",", "\t")))
    assert values(jobs.runtime) == [200, 250, None]
    assert values(jobs.memory) == [1610612736, None, None]


def test_a_cached_task_is_the_same_job(saved):
    resumed = NEXTFLOW.replace("\n2\t", "\n9\t")
    assert list(job_keys(read_jobs(saved(resumed)))) == list(job_keys(read_jobs(saved(NEXTFLOW))))


def test_a_folder_of_something_else(saved):
    with pytest.raises(InputError, match="name one file"):
        read_jobs(saved("a,b\n1,2\n", "folder/table.csv").parent)


def test_json_lines(saved):
    with pytest.warns(DataWarning, match="skipped 1 row of 3; the first is line 4: not JSON"):
        jobs = read_jobs(saved(JSON_LINES + '\n{"job_id": 3, "ru'))
    assert values(jobs.job_id) == ["1", "2"]
    assert values(jobs.runtime) == [12.5, None]
    assert values(jobs.tags) == [None, '["a"]']


def test_nextflow_tasks_killed_for_memory_or_time_are_not_mere_failures(saved):
    tasks = ["FAILED,137,3m", "FAILED,140,59m", "FAILED,137,1h", "FAILED,-,1h 5s", "FAILED,1,3m"]
    rows = [f"{n},align,{task},1h" for n, task in enumerate([*tasks, "COMPLETED,0,2h"])]
    jobs = read_jobs(saved("\n".join(["task_id,name,status,exit,realtime,time", *rows])))
    assert values(jobs.state) == ["out_of_memory", *["timeout"] * 3, "failed", "completed"]


@pytest.mark.parametrize("status", [1, 2, 5])
def test_an_evicted_attempt_is_not_the_run_time_of_an_unfinished_condor_job(saved, status):
    ad = f"ClusterId = 3\nJobStatus = {status}\nRemoteWallClockTime = 5000.0\nCommittedTime = 0"
    assert values(read_jobs(saved(ad)).runtime) == [None]


@pytest.mark.parametrize(
    ("reason", "state"),
    [
        ('LastHoldReason = "Memory usage exceeded the request"', "out_of_memory"),
        ('HoldReason = "Job exceeded its RequestMemory"', "out_of_memory"),
        ('RemoveReason = "Job exceeded its MaxRuntime"', "timeout"),
        ('RemoveReason = "via condor_rm (by user ada)"', "cancelled"),
    ],
)
def test_a_condor_pools_own_policy_names_the_limit_in_words(saved, reason, state):
    jobs = read_jobs(saved(f"ClusterId = 3\nJobStatus = 3\nRemoteWallClockTime = 50.0\n{reason}"))
    assert (values(jobs.state), values(jobs.runtime)) == ([state], [50])


def test_the_memory_among_diracs_job_parameters_is_the_nodes(saved):
    header = "JobID,TotalCPUTime(s),CPUNormalizationFactor,Memory(MB),MemoryUsed(MB),events"
    jobs = read_jobs(saved(f"{header}\n1,100,10,64000,5,50"))
    assert fields(jobs, 0, "cpu_time", "time_per_event", "memory") == [100, 20, None]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("20240131", "2024-01-31"),
        ("202401311405", "2024-01-31 14:05"),
        ("20240131140507", "2024-01-31 14:05:07"),
        ("1706709907000", "2024-01-31 14:05:07"),
    ],
)
def test_a_date_without_separators_is_not_milliseconds(saved, written, meant):
    jobs = read_jobs(saved(f"job_id,submit\n1,{written}\n2,"))
    assert values(jobs.submit) == [pd.Timestamp(meant), None]
