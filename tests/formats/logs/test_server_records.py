"""Slurm's completion log and job table, written after its source, and logs that are not ours."""

import json
import re
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from hosting import PACKAGE

from kernreg import DataWarning, InputError, read_jobs
from kernreg.common.units import GIB, HOUR, MIB

pytestmark = pytest.mark.filterwarnings("error")

ROOT = Path(__file__).parents[3]
GRID_ENGINE = (
    "all.q:n1:lab:ann:fold:71:sge:0:1709280000:1709280060:1709283660:0:0:3600:"
    + "0:" * 17
    + "NONE:defaultdepartment:smp:4:0:14000.5:1.0:0.1:-l h_rt=7200:0.0:NONE:2147483648:0:0\n"
)


def completion(number=1, name="fold", state="COMPLETED", hours=(8, 9, 11), limit=120, more=""):
    submit, start, end = (f"2024-03-01T{hour:02}:00:00" for hour in hours)
    return (
        f"JobId={number} UserId=ann(1001) GroupId=lab(100) Name={name} JobState={state} "
        f"Partition=gpu TimeLimit={limit} StartTime={start} EndTime={end} NodeList=n[1-2] "
        "NodeCnt=2 ProcCnt=8 WorkDir=/home/ann/run 1 ReservationName= "
        "Tres=cpu=8,mem=16G,node=2,gres/gpu=1 Account=bio QOS=normal WcKey= Cluster=unknown "
        f"SubmitTime={submit} EligibleTime={submit}{more} DerivedExitCode=0:0 ExitCode=0:0 \n"
    )


def test_a_completion(saved):
    job = read_jobs(saved(completion(name="fold x=1 now"))).iloc[0]
    assert list(job[["job_id", "user", "group", "name"]]) == ["1", "ann", "lab", "fold x=1 now"]
    assert list(job[["state", "runtime", "requested_time"]]) == ["completed", 2 * HOUR, 2 * HOUR]
    assert list(job[["cpus", "nodes", "gpus", "requested_memory"]]) == [8, 2, 1, 16 * GIB]
    assert (str(job.submit), job.Account, job.WorkDir) == (
        "2024-03-01 08:00:00",
        "bio",
        "/home/ann/run 1",
    )
    assert "cluster" not in job


def test_arrays_attempts_and_old_versions_of_the_log(saved):
    log = [
        completion(5, more=" ArrayJobId=3 ArrayTaskId=0", limit="UNLIMITED"),
        completion(6, state="PENDING"),
        completion(6, state="TIMEOUT", hours=(11, 12, 14)),
        completion(7, state="CANCELLED", hours=(8, 9, 9)),
        completion(8).partition(" NodeList")[0],
    ]
    jobs = read_jobs(saved("".join(log)))
    assert list(jobs.job_id) == ["3_0", "6", "7", "8"]
    assert list(jobs.state) == ["completed", "timeout", "cancelled", "completed"]
    assert list(jobs.runtime.fillna(-1) / HOUR) == [2, 2, -1 / HOUR, 2]
    assert (jobs.earlier_core_time[1], jobs.requested_time.isna()[0]) == (16 * HOUR, True)


@pytest.mark.parametrize(
    "odd", [completion(name="x UserId=bob(2)"), completion()[:150], "Welcome\n"]
)
def test_a_line_that_is_cut_or_has_two_readings_is_skipped(saved, odd):
    with pytest.warns(DataWarning, match="skipped 1 row of 3; the first is line 3"):
        assert list(read_jobs(saved(completion(2) + completion(3) + odd)).user) == ["ann"] * 2


def test_a_model_is_fitted_on_completions(saved, run_cli, tmp_path):
    log = saved("".join(completion(n, hours=(n, n, n + 1), limit=600) for n in range(1, 21)))
    assert run_cli("fit", log, "-o", tmp_path / "model").exit_code == 0
    assert "held 160 core-hours" in run_cli("usage", log).stdout


@pytest.mark.parametrize("write", [pd.DataFrame.to_csv, pd.DataFrame.to_parquet])
def test_slurmdbds_job_table(saved, write):
    columns = {
        "id_job": [11, 12, 13],
        "id_user": 1001,
        "job_name": "fold",
        "state": [3, 6, 0],
        "timelimit": [2**32 - 1, 60, 30],
        "time_submit": 1709280000,
        "time_start": [1709280060, 1709280060, 0],
        "time_end": [1709281060, 1709283660, 0],
        "time_suspended": [400, 0, 0],
        "cpus_req": 2,
        "mem_req": [4000, 500, 2**63 + 500],
        "tres_alloc": ["1=4,2=8000,4=1,1001=2", "", ""],
        "tres_req": ["1=2,2=4000", "", "1=2,2=1000"],
    }
    jobs = read_jobs(saved(write(pd.DataFrame(columns), index=False)))
    assert list(jobs.job_id) == ["11", "12", "13"]
    assert list(jobs.state) == ["completed", "timeout", "pending"]
    assert (set(jobs.user), set(jobs.name)) == ({"1001"}, {"fold"})
    assert list(jobs.runtime.fillna(-1)) == [600, HOUR, -1]
    assert list(jobs.requested_time.fillna(-1)) == [-1, HOUR, 1800]
    assert (list(jobs.cpus), list(jobs.requested_memory / MIB)) == ([4, 2, 2], [8000, 500, 1000])


