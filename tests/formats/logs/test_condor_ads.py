"""What HTCondor's ads say about names, holds and attempts."""

import json

import pytest
from format_examples import MIB, fields, values

from kernreg import read_jobs

pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def read(saved):
    return lambda *ads: read_jobs(saved(json.dumps(ads)))


def test_the_nodes_of_a_dag_are_named_by_their_programs(read):
    def node(batch, command, **more):
        return {"JobStatus": 4, "JobBatchName": batch, "Cmd": f"/bin/{command}", **more}

    jobs = read(
        *(node("pipe.dag+100", name, DAGManJobId=100) for name in ("align", "merge")),
        node("pipe.dag+200", "align"),
        node("run of Monday", "align", DAGManJobId=300),
        node("sweep", "align"),
    )
    assert values(jobs.name) == ["align", "merge", "align", "align", "sweep"]


@pytest.mark.parametrize(
    ("code", "subcode", "text", "state"),
    [
        (34, 102, None, "out_of_memory"),
        (21, 102, None, "out_of_memory"),
        (34, 104, None, "cancelled"),
        (34, 104, "Job has exceeded its disk request; memory is within its limit", "cancelled"),
        (34, 0, "Job has gone over memory limit of 100 megabytes", "out_of_memory"),
        (34, None, "Job has exceeded allocated disk (1 GB)", "cancelled"),
        (34, None, None, "out_of_memory"),
        (26, None, "Memory usage exceeded the request", "out_of_memory"),
        (13, 102, "Transfer input files failure", "cancelled"),
        (46, 0, None, "timeout"),
    ],
)
def test_why_a_job_was_held(read, code, subcode, text, state):
    hold = {"HoldReasonCode": code, "HoldReasonSubCode": subcode, "HoldReason": text}
    jobs = read(
        {"JobStatus": 3, **{f"Last{k}": v for k, v in hold.items()}}, {"JobStatus": 5, **hold}
    )
    assert values(jobs.state) == [state, "pending" if state == "cancelled" else state]


def test_an_earlier_hold_is_not_the_cause(read):
    earlier = {"LastHoldReasonCode": 34, "LastHoldReasonSubCode": 102}
    jobs = read(
        earlier | {"JobStatus": 5, "HoldReasonCode": 34, "HoldReasonSubCode": 104},
        earlier | {"JobStatus": 3, "LastJobStatus": 2},
        earlier | {"JobStatus": 4},
        earlier | {"JobStatus": 3, "LastJobStatus": 5},
    )
    assert values(jobs.state) == ["pending", "cancelled", "completed", "out_of_memory"]


def test_a_killed_job_ran_beyond_its_last_checkpoint(read):
    killed = {"JobStatus": 3, "CommittedTime": 600, "LastHoldReasonCode": 47}
    jobs = read(
        killed | {"LastRemoteWallClockTime": 3600, "RemoteWallClockTime": 9000},
        killed | {"RemoteWallClockTime": 3600, "NumJobStarts": 1},
        {"JobStatus": 4, "CommittedTime": 5000, "LastRemoteWallClockTime": 900, "NumJobStarts": 3},
    )
    assert values(jobs.runtime) == [3600, 3600, 5000]
    assert values(jobs.attempt) == [1, 1, 3]


def test_limits_and_doubtful_memory(read):
    done = {"JobStatus": 4, "CommittedTime": 900, "RequestMemory": 1000}
    jobs = read(
        done | {"MemoryUsage": 500, "RequestGPUs": 2, "AllowedJobDuration": 1000},
        done | {"MemoryUsage": 998, "RequestMemory": "/Expr(x)/", "MemoryProvisioned": 1000},
        done | {"MemoryUsage": 2, "CommittedTime": 4},
    )
    assert fields(jobs, 0, "gpus", "requested_time") == [2, 1000]
    assert values(jobs.memory / MIB) == [500, 998, None]
    assert values(jobs.memory_is_bound) == [False, True, False]


def test_times_in_milliseconds(read):
    jobs = read({"JobStatus": 1, "QDate": 1700000000}, {"JobStatus": 1, "QDate": 1700000000000})
    assert values(jobs.submit.astype(str)) == ["2023-11-14 22:13:20"] * 2
