"""A live cluster with kernreg installed, as its users and its administrator see it."""

import os
import time

from hosting import KERNREG
from local_slurm import daemon, run, until
from service_client import metric

from kernreg.schedulers.slurm.accounting import read_accounting
from kernreg.schedulers.slurm.install import hook

USER, OTHER, EXEMPT = "nobody", "games", "daemon"  # which every Debian has
# `hold MIB SECONDS` keeps that much resident.
PREAMBLE = """#!/bin/bash
{directives}
hold() {{ perl -e "vec(\\$x, $1 * 2**20, 8) = 1; sleep $2"; }}; export -f hold
"""
UNFINISHED = "RUNNING", "PENDING", "COMPLETING", "CONFIGURING"


class Site:
    """With a service and a follower that can be started and stopped. Neither runs as root."""

    def __init__(self, folder, stack):
        self.folder, self._stack, self.socket = folder, stack, folder / "kernreg.socket"
        self.model, self.work, self.jobs, self._edits = (
            folder / "site.model",
            folder / "work",
            {},
            0,
        )
        self.work.mkdir()
        self.work.chmod(0o1777)

    def set_hook(self, mode, **options):
        # A busy test machine needs longer than a controller should wait.
        self.write_hook(hook(mode, **{"socket": self.socket, "wait": 30.0} | options))

    def write_hook(self, text):
        (path := self.folder / "job_submit.lua").write_text(text)
        self._edits += 1  # Slurm loads the file again if its time is a later second
        os.utime(path, (time.time() + self._edits,) * 2)

    def start_service(self):
        options = "--socket", self.socket, "--policy", self.folder / "policy.toml", "--sacct"
        self.service = self._start("serve", self.model, *options, "--every", 5)
        until(self.socket.exists, 900)

    def start_follower(self):
        self.follower = self._start("slurm", "follow", "--socket", self.socket, "--every", 3)
        until(lambda: metric(self.socket, "kernreg_slurm_follower_up"))

    def _start(self, *words):
        log = self.folder / f"kernreg-{words[0]}.log"
        return self._stack.enter_context(daemon(log, KERNREG, *words, user="slurm"))

    def submit(self, name, body, *options, directives="", user=USER):
        """The job's id, and what the user was told."""
        command = "sbatch", "--parsable", "-J", name, "-t100", "--acctg-freq=task=1", *options
        script = PREAMBLE.format(directives=directives) + body
        done = run(*command, input=script, user=user, cwd=self.work)
        return done.stdout.strip(), done.stderr

    def why(self, job, user=USER):
        done = run(KERNREG, "slurm", "why", job, "--socket", self.socket, user=user, check=False)
        return done.stdout + done.stderr

    def output(self, job):
        return (self.work / f"slurm-{job}.out").read_text()

    def settle(self):
        """Wait until the follower has done all that it will to the jobs that are queued now."""
        probe = self.submit("plain", "true", "--hold", "--signal=USR1")[0]
        until(lambda: "kept=" in show(probe, "admin_comment"))
        for _ in range(2):  # Each takes it one more look.
            probe = self.submit("plain", "true", "--hold", "--deadline=now+1days")[0]
            until(lambda probe=probe: "kept=" in show(probe, "admin_comment"))


def show(job, field):
    """Of an array, a line for each value that its tasks have."""
    command = "squeue", "-h", "--array", "--states=all", "--noconvert", f"-j{job}", f"-O{field}:0"
    return "\n".join(dict.fromkeys(run(*command).stdout.splitlines())).strip()


def limits(job):
    return show(job, "TimeLimit"), show(job, "MinMemory")


def ended(job):
    """The state in which the job ends."""
    until(lambda: show(job, "State") not in UNFINISHED, 600)
    return show(job, "State")


def record(job):
    """The job's last attempt, once it has ended."""

    def final():
        jobs = read_accounting("--allusers", f"--jobs={job}").to_dict("records")
        return jobs and jobs[-1]["state"] not in ("running", "pending") and jobs[-1]

    ended(job)
    return until(final)


def release():
    """Slurm's, such as (24, 11)."""
    return tuple(map(int, run("sinfo", "--version").stdout.split()[1].split(".")[:2]))
