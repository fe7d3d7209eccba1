"""Units that are not ours, files that were cut short, and output that is nearly a known format."""

import re
import shlex

import pytest
from format_examples import fields, values

from kernreg import DataWarning, InputError, read_jobs
from kernreg.formats.reading import read_table
from kernreg.jobs.table import default_features

pytestmark = pytest.mark.filterwarnings("error")

MIB = 2**20


def suggestions(message):
    words = shlex.split(re.search("--column.*", str(message))[0])
    return dict(word.split("=") for word in words[1::2])


@pytest.mark.parametrize(
    ("header", "row", "column", "meant"),
    [
        ("memory", "1527", "memory", 1527 * MIB),
        ("Memory", "1.5", "memory", 1536 * MIB),
        ("memory", "900000", "memory", 900000 * 1024),
        ("memory,requested_memory", "3000000,4G", "memory", 3000000 * 1024),
        ("requested_memory", "4000", "requested_memory", 4000 * MIB),
        ("runtime,start,end", "45,2026-01-01 08:00,2026-01-01 08:45", "runtime", 2700),
        ("runtime,start,end", "0.03125,2026-01-01 08:00,2026-01-01 08:45", "runtime", 2700),
        ("runtime,start,end", "2700000,2026-01-01 08:00,2026-01-01 08:45", "runtime", 2700),
        ("runtime,requested_time", "2700,60", "requested_time", 3600),
        ("runtime,requested_time", "2700,12", "requested_time", 43200),
        ("runtime,cpu_time", "10,9000", "cpu_time", 9),
    ],
)
def test_an_impossible_unit_is_noticed_and_the_suggestion_mends_it(
    saved, header, row, column, meant
):
    path = saved(f"job_id,{header}\n1,{row}\n")
    with pytest.warns(DataWarning, match="If it has another unit") as caught:
        read_jobs(path)
    assert read_jobs(path, columns=suggestions(caught[0].message))[column][0] == meant


def test_a_stated_unit_is_believed(saved):
    assert read_jobs(saved("job_id,memory_kb\n1,5\n")).memory[0] == 5120
    assert read_jobs(saved("job_id,memory\n1,5K\n")).memory[0] == 5120
    assert read_jobs(saved("job_id,memory\n1,5\n"), columns={"memory": "memory:B"}).memory[0] == 5


def test_a_unit_applies_to_bare_numbers_in_any_format(saved):
    table = saved("job_id,rss (KB),h:m\n1,3,2\n2,1G,1:00:00\n")
    jobs = read_jobs(table, columns={"memory": "rss (KB):MB", "runtime": "h:m:min"})
    assert (values(jobs.memory), values(jobs.runtime)) == ([3 * MIB, 2**30], [120, 3600])
    trace = saved("task_id,process,realtime,memory,peak_rss,limit\n1,a,5,4,1G,2\n")
    units = {"runtime": "realtime:s", "requested_memory": "memory:GB", "requested_time": "limit:h"}
    jobs = read_jobs(trace, columns=units)
    assert fields(jobs, 0, *units, "memory") == [5, 2**32, 7200, 2**30]
    assert read_table(saved("x,t\n1,2\n"), columns={"y": "t:min"}).y[0] == 120


@pytest.mark.parametrize(
    ("columns", "problem"),
    [
        ({"memory": "x:min"}, "'min' is no unit for memory"),
        ({"user": "x:MB"}, "user takes no unit"),
        ({"memory": "rss:MB"}, "no column 'rss'"),
    ],
)
def test_a_wrong_unit(saved, columns, problem):
    with pytest.raises(InputError, match=problem):
        read_jobs(saved("job_id,x\n1,2\n"), columns=columns)


UNKNOWN = (
    "job,user,project,state,cpu_num,submit_time,wait_time,run_time,wall_time,outcome\n"
    "7,ann,p,0,16,1700000000,100,50,600,Done\n8,ann,p,143,16,1700000000,0,610,600,Killed\n"
    "9,ann,p,143,16,1700000000,0,20,600,Killed\n"
)


def test_the_error_for_an_unknown_table_suggests_options_that_read_it(saved):
    with pytest.raises(InputError, match="'0' is not a job state") as caught:
        read_jobs(saved(UNKNOWN))
    jobs = read_jobs(saved(UNKNOWN), columns=suggestions(caught.value))
    assert fields(jobs, 0, "job_id", "group", "cpus", "requested_time") == ["7", "p", 16, 600]
    assert values(jobs.state) == ["completed", "timeout", "cancelled"]
    assert (jobs.end[0] - jobs.submit[0]).total_seconds() == 150
    assert not {"wait_time", "source_state"} & set(default_features(jobs))


def test_a_state_of_exit_codes_can_be_set_aside(saved):
    path = saved("job_id,runtime,state\n1,5,0\n")
    with pytest.raises(InputError) as caught:
        read_jobs(path)
    assert values(read_jobs(path, columns=suggestions(caught.value)).state) == ["completed"]


def test_a_run_time_under_another_name_is_pointed_out(saved):
    with pytest.warns(DataWarning, match="Try --column 'runtime=Duration \\(min\\)'"):
        read_jobs(saved("job_id,user,Duration (min)\n1,ann,5\n"))


def test_mira(real_data):
    path = real_data / "more-logs" / "alcf-mira.csv.gz"
    with pytest.raises(InputError) as caught:
        read_jobs(path)
    with pytest.warns(DataWarning, match="row numbers"):
        jobs = read_jobs(path, columns=suggestions(caught.value))
    assert len(jobs) == 22_508
    assert fields(jobs, 0, "runtime", "requested_time", "nodes") == [17348, 18000, 512]
    assert (jobs.state == "completed").sum() == 15_768
    assert (jobs.state == "completed").sum() == 15_768


