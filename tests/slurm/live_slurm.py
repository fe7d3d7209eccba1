"""kernreg inside a real Slurm. `make test-slurm` runs this; it needs root.

The tests share one cluster and run in order. Jobs that take long are submitted early, and looked
at by the last tests.
"""

import os
import re
import signal
import socket
import socketserver
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pytest
from hosting import KERNREG
from local_slurm import cluster, daemon, run, until
from service_client import call, connect, metric

import kernreg
from kernreg.schedulers.slurm.accounting import read_accounting
from kernreg.schedulers.slurm.install import hook

MIB = 2**20
USER = "nobody"
ODD_NAME = 'a|b"&user=root%0A]]\n$(x) é'
# `hold MIB SECONDS` keeps that much resident.
PREAMBLE = """#!/bin/bash
hold() { perl -e "vec(\\$x, $1 * 2**20, 8) = 1; sleep $2"; }; export -f hold
"""
# Scripts whose memory is easily misread from sacct, with generous requests.
SCRIPTS = {
    "side_by_side": (
        "for i in 1 2 3 4; do srun --overlap -n1 bash -c 'hold 60 8' & done; wait",
        "-N1 -n4 --mem=2000M",
    ),
    "batch_beside": ("hold 100 9 & srun bash -c 'hold 60 7'; wait", "--mem=1500M"),
    "two_nodes": ("hold 100 9 & srun bash -c 'hold 20 7'; wait", "-N2 -n2 --mem=1500M"),
    "unsampled": ("sleep 1; hold 60 2", "--mem=300M --acctg-freq=task=30"),
    "per_cpu": ("srun bash -c 'hold 30 7'", "-N1 -n2 --mem-per-cpu=1000M"),
    "plain": ("hold ${SIZE:-30} ${TIME:-6}", "--mem=1000M"),
    "grows": ("hold ${SIZE:-30} 6", "--mem=1000M"),
    ODD_NAME: ("hold 30 6", "--mem=1000M"),
}
MAX_RUNS = 40
POLICY = 'requeue = true\nmin_history = 3\nexempt_users = ["daemon"]\n'


class Site:
    """The cluster, with a service and a follower that can be started and stopped."""

    def __init__(self, folder, stack):
        self.folder, self._stack, self.socket = folder, stack, folder / "kernreg.socket"
        self.model, self.jobs, self._edits = folder / "site.model", {}, 0

    def set_hook(self, mode, text="", **options):
        # A busy test machine needs longer than a controller should wait.
        options = {"socket": self.socket, "wait": 2.0} | options
        self.write_hook(text + hook(mode, **options))

    def write_hook(self, text):
        (path := self.folder / "job_submit.lua").write_text(text)
        self._edits += 1  # Slurm loads the file again if its time is a later second
        os.utime(path, (time.time() + self._edits,) * 2)

    def start_service(self):
        options = "--socket", self.socket, "--policy", self.folder / "policy.toml", "--sacct"
        self.service = self._start("serve", self.model, *options, "--every", 2)
        until(self.socket.exists, 600)

    def start_follower(self):
        self.follower = self._start("slurm", "follow", "--socket", self.socket, "--every", 2)
        until(lambda: metric(self.socket, "kernreg_slurm_follower_up"))

    def _start(self, *words):
        return self._stack.enter_context(daemon(self.folder / f"{words[0]}.log", KERNREG, *words))

    def submit(self, name, *options, script=None, user=USER):
        """The job's id, and what the user was told."""
        body, usual = SCRIPTS[name]
        command = "sbatch", "--parsable", "-J", name, "-o/dev/null", "-t100", "--acctg-freq=task=1"
        done = run(*command, *usual.split(), *options, input=PREAMBLE + (script or body), user=user)
        return done.stdout.strip(), done.stderr

    def held(self, *options, **more):
        return self.submit("plain", "--hold", *options, **more)[0]


def show(job, field):
    command = "squeue", "-h", "--states=all", "--noconvert", f"-j{job}", f"-O{field}:0"
    return run(*command).stdout.strip()


def limits(job):
    return show(job, "TimeLimit"), show(job, "MinMemory")


def record(job):
    """The job's last attempt, once it has ended."""

    def ended():
        jobs = read_accounting("--allusers", f"--jobs={job}").to_dict("records")
        return jobs and jobs[-1]["state"] not in ("running", "pending") and jobs[-1]

    until(lambda: show(job, "State") not in ("RUNNING", "PENDING", "COMPLETING"), 200)
    return until(ended)


OWN = "1:40:00", "1000M"


@pytest.fixture(scope="module")
def site():
    with tempfile.TemporaryDirectory(dir="/tmp") as name, ExitStack() as stack:
        site = Site(Path(name), stack)
        (site.folder / "policy.toml").write_text(POLICY)
        kernreg.JobPredictor(search=False).save(site.model)
        run(KERNREG, "slurm", "install", site.model, "-o", name, "--socket", site.socket)
        stack.enter_context(cluster(site.folder))
        stack.callback(run, "scancel", "--partition=main")
        yield site
        for log in (*site.folder.glob("serve.log"), *site.folder.glob("slurm.log")):
            print(log.read_text())


