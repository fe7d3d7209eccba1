"""What a job held, as against what it asked for or finally needed, in every kind of log."""

import itertools
import json

import pytest

from kernreg import DataWarning, read_jobs, usage
from kernreg.common.units import HOUR, MIB

pytestmark = pytest.mark.filterwarnings("error")

HEADER = "JobID|State|Submit|Start|Elapsed|AllocCPUS\n"
ATTEMPTS = [
    "40|PREEMPTED|2024-03-01T00:00:00|2024-03-01T00:00:00|09:00:00|8\n",
    "40|REQUEUED|2024-03-01T09:00:00|2024-03-01T09:30:00|01:00:00|16\n",
    "40|COMPLETED|2024-03-01T10:30:00|2024-03-01T11:00:00|01:00:00|8\n",
]
FEBRUARY = "7|RUNNING|2024-02-27T20:00:00|2024-02-28T00:00:01|1-23:59:59|1\n"
MARCH = "7|COMPLETED|2024-02-27T20:00:00|2024-03-01T00:00:00|06:00:01|1\n"


def held(jobs):
    totals = usage(jobs).totals
    return totals["jobs"], totals["core_hours"], totals["earlier_core_hours"]


def ad(**attributes):
    done = {"ClusterId": 1, "JobStatus": 4, "CommittedTime": HOUR, "RequestCpus": 8}
    return "".join(f"{name} = {value}\n" for name, value in (done | attributes).items())


def test_slurms_earlier_attempts_are_held_and_not_needed(saved, run_cli):
    jobs = read_jobs(path := saved(HEADER + "".join(ATTEMPTS)))
    assert (list(jobs.runtime), list(jobs.attempt)) == ([HOUR], [3])
    assert held(jobs) == (1, 96, 88)
    assert "Of those, 88 core-hours went into earlier" in run_cli("usage", path).stdout


@pytest.mark.parametrize("exports", [("0", "12"), ("01", "12"), ("2", "1", "0"), ("012", "012")])
def test_attempts_count_once_however_the_exports_cut_them(saved, exports):
    texts = (HEADER + "".join(ATTEMPTS[int(n)] for n in rows) for rows in exports)
    jobs = read_jobs([saved(text, f"{n}.txt") for n, text in enumerate(texts)])
    assert held(jobs) == (1, 96, 88)
    assert list(jobs.attempt) == [3]


def test_a_job_that_shrank_held_each_size_for_its_time(saved):
    first = "5|RESIZING|2024-03-01T01:00:00|2024-03-01T01:00:00|01:00:00|64\n"
    then = "5|COMPLETED|2024-03-01T02:00:00|2024-03-01T02:00:00|10:00:00|2\n"
    jobs = read_jobs(saved(HEADER + first + then))
    assert (jobs.runtime[0], jobs.cpus[0], held(jobs)[1]) == (11 * HOUR, 64, 84)


def test_htcondors_evictions(saved):
    assert held(read_jobs(saved(ad(RemoteWallClockTime=10 * HOUR, NumJobStarts=2)))) == (1, 80, 72)
    assert held(read_jobs(saved(ad(RemoteWallClockTime=HOUR + 9, NumJobStarts=1))))[1] == 8


@pytest.mark.parametrize(
    "interruption",
    [
        "R;1;",  # Torque
        "R;1;ctime=1 start=10 end=32410 resources_used.walltime=09:00:00",
        "E;1;ctime=1 start=10 end=32410 Resource_List.ncpus=8 Exit_status=-11",
    ],
)
def test_the_reruns_of_pbs(saved, interruption):
    job = "1;user=ann ctime=1 Resource_List.ncpus=8"
    records = {
        "00:00:10": f"S;{job} start=10",
        "09:00:10": interruption,
        "11:00:00": f"S;{job} start=39600",
        "12:00:00": f"E;{job} start=39600 end=43200 Exit_status=0",
    }
    log = "".join(f"03/01/2024 {time};{record}\n" for time, record in records.items())
    assert held(read_jobs(saved(log))) == held(read_jobs(saved(log * 2))) == (1, 80, 72)


def test_what_was_given_counts_and_not_what_was_asked(saved):
    given = {"CpusProvisioned": 32, "GPUsProvisioned": 2, "MemoryProvisioned": 4096}
    asked = {"RequestCpus": "ifThenElse(A, 32, 1)", "RequestGPUs": "A", "RequestMemory": 2000}
    jobs = read_jobs(saved(ad(**given, **asked, RemoteUserCpu=24 * HOUR)))
    assert (jobs.cpus[0], jobs.gpus[0], jobs.requested_memory[0]) == (32, 2, 4096 * MIB)
    assert usage(jobs).totals["cpu_efficiency"] == 0.75

    text = "JobID|State|ReqMem|AllocTRES\n1|COMPLETED|4000M|cpu=2,mem=8000M\n2|PENDING|4000M|\n"
    assert list(read_jobs(saved(text)).requested_memory) == [8000 * MIB, 4000 * MIB]
    tres = {k: [{"type": "mem", "count": n}] for k, n in (("requested", 4000), ("allocated", 8000))}
    text = json.dumps({"jobs": [{"job_id": 1, "time": {}, "tres": tres}]})
    assert read_jobs(saved(text)).requested_memory[0] == 8000 * MIB


