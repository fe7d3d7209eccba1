import copy
import json
import time

import pandas as pd
import pytest
from format_examples import (
    GIB,
    MIB,
    SACCT,
    SACCT_FIXED,
    SACCT_JOB,
    SACCT_JSON,
    XDMOD,
    fields,
    values,
)

from kernreg import read_jobs
from kernreg.common.errors import DataWarning, InputError
from kernreg.formats.cells import sheet as cells
from kernreg.formats.containers import source
from kernreg.jobs.table import memory_is_virtual

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def sacct_lines(saved):
    return lambda text: read_jobs(saved(text.replace(" ; ", "\n")))


def test_steps_fold_into_their_job(saved):
    jobs = read_jobs(saved(SACCT))
    assert values(jobs.job_id) == ["11", "12_3"]
    assert values(jobs.runtime) == [600, 86409]
    assert values(jobs.cpu_time) == [2340.5, 82800]
    assert values(jobs.memory) == [(300 + 4 * 200) * MIB, 1.5 * GIB]
    assert values(jobs.tasks) == [4, 1]
    assert values(jobs.requested_memory) == [4 * GIB, 2 * GIB]
    assert jobs.start[0] == pd.Timestamp("2024-03-13 10:01")


@pytest.mark.parametrize(
    "change",
    [
        lambda rows: [[*row, ""] for row in rows],
        lambda rows: [row[::-1] for row in rows],
        lambda rows: [rows[0], *sorted(rows[1:], key=lambda row: "." not in row[0])],
        lambda rows: rows + rows,
        lambda rows: [["sacct: warning: something"], *rows],
    ],
    ids=["--parsable", "other order", "steps first", "exported twice", "stray line above"],
)
def test_other_layouts_give_the_same_jobs(saved, change):
    rows = change([line.split("|") for line in SACCT.splitlines()])
    changed = read_jobs(saved("\n".join(map("|".join, rows)), "changed"))
    pd.testing.assert_frame_equal(changed, read_jobs(saved(SACCT)))


def test_blocks_and_threads_change_nothing(saved, monkeypatch):
    whole = read_jobs(saved(SACCT))
    monkeypatch.setattr(source, "BLOCK_BYTES", 50)
    monkeypatch.setattr(cells, "WORTH_THREADS", 0)
    pd.testing.assert_frame_equal(read_jobs(saved(SACCT)), whole)


def test_a_bar_in_a_job_name(sacct_lines):
    jobs = sacct_lines("JobID|JobName|Elapsed|State ; 7|sort|uniq|00:02:00|CANCELLED by 1000")
    assert len(jobs) == 1
    assert fields(jobs, 0, "name", "runtime", "state") == ["sort|uniq", 120, "cancelled"]


def test_bars_and_line_breaks_in_several_free_columns(sacct_lines):
    jobs = sacct_lines(
        "JobID|JobName|Elapsed|SubmitLine|State ; 1|a|b|00:01:00|ls | wc|COMPLETED ; "
        "2|c|00:02:00|sbatch --wrap 'cd x ;  ; make'|FAILED ; 3|\"d|00:03:00||COMPLETED"
    )
    assert values(jobs.name) == ["a|b", "c", '"d']
    assert values(jobs.runtime) == [60, 120, 180]
    assert jobs.SubmitLine[0] == "ls | wc"


def test_an_ambiguous_record_is_reported(sacct_lines):
    with pytest.warns(DataWarning, match="skipped 1 row of 2; the first is line 3"):
        jobs = sacct_lines("JobID|JobName|Comment|Elapsed ; 1|a|b|00:01:00 ; 2|a|b|c|00:01:00")
    assert values(jobs.job_id) == ["1"]


def test_words_for_no_limit(sacct_lines):
    jobs = sacct_lines(
        "JobID|Elapsed|Timelimit ; 1|00:00:30|UNLIMITED ; 2|00:00:30|Partition_Limit ; "
        "3|00:00:30|2-00:00:00"
    )
    assert values(jobs.runtime) == [30, 30, 30]
    assert values(jobs.requested_time) == [None, None, 172800]


def test_jobs_that_never_started_have_no_run_time(sacct_lines):
    jobs = sacct_lines(
        "JobID|Start|End|Elapsed|State ; 4|None|2024-03-01T10:00:00|00:00:00|CANCELLED by 1000 ; "
        "5|Unknown|Unknown|00:00:00|PENDING ; "
        "6|2024-03-01T10:00:00|2024-03-01T10:00:00|00:00:00|COMPLETED"
    )
    assert values(jobs.start)[:2] == [None, None]
    assert values(jobs.runtime) == [None, None, 0]


