"""PBS accounting logs. The records are invented, after Torque's and OpenPBS's sources."""

import pandas as pd
import pytest
from format_examples import GIB, KIB, MIB, fields, values

from kernreg import DataWarning, InputError, JobPredictor, read_jobs

pytestmark = pytest.mark.filterwarnings("error")

ASKED = "user=ann group=lab jobname=fit queue=long ctime=1700000000 Resource_List.walltime=01:00:00"
TORQUE = f"{ASKED} Resource_List.nodes=2:ppn=4:gpus=1+big01:ppn=2 Resource_List.pmem=100mb"
OPENPBS = f"{ASKED} exec_vnode=(a:ncpus=10) Resource_List.ncpus=10 Resource_List.mem=1000mb"


def record(kind, text="", job="7.head.example"):
    return f"11/14/2023 23:00:00;{kind};{job};{text}\n"


def started(asked=TORQUE, start=1700000100, **job):
    return record("S", f"{asked} start={start}", **job)


def ended(asked=TORQUE, status=0, mem="204800kb", wall="00:10:00", start=1700000100, **job):
    used = f"resources_used.cput=00:20:00 resources_used.mem={mem} resources_used.walltime={wall}"
    return record(
        "E", f"{asked} start={start} end={start + 700} Exit_status={status} {used}", **job
    )


@pytest.mark.parametrize("asked", [TORQUE, OPENPBS])
def test_a_job_is_its_end_record(saved, asked):
    licences = record("L", "floating license hour:0", "license")
    jobs = read_jobs(saved(licences + record("Q", "queue=long") + started(asked) + ended(asked)))
    names = ("job_id", "cluster", "user", "group", "name", "queue", "state")
    assert fields(jobs, 0, *names) == [
        "7",
        "head.example",
        "ann",
        "lab",
        "fit",
        "long",
        "completed",
    ]
    names = ("runtime", "cpu_time", "requested_time", "memory", "requested_memory", "cpus")
    assert fields(jobs, 0, *names) == [600, 1200, 3600, 200 * MIB, 1000 * MIB, 10]
    assert values(jobs.submit) == [pd.Timestamp(1700000000, unit="s")]


def test_gpus(saved):
    assert values(read_jobs(saved(ended())).gpus) == [2]
    assert values(read_jobs(saved(ended(f"{OPENPBS} Resource_List.ngpus=3"))).gpus) == [3]


@pytest.mark.parametrize(
    ("asked", "status", "usage", "state"),
    [
        *((TORQUE, -10, {}, "out_of_memory"), (TORQUE, -11, {}, "timeout")),
        *((OPENPBS, -10, {}, "failed"), (OPENPBS, -11, {}, "failed"), (TORQUE, -12, {}, "failed")),
        *((OPENPBS, -26, {}, "out_of_memory"), (OPENPBS, -27, {}, "out_of_memory")),
        *((OPENPBS, -29, {}, "timeout"), (TORQUE, 1, {}, "failed"), (TORQUE, 271, {}, "cancelled")),
        (OPENPBS, 271, {"wall": "01:00:20"}, "timeout"),
        (OPENPBS, 271, {"mem": "2gb"}, "out_of_memory"),
        (OPENPBS, 137, {"mem": "1000mb"}, "out_of_memory"),
        (OPENPBS, 137, {"mem": "999mb"}, "out_of_memory"),
        (OPENPBS, 137, {}, "failed"),
        (TORQUE, 0, {"wall": "01:00:20", "mem": "2gb"}, "completed"),
    ],
)
def test_exit_statuses(saved, asked, status, usage, state):
    assert values(read_jobs(saved(ended(asked, status, **usage))).state) == [state]


