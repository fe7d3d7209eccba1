"""Our requests in an ordinary user's own HTCondor pool of one node. `make test-slurm` runs this,
since the pool is from the same Debian as the newer Slurm, and needs the same namespaces.
"""

import shutil
import tempfile
from pathlib import Path

from local_slurm import daemon, loopback, run, until
from slurm_site import OTHER

from kernreg import read_jobs
from kernreg.formats.requests import htcondor
from kernreg.jobs.requests.making import Request
from kernreg.jobs.requests.retries import Bounds

MIB = 2**20
CONFIG = """
RELEASE_DIR = /usr
LIBEXEC = /usr/libexec/condor
LOCAL_DIR = {folder}
REQUIRE_LOCAL_CONFIG_FILE = false
use ROLE: Personal
NETWORK_INTERFACE = 127.0.0.1
CONDOR_HOST = 127.0.0.1
ALLOW_DAEMON = *
ALLOW_NEGOTIATOR = *
ALLOW_READ = *
ALLOW_WRITE = *
BASE_CGROUP =
RUNBENCHMARKS = false
NUM_CPUS = 4
MEMORY = 8000
use FEATURE: PartitionableSlot
use POLICY: HOLD_IF_MEMORY_EXCEEDED
POLLING_INTERVAL = 2
STARTER_INITIAL_UPDATE_INTERVAL = 2
STARTER_UPDATE_INTERVAL = 2
PID_SNAPSHOT_INTERVAL = 2
NEGOTIATOR_INTERVAL = 3
NEGOTIATOR_CYCLE_DELAY = 2
UPDATE_INTERVAL = 3
PERIODIC_EXPR_INTERVAL = 3
"""
JOB = """
executable = /usr/bin/perl
transfer_executable = false
arguments = "-e 'vec($x, 300 * 2**20, 8) = 1; sleep 45'"
batch_name = {name}
{lines}
queue
"""


def test_a_job_that_is_held_for_memory_runs_again_with_more(monkeypatch):
    loopback()
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        for each in (folder, *(folder / part for part in ("log", "spool", "execute", "lock"))):
            each.mkdir(exist_ok=True)
            each.chmod(0o755)
            shutil.chown(each, OTHER)
        (folder / "config").write_text(CONFIG.format(folder=folder))
        monkeypatch.setenv("CONDOR_CONFIG", str(folder / "config"))
        monkeypatch.setenv("HOME", name)

        def condor(*command, **options):
            return run(*command, user=OTHER, cwd=folder, **options)

        with daemon(folder / "master.log", "condor_master", "-f", user=OTHER):
            until(lambda: condor("condor_q", check=False).returncode == 0)
            for job, bounds in (("grows", Bounds()), ("stays", Bounds(retries=1))):
                request = Request(job, runtime=600.0, memory=128.0 * MIB, bounds={"memory": bounds})
                condor(
                    "condor_submit", input=JOB.format(name=job, lines=htcondor.document([request]))
                )
            until(lambda: condor("condor_history", "-af", "JobBatchName").stdout == "grows\n")
            until(lambda: condor("condor_q", "-af", "NumHolds", "JobStatus").stdout == "2 5\n")
            (folder / "history.txt").write_text(condor("condor_history", "-long").stdout)
        (job,) = read_jobs(folder / "history.txt").to_dict("records")
    assert (job["state"], job["attempt"], job["requested_memory"]) == ("completed", 3, 512 * MIB)
    assert 300 * MIB < job["memory"] < 512 * MIB