def test_the_memory_that_pbs_limits_is_the_one_that_counts(saved):
    used = "start=1 end=100 Exit_status=0 resources_used.mem=100mb resources_used.vmem=900mb"
    log = (
        f"03/01/2024 12:00:00;E;{n}.m;{used} Resource_List.{k}=2gb\n"
        for n, k in enumerate(["mem", "vmem"])
    )
    jobs = read_jobs(saved("".join(log)))
    assert (list(jobs.memory / MIB), list(jobs.memory_is_virtual)) == ([100, 900], [False, True])


@pytest.mark.parametrize(
    ("counts", "gpus"),
    [
        ({"gpu:a100": 1, "gpu:v100": 2}, 3),
        ({"gpu:a100": 1, "gpu:v100": 2, "gpu": 3}, 3),
        ({"gpumem": 8000, "gpu:a100": 2, "gpuutil": 90}, 2),
    ],
)
def test_gpus_of_several_types_add_up(saved, counts, gpus):
    listed = ",".join(f"gres/{name}={count}" for name, count in counts.items())
    jobs = read_jobs(
        saved(f"JobID|Elapsed|AllocTRES\n1|00:01:00|{listed}\n2|00:01:00|cpu=1\n3||\n")
    )
    assert list(jobs.gpus.fillna(-1)) == [gpus, 0, -1]
    tres = [{"type": "gres", "name": name, "count": count} for name, count in counts.items()]
    text = json.dumps({"jobs": [{"job_id": 1, "time": {}, "tres": {"allocated": tres}}]})
    assert read_jobs(saved(text)).gpus[0] == gpus


def test_truncated_exports_are_put_together(saved):
    for one, other in itertools.permutations([HEADER + FEBRUARY, HEADER + MARCH]):
        for paths in (saved(one + other), [saved(one, "a"), saved(other, "b")]):
            jobs = read_jobs(paths)
            assert (list(jobs.state), list(jobs.runtime)) == (["completed"], [54 * HOUR])
            assert str(jobs.start[0]) == "2024-02-28 00:00:01"


def test_a_job_that_starts_at_midnight_in_the_first_export_too(saved):
    february = FEBRUARY.replace("00:00:01|1-23:59:59", "00:00:00|2-00:00:00")
    paths = [saved(HEADER + february, "a"), saved(HEADER + MARCH, "b")]
    assert list(read_jobs(paths).runtime) == [54 * HOUR + 1]


def test_a_truncated_run_alone_has_no_run_time(saved):
    with pytest.warns(DataWarning, match="1 job began with the export.*without -T"):
        assert read_jobs(saved(HEADER + MARCH)).runtime.isna().all()
    earlier = "6|COMPLETED|2024-02-29T20:00:00|2024-02-29T21:00:00|06:00:00|1\n"
    assert read_jobs(saved(HEADER + earlier + MARCH)).runtime[1] == 6 * HOUR + 1


def test_usage_counts_a_job_once_and_leaves_none_waiting(saved, run_cli):
    done = "|COMPLETED|2024-03-01T01:00:00|2024-03-01T02:00:00|01:00:00|8"
    first = (
        HEADER + f"1{done}\n99_[1-2]|PENDING|2024-03-01T01:00:00|Unknown|00:00:00|8\n{ATTEMPTS[1]}"
    )
    rows = [HEADER, *(f"{job}{done}" for job in ("1", "99_1", "99_2")), ATTEMPTS[2]]
    second = "".join(f"{row.strip()}|{'north' if n else 'Cluster'}\n" for n, row in enumerate(rows))
    outcome = run_cli("usage", saved(first, "a.txt"), saved(second, "b.txt"), "--json")
    totals = json.loads(outcome.stdout)["totals"]
    assert (totals["jobs"], totals["unfinished"], totals["core_hours"]) == (4, 0, 48)


@pytest.mark.parametrize("step", [1, -1])
def test_of_an_arrays_waiting_ranges_the_latest_stays(saved, step):
    waiting = "|PENDING|2024-03-01T01:00:00|Unknown|00:00:00|8\n"
    texts = [f"{HEADER}99_[{tasks}]{waiting}98_[1-2]{waiting}" for tasks in ("1-9%2", "4-9%2")]
    jobs = read_jobs([saved(text, f"{n}.txt") for n, text in enumerate(texts[::step])])
    assert sorted(jobs["job_id"]) == ["98_[1-2]", "99_[4-9%2]"]