def test_memory_that_was_not_polled_is_unknown(saved):
    usage = [("0kb", "00:10:00"), ("900kb", "00:00:02"), ("900kb", "00:10:00"), ("1gb", "2")]
    log = "".join(ended(mem=mem, wall=wall, job=f"{n}.a") for n, (mem, wall) in enumerate(usage))
    assert values(read_jobs(saved(log)).memory) == [None, None, 900 * KIB, GIB]


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (started(), ["running", None, 1]),
        (started() + record("R", "start=1700000100"), ["pending", None, 2]),
        (
            started() + record("R") + started(start=1700005000) + ended(start=1700005000),
            ["completed", 600, 2],
        ),
        (ended(status=-3, wall="00:00:01") + ended(start=1700005000), ["completed", 600, 1]),
        (started() + record("D", "requestor=ann@head") + ended(), ["cancelled", 600, 1]),
        (started() + record("A", "Job deleted as result of dependency"), ["failed", None, 1]),
        ((started() + ended()) * 2, ["completed", 600, 1]),
        (ended() + started(), ["completed", 600, 1]),
    ],
    ids=["running", "to rerun", "rerun", "two ends", "deleted", "aborted", "twice", "reversed"],
)
def test_the_records_of_one_job(saved, log, expected):
    jobs = read_jobs(saved(log))
    assert len(jobs) == 1
    assert [*fields(jobs, 0, "state", "runtime"), jobs.get("attempt", [1])[0]] == expected


def test_arrays_and_reused_ids(saved):
    log = "".join(ended(job=job) for job in ("7[1].a", "7[2].a", "7[].a", "8-1.a", "9.a", "9.b"))
    log += ended(TORQUE.replace("ctime=17", "ctime=18"), start=1800000100, job="9.a")
    assert values(read_jobs(saved(log)).job_id) == ["7[1]", "7[2]", "8-1", "9", "9", "9"]


@pytest.mark.parametrize(
    ("written", "name"),
    [("a b;c", "a b;c"), ('"a user=b"', "a user=b"), ("a=b", "a=b"), ("None", "None")],
)
def test_odd_names(saved, written, name):
    jobs = read_jobs(saved(ended(TORQUE.replace("=fit", f"={written}"))))
    assert fields(jobs, 0, "name", "user", "queue") == [name, "ann", "long"]


@pytest.mark.parametrize("lost", [2, 7, 30, 38, 130])
def test_a_cut_record_is_skipped(saved, lost):
    with pytest.warns(DataWarning, match="line 2"):
        assert len(read_jobs(saved(ended() + ended(job="8.a")[:-lost]))) == 1


def test_a_folder_of_daily_files(saved):
    saved(started() + ended(job="6.head.example"), "accounting/20231114")
    saved(record("Q", "queue=long", "8.head.example"), "accounting/20231115")
    folder = saved(ended()[:-1], "accounting/20231116").parent
    jobs = read_jobs(folder)
    assert (values(jobs.job_id), set(jobs.state)) == (["6", "7"], {"completed"})


def test_other_text_is_refused(saved):
    with pytest.raises(InputError, match="not a whole accounting record"):
        read_jobs(saved("a,b\n1,2\n"), format="pbs")


def test_a_day_without_jobs(saved):
    assert read_jobs(saved(record("Q", "queue=long"))).empty


def test_a_job_that_ends_the_next_day_counts_once(saved):
    model = JobPredictor().observe(read_jobs(saved(ended(job="6.head.example") + started())))
    seen = model.observe(read_jobs(saved(ended()))).last_observed_
    assert (seen.added, seen.replaced) == (0, 1)


@pytest.mark.system
def test_a_published_torque_log(real_data):
    jobs = read_jobs(real_data / "more-logs" / "iu-mason-2017-pbs.log.gz")
    assert len(jobs) == 16_221
    job = jobs[jobs.job_id == "520888"]
    assert fields(job, 0, "runtime", "requested_time", "memory") == [6, 28_800, 7_044_824 * KIB]
    assert fields(job, 0, "memory_is_virtual", "resources_used.mem") == [True, "249172kb"]
    timeouts = jobs[jobs.state == "timeout"]
    assert len(timeouts) == 391
    assert (timeouts.runtime >= timeouts.requested_time).all()