def test_panda(saved):
    header = "pandaid,jeditaskid,jobstatus,actualcorecount,wall_time,hs06sec,cpuconsumptiontime"
    rows = "1,9,finished,8,100,10000,700,50,2000000,16000\n2,9,activated,8,,,,50,,16000\n"
    jobs = read_jobs(saved(f"{header},nevents,maxpss,minramcount\n{rows}"))
    assert fields(jobs, 0, "production", "hs06", "time_per_event") == ["9", 12.5, 175]
    assert fields(jobs, 0, "memory", "requested_memory") == [2000000 * 1024, 16000 * MIB]
    assert values(jobs.state) == ["completed", "pending"]
    assert "hs06sec" not in default_features(jobs)


def test_real_panda_jobs(real_data):
    jobs = read_jobs(real_data / "grid" / "atlas-panda-2018-production.csv.gz")
    assert (len(jobs), jobs.production.nunique()) == (2855, 5)
    assert fields(jobs, 0, "site", "hs06", "runtime") == ["FZK-LCG2_UCORE", 12.56, 2943]


STEPS = "JobID|State|Elapsed|MaxRSS\n6|COMPLETED|00:09:00|\n6.batch|COMPLETED|00:09:00|1G\n"
LAST = "7|COMPLETED|00:10:00|\n7.batch|COMPLETED|00:10:00|9000K\n7.0|COMPLETED|00:10:00|1880044K"


@pytest.mark.parametrize("missing", [1, 5, 12])
def test_an_export_that_ends_inside_a_step_leaves_that_jobs_memory_unknown(saved, missing):
    with pytest.warns(DataWarning, match="skipped 1 row"):
        jobs = read_jobs(saved(STEPS + LAST[:-missing]))
    assert (values(jobs.runtime), values(jobs.memory)) == ([540, 600], [2**30, None])


def test_the_only_size_of_a_cut_export(saved):
    with pytest.warns(DataWarning, match="line 3: the file ends in the middle of it"):
        jobs = read_jobs(saved("JobID|Elapsed|MaxRSS\n7|00:10:00|\n7.batch|00:10:00|188"))
    assert values(jobs.memory) == [None]


@pytest.mark.parametrize(
    "text",
    [
        "JobID|State|Elapsed\n1|COMPLETED|02:03:04\n2|COMPLETED|01:02",
        "JobID|Elapsed|State\n1|02:03:04|COMPLETED\n2|02:03:04|COMPL",
        "job_id,runtime,end\n1,5,2026-01-01 10:00:00\n2,5,2026-01-01 1",
        "task_id\tprocess\trealtime\tpeak_rss\n1\ta\t5s\t261.5 MB\n2\ta\t5s\t261",
        "JobID    Elapsed\n----- ----------\n1       02:03:04\n2       01:02",
    ],
)
def test_a_last_cell_that_was_cut_is_no_value(saved, text):
    with pytest.warns(DataWarning, match="the file ends in the middle"):
        assert values(read_jobs(saved(text)).job_id) == ["1"]


@pytest.mark.parametrize("last", ["1.5\n2,3", "1e-3\n2,1", "10\n2,1", "align2\n2,align", "7a\n2,7"])
def test_a_last_line_without_an_end_is_otherwise_whole(saved, last):
    assert len(read_jobs(saved(f"job_id,name\n1,{last}"))) == 2


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        (" ID     OWNER   SUBMITTED   RUN_TIME     ST COMPLETED   CMD\n 1.0 a", "-long or -json"),
        ("\n-- Schedd: ap\nOWNER BATCH_NAME    SUBMITTED   DONE   RUN\n", "-long or -json"),
        ('<?xml version="1.0"?>\n<!DOCTYPE classads SYSTEM "classads.dtd">\n', "-long or -json"),
        ("Job ID   Name   User   Time Use S Queue\n------ ------ ------\n", "accounting logs"),
        ("JobId=7 JobName=wrap\n   UserId=ann(1) GroupId=ann(1)\n", "sacct --parsable2"),
        ("Job ID: 7\nCluster: c\nUser/Group: ann/ann\n", "sacct --parsable2"),
        ("TIMESTAMP  \tDURATION\tRUN NAME\tSTATUS\n", "-with-trace"),
    ],
)
@pytest.mark.parametrize("format", [None, "htcondor"])
def test_a_listing_for_people_names_the_export_to_make(saved, text, advice, format):
    with pytest.raises(InputError, match=advice):
        read_jobs(saved(text), format)


@pytest.mark.parametrize("format", ["sacct", "nextflow", "snakemake", "htcondor", "pbs"])
def test_a_named_format_never_gives_null_jobs(saved, format):
    with pytest.raises(InputError):
        read_jobs(saved("alpha,beta\n1,2\n3,4\n"), format)


def test_a_production_shown_with_thousands_separators(saved):
    jobs = read_jobs(saved('job_id,production\n1,"13,332,803"\n2,13.332.803\n3,1.100\n'))
    assert values(jobs.production) == ["13332803", "13332803", "1.100"]


def test_a_job_named_none_keeps_its_name(saved):
    assert values(read_jobs(saved("job_id,name\n1,None\n2,NULL\n")).name) == ["None", None]


def test_the_size_of_the_machine_in_an_swf_header(saved):
    jobs = read_jobs(saved("; MaxProcs: 1664 (72, 1368)\n" + " ".join("1" * 18)))
    assert jobs.attrs["processors"] == 1664