def test_real_jobs_are_learnt(site):
    site.start_service()
    site.set_hook("advise")
    measured = [name for name in SCRIPTS if name != "unsampled"]
    for _ in range(MAX_RUNS):
        told = {name: site.submit(name)[1] for name in SCRIPTS}
        if all("--mem" in told[name] for name in measured):
            break
        until(lambda: len(run("squeue", "-h").stdout.splitlines()) <= len(SCRIPTS))
    assert all("--mem" in told[name] for name in measured), told
    question = {"user": USER, "name": "plain", "requested_time": 6000, "requested_memory": "1000M"}
    answer = call(site.socket, "/v1/request", question)[1]
    assert answer["basis"] == "own" and 5 <= answer["runtime_estimate"] <= 30
    assert 30 * MIB < answer["memory_estimate"] < 50 * MIB


def test_advice_changes_nothing(site):
    site.start_follower()
    job, told = site.submit("plain", "--hold")
    assert re.search(r"fit in --time=0-00:\d\d:00 \(you asked for 0-01:40:00\) and --mem=", told)
    assert limits(job) == OWN and show(job, "admin_comment") == "(null)"


def test_time_min_keeps_the_limit(site):
    site.set_hook("time-min")
    job = site.held()
    assert limits(job) == OWN
    assert re.search(r"TimeMin=00:\d\d:00", run("scontrol", "show", "job", job).stdout)


def test_a_new_job_is_lowered(site):
    site.set_hook("apply")
    for name in SCRIPTS:
        site.jobs[name], told = site.submit(name)
        assert "set --time=0-00:01:00 (raised as needed, up to 0-01:40:00)" in told, name
    assert "--mem-per-cpu=" in site.submit("per_cpu", "--hold")[1]
    site.jobs["long"] = site.submit("plain", "--export=ALL,TIME=100", "--array=1-2")[0]
    site.jobs["waits"] = site.submit("grows", "--hold")[0]
    assert limits(site.jobs["waits"])[1] != "1000M"
    site.jobs["killed"] = site.submit("grows", "--export=ALL,SIZE=600")[0]
    site.jobs["stays dead"] = site.submit("grows", "--export=ALL,SIZE=600", "--no-requeue")[0]


def test_opting_out(site):
    assert limits(site.held("--comment=kernreg:off")) == OWN
    assert limits(site.held("--export=ALL,KERNREG=off")) == OWN
    assert limits(site.held(user="daemon")) == OWN
    job = site.held("--array=1-9%2")
    assert limits(job) != OWN
    run("scontrol", "update", f"JobId={job}", "Comment=kernreg:off", user=USER)
    until(lambda: limits(job) == OWN)


def test_jobs_that_depend_on_their_limits_keep_them(site):
    assert limits(site.held(script="#SBATCH --signal=USR1@600\ntrue"))[0] == OWN[0]
    assert limits(site.held("--time-min=30"))[0] == OWN[0]
    assert limits(site.held(script="srun --mem=900M true"))[1] == OWN[1]
    assert limits(site.held("--exclusive"))[1] == OWN[1]
    assert limits(site.held("--mem=0"))[1] == "0"
    signalled = site.held("--signal=USR1@600")
    until(lambda: limits(signalled)[0] == OWN[0])


def test_a_partitions_limits_are_not_got_round(site):
    assert limits(site.held("--partition=short")) == OWN
    assert limits(site.held("--partition=main,short")) == OWN
    moved = site.held()
    move = "scontrol", "update", f"JobId={moved}", "Partition=short"
    assert "time limit is invalid" in run(*move, user=USER, check=False).stderr
    assert show(moved, "Partition") == "main"
    run(*move, "TimeLimit=10", "MinMemoryNode=400", user=USER)
    assert limits(moved) == ("10:00", "400M")
    wider = site.held()
    run("scontrol", "update", f"JobId={wider}", "NumTasks=2", user=USER)
    assert limits(wider) == OWN


def test_later_modifications_stand(site):
    waiting = site.held()
    run("scontrol", "update", f"JobId={waiting}", "TimeLimit=30", "MinMemoryNode=700", user=USER)
    running = site.submit("plain", "--export=ALL,TIME=60", "--hold")[0]
    run("scontrol", "release", running)
    until(lambda: show(running, "State") == "RUNNING" and limits(running)[0] != "1:00")
    run("scontrol", "update", f"JobId={running}", "TimeLimit=45", user=USER)
    until(lambda: limits(running)[0] == "45:00")
    until(lambda: "asked" not in show(waiting, "admin_comment"))
    assert limits(waiting) == ("30:00", "700M")


def test_users_ask_only_about_their_own_jobs(site):
    def as_user(path, body):
        os.seteuid(65534)
        try:
            connection = connect(site.socket)
        finally:
            os.seteuid(0)
        return call(connection, path, body)

    assert as_user("/v1/request", {"name": "plain"})[1]["basis"] == "own"
    assert as_user("/v1/request", {"user": "daemon"})[0] == 403
    assert as_user("/v1/jobs", {"user": USER, "runtime": 1})[0] == 403


