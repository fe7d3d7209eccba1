"""Which of sacct's rows are one job, and exports that are nearly sacct's."""

import json

import pandas as pd
import pytest
from format_examples import GIB, MIB, SACCT, SACCT_JOB, fields, values

from kernreg import DataWarning, InputError, read_jobs
from kernreg.formats.containers import source

pytestmark = pytest.mark.filterwarnings("error")

HEADER = "JobID|User|JobName|State|Submit|Start|Elapsed"


@pytest.fixture
def read(saved):
    return lambda *lines: read_jobs(saved("\n".join(lines) + "\n"))


def row(state, submit, start, elapsed, who="ann|fit"):
    submit, start = (time if "T" in time else f"2026-01-01T{time}:00" for time in (submit, start))
    return f"7|{who}|{state}|{submit}|{start}|{elapsed}:00"


@pytest.mark.parametrize("state", ["PREEMPTED", "NODE_FAIL", "REQUEUED", "BOOT_FAIL"])
@pytest.mark.parametrize("order", [[0, 1, 2], [2, 1, 0], [0, 1, 2, 0, 1, 2]])
def test_attempts_are_one_job(read, state, order):
    rows = [
        row(state, "00:00", "00:00", "00:10"),
        row(state, "00:10", "00:12", "00:20"),
        row("COMPLETED", "00:32", "2026-01-09T00:00:00", "01:00"),
    ]
    jobs = read(HEADER, *(rows[n] for n in order))
    assert len(jobs) == 1
    assert fields(jobs, 0, "state", "runtime", "attempt") == ["completed", 3600, 3]


@pytest.mark.parametrize(
    ("first", "later"),
    [
        ("PREEMPTED", row("COMPLETED", "2026-03-01T00:00:00", "2026-03-01T00:00:00", "01:00")),
        ("PREEMPTED", row("COMPLETED", "00:10", "00:12", "01:00", "bob|fit")),
        ("NODE_FAIL", row("COMPLETED", "00:10", "00:12", "01:00", "ann|other")),
        ("COMPLETED", row("COMPLETED", "00:00", "00:00", "01:00", "bob|fit")),
        ("FAILED", row("COMPLETED", "00:10", "00:12", "01:00")),
        ("TIMEOUT", row("COMPLETED", "00:10", "00:12", "01:00")),
    ],
)
def test_rows_that_cannot_be_one_job_stay_apart(read, first, later):
    jobs = read(HEADER, row(first, "00:00", "00:00", "00:10"), later)
    assert values(jobs.runtime) == [600, 3600]


def test_without_times_only_an_interrupted_record_is_replaced(read):
    rows = ["1|COMPLETED|1", "1|COMPLETED|2", "2|PREEMPTED|3", "2|FAILED|4", "3|RUNNING|5"]
    jobs = read("JobID|State|ElapsedRaw", *rows, "3|TIMEOUT|6", "3|TIMEOUT|6")
    assert values(jobs.runtime) == [1, 2, 4, 6]


@pytest.mark.parametrize(
    ("later", "runtime"),
    [
        ([row("COMPLETED", "05:00", "05:00", "00:10")], 18_600),
        ([row("COMPLETED", "05:00", "00:00", "05:10")], 18_600),  # as Slurm 22.05 writes it
        ([row("COMPLETED", "05:00", "05:00", "00:10")] * 2, 18_600),
        (
            [
                row("RUNNING", "00:00", "00:00", "04:00"),
                row("RESIZING", "05:00", "05:00", "01:00"),
                row("RUNNING", "06:00", "06:00", "00:05"),
                row("COMPLETED", "06:00", "06:00", "00:10"),
            ],
            22_200,
        ),
        (
            [
                row("NODE_FAIL", "05:00", "05:00", "01:00"),
                row("COMPLETED", "06:00", "07:00", "00:10"),
            ],
            600,
        ),
    ],
)
def test_a_resized_job_is_the_sum_of_its_parts(read, later, runtime):
    jobs = read(HEADER, row("RESIZING", "00:00", "00:00", "05:00"), *later)
    assert (len(jobs), fields(jobs, 0, "state", "runtime")) == (1, ["completed", runtime])