def test_slurmdbds_job_table_after_a_spreadsheet(saved):
    header = "ID_JOB;ID_USER;STATE;TIME_START;TIME_END\n"
    rows = "1,001,234;1001.0;1024;1709280000000;1709280060000\n1,001,234;1001.0;3;1709290000000;"
    jobs = read_jobs(saved(f"{header}{rows}1709290090000\n"))
    assert list(jobs.loc[0, ["job_id", "user", "runtime", "attempt"]]) == ["1001234", "1001", 90, 2]


def test_slurms_mark_for_no_limit_is_none_in_any_table(saved):
    table = saved("job_id,runtime,timelimit\n1,5,4294967295\n2,5,10\n")
    jobs = read_jobs(table, "csv", columns={"requested_time": "timelimit:min"})
    assert list(jobs.requested_time.fillna(-1)) == [-1, 600]


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (
            "# Version: 8.1.9\n" + GRID_ENGINE * 3,
            "Grid Engine's accounting, which kernreg does not",
        ),
        ("=" * 62 + "\nqname        all.q\nhostname     n1\n", "Grid Engine's"),
        ('"JOB_FINISH" "10.1" 1709283660 71 1001 33554450 4 1709280000\n' * 3, "LSF's"),
        ("JOBID   USER    STAT  QUEUE\n71      ann     DONE  normal\n", "LSF's"),
        ("000 (071.000.000) 2024-03-01 08:00:00 Job submitted\n...\n", "condor_history -userlog"),
        ("[2024-03-01T08:00:00.123] _job_complete: JobId=71 done\n", "the completion log"),
        ("Mar-01 08:00:00.123 [main] DEBUG nextflow.cli.Launcher - $> nextflow\n", "-with-trace"),
        ("Building DAG of jobs...\nUsing shell: /usr/bin/bash\n", "its benchmark files"),
    ],
)
def test_other_logs_are_named_with_the_way_in(saved, text, named):
    with pytest.raises(InputError, match=named):
        read_jobs(saved(text))


def test_the_guides_way_in_from_grid_engine(saved, tmp_path):
    saved(
        "# Version: 8.1.9\n"
        + GRID_ENGINE
        + GRID_ENGINE.replace(":0:0:3600", ":0:1:3600").replace(":71:", ":72:"),
        "accounting",
    )
    guide = (ROOT / "docs" / "scheduler-logs.md").read_text()
    subprocess.run(
        re.search(r"(?s)awk .*?> jobs.csv", guide)[0], shell=True, cwd=tmp_path, check=True
    )
    jobs = read_jobs(tmp_path / "jobs.csv")
    assert list(jobs.loc[0, ["user", "name", "runtime", "cpus"]]) == ["ann", "fold", HOUR, 4]
    assert list(jobs.state) == ["completed", "failed"]


BANNER = "Welcome\n[ann@login ~]$ echo \"it's {me}\n"
SACCT = {"meta": {}, "jobs": [{"job_id": 1, "time": {"elapsed": 60}}]}
AD = {"ClusterId": 1, "JobStatus": 4, "CommittedTime": 60}


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("content", [SACCT, [AD], AD, {"job_id": 1, "runtime": 60}])
def test_json_below_a_banner(saved, content, indent):
    with pytest.warns(DataWarning, match="skipped 2 lines above the JSON"):
        jobs = read_jobs(saved(BANNER + json.dumps(content, indent=indent) + "\n"))
    assert list(jobs.runtime) == [60]


@pytest.mark.parametrize("separator", ["\t", ","])
@pytest.mark.parametrize(
    "order",
    [
        "task_id name script realtime",
        "task_id realtime name script",
        "task_id script env name realtime",
    ],
)
def test_a_trace_whose_scripts_span_lines(saved, order, separator):
    script = '\n    sort -t "\t" -k1,1 a |\\\n\n    cut -d, -f 2\t3\t4\n    '
    task = {"name": "SORT (a)", "script": script, "env": "A=1\nB=2\n", "realtime": "1m 5s"}
    rows = [
        order.split(),
        *([(task | {"task_id": n})[key] for key in order.split()] for n in "123"),
    ]
    jobs = read_jobs(saved("".join(separator.join(row) + "\n" for row in rows)))
    assert (list(jobs.job_id), set(jobs.name), set(jobs.runtime)) == ([*"123"], {"SORT"}, {65})


def test_a_trace_that_begins_with_its_script_is_explained(saved):
    with pytest.raises(InputError, match="put task_id first"):
        read_jobs(saved("script\ttask_id\trealtime\n\n  ls\n\t1\t5s\n"))


@pytest.mark.parametrize("separator", ["  ", "\t", ", "])
def test_htcondors_autoformat(saved, separator):
    rows = [
        "ClusterId ProcId Owner JobStatus RemoteWallClockTime RequestMemory JobBatchName",
        "71 0 ann 4 3600.0 2048 fold",
        "71 1 ann 3 60.0 undefined undefined",
    ]
    jobs = read_jobs(saved("".join(row.replace(" ", separator) + "\n" for row in rows)))
    assert (list(jobs.job_id), list(jobs.state)) == (["71.0", "71.1"], ["completed", "cancelled"])
    assert (list(jobs.runtime), jobs.requested_memory[0]) == ([HOUR, 60], 2 * GIB)
    assert list(jobs.name.fillna("")) == ["fold", ""]


def test_no_pattern_repeats_a_group_possessively():
    """Python up to 3.11.4, which Debian 12 has, matches `(...)*+` wrongly, but not `(?>(...)*)`."""
    sources = PACKAGE.rglob("*.py")
    assert [path.name for path in sources if re.search(r"\)[*+?]\+", path.read_text())] == []