@pytest.mark.parametrize("name", [name for name in SCRIPTS if name != "unsampled"])
def test_scripts_run_under_our_memory_requests(site, name):
    job = record(site.jobs[name])
    assert (job["state"], job["asked_time"]) == ("completed", 6000)
    assert job["name"] == name.replace('"', "`")
    assert job["memory"] < job["requested_memory"] < 0.9 * job["asked_memory"]


def test_a_job_that_was_never_measured_keeps_its_memory(site):
    job = record(site.jobs["unsampled"])
    assert (job["state"], job["requested_memory"]) == ("completed", 300 * MIB)


def test_a_memory_kill_of_ours_is_made_up_for(site):
    until(lambda: limits(site.jobs["waits"])[1] == "1000M")
    assert limits(site.submit("grows", "--hold")[0])[1] == "1000M"
    assert metric(site.socket, "kernreg_slurm_memory_kills_total") >= 1
    until(lambda: "killed_memory" in show(site.jobs["killed"], "admin_comment"))
    job = record(site.jobs["killed"])
    assert (job["state"], job["requested_memory"]) == ("completed", 1000 * MIB)
    assert record(site.jobs["stays dead"])["state"] == "out_of_memory"


@contextmanager
def impostor(path, reply):
    """A server of our own that gives every caller `reply`; None never answers."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with suppress(OSError):
                self.request.recv(65536)
                self.request.recv(1) if reply is None else self.request.sendall(reply)

    with socketserver.ThreadingUnixStreamServer(str(path), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        try:
            yield
        finally:
            server.shutdown()
            path.unlink()


OK = b"HTTP/1.0 200 OK\r\n\r\n"


@pytest.mark.parametrize(
    "reply",
    [
        None,
        b"",
        b"\x00\xff%s%n" * 20,
        OK + b"x" * 100_000,
        OK + b"kernreg advise=1,1 set=1",
        OK + b"kernreg advise=0,0 set=-5,nan\n",
        OK + b"kernreg advise=999,99999 set=999,99999\n",
        b"HTTP/1.0 500 Oops\r\n\r\nkernreg advise=1,1 set=1,1\n",
    ],
    ids=["hung", "silent", "bytes", "endless", "cut", "negative", "higher", "error"],
)
def test_failing_open(site, reply):
    path = site.folder / "impostor.socket"
    site.set_hook("apply", socket=path, wait=0.05)
    with impostor(path, reply):
        job, told = site.submit("plain", "--hold")
    assert limits(job) == OWN and told == ""


def test_a_hung_service_is_waited_for_once(site):
    with socket.socket(socket.AF_UNIX) as hung:
        hung.bind(str(site.folder / "hung.socket"))
        hung.listen()
        site.set_hook("apply", socket=site.folder / "hung.socket", wait=0.05)
        assert [limits(site.held()) for _ in range(3)] == [OWN] * 3
        hung.setblocking(False)
        hung.accept()[0].close()
        with pytest.raises(BlockingIOError):
            hung.accept()


def test_a_sites_own_hook_runs_first(site):
    ours = site.folder / "ours.lua"
    ours.write_text(hook("apply", site.socket, wait=2.0))
    site.write_hook(f"""
        function slurm_job_submit(job)
            job.admin_comment = "site"
            return job.comment == "no" and slurm.ERROR or slurm.SUCCESS
        end
        function slurm_job_modify() return slurm.SUCCESS end
        dofile("{ours}")
        return slurm.SUCCESS""")
    assert show(site.held(), "admin_comment").startswith("site kernreg:asked_time=6000,")
    assert run("sbatch", "--comment=no", "--wrap=true", check=False).returncode != 0


def test_a_hung_follower_stops_the_lowering_and_the_service_gives_limits_back(site):
    site.set_hook("apply")
    job = site.held()
    assert limits(job) != OWN
    # The steps must have been the follower's, before the service gives everything back.
    site.jobs["raised to"] = show(f"{site.jobs['long']}_2", "TimeLimit")
    site.follower.send_signal(signal.SIGSTOP)
    try:
        until(lambda: limits(job) == OWN)
        job, told = site.submit("plain", "--hold")
        assert limits(job) == OWN and "jobs like this one fit in" in told
    finally:
        site.follower.send_signal(signal.SIGCONT)
    until(lambda: metric(site.socket, "kernreg_slurm_follower_up"))


def test_without_the_service_jobs_pass_and_a_stopping_follower_gives_limits_back(site):
    job = site.held()
    assert limits(job) != OWN
    site.service.kill()
    site.service.wait()
    assert limits(site.held()) == OWN
    site.follower.terminate()
    assert site.follower.wait(60) == 0
    assert limits(job) == OWN


def test_a_job_that_outlives_our_limit_finishes(site):
    assert site.jobs["raised to"] == "11:00"
    for task in (1, 2):
        job = record(f"{site.jobs['long']}_{task}")
        # Slurm checks limits every 30 s, so it would have ended a job of one minute by 90 s.
        assert (job["state"], job["asked_time"]) == ("completed", 6000) and job["runtime"] >= 100