def test_a_resized_job_has_its_first_size_and_its_largest_memory(read):
    jobs = read(
        "JobID|State|Elapsed|TotalCPU|AllocCPUS|MaxRSS",
        *("7|RESIZING|05:00:00|01:00:00|8|", "7.batch||05:00:00||8|3G"),
        *("8|COMPLETED|00:01:00|00:01:00|1|", "7|COMPLETED|00:10:00|00:10:00|2|"),
        "7.batch||00:10:00||2|1G",
    )
    names = ("job_id", "runtime", "cpu_time", "cpus", "memory")
    assert (len(jobs), fields(jobs, 1, *names)) == (2, ["7", 18_600, 4200, 8, 3 * GIB])


@pytest.mark.parametrize("block", [60, 10**6])
@pytest.mark.parametrize("measured", [True, False])
def test_steps_whose_id_is_cut_before_the_dot(read, monkeypatch, block, measured):
    monkeypatch.setattr(source, "BLOCK_BYTES", block)
    rows = [
        ("JobID", "JobName", "MaxRSS"),
        ("-" * 12, "-" * 10, "-" * 10),
        *(("20000001_100", "scan", ""), ("20000001_10+", "batch", "1G")),
        *(("20000001_10+", "solver", "2G" * measured), ("20000001_10", "scan", "")),
        *(("20000001_10+", "batch", "1G"), ("20000001_10+", "solver", "3G" * measured)),
    ]
    jobs = read(*("{:12} {:>10} {:>10}".format(*cells) for cells in rows))
    assert values(jobs.job_id) == ["20000001_100", "20000001_10"]
    assert values(jobs.memory / GIB) == ([3, 4] if measured else [1, 1])


def test_array_tasks_whose_ids_are_cut_alike_are_still_jobs(read):
    names = ["scan", "batch", "solver", "scan", "scan", "batch"]
    with pytest.warns(DataWarning, match="3 job ids cut short"):
        jobs = read(
            *("JobID           JobName    Elapsed", "------------ ---------- ----------"),
            *(f"20000001_10+ {name:>10}   00:01:00" for name in names),
        )
    assert values(jobs.name) == ["scan"] * 3


def test_names_that_look_like_missing_values_are_kept(read):
    names = ["None", "NA", "null", "nan", "-", "x" * 1100]
    jobs = read("JobID|JobName|Elapsed", *(f"{n}|{name}|00:01:00" for n, name in enumerate(names)))
    assert values(jobs.name) == names


def test_gpus(read):
    lists = ["cpu=1,gres/gpu:a100=1,gres/gpu=3", "gres/gpu:a100=2", "cpu=1,gres/gpumem=80G", ""]
    rows = (f"{n}|{tres}|gres/gpu={4 * (not tres)}" for n, tres in enumerate(lists))
    assert values(read("JobID|AllocTRES|ReqTRES", *rows).gpus) == [3, 2, 0, 4]


def test_the_users_own_request_comes_from_the_hooks_note(read):
    notes = [
        "kernreg:asked_time=7200,asked_memory=500Mn,set_time=60,set_memory=9Mn",
        "a site's own words kernreg:set_time=60,asked_memory=500Mc",
        "asked_time=5",
        "",
    ]
    jobs = read(
        "JobID|AdminComment|AllocCPUS|NNodes", *(f"{n}|{x}|8|2" for n, x in enumerate(notes))
    )
    assert values(jobs.asked_time) == [7200, None, None, None]
    assert values(jobs.asked_memory / MIB) == [1000, 4000, None, None]


def test_json_without_users_or_a_total_of_cpu_time(saved):
    used = {"time": {"total": {"seconds": 5, "microseconds": 250_000}}}
    job = SACCT_JOB | {"user": None, "steps": [used, used]}
    job["time"] = job["time"] | {"total": {"seconds": 0, "microseconds": 0}}
    other = job | {"array": {}, "association": {"user": "bob"}}
    with pytest.warns(DataWarning, match="no user for 2 jobs"):
        jobs = read_jobs(saved(json.dumps({"jobs": [job, other]})))
    assert (values(jobs.user), values(jobs.cpu_time)) == ([None, "bob"], [10.5, 10.5])


