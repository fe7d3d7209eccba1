"""HTCondor's own clients, which need no daemon for this. `make test-htcondor` installs them."""

import re
import shutil
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from format_examples import GIB, MIB, values

from kernreg import read_jobs
from kernreg.formats.requests import htcondor
from kernreg.jobs.requests.making import Request
from kernreg.jobs.requests.retries import Bounds
from kernreg.jobs.schema import COLUMNS

RECORDED = Path(__file__).with_name("live") / "condor-history.json"
GUIDE = Path(__file__).parents[3] / "docs" / "scheduler-logs.md"
SETTINGS = {
    "CONDOR_CONFIG": "ONLY_ENV",
    "_CONDOR_NETWORK_INTERFACE": "127.0.0.1",
    "_CONDOR_SUBMIT_REQUEST_MISSING_UNITS": "error",
}
# For each job: its lines in a submit file, and what a pool would have added to its ad.
JOBS = [
    (
        "batch_name = pipe.dag+100\nrequest_gpus = 2",
        "JobStatus=4;DAGManJobId=100;ExitCode=0;CommittedTime=900;ResidentSetSize_RAW=512000;"
        "MemoryUsage=((ResidentSetSize + 1023) / 1024);NumJobStarts=2",
    ),
    (
        "batch_name = sweep",
        "JobStatus=3;LastHoldReasonCode=34;LastHoldReasonSubCode=104;MemoryUsage=100;"
        "LastRemoteWallClockTime=50.0",
    ),
    (
        "allowed_execute_duration = 3600",
        "JobStatus=3;LastHoldReasonCode=47;CommittedTime=600;LastRemoteWallClockTime=3600.0",
    ),
]

needs_clients = pytest.mark.skipif(
    not shutil.which("condor_submit"), reason="HTCondor's clients are not installed"
)


def run(program, *arguments, folder):
    command = [shutil.which(program), *arguments]
    done = subprocess.run(command, cwd=folder, env=SETTINGS, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert "warning" not in done.stdout.lower()
    return done.stdout


def submitted(lines, folder):
    """The ad that `condor_submit` makes of these lines."""
    (folder / "job.sub").write_text(f"executable = /bin/true\n{lines}\nqueue\n")
    run("condor_submit", "-dry-run", "job.ad", "job.sub", folder=folder)
    return dict(line.split("=", 1) for line in (folder / "job.ad").read_text().split("\n") if line)


def exports(folder):
    """A history of JOBS, as each of the guide's commands prints it."""
    with (folder / "history").open("w") as history:
        for number, (lines, outcome) in enumerate(JOBS):
            ad = submitted(f"request_memory = 1GB\n{lines}", folder)
            ad |= dict(item.split("=", 1) for item in outcome.split(";"))
            ad |= {"ProcId": number, "QDate": 1700000000 + number, "Owner": '"ann"'}
            ad |= {"EnteredCurrentStatus": 1700009000}
            history.writelines(f"{name} = {value}\n" for name, value in ad.items())
            history.write(f"*** Offset = 0 ClusterId = 1 ProcId = {number}\n")
    commands = re.findall(r"^condor_history (.*) >", GUIDE.read_text(), re.MULTILINE)
    return [run("condor_history", "-file", "history", *c.split(), folder=folder) for c in commands]


def test_a_recorded_history():
    jobs = read_jobs(RECORDED)
    assert values(jobs.name) == ["true", "sweep", "true"]
    assert values(jobs.state) == ["completed", "cancelled", "timeout"]
    assert values(jobs.runtime) == [900, 50, 3600]
    assert values(jobs.memory / MIB) == [500, 100, None]
    assert values(jobs.requested_memory) == [GIB] * 3
    assert (values(jobs.gpus), values(jobs.attempt)) == ([2, 0, 0], [2, 1, 1])


@needs_clients
def test_the_guides_commands_give_the_recorded_jobs(tmp_path, saved):
    long, short = exports(tmp_path)
    for path in (saved(long, "long"), saved(short, "short"), tmp_path / "history"):
        found, recorded = (read_jobs(file).filter(COLUMNS) for file in (path, RECORDED))
        pd.testing.assert_frame_equal(found, recorded)


@needs_clients
@pytest.mark.parametrize(("memory", "first"), [(3.0 * MIB, 128), (1.5 * GIB + 1, 1537)])
def test_a_request_is_submitted_without_a_warning(tmp_path, memory, first):
    bounds = {"memory": Bounds(preset=2 * first * MIB, retries=2)}
    request = Request("$ENV(HOME)\\", runtime=59.5, memory=memory, bounds=bounds, high_memory=True)
    ad = submitted(htcondor.document([request]), tmp_path)
    names = ("RequestMemory", "RetryRequestMemory", "AllowedExecuteDuration", "HighMemory")
    assert [ad[name] for name in names] == [
        f"{first}",
        f"{{ {2 * first},{4 * first} }}",
        "60",
        "true",
    ]