def test_steps_without_times_are_the_batch_step_and_the_largest_other(sacct_lines):
    jobs = sacct_lines(
        "JobID|Elapsed|MaxRSS ; 6|1-02:03:04| ; 6.batch|1-02:03:04|2048K ; 6.0|20:00:00|3G ; "
        "6.1|06:00:00|900M"
    )
    assert (len(jobs), fields(jobs, 0, "runtime", "memory")) == (1, [93784, 3 * GIB + 2 * MIB])


def test_memory_for_each_cpu_or_node(sacct_lines):
    jobs = sacct_lines(
        "JobID|AllocCPUS|NNodes|Elapsed|ReqMem ; 1|4|1|00:01:00|500Mc ; 2|4|1|00:01:00|2Gn ; "
        "3|4|1|00:01:00|0n ; 4|2K|3|00:01:00|2Gn ; 5|4|3|00:01:00|62.50G ; 6|4|1|00:01:00|0?"
    )
    expected = [2097152000, 2147483648, None, 6 * GIB, 62.5 * GIB, None]
    assert values(jobs.requested_memory) == expected
    assert jobs.cpus[3] == 2048
    with pytest.warns(DataWarning, match="export AllocCPUS, ReqCPUS and NNodes"):
        assert sacct_lines("JobID|ReqMem ; 1|500Mc").requested_memory.isna().all()


def test_the_last_attempt_stands_for_a_requeued_job(sacct_lines):
    jobs = sacct_lines(
        "JobID|Elapsed|State|MaxRSS ; 9|00:50:00|REQUEUED| ; 9.batch|00:50:00|CANCELLED|4G ; "
        "9|00:10:00|COMPLETED| ; 9.batch|00:10:00|COMPLETED|1G"
    )
    assert (len(jobs), fields(jobs, 0, "state", "runtime", "memory")) == (
        1,
        ["completed", 600, GIB],
    )


def test_a_reused_id_is_another_job(sacct_lines):
    jobs = sacct_lines(
        "JobID|Cluster|Submit|Elapsed|State ; 9|a|2020-01-01T00:00:00|00:00:01|COMPLETED ; "
        "9|a|2024-01-01T00:00:00|00:00:02|REQUEUED ; 9|a|2024-01-02T00:00:00|00:00:03|COMPLETED ; "
        "9|b|2024-01-02T00:00:00|00:00:04|FAILED ; 9|b|2024-01-02T00:00:00|00:00:01|RUNNING"
    )
    assert values(jobs.runtime) == [1, 3, 4]


@pytest.mark.parametrize("zone", ["Europe/Berlin", "UTC"])
def test_the_hour_when_clocks_go_back(sacct_lines, monkeypatch, zone):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", zone)
        time.tzset()
        row = "8|2024-10-27T02:40:00|2024-10-27T02:10:00"
        with_elapsed = sacct_lines(f"JobID|Start|End|Elapsed ; {row}|00:30:00")
        with pytest.warns(DataWarning, match="End is before Start in 1 job.*export Elapsed"):
            without = sacct_lines(f"JobID|Start|End ; {row}")
    time.tzset()
    assert (values(with_elapsed.runtime), values(without.runtime)) == ([1800], [None])


def test_other_field_selections(sacct_lines):
    raw = sacct_lines(
        "JobIDRaw|ElapsedRaw|TimelimitRaw|CPUTime|AllocTRES|End ; "
        "1|90|60|06:00:00|cpu=8,mem=24000M,node=2|Unknown"
    )
    names = ("runtime", "requested_time", "cpu_time", "cpus", "nodes", "requested_memory", "state")
    assert fields(raw, 0, *names) == [90, 3600, None, 8, 2, 24000 * MIB, "running"]
    anonymous = sacct_lines("User|Elapsed|MaxVMSize ; ann|00:01:00| ; |00:01:00|1G ; bob|00:02:00|")
    assert values(anonymous.memory) == [GIB, None]
    assert memory_is_virtual(anonymous)


def test_a_step_out_of_memory_explains_a_failure(sacct_lines):
    jobs = sacct_lines("JobID|State ; 1|FAILED ; 1.0|OUT_OF_MEMORY ; 2|FAILED ; 2.0|FAILED")
    assert values(jobs.state) == ["out_of_memory", "failed"]


def test_steps_without_their_job(sacct_lines):
    with pytest.warns(DataWarning, match="1 step whose job is not listed; the first is on line 3"):
        assert values(sacct_lines("JobID|MaxRSS ; 1| ; 2.batch|1G").memory) == [None]
    with pytest.raises(InputError, match="none of their jobs"):
        sacct_lines("JobID|MaxRSS ; 2.batch|1G")