def test_squeue_json_of_later_versions(saved):
    def number(value):
        return {"set": value is not None, "infinite": False, "number": value or 0}

    amounts = {"time_limit": 90, "cpus": 4, "node_count": 1, "memory_per_cpu": 500}
    amounts |= {"memory_per_node": None, "submit_time": 1700000000, "start_time": 1700009000}
    amounts |= {"array_job_id": 0, "array_task_id": None, "end_time": 1700019000}
    job = {"job_id": 9, "job_state": ["PENDING"], "user_name": "ann", "name": "fit"}
    jobs = read_jobs(
        saved(json.dumps({"jobs": [job | {k: number(v) for k, v in amounts.items()}]}))
    )
    names = ("job_id", "user", "state", "start", "end", "requested_time", "requested_memory")
    assert fields(jobs, 0, *names) == ["9", "ann", "pending", None, None, 5400, 2000 * MIB]


def test_squeue_with_other_fields(read):
    jobs = read(
        "JOBID|NAME|ST|TIME|TIME_LIMIT|START_TIME|TRES_ALLOC",
        "1|a|b|PD|0:00|1-00:00:00|2026-01-02T00:00:00|cpu=4,mem=2G,node=1",
        "2|c|R|1:30|UNLIMITED|2026-01-01T00:00:00|cpu=1,mem=1G,node=1",
    )
    names = ("name", "state", "runtime", "requested_time", "start", "cpus", "requested_memory")
    assert fields(jobs, 0, *names) == ["a|b", "pending", None, 86400, None, 4, 2 * GIB]
    assert fields(jobs, 1, "state", "runtime") == ["running", 90]


@pytest.mark.parametrize("format", [None, "sacct"])
@pytest.mark.parametrize("delimiter", ["^|^", "||", "@", ";;", "§", "\x1f", "\t", ";", ","])
def test_any_delimiter(saved, delimiter, format):
    jobs = read_jobs(saved(SACCT.replace("|", delimiter), "other"), format=format)
    pd.testing.assert_frame_equal(jobs, read_jobs(saved(SACCT)))


@pytest.mark.parametrize("time", ["Ystday 18:55", "18:55:02", "Mon 12:00", "6 Jun 12:15"])
def test_relative_times_name_their_cause(read, time):
    with pytest.raises(InputError, match=r"line 3.*SLURM_TIME_FORMAT"):
        read("JobID|Submit|Elapsed", "1|6 Jun 2025|00:01:00", f"2|{time}|00:01:00")


@pytest.mark.parametrize("time", ["1767277800", "01/13/26 14:30:00", "2026-01-01 14:30"])
def test_other_time_formats_are_read(read, time):
    assert read("JobID|Submit|Elapsed", f"1|{time}|00:01:00").submit[0].minute == 30


@pytest.mark.parametrize(("separator", "mark"), [(",", "."), (";", ",")])
def test_a_spreadsheets_fractions_of_a_day(read, separator, mark):
    rows = [
        "JobID|Elapsed|Timelimit|TotalCPU",
        "1|0.03125|0.5|0.0625",
        "2|1.15741E-05|1-00:00:00|0",
    ]
    with pytest.warns(DataWarning, match="a spreadsheet's days"):
        jobs = read(*(row.replace(".", mark).replace("|", separator) for row in rows))
    assert values(jobs.runtime) == [2700, 1]
    assert values(jobs.requested_time) == [43_200, 86_400]
    assert jobs.cpu_time[0] == 5400


@pytest.mark.parametrize("cells", ["0:45,12:00", "0:45:00,12:00", "1.5,12:00:00"])
def test_a_spreadsheets_unclear_durations_are_refused(read, cells):
    with pytest.raises(InputError, match=r"line 2.*spreadsheet.*ElapsedRaw"):
        read("JobID,Elapsed,Timelimit", f"1,{cells}")


def test_a_unit_that_is_given_settles_it(saved):
    path = saved("JobID,Elapsed,MaxRSS\n1,1.5,1G\n")
    assert values(read_jobs(path, columns={"runtime": "Elapsed:d"}).runtime) == [129_600]