def test_fixed_width(saved):
    jobs = read_jobs(saved(SACCT_FIXED))
    assert values(jobs.state) == ["out_of_memory", "cancelled"]
    assert values(jobs.memory) == [4 * MIB, 2 * MIB]
    assert values(jobs.name) == ["long_name+", "a b c"]


@pytest.mark.parametrize("cell", ["   été", "     été"], ids=["bytes", "characters"])
def test_fixed_width_with_accents(saved, cell):
    jobs = read_jobs(saved(SACCT_FIXED.replace("   a b c", cell)))
    assert fields(jobs, 1, "name", "runtime") == ["été", 60]


def test_ids_cut_short_are_not_taken_for_one_job(saved):
    text = "JobID       User  MaxRSS\n-------- ------- -------\n"
    text += "1234_10+     ann        \n1234_10+              1G\n" * 2
    with pytest.warns(DataWarning, match="2 job ids cut short"):
        assert values(read_jobs(saved(text)).memory) == [GIB, GIB]


@pytest.mark.parametrize("text", [XDMOD, XDMOD.replace("\n", "|\n")])
def test_xdmod_order(saved, text):
    jobs = read_jobs(saved(text))
    assert fields(jobs, 0, "user", "name", "runtime") == ["ann", "cut|paste", 60]
    assert jobs.requested_memory[0] == 8 * 1000 * MIB


def test_json_with_steps(saved):
    jobs = read_jobs(saved(SACCT_JSON))
    names = ("job_id", "runtime", "cpu_time", "requested_time", "memory", "requested_memory")
    assert fields(jobs, 0, *names) == ["40_0", 600, 1100.5, 1800, 4 * MIB, 2000 * MIB]
    assert jobs.submit[0] == pd.Timestamp("2023-11-14 22:13:20")


def test_json_of_slurm_21_08(saved, monkeypatch):
    job = copy.deepcopy(SACCT_JOB) | {"required": {"memory": 100}, "state": {"current": "PENDING"}}
    job["array"] = {"job_id": 0, "task_id": None}
    job["time"] |= {"limit": None, "start": 0, "end": 0, "elapsed": 0}
    monkeypatch.setattr(source, "BLOCK_BYTES", 64)
    jobs = read_jobs(saved(json.dumps({"jobs": [job, SACCT_JOB]})))
    names = ("job_id", "state", "start", "runtime", "requested_time", "requested_memory")
    assert fields(jobs, 0, *names) == ["43", "pending", None, None, None, 200 * MIB]
    assert len(jobs) == 2


@pytest.mark.parametrize("text", ["JobID|Elapsed|State\n", '{"jobs": []}', "[\n]\n"])
def test_a_day_without_jobs(saved, text):
    jobs = read_jobs(saved(text))
    assert (len(jobs), jobs.runtime.dtype) == (0, "float64")


def test_json_cut_short(saved):
    with pytest.raises(InputError, match=r"line \d+: not valid JSON"):
        read_jobs(saved(SACCT_JSON[:-100]))


def test_ten_days_and_more_are_read_from_the_default_listing(sacct_lines):
    jobs = sacct_lines(
        "JobID    Elapsed  Timelimit   TotalCPU ; "
        "----- ---------- ---------- ---------- ; "
        "1     10-00:01:+ 14-00:00:+ 320-00:02+ ; "
        "2       00:01:00 365-00:00+  00:59.500"
    )
    day = 86400
    assert values(jobs.runtime) == [10 * day + 60, 60]
    assert values(jobs.requested_time) == [14 * day, 365 * day]
    assert values(jobs.cpu_time) == [320 * day + 120, 59.5]


def test_a_step_whose_zero_a_spreadsheet_dropped_does_not_replace_its_job(sacct_lines):
    jobs = sacct_lines(
        "JobID,JobName,User,Elapsed,MaxRSS ; 7,align,ada,0:02:00, ; 7.batch,batch,,0:02:00,1G ; "
        "7,bwa,,0:01:00,3G ; 8,sort,,0:03:00,"
    )
    assert values(jobs.name) == ["align", "sort"]
    assert values(jobs.runtime) == [120, 180]
    assert values(jobs.memory) == [4 * GIB, None]


def test_a_job_with_one_cpu_has_one_nodes_memory(sacct_lines):
    jobs = sacct_lines("JobID|AllocCPUS|Elapsed|ReqMem ; 1|1|00:01:00|2Gn")
    assert values(jobs.requested_memory) == [2 * GIB]
